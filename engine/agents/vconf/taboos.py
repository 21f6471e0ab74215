"""Rule 7 inside the agent: a change that made things worse, allowing for load, becomes taboo."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from engine.changes import Effect
from engine.samples import Resource


@dataclass(slots=True)
class Interval:
    sizes: dict[Resource, int]
    log_use: float
    log_throughput: float | None
    log_response: float | None  # smoothed while nothing changes
    log_reads: float
    saturated: bool


@dataclass(slots=True)
class Taboo:
    """A change from `size` made things worse: stay on this side of it for a while."""

    size: int
    is_floor: bool
    steps_left: int


def backfired(last: Interval, now: Interval, foreseen: Effect | None, noise: float) -> bool:
    """It is slower than before and than foreseen, at no higher load."""
    if now.log_response is None or last.log_response is None:
        return False
    assert now.log_throughput is not None and last.log_throughput is not None
    foreseen_ms = foreseen and foreseen.response_ms
    expected = max(last.log_response, math.log(foreseen_ms / 1000) if foreseen_ms else -99)
    load_rose = now.log_throughput - last.log_throughput > 0.06
    return now.log_response > expected + 2.5 * noise + 0.05 and not load_rose


def blame(
    changed: Iterable[Resource], last: Interval, now: Interval, jammed: bool, steps: int
) -> Iterator[tuple[Resource, Taboo]]:
    """`jammed` means that a neighbour's reads may be the cause."""
    more_reads = now.log_reads - last.log_reads > 0.2
    for resource in changed:
        was_cut = now.sizes[resource] < last.sizes[resource]
        if resource is Resource.MEMORY:
            to_blame = was_cut and (more_reads or not jammed)
        else:
            needless = resource is Resource.VCPUS and not (last.saturated or now.saturated)
            to_blame = (was_cut or needless) and not (more_reads or jammed)
        if to_blame:
            # Once undone, a cut that showed in the reads is remembered better by the curve.
            yield resource, Taboo(last.sizes[resource], was_cut, 1 if more_reads else steps)
