"""Score, penalty and reward, as in the VCONF paper (section 3.2)."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum


class Basis(StrEnum):
    MEASURED = "measured"
    ESTIMATED = "estimated"  # no probe: from CPU saturation and memory pressure
    IDLE = "idle"  # no requests
    UNKNOWN = "unknown"  # its probe is down
    SILENT = "silent"  # starved into silence


@dataclass(frozen=True, slots=True)
class Score:
    basis: Basis
    value: float | None = None  # None: left out of the reward
    penalty: float | None = None


def sla_penalty(response_ms: float, sla_ms: float | None) -> float:
    """With an SLA of 200 ms: 0 at 200 ms, 1.5 at 300 ms."""
    return response_ms / sla_ms if sla_ms is not None and response_ms > sla_ms else 0.0


def measured_score(throughput: float, reference_throughput: float, penalty: float) -> Score:
    """900 of a reference 1000 scores 0.9, or -0.6 with a penalty of 1.5."""
    return Score(Basis.MEASURED, throughput / reference_throughput - penalty, penalty)


def estimated_score(busy_share: float, memory_use_share: float | None, swapping: bool) -> Score:
    """1 up to 70% busy, 0.5 when saturated. Full memory halves it, and so does swapping."""

    def relief(share: float, comfortable: float) -> float:
        return 1 - 0.5 * min(max((share - comfortable) / (1 - comfortable), 0.0), 1.0)

    value = relief(busy_share, 0.7) * relief(memory_use_share or 0.0, 0.85)
    return Score(Basis.ESTIMATED, value / 2 if swapping else value)


def host_reward(scores_and_priorities: Iterable[tuple[float, float]]) -> float | None:
    """The geometric mean, with priorities as exponents; -1 if any score is not positive.

    Scores 1.0 and 0.25 give 0.5, or 0.71 if the first has three times the priority.
    """
    pairs = list(scores_and_priorities)
    if not pairs:
        return None
    if any(score <= 0 for score, _ in pairs):
        return -1.0
    log_sum = sum(priority * math.log(score) for score, priority in pairs)
    return math.exp(log_sum / sum(priority for _, priority in pairs))
