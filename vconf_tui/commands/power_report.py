"""The tables and the plot of `vconf power evaluate`, in ASCII and within 80 columns."""

from collections.abc import Iterator, Mapping

import numpy as np

from engine.arrays import Floats
from engine.text import printable
from engine.training.power_evaluation import DEFAULT, Comparison, Error

PLOT_WIDTH, PLOT_HEIGHT = 64, 16
_MARKS = ".o#"


def describe_comparison(test: str, comparison: Comparison, measured: Floats) -> Iterator[str]:
    yield f"{test.capitalize()}: MAE in watts, and MAPE"
    yield f"{'workload':<20}" + "".join(f"{name:>15}" for name in comparison.mean)
    for workload, errors in comparison.by_workload.items():
        yield _row(printable(workload), errors)
    yield _row("mean of workloads", comparison.mean)
    yield _row("all rows", comparison.pooled)
    yield ""
    yield f"Predicted watts (up) against measured (across), {DEFAULT} model"
    yield from _plot(measured, comparison.predicted[DEFAULT])
    yield ""


def _row(label: str, errors: Mapping[str, Error]) -> str:
    cells = (f"{error.mae_w:8.1f}{error.mape_percent:6.1f}%" for error in errors.values())
    return f"{label:<20.20}{''.join(cells)}"


def _plot(measured: Floats, predicted: Floats) -> Iterator[str]:
    low = float(min(measured.min(), predicted.min()))
    high = max(float(max(measured.max(), predicted.max())), low + 1)
    counts = np.histogram2d(
        predicted, measured, bins=(PLOT_HEIGHT, PLOT_WIDTH), range=[[low, high]] * 2
    )[0]
    for row in reversed(range(PLOT_HEIGHT)):
        diagonal = int((row + 0.5) * PLOT_WIDTH / PLOT_HEIGHT)
        cells = [
            _MARKS[min(int(np.log10(count)), 2)] if count else "/" if column == diagonal else " "
            for column, count in enumerate(counts[row])
        ]
        label = {0: f"{low:.0f}", PLOT_HEIGHT - 1: f"{high:.0f}"}.get(row, "")
        yield f"{label:>7} |{''.join(cells)}".rstrip()
    yield f"{'':>7} +{'-' * PLOT_WIDTH}"
    legend = "rows: . 1-9  o 10-99  # more  / exact".center(PLOT_WIDTH - 14)
    yield f"{'':>9}{low:<7.0f}{legend}{high:>7.0f}"
