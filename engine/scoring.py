"""How each guest is doing: measured, estimated, idle, unknown or starved into silence."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from engine.observation import Observation, VmObservation
from engine.profile import Profile
from engine.records import VmRecord
from engine.reward import Basis, Score, estimated_score, host_reward, measured_score, sla_penalty
from engine.samples import Counter, VmState

REFERENCE_HALF_LIFE_S = 7 * 86400.0


@dataclass(frozen=True, slots=True)
class Standing:
    score: Score
    throughput: float | None = None
    response_ms: float | None = None
    sla_ms: float | None = None
    priority: float = 1.0
    probed: bool = False

    @property
    def late(self) -> bool:
        return bool(self.score.penalty) or self.score.basis is Basis.SILENT

    @property
    def probe_down(self) -> bool:
        return self.probed and self.score.basis in (Basis.UNKNOWN, Basis.SILENT)


@dataclass(frozen=True, slots=True)
class Scoreboard:
    standings: Mapping[str, Standing]
    reward: float | None


class Scorer:
    def __init__(self, profile: Profile, records: Mapping[str, VmRecord]) -> None:
        self._profile = profile
        self._records = records

    def score(self, observation: Observation, now_s: float) -> Scoreboard:
        standings: dict[str, Standing] = {}
        terms = []
        for tiers in self._applications(observation):
            standing = self._standing(tiers, now_s)
            standings.update((tier.name, standing) for tier in tiers)
            if standing.score.value is not None:
                terms.append((standing.score.value, standing.priority))
        return Scoreboard(standings, host_reward(terms))

    def learn(self, board: Scoreboard, span_s: float) -> None:
        """Remember the best throughput that lasted two intervals."""
        fade = 0.5 ** (max(span_s, 0.0) / REFERENCE_HALF_LIFE_S)
        for name, standing in board.standings.items():
            record, throughput = self._records[name], standing.throughput or 0.0
            lasting = min(throughput, record.last_throughput)
            record.best_throughput = max(record.best_throughput * fade, lasting)
            record.last_throughput = throughput

    def _applications(self, observation: Observation) -> list[list[VmObservation]]:
        groups = defaultdict(list)
        for vm in observation.guests:
            app = self._profile.settings_for(vm.name).app
            groups[(app, None) if app else (None, vm.name)].append(vm)
        return list(groups.values())

    def _standing(self, tiers: list[VmObservation], now_s: float) -> Standing:
        settings = [self._profile.settings_for(tier.name) for tier in tiers]
        records = [self._records[tier.name] for tier in tiers]
        # The slowest tier is the front one: its time includes the others'.
        front = max(
            (tier.sample for tier in tiers),
            key=lambda vm: (vm.response_ms or 0.0, vm.throughput is not None),
        )
        throughput, response_ms = front.throughput, front.response_ms
        sla_ms = min((each.sla_ms for each in settings if each.sla_ms), default=None)
        probed = any(each.probed for each in records) or any(each.has_probe for each in settings)
        penalty = 0.0 if response_ms is None else sla_penalty(response_ms, sla_ms)

        if any(tier.sample.state is not VmState.RUNNING for tier in tiers):
            score = Score(Basis.UNKNOWN)
        elif not probed:
            score = min((_estimate(tier) for tier in tiers), key=lambda each: each.value or 0.0)
        elif throughput and (response_ms is not None or sla_ms is None):
            given = [each.reference_throughput for each in settings if each.reference_throughput]
            learned = max(throughput, *(record.best_throughput for record in records))
            score = measured_score(throughput, given[0] if given else learned, penalty)
        elif throughput is None and response_ms is not None:
            score = Score(Basis.ESTIMATED, 1 - penalty, penalty)
        elif not throughput and (
            penalty or any(self._starved(tier, throughput, now_s) for tier in tiers)
        ):
            score = Score(Basis.SILENT, -penalty or 0.0, penalty or None)
        else:
            score = Score(Basis.IDLE, None, 0.0) if throughput == 0 else Score(Basis.UNKNOWN)
        priority = max(each.priority for each in settings)
        return Standing(score, throughput, response_ms, sla_ms, priority, probed)

    def _starved(self, vm: VmObservation, throughput: float | None, now_s: float) -> bool:
        cuts = self._records[vm.name].recent_cuts(now_s, self._profile.interval_s).values()
        fell_silent = any(cut.was_serving or throughput is None for cut in cuts)
        return vm.saturated or vm.swapping or fell_silent


def _estimate(vm: VmObservation) -> Score:
    if Counter.CPU not in vm.rates:
        return Score(Basis.UNKNOWN)
    used_mib = vm.sample.used_memory_mib
    memory_share = None if used_mib is None else used_mib / max(vm.sample.memory_mib, 1)
    return estimated_score(vm.runnable_cpus / max(vm.sample.vcpus, 1), memory_share, vm.swapping)
