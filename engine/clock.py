"""The time of real hosts."""

import time

_EPOCH_OFFSET_S = time.time() - time.monotonic()


def steady_time_s() -> float:
    """Seconds since the epoch, unmoved by steps of the wall clock during this run."""
    return time.monotonic() + _EPOCH_OFFSET_S
