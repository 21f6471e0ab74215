import numpy as np

from engine.agents.interface import Agent, Decision
from engine.agents.registry import agent_factory
from engine.evaluation.episode import run_episode
from engine.profile import Profile, load_shipped_profile


def changed(section, **values):
    return section.model_copy(update=values)


def shipped(name, phase=None, **paper):
    profile = load_shipped_profile(f"paper-{name}")
    if phase is not None:
        held = changed(profile.simulation, phase=(profile.simulation.phase[phase],))
        profile = changed(profile, simulation=held)
    return changed(profile, paper=changed(profile.paper, **paper))


def small_host(phases=(), hidden=(), **paper):
    """No networks are shipped for it. `web` needs three vCPUs, and has one."""
    fixed = {"memory_mib": 512, "max_memory_mib": 512, "vcpus": 1, "max_vcpus": 3}
    vms = {"web": fixed | {"clients": 200, "cpu_ms": 12}, "db": fixed | {"clients": 50}}
    return Profile.model_validate(
        {
            "host": {"kind": "simulated"},
            "paper": {"max_weight": 256, **paper},
            "vm": {"web": {"sla_ms": 120, "reference_throughput": 200}},
            "simulation": {"vm": vms, "phase": phases, "hidden": hidden},
        }
    )


def make(name, profile, seed=0):
    return agent_factory(name)(profile, np.random.default_rng(seed))


def episode(name, profile, steps, seed=0):
    return run_episode(profile, make(name, profile, seed), seed, steps)


class Recorder(Agent):
    def __init__(self, agent=None):
        self.agent, self.situations, self.decisions = agent, [], []

    def decide(self, situation):
        self.situations.append(situation)
        self.decisions.append(self.agent.decide(situation) if self.agent else Decision())
        return self.decisions[-1]


def record(profile, steps=1, agent=None):
    recorder = Recorder(agent)
    run_episode(profile, recorder, 0, steps)
    return recorder
