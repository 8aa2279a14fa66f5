"""What the digits of a target show: its rounding, and rows that are copies beyond chance."""

import math

import numpy as np

_MAX_COPY_CHANCE = 0.05  # the expected share of the copies that rounding alone explains
_MAX_DIGITS = 12


@np.errstate(all="ignore")
def find_rounding_steps(y: np.ndarray) -> np.ndarray:
    """Return the unit of each value's last digit, for fixed decimals or significant digits."""
    magnitudes = np.floor(np.log10(np.abs(y[y != 0])))
    if not magnitudes.size:
        return np.zeros(len(y))
    scaled = y[y != 0] / 10.0 ** (magnitudes - np.arange(_MAX_DIGITS)[:, None])
    is_whole = np.abs(scaled - np.rint(scaled)) <= 1e-14 * np.abs(scaled)
    if not is_whole.any(axis=0).all():
        return np.zeros(len(y))
    digits = is_whole.argmax(axis=0)
    steps = np.full(len(y), 10.0 ** (magnitudes - digits).min())
    steps[y != 0] = np.maximum(steps[y != 0], 10.0 ** (magnitudes - digits.max()))
    return steps


def find_copies(points: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the rows that repeat an earlier one, if replicates would rarely agree so closely."""
    _, point_of_row = np.unique(points, axis=0, return_inverse=True)
    _, firsts = np.unique(np.column_stack([point_of_row, y]), axis=0, return_index=True)
    copies = np.setdiff1d(np.arange(len(y)), firsts)
    differences = np.diff(y[firsts])[np.diff(point_of_row[firsts]) == 0]  # of distinct replicates
    # Without distinct replicates, the noise is taken as a hundredth of the target's range.
    scatter = np.median(differences) if differences.size else np.ptp(y) / 100
    pair_count = sum(math.comb(count, 2) for count in np.bincount(point_of_row).tolist())
    expected = pair_count * np.median(find_rounding_steps(y)) / (2 * math.sqrt(math.pi))
    return copies if expected < _MAX_COPY_CHANCE * len(copies) * scatter else copies[:0]
