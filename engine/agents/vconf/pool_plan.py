"""One step's reasoning about the VMs that share a pool of CPUs."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from engine.agents.vconf.cpu_search import CpuSearch
from engine.agents.vconf.enough_memory import worth_of_enough
from engine.agents.vconf.features import Rows, as_rows
from engine.agents.vconf.member import Member
from engine.agents.vconf.memory_features import Disk, memory_columns
from engine.agents.vconf.memory_search import value_memory
from engine.agents.vconf.reads_outlook import LOG_IO_LEVELS, ReadsOutlook, reads_outlook
from engine.agents.vconf.signals import Signals, signals_of
from engine.agents.vconf.valuation import Valuer
from engine.arrays import Floats
from engine.changes import Effect
from engine.observation import Observation
from engine.samples import Counter, Resource
from engine.tiers import same_app


def pool_signals(
    members: Sequence[Member], apps: Sequence[str | None], observation: Observation
) -> Signals:
    host, pool = observation.sample, members[0].guest.sample.cpu_pool
    names = {member.guest.name for member in members}
    others = [vm for vm in observation.vms if vm.sample.cpu_pool == pool and vm.name not in names]
    taken = sum(
        rates.get(Counter.CPU, 0.0)
        for rates in (observation.other_rates, *(vm.rates for vm in others))
    )
    vms = [(member.guest.sample, member.reading) for member in members]
    signals = signals_of(vms, host.pool_cpus.get(pool, host.cpus), taken, host.weight_scale)
    return replace(signals, same_app=same_app(apps))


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
        outlooks = self._outlooks(memory_sizes)
        self._log_io = [outlook.io_chances @ LOG_IO_LEVELS for outlook in outlooks]
        self.scale = observation.sample.weight_scale
        self._search = self._search_with([0] * len(members))
        self.vcpus, self.weight, self.cpu_options = self._search.run()
        base = self._search.move(self.vcpus, self.weight)
        optimism = tuning.calm_optimism if valuer.calm else tuning.optimism
        signals = valuer.signals
        disk = Disk(signals.io_latency_s.item(), signals.best_io_latency_s.item(), peak_reads_per_s)
        self.memory_rows = as_rows(memory_columns(members, outlooks, disk))
        worths = worth_of_enough(valuer, self.memory_rows, outlooks)
        options = value_memory(valuer, base, outlooks, optimism)
        self.memory = [each.plus(worth) for each, worth in zip(options, worths, strict=True)]

    def adopt_memory(self, chosen: Sequence[int]) -> None:
        """Fewer reads release work that was waiting for the disk, so the CPUs are shared afresh."""
        if any(chosen):
            self.vcpus, self.weight, _ = self._search_with(chosen).run()

    def _search_with(self, memory_options: Sequence[int]) -> CpuSearch:
        pairs = zip(self._log_io, memory_options, strict=True)
        log_io = np.array([by_size[option] for by_size, option in pairs])
        return CpuSearch(self.valuer, self.scale, log_io)

    def cpu_q_rows(self, vcpus: Floats, weight: Floats) -> Rows:
        """The CPU Q network's inputs for these plans, with memory left as it is."""
        return self.valuer.cpu_q_rows(self._search.after_staying((vcpus, weight)))[1:]

    def risk(self, index: int) -> float:
        """Of missing the SLA, if nothing is changed."""
        return float(self.cpu_options.appraisal.risk[0, index])

    def effect(self, index: int, memory_mib: int) -> Effect | None:
        """The effect of the pool's CPU plan with this much memory."""
        options = self.memory[index]
        option = np.abs(options.sizes_mib - memory_mib).argmin()
        by_size = np.array([options.log_response, options.log_throughput])
        of_memory = by_size[:, option] - by_size[:, 0]
        return self.valuer.effect(index, *(self._planned_effects[:, index] + of_memory))

    def predict(self, index: int, resource: Resource, value: int) -> Effect | None:
        """The effect of one change that is made by itself."""
        search = self._search
        vcpus, weight = search.start_vcpus.copy(), search.start_weight.copy()
        if resource is Resource.MEMORY:
            sizes = [each.sizes_mib[:1] for each in self.memory]
            sizes[index] = np.append(sizes[index], value)
            base = search.move(vcpus, weight)
            options = value_memory(self.valuer, base, self._outlooks(sizes), 0)[index]
            return self.valuer.effect(index, options.log_response[1], options.log_throughput[1])
        (vcpus if resource is Resource.VCPUS else weight)[index] = value
        return self.valuer.effect(index, *self._effects(vcpus, weight)[:, index])

    @cached_property
    def _planned_effects(self) -> Floats:
        return self._effects(self.vcpus, self.weight)

    def _effects(self, vcpus: Floats, weight: Floats) -> Floats:
        """The logs of the change in response and in throughput, by VM."""
        moves = self._search.after_staying((vcpus[None], weight[None]))
        _, forecast = self.valuer.foresee_together(moves)
        return np.array([forecast.response[1], forecast.throughput[1]])

    def _outlooks(self, sizes_mib: Sequence[Floats]) -> list[ReadsOutlook]:
        pairs = zip(self.valuer.members, sizes_mib, strict=True)
        return [reads_outlook(*pair, self._span_s, self.valuer.tuning) for pair in pairs]
