"""Writes history. It never raises: control goes on without it."""

import logging
import math
import sqlite3
import time
import zlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from engine.changes import Actor, Change, Effect
from engine.commands import Reply
from engine.encoding import encode
from engine.snapshot import Snapshot, StepReport, VmView
from engine.store.figures import is_late, vm_watts
from engine.store.history_schema import SCHEMA, TABLES, VERSION
from engine.store.settings import HistorySettings
from engine.store.state import set_aside

RETRY_S = 60.0
PRUNED_AT_ONCE = 8  # steps: a lowered limit or a leap of the clock is worked off gradually
MAX_UNWRITTEN_CHANGES = 10_000
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)

log = logging.getLogger("vconf")
Row = tuple[object, ...]


class HistoryWriter:
    def __init__(
        self, path: Path, settings: HistorySettings, interval_s: float, start: Snapshot
    ) -> None:
        self.problem: str | None = None  # why the latest write failed
        self._path, self._settings = path, settings
        self._longest_span_s = 2 * interval_s + 60  # a suspended host measured nothing meanwhile
        self._start_s = self._last_step_s = start.time_s
        self._virtual_clock = start.virtual_clock
        self._seen = set(start.recent_changes)
        self._unwritten: list[tuple[float, Row]] = []
        self._db: sqlite3.Connection | None = None
        self._shift_s: float | None = None
        self._retry_at_s = 0.0
        self._starting_afresh = False

    def record_step(self, report: StepReport) -> None:
        snapshot = report.snapshot
        span_s = min(max(snapshot.time_s - self._last_step_s, 0.0), self._longest_span_s)
        self._last_step_s = snapshot.time_s
        changed = self._collect((*snapshot.recent_changes, *report.changes))
        changed = changed or any(change.applied for change in report.changes)
        self._write(lambda db: self._insert_step(db, snapshot, span_s, changed))

    def record_changes(self, snapshot: Snapshot) -> None:
        """Those made between steps."""
        self._collect(snapshot.recent_changes)
        if self._unwritten:
            self._write(lambda _: None)

    def record_override(self, time_s: float, vm: str | None, reply: Reply) -> None:
        """An admin's command that is not a change of size, such as a pin."""
        row = vm, None, None, None, Actor.ADMIN, True, reply.message, None, None, None
        self._unwritten.append((time_s, row))

    def close(self) -> None:
        if self._db is not None:
            with suppress(sqlite3.Error):
                self._db.close()
        self._db = None

    def _collect(self, changes: Iterable[Change]) -> bool:
        current = dict.fromkeys(changes)
        fresh = [change for change in current if change not in self._seen]
        self._seen = set(current)
        self._unwritten += [(change.time_s, _change_row(change)) for change in fresh]
        del self._unwritten[:-MAX_UNWRITTEN_CHANGES]
        return any(change.applied for change in fresh)

    def _write(self, insert: Callable[[sqlite3.Connection], None]) -> None:
        if not self._settings.enabled or time.monotonic() < self._retry_at_s:
            return
        try:
            try:
                self._commit(insert)
            except sqlite3.DatabaseError as error:
                damaged = getattr(error, "sqlite_errorcode", 0) & 0xFF in _DAMAGE
                if not damaged or self._starting_afresh:  # then the fault is not the file's
                    raise
                self._starting_afresh = True
                self._set_aside(str(error))
                self._commit(insert)
            self.problem, self._starting_afresh = None, False
        except (sqlite3.Error, OSError, ValueError, OverflowError) as error:
            self.close()
            self._retry_at_s = time.monotonic() + RETRY_S
            self.problem = f"history is not being kept: {error} ({self._path})"

    def _commit(self, insert: Callable[[sqlite3.Connection], None]) -> None:
        db = self._db or self._open()
        shift_s = self._shift_s or 0.0
        with db:
            db.execute("BEGIN IMMEDIATE")
            # Changes belong to the step that is being written, or to the next one.
            (step,) = db.execute("SELECT coalesce(max(step), 0) + 1 FROM steps").fetchone()
            _insert(db, "changes", [(step, at + shift_s, *row) for at, row in self._unwritten])
            insert(db)
        self._unwritten.clear()

    def _open(self) -> sqlite3.Connection:
        self._path.touch(0o600)
        db = self._db = sqlite3.connect(self._path, timeout=0.2)
        (version,) = db.execute("PRAGMA user_version").fetchone()
        if version > VERSION:
            raise ValueError("a newer vconf wrote it; upgrade, or move it away")
        if version == 0:
            if db.execute("SELECT 1 FROM sqlite_master").fetchone():
                self._set_aside("it is another program's database")
                return self._open()
            db.executescript(f"PRAGMA auto_vacuum = FULL; {SCHEMA}")
        db.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA cache_size = -512;"
            "PRAGMA wal_autocheckpoint = 256; PRAGMA journal_size_limit = 1048576;"
        )
        if self._shift_s is None:
            # A seeded run's clock starts again; its history reads as one timeline.
            (last_s,) = db.execute("SELECT coalesce(max(time_s), 0) FROM steps").fetchone()
            self._shift_s = max(last_s - self._start_s, 0.0) if self._virtual_clock else 0.0
        return db

    def _set_aside(self, why: str) -> None:
        aside = set_aside(self._path)  # before closing, which would fold the log into it
        self.close()
        log.warning("history could not be read (%s); it is kept as %s", why, aside)

    def _insert_step(
        self, db: sqlite3.Connection, snapshot: Snapshot, span_s: float, changed: bool
    ) -> None:
        snapshot = _shifted(replace(snapshot, recent_changes=()), self._shift_s or 0.0)
        fresh = snapshot.error is None
        vms = snapshot.vms if fresh else ()
        power = snapshot.power if fresh else None
        watts = power and (power.watts, power.idle_watts, power.other_watts, power.calibrated)
        when = snapshot.time_s, span_s, snapshot.virtual_clock, snapshot.simulated, snapshot.mode
        reward = snapshot.reward if fresh else None
        outcome = any(map(is_late, vms)), changed, snapshot.error
        _insert(db, "steps", [(None, *when, reward, *(watts or [None] * 4), *outcome)])
        (step,) = db.execute("SELECT max(step) FROM steps").fetchone()
        _insert(db, "snapshots", [(step, zlib.compress(encode(snapshot), 1))])
        _insert(db, "samples", [(step, *_sample_row(snapshot, vm)) for vm in vms])
        self._prune(db, step, snapshot.time_s)

    def _prune(self, db: sqlite3.Connection, newest: int, time_s: float) -> None:
        (size,) = db.execute(
            "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        ).fetchone()
        oversize = size > self._settings.max_size_mib * 2**20
        _drop_oldest(db, TABLES, newest, math.inf if oversize else time_s - self._settings.keep_s)
        # Snapshots are most of the bytes, and only a replay needs them.
        _drop_oldest(db, ("snapshots",), newest, time_s - self._settings.keep_replay_s)


def _drop_oldest(
    db: sqlite3.Connection, tables: Sequence[str], newest: int, before_s: float
) -> None:
    (last,) = db.execute(
        f"SELECT max(step) FROM steps WHERE step IN (SELECT step FROM {tables[0]} ORDER BY step"
        " LIMIT ?) AND step < ? AND +time_s < ?",
        (PRUNED_AT_ONCE, newest, before_s),
    ).fetchone()
    for table in tables if last is not None else ():
        db.execute(f"DELETE FROM {table} WHERE step <= ?", (last,))


def _insert(db: sqlite3.Connection, table: str, rows: Sequence[Row]) -> None:
    if rows:
        db.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", rows)


def _sample_row(snapshot: Snapshot, vm: VmView) -> Row:
    sizes = vm.memory_mib, vm.used_memory_mib, vm.vcpus, vm.cpu_use, vm.weight
    judged = vm.sla_ms is not None and (vm.response_ms is not None or is_late(vm))
    service = vm.throughput, vm.response_ms, vm.sla_ms, is_late(vm) if judged else None
    score = vm.score.value, vm.score.basis, vm.score.penalty
    return vm.name, vm.role, *sizes, *service, *score, vm_watts(snapshot, vm)


def _change_row(change: Change) -> Row:
    predicted = change.predicted or Effect()
    what = change.vm, change.resource, change.old, change.new, change.actor, change.applied
    return *what, change.reason, change.refusal, predicted.response_ms, predicted.throughput


def _shifted(snapshot: Snapshot, by_s: float) -> Snapshot:
    if not by_s:
        return snapshot

    def with_later_pins(vm: VmView) -> VmView:
        pins = {k: replace(p, until_s=p.until_s and p.until_s + by_s) for k, p in vm.pins.items()}
        return replace(vm, pins=pins) if pins else vm

    return replace(
        snapshot,
        time_s=snapshot.time_s + by_s,
        vms=tuple(map(with_later_pins, snapshot.vms)),
        advice=tuple(replace(each, time_s=each.time_s + by_s) for each in snapshot.advice),
        alerts=tuple(replace(each, since_s=each.since_s + by_s) for each in snapshot.alerts),
    )
