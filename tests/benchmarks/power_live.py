"""Replays real servers' recordings through the live monitor, with its worker process.

`python -m tests.benchmarks.power_live SERVER.csv...`. Halfway, the watts are raised by 20%.
Errors are of the estimate made before each reading was seen.
"""

import sys
import time
from pathlib import Path

import anyio
import numpy as np

from engine.power.dataset import read_dataset
from engine.power.monitor import PowerMonitor
from engine.power.retraining import Retrainer
from engine.power.settings import PowerSettings
from engine.samples import Counter
from tests.power.hosts import observation_of

CPUS = 24
SPAN_S = 10.0
COUNTERS = {
    "cpu_util": Counter.CPU,
    "disk_bytes": Counter.DISK_BYTES,
    "net_bytes": Counter.NETWORK_BYTES,
    "cycles": Counter.CYCLES,
    "instructions": Counter.INSTRUCTIONS,
    "llc_misses": Counter.LLC_MISSES,
}


def pooled_rows(path):
    """Means of 10 s, as the monitor pools a meter's readings."""
    data = read_dataset(path, tuple(COUNTERS))
    times = np.loadtxt(path, delimiter=",", skiprows=1, usecols=0)
    size = round(SPAN_S / np.median(np.diff(times)))
    table = np.column_stack([data.rows, data.watts])[: len(data.watts) // size * size]
    table[:, 0] *= CPUS / 100
    return table.reshape(-1, size, table.shape[1]).mean(axis=1)


async def longest_stall(stalls_ms):
    """The CPU time that the event loop spent before this task had its turn."""
    while True:
        started = time.thread_time()
        await anyio.sleep(0.001)
        stalls_ms.append(1000 * (time.thread_time() - started))


async def replay(path, with_worker):
    rows, settings = pooled_rows(path), PowerSettings()
    shift = len(rows) // 2
    rows[shift:, -1] *= 1.2
    errors, idle, stalls_ms = [], [], []
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(longest_stall, stalls_ms)
        retrainer = Retrainer(settings.retrain_error_percent, tasks)
        monitor = PowerMonitor(settings, retrainer=retrainer if with_worker else None)
        for *rates, watts in rows:
            rates = dict(zip(COUNTERS.values(), rates, strict=True))
            observation = observation_of({"vm": rates}, watts, span_s=SPAN_S, cpus=CPUS)
            errors.append(100 * abs(monitor.estimate(observation).watts / watts - 1))
            idle.append(monitor.record(observation).idle_watts)
            await anyio.lowlevel.checkpoint()
            while retrainer.running:  # noqa: ASYNC110
                await anyio.sleep(0.05)
        tasks.cancel_scope.cancel()
    print(
        f"{path.stem:<18} {'worker ' if with_worker else 'in line'} MAPE {np.mean(errors):.2f}; "
        f"5 to 10 minutes after the shift {np.mean(errors[shift + 30 : shift + 60]):.2f}; "
        f"longest stall {max(stalls_ms):.0f} ms; "
        f"idle before the shift {np.percentile(idle[:shift], [5, 50, 95]).round()} W "
        f"(lowest watts {rows[:shift, -1].min():.0f})",
        flush=True,
    )


if __name__ == "__main__":
    for name in sys.argv[1:]:
        for with_worker in (False, True):
            anyio.run(replay, Path(name), with_worker)
