"""The reward, interplay and Q networks, run from ONNX."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np

from engine.agents.vconf.features import (
    Columns,
    Forecast,
    Outlook,
    Past,
    Rows,
    as_rows,
    cpu_q_columns,
    move_columns,
    q_columns,
    state_columns,
    unsquash,
)
from engine.agents.vconf.interplay import from_outputs, interplay_columns, to_outputs
from engine.agents.vconf.memory_features import memory_input_names
from engine.agents.vconf.signals import Move, Signals
from engine.arrays import Floats
from engine.errors import InputError
from engine.inference import OnnxModel
from engine.shipped import shipped_folder

FILES = ("reward.onnx", "q.onnx", "q-cpu.onnx", "q-memory.onnx", "interplay.onnx")
REWARD_FILE, Q_FILE, CPU_Q_FILE, MEMORY_Q_FILE, INTERPLAY_FILE = FILES
LEAST_CHANCE = 0.025
ROWS_AT_ONCE = 1024  # onnxruntime never gives back what its largest batch needed
THROUGHPUT_GAIN = 4.0  # throughput moves less than response, and would be fitted loosely

Network = Callable[[Rows], Floats]


@dataclass(frozen=True, slots=True)
class Networks:
    reward: Network  # state and move -> the fields of Forecast, squashed
    q: Network  # -> the logit of the discounted share of coming intervals that miss the SLA
    # These two give logits of being late: under the present workload, and under another.
    cpu_q: Network
    memory_q: Network
    interplay: Network  # -> what the VMs' moves add to each other's response and throughput


def run(network: Network, columns: Columns) -> Floats:
    rows = as_rows(columns)
    flat = rows.reshape(-1, rows.shape[-1])
    outputs = [network(flat[at : at + ROWS_AT_ONCE]) for at in range(0, len(flat), ROWS_AT_ONCE)]
    return np.concatenate(outputs).reshape(*rows.shape[:-1], -1)


class Forecaster:
    """The reward network for one state, corrected so that holding still changes nothing."""

    def __init__(self, network: Network, now: Signals) -> None:
        self._network, self._now, self._state = network, now, state_columns(now)
        self._still = self._raw(self.known(now.hold))
        self.stretch = self._still.stretch

    def known(self, move: Move) -> Columns:
        """The columns of the state and of the move."""
        return {**self._state, **move_columns(self._now, move)}

    def __call__(self, known: Columns) -> Forecast:
        raw = self._raw(known)
        response, throughput = (
            raw.response - self._still.response,
            raw.throughput - self._still.throughput,
        )
        return replace(raw, response=response, throughput=throughput)

    def _raw(self, known: Columns) -> Forecast:
        outputs = unsquash(run(self._network, known))
        response, throughput, *others = np.moveaxis(outputs, -1, 0)
        return Forecast(response, throughput / THROUGHPUT_GAIN, *others)


def no_opinion(rows: Rows) -> Floats:
    """Stands in for a network of two outputs that is not trained yet, or is left out."""
    return np.zeros((len(rows), 2))


def with_interplay(
    network: Network, now: Signals, moves: Move, known: Columns, alone: Forecast
) -> Forecast:
    """The first of the joint `moves` keeps the CPU sizes: its forecast is the disk's part."""
    of_disk = alone.response[0], alone.throughput[0]
    response, throughput = alone.response - of_disk[0], alone.throughput - of_disk[1]
    of_cpus = replace(alone, response=response, throughput=throughput)
    added = run(network, interplay_columns(now, moves, known, of_cpus))
    response, throughput = from_outputs(to_outputs(response, throughput) + added - added[0])
    return replace(alone, response=of_disk[0] + response, throughput=of_disk[1] + throughput)


def log_chance_on_time(logit_of_late: Floats) -> Floats:
    """No size is ever wholly lost, since the agent can move again."""
    chance: Floats = 1 / (1 + np.exp(np.minimum(logit_of_late, 30)))
    return np.log(LEAST_CHANCE + chance)


@cache
def input_names() -> dict[str, list[str]]:
    """For each of FILES."""
    one = np.ones(1)
    now, forecast, outlook = Signals(*[one] * 9), Forecast(*[one] * 5), Outlook(*[one] * 5)
    known = {**state_columns(now), **move_columns(now, now.hold)}
    past = Past(*[one] * 3)
    return {
        REWARD_FILE: list(known),
        Q_FILE: list(q_columns(now, known, forecast, outlook)),
        CPU_Q_FILE: list(cpu_q_columns(now, now.hold, known, forecast, outlook, past)),
        MEMORY_Q_FILE: memory_input_names(),
        INTERPLAY_FILE: list(interplay_columns(now, now.hold, known, forecast)),
    }


def network_path(folder: Path, file: str) -> Path:
    """A folder need hold only the first two of FILES."""
    own = folder / file
    return own if file in FILES[:2] or own.exists() else shipped_folder("models") / file


@cache
def load_networks(folder: Path) -> Networks:
    models = []
    for file, names in input_names().items():
        path = network_path(folder, file)
        models.append(OnnxModel.load(path))
        found = models[-1].metadata.get("inputs", "").split(",")
        if found != names:
            odd = ", ".join(sorted(set(names).symmetric_difference(found) - {""})) or "their order"
            raise InputError(
                f"{path} has other inputs than this vconf gives it ({odd:.120}); "
                "rebuild it with `vconf train`"
            )
    return Networks(*models)
