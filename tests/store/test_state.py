"""state.db: its stored format, and what becomes of it in a crash or on a bad disk."""

import resource
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from engine.changes import Actor, Change, Effect, Pin
from engine.commands import PinVm, SetSize
from engine.errors import VconfError
from engine.records import Backoff, Cut, Promise, Request, VmRecord
from engine.store.state import StateStore
from tests.control.machine import Machine, Vm
from tests.control.rig import MEMORY, VCPUS, WEIGHT, Rig, journal_in

VERSION_1 = """
CREATE TABLE journal (id INTEGER PRIMARY KEY, change TEXT NOT NULL);
CREATE TABLE vm (name TEXT PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE item (name TEXT PRIMARY KEY, content BLOB NOT NULL);
PRAGMA user_version = 1;
INSERT INTO journal VALUES (1, '{"time_s": 600.0, "vm": "web", "resource": "memory_mib",
  "old": 2048, "new": 1536, "actor": "agent", "reason": "idle", "applied": true, "refusal": null,
  "predicted": {"response_ms": 21.5, "throughput": null}}');
INSERT INTO vm VALUES ('web', '{"found": {"memory_mib": 2048, "vcpus": 2}, "found_is_final": true,
  "pins": {"vcpus": {"actor": "admin", "until_s": 900.0}, "weight": {"actor": "outside"}},
  "expected": {"memory_mib": [1536, 2048]},
  "requests": {"memory_mib": {"old": 2048, "value": 1536, "at_s": 600.0, "overdue": true,
    "failed": true, "offset_mib": -1, "pin": {"actor": "admin", "until_s": null}}},
  "grow_backoffs": {"vcpus": {"until_s": 700.0, "length_s": 120.0}},
  "shrink_backoffs": {"weight": {"until_s": 800.0, "length_s": 300.0}},
  "cuts": {"memory_mib": {"old": 2048, "at_s": 600.0, "first": 2500, "was_serving": false,
    "blamed": true,
    "promise": {"at_s": 599.0, "response_ms": 21.5, "throughput": 8.0, "cpu_use": 0.5}}},
  "asked_mib": 2049, "memory_shrunk_s": 601.0, "memory_reported_s": 602.0,
  "report_before_shrink": [2048, 1700.0], "held_memory_mib": 2047, "gone_s": 603.0,
  "booted_s": 4.0, "disturbed_s": 5.0, "host_id": "7", "boot_id": "b", "cpu_seconds": 6.0,
  "probed": true, "last_throughput": 8.0, "best_throughput": 9.0}');
INSERT INTO item VALUES ('mode', CAST('watch' AS BLOB)), ('time', CAST('540.0' AS BLOB));
"""


def run_sql(path, script):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)


@pytest.fixture
def path(tmp_path):
    run_sql(tmp_path / "state.db", VERSION_1)
    return tmp_path / "state.db"


def test_version_1_opens_whole(path):
    with closing(StateStore(path)) as store:
        assert not (store.damage or store.problem)
        assert store.latest_changes(9) == [
            Change(600, "web", MEMORY, 2048, 1536, Actor.AGENT, "idle", True, None, Effect(21.5))
        ]
        assert (store.items["mode"], store.last_time_s()) == (b"watch", 600)
    assert store.records["web"] == VmRecord(
        found={MEMORY: 2048, VCPUS: 2},
        found_is_final=True,
        pins={VCPUS: Pin(Actor.ADMIN, 900), WEIGHT: Pin(Actor.OUTSIDE)},
        expected={MEMORY: (1536, 2048)},
        requests={MEMORY: Request(2048, 1536, 600, True, True, -1, Pin(Actor.ADMIN))},
        grow_backoffs={VCPUS: Backoff(700, 120)},
        shrink_backoffs={WEIGHT: Backoff(800, 300)},
        cuts={MEMORY: Cut(2048, 600, 2500, False, True, Promise(599, 21.5, 8, 0.5))},
        asked_mib=2049,
        memory_shrunk_s=601,
        memory_reported_s=602,
        report_before_shrink=(2048, 1700),
        held_memory_mib=2047,
        gone_s=603,
        booted_s=4,
        disturbed_s=5,
        host_id="7",
        boot_id="b",
        cpu_seconds=6,
        probed=True,
        last_throughput=8,
        best_throughput=9,
    )
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_newer_format_is_refused_and_left_alone(path):
    run_sql(path, "PRAGMA user_version = 2")
    content = path.read_bytes()
    with pytest.raises(VconfError, match="newer vconf"):
        StateStore(path)
    assert path.read_bytes() == content


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"junk" * 500,
        lambda content: content[:5000],
        lambda content: content[:4096] + b"\xff" * (len(content) - 4096),
        "DROP TABLE vm",
        "PRAGMA user_version = 0",
        "UPDATE vm SET record = '{\"pins\": 5}'",
        "UPDATE journal SET change = CAST(x'ff' AS TEXT)",
        "UPDATE item SET content = 5",
        "UPDATE item SET content = CAST('NaN' AS BLOB)",
    ],
)
def test_a_damaged_file_is_set_aside_and_a_new_one_works(path, damage):
    if isinstance(damage, str):
        run_sql(path, damage)
    else:
        path.write_bytes(damage(path.read_bytes()))
    content = path.read_bytes()
    assert not StateStore.copy_of(path).damage
    with closing(StateStore(path)) as store:
        store.save({"mode": b"auto"})
    (kept,) = path.parent.glob("state.db.damaged-*[0-9]")
    assert kept.read_bytes() == content and kept.name in store.damage
    with closing(StateStore(path)) as store:
        assert store.items == {"mode": b"auto"} and not store.damage


@contextmanager
def full_disk():
    """No file of this process can grow."""
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.getsignal(signal.SIGXFSZ)
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


def test_on_a_full_disk_nothing_is_changed_or_acknowledged_until_there_is_room(tmp_path):
    with closing(Rig(Machine([Vm("web"), Vm("db")]), path=tmp_path / "state.db")) as rig:
        rig.machine["db"].weight = 999
        with full_disk():
            writes = rig.step(("web", VCPUS, 3), ("db", WEIGHT, 300), times=2)
            replies = rig.send(SetSize("web", WEIGHT, 300)), rig.send(PinVm("web"))
        assert not writes and not any(reply.ok for reply in replies)
        assert ("store", None) in rig.alerts
        assert rig.step(("web", VCPUS, 3), ("db", WEIGHT, 300)) == [("web", VCPUS, 3)]
        assert not rig.alerts and journal_in(rig.path)[-1]["new"] == 3


def test_a_start_on_a_full_disk_takes_nothing_for_damage(path):
    with full_disk():
        store = StateStore(path)
    assert store.problem and not store.damage
    with closing(StateStore(path)) as store:
        assert store.records["web"].pins


def test_a_read_only_file_is_not_taken_for_damage(path, monkeypatch):
    connect = sqlite3.connect  # root may write whatever the file's mode
    monkeypatch.setattr(sqlite3, "connect", lambda at: connect(f"file:{at}?mode=ro", uri=True))
    with closing(Rig(Machine([Vm("db")]), path=path)) as rig:
        assert not rig.step(("db", VCPUS, 3))
        assert ("store", None) in rig.alerts
    assert not list(path.parent.glob("*damaged*"))


def test_kill_9_loses_no_change_or_override():
    command = [sys.executable, "-m", "tests.benchmarks.kills", "--kills", "6"]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert result.returncode == 0 and "nothing lost" in result.stdout, result.stderr


def test_no_pickle_is_ever_loaded():
    for source in (Path(__file__).parents[2] / "engine").rglob("*.py"):
        words = ("import pickle", "from pickle", "joblib", "allow_pickle=True", "marshal")
        assert not any(word in source.read_text() for word in words), source
