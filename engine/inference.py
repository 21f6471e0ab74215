"""Runs ONNX models. The only module that imports onnxruntime."""

import os

# The Linux wheel otherwise writes a device id under ~/.cache and reports usage.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from engine.arrays import Floats
from engine.errors import InputError


class OnnxModel:
    """A model with one float32 input of shape (rows, features)."""

    def __init__(self, content: bytes, origin: str) -> None:
        options = onnxruntime.SessionOptions()
        # The default pool spins: 40 ms of CPU for 1.6 ms of work.
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 4
        try:
            self._session = onnxruntime.InferenceSession(
                content, options, providers=["CPUExecutionProvider"]
            )
            self._input_name = self._session.get_inputs()[0].name
        except Exception as error:  # onnxruntime's errors share no base class
            raise InputError(
                f"{origin} is not a whole ONNX model; copy or train it again"
            ) from error
        self.metadata: Mapping[str, str] = self._session.get_modelmeta().custom_metadata_map

    @classmethod
    def load(cls, path: Path) -> "OnnxModel":
        try:
            return cls(path.read_bytes(), str(path))
        except OSError as error:
            raise InputError(f"cannot read the model {path}: {error.strerror}") from error

    def __call__(self, rows: NDArray[np.floating]) -> Floats:
        """The first output, with one row for each input row."""
        output = self._session.run(None, {self._input_name: rows.astype(np.float32, copy=False)})[0]
        return np.asarray(output, dtype=np.float64).reshape(len(rows), -1)
