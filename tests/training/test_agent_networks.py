import json
import subprocess
import sys

from engine.agents.vconf.networks import load_networks
from engine.training.agent_networks import Recipe, train_networks

TINY = Recipe(batches=8, reward_layers=(32,), reward_epochs=12, q_layers=(16,), q_epochs=25)


def test_training_is_seeded_learns_and_writes_networks_that_load(tmp_path):
    written, progress = [], []
    for name in "ab":
        (folder := tmp_path / name).mkdir()
        quality = train_networks(folder, TINY, 1, progress.append)
        written.append([path.read_bytes() for path in sorted(folder.iterdir())])
    assert written[0] == written[1]
    assert sum(progress) == 2 * TINY.work
    assert quality["response_error"] < 0.95 * quality["response_error_of_no_change"]
    assert quality["q_brier_score"] < quality["brier_score_without_q"]
    assert load_networks(folder).q.metadata["inputs"].startswith("lateness,")


def vconf(*arguments):
    command = [sys.executable, "-m", "vconf_tui", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def test_fine_tuning_reads_history_and_writes_only_what_predicts_better(tmp_path):
    host = ["--profile", "demo", "--state-dir", tmp_path]
    train = ["train", "--from-history", "--out", tmp_path / "tuned", *host]
    vconf("run", "--steps", 2, "--seed", 1, *host)
    too_little = vconf(*train)
    assert too_little.returncode == 2
    assert "fine-tuning needs 20" in too_little.stderr

    vconf("run", "--steps", 240, "--seed", 1, *host)
    quality = json.loads(vconf(*train).stdout)
    assert quality["response_error"] < quality["response_error_before"]
    assert load_networks(tmp_path / "tuned").reward.metadata["inputs"].startswith("probed,")
