"""Reads history, also while a controller writes it."""

import math
import sqlite3
import time
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from engine.changes import Actor, Change, Effect
from engine.encoding import decode
from engine.errors import InputError
from engine.samples import Resource
from engine.snapshot import Snapshot
from engine.store.figures import HostFigure, VmFigure
from engine.store.history_schema import VERSION

CHANGES_SHOWN = 200

Landmark = Literal["late", "changed"]
Stretch = tuple[float, bool]  # the worst reward, and whether any VM was late


class Period(NamedTuple):
    since_s: float = -math.inf
    until_s: float = math.inf


class History:
    """Every method raises `InputError` if the file is missing or damaged."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            path.stat()
            self._db = sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)
        except FileNotFoundError as error:
            raise InputError(f"no history yet: {path} appears with the first step") from error
        except (OSError, sqlite3.Error) as error:
            raise InputError(f"cannot open the history {path}: {error}") from error
        try:
            if (version := self._value("PRAGMA user_version")) != VERSION:
                why = "was written by a newer vconf" if version > 0 else "is not a vconf history"
                raise InputError(f"{path} {why}")
            self.virtual_clock = bool(self._value("SELECT virtual_clock FROM steps LIMIT 1"))
        except InputError:
            self.close()
            raise

    def close(self) -> None:
        self._db.close()

    def rows(self, query: str, *values: object) -> list[Any]:
        """Whole, so that no slow reader holds back the writer's log."""
        try:
            return self._db.execute(query, values).fetchall()
        except sqlite3.Error as error:
            raise InputError(f"cannot read the history {self._path}: {error}") from error

    def now_s(self) -> float:
        if not self.virtual_clock:
            return time.time()
        return float(self._value("SELECT max(time_s) FROM steps"))

    def steps_in(self, period: Period) -> range:
        query = "SELECT min(step), max(step) FROM steps WHERE time_s BETWEEN ? AND ?"
        first, last = self.rows(query, *period)[0]
        if first is None:
            raise InputError(f"{self._path} holds no step of that period")
        return range(first, last + 1)

    def replayable_in(self, period: Period) -> range:
        steps = self.steps_in(period)
        first = self._value("SELECT min(step) FROM snapshots") or steps.stop
        if first >= steps.stop:
            raise InputError("that period is older than `keep_replay`; export or report it instead")
        return range(max(first, steps.start), steps.stop)

    def time_of(self, step: int) -> float:
        return float(self._value("SELECT time_s FROM steps WHERE step = ?", step) or 0.0)

    def step_at(self, time_s: float) -> int:
        """The last step up to that time, or 0."""
        query = "SELECT step FROM steps WHERE time_s <= ? ORDER BY time_s DESC LIMIT 1"
        return int(self._value(query, time_s) or 0)

    def nearest(self, landmark: Landmark, step: int, direction: int) -> int | None:
        """The nearest step with a change, or the nearest start of an SLA violation."""
        onset = "AND NOT EXISTS (SELECT 1 FROM steps b WHERE b.step = a.step - 1 AND b.late)"
        side = "> ? ORDER BY step" if direction > 0 else "< ? ORDER BY step DESC"
        condition = f"late {onset}" if landmark == "late" else "changed"
        query = f"SELECT step FROM steps a WHERE {condition} AND step {side} LIMIT 1"
        found: int | None = self._value(query, step)
        return found

    def overview(self, steps: range, count: int) -> dict[int, Stretch]:
        rows = self.rows(
            "SELECT (step - ?1) * ?2 / ?3, min(reward), max(late) FROM steps"
            " WHERE step >= ?1 AND step < ?1 + ?3 GROUP BY 1",
            steps.start,
            count,
            len(steps),
        )
        return {index: (_number(reward), bool(late)) for index, reward, late in rows}

    def snapshot(self, step: int) -> Snapshot:
        packed = self._value("SELECT zlib_json FROM snapshots WHERE step = ?", step)
        rows = self.rows(
            "SELECT time_s, vm, resource, old, new, actor, reason, applied, refusal,"
            " predicted_response_ms, predicted_throughput FROM changes"
            " WHERE step <= ? AND resource IS NOT NULL ORDER BY step DESC, rowid DESC LIMIT ?",
            step,
            CHANGES_SHOWN,
        )
        try:
            changes = tuple(map(_change, reversed(rows)))
            return replace(decode(Snapshot, zlib.decompress(packed or b"")), recent_changes=changes)
        except (zlib.error, ValueError, TypeError) as error:
            raise InputError(f"that step of {self._path} is damaged or was dropped") from error

    def trends(self, last_step: int | None = None) -> "StoredTrends":
        return StoredTrends(self, last_step or self._value("SELECT max(step) FROM steps") or 0)

    def _value(self, query: str, *values: object) -> Any:
        rows = self.rows(query, *values)
        return rows[0][0] if rows else None


class StoredTrends:
    """Figures of the steps up to one, read when first asked for. NaN is unknown."""

    def __init__(self, history: History, last_step: int) -> None:
        self._history, self._last_step = history, last_step
        self._read: dict[tuple[str | None, str, int], list[float]] = {}

    def host(self, figure: HostFigure, points: int) -> Sequence[float]:
        return self._series(None, f"SELECT {figure} FROM steps", points)

    def vm(self, name: str, figure: VmFigure, points: int) -> Sequence[float]:
        joined = "steps LEFT JOIN samples ON samples.step = steps.step AND vm = ?"
        return self._series(name, f"SELECT samples.{figure} FROM {joined}", points)

    def _series(self, name: str | None, select: str, points: int) -> list[float]:
        key = name, select, points
        if key not in self._read:
            self._read[key] = []
            bounds = self._last_step - points, self._last_step
            query = f"{select} WHERE steps.step > ? AND steps.step <= ? ORDER BY steps.step"
            with suppress(InputError):  # a damaged page leaves a plot empty
                rows = self._history.rows(query, *([] if name is None else [name]), *bounds)
                self._read[key] = [_number(value) for (value,) in rows]
        return self._read[key]


def _number(value: object) -> float:
    return value if isinstance(value, int | float) and math.isfinite(value) else math.nan


def _change(row: Sequence[Any]) -> Change:
    time_s, vm, resource, old, new, actor, reason, applied, refusal, *predicted = row
    effect = Effect(*predicted) if any(value is not None for value in predicted) else None
    what = time_s, vm, Resource(resource), old, new, Actor(actor), reason
    return Change(*what, bool(applied), refusal, effect)
