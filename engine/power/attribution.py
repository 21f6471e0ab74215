"""Shares the watts above idle among those who use the host."""

import numpy as np

from engine.arrays import Floats
from engine.power.features import FEATURES, VM_SLOTS, Usage

COMPONENTS = tuple(dict.fromkeys(feature.component for feature in FEATURES))
_OF_COLUMN = [feature.component for feature in FEATURES] + ["cpu"] * VM_SLOTS
_IN_COMPONENT = np.array([[each == name for name in COMPONENTS] for each in _OF_COLUMN], float)


def share_out(parts_w: Floats, usage: Usage) -> Floats:
    """Watts for each row of `usage` and each of COMPONENTS.

    Each feature's watts are split in proportion to that feature. With 60 W from CPU time and 10 W
    from disk, a VM with a third of the CPU time and all the disk traffic gets 30 W.
    """
    totals = usage.totals
    shares = np.divide(usage.rows, totals, out=np.zeros_like(usage.rows), where=totals > 0)
    return np.asarray((shares * parts_w) @ _IN_COMPONENT)
