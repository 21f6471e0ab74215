"""Which VMs serve one application, and so share its clients and its response time."""

from collections.abc import Sequence

import numpy as np

from engine.arrays import Floats


def same_app(apps: Sequence[str | None]) -> Floats | None:
    """1 where two different VMs are tiers of one application. None if no two are."""
    names = np.array([app or "" for app in apps])
    pairs = (names[:, None] == names) & (names != "") & ~np.eye(len(names), dtype=bool)
    return pairs.astype(np.float64) if pairs.any() else None
