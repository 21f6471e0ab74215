"""The console of a running controller: follows its snapshots."""

from contextlib import suppress
from pathlib import Path
from typing import ClassVar

from textual.binding import BindingType

from engine.commands import Connection
from engine.errors import VconfError
from engine.snapshot import Snapshot
from engine.store.history_reader import History
from vconf_tui.pages import Page
from vconf_tui.screens.browsing import BROWSING_KEYS
from vconf_tui.screens.overriding import OVERRIDE_KEYS, OverridingScreen
from vconf_tui.screens.painted import key
from vconf_tui.view import View

_ZOOM_KEY = key("z", "zoom", "zoom", "Plot hours, or minutes", "Look")
TICK_S = 1.1  # just over the quickest usual sampling, whose snapshots redraw the countdown anyway


class LiveScreen(OverridingScreen):
    KEYS = (*OVERRIDE_KEYS, *BROWSING_KEYS, _ZOOM_KEY)
    BINDINGS: ClassVar[list[BindingType]] = [_ZOOM_KEY]

    def __init__(
        self, view: View, connection: Connection, history_path: Path, greeting: str = ""
    ) -> None:
        super().__init__(view, connection)
        self._history_path, self._greeting = history_path, greeting
        self._history: History | None = None
        self._was_stale = False
        view.arrange()

    def on_mount(self) -> None:
        self._countdown = self.set_interval(TICK_S, self._tick)
        self.run_worker(self._follow())
        self.say(self._greeting)

    def on_unmount(self) -> None:
        self._zoom_in()

    def footer_actions(self) -> list[str]:
        sizes = ["resize('memory_mib')", "resize('vcpus')", "resize('weight')"]
        vm = self.view.selected
        changing = [*sizes, "unpin" if vm and vm.pins else "pin"] * self.shows_selection
        if self.page is Page.MAIN:
            answers = ["accept"] * bool(self.view.snapshot.advice)
            first = [*changing, *answers, "mode"]
        else:
            first = ["back", *["zoom"] * self.shows_selection, *changing]
        return [*first, *super().footer_actions(), "undo", "pause", "step_now"]

    def action_zoom(self) -> None:
        if self._history:
            self._zoom_in()
            self.say("plots show each sample since this console opened")
        else:
            try:
                self._history = History(self._history_path)
                self.view.stored = self._history.trends()
                self.say("plots show each step, from the stored history")
            except VconfError as error:
                self._zoom_in()
                self.say(str(error), problem=True)
        self.redraw()

    def _zoom_in(self) -> None:
        if self._history:
            self._history.close()
        self._history = self.view.stored = None

    async def _follow(self) -> None:
        async for snapshot in self.connection.snapshots():
            self._take(snapshot)

    def _take(self, snapshot: Snapshot) -> None:
        before = self.view.snapshot
        known = {(alert.kind, alert.vm) for alert in before.alerts}
        if any((alert.kind, alert.vm) not in known for alert in snapshot.alerts):
            self.app.bell()
        if self._history:
            with suppress(VconfError):
                self.view.stored = self._history.trends()
        self.view.advance(snapshot)
        self._countdown.reset()
        self.redraw()

    def _tick(self) -> None:
        stale = self.view.stale_reason is not None
        if stale != self._was_stale:
            self._was_stale = stale
            self.redraw()
        else:
            self.redraw_header()
