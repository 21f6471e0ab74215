from contextlib import closing
from dataclasses import replace

import pytest

from engine.profile import Profile
from engine.reward import Basis, Score
from engine.store.history_reader import History, Period
from engine.store.report import make_report
from tests.console.scenes import START_S, minutes, vm, write_history


def reported(tmp_path, steps, period=None):
    write_history(tmp_path / "history.db", steps)
    with closing(History(tmp_path / "history.db")) as history:
        return make_report(history, period or Period(), Profile())


def test_attainment_counts_silence_as_late_and_leaves_out_the_unknown(tmp_path):
    phases = [
        (60, vm("web")),
        (15, vm("web", response_ms=900.0)),
        (5, vm("web", response_ms=None, score=Score(Basis.SILENT, 0.0))),
        (40, vm("web", response_ms=None, score=Score(Basis.UNKNOWN))),
    ]
    each_minute = [state for count, state in phases for _ in range(count)]
    steps = [replace(step, vms=(each_minute[step.step - 1],)) for step in minutes(120, vm("web"))]
    report = reported(tmp_path, steps)
    (web,) = report.vms
    assert (web.hours, web.sla_percent) == (2.0, 75.0)
    assert (web.kwh, report.idle_kwh, report.kwh) == pytest.approx((0.04, 0.19, 0.24))


def test_time_without_a_controller_and_outside_the_period_is_not_counted(tmp_path):
    write_history(tmp_path / "history.db", minutes(60, vm("web")))
    later = minutes(60, vm("web"), start_s=START_S + 86400)
    (web,) = reported(tmp_path, later, Period(since_s=START_S + 30 * 60)).vms
    assert (web.hours, web.kwh) == pytest.approx((1.5, 0.03))


def test_hints(tmp_path):
    hints = {
        "right-sized": {"used_memory_mib": 700.0},
        "vCPUs 8 -> 2; memory 8192 -> 4096 MiB, unless it needs the cache": {
            "vcpus": 8,
            "memory_mib": 8192,
        },
        "vCPUs 2 -> 3; memory 1024 -> 1280 MiB": {"cpu_use": 1.95, "used_memory_mib": 1000.0},
        "memory use unknown": {"used_memory_mib": None},
        "more vCPUs: they were busy while late": {"response_ms": 900.0, "cpu_use": 2.0},
        "more memory: it was full while late": {"response_ms": 900.0, "used_memory_mib": 1000.0},
        "do not shrink: late, but not for its vCPUs": {"response_ms": 900.0, "vcpus": 8},
    }
    report = reported(tmp_path, minutes(61, *(vm(hint, **how) for hint, how in hints.items())))
    assert {each.name: each.hint for each in report.vms} == {hint: hint for hint in hints}


def test_no_hint_goes_back_to_a_size_at_which_the_vm_was_late(tmp_path):
    steps = minutes(200, vm("db", memory_mib=2400))
    steps[0] = replace(steps[0], vms=(vm("db", memory_mib=1920, response_ms=900.0),))
    assert reported(tmp_path, steps).vms[0].hint == "right-sized"


def test_minutes_of_history_give_no_hint(tmp_path):
    assert reported(tmp_path, minutes(5, vm("web", vcpus=8))).vms[0].hint == "too little history"
