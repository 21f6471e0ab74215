"""Trains the paper's networks from samples, and writes them as ONNX."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPRegressor

from engine.agents.paper.model_based import Model, update_q
from engine.agents.paper.network import HIDDEN, Network, scaled
from engine.agents.paper.problem import Levels, Mask, Problem
from engine.agents.paper.settings import PaperSettings
from engine.agents.paper.trained import CARD_FILE, CLASSIFIER_FILE, Q_FILE, REWARD_FILE, Card
from engine.agents.paper.traversal import Sample
from engine.arrays import Floats
from engine.errors import InputError
from engine.folders import prepare_folder
from engine.training.export import mlp_to_onnx

FEWEST_SAMPLES = 20
HELD_OUT_BLOCK, HELD_OUT_EVERY = 20, 10  # samples taken together are alike: hold out whole runs
FIT_ITERATIONS, GUESS_ITERATIONS = 1500, 700
CANDIDATE_CELLS = 2_000_000  # unvisited states times their parameters
SWEEP_ACTIONS = 2000


def train_networks(
    problem: Problem,
    samples: Sequence[Sample],
    settings: PaperSettings,
    sweeps: int,
    seed: int,
    folder: Path,
) -> Card:
    rng = np.random.default_rng(seed)
    workloads = list(dict.fromkeys(sample.workload for sample in samples))
    labels = np.array([workloads.index(sample.workload) for sample in samples], dtype=int)
    counts = np.bincount(labels, minlength=1)
    if not problem.parameters:
        raise InputError("no VM in these samples has a size that can change")
    if counts.min() < FEWEST_SAMPLES:
        raise InputError(f"each workload needs {FEWEST_SAMPLES} samples; one has {counts.min()}")
    prepare_folder(folder)
    states = np.array([sample.state for sample in samples])
    soft = settings.sla == "soft"
    rewards = np.array([each.soft_reward if soft else each.strict_reward for each in samples])
    held_out = _held_out(labels)

    files: dict[str, MLPRegressor] = {}
    errors, visits = [], []
    for index in range(len(workloads)):
        own = labels == index
        fitted, tested = own & ~held_out, own & held_out
        reward = _fit_reward(problem, states[fitted], rewards[fitted], rng)
        errors.append(round(float(np.abs(reward(states[tested]) - rewards[tested]).mean()), 4))
        q = _fit_q(reward, problem, settings, sweeps, rng)
        files |= {REWARD_FILE.format(index): _as_mlp(reward), Q_FILE.format(index): _as_mlp(q)}
        visits.append(_mean_rewards(problem, states[own], rewards[own]))

    metrics = np.ma.masked_invalid(np.array([sample.metrics for sample in samples], dtype=float))
    means = metrics.mean(axis=0).filled(0).round(4)
    rows = metrics.filled(means)
    one_hot = np.eye(len(workloads))[labels[~held_out]].squeeze()
    classifier = files[CLASSIFIER_FILE] = _fit(rows[~held_out], one_hot, None, (12,), 150, rng)
    guesses = classifier.predict(rows[held_out]).reshape(held_out.sum(), -1).argmax(axis=1)
    card = Card(
        problem=problem,
        sla=settings.sla,
        workloads=workloads,
        mean_metrics=means.tolist(),
        visited_rewards=visits if all(visits) else [],
        seed=seed,
        sample_counts=counts.tolist(),
        reward_errors=errors,
        classifier_accuracy=round(float(np.mean(guesses == labels[held_out])), 4),
    )
    for name, network in files.items():
        (folder / name).write_bytes(mlp_to_onnx(network, card.stamp(name)))
    (folder / CARD_FILE).write_text(card.model_dump_json() + "\n", encoding="utf-8")
    return card


def _held_out(labels: Levels) -> Mask:
    """A tenth of each workload's samples."""
    held_out = np.zeros(len(labels), dtype=bool)
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)
        block = min(HELD_OUT_BLOCK, len(rows) // HELD_OUT_EVERY)
        held_out[rows] = np.arange(len(rows)) // block % HELD_OUT_EVERY == HELD_OUT_EVERY // 2
    return held_out


def _fit(
    rows: Floats,
    targets: Floats,
    weights: Floats | None,
    hidden: Sequence[int],
    iterations: int,
    rng: np.random.Generator,
) -> MLPRegressor:
    """Trains with tanh, which converges much faster, and returns the same function in sigmoids."""
    mlp = MLPRegressor(
        hidden_layer_sizes=hidden,
        activation="tanh",
        solver="lbfgs",
        alpha=0.02,
        max_iter=iterations,
        tol=1e-7,
        random_state=int(rng.integers(2**32)),
    )
    mean, spread = rows.mean(axis=0), 2 * np.maximum(rows.std(axis=0), 0.1)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        mlp.fit((rows - mean) / spread, targets, sample_weight=weights)
    coefs, intercepts = mlp.coefs_, mlp.intercepts_
    coefs[0] /= spread[:, None]
    intercepts[0] -= mean @ coefs[0]
    for layer in range(len(hidden)):  # tanh(x) = 2 sigmoid(2x) - 1
        intercepts[layer + 1] -= coefs[layer + 1].sum(axis=0)
        for part in (coefs[layer], intercepts[layer], coefs[layer + 1]):
            part *= 2
    return mlp.set_params(activation="logistic")


def _fit_reward(
    problem: Problem, states: Levels, rewards: Floats, rng: np.random.Generator
) -> Network:
    """The agent heads for wherever the network overestimates.

    So unvisited states that look good are labelled with the lowest of several networks' guesses.
    """

    def fit(states: Levels, rewards: Floats, iterations: int) -> Network:
        # Errors matter most among the good configurations.
        weights = 0.5 + 3 * (np.maximum(rewards, 0) / max(rewards.max(), 1e-6)) ** 2
        mlp = _fit(scaled(problem, states).astype(float), rewards, weights, HIDDEN, iterations, rng)
        arrays = [each for layer in zip(mlp.coefs_, mlp.intercepts_, strict=True) for each in layer]
        return Network.from_arrays(problem, arrays)

    unvisited = problem.random_states(CANDIDATE_CELLS // max(states.shape[1], 10), rng)
    visited = set(map(bytes, states))
    unvisited = np.unique(unvisited[[bytes(each) not in visited for each in unvisited]], axis=0)
    if len(unvisited):
        guesses = np.array([fit(states, rewards, GUESS_ITERATIONS)(unvisited) for _ in range(4)])
        chosen = np.argsort(-guesses.max(axis=0))[: len(states)]
        states = np.concatenate([states, unvisited[chosen]])
        rewards = np.append(rewards, np.minimum(guesses.min(axis=0)[chosen], rewards.max()))
    return fit(states, rewards, FIT_ITERATIONS)


def _fit_q(
    reward: Network,
    problem: Problem,
    settings: PaperSettings,
    sweeps: int,
    rng: np.random.Generator,
) -> Network:
    """Algorithm 2, from the reward network: holding still for ever is worth the reward."""
    model = Model(reward, reward.copy())
    starts = problem.random_states(5000, rng)
    walks = max(SWEEP_ACTIONS // problem.action_count, 8)
    update_q(
        model, problem, settings, starts, walks, np.geomspace(1e-2, 1e-4, sweeps).tolist(), 0, rng
    )
    return model.q


def _mean_rewards(problem: Problem, states: Levels, rewards: Floats) -> list[float]:
    """For each listed state; empty unless all of them were visited."""
    listed = () if problem.listed_states is None else problem.listed_states
    visits = [rewards[(states == state).all(axis=1)] for state in listed]
    return [round(float(each.mean()), 4) for each in visits] if all(map(len, visits)) else []


def _as_mlp(network: Network) -> MLPRegressor:
    mlp = MLPRegressor(hidden_layer_sizes=HIDDEN, activation="logistic")
    mlp.coefs_, mlp.intercepts_ = map(list, zip(*network.layers, strict=True))
    mlp.n_layers_, mlp.n_outputs_, mlp.out_activation_ = len(HIDDEN) + 2, 1, "identity"
    return mlp
