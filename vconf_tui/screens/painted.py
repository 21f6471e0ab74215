"""Paints a page, the footer, a passing message and a dialog."""

from textual.app import ComposeResult
from textual.binding import Binding
from textual.geometry import Region
from textual.screen import Screen
from textual.timer import Timer

from vconf_tui.drawing.canvas import Canvas, Tile
from vconf_tui.drawing.inks import Ink
from vconf_tui.drawing.lines import GAP, Line, fit, framed, spread, wrap, wrap_all
from vconf_tui.pages import Page, Placement, lay_out
from vconf_tui.panes.header import draw_header
from vconf_tui.panes.keys import footer_line
from vconf_tui.screens.dialogs import Dialog
from vconf_tui.terminal import terminal_is_behind
from vconf_tui.view import View

MIN_WIDTH, MIN_HEIGHT = 40, 10
DIALOG_WIDTH = 68
MESSAGE_S, PROBLEM_S = 4.0, 10.0


def key(
    keys: str, action: str, label: str, meaning: str, group: str, shown_as: str | None = None
) -> Binding:
    """Priority bindings run in the order typed, before the next key is looked at."""
    return Binding(
        keys,
        action,
        label,
        key_display=shown_as,
        priority=True,
        tooltip=meaning,
        id=action,
        group=Binding.Group(group) if group else None,
    )


class PaintedScreen(Screen[None], inherit_bindings=False):
    KEYS: tuple[Binding, ...] = ()  # in the order of the help page
    ALLOW_SELECT = False

    def __init__(self, view: View) -> None:
        super().__init__()
        self.view = view
        self.page = Page.MAIN
        self.dialog: Dialog | None = None
        self._canvas = Canvas()
        self._drawn: dict[Placement, list[Line]] = {}
        self._message: Line = []
        self._message_timer: Timer | None = None

    def compose(self) -> ComposeResult:
        yield self._canvas

    def on_mount(self) -> None:
        self.app.theme_changed_signal.subscribe(self, lambda _: self._canvas.refresh())

    def on_resize(self) -> None:
        self.redraw()

    def footer_actions(self) -> list[str]:
        return []

    def ask(self, dialog: Dialog) -> None:
        self.dialog = dialog
        self.repaint()

    def feed_dialog(self, key: str, character: str | None) -> None:
        dialog = self.dialog
        assert dialog is not None
        if key == "escape":
            dialog.cancel()
        elif key == "q" and not dialog.takes_letters:
            self.app.exit()
        else:
            dialog.press(key, character)
        if dialog.closed and self.dialog is dialog:
            self.dialog = None
        self.repaint()

    def say(self, text: str, *, problem: bool = False) -> None:
        """Show a message above the footer for a while."""
        self._message = [(text, Ink.BAD_BADGE if problem else Ink.ACCENT_BADGE)] if text else []
        if self._message_timer:
            self._message_timer.stop()
        if text:
            seconds = PROBLEM_S if problem else MESSAGE_S
            self._message_timer = self.set_timer(seconds, lambda: self.say(""))
        self.repaint()

    def redraw(self) -> None:
        """The view has changed."""
        self._drawn.clear()
        self.repaint()

    def redraw_header(self) -> None:
        self._drawn = {at: lines for at, lines in self._drawn.items() if at[0] is not draw_header}
        self.repaint()

    def repaint(self) -> None:
        width, height = self.app.size
        if terminal_is_behind(self.app):
            return
        if width < MIN_WIDTH or height < MIN_HEIGHT:
            plea = wrap([(f"vconf needs {MIN_WIDTH}x{MIN_HEIGHT}; q quits", Ink.WARN)], width)
            tiles = [(Region(0, 0, width, height), [fit(line, width) for line in plea])]
        else:
            self.view.keys = [each for each in self.KEYS if self.check_action(each.action, ())]
            area, footer = Region(0, 0, width, height).split_horizontal(-1)
            tiles = [self._pane(placement) for placement in lay_out(self.page, self.view, area)]
            tiles += [(footer, [self._footer(width)]), *self._floating(area)]
        self._canvas.paint(tiles, width, height)

    def _pane(self, placement: Placement) -> Tile:
        draw, region = placement
        if placement not in self._drawn:
            self._drawn[placement] = draw(self.view, region.width, region.height)
        return region, self._drawn[placement]

    def _footer(self, width: int) -> Line:
        if self.dialog and self.dialog.in_footer:
            return spread(self.dialog.lines()[0], self.dialog.hints(), width)
        working = {binding.action: binding for binding in self.view.keys}
        return footer_line([working[a] for a in self.footer_actions() if a in working], width)

    def _floating(self, area: Region) -> list[Tile]:
        tiles = []
        if self._message:
            ink = self._message[0][1]
            texts = [fit([GAP, *line], area.width) for line in wrap(self._message, area.width - 2)]
            lines = [[(text, ink) for text, _ in line] for line in texts[:4]]
            tiles.append((Region(0, area.bottom - len(lines), area.width, len(lines)), lines))
        if self.dialog and not self.dialog.in_footer:
            width = min(DIALOG_WIDTH, area.width)
            body = wrap_all(self.dialog.lines(), width - 4, 0)
            height = min(len(body) + 2, area.height)
            title = [(self.dialog.title, Ink.STRONG)]
            box = framed(title, body, width, height, foot=self.dialog.hints(), ink=Ink.KEY)
            top = min(area.height // 2, area.height - height)  # the table stays in sight
            tiles.append((Region((area.width - width) // 2, top, width, height), box))
        return tiles
