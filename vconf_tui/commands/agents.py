"""Commands that train and compare agents."""

import json
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from vconf_tui.options import JsonOption, ProfileOption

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
    as_json: JsonOption = False,
) -> None:
    """Run agents side by side on a simulated host."""
    from engine.agents.registry import agent_factory
    from engine.evaluation.comparison import run_trials, summarise
    from engine.profile import load_profile

    factories = {name: agent_factory(name) for name in map(str.strip, agents.lower().split(","))}
    runs = run_trials(load_profile(profile or "demo"), factories, seeds, steps)
    with typer.progressbar(runs, seeds, "Simulating", file=sys.stderr) as progress:
        trials = list(progress)
    summary = summarise(trials)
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


def _cell(figure: "Estimate | None", digits: int) -> str:
    if figure is None:
        return "-"
    margin = "" if figure.margin is None else f" +-{figure.margin:.{digits}f}"
    return f"{figure.mean:.{digits}f}{margin}"
