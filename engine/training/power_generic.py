"""Makes the shipped generic power model: `python -m engine.training.power_generic [SERVER.csv...]`.

Given servers' recordings, it first rewrites the summary curves that the model is fitted to.
"""

import csv
import itertools
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from engine.arrays import Floats
from engine.power.dataset import read_dataset
from engine.power.model import GENERIC_FILE
from engine.shipped import shipped_folder
from engine.tables import read_table
from engine.training.power_export import export_model
from engine.training.power_fit import fit_curves, fit_model

CURVES_FILE = "power-curves.csv"
SEED = 0
POINTS = {
    "cpu_util": (0, 0.5, 1, 2, 4, 7, 10, 15, 20, 25, 30, 40, 50, 60, 70, 80, 90, 100),
    "disk_bytes": (0, 1e6, 1e7, 5e7, 1e8, 3e8),
    "net_bytes": (0, 1e6, 1e7, 5e7, 1e8, 3e8),
}
Summary = Mapping[str, Floats]  # at each of POINTS, watts over idle as a share of those at 100% CPU


def summarise(recording: Path) -> Summary:
    dataset = read_dataset(recording, tuple(POINTS))
    curves = fit_curves(dataset.rows, dataset.watts)
    parts = {
        name: curves.parts_w(np.outer(points, np.ones(len(POINTS))))[:, column]
        for column, (name, points) in enumerate(POINTS.items())
    }
    return {name: part / parts["cpu_util"][-1] for name, part in parts.items()}


def write_summaries(path: Path, summaries: Mapping[str, Summary]) -> None:
    with path.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["server", "feature", "rate", "share"])
        for (server, summary), name in itertools.product(summaries.items(), POINTS):
            for point, share in zip(POINTS[name], summary[name], strict=True):
                writer.writerow([server, name, f"{point:g}", f"{share:.4f}"])


def read_summaries(path: Path) -> dict[str, Summary]:
    table = read_table(path, ["server", "feature", "share"])
    servers, features = np.array(table.cells["server"]), np.array(table.cells["feature"])
    shares = table.numbers("share")
    return {
        server: {name: shares[(servers == server) & (features == name)] for name in POINTS}
        for server in dict.fromkeys(table.cells["server"])
    }


def fit_generic(summaries: Sequence[Summary]) -> bytes:
    """A model of a server that idles at 100 W and draws 200 W at full CPU load."""
    shares = [np.mean([summary[name] for summary in summaries], axis=0) for name in POINTS]
    rows = np.array(list(itertools.product(*POINTS.values())), dtype=np.float64)
    watts = 100 * (1 + np.array(list(itertools.product(*shares))).sum(axis=1))
    return export_model(fit_model(rows, watts, SEED), tuple(POINTS))


def main(recordings: Sequence[Path]) -> None:
    folder = shipped_folder("models")
    if recordings:
        write_summaries(folder / CURVES_FILE, {path.stem: summarise(path) for path in recordings})
    summaries = read_summaries(folder / CURVES_FILE)
    (folder / GENERIC_FILE).write_bytes(fit_generic(list(summaries.values())))


if __name__ == "__main__":
    main([Path(argument) for argument in sys.argv[1:]])
