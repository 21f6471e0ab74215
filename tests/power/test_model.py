import numpy as np
import pytest
from scipy.optimize import nnls

from engine.power.dataset import read_dataset
from engine.power.least_squares import solve_non_negative
from engine.power.model import PowerModel
from engine.shipped import shipped_folder
from engine.training import power_generic
from engine.training.power_evaluation import DEFAULT, PAPER, block_folds, compare, estimators
from engine.training.power_export import export_model
from engine.training.power_fit import fit_model

SCALES = np.array([100, 5e10, 1e8])


def exported(fitted):
    return PowerModel(export_model(fitted, list("abc"[: len(fitted.means)])), "test")


@pytest.fixture(scope="module")
def server():
    rng = np.random.default_rng(0)
    loads = rng.random((600, 3))
    watts = 100 + 60 * np.sqrt(loads[:, 0]) + 80 * loads[:, 1] * loads[:, 2]
    return loads * SCALES, watts, fit_model(loads[:400] * SCALES, watts[:400])


def test_onnx_agrees_with_scikit_learn(server):
    rows, _, fitted = server
    rows = np.vstack([rows, 3 * rows, 0 * rows[:1]])
    assert exported(fitted).predict(rows).watts == pytest.approx(fitted.predict(rows), abs=0.01)


def test_the_svr_learns_what_the_curves_cannot(server):
    rows, watts, fitted = server
    missed = [np.abs(each.predict(rows) - watts)[400:].mean() for each in (fitted, fitted.curves)]
    assert missed[0] < 0.4 * missed[1]


@pytest.mark.parametrize("column", range(3))
def test_beyond_its_data_it_never_falls_and_stays_bounded(server, column):
    rows, watts, fitted = server
    far = np.repeat(rows[:1], 60, axis=0)
    far[:, column] = SCALES[column] * np.geomspace(1, 1e40, 60) ** np.linspace(0, 1, 60) ** 3
    predicted = exported(fitted).predict(far).watts
    assert (np.diff(predicted) >= 0).all()
    assert predicted[0] < predicted[-1] <= 1.5 * watts.max()


def test_a_falling_and_a_constant_column_are_understood():
    idle_percent = np.linspace(30, 100, 50)
    model = exported(fit_model(np.column_stack([idle_percent, [0.1] * 50]), 200 - idle_percent))
    assert model.predict(np.array([[20.0, 0.1], [95, 7]])).watts == pytest.approx([180, 105], abs=4)


def test_constant_watts_are_predicted():
    model = exported(fit_model(np.arange(30.0)[:, None], np.full(30, 80.0)))
    assert model.predict(np.array([[12.0]])).watts == pytest.approx(80)


@pytest.mark.parametrize("seed", range(5))
def test_non_negative_solution_matches_scipy(seed):
    rng = np.random.default_rng(seed)
    design, target = rng.random((40, 12)), rng.normal(1, 1, 40)
    solution = solve_non_negative(design.T @ design, design.T @ target)
    assert solution == pytest.approx(nnls(design, target)[0], abs=1e-8)


def test_the_shipped_model_is_what_its_command_makes_and_rises_with_cpu():
    summaries = power_generic.read_summaries(shipped_folder("models") / power_generic.CURVES_FILE)
    remade = PowerModel(power_generic.fit_generic(list(summaries.values())), "remade")
    for io_bytes in (0, 3e6, 2e8):
        rows = np.column_stack([np.linspace(0, 100, 201), np.full((201, 2), io_bytes)])
        shipped = PowerModel.generic().predict(rows).watts
        assert shipped == pytest.approx(remade.predict(rows).watts, abs=0.2)
        assert (np.diff(shipped) > 0).all()


def test_it_beats_the_papers_svr_on_a_real_server(shared):
    dataset = read_dataset(shared / "data/power/kepler_nx12_acpi.csv")
    errors = compare(dataset, block_folds(dataset), estimators()).mean
    assert errors[DEFAULT].mape_percent < 0.85 * errors[PAPER].mape_percent
