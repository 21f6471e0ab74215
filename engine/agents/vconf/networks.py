"""The reward and Q networks, run from ONNX."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from engine.agents.vconf.features import (
    Columns,
    Forecast,
    Outlook,
    as_rows,
    move_columns,
    q_columns,
    state_columns,
    unsquash,
)
from engine.agents.vconf.signals import Signals
from engine.arrays import Floats
from engine.errors import InputError
from engine.inference import OnnxModel

REWARD_FILE, Q_FILE = "reward.onnx", "q.onnx"
ROWS_AT_ONCE = 1024  # onnxruntime never gives back what its largest batch needed
THROUGHPUT_GAIN = 4.0  # throughput moves less than response, and would be fitted loosely

Network = Callable[[NDArray[np.float32]], Floats]


@dataclass(frozen=True, slots=True)
class Networks:
    reward: Network  # state and move -> the fields of Forecast, squashed
    q: Network  # -> the logit of the discounted share of coming intervals that miss the SLA


def run(network: Network, columns: Columns) -> Floats:
    rows = as_rows(columns)
    flat = rows.reshape(-1, rows.shape[-1])
    outputs = [network(flat[at : at + ROWS_AT_ONCE]) for at in range(0, len(flat), ROWS_AT_ONCE)]
    return np.concatenate(outputs).reshape(*rows.shape[:-1], -1)


class Forecaster:
    """The reward network for one state, corrected so that holding still changes nothing."""

    def __init__(self, network: Network, now: Signals) -> None:
        self._network, self._state = network, state_columns(now)
        self._still = self._raw(move_columns(now, now.hold))
        self.stretch = self._still.stretch

    def __call__(self, moved: Columns) -> Forecast:
        raw = self._raw(moved)
        response, throughput = (
            raw.response - self._still.response,
            raw.throughput - self._still.throughput,
        )
        return replace(raw, response=response, throughput=throughput)

    def _raw(self, moved: Columns) -> Forecast:
        outputs = unsquash(run(self._network, {**self._state, **moved}))
        response, throughput, *others = np.moveaxis(outputs, -1, 0)
        return Forecast(response, throughput / THROUGHPUT_GAIN, *others)


@cache
def input_names() -> tuple[list[str], list[str]]:
    """Of the reward network and of the Q network."""
    one = np.ones(1)
    now = Signals(*[one] * 9)
    moved = move_columns(now, now.hold)
    of_q = q_columns(now, moved, Forecast(*[one] * 5), Outlook(*[one] * 5))
    return [*state_columns(now), *moved], list(of_q)


@cache
def load_networks(folder: Path) -> Networks:
    models = [OnnxModel.load(folder / name) for name in (REWARD_FILE, Q_FILE)]
    for file, model, names in zip((REWARD_FILE, Q_FILE), models, input_names(), strict=True):
        found = model.metadata.get("inputs", "").split(",")
        if found != names:
            odd = ", ".join(sorted(set(names).symmetric_difference(found) - {""})) or "their order"
            raise InputError(
                f"{folder / file} has other inputs than this vconf gives it ({odd:.120}); "
                "rebuild it with `vconf train`"
            )
    return Networks(*models)
