"""Power models on real servers: `python -m tests.benchmarks.power_accuracy SERVER.csv...`."""

import argparse
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from engine.power.dataset import read_dataset
from engine.power.host_model import IDLE_W_PER_ROOT_CPU, PEAK_OVER_IDLE
from engine.power.model import PowerModel
from engine.training.power_evaluation import error_of, evaluate
from engine.training.power_fit import SVR_ROWS
from engine.training.power_generic import POINTS, fit_generic, summarise

BASIC = tuple(POINTS)


def compare_models(paths, features, paper_rows):
    results = {path.stem: evaluate(read_dataset(path, features), paper_rows) for path in paths}
    for test in next(iter(results.values())):
        print(f"\n{test}, {', '.join(features or ['all counters'])}: MAPE by workload (by row)")
        figures = {
            server: [
                (tests[test].mean[name].mape_percent, tests[test].pooled[name].mape_percent)
                for name in tests[test].mean
            ]
            for server, tests in results.items()
        }
        figures["mean"] = np.mean(list(figures.values()), axis=0)
        print(" " * 20 + "".join(f"{name:>16}" for name in results[paths[0].stem][test].mean))
        for server, row in figures.items():
            print(f"{server:<20}" + "".join(f"{mean:8.2f} ({pooled:5.2f})" for mean, pooled in row))
        print("default / paper SVR: {:.2f} ({:.2f})".format(*row[-1] / row[-2]), flush=True)


def generic_left_out(paths, cpu_counts):
    summaries = {path: summarise(path) for path in paths}
    print("\ngeneric model on a server left out of its fit: MAPE by row")
    for path, cpus in zip(paths, cpu_counts, strict=True):
        model = PowerModel(fit_generic([s for p, s in summaries.items() if p != path]), "generic")
        data = read_dataset(path, BASIC)
        rest, full = model.predict(np.array([[0.0, 0, 0], [100.0, 0, 0]])).watts
        share = (model.predict(data.rows).watts - rest) / (full - rest)
        # What an admin would read off a meter, at rest and at full CPU load.
        idle_w, peak_w = np.percentile(data.watts, 1), data.watts[data.rows[:, 0] >= 90].mean()
        stated = error_of(idle_w + (peak_w - idle_w) * share, data.watts)
        guess_w = IDLE_W_PER_ROOT_CPU * cpus**0.5
        guessed = error_of(guess_w * (1 + (PEAK_OVER_IDLE - 1) * share), data.watts)
        print(
            f"{path.stem:<20} given {idle_w:.0f} and {peak_w:.0f} W: {stated.mape_percent:.1f}; "
            f"guessed from {cpus} CPUs: {guessed.mape_percent:.1f}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("servers", type=Path, nargs="+")
    parser.add_argument("--basic", action="store_true", help="CPU, disk and network alone")
    parser.add_argument("--paper-rows", type=int, default=SVR_ROWS)
    parser.add_argument("--generic", type=int, nargs="+", metavar="CPUS", help="of each server")
    options = parser.parse_args()
    with threadpool_limits(1):
        if options.generic:
            generic_left_out(options.servers, options.generic)
        else:
            compare_models(options.servers, BASIC if options.basic else None, options.paper_rows)
