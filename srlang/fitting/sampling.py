"""Importance sampling of rows: extreme rows are drawn more often, with less weight."""

import numpy as np

_RARE = 8.0  # a row is rare if it holds this many rows' share of the variance
_MAX_SORTED_ROWS = 4096  # ordinary rows


def compute_sampling_rates(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return each row's relative sampling rate, which is 1 except for extreme `values`."""
    offsets = values - np.average(values, weights=weights)
    squares = np.square(offsets / (np.abs(offsets).max() or 1))
    return np.maximum(squares / (_RARE * np.average(squares, weights=weights) or 1), 1)


def sample_systematically(values: np.ndarray, sizes: np.ndarray, count: int) -> np.ndarray:
    """Return `count` indices at evenly spaced quantiles of `values`, weighted by `sizes`."""
    step = len(values) // _MAX_SORTED_ROWS + 1
    is_large = sizes > 2 * sizes.mean()
    kept = np.flatnonzero(is_large | (np.arange(len(values)) % step == 0))
    kept = kept[np.argsort(values[kept], kind="stable")]
    ends = np.cumsum(sizes[kept] * np.where(is_large[kept], 1, step))
    return kept[np.searchsorted(ends, (np.arange(count) + 0.5) * ends[-1] / count, side="right")]


def compute_spread(values: np.ndarray) -> float:
    """Return the standard deviation of `values`, or their magnitude if all are equal."""
    size = float(np.abs(values).max()) or 1.0
    size = 2.0 ** np.floor(np.log2(size))  # an exact scaling, so that squares stay in range
    return float(np.std(values / size) * size) or abs(float(values[0])) or 1.0
