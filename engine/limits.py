"""The form that every safety rule takes: a bound on one resource, and whom it binds."""

import math
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple


class Authority(IntEnum):
    """A limit binds its own authority and all below it."""

    AGENT = 0  # also a rescue, and accepted advice
    ADMIN = 1  # may pass the limit by confirming
    RESTORE = 2  # the admin putting back a found size; likewise
    EVERYONE = 3  # no confirmation lifts it


class Limit(NamedTuple):
    """A limit never forces a change: a VM that is past it may stay there, or come closer."""

    reason: str
    low: float = 0
    high: float = math.inf
    binds: Authority = Authority.AGENT
    notable: bool = False  # worth a line on the screen

    @property
    def freezes(self) -> bool:
        return self.low == math.inf and self.high == 0

    def forbids(self, size: int, value: int) -> bool:
        # Asking for the present size is a write too, and stops a balloon that is moving.
        return self.freezes or value < min(self.low, size) or value > max(self.high, size)


def frozen(reason: str, binds: Authority = Authority.AGENT, notable: bool = False) -> Limit:
    return Limit(reason, math.inf, 0, binds, notable)


def no_less(reason: str, binds: Authority = Authority.AGENT, notable: bool = False) -> Limit:
    return Limit(reason, math.inf, math.inf, binds, notable)


def no_more(reason: str, binds: Authority = Authority.AGENT, notable: bool = False) -> Limit:
    return Limit(reason, 0, 0, binds, notable)


@dataclass(frozen=True, slots=True)
class Refusal:
    reason: str
    confirmable: bool = False
