import json
import subprocess
import sys

import numpy as np
from scipy.special import expit

from engine.agents.vconf.networks import CPU_Q_FILE, FILES, MEMORY_Q_FILE, load_networks
from engine.inference import OnnxModel
from engine.shipped import shipped_folder
from engine.training.agent_networks import Recipe, train_networks
from engine.training.agent_rows import Examples, interplay_examples
from engine.training.crowds import crowded_batch
from engine.training.hindsight import host_examples

TINY = Recipe(
    batches=8,
    reward_layers=(32,),
    reward_epochs=12,
    q_layers=(16,),
    q_epochs=25,
    interplay_layers=(16,),
    hosts=(4, 6),
    hindsight_layers=(16,),
)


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
    assert sorted(path.name for path in folder.iterdir()) == sorted([*FILES, "quality.json"])
    assert load_networks(folder).q.metadata["inputs"].startswith("lateness,")


def test_the_shipped_hindsight_networks_beat_the_usual_chance_on_hosts_they_never_saw():
    folder = shipped_folder("models")
    models = {file: (folder / file).read_bytes() for file in FILES}
    by_host = [host_examples(models, seed) for seed in range(16)]
    for file in (CPU_Q_FILE, MEMORY_Q_FILE):
        examples = Examples.joined([part for each in by_host for part in each[file]])
        chances = expit(OnnxModel(models[file], file)(examples.inputs))
        assert (
            np.mean((chances - examples.targets) ** 2) < 0.9 * examples.targets.var(axis=0).mean()
        )


def test_the_shipped_interplay_network_removes_a_third_of_the_reward_networks_error():
    networks, rng = load_networks(shipped_folder("models")), np.random.default_rng(12345)
    parts = [interplay_examples(crowded_batch(rng), networks.reward) for _ in range(6)]
    examples = Examples.joined(parts)
    left = examples.targets - networks.interplay(examples.inputs)
    assert (np.mean(left**2, axis=0) < 0.67 * np.mean(examples.targets**2, axis=0)).all()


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
