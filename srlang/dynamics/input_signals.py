"""Sampled inputs as piecewise polynomials of time, for the fit and for simulation alike."""

from bisect import bisect_right
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
lazy from scipy.interpolate import CubicSpline

from srlang.compiled import Array

COEFFICIENT_COUNT = 4
_MIN_SPLINE_KNOTS = 8


class InputSignals(NamedTuple):
    """From `knots[i]` on, each input is a cubic in `time - knots[i]`."""

    knots: Array
    coefficients: Array  # [knot, input, power], highest power first

    def to_function(self) -> Callable[[float], float]:
        """Return the first input as a function, which is constant outside the knots."""
        knots, rows = self.knots.tolist(), self.coefficients[:, 0].tolist()

        def evaluate(time: float) -> float:
            knot = max(bisect_right(knots, time) - 1, 0)
            x, (cubic, quadratic, linear, constant) = max(time - knots[knot], 0.0), rows[knot]
            return ((cubic * x + quadratic) * x + linear) * x + constant

        return evaluate


def interpolate_inputs(times: Array, values: Array) -> InputSignals:
    """Return the interpolant of `values[row, input]`, averaged over rows with equal `times`.

    An input that mostly repeats its last value is held between samples. A smooth one is a cubic
    spline, and any other is interpolated linearly.
    """
    if not values.shape[1]:
        return InputSignals(times[:1], np.zeros((1, 0, COEFFICIENT_COUNT)))
    knots, starts, counts = np.unique(times, return_index=True, return_counts=True)
    means = np.add.reduceat(values, starts) / counts[:, None]
    coefficients = np.zeros((*means.shape, COEFFICIENT_COUNT))
    coefficients[..., -1] = means
    for index, samples in enumerate(means.T):
        changes = np.diff(samples)
        if 2 * np.count_nonzero(changes) < len(changes):
            continue
        if _is_smooth(knots, samples):
            coefficients[:-1, index] = CubicSpline(knots, samples).c.T
        else:
            coefficients[:-1, index, -2] = changes / np.diff(knots)
    return InputSignals(knots, coefficients)


def _is_smooth(knots: Array, samples: Array) -> bool:
    """Return whether a spline through every second sample predicts the rest better than lines."""
    if len(knots) < _MIN_SPLINE_KNOTS:
        return False
    known, times, expected = (knots[::2], samples[::2]), knots[1:-1:2], samples[1:-1:2]
    linear_error = np.linalg.norm(np.interp(times, *known) - expected)
    if linear_error <= 1e-12 * np.linalg.norm(expected):
        return False
    return bool(np.linalg.norm(CubicSpline(*known)(times) - expected) < 0.8 * linear_error)
