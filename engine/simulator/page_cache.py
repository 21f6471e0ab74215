"""How a guest's memory becomes disk reads and swapping."""

from collections.abc import Callable, Mapping

import numpy as np

from engine.arrays import Floats

RESIDENT_MARGIN = 1.03  # the kernel swaps a little before memory is gone

# The share of reads that miss, from the share of the working set that is cached and a skew.
MISS_CURVES: Mapping[str, Callable[[Floats, Floats], Floats]] = {
    "zipf": lambda cached, skew: 1 - np.minimum(cached, 1) ** (0.4 / skew),
    "exponential": lambda cached, skew: np.exp(-4 * skew * cached),
    "linear": lambda cached, skew: np.maximum(1 - cached, 0) ** skew,
    "cliff": lambda cached, skew: 1 - np.minimum(cached, 1) ** (6 * skew),
    "sigmoid": lambda cached, skew: 1 / (1 + (cached / 0.6) ** (7 * skew)),
    "two-tier": lambda cached, skew: np.interp(
        cached**skew, [0, 0.15, 0.3, 0.8, 1], [1, 0.8, 0.4, 0.35, 0]
    ),
    "hyperbolic": lambda cached, skew: 1 / (1 + (5 * cached) ** (2 * skew)),
}


def miss_share(curves: tuple[str, ...], cached_share: Floats, skew: Floats) -> Floats:
    misses = np.empty_like(cached_share)
    for curve in set(curves):
        chosen = np.array([each == curve for each in curves])
        misses[..., chosen] = MISS_CURVES[curve](cached_share[..., chosen], skew[chosen])
    return misses


def swapped_share(memory_mib: Floats, used_mib: Floats) -> Floats:
    return np.maximum(1 - memory_mib / (RESIDENT_MARGIN * used_mib), 0)


def warmed_mib(cache_mib: Floats, room_mib: Floats, time_constants: Floats, kind: str) -> Floats:
    """A cache fills over minutes, and empties at once."""
    if kind == "steady":
        return np.minimum(cache_mib + 0.25 * room_mib * time_constants, room_mib)
    return np.minimum(room_mib - (room_mib - cache_mib) * np.exp(-time_constants), room_mib)
