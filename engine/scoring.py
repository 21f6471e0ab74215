"""How each guest is doing: measured, estimated, idle, unknown or starved into silence."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from engine.observation import Observation, VmObservation
from engine.profile import Profile, VmSettings
from engine.records import VmRecord
from engine.reward import Basis, Score, estimated_score, host_reward, measured_score, sla_penalty
from engine.samples import Counter, Resource, VmState

REFERENCE_HALF_LIFE_S = 7 * 86400.0
CUT_SUSPECT_INTERVALS = 3.5  # trouble this soon after a reduction is blamed on it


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


def recent_cuts(record: VmRecord, now_s: float, interval_s: float) -> list[Resource]:
    window_s = CUT_SUSPECT_INTERVALS * interval_s
    return [resource for resource, cut in record.cuts.items() if now_s - cut.at_s <= window_s]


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

    def learn(self, board: Scoreboard, span_s: float, now_s: float) -> None:
        """Remember who has a probe, and the best throughput that lasted two intervals."""
        fade = 0.5 ** (max(span_s, 0.0) / REFERENCE_HALF_LIFE_S)
        for name, standing in board.standings.items():
            record, throughput = self._records[name], standing.throughput or 0.0
            record.probed = standing.probed
            lasting = min(throughput, record.last_throughput)
            record.best_throughput = max(record.best_throughput * fade, lasting)
            record.last_throughput = throughput
            if throughput > 0:
                record.served_s = now_s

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
        heard = throughput is not None or response_ms is not None
        probed = heard or any(r.probed for r in records) or any(map(_has_probe, settings))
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
        elif not throughput and (penalty or any(self._starved(tier, now_s) for tier in tiers)):
            score = Score(Basis.SILENT, -penalty or 0.0, penalty or None)
        else:
            score = Score(Basis.IDLE, None, 0.0) if throughput == 0 else Score(Basis.UNKNOWN)
        priority = max(each.priority for each in settings)
        return Standing(score, throughput, response_ms, sla_ms, priority, probed)

    def _starved(self, vm: VmObservation, now_s: float) -> bool:
        record = self._records[vm.name]
        served_s = record.served_s if record.served_s is not None else float("-inf")
        cuts = recent_cuts(record, now_s, self._profile.interval_s)
        cut_while_serving = any(served_s >= record.cuts[each].at_s - 30 for each in cuts)
        return vm.saturated or vm.swapping or cut_while_serving


def _has_probe(settings: VmSettings) -> bool:
    return settings.probe is not None and settings.probe.measures_requests


def _estimate(vm: VmObservation) -> Score:
    if Counter.CPU not in vm.rates:
        return Score(Basis.UNKNOWN)
    runnable = vm.rates[Counter.CPU] + vm.rates.get(Counter.CPU_WAIT, 0.0)
    used_mib = vm.sample.used_memory_mib
    memory_share = None if used_mib is None else used_mib / max(vm.sample.memory_mib, 1)
    return estimated_score(runnable / max(vm.sample.vcpus, 1), memory_share, vm.swapping)
