"""What history costs to write and read: python -m tests.benchmarks.history"""

import os
import resource
import subprocess
import tempfile
import time
from contextlib import closing
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

from engine.store.history_reader import History, Period
from tests.benchmarks.console import host_options, tell
from tests.console.scenes import write_history
from tests.console.tmux import VCONF

DAY_STEPS = 1440


def children_cpu_s():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def cpu_of(*arguments):
    before_s = children_cpu_s()
    with Path(os.devnull).open("w") as nowhere:
        subprocess.run([*VCONF, *arguments], stdout=nowhere, stderr=nowhere, check=True)
    return children_cpu_s() - before_s


def measure(folder, vms):
    """Twenty steps of the simulator, repeated to fill a week."""
    options = host_options(folder, vms)
    cpu_of("run", "--steps", "20", *options)
    with closing(History(next(Path(options[-1]).rglob("history.db")))) as history:
        real = [history.snapshot(step) for step in history.steps_in(Period())]
    week = islice(cycle(real), 7 * DAY_STEPS)
    path, start_s = Path(folder) / f"{vms}.db", time.process_time()
    write_history(
        path, (replace(s, time_s=60.0 * n, recent_changes=()) for n, s in enumerate(week))
    )
    step_ms = 1000 * (time.process_time() - start_s) / (7 * DAY_STEPS)
    day_mib = path.stat().st_size / 2**20 / 7
    report_s, export_s = (cpu_of(command, "--file", path) for command in ("report", "export"))
    tell(
        f"{vms} VMs: {step_ms:.1f} ms a step, {day_mib:.1f} MiB a day; "
        f"a week's report {report_s:.1f} s, export {export_s:.1f} s"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for count in (5, 50):
            measure(scratch, count)
