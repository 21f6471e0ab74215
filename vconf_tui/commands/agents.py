"""Commands that train and compare agents."""

import json
import sys
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from vconf_tui.options import JsonOption, ProfileOption, StateDirOption

if TYPE_CHECKING:
    from engine.evaluation.figures import Estimate

app = typer.Typer()

COLUMNS = {
    "mean_reward": ("reward", 2),
    "regret": ("regret", 2),
    "sla_violation_percent": ("late %", 1),
    "settle_steps": ("settle steps", 1),
    "changes": ("changes", 0),
}


@app.command()
def compare(
    profile: ProfileOption = None,
    agents: Annotated[
        str, typer.Option(metavar="A,B", help="The agents to compare.")
    ] = "vconf,slack-rule,usage-rule,static",
    seeds: Annotated[int, typer.Option(min=1, max=10_000, help="Runs for each agent.")] = 10,
    steps: Annotated[
        int | None, typer.Option(min=1, help="Steps in a run; by default, one round of the phases.")
    ] = None,
    plots: Annotated[Path | None, typer.Option(metavar="D", help="Write plots here.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Run agents side by side on a simulated host."""
    from engine.agents.registry import agent_factory
    from engine.evaluation.comparison import run_trials, summarise
    from engine.evaluation.plots import prepare_plots, write_plots
    from engine.profile import load_profile

    factories = {name: agent_factory(name) for name in map(str.strip, agents.lower().split(","))}
    if plots:
        prepare_plots(plots)
    runs = run_trials(load_profile(profile or "demo"), factories, seeds, steps)
    with typer.progressbar(runs, seeds, "Simulating", file=sys.stderr) as progress:
        trials = list(progress)
    summary = summarise(trials)
    if plots:
        write_plots(trials, plots)
    if not as_json:
        typer.echo(f"Simulated; means of {seeds} seeds with 95% intervals.")
        typer.echo(f"{'agent':<16}" + "".join(f"{title:>13}" for title, _ in COLUMNS.values()))
    for agent, figures in summary.items():
        if as_json:
            means = {key: each and each.mean for key, each in figures.items()}
            margins = {key: each and each.margin for key, each in figures.items()}
            typer.echo(json.dumps({"agent": agent, **means, "ci95": margins, "simulated": True}))
        else:
            cells = (_cell(figures[key], digits) for key, (_, digits) in COLUMNS.items())
            typer.echo(f"{agent:<16}" + "".join(f"{cell:>13}" for cell in cells))


@app.command()
def train(
    out: Annotated[Path, typer.Option(metavar="D", help="The folder to write.")] = Path("models"),
    seed: Annotated[int, typer.Option(min=0, max=2**32 - 1, help="Fixes the random choices.")] = 1,
    from_history: Annotated[
        bool, typer.Option("--from-history", help="Fine-tune on the host's recorded history.")
    ] = False,
    profile: ProfileOption = None,
    state_dir: StateDirOption = None,
) -> None:
    """Train the default agent's networks."""
    from engine.folders import prepare_folder
    from engine.training.agent_networks import Recipe, train_networks

    prepare_folder(out)
    if from_history:
        quality = _fine_tune(profile, state_dir, out, seed)
    else:
        with typer.progressbar(length=Recipe().work, label="Training", file=sys.stderr) as bar:
            quality = train_networks(out, Recipe(), seed, bar.update)
    typer.echo(json.dumps(quality))
    if quality["response_error"] < quality.get("response_error_before", float("inf")):
        typer.echo(f'To use the networks, put models = "{out.resolve()}" in the profile.', err=True)
    else:
        typer.echo("Fine-tuning predicted the latest changes no better: nothing written.", err=True)


def _fine_tune(name: str | None, state_dir: Path | None, out: Path, seed: int) -> dict[str, float]:
    import anyio

    from engine.profile import load_profile
    from engine.session import state_folder
    from engine.shipped import shipped_folder
    from engine.store.history_reader import History
    from engine.store.history_schema import FILE_NAME
    from engine.training.fine_tuning import EPOCHS, fine_tune, snapshots_around_changes

    profile = load_profile(name)
    path = anyio.run(state_folder, profile, state_dir) / FILE_NAME
    with (
        closing(History(path)) as history,
        typer.progressbar(length=EPOCHS, label="Fine-tuning", file=sys.stderr) as bar,
    ):
        start = profile.models or shipped_folder("models")
        return fine_tune(snapshots_around_changes(history), start, out, seed, bar.update)


def _cell(figure: "Estimate | None", digits: int) -> str:
    if figure is None:
        return "-"
    margin = "" if figure.margin is None else f" +-{figure.margin:.{digits}f}"
    return f"{figure.mean:.{digits}f}{margin}"
