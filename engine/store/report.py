"""Each VM's SLA attainment, energy and right size over a period."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from engine.power.estimate import JOULES_PER_KWH
from engine.profile import Profile
from engine.store.history_reader import History, Period

ENOUGH_HOURS = 1.0
GOOD_ATTAINMENT_PERCENT = 99.0
COMFORTABLE_CPU_SHARE = 0.7
MEMORY_HEADROOM = 1.25
MEMORY_GRAIN_MIB = 256


@dataclass(frozen=True, slots=True)
class VmReport:
    name: str
    hours: float
    sla_percent: float | None  # of the time in which it had an SLA and could be judged
    kwh: float | None
    memory_mib: int  # at the end of the period
    vcpus: int
    peak_used_memory_mib: float | None
    p95_cpu_use: float | None
    hint: str


@dataclass(frozen=True, slots=True)
class Report:
    since_s: float
    until_s: float
    simulated: bool
    calibrated: bool
    kwh: float | None
    idle_kwh: float | None
    vms: tuple[VmReport, ...]


class _Band(NamedTuple):
    """One VM's steps that share a tenth of a CPU of use."""

    vm: str
    cpu_use: float | None
    seconds: float
    judged_s: float
    late_s: float
    late_and_busy_s: float
    late_and_full_s: float
    joules: float | None
    peak_used_mib: float | None
    late_at_mib: int | None  # the most memory at which it was late with vCPUs to spare
    last_step: int


_BANDS = """
SELECT vm, CAST(cpu_use * 10 + 0.99 AS INTEGER) / 10.0, total(span_s),
    total(span_s * (samples.late IS NOT NULL)), total(span_s * samples.late),
    total(span_s * (samples.late AND cpu_use >= 0.85 * vcpus)),
    total(span_s * (samples.late AND used_memory_mib >= 0.9 * memory_mib)),
    sum(span_s * samples.watts), max(used_memory_mib),
    max(memory_mib * (samples.late AND cpu_use < 0.85 * vcpus)), max(step)
FROM steps JOIN samples USING (step)
WHERE step BETWEEN ? AND ? AND role = 'guest' GROUP BY 1, 2 ORDER BY 1, 2
"""
_TOTALS = """
SELECT min(time_s - span_s), max(time_s), max(simulated), avg(calibrated) >= 0.95,
    sum(span_s * watts), sum(span_s * idle_watts)
FROM steps WHERE step BETWEEN ? AND ?
"""


def make_report(history: History, period: Period, profile: Profile) -> Report:
    steps = history.steps_in(period)
    bands = [_Band(*row) for row in history.rows(_BANDS, steps[0], steps[-1])]
    by_vm = (list(group) for _, group in groupby(bands, key=lambda band: band.vm))
    vms = tuple(_vm_report(history, group, profile) for group in by_vm)
    since_s, until_s, simulated, calibrated, *joules = history.rows(_TOTALS, steps[0], steps[-1])[0]
    kwh, idle_kwh = (None if each is None else each / JOULES_PER_KWH for each in joules)
    return Report(since_s, until_s, bool(simulated), bool(calibrated), kwh, idle_kwh, vms)


def _vm_report(history: History, bands: Sequence[_Band], profile: Profile) -> VmReport:
    name = bands[0].vm
    query = "SELECT memory_mib, vcpus FROM samples WHERE step = ? AND vm = ?"
    memory_mib, vcpus = history.rows(query, max(band.last_step for band in bands), name)[0]
    hours = sum(band.seconds for band in bands) / 3600
    judged_s, late_s = sum(band.judged_s for band in bands), sum(band.late_s for band in bands)
    sla_percent = 100 * (1 - late_s / judged_s) if judged_s else None
    joules = [band.joules for band in bands if band.joules is not None]
    peak_mib = max((b.peak_used_mib for b in bands if b.peak_used_mib is not None), default=None)
    p95_cpus = _p95_cpu_use(bands)
    if hours < ENOUGH_HOURS:
        hint = "too little history"
    elif sla_percent is not None and sla_percent < GOOD_ATTAINMENT_PERCENT:
        hint = _why_late(bands, late_s)
    else:
        too_little_mib = max(band.late_at_mib or 0 for band in bands)
        floor_mib = max(profile.settings_for(name).min_memory_mib, too_little_mib + 1)
        hints = _vcpu_hint(vcpus, p95_cpus), _memory_hint(memory_mib, peak_mib, floor_mib)
        hint = "; ".join(filter(None, hints)) or "right-sized"
    kwh = sum(joules) / JOULES_PER_KWH if joules else None
    return VmReport(name, hours, sla_percent, kwh, memory_mib, vcpus, peak_mib, p95_cpus, hint)


def _p95_cpu_use(bands: Sequence[_Band]) -> float | None:
    known = [band for band in bands if band.cpu_use is not None]
    above_s = 0.05 * sum(band.seconds for band in known)
    for band in reversed(known):
        above_s -= band.seconds
        if above_s < 0:
            return band.cpu_use
    return None


def _why_late(bands: Sequence[_Band], late_s: float) -> str:
    if sum(band.late_and_full_s for band in bands) > late_s / 3:
        return "more memory: it was full while late"
    if sum(band.late_and_busy_s for band in bands) > late_s / 3:
        return "more vCPUs: they were busy while late"
    return "do not shrink: late, but not for its vCPUs"


def _vcpu_hint(vcpus: int, p95_cpus: float | None) -> str:
    """A 95th percentile of 1.3 CPUs asks for 2 vCPUs, and 1.5 for 3."""
    if p95_cpus is None:
        return "CPU use unknown"
    wanted = max(math.ceil(p95_cpus / COMFORTABLE_CPU_SHARE - 1e-9), 1)
    worth_it = wanted < vcpus or p95_cpus >= 0.9 * vcpus
    return f"vCPUs {vcpus} -> {wanted}" if worth_it else ""


def _memory_hint(memory_mib: int, peak_mib: float | None, floor_mib: int) -> str:
    """Never under half: a guest's "use" leaves out the page cache that it may live on."""
    if peak_mib is None:
        return "memory use unknown"
    needed_mib = max(MEMORY_HEADROOM * peak_mib, memory_mib / 2, floor_mib)
    wanted = MEMORY_GRAIN_MIB * math.ceil(needed_mib / MEMORY_GRAIN_MIB)
    if wanted <= 0.75 * memory_mib:
        return f"memory {memory_mib} -> {wanted} MiB, unless it needs the cache"
    return f"memory {memory_mib} -> {wanted} MiB" if peak_mib >= 0.9 * memory_mib else ""
