"""A belief about how long a VM's clients pause between requests.

Clients that wait for each reply send more when replies are quicker: with a pause Z, throughput is
proportional to 1 / (Z + response). Open load behaves as a very long pause.
"""

import numpy as np

from engine.arrays import Floats

THINK_TIMES_S = np.array([0.003, 0.01, 0.03, 0.07, 0.15, 0.3, 0.6, 1.2, 2.5, 5.0, 12.0, 40.0])
_PRIOR = np.array([1, 2, 4, 5, 6, 6, 6, 7, 7, 8, 18, 30]) / 100
EVIDENCE_FADE = 0.85  # of the older evidence, when more comes


def evidence(before_s: Floats, after_s: Floats, log_throughput: Floats, spread: Floats) -> Floats:
    """Log likelihoods, on a new last axis. A change of load is an outlier: it counts little."""
    expected = np.log((THINK_TIMES_S + before_s[..., None]) / (THINK_TIMES_S + after_s[..., None]))
    misfit = (log_throughput[..., None] - expected) / (spread[..., None] + 0.15 * np.abs(expected))
    log_likelihood: Floats = np.log(np.exp(-(misfit**2) / 2) + 0.02)
    return log_likelihood


def chances(log_likelihood: Floats) -> Floats:
    weights = _PRIOR * np.exp(log_likelihood - log_likelihood.max(axis=-1, keepdims=True))
    normalised: Floats = weights / weights.sum(axis=-1, keepdims=True)
    return normalised


def throughput_change(chances: Floats, before_s: Floats, after_s: Floats) -> Floats:
    """The expected log ratio of throughput when the response time changes."""
    ratios = (THINK_TIMES_S + before_s[..., None]) / (THINK_TIMES_S + after_s[..., None])
    change: Floats = (chances * np.log(ratios)).sum(axis=-1)
    return change


def elasticity(chances: Floats, response_s: Floats) -> tuple[Floats, Floats]:
    """The mean and spread of the log of the share of a client's cycle that is spent waiting."""
    logs = -np.log1p(THINK_TIMES_S / response_s[..., None])
    mean = (chances * logs).sum(axis=-1)
    return mean, np.sqrt((chances * (logs - mean[..., None]) ** 2).sum(axis=-1))
