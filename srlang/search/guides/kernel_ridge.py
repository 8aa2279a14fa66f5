"""Kernel ridge regression as a nonparametric surrogate for the data's gradients."""

import math
from collections.abc import Generator

import numpy as np

from srlang.compiled import Array
from srlang.search.guides.sample import LawSample
from srlang.search.guides.term_fit import solve_or_nan


def estimate_elasticities(sample: LawSample, is_noisy: bool) -> Generator[None, None, Array]:
    """Return d log f / d log x per row. Yield after each kernel setting tried."""
    X, y, fitted = sample.X, sample.y, sample.rows * 7 // 8
    in_logs = not is_noisy and (y.min() > 0 or y.max() < 0)
    target = np.log(np.abs(y)) if in_logs else y
    mean, best, slopes = target.mean(), math.inf, X * math.nan
    is_positive = X.min(axis=1, keepdims=True) > 0
    for logged in (is_positive & False), is_positive:
        inputs = np.where(logged, np.log(np.abs(X)), X)
        for width in 0.8, 2.0:
            scales = width * math.sqrt(len(X)) * inputs.std(axis=1, keepdims=True) + 1e-300
            points = (inputs - inputs.mean(axis=1, keepdims=True)) / scales
            lengths = np.square(points).sum(axis=0) / 2
            kernel = np.exp(points.T @ points[:, :fitted] - lengths[:, None] - lengths[:fitted])
            ridge = (1e-3 if is_noisy else 1e-8) * np.eye(fitted)
            weights = solve_or_nan(kernel[:fitted] + ridge, target[:fitted] - mean)
            values = kernel @ weights
            if (error := np.abs(values + mean - target)[fitted:].mean()) < best:
                gradient = ((points[:, :fitted] * weights) @ kernel.T - points * values) / scales
                best = error
                slopes = gradient * np.where(logged, 1, X) / (1 if in_logs else values + mean)
            sample.add_work(50, sample.rows * (15 + sample.rows / 30))
            yield None
    return slopes
