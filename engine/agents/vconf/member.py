"""One VM as the agent sees it in a step."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from engine.agents.interface import Guest
from engine.agents.vconf.knowledge import Knowledge
from engine.agents.vconf.reading import Reading
from engine.samples import Resource


@dataclass(frozen=True, slots=True)
class Member:
    guest: Guest
    reading: Reading
    knowledge: Knowledge
    importance: float = 1  # 1 for the lowest priority
    proven: Mapping[Resource, int] | None = None  # its sizes when this scene last met every SLA
    proven_mib: Sequence[int] = ()  # its memory when each remembered scene did
    relapses: float = 0  # of this scene
