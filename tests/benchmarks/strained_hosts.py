"""Generated hosts, altered so that some VM is likely to stay late whatever an agent does."""

import numpy as np

from engine.agents.registry import AGENTS
from engine.evaluation.episode import run_episode
from engine.simulator.profiles import simulated_profile

LARGER_WORKING_SETS = 1.7
PRIORITIES = (4.0, 2.0, 1.0)


def strained_run(request, strain, agent, steps, seed):
    rng = np.random.default_rng(seed)
    profile = strain(simulated_profile(request, seed), rng)
    return profile, run_episode(profile, AGENTS[agent](profile, rng), seed, steps)


def with_a_hopeless_sla(profile, rng):
    """The first VM's SLA is far below its best response, as if typed in the wrong unit."""
    name, goal = next(iter(profile.vm.items()))
    return _with(profile, vm=profile.vm | {name: _with(goal, sla_ms=goal.sla_ms / 1000)})


def with_too_little_memory(profile, rng):
    simulation = profile.simulation

    def larger(name, work):
        source = work if "working_set_mib" in work.model_fields_set else simulation.vm[name]
        return _with(work, working_set_mib=LARGER_WORKING_SETS * source.working_set_mib)

    phases = tuple(
        _with(phase, vm={name: larger(name, work) for name, work in phase.vm.items()})
        for phase in simulation.phase
    )
    priorities = rng.permutation(np.resize(PRIORITIES, len(profile.vm))).tolist()
    pairs = zip(profile.vm.items(), priorities, strict=True)
    goals = {name: _with(goal, priority=priority) for (name, goal), priority in pairs}
    return _with(profile, simulation=_with(simulation, phase=phases), vm=goals)


def _with(settings, **changes):
    return settings.model_copy(update=changes)
