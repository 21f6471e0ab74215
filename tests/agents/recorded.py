"""Runs the default agent on a small simulated host, and keeps its decisions."""

from engine.agents.vconf.agent import VconfAgent
from engine.evaluation.episode import run_episode
from engine.profile import Profile


class Recorded(VconfAgent):
    def __init__(self, profile, tuning=None):
        super().__init__(profile, tuning)
        self.decisions = []

    def decide(self, situation):
        self.decisions.append(super().decide(situation))
        return self.decisions[-1]

    @property
    def proposals(self):
        return [each for decision in self.decisions for each in decision.proposals]


def run(vms, goals, steps=20, learned=b"{}", agent_type=Recorded, **machine):
    handed_out = {"memory_mib": sum(vm.get("memory_mib", 1024) for vm in vms.values())}
    simulation = handed_out | machine | {"vm": vms}
    host = {"kind": "simulated", "reserve_memory_mib": 0}
    profile = Profile.model_validate({"host": host, "vm": goals, "simulation": simulation})
    agent = agent_type(profile)
    agent.load(learned)
    return run_episode(profile, agent, 0, steps), agent
