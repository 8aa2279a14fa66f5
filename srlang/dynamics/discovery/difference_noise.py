"""The measurement noise of a state, estimated before any equation is known."""

import math
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import maximum_filter1d, uniform_filter1d

from srlang.compiled import Array
from srlang.fitting.sampling import compute_spread

MIN_NOISE = 1e-7  # of a state's spread: about the error of integration and of interpolation
_FLOORS = 1.0, 0.3, 0.1, 0.03, 0.01, 0.003  # of the state's root mean square
_PROPORTIONAL_COST = 3.0  # nats
_MEDIAN_OF_HALF_NORMAL = 0.6745
_MIN_REFINED_ROWS = 40
_MISFIT_FREEDOM, _MAX_NOISE_RATIO = 48, 2.0
_UNRESOLVED = 5.0  # standard deviations, beyond which a difference is signal and not noise


class RowNoise(NamedTuple):
    """Standard deviations for each row."""

    sigma: Array
    inflated: Array  # larger where the samples do not resolve the trajectory


def estimate_row_noise(all_times: Array, run_of_row: Array, values: Array) -> RowNoise:
    """Estimate the noise from high-order differences, which cancel a smooth trajectory."""
    rows = np.flatnonzero(np.isfinite(values))
    times, runs, measured = all_times[rows], run_of_row[rows], values[rows]
    order = int(np.clip(np.bincount(runs).max() // 4, 2, 6))
    is_inside = runs[order:] == runs[: max(len(runs) - order, 0)]
    if not is_inside.any():
        sigma = np.full(len(values), 0.1 * compute_spread(measured))
        return RowNoise(sigma, sigma)
    if not np.diff(times).all():  # replicates are spread out slightly
        times = times + 1e-4 * np.ptp(times) * np.arange(len(times)) / len(times) ** 2
    windows = sliding_window_view(times, order + 1)[is_inside]
    gaps = (windows[:, :, None] - windows[:, None]) / np.ptp(windows, axis=1)[:, None, None]
    stencils = 1 / (gaps + np.eye(order + 1)).prod(axis=2)
    stencils /= np.linalg.norm(stencils, axis=1, keepdims=True)

    def apply_stencils(weights: Array, column: Array) -> Array:
        return np.vecdot(weights, sliding_window_view(column, order + 1)[is_inside])

    levels = uniform_filter1d(measured**2, 5, mode="nearest").clip(min=0)
    differences = apply_stencils(stencils, measured)
    scale, floor = fit_noise_shape(differences, apply_stencils(stencils**2, levels), measured)
    sigma = compute_sigma(scale, floor, levels, measured)
    local = np.zeros(len(rows))
    local[np.flatnonzero(is_inside) + order // 2] = np.abs(differences)
    local = maximum_filter1d(local, order + 1)
    inflated = np.where(local > _UNRESOLVED * sigma, local, sigma)
    return RowNoise(*(np.interp(np.arange(len(values)), rows, s) for s in (sigma, inflated)))


def refine_row_noise(noise: RowNoise, values: Array, smoothed: Array) -> RowNoise:
    """Return the noise that the residuals from `smoothed` imply, if they are not round-off.

    They determine how the noise varies with the state far better than differences do.
    """
    rows = np.isfinite(values)
    measured, errors = values[rows], (values - smoothed)[rows]
    ratio = np.median(np.abs(errors) / noise.sigma[rows]) / _MEDIAN_OF_HALF_NORMAL
    if len(measured) < _MIN_REFINED_ROWS or not 0.6 < ratio < 3:
        return noise
    scale, floor = fit_noise_shape(errors, smoothed[rows] ** 2, measured)
    sigma = compute_sigma(scale, floor, smoothed**2, measured)
    sigma *= math.sqrt(np.mean(np.minimum((errors / sigma[rows]) ** 2, 9.0))) / min(ratio, 1) ** 0.5
    return RowNoise(sigma, np.where(noise.inflated > noise.sigma, noise.inflated, sigma))


def compute_misfit_discount(log_ratio: float, row_count: int) -> float:
    """Return the nats by which independent rows overstate the cost of a large misfit.

    `log_ratio` is that of the misfit's size to the noise's. Far above the noise, the misfit is
    systematic, and has a limited number of degrees of freedom however densely it is sampled.
    """
    return max(row_count - _MISFIT_FREEDOM, 0) * max(log_ratio - math.log(_MAX_NOISE_RATIO), 0)


def compute_sigma(scale: float, floor: float, levels: Array, measured: Array) -> Array:
    """Return the standard deviations at the squared `levels`; an infinite `floor` is constant."""
    shape = np.sqrt(levels + floor**2) if floor < math.inf else np.ones(len(levels))
    minimum = MIN_NOISE * max(compute_spread(measured), 0.01 * np.abs(measured).max())
    return np.maximum(scale * shape, minimum)


def fit_noise_shape(errors: Array, levels: Array, measured: Array) -> tuple[float, float]:
    """Return the most probable (scale, floor) of `errors`, under a Student's t distribution."""
    size = math.sqrt(np.mean(measured**2)) or 1.0
    if (is_present := levels > (MIN_NOISE * size) ** 2).any():  # an absent species has no noise
        errors, levels = errors[is_present], levels[is_present]
    floors = size * np.array(_FLOORS)
    shapes = np.vstack([np.ones(len(levels)), np.sqrt(levels + floors[:, None] ** 2)])
    scales = np.median(np.abs(errors) / shapes, axis=1) / _MEDIAN_OF_HALF_NORMAL
    if scales[0] < 10 * MIN_NOISE * size:
        return float(scales[0]), math.inf
    sigma = scales[:, None] * shapes
    costs = np.sum(np.log(sigma) + 4.5 * np.log1p((errors / sigma) ** 2 / 8), axis=1)
    costs[1:] += _PROPORTIONAL_COST
    best = int(costs.argmin())
    return float(scales[best]), [math.inf, *floors][best]
