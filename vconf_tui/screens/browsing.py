"""The keys that only look: moving, sorting, filtering and turning pages."""

import sys
from typing import ClassVar

from textual.binding import BindingType

from vconf_tui.drawing.inks import DARK, LIGHT
from vconf_tui.pages import Page
from vconf_tui.screens.dialogs import Prompt
from vconf_tui.screens.painted import PaintedScreen, key
from vconf_tui.view import SORT_KEYS

_MOVE, _PAGES = "Move", "Look"
BROWSING_KEYS = (
    key("up,k", "move(-1)", "up", "Previous VM or line", _MOVE, "up k"),
    key("down,j", "move(1)", "down", "Next VM or line", _MOVE, "down j"),
    key("pageup", "leap(-1)", "page up", "A page up", _MOVE, "pgup"),
    key("pagedown", "leap(1)", "page down", "A page down", _MOVE, "pgdn"),
    key("home,g", "jump(-1)", "first", "To the top", _MOVE, "home g"),
    key("end,G", "jump(1)", "last", "To the bottom", _MOVE, "end G"),
    key("slash", "filter", "filter", "Filter VMs by name", _MOVE, "/"),
    key("s", "sort", "sort", "Sort by the next column", _MOVE),
    key("S", "reverse", "reverse", "Reverse the order", _MOVE),
    key("enter,d", "turn_to('VM')", "detail", "VM plots and reasons", _PAGES, "enter"),
    key("f", "turn_to('TABLE')", "full", "Only the table", _PAGES),
    key("e", "turn_to('POWER')", "power", "Power and energy", _PAGES),
    key("l", "turn_to('LOG')", "log", "Alerts and decisions", _PAGES),
    key("escape", "back", "back", "Back, or clear the filter", _PAGES, "esc"),
    key("t", "theme", "theme", "Light or dark theme", _PAGES),
    key("colon,ctrl+p", "app.command_palette", "commands", "Command palette", _PAGES, ":"),
    key("question_mark,f1", "turn_to('HELP')", "help", "Help", _PAGES, "?"),
    key("q", "app.quit", "quit", "Quit; VMs stay as they are", _PAGES),
)
_TEXT_PAGES = (Page.LOG, Page.HELP)


class BrowsingScreen(PaintedScreen):
    BINDINGS: ClassVar[list[BindingType]] = [*BROWSING_KEYS]

    @property
    def shows_selection(self) -> bool:
        return self.page not in _TEXT_PAGES and self.view.selected is not None

    def footer_actions(self) -> list[str]:
        pages = ["turn_to('VM')", "turn_to('POWER')", "turn_to('LOG')"]
        pages = [action for action in pages if self.page.name not in action]
        return [*pages, "filter", "sort", "app.command_palette"]

    def action_move(self, rows: int) -> None:
        if self.page in _TEXT_PAGES:
            self.view.scroll += rows
        else:
            self.view.move_to(self.view.cursor + rows)
            self.view.scroll = 0
        self.redraw()

    def action_leap(self, direction: int) -> None:
        if self.page is Page.VM:
            self.view.scroll += 4 * direction
            self.redraw()
        else:
            self.action_move(direction * (self.size.height // 2))

    def action_jump(self, direction: int) -> None:
        self.action_move(direction * sys.maxsize)

    def action_turn_to(self, name: str) -> None:
        self.page = Page.MAIN if self.page is Page[name] else Page[name]
        self.view.scroll = 0
        self.redraw()

    def action_back(self) -> None:
        if self.page is Page.MAIN or not self.view.rows:
            self._filter_by("")
        self.say("")
        self.action_turn_to("MAIN")

    def action_filter(self) -> None:
        self._filter_by("")
        self.ask(Prompt("/", self._filter_by, self._filter_by))

    def action_sort(self) -> None:
        orders = list(SORT_KEYS)
        self.view.sort = orders[(orders.index(self.view.sort) + 1) % len(orders)]
        self._sort(reverse=False)

    def action_reverse(self) -> None:
        self._sort(reverse=not self.view.sort_reversed)

    def action_theme(self) -> None:
        if self.app.theme in (DARK, LIGHT):
            self.app.theme = LIGHT if self.app.theme == DARK else DARK
        else:
            self.say("the terminal's own colours are in use")

    def _filter_by(self, text: str) -> None:
        self.view.filter = text
        self.view.arrange()
        self.redraw()

    def _sort(self, reverse: bool) -> None:
        self.view.sort_reversed = reverse
        self.view.arrange()
        self.view.move_to(0)
        self.redraw()
