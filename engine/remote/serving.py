"""A controller with what goes around it: history, the socket and the metrics endpoint."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from pathlib import Path

import anyio

from engine.commands import AnswerAdvice, Command, PauseAgent, PinVm, Reply, SetMode, UnpinVm
from engine.controller import Controller
from engine.errors import HostLockedError, VconfError
from engine.profile import Profile
from engine.remote.client import RETRY_S, AttachedController, NotListeningError
from engine.remote.server import serve
from engine.session import RunOptions, open_controller
from engine.snapshot import Snapshot, StepReport
from engine.store.history import HistoryWriter
from engine.store.history_schema import FILE_NAME

ATTACH_TRIES = 10  # a controller takes the lock, and a baseline, before it listens


class ServedController:
    """A `Connection` that writes history as it goes."""

    def __init__(self, controller: Controller, profile: Profile) -> None:
        self.controller, self.folder = controller, controller.folder
        path, start = self.folder / FILE_NAME, controller.snapshot()
        self._history = HistoryWriter(path, profile.history, profile.interval_s, start)

    async def run(
        self, steps: int | None = None, on_step: Callable[[StepReport], None] | None = None
    ) -> None:
        def record(report: StepReport) -> None:
            self._history.record_step(report)
            self.controller.note_history_problem(self._history.problem)
            if on_step:
                on_step(report)

        await self.controller.run(steps, record)

    async def send(self, command: Command) -> Reply:
        reply = await self.controller.send(command)
        if not getattr(command, "preview", False):
            snapshot = self.controller.snapshot()
            if reply.ok and _leaves_no_change(command):
                self._history.record_override(snapshot.time_s, getattr(command, "vm", None), reply)
            self._history.record_changes(snapshot)
            self.controller.note_history_problem(self._history.problem)
        return reply

    def snapshots(self) -> AsyncGenerator[Snapshot, None]:
        return self.controller.snapshots()

    def snapshot(self) -> Snapshot:
        return self.controller.snapshot()

    def close(self) -> None:
        self._history.record_changes(self.controller.snapshot())
        self._history.close()


def _leaves_no_change(command: Command) -> bool:
    if isinstance(command, AnswerAdvice):
        return not command.accept
    return isinstance(command, PinVm | UnpinVm | SetMode | PauseAgent)


@asynccontextmanager
async def open_served(profile: Profile, options: RunOptions) -> AsyncIterator[ServedController]:
    """Raises `HostLockedError` if another vconf controls the host."""
    async with open_controller(profile, options) as controller, AsyncExitStack() as stack:
        served = ServedController(controller, profile)
        stack.callback(served.close)
        # A seeded simulation holds no lock, so the socket is not its to take.
        if options.seed is None or not served.snapshot().simulated:
            await stack.enter_async_context(serve(served, controller.socket_path))
        if profile.metrics:
            from engine.remote.metrics import serve_metrics

            await stack.enter_async_context(serve_metrics(profile.metrics, served.snapshot))
        yield served


@asynccontextmanager
async def connect(
    profile: Profile, options: RunOptions
) -> AsyncIterator[ServedController | AttachedController]:
    """The host's one controller: the one that runs already, or else a new one."""
    async with AsyncExitStack() as stack:
        yield await _reach(stack, profile, options)


def connect_without_agent(
    profile: Profile, state_dir: Path | None
) -> AbstractAsyncContextManager[ServedController | AttachedController]:
    """For an admin's commands: a new controller neither loads the agent nor serves metrics."""
    options = RunOptions(state_dir=state_dir, agent="static", paced=True)
    return connect(profile.model_copy(update={"metrics": None}), options)


async def _reach(
    stack: AsyncExitStack, profile: Profile, options: RunOptions
) -> ServedController | AttachedController:
    tries = 0
    while True:
        try:
            return await stack.enter_async_context(open_served(profile, options))
        except HostLockedError as locked:
            attached = AttachedController(locked.socket_path)
        try:
            await attached.check()
            return attached
        except VconfError as error:
            tries += 1
            if tries == ATTACH_TRIES or not isinstance(error, NotListeningError):
                raise VconfError(f"another vconf controls this host, but {error}") from error
        await anyio.sleep(RETRY_S)
