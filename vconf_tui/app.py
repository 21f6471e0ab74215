"""The Textual application: themes, the command palette and the route that keys take."""

import os
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, ClassVar

from textual import events
from textual.app import App, SystemCommand
from textual.binding import Binding, BindingType
from textual.command import CommandPalette
from textual.filter import LineFilter
from textual.screen import Screen

from vconf_tui.drawing.ascii import AsciiFilter, basic_terminal, wants_ascii
from vconf_tui.drawing.inks import DARK, LIGHT, TERMINAL, textual_theme
from vconf_tui.options import Looks, Theme
from vconf_tui.panes.keys import key_name
from vconf_tui.screens.painted import PaintedScreen
from vconf_tui.terminal import SturdyDriver

_THEMES = {Theme.DARK: DARK, Theme.LIGHT: LIGHT, Theme.TERMINAL: TERMINAL}


class Console(App[None], inherit_bindings=False):
    TITLE = "vconf"
    CSS = """
    CommandPalette SearchIcon { display: none; }
    CommandPalette > Vertical, CommandPalette > Vertical:dark {
        width: 60; max-width: 100%; margin-top: 2; background: $background;
    }
    CommandPalette #--input, CommandPalette #--input.--list-visible { border: round $primary; }
    CommandPalette CommandInput, CommandPalette CommandInput:focus {
        border: none; height: 1; padding: 0 1;
    }
    CommandPalette CommandList { border: round $primary; scrollbar-size-vertical: 0; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [Binding("ctrl+c", "quit", priority=True)]

    def __init__(self, make_screen: Callable[[], PaintedScreen], looks: Looks) -> None:
        plain = "NO_COLOR" in os.environ or (looks.theme is None and basic_terminal())
        super().__init__(driver_class=SturdyDriver, ansi_color=plain or None)
        self._make_screen = make_screen
        self._ascii = [AsciiFilter()] if looks.ascii or wants_ascii() else []
        self.animation_level = "none"
        for name in (DARK, LIGHT):
            self.register_theme(textual_theme(name))
        self.theme = TERMINAL if plain else _THEMES[looks.theme or Theme.DARK]

    def get_default_screen(self) -> Screen[None]:
        return self._make_screen()

    def get_line_filters(self) -> Sequence[LineFilter]:
        return [*super().get_line_filters(), *self._ascii]

    async def on_event(self, event: events.Event) -> None:
        screen = self.screen if isinstance(event, events.Key | events.Paste) else None
        if not (isinstance(screen, PaintedScreen) and screen.dialog):
            await super().on_event(event)
        elif isinstance(event, events.Paste):
            screen.feed_dialog("paste", event.text.strip())
        elif isinstance(event, events.Key) and event.key != "ctrl+c":
            screen.feed_dialog(event.key, event.character)
        else:
            self.exit()

    def action_command_palette(self) -> None:
        if isinstance(self.screen, PaintedScreen):
            self.push_screen(CommandPalette(placeholder="Type a command", id="--command-palette"))

    def get_system_commands(self, screen: Screen[Any]) -> Iterable[SystemCommand]:
        assert isinstance(screen, PaintedScreen)
        for binding in screen.view.keys:
            if not binding.action.startswith(("move", "leap", "jump", "app.command_palette")):
                run = partial(screen.run_action, binding.action)
                yield SystemCommand(f"{binding.tooltip}  ({key_name(binding)})", "", run)
