"""The type of the engine's arrays."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
