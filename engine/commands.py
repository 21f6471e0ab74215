"""What an admin can ask of a running controller."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass
from typing import Protocol

from engine.changes import Effect
from engine.modes import Mode
from engine.samples import Resource
from engine.snapshot import Snapshot


@dataclass(frozen=True, slots=True)
class SetSize:
    """Change one resource and pin it."""

    vm: str
    resource: Resource
    value: int
    pin_s: float | None = None  # None: until released
    confirmed: bool = False  # the admin accepts going past the limits that bind agents
    preview: bool = False  # answer with the guard's verdict and the predicted effect; write nothing


@dataclass(frozen=True, slots=True)
class PinVm:
    vm: str
    resource: Resource | None = None  # None: all three
    pin_s: float | None = None


@dataclass(frozen=True, slots=True)
class UnpinVm:
    vm: str
    resource: Resource | None = None


@dataclass(frozen=True, slots=True)
class Undo:
    """Take back the latest change to a VM, or to any VM."""

    vm: str | None = None
    confirmed: bool = False


@dataclass(frozen=True, slots=True)
class AnswerAdvice:
    accept: bool
    vm: str | None = None  # None: all advice
    given_at_s: float | None = None  # `time_s` of the advice shown; newer advice is not accepted


@dataclass(frozen=True, slots=True)
class SetMode:
    mode: Mode


@dataclass(frozen=True, slots=True)
class PauseAgent:
    paused: bool


@dataclass(frozen=True, slots=True)
class StepNow:
    pass


@dataclass(frozen=True, slots=True)
class Restore:
    """Put back the sizes that vconf found, and leave auto mode."""

    confirmed: bool = False


Command = SetSize | PinVm | UnpinVm | Undo | AnswerAdvice | SetMode | PauseAgent | StepNow | Restore


@dataclass(frozen=True, slots=True)
class Reply:
    ok: bool
    message: str
    needs_confirmation: bool = False  # refused for now; send it again with `confirmed`
    predicted: Effect | None = None


class Connection(Protocol):
    """A controller, in this process or behind a socket."""

    def snapshots(self) -> AsyncGenerator[Snapshot, None]:
        """The newest snapshot, then each later one; a slow reader skips some."""

    async def send(self, command: Command) -> Reply: ...


async def latest_snapshot(connection: Connection) -> Snapshot:
    async with aclosing(connection.snapshots()) as snapshots:
        return await anext(snapshots)
