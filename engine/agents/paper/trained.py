"""What `vconf paper train` writes: a card, two networks for each workload, and the classifier."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Self

import numpy as np
import onnx
from pydantic import BaseModel, Field, FiniteFloat, ValidationError, model_validator

from engine.agents.paper.network import Network
from engine.agents.paper.problem import Problem
from engine.agents.paper.settings import SlaForm
from engine.agents.paper.workloads import METRICS_PER_VM
from engine.errors import InputError
from engine.inference import OnnxModel
from engine.profile import Profile
from engine.shipped import shipped_folder

CARD_FILE = "card.json"
CLASSIFIER_FILE = "workloads.onnx"
REWARD_FILE = "reward-{}.onnx"
Q_FILE = "q-{}.onnx"


class Card(BaseModel):
    version: Literal[1] = 1
    problem: Problem
    sla: SlaForm
    workloads: list[str] = Field(min_length=1)
    mean_metrics: list[FiniteFloat]  # stand in for unknown ones
    visited_rewards: list[list[FiniteFloat]]  # by workload and listed state, if all were visited
    seed: int
    sample_counts: list[int]
    reward_errors: list[float]  # mean absolute, on held-out samples
    classifier_accuracy: float

    @model_validator(mode="after")
    def _fits(self) -> Self:
        states = self.problem.listed_states
        whole = [0 if states is None else len(states)] * len(self.workloads)
        visits_fit = [len(each) for each in self.visited_rewards] in ([], whole)
        if not visits_fit or len(self.mean_metrics) != METRICS_PER_VM * len(self.problem.vms):
            raise ValueError("its lists do not fit its problem")
        return self

    def stamp(self, file_name: str) -> dict[str, str]:
        """Each network's metadata, so that files of two trainings are never mixed."""
        return {file_name: hashlib.sha256(self.model_dump_json().encode()).hexdigest()}


class Trained:
    def __init__(self, folder: Path) -> None:
        self.card = card = _read_card(folder)
        indices = range(len(card.workloads))
        self.reward_networks = [self._network(folder / REWARD_FILE.format(i)) for i in indices]
        self.q_networks = [self._network(folder / Q_FILE.format(i)) for i in indices]
        self._classifier = _load(folder / CLASSIFIER_FILE, card)

    def identify_workload(self, metrics: Sequence[float | None]) -> int:
        row = np.array(metrics, dtype=float)
        row = np.where(np.isnan(row), self.card.mean_metrics, row)
        return int(self._classifier(row[None]).argmax())

    def _network(self, path: Path) -> Network:
        """The weights are taken out, since online learning goes on changing them."""
        _load(path, self.card)
        graph = onnx.load(path, load_external_data=False).graph
        constants = {each.name: onnx.numpy_helper.to_array(each) for each in graph.initializer}
        layers = [node for node in graph.node if node.op_type in ("MatMul", "Add")]
        return Network.from_arrays(self.card.problem, [constants[node.input[1]] for node in layers])


def trained_for(profile: Profile) -> Trained | None:
    """The profile's own networks, or else shipped ones for a simulated host with the same VMs."""
    if profile.paper.models:
        return Trained(profile.paper.models)
    if profile.simulation and profile.host.kind in (None, "simulated"):
        for folder in sorted(shipped_folder("models").glob("paper-*/")):
            if set(_read_card(folder).problem.vms) == profile.simulation.vm.keys():
                return Trained(folder)
    return None


def _load(path: Path, card: Card) -> OnnxModel:
    model = OnnxModel.load(path)
    if model.metadata != card.stamp(path.name):
        raise InputError(f"{path} does not belong with {CARD_FILE}; run `vconf paper train` again")
    return model


def _read_card(folder: Path) -> Card:
    path = folder / CARD_FILE
    try:
        return Card.model_validate_json(path.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except ValidationError as error:
        raise InputError(f"{path} is damaged; run `vconf paper train` again") from error
