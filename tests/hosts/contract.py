"""What every backend promises. A subclass gives a `bench` fixture for one kind of host."""

from collections.abc import Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace

import anyio
import pytest

from engine.errors import HostError, HostLockedError
from engine.hosts.factory import reach_host
from engine.profile import Profile
from engine.samples import Counter, Resource, Role, VmState

DEADLINE_S = 180
MEMORY_STEP_MIB = 128


@dataclass(frozen=True)
class Bench:
    open: Callable  # gives an async context manager of a Host
    vm: str  # running, reporting its memory, and able to take one more vCPU
    has_weights: bool = True
    pause_s: float = 1.0  # between looks

    @classmethod
    def of(cls, profile, vm, **options):
        if isinstance(profile, dict):
            profile = Profile.model_validate({"host": profile})

        @asynccontextmanager
        async def open_profile():
            async with reach_host(profile, 1) as (*_, host):
                yield host

        return cls(open_profile, vm, **options)

    async def look_until(self, host, condition):
        """The first sample, after some time has passed, whose VM meets the condition."""
        with anyio.fail_after(DEADLINE_S):
            sample = await host.observe()
            while True:
                await (host.advance(60) if sample.virtual_clock else anyio.sleep(self.pause_s))
                sample = await host.observe()
                if condition(find(sample, self.vm)):
                    return sample

    async def resize(self, host, resource, value):
        await host.set(find(await host.observe(), self.vm), resource, value)
        slack = 8 if resource is Resource.MEMORY else 0
        return await self.look_until(host, lambda vm: abs(vm.size(resource) - value) <= slack)


def find(sample, name):
    return next(vm for vm in sample.vms if vm.name == name)


def sizes(sample):
    return {(vm.name, resource): vm.size(resource) for vm in sample.vms for resource in Resource}


def changed(before, after):
    return {key for key, size in sizes(after).items() if sizes(before)[key] != size}


@pytest.mark.anyio
class HostContract:
    @pytest.fixture
    def anyio_backend(self):
        return "asyncio"

    async def test_the_first_sample_is_whole_and_consistent(self, bench):
        async with bench.open() as host:
            sample = await host.observe()
            assert host.label
        assert sample.cpus >= 1
        held_mib = sum(vm.memory_mib for vm in sample.vms)
        assert 0 <= sample.free_memory_mib <= sample.memory_mib - held_mib
        assert len({vm.name for vm in sample.vms}) == len(sample.vms) >= 2
        assert len({vm.id for vm in sample.vms}) == len(sample.vms)
        for vm in sample.vms:
            assert 0 < vm.memory_mib <= vm.max_memory_mib <= sample.memory_mib
            assert 1 <= vm.vcpus <= vm.max_vcpus
            assert vm.counters[Counter.CPU] >= 0
        guest = find(sample, bench.vm)
        assert (guest.role, guest.state) == (Role.GUEST, VmState.RUNNING)
        assert guest.obstacles.memory is None

    async def test_looking_changes_nothing_and_counters_only_rise(self, bench):
        async with bench.open() as host:
            before = await host.observe()
            cpu_s = find(before, bench.vm).counters[Counter.CPU]
            after = await bench.look_until(
                host, lambda vm: vm.counters[Counter.CPU] > cpu_s and vm.used_memory_mib
            )
        assert after.time_s > before.time_s
        assert not changed(before, after)
        for old in before.vms:
            new = find(after, old.name)
            assert (new.id, new.boot_id) == (old.id, old.boot_id)
            assert all(new.counters.get(key, value) >= value for key, value in old.counters.items())

    @pytest.mark.parametrize(
        ("resource", "step"),
        [(Resource.MEMORY, -MEMORY_STEP_MIB), (Resource.VCPUS, 1), (Resource.WEIGHT, 44)],
    )
    async def test_a_change_is_read_back_and_touches_nothing_else(self, bench, resource, step):
        async with bench.open() as host, host.lock("/socket"):
            before = await host.observe()
            guest = find(before, bench.vm)
            if resource is Resource.WEIGHT and not bench.has_weights:
                assert guest.weight is None
                assert guest.obstacles.weight
                with pytest.raises(HostError):
                    await host.set(guest, resource, 300)
                return
            during = await bench.resize(host, resource, guest.size(resource) + step)
            after = await bench.resize(host, resource, guest.size(resource))
        assert changed(before, during) == {(bench.vm, resource)}
        assert changed(before, after) <= {(bench.vm, Resource.MEMORY)}

    async def test_an_impossible_request_is_refused_and_changes_nothing(self, bench):
        async with bench.open() as host:
            before = await host.observe()
            guest = find(before, bench.vm)
            for vm, resource, value in [
                (guest, Resource.MEMORY, guest.max_memory_mib + MEMORY_STEP_MIB),
                (guest, Resource.MEMORY, 0),
                (guest, Resource.VCPUS, guest.max_vcpus + 1),
                (guest, Resource.VCPUS, 0),
                (guest, Resource.WEIGHT, 0),
                (replace(guest, id="9999"), Resource.VCPUS, 1),
            ]:
                with pytest.raises(HostError):
                    await host.set(vm, resource, value)
            assert not changed(before, await bench.look_until(host, lambda vm: True))

    async def test_a_host_has_one_identity_and_one_controller_at_a_time(self, bench):
        async with bench.open() as first, bench.open() as second:
            assert first.identity == second.identity
            async with first.lock("/first socket"):
                if not first.simulated:  # each simulation is a host of its own
                    with pytest.raises(HostLockedError) as refusal:
                        async with second.lock("/second"):
                            pass
                    assert refusal.value.socket_path == "/first socket"
            async with second.lock("/second"):
                assert (await second.observe()).vms
