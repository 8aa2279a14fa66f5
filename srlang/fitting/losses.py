"""The losses. All that depends on which one is in use is a method here.

The fitter minimises a *deviance*: a mean over the rows that is 0 for a perfect fit. Its kernel for
each `RowLoss` is in `row_losses`. The likelihoods of counts are in `count_losses`.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
lazy from scipy.special import ndtri

from srlang.data.dataset import Data, TargetKind
from srlang.expr.expression import Expr, hole
from srlang.fitting.loss_codes import RowLoss
from srlang.fitting.noise import detect_proportional_noise, estimate_inlier_noise

Columns = Mapping[str, np.ndarray]  # those that only a loss reads

CORE = hole("core")  # the placeholder for the searched formula in a link
TINY = float(np.finfo(float).tiny)
RELATIVE_ROUND_OFF = 1e-14
_HUBER_THRESHOLD = (
    1.345  # standard deviations; it keeps 95% of least squares' efficiency on normal noise
)
_MAX_UNBIASED_SHARE = 0.03  # dividing by measured values lowers a fit by twice its square


class Loss:
    """The mean squared error, and the base class of all losses."""

    name = "mse"
    aliases = "l2 rmse nmse r2 squared_error least_squares"  # what other tools call it
    row_loss = RowLoss.SQUARED
    target_kind = TargetKind.REAL
    link = CORE  # what a searched formula is wrapped in, so that it predicts the mean
    prediction_range = (
        "a finite value",
        -math.inf,
        math.inf,
    )  # description and range of valid predictions
    power: float = 2  # the deviance grows with this power of a small error
    has_absolute_sigma = True  # otherwise the error bars only weight the rows
    floor = math.inf  # errors count as a share of `hypot(y, floor)`
    scale_range = 0.0, math.inf  # of the standardised residuals' standard deviation
    formula: Expr | None = None  # of a row's loss, if the interpreter computes it

    def __init__(self, **settings: Any) -> None:
        vars(self).update(settings)

    def compute_dispersion_cost(self, dispersion: np.ndarray, mean_weight: float) -> np.ndarray:
        """Return -log prior of a variance `dispersion` times the stated one, up to a constant."""
        return np.zeros_like(dispersion)

    @property
    def settings(self) -> dict[str, Any]:
        """The arguments for `restore_loss`; empty if the options determine the loss."""
        return {"name": self.name, **vars(self)}

    @property
    def column_names(self) -> list[str]:
        """The columns that the loss references, the likeliest target first."""
        return []

    @property
    def is_least_squares(self) -> bool:
        """Whether the deviance is the mean square of the standardised residuals."""
        return self.row_loss in (RowLoss.SQUARED, RowLoss.LOGARITHMIC) and self.formula is None

    @property
    def is_likelihood(self) -> bool:
        """Whether the deviance is that of normal errors, counts or classes."""
        return self.is_least_squares or (self.link != CORE and self.formula is None)

    def adapt_to_data(self, data: Data) -> Loss:
        """Return the loss with its data-dependent settings resolved from `data`."""
        return self

    def as_published(self) -> Loss:
        return self

    def get_error_scale(self, y: np.ndarray) -> Any:
        """Return the divisor of each row's error."""
        return 1.0

    def transform_target(self, y: np.ndarray) -> np.ndarray:
        """Return `y` on the scale where the noise has constant variance."""
        return y

    def compute_extra_values(
        self, y: np.ndarray, sigma: np.ndarray | None, columns: Columns
    ) -> np.ndarray:
        """Return the extra per-row value that some members of `RowLoss` need."""
        return y

    def compute_output(self, mean: np.ndarray, y: np.ndarray, columns: Columns) -> np.ndarray:
        """Return the interpreter's output for the predictions `mean`."""
        return mean

    def compute_scales(self, y: np.ndarray, minima: np.ndarray, columns: Columns) -> Any:
        """Return the best constant's deviance and that of round-off (custom losses only)."""

    def compute_derivatives(self, y: np.ndarray, mean: np.ndarray, columns: Columns) -> Any:
        """Return each row's first and second derivative by `mean` (custom losses only)."""

    def standardise_residuals(
        self, y: np.ndarray, mean: np.ndarray, sigma: Any
    ) -> tuple[np.ndarray, Any]:
        """Return the standardised residuals, and the scale that each was divided by."""
        scales = self.get_error_bars(mean, sigma)
        scales = self.get_error_scale(y) if scales is None else scales
        return (y - mean) / scales, scales

    def remove_link(self, mean: Expr) -> Expr:
        """Return the core formula that, inside the link, equals `mean`."""
        core, link = mean, self.link
        while link != CORE and link.op == core.op and link.args[1:] == core.args[1:]:
            core, link = core.args[0], link.args[0]
        return core if link == CORE else self.invert_link(mean)

    def apply_link(self, core: Expr) -> Expr:
        return self.link.map_leaves(lambda leaf: core if leaf == CORE else leaf)

    def invert_link(self, mean: Expr) -> Expr:
        return mean

    def estimate_round_off(self, size: float) -> float:
        """Return the deviance that round-off causes in predictions of magnitude `size`."""
        return (RELATIVE_ROUND_OFF * size) ** self.power

    def to_reported(self, deviance: Any, y: np.ndarray, sigma: np.ndarray | None) -> Any:
        """Convert `deviance` to the loss shown to users."""
        return deviance

    def compute_nll(self, deviance: Any, y: np.ndarray, sigma: Any) -> Any:
        """Return the mean negative log likelihood, with an unknown noise scale at its MLE."""
        return (np.log(math.tau * np.maximum(deviance, TINY)) + 1) / 2

    def get_error_bars(self, mean: np.ndarray, sigma: np.ndarray | None) -> np.ndarray | None:
        """Return the rows' standard deviations, if `sigma` or the likelihood gives them."""
        return sigma

    def estimate_noise(self, residuals: np.ndarray, dof: int) -> float:
        """Return the noise scale for the standard errors, estimated from `residuals`."""
        return float(np.hypot.reduce(residuals, initial=0.0)) / math.sqrt(dof)

    def estimate_half_width(
        self, residuals: np.ndarray, level: float, normal_width: float
    ) -> float:
        """Return the half-width that covers the fraction `level` of new measurements."""
        return normal_width

    def compute_mean_band(self, mean: np.ndarray, margin: np.ndarray) -> np.ndarray:
        return mean + np.array([-margin, margin])

    def compute_prediction_band(
        self, mean: np.ndarray, margin: np.ndarray, scatter: np.ndarray, level: float, sigma: Any
    ) -> np.ndarray:
        """Return the prediction interval, from the half-widths for the mean and for the noise."""
        return self.compute_mean_band(mean, np.hypot(margin, scatter))


class Gaussian(Loss):
    name, aliases = "gaussian", "normal chi2"

    def to_reported(self, deviance: Any, y: np.ndarray, sigma: np.ndarray | None) -> Any:
        return self.compute_nll(deviance, y, sigma)

    def compute_nll(self, deviance: Any, y: np.ndarray, sigma: Any) -> Any:
        if sigma is None:
            return super().compute_nll(deviance, y, sigma)
        offset = np.mean(np.log(sigma)) + math.log(math.tau) / 2
        return np.mean(sigma**-2.0) / 2 * deviance + offset


class Relative(Loss):
    """The mean squared error relative to the measured value."""

    name, aliases, target_kind = "relative", "mspe mape proportional", TargetKind.NONZERO
    floor = 0.0

    def get_error_scale(self, y: np.ndarray) -> Any:
        return np.abs(y)

    @np.errstate(divide="ignore")  # an outlier, which no fit uses, may be 0
    def transform_target(self, y: np.ndarray) -> np.ndarray:
        return np.log(np.abs(y))

    def compute_nll(self, deviance: Any, y: np.ndarray, sigma: Any) -> Any:
        return super().compute_nll(deviance, y, sigma) + np.mean(self.transform_target(y))


class RelativeWithFloor(Relative):
    """Errors count as a share of values well above `floor`, and alike below it."""

    name, target_kind = "weighted mse", TargetKind.REAL

    def get_error_scale(self, y: np.ndarray) -> Any:
        return np.hypot(y, self.floor)

    def transform_target(self, y: np.ndarray) -> np.ndarray:
        return np.arcsinh(y / self.floor)

    def compute_nll(self, deviance: Any, y: np.ndarray, sigma: Any) -> Any:
        return Loss.compute_nll(self, deviance, y, sigma) + np.log(self.get_error_scale(y)).mean()


class Logarithmic(Relative):
    name, aliases = "log", "msle rmsle lognormal logarithmic"
    row_loss, target_kind = RowLoss.LOGARITHMIC, TargetKind.POSITIVE
    prediction_range = "a positive value", TINY, math.inf

    def standardise_residuals(
        self, y: np.ndarray, mean: np.ndarray, sigma: Any
    ) -> tuple[np.ndarray, Any]:
        scales = 1.0 if sigma is None else sigma / y
        with np.errstate(all="ignore"):
            return np.log(y / mean) / scales, mean * scales

    def compute_mean_band(self, mean: np.ndarray, margin: np.ndarray) -> np.ndarray:
        return compute_log_band(mean, margin)


class Automatic(Loss):
    """A first guess at the noise, which `inference/` revises once there are formulas."""

    name, aliases = "auto", "default automatic"

    def as_published(self) -> Loss:
        return Loss()

    def adapt_to_data(self, data: Data) -> Loss:
        share = None if data.sigma is not None else detect_proportional_noise(data)
        return Loss() if share is None else build_relative_loss(data.y, share)


class Absolute(Loss):
    name, aliases, row_loss = "mae", "l1 absolute_error", RowLoss.ABSOLUTE
    power, has_absolute_sigma = 1, False

    def compute_nll(self, deviance: Any, y: np.ndarray, sigma: Any) -> Any:
        return np.log(2 * np.maximum(deviance, TINY)) + 1

    def estimate_noise(self, residuals: np.ndarray, dof: int) -> float:
        """1/(2 * the residuals' density at 0), which is to a median what sigma is to a mean."""
        # The fit passes through one row for each parameter, so those are excluded.
        informative = residuals[np.argsort(-np.abs(residuals))[:dof]]
        bandwidth = min(dof ** (-1 / 3), 0.5)  # Hall and Sheather's bandwidth, at 95%
        width = np.ptp(np.quantile(informative, [0.5 - bandwidth, 0.5 + bandwidth]))
        if not width:
            return float(np.abs(informative).mean() / (4 * bandwidth))
        # Relative to the width for normal residuals (Blom), which removes the bandwidth's bias.
        normal_width = 2 * ndtri(0.5 + bandwidth * (dof - 1) / (dof + 0.25))
        return float(math.sqrt(math.pi / 2) * width / normal_width)

    def estimate_half_width(
        self, residuals: np.ndarray, level: float, normal_width: float
    ) -> float:
        """Return the empirical quantile of |residuals|, which assumes no normal tails."""
        width = float(np.quantile(np.abs(residuals), level, method="weibull"))
        is_beyond_sample = level * (len(residuals) + 1) > len(residuals)
        return max(width, normal_width) if is_beyond_sample else width


class Huber(Absolute):
    """Quadratic for errors up to a threshold, and linear beyond it."""

    name, aliases, row_loss, power = "huber", "robust smooth_l1", RowLoss.HUBER, 2
    usual = 1.0  # the noise without outliers: in error bars, or else in the target's units

    def adapt_to_data(self, data: Data) -> Loss:
        return self if data.sigma is not None else Huber(usual=estimate_inlier_noise(data))

    def compute_extra_values(
        self, y: np.ndarray, sigma: np.ndarray | None, columns: Columns
    ) -> np.ndarray:
        return _HUBER_THRESHOLD * self.usual * (np.ones(len(y)) if sigma is None else sigma)

    def compute_nll(self, deviance: Any, y: np.ndarray, sigma: Any) -> Any:
        """Cap the variance at the inliers', so that outliers do not inflate the scale."""
        usual = self.usual**2 / (1 if sigma is None else np.mean(sigma**-2.0))
        variance = np.clip(deviance, TINY, max(usual, TINY))
        return (np.log(math.tau * variance) + deviance / variance) / 2

    def estimate_noise(self, residuals: np.ndarray, dof: int) -> float:
        """Return Huber's estimate: the clipped residuals' RMS over the inlier fraction."""
        clipped, inlier_fraction = self._clip_residuals(residuals)
        if inlier_fraction <= 0.5:  # the fit is nearly a median's
            return super().estimate_noise(residuals, dof)
        correction = 1 + (1 - dof / len(residuals)) * (1 / inlier_fraction - 1)  # for few rows
        return correction * Loss.estimate_noise(self, clipped, dof) / inlier_fraction

    def _clip_residuals(self, residuals: np.ndarray) -> tuple[np.ndarray, float]:
        limit = _HUBER_THRESHOLD * self.usual
        inlier_fraction = max(float(np.mean(np.abs(residuals) <= limit)), 1 / len(residuals))
        return residuals.clip(-limit, limit), inlier_fraction


def build_relative_loss(y: np.ndarray, share: float, floor: float = 0.0) -> Loss:
    """Return the loss for noise of `share*hypot(y, floor)`."""
    if floor > np.abs(y).min() / 2:
        return Loss() if floor == math.inf else RelativeWithFloor(floor=floor)
    return Logarithmic() if share > _MAX_UNBIASED_SHARE and y.min() > 0 else Relative()


def compute_log_band(mean: np.ndarray, margin: np.ndarray) -> np.ndarray:
    """Return a band that is symmetric in the logarithm, so it stays positive."""
    return np.sort(
        np.where(margin == 0, mean, mean * np.exp(np.array([-margin, margin]) / mean)), 0
    )
