"""How VMs' moves act on each other, which the reward network cannot see from one VM's signals.

Tiers of one application share their response time, and on full CPUs the time that one VM stops
wasting is another's throughput. The interplay network corrects a joint move's forecast for both.
"""

import numpy as np

from engine.agents.vconf.features import Columns, Forecast, squash, unsquash
from engine.agents.vconf.signals import Move, Signals
from engine.arrays import Floats, total

GAINS = np.array([1.0, 10.0])  # on response and throughput, of which a few per cent are at stake
OF_THE_DISK = ("io_ratio", "io_share_after", "host_io_ratio")


def to_outputs(log_response: Floats, log_throughput: Floats) -> Floats:
    """In the network's units, on a new last axis."""
    return squash(GAINS * np.stack([log_response, log_throughput], axis=-1))


def from_outputs(outputs: Floats) -> Floats:
    """The logs of response and throughput, on the first axis."""
    logs: Floats = np.moveaxis(unsquash(outputs) / GAINS, -1, 0)
    return logs


def interplay_columns(now: Signals, move: Move, known: Columns, alone: Forecast) -> Columns:
    """`known` holds the columns of the state and of the move, and `alone` is their forecast."""
    share, of_tiers = now.cpu_use / total(now.cpu_use), now.of_other_tiers

    def of_host(column: Floats | float) -> Floats:
        return total(share * column)

    response, throughput = np.moveaxis(to_outputs(alone.response, alone.throughput), -1, 0)
    pressure_now, pressure = (
        np.exp(-known[key] / 1.5).clip(0, 3) for key in ("spare_now", "spare")
    )
    vcpu_ratio, stretch = np.log(move.vcpus / now.vcpus), squash(alone.stretch)
    tiers_wait = of_tiers(np.nan_to_num(now.cpu_wait)) / now.cpu_use
    return {
        **{name: column for name, column in known.items() if name not in OF_THE_DISK},
        "response_alone": response,
        "throughput_alone": throughput,
        "stretch": stretch,
        "share_of_use": np.log(np.maximum(share, 0.005)),
        "other_tiers": np.minimum(of_tiers(np.ones_like(share)), 3),
        "share_of_app": now.cpu_use / (now.cpu_use + of_tiers(now.cpu_use)),
        "tiers_response": squash(of_tiers(alone.response)),
        "tiers_slowdown": squash(of_tiers(alone.response.clip(0))),
        "tiers_throughput": squash(GAINS[1] * of_tiers(alone.throughput)),
        "tiers_pressure_now": np.minimum(of_tiers(pressure_now), 4),
        "tiers_pressure": np.minimum(of_tiers(pressure), 4),
        "tiers_vcpu_ratio": of_tiers(vcpu_ratio).clip(-2, 2),
        "tiers_wait": np.minimum(np.log(tiers_wait + 0.02), 2),
        "host_response": of_host(response),
        "host_throughput": of_host(throughput),
        "host_pressure_now": of_host(pressure_now),
        "host_pressure": of_host(pressure),
        "host_vcpus": of_host(known["vcpus"]),
        "host_vcpu_ratio": of_host(vcpu_ratio),
        "host_closedness": of_host(known["closedness"]),
        "host_stretch": of_host(stretch),
        "host_wait": of_host(known["wait_over_use"]),
    }
