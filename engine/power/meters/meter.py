"""What every meter offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import anyio

from engine.errors import HostError
from engine.power.settings import MAX_WATTS, MIN_WATTS

READ_TIMEOUT_S = 20.0  # a BMC can take seconds


def plausible(watts: float | None) -> float | None:
    """Meters print 0 when they have no figure."""
    return watts if watts is not None and MIN_WATTS <= watts <= MAX_WATTS else None


class Meter(ABC):
    label: str
    averaging_s: float = 0.0  # how far back a reading looks, if the meter says

    @abstractmethod
    async def watch(self, report: Callable[[float], None], every_s: float) -> None:
        """Report watts until cancelled. Raises `VconfError` when the meter fails."""


class PolledMeter(Meter):
    @abstractmethod
    async def read(self) -> float | None:
        """Watts, or None for the first reading of an energy counter."""

    async def watch(self, report: Callable[[float], None], every_s: float) -> None:
        while True:
            due_s = anyio.current_time() + every_s
            with anyio.move_on_after(READ_TIMEOUT_S) as deadline:
                watts = await self.read()
            if deadline.cancelled_caught:
                raise HostError(f"no answer in {READ_TIMEOUT_S:g} s")
            if watts is not None:
                report(watts)
            await anyio.sleep_until(due_s)
