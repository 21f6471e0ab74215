"""Load that follows a recorded trace: a CSV of `seconds,requests_per_s`."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from engine.arrays import Floats
from engine.errors import InputError
from engine.tables import read_table


@dataclass(frozen=True, slots=True)
class Trace:
    edges_s: Floats
    requests: Floats  # cumulative, at each edge

    def mean_rate(self, start_s: float | Floats, span_s: float) -> Floats:
        """The trace repeats when it runs out."""
        return (self._requests_until(start_s + span_s) - self._requests_until(start_s)) / span_s

    def peak_rate(self, span_s: float) -> float:
        return float(self.mean_rate(self.edges_s, span_s).max())

    def _requests_until(self, time_s: float | Floats) -> Floats:
        laps, within_s = np.divmod(time_s, self.edges_s[-1])
        total: Floats = laps * self.requests[-1] + np.interp(within_s, self.edges_s, self.requests)
        return total


@lru_cache(maxsize=64)
def read_trace(path: Path) -> Trace:
    table = read_table(path, ["seconds", "requests_per_s"])
    times_s, rates = table.numbers("seconds"), table.numbers("requests_per_s")
    disorder = np.isnan(times_s) | (np.diff(times_s, prepend=-np.inf) <= 0)
    if disorder.any():
        raise table.error_at("seconds", int(disorder.argmax()), "is not after the row above")
    if (rates < 0).any():
        raise table.error_at("requests_per_s", int((rates < 0).argmax()), "is negative")
    known = ~np.isnan(rates)
    if len(table) < 2 or not (rates[known] > 0).any():
        raise InputError(f"{path}: a trace needs at least two rows, and some requests")
    rates = np.interp(times_s, times_s[known], rates[known])  # a blank is a gap, not zero
    edges_s = np.append(times_s, 2 * times_s[-1] - times_s[-2]) - times_s[0]
    return Trace(edges_s, np.append(0.0, np.cumsum(rates * np.diff(edges_s))))
