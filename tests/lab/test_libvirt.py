"""The libvirt backend: a session with Linux guests here, and a system libvirt in a lab machine."""

import os
import shlex
import signal

import pytest

from engine.samples import Counter, Resource, VmState
from tests.hosts.contract import Bench, HostContract, find
from tests.lab.image import cached_image
from tests.lab.libvirt import URI, domain_xml, libvirt_lab
from tests.lab.machine import prepared_machine

pytestmark = [pytest.mark.lab, pytest.mark.anyio]


@pytest.fixture(scope="class")
def lab():
    with libvirt_lab() as lab:
        lab.create("web 1")
        lab.create("it's; silent", balloon="<memballoon model='virtio'/>")
        yield lab


@pytest.fixture
def bench(lab):
    return Bench.of({"uri": URI}, "web 1", has_weights=False)


class TestSessionContract(HostContract):
    """It has guests of its own: emulated QEMU is not sound after the contract's vCPU unplug."""


class TestSession:
    async def test_only_added_vcpus_can_be_unplugged(self, bench):
        async with bench.open() as host:
            before = find(await host.observe(), bench.vm)
            grown = find(await bench.resize(host, Resource.VCPUS, 2), bench.vm)
        assert before.obstacles.vcpu_remove
        assert (grown.obstacles.vcpu_remove, grown.obstacles.min_vcpus) == (None, 1)
        assert "without KVM" in grown.obstacles.vcpu_return
        assert 0 < before.counters[Counter.CPU_WAIT] < grown.counters[Counter.CPU_WAIT]
        assert before.uptime_s > 0

    async def test_guest_statistics_are_missed_and_turned_on(self, lab):
        bench = Bench.of({"uri": URI}, "it's; silent")
        async with bench.open() as host:
            stale = await bench.look_until(host, lambda vm: vm.available_memory_mib is None)
            assert "doctor --fix" in stale.warnings[0]
            await host.enable_guest_statistics(find(stale, bench.vm))
            fresh = await bench.look_until(host, lambda vm: vm.used_memory_mib)
        assert not fresh.warnings

    async def test_a_hung_vm_does_not_freeze_the_others(self, lab, bench):
        pid = lab.qemu_pid("it's; silent")
        async with bench.open() as host:
            before = await host.observe()
            os.kill(pid, signal.SIGSTOP)
            try:
                samples = [await host.observe() for _ in range(3)]
            finally:
                os.kill(pid, signal.SIGCONT)
        assert samples[0].time_s - before.time_s < 15
        for sample in samples:
            assert find(sample, "it's; silent").state is VmState.UNRESPONSIVE
            assert find(sample, "it's; silent").memory_mib == 640
            assert find(sample, bench.vm).used_memory_mib

    async def test_a_pause_and_a_reboot_inside_the_guest_are_seen(self, lab, bench):
        async with bench.open() as host:
            before = find(await host.observe(), bench.vm)
            lab.virsh("suspend", bench.vm)
            assert find(await host.observe(), bench.vm).state is VmState.PAUSED
            lab.virsh("resume", bench.vm)
            lab.virsh("reset", bench.vm)
            after = await bench.look_until(host, lambda vm: vm.boot_id != before.boot_id)
        assert find(after, bench.vm).uptime_s < 5


@pytest.mark.parametrize(("cgroups", "default_weight"), [(1, 1024), (2, 100)])
async def test_weights_and_caps_of_a_system_libvirt_over_ssh(cgroups, default_weight):
    with (
        prepared_machine(cached_image("libvirt")) as machine,
        machine.boot(cpus=2, memory_mib=3072, linux=f"cgroups={cgroups}"),
    ):
        machine.sh(f"echo {shlex.quote(domain_xml('web'))} | virsh create --paused /dev/stdin")
        machine.sh("virsh schedinfo web --live global_quota=50000")
        bench = Bench.of(machine.ssh, "web")
        async with bench.open() as host, host.lock("/socket"):
            before = await host.observe()
            await bench.resize(host, Resource.WEIGHT, 300)
        in_cgroup = machine.sh("cat $(find /sys/fs/cgroup -name cpu.shares -o -name cpu.weight)")
    assert before.weight_scale.default == find(before, "web").weight == default_weight
    assert find(before, "web").cap_cpus == 0.5
    assert "300" in in_cgroup.split()
