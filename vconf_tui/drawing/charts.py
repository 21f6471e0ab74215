"""Bars, sparklines and plots. NaN is an unknown value and leaves a gap."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from vconf_tui.drawing.inks import Ink
from vconf_tui.drawing.lines import Line, fit
from vconf_tui.wording import compact

_LEVELS = "▁▂▃▄▅▆▇"  # a full block would run into the row above
_BRAILLE = 0x2800
_DOTS = ((0x40, 0x04, 0x02, 0x01), (0x80, 0x20, 0x10, 0x08))  # left and right, bottom to top
_AXIS_WIDTH = 6


def bar(share: float | None, width: int, ink: Ink | None = None) -> Line:
    share = min(max(share or 0.0, 0.0), 1.0)
    filled = round(share * width)
    ink = ink or (Ink.WARN if share > 0.85 else Ink.GOOD)
    return [("■" * filled, ink), ("·" * (width - filled), Ink.FRAME)]


def levels(values: Sequence[float], low: float = 0.0, top: float = 0.0) -> str:
    """A block for each value, on a scale from `low` to the greater of `top` and their peak."""
    span = max([top, *(value for value in values if value == value)]) - low
    scale = (len(_LEVELS) - 1) / span if span > 0 else 0.0
    return "".join(
        [_LEVELS[round((v - low) * scale) if v > low else 0] if v == v else " " for v in values]
    )


def sparkline(marks: str, width: int, ink: Ink, bad: Sequence[bool] = ()) -> Line:
    """`levels` at the right end of a track, in red wherever `bad`."""
    line: Line = [("·" * (width - len(marks)), Ink.FRAME)]
    if not any(bad):
        return [*line, (marks, ink)]
    start = 0
    for is_bad, run in groupby(bad):
        end = start + len(list(run))
        line.append((marks[start:end], Ink.BAD if is_bad else ink))
        start = end
    return line


@dataclass(frozen=True, slots=True)
class Plot:
    values: Sequence[float]
    ink: Ink = Ink.ACCENT
    limit: float | None = None  # drawn as a rule; the line turns red above it
    marks: Sequence[bool] = ()  # for each value, whether a change came with it
    top: float = 0.0  # the scale reaches at least this


def plot_points(width: int) -> int:
    """How many values a plot of this width shows."""
    return max(2 * (width - _AXIS_WIDTH), 0)


def draw_plot(plot: Plot, width: int, height: int) -> list[Line]:
    """A line of braille dots above a time axis, the newest value at the right."""
    columns, rows = width - _AXIS_WIDTH, height - 1
    values = plot.values[-plot_points(width) :]
    known = [value for value in values if value == value]
    if not known or columns < 2 or rows < 1:
        return [fit([("no figures", Ink.FAINT)], width)]
    low = -_round_up(-min(known)) if min(known) < 0 else 0.0
    high = _round_up(max(*known, plot.top, 1.2 * (plot.limit or 0.0)))
    scale = (4 * rows - 1) / (high - low)
    # A short record is stretched, so that the first minutes already fill the pane.
    stretch = min(max(2 * columns // len(values), 1), 8)
    first_x = 2 * columns - stretch * len(values)
    levels = [round((value - low) * scale) if value == value else None for value in values]
    cells = _trace([level for level in levels for _ in range(stretch)], first_x, columns, rows)

    limit_row = rows if plot.limit is None else round((plot.limit - low) * scale) // 4
    labels = {0: low, rows - 1: high} | ({limit_row: plot.limit} if plot.limit else {})
    lines = []
    for row in reversed(range(rows)):
        label = compact(labels[row]) if row in labels else ""
        line: Line = [(f"{label:>5.5}", Ink.FAINT), ("┤" if label else "│", Ink.FRAME)]
        if row == limit_row:
            for drawn, run in groupby(cells[row], key=bool):
                text = _dots(list(run))
                line.append((text, plot.ink) if drawn else ("╌" * len(text), Ink.WARN))
        else:
            line.append((_dots(cells[row]), Ink.BAD if row > limit_row else plot.ink))
        lines.append(line)
    marks = plot.marks[-len(values) :]
    marked = {(first_x + stretch * index) // 2 for index, mark in enumerate(marks) if mark}
    axis: Line = [("     ╰", Ink.FRAME)]
    for is_mark, run in groupby(range(columns), key=marked.__contains__):
        count = len(list(run))
        axis.append(("▲" * count, Ink.WARN) if is_mark else ("─" * count, Ink.FRAME))
    return [*lines, axis]


def _trace(levels: list[int | None], first_x: int, columns: int, rows: int) -> list[list[int]]:
    cells = [[0] * columns for _ in range(rows)]
    before = None
    for x, level in enumerate(levels, first_x):
        if level is not None:
            start = level if before is None else before
            for y in range(min(start, level), max(start, level) + 1):
                cells[y >> 2][x >> 1] |= _DOTS[x & 1][y & 3]
        before = level
    return cells


_GLYPHS = {0: " "} | {dots: chr(_BRAILLE + dots) for dots in range(1, 256)}


def _dots(cells: list[int]) -> str:
    return bytes(cells).decode("latin-1").translate(_GLYPHS)


def _round_up(value: float) -> float:
    """To a round figure, so that the scale holds still: 0.93 gives 1, and 212 gives 250."""
    if value < 1e-6:
        return 1.0
    unit = 10.0 ** math.floor(math.log10(value))
    return unit * next(n for n in (1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10) if n * unit >= value)
