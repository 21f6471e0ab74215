"""Collects training samples on a traversal of representative configurations (section 4.3)."""

from bisect import insort
from collections.abc import Iterator
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, Field

from engine.agents.interface import Agent, Decision, Guest, Situation
from engine.agents.paper.problem import Levels, Parameter, Problem
from engine.agents.paper.reward import MOST_REWARD, observed_reward
from engine.agents.paper.workloads import system_metrics
from engine.changes import Proposal
from engine.ledger import drift
from engine.profile import Profile
from engine.samples import Resource

MEMORY_STEPS = 12  # memory stays this long, while vCPUs and weights vary
WARMING_STEPS = 5  # after memory grew, rewards still tell of the size before
BEST_SHARE = 0.1  # the important configurations lie around this share of those visited
STRAY_STEPS = 4
FULL_MEMORY_SHARE = 0.7  # of the targets: free memory serves nobody


class Heading(BaseModel):
    """The first line of a file of samples."""

    version: Literal[1] = 1
    problem: Problem


class Sample(BaseModel):
    workload: str
    state: list[Annotated[int, Field(gt=-(1 << 20), lt=1 << 20)]]
    strict_reward: float = Field(ge=-1, le=MOST_REWARD)
    soft_reward: float = Field(ge=-1, le=MOST_REWARD)
    metrics: list[Annotated[float, Field(gt=-1000, lt=1000)] | None]


class Traversal(Agent):
    """Visits every state of a small problem in turn. In a large one, the first half of its steps
    are scattered uniformly, and the second half lie around the best. Then it goes back.
    """

    explores_at_random = True

    def __init__(
        self,
        profile: Profile,
        workload: str,
        steps: int,
        rng: np.random.Generator,
    ) -> None:
        self._profile, self._workload, self._rng = profile, workload, rng
        self.unsaved: list[Heading | Sample] = []
        self.steps, self._step, self._grew_at = steps, 0, -WARMING_STEPS
        self._problem: Problem | None = None
        self._ranked: list[Sample] = []  # the best first
        self._queue: list[Levels] = []
        self.back_at_start = True

    def decide(self, situation: Situation) -> Decision:
        self._step += 1
        if self._problem is None:
            self._problem = Problem.of(situation, self._profile)
            self._start = self._target = self._state = self._problem.state(situation)
            self.unsaved.append(Heading(problem=self._problem))
        problem, guests = self._problem, {guest.name: guest for guest in situation.guests}
        if guests.keys() == set(problem.vms):
            self._record(problem, situation)
        self._target = self._next_target(problem) if self._step < self.steps else self._start
        wishes = [
            (parameter, guests[parameter.vm], level)
            for parameter, level in zip(problem.parameters, self._target.tolist(), strict=True)
            if parameter.vm in guests and not _is_at(parameter, guests[parameter.vm], level)
        ]
        self.back_at_start = self._step >= self.steps and not wishes
        return Decision(tuple(_towards(wishes, situation.spendable_mib)))

    def _record(self, problem: Problem, situation: Situation) -> None:
        state = problem.state(situation)
        if (state > self._state)[problem.columns(Resource.MEMORY)].any():
            self._grew_at = self._step
        self._state = state
        strict = observed_reward(situation, self._profile, "strict")
        soft = observed_reward(situation, self._profile, "soft")
        guests = {guest.name: guest for guest in situation.guests}
        steady = self._step - self._grew_at >= WARMING_STEPS and all(
            _is_at(parameter, guests[parameter.vm], level)
            for parameter, level in zip(problem.parameters, state.tolist(), strict=True)
        )
        if steady and strict is not None and soft is not None:
            sample = Sample(
                workload=self._workload,
                state=state.tolist(),
                strict_reward=strict,
                soft_reward=soft,
                metrics=system_metrics(situation),
            )
            insort(self._ranked, sample, key=lambda each: -each.soft_reward)
            self.unsaved.append(sample)

    def _next_target(self, problem: Problem) -> Levels:
        memory, rng = problem.columns(Resource.MEMORY), self._rng
        if problem.listed_states is not None and not memory.any():
            self._queue = self._queue or list(rng.permutation(problem.listed_states))
            return self._queue.pop()
        target = problem.random_states(1, rng)
        if 2 * self._step > self.steps and self._ranked:
            rank = int(BEST_SHARE * len(self._ranked) * rng.random() ** 2)
            target = np.array([self._ranked[rank].state])
            for _ in range(rng.integers(1, 2 * STRAY_STEPS)):
                target = problem.after(target, rng.choice(np.flatnonzero(problem.valid(target)), 1))
        if self._step % MEMORY_STEPS != 1:
            return np.where(memory, self._target, target[0])
        if rng.random() < FULL_MEMORY_SHARE:
            while (growing := np.flatnonzero(problem.valid(target)[0, 1::2] & memory)).size:
                target[0, rng.choice(growing)] += 1
        return np.asarray(target[0])


def _is_at(parameter: Parameter, guest: Guest, level: int) -> bool:
    """A balloon may stop a little short."""
    size = guest.sample.size(parameter.resource) or 0
    return abs(size - parameter.size(level)) <= drift(parameter.resource)


def _towards(wishes: list[tuple[Parameter, Guest, int]], spendable_mib: int) -> Iterator[Proposal]:
    """The nearest levels that the guard allows: a size between two would be mislabelled."""

    def growth(wish: tuple[Parameter, Guest, int]) -> int:
        parameter, guest, level = wish
        return parameter.size(level) - (guest.sample.size(parameter.resource) or 0)

    for parameter, guest, level in sorted(wishes, key=growth):
        resource, lowest, step = parameter.resource, parameter.lowest, parameter.step
        size, allowed = guest.sample.size(resource) or 0, guest.ranges[resource]
        memory = resource is Resource.MEMORY
        high = min(allowed.high, size + max(spendable_mib, 0)) if memory else allowed.high
        level = min(max(level, -((lowest - allowed.low) // step)), (high - lowest) // step)
        value = parameter.size(level)
        if value >= allowed.low and not _is_at(parameter, guest, level):
            spendable_mib -= value - size if memory else 0
            yield Proposal(guest.name, resource, value, "sampling")
