"""Trains the default agent's networks from simulated experience."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from scipy.special import expit
from sklearn.neural_network import MLPClassifier, MLPRegressor
from threadpoolctl import threadpool_limits

from engine.agents.vconf.features import Rows, unsquash
from engine.agents.vconf.networks import (
    CPU_Q_FILE,
    INTERPLAY_FILE,
    MEMORY_Q_FILE,
    Q_FILE,
    REWARD_FILE,
    Network,
    input_names,
)
from engine.evaluation.comparison import on_all_cores
from engine.inference import OnnxModel
from engine.training.agent_rows import Examples, interplay_examples, q_examples, reward_examples
from engine.training.crowds import crowded_batch
from engine.training.experience import Rng, random_batch
from engine.training.export import mlp_to_onnx
from engine.training.hindsight import host_examples

BATCH_ROWS = 512
HELD_OUT_BATCHES = 12
HELD_OUT_SHARE = 0.05  # of the last round's hosts
HOST_WORK = 10  # as much as this many batches
HINDSIGHT_PENALTY = 0.1  # on large weights: the rows of one host are much alike

Progress = Callable[[int], None]


@dataclass(frozen=True, slots=True)
class Recipe:
    batches: int = 400  # of about 6,000 VMs each, for each network
    reward_layers: tuple[int, ...] = (128, 96, 64)
    reward_epochs: int = 12
    q_layers: tuple[int, ...] = (48, 32)
    q_epochs: int = 8
    interplay_layers: tuple[int, ...] = (96, 64)
    interplay_epochs: int = 8
    hosts: tuple[int, ...] = (400, 2600)  # each round is run with what the ones before taught
    hindsight_layers: tuple[int, ...] = (64, 48)

    @property
    def work(self) -> int:
        """The sum of what `train_networks` reports as progress."""
        epochs = self.reward_epochs + self.q_epochs + self.interplay_epochs
        return self.batches * (3 + epochs) + HOST_WORK * sum(self.hosts)


def train_networks(folder: Path, recipe: Recipe, seed: int, progress: Progress) -> dict[str, float]:
    """Writes the networks, and returns their quality on hosts that they have not seen."""
    rng = np.random.default_rng(seed)

    def gather(make: Callable[[], Examples]) -> tuple[Examples, Examples]:
        parts = []
        for _ in range(recipe.batches):
            parts.append(make())
            progress(1)
        return Examples.joined(parts), Examples.joined([make() for _ in range(HELD_OUT_BATCHES)])

    def after_epoch() -> None:
        progress(recipe.batches)

    training, held_out = gather(lambda: reward_examples(rng, random_batch(rng)))
    network = MLPRegressor(hidden_layer_sizes=recipe.reward_layers, **network_options(seed))
    fit(network, training, recipe.reward_epochs, rng, after_epoch)
    reward_bytes = to_onnx(network, input_names()[REWARD_FILE])
    reward = OnnxModel(reward_bytes, REWARD_FILE)
    quality = response_errors(reward, held_out) | {"reward_rows": len(training.inputs)}

    training, held_out = gather(lambda: q_examples(rng, random_batch(rng), reward))
    classifier = MLPClassifier(hidden_layer_sizes=recipe.q_layers, **network_options(seed))
    fit(classifier, training, recipe.q_epochs, rng, after_epoch)
    q_bytes = to_onnx(classifier, input_names()[Q_FILE])
    risk = 1 / (1 + np.exp(-OnnxModel(q_bytes, Q_FILE)(held_out.inputs)[:, 0]))
    by_sign = held_out.inputs[:, input_names()[Q_FILE].index("lateness")] > 0
    quality |= {
        "q_rows": len(training.inputs),
        "q_brier_score": float(np.mean((risk - held_out.targets) ** 2)),
        "brier_score_without_q": float(np.mean((by_sign - held_out.targets) ** 2)),
    }

    training, held_out = gather(lambda: interplay_examples(crowded_batch(rng), reward))
    network = MLPRegressor(hidden_layer_sizes=recipe.interplay_layers, **network_options(seed))
    fit(network, training, recipe.interplay_epochs, rng, after_epoch)
    interplay_bytes = to_onnx(network, input_names()[INTERPLAY_FILE])
    left = held_out.targets - OnnxModel(interplay_bytes, INTERPLAY_FILE)(held_out.inputs)
    quality |= {
        "interplay_rows": len(training.inputs),
        "interplay_squared_error": float(np.mean(left**2)),
        "squared_error_without_interplay": float(np.mean(held_out.targets**2)),
    }
    models = {REWARD_FILE: reward_bytes, Q_FILE: q_bytes, INTERPLAY_FILE: interplay_bytes}
    quality |= _learn_from_hindsight(models, recipe, seed, progress)
    write_networks(folder, models, {"seed": seed, **quality})
    return quality


def _learn_from_hindsight(
    models: dict[str, bytes], recipe: Recipe, seed: int, progress: Progress
) -> dict[str, float]:
    """Adds the CPU and memory Q networks to `models`."""
    rng = np.random.default_rng(seed)
    quality: dict[str, float] = {}
    by_host: dict[str, list[Examples]] = {CPU_Q_FILE: [], MEMORY_Q_FILE: []}
    for count in recipe.hosts:
        seeds = rng.integers(1 << 31, size=count).tolist()
        for examples in on_all_cores(partial(host_examples, models), seeds):
            for file, parts in examples.items():
                by_host[file] += parts
            progress(HOST_WORK)
        for file, parts in by_host.items():
            split = -math.ceil(HELD_OUT_SHARE * count)
            training, held_out = Examples.joined(parts[:split]), Examples.joined(parts[split:])
            models[file] = _fit_chances(training, input_names()[file], recipe, seed)
            chances = expit(OnnxModel(models[file], file)(held_out.inputs))
            usual, name = training.targets.mean(axis=0), Path(file).stem.replace("-", "_")
            quality |= {
                f"{name}_rows": len(training.inputs),
                f"{name}_brier_score": float(np.mean((chances - held_out.targets) ** 2)),
                f"brier_score_without_{name}": float(np.mean((usual - held_out.targets) ** 2)),
            }
    return quality


def _fit_chances(examples: Examples, inputs: list[str], recipe: Recipe, seed: int) -> bytes:
    rng = np.random.default_rng(seed)
    # A classifier takes outcomes, not chances.
    outcomes = (rng.random((len(examples.targets), 1)) < examples.targets).astype(np.float32)
    options = network_options(seed) | {"alpha": HINDSIGHT_PENALTY}
    classifier = MLPClassifier(hidden_layer_sizes=recipe.hindsight_layers, **options)
    fit(classifier, Examples(examples.inputs, outcomes), recipe.q_epochs, rng, lambda: None)
    return to_onnx(classifier, inputs)


def write_networks(folder: Path, models: Mapping[str, bytes], quality: dict[str, float]) -> None:
    report = json.dumps({key: round(value, 4) for key, value in quality.items()}, indent=1) + "\n"
    for name, content in (*models.items(), ("quality.json", report.encode())):
        unfinished = folder / f".{name}.partial"
        unfinished.write_bytes(content)
        unfinished.replace(folder / name)


def response_errors(network: Network, examples: Examples) -> dict[str, float]:
    """Mean absolute error in the log of the response time, beside predicting no change."""
    actual = unsquash(examples.targets[:, 0].astype(np.float64))
    predicted = unsquash(network(examples.inputs)[:, 0])
    return {
        "response_error": float(np.abs(predicted - actual).mean()),
        "response_error_of_no_change": float(np.abs(actual).mean()),
    }


def fit(
    network: MLPRegressor | MLPClassifier,
    examples: Examples,
    epochs: int,
    rng: Rng,
    after_epoch: Callable[[], None],
    start: Sequence[Rows] = (),
) -> None:
    """Standardises the inputs for training, then folds that into the first layer.

    `start` holds the weights and biases of each layer in turn, from an earlier fit.
    """
    mean = examples.inputs.mean(axis=0, dtype=np.float64)
    spread = examples.inputs[:200_000].std(axis=0, dtype=np.float64) + 1e-6
    classes = {"classes": [0, 1]} if isinstance(network, MLPClassifier) else {}
    chunks = max(len(examples.inputs) // 200_000, 1)
    if start:
        network.partial_fit(examples.inputs[:BATCH_ROWS], examples.targets[:BATCH_ROWS])
        del network._optimizer  # its moments belong to the weights that are being replaced
        network.coefs_ = [each.copy() for each in start[::2]]
        network.intercepts_ = [each.ravel().copy() for each in start[1::2]]
        network.intercepts_[0] += mean @ network.coefs_[0]
        network.coefs_[0] *= spread[:, None]
    with threadpool_limits(1):  # matrices this small gain nothing from threads
        for epoch in range(epochs):
            for chunk, rows in enumerate(
                np.array_split(rng.permutation(len(examples.inputs)), chunks)
            ):
                inputs = ((examples.inputs[rows] - mean) / spread).astype(np.float32)
                network.partial_fit(inputs, examples.targets[rows], **classes)
                done = (epoch + (chunk + 1) / chunks) / epochs
                # scikit-learn has no schedule for Adam.
                network._optimizer.learning_rate_init = network.learning_rate_init * (1.01 - done)
            after_epoch()
    network.intercepts_[0] -= (mean / spread) @ network.coefs_[0]
    network.coefs_[0] /= spread[:, None]


def to_onnx(network: MLPRegressor | MLPClassifier, inputs: list[str]) -> bytes:
    """A classifier loses its last sigmoid, so that small risks keep their precision."""
    linear_output = MLPRegressor()
    vars(linear_output).update(vars(network), out_activation_="identity")
    return mlp_to_onnx(linear_output, {"inputs": ",".join(inputs)})


def network_options(seed: int) -> dict[str, object]:
    return {
        "batch_size": BATCH_ROWS,
        "learning_rate_init": 0.002,
        "alpha": 1e-4,
        "shuffle": False,
        "random_state": seed,
    }
