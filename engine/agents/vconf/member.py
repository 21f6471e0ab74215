"""One VM as the agent sees it in a step."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from engine.agents.interface import Guest
from engine.agents.vconf.knowledge import Knowledge
from engine.agents.vconf.reading import Reading
from engine.samples import Resource

STRAINED_STEPS = 8


@dataclass(frozen=True, slots=True)
class Member:
    guest: Guest
    reading: Reading
    knowledge: Knowledge
    importance: float = 1  # 1 for the lowest priority
    proven: Mapping[Resource, int] | None = None  # its sizes when this scene last met every SLA
    proven_mib: Sequence[int] = ()  # its memory when each remembered scene did
    relapses: float = 0  # of this scene
    above_the_late: bool = True  # no VM of its priority or a higher one is late, in any pool

    @property
    def long_late(self) -> bool:
        """Nothing has helped it for a while: the host is too small, or its SLA is out of reach."""
        return self.knowledge.late_steps > STRAINED_STEPS


def trouble_steps(members: Sequence[Member]) -> int:
    """How long VMs have been late. One that always is must not hide what a new scene brings."""
    known = [each.knowledge for each in members if each.knowledge.late_steps]
    new_scene = any(each.scene_steps <= STRAINED_STEPS for each in known)
    late_steps = [each.late_steps for each in known] or [0]
    return min(late_steps) if new_scene else max(late_steps)
