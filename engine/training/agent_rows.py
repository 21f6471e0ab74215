"""Training rows for the default agent's networks, from random moves."""

from dataclasses import dataclass, fields, replace

import numpy as np
from numpy.typing import NDArray

from engine.agents.vconf.features import (
    SURGES,
    Outlook,
    Rows,
    as_rows,
    move_columns,
    q_columns,
    squash,
    state_columns,
)
from engine.agents.vconf.interplay import interplay_columns, to_outputs
from engine.agents.vconf.networks import THROUGHPUT_GAIN, Forecaster, Network
from engine.agents.vconf.signals import Move, Signals
from engine.arrays import Floats, total
from engine.simulator.generator import log_uniform
from engine.training.experience import Batch, Rng, Setting

DISCOUNT = 0.3  # for each interval: the agent can move again soon
# For each interval, that the workload changes abruptly. It is set above the true rate, since a VM
# that is caught out stays late for some intervals more.
JUMP_CHANCE = 0.2
PEAK_HOST_USE = 0.9
BYSTANDER_SHARE = 0.3  # of the VMs that only feel their neighbours' moves


@dataclass(frozen=True, slots=True)
class Examples:
    inputs: Rows
    targets: Rows

    @classmethod
    def joined(cls, parts: list["Examples"]) -> "Examples":
        inputs, targets = zip(*((part.inputs, part.targets) for part in parts), strict=True)
        return cls(np.concatenate(inputs), np.concatenate(targets))


def reward_examples(rng: Rng, batch: Batch) -> Examples:
    now, before, after = batch.signals, batch.before, batch.outcome()
    # A surge comes to a third of the VMs at a time.
    chosen = _chosen(rng, batch)
    groups = rng.integers(0, 3, chosen.shape)
    surges = []
    for factor in SURGES:
        response_s = np.empty(chosen.shape)
        for group in range(3):
            surging = groups == group
            response_s[surging] = batch.outcome(np.where(surging, factor, 1)).response_s[surging]
        surges.append(response_s / after.response_s)
    ample_s = batch.load.fixed_s + batch.load.cpu_s * (1 + 0.1 * now.ios)
    ratios = [
        after.response_s / before.response_s,
        (after.throughput / before.throughput) ** THROUGHPUT_GAIN,
        *surges,
        before.response_s / ample_s,
    ]
    inputs = as_rows({**state_columns(now), **move_columns(now, batch.move)})
    targets = squash(np.log(np.stack(ratios, axis=-1))).astype(np.float32)
    return Examples(inputs[chosen], targets[chosen])


def interplay_examples(batch: Batch, reward_network: Network) -> Examples:
    """What the reward network misses of a joint move."""
    now, before, after = batch.signals, batch.before, batch.outcome()
    forecaster = Forecaster(reward_network, now)
    known = forecaster.known(batch.move)
    alone = forecaster(known)
    inputs = as_rows(interplay_columns(now, batch.move, known, alone))
    ratios = after.response_s / before.response_s, after.throughput / before.throughput
    missed = to_outputs(*np.log(ratios)) - to_outputs(alone.response, alone.throughput)
    return Examples(np.concatenate(inputs), np.concatenate(missed, dtype=np.float32))


def q_examples(rng: Rng, batch: Batch, reward_network: Network) -> Examples:
    """Is the VM late in an interval drawn from the discounted future, if it makes the move?

    The mean of that is the move's discounted cost: a Monte Carlo form of the paper's Algorithm 2.
    """
    now, shape = batch.signals, batch.changed.shape
    unmoved = rng.random((shape[0], 1)) < 0.15
    batch = _held_where(batch, unmoved)
    forecaster = Forecaster(reward_network, now)
    known = forecaster.known(batch.move)
    forecast = forecaster(known)
    lateness = rng.normal(-0.45, 0.75, shape) - forecast.response
    sla_s = now.response_s / np.exp(lateness)

    volatility = log_uniform(rng, 0.01, 0.35, shape)
    trend = volatility * rng.normal(0, 0.4, shape)
    below_peak = np.abs(rng.normal(0, 1, shape)) * (
        2 * volatility + 0.8 * (rng.random(shape) < 0.4)
    )
    intervals = rng.geometric(1 - DISCOUNT, shape)
    wander = volatility * intervals**0.3 * 0.8 * rng.standard_t(4, shape)
    log_load = wander + trend * intervals * rng.uniform(-0.3, 0.9, shape)
    # Load seldom drifts far past its remembered peak.
    log_load -= 0.4 * np.maximum(log_load - below_peak, 0)
    jump = np.where(rng.random(shape) < 0.5, below_peak, rng.normal(0, 0.8, shape))
    log_load += jump * (rng.random(shape) < 1 - (1 - JUMP_CHANCE) ** intervals)
    # Neighbours are judged by their own rows: here most of them keep their load.
    watched = rng.random(shape) < 0.5
    load = _taking_turns(np.exp(log_load.clip(-2, 2) * np.where(watched, 1, 0.3)), now)
    future_s = batch.outcome(load).response_s
    late = future_s * np.exp(batch.noise * rng.standard_normal(shape)) > sla_s

    outlook = Outlook(lateness, batch.noise, volatility, trend, below_peak)
    chosen = _chosen(rng, batch) & watched & (now.probed > 0)
    inputs = as_rows(q_columns(now, known, forecast, outlook))
    return Examples(inputs[chosen], late[chosen].astype(np.float32))


def _taking_turns(load: Floats, now: Signals) -> Floats:
    """Neighbours ease off when a surge would overfill the host, since no sizes could serve that."""
    wanted, calm = total(load * now.cpu_use), total(np.minimum(load, 1) * now.cpu_use)
    most = np.maximum(PEAK_HOST_USE * now.cpus, 1.03 * total(now.cpu_use))
    eased = np.clip((wanted - most) / calm, 0, 0.6)
    return np.where(load > 1.25, load, load * (1 - eased))


def _chosen(rng: Rng, batch: Batch) -> NDArray[np.bool_]:
    return (batch.changed > 0) | (rng.random(batch.changed.shape) < BYSTANDER_SHARE)


def _held_where(batch: Batch, unmoved: NDArray[np.bool_]) -> Batch:
    def pick(still: object, moving: Setting | Move) -> dict[str, Floats]:
        names = [each.name for each in fields(moving)]
        return {key: np.where(unmoved, getattr(still, key), getattr(moving, key)) for key in names}

    now = batch.signals
    after, move = pick(now, batch.after), pick(now.hold, batch.move)
    return replace(batch, after=replace(batch.after, **after), move=replace(batch.move, **move))
