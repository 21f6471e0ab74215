"""The engine's arrays."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


def total(values: Floats) -> Floats:
    """Over the VMs, which are on the last axis."""
    summed: Floats = values.sum(axis=-1, keepdims=True)
    return summed
