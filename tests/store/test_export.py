import csv
import io
import json
from contextlib import closing
from datetime import datetime

import pytest

from engine.store.export import STEPS_AT_ONCE, Export
from engine.store.history_reader import History, Period
from tests.console.scenes import START_S, change, minutes, vm, write_history


def exported(tmp_path, steps, table="samples", period=None, name=None):
    write_history(tmp_path / "history.db", steps)
    as_csv, as_json = io.StringIO(), io.StringIO()
    with closing(History(tmp_path / "history.db")) as history:
        export = Export(history, table, period or Period(), name)
        export.write_csv(as_csv)
        export.write_json(as_json)
    return list(csv.DictReader(as_csv.getvalue().splitlines())), json.loads(as_json.getvalue())


def test_every_step_of_the_period_comes_once_with_its_figures(tmp_path):
    steps = minutes(STEPS_AT_ONCE + 10, vm("web", response_ms=None), vm("db"))
    rows, records = exported(tmp_path, steps, period=Period(START_S + 60), name="web")
    assert [record["time_s"] for record in records] == [step.time_s for step in steps[1:]]
    assert datetime.fromisoformat(rows[0]["time"]).timestamp() == START_S + 60
    assert (rows[0]["response_ms"], rows[0]["score"]) == ("", "0.9")
    assert (records[0]["response_ms"], records[0]["simulated"]) == (None, False)


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)", "  =1", '=x,"y"'])
def test_no_cell_is_a_formula(tmp_path, text):
    steps = minutes(1, recent_changes=(change(text, reason=text),))
    (row,), (record,) = exported(tmp_path, steps, "changes")
    assert row["vm"] == row["reason"] == f"'{text}"
    assert record["vm"] == text


def test_an_empty_period_is_still_well_formed(tmp_path):
    assert exported(tmp_path, minutes(1), period=Period(until_s=0)) == ([], [])
