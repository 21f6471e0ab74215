"""The simulated host, behind the same interface as a real one.

It shows sizes, cumulative counters, the guests' available memory, throughput and response time
with noise, and a power meter, less the signals in `hidden`. It starts at time 0 with warm caches.
"""

from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, replace

import numpy as np

from engine.arrays import Floats
from engine.errors import HostError
from engine.hosts.interface import Host
from engine.profile import Profile
from engine.samples import Counter, HostSample, Resource, VmSample, WeightScale
from engine.simulator.page_cache import warmed_mib
from engine.simulator.wattage import Draw, counter_rates, draw
from engine.simulator.world import Moment, Sizes, World

_HIDDEN_COUNTERS = {
    "wait": {Counter.CPU_WAIT},
    "memory": {Counter.SWAP_IN},
    "disk": {Counter.DISK_READS, Counter.DISK_WRITES, Counter.DISK_BYTES},
    "counters": {Counter.CYCLES, Counter.INSTRUCTIONS, Counter.LLC_MISSES, Counter.DRAM_ACCESSES},
}


@dataclass(frozen=True, slots=True)
class Truth:
    """The latest span, for benchmarks."""

    moment: Moment
    sizes: Sizes
    cache_mib: Floats  # at its end
    throughput: Floats  # with noise, as a probe would measure it
    response_ms: Floats
    draw: Draw


class SimulatedHost(Host):
    simulated = True

    def __init__(self, profile: Profile, seed: int | None) -> None:
        self.world = world = World(profile)
        self.speed = world.settings.speed
        self.identity = world.settings.model_dump_json(exclude={"speed"})
        self.truth: Truth | None = None
        self._rng = np.random.default_rng(seed)
        self._time_s = 0.0
        self._sizes = Sizes(*(getattr(world.initial, key).copy() for key in Sizes.__slots__))
        self._target_mib = self._sizes.memory_mib.copy()
        self._enter(world.moment(0.0, profile.interval_s))
        self._cache_mib = self._fillable_mib()
        hidden = {each for key in world.settings.hidden for each in _HIDDEN_COUNTERS.get(key, ())}
        self._counters = {key: np.zeros(len(world.names)) for key in Counter if key not in hidden}
        self._dom0_cpu_seconds = 0.0
        self._meter_watts: float | None = None

    async def advance(self, seconds: float) -> None:
        settings, rng = self.world.settings, self._rng
        moment = self.world.moment(self._time_s, seconds)
        self._enter(moment)
        work = moment.workloads
        self._sizes.memory_mib[:] = self._target_mib
        half = seconds / 2 / work["warm_s"]
        midway_mib = warmed_mib(self._cache_mib, self._fillable_mib(), half, settings.warming)
        self._cache_mib = warmed_mib(midway_mib, self._fillable_mib(), half, settings.warming)
        activity = moment.run(self._sizes, midway_mib)
        outcome = activity.outcome
        jitter = np.exp(settings.noise * rng.standard_normal((4, len(midway_mib))))
        rates = counter_rates(work, activity)
        rates[Counter.CPU] = np.minimum(rates[Counter.CPU] * jitter[2] ** 0.3, self._sizes.vcpus)
        rates[Counter.DISK_READS] = rates[Counter.DISK_READS] * jitter[3]
        for key, totals in self._counters.items():
            totals += rates[key] * seconds
            totals *= work["present"]
        dom0_cpus = float(outcome.dom0_cpu_use[0])
        self._dom0_cpu_seconds += dom0_cpus * seconds
        self._time_s += seconds
        power = draw(settings, work, rates, dom0_cpus)
        self._meter_watts = power.host_watts * (1 + 0.2 * settings.noise * rng.standard_normal())
        self.truth = Truth(
            moment,
            replace(self._sizes, **{k: getattr(self._sizes, k).copy() for k in Sizes.__slots__}),
            self._cache_mib,
            np.where(moment.load.clients > 0, outcome.throughput * jitter[0] ** 0.3, 0.0),
            1000 * outcome.response_s * jitter[1],
            power,
        )

    async def observe(self) -> HostSample:
        settings, present = self.world.settings, self._moment.workloads["present"]
        other = {} if "dom0" in settings.hidden else {Counter.CPU: self._dom0_cpu_seconds}
        totals = zip(*(each.tolist() for each in self._counters.values()), strict=True)
        return HostSample(
            time_s=self._time_s,
            cpus=settings.cpus,
            memory_mib=settings.memory_mib,
            free_memory_mib=self._free_mib(self._sizes.memory_mib),
            vms=tuple(
                self._sample(index, dict(zip(self._counters, counts, strict=True)))
                for index, counts in enumerate(totals)
                if present[index]
            ),
            weight_scale=WeightScale(per_vcpu=settings.weight_per_vcpu),
            other_counters=other,
            watts=None if "meter" in settings.hidden else self._meter_watts,
            virtual_clock=True,
        )

    async def set(self, vm: VmSample, resource: Resource, value: int) -> None:
        world = self.world
        if vm.id not in world.names:
            raise HostError(f"no VM has the id {vm.id}")
        index = world.names.index(vm.id)
        held_mib = np.maximum(self._sizes.memory_mib, self._target_mib)
        most = {
            Resource.MEMORY: min(
                world.max_memory_mib[index], held_mib[index] + self._free_mib(held_mib)
            ),
            Resource.VCPUS: world.max_vcpus[index],
            Resource.WEIGHT: WeightScale().highest,
        }[resource]
        if not 1 <= value <= most:
            raise HostError(f"{resource.label} must be from 1 to {most:.0f}")
        if resource is Resource.MEMORY:
            self._target_mib[index] = value
        if resource is not Resource.MEMORY or not world.settings.slow_balloon:
            getattr(self._sizes, resource)[index] = value

    def lock(self, socket_path: str) -> AbstractAsyncContextManager[None]:
        return nullcontext()  # each process has a simulation of its own

    def _enter(self, moment: Moment) -> None:
        self._moment, self.label = moment, moment.workloads.phase.name or "host"

    def _fillable_mib(self) -> Floats:
        return self._moment.fillable_mib(self._sizes.memory_mib)

    def _free_mib(self, held_mib: Floats) -> int:
        present = self._moment.workloads["present"]
        return max(int(self.world.guest_memory_mib - held_mib @ present), 0)

    def _sample(self, index: int, counters: dict[Counter, float]) -> VmSample:
        world, sizes, hidden = self.world, self._sizes, self.world.settings.hidden
        memory_mib = int(sizes.memory_mib[index])
        available_mib = max(memory_mib - float(self._moment.workloads["used_memory_mib"][index]), 0)
        throughput = response_ms = None
        if self.truth and "performance" not in hidden:
            throughput = float(self.truth.throughput[index])
            response_ms = float(self.truth.response_ms[index]) if throughput else None
        return VmSample(
            id=world.names[index],
            name=world.names[index],
            memory_mib=memory_mib,
            max_memory_mib=int(world.max_memory_mib[index]),
            vcpus=int(sizes.vcpus[index]),
            max_vcpus=int(world.max_vcpus[index]),
            weight=int(sizes.weight[index]),
            counters=counters,
            available_memory_mib=None if "memory" in hidden else available_mib,
            throughput=throughput,
            response_ms=response_ms,
        )
