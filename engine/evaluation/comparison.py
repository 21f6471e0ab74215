"""Agents side by side on the same hosts, loads and noise, on all cores."""

import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from multiprocessing import get_context
from typing import TypeVar

import numpy as np

from engine.agents.registry import AgentFactory
from engine.errors import InputError
from engine.evaluation.episode import Episode, run_episode
from engine.evaluation.figures import Estimate, episode_figures, estimate
from engine.evaluation.oracle import oracle_rewards
from engine.profile import Profile
from engine.simulator.profiles import simulated_profile
from engine.simulator.world import World

STEPS_WITHOUT_PHASES = 80

Result = TypeVar("Result")


@dataclass(frozen=True, slots=True)
class Trial:
    """Every agent on one seed."""

    profile: Profile
    oracle: list[float]
    episodes: Mapping[str, Episode]


def run_trial(
    profile: Profile, agents: Mapping[str, AgentFactory], steps: int | None, seed: int
) -> Trial:
    """By default a trial lasts one round of the phases."""
    profile = simulated_profile(profile, seed)
    world = World(profile)
    one_round = max(round(world.cycle_s / profile.interval_s), 1)
    steps = steps or (one_round if world.settings.phase else STEPS_WITHOUT_PHASES)
    episodes = {
        name: run_episode(profile, make(profile, np.random.default_rng(seed)), seed, steps)
        for name, make in agents.items()
    }
    # The search can miss the optimum: no configuration that an agent found may beat it.
    found = [oracle_rewards(world, steps), *(each.steady_reward for each in episodes.values())]
    return Trial(profile, np.max(found, axis=0).tolist(), episodes)


def run_trials(
    profile: Profile, agents: Mapping[str, AgentFactory], seeds: int, steps: int | None = None
) -> Iterator[Trial]:
    if profile.host.kind not in (None, "simulated") or profile.host.ssh:
        raise InputError(f'{profile.path}: agents are compared on kind = "simulated" hosts only')
    yield from on_all_cores(partial(run_trial, profile, agents, steps), range(seeds))


def on_all_cores(trial: Callable[[int], Result], seeds: Sequence[int]) -> Iterator[Result]:
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
    workers = min(len(os.sched_getaffinity(0)), len(seeds))
    # Alerts about simulated VMs would drown the progress bar.
    pool = ProcessPoolExecutor(workers, get_context("spawn"), logging.disable, (logging.WARNING,))
    try:
        yield from pool.map(trial, seeds)
    finally:
        pool.shutdown(cancel_futures=True)


def summarise(trials: Sequence[Trial]) -> dict[str, dict[str, Estimate | None]]:
    """Each agent's figures, over the trials."""
    summary = {}
    for agent in trials[0].episodes:
        rows = [episode_figures(trial.episodes[agent], trial.oracle) for trial in trials]
        summary[agent] = {key: estimate([row[key] for row in rows]) for key in rows[0]}
    return summary
