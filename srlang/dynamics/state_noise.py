"""The measurement noise of each state: constant, or a floor plus a share of the prediction."""

import math
from typing import Literal, NamedTuple

import numpy as np

from srlang.compiled import Array
from srlang.dynamics.trajectories import Trajectories

MIN_RELATIVE_NOISE = 1e-9  # of a state's scale: the accuracy of the integrator
# The magnitudes, relative to a state's scale, below which proportional noise is constant.
_FLOORS = np.array([1.0, 0.1, 1e-2, 1e-3, 1e-5])
_LOG_PRIORS = np.log([0.7, *np.full(len(_FLOORS), 0.3 / len(_FLOORS))])  # constant noise first
_MIN_PROPORTIONAL_ROWS = 12
_MAX_CHOICE_ROWS = 512
_MAX_SHRUNK_ROWS = 30  # with fewer, a state's own parameters could absorb all of its residuals

# "mse" is one constant level for all states, and "relative" a proportional one for each.
NoiseKind = Literal["auto", "mse", "relative"]


class StateNoise(NamedTuple):
    """The standard deviation of a measurement is `hypot(floor, share*prediction)`."""

    floors: Array  # for each state
    shares: Array

    def compute_sigma(self, predictions: Array) -> Array:
        return np.sqrt(self.floors**2 + (self.shares * predictions) ** 2)


def estimate_state_noise(
    trajectories: Trajectories,
    predictions: Array,
    residuals: Array,
    fitted_count: float = 0.0,
    kind: NoiseKind = "auto",
) -> StateNoise:
    """Return the most probable noise of `residuals[row, state]`, which are NaN if not measured.

    `fitted_count` degrees of freedom are charged to the states in proportion to their rows. All
    states get one level unless the residuals justify one for each.
    """
    scales, is_known = trajectories.scales, ~np.isnan(residuals)
    # A fixed initial state, or a species that is absent from a run, says nothing of the noise.
    is_known &= (residuals != 0) | ~(np.abs(residuals) > 0).any(axis=0)
    counts = is_known.sum(axis=0)
    correction = counts.sum() / max(counts.sum() - fitted_count, 1)
    squares = np.where(is_known, residuals**2 * correction + (MIN_RELATIVE_NOISE * scales) ** 2, 0)
    floors, shares, gain = np.ones(len(scales)), np.zeros(len(scales)), 0.0
    typical = np.sum(squares / scales**2) / max(counts.sum(), 1) * scales**2
    shrinkage = (counts < _MAX_SHRUNK_ROWS) / (counts + 1)  # as by one more measurement
    pooled = squares.sum() / max(counts.sum(), 1)
    squares = is_known * (
        squares + shrinkage * np.maximum(typical - squares.sum(0) / counts.clip(1), 0)
    )
    for state in np.flatnonzero(counts):
        rows = is_known[:, state]
        own = squares[rows, state]
        floors[state] = math.sqrt(own.mean())
        if kind == "relative" or counts[state] >= _MIN_PROPORTIONAL_ROWS:
            magnitudes, stride = predictions[rows, state] ** 2, len(own) // _MAX_CHOICE_ROWS + 1
            shapes = magnitudes[::stride] + (_FLOORS[:, None] * scales[state]) ** 2
            shapes = np.vstack([np.ones(shapes.shape[1]), shapes])
            costs = np.log((own[::stride] / shapes).mean(axis=1)) + np.log(shapes).mean(axis=1)
            scores = _LOG_PRIORS - costs * shapes.shape[1] / correction / 2
            scores[:3] -= 1e300 * (kind == "relative")
            if choice := int(scores.argmax()):
                floor = _FLOORS[choice - 1] * scales[state]
                shares[state] = math.sqrt(np.mean(own / (magnitudes + floor**2)))
                floors[state], gain = shares[state] * floor, gain + scores[choice] - scores[0]
    # The Bayesian information criterion, for one level against one for each state.
    freedoms = counts[counts > 0] / correction
    gain += freedoms @ np.log(pooled * counts[counts > 0] / squares.sum(axis=0)[counts > 0]) / 2
    if kind == "mse" or gain < (len(freedoms) - 1) * math.log(max(counts.sum(), 1)) / 2:
        return StateNoise(np.full(len(scales), math.sqrt(pooled)), np.zeros(len(scales)))
    return StateNoise(floors, shares)


def guess_state_noise(trajectories: Trajectories) -> StateNoise:
    """Return noise for a first fit: constant, and in proportion to each state's variation."""
    counts = np.maximum(trajectories.is_measured.sum(axis=0), 1)
    deviations = trajectories.values - np.nansum(trajectories.values, axis=0) / counts
    spreads, scales = np.sqrt(np.nansum(deviations**2, axis=0) / counts), trajectories.scales
    floors = 0.05 * np.where(spreads > MIN_RELATIVE_NOISE * scales, spreads, scales)
    return StateNoise(floors, np.zeros(len(floors)))
