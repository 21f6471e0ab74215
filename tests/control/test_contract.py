"""The command line, its JSON and its exit statuses, seen from outside."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.control.plugin import busy_machine, json_lines, requests_in, vconf, write_host


def test_a_run_prints_a_line_for_each_wait(tmp_path):
    profile = write_host(tmp_path)
    result = vconf("run", "--profile", profile, "--mode", "auto", "--steps", 3, "--json")
    first, *others = lines = json_lines(result)
    assert [(line["step"], line["time"]) for line in lines] == [(1, 60), (2, 120), (3, 180)]
    assert [each["op"] for each in requests_in(tmp_path)[:3]] == ["observe", "wait", "observe"]
    assert requests_in(tmp_path, "wait") == [{"op": "wait", "seconds": 60}] * 3
    assert (first["simulated"], first["reward"]) == (False, -1) and first["decide_ms"] > 0
    measured = {"name": "web", "memory_mib": 2048, "vcpus": 2, "weight": 256, "throughput": 100}
    measured |= {"response_ms": 400, "score": pytest.approx(0.8 - 4), "penalty": 4}
    assert {key: first["vms"][0][key] for key in measured} == measured
    assert others[0]["vms"][0]["vcpus"] > 2
    for line in lines:
        parts = line["idle_watts"], line["other_watts"], *(vm["watts"] for vm in line["vms"])
        assert line["watts"] == pytest.approx(sum(parts)) and line["other_watts"] == 0
    applied = [change for line in lines for change in line["changes"] if change["applied"]]
    asked = [{"op": "set", "id": f"id-{c['vm']}", c["resource"]: c["to"]} for c in applied]
    assert asked == requests_in(tmp_path, "set") and all(each["reason"] for each in applied)


def test_each_bad_reply_costs_one_sample_and_a_dead_plug_in_is_restarted(tmp_path):
    script = {"3": "garbage", "7": "die", "11": '{"vms": [{"id": NaN}]}'}
    profile = write_host(tmp_path, busy_machine(script=script))
    lines = json_lines(vconf("run", "--profile", profile, "--steps", 6, "--json"))
    assert [line["reward"] for line in lines] == [None, -1] * 3
    assert {vm[key] for vm in lines[2]["vms"] for key in ("score", "throughput", "watts")} == {None}
    assert lines[1]["changes"] and not requests_in(tmp_path, "set")  # advice is the default


def test_status_has_the_same_vms_and_writes_nothing(tmp_path):
    profile = write_host(tmp_path, top='mode = "auto"')
    profile.write_text(profile.read_text() + "[vm.DB]\n")
    (status,) = json_lines(vconf("status", "--profile", profile, "--json"))
    assert [(vm["name"], vm["vcpus"]) for vm in status["vms"]] == [("web", 2), ("db", 2)]
    assert status["alerts"] == ["[vm.DB] matches no VM; did you mean 'db'?"]
    assert {each["op"] for each in requests_in(tmp_path)} == {"observe"}
    assert not (tmp_path / "xdg-state").exists()


@pytest.mark.parametrize(
    ("profile", "status", "message"),
    [
        ('agent = "vconff"', 2, "host.toml: agent: no agent is called 'vconff'"),
        ("[vm.web]\nsla_ms = -1", 2, "host.toml: vm.web.sla_ms: expected"),
        ('[host]\nkind = "plugin"\ncommand = ["false"]', 1, "plug-in"),
    ],
)
def test_exit_statuses(tmp_path, profile, status, message):
    (tmp_path / "host.toml").write_text(profile)
    result = vconf("run", "--profile", tmp_path / "host.toml", "--steps", 1, "--json")
    assert (result.returncode, result.stdout) == (status, "")
    assert message in result.stderr and "Traceback" not in result.stderr


def test_the_same_seed_gives_the_same_run_whatever_ran_before():
    def run(seed, hash_seed):
        arguments = "run", "--profile", "demo", "--steps", 12, "--seed", seed, "--json"
        lines = json_lines(vconf(*arguments, env=os.environ | {"PYTHONHASHSEED": hash_seed}))
        return [line | {"decide_ms": None} for line in lines]

    first = run(1, "1")
    assert first != run(2, "1") and first == run(1, "2")
    assert first[0]["simulated"] is True


AUDITED_RUN = """
import json, os, socket, sys
seen = {"addresses": [], "written": []}
def audit(event, arguments):
    if event in ("socket.connect", "socket.bind", "socket.sendto"):
        if arguments[0].family != socket.AF_UNIX:
            seen["addresses"].append(str(arguments[1]))
    elif event == "socket.getaddrinfo":
        seen["addresses"].append(str(arguments[0]))
    elif event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR):
        seen["written"] += [str(arguments[0])] * (not isinstance(arguments[0], int))
    elif event in ("os.mkdir", "sqlite3.connect"):
        seen["written"].append(str(arguments[0]))
sys.addaudithook(audit)
from vconf_tui.cli import main
try:
    main()
finally:
    print(json.dumps(seen | {"modules": list(sys.modules)}))
"""


def test_a_default_run_stays_off_the_network_and_writes_only_its_state_and_lock(tmp_path):
    home, host = tmp_path / "home", tmp_path / "host"
    home.mkdir()
    host.mkdir()
    environment = {"HOME": str(home), "TMPDIR": str(home), "PATH": os.environ["PATH"]}
    arguments = "run", "--profile", write_host(host), "--mode", "auto", "--steps", "3", "--json"
    result = subprocess.run(
        [sys.executable, "-B", "-c", AUDITED_RUN, *arguments],
        env=environment,
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        umask=0,
    )
    seen, state = json_lines(result)[-1], home / ".local/state/vconf"
    assert not seen["addresses"]
    (lock,) = {
        path
        for path in map(Path, seen["written"])
        if not (path.is_relative_to(state) or state.is_relative_to(path) or path.match(os.devnull))
    }
    assert lock.match("vconf-*.lock") and not lock.exists()
    # Libraries written in C pass no audit hook, but what they leave behind can be seen.
    assert {path for path in home.rglob("*") if not state.is_relative_to(path)} == set(
        state.rglob("*")
    )
    assert {path.stat().st_mode & 0o077 for path in [state, *state.rglob("*")]} == {0}
    assert not {"sklearn", "textual", "onnx", "httpx"} & set(seen["modules"])


def test_the_engine_loads_no_screen_library_and_trains_only_in_training():
    program = """
import importlib, json, pkgutil, sys, engine
for module in pkgutil.walk_packages(engine.__path__, "engine."):
    if not module.name.startswith("engine.training."):
        importlib.import_module(module.name)
print(json.dumps(list(sys.modules)))
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)
    assert not {"textual", "rich", "vconf_tui", "sklearn"} & set(json.loads(result.stdout))
