"""Commands for the power model."""

import json
import math
import re
import sys
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from engine.errors import InputError
from engine.text import printable
from vconf_tui.options import JsonOption, ProfileOption, seconds_for

if TYPE_CHECKING:
    from engine.power.dataset import Dataset

app = typer.Typer()

DataArgument = Annotated[Path, typer.Argument(metavar="DATA.csv", show_default=False)]
FeaturesOption = Annotated[
    str | None, typer.Option(metavar="A,B", help="Use only these columns as features.")
]


def _tell(message: str) -> None:
    print(f"vconf: {printable(message)}", file=sys.stderr)


def _read(data: Path, features: str | None) -> "Dataset":
    from engine.power.dataset import feature_names, read_dataset

    dataset = read_dataset(data, None if features is None else feature_names(features))
    for note in dataset.notes:
        _tell(note)
    return dataset


@app.command()
def fit(
    data: DataArgument,
    out: Annotated[Path, typer.Option(metavar="MODEL", help="The ONNX file to write.")],
    features: FeaturesOption = None,
) -> None:
    """Fit a model of the `watts` column to the other numeric columns."""
    dataset = _read(data, features)
    if out.exists() and out.samefile(data):
        raise InputError(f"--out names the data file {data}; give the model another name")

    from engine.power.model import write_model
    from engine.training.power_evaluation import block_folds, default_model, error_of
    from engine.training.power_export import export_model
    from engine.training.power_fit import fit_model

    write_model(out, export_model(fit_model(dataset.rows, dataset.watts), dataset.features))
    held_out = block_folds(dataset)[1]
    error = error_of(default_model(dataset, held_out), dataset.watts[held_out])
    _tell(f"wrote {out}, fitted to {len(dataset.watts)} rows of {', '.join(dataset.features)}")
    _tell(f"error on held-out blocks: {error.mape_percent:.1f}% ({error.mae_w:.1f} W)")


@app.command()
def predict(
    model: Annotated[Path, typer.Argument(metavar="MODEL", show_default=False)], data: DataArgument
) -> None:
    """Print CSV with the estimated watts of each row."""
    from engine.power.dataset import predict_file
    from engine.power.model import PowerModel

    estimates = predict_file(PowerModel.load(model), data).tolist()
    cells = ['""' if math.isnan(watts) else f"{watts:.2f}" for watts in estimates]
    print("\n".join(["estimated_watts", *cells]))
    if blank := cells.count('""'):
        _tell(f"{blank} of {len(cells)} rows have a blank counter, and so no estimate")


@app.command()
def evaluate(
    data: DataArgument,
    features: FeaturesOption = None,
    as_json: JsonOption = False,
) -> None:
    """Compare the default model with the paper's SVR and two linear models."""
    dataset = _read(data, features)

    from engine.training import power_evaluation
    from vconf_tui.commands.power_report import describe_comparison

    comparisons = power_evaluation.evaluate(dataset)
    for test, comparison in comparisons.items():
        if as_json:
            figures = {k: v for k, v in asdict(comparison).items() if k != "predicted"}
            print(json.dumps({"test": test, **figures}))
        else:
            typer.echo("\n".join(describe_comparison(test, comparison, dataset.watts)))
    if len(comparisons) == 1:
        _tell("a test on unseen workloads needs a `workload` column with two or more names")


@app.command()
def record(
    data: DataArgument,
    profile: ProfileOption = None,
    workload: Annotated[str, typer.Option(metavar="NAME", help="A label for these rows.")] = "",
    duration: Annotated[
        str | None,
        typer.Option("--for", metavar="TIME", help="Such as 10m. Default: until Ctrl-C."),
    ] = None,
) -> None:
    """Add the host's counters and measured watts to a CSV file. Never writes to a VM."""
    from engine.power.recording import record_power
    from engine.profile import load_profile
    from vconf_tui.running import run_until_signal

    if not re.fullmatch(r"(\w[\w .+-]{0,63})?", workload):
        raise InputError("--workload takes a short name of letters, digits, spaces and . + - _")
    duration_s = math.inf if duration is None else seconds_for(duration)
    run_until_signal(
        partial(record_power, load_profile(profile), data, workload, duration_s, _tell)
    )
