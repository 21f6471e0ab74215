"""Compares power models on rows that they were not fitted to. Rows are never shuffled."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from sklearn.compose import TransformedTargetRegressor
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR

from engine.arrays import Floats
from engine.errors import InputError
from engine.power.dataset import Dataset
from engine.power.model import PowerModel
from engine.training.power_export import export_model
from engine.training.power_fit import SVR_ROWS, fit_model

BLOCKS = 12  # of consecutive rows, in each workload
FOLDS = 3
MAX_WORKLOADS = 50
DEFAULT = "default"
PAPER = "paper SVR"

Mask = NDArray[np.bool_]
Estimator = Callable[[Dataset, Mask], Floats]  # fits outside the mask, predicts inside it


@dataclass(frozen=True, slots=True)
class Error:
    mae_w: float
    mape_percent: float  # of the measured watts


@dataclass(frozen=True)
class Comparison:
    predicted: Mapping[str, Floats]  # by model
    by_workload: Mapping[str, Mapping[str, Error]]  # by workload, then by model
    mean: Mapping[str, Error]  # each workload counts the same
    pooled: Mapping[str, Error]  # each row counts the same


def error_of(predicted: Floats, measured: Floats) -> Error:
    missed = np.abs(predicted - measured)
    return Error(float(missed.mean()), 100 * float((missed / measured).mean()))


def block_folds(dataset: Dataset) -> list[Mask]:
    """Each fold holds every third block of every workload."""
    fold = np.zeros(len(dataset.watts), dtype=int)
    # Labels that change every few rows mark no runs; the whole file is then one.
    labelled = len(set(dataset.workloads)) <= min(MAX_WORKLOADS, len(fold) // FOLDS)
    for run in workload_folds(dataset) if labelled else [fold == 0]:
        rows = np.flatnonzero(run)
        fold[rows] = np.arange(len(rows)) * min(BLOCKS, len(rows)) // len(rows) % FOLDS
    return [fold == number for number in range(FOLDS)]


def workload_folds(dataset: Dataset) -> list[Mask]:
    return [dataset.workloads == name for name in dict.fromkeys(dataset.workloads)]


def default_model(dataset: Dataset, held_out: Mask) -> Floats:
    fitted = fit_model(dataset.rows[~held_out], dataset.watts[~held_out])
    model = PowerModel(export_model(fitted, dataset.features), "the fitted model")
    return model.predict(dataset.rows[held_out]).watts


def paper_svr(rows: Floats, watts: Floats, most_rows: int = SVR_ROWS) -> Callable[[Floats], Floats]:
    """Veni and Bhanu's settings. R's ksvm, which they used, standardises inputs and target."""
    chosen = np.random.default_rng(0).permutation(len(rows))[:most_rows]
    svr = make_pipeline(StandardScaler(), SVR(gamma=0.02, C=7, epsilon=1e-4))
    model = TransformedTargetRegressor(svr, transformer=StandardScaler())
    predict: Callable[[Floats], Floats] = model.fit(rows[chosen], watts[chosen]).predict
    return predict


def _linear(rows: Floats, watts: Floats, held_out: Mask) -> Floats:
    model = make_pipeline(StandardScaler(), LinearRegression())
    return np.asarray(model.fit(rows[~held_out], watts[~held_out]).predict(rows[held_out]))


def estimators(paper_rows: int = SVR_ROWS) -> dict[str, Estimator]:
    def linear_in_cpu(dataset: Dataset, held_out: Mask) -> Floats:
        column = next((i for i, name in enumerate(dataset.features) if "cpu" in name), 0)
        return _linear(dataset.rows[:, [column]], dataset.watts, held_out)

    def paper(dataset: Dataset, held_out: Mask) -> Floats:
        predict = paper_svr(dataset.rows[~held_out], dataset.watts[~held_out], paper_rows)
        return predict(dataset.rows[held_out])

    return {
        "linear CPU": linear_in_cpu,
        "linear all": lambda dataset, held_out: _linear(dataset.rows, dataset.watts, held_out),
        PAPER: paper,
        DEFAULT: default_model,
    }


def compare(dataset: Dataset, folds: list[Mask], models: Mapping[str, Estimator]) -> Comparison:
    predicted = {name: np.empty(len(dataset.watts)) for name in models}
    for held_out in folds:
        for name, estimator in models.items():
            predicted[name][held_out] = estimator(dataset, held_out)
    by_workload = {
        str(dataset.workloads[rows][0]): {
            name: error_of(watts[rows], dataset.watts[rows]) for name, watts in predicted.items()
        }
        for rows in workload_folds(dataset)
    }
    mean = {
        name: Error(
            float(np.mean([errors[name].mae_w for errors in by_workload.values()])),
            float(np.mean([errors[name].mape_percent for errors in by_workload.values()])),
        )
        for name in models
    }
    pooled = {name: error_of(watts, dataset.watts) for name, watts in predicted.items()}
    return Comparison(predicted, by_workload, mean, pooled)


def evaluate(dataset: Dataset, paper_rows: int = SVR_ROWS) -> dict[str, Comparison]:
    """By test. There is no test on unseen workloads unless the file names at least two."""
    workloads = len(set(dataset.workloads))
    if workloads > MAX_WORKLOADS:
        raise InputError(
            f"the column 'workload' holds {workloads} names; at most {MAX_WORKLOADS} are compared"
        )
    tests = {"held-out blocks": block_folds(dataset)}
    if workloads > 1:
        tests["unseen workloads"] = workload_folds(dataset)
    return {name: compare(dataset, folds, estimators(paper_rows)) for name, folds in tests.items()}
