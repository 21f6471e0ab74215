"""Framed plots of the host's and the selected VM's figures."""

from collections.abc import Callable, Sequence

from engine.store.figures import HostFigure, VmFigure, vm_watts
from vconf_tui.drawing.charts import Plot, draw_plot, plot_points
from vconf_tui.drawing.inks import Ink
from vconf_tui.drawing.lines import GAP, Line, framed, shorten, width_of
from vconf_tui.readings import load_figure
from vconf_tui.trends import resized, span_s
from vconf_tui.view import View
from vconf_tui.wording import compact, duration, figure

Draw = Callable[[View, int, int], list[Line]]

_VM_PLOTS = {
    VmFigure.RESPONSE: ("Response", " ms", Ink.GOOD),
    VmFigure.THROUGHPUT: ("Throughput", "/s", Ink.ACCENT),
    VmFigure.WATTS: ("Watts", "", Ink.POWER),
    VmFigure.CPU_USE: ("CPU use", "", Ink.ACCENT),
    VmFigure.MEMORY: ("Memory", " MiB", Ink.ACCENT),
    VmFigure.VCPUS: ("vCPUs", "", Ink.ACCENT),
    VmFigure.WEIGHT: ("Weight", "", Ink.ACCENT),
}


def draw_reward_plot(view: View, width: int, height: int) -> list[Line]:
    plot = Plot(_host_values(view, HostFigure.REWARD, width), Ink.GOOD, top=1.0)
    return _frame(view, "Reward", figure(view.snapshot.reward, 2), plot, width, height)


def draw_watts_plot(view: View, width: int, height: int) -> list[Line]:
    power = view.snapshot.power
    plot = Plot(_host_values(view, HostFigure.WATTS, width), Ink.POWER)
    now = f"~{figure(power.watts)}" if power else figure(None)
    return _frame(view, "Host watts", now, plot, width, height)


def draw_load_plot(view: View, width: int, height: int) -> list[Line]:
    return _vm_plot(view, load_figure(view.selected), width, height, True)


def draw_vm_watts_plot(view: View, width: int, height: int) -> list[Line]:
    return _vm_plot(view, VmFigure.WATTS, width, height, True)


def _drawer(shown: VmFigure) -> Draw:
    return lambda view, width, height: _vm_plot(view, shown, width, height, False)


VM_PLOTS = {shown: _drawer(shown) for shown in _VM_PLOTS}


def _host_values(view: View, shown: HostFigure, width: int) -> Sequence[float]:
    return view.trends.host(shown, plot_points(width - 4))


def _vm_plot(view: View, shown: VmFigure, width: int, height: int, named: bool) -> list[Line]:
    title, unit, ink = _VM_PLOTS[shown]
    vm = view.selected
    if vm is None:
        return _frame(view, title, "", Plot(()), width, height)
    points = plot_points(width - 4)
    plot = Plot(
        view.trends.vm(vm.name, shown, points),
        ink,
        limit=vm.sla_ms if shown is VmFigure.RESPONSE else None,
        marks=resized(view.trends, vm.name, points),
        top=vm.vcpus if shown is VmFigure.CPU_USE else 0.0,
    )
    now = vm_watts(view.snapshot, vm) if shown is VmFigure.WATTS else getattr(vm, shown)
    text = "" if now is None else f"{'~' * (shown is VmFigure.WATTS)}{compact(now)}{unit}"
    title = f"{title} of {shorten(vm.name, max(width - 32, 8))}" if named else title
    return _frame(view, title, text, plot, width, height)


def _frame(view: View, title: str, now: str, plot: Plot, width: int, height: int) -> list[Line]:
    ink = Ink.FAINT if view.stale_reason else plot.ink
    if plot.limit and plot.values and plot.values[-1] > plot.limit:
        ink = Ink.BAD
    foot: Line = []
    if seconds := span_s(view.trends, len(plot.values)):
        foot = [(f"last {duration(seconds)}", Ink.FAINT)]
    legends = [("▲ change", any(plot.marks)), ("╌ SLA", plot.limit is not None)]
    for legend in (legend for legend, applies in legends if applies):
        if width_of(foot) + len(legend) + 8 <= width:
            foot = [(legend, Ink.WARN), GAP, GAP, *foot]
    heading = [(title, Ink.STRONG), GAP, (now, ink)] if now else [(title, Ink.STRONG)]
    return framed(heading, draw_plot(plot, width - 4, height - 2), width, height, foot=foot)
