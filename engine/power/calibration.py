"""Fits a power model to this host's meter, one reading at a time.

The host's watts are a sum of terms with non-negative weights: idle, each of the model's parts, its
SVR's correction, plain terms for what the model lacks, and the extra cost of each VM's CPU time.
A Kalman filter tracks the weights, so a handful of readings is enough and each costs little.
"""

from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel

from engine.arrays import Floats
from engine.power.features import CPU_COLUMN, FEATURE_NAMES, FEATURES, VM_SLOTS
from engine.power.least_squares import solve_non_negative
from engine.power.model import PowerModel

_EACH = list(range(len(FEATURES)))
_SLOTS = list(range(len(FEATURES), len(FEATURES) + VM_SLOTS))
# The input that each term from FIRST_PART on is charged to: the model's parts, each load, its
# square root, the square of the CPU's, and each VM's CPU time.
_TERM_INPUTS = np.array([*_EACH, *_EACH, *_EACH, CPU_COLUMN, *_SLOTS])
IDLE, CORRECTION, FIRST_PART = 0, 1, 2
FIRST_PLAIN = FIRST_PART + len(FEATURES)
TERMS = FIRST_PART + len(_TERM_INPUTS)
FIRST_SLOT = TERMS - VM_SLOTS

# What each plain term may weigh before any reading, as a share of the range from idle to peak.
_LIKELY = {"cpu": 0.4, "cache": 0.2, "dram": 0.2, "disk": 0.12, "network": 0.12}
_LINEAR_DOUBT = np.array([_LIKELY[feature.component] for feature in FEATURES])
_VM_DOUBT = 0.2
_PLAIN_DOUBT = np.array([*_LINEAR_DOUBT, *0.3 * _LINEAR_DOUBT, 0.12, *[_VM_DOUBT] * VM_SLOTS])
PART_DOUBT = 0.3

GUESS_DOUBT = 0.4  # standard deviations, as shares: of guessed watts
STATED_DOUBT = 0.005  # of watts that were stated or fitted
DRIFT_PER_HOUR = 0.005
SHIFT = 0.2
START_NOISE, MIN_NOISE, MAX_NOISE = 0.02, 0.002, 0.2  # of a reading, as shares
SURPRISE = 3.0  # in standard deviations; a reading counts no further than this
SHIFT_EVIDENCE = 3.5  # two full surprises in one direction, or a longer run of smaller ones
ROUNDING = 1e-7  # keeps the covariance invertible, whatever the readings
ERROR_MEMORY_S = 120.0
SETTLED_READINGS = 3


class CalibrationState(BaseModel):
    mean: list[float]
    covariance: list[list[float]]
    range_w: float
    noise: float
    readings: int
    error_percent: float | None


@dataclass(frozen=True, slots=True)
class HostPower:
    idle_watts: float
    parts_w: Floats  # one for each column of `Usage.rows`

    @property
    def watts(self) -> float:
        return self.idle_watts + float(self.parts_w.sum())


class CalibratedModel:
    def __init__(self, model: PowerModel, cpus: int, state: CalibrationState) -> None:
        self.model = model
        self._columns = [FEATURE_NAMES.index(name) for name in model.features]
        self._busy_rates = np.array([f.busy_rate * (cpus if f.hardware else 1) for f in FEATURES])
        self._mean = np.array(state.mean).reshape(TERMS)
        self._covariance = np.array(state.covariance).reshape(TERMS, TERMS)
        self._range_w = state.range_w
        self._noise = state.noise
        self._evidence = np.zeros(2)  # that the host now draws more, and less
        self._weights = self._nearest_allowed()
        self.readings = state.readings
        self.error_percent = state.error_percent

    def state(self) -> CalibrationState:
        return CalibrationState(
            mean=self._mean.tolist(),
            covariance=self._covariance.tolist(),
            range_w=self._range_w,
            noise=self._noise,
            readings=self.readings,
            error_percent=self.error_percent,
        )

    def power(self, totals: Floats) -> HostPower:
        return self._power(self._terms(totals))

    def learn(self, totals: Floats, watts: float, span_s: float) -> float:
        """Take in a reading. Returns the error, in percent, of the estimate made without it."""
        terms = self._terms(totals)
        error_percent = 100 * abs(self._power(terms).watts / watts - 1)
        # The first readings test the guess, not the calibration.
        if self.error_percent is None or self.readings < SETTLED_READINGS:
            self.error_percent = error_percent
        else:
            fresh = 1 - float(np.exp(-span_s / ERROR_MEMORY_S))
            self.error_percent += fresh * (min(error_percent, 100.0) - self.error_percent)
        self._filter(terms, watts, span_s)
        self._weights = self._nearest_allowed()
        self.readings += 1
        return error_percent

    def forget_vm(self, slot: int) -> None:
        term = FIRST_SLOT + slot
        self._mean[term] = self._weights[term] = 0.0
        self._covariance[term, :] = self._covariance[:, term] = 0.0
        self._covariance[term, term] = (_VM_DOUBT * self._range_w) ** 2

    def _terms(self, totals: Floats) -> Floats:
        prediction = self.model.predict(totals[None, self._columns])
        parts = np.zeros(len(FEATURES))
        parts[self._columns] = prediction.parts_w[0]
        correction = prediction.watts[0] - prediction.idle_watts[0] - parts.sum()
        loads = np.minimum(totals[_EACH] / self._busy_rates, 100.0)
        plain = [loads, np.sqrt(loads), [loads[CPU_COLUMN] ** 2], totals[_SLOTS] / 100]
        return np.concatenate([[1.0, correction], parts, *plain])

    def _power(self, terms: Floats) -> HostPower:
        watts = self._weights * terms
        parts = np.bincount(_TERM_INPUTS, watts[FIRST_PART:]).astype(np.float64)
        dynamic = float(parts.sum())
        # What the load cannot plausibly account for is not charged to any VM.
        charged = float(np.clip(watts[CORRECTION], -dynamic, dynamic))
        idle = max(float(watts[IDLE] + watts[CORRECTION]) - charged, 0.0)
        return HostPower(idle, parts * (1 + charged / dynamic) if dynamic > 0 else parts)

    def _filter(self, terms: Floats, watts: float, span_s: float) -> None:
        self._covariance += self._doubt(DRIFT_PER_HOUR) * min(span_s / 3600, 1.0)
        missed = watts - terms @ self._mean
        doubt = terms @ self._covariance @ terms
        noise = max((self._noise * watts) ** 2, ROUNDING * doubt)
        surprise = missed / np.sqrt(doubt + noise)
        capped = np.clip(surprise, -SURPRISE, SURPRISE)
        self._evidence = np.maximum(self._evidence + np.array([capped, -capped]) - 1, 0.0)
        discount = 1.0
        if self._evidence.max() > SHIFT_EVIDENCE:
            self._covariance += self._doubt(max(SHIFT, min(abs(missed) / watts, 1.0)))
            self._evidence[:] = 0
        else:
            discount = max((surprise / SURPRISE) ** 2, 1.0)
            seen = self._noise * np.sqrt(0.95 + 0.05 * capped**2)
            self._noise = float(np.clip(seen, MIN_NOISE, MAX_NOISE))
        spread = self._covariance @ terms
        variance = (terms @ spread + noise) * discount
        self._mean += spread * missed / variance
        margin = np.diag(ROUNDING * np.diag(self._covariance))
        self._covariance += margin - np.outer(spread, spread) / variance

    def _doubt(self, share: float) -> Floats:
        return share**2 * _change_covariance(self._weights, self._range_w)

    def _nearest_allowed(self) -> Floats:
        spread = np.sqrt(np.diag(self._covariance))
        correlation = self._covariance / np.outer(spread, spread)
        precision = np.linalg.inv(correlation + ROUNDING * np.eye(TERMS))
        return solve_non_negative(precision, precision @ (self._mean / spread)) * spread


def _change_covariance(weights: Floats, range_w: float) -> Floats:
    """A host's curve mostly scales whole; less often its idle, its range or one part alone."""
    idle = np.zeros(TERMS)
    idle[IDLE] = weights[IDLE]
    dynamic = weights - idle
    single = dynamic**2 + 1e-6
    single[FIRST_PLAIN:] += (_PLAIN_DOUBT * range_w) ** 2
    together = np.outer(weights, weights) + 0.1 * np.outer(idle, idle)
    return np.asarray(together + 0.25 * np.outer(dynamic, dynamic) + 0.01 * np.diag(single))


def starting_state(
    idle_w: float, scale: float, range_w: float, doubt: float, straight: float = 0.0
) -> CalibrationState:
    """Before any reading: `idle_w`, plus `scale` times what the model adds to its own idle.

    The share `straight` of that is replaced by a straight line in CPU use.
    """
    mean = np.zeros(TERMS)
    mean[IDLE] = idle_w
    mean[CORRECTION:FIRST_PLAIN] = (1 - straight) * scale
    mean[FIRST_PLAIN + CPU_COLUMN] = straight * range_w
    spread = np.empty(TERMS)
    spread[IDLE] = doubt * max(idle_w, 0.1 * range_w)
    spread[CORRECTION:FIRST_PLAIN] = PART_DOUBT * scale
    spread[FIRST_PLAIN:] = _PLAIN_DOUBT * range_w
    covariance = np.diag(spread**2) + doubt**2 * _change_covariance(mean, range_w)
    return CalibrationState(
        mean=mean.tolist(),
        covariance=covariance.tolist(),
        range_w=range_w,
        noise=START_NOISE,
        readings=0,
        error_percent=None,
    )
