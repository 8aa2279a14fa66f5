"""A population model, linearised at each view's parameters. All steps are linear in the views.

A view's coordinates are `means + ratios*effects`, where the effects have the standard deviation
of the noise. So a *ratio* is a spread over the noise, and 0 makes a parameter shared.
"""

import math
from typing import NamedTuple

import numpy as np

from srlang.compiled import Array

_GRID_SIZE, _GRID_RANGE = 48, 1000.0
_MIN_RATIO, _MAX_RATIO = 0.05, 8.0  # times one view's standard error, and the apparent spread
_REACH, _MIN_POINTS = 12.0, 8  # the grid is refined if fewer points lie within so many nats
_JITTER = 1e-13


class RatioProfile(NamedTuple):
    """The restricted (REML) likelihood along one ratio, with the others fixed."""

    ratios: Array  # 0, and then a geometric grid
    log_likelihoods: Array
    resolution: float  # the ratio at which the spread equals one view's standard error

    @property
    def log_step(self) -> float:
        return math.log(self.ratios[2] / self.ratios[1])


class Elimination(NamedTuple):
    """The triangular factors of a linear mixed model, once each view's effects are eliminated."""

    own: Array  # [view, effect, effects + means + residual]
    marginal: Array  # [view, row, means + residual]

    @property
    def log_determinant(self) -> float:
        return 2 * float(np.log(np.abs(self.own.diagonal(axis1=1, axis2=2))).sum())

    def pool_views(self) -> Array:
        """Return the triangular factor of [J r] for the means."""
        return np.linalg.qr(self.marginal.reshape(-1, self.marginal.shape[-1]), mode="r")


class LinearMixedModel:
    def __init__(self, factors: Array, offsets: Array, row_count: int, is_noise_known: bool):
        """`factors[view]` has the Gram matrix of [J r] at `offsets[view]` from the means."""
        self._factors, self._offsets = factors.copy(), offsets
        self._factors[..., -1] += np.matvec(factors[..., :-1], offsets)
        self.row_count, self.is_noise_known = row_count, is_noise_known
        self.freedom = max(row_count - offsets.shape[1], 1)

    def eliminate_effects(self, ratios: Array) -> Elimination:
        (view_count, height, _), size = self._factors.shape, len(ratios)
        stacked = np.zeros((view_count, height + size, 2 * size + 1))
        stacked[:, :height, :size] = self._factors[..., :-1] * ratios
        stacked[:, :height, size:], stacked[:, height:, :size] = self._factors, np.eye(size)
        triangles = np.linalg.qr(stacked, mode="r")
        return Elimination(triangles[:, :size], triangles[:, size:, size:])

    def compute_design(self, changes: Array) -> Array:
        """Return each view's J times its matrix in `changes`, up to a rotation of the rows."""
        return self._factors[..., :-1] @ changes

    def estimate_noise(self, ratios: Array) -> float:
        if self.is_noise_known:
            return 1.0
        root = abs(self.eliminate_effects(ratios).pool_views()[-1, -1])
        return max(root / math.sqrt(self.freedom), 1e-150)

    def profile_ratio(self, ratios: Array, index: int, noise: float) -> RatioProfile:
        """Return the profile of `ratios[index]`. `noise` only helps to place the grid."""
        marginal = self.eliminate_effects(ratios * (np.arange(len(ratios)) != index)).marginal
        # The effect changes each view's Gram matrix along one direction only.
        sizes = np.hypot.reduce(marginal[..., index], axis=1) + 1e-150
        directions = marginal[..., index] / sizes[:, None]
        along = np.vecmat(directions, marginal)
        across = (marginal - directions[..., None] * along[:, None]).reshape(-1, along.shape[1])
        fixed_gram = across.T @ across
        products = (along[:, :, None] * along[:, None]).reshape(len(along), -1)

        def evaluate(grid: Array) -> Array:
            inflations = 1 + np.square(grid[:, None] * sizes)
            grams = fixed_gram + ((1 / inflations) @ products).reshape(-1, *fixed_gram.shape)
            return self._compute_restricted_likelihood(grams) - np.log(inflations).sum(axis=1) / 2

        resolution = 1 / math.sqrt(np.mean(sizes**2))
        high = _MAX_RATIO * max(ratios[index], resolution, self._offsets[:, index].std() / noise)
        low = max(_MIN_RATIO * resolution, high / _GRID_RANGE)
        for _ in range(2):
            grid = np.append(0.0, low * (high / low) ** np.linspace(0, 1, _GRID_SIZE))
            scores = evaluate(grid)
            near = 1 + np.flatnonzero(scores[1:] >= scores[1:].max() - _REACH)
            if not 0 < len(near) < _MIN_POINTS:
                break
            low, high = grid[max(near[0] - 1, 1)], grid[min(near[-1] + 1, _GRID_SIZE)]
        return RatioProfile(grid, scores, resolution)

    def _compute_restricted_likelihood(self, grams: Array) -> Array:
        norms = np.sqrt(grams.diagonal(axis1=1, axis2=2)) + 1e-150
        scaled = grams / norms[:, None] / norms[..., None] + _JITTER * np.eye(norms.shape[1])
        pivots = np.linalg.cholesky(scaled).diagonal(axis1=1, axis2=2) * norms
        root = pivots[:, -1]
        misfit = root**2 / 2 if self.is_noise_known else self.freedom * np.log(root)
        return -misfit - np.log(pivots[:, :-1]).sum(axis=1)
