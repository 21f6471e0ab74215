"""Changes to a VM's size: proposed, made or refused."""

from collections.abc import Reversible
from dataclasses import dataclass
from enum import StrEnum

from engine.samples import Resource


class Actor(StrEnum):
    AGENT = "agent"
    ADMIN = "admin"
    GUARD = "guard"  # a safety rule acting for any agent
    OUTSIDE = "outside"  # seen on the host, not made through vconf


@dataclass(frozen=True, slots=True)
class Effect:
    """A VM's performance, predicted or measured."""

    response_ms: float | None = None
    throughput: float | None = None


@dataclass(frozen=True, slots=True)
class Proposal:
    vm: str
    resource: Resource
    value: int
    reason: str
    predicted: Effect | None = None


@dataclass(frozen=True, slots=True)
class Change:
    time_s: float
    vm: str
    resource: Resource
    old: int
    new: int
    actor: Actor
    reason: str
    applied: bool = False  # the host accepted the request
    refusal: str | None = None  # why the guard or the host said no; None for mere advice
    predicted: Effect | None = None


def change_to_undo(oldest_first: Reversible[Change], vm: str | None) -> Change | None:
    """The latest change to that VM, or to any. A withdrawn request moved nothing."""
    made = (each for each in reversed(oldest_first) if each.applied and each.old != each.new)
    return next((change for change in made if vm in (None, change.vm)), None)


@dataclass(frozen=True, slots=True)
class Alternative:
    move: str  # "hold", or "memory 1024 -> 1280, vCPUs 2 -> 3"
    q_value: float
    predicted: Effect | None = None


@dataclass(frozen=True, slots=True)
class Explanation:
    """Why the agent moved one VM or held it still."""

    summary: str
    alternatives: tuple[Alternative, ...] = ()  # best first
    predicted: Effect | None = None  # for the VM's latest change
    actual: Effect | None = None  # measured in the interval after it


@dataclass(frozen=True, slots=True)
class Pin:
    actor: Actor
    until_s: float | None = None  # None: until released
