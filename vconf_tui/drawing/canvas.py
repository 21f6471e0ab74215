"""The one widget that panes are painted on. Only rows that changed reach the terminal."""

from collections.abc import Iterable

from rich.segment import Segment
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from vconf_tui.drawing.inks import FILLED, Ink, styles_of
from vconf_tui.drawing.lines import Line

Tile = tuple[Region, list[Line]]  # its lines are exactly as wide as the region
_Row = list[tuple[int, int, Line]]  # x, width and line of each tile that crosses it


class Canvas(Widget):
    DEFAULT_CSS = "Canvas { width: 100%; height: 100%; }"
    ALLOW_SELECT = False

    def __init__(self) -> None:
        super().__init__()
        self.auto_links = False
        self._rows: list[_Row] = []

    def paint(self, tiles: Iterable[Tile], width: int, height: int) -> None:
        """Later tiles cover earlier ones."""
        rows: list[_Row] = [[] for _ in range(height)]
        for region, lines in tiles:
            for y, line in zip(range(region.y, height), lines, strict=False):
                rows[y].append((region.x, region.width, line))
        before, self._rows = self._rows, rows
        changed = [y for y, row in enumerate(rows) if y >= len(before) or row != before[y]]
        if changed:
            self.refresh(*(Region(0, y, width, 1) for y in changed))

    def render_line(self, y: int) -> Strip:
        styles = styles_of(self.app.theme)
        strip = Strip([], 0)
        for x, width, line in self._rows[y] if y < len(self._rows) else ():
            tile = Strip([Segment(text, styles[ink]) for text, ink in _runs(line)], width)
            if x == strip.cell_length:
                strip = Strip.join([strip, tile])
            else:
                strip = Strip.join([strip.crop(0, x), tile, strip.crop(x + width)])
        return strip.adjust_cell_length(self.size.width, styles[Ink.PLAIN])


def _runs(line: Line) -> Line:
    """Joins spans that look alike: each one costs some 25 bytes of escape codes."""
    runs: Line = []
    for text, ink in line:
        blank = ink not in FILLED and text.isspace()
        if runs and (runs[-1][1] is ink or (blank and runs[-1][1] not in FILLED)):
            runs[-1] = runs[-1][0] + text, runs[-1][1]
        elif text:
            runs.append((text, ink))
    return runs
