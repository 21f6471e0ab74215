"""A simulated host's hardware and workloads, as arrays. No agent may look in here."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from engine.arrays import Floats
from engine.profile import Profile
from engine.simulator.page_cache import miss_share, swapped_share
from engine.simulator.queueing import Load, Machine, Outcome, solve
from engine.simulator.settings import Phase, SimulatedVm, Workload
from engine.simulator.traces import read_trace
from engine.tiers import same_app


@dataclass(frozen=True, slots=True)
class Sizes:
    memory_mib: Floats
    vcpus: Floats
    weight: Floats  # as the host shows it


@dataclass(frozen=True, slots=True)
class Activity:
    outcome: Outcome
    reads: Floats  # for each request, swapping included
    swap_ios: Floats


class Workloads:
    """Every VM's workload in one phase. Indexing by a key of `Workload` gives its column."""

    def __init__(self, vms: list[SimulatedVm], phase: Phase) -> None:
        self.phase = phase
        self.curves = tuple(vm.curve for vm in vms)
        self._columns = {
            key: np.array([getattr(vm, key) for vm in vms], dtype=np.float64)
            for key in Workload.model_fields.keys() - {"curve"}
        }

    def __getitem__(self, key: str) -> Floats:
        return self._columns[key]


@dataclass(frozen=True)
class Moment:
    """The host under one load."""

    machine: Machine
    workloads: Workloads
    load: Load
    weight_per_vcpu: bool

    def cache_room_mib(self, memory_mib: Floats) -> Floats:
        return np.maximum(memory_mib - self.workloads["used_memory_mib"], 0)

    def fillable_mib(self, memory_mib: Floats) -> Floats:
        """A cache holds no more than twice the working set, so a larger one starts out cold."""
        return np.minimum(self.cache_room_mib(memory_mib), 2 * self.workloads["working_set_mib"])

    def run(self, sizes: Sizes, cache_mib: Floats | None = None) -> Activity:
        """With no `cache_mib`, caches are warm: the configuration's steady state."""
        work = self.workloads
        cache_mib = self.cache_room_mib(sizes.memory_mib) if cache_mib is None else cache_mib
        misses = miss_share(work.curves, cache_mib / work["working_set_mib"], work["skew"])
        reads = work["reads"] * (work["reads_floor"] + (1 - work["reads_floor"]) * misses)
        swap_ios = work["swap_ios"] * swapped_share(sizes.memory_mib, work["used_memory_mib"])
        ios = reads + work["writes"]
        weight = sizes.weight * sizes.vcpus if self.weight_per_vcpu else sizes.weight
        waited_ios = ios * work["io_wait_share"] + swap_ios
        outcome = solve(self.machine, self.load, sizes.vcpus, weight, ios + swap_ios, waited_ios)
        return Activity(outcome, reads + swap_ios, swap_ios)

    @cached_property
    def unhindered(self) -> Outcome:
        """Each VM with ample resources: the paper's reference."""
        work = self.workloads
        vcpus = np.minimum(work["threads"], self.machine.cpus)
        machine = replace(self.machine, cpus=1e6, disk_iops=1e12)
        load = replace(self.load, vcpu_cost=np.zeros_like(vcpus))
        ios = work["reads"] * work["reads_floor"] + work["writes"]
        return solve(machine, load, vcpus, np.ones_like(vcpus), ios, ios * work["io_wait_share"])


class World:
    def __init__(self, profile: Profile) -> None:
        assert profile.simulation is not None
        self.profile, self.settings = profile, profile.simulation
        settings = self.settings
        self.names = list(settings.vm)
        vms = list(settings.vm.values())
        self.guest_memory_mib = settings.memory_mib - settings.dom0_memory_mib
        self.initial = Sizes(
            *(np.array([getattr(vm, key) for vm in vms], float) for key in Sizes.__slots__)
        )
        self.max_memory_mib = np.array([vm.max_memory_mib or self.guest_memory_mib for vm in vms])
        self.max_vcpus = np.array([vm.max_vcpus or max(settings.cpus, vm.vcpus) for vm in vms])
        self.phases = [self._workloads(phase) for phase in settings.phase or (Phase(),)]
        self._phase_ends_s = np.cumsum([each.phase.duration_s for each in self.phases])
        self.cycle_s = float(self._phase_ends_s[-1])
        self.machine = Machine(
            cpus=settings.cpus,
            disk_iops=settings.disk_iops,
            disk_latency_s=settings.disk_latency_ms / 1000,
            disk_channels=settings.disk_channels,
            io_cpu_s=settings.io_cpu_ms / 1000,
            overcommit_cost=settings.overcommit_cost,
            run_queue_delay=settings.run_queue_delay,
            pooling=settings.pooling,
            spread=settings.spread,
            scheduler=settings.scheduler,
            queue=settings.queue,
            disk=settings.disk,
            same_app=same_app([profile.settings_for(name).app for name in self.names]),
        )
        self.traced = [
            (index, vm, trace, trace.peak_rate(profile.interval_s * vm.trace_speed))
            for index, vm in enumerate(vms)
            if vm.trace and (trace := read_trace(vm.trace))
        ]

    def phase_at(self, time_s: float) -> int:
        """Phases repeat."""
        return int(np.searchsorted(self._phase_ends_s, (time_s + 1e-6) % self.cycle_s, "right"))

    def moment(self, start_s: float, span_s: float) -> Moment:
        phase, level = self.phase_at(start_s), np.ones(len(self.names))
        if not self.traced:
            return self._constant_moments[phase]
        for index, vm, trace, peak_rate in self.traced:
            at_s = vm.trace_start_s + start_s * vm.trace_speed
            level[index] = trace.mean_rate(at_s, span_s * vm.trace_speed) / peak_rate
        return self.moment_of(self.phases[phase], level)

    @cached_property
    def _constant_moments(self) -> list[Moment]:
        return [self.moment_of(work, np.ones(len(self.names))) for work in self.phases]

    def moment_of(self, work: Workloads, level: Floats) -> Moment:
        closed, overload_s = work["clients"] > 0, self.settings.overload_s
        clients = np.where(closed, work["clients"], work["rate"] * overload_s)
        load = Load(
            clients=clients * level * work["present"],
            think_s=np.where(closed, work["think_s"], overload_s),
            cpu_s=work["cpu_ms"] / 1000,
            fixed_s=work["fixed_ms"] / 1000,
            variability=work["variability"],
            threads=work["threads"],
            vcpu_cost=work["vcpu_cost"],
        )
        return Moment(self.machine, work, load, self.settings.weight_per_vcpu)

    def _workloads(self, phase: Phase) -> Workloads:
        def changed(name: str, vm: SimulatedVm) -> SimulatedVm:
            given = phase.vm.get(name)
            return vm.model_copy(update=given.model_dump(exclude_unset=True)) if given else vm

        return Workloads([changed(name, vm) for name, vm in self.settings.vm.items()], phase)
