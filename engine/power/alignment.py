"""Pairs a meter's readings with the counters of the same stretch of time."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from engine.arrays import Floats

HISTORY_S = 1200.0  # past the longest delay and averaging that the profile accepts
MIN_COVERAGE = 0.8
POOL_S = 10.0  # BMCs refresh every few seconds, at moments that they do not tell


@dataclass(frozen=True, slots=True)
class Reading:
    start_s: float
    end_s: float
    watts: float


@dataclass(frozen=True, slots=True)
class Measurement:
    totals: Floats  # the host's features
    watts: float
    span_s: float


class Aligner:
    def __init__(self) -> None:
        self._spans: deque[tuple[float, float, Floats]] = deque()
        self._pool: list[tuple[Floats, float]] = []
        self._pool_start_s = 0.0

    def add_counters(self, start_s: float, end_s: float, totals: Floats) -> None:
        self._spans.append((start_s, end_s, totals))
        while self._spans[0][1] < end_s - HISTORY_S:
            self._spans.popleft()

    def take(self, readings: deque[Reading]) -> list[Measurement]:
        """Consume the readings that the counters have caught up with."""
        measurements = []
        while readings and self._spans and readings[0].end_s <= self._spans[-1][1]:
            reading = readings.popleft()
            if (totals := self._mean_totals(reading)) is None:
                continue
            if not self._pool:
                self._pool_start_s = reading.start_s
            self._pool.append((totals, reading.watts))
            span_s = reading.end_s - self._pool_start_s
            # A margin, since five readings 2 s apart may span 9.99 s.
            if span_s >= 0.95 * POOL_S:
                rows, watts = zip(*self._pool, strict=True)
                measurements.append(
                    Measurement(np.mean(rows, axis=0), float(np.mean(watts)), span_s)
                )
                self._pool.clear()
        return measurements

    def _mean_totals(self, reading: Reading) -> Floats | None:
        overlaps_s, rows = [], []
        for start_s, end_s, totals in reversed(self._spans):
            if end_s <= reading.start_s:
                break
            overlaps_s.append(max(min(end_s, reading.end_s) - max(start_s, reading.start_s), 0.0))
            rows.append(totals)
        if sum(overlaps_s) < MIN_COVERAGE * (reading.end_s - reading.start_s):
            return None
        return np.asarray(np.average(rows, axis=0, weights=overlaps_s))
