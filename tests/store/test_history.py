import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest

from engine.errors import InputError
from engine.snapshot import StepReport
from engine.store import history as writing
from engine.store.figures import VmFigure
from engine.store.history_reader import History, Period
from engine.store.settings import HistorySettings
from tests.console.scenes import (
    AWKWARD_NAMES,
    START_S,
    change,
    minutes,
    snapshot,
    vm,
    write_history,
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "history.db"


def stored(path, query):
    with closing(History(path)) as history:
        return history.rows(query)


def test_a_replayed_step_equals_the_recorded_one(path):
    first = change(AWKWARD_NAMES[0], predicted=None)
    second = change("'); DROP TABLE steps; --", START_S + 60, applied=False, refusal="no")
    steps = minutes(2, *map(vm, AWKWARD_NAMES))
    steps = [replace(step, recent_changes=(first, second)[: step.step]) for step in steps]
    write_history(path, steps)
    with closing(History(path)) as history:
        assert [history.snapshot(step) for step in history.steps_in(Period())] == steps
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_failed_observation_stores_no_stale_figures(path):
    steps = minutes(3, vm("web"))
    steps[1] = replace(steps[1], error="xl timed out")
    write_history(path, steps)
    assert stored(path, "SELECT reward, watts FROM steps")[1] == (None, None)
    with closing(History(path)) as history:
        assert str(history.trends().vm("web", VmFigure.VCPUS, 9)) == "[2, nan, 2]"


def test_old_steps_go_from_every_table(path):
    steps = [replace(each, recent_changes=(change(time_s=each.time_s),)) for each in minutes(90)]
    write_history(path, steps, keep="1h")
    for table in ("steps", "snapshots", "samples", "changes"):
        assert stored(path, f"SELECT min(step), max(step) FROM {table}") == [(30, 90)]


def test_figures_outlast_what_a_replay_needs(path):
    write_history(path, minutes(30), keep_replay="10m")
    with closing(History(path)) as history:
        assert history.steps_in(Period()) == range(1, 31)
        assert history.replayable_in(Period()) == range(20, 31)
        with pytest.raises(InputError, match="keep_replay"):
            history.replayable_in(Period(until_s=START_S))


def test_the_file_stays_within_its_size(path):
    write_history(path, minutes(400, *(vm(f"vm{n}") for n in range(40))), max_size_mib=1)
    assert 0.8 < path.stat().st_size / 2**20 <= 1.02
    assert stored(path, "SELECT max(step) FROM steps") == [(400,)]


def test_one_step_with_a_wrong_clock_does_not_wipe_the_past(path):
    write_history(path, [*minutes(100), snapshot(time_s=2 * START_S)])
    assert stored(path, "SELECT count(*) FROM steps")[0][0] > 90


def garbage(path):
    path.write_bytes(b"not a database" * 500)


def cut_short(path):
    write_history(path, minutes(50))
    path.write_bytes(path.read_bytes()[:9000])


def foreign(path):
    with closing(sqlite3.connect(path)) as db:
        db.execute("CREATE TABLE steps (taken)")


@pytest.mark.parametrize("spoil", [garbage, cut_short, foreign])
def test_a_damaged_file_is_set_aside_whole_each_time(path, spoil):
    contents = []
    for _ in range(2):
        path.unlink(missing_ok=True)
        spoil(path)
        contents.append(path.read_bytes())
        with pytest.raises(InputError, match=r"history\.db"):
            stored(path, "SELECT * FROM samples")
        assert write_history(path, minutes(2)).problem is None
        assert stored(path, "SELECT count(*) FROM steps") == [(2,)]
    kept = [each for each in path.parent.glob("*.damaged-*") if each.name[-1].isdigit()]
    assert [each.read_bytes() for each in sorted(kept)] == contents


def test_a_newer_file_is_left_alone(path):
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 99")
    before = path.read_bytes()
    assert "newer vconf" in write_history(path, minutes(2)).problem
    assert path.read_bytes() == before
    with pytest.raises(InputError, match="newer vconf"):
        History(path)


def test_a_folder_that_cannot_be_written_raises_an_alert_only(tmp_path):
    assert "not being kept" in write_history(tmp_path / "no" / "history.db", minutes(2)).problem


def test_a_full_disk_raises_an_alert_and_history_resumes_with_its_changes(path, monkeypatch):
    monkeypatch.setattr(writing, "RETRY_S", 0.0)
    writer = writing.HistoryWriter(path, HistorySettings(), 60.0, snapshot())
    writer.record_step(StepReport(snapshot(), (), 1.0))
    writer._db.execute("PRAGMA max_page_count = 1")
    crowded = snapshot(*(vm(f"vm{n}") for n in range(200)))
    writer.record_step(StepReport(crowded, (change(),), 1.0))
    assert "disk is full" in writer.problem
    writer.record_step(StepReport(crowded, (), 1.0))
    writer.close()
    assert writer.problem is None
    assert stored(path, "SELECT count(*) FROM changes") == [(1,)]


def test_history_can_be_turned_off(path):
    write_history(path, minutes(2), enabled=False)
    assert not path.exists()
