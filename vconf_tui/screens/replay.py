"""Scrubs through stored history in the console's own panes."""

from typing import ClassVar

from textual.binding import BindingType

from engine.errors import VconfError
from engine.store.history_reader import Landmark
from engine.store.moments import parse_moment
from vconf_tui.pages import Page
from vconf_tui.replay_position import ReplayPosition
from vconf_tui.screens.browsing import BROWSING_KEYS, BrowsingScreen
from vconf_tui.screens.dialogs import Prompt
from vconf_tui.screens.painted import key
from vconf_tui.view import View

_TIME = "Move in time"
REPLAY_KEYS = (
    key("left", "step(-1)", "back", "A step back", _TIME),
    key("right", "step(1)", "on", "A step on", _TIME),
    key("left_square_bracket", "skip(-3600)", "-1h", "An hour back", _TIME, "["),
    key("right_square_bracket", "skip(3600)", "+1h", "An hour on", _TIME, "]"),
    key("C", "seek('changed', -1)", "change", "The previous change", _TIME),
    key("c", "seek('changed', 1)", "change", "The next change", _TIME),
    key("V", "seek('late', -1)", "violation", "The previous SLA violation", _TIME),
    key("v", "seek('late', 1)", "violation", "The next SLA violation", _TIME),
    key("T", "go_to", "time", "Go to a time", _TIME),
    key("space", "play", "play", "Play or stop", _TIME),
)
PLAY_STEP_S = 0.25


class ReplayScreen(BrowsingScreen):
    KEYS = (*REPLAY_KEYS, *BROWSING_KEYS)
    BINDINGS: ClassVar[list[BindingType]] = [*REPLAY_KEYS]

    def __init__(self, position: ReplayPosition) -> None:
        history, step = position.history, position.step
        stored = history.trends(step)
        super().__init__(
            View(history.snapshot(step), read_only=True, replay=position, stored=stored)
        )
        self.view.arrange()
        self._position = position
        self._playing = False

    def on_mount(self) -> None:
        self._player = self.set_interval(PLAY_STEP_S, self._play_on, pause=True)

    def footer_actions(self) -> list[str]:
        moves = ["step(-1)", "step(1)", "seek('late', -1)", "seek('changed', -1)", "go_to", "play"]
        back = ["back"] * (self.page is not Page.MAIN)
        return [*back, *moves, "skip(-3600)", "skip(3600)", *super().footer_actions()]

    def action_step(self, steps: int) -> None:
        self._show(self._position.step + steps)

    def action_skip(self, seconds: int) -> None:
        step = self._position.history.step_at(self.view.snapshot.time_s + seconds)
        # A gap in the history may be longer than the skip.
        self._show(step + (seconds > 0) if step == self._position.step else step)

    def action_seek(self, landmark: Landmark, direction: int) -> None:
        step = self._position.history.nearest(landmark, self._position.step, direction)
        if step in self._position.steps and step is not None:
            self._show(step)
        else:
            what = "change" if landmark == "changed" else "SLA violation"
            self.say(f"no {'later' if direction > 0 else 'earlier'} {what}")

    def action_go_to(self) -> None:
        def go(text: str) -> None:
            history = self._position.history
            self._show(history.step_at(parse_moment(text, history.now_s(), history.virtual_clock)))

        example = "+2:30" if self.view.snapshot.virtual_clock else "03:15"
        self.ask(Prompt("Go to: ", go, example=f"{example}, or 2h for two hours ago"))

    def action_play(self) -> None:
        self._playing = not self._playing
        (self._player.resume if self._playing else self._player.pause)()

    def _play_on(self) -> None:
        self.action_step(1)
        if self._playing and self._position.step == self._position.steps[-1]:
            self.action_play()

    def _show(self, step: int) -> None:
        position = self._position
        position.move_to(step)
        try:
            self.view.show(position.history.snapshot(position.step))
            self.view.stored = position.history.trends(position.step)
        except VconfError as error:
            self.say(str(error), problem=True)
        self.redraw()
