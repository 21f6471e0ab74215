"""Agents by name. Factories are plain functions, so that worker processes can import them."""

from collections.abc import Callable

import numpy as np

from engine.agents.interface import Agent
from engine.agents.slack_rule import SlackRule
from engine.agents.static import StaticAgent
from engine.agents.usage_rule import UsageRule
from engine.agents.vconf.agent import VconfAgent
from engine.errors import InputError
from engine.profile import Profile
from engine.settings import suggestion

AgentFactory = Callable[[Profile, np.random.Generator], Agent]


def _vconf(profile: Profile, rng: np.random.Generator) -> Agent:
    return VconfAgent(profile)


def _usage_rule(profile: Profile, rng: np.random.Generator) -> Agent:
    return UsageRule()


def _slack_rule(profile: Profile, rng: np.random.Generator) -> Agent:
    return SlackRule()


def _static(profile: Profile, rng: np.random.Generator) -> Agent:
    return StaticAgent()


def _paper(profile: Profile, rng: np.random.Generator) -> Agent:
    from engine.agents.paper.agent import model_based_agent

    return model_based_agent(profile, rng)


def _sarsa(profile: Profile, rng: np.random.Generator) -> Agent:
    from engine.agents.paper.agent import sarsa_agent

    return sarsa_agent(profile, rng)


def _trial_and_error(profile: Profile, rng: np.random.Generator) -> Agent:
    from engine.agents.paper.agent import trial_and_error_agent

    return trial_and_error_agent(profile, rng)


AGENTS: dict[str, AgentFactory] = {
    "vconf": _vconf,
    "paper": _paper,
    "sarsa": _sarsa,
    "trial-and-error": _trial_and_error,
    "usage-rule": _usage_rule,
    "slack-rule": _slack_rule,
    "static": _static,
}


def agent_factory(name: str) -> AgentFactory:
    if name not in AGENTS:
        raise InputError(f"no agent is called {name!r}; {suggestion(name, list(AGENTS))}")
    return AGENTS[name]
