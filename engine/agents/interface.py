"""What every agent sees and returns. An agent does no I/O."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field

from engine.changes import Effect, Explanation, Proposal
from engine.guard import Range
from engine.observation import Observation, VmObservation
from engine.samples import Resource, VmSample
from engine.scoring import Standing


@dataclass(frozen=True, slots=True)
class Guest:
    observation: VmObservation
    standing: Standing
    ranges: Mapping[Resource, Range]  # what the guard allows in this step

    @property
    def sample(self) -> VmSample:
        return self.observation.sample

    @property
    def name(self) -> str:
        return self.observation.sample.name

    @property
    def sizes(self) -> dict[Resource, int]:
        """0 where the host does not show one."""
        return {resource: self.sample.size(resource) or 0 for resource in Resource}

    def clamp(self, resource: Resource, value: float) -> int:
        allowed = self.ranges[resource]
        return min(max(round(value), allowed.low), allowed.high)


@dataclass(frozen=True, slots=True)
class Situation:
    """The interval that just ended. Guests may come and go between steps."""

    observation: Observation
    guests: tuple[Guest, ...]
    spendable_mib: int  # free for growth before any shrink; negative while the reserve is short
    reward: float | None


@dataclass(frozen=True, slots=True)
class Decision:
    proposals: tuple[Proposal, ...] = ()  # the most urgent growth first
    explanations: Mapping[str, Explanation] = field(default_factory=dict)
    host_too_small: bool = False


class Agent(ABC):
    """A proposal may not be applied: learn from the sizes that the next situation shows."""

    explores_at_random = False

    @abstractmethod
    def decide(self, situation: Situation) -> Decision:
        """Learn from the interval, then propose changes."""

    def predict(self, vm: str, resource: Resource, value: int) -> Effect | None:
        """The effect of one change on that VM, from the latest situation."""
        return None

    def dump(self) -> bytes:
        """What it has learned, for `load`."""
        return b""

    def load(self, learned: bytes) -> None:  # noqa: B027
        """Resume from a dump. Raises ValueError if it is damaged."""
