"""The noise: a floor, a share of the prediction, rounding and outliers.

Noise with the standard deviation `scale*hypot(prediction, floor)` is constant after the transform
`asinh(y/floor)`. The transform's Jacobian depends on the measured values alone, so no formula can
gain by predicting a variance.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from srlang.compiled import Array
from srlang.data.dataset import Data
from srlang.expr.expression import Expr
from srlang.fitting.losses import Loss, build_relative_loss
from srlang.inference.evidence_rows import EvidenceRows
from srlang.objectives.objective import Residuals
from srlang.objectives.pointwise import PointwiseObjective
from srlang.problem.problem import Problem

_CONSTANT_PRIOR, _PROPORTIONAL_PRIOR = 0.6, 0.25  # the floors between these share the rest
_MIN_RELATIVE_RANGE = 0.2  # over less, proportional noise is as good as constant
# Larger scatter is not measurement noise: as a share of the prediction, or of the spread of logs.
MAX_SHARE = 0.3
_OUTLIER_ODDS = 0.15  # of a table having one more outlier
_ROWS_PER_OUTLIER, _MAX_OUTLIER_SHARE = 6, 0.06  # the limits for few rows, and for many
_SUSPECT, _GROSS = 2.8, 6.0  # residuals in standard deviations
_MAX_ROUNDS = 5
MAX_FITTED_SHARE = 2 / 3  # of the rows, for a formula's residuals to show the noise
_SAME_WEIGHTS = 0.3  # the standard deviation of the log ratio of two losses' row weights
ROUND_OFF = 1e-13  # relative


@dataclass(frozen=True)
class NoiseModel:
    floor: float = math.inf  # in the target's units; inf for constant noise
    scale: float = 0.0  # the standard deviation of the stabilised residuals
    outliers: tuple[int, ...] = ()  # indices of the problem's rows
    discrepancy: float = 0.0  # the standard deviation of the smooth misfit, over `scale`
    log_odds: float = 0.0  # against constant noise without outliers

    def describe(self, problem: Problem) -> str:
        """Return the noise in words, if `problem` leaves it to be found."""
        if not problem.infers_noise or problem.data.sigma is not None:
            return ""
        sizes = np.abs(problem.inlier_data.y)
        if self.floor == math.inf:
            text = f"constant noise of {self.scale:.2g}"
        elif self.floor <= sizes.min() / 2:
            text = f"noise of {100 * self.scale:.2g}% of the value"
        else:
            text = f"noise of {100 * self.scale:.2g}% of the value, with a floor of "
            text += f"{self.scale * self.floor:.2g}"
        if self.discrepancy > 1:
            kind = "correlated error" if problem.data.time is not None else "smooth misfit"
            text += f", and a {kind} {self.discrepancy:.2g} times as large"
        return text

    def has_same_shape(self, other: NoiseModel) -> bool:
        return (self.floor, self.outliers) == (other.floor, other.outliers)

    def adapt(self, problem: Problem) -> Problem:
        """Return `problem` with a loss that approximates this noise: itself, if its own does."""
        y = problem.data.y  # the loss must be defined on the outliers too
        loss = build_relative_loss(y, self.scale, self.floor)
        with np.errstate(all="ignore"):
            is_alike = (
                np.std(np.log(loss.get_error_scale(y) / problem.loss.get_error_scale(y)))
                < _SAME_WEIGHTS
            )
        if is_alike and self.outliers == problem.outliers:
            return problem
        return replace(problem, loss=loss, outliers=self.outliers)


def get_max_outlier_count(row_count: int) -> int:
    return min(row_count // _ROWS_PER_OUTLIER, 2 + int(_MAX_OUTLIER_SHARE * row_count))


def stabilise(y: Array, floor: Any) -> tuple[Array, Array]:
    """Return `y` on the scale where noise is constant, and the derivative of that transform."""
    is_constant = np.isinf(floor)
    transformed = np.where(is_constant, y, np.arcsinh(y / floor))
    return transformed, np.where(is_constant, 1.0, 1 / np.hypot(y, floor))


class StabilisedObjective(PointwiseObjective):
    """The residuals on the scale where `noise` is constant. The formula remains the mean."""

    def __init__(self, form: Expr, data: Data, noise: NoiseModel, view_rows: Sequence[Array]):
        super().__init__(form, data, Loss(), view_rows)
        self._noise = noise

    @np.errstate(all="ignore")
    def compute_residuals(self, values: Array) -> Residuals:
        if self._noise.floor == math.inf:
            return super().compute_residuals(values)
        mean, jacobian = self._evaluator.evaluate(values)
        target, fitted = np.arcsinh(np.array([self._target, mean]) / self._noise.floor)
        slope = 1 / np.hypot(mean, self._noise.floor)
        bias = (
            self._noise.scale**2 / 2 * mean * slope
        )  # of the transformed target, by its curvature
        return Residuals(target - fitted + bias, jacobian * slope[:, None], 1 / slope)


@np.errstate(all="ignore")
def estimate_noise(
    rows: EvidenceRows, residuals: Residuals, has_error_bars: bool
) -> tuple[NoiseModel, float]:
    """Return the most probable noise of a fit with these plain `residuals`, which is linearised.

    Also return what the noise adds to the log evidence of the stabilised inliers: the sum over its
    alternatives, the transform's Jacobian and the outliers' density.
    """
    y, row_count = rows.y, len(rows.y)
    grid = _get_floor_grid(rows, residuals.scales, has_error_bars)
    floors, target, spreads, min_variances = (
        grid.floors,
        grid.target,
        grid.spreads,
        grid.min_variances,
    )
    fitted, weights = stabilise(y - residuals.values * residuals.scales, floors[:, None])
    deviations = target - fitted / residuals.scales
    jacobians = weights[:, :, None] * residuals.jacobian
    jacobians /= np.abs(jacobians).max(axis=1, keepdims=True) + 1e-300
    if not np.isfinite(jacobians).all():
        jacobians = np.nan_to_num(jacobians)
    max_count = get_max_outlier_count(row_count)
    # A row within its own error bar is no outlier, however well the others fit.
    usual_variances = np.maximum(min_variances, has_error_bars)

    is_inlier, is_open = np.ones(target.shape, bool), np.ones(len(floors), bool)
    rounds: list[tuple[Array, ...]] = []
    errors, leverages, ranks = *np.zeros((2, *target.shape)), np.zeros(len(floors), int)
    while is_open.any() and len(rounds) < _MAX_ROUNDS:
        errors[is_open], leverages[is_open], ranks[is_open] = _project_out(
            jacobians[is_open], deviations[is_open], is_inlier[is_open]
        )
        counts, squares = row_count - is_inlier.sum(axis=1), np.sum(errors**2, axis=1)
        freedom = np.maximum(row_count - counts - ranks, 1)
        variances = np.maximum(squares / freedom, min_variances)
        likelihoods = -(freedom * np.log(math.tau * variances) + squares / variances) / 2
        likelihoods += np.log(np.sqrt(variances) / spreads) - ranks * np.log(spreads)
        densities = np.where(is_inlier, grid.log_slopes, grid.outlier_log_density)
        scores = likelihoods + densities.sum(axis=1) + grid.log_priors
        for index in np.flatnonzero(is_open & (counts > 0)).tolist():
            scores[index] += _compute_outlier_log_prior(rows, ~is_inlier[index])
        is_informative = ranks <= MAX_FITTED_SHARE * row_count
        is_possible = np.isinf(floors) | (is_informative & (variances < grid.max_variances))
        scores[~(is_open & is_possible & (scores < math.inf))] = -math.inf
        rounds.append((scores, likelihoods, variances, is_inlier.copy()))

        gains = np.fmax(errors**2 / np.maximum(1 - leverages, 1e-9), 0.0)  # and 0 for NaN
        max_gains = gains.max(axis=1)
        rest = (squares - max_gains) / np.maximum(freedom - 1, 1)
        is_open &= max_gains > _SUSPECT**2 * np.maximum(rest, usual_variances)
        is_dropped = gains == max_gains[:, None]
        if max_count > 2 and is_open.any():
            middle = np.sort(gains)[:, [(row_count - 1) // 2, row_count // 2]]
            robust = np.maximum(middle.sum(axis=1) / 2 / 0.455, usual_variances)
            is_dropped |= gains > _GROSS**2 * robust[:, None]
        is_open &= (counts + is_dropped.sum(axis=1) <= max_count) & (freedom > 3)
        is_inlier &= ~(is_dropped & is_open[:, None])

    scores, likelihoods, variances, masks = map(np.array, zip(*rounds, strict=True))
    best = np.unravel_index(scores.argmax(), scores.shape)
    outliers = tuple(sorted(rows.indices[~masks[best]].tolist()))
    log_odds = float(scores[best] - scores[0, 0])
    noise = NoiseModel(float(floors[best[1]]), math.sqrt(variances[best]), outliers, 0.0, log_odds)
    return noise, float(np.logaddexp.reduce(scores, axis=None) - likelihoods[best])


class _FloorGrid(NamedTuple):
    """What does not depend on the formula. The first axis is over the floors."""

    floors: Array
    log_priors: Any
    target: Array  # stabilised, over the error bars
    log_slopes: Array  # of that transform
    spreads: Array
    min_variances: Array
    max_variances: Array
    outlier_log_density: Array  # for each row


_grids: WeakKeyDictionary[EvidenceRows, tuple[object, _FloorGrid]] = WeakKeyDictionary()


def _get_floor_grid(rows: EvidenceRows, scales: Array, has_error_bars: bool) -> _FloorGrid:
    key, y = (has_error_bars, scales.tobytes()), rows.y
    if (cached := _grids.get(rows)) and cached[0] == key:
        return cached[1]
    floors, log_priors = _list_floors(y) if not has_error_bars else (np.array([math.inf]), 0.0)
    target, slopes = (each / scales for each in stabilise(y, floors[:, None]))
    min_variances = np.mean((slopes * np.hypot(rows.rounding_error, ROUND_OFF * y)) ** 2, axis=1)
    # Zeros lie as far below the other values as the floor does, so they span no powers of ten.
    spans = _measure_spreads(target[:, y != 0] if y.any() else target)
    variance_range = min_variances, (MAX_SHARE * np.maximum(spans, 1)) ** 2
    spreads, density = _measure_spreads(target), _compute_outlier_log_density(y)
    grid = _FloorGrid(floors, log_priors, target, np.log(slopes), spreads, *variance_range, density)
    _grids[rows] = key, grid
    return grid


def _measure_spreads(targets: Array) -> Array:
    spreads = np.subtract(*np.quantile(targets, [0.85, 0.15], axis=1)) / 2
    return np.where(spreads > 0, spreads, np.abs(targets).max(axis=1) + 1e-300)


def _list_floors(y: Array) -> tuple[Array, Any]:
    """Return the floors to try, from constant to proportional noise, with their log priors."""
    sizes = np.abs(y[y != 0])
    if not sizes.size or np.ptp(y) < _MIN_RELATIVE_RANGE * sizes.max():
        return np.array([math.inf]), 0.0
    high, low = np.quantile(sizes, 0.8) / 2, sizes.min() / 4
    count = min(2 + round(math.log10(high) - math.log10(low)), 8)
    between = [(1 - _CONSTANT_PRIOR - _PROPORTIONAL_PRIOR) / count] * count
    floors = np.array([math.inf, *np.geomspace(high, low, count + 1)])
    return floors, np.log([_CONSTANT_PRIOR, *between, _PROPORTIONAL_PRIOR])


def _project_out(
    jacobians: Array, residuals: Array, is_inlier: Array
) -> tuple[Array, Array, Array]:
    """Return the inliers' residuals after a Gauss-Newton step, their leverages, and the ranks."""
    bases, sizes, _ = np.linalg.svd(jacobians * is_inlier[:, :, None], False)
    is_determined = sizes > 1e-7 * sizes[:, :1]
    bases, residuals = bases * is_determined[:, None], np.where(is_inlier, residuals, 0)
    errors = residuals - np.matvec(bases, np.vecmat(residuals, bases))
    return errors * is_inlier, np.sum(bases**2, axis=2), is_determined.sum(axis=1)


def _compute_outlier_log_density(y: Array) -> Array:
    """A gross error gives any value of the target's range, or a power of ten times one."""

    def compute_cauchy_density(values: Array, min_width: float) -> Array:
        low, centre, high = np.quantile(values[np.isfinite(values)], [0.1, 0.5, 0.9])
        width = max((high - low) / 2, min_width)
        return np.nan_to_num(1 / (math.pi * width * (1 + ((values - centre) / width) ** 2)))

    density = compute_cauchy_density(y, np.ptp(y) / 100)
    if y.any():
        density += np.nan_to_num(compute_cauchy_density(np.log(np.abs(y)), 1.5) / np.abs(y))
    return np.log(density / 2)


def _compute_outlier_log_prior(rows: EvidenceRows, is_outlier: Array) -> float:
    """The count is geometric. Rows that deviate side by side are a feature of the curve."""
    count, row_count = int(is_outlier.sum()), len(is_outlier)
    if count > 2:
        adjacent_count = is_outlier[rows.find_neighbours(np.flatnonzero(is_outlier))].sum()
        if adjacent_count > 2 + 3 * count * (count - 3) / row_count:
            return -math.inf
    return count * math.log(_OUTLIER_ODDS) - math.log(math.comb(row_count, count))
