"""Recognises the host's workload as a whole, such as the night's batch or the day's traffic.

One VM's signals often miss a change: a cache that has become too large shows nothing, and a jammed
disk hides the load of all who wait for it. Its neighbours still tell which scene this is.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from engine.agents.interface import Guest
from engine.agents.vconf.reading import Reading
from engine.samples import Resource

CHANGED_SHARE = 0.3  # of the VMs: fewer are left to notice their own changes
STRAY_SHARE = 0.2  # of the VMs, which may differ from a scene that is recognised
USED_CHANGE, COST_CHANGE, LOAD_CHANGE = 0.1, 0.25, 0.18  # in log
SHORTEST_THINK_S = 0.1
PASSING_STEPS = 2  # a scene or workload no longer than this is not remembered


@dataclass(frozen=True, slots=True)
class Look:
    """What tells one VM's workloads apart, whatever its size."""

    used_mib: float
    cpu_use: float
    throughput: float | None
    response_s: float | None
    late: bool
    volatility: float

    @classmethod
    def of(cls, guest: Guest, reading: Reading, volatility: float) -> "Look":
        measured = not math.isnan(reading.throughput)
        return cls(
            max(guest.sample.used_memory_mib or 0, 1),
            reading.cpu_use,
            reading.throughput if measured else None,
            reading.response_s if measured else None,
            guest.standing.late,
            volatility,
        )

    def differs_from(self, old: "Look") -> bool:
        if abs(math.log(self.used_mib / old.used_mib)) > USED_CHANGE:
            return True
        tolerance = LOAD_CHANGE + 3 * self.volatility
        if not (self.throughput and self.response_s and old.throughput and old.response_s):
            return abs(math.log((self.cpu_use + 0.05) / (old.cpu_use + 0.05))) > 2 * tolerance
        load = math.log(self.throughput / old.throughput)
        # Clients that wait for replies explain any change of throughput from none up to this.
        waits = math.log((SHORTEST_THINK_S + old.response_s) / (SHORTEST_THINK_S + self.response_s))
        unexplained = max(min(waits, 0) - load, load - max(waits, 0))
        cost = math.log(self.cpu_use / old.cpu_use) - load
        return unexplained > tolerance or abs(cost) > COST_CHANGE


@dataclass(slots=True)
class Scene:
    number: int = 0
    steps: int = 0
    relapses: float = 0.0  # changes made while all were on time that made a VM late; they fade
    looks: dict[str, Look] = field(default_factory=dict)
    proven: dict[str, dict[Resource, int]] = field(default_factory=dict)  # these met every SLA

    def differing(self, looks: Mapping[str, Look]) -> set[str]:
        common = looks.keys() & self.looks.keys()
        return {name for name in common if looks[name].differs_from(self.looks[name])}

    def differing_share(self, looks: Mapping[str, Look]) -> float:
        return len(self.differing(looks)) / max(len(looks.keys() & self.looks.keys()), 1)

    def note(self, looks: Mapping[str, Look]) -> None:
        """A VM is best known by how it looked while it was on time."""
        alike = (looks.keys() & self.looks.keys()) - self.differing(looks)
        clearer = {name for name in alike if looks[name].late and not self.looks[name].late}
        self.looks = {**looks, **{name: self.looks[name] for name in clearer}}
        self.steps += 1


def with_present_first(scenes: list[Scene], looks: Mapping[str, Look], kept: int) -> list[Scene]:
    """`scenes` has the last step's scene first."""
    shares = [scene.differing_share(looks) for scene in scenes]
    best = shares.index(min(shares))
    if best and shares[best] <= STRAY_SHARE and looks.keys() & scenes[best].looks.keys():
        return [scenes[best], *scenes[:best], *scenes[best + 1 :]]
    if shares[0] < CHANGED_SHARE:
        return scenes
    new = Scene(max(scene.number for scene in scenes) + 1)
    return [new, *(scene for scene in scenes if scene.steps > PASSING_STEPS)][:kept]
