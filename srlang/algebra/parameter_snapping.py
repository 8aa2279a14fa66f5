"""Sequential snapping of parameters to constants, as in integer least squares.

The parameters of a fit are approximately normal. Snapping one conditions that distribution, which
moves the others without a refit. `constants` has the values that a parameter may take.
"""

from typing import NamedTuple

import numpy as np

from srlang.compiled import Array


class Snap(NamedTuple):
    """The constraint that `parameter` equals `value`, or `value` times the parameter `partner`."""

    parameter: int
    value: float
    partner: int | None = None


class ParameterDistribution(NamedTuple):
    """The normal distribution of `means + roots @ z`. Both may have a leading axis of views."""

    means: Array
    roots: Array

    @property
    def variances(self) -> Array:
        return np.vecdot(self.roots, self.roots)

    def compute_deviation(self, snap: Snap) -> tuple[Array, Array]:
        """Return the mean and the covariance root of the amount by which `snap` is violated."""
        mean, root = self.means[..., snap.parameter], self.roots[..., snap.parameter, :]
        if snap.partner is None:
            return mean - snap.value, root
        partner_mean, partner_root = self.means[..., snap.partner], self.roots[..., snap.partner, :]
        return mean - snap.value * partner_mean, root - snap.value * partner_root

    @np.errstate(all="ignore")
    def condition_on(self, snap: Snap) -> ParameterDistribution:
        """Return the distribution given that `snap` holds."""
        deviation, root = self.compute_deviation(snap)
        length = np.hypot.reduce(root, axis=-1, keepdims=True)  # its square may underflow
        length = np.where(length > 0, length, np.inf)
        direction = root / length
        response = np.matvec(self.roots, direction)
        return ParameterDistribution(
            self.means - response * (deviation[..., None] / length),
            self.roots - response[..., None] * direction[..., None, :],
        )
