"""The main table: each VM's use beside its allocation, its SLA, score and watts."""

from engine.reward import Basis
from engine.samples import Resource
from engine.snapshot import VmView
from engine.store.figures import VmFigure, vm_watts
from vconf_tui.drawing.charts import bar, levels, sparkline
from vconf_tui.drawing.inks import Ink
from vconf_tui.drawing.lines import GAP, Line
from vconf_tui.panes.table import HEALTH_INKS, Column, draw_table
from vconf_tui.readings import health, load_figure
from vconf_tui.view import View
from vconf_tui.wording import UNKNOWN, compact, figure

NOTHING: Line = [(UNKNOWN, Ink.FAINT)]
_LEGEND: Line = [
    ("! late  ? at risk  * pinned  ▲ advice  → pending  ~ estimated  - unknown", Ink.FAINT)
]


def draw_vm_table(view: View, width: int, height: int) -> list[Line]:
    vms = view.snapshot.vms
    big_memory = any(max(vm.memory_mib, vm.pending.get(Resource.MEMORY, 0)) > 9999 for vm in vms)
    columns = _columns(big_memory, any(vm.vcpus > 9 for vm in vms))
    return draw_table(view, columns, _LEGEND, width, height)


def estimate(value: float | None, digits: int) -> Line:
    return NOTHING if value is None else [(f"~{figure(value, digits)}", Ink.ESTIMATE)]


def _mib(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    return f"{value:.0f}" if value < 100_000 else f"{value / 1024:.0f}G"


def _allocation(view: View, vm: VmView, resource: Resource, use: str) -> Line:
    shown = _mib if resource is Resource.MEMORY else lambda n: UNKNOWN if n is None else str(n)
    held = shown(getattr(vm, resource))
    mark = ("*", Ink.KEY) if resource in vm.pins else GAP
    for advice in view.snapshot.advice:
        if advice.vm == vm.name and advice.resource is resource:
            mark = "▲" if advice.new > advice.old else "▼", Ink.WARN
    if resource in vm.pending:
        return [(f"{held}→{shown(vm.pending[resource])}", Ink.WARN), mark]
    return [(use, Ink.FAINT), (held, Ink.PLAIN), mark]


def _memory(view: View, vm: VmView, width: int) -> Line:
    return _allocation(view, vm, Resource.MEMORY, f"{_mib(vm.used_memory_mib)}/")


def _memory_bar(view: View, vm: VmView, width: int) -> Line:
    used = vm.used_memory_mib
    return [] if used is None else bar(used / max(vm.memory_mib, 1), width)


def _cpus(view: View, vm: VmView, width: int) -> Line:
    return _allocation(view, vm, Resource.VCPUS, f"{figure(vm.cpu_use, 1)}/")


def _cpu_bar(view: View, vm: VmView, width: int) -> Line:
    return [] if vm.cpu_use is None else bar(vm.cpu_use / max(vm.vcpus, 1), width)


def _weight(view: View, vm: VmView, width: int) -> Line:
    if Resource.WEIGHT in vm.pending:
        return [(f"→{vm.pending[Resource.WEIGHT]}", Ink.WARN), GAP]
    return _allocation(view, vm, Resource.WEIGHT, "")


def _response(view: View, vm: VmView, width: int) -> Line:
    if vm.response_ms is None and vm.sla_ms is None:
        return NOTHING
    sla = f"/{compact(vm.sla_ms)}", Ink.FAINT
    return [(compact(vm.response_ms), HEALTH_INKS[health(vm)]), sla]


def _throughput(view: View, vm: VmView, width: int) -> Line:
    return NOTHING if vm.throughput is None else [(compact(vm.throughput), Ink.PLAIN)]


def _score(view: View, vm: VmView, width: int) -> Line:
    score = vm.score
    if score.basis is Basis.ESTIMATED:
        return estimate(score.value, 2)
    if score.basis is Basis.MEASURED and score.value is not None:
        return [(figure(score.value, 2), Ink.PLAIN if score.value > 0 else Ink.BAD)]
    words = {Basis.IDLE: ("idle", Ink.FAINT), Basis.SILENT: ("silent", Ink.BAD)}
    return [words[score.basis]] if score.basis in words else NOTHING


def _penalty(view: View, vm: VmView, width: int) -> Line:
    return [(figure(vm.score.penalty, 2), Ink.BAD if vm.score.penalty else Ink.FAINT)]


def watts_cell(view: View, vm: VmView, width: int) -> Line:
    return estimate(vm_watts(view.snapshot, vm), 1)


def _trend(view: View, vm: VmView, width: int) -> Line:
    if load_figure(vm) is VmFigure.CPU_USE:
        use = view.trends.vm(vm.name, VmFigure.CPU_USE, width)
        return sparkline(levels(use, top=vm.vcpus), width, Ink.ACCENT)
    response = view.trends.vm(vm.name, VmFigure.RESPONSE, width)
    late = [each > vm.sla_ms for each in response] if vm.sla_ms else []
    return sparkline(levels(response, top=vm.sla_ms or 0.0), width, Ink.GOOD, late)


def _agent(view: View, vm: VmView, width: int) -> Line:
    if any(change.vm == vm.name for change in view.snapshot.advice):
        return [("advice is waiting", Ink.WARN)]
    summary = vm.explanation.summary if vm.explanation else ""
    return [(summary or "; ".join(vm.notes), Ink.FAINT)]


def _columns(big_memory: bool, many_vcpus: bool) -> tuple[Column, ...]:
    return (
        Column("MEM MiB ", 10 + 2 * big_memory, _memory, "memory"),
        Column("", 10, _memory_bar, need=4),
        Column("vCPUs ", 6 + 2 * many_vcpus, _cpus, "cpu"),
        Column("", 10, _cpu_bar, need=4),
        Column("WEIGHT", 6, _weight, "weight"),
        Column("REQ/S", 6, _throughput, need=2),
        Column("ms/SLA", 9, _response, "response"),
        Column("SCORE", 6, _score, "score"),
        Column("PENALTY", 7, _penalty, "penalty"),
        Column("WATTS", 5, watts_cell, "watts"),
        Column("TREND", 4, _trend, need=1, right=False, stretches=True),
        Column("AGENT", 56, _agent, need=5, right=False),
    )
