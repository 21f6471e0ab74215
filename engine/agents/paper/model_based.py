"""The `paper` agent: Algorithms 1 and 2.

A change always leads to the same state, so both networks take a state and an action as the state
that they lead to. The Q network holds (1 - gamma) Q, which lies between -1 and 1 as rewards do.
"""

from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from engine.agents.paper.learner import Choice, Feedback, Learner, epsilon_greedy, policy_values
from engine.agents.paper.network import Network
from engine.agents.paper.problem import Levels, Problem
from engine.agents.paper.settings import PaperSettings
from engine.agents.paper.trained import Trained

MODEL_ITERATIONS = 50
Q_SWEEPS = 100
CONVERGED_SSE = 2e-5
KEPT_SAMPLES = 64
REHEARSED_STATES = 64
SWEEP_ACTIONS = 400  # a sweep has as many samples as make this many actions to value
TRAINED_RATE, UNTRAINED_RATE = 1e-4, 3e-3
WANDER_SHARE, RESTART_SHARE = 0.3, 0.07  # of a simulated walk's steps


@dataclass(frozen=True, slots=True)
class Model:
    """What is known of one workload."""

    reward: Network
    q: Network
    samples: deque[tuple[Levels, float]] = field(default_factory=lambda: deque(maxlen=KEPT_SAMPLES))


def update_q(
    model: Model,
    problem: Problem,
    settings: PaperSettings,
    starts: Levels,
    walks: int,
    rates: Iterable[float],
    converged_sse: float,
    rng: np.random.Generator,
) -> None:
    """Algorithm 2, with a sweep for each rate. Samples come from simulated walks from `starts`."""
    states = rng.choice(starts, walks)
    recency = 0.1 * 0.9 ** np.arange(walks)[::-1]  # sse <- 0.9 sse + 0.1 error^2, unrolled
    for rate in rates:
        next_q, valid = model.q.after_each_action(states), problem.valid(states)
        future = np.clip(policy_values(next_q, valid, settings.epsilon), -1, 1)
        targets = (1 - settings.gamma) * model.reward(states) + settings.gamma * future
        errors = model.q.train(states, targets, rate)
        if recency @ errors**2 < converged_sse:
            return
        wandering = rng.random((walks, 1)) < WANDER_SHARE
        appeal = np.where(wandering, rng.random(valid.shape), next_q)
        states = problem.after(states, np.where(valid, appeal, -np.inf).argmax(axis=1))
        restarting = rng.random(walks) < RESTART_SHARE
        states[restarting] = starts[rng.integers(len(starts), size=restarting.sum())]


class ModelBased(Learner):
    def __init__(
        self,
        problem: Problem,
        trained: Trained | None,
        settings: PaperSettings,
        rng: np.random.Generator,
    ) -> None:
        self._problem, self._trained, self._settings, self._rng = problem, trained, settings, rng
        self._rate = TRAINED_RATE if trained else UNTRAINED_RATE
        if trained:
            pairs = zip(trained.reward_networks, trained.q_networks, strict=True)
            self.models = [Model(reward.copy(), q.copy()) for reward, q in pairs]
        else:
            self.models = [Model(Network.untrained(problem, rng), Network.untrained(problem, rng))]

    def step(self, feedback: Feedback) -> Choice:
        """Algorithm 1."""
        problem, settings, rng, state = self._problem, self._settings, self._rng, feedback.state
        model = self.models[feedback.workload]
        scattered = problem.random_states(REHEARSED_STATES, rng)
        self._update_reward_model(feedback, scattered)
        starts = np.concatenate([scattered, np.tile(state, (len(scattered), 1))])
        walks = max(SWEEP_ACTIONS // problem.action_count, 2)
        update_q(
            model, problem, settings, starts, walks, [self._rate] * Q_SWEEPS, CONVERGED_SSE, rng
        )
        q_values = model.q.after_each_action(state[None])[0] / (1 - settings.gamma)
        return epsilon_greedy(q_values, feedback.allowed, settings.epsilon, rng)

    def _update_reward_model(self, feedback: Feedback, scattered: Levels) -> None:
        model = self.models[feedback.workload]
        model.samples.append((feedback.state, feedback.reward))
        states, rewards = map(np.array, zip(*model.samples, strict=True))
        if self._trained:  # or the latest samples would wipe out what the traversal taught
            taught = self._trained.reward_networks[feedback.workload](scattered)
            states, rewards = np.concatenate([states, scattered]), np.append(rewards, taught)
        for _ in range(MODEL_ITERATIONS):
            model.reward.train(states, rewards, self._rate)

    def dump(self) -> dict[str, list[float]]:
        learned = {}
        for index, model in enumerate(self.models):
            learned[f"reward {index}"] = model.reward.values.tolist()
            learned[f"q {index}"] = model.q.values.tolist()
        return learned

    def load(self, learned: Mapping[str, list[float]]) -> None:
        problem = self._problem
        self.models = [
            Model(Network(problem, learned[f"reward {i}"]), Network(problem, learned[f"q {i}"]))
            for i in range(len(self.models))
        ]
