"""The interface between a fitting problem and the optimiser.

Parameters are an array `values[block, parameter]`. A *block* is a set of residuals that depends on
one row of that array: a view, a subject or a trajectory. Blocks are coupled only by the parameters
that the prior marks as shared, so a step takes time linear in their number.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np


class Evaluation(NamedTuple):
    """An objective at one point. The optimiser calls `linearise` only if it moves there."""

    losses: np.ndarray  # of each block
    linearise: Callable[[], np.ndarray]  # each block's [J r], or any matrix with its Gram matrix


class Objective(ABC):
    """A loss with a Gauss-Newton model: a step `d` changes a block's loss by |r - J d|² - |r|²."""

    @abstractmethod
    def evaluate(self, values: np.ndarray) -> Evaluation:
        """Return each block's loss at `values[block, parameter]`: inf or NaN where undefined."""

    def is_solved(self, losses: np.ndarray) -> bool:
        """Return whether `losses` are so low that the optimiser can stop."""
        return False


class Residuals(NamedTuple):
    values: np.ndarray  # (observed - predicted)/scale
    jacobian: np.ndarray  # rows × parameters, of the negated residuals
    scales: np.ndarray


class ResidualObjective(Objective):
    """A sum of squared residuals. Block i has the residuals `offsets[i]:offsets[i + 1]`."""

    offsets: np.ndarray

    @abstractmethod
    def compute_residuals(self, values: np.ndarray) -> Residuals:
        """Return the residuals of all blocks, each with the Jacobian by its own block's values."""

    def evaluate(self, values: np.ndarray) -> Evaluation:
        residuals, jacobian, _ = self.compute_residuals(values)
        matrix = np.column_stack([jacobian, residuals])
        if len(self.offsets) == 2:
            stacks = [(slice(None), matrix[None])]
        else:
            stacks = [(blocks, matrix[rows]) for blocks, rows in self._equal_blocks]

        def linearise() -> np.ndarray:
            factors = np.zeros((len(losses), matrix.shape[1], matrix.shape[1]))
            for blocks, stack in stacks:
                factors[blocks, : stack.shape[1]] = np.linalg.qr(stack, mode="r")
            return factors

        losses = np.empty(len(self.offsets) - 1)
        for blocks, stack in stacks:
            losses[blocks] = np.vecdot(stack[..., -1], stack[..., -1])
        return Evaluation(losses, linearise)

    @cached_property
    def _equal_blocks(self) -> list[tuple[Any, np.ndarray]]:
        """The blocks of each length, with their rows, so that one call factorises them all."""
        lengths = np.diff(self.offsets)
        groups = [np.flatnonzero(lengths == length) for length in np.unique(lengths)]
        return [(each, self.offsets[each, None] + np.arange(lengths[each[0]])) for each in groups]


@dataclass(frozen=True)
class ParameterPrior:
    """Bounds, sharing between blocks, and optionally independent normal distributions."""

    bounds: np.ndarray  # the lower row and the upper row; equal bounds fix a parameter
    shared: np.ndarray  # a mask of the parameters that have one value for all blocks
    mean: np.ndarray | float = 0.0
    precision: np.ndarray | None = None  # adds precision*(value - mean)² to the loss

    def add_penalty(self, values: np.ndarray, evaluation: Evaluation) -> Evaluation:
        """Return `evaluation` with the normal terms added. A shared parameter counts once."""
        if self.precision is None:
            return evaluation
        roots = np.sqrt(self.precision / np.where(self.shared, len(values), 1))
        rows = np.zeros((*values.shape, len(roots) + 1))
        rows[..., :-1], rows[..., -1] = np.diag(roots), roots * (self.mean - values)
        losses = evaluation.losses + np.square(rows[..., -1]).sum(axis=1)
        return Evaluation(losses, lambda: np.hstack([evaluation.linearise(), rows]))

    def find_movable(self, values: np.ndarray, descent: np.ndarray) -> np.ndarray:
        """Return a mask of the `values` that no bound blocks in the direction `descent`."""
        descent = np.where(self.shared, descent.sum(axis=0), descent)
        return values != np.where(descent > 0, self.bounds[1], self.bounds[0])
