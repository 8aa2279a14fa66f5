"""Gaussian process regression on a sample of rows, for estimates before a search."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from srlang.data.dataset import Data
from srlang.fitting.blas import limit_blas_threads

_MAX_ROWS, _MAX_VIEWS = 160, 4
_LENGTH_SCALES = (0.3, 1.0, 3.0)  # in standard deviations of the inputs
_NOISE_SHARES = np.geomspace(1e-14, 10, 46)[:, None]  # of the kernel's largest eigenvalue
_TREND = 10.0  # the variance of the linear kernel, relative to the Matern kernel's


def sample_stratified_rows(data: Data) -> np.ndarray:
    """Return row indices at evenly spaced ranks of the target, from the largest views."""
    rows = np.arange(len(data.y))
    if data.view_of_row is not None:
        sizes = np.bincount(data.view_of_row)
        order = np.argsort(-sizes, kind="stable")
        count = max(_MAX_VIEWS, int(np.searchsorted(sizes[order].cumsum(), _MAX_ROWS)))
        rows = rows[np.isin(data.view_of_row, order[:count])]
    if len(rows) > 64 * _MAX_ROWS:
        rows = np.random.default_rng(0).choice(rows, 64 * _MAX_ROWS, replace=False)
    ranks = np.linspace(0, len(rows) - 1, min(len(rows), _MAX_ROWS)).round().astype(int)
    return rows[np.argsort(data.y[rows], kind="stable")[ranks]]


@dataclass(frozen=True)
class Kernel:
    """The covariance function of the target. Different views are independent."""

    X: np.ndarray
    views: np.ndarray
    logged: np.ndarray  # a mask of the inputs that count by the logarithm of their size
    length: float

    def _standardise_inputs(self, X: np.ndarray) -> np.ndarray:
        train, query = (np.where(self.logged, np.log(np.abs(x) + 1e-300), x) for x in (self.X, X))
        size = np.abs(train).max(axis=0, initial=1e-300)  # their squares could overflow
        train, query = train / size, query / size
        spread = train.std(axis=0) * math.sqrt(X.shape[1])
        return (query - train.mean(axis=0)) / np.where(spread > 1e-15, spread, math.inf)

    def compute_covariance(self, X: np.ndarray, views: np.ndarray) -> np.ndarray:
        """Return the covariance of the points `X` (rows) with the training points (columns)."""
        train, query = self._standardise_inputs(self.X), self._standardise_inputs(X)
        products = query @ train.T
        distances = np.add.outer((query**2).sum(axis=1), (train**2).sum(axis=1)) - 2 * products
        # Matern 5/2, whose heavier tails cope with steep ends and corners.
        r = np.sqrt(5 * np.maximum(distances, 0)) / (2 * self.length)
        covariance = (1 + r + r * r / 3) * np.exp(-r) + _TREND * (1 + products)
        return covariance * np.equal.outer(views, self.views)


def list_kernels(data: Data, rows: np.ndarray, reference: Kernel | None) -> list[Kernel]:
    """Return candidate kernels; with `reference`, only its length scale varies."""
    views = np.zeros(len(rows)) if data.view_of_row is None else data.view_of_row[rows]
    positive = np.array([data.ranges[name][0] > 0 for name in data.features])
    masks = np.unique([positive & False, positive, (data.X[rows] != 0).all(axis=0)], axis=0)
    masks = masks if reference is None else reference.logged[None]
    return [
        Kernel(data.X[rows], views, mask, length) for mask in masks for length in _LENGTH_SCALES
    ]


class SmoothFit(NamedTuple):
    evidence: float  # the log marginal likelihood
    kernel: Kernel
    weights: np.ndarray  # times the covariance, they give the centred prediction
    noise: float  # as a multiple of the error bars
    loo_errors: np.ndarray  # leave-one-out residuals
    loo_sigma: np.ndarray  # their predicted standard deviations


def fit_gaussian_process(kernel: Kernel, values: np.ndarray, sigma: np.ndarray) -> SmoothFit:
    """Fit `values` with noise proportional to `sigma`, at its maximum-likelihood scale."""
    count, unit = len(values), float(np.ptp(values)) or 1.0
    shape = np.maximum(sigma / sigma.max(), 1e-50)
    whitened = kernel.compute_covariance(kernel.X, kernel.views) / np.outer(shape, shape)
    with limit_blas_threads():
        sizes, axes = np.linalg.eigh(whitened)
    variances = np.maximum(sizes, 0) + _NOISE_SHARES * sizes[-1]
    parts = axes.T @ ((values - values.mean()) / unit / shape)
    amplitudes = np.maximum(np.mean(parts**2 / variances, axis=1), 1e-300)
    evidence = -(count * (np.log(math.tau * amplitudes) + 1) + np.log(variances).sum(axis=1)) / 2
    best = int(evidence.argmax())
    solved, precision = axes @ (parts / variances[best]), axes**2 @ (1 / variances[best])
    return SmoothFit(
        float(evidence[best] - np.log(shape).sum() - count * math.log(unit)),
        kernel,
        unit * solved / shape,
        unit * math.sqrt(amplitudes[best] * _NOISE_SHARES[best, 0] * sizes[-1]) / sigma.max(),
        unit * shape * solved / precision,
        unit * shape * np.sqrt(amplitudes[best] / precision),
    )


def fit_best_kernel(
    data: Data, rows: np.ndarray, values: np.ndarray, reference: Kernel | None = None
) -> SmoothFit:
    """Return the constant-noise fit whose kernel has the highest evidence."""
    curves = (
        fit_gaussian_process(k, values, np.ones(len(rows)))
        for k in list_kernels(data, rows, reference)
    )
    return max(curves, key=lambda curve: curve.evidence)
