"""Fits the default power model: rising curves, one for each counter, and an SVR on what they miss.

The curves extrapolate safely and say what each counter costs. The SVR learns how counters act
together, and fades out with the distance to the nearest training row.
"""

from dataclasses import dataclass

import numpy as np
from sklearn.metrics import pairwise_distances_argmin_min
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVR

from engine.arrays import Floats
from engine.power.least_squares import solve_non_negative

KNEES = (0.03, 0.15)  # power climbs steeply at first, as cores and links leave their sleep states
MAX_LOAD = 100.0  # in multiples of a counter's usual top
CEILING = 1.5  # times the highest watts seen
RIDGE = 3e-4  # spreads the cost over counters that move together
ROBUST_ROUNDS = 3
SMALL_ERROR = 0.02  # relative errors above this count linearly, not squared
CURVE_ROWS = 20_000
SVR_ROWS = 4000
SVR_GAMMA = 3.0  # over the mean squared difference of the standardised features
SVR_C = 1.0
SVR_EPSILON = 0.01  # in standard deviations of the watts
REACH = 0.3  # the distance, in standard deviations, at which the SVR keeps 1/e of its say


@dataclass(frozen=True)
class Curves:
    origin: Floats
    span: Floats  # negative for a column that falls as power rises, such as idle time
    idle_watts: float
    weights_w: Floats  # (shapes, features)

    def loads(self, rows: Floats) -> Floats:
        return _loads(rows, self.origin, self.span)

    def parts_w(self, rows: Floats) -> Floats:
        parts: Floats = (_shapes(self.loads(rows)) * self.weights_w).sum(axis=1)
        return parts

    def predict(self, rows: Floats) -> Floats:
        watts: Floats = self.idle_watts + self.parts_w(rows).sum(axis=1)
        return watts


@dataclass(frozen=True)
class FittedModel:
    curves: Curves
    means: Floats
    top_roots: Floats  # the SVR sees nothing beyond these, so more load there never lowers power
    root_scale: Floats
    known_points: Floats
    svr: SVR
    svr_unit_w: float
    lowest_w: float
    highest_w: float

    def predict(self, rows: Floats) -> Floats:
        """scikit-learn's answer, which the ONNX export must match."""
        points = np.minimum(np.sqrt(self.curves.loads(rows)), self.top_roots) * self.root_scale
        distances = pairwise_distances_argmin_min(points, self.known_points)[1]
        correction = self.svr.predict(points) * self.svr_unit_w
        watts = self.curves.predict(rows) + correction * np.exp(-((distances / REACH) ** 2))
        return np.asarray(np.clip(watts, self.lowest_w, self.highest_w))


def _loads(rows: Floats, origin: Floats, span: Floats) -> Floats:
    return np.clip((rows - origin) / span, 0.0, MAX_LOAD)


def _shapes(loads: Floats) -> Floats:
    """(rows, shapes, features). Each shape is 0 at no load and never falls."""
    saturating = [loads / (loads + knee) for knee in KNEES]
    return np.stack([loads, np.sqrt(loads), np.minimum(loads, 1.0) ** 2, *saturating], axis=1)


def _axes(rows: Floats, watts: Floats) -> tuple[Floats, Floats]:
    """The origin and span that bring each column to about 0..1, rising with power."""
    covariance = (watts - watts.mean()) @ (rows - rows.mean(axis=0)) / len(rows)
    falling = covariance < -0.5 * rows.std(axis=0) * watts.std() - 1e-9 * np.abs(rows).max(axis=0)
    origin = np.where(falling, rows.max(axis=0), np.minimum(rows.min(axis=0), 0.0))
    offsets = np.abs(rows - origin)
    span = np.percentile(offsets, 99.5, axis=0)
    span = np.where(span > 0, span, offsets.max(axis=0))
    return origin, np.where(span > 0, span, 1.0) * np.where(falling, -1.0, 1.0)


def _rarity(loads: Floats) -> Floats:
    """Weights that keep hours of one steady load from drowning out minutes of another."""
    roots = np.sqrt(loads / np.maximum(loads.max(axis=0), 1e-9)).astype(np.float32)
    landmarks = roots[:: len(roots) // 600 + 1]
    gamma = 200 / loads.shape[1]
    batches = np.array_split(roots, len(roots) // 2000 + 1)
    crowd = np.concatenate([rbf_kernel(batch, landmarks, gamma).sum(axis=1) for batch in batches])
    return np.asarray((crowd + 0.5) ** -0.5, dtype=np.float64)


def fit_curves(rows: Floats, watts: Floats) -> Curves:
    origin, span = _axes(rows, watts)
    stride = len(rows) // CURVE_ROWS + 1
    loads, watts = _loads(rows[::stride], origin, span), watts[::stride]
    design = np.column_stack([np.ones(len(loads)), _shapes(loads).reshape(len(loads), -1)])
    ridge = np.diag([0.0] + [RIDGE] * (design.shape[1] - 1))
    weights = relative = _rarity(loads) / watts**2
    for _ in range(ROBUST_ROUNDS):
        weighted = design.T * (weights / weights.sum())
        solution = solve_non_negative(weighted @ design + ridge, weighted @ watts)
        weights = relative / np.maximum(np.abs(design @ solution / watts - 1), SMALL_ERROR)
    return Curves(origin, span, float(solution[0]), solution[1:].reshape(-1, rows.shape[1]))


def fit_model(rows: Floats, watts: Floats, seed: int = 0) -> FittedModel:
    curves = fit_curves(rows, watts)
    loads = curves.loads(rows)
    rarity = _rarity(loads)
    chosen = np.random.default_rng(seed).choice(
        len(rows), min(len(rows), SVR_ROWS), replace=False, p=rarity / rarity.sum()
    )
    roots = np.sqrt(loads[chosen])
    varies = roots.std(axis=0) > 1e-4
    root_scale = varies / np.maximum(roots.std(axis=0), 1e-4) / np.sqrt(max(varies.sum(), 1))
    points = roots * root_scale
    unit_w = float(watts[chosen].std()) or 1.0
    missed = (watts[chosen] - curves.predict(rows[chosen])) / unit_w
    return FittedModel(
        curves=curves,
        means=rows.mean(axis=0),
        top_roots=roots.max(axis=0),
        root_scale=root_scale,
        known_points=points,
        svr=SVR(gamma=SVR_GAMMA, C=SVR_C, epsilon=SVR_EPSILON).fit(points, missed),
        svr_unit_w=unit_w,
        lowest_w=min(curves.idle_watts, float(watts.min())),
        highest_w=CEILING * float(watts.max()),
    )
