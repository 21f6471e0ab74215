"""The networks' inputs and outputs, by name. Training and the agent build them here alike."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from engine.agents.vconf.reading import IO_FLOOR
from engine.agents.vconf.signals import Move, Signals
from engine.agents.vconf.think_time import elasticity
from engine.arrays import Floats, total

Columns = Mapping[str, Floats | float]
Rows = NDArray[np.float32]

SURGES = (1.3, 2.5)  # loads at which the response is also predicted


@dataclass(frozen=True, slots=True)
class Forecast:
    """The reward network's outputs. All are logs of ratios."""

    response: Floats  # after the move, over now
    throughput: Floats
    small_surge: Floats  # response under the first of SURGES, over response after the move
    large_surge: Floats
    stretch: Floats  # response now, over the response with ample resources


@dataclass(frozen=True, slots=True)
class Outlook:
    """What is known of each VM's SLA and coming load. All are in logs."""

    lateness: Floats  # response over SLA
    noise: Floats  # of response, from one interval to the next
    volatility: Floats  # of load, from one interval to the next
    trend: Floats
    below_peak: Floats  # the remembered peak load over the present one


@dataclass(frozen=True, slots=True)
class Past:
    """What each VM's history hints at about its other workloads."""

    first_vcpus: Floats  # the admin's own guess
    above_trough: Floats  # log of the present load over the remembered lowest
    scenes_proven: Floats


def squash(log_ratio: Floats | float) -> Floats:
    """Keeps overloads from drowning the small differences that most decisions turn on."""
    return np.asarray(np.arcsinh(np.divide(log_ratio, 0.7)))


def unsquash(squashed: Floats) -> Floats:
    return 0.7 * np.sinh(np.clip(squashed, -4, 4))


def _log(value: Floats | float, low: float = -7, high: float = 7) -> Floats:
    return np.minimum(np.log(np.maximum(value, np.exp(low))), high)


def state_columns(now: Signals) -> Columns:
    hold, probed = now.hold, now.probed
    in_flight = np.where(probed, now.throughput * now.response_s, 1.0)
    wait = np.nan_to_num(now.cpu_wait)
    closedness, doubt = elasticity(now.think_chances, np.where(probed, now.response_s, 0.05))
    return {
        "probed": probed,
        "closedness": np.maximum(closedness, -9),
        "closedness_doubt": doubt,
        "wait_known": np.isfinite(now.cpu_wait) * 1.0,
        "cpus": _log(now.cpus),
        "use": _log(now.cpu_use, -4),
        "runnable": np.minimum((now.cpu_use + wait) / now.vcpus, 1.2),
        "wait_over_use": _log(wait / now.cpu_use + 0.02, high=2),
        "cpu_share_of_response": probed * _log(now.cpu_use / in_flight, high=0.5),
        "in_flight": _log(in_flight, -4, 9),
        "ios_per_cpu_second": _log((now.ios + IO_FLOOR) * now.requests_per_s / now.cpu_use, -2, 11),
        "share_of_host_io": now.host_io_share,
        "own_io_latency": _log(1000 * now.own_io_latency_s),
        "host_io_latency": _log(1000 * now.io_latency_s),
        "io_congestion": _log(now.io_latency_s / now.best_io_latency_s, 0, 4),
        "io_share_of_response": _log(now.io_share, high=1),
        "host_busy": np.minimum(now.host_use, 1.1),
        **{f"{name}_now": column for name, column in _cpu_columns(now, hold).items()},
    }


def move_columns(now: Signals, move: Move) -> Columns:
    hold = now.hold
    return {
        **_cpu_columns(now, move),
        "vcpu_ratio": np.log(move.vcpus / hold.vcpus),
        "capacity_ratio": _log(_capacity(move) / _capacity(hold), -3, 3),
        "lightness_change": np.clip(move.lightness - hold.lightness, -3, 3),
        "overcommit_ratio": np.log(move.overcommit / hold.overcommit),
        "io_ratio": squash(move.log_io),
        "io_share_after": np.clip(_log(now.io_share, high=1) + move.log_io, -7, 5),
        "host_io_ratio": squash(move.log_host_io),
    }


def q_columns(now: Signals, known: Columns, forecast: Forecast, outlook: Outlook) -> Columns:
    """`known` holds the columns of the state and of the move."""
    lateness = outlook.lateness + forecast.response
    carried = ("busy", "spare", "host_demand", "io_ratio", "host_io_ratio", "capacity_ratio")
    return {
        "lateness": squash(lateness),
        "lateness_in_small_surge": squash(lateness + forecast.small_surge),
        "lateness_in_large_surge": squash(lateness + forecast.large_surge),
        "predicted_change": squash(forecast.response),
        "size_of_change": np.abs(squash(forecast.response)),
        "busy_now": np.minimum(now.cpu_use / _capacity(now.hold), 1.1),
        "io_share_of_sla": np.clip(known["io_share_after"] + outlook.lateness, -5, 3),
        "noise": _log(outlook.noise, -4.6, -1),
        "volatility": _log(outlook.volatility, -4.6, -0.5),
        "trend": np.clip(outlook.trend, -0.2, 0.2),
        "below_peak": np.clip(outlook.below_peak, 0, 2),
        **{name: known[name] for name in carried},
    }


def cpu_q_columns(
    now: Signals, move: Move, known: Columns, forecast: Forecast, outlook: Outlook, past: Past
) -> Columns:
    peak_use = now.cpu_use * np.exp(outlook.below_peak)
    of_state = ("probed", "closedness", "cpus", "use", "cpu_share_of_response", "host_busy")
    of_wait = ("wait_known", "wait_over_use")
    of_change = ("vcpu_ratio", "overcommit_ratio", "lightness_change")
    of_size = ("vcpus", "vcpu_busy", "share_per_vcpu", "lightness", "overcommit")
    return {
        **q_columns(now, known, forecast, outlook),
        **{name: known[name] for name in (*of_state, *of_wait, *of_size, *of_change)},
        "sla_over_best": np.clip(forecast.stretch - outlook.lateness, -1, 5),
        "vcpus_over_first": _log(move.vcpus / past.first_vcpus, -2.5, 2.5),
        "use_over_first": _log(now.cpu_use / past.first_vcpus, -4, 2),
        "vcpu_busy_at_peak": np.minimum(peak_use / move.vcpus, 3),
        "share_busy_at_peak": np.minimum(peak_use / move.share, 3),
        "host_busy_at_peaks": np.minimum(total(peak_use) / now.cpus, 2),
        "share_of_host": _log(now.cpu_use / now.cpus, -5, 0),
        "vms": np.log(min(now.vcpus.shape[-1], 12)),
        "above_trough": np.minimum(past.above_trough, 2),
        "scenes_proven": np.minimum(past.scenes_proven, 3),
    }


def as_rows(columns: Columns) -> Rows:
    """The columns broadcast together, on a new last axis."""
    shape = np.broadcast_shapes(*{np.shape(column) for column in columns.values()})
    rows = np.empty((len(columns), *shape), np.float32)
    for row, column in zip(rows, columns.values(), strict=True):
        row[...] = column
    return np.moveaxis(rows, 0, -1)


def _capacity(move: Move) -> Floats:
    return np.minimum(move.vcpus, move.share)


def _cpu_columns(now: Signals, move: Move) -> Columns:
    busy = now.cpu_use / _capacity(move)
    return {
        "vcpus": np.log(move.vcpus),
        "vcpu_busy": np.minimum(now.cpu_use / move.vcpus, 2),
        "busy": np.minimum(busy, 2),
        "spare": np.arcsinh(20 * (1 - np.minimum(busy, 2))),
        "share_per_vcpu": _log(move.share / move.vcpus, -3, 1.5),
        "lightness": np.clip(move.lightness, -3, 3),
        "host_demand": np.minimum(move.host_busy, 1.6),
        "overcommit": _log(move.overcommit, -1, 2.5),
    }
