"""What the paper's three methods have in common."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from engine.agents.paper.problem import Levels, Mask

Values = NDArray[np.floating]


@dataclass(frozen=True, slots=True)
class Feedback:
    """The interval that just ended."""

    state: Levels
    reward: float
    late: bool
    workload: int
    allowed: Mask


@dataclass(frozen=True, slots=True)
class Choice:
    action: int
    reason: str
    q_values: Values | None = None  # for each action


class Learner(ABC):
    @abstractmethod
    def step(self, feedback: Feedback) -> Choice:
        """Learn, then choose one of the allowed actions."""

    def dump(self) -> dict[str, list[float]]:
        return {}

    def load(self, learned: Mapping[str, list[float]]) -> None:  # noqa: B027
        """Raises ValueError or KeyError if it is damaged."""


def epsilon_greedy(
    q_values: Values, allowed: Mask, epsilon: float, rng: np.random.Generator
) -> Choice:
    if rng.random() < epsilon:
        return Choice(int(rng.choice(np.flatnonzero(allowed))), "exploring at random", q_values)
    best = np.flatnonzero(allowed & (q_values == q_values[allowed].max()))
    action = int(rng.choice(best))
    return Choice(action, f"the highest Q value, {q_values[action]:.2f}", q_values)


def policy_values(q_values: Values, valid: Mask, epsilon: float) -> Values:
    """For each row, Q(s', a') as expected when a' is chosen epsilon-greedily."""
    best = np.where(valid, q_values, -np.inf).max(axis=1)
    mean = (q_values * valid).sum(axis=1) / valid.sum(axis=1)
    values: Values = (1 - epsilon) * best + epsilon * mean
    return values
