"""A power model in an ONNX file: a host's counters in, its watts out."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, ValidationError

from engine.arrays import Floats
from engine.errors import InputError
from engine.inference import OnnxModel
from engine.shipped import shipped_folder

CARD_KEY = "vconf.power"
GENERIC_FILE = "power-generic.onnx"
MAX_MODEL_BYTES = 32 * 1024 * 1024
BATCH_ROWS = 64  # each row is compared with thousands of training rows; this stays in the cache


class ModelCard(BaseModel):
    version: Literal[1] = 1
    means: dict[str, float]  # of each feature in training, in the order of the model's inputs


@dataclass(frozen=True, slots=True)
class Prediction:
    watts: Floats
    idle_watts: Floats
    parts_w: Floats  # one column for each feature; the SVR's correction is in `watts` alone


class PowerModel:
    def __init__(self, content: bytes, origin: str) -> None:
        self.content = content
        self._onnx = OnnxModel(content, origin)
        try:
            self.means = ModelCard.model_validate_json(self._onnx.metadata.get(CARD_KEY, "")).means
        except ValidationError as error:
            raise InputError(
                f"{origin} is not a power model of this version; make one with `vconf power fit`"
            ) from error
        self.features = tuple(self.means)

    @classmethod
    def load(cls, path: Path) -> "PowerModel":
        try:
            with path.open("rb") as file:
                return cls(file.read(MAX_MODEL_BYTES), str(path))
        except OSError as error:
            raise InputError(f"cannot read the model {path}: {error.strerror}") from error

    @classmethod
    def generic(cls) -> "PowerModel":
        return cls.load(shipped_folder("models") / GENERIC_FILE)

    def predict(self, rows: Floats) -> Prediction:
        rows = np.clip(rows, -1e30, 1e30)  # within float32
        outputs = np.empty((len(rows), 2 + len(self.features)))
        for start in range(0, len(rows), BATCH_ROWS):
            outputs[start : start + BATCH_ROWS] = self._onnx(rows[start : start + BATCH_ROWS])
        return Prediction(outputs[:, 0], outputs[:, 1], outputs[:, 2:])


def write_model(path: Path, content: bytes) -> None:
    """A model already at `path` stays whole unless the new one is written in full."""
    partial = path.parent / f".{path.name}.{os.getpid()}"
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"cannot write the model {path}: it is not a plain file")
        try:
            partial.write_bytes(content)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write the model {path}: {error.strerror}") from error
