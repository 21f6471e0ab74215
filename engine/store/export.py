"""History as CSV or JSON."""

import csv
import json
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, TextIO

from engine.store.history_reader import History, Period
from engine.text import printable

STEPS_AT_ONCE = 200
_FORMULA_STARTS = tuple("=+-@")
_FLAGS = {"simulated", "late", "applied", "calibrated"}

# Each table's source, and its columns after the time.
_TABLES = {
    "samples": (
        "(SELECT step, time_s, simulated FROM steps) JOIN samples USING (step)",
        "vm role memory_mib used_memory_mib vcpus cpu_use weight throughput response_ms sla_ms"
        " late score score_basis penalty watts simulated",
    ),
    "changes": (
        "changes",
        "vm resource old new actor applied reason refusal"
        " predicted_response_ms predicted_throughput",
    ),
    "steps": (
        "steps",
        "span_s mode reward watts idle_watts other_watts calibrated late error simulated",
    ),
}


class Export:
    def __init__(self, history: History, table: str, period: Period, vm: str | None) -> None:
        self._history, self._period, self._vm = history, period, vm
        self._source, columns = _TABLES[table]
        self._stored = columns.split()
        self._names = ["time", "time_s", *self._stored]

    def write_csv(self, out: TextIO) -> None:
        writer = csv.writer(out, lineterminator="\n")
        writer.writerow(self._names)
        for row in self._rows():
            writer.writerow(map(_cell, row))

    def write_json(self, out: TextIO) -> None:
        """An array with one object on each line."""
        separator = "\n"
        flags = _FLAGS.intersection(self._names)
        out.write("[")
        for row in self._rows():
            record = dict(zip(self._names, row, strict=True))
            record |= {flag: bool(record[flag]) for flag in flags if record[flag] is not None}
            out.write(separator + json.dumps(record))
            separator = ",\n"
        out.write("\n]\n")

    def _rows(self) -> Iterator[tuple[Any, ...]]:
        history = self._history
        first, last = history.rows("SELECT min(step), max(step) FROM steps")[0]
        of_vm = [] if self._vm is None else [self._vm]
        query = (
            f"SELECT time_s, {', '.join(self._stored)} FROM {self._source}"
            f" WHERE step >= ? AND step < ? AND time_s BETWEEN ? AND ? {'AND vm = ?' * len(of_vm)}"
            " ORDER BY step"
        )
        # Overrides made since the last step belong to the next.
        for start in range(first or 1, (last or 0) + 2, STEPS_AT_ONCE):
            for row in history.rows(query, start, start + STEPS_AT_ONCE, *self._period, *of_vm):
                yield (None if history.virtual_clock else _iso_time(row[0])), *row


@lru_cache(maxsize=1)
def _iso_time(time_s: float) -> str | None:
    if not 0 <= time_s < 1e11:
        return None
    return datetime.fromtimestamp(time_s, UTC).astimezone().isoformat(timespec="seconds")


def _cell(value: object) -> object:
    if type(value) is float:
        return round(value, 4)
    return _as_text(value) if type(value) is str else value


@lru_cache(maxsize=4096)
def _as_text(text: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
