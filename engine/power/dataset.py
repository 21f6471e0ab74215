"""Recordings of counters and watts, as `vconf power` reads them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from engine.arrays import Floats
from engine.errors import InputError
from engine.power.model import PowerModel
from engine.power.settings import MAX_WATTS, MIN_WATTS
from engine.tables import Table, column_key, folded, read_table

NOT_FEATURES = ("watts", "time", "workload")
MIN_ROWS = 20
MAX_FEATURES = 64
MAX_VALUE = 1e30


@dataclass(frozen=True)
class Dataset:
    features: tuple[str, ...]
    rows: Floats
    watts: Floats
    workloads: NDArray[np.object_]  # one name throughout if the file has no labels
    notes: tuple[str, ...]  # what was left out, or looks wrong


def feature_names(listed: str) -> list[str]:
    names = list(dict.fromkeys(filter(None, map(column_key, listed.split(",")))))
    if not names or set(names).intersection(NOT_FEATURES):
        raise InputError(f"--features takes columns other than {', '.join(NOT_FEATURES)}")
    return names


def predict_file(model: PowerModel, path: Path) -> Floats:
    """Watts for each row, or NaN where one of its counters is blank."""
    rows = _read_rows(read_table(path, model.features), model.features)
    whole = ~np.isnan(rows).any(axis=1)
    watts = np.full(len(rows), np.nan)
    watts[whole] = model.predict(rows[whole]).watts
    return watts


def _read_rows(table: Table, features: Sequence[str]) -> Floats:
    """NaN stands for a blank cell."""
    rows = np.column_stack([table.numbers(name) for name in features])
    for index, column in np.argwhere(np.abs(rows) > MAX_VALUE)[:1]:
        raise table.error_at(features[column], index, "is too large a number")
    return rows


def read_dataset(path: Path, features: Sequence[str] | None = None) -> Dataset:
    """Without `features`, every numeric column but `watts`, `time` and `workload` is one."""
    table = read_table(path, ["watts", *(features or ())])
    _require_rows(path, len(table), "")
    watts = table.numbers("watts")
    for index in np.flatnonzero((watts < 0) | (watts > MAX_WATTS))[:1]:
        raise table.error_at("watts", index, f"is not between 0 and {MAX_WATTS:.0f} W")
    notes = []
    if features is None:
        columns = [name for name in table.cells if name not in NOT_FEATURES]
        features = [name for name in columns if table.is_numeric(name)]
        notes = [
            f"left out column {name!r}: no numbers" for name in columns if name not in features
        ]
    if not 0 < len(features) <= MAX_FEATURES:
        raise InputError(
            f"{path}: expected 1 to {MAX_FEATURES} numeric columns of counters beside 'watts', "
            f"found {len(features)}"
        )
    rows = _read_rows(table, features)
    gaps = np.column_stack([~(watts >= MIN_WATTS), np.isnan(rows)])
    whole = ~gaps.any(axis=1)
    if not whole.all():
        worst = int(gaps.sum(axis=0).argmax())
        column = f"column {features[worst - 1]!r} is" if worst else "column 'watts' is 0 or"
        cause = f"{column} blank, first in row {table.row_numbers[int(gaps[:, worst].argmax())]}"
        _require_rows(path, int(whole.sum()), f" ({cause})")
        notes.append(f"left out {len(table) - whole.sum()} of {len(table)} rows: {cause}")
    for name in compress(features, np.min(np.diff(rows[whole], axis=0), axis=0) > 0):
        notes.append(
            f"column {name!r} rises in every row; if it is a time or a running total "
            "and not a rate, name the other columns with --features"
        )
    labels = table.cells.get("workload", [""] * len(table))
    workloads = np.array([folded(label) or "unlabelled" for label in labels], dtype=object)
    return Dataset(tuple(features), rows[whole], watts[whole], workloads[whole], tuple(notes))


def _require_rows(path: Path, count: int, cause: str) -> None:
    if count < MIN_ROWS:
        raise InputError(
            f"{path}: too few rows: {count} with 'watts' and every counter, "
            f"and a fit needs at least {MIN_ROWS}{cause}"
        )
