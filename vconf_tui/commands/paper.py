"""Commands for the VCONF paper's agents and experiments."""

import logging
import sys
from collections import defaultdict
from pathlib import Path
from typing import Annotated

import typer

from engine.errors import VconfError
from engine.text import printable
from vconf_tui.options import ExplorationOption, ProfileOption, StateDirOption

app = typer.Typer()

SeedOption = Annotated[int, typer.Option(min=0, max=2**32 - 1, help="Fixes the random choices.")]


@app.command()
def sample(
    out: Annotated[Path, typer.Option(metavar="FILE", help="Samples are added to this file.")],
    profile: ProfileOption = None,
    steps: Annotated[int, typer.Option(min=1, help="Intervals for each workload.")] = 1000,
    workload: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The load that runs now, or one simulated phase."),
    ] = None,
    allow_exploration: ExplorationOption = False,
    seed: SeedOption = 1000,
    state_dir: StateDirOption = None,
) -> None:
    """Visit many configurations, and record the reward of each."""
    from engine.profile import load_profile
    from engine.session import RunOptions
    from engine.training.paper_sampling import collect_samples, open_samples, steady_workloads
    from vconf_tui.running import log_to_stderr, run_until_signal

    settings = load_profile(profile)
    workloads, file = steady_workloads(settings, workload), open_samples(out)
    log_to_stderr()
    if settings.host.kind == "simulated":
        logging.disable(logging.WARNING)  # most sizes miss an SLA: alerts would drown the bar
    options = RunOptions(state_dir=state_dir, seed=seed, allow_exploration=allow_exploration)

    async def work() -> None:
        with typer.progressbar(
            length=steps * len(workloads), label="Sampling", file=sys.stderr
        ) as bar:
            await collect_samples(workloads, options, steps, file, lambda: bar.update(1))

    with file:
        if not run_until_signal(work):
            raise VconfError(
                "interrupted; the samples are kept, and `vconf restore` puts sizes back"
            )


@app.command()
def train(
    samples: Annotated[list[Path], typer.Argument(help="Files from `vconf paper sample`.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the networks.")],
    profile: ProfileOption = None,
    sweeps: Annotated[int, typer.Option(min=1, max=10**7, help="For each Q network.")] = 10_000,
    seed: SeedOption = 0,
) -> None:
    """Train the reward networks, the Q networks and the workload classifier."""
    from engine.profile import load_profile
    from engine.training.paper_sampling import read_samples

    settings, (problem, rows) = load_profile(profile).paper, read_samples(samples)

    from engine.training.paper_networks import train_networks

    card = train_networks(problem, rows, settings, sweeps, seed, out)
    for name, count, error in zip(
        card.workloads, card.sample_counts, card.reward_errors, strict=True
    ):
        typer.echo(f"{printable(name)}: {count} samples, held-out reward error {error:.3f}")
    typer.echo(f"Workloads told apart in {card.classifier_accuracy:.1%} of held-out samples.")
    typer.echo(f"To use them, set `models` in the profile's [paper] table to {out}.", err=True)


@app.command()
def reproduce(
    plots: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Draw Figures 6 to 10 in this folder.")
    ] = None,
    seeds: Annotated[int, typer.Option(min=2, max=1000, help="Runs for each agent.")] = 10,
) -> None:
    """Run the paper's experiments on the simulator, and set its claims beside the results."""
    from engine.evaluation.paper_experiments import list_runs, run_experiments
    from engine.evaluation.paper_report import agents_table, claims_table, write_figures
    from engine.evaluation.plots import prepare_plots

    if plots:
        prepare_plots(plots)
    runs, results = list_runs(seeds), defaultdict(list)
    with typer.progressbar(run_experiments(runs), len(runs), "Simulating", file=sys.stderr) as bar:
        for experiment, trial in bar:
            results[experiment].append(trial)
    typer.echo(f"Simulated; means of {seeds} seeds with 95% intervals.\n")
    typer.echo("\n".join([*claims_table(results), "", *agents_table(results)]))
    if plots:
        write_figures(results, plots)
