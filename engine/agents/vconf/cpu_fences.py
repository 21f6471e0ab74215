"""Where the search for vCPUs and weights may go. Left free, it exploits the networks' errors."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from engine.agents.vconf.knowledge import PRESSED_SHARE
from engine.agents.vconf.reading import MANY_READS
from engine.agents.vconf.valuation import Valuer
from engine.arrays import Floats
from engine.samples import Resource, WeightScale

LIGHTEST, HEAVIEST = 0.25, 8  # times the default weight
RECOVERY_STEPS = 3
FULL_SHARE = 0.9  # of the CPUs
CONTENDED_SHARE = 0.65
TIGHTEST_SHARE = 1.12  # of the vCPUs that a cut leaves
REGRET_MARGIN = 0.9  # of how busy an undone cut left a VM
IDLE_SHARE = 0.4  # of a VM's vCPUs

Bounds = tuple[Floats, Floats]


@dataclass(frozen=True, slots=True)
class Fence:
    """For one resource, by VM."""

    start: Floats
    bounds: Bounds
    allowed: Bounds  # by the guard
    untabooed: Bounds

    def clip(self, sizes: Floats, planned: Floats) -> Floats:
        """A plan for the whole pool may lie outside the fence. Refining it goes no further out."""
        low, high = self.bounds
        return np.clip(sizes, np.minimum(low, planned), np.maximum(high, planned))

    def taboo(self, sizes: Floats) -> Floats:
        return ((sizes < self.untabooed[0]) | (sizes > self.untabooed[1])).astype(np.float64)


def vcpu_fence(valuer: Valuer) -> Fence:
    signals, below_peak = valuer.signals, valuer.outlook.below_peak
    start, (kept, outranked) = signals.vcpus, _kept_and_outranked(valuer)
    allowed, untabooed = _bounds(valuer, Resource.VCPUS, start)
    # A jammed disk hides a late VM's demand too, so only full CPUs justify a cut.
    full = signals.hold.host_busy > FULL_SHARE
    while_late = np.where(full, np.ceil(1.1 * signals.appetite) + 1, start)
    # Fewer vCPUs lose less to preemption, but only a probe can show whether such a cut hurt.
    tightest = np.where(
        full & np.isfinite([each.reading.lateness for each in valuer.members]), TIGHTEST_SHARE, 1
    )
    if full and late_for_the_disk(valuer):
        tightest = np.full_like(start, PRESSED_SHARE)
    if valuer.calm:
        # A cut changes the signals that priced it, so it could be made and undone without end.
        regretted = np.array([each.knowledge.regretted_busy or np.inf for each in valuer.members])
        tightest = np.minimum(tightest, np.maximum(REGRET_MARGIN * regretted, IDLE_SHARE))
    needed = np.where(kept, while_late, np.ceil(signals.cpu_use / tightest))
    needed = np.where(outranked, 0, needed)
    peak_appetite = signals.appetite * np.exp(below_peak.clip(0, 1))
    # With no probe, nothing could show that idle vCPUs are too few.
    idle = (signals.probed == 0) & (peak_appetite < IDLE_SHARE * start)
    usable = np.where(idle, start, np.ceil(3 * peak_appetite) + 1)
    usable = np.minimum(usable, np.ceil(signals.cpu_limit))
    return _fence(start, (needed, usable), allowed, untabooed)


def late_for_the_disk(valuer: Valuer) -> bool:
    """Every late VM reads much and has vCPUs to spare: squeezing a neighbour's would only harm."""
    late = [member for member in valuer.members if member.guest.standing.late]
    return bool(late) and all(
        each.reading.reads > MANY_READS
        and each.reading.cpu_use < PRESSED_SHARE * each.guest.sample.vcpus
        for each in late
    )


def weight_fence(valuer: Valuer, scale: WeightScale) -> Fence:
    signals, (kept, outranked) = valuer.signals, _kept_and_outranked(valuer)
    start = np.array([each.guest.sample.weight or scale.default for each in valuer.members], float)
    allowed, untabooed = _bounds(valuer, Resource.WEIGHT, start)
    # Weights matter only among VMs that compete. Otherwise they may just return to normal.
    waiting = np.nan_to_num(signals.cpu_wait) > 0.15 * signals.cpu_use
    contended = (signals.hold.host_busy > CONTENDED_SHARE) | waiting.any()
    pressed = signals.appetite > 0.5 * np.minimum(signals.vcpus, signals.hold.share)
    may_rise = contended & (pressed | (signals.probed > 0)) & ~outranked
    heaviest = scale.default * np.where(may_rise, HEAVIEST, 1)
    lightest = np.where(kept, start, np.ceil(scale.default * np.where(contended, LIGHTEST, 1)))
    return _fence(start, (lightest, heaviest), allowed, untabooed)


def weight_room(valuer: Valuer, scale: WeightScale, weights: Fence) -> float:
    """How far the whole VMs' weights may rise together. Each one's range offers all of it."""
    highest = weights.allowed[1]
    if (highest >= scale.highest).any():
        return np.inf
    return float(((highest - weights.start) * valuer.signals.weight / weights.start).max())


def _fence(start: Floats, sensible: Bounds, allowed: Bounds, untabooed: Bounds) -> Fence:
    """Staying is always open, and so is an undo that the guard allows."""
    low = np.clip(np.minimum(sensible[0], untabooed[1]), allowed[0], start)
    high = np.clip(np.maximum(sensible[1], untabooed[0]), start, allowed[1])
    return Fence(start, (low, high), allowed, untabooed)


def _kept_and_outranked(valuer: Valuer) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """What holds a late VM back also hides its demand: it yields only to a higher priority."""
    recovering = [each.knowledge.on_time_steps < RECOVERY_STEPS for each in valuer.members]
    late = (valuer.outlook.lateness > 0) | np.array(recovering)
    outranked = valuer.importance < valuer.importance[late].max(initial=0)
    return late & ~outranked, outranked


def _bounds(valuer: Valuer, resource: Resource, start: Floats) -> tuple[Bounds, Bounds]:
    """What the guard allows, and what is not taboo."""
    rows = []
    for member, size in zip(valuer.members, start, strict=True):
        allowed, taboo = member.guest.ranges[resource], member.knowledge.taboos.get(resource)
        known = member.guest.sample.size(resource)
        floor = taboo.size if taboo and taboo.is_floor else 0
        ceiling = taboo.size if taboo and not taboo.is_floor else np.inf
        rows.append((*((allowed.low, allowed.high) if known else (size, size)), floor, ceiling))
    low, high, floors, ceilings = np.array(rows, float).T
    # On full CPUs a VM is slowed by its neighbours' moves too, so no cut can be blamed.
    return (low, high), (floors * (valuer.signals.host_use <= FULL_SHARE), ceilings)
