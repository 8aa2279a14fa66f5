"""Each row's loss in compiled code, and its local least-squares approximation."""

import math

from srlang.compiled import inline
from srlang.compiled.lanes import Lanes, splat, sqrt, where
from srlang.fitting.loss_codes import RowLoss
from srlang.fitting.vector_math import log

_TINY, _EPSILON = 1e-300, 1e-16
_MAX_LINK_STEP = 30.0  # on the scale of the link; far in a tail, Fisher scoring asks for 1e20


@inline
def is_squared(loss: int) -> bool:
    return loss == RowLoss.SQUARED


@inline
def is_logarithmic(loss: int) -> bool:
    return loss == RowLoss.LOGARITHMIC


@inline
def compute_row_losses(
    loss: int, y: Lanes, mean: Lanes, extra: Lanes, power: float, smoothing: float
) -> tuple[Lanes, Lanes, Lanes]:
    """Return the losses, and the residuals and Jacobian weights for their gradient.

    `smoothing` rounds off a kink, or replaces an infinite barrier with a steep slope.
    """
    error = y - mean
    if loss == RowLoss.SQUARED:
        return error * error, error, splat(1.0)
    if loss == RowLoss.HUBER:
        clipped = where(abs(error) > extra, extra, abs(error))
        factor = where(abs(error) > extra, sqrt(extra / abs(error)), 1.0)
        return clipped * (2.0 * abs(error) - clipped), error * factor, factor
    if loss == RowLoss.ABSOLUTE or loss == RowLoss.COMPUTED:
        if loss == RowLoss.COMPUTED:
            error = extra - mean
        factor = 1.0 / sqrt(2.0 * power * abs(error) + smoothing)
        return abs(error), power * error * factor, factor
    if loss == RowLoss.LOGARITHMIC:
        slope = 1.0 / where(mean > _TINY, mean, y * math.sqrt(smoothing))
        residual = where(mean > _TINY, log(y * slope), error * slope)
        return residual * residual, residual, slope
    if loss == RowLoss.POISSON or loss == RowLoss.NEGATIVE_BINOMIAL:
        variance = where(mean < _TINY, _TINY, mean)
        ratio = where(y > 0.0, y, variance) / variance
        excess = -error
        if loss == RowLoss.NEGATIVE_BINOMIAL:
            excess = (y + extra) * log((variance + extra) / (y + extra))
            variance = variance * (1.0 + variance / extra)
        excess = where(mean < 0.0, math.nan, excess)
    else:
        yes, no = where(mean < _TINY, _TINY, mean), 1.0 - mean
        no = where(no < _EPSILON, _EPSILON, no)
        variance, excess = yes * no, where(mean * (1.0 - mean) < -_EPSILON, math.nan, 0.0)
        if loss == RowLoss.BINOMIAL:
            ratio = where(y > 0.0, y, yes) / yes
            excess = excess + (1.0 - y) * log(where(y < 1.0, 1.0 - y, no) / no)
        else:
            ratio, y = where(y > 0.0, yes, no), splat(-1.0)
    min_variance = abs(error) * (1 / _MAX_LINK_STEP)
    root = sqrt(where(variance < min_variance, min_variance, variance))
    return 2.0 * (y * log(ratio) + excess), error / root, root / variance
