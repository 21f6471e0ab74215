"""Collects training samples on a traversal of representative configurations (section 4.3)."""

from bisect import insort
from collections.abc import Callable
from typing import Literal

import numpy as np
from pydantic import BaseModel, FiniteFloat

from engine.agents.interface import Agent, Decision, Situation
from engine.agents.paper.problem import Levels, Problem
from engine.agents.paper.reward import observed_reward
from engine.agents.paper.workloads import system_metrics
from engine.changes import Proposal
from engine.profile import Profile
from engine.samples import Resource

MEMORY_STEPS = 15  # memory stays this long, while vCPUs and weights vary
WARMING_STEPS = 5  # after memory grew, rewards still tell of the size before
BEST_SHARE = 0.1  # the important configurations lie around this share of those visited
STRAY_STEPS = 4


class Heading(BaseModel):
    """The first line of a file of samples."""

    version: Literal[1] = 1
    problem: Problem


class Sample(BaseModel):
    workload: str
    state: list[int]
    strict_reward: FiniteFloat
    soft_reward: FiniteFloat
    metrics: list[FiniteFloat | None]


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
        keep: Callable[[Heading | Sample], None],
        rng: np.random.Generator,
    ) -> None:
        self._profile, self._workload, self._keep, self._rng = profile, workload, keep, rng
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
            self._keep(Heading(problem=self._problem))
        problem, guests = self._problem, {guest.name: guest for guest in situation.guests}
        if guests.keys() == set(problem.vms):
            self._record(problem, situation)
        self._target = self._next_target(problem) if self._step < self.steps else self._start
        proposals = []
        self.back_at_start = self._step >= self.steps
        for parameter, level in zip(problem.parameters, self._target.tolist(), strict=True):
            guest, resource = guests.get(parameter.vm), parameter.resource
            if guest and parameter.level(size := guest.sample.size(resource) or 0) != level:
                self.back_at_start = False
                # Whole steps only, as far as the guard allows.
                reach = guest.clamp(resource, parameter.size(level)) - size
                if change := round(reach / parameter.step - 0.4 * np.sign(reach)) * parameter.step:
                    value = guest.clamp(resource, size + change)
                    proposals.append(Proposal(guest.name, resource, value, "sampling"))
        return Decision(tuple(proposals))

    def _record(self, problem: Problem, situation: Situation) -> None:
        state = problem.state(situation)
        if (state > self._state)[problem.columns(Resource.MEMORY)].any():
            self._grew_at = self._step
        self._state = state
        strict = observed_reward(situation, self._profile, "strict")
        soft = observed_reward(situation, self._profile, "soft")
        if strict is not None and soft is not None and self._step - self._grew_at >= WARMING_STEPS:
            sample = Sample(
                workload=self._workload,
                state=state.tolist(),
                strict_reward=strict,
                soft_reward=soft,
                metrics=system_metrics(situation),
            )
            insort(self._ranked, sample, key=lambda each: -each.soft_reward)
            self._keep(sample)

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
        return np.where(memory & (self._step % MEMORY_STEPS != 1), self._target, target[0])
