"""The journal, the VMs' records and what was learned, in one SQLite file for each host."""

import hashlib
import logging
import os
import sqlite3
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import platformdirs
from pydantic import FiniteFloat, TypeAdapter

from engine.changes import Change
from engine.errors import VconfError
from engine.records import VmRecord

log = logging.getLogger("vconf")

FORMAT_VERSION = 1
JOURNAL_ROWS = 200_000
_SCHEMA = f"""
BEGIN;
CREATE TABLE journal (id INTEGER PRIMARY KEY, change TEXT NOT NULL);
CREATE TABLE vm (name TEXT PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE item (name TEXT PRIMARY KEY, content BLOB NOT NULL);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""
_NOT_DAMAGE = (
    *(sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL, sqlite3.SQLITE_PERM),
    *(sqlite3.SQLITE_READONLY, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_FULL, sqlite3.SQLITE_CANTOPEN),
)
_ITEMS, _TIME = TypeAdapter(dict[str, bytes]), TypeAdapter(FiniteFloat)
_CHANGE, _RECORD = TypeAdapter(Change), TypeAdapter(VmRecord)


class StoreError(VconfError):
    """The state could not be written."""


def host_folder(state_dir: Path | None, identity: str, simulated: bool) -> Path:
    digest = hashlib.sha256(os.fsencode(identity)).hexdigest()[:12]
    root = state_dir or platformdirs.user_state_path("vconf")
    return root.absolute() / f"{'simulated' if simulated else 'host'}-{digest}"


def make_private_folder(folder: Path) -> None:
    folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.mkdir(mode=0o700, exist_ok=True)


def set_aside(path: Path) -> Path:
    """Rename a damaged database, with its log, to a name that nothing else has."""
    kept = path.with_name(f"{path.name}.damaged-{time.time_ns()}")
    for suffix in ("-wal", "-shm", ""):
        if (part := Path(f"{path}{suffix}")).exists():
            part.rename(f"{kept}{suffix}")
    return kept


class StateStore:
    """Whatever a method has written when it returns survives a crash."""

    def __init__(self, path: Path | None) -> None:
        """With no path, nothing is kept beyond this run."""
        self.problem: str | None = None  # why the latest write failed
        self.damage: str | None = None  # what was lost when the store was opened
        self.started_afresh = False  # in place of a damaged file
        self._path = path
        self._db: sqlite3.Connection | None = None
        self.records: dict[str, VmRecord] = {}
        self.items: dict[str, bytes] = {}
        self._saved_time_s: float | None = None
        try:
            try:
                self._open()
            except (sqlite3.DatabaseError, ValueError) as error:
                if path is None or getattr(error, "sqlite_errorcode", 0) & 0xFF in _NOT_DAMAGE:
                    raise
                kept = set_aside(path)  # before closing, which would fold the log into it
                self.close()
                self.damage = f"the state file, with its pins, was damaged and is kept as {kept}"
                self.started_afresh = True
                self._open()
        except (OSError, sqlite3.Error) as error:
            self.close()
            self.problem = f"cannot open {path}: {error}; no VM is changed in this run"

    @classmethod
    def copy_of(cls, path: Path) -> "StateStore":
        """What is stored at `path`, as far as it can be read, without ever writing there."""
        store = cls(None)
        with (
            suppress(sqlite3.Error, ValueError),
            closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as db,
        ):
            store._load(db)
        return store

    def close(self) -> None:
        if self._db:
            self._db.close()
            self._db = None

    def journal(self, change: Change, record: VmRecord) -> int:
        """Write a change together with the record that expects it. Returns the entry's id."""
        with self._transaction() as db:
            entry_id = db.execute(
                "INSERT INTO journal (change) VALUES (?)", (_CHANGE.dump_json(change).decode(),)
            ).lastrowid
            assert entry_id is not None
            db.execute("DELETE FROM journal WHERE id <= ?", (entry_id - JOURNAL_ROWS,))
            _put_records(db, {change.vm: record})
        return entry_id

    def amend(self, entry_id: int, change: Change, record: VmRecord) -> None:
        with self._transaction() as db:
            text = _CHANGE.dump_json(change).decode()
            db.execute("UPDATE journal SET change = ? WHERE id = ?", (text, entry_id))
            _put_records(db, {change.vm: record})

    def latest_changes(self, count: int) -> list[Change]:
        """Oldest first."""
        if self._db is None:
            return []
        rows = self._db.execute("SELECT change FROM journal ORDER BY id DESC LIMIT ?", (count,))
        return [_CHANGE.validate_json(text) for (text,) in rows][::-1]

    def last_time_s(self) -> float | None:
        """Where the last run's time had got to."""
        times_s = [change.time_s for change in self.latest_changes(1)]
        if self._saved_time_s is not None:
            times_s.append(self._saved_time_s)
        return max(times_s, default=None)

    def save(self, items: Mapping[str, bytes]) -> None:
        """Write every record, and these items."""
        with self._transaction() as db:
            db.execute("DELETE FROM vm")
            _put_records(db, self.records)
            db.executemany("INSERT OR REPLACE INTO item VALUES (?, ?)", items.items())
        self.items.update(items)

    def keep_damaged_item(self, name: str) -> None:
        """Move an item that cannot be read out of the way of the next save."""
        self.damage = f"the stored {name} was damaged and has been set aside"
        try:
            self.save({f"{name}.damaged-{time.time_ns()}": self.items[name], name: b""})
        except StoreError as error:
            log.warning("%s", error)

    def _open(self) -> None:
        if self._path:
            make_private_folder(self._path.parent)
            os.close(os.open(self._path, os.O_CREAT | os.O_RDWR, 0o600))
            self._path.chmod(0o600)  # SQLite gives its log the same mode
        db = self._db = sqlite3.connect(self._path or ":memory:")
        if db.execute("PRAGMA quick_check").fetchone() != ("ok",):
            raise sqlite3.DatabaseError("failed its integrity check")
        (version,) = db.execute("PRAGMA user_version").fetchone()
        if version > FORMAT_VERSION:
            self.close()
            raise VconfError(f"{self._path} was written by a newer vconf; upgrade this one")
        db.execute("PRAGMA synchronous = FULL")
        if version == 0:
            db.executescript(_SCHEMA)
        self.latest_changes(1000)  # a damaged entry should fail now, not in the first step
        self._load(db)
        db.execute("PRAGMA journal_mode = WAL")  # a write, so not before the file is known good

    def _load(self, db: sqlite3.Connection) -> None:
        rows = db.execute("SELECT name, record FROM vm")
        records = {name: _RECORD.validate_json(text) for name, text in rows}
        items = _ITEMS.validate_python(dict(db.execute("SELECT name, content FROM item")))
        self._saved_time_s = _TIME.validate_json(items["time"]) if "time" in items else None
        self.records, self.items = records, items

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        if self._db is None:
            raise StoreError(self.problem)
        try:
            with self._db:
                yield self._db
        except sqlite3.Error as error:
            self.problem = f"cannot write {self._path}: {error}; no VM is changed until it can be"
            raise StoreError(self.problem) from error
        self.problem = None


def _put_records(db: sqlite3.Connection, records: Mapping[str, VmRecord]) -> None:
    rows = ((name, _RECORD.dump_json(record).decode()) for name, record in records.items())
    db.executemany("INSERT OR REPLACE INTO vm VALUES (?, ?)", rows)
