"""Smoothing of measured states: penalised quintic splines, with a Gaussian posterior.

The runs are laid end to end on one axis, and full-multiplicity knots separate them. Every matrix
is banded, so the time is linear in the rows.
"""

import itertools
import math
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.interpolate import BSpline
from scipy.linalg import lapack
from scipy.ndimage import maximum_filter1d, uniform_filter1d

from srlang.compiled import Array

_DEGREE, _PENALISED_DERIVATIVE = 5, 3
_MIN_NOT_A_KNOT_TIMES = 30
_MAX_STIFFNESS = 1e7  # of the penalty relative to the data: a bandwidth of about 15 knots
_MIN_STIFFNESS = 1e-8
_ADAPTATION_COST = 6.0  # nats by which a varying penalty must beat a uniform one
_LIGHT_STIFFNESS = 0.02


def build_design(knots: Array, degree: int, positions: Array, derivative: int = 0) -> Any:
    """Return the sparse matrix from B-spline coefficients to a derivative at `positions`."""
    if derivative == 0:
        return BSpline.design_matrix(positions, knots, degree, extrapolate=True)
    widths = knots[degree + 1 : -1] - knots[1 : -degree - 1]
    slopes = degree / np.where(widths > 0, widths, np.inf)
    shape = len(slopes), len(slopes) + 1
    difference = sparse.diags_array([-slopes, slopes], offsets=[0, 1], shape=shape, format="csr")
    return build_design(knots[1:-1], degree - 1, positions, derivative - 1) @ difference


def build_quadrature(lows: Array, highs: Array, node_count: int) -> tuple[Array, Array]:
    """Return the Gauss-Legendre nodes and weights of each interval, concatenated."""
    nodes, weights = np.polynomial.legendre.leggauss(node_count)
    radii = (highs - lows)[:, None] / 2
    return (lows[:, None] + radii * (nodes + 1)).ravel(), (radii * weights).ravel()


class SplineBasis:
    """Quintic B-splines with a knot at each time of each run."""

    def __init__(self, times: Array, offsets: Array) -> None:
        """Run i has the ascending `times[offsets[i]:offsets[i + 1]]`."""
        self.offsets, self.positions = offsets, np.zeros(len(times))
        knots, ends = [np.zeros(_DEGREE + 1)], [0.0]
        for first, last in itertools.pairwise(offsets):
            elapsed = times[first:last] - times[first]
            self.positions[first:last] = ends[-1] + elapsed
            distinct = ends[-1] + np.unique(elapsed)
            ends.append(distinct[-1] + 1e-9 * elapsed[-1])
            skipped = 3 if len(distinct) >= _MIN_NOT_A_KNOT_TIMES else 1
            knots += [distinct[skipped:-skipped], np.full(_DEGREE + 1, ends[-1])]
        self.knots, self.run_ends = np.concatenate(knots), np.array(ends)
        self.size = len(self.knots) - _DEGREE - 1
        self.first_coefficients = np.flatnonzero(np.diff(self.knots) > 0) - _DEGREE
        self.breaks = np.unique(self.knots)

    def evaluate(self, positions: Array, derivative: int = 0) -> Any:
        return build_design(self.knots, _DEGREE, positions, derivative)

    @cached_property
    def at_rows(self) -> Any:
        return self.evaluate(self.positions)

    @cached_property
    def roughness(self) -> Any:
        """Three rows for each interval, whose squares sum to the integral of x'''² over it."""
        nodes, weights = build_quadrature(self.breaks[:-1], self.breaks[1:], 3)
        derivative = self.evaluate(nodes, _PENALISED_DERIVATIVE)
        return sparse.csr_array(derivative.multiply(np.sqrt(weights)[:, None]))

    @cached_property
    def _roughness_bands(self) -> Any:
        return _map_weights_to_bands(self.roughness, self.first_coefficients.repeat(3), 3)

    @cached_property
    def _row_bands(self) -> Any:
        intervals = np.searchsorted(self.breaks, self.positions, "right") - 1
        return _map_weights_to_bands(self.at_rows, self.first_coefficients[intervals], 1)

    def factorise(self, row_weights: Array, penalties: Array) -> Array:
        """Return the lower Cholesky factor of the coefficients' precision, in banded storage."""
        bands = self._row_bands @ row_weights + self._roughness_bands @ penalties
        bands = bands.reshape(_DEGREE + 1, -1)
        bands[0] += 1e-300
        for jitter in 1e-15, 1e-12, 1e-9, 1e-3:
            bands[0] *= 1 + jitter
            factor, status = lapack.dpbtrf(bands, lower=1)
            if status == 0:
                break
        return factor


def _map_weights_to_bands(design: Any, first_columns: Array, group_size: int) -> Any:
    """Return the matrix from the weights of groups of rows to the bands of design' W design."""
    entries, size = design.tocoo(), design.shape[1]
    local = np.zeros((design.shape[0], _DEGREE + 1))
    is_inside = (entries.col - first_columns[entries.row] <= _DEGREE) & (entries.data != 0)
    rows, columns = entries.row[is_inside], entries.col[is_inside]
    local[rows, columns - first_columns[rows]] = entries.data[is_inside]
    high, low = np.tril_indices(_DEGREE + 1)
    targets = (high - low) * size + low + first_columns[:, None]
    groups = (np.arange(len(local)) // group_size).repeat(len(low))
    products = (local[:, high] * local[:, low]).ravel()
    shape = (_DEGREE + 1) * size, len(local) // group_size
    return sparse.csr_array((products, (targets.ravel(), groups)), shape)


class SplineSmoother:
    """The smoother of one column, with the penalty that maximises the marginal likelihood."""

    def __init__(self, basis: SplineBasis, values: Array, sigma: Array) -> None:
        """`values` is NaN in the rows where the column was not measured."""
        self._basis, is_measured = basis, np.isfinite(values)
        self._weights = np.where(is_measured, 1 / sigma**2, 0.0)
        self._centre = np.average(values[is_measured], weights=self._weights[is_measured])
        self._values = np.where(is_measured, values - self._centre, 0.0)
        widths, centres = np.diff(basis.breaks), (basis.breaks[1:] + basis.breaks[:-1]) / 2
        local_weights = np.interp(centres, basis.positions[is_measured], sigma[is_measured]) ** -2
        uniform = np.exp(uniform_filter1d(np.log(widths), 15, mode="nearest")) ** 5
        self._limits = np.outer([_MIN_STIFFNESS, _MAX_STIFFNESS], widths**5 * local_weights)
        cost, self.penalties = self._select_penalties(uniform)
        for _ in range(2 if len(widths) >= _MIN_NOT_A_KNOT_TIMES else 0):
            other_cost, penalties = self._select_penalties(1 / self._estimate_intensity(widths))
            if other_cost + _ADAPTATION_COST > cost:
                break
            cost, self.penalties = other_cost, penalties
        # With these the spline all but interpolates, so that a short transient is not biased.
        # They grow with the gaps, or else the uncertainty within a gap would swamp the data.
        gaps = maximum_filter1d(widths, 5) ** 5
        light = np.minimum(self.penalties, _LIGHT_STIFFNESS * gaps * local_weights)
        self._light_penalties = np.maximum(light, self._limits[0])

    def _solve(self, factor: Array, values: Array) -> Array:
        right = self._basis.at_rows.T @ (self._weights * np.nan_to_num(values))
        return lapack.dpbtrs(factor, right, lower=1)[0]

    def _compute_cost(self, penalties: Array) -> float:
        """Return the negative log marginal likelihood, up to a constant."""
        factor = self._basis.factorise(self._weights, penalties)
        coefficients = self._solve(factor, self._values)
        misfit = self._weights @ (self._values - self._basis.at_rows @ coefficients) ** 2
        misfit += penalties.repeat(3) @ (self._basis.roughness @ coefficients) ** 2
        ranks = 1 + 2 * (len(self._basis.offsets) - 1) / len(penalties)
        return misfit / 2 + np.log(factor[0]).sum() - ranks * np.log(penalties).sum() / 2

    def _select_penalties(self, shape: Array) -> tuple[float, Array]:
        low, high = np.log(np.quantile(self._limits / shape, 0.5, axis=1)) + np.array([0, 8])
        for _ in range(2):
            logs = np.linspace(low, high, 8)
            trials = [np.clip(math.exp(each) * shape, *self._limits) for each in logs]
            costs = np.nan_to_num([*map(self._compute_cost, trials)], nan=math.inf)
            best = int(costs.argmin())
            low, high = logs[best] + np.array([-0.8, 0.8]) * (logs[1] - logs[0])
        return costs[best], trials[best]

    def _estimate_intensity(self, widths: Array) -> Array:
        """Return the local mean square of x''', from windows of three lengths."""
        coefficients = self.smooth(self._values)
        squares = ((self._basis.roughness @ coefficients) ** 2).reshape(-1, 3).sum(axis=1) / widths
        windows = (1.0, 15), (0.03, 45), (0.001, 135)
        means = sum(share * np.convolve(squares, np.ones(size) / size)[size // 2 : -(size // 2)]
                    for share, size in windows)  # fmt: skip
        return means + 1e-12 * squares.mean() + 1e-300

    def smooth(self, values: Array) -> Array:
        """Return the coefficients of the smoothed `values`, which are given for each row."""
        return self._solve(self._basis.factorise(self._weights, self.penalties), values)

    def fit_column(self, is_undersmoothed: bool = False) -> Array:
        """Return the coefficients of the smoothed column."""
        penalties = self._light_penalties if is_undersmoothed else self.penalties
        factor = self._basis.factorise(self._weights, penalties)
        return self._solve(factor, self._values) + self._centre

    def interpolate(self, values: Array) -> Array:
        """Return the coefficients of a spline through noise-free `values`, one for each row."""
        weights = np.ones(len(values))
        factor = self._basis.factorise(weights, _MIN_STIFFNESS * np.diff(self._basis.breaks) ** 5)
        return lapack.dpbtrs(factor, self._basis.at_rows.T @ values, lower=1)[0]

    def propagate_noise(self, operator: Array, sigma: Array) -> Array:
        """Return a root of the covariance of `operator @ coefficients`, if rows have `sigma`."""
        weights = np.where(self._weights > 0, 1 / sigma**2, 0.0)
        factor = self._basis.factorise(weights, self._light_penalties)
        return lapack.dtbtrs(factor, operator.T, uplo="L")[0].T
