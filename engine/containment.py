"""An agent that raises, or proposes nonsense, costs one step and never the run."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager

from engine.agents.interface import Agent, Decision, Situation
from engine.changes import Effect, Proposal
from engine.samples import Resource

log = logging.getLogger("vconf")

LARGEST_SIZE = 2**40


class ContainedAgent:
    def __init__(self, agent: Agent) -> None:
        self.problem: str | None = None  # what has gone wrong since the latest step began
        self._agent = agent

    def decide(self, situation: Situation) -> Decision:
        self.problem = None
        with self._contained("decide"):
            decision = self._agent.decide(situation)
            proposals = tuple(map(_plain, decision.proposals))
            return Decision(proposals, decision.explanations, bool(decision.host_too_small))
        return Decision()

    def predict(self, vm: str, resource: Resource, value: int) -> Effect | None:
        with self._contained("predict"):
            return _plain_effect(self._agent.predict(vm, resource, value))
        return None

    def dump(self) -> bytes | None:
        with self._contained("save what it has learned"):
            return self._agent.dump()
        return None

    @contextmanager
    def _contained(self, task: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.problem = f"the agent failed to {task}: {error!r:.200}"
            log.debug("%s", self.problem, exc_info=True)


def _plain(proposal: Proposal) -> Proposal:
    """numpy's numbers can be neither journalled nor sent to a host."""
    if not abs(proposal.value) < LARGEST_SIZE:
        raise ValueError(f"it proposed a size of {proposal.value}")
    return Proposal(
        str(proposal.vm),
        Resource(proposal.resource),
        round(float(proposal.value)),
        proposal.reason or "the agent gave no reason",
        _plain_effect(proposal.predicted),
    )


def _plain_effect(effect: Effect | None) -> Effect | None:
    def finite(figure: float | None) -> float | None:
        return float(figure) if figure is not None and math.isfinite(figure) else None

    return effect and Effect(finite(effect.response_ms), finite(effect.throughput))
