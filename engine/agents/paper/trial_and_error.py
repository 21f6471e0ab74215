"""The `trial-and-error` agent of section 5.4: it varies one parameter while the rest stay fixed."""

from collections.abc import Generator

import numpy as np

from engine.agents.paper.learner import Choice, Feedback, Learner
from engine.agents.paper.problem import NOP

LEAST_GAIN = 0.005
NEW_WORKLOAD_CHANGE = 0.1  # in the reward, at fixed sizes

Search = Generator[Choice, Feedback, Feedback]


class TrialAndError(Learner):
    """Each generator yields a choice, is sent what followed, and returns the latest feedback."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng
        self._search: Search | None = None

    def step(self, feedback: Feedback) -> Choice:
        if self._search is None:
            self._search = self._search_for_ever(feedback)
            return next(self._search)
        return self._search.send(feedback)

    def _search_for_ever(self, now: Feedback) -> Search:
        while True:
            for parameter in self._rng.permutation(len(now.state)).tolist():
                level, up, down = now.state[parameter], 2 * parameter + 1, 2 * parameter + 2
                now = yield from self._climb(now, up, down)
                if now.state[parameter] == level:
                    now = yield from self._climb(now, down, up)
            now = yield from self._hold(now)

    def _climb(self, now: Feedback, action: int, undo: int) -> Search:
        while now.allowed[action]:
            before, now = now, (yield Choice(action, "trying another setting"))
            if (now.state == before.state).all():  # the change was not made
                break
            if now.reward < before.reward + LEAST_GAIN:
                if now.allowed[undo]:
                    now = yield Choice(undo, "the trial did not help: undone")
                break
        return now

    def _hold(self, now: Feedback) -> Search:
        """Until the reward moves, or for one step if an SLA is still broken."""
        settled = now.reward
        while True:
            now = yield Choice(NOP, "every parameter has been tried")
            if now.late or abs(now.reward - settled) > NEW_WORKLOAD_CHANGE:
                return now
