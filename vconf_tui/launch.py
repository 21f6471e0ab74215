"""Opens the console on a controller, or on history."""

import gc
import logging
from collections.abc import Callable
from typing import TYPE_CHECKING

import anyio

from engine.commands import latest_snapshot
from engine.errors import VconfError
from engine.modes import Mode
from engine.store.history_reader import History, Period
from engine.store.history_schema import FILE_NAME
from vconf_tui.app import Console
from vconf_tui.options import Looks
from vconf_tui.replay_position import ReplayPosition
from vconf_tui.running import log_to_stderr, run_until_signal
from vconf_tui.screens.live import LiveScreen
from vconf_tui.screens.painted import PaintedScreen
from vconf_tui.screens.replay import ReplayScreen
from vconf_tui.terminal import require_terminal
from vconf_tui.view import View

if TYPE_CHECKING:
    from engine.profile import Profile
    from engine.session import RunOptions


class _Launcher:
    """Signals take the same way out as the q key, which restores the terminal."""

    def __init__(self, looks: Looks) -> None:
        require_terminal()
        self._looks = looks
        self._console: Console | None = None
        self._stderr = log_to_stderr()

    async def show(self, make_screen: Callable[[], PaintedScreen]) -> None:
        console = self._console = Console(make_screen, self._looks)
        self._stderr.setLevel(logging.CRITICAL)  # alerts carry the same news
        gc.freeze()  # a full collection of what the imports left would stall a key for 50 ms
        try:
            await console.run_async(mouse=False)
        finally:
            self._console = None
        if console.return_code:
            raise VconfError("the console failed; the VMs stay as they are")

    def stop_gently(self) -> bool:
        if self._console:
            self._console.exit()
        return self._console is not None


def open_console(profile: "Profile", options: "RunOptions", looks: Looks) -> None:
    from engine.remote.serving import ServedController, connect

    launcher = _Launcher(looks)

    async def work() -> None:
        async with connect(profile, options) as controller, anyio.create_task_group() as tasks:
            view = View(await latest_snapshot(controller))
            greeting = ""
            if isinstance(controller, ServedController):

                async def control() -> None:
                    try:
                        await controller.run()
                    finally:
                        launcher.stop_gently()

                tasks.start_soon(control)
            else:
                view.attached, view.read_only = True, options.mode is Mode.WATCH
                if options.mode not in (None, view.snapshot.mode):
                    greeting = (
                        f"attached; the running controller stays in {view.snapshot.mode} mode"
                    )
            history_path = controller.folder / FILE_NAME
            await launcher.show(lambda: LiveScreen(view, controller, history_path, greeting))
            tasks.cancel_scope.cancel()

    run_until_signal(work, launcher.stop_gently)


def open_replay(history: History, period: Period, from_start: bool, looks: Looks) -> None:
    position = ReplayPosition(history, period)
    if from_start:
        position.move_to(position.steps[0])
    # Damage is told in a sentence, before the screen opens.
    history.snapshot(position.step)
    position.overview(1)
    launcher = _Launcher(looks)
    run_until_signal(lambda: launcher.show(lambda: ReplayScreen(position)), launcher.stop_gently)
