"""Where each page puts its panes, at any size."""

from collections.abc import Sequence
from enum import Enum, auto

from textual.geometry import Region

from engine.store.figures import VmFigure
from vconf_tui.panes.decisions import draw_decisions, draw_log
from vconf_tui.panes.header import draw_header
from vconf_tui.panes.keys import draw_help
from vconf_tui.panes.plots import (
    VM_PLOTS,
    Draw,
    draw_load_plot,
    draw_reward_plot,
    draw_vm_watts_plot,
    draw_watts_plot,
)
from vconf_tui.panes.power import draw_power_summary, draw_power_table, power_lines
from vconf_tui.panes.table import CHROME_ROWS
from vconf_tui.panes.timeline import draw_timeline
from vconf_tui.panes.vm_table import draw_vm_table
from vconf_tui.panes.why import draw_why, draw_why_in_full, why_lines
from vconf_tui.readings import load_figure
from vconf_tui.view import View

Placement = tuple[Draw, Region]

WIDE = 130  # columns from which text panes sit side by side
TALL = 32  # rows from which every page has the full header
MIN_PLOT_ROWS = 7


class Page(Enum):
    MAIN = auto()
    TABLE = auto()
    VM = auto()
    POWER = auto()
    LOG = auto()
    HELP = auto()


_ONE_PANE = {Page.TABLE: draw_vm_table, Page.LOG: draw_log, Page.HELP: draw_help}


def lay_out(page: Page, view: View, area: Region) -> list[Placement]:
    full_header = area.height >= TALL or (page is Page.MAIN and area.height >= 16)
    header, area = area.split_horizontal(5 if full_header else 1)
    placed: list[Placement] = [(draw_header, header)]
    if view.replay and page is not Page.HELP:
        area, timeline = area.split_horizontal(-3)
        placed.append((draw_timeline, timeline))
    if page in _ONE_PANE:
        return [*placed, (_ONE_PANE[page], area)]
    return placed + {Page.MAIN: _main, Page.VM: _vm, Page.POWER: _power}[page](view, area)


def _stack(area: Region, *rows: tuple[int, Sequence[Draw]]) -> list[Placement]:
    """Rows of the given heights, each shared equally among its panes."""
    placed, y = [], area.y
    for height, panes in rows:
        edges = [area.width * index // len(panes) for index in range(len(panes) + 1)]
        for draw, left, right in zip(panes, edges, edges[1:], strict=False):
            if height >= 2:
                placed.append((draw, Region(left, y, right - left, height)))
        y += height
    return placed


def _table_rows(view: View) -> int:
    return max(len(view.snapshot.vms), 1) + CHROME_ROWS


def _main(view: View, area: Region) -> list[Placement]:
    wide = area.width >= WIDE
    # A steady height, so that panes do not jump with each step; only notes may stretch it.
    notes = len(view.selected.notes) if view.selected else 0
    needed = len(why_lines(view, area.width // 2 if wide else area.width)) + 2 if notes else 0
    why = min(max(needed, 10 if wide else 5), max(area.height - 6, 0))
    decisions = 0 if wide or area.height - why < 9 else 4
    table = min(_table_rows(view), area.height - why - decisions)
    spare = area.height - why - decisions - table
    plots = min(spare * 3 // 4, 18) if spare * 3 // 4 >= MIN_PLOT_ROWS else 0
    spare -= plots
    charts = [draw_reward_plot, draw_load_plot, *[draw_watts_plot] * wide]
    if wide:
        below = [(why + spare, [draw_why, draw_decisions])]
    elif decisions:
        below = [(why, [draw_why]), (decisions + spare, [draw_decisions])]
    else:
        below = [(why + spare, [draw_why])]
    return _stack(area, (table, [draw_vm_table]), (plots, charts), *below)


def _vm(view: View, area: Region) -> list[Placement]:
    needed = len(why_lines(view, area.width, in_full=True)) + 2
    why = min(max(needed, area.height // 3), max(area.height - 12, area.height // 3))
    upper = (area.height - why + 1) // 2
    load = load_figure(view.selected)
    effects = [VM_PLOTS[each] for each in (load, VmFigure.THROUGHPUT, VmFigure.WATTS)]
    sizes = [VM_PLOTS[each] for each in (VmFigure.MEMORY, VmFigure.VCPUS, VmFigure.WEIGHT)]
    rows = (why, [draw_why_in_full]), (upper, effects), (area.height - why - upper, sizes)
    return _stack(area, *rows)


def _power(view: View, area: Region) -> list[Placement]:
    summary = min(len(power_lines(view, area.width)) + 2, area.height // 2)
    table = min(_table_rows(view), area.height - summary)
    plots = area.height - summary - table
    if plots < MIN_PLOT_ROWS - 1:
        table, plots = table + plots, 0
    charts = [draw_watts_plot, draw_vm_watts_plot]
    return _stack(
        area, (summary, [draw_power_summary]), (table, [draw_power_table]), (plots, charts)
    )
