"""What the simulated host draws, and its hardware counters."""

from dataclasses import dataclass

import numpy as np

from engine.arrays import Floats
from engine.samples import Counter
from engine.simulator.settings import SimulationSettings
from engine.simulator.world import Activity, Workloads

CYCLES_PER_S = 2.5e9
BYTES_PER_IO = 16384
PAGE_MIB = 1 / 256


@dataclass(frozen=True, slots=True)
class Draw:
    host_watts: float
    vm_watts: Floats


def counter_rates(work: Workloads, activity: Activity) -> dict[Counter, Floats]:
    outcome = activity.outcome
    throughput, cycles = outcome.throughput, outcome.cpu_use * CYCLES_PER_S
    misses = cycles * work["misses_per_kilocycle"] / 1000
    return {
        Counter.CPU: outcome.cpu_use,
        Counter.CPU_WAIT: outcome.cpu_wait,
        Counter.DISK_READS: throughput * activity.reads,
        Counter.DISK_WRITES: throughput * work["writes"],
        Counter.DISK_BYTES: throughput * (activity.reads + work["writes"]) * BYTES_PER_IO,
        Counter.NETWORK_BYTES: throughput * work["network_kib"] * 1024,
        Counter.SWAP_IN: throughput * activity.swap_ios * PAGE_MIB,
        Counter.CYCLES: cycles,
        Counter.INSTRUCTIONS: cycles * work["intensity"] ** 2,
        Counter.LLC_MISSES: misses,
        Counter.DRAM_ACCESSES: 1.4 * misses,
    }


def draw(
    settings: SimulationSettings, work: Workloads, rates: dict[Counter, Floats], dom0_cpus: float
) -> Draw:
    """Each part's power is concave in its total use, and falls on the VMs by their use of it."""
    ios = rates[Counter.DISK_READS] + rates[Counter.DISK_WRITES]
    parts = (  # share of the dynamic range, each VM's use, dom0's use, exponent
        (
            0.68,
            rates[Counter.CPU] * work["intensity"] / settings.cpus,
            dom0_cpus / settings.cpus,
            0.8,
        ),
        (0.2, rates[Counter.DRAM_ACCESSES] / (settings.cpus * CYCLES_PER_S * 0.008), 0.0, 0.7),
        (0.08, ios / settings.disk_iops, 0.0, 0.9),
        (0.04, rates[Counter.NETWORK_BYTES] / 125e6, 0.0, 1.0),
    )
    range_w = settings.peak_watts - settings.idle_watts
    host_watts, vm_watts = settings.idle_watts, np.zeros_like(ios)
    for share, use, dom0_use, exponent in parts:
        total = max(float(use.sum()) + dom0_use, 1e-9)
        part_w = range_w * share * total**exponent
        host_watts += part_w
        vm_watts += part_w * use / total
    return Draw(host_watts * work.phase.power_factor, vm_watts * work.phase.power_factor)
