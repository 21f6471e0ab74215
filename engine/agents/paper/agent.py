"""Runs one of the paper's methods on a host: one parameter and one step in each interval."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
from pydantic import BaseModel, FiniteFloat

from engine.agents.interface import Agent, Decision, Situation
from engine.agents.paper.learner import Choice, Feedback, Learner
from engine.agents.paper.model_based import ModelBased
from engine.agents.paper.problem import NOP, Mask, Problem
from engine.agents.paper.reward import observed_reward
from engine.agents.paper.sarsa import Sarsa
from engine.agents.paper.trained import CARD_FILE, Trained, trained_for
from engine.agents.paper.trial_and_error import TrialAndError
from engine.agents.paper.workloads import system_metrics
from engine.changes import Alternative, Explanation, Proposal
from engine.profile import Profile

KEPT_VM_SETS = 4

MakeLearner = Callable[[Problem, Trained | None], Learner]


@dataclass(frozen=True, slots=True)
class Task:
    """The state is joint, so each set of VMs is a problem of its own."""

    problem: Problem
    trained: Trained | None
    learner: Learner


class Stored(BaseModel):
    version: Literal[1] = 1
    origin: str
    tasks: list[tuple[Problem, dict[str, list[FiniteFloat]]]]


class PaperAgent(Agent):
    explores_at_random = True

    def __init__(self, profile: Profile, trained: Trained | None, make: MakeLearner) -> None:
        self._profile, self._trained, self._make = profile, trained, make
        self._tasks: dict[tuple[str, ...], Task] = {}  # the latest comes last

    def decide(self, situation: Situation) -> Decision:
        task, settings = self._task(situation), self._profile.paper
        problem, trained = task.problem, task.trained
        form = trained.card.sla if trained else settings.sla
        reward = observed_reward(situation, self._profile, form)
        if reward is None:
            return Decision()
        workload, note = 0, ""
        if trained:
            if settings.policy == "adaptive":
                workload = trained.identify_workload(system_metrics(situation))
            note = f" (policy for {trained.card.workloads[workload]})"
        elif self._trained:
            note = " (learning from scratch: it was trained for other VMs)"
        late = any(guest.standing.late for guest in situation.guests)
        state, allowed = problem.state(situation), problem.allowed(situation)
        choice = task.learner.step(Feedback(state, reward, late, workload, allowed))
        return _decision(situation, problem, allowed, choice, choice.reason + note)

    def dump(self) -> bytes:
        tasks = [(task.problem, task.learner.dump()) for task in self._tasks.values()]
        return Stored(origin=self._origin(), tasks=tasks).model_dump_json().encode()

    def load(self, learned: bytes) -> None:
        stored, tasks = Stored.model_validate_json(learned), {}
        if stored.origin == self._origin():
            for problem, values in stored.tasks:
                tasks[problem.vms] = self._new_task(problem)
                try:
                    tasks[problem.vms].learner.load(values)
                except LookupError as error:
                    raise ValueError("part of what was learned is missing") from error
            self._tasks = tasks

    def _task(self, situation: Situation) -> Task:
        vms = tuple(sorted(guest.name for guest in situation.guests))
        task = self._tasks.pop(vms, None) or self._new_task(Problem.of(situation, self._profile))
        self._tasks[vms] = task
        if len(self._tasks) > KEPT_VM_SETS:
            del self._tasks[next(iter(self._tasks))]
        return task

    def _new_task(self, problem: Problem) -> Task:
        matches = self._trained and self._trained.card.problem.vms == problem.vms
        trained = self._trained if matches else None
        problem = trained.card.problem if trained else problem
        return Task(problem, trained, self._make(problem, trained))

    def _origin(self) -> str:
        """What was learned holds only for the same training, steps and limits."""
        limits = {"min_memory_mib", "max_memory_mib", "max_vcpus", "managed"}
        settings = self._profile.model_dump_json(include={"paper": True, "vm": {"__all__": limits}})
        stamp = self._trained and self._trained.card.stamp(CARD_FILE)
        return hashlib.sha256(f"{settings} {stamp}".encode()).hexdigest()


def _decision(
    situation: Situation, problem: Problem, allowed: Mask, choice: Choice, reason: str
) -> Decision:
    samples = {guest.name: guest.sample for guest in situation.guests}
    options: dict[str, list[Alternative]] = {name: [] for name in samples}
    summaries = dict.fromkeys(samples, f"holds: {reason}")
    proposals = []
    for action in np.flatnonzero(allowed)[1:].tolist():
        parameter, change = problem.move(action)
        size = samples[parameter.vm].size(parameter.resource) or 0
        move = f"{parameter.resource.label} {size} -> {size + change}"
        if choice.q_values is not None:
            options[parameter.vm].append(Alternative(move, float(choice.q_values[action])))
        if action == choice.action:
            proposals.append(Proposal(parameter.vm, parameter.resource, size + change, reason))
            summaries = dict.fromkeys(samples, "holds: only one size on the host changes in a step")
            summaries[parameter.vm] = f"{move}: {reason}"
    hold = [] if choice.q_values is None else [Alternative("hold", float(choice.q_values[NOP]))]
    explanations = {
        name: Explanation(summaries[name], tuple(sorted(hold + own, key=lambda o: -o.q_value)))
        for name, own in options.items()
    }
    return Decision(tuple(proposals), explanations)


def model_based_agent(profile: Profile, rng: np.random.Generator) -> Agent:
    learner = partial(ModelBased, settings=profile.paper, rng=rng)
    return PaperAgent(profile, trained_for(profile), learner)


def sarsa_agent(profile: Profile, rng: np.random.Generator) -> Agent:
    learner = partial(Sarsa, settings=profile.paper, rng=rng)
    return PaperAgent(profile, trained_for(profile), learner)


def trial_and_error_agent(profile: Profile, rng: np.random.Generator) -> Agent:
    """It compares soft rewards: while an SLA is broken, every trial's strict one is -1."""
    soft = profile.model_copy(update={"paper": profile.paper.model_copy(update={"sla": "soft"})})
    return PaperAgent(soft, None, lambda *_: TrialAndError(rng))
