"""One step's reasoning about the VMs that share a pool of CPUs."""

from collections.abc import Sequence

import numpy as np

from engine.agents.vconf.cpu_search import CpuSearch
from engine.agents.vconf.enough_memory import worth_of_enough
from engine.agents.vconf.memory_search import value_memory
from engine.agents.vconf.reads_outlook import LOG_IO_LEVELS, io_chances
from engine.agents.vconf.signals import Signals, signals_of
from engine.agents.vconf.valuation import Member, Valuer
from engine.arrays import Floats
from engine.changes import Effect
from engine.observation import Observation
from engine.samples import Counter, Resource


def pool_signals(members: Sequence[Member], observation: Observation) -> Signals:
    host, pool = observation.sample, members[0].guest.sample.cpu_pool
    names = {member.guest.name for member in members}
    others = [vm for vm in observation.vms if vm.sample.cpu_pool == pool and vm.name not in names]
    taken = sum(
        rates.get(Counter.CPU, 0.0)
        for rates in (observation.other_rates, *(vm.rates for vm in others))
    )
    vms = [(member.guest.sample, member.reading) for member in members]
    return signals_of(vms, host.pool_cpus.get(pool, host.cpus), taken, host.weight_scale)


class PoolPlan:
    """The pool's best vCPUs and weights, and what each memory size would then be worth."""

    def __init__(
        self,
        valuer: Valuer,
        memory_sizes: Sequence[Floats],
        observation: Observation,
        peak_reads_per_s: float,
    ) -> None:
        self.valuer, members, tuning = valuer, valuer.members, valuer.tuning
        self._span_s = observation.span_s
        chances = [self._chances(*pair) for pair in zip(members, memory_sizes, strict=True)]
        any_late = any(member.guest.standing.late for member in members)
        self._log_io = [present @ LOG_IO_LEVELS for present, _ in chances]
        self.scale = observation.sample.weight_scale
        self._search = self._search_with([0] * len(members))
        self.vcpus, self.weight, self.cpu_options = self._search.run()
        base = self._search.move(self.vcpus, self.weight)
        optimism = tuning.optimism if any_late else tuning.calm_optimism
        if any_late:
            chances = [(present, tuning.urgency * later) for present, later in chances]
        self.memory = value_memory(valuer, base, memory_sizes, chances, optimism)
        if any_late:
            disk = valuer.signals.best_io_latency_s.item(), peak_reads_per_s
            self.memory = [
                options.plus(worth_of_enough(member, options.sizes_mib, *disk, tuning))
                for member, options in zip(members, self.memory, strict=True)
            ]

    def adopt_memory(self, chosen: Sequence[int]) -> None:
        """Fewer reads release work that was waiting for the disk, so the CPUs are shared afresh."""
        if any(chosen):
            self.vcpus, self.weight, _ = self._search_with(chosen).run()

    def _search_with(self, memory_options: Sequence[int]) -> CpuSearch:
        pairs = zip(self._log_io, memory_options, strict=True)
        log_io = np.array([by_size[option] for by_size, option in pairs])
        return CpuSearch(self.valuer, self.scale, log_io)

    def risk(self, index: int) -> float:
        """Of missing the SLA, if nothing is changed."""
        return float(self.cpu_options.appraisal.risk[0, index])

    def effect(self, index: int, memory_mib: int) -> Effect | None:
        """The effect of the pool's CPU plan with this much memory."""
        options = self.memory[index]
        option = np.abs(options.sizes_mib - memory_mib).argmin()
        return self.valuer.effect(
            index, options.log_response[option], options.log_throughput[option]
        )

    def predict(self, index: int, resource: Resource, value: int) -> Effect | None:
        """The effect of one change that is made by itself."""
        search = self._search
        vcpus, weight = search.start_vcpus.copy(), search.start_weight.copy()
        if resource is Resource.MEMORY:
            sizes = [each.sizes_mib[:1] for each in self.memory]
            sizes[index] = np.append(sizes[index], value)
            chances = [
                self._chances(*pair) for pair in zip(self.valuer.members, sizes, strict=True)
            ]
            options = value_memory(self.valuer, search.move(vcpus, weight), sizes, chances, 0)[
                index
            ]
            return self.valuer.effect(index, options.log_response[1], options.log_throughput[1])
        (vcpus if resource is Resource.VCPUS else weight)[index] = value
        forecast = self.valuer(search.move(vcpus, weight)).forecast
        return self.valuer.effect(index, forecast.response[index], forecast.throughput[index])

    def _chances(self, member: Member, sizes_mib: Floats) -> tuple[Floats, Floats]:
        return io_chances(
            member.guest,
            member.reading,
            member.knowledge,
            sizes_mib,
            self._span_s,
            self.valuer.tuning,
        )
