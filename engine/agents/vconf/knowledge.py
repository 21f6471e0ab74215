"""What the agent has learned about one VM: its workloads, its load, and moves that backfired."""

import math
from dataclasses import dataclass, field

import numpy as np

from engine.agents.interface import Guest
from engine.agents.vconf.miss_curves import CHANGE_AGE, WARM_TIMES_S, Point, Workload
from engine.agents.vconf.reading import MANY_READS, Reading
from engine.agents.vconf.scenes import PASSING_STEPS
from engine.agents.vconf.taboos import Interval, Taboo, backfired, blame
from engine.agents.vconf.think_time import EVIDENCE_FADE, THINK_TIMES_S, evidence
from engine.agents.vconf.tuning import Tuning
from engine.arrays import Floats
from engine.changes import Effect
from engine.samples import Resource

RECOGNISED_LIKELIHOOD = 0.25
RETURNING_STEPS = 3
USE_FLOOR = 0.05  # CPUs, added before a log is taken: an idle VM's jitter is no change of load
HARM_MARGIN = 1.15  # over a size at which it has swapped, or been late for want of memory
STARVED_MARGIN = 1.3  # over a cache that was too small; how warm it was is only a guess
MORE_LOG_READS = 0.3  # beyond noise
PRESSED_SHARE = 0.7  # of a late VM's vCPUs


@dataclass(slots=True)
class Knowledge:
    scale_mib: float  # the VM's first size
    cache_mib: list[float] = field(default_factory=list)  # one for each warm time
    workloads: list[Workload] = field(default_factory=list)  # the present one first
    recognised: bool = False
    scene: int = 0
    scene_steps: int = 1000
    tolerated_log_reads: float = -10.0  # the most with which it has been on time
    reads_step: float = 0.0  # in log, from the interval before
    noise: float = 0.06
    volatility: float = 0.06
    trend: float = 0.0
    peak_log_use: float = -10.0
    least_log_use: float = 10.0
    first_vcpus: int = 0
    hurt_below_mib: int = 0  # in this scene, less than this has done it harm
    steps_since_growth: int = 1000  # of its memory
    steps_since_vcpu_cut: int = 1000
    regretted_busy: float | None = None  # in this scene, a cut to vCPUs this busy was undone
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

    @property
    def just_returned(self) -> bool:
        return self.recognised and self.scene_steps < RETURNING_STEPS

    def enter(self, scene: int, looks_changed: bool, kept: int) -> None:
        """Take up the curve that it had in this scene, or doubt the present one."""
        same_scene, self.scene = scene == self.scene, scene
        self.scene_steps = self.scene_steps + 1 if same_scene else 0
        self.hurt_below_mib *= same_scene
        if not same_scene:
            self.regretted_busy, self.steps_since_vcpu_cut = None, 1000
        if not self.workloads:
            return
        if same_scene:
            self.workloads[0].grow_older(CHANGE_AGE * looks_changed)
            return
        scenes = [workload.scene for workload in self.workloads]
        self.recognised = scene in scenes
        if self.recognised:
            workload = self.workloads.pop(scenes.index(scene))
        else:
            workload = self.workloads[0].copy_for(scene)
            workload.steps = 0
            workload.grow_older(CHANGE_AGE)
        self._put_first(workload, kept)

    def learn(
        self, guest: Guest, reading: Reading, span_s: float, tuning: Tuning, jammed: bool
    ) -> None:
        measured = not math.isnan(reading.response_s)
        now = Interval(
            guest.sizes,
            math.log(reading.cpu_use + USE_FLOOR),
            math.log(reading.throughput) if measured else None,
            math.log(reading.response_s) if measured else None,
            reading.log_reads,
            reading.cpu_use > 0.88 * guest.sample.vcpus,
        )
        self.steps += 1
        self.first_vcpus = self.first_vcpus or max(guest.sample.vcpus, 1)
        self.least_log_use = min(self.least_log_use + tuning.peak_fade, now.log_use)
        was_late = self.late_steps > 0 and self.scene_steps > 0
        self.late_steps = self.late_steps + 1 if guest.standing.late else 0
        self.on_time_steps = 0 if guest.standing.late else self.on_time_steps + 1
        self.peak_log_use = max(self.peak_log_use - tuning.peak_fade, now.log_use)
        used_mib = guest.sample.used_memory_mib or 0.0
        self.peak_used_mib = max(self.peak_used_mib * math.exp(-tuning.peak_fade), used_mib)
        if not guest.standing.late:
            faded = self.tolerated_log_reads - tuning.peak_fade
            self.tolerated_log_reads = max(faded, now.log_reads)
        busy = reading.cpu_use > PRESSED_SHARE * guest.sample.vcpus
        short_of_vcpus = now.saturated or (busy and guest.standing.late)
        for resource, taboo in list(self.taboos.items()):
            taboo.steps_left -= 1
            if taboo.steps_left <= 0 or (short_of_vcpus and not taboo.is_floor):
                del self.taboos[resource]
        if self.last:
            self.reads_step = now.log_reads - self.last.log_reads
            self._review_move(guest, reading, now, jammed, tuning)
            self._follow_vcpus(self.last, now, tuning)
            self._follow_clients(self.last, now)
            self._follow_load(self.last, now)
            self.fatigue = tuning.fatigue_fade * self.fatigue + (now.sizes != self.last.sizes)
        self._follow_memory_harm(guest, was_late, tuning)
        self._follow_reads(guest, reading, now, span_s, tuning)
        self.last = now

    def used_mib(self, guest: Guest) -> float:
        reported = guest.sample.used_memory_mib
        return 0.4 * min(self.scale_mib, guest.sample.memory_mib) if reported is None else reported

    def starved_below_mib(self, guest: Guest) -> float:
        """Under this workload, less has shown more reads than it has ever been on time with."""
        too_many = max(self.tolerated_log_reads + MORE_LOG_READS, math.log(MANY_READS))
        points = (point for point in self.workloads[0].points if point.log_reads > too_many)
        log_cache = max((point.log_cache[1] for point in points), default=-math.inf)
        return self.used_mib(guest) + STARVED_MARGIN * self.scale_mib * math.exp(log_cache)

    def log_cache(self, cache_mib: Floats | float) -> Floats:
        return np.asarray(np.log(np.maximum(cache_mib, 16) / self.scale_mib))

    def log_warm_cache(self, room_mib: Floats) -> Floats:
        """Warm times go on a new last axis."""
        return self.log_cache(room_mib)[:, None].repeat(len(WARM_TIMES_S), axis=1)

    def warmed_mib(self, room_mib: float | Floats, elapsed_s: float) -> Floats:
        """Warm times go on the last axis."""
        room = np.asarray(room_mib)[..., None]
        gap = np.maximum(room - (self.cache_mib or room), 0)
        warmed: Floats = room - gap * np.exp(-elapsed_s / WARM_TIMES_S)
        return warmed

    def _follow_vcpus(self, last: Interval, now: Interval, tuning: Tuning) -> None:
        before, after = last.sizes[Resource.VCPUS], now.sizes[Resource.VCPUS]
        self.steps_since_vcpu_cut = 0 if after < before else self.steps_since_vcpu_cut + 1
        if after > before and self.steps_since_vcpu_cut <= tuning.taboo_steps:
            self.regretted_busy = (math.exp(last.log_use) - USE_FLOOR) / max(before, 1)

    def _review_move(
        self, guest: Guest, reading: Reading, now: Interval, jammed: bool, tuning: Tuning
    ) -> None:
        last = self.last
        assert last is not None
        made = [each for each in self.intended if now.sizes[each] != last.sizes[each]]
        if not made:
            return
        self.predicted = self.intended_effect
        self.actual = Effect(guest.standing.response_ms, guest.standing.throughput)
        if backfired(last, now, self.predicted, self.noise) and not reading.lateness < -0.2:
            self.taboos.update(blame(made, last, now, jammed, tuning.taboo_steps))

    def _follow_memory_harm(self, guest: Guest, was_late: bool, tuning: Tuning) -> None:
        size_mib = guest.sample.memory_mib
        last_mib = self.last.sizes[Resource.MEMORY] if self.last else size_mib
        self.steps_since_growth = 0 if last_mib < size_mib else self.steps_since_growth + 1
        if was_late and last_mib < size_mib:
            self.hurt_below_mib = max(self.hurt_below_mib, round(HARM_MARGIN * last_mib))
        if guest.observation.swapping and Resource.MEMORY not in self.taboos:
            least_mib = round(HARM_MARGIN * size_mib)
            self.taboos[Resource.MEMORY] = Taboo(least_mib, True, tuning.taboo_steps)
        if taboo := self.taboos.get(Resource.MEMORY):
            self.hurt_below_mib = max(self.hurt_below_mib, taboo.size)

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
        if not self.workloads:
            self.workloads = [Workload(used_mib, scene=self.scene)]
        elif (current := self.workloads[0]).contradicted_by(point):
            fell = point.log_reads < current.points[-1].log_reads
            if not fell and self.just_returned:
                return  # a workload that returns finds its cache cold
            # A young workload whose reads fall is only warming its cache.
            if not (fell and current.steps < 4):
                self._switch_workload(point, used_mib, tuning.workloads_kept)
                point.age = CHANGE_AGE  # the cache may have been cold
        self.workloads[0].used_mib = used_mib
        self.workloads[0].grow_older(1)
        self.workloads[0].add(point, tuning.points_kept)

    def _switch_workload(self, point: Point, used_mib: float, kept: int) -> None:
        fits = [
            (workload.likelihood(point), index)
            for index, workload in enumerate(self.workloads)
            if index and abs(workload.used_mib - used_mib) <= 0.15 * used_mib
            if not workload.contradicted_by(point)
        ]
        likelihood, index = max(fits, default=(0.0, 0))
        self.recognised = likelihood > RECOGNISED_LIKELIHOOD
        if not self.recognised:
            self._put_first(Workload(used_mib, scene=self.scene), kept)
        elif self.workloads[index].scene == self.scene:
            self._put_first(self.workloads.pop(index), kept)
        else:
            self._put_first(self.workloads[index].copy_for(self.scene), kept)

    def _put_first(self, workload: Workload, kept: int) -> None:
        lasting = [each for each in self.workloads if each.steps > PASSING_STEPS]
        self.workloads = [workload, *lasting][:kept]
