"""Sets the VCONF paper's claims beside the experiments' results, and draws its Figures 6 to 10."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from engine.arrays import Floats
from engine.evaluation.comparison import Trial, summarise
from engine.evaluation.figures import Estimate, estimate, settling_steps
from engine.evaluation.paper_experiments import (
    GREEDY,
    HETEROGENEOUS,
    ONE_WORKLOAD,
    PUBLISHED,
    RANDOM_STARTS,
    STATIC,
    TWO_SHOPS,
    TWO_TIER,
    UNTAUGHT,
)
from engine.evaluation.plots import (
    UNITS,
    Panel,
    application_panels,
    by_application,
    draw,
    workloads_of,
)

Results = Mapping[str, Sequence[Trial]]

CLAIMED_STEPS = 7
CLAIMED_GAIN_PERCENT = 20
TARGET_STEPS = 10  # the median throughput of a run's last steps is its target's


def claims_table(results: Results) -> Iterator[str]:
    """Markdown. A claim holds if the whole 95% interval is on its side."""
    yield "| The paper's claim | Measure | Result | Holds |"
    yield "|---|---|---|---|"
    claim = "Adaptive policies beat a static one (Fig. 6)"
    yield from _gain_rows(claim, results[TWO_TIER], "sarsa", STATIC, 0)
    claim = "RL beats trial-and-error (Fig. 7, 8)"
    yield from _gain_rows(claim, results[ONE_WORKLOAD], "sarsa", "trial-and-error", 0)
    claim = f"Settles within {CLAIMED_STEPS} steps (Fig. 9)"
    for measure, experiment, agent in (
        ("`sarsa`, two shops, random starts", RANDOM_STARTS, "sarsa"),
        ("`paper`, heterogeneous", HETEROGENEOUS, "paper"),
    ):
        runs = [settling_steps(t.episodes[agent], t.oracle) for t in results[experiment]]
        steps = estimate([float(np.mean([steps for steps, _ in run])) for run in runs])
        holds = steps is not None and steps.mean + (steps.margin or 0) <= CLAIMED_STEPS
        yield _row(claim, measure, f"{_shown(steps, 1)} steps", "yes" if holds else "no")
        claim = ""
    claim = "20-100% more throughput than basic RL (Fig. 10)"
    yield from _gain_rows(claim, results[HETEROGENEOUS], "paper", "sarsa", CLAIMED_GAIN_PERCENT)
    claim = "The same, if the table starts from zeros"
    yield from _gain_rows(claim, results[HETEROGENEOUS], "paper", UNTAUGHT, CLAIMED_GAIN_PERCENT)


def agents_table(results: Results) -> Iterator[str]:
    """Markdown. Each profile ends with vconf's figures as shares of the best published agent's."""
    yield "| Profile | Agent | Regret | Settling steps | Late % | Median step, ms |"
    yield "|---|---|---|---|---|---|"
    digits = {"regret": 3, "settle_steps": 1, "sla_violation_percent": 1, "decide_ms": 1}
    for profile in (TWO_TIER, TWO_SHOPS, HETEROGENEOUS):
        summary, label = summarise(results[profile]), f"`{profile}`"
        for agent in (*PUBLISHED, GREEDY, "vconf"):
            yield _row(label, agent, *(_shown(summary[agent][k], n) for k, n in digits.items()))
            label = ""
        shares = []
        for key in ("regret", "settle_steps"):
            means = {agent: each.mean for agent in summary if (each := summary[agent][key])}
            best = min(means[agent] for agent in PUBLISHED)
            shares.append(f"**{means['vconf'] / best:.2f}**" if best > 0 else "-")
        yield _row("", "**vconf / the best as published**", *shares, "", "")


def write_figures(results: Results, folder: Path) -> None:
    def figure(number: int, title: str, experiment: str, panels: list[Panel]) -> None:
        workloads = [] if experiment == RANDOM_STARTS else workloads_of(results[experiment])
        draw(f"Figure {number}: {title}", panels, workloads, folder / f"figure-{number}.png")

    for number, title, experiment, agents in (
        (6, "adaptive and static policies", TWO_TIER, ["sarsa", STATIC]),
        (7, "two TPC-W instances", TWO_SHOPS, ["sarsa"]),
        (8, "trial-and-error", ONE_WORKLOAD, ["sarsa", "trial-and-error"]),
    ):
        panels = application_panels(results[experiment], agents, "throughput")
        figure(number, title, experiment, panels)
    total = np.sum(list(by_application(results[RANDOM_STARTS], "sarsa", "throughput").values()), 0)
    deviation = np.median(total[:, -TARGET_STEPS:], axis=1, keepdims=True) - total
    panel = Panel("below the target configuration", UNITS["throughput"], {"sarsa": deviation})
    figure(9, "performance deviation", RANDOM_STARTS, [panel])
    trials, agents = results[HETEROGENEOUS], ["paper", "sarsa", UNTAUGHT]
    panels = application_panels(trials, agents, "throughput")
    panels += application_panels(trials, agents, "response_ms")
    figure(10, "model-based and basic RL", HETEROGENEOUS, panels)


def gains_percent(trials: Sequence[Trial], agent: str, rival: str) -> dict[str, Floats]:
    """For each application and seed: the agent's mean throughput over the rival's."""
    ours, theirs = (by_application(trials, each, "throughput") for each in (agent, rival))
    return {name: 100 * (ours[name].mean(axis=1) / theirs[name].mean(axis=1) - 1) for name in ours}


def _gain_rows(
    claim: str, trials: Sequence[Trial], agent: str, rival: str, least_percent: float
) -> Iterator[str]:
    for application, gains in gains_percent(trials, agent, rival).items():
        gain = estimate(gains.tolist())
        holds = gain is not None and gain.mean - (gain.margin or 0) > least_percent
        measure = f"gain in throughput, {application}"
        yield _row(claim, measure, f"{_shown(gain, 1)}%", "yes" if holds else "no")
        claim = ""


def _shown(figure: Estimate | None, digits: int) -> str:
    if figure is None:
        return "-"
    return f"{figure.mean:.{digits}f} ± {figure.margin or 0:.{digits}f}"


def _row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"
