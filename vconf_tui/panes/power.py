"""Where the host's watts go, and how far the model can be trusted."""

from collections.abc import Callable

from engine.power.estimate import PowerEstimate
from engine.snapshot import VmView
from engine.store.figures import VmFigure, vm_watts
from vconf_tui.drawing.charts import bar, levels, sparkline
from vconf_tui.drawing.inks import Ink
from vconf_tui.drawing.lines import Line, framed, wrap_all
from vconf_tui.panes.table import Column, draw_table
from vconf_tui.panes.vm_table import NOTHING, estimate, watts_cell
from vconf_tui.view import View
from vconf_tui.wording import figure

_LEGEND: Line = [("watts above idle, by cause  ~ estimated  - unknown", Ink.FAINT)]


def draw_power_table(view: View, width: int, height: int) -> list[Line]:
    return draw_table(view, _COLUMNS, _LEGEND, width, height)


def draw_power_summary(view: View, width: int, height: int) -> list[Line]:
    return framed([("Power", Ink.STRONG)], power_lines(view, width), width, height)


def power_lines(view: View, width: int) -> list[Line]:
    power = view.snapshot.power
    if power is None:
        return [[("no estimate yet: it takes two samples", Ink.FAINT)]]
    shares = {
        "Idle": power.idle_watts,
        "dom0/host": power.other_watts,
        "VMs": power.watts - power.idle_watts - power.other_watts,
    }
    bars = [
        [
            (f"{label:<10}", Ink.FAINT),
            *bar(watts / max(power.watts, 1e-9), width - 28, Ink.POWER),
            (f"{'~' + figure(watts, 1):>7} W", Ink.ESTIMATE),
            (f"{figure(100 * watts / max(power.watts, 1e-9)):>4}%", Ink.FAINT),
        ]
        for label, watts in shares.items()
    ]
    energy_kwh = sum(share.energy_kwh for share in power.vms.values())
    total = f"~{figure(power.watts, 1)} W; these VMs have used ~{figure(energy_kwh, 3)} kWh"
    facts = [
        [("Total     ", Ink.FAINT), (total, Ink.PLAIN)],
        [("Error     ", Ink.FAINT), _trust(power)],
        [("Model     ", Ink.FAINT), (power.basis, Ink.PLAIN)],
    ]
    return bars + wrap_all(facts, width - 4, 10)


def _trust(power: PowerEstimate) -> tuple[str, Ink]:
    state = "calibrated" if power.calibrated else "uncalibrated"
    error = "not known" if power.error_percent is None else f"{figure(power.error_percent, 1)}%"
    meter = "no meter is being read"
    if power.measured_watts is not None:
        meter = f"the meter reads {figure(power.measured_watts, 1)} W"
    return f"{error}, {state}; {meter}", Ink.PLAIN if power.calibrated else Ink.WARN


def _part(name: str) -> Callable[[View, VmView, int], Line]:
    def cell(view: View, vm: VmView, width: int) -> Line:
        share = view.snapshot.power.vms.get(vm.name) if view.snapshot.power else None
        watts = share.parts_w.get(name) if share else None
        return NOTHING if watts is None else [(figure(watts, 1), Ink.PLAIN)]

    return cell


def _energy(view: View, vm: VmView, width: int) -> Line:
    share = view.snapshot.power.vms.get(vm.name) if view.snapshot.power else None
    return estimate(share.energy_kwh if share else None, 3)


def _share(view: View, vm: VmView, width: int) -> Line:
    power, watts = view.snapshot.power, vm_watts(view.snapshot, vm)
    if power is None or watts is None:
        return []
    return bar(watts / max(power.watts - power.idle_watts, 1e-9), width, Ink.POWER)


def _trend(view: View, vm: VmView, width: int) -> Line:
    return sparkline(levels(view.trends.vm(vm.name, VmFigure.WATTS, width)), width, Ink.POWER)


_COLUMNS = (
    Column("WATTS", 6, watts_cell, "watts"),
    Column("SHARE", 24, _share, need=2, right=False),
    Column("CPU", 5, _part("cpu")),
    Column("CACHE", 5, _part("cache")),
    Column("DRAM", 5, _part("dram")),
    Column("DISK", 5, _part("disk")),
    Column("NET", 5, _part("network")),
    Column("kWh", 8, _energy),
    Column("TREND", 8, _trend, need=1, right=False, stretches=True),
)
