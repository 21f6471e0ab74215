"""A position in stored history."""

from math import nan

from engine.store.history_reader import History, Period, Stretch


class ReplayPosition:
    def __init__(self, history: History, period: Period) -> None:
        self.history = history
        self.steps = history.replayable_in(period)
        self.step = self.steps[-1]
        self.times_s = history.time_of(self.steps[0]), history.time_of(self.steps[-1])
        self._overview: list[Stretch] = []

    @property
    def label(self) -> str:
        return f"step {self.step - self.steps[0] + 1}/{len(self.steps)}"

    def move_to(self, step: int) -> None:
        self.step = min(max(step, self.steps[0]), self.steps[-1])

    def column(self, columns: int) -> int:
        """Where the present step falls in an overview of that many columns."""
        return (2 * (self.step - self.steps[0]) + 1) * columns // (2 * len(self.steps))

    def overview(self, columns: int) -> list[Stretch]:
        if len(self._overview) != columns:
            count = min(columns, len(self.steps))
            stretches = self.history.overview(self.steps, count)
            self._overview = [
                stretches.get(column * count // columns, (nan, False)) for column in range(columns)
            ]
        return self._overview
