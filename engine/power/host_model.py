"""Chooses the model that speaks for a host, and says what its figures rest on."""

import hashlib
import math
from collections.abc import Sequence
from enum import StrEnum

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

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
from engine.power.features import CPU_COLUMN, FEATURE_NAMES, FEATURES, VM_SLOTS
from engine.power.model import PowerModel
from engine.power.settings import PowerSettings

IDLE_W_PER_ROOT_CPU = 27.0  # 76 W with 8 CPUs, 132 W with 24, 305 W with 128
PEAK_OVER_IDLE = 2.0
# A host that never rests does not show how steeply its curve starts. Calibration starts midway
# between the generic curve and a line, so that VMs are not charged for a rise that nobody saw.
STRAIGHT_SHARE = 0.5
# A retrained SVR is given up once it falls this far behind: 2 points of error for 5 minutes.
MAX_ARREARS = 2.0 * 300


class Source(StrEnum):
    GUESSED = "generic model, watts guessed from the CPU count"
    STATED = "generic model, scaled by the profile"
    FILE = "the profile's model"


class Retrained(BaseModel):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    model: bytes
    calibration: CalibrationState


class SavedModel(BaseModel):
    setup: str  # a digest of what the calibration depends on
    retrained: Retrained | None
    slots: list[str | None] = Field(min_length=VM_SLOTS, max_length=VM_SLOTS)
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
        self.slots: list[str | None] = [None] * VM_SLOTS  # the VMs whose own CPU cost is learned
        self._settings = settings
        self._retrained: CalibratedModel | None = None
        self._arrears = 0.0
        if settings.model:
            self._source, self._base = Source.FILE, as_fitted(start, cpus)
        else:
            stated = settings.idle_watts or settings.peak_watts
            self._source = Source.STATED if stated else Source.GUESSED
            self._base = self._generic(guess_factor=1.0, straight=0.0)
        if saved and saved.setup == self._setup:
            self.slots = saved.slots
            self._base = CalibratedModel(start, cpus, saved.calibration)
            if saved.retrained:
                self.adopt(saved.retrained)

    @property
    def current(self) -> CalibratedModel:
        return self._retrained or self._base

    @property
    def calibrated(self) -> bool:
        return self._source is Source.FILE or self.current.readings >= SETTLED_READINGS

    @property
    def label(self) -> str:
        if not self.calibrated:
            return f"uncalibrated {self._source}"
        if self._retrained:
            return "SVR trained on this host"
        return self._source if self._source is Source.FILE else "generic model fitted to the meter"

    def learn(self, measurement: Measurement) -> float:
        if not self.current.readings and self._source is not Source.FILE:
            # A guess may be out several times over, on a laptop or with RAPL.
            guess_w = self._generic(1.0, STRAIGHT_SHARE).power(measurement.totals).watts
            self._base = self._generic(measurement.watts / guess_w, STRAIGHT_SHARE)
        reading = measurement.totals, measurement.watts, measurement.span_s
        base_error = self._base.learn(*reading)
        if self._retrained is None:
            return base_error
        # The first model keeps learning, to take over if the SVR fails on a new workload.
        error = self._retrained.learn(*reading)
        self._arrears = max(self._arrears + (error - base_error) * measurement.span_s, 0.0)
        if self._arrears > MAX_ARREARS:
            self._retrained = None
        return error

    def seat(self, vm_names: Sequence[str]) -> None:
        """Give each VM a slot. One that has left keeps its own until another needs it."""
        crowded = len(vm_names) > VM_SLOTS
        waiting = [] if crowded else [name for name in vm_names if name not in self.slots]
        for slot in sorted(range(VM_SLOTS), key=lambda slot: self.slots[slot] is not None):
            holder = self.slots[slot]
            if (crowded and holder is not None) or (waiting and holder not in vm_names):
                self.slots[slot] = waiting.pop(0) if waiting else None
                for model in {self._base, self.current}:
                    model.forget_vm(slot)

    def adopt(self, retrained: Retrained) -> None:
        model = PowerModel(retrained.model, "the retrained power model")
        self._retrained = CalibratedModel(model, self.cpus, retrained.calibration)
        self._arrears = 0.0

    def saved(self) -> SavedModel:
        svr = self._retrained
        return SavedModel(
            setup=self._setup,
            retrained=Retrained(model=svr.model.content, calibration=svr.state()) if svr else None,
            slots=self.slots,
            calibration=self._base.state(),
        )

    def _generic(self, guess_factor: float, straight: float) -> CalibratedModel:
        idle_w, peak_w = self._settings.idle_watts, self._settings.peak_watts
        doubt = STATED_DOUBT if idle_w else GUESS_DOUBT
        guess_w = guess_factor * IDLE_W_PER_ROOT_CPU * math.sqrt(max(self.cpus, 1))
        idle_w = idle_w or (peak_w / PEAK_OVER_IDLE if peak_w else guess_w)
        range_w = (peak_w or PEAK_OVER_IDLE * idle_w) - idle_w
        full = self._start.predict(np.array([[100.0, 0.0, 0.0]]))
        scale = range_w / float(full.watts[0] - full.idle_watts[0])
        state = starting_state(idle_w, scale, range_w, doubt, straight)
        return CalibratedModel(self._start, self.cpus, state)
