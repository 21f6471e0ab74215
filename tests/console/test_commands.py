import csv
import fcntl
import io
import json
import os
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import termios
import time
from contextlib import closing, contextmanager

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from engine.samples import Resource
from tests.console.file_host import make_host, sizes_in
from tests.console.scenes import AWKWARD_NAMES, minutes, write_history
from tests.console.tmux import DEADLINE_S, VCONF, wait_for
from vconf_tui import cli
from vconf_tui.sizes import parse_size


@pytest.fixture
def vconf(monkeypatch, capfd):
    """Runs the command in this process, and gives its status, stdout and stderr."""

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["vconf", *arguments])
        monkeypatch.setattr("logging.Logger.addHandler", lambda *_: None)
        with pytest.raises(SystemExit) as ending:
            cli.main()
        return ending.value.code or 0, *capfd.readouterr()

    return call


@contextmanager
def daemon(options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*VCONF, "run", "--json", *options], **pipes) as process:
        try:
            assert json.loads(process.stdout.readline())["step"] == 1
            yield process
        finally:
            process.kill()


def test_run_prints_the_contracts_json_and_the_same_for_the_same_seed(vconf):
    def steps():
        status, out, _ = vconf("run", "--profile", "demo", "--steps", "3", "--seed", "1", "--json")
        assert status == 0
        return [json.loads(line) | {"decide_ms": 0} for line in out.splitlines()]

    first = steps()
    assert [(each["step"], each["time"]) for each in first] == [(1, 60), (2, 120), (3, 180)]
    assert first == steps()
    exported = json.loads(vconf("export", "steps", "--profile", "demo", "--json")[1])
    assert [each["time_s"] for each in exported] == [60, 120, 180, 240, 300, 360]
    assert [each["reward"] for each in exported] == [each["reward"] for each in first] * 2


def test_the_demo_is_labelled_in_plain_output(vconf):
    for command in (["status"], ["run", "--steps", "1"], ["report"]):
        status, out, _ = vconf(*command, "--profile", "demo")
        assert (status, "(simulated)" in out) == (0, True)


def test_overrides_work_with_no_daemon(vconf, tmp_path):
    host = make_host(tmp_path)
    assert vconf("set", "web", "--memory", "2G", "--dry-run", *host)[0] == 0
    assert sizes_in(tmp_path)["web"]["memory_mib"] == 1024
    assert vconf("set", "web", "--memory", "1.25G", "--vcpus", "3", *host)[0] == 0
    assert sizes_in(tmp_path)["web"] == {"memory_mib": 1280, "vcpus": 3, "weight": 256}
    assert vconf("unpin", "web", "vcpus", *host)[0] == 0
    assert vconf("pin", "db", "weight", "--for", "2h", *host)[0] == 0
    vms = json.loads(vconf("status", "--json", *host)[1])["vms"]
    assert {vm["name"]: vm["pinned"] for vm in vms} == {"web": ["memory_mib"], "db": ["weight"]}
    assert "web: pinned: memory until released" in vconf("status", *host)[1]
    assert vconf("restore", "--yes", *host)[0] == 0
    assert sizes_in(tmp_path)["web"] == {"memory_mib": 1024, "vcpus": 2, "weight": 256}
    changes = json.loads(vconf("export", "changes", "--json", *host)[1])
    assert sorted(each["new"] for each in changes if each["resource"]) == [2, 3, 1024, 1280]
    assert [each["vm"] for each in changes if not each["resource"]] == ["web", "db"]


@pytest.mark.parametrize("agent", ['"paper"', '"vconf"\nmodels = "absent"'])
def test_overrides_do_not_depend_on_the_profiles_agent(vconf, tmp_path, agent):
    host = make_host(tmp_path)
    profile = tmp_path / "host.toml"
    profile.write_text(profile.read_text().replace('"static"', agent))
    assert vconf("set", "web", "--vcpus", "3", *host)[0] == 0
    assert vconf("restore", *host)[0] == 0
    assert sizes_in(tmp_path)["web"]["vcpus"] == 2


def test_restore_fails_where_the_found_sizes_cannot_be_read(vconf, tmp_path):
    host = make_host(tmp_path)
    (tmp_path / "state").touch()
    status, out, message = vconf("restore", *host)
    assert (status, out) == (1, "")
    assert "nothing was restored" in message


def test_history_that_cannot_be_kept_is_an_alert_like_any_other(vconf, tmp_path):
    host = make_host(tmp_path, extra='on_alert = ["sh", "-c", "echo $VCONF_ALERT_KIND >> told"]')
    vconf("mode", "advise", *host)
    (history,) = tmp_path.rglob("history.db")
    history.unlink()
    history.mkdir()
    last_step = vconf("run", "--steps", "2", "--json", *host)[1].splitlines()[-1]
    assert "history is not being kept" in json.loads(last_step)["alerts"][0]
    assert (tmp_path / "told").read_text() == "history\n"


def test_a_refused_part_leaves_the_whole_vm_alone(vconf, tmp_path):
    host = make_host(tmp_path)
    before = sizes_in(tmp_path)
    assert vconf("set", "web", "--memory", "2048", "--vcpus", "99", *host)[0] == 1
    status, _, message = vconf("set", "web", "--memory", "400", *host)
    assert (status, "--yes" in message) == (1, True)
    assert "did you mean 'web'" in vconf("pin", "wbe", *host)[2]
    assert vconf("mode", "watch", *host)[0] == 0
    assert "watch mode" in vconf("set", "web", "--vcpus", "3", "--yes", *host)[2]
    assert sizes_in(tmp_path) == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("set web", "say what to set"),
        ("set web --memory 1,5G", "1.5G"),
        ("set web --vcpus 0", "whole number"),
        ("pin web --for soon", "duration"),
        ("calibrate tpc-w --profile demo --for 0", "above zero"),
        ("compare --plots /dev/null/plots", "cannot write to"),
        ("--mode watch run", "after the command"),
        ("run --steps -1", "--steps"),
        ("run --profile demo --agent nobody", "nobody"),
        ("status --profile absent.toml", "no such file"),
        ("report --profile demo", "no history yet"),
        ("export steps --vm web", "leave out --vm"),
    ],
)
def test_bad_usage_exits_2_with_a_sentence(vconf, arguments, message):
    status, out, err = vconf(*arguments.split())
    assert (status, out) == (2, "")
    assert message in err


def test_a_replay_of_damaged_steps_ends_before_the_screen_opens(vconf, tmp_path):
    write_history(tmp_path / "history.db", minutes(3))
    with closing(sqlite3.connect(tmp_path / "history.db")) as db:
        db.execute("ALTER TABLE steps RENAME reward TO lost")
    status, _, message = vconf("replay", "--file", str(tmp_path / "history.db"))
    assert (status, "cannot read the history" in message) == (2, True)


def test_the_console_needs_a_terminal():
    done = subprocess.run([*VCONF], stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert (done.returncode, "needs a terminal" in done.stderr) == (2, True)


def test_awkward_names_are_printed_and_exported_as_text(vconf, tmp_path):
    host = make_host(tmp_path, AWKWARD_NAMES)
    for command in (["run", "--steps", "1"], ["status"], ["report"], ["export"]):
        status, out, _ = vconf(*command, *host)
        assert status == 0
        assert out.replace("\n", "").isprintable()
    in_csv = {row["vm"] for row in csv.DictReader(io.StringIO(out))}
    assert in_csv == {"web[/old]", "'=1+1", r"a\x1b[31m\x1b]0;x\x07b", *AWKWARD_NAMES[3:]}
    in_json = {row["vm"] for row in json.loads(vconf("export", "--format", "json", *host)[1])}
    assert in_json == set(AWKWARD_NAMES)


def test_a_daemon_takes_commands_serves_metrics_and_stops_at_sigterm(vconf, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    host = make_host(tmp_path, extra=f"[metrics]\nport = {port}")
    with daemon(host) as process:
        assert vconf("set", "db", "--weight", "300", *host)[:2] == (
            0,
            "db: weight 256 -> 300 requested\n",
        )
        scraped = httpx.get(f"http://127.0.0.1:{port}/metrics", trust_env=False).text
        assert 'vconf_vm_weight{vm="db"} 300' in scraped
        status, _, message = vconf("run", "--steps", "1", *host)
        assert (status, "already controls" in message) == (1, True)
        assert all(path.stat().st_mode & 0o077 == 0 for path in (tmp_path / "state").rglob("*"))
        process.send_signal(signal.SIGTERM)
        assert process.wait(DEADLINE_S) == 0
    assert not list(tmp_path.rglob("*.sock"))


def test_sigterm_ends_a_run_whose_reader_has_stalled():
    with daemon(["--profile", "example-plugin", "--agent", "static"]) as process:
        pipe_size = fcntl.fcntl(process.stdout, fcntl.F_GETPIPE_SZ)

        def unread():
            return int.from_bytes(fcntl.ioctl(process.stdout, termios.FIONREAD, bytes(4)), "little")

        wait_for(lambda: unread() > pipe_size * 0.7)
        time.sleep(0.3)
        process.terminate()
        assert process.wait(DEADLINE_S) == 0


def test_a_closed_pipe_ends_a_run_quietly(tmp_path):
    with daemon(make_host(tmp_path)) as process:
        process.stdout.close()
        assert (process.wait(DEADLINE_S), process.stderr.read()) == (1, "")


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_systemd_accepts_the_unit(vconf, tmp_path):
    status, unit, _ = vconf("unit", "--profile", "demo", "--state-dir", "/srv/100% mine")
    assert (status, '--state-dir "/srv/100%% mine"' in unit) == (0, True)
    (tmp_path / "vconf.service").write_text(unit)
    verify = ["systemd-analyze", "verify", tmp_path / "vconf.service"]
    done = subprocess.run(verify, capture_output=True, text=True)
    assert (done.returncode, "vconf.service" in done.stderr) == (0, False)


@pytest.mark.parametrize(
    ("typed", "offered"), [("vconf re", "replay"), ("vconf run --profile de", "demo")]
)
def test_the_shell_completes_commands_and_profiles(typed, offered):
    words = {"COMP_WORDS": typed, "COMP_CWORD": str(typed.count(" "))}
    environment = os.environ | words | {"_VCONF_COMPLETE": "complete_bash"}
    result = CliRunner().invoke(cli.app, [], env=environment, prog_name="vconf")
    assert offered in result.output.split()


@pytest.mark.parametrize("text", ["1536", " 1536M", "1536 MiB", "1536mb", "1.5G", "1.5 gib"])
def test_memory_is_read_however_it_is_typed(text):
    assert parse_size(Resource.MEMORY, text) == 1536


@pytest.mark.parametrize("text", ["", "1.024", "1,024", "-5", "1e3", "2k", "nan", "9" * 5000])
def test_a_doubtful_size_is_refused(text):
    with pytest.raises(ValueError, match="expected"):
        parse_size(Resource.MEMORY, text)


@given(st.sampled_from(Resource), st.text("0123456789.gmib ²", max_size=8))
def test_any_typed_size_is_a_number_or_a_sentence(resource, text):
    try:
        assert parse_size(resource, text) >= 0
    except ValueError as error:
        assert str(error).startswith("expected")
