"""A scrolling table of the VMs, with as many columns as the width allows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from engine.samples import Role, VmState
from engine.snapshot import VmView
from vconf_tui.drawing.inks import Ink
from vconf_tui.drawing.lines import GAP, Line, fit, framed, inked, key_hints, shorten, width_of
from vconf_tui.readings import Health, health
from vconf_tui.view import View

MIN_NAME_WIDTH = 10
MAX_NAME_WIDTH = 32
CHROME_ROWS = 3  # the frame and the headings

HEALTH_INKS = {
    Health.UNKNOWN: Ink.PLAIN,
    Health.FINE: Ink.GOOD,
    Health.AT_RISK: Ink.WARN,
    Health.LATE: Ink.BAD,
}
_FLAGS = {Health.LATE: ("!", Ink.BAD), Health.AT_RISK: ("?", Ink.WARN)}


@dataclass(frozen=True, slots=True)
class Column:
    heading: str
    width: int
    cell: Callable[[View, VmView, int], Line]
    sort: str | None = None
    need: int = 0  # columns join in this order while there is room
    right: bool = True
    stretches: bool = False  # the last of these that shows takes the spare width


def draw_table(
    view: View, columns: Sequence[Column], legend: Line, width: int, height: int
) -> list[Line]:
    page = max(height - CHROME_ROWS, 1)
    view.first_row = max(min(view.first_row, view.cursor, len(view.rows) - page), 0)
    view.first_row = max(view.first_row, view.cursor - page + 1)
    name_width, layout = _lay_out(view, columns, width - 4)

    headings = fit(_heading(view, " VM", "name"), name_width + 1)
    for column, cells in layout:
        heading = _heading(view, column.heading, column.sort)
        headings += fit(heading if column.right else [GAP, *heading], cells + 1, right=column.right)
    body = [fit(headings, width - 4)]
    stale = view.stale_reason
    for row, vm in enumerate(view.rows[view.first_row : view.first_row + page], view.first_row):
        line = _name(vm, name_width, row == view.cursor)
        figures: Line = []
        for column, cells in layout:
            figures += [GAP, *fit(column.cell(view, vm, cells), cells, right=column.right)]
        body.append(line + (inked(figures, Ink.FAINT) if stale else figures))
    if not view.rows:
        nothing = "no VM matches; Esc clears the filter" if view.filter else "no VMs are running"
        body.append(fit([GAP, (nothing, Ink.FAINT)], width - 4))

    title: Line = [("VMs", Ink.STRONG)]
    if view.filter:
        title += [GAP, (f" /{view.filter} ", Ink.WARN_BADGE)]
    count = f"{min(view.cursor + 1, len(view.rows))}/{len(view.rows)}"
    corner = [(count + (f" of {len(view.snapshot.vms)}" if view.filter else ""), Ink.FAINT)]
    if len(view.rows) > page:
        corner = [*key_hints(("/", "filter"), ("s", "sort"), ("f", "full")), GAP, GAP, *corner]
    return framed(title, body, width, height, corner=corner, foot=legend, fitted=width >= 60)


def _lay_out(
    view: View, columns: Sequence[Column], width: int
) -> tuple[int, list[tuple[Column, int]]]:
    longest = max((width_of(_label(vm)) for vm in view.snapshot.vms), default=0)
    wanted = min(max(longest, MIN_NAME_WIDTH), MAX_NAME_WIDTH)
    name_width, room = MIN_NAME_WIDTH, width - MIN_NAME_WIDTH - 1
    shown = []
    for column in sorted(columns, key=lambda column: column.need):
        if column.need > 0:  # names come before optional columns
            growth = min(wanted - name_width, room)
            name_width, room = name_width + growth, room - growth
        if column.width + 1 <= room:
            shown.append(column)
            room -= column.width + 1
    shown.sort(key=columns.index)
    stretched = next((column for column in reversed(shown) if column.stretches), None)
    air = 1 if room >= len(shown) + 12 else 0
    room -= air * len(shown)
    layout = [(column, column.width + air + room * (column is stretched)) for column in shown]
    return name_width + room * (stretched is None), layout


def _heading(view: View, text: str, sort: str | None) -> Line:
    if sort != view.sort:
        return [(text, Ink.FAINT)]
    rising = (sort in ("name", "score")) != view.sort_reversed
    arrow = "▲" if rising else "▼"
    return [(f"{text}{arrow}" if sort == "name" else f"{arrow}{text}", Ink.KEY)]


def _label(vm: VmView) -> Line:
    return [(vm.name if vm.state is VmState.RUNNING else f"{vm.name} ({vm.state})", Ink.PLAIN)]


def _name(vm: VmView, width: int, selected: bool) -> Line:
    ink = Ink.PLAIN if vm.role is Role.GUEST and vm.state is VmState.RUNNING else Ink.FAINT
    name = fit([(shorten(_label(vm)[0][0], width), ink)], width)
    return [_FLAGS.get(health(vm), GAP), *(inked(name, Ink.CURSOR) if selected else name)]
