"""Trains the default agent's reward and Q networks from simulated experience."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from sklearn.neural_network import MLPClassifier, MLPRegressor
from threadpoolctl import threadpool_limits

from engine.agents.vconf.features import unsquash
from engine.agents.vconf.networks import Q_FILE, REWARD_FILE, Network, input_names
from engine.inference import OnnxModel
from engine.training.agent_rows import Examples, Rows, q_examples, reward_examples
from engine.training.experience import Rng, random_batch
from engine.training.export import mlp_to_onnx

BATCH_ROWS = 512
HELD_OUT_BATCHES = 12

Progress = Callable[[int], None]


@dataclass(frozen=True, slots=True)
class Recipe:
    batches: int = 400  # of about 6,000 VMs each, for each network
    reward_layers: tuple[int, ...] = (128, 96, 64)
    reward_epochs: int = 12
    q_layers: tuple[int, ...] = (48, 32)
    q_epochs: int = 8

    @property
    def work(self) -> int:
        """The sum of what `train_networks` reports as progress."""
        return self.batches * (2 + self.reward_epochs + self.q_epochs)


def train_networks(folder: Path, recipe: Recipe, seed: int, progress: Progress) -> dict[str, float]:
    """Writes both networks, and returns their quality on hosts that they have not seen."""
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
    reward_bytes = to_onnx(network, input_names()[0])
    reward = OnnxModel(reward_bytes, REWARD_FILE)
    quality = response_errors(reward, held_out) | {"reward_rows": len(training.inputs)}

    training, held_out = gather(lambda: q_examples(rng, random_batch(rng), reward))
    classifier = MLPClassifier(hidden_layer_sizes=recipe.q_layers, **network_options(seed))
    fit(classifier, training, recipe.q_epochs, rng, after_epoch)
    q_bytes = to_onnx(classifier, input_names()[1])
    risk = 1 / (1 + np.exp(-OnnxModel(q_bytes, Q_FILE)(held_out.inputs)[:, 0]))
    by_sign = held_out.inputs[:, input_names()[1].index("lateness")] > 0
    quality |= {
        "q_rows": len(training.inputs),
        "q_brier_score": float(np.mean((risk - held_out.targets) ** 2)),
        "brier_score_without_q": float(np.mean((by_sign - held_out.targets) ** 2)),
    }
    write_networks(folder, reward_bytes, q_bytes, {"seed": seed, **quality})
    return quality


def write_networks(folder: Path, reward: bytes, q: bytes, quality: dict[str, float]) -> None:
    report = json.dumps({key: round(value, 4) for key, value in quality.items()}, indent=1) + "\n"
    for name, content in ((REWARD_FILE, reward), (Q_FILE, q), ("quality.json", report.encode())):
        partial = folder / f".{name}.partial"
        partial.write_bytes(content)
        partial.replace(folder / name)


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
