"""The experiments of the VCONF paper's section 5, on the shipped profiles."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from engine.agents.interface import Agent
from engine.agents.paper.trained import trained_for
from engine.agents.registry import AGENTS, AgentFactory
from engine.evaluation.comparison import Trial, on_all_cores, run_trial
from engine.profile import Profile, load_shipped_profile

TWO_TIER, TWO_SHOPS, HETEROGENEOUS = "paper-two-tier", "paper-two-shops", "paper-heterogeneous"
ONE_WORKLOAD, RANDOM_STARTS = "one workload", "random starts"
PUBLISHED = ("paper", "sarsa", "trial-and-error")
STATIC, GREEDY, UNTAUGHT = "sarsa, static policy", "sarsa, epsilon 0", "sarsa, from zeros"
VARIANTS: Mapping[str, Mapping[str, object]] = {
    STATIC: {"policy": "static"},
    GREEDY: {"epsilon": 0.0},
    UNTAUGHT: {"table_start": "zeros"},
}


@dataclass(frozen=True, slots=True)
class Experiment:
    agents: tuple[str, ...]
    steps: int | None = None  # None: one round of the phases
    runs_per_seed: int = 1


EXPERIMENTS = {
    HETEROGENEOUS: Experiment(("vconf", *PUBLISHED, GREEDY, UNTAUGHT)),
    TWO_SHOPS: Experiment(("vconf", *PUBLISHED, GREEDY)),
    TWO_TIER: Experiment(("vconf", *PUBLISHED, GREEDY, STATIC)),
    ONE_WORKLOAD: Experiment(("sarsa", "trial-and-error"), steps=60),
    RANDOM_STARTS: Experiment(("sarsa",), steps=24, runs_per_seed=3),
}


def list_runs(seeds: int) -> list[tuple[str, int]]:
    return [
        (name, seed)
        for name, experiment in EXPERIMENTS.items()
        for seed in range(seeds * experiment.runs_per_seed)
    ]


def run_experiments(runs: list[tuple[str, int]]) -> Iterator[tuple[str, Trial]]:
    trials = on_all_cores(partial(_run, runs), range(len(runs)))
    yield from zip((name for name, _ in runs), trials, strict=True)


def _run(runs: list[tuple[str, int]], index: int) -> Trial:
    name, seed = runs[index]
    experiment = EXPERIMENTS[name]
    agents: dict[str, AgentFactory] = {
        agent: AGENTS.get(agent) or partial(_variant, agent) for agent in experiment.agents
    }
    return run_trial(_profile(name, seed), agents, experiment.steps, seed)


def _variant(name: str, profile: Profile, rng: np.random.Generator) -> Agent:
    paper = profile.paper.model_copy(update=VARIANTS[name])
    return AGENTS["sarsa"](profile.model_copy(update={"paper": paper}), rng)


def _profile(name: str, seed: int) -> Profile:
    if name not in (ONE_WORKLOAD, RANDOM_STARTS):
        return load_shipped_profile(name)
    profile = load_shipped_profile(TWO_SHOPS)
    simulation, trained = profile.simulation, trained_for(profile)
    assert simulation and trained
    phase, vms = simulation.phase[-1], dict(simulation.vm)  # shopping beside browsing
    if name == RANDOM_STARTS:
        phase, problem = simulation.phase[seed % len(simulation.phase)], trained.card.problem
        [state] = problem.random_states(1, np.random.default_rng(seed)).tolist()
        for parameter, level in zip(problem.parameters, state, strict=True):
            size = {parameter.resource.value: parameter.size(level)}
            vms[parameter.vm] = vms[parameter.vm].model_copy(update=size)
    simulation = simulation.model_copy(update={"phase": (phase,), "vm": vms})
    return profile.model_copy(update={"simulation": simulation})
