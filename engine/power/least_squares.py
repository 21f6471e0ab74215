"""Least squares with no negative coefficient, in numpy alone: SciPy is slow to import."""

import numpy as np

from engine.arrays import Floats


def solve_non_negative(gram: Floats, target: Floats) -> Floats:
    """Minimise x'Gx/2 - t'x over x >= 0, for a positive definite G (Lawson and Hanson)."""
    norms = np.sqrt(np.diag(gram))
    gram, target = gram / np.outer(norms, norms), target / norms
    tolerance = 1e-12 * np.abs(target).max()
    solution = np.zeros(len(target))
    free = np.zeros(len(target), dtype=bool)
    for _ in range(3 * len(target)):
        slope = np.where(free, 0.0, target - gram @ solution)
        if slope.max() <= tolerance:
            break
        free[slope.argmax()] = True
        while True:
            trial = np.zeros(len(target))
            trial[free] = np.linalg.solve(gram[np.ix_(free, free)], target[free])
            blocked = np.flatnonzero(trial < 0)
            if not len(blocked):
                break
            steps = solution[blocked] / (solution[blocked] - trial[blocked])
            solution = np.maximum(solution + steps.min() * (trial - solution), 0.0)
            free[blocked[steps.argmin()]] = False
        solution = trial
    return solution / norms
