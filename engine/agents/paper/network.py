"""Section 4.3's network: sigmoid hidden layers and a linear output, over a problem's states."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from engine.agents.paper.problem import Levels, Problem
from engine.arrays import Floats

Singles = NDArray[np.float32]

HIDDEN = (32, 24)
INPUT_SPAN = 6  # a parameter's range maps to -3..3, over which a sigmoid bends


def scaled(problem: Problem, states: Levels) -> Singles:
    return (INPUT_SPAN * (states / problem.tops - 0.5)).astype(np.float32)


class Network:
    """Trains by back-propagation with Adam. `values` holds each layer's weights, then biases."""

    def __init__(self, problem: Problem, values: ArrayLike) -> None:
        self._problem = problem
        self.values: Singles = np.array(values, dtype=np.float32)
        self._gradient, self._mean, self._square = np.zeros((3, len(self.values)), np.float32)
        self.layers, self._slopes = self._split(self.values), self._split(self._gradient)
        self._updates = 0

    @classmethod
    def untrained(cls, problem: Problem, rng: np.random.Generator) -> Self:
        """It gives 0 for every state."""
        parts = []
        for inputs, outputs in pairwise((len(problem.parameters), *HIDDEN)):
            parts += [rng.normal(0, max(inputs, 1) ** -0.5, inputs * outputs), np.zeros(outputs)]
        return cls(problem, np.concatenate([*parts, np.zeros(HIDDEN[-1] + 1)]))

    @classmethod
    def from_arrays(cls, problem: Problem, arrays: Sequence[NDArray[np.floating]]) -> Self:
        return cls(problem, np.concatenate([array.ravel() for array in arrays]))

    def copy(self) -> "Network":
        return Network(self._problem, self.values)

    def __call__(self, states: Levels) -> Singles:
        return self._activations(self._first_sums(states))[-1][..., 0]

    def after_each_action(self, states: Levels) -> Singles:
        """The output at every state that one action leads to, with a column for each action."""
        # The first layer is linear, so a step only shifts its sums.
        shifts = np.zeros((self._problem.action_count, HIDDEN[0]), np.float32)
        shifts[1::2] = self.layers[0][0] * (INPUT_SPAN / self._problem.tops)[:, None]
        shifts[2::2] = -shifts[1::2]
        sums = (self._first_sums(states)[:, None] + shifts).reshape(-1, HIDDEN[0])
        return self._activations(sums)[-1].reshape(len(states), -1)

    def train(self, states: Levels, targets: Floats | Singles, rate: float) -> Singles:
        """One step towards the targets. Returns the errors before it."""
        *hidden, outputs = self._activations(self._first_sums(states))
        errors: Singles = targets.astype(np.float32) - outputs[:, 0]
        blame = -errors[:, None] / len(errors)
        inputs = [scaled(self._problem, states), *hidden]
        for index in reversed(range(len(inputs))):
            fed, (weight_slopes, bias_slopes) = inputs[index], self._slopes[index]
            weight_slopes[:], bias_slopes[:] = fed.T @ blame, blame.sum(axis=0)
            if index:
                blame = blame @ self.layers[index][0].T * fed * (1 - fed)
        self._updates += 1
        self._mean += 0.1 * (self._gradient - self._mean)
        self._square += 0.001 * (self._gradient**2 - self._square)
        rate *= (1 - 0.999**self._updates) ** 0.5 / (1 - 0.9**self._updates)
        self.values -= rate * self._mean / (np.sqrt(self._square) + 1e-7)
        return errors

    def _first_sums(self, states: Levels) -> Singles:
        weights, biases = self.layers[0]
        return scaled(self._problem, states) @ weights + biases

    def _activations(self, sums: Singles) -> list[Singles]:
        activations = []
        for weights, biases in self.layers[1:]:
            activations.append(0.5 + 0.5 * np.tanh(0.5 * sums))  # the sigmoid, with no overflow
            sums = activations[-1] @ weights + biases
        return [*activations, sums]

    def _split(self, flat: Singles) -> list[tuple[Singles, Singles]]:
        """Views, so that one update reaches every layer. Raises ValueError for a wrong length."""
        shapes = list(pairwise((len(self._problem.parameters), *HIDDEN, 1)))
        ends = np.cumsum([(inputs + 1) * outputs for inputs, outputs in shapes])
        blocks = [
            block.reshape(inputs + 1, outputs)
            for block, (inputs, outputs) in zip(np.split(flat, ends[:-1]), shapes, strict=True)
        ]
        return [(block[:-1], block[-1]) for block in blocks]
