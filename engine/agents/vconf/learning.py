"""All that the agent has learned about one host, and how an interval adds to it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from engine.agents.interface import Guest, Situation
from engine.agents.vconf.knowledge import Knowledge
from engine.agents.vconf.member import Member
from engine.agents.vconf.reading import MANY_READS, Reading, read_all
from engine.agents.vconf.scenes import Look, Scene, with_present_first
from engine.agents.vconf.tuning import Tuning
from engine.samples import Counter, Resource

FORGET_AFTER_STEPS = 20_000
PRIORITY_STEP = 10  # an SLA outweighs this many of the next lower priority
MOST_IMPORTANCE = 1000
JAMMING_SHARE = 0.25  # of the host's reads
JAMMING_RISE = 0.4  # in log reads
PEAK_READS_FADE = 0.999
RELAPSE_FADE = 0.99


@dataclass(slots=True)
class Learned:
    format: Literal[1] = 1
    best_io_latency_s: float = 1.0
    peak_reads_per_s: float = 0.0
    vms: dict[str, Knowledge] = field(default_factory=dict)
    scenes: list[Scene] = field(default_factory=lambda: [Scene()])  # the present one first

    def learn(self, situation: Situation, tuning: Tuning) -> list[Member]:
        """Returns the guests whose interval can be judged."""
        guests = [each for each in situation.guests if Counter.CPU in each.observation.rates]
        self._take_attendance(guests)
        if not guests:
            return []
        readings = dict(zip((each.name for each in guests), read_all(guests), strict=True))
        reads_per_s = sum(reading.reads_per_s for reading in readings.values())
        self.peak_reads_per_s = max(PEAK_READS_FADE * self.peak_reads_per_s, reads_per_s)
        jammers = {
            guest.name for guest in guests if self._jams(guest, readings[guest.name], reads_per_s)
        }
        scene, span_s = self._follow_scene(guests, readings, tuning), situation.observation.span_s
        levels = sorted({guest.standing.priority for guest in guests})
        per_level = min(PRIORITY_STEP, MOST_IMPORTANCE ** (1 / max(len(levels) - 1, 1)))
        late = [guest.standing.priority for guest in guests if guest.standing.late]
        members, highest_late = [], max(late, default=-math.inf)
        for guest in guests:
            known, reading = self.vms[guest.name], readings[guest.name]
            known.learn(guest, reading, span_s, tuning, jammed=not jammers <= {guest.name})
            importance = per_level ** levels.index(guest.standing.priority)
            proven = [each.proven[guest.name] for each in self.scenes if guest.name in each.proven]
            proven_mib = [sizes[Resource.MEMORY] for sizes in proven]
            here = scene.proven.get(guest.name)
            above = guest.standing.priority > highest_late
            members.append(
                Member(guest, reading, known, importance, here, proven_mib, scene.relapses, above)
            )
        late_steps = max(member.knowledge.late_steps for member in members)
        if late_steps > tuning.patience_steps:
            for member in members:
                member.knowledge.workloads[0].doubt_older_than(late_steps + tuning.patience_steps)
        return members

    def _take_attendance(self, guests: Sequence[Guest]) -> None:
        for name, known in list(self.vms.items()):
            known.absent_steps += 1
            if known.absent_steps > FORGET_AFTER_STEPS:
                del self.vms[name]
        for guest in guests:
            known = self.vms.setdefault(guest.name, Knowledge(max(guest.sample.memory_mib, 128)))
            if known.absent_steps > 1:
                known.last = None
            known.absent_steps = 0

    def _jams(self, guest: Guest, reading: Reading, host_reads_per_s: float) -> bool:
        """Whether its reads may be what slows its neighbours."""
        last = self.vms[guest.name].last
        rose = last is not None and reading.log_reads - last.log_reads > JAMMING_RISE
        struggles = guest.standing.late and reading.reads > MANY_READS
        return reading.reads_per_s > JAMMING_SHARE * host_reads_per_s and (rose or struggles)

    def _follow_scene(
        self, guests: Sequence[Guest], readings: Mapping[str, Reading], tuning: Tuning
    ) -> Scene:
        looks = {
            guest.name: Look.of(guest, readings[guest.name], self.vms[guest.name].volatility)
            for guest in guests
        }
        changed = self.scenes[0].differing(looks)
        self.scenes = with_present_first(self.scenes, looks, tuning.workloads_kept)
        scene = self.scenes[0]
        relapsed = self._relapsed(guests, scene)
        scene.relapses = RELAPSE_FADE * scene.relapses + relapsed
        scene.note(looks)
        if not any(guest.standing.late for guest in guests):
            scene.proven = {guest.name: guest.sizes for guest in guests}
        for name in looks:
            self.vms[name].enter(scene.number, name in changed, tuning.workloads_kept)
        return scene

    def _relapsed(self, guests: Sequence[Guest], scene: Scene) -> bool:
        """All were on time in this same scene, sizes were changed, and now a VM is late."""
        moved = False
        for guest in guests:
            known = self.vms[guest.name]
            if known.last is None or known.late_steps or known.scene != scene.number:
                return False
            moved |= known.last.sizes != guest.sizes
        return moved and any(guest.standing.late for guest in guests)
