"""A replay's whole span: the worst reward in each stretch, and where the cursor is."""

from itertools import groupby

from vconf_tui.drawing.charts import levels
from vconf_tui.drawing.inks import Ink
from vconf_tui.drawing.lines import Line, framed
from vconf_tui.view import View
from vconf_tui.wording import clock


def draw_timeline(view: View, width: int, height: int) -> list[Line]:
    assert view.replay is not None
    position, columns = view.replay, max(width - 4, 1)
    stretches = position.overview(columns)
    marks = levels([reward for reward, _ in stretches], top=1.0)
    inks = [Ink.BAD if late else Ink.GOOD for _, late in stretches]
    cursor = position.column(columns)
    inks[cursor] = Ink.CURSOR
    cells = [*marks[:cursor], "▼", *marks[cursor + 1 :]]
    line = [
        ("".join(mark for mark, _ in run), ink)
        for ink, run in groupby(zip(cells, inks, strict=True), key=lambda cell: cell[1])
    ]
    first, last = (clock(at, view.snapshot.virtual_clock, date=True) for at in position.times_s)
    return framed(
        [("Reward", Ink.STRONG), (f" {first} to {last}", Ink.FAINT)],
        [line],
        width,
        height,
        corner=[(position.label, Ink.FAINT)],
    )
