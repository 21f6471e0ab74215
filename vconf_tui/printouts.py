"""Plain text for the shell: a look at the host, a step, a report."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich.cells import cell_len

from engine.reward import Basis
from engine.snapshot import Snapshot, StepReport, VmView
from engine.store.figures import is_late, vm_watts
from engine.text import printable
from vconf_tui.wording import UNKNOWN, clock, compact, figure, move, outcome, pins

if TYPE_CHECKING:
    from engine.store.report import Report


def status_text(snapshot: Snapshot) -> str:
    host = [
        printable(snapshot.host_label) + " (simulated)" * snapshot.simulated,
        f"CPU {figure(snapshot.cpu_use, 1)}/{snapshot.cpus}",
        f"free memory {snapshot.free_memory_mib}/{snapshot.memory_mib} MiB",
    ]
    headings = [
        "VM",
        "MEMORY MiB",
        "vCPUs",
        "WEIGHT",
        "REQ/S",
        "ms/SLA",
        "SCORE",
        "PENALTY",
        "WATTS",
    ]
    rows = [_vm_row(snapshot, vm) for vm in snapshot.vms]
    notes = [f"{vm.name}: {note}" for vm in snapshot.vms for note in vm.notes]
    notes += [f"{vm.name}: pinned: {pins(vm, snapshot.time_s)}" for vm in snapshot.vms if vm.pins]
    notes += [f"alert: {alert.message}" for alert in snapshot.alerts]
    parts = [f"{', '.join(host)}\n{_verdict(snapshot)}", _aligned([headings, *rows])]
    return "\n\n".join(filter(None, [*parts, "\n".join(map(printable, notes))]))


def step_text(report: StepReport) -> str:
    snapshot = report.snapshot
    head = f"{clock(snapshot.time_s, snapshot.virtual_clock)} step {snapshot.step} {snapshot.mode}"
    verdict = f"no observation: {snapshot.error}" if snapshot.error else _verdict(snapshot)
    changes = (
        f"  {outcome(change)}: {change.vm} {move(change)}: {change.refusal or change.reason}"
        for change in report.changes
    )
    lines = [f"{head}{' (simulated)' * snapshot.simulated}: {verdict}", *changes]
    return "\n".join(map(printable, lines))


def report_text(report: "Report", virtual_clock: bool) -> str:
    since, until = (clock(at, virtual_clock, date=True) for at in (report.since_s, report.until_s))
    basis = "estimated" if report.calibrated else "estimated, uncalibrated"
    head = (
        f"{since} to {until}{' (simulated)' * report.simulated}\n"
        f"Host: {figure(report.kwh, 3)} kWh, of which idle {figure(report.idle_kwh, 3)} ({basis})"
    )
    headings = ["VM", "HOURS", "SLA MET", "kWh", "PEAK/MiB", "P95/vCPUs", "HINT"]
    rows = [
        [
            vm.name,
            figure(vm.hours, 1),
            # Rounded down, so that 100% means that it was never late.
            UNKNOWN if vm.sla_percent is None else f"{math.floor(vm.sla_percent * 10) / 10}%",
            figure(vm.kwh, 3),
            f"{_whole(vm.peak_used_memory_mib)}/{vm.memory_mib}",
            f"{figure(vm.p95_cpu_use, 1)}/{vm.vcpus}",
            vm.hint,
        ]
        for vm in report.vms
    ]
    return f"{head}\n\n{_aligned([headings, *rows], text_columns=(0, 6))}"


def _whole(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:.0f}"


def _verdict(snapshot: Snapshot) -> str:
    parts = [f"reward {figure(snapshot.reward, 2)}"]
    if power := snapshot.power:
        parts.append(f"~{figure(power.watts)} watts{' (uncalibrated)' * (not power.calibrated)}")
    if late := [printable(vm.name) for vm in snapshot.vms if is_late(vm)]:
        parts.append(f"late: {', '.join(late)}")
    return ", ".join(parts)


def _vm_row(snapshot: Snapshot, vm: VmView) -> list[str]:
    watts = vm_watts(snapshot, vm)
    return [
        vm.name,
        f"{_whole(vm.used_memory_mib)}/{vm.memory_mib}",
        f"{figure(vm.cpu_use, 1)}/{vm.vcpus}",
        _whole(vm.weight),
        compact(vm.throughput),
        f"{compact(vm.response_ms)}/{compact(vm.sla_ms)}",
        "~" * (vm.score.basis is Basis.ESTIMATED) + figure(vm.score.value, 2),
        figure(vm.score.penalty, 2),
        "~" * (watts is not None) + figure(watts, 1),
    ]


def _aligned(rows: Sequence[Sequence[str]], text_columns: Sequence[int] = (0,)) -> str:
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def padded(cell: str, column: int) -> str:
        padding = " " * (widths[column] - cell_len(cell))
        return cell + padding if column in text_columns else padding + cell

    return "\n".join("  ".join(map(padded, row, range(len(row)))).rstrip() for row in rows)
