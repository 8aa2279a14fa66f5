"""The map from unconstrained coordinates, in which a population is normal, to parameter values."""

from dataclasses import dataclass

import numpy as np
lazy from scipy.special import expit

from srlang.compiled import Array

_MIN_GAP = 1e-6  # from a bound, as a share of the typical gap
_MIN_SIGN_SHARE = 0.8


@dataclass(frozen=True, eq=False)
class ParameterTransform:
    """Increasing: the identity without bounds, `exp` with one bound, and a logistic with two."""

    bounds: Array  # the lower row and the upper row

    @np.errstate(all="ignore")
    def to_values(self, coordinates: Array) -> Array:
        (low, high), (has_low, has_high) = self.bounds, np.isfinite(self.bounds)
        with_low = np.where(has_high, (high - low) * expit(coordinates), np.exp(coordinates)) + low
        without_low = np.where(has_high, high - np.exp(-coordinates), coordinates)
        return np.where(has_low, with_low, without_low)

    @np.errstate(all="ignore")
    def to_coordinates(self, values: Array) -> Array:
        """Invert `to_values` for `values[view, parameter]`. One on or past a bound moves inside."""
        is_bounded = np.isfinite(self.bounds)[:, None]
        gaps = np.array([values - self.bounds[0], self.bounds[1] - values])
        typical = np.median(np.abs(gaps), axis=1, keepdims=True)
        gaps = np.maximum(gaps, _MIN_GAP * np.where(typical > 0, typical, 1.0))
        logs = np.where(is_bounded, np.log(gaps), 0.0)
        return np.where(is_bounded.any(axis=0), logs[0] - logs[1], values)

    @np.errstate(all="ignore")
    def compute_slopes(self, coordinates: Array) -> Array:
        """Return the derivative of `to_values`."""
        (low, high), (has_low, has_high) = self.bounds, np.isfinite(self.bounds)
        logistic = (high - low) * expit(coordinates) * expit(-coordinates)
        with_low = np.where(has_high, logistic, np.exp(coordinates))
        return np.where(has_low, with_low, np.where(has_high, np.exp(-coordinates), 1.0))

    def describe_distributions(self) -> list[str]:
        """Return the name of each parameter's distribution over the views."""
        counts = np.isfinite(self.bounds).sum(axis=0)
        return [("normal", "log-normal", "logit-normal")[count] for count in counts]


def choose_transform(bounds: Array, values: Array, is_open: Array) -> ParameterTransform:
    """Return the transform for `bounds`, in which 0 also bounds some parameters marked `is_open`.

    Those are the unbounded ones that have one sign in nearly all rows of `values`. They are then
    log-normal, so it does not matter whether a formula has a rate or a time constant.
    """
    is_open, (low, high) = is_open & np.isinf(bounds).all(axis=0), bounds
    is_positive, is_negative = np.mean([values > 0, values < 0], axis=1) >= _MIN_SIGN_SHARE
    return ParameterTransform(np.where(is_open & [is_positive, is_negative], 0.0, [low, high]))
