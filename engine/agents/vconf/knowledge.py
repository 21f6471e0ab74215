"""What the agent has learned about one VM: its workloads, its load, and moves that backfired."""

import math
from dataclasses import dataclass, field

import numpy as np

from engine.agents.interface import Guest
from engine.agents.vconf.miss_curves import WARM_TIMES_S, Point, Workload
from engine.agents.vconf.reading import Reading
from engine.agents.vconf.signals import IO_FLOOR
from engine.agents.vconf.think_time import EVIDENCE_FADE, THINK_TIMES_S, evidence
from engine.agents.vconf.tuning import Tuning
from engine.arrays import Floats
from engine.changes import Effect
from engine.samples import Resource

RECOGNISED_LIKELIHOOD = 0.25
LOAD_JUMP = 0.25  # in log
JUMP_AGE = 40


@dataclass(slots=True)
class Interval:
    sizes: dict[Resource, int]
    log_use: float
    log_throughput: float | None
    log_response: float | None  # smoothed while nothing changes
    log_reads: float
    saturated: bool


@dataclass(slots=True)
class Taboo:
    """A change from `size` made things worse: stay on this side of it for a while."""

    size: int
    is_floor: bool
    steps_left: int


@dataclass(slots=True)
class Knowledge:
    scale_mib: float  # the VM's first size
    cache_mib: list[float] = field(default_factory=list)  # one for each warm time
    workloads: list[Workload] = field(default_factory=list)  # the present one first
    recognised: bool = False
    noise: float = 0.06
    volatility: float = 0.06
    trend: float = 0.0
    peak_log_use: float = -10.0
    peak_used_mib: float = 0.0
    think_evidence: list[float] = field(default_factory=lambda: [0.0] * len(THINK_TIMES_S))
    fatigue: float = 0.0  # recent changes, each fading
    steps: int = 0
    late_steps: int = 0
    on_time_steps: int = 1000
    absent_steps: int = 0
    last: Interval | None = None
    taboos: dict[Resource, Taboo] = field(default_factory=dict)
    intended: dict[Resource, int] = field(default_factory=dict)  # the latest proposal
    intended_effect: Effect | None = None
    predicted: Effect | None = None  # for the latest proposal that was carried out
    actual: Effect | None = None

    def learn(self, guest: Guest, reading: Reading, span_s: float, tuning: Tuning) -> None:
        measured = not math.isnan(reading.response_s)
        now = Interval(
            {resource: guest.sample.size(resource) or 0 for resource in Resource},
            math.log(reading.cpu_use + 0.05),
            math.log(reading.throughput) if measured else None,
            math.log(reading.response_s) if measured else None,
            math.log(reading.reads + IO_FLOOR),
            reading.cpu_use > 0.88 * guest.sample.vcpus,
        )
        self.steps += 1
        self.late_steps = self.late_steps + 1 if guest.standing.late else 0
        self.on_time_steps = 0 if guest.standing.late else self.on_time_steps + 1
        self.peak_log_use = max(self.peak_log_use - tuning.peak_fade, now.log_use)
        used_mib = guest.sample.used_memory_mib or 0.0
        self.peak_used_mib = max(self.peak_used_mib * math.exp(-tuning.peak_fade), used_mib)
        for resource, taboo in list(self.taboos.items()):
            taboo.steps_left -= 1
            if taboo.steps_left <= 0 or (now.saturated and not taboo.is_floor):
                del self.taboos[resource]
        if self.last:
            self._review_move(guest, reading, self.last, now, tuning)
            self._follow_clients(self.last, now)
            self._follow_load(self.last, now)
            self.fatigue = tuning.fatigue_fade * self.fatigue + (now.sizes != self.last.sizes)
        self._follow_reads(guest, reading, now, span_s, tuning)
        self.last = now

    def used_mib(self, guest: Guest) -> float:
        reported = guest.sample.used_memory_mib
        return 0.4 * min(self.scale_mib, guest.sample.memory_mib) if reported is None else reported

    def log_cache(self, cache_mib: Floats) -> Floats:
        return np.log(np.maximum(cache_mib, 16) / self.scale_mib)

    def warmed_mib(self, room_mib: float | Floats, elapsed_s: float) -> Floats:
        """Warm times go on the last axis."""
        room = np.asarray(room_mib)[..., None]
        gap = np.maximum(room - (self.cache_mib or room), 0)
        warmed: Floats = room - gap * np.exp(-elapsed_s / WARM_TIMES_S)
        return warmed

    def _review_move(
        self, guest: Guest, reading: Reading, last: Interval, now: Interval, tuning: Tuning
    ) -> None:
        """Rule 7: a change that made things worse, allowing for load, becomes taboo."""
        made = [each for each in self.intended if now.sizes[each] != last.sizes[each]]
        if not made:
            return
        standing, self.predicted = guest.standing, self.intended_effect
        self.actual = Effect(standing.response_ms, standing.throughput)
        if now.log_response is None or last.log_response is None:
            return
        assert now.log_throughput is not None and last.log_throughput is not None
        foreseen_ms = self.predicted and self.predicted.response_ms
        expected = max(last.log_response, math.log(foreseen_ms / 1000) if foreseen_ms else -99)
        harm = now.log_response - expected - 2.5 * self.noise - 0.05
        load_rose = now.log_throughput - last.log_throughput > 0.06
        if harm <= 0 or load_rose or reading.lateness < -0.2:
            return
        more_reads = now.log_reads - last.log_reads > 0.2
        for resource in made:
            was_cut = now.sizes[resource] < last.sizes[resource]
            if resource is Resource.MEMORY:
                to_blame = was_cut
            else:
                to_blame = not more_reads and (was_cut or not (last.saturated or now.saturated))
            if to_blame and (was_cut or resource is Resource.VCPUS):
                # Once undone, a cut that showed in the reads is remembered better by the curve.
                steps = 1 if more_reads else tuning.taboo_steps
                self.taboos[resource] = Taboo(last.sizes[resource], was_cut, steps)

    def _follow_clients(self, last: Interval, now: Interval) -> None:
        figures = (last.log_response, now.log_response, last.log_throughput, now.log_throughput)
        before, after, old_throughput, new_throughput = np.array(figures, dtype=np.float64)
        # A change within the noise says nothing of the clients, and NaN fails this test too.
        if abs(after - before) > 3 * self.noise + 0.05:
            change, spread = new_throughput - old_throughput, 0.015 + 0.6 * self.volatility
            new = evidence(np.exp(before), np.exp(after), change, np.asarray(spread))
            self.think_evidence = (EVIDENCE_FADE * np.array(self.think_evidence) + new).tolist()

    def _follow_load(self, last: Interval, now: Interval) -> None:
        rate = max(1 / (self.steps + 1), 0.12)
        change = now.log_use - last.log_use
        if last.saturated and now.sizes != last.sizes:
            return  # its use moved because it was let loose
        if abs(change) > LOAD_JUMP + 3 * self.volatility and self.workloads:
            for point in self.workloads[0].points:
                point.age += JUMP_AGE
        # A single jump is a new workload, not a sign of restless load.
        usual = math.copysign(min(abs(change), 2.5 * self.volatility + 0.02), change)
        self.volatility += rate * (1.25 * abs(usual) - self.volatility)
        self.trend += 0.3 * (usual - self.trend)
        steady = abs(change) < 0.06 and abs(now.log_reads - last.log_reads) < 0.15
        if now.log_response is None or last.log_response is None:
            return
        if steady and now.sizes == last.sizes:
            wobble = now.log_response - last.log_response
            if abs(wobble) < 3 * self.noise + 0.03:
                now.log_response -= 0.5 * wobble
            self.noise += rate * (min(1.05 * abs(wobble), 3 * self.noise + 0.02) - self.noise)

    def _follow_reads(
        self, guest: Guest, reading: Reading, now: Interval, span_s: float, tuning: Tuning
    ) -> None:
        used_mib = self.used_mib(guest)
        room_mib = max(guest.sample.memory_mib - used_mib, 0.0)
        midway_mib = self.warmed_mib(room_mib, span_s / 2)
        self.cache_mib = self.warmed_mib(room_mib, span_s).tolist()
        point = Point(self.log_cache(midway_mib).tolist(), now.log_reads)
        silent = guest.standing.probed and now.log_response is None
        if self.workloads and (silent or guest.observation.swapping):
            return
        current = self.workloads[0] if self.workloads else None
        for each in current.points if current else ():
            each.age += 1 + 2 * (self.late_steps > 3)  # staying late is evidence against them
        # A young workload whose reads fall is only warming its cache.
        warming = current and current.steps < 4 and point.log_reads < current.points[-1].log_reads
        if current is None or (current.contradicted_by(point) and not warming):
            self._switch_workload(point, used_mib, tuning)
        self.workloads[0].used_mib = used_mib
        self.workloads[0].add(point, tuning.points_kept)

    def _switch_workload(self, point: Point, used_mib: float, tuning: Tuning) -> None:
        fits = [
            (workload.likelihood(point), index)
            for index, workload in enumerate(self.workloads)
            if index and abs(workload.used_mib - used_mib) <= 0.15 * used_mib
            if not workload.contradicted_by(point)
        ]
        likelihood, index = max(fits, default=(0.0, 0))
        self.recognised = likelihood > RECOGNISED_LIKELIHOOD
        workload = self.workloads.pop(index) if self.recognised else Workload(used_mib)
        lasting = [each for each in self.workloads if each.steps > 2]
        self.workloads = [workload, *lasting][: tuning.workloads_kept]
