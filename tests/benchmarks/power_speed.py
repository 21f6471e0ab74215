"""Time and memory of the power commands and the monitor, and ONNX against scikit-learn.

`python -m tests.benchmarks.power_speed SERVER.csv`. The rows are repeated, with 1% noise, to size.
"""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

from engine.power.dataset import read_dataset
from engine.power.features import FEATURE_NAMES
from engine.power.model import PowerModel
from engine.power.monitor import PowerMonitor
from engine.power.settings import PowerSettings
from engine.samples import Counter
from engine.training.power_export import export_model
from engine.training.power_fit import fit_model
from tests.power.hosts import observation_of


def command_cost(*arguments):
    started = time.perf_counter()
    command = [sys.executable, "-m", "vconf_tui", "power", *map(str, arguments)]
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    assert status == 0
    cpu_s, wall_s = usage.ru_utime + usage.ru_stime, time.perf_counter() - started
    return f"{cpu_s:.1f} s of CPU, {wall_s:.1f} s in all, {usage.ru_maxrss >> 10} MiB"


def median_ms(work):
    times_ms = []
    for _ in range(200):
        started = time.thread_time()
        work()
        times_ms.append(1000 * (time.thread_time() - started))
    return f"{np.median(times_ms):.2f} ms"


def main(server, folder):
    data, rng = read_dataset(server), np.random.default_rng(0)
    path, model = folder / "data.csv", folder / "model.onnx"
    for count in (10_000, 100_000):
        rows = np.linspace(0, len(data.watts) - 1, count).astype(int)
        table = np.column_stack([data.rows, data.watts])[rows]
        table *= rng.normal(1, 0.01, table.shape)
        np.savetxt(
            path, table, "%.2f", ",", header=",".join([*data.features, "watts"]), comments=""
        )
        print(f"fit, {count} rows: {command_cost('fit', path, '--out', model)}")
        print(f"predict, {count} rows: {command_cost('predict', model, path)}")

    live = read_dataset(server, [name for name in data.features if name in FEATURE_NAMES])
    fitted = fit_model(live.rows, live.watts)
    model.write_bytes(export_model(fitted, live.features))
    gap_w = np.abs(PowerModel.load(model).predict(live.rows).watts - fitted.predict(live.rows))
    print(f"ONNX against scikit-learn, {len(gap_w)} rows: at most {gap_w.max():.1e} W apart")

    for count in (100, 1000):
        rates = dict.fromkeys(Counter, 1e4) | {Counter.CPU: 4 / count}
        observation = observation_of({f"vm{index}": rates for index in range(count)}, 200.0)
        monitor = PowerMonitor(PowerSettings(model=model))
        estimate, record = (
            partial(each, observation) for each in (monitor.estimate, monitor.record)
        )
        print(f"{count} VMs: estimate {median_ms(estimate)}, with learning {median_ms(record)}")
    print(f"load average {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), Path(scratch))
