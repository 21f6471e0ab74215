"""Agents by name."""

from collections.abc import Callable

import numpy as np

from engine.agents.interface import Agent
from engine.agents.slack_rule import SlackRule
from engine.agents.static import StaticAgent
from engine.agents.usage_rule import UsageRule
from engine.errors import InputError
from engine.profile import Profile
from engine.settings import suggestion

AgentFactory = Callable[[Profile, np.random.Generator], Agent]

AGENTS: dict[str, AgentFactory] = {
    "vconf": lambda profile, rng: SlackRule(),
    "usage-rule": lambda profile, rng: UsageRule(),
    "slack-rule": lambda profile, rng: SlackRule(),
    "static": lambda profile, rng: StaticAgent(),
}


def agent_factory(name: str) -> AgentFactory:
    if name not in AGENTS:
        raise InputError(f"no agent is called {name!r}; {suggestion(name, list(AGENTS))}")
    return AGENTS[name]
