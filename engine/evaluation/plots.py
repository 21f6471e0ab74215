"""Draws trials step by step: the mean over the seeds, with its 95% interval."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

import numpy as np

from engine.arrays import Floats
from engine.errors import InputError
from engine.evaluation.comparison import Trial
from engine.evaluation.figures import estimate
from engine.folders import prepare_folder
from engine.text import printable

Measure = Literal["throughput", "response_ms"]

UNITS = {"throughput": "requests a second", "response_ms": "response time, ms"}
MOST_APPLICATIONS = 12


@dataclass(frozen=True, slots=True)
class Panel:
    title: str
    unit: str
    curves: Mapping[str, Floats]  # each has a row for each seed and a column for each step
    logarithmic: bool = False


def prepare_plots(folder: Path) -> None:
    """Call it before a long run, so that the run is not wasted."""
    if find_spec("matplotlib") is None:
        raise InputError("plots need matplotlib: run `pip install matplotlib` beside vconf")
    prepare_folder(folder)


def write_plots(trials: Sequence[Trial], folder: Path) -> None:
    """reward.png and, where every seed is the same small host, throughput and response time."""
    prepare_plots(folder)
    agents = list(trials[0].episodes)
    rewards = {name: np.array([t.episodes[name].reward for t in trials]) for name in agents}
    rewards["oracle"] = np.array([trial.oracle for trial in trials])
    same_host = all(trial.profile == trials[0].profile for trial in trials)
    workloads = workloads_of(trials) if same_host else []
    draw("Reward", [Panel("", "reward", rewards)], workloads, folder / "reward.png")
    if same_host and len(by_application(trials, agents[0], "throughput")) <= MOST_APPLICATIONS:
        panels = application_panels(trials, agents, "throughput")
        draw("Throughput", panels, workloads, folder / "throughput.png")
        panels = application_panels(trials, agents, "response_ms")
        draw("Response time", panels, workloads, folder / "response-time.png")


def workloads_of(trials: Sequence[Trial]) -> list[str]:
    return next(iter(trials[0].episodes.values())).workload


def by_application(trials: Sequence[Trial], agent: str, measure: Measure) -> dict[str, Floats]:
    """Seeds by steps. Every tier of an application measures the whole request."""
    profile = trials[0].profile
    assert profile.simulation is not None
    values = np.array([getattr(trial.episodes[agent], measure) for trial in trials])
    names = [profile.settings_for(vm).app or vm for vm in profile.simulation.vm]
    return {name: values[..., column] for column, name in enumerate(names)}


def application_panels(
    trials: Sequence[Trial], agents: Sequence[str], measure: Measure
) -> list[Panel]:
    series = {agent: by_application(trials, agent, measure) for agent in agents}
    return [
        Panel(
            name,
            UNITS[measure],
            {agent: series[agent][name] for agent in agents},
            logarithmic=measure == "response_ms",
        )
        for name in series[agents[0]]
    ]


def draw(title: str, panels: Sequence[Panel], workloads: Sequence[str], path: Path) -> None:
    """`workloads` names the load of each step, or is empty."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 1.6 + 1.9 * len(panels)), layout="constrained")
    column = figure.subplots(len(panels), sharex=True, squeeze=False)[:, 0]
    starts = [i for i, name in enumerate(workloads) if not i or name != workloads[i - 1]]
    for axes, panel in zip(column, panels, strict=True):
        for label, runs in panel.curves.items():
            figures = [estimate(step.tolist()) for step in runs.T]
            mean = np.array([each.mean if each else np.nan for each in figures])
            margin = np.array([(each and each.margin) or 0 for each in figures])
            steps = np.arange(1, len(mean) + 1)
            low = np.maximum(mean - margin, runs.min()) if panel.logarithmic else mean - margin
            axes.plot(steps, mean, label=label, linewidth=1.3)
            axes.fill_between(steps, low, mean + margin, alpha=0.2)
        for start in starts[1:]:
            axes.axvline(start + 0.5, color="grey", linestyle=":")
        axes.set(ylabel=panel.unit, yscale="log" if panel.logarithmic else "linear")
        axes.set_title(printable(panel.title), loc="left", fontsize=10, parse_math=False)
    for start in starts:
        label, place = printable(workloads[start]), column[-1].get_xaxis_transform()
        column[-1].text(start + 1, 0.02, label, transform=place, fontsize=8, parse_math=False)
    column[-1].set_xlabel("step")
    runs_count = len(next(iter(panels[0].curves.values())))
    figure.suptitle(f"{title} (simulated; mean of {runs_count} runs, 95% interval)", fontsize=11)
    handles, labels = column[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, dpi=90)
