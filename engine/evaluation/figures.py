"""Regret, violations and settling, from episodes and the oracle's rewards."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from engine.evaluation.episode import Episode

SETTLED_SHARE = 0.95
SETTLED_STEPS = 3


@dataclass(frozen=True, slots=True)
class Estimate:
    mean: float
    margin: float | None  # half the 95% interval over episodes; None with only one


def episode_figures(episode: Episode, oracle: Sequence[float]) -> dict[str, float]:
    """NaN marks a figure that this episode cannot give."""
    late = np.array(episode.late)
    settling = settling_steps(episode, oracle)
    return {
        "mean_reward": float(np.mean(episode.reward)),
        "regret": float(np.mean(oracle) - np.mean(episode.reward)),
        "sla_violation_percent": 100 * float(late.mean()),
        "late_interval_percent": 100 * float(late.any(axis=1).mean()),
        "settle_steps": _mean([steps for steps, _ in settling]),
        "settle_steps_seen_before": _mean([steps for steps, seen in settling if seen]),
        "changes": sum(episode.changes),
        "changes_per_vm_step": sum(episode.changes) / late.size,
        "refusals": sum(episode.refusals),
        "decide_ms": float(np.median(episode.decide_ms)),
    }


def settling_steps(episode: Episode, oracle: Sequence[float]) -> list[tuple[int, bool]]:
    """For each workload, the start included: intervals until it settled, and was it seen before?

    One that never settles counts its whole length.
    """
    best = np.array(oracle)
    good = np.array(episode.steady_reward) >= best - (1 - SETTLED_SHARE) * np.abs(best)
    labels = episode.workload
    starts = [step for step, label in enumerate(labels) if not step or label != labels[step - 1]]
    results = []
    for start, end in zip(starts, [*starts[1:], len(labels)], strict=True):
        holds = (s for s in range(start, end) if good[s : min(s + SETTLED_STEPS, end)].all())
        results.append((next(holds, end) - start, labels[start] in labels[:start]))
    return results


def estimate(values: Sequence[float]) -> Estimate | None:
    from scipy.stats import t  # half a second to import, and needed only for the summary

    known = np.array([value for value in values if not np.isnan(value)])
    if len(known) < 2:
        return Estimate(float(known[0]), None) if len(known) else None
    margin = t.ppf(0.975, len(known) - 1) * known.std(ddof=1) / np.sqrt(len(known))
    return Estimate(float(known.mean()), float(margin))


def _mean(values: Sequence[int]) -> float:
    return float(np.mean(values)) if values else float("nan")
