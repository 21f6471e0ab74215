"""Turns an observation into the power model's inputs, one row for each user of the host."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from engine.arrays import Floats
from engine.observation import Observation
from engine.samples import Counter, Role


@dataclass(frozen=True, slots=True)
class Feature:
    name: str  # its column in a recording
    label: str
    component: str
    counters: tuple[Counter, ...]  # summed
    busy_rate: float  # roughly, on a busy host; for each of its CPUs if `hardware`
    hardware: bool = False


FEATURES = (
    Feature("cpu_util", "CPU time", "cpu", (Counter.CPU,), 100.0),  # percent of the whole host
    Feature("cycles", "cycles", "cpu", (Counter.CYCLES,), 2.5e9, hardware=True),
    Feature("instructions", "instructions", "cpu", (Counter.INSTRUCTIONS,), 3e9, hardware=True),
    Feature("llc_misses", "LLC misses", "cache", (Counter.LLC_MISSES,), 1e7, hardware=True),
    Feature("dram_accesses", "DRAM accesses", "dram", (Counter.DRAM_ACCESSES,), 2e7, hardware=True),
    Feature("disk_bytes", "disk", "disk", (Counter.DISK_BYTES,), 2e8),
    Feature("disk_ops", "disk", "disk", (Counter.DISK_READS, Counter.DISK_WRITES), 3e3),
    Feature("net_bytes", "network", "network", (Counter.NETWORK_BYTES,), 3e8),
)
FEATURE_NAMES = tuple(feature.name for feature in FEATURES)
CPU_COLUMN = 0
VM_SLOTS = 16  # with more VMs than this, one meter cannot tell their costs apart
MAX_RATE = 1e18
_COUNTERS = [counter for feature in FEATURES for counter in feature.counters]
_SUMS = np.array([[counter in each.counters for each in FEATURES] for counter in _COUNTERS], float)


@dataclass(frozen=True, slots=True)
class Usage:
    guests: tuple[str, ...]  # those whose rates are known
    # One row for each of `guests`, then for each other user, such as dom0. The columns are
    # FEATURES and then VM_SLOTS, each of which repeats the CPU use of the one VM that holds it.
    rows: Floats
    counted: tuple[str, ...]  # the features that the host reported
    per_cpu: Mapping[str, float]  # each hardware counter's rate for 1% of CPU use

    @property
    def totals(self) -> Floats:
        totals: Floats = self.rows.sum(axis=0)
        return totals


def read_usage(
    observation: Observation, usual_per_cpu: Mapping[str, float], slots: Sequence[str | None] = ()
) -> Usage:
    """A user with no hardware counters gets the others' rate for its CPU time, else the usual."""
    known = [vm for vm in observation.vms if Counter.CPU in vm.rates]
    guests = [vm for vm in known if vm.sample.role is Role.GUEST]
    others = [vm for vm in known if vm.sample.role is not Role.GUEST]
    users = [*(vm.rates for vm in guests + others), observation.other_rates]
    rates = np.array([[user.get(counter, np.nan) for counter in _COUNTERS] for user in users])
    reported = np.isfinite(rates) @ _SUMS > 0
    rows = np.minimum(np.where(np.isfinite(rates), rates, 0.0), MAX_RATE) @ _SUMS
    cpus = max(observation.sample.cpus, 1)
    rows[:, CPU_COLUMN] = 100 * np.minimum(rows[:, CPU_COLUMN] / cpus, 1.0)
    cpu, per_cpu, counted = rows[:, CPU_COLUMN], dict(usual_per_cpu), []
    for column, feature in enumerate(FEATURES):
        has = reported[:, column]
        # A busy CPU always counts something: all zeros come from a host with no PMU.
        if feature.hardware and not rows[:, column].any() and cpu[has].any():
            has = np.zeros_like(has)
        if has.any():
            counted.append(feature.name)
        if feature.hardware:
            if cpu[has].sum() > 1e-6:
                per_cpu[feature.name] = float(rows[has, column].sum() / cpu[has].sum())
            rows[~has, column] = cpu[~has] * per_cpu.get(feature.name, 0.0)
    names = tuple(vm.name for vm in guests)
    own = np.zeros((len(rows), VM_SLOTS))
    for slot, name in enumerate(slots):
        if name in names:
            own[names.index(name), slot] = cpu[names.index(name)]
    return Usage(names, np.hstack([rows, own]), tuple(counted), per_cpu)
