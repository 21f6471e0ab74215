"""The baseline that changes nothing."""

from engine.agents.interface import Agent, Decision, Situation


class StaticAgent(Agent):
    def decide(self, situation: Situation) -> Decision:
        return Decision()
