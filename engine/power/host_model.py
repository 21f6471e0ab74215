"""Chooses the model that speaks for a host, and says what its figures rest on."""

import hashlib
import math
from enum import StrEnum

import numpy as np
from pydantic import BaseModel, ConfigDict

from engine.errors import InputError
from engine.power.alignment import Measurement
from engine.power.calibration import (
    GUESS_DOUBT,
    SETTLED_READINGS,
    STATED_DOUBT,
    CalibratedModel,
    CalibrationState,
    starting_state,
)
from engine.power.features import CPU_COLUMN, FEATURE_NAMES, FEATURES
from engine.power.model import PowerModel
from engine.power.settings import PowerSettings

IDLE_W_PER_ROOT_CPU = 27.0  # 76 W with 8 CPUs, 132 W with 24, 305 W with 128
PEAK_OVER_IDLE = 2.0


class Source(StrEnum):
    GUESSED = "generic model, watts guessed from the CPU count"
    STATED = "generic model, scaled by the profile"
    FILE = "the profile's model"
    RETRAINED = "SVR trained on this host"


class SavedModel(BaseModel):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    setup: str  # a digest of what the calibration depends on
    retrained: bytes | None
    calibration: CalibrationState


def load_start_model(settings: PowerSettings) -> PowerModel:
    if settings.model is None:
        return PowerModel.generic()
    model = PowerModel.load(settings.model)
    if unknown := [name for name in model.features if name not in FEATURE_NAMES]:
        raise InputError(
            f"{settings.model} needs {', '.join(unknown)}, which vconf does not measure; "
            f"fit it to columns among {', '.join(FEATURE_NAMES)}"
        )
    return model


def usual_per_cpu(model: PowerModel) -> dict[str, float]:
    """The hardware counters' rates for 1% of CPU use, in the model's training data."""
    cpu = model.means.get(FEATURE_NAMES[CPU_COLUMN])
    hardware = [each.name for each in FEATURES if each.hardware and each.name in model.means]
    return {name: model.means[name] / cpu for name in hardware} if cpu else {}


def as_fitted(model: PowerModel, cpus: int) -> CalibratedModel:
    """A model that was fitted to this host, taken at its word until the meter disagrees."""
    idle_w = float(model.predict(np.zeros((1, len(model.features)))).idle_watts[0])
    usual_w = float(model.predict(np.array([list(model.means.values())])).watts[0])
    return CalibratedModel(model, cpus, starting_state(idle_w, 1.0, usual_w / 2, STATED_DOUBT))


class HostModel:
    def __init__(
        self, settings: PowerSettings, start: PowerModel, cpus: int, saved: SavedModel | None
    ) -> None:
        self.cpus = cpus
        self._start = start
        setup = (settings.idle_watts, settings.peak_watts, settings.meter, cpus)
        self._setup = hashlib.sha256(repr(setup).encode() + start.content).hexdigest()
        self._guess_w = IDLE_W_PER_ROOT_CPU * math.sqrt(max(cpus, 1))
        idle_w, peak_w = settings.idle_watts, settings.peak_watts
        if settings.model:
            self._source, self.current = Source.FILE, as_fitted(start, cpus)
        elif stated_w := idle_w or (peak_w and peak_w / PEAK_OVER_IDLE):
            doubt = STATED_DOUBT if idle_w else GUESS_DOUBT
            self._source, self.current = Source.STATED, self._generic(stated_w, peak_w, doubt)
        else:
            self._source, self.current = Source.GUESSED, self._generic(self._guess_w)
        if saved and saved.setup == self._setup:
            if saved.retrained:
                self.adopt(saved.retrained, saved.calibration)
            else:
                self.current = CalibratedModel(start, cpus, saved.calibration)

    @property
    def calibrated(self) -> bool:
        return self._source is Source.FILE or self.current.readings >= SETTLED_READINGS

    @property
    def label(self) -> str:
        if not self.calibrated:
            return f"uncalibrated {self._source}"
        generic = self._source in (Source.GUESSED, Source.STATED)
        return "generic model fitted to the meter" if generic else self._source

    def learn(self, measurement: Measurement) -> float:
        if self._source is Source.GUESSED and not self.current.readings:
            # The guess may be out several times over, on a laptop or with RAPL.
            ratio = measurement.watts / self.current.power(measurement.totals).watts
            self.current = self._generic(self._guess_w * ratio)
        return self.current.learn(measurement.totals, measurement.watts, measurement.span_s)

    def adopt(self, content: bytes, calibration: CalibrationState) -> None:
        model = PowerModel(content, "the retrained power model")
        self.current = CalibratedModel(model, self.cpus, calibration)
        self._source = Source.RETRAINED

    def saved(self) -> SavedModel:
        retrained = self.current.model.content if self._source is Source.RETRAINED else None
        return SavedModel(setup=self._setup, retrained=retrained, calibration=self.current.state())

    def _generic(
        self, idle_w: float, peak_w: float | None = None, doubt: float = GUESS_DOUBT
    ) -> CalibratedModel:
        range_w = (peak_w or PEAK_OVER_IDLE * idle_w) - idle_w
        full = self._start.predict(np.array([[100.0, 0.0, 0.0]]))
        scale = range_w / float(full.watts[0] - full.idle_watts[0])
        return CalibratedModel(
            self._start, self.cpus, starting_state(idle_w, scale, range_w, doubt)
        )
