import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from engine.agents.paper.trained import Trained
from engine.agents.registry import AGENTS
from engine.errors import InputError
from engine.evaluation import paper_experiments, plots
from engine.evaluation.comparison import run_trial
from engine.shipped import shipped_folder
from engine.training.paper_sampling import read_samples
from tests.paper.support import changed, small_host
from vconf_tui.cli import app


def vconf(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def in_a_process(*arguments):
    command = [sys.executable, "-m", "vconf_tui", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.fixture(scope="module")
def plugin_host(tmp_path_factory):
    """Not simulated, as far as vconf knows. It saves its VMs' sizes when it ends."""
    folder = tmp_path_factory.mktemp("plugin")
    source = (shipped_folder("profiles") / "example-plugin.py").read_text()
    sizes = "[(vm.memory_mib, vm.vcpus, vm.weight) for vm in host.vms.values()]"
    (folder / "host.py").write_text(f"{source}    open('vms', 'w').write(str({sizes}))\n")
    command = json.dumps([sys.executable, "host.py"])
    profile = f'[host]\nkind = "plugin"\ncommand = {command}\n[vm.web]\nsla_ms = 100\n'
    (folder / "host.toml").write_text(profile + "[paper]\nmemory_step_mib = 8192\n")
    return folder / "host.toml"


@pytest.fixture(scope="module")
def samples(plugin_host):
    path, state = plugin_host.with_name("samples.jsonl"), plugin_host.with_name("state")
    options = ["--profile", plugin_host, "--state-dir", state, "--allow-exploration"]
    in_a_process("paper", "sample", "--out", path, "--steps", 120, *options).check_returncode()
    return path


def test_a_real_host_is_not_sampled_without_consent(plugin_host, tmp_path):
    refused = in_a_process("paper", "sample", "--out", tmp_path / "s", "--profile", plugin_host)
    assert refused.returncode == 2
    assert "--allow-exploration" in refused.stderr
    assert (tmp_path / "s").read_text() == ""


def test_samples_that_cannot_be_saved_end_the_run(tmp_path):
    command = ["paper", "sample", "--profile", "paper-two-tier", "--steps", 2, "--out"]
    with pytest.raises(InputError, match="cannot write"):
        vconf(*command, tmp_path / "no folder" / "s")
    full = in_a_process(*command, "/dev/full")
    assert full.returncode == 1
    assert "Traceback" not in full.stderr


def test_sampling_visits_many_states_and_puts_the_sizes_back(samples):
    assert len({tuple(sample.state) for sample in read_samples([samples])[1]}) > 50
    assert samples.with_name("vms").read_text() == str([(2048, 2, 256)] * 2)


def test_networks_trained_for_a_users_host_serve_it(plugin_host, samples, tmp_path):
    vconf("paper", "train", samples, "--out", tmp_path / "networks", "--sweeps", 400)
    profile = plugin_host.with_name("trained.toml")
    profile.write_text(plugin_host.read_text() + f"models = '{tmp_path}/networks'\nepsilon = 0\n")
    command = ["run", "--profile", profile, "--agent", "paper", "--mode", "auto", "--json"]
    assert in_a_process(*command, "--steps", 1).returncode == 2
    lines = in_a_process(*command, "--steps", 5, "--allow-exploration").stdout.splitlines()
    first, *_, last = map(json.loads, lines)
    assert first["reward"] == -1
    assert "policy for workload" in first["changes"][0]["reason"]
    assert last["reward"] > 0.9


def test_training_does_not_begin_without_a_folder_to_write(samples):
    with pytest.raises(InputError, match="cannot write to"):
        vconf("paper", "train", samples, "--out", samples / "networks")


def test_samples_as_an_editor_saves_them_and_in_two_files(samples, tmp_path):
    problem, rows = read_samples([samples])
    (edited := tmp_path / "s").write_bytes(
        b"\xef\xbb\xbf" + samples.read_bytes().replace(b"\n", b"\r\n\r\n")
    )
    assert read_samples([samples, edited]) == (problem, rows + rows)
    edited.write_text(samples.read_text().replace('"db"', '"other"'))
    with pytest.raises(InputError, match="other VMs"):
        read_samples([samples, edited])


@given(st.integers(0, 1500), st.binary(max_size=8))
def test_damaged_samples_are_read_or_refused(samples, cut, junk):
    (damaged := samples.with_name("damaged")).write_bytes(samples.read_bytes()[:cut] + junk)
    try:
        problem, rows = read_samples([damaged])
    except InputError as error:
        assert "damaged" in str(error)
    else:
        assert all(len(row.state) == len(problem.parameters) for row in rows)


def test_another_file_is_never_appended_to(tmp_path):
    (notes := tmp_path / "notes").write_text("mine\n")
    with pytest.raises(InputError, match="line 1"):
        vconf("paper", "sample", "--out", notes, "--profile", "paper-two-tier")
    assert notes.read_text() == "mine\n"


@pytest.mark.parametrize(
    ("victim", "source", "message"),
    [
        ("q-0.onnx", "q-1.onnx", "does not belong"),
        ("q-0.onnx", "card.json", "not a whole ONNX"),
        ("card.json", "q-0.onnx", "damaged"),
    ],
)
def test_mixed_up_model_files_are_refused(tmp_path, victim, source, message):
    folder = Path(shutil.copytree(shipped_folder("models") / "paper-two-tier", tmp_path / "m"))
    shutil.copy(folder / source, folder / victim)
    with pytest.raises(InputError, match=message):
        Trained(folder)


def test_plots_of_a_comparison_keep_names_as_text(tmp_path):
    pytest.importorskip("matplotlib")
    profile = small_host([{"name": r"$\nonsense{$"}])
    profile = changed(profile, vm={"web": changed(profile.vm["web"], app=r"$\bad{$")})
    trials = [run_trial(profile, {"static": AGENTS["static"]}, 3, seed) for seed in range(2)]
    plots.write_plots(trials, tmp_path / "new")
    pictures = {path.name: path.read_bytes()[:4] for path in (tmp_path / "new").iterdir()}
    assert pictures == dict.fromkeys(
        ["reward.png", "throughput.png", "response-time.png"], b"\x89PNG"
    )


def test_the_report_covers_every_claim_and_figure(tmp_path, monkeypatch):
    pytest.importorskip("matplotlib")
    short = {
        k: replace(v, steps=3, runs_per_seed=1) for k, v in paper_experiments.EXPERIMENTS.items()
    }
    monkeypatch.setattr(paper_experiments, "EXPERIMENTS", short)
    monkeypatch.setattr(paper_experiments, "on_all_cores", map)
    text = vconf("paper", "reproduce", "--seeds", 2, "--plots", tmp_path)
    assert all(f"Fig. {number}" in text for number in (6, 7, 9, 10))
    # For its first 20 minutes the static policy is the adaptive one, so no gain may be claimed.
    assert "shop | 0.0 ± 0.0% | no |" in text
    assert len(list(tmp_path.glob("figure-*.png"))) == 5
