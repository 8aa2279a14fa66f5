"""Noise estimation before a search, by the evidence of Gaussian process fits."""

import math
from typing import NamedTuple

import numpy as np

from srlang.data.dataset import Data
from srlang.fitting.smoother import (
    SmoothFit,
    fit_best_kernel,
    fit_gaussian_process,
    sample_stratified_rows,
)

_MIN_LOG_BAYES_FACTOR = 7.0  # in favour of proportional noise
_MIN_NOISE = 1e-4  # relative; below it, the smoother's own error passes for noise
_WIDE, _VERY_WIDE = 1e2, 1e4  # ratios of the target's last decile to its first
_MIN_RATIO = 1.5  # of max to min; below it, both noise models give similar weights
_MIN_DISTINCT_VALUES = 8  # a target with fewer is a set of classes or grades
# Large scatter is mostly what a smooth curve cannot follow, such as a wave that touches zero. It
# takes a wider target to count as noise.
_LARGE_SCATTER, _VERY_LARGE_SCATTER = 0.25, 0.4
_OUTLIER, _OUTLIER_SHARE = 4.0, 0.05  # standard deviations, and a share of the rows
_BLOCK = 2048  # rows at a time
_ROUNDS, _FEW_ROWS = 4, 60  # among few rows, outliers bias the fit and are masked


class _OutlierModel(NamedTuple):
    """A Gaussian process with constant noise on `rows`; the other rows are outliers."""

    rows: np.ndarray
    curve: SmoothFit
    outliers: float  # their log likelihood

    @property
    def evidence(self) -> float:
        return self.curve.evidence + self.outliers


class _NoiseComparison(NamedTuple):
    proportional: float  # the evidence for such noise
    constant: float
    noise: float  # as a share of the target; 0 if the curve's own error hides it
    loo_error: float  # the typical leave-one-out error, also relative


def detect_proportional_noise(data: Data) -> float | None:
    """The noise as a share of the target, if it is decisively so; None if it may be constant.

    It is 0 for a target that spans many decades and shows no noise.
    """
    if data.y.min() <= 0 <= data.y.max():
        return None
    sizes = np.abs(data.y[sample_stratified_rows(data)])
    if len(np.unique(sizes)) < _MIN_DISTINCT_VALUES or sizes.max() < _MIN_RATIO * sizes.min():
        return None
    # An outlier would pass for noise that grows with the target, and the reverse.
    whole, *cleaned = _fit_outlier_models(data)
    models = [whole, max(cleaned, key=lambda a: a.evidence)] if cleaned else [whole]
    comparisons = [_compare_noise_models(data, model) for model in models]
    best = max(comparisons)
    gain = best.proportional - max(comparison.constant for comparison in comparisons)
    span = np.quantile(sizes, 0.9) / np.quantile(sizes, 0.1)
    if not best.noise:
        is_exact = best.loo_error < 10 * _MIN_NOISE
        return 0.0 if span > (_WIDE if is_exact else _VERY_WIDE) and gain > -1 else None
    max_noise = (
        math.inf if span > _VERY_WIDE else _VERY_LARGE_SCATTER if span > _WIDE else _LARGE_SCATTER
    )
    return best.noise if gain > _MIN_LOG_BAYES_FACTOR and best.noise < max_noise else None


def _compare_noise_models(data: Data, model: _OutlierModel) -> _NoiseComparison:
    """Return each noise model's evidence: the higher of a fit to y and one to log(y)."""
    y, plain = np.abs(data.y[model.rows]), model.curve
    logs, jacobian = np.log(y), np.log(y).sum()
    logged, other = (
        fit_best_kernel(data, model.rows, logs),
        fit_gaussian_process(plain.kernel, y, y),
    )
    constant = max(
        plain.evidence, fit_gaussian_process(logged.kernel, logs, y.min() / y).evidence - jacobian
    )
    proportional = max(other.evidence, logged.evidence - jacobian)
    best, units = (other, y) if other.evidence == proportional else (logged, 1.0)
    is_seen = best.noise > max(_MIN_NOISE, np.median(best.loo_sigma / units) / 3)
    return _NoiseComparison(
        proportional + model.outliers,
        constant + model.outliers,
        float(best.noise * is_seen),
        _estimate_robust_scale(best.loo_errors / units),
    )


def estimate_inlier_noise(data: Data) -> float:
    """Return the standard deviation of constant noise without outliers; always positive."""
    floor = 1e-6 * (float(np.ptp(data.y)) or abs(float(data.y[0])) or 1.0)
    if len(data.y) < 3:
        return floor
    curve = max(_fit_outlier_models(data), key=lambda model: model.evidence).curve
    loo_error = _estimate_robust_scale(curve.loo_errors)
    return max(float(np.clip(curve.noise, loo_error / 10, loo_error)), floor)


def _estimate_robust_scale(values: np.ndarray) -> float:
    return float(np.median(np.abs(values))) / 0.6745


def _fit_outlier_models(data: Data) -> list[_OutlierModel]:
    """Return fits that exclude an increasing number of outliers, starting from none."""
    rows, models = sample_stratified_rows(data), list[_OutlierModel]()
    count, log_density = len(rows), math.log(_OUTLIER_SHARE / (np.ptp(data.y) or 1))
    while True:
        curve = fit_best_kernel(
            data, rows, data.y[rows], models[0].curve.kernel if models else None
        )
        models.append(_OutlierModel(rows, curve, (count - len(rows)) * log_density))
        sizes = np.abs(curve.loo_errors / curve.loo_sigma)
        limit = max(
            _OUTLIER * _estimate_robust_scale(sizes), np.quantile(sizes, 1 - 2 * _OUTLIER_SHARE)
        )
        is_kept = sizes <= limit
        is_kept[sizes.argmax()] &= count > _FEW_ROWS
        is_worse = count > _FEW_ROWS and models[-1].evidence < max(a.evidence for a in models)
        if is_worse or is_kept.all() or len(models) > _ROUNDS or is_kept.sum() < 0.7 * count:
            return models
        rows = rows[is_kept]


def propagate_input_sigma(data: Data) -> np.ndarray | None:
    """Return the target's sigma with input errors propagated through a smooth fit."""
    if data.sigma is None or not data.input_sigma or len(data.y) < 3:
        return data.weighting_sigma
    rows, widened = sample_stratified_rows(data), data.sigma.copy()
    views = np.zeros(len(data.y)) if data.view_of_row is None else data.view_of_row
    curve = fit_best_kernel(data, rows, data.y[rows])
    is_seen = np.isin(views, views[rows])
    for name, sigma in data.input_sigma.items():
        slopes = np.concatenate(
            [
                _estimate_slopes(curve, data, name, block, views[block])
                for block in np.array_split(np.arange(len(sigma)), len(sigma) // _BLOCK + 1)
            ]
        )
        slopes[~is_seen] = np.sqrt(np.mean(slopes[is_seen] ** 2))
        widened = np.hypot(widened, slopes * sigma)
    return widened


def _estimate_slopes(
    curve: SmoothFit, data: Data, name: str, rows: np.ndarray, views: np.ndarray
) -> np.ndarray:
    """Return the secant slope over each row's error bar, clipped to the input's range."""
    column, sigma = data.features.index(name), data.input_sigma[name][rows]
    low, high = data.X[rows], data.X[rows]
    for X, side in (low, -1), (high, 1):
        X[:, column] = (X[:, column] + side * sigma).clip(*data.ranges[name])
    rise = (
        curve.kernel.compute_covariance(high, views) - curve.kernel.compute_covariance(low, views)
    ) @ curve.weights
    run = high[:, column] - low[:, column]
    return np.divide(rise, run, out=np.zeros(len(rows)), where=run > 0)
