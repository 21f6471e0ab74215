"""The `sarsa` agent: Sarsa(0) on a look-up table (section 3.3), with section 5.4's guided start."""

from collections.abc import Mapping

import numpy as np

from engine.agents.paper.learner import (
    Choice,
    Feedback,
    Learner,
    Values,
    epsilon_greedy,
    policy_values,
)
from engine.agents.paper.problem import NOP, Levels, Problem
from engine.agents.paper.settings import PaperSettings
from engine.agents.paper.trained import Trained
from engine.arrays import Floats

Key = tuple[int, ...]
Table = dict[Key, Values]

MOST_CELLS = 200_000  # in a table: the rows that were made first are dropped
MOST_SWEEPS = 500
GUIDED_STEPS_PER_STATE = 2  # then it hands over, since the guard may put some out of reach


def swept_table(problem: Problem, rewards: Floats, settings: PaperSettings) -> Table:
    """Batch sweeps to convergence, from a reward for each listed state. NaN is never visited."""
    states = problem.listed_states
    assert states is not None
    rows = {tuple(state): row for row, state in enumerate(states.tolist())}
    valid = problem.valid(states)
    moved = [problem.after(states, action * able) for action, able in enumerate(valid.T)]
    following = np.array([[rows[tuple(state)] for state in each.tolist()] for each in moved]).T
    rewards, q_values = np.nan_to_num(rewards, nan=-1), np.zeros(valid.shape)
    for _ in range(MOST_SWEEPS):
        future = policy_values(q_values, valid, settings.epsilon)
        before, q_values = q_values, (rewards + settings.gamma * future)[following]
        if np.abs(q_values - before).max() < 1e-5:
            break
    return dict(zip(rows, q_values, strict=True))


class Guide:
    """The initial policy: it walks to the nearest state that it has not visited."""

    def __init__(self, problem: Problem, states: Levels) -> None:
        self._problem, self._states = problem, states
        self.rewards = np.full(len(states), np.nan)
        self._steps_left = GUIDED_STEPS_PER_STATE * len(states)

    def step(self, feedback: Feedback) -> Choice | None:
        """None when it is time to hand over."""
        self.rewards[(self._states == feedback.state).all(axis=1)] = feedback.reward
        unvisited = self._states[np.isnan(self.rewards)]
        self._steps_left -= 1
        if not len(unvisited) or self._steps_left < 0:
            return None
        actions = np.flatnonzero(feedback.allowed)
        reached = self._problem.after(np.tile(feedback.state, (len(actions), 1)), actions)
        distances = np.abs(reached[:, None] - unvisited).sum(axis=2).min(axis=1)
        reason = f"guided start: {len(unvisited)} configurations are left to visit"
        return Choice(int(actions[distances.argmin()]), reason)


class Sarsa(Learner):
    def __init__(
        self,
        problem: Problem,
        trained: Trained | None,
        settings: PaperSettings,
        rng: np.random.Generator,
    ) -> None:
        self._problem, self._settings, self._rng = problem, settings, rng
        start, states = settings.table_start, problem.listed_states
        self.tables: list[Table] = [{} for _ in range(len(trained.q_networks) if trained else 1)]
        self._networks = trained.q_networks if trained and start in ("auto", "network") else None
        if trained and trained.card.visited_rewards and start == "auto":
            visits = trained.card.visited_rewards
            self.tables = [swept_table(problem, np.array(each), settings) for each in visits]
        guided = start == "guided" or (start == "auto" and not trained)
        self._guide = Guide(problem, states) if guided and states is not None else None
        self._last: tuple[Levels, int] | None = None

    def step(self, feedback: Feedback) -> Choice:
        settings = self._settings
        if self._guide:
            if choice := self._guide.step(feedback):
                return choice
            rewards, self._guide = self._guide.rewards, None
            self.tables = [swept_table(self._problem, rewards, settings) for _ in self.tables]
        q_values = self._row(feedback.workload, feedback.state)
        choice = epsilon_greedy(q_values, feedback.allowed, settings.epsilon, self._rng)
        if self._last and (taken := self._action_taken(*self._last, feedback.state)) is not None:
            row = self._row(feedback.workload, self._last[0])
            target = feedback.reward + settings.gamma * q_values[choice.action]
            row[taken] += settings.alpha * (target - row[taken])
        self._last = feedback.state, choice.action
        return choice

    def _action_taken(self, before: Levels, chosen: int, state: Levels) -> int | None:
        """A choice may have been refused, or someone else may have changed a size."""
        if (state == before).all():
            return NOP
        expected = self._problem.after(before[None], np.array([chosen]))
        return chosen if (state == expected).all() else None

    def _row(self, workload: int, state: Levels) -> Values:
        table, key = self.tables[workload], tuple(state.tolist())
        if key not in table:
            if len(table) * self._problem.action_count > MOST_CELLS:
                del table[next(iter(table))]
            table[key] = np.zeros(self._problem.action_count)
            if self._networks:
                scaled_q = self._networks[workload].after_each_action(state[None])[0]
                table[key] += scaled_q / (1 - self._settings.gamma)
        return table[key]

    def dump(self) -> dict[str, list[float]]:
        learned = {
            f"table {index}": [cell for key, row in table.items() for cell in (*key, *row.tolist())]
            for index, table in enumerate(self.tables)
        }
        if self._guide:
            visited = np.flatnonzero(~np.isnan(self._guide.rewards))
            learned |= {
                "visited": visited.tolist(),
                "rewards": self._guide.rewards[visited].tolist(),
            }
        return learned

    def load(self, learned: Mapping[str, list[float]]) -> None:
        width = len(self._problem.parameters)
        for index in range(len(self.tables)):
            rows = np.reshape(learned[f"table {index}"], (-1, width + self._problem.action_count))
            self.tables[index] = {tuple(map(int, row[:width])): row[width:] for row in rows}
        if self._guide and "visited" in learned:
            self._guide.rewards[np.array(learned["visited"], dtype=int)] = learned["rewards"]
        else:
            self._guide = None
