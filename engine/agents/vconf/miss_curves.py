"""A belief about how one workload's disk reads depend on its page cache.

The belief is a weighting of a fixed bank of curves, with plateaus, cliffs and flat lines among
them. Sizes are relative to the VM's first size, and reads to its latest measurement.
"""

from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np

from engine.arrays import Floats

WARM_TIMES_S = np.array([25.0, 80.0, 200.0])  # a cache's size is tracked for each
CURVES_PER_WARM_TIME = 256
POINTS_PER_OCTAVE = 16
OCTAVES = 6  # each way
FLAT_CHANCE = 0.3  # that memory makes no difference
SAME_SIZE = 0.03  # in log
CONTRADICTION = 0.35  # in log reads
MOST_MISFIT, STALE_AGE = 6, 30
CHANGE_AGE = 40  # that a change of workload adds to a point
STUCK_AGE = 8  # that each step adds while some VM stays late


@dataclass(slots=True)
class Point:
    log_cache: list[float]  # one for each warm time
    log_reads: float
    age: float = 0.0  # in steps; doubt ages a point faster


@dataclass(frozen=True, slots=True)
class Belief:
    weights: Floats  # by warm time and curve; they add up to 1
    level: Floats  # puts each curve through the latest point

    def log_reads(self, log_cache: Floats) -> Floats:
        """`log_cache` has warm times on its last axis; the result adds one for curves."""
        return self.level + _log_miss(log_cache)


@dataclass(slots=True)
class Workload:
    used_mib: float
    points: list[Point] = field(default_factory=list)  # the latest last
    steps: int = 0
    scene: int = 0

    def copy_for(self, scene: int) -> "Workload":
        return replace(self, points=[replace(each) for each in self.points], scene=scene)

    def grow_older(self, steps: float) -> None:
        for point in self.points:
            point.age += steps

    def doubt_older_than(self, steps: int) -> None:
        """While a neighbour stays late, what this VM once needed may no longer hold."""
        for point in self.points[:-1]:
            point.age += STUCK_AGE * (point.age > steps)

    def belief(self) -> Belief:
        shapes = _log_miss(np.array([point.log_cache for point in self.points]))
        log_reads = np.array([point.log_reads for point in self.points])[:, None, None]
        ages = np.array([point.age for point in self.points])[:, None, None]
        level = log_reads[-1] - shapes[-1]
        spread = 0.06 + 0.12 * np.abs(log_reads - log_reads[-1]) + 0.004 * ages
        misfit = 2.5 * np.log1p(((level + shapes - log_reads) / spread) ** 2 / 4)  # Student's t
        # An old point may come from another workload, and then says nothing.
        misfit = -np.logaddexp(-misfit, -MOST_MISFIT / (1 + ages / STALE_AGE))
        # With no cache at all, a request seldom needs under 1 read or over 100.
        flat = _bank()[1]
        implausible = np.where(flat, (level + 1.5) / 2.5, (level - 2.3) / 1.4) ** 2 / 2
        log_weights = -misfit.sum(axis=0) - implausible - 0.58 * flat
        weights = np.exp(log_weights - log_weights.max())
        return Belief(weights / weights.sum(), level)

    def likelihood(self, point: Point) -> float:
        belief = self.belief()
        surprise = (belief.log_reads(np.array(point.log_cache)) - point.log_reads) / 0.2
        return float((belief.weights * np.exp(-(surprise**2) / 2)).sum())

    def contradicted_by(self, new: Point) -> bool:
        return any(_contradict(old, new) for old in self.points)

    def add(self, new: Point, points_kept: int) -> None:
        def distinct(old: Point) -> bool:
            moved = max(abs(a - b) for a, b in zip(old.log_cache, new.log_cache, strict=True))
            return moved > SAME_SIZE and not _contradict(old, new)

        self.points = [*filter(distinct, self.points), new]
        self.steps += 1
        if len(self.points) > points_kept:
            # Drop the point that says least: the older of the two closest in size.
            sizes = np.array([point.log_cache[1] for point in self.points])
            gaps = np.abs(sizes[:, None] - sizes) + np.tri(len(sizes)) * 1e9
            del self.points[int(gaps.min(axis=1).argmin())]


def _contradict(old: Point, new: Point) -> bool:
    """More cache cannot bring more reads, nor less cache fewer."""
    growth = [after - before for before, after in zip(old.log_cache, new.log_cache, strict=True)]
    rise = new.log_reads - old.log_reads
    if rise > CONTRADICTION:
        return min(growth) > -SAME_SIZE
    return rise < -CONTRADICTION and max(growth) < SAME_SIZE


def _log_miss(log_cache: Floats) -> Floats:
    table = _bank()[0]
    position = (log_cache / np.log(2) + OCTAVES) * POINTS_PER_OCTAVE
    position = np.minimum(np.maximum(position, 0), len(table) - 1.001)
    below, groups = position.astype(int), np.arange(len(WARM_TIMES_S))
    lower = table[below, groups]
    log_miss: Floats = lower + (position - below)[..., None] * (table[below + 1, groups] - lower)
    return log_miss


@cache
def _bank() -> tuple[Floats, Floats]:
    """Log miss rates by cache size, warm time and curve; and which curves are flat."""
    rng = np.random.default_rng(0)
    shape = (len(WARM_TIMES_S), CURVES_PER_WARM_TIME)
    sizes = 2.0 ** np.linspace(-OCTAVES, OCTAVES, 2 * OCTAVES * POINTS_PER_OCTAVE + 1)
    cached = np.minimum(sizes[:, None, None] / rng.lognormal(-0.1, 0.95, shape), 1)
    early, late = (
        np.exp(rng.uniform(-1.4, 2.2, shape)),
        np.exp(rng.uniform(-1.2, 1.8, shape)).clip(1),
    )
    floor = np.exp(rng.uniform(np.log(2e-4), np.log(0.4), shape))
    flat = rng.random(shape) < FLAT_CHANCE
    floor[flat] = 1
    return np.log(floor + (1 - floor) * (1 - cached**early) ** late), flat.astype(np.float64)
