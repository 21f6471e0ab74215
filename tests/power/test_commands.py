import csv
import json

import numpy as np
import pytest
from typer.testing import CliRunner

from engine.errors import InputError, VconfError
from vconf_tui.cli import app


def vconf(*arguments):
    return CliRunner().invoke(app, ["power", *map(str, arguments)], catch_exceptions=False)


def raises_from_a_task(kind, message):
    error = pytest.RaisesExc(kind, match=message)
    return pytest.RaisesGroup(error, flatten_subgroups=True, allow_unwrapped=True)


@pytest.fixture
def data(tmp_path):
    rng = np.random.default_rng(0)
    lines = ["time,workload,host,cpu_util,disk_bytes,watts"]
    for row in range(120):
        cpu, disk = rng.uniform(0, 100), rng.uniform(0, 1e8)
        watts = 100 + 12 * cpu**0.5 + disk / 1e7
        lines.append(f"{row},{'abc'[row // 40]},alpha,{cpu:.2f},{disk:.0f},{watts:.2f}")
    path = tmp_path / "data.csv"
    path.write_text("\n".join(lines))
    return path


def fit(data):
    model = data.with_suffix(".onnx")
    assert vconf("fit", data, "--out", model).stdout == ""
    return model


def test_predict_needs_only_the_counters_in_any_order(data, tmp_path):
    model, rows = fit(data), list(csv.DictReader(data.read_text().splitlines()))
    forward = vconf("predict", model, data).stdout.splitlines()
    assert forward[0] == "estimated_watts"
    assert list(map(float, forward[1:])) == pytest.approx([float(r["watts"]) for r in rows], abs=2)
    other = tmp_path / "other.csv"
    lines = [f"{row['disk_bytes']},{row['cpu_util']}" for row in reversed(rows)]
    other.write_text("\n".join(["disk_bytes,cpu_util", *lines, "5,"]))
    assert vconf("predict", model, other).stdout.splitlines()[1:] == [*forward[:0:-1], '""']


def test_a_spreadsheets_copy_gives_the_same_model(data, tmp_path):
    text = data.read_text().upper().replace(",", ";").replace(".", ",").replace("\n", "\r\n\r\n")
    saved = tmp_path / "saved.csv"
    saved.write_text(f"Rack 3\n;;\n{text}", encoding="utf-8-sig")
    assert fit(saved).read_bytes() == fit(data).read_bytes()


def test_rows_with_no_reading_are_left_out_and_counted(data):
    clean = fit(data).read_bytes()
    data.write_text(data.read_text() + "\n1,a,alpha,50,5,0\n2,a,alpha,50,5,")
    told = vconf("fit", data, "--out", data.with_suffix(".onnx")).stderr
    assert "2 of 122 rows" in told and "row 122" in told and "'host'" in told
    assert data.with_suffix(".onnx").read_bytes() == clean


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: text.replace("watts", "power"), "no column 'watts'"),
        (lambda text: text + "\n9,a,alpha,busy,1,100", "row 122, column 'cpu_util'"),
        (lambda text: text + "\n9,a,alpha,1,1,-5", "row 122, column 'watts'"),
        (lambda text: "\n".join(text.splitlines()[:6]), "too few rows: 5"),
    ],
)
def test_bad_data_leaves_the_old_model(data, spoil, message):
    model = data.with_suffix(".onnx")
    model.write_text("old")
    data.write_text(spoil(data.read_text()))
    with pytest.raises(InputError, match=message):
        vconf("fit", data, "--out", model)
    assert model.read_text() == "old"


def test_mixed_up_files_are_refused(data):
    with pytest.raises(InputError, match="names the data file"):
        vconf("fit", data, "--out", data)
    with pytest.raises(InputError, match="ONNX"):
        vconf("predict", data, data)
    with raises_from_a_task(InputError, "not a recording"):
        vconf("record", data, "--profile", "demo", "--for", "5m")


def test_evaluate_compares_four_models_on_two_tests(data):
    blocks, unseen = map(json.loads, vconf("evaluate", data, "--json").stdout.splitlines())
    assert list(unseen["by_workload"]) == ["a", "b", "c"]
    errors = {name: error["mape_percent"] for name, error in blocks["mean"].items()}
    assert errors["default"] < errors["linear all"] < errors["linear CPU"]
    screen = vconf("evaluate", data).stdout
    assert "paper SVR" in screen and "against measured" in screen
    assert max(map(len, screen.splitlines())) <= 80


def test_recordings_add_up_to_a_file_that_fit_reads(tmp_path):
    path = tmp_path / "recording.csv"
    for workload in ("day", "night"):
        vconf("record", path, "--profile", "demo", "--for", "30m", "--workload", workload)
    rows = list(csv.DictReader(path.read_text().splitlines()))
    assert [row["workload"] for row in rows] == ["day"] * 30 + ["night"] * 30
    estimates = vconf("predict", fit(path), path).stdout.split()[1:]
    assert list(map(float, estimates)) == pytest.approx([float(r["watts"]) for r in rows], rel=0.04)


def test_recording_without_a_meter_fails(tmp_path):
    profile = tmp_path / "blind.toml"
    profile.write_text(
        '[host]\nkind = "simulated"\n[simulation]\nhidden = ["meter"]\n[simulation.vm.a]\nrate = 9'
    )
    with raises_from_a_task(VconfError, "no watts to record"):
        vconf("record", tmp_path / "recording.csv", "--profile", profile)
