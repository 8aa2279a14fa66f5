"""The likelihoods of counts and classes, whose variance follows from the mean."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
lazy from scipy.optimize import minimize_scalar
lazy from scipy.special import betaincinv, betaln, gammaln, ndtri, xlogy
lazy from scipy.stats import nbinom

from srlang.data.dataset import TargetKind
from srlang.expr.expression import Expr, Op, call
from srlang.fitting.loss_codes import RowLoss
from srlang.fitting.losses import CORE, RELATIVE_ROUND_OFF, TINY, Columns, Loss, compute_log_band

MIN_THETA, MAX_THETA = 1e-4, 1e8  # at the upper limit, the counts are Poisson's
_CORRELATION_PRIOR = 6.0  # the correlation of a row's trials is Beta(1, this), with a mean of 1/7


class DiscreteLoss(Loss, ABC):
    scale_range = 1.0, math.inf  # counts may be overdispersed

    @abstractmethod
    def compute_log_likelihoods(self, y: np.ndarray, mean: np.ndarray, sigma: Any) -> np.ndarray:
        """Return each row's log probability."""

    @abstractmethod
    def compute_variance(self, mean: np.ndarray) -> np.ndarray:
        """Return the variance of a count, or of a single trial."""

    def get_error_bars(self, mean: np.ndarray, sigma: np.ndarray | None) -> np.ndarray:
        errors = np.sqrt(np.maximum(self.compute_variance(mean), TINY))
        return errors if sigma is None else errors * sigma

    def estimate_round_off(self, size: float) -> float:
        return RELATIVE_ROUND_OFF * size

    def to_reported(self, deviance: Any, y: np.ndarray, sigma: np.ndarray | None) -> Any:
        return self.compute_nll(deviance, y, sigma)

    def compute_nll(self, deviance: Any, y: np.ndarray, sigma: Any) -> Any:
        weight = 1.0 if sigma is None else np.mean(sigma**-2.0)
        return weight * deviance / 2 - self.compute_log_likelihoods(y, y, sigma).mean()

    def _compute_predictive_variance(
        self, mean: np.ndarray, margin: np.ndarray, scatter: np.ndarray, level: float
    ) -> np.ndarray:
        """Return a new row's variance, inflated where the half-widths come from Student's t."""
        return (margin**2 + scatter**2 * self.compute_variance(mean)) / ndtri((1 + level) / 2) ** 2


class Poisson(DiscreteLoss):
    name, aliases, row_loss, target_kind = "poisson", "counts", RowLoss.POISSON, TargetKind.COUNT
    link, prediction_range = call(Op.EXP, CORE), ("a positive rate", 0.0, math.inf)

    def invert_link(self, mean: Expr) -> Expr:
        return call(Op.LOG, mean)

    def compute_log_likelihoods(self, y: np.ndarray, mean: np.ndarray, sigma: Any) -> np.ndarray:
        return np.where(mean < 0, math.nan, xlogy(y, mean) - mean - gammaln(y + 1))

    def compute_variance(self, mean: np.ndarray) -> np.ndarray:
        return mean

    def compute_mean_band(self, mean: np.ndarray, margin: np.ndarray) -> np.ndarray:
        return compute_log_band(mean, margin)

    def compute_prediction_band(
        self, mean: np.ndarray, margin: np.ndarray, scatter: np.ndarray, level: float, sigma: Any
    ) -> np.ndarray:
        """A count whose rate has a gamma distribution is negative binomial."""
        excess = self._compute_predictive_variance(mean, margin, scatter, level) - mean
        shape = mean**2 / np.maximum(excess, 1e-9 * mean)
        counts = nbinom.ppf(_get_tail_levels(level), shape, shape / (shape + mean))
        return np.where(mean == 0, 0.0, np.where(np.isinf(margin), [[0.0], [np.inf]], counts))


class NegativeBinomial(Poisson):
    """Counts with the variance mean + mean²/theta. Fits and estimates of `theta` alternate."""

    name, aliases = "negative_binomial", "nb nb2 negbin nbinom negative-binomial overdispersed"
    row_loss = RowLoss.NEGATIVE_BINOMIAL
    theta = MAX_THETA

    def compute_extra_values(
        self, y: np.ndarray, sigma: np.ndarray | None, columns: Columns
    ) -> np.ndarray:
        return np.full(len(y), self.theta)

    def compute_log_likelihoods(self, y: np.ndarray, mean: np.ndarray, sigma: Any) -> np.ndarray:
        theta = self.theta
        coefficients = -betaln(y + 1, theta) - np.log(y + theta)
        kernels = xlogy(y, mean / (mean + theta)) - theta * np.log1p(mean / theta)
        return np.where(mean < 0, math.nan, coefficients + kernels)

    def compute_variance(self, mean: np.ndarray) -> np.ndarray:
        return mean * (1 + mean / self.theta)

    @staticmethod
    def estimate_theta(y: np.ndarray, mean: np.ndarray) -> float:
        """Return the `theta` of maximum likelihood, given the predictions `mean`."""

        def compute_cost(log_theta: float) -> float:
            loss = NegativeBinomial(theta=math.exp(log_theta))
            return -float(loss.compute_log_likelihoods(y, np.maximum(mean, TINY), None).sum())

        bounds = math.log(MIN_THETA), math.log(MAX_THETA)
        found = minimize_scalar(compute_cost, bounds=bounds, method="bounded")
        is_poisson = compute_cost(bounds[1]) < found.fun + 1e-3
        return MAX_THETA if is_poisson else math.exp(found.x)


class Binomial(DiscreteLoss):
    """The target is a proportion, and `sigma` is 1/sqrt(trials): see `Data.weighting_sigma`."""

    name, aliases = "binomial", "proportion quantal"
    row_loss, target_kind = RowLoss.BINOMIAL, TargetKind.PROPORTION
    link = call(Op.RECIP, call(Op.EXP, -CORE) + 1)
    prediction_range = "a chance between 0 and 1", 0.0, 1.0

    def invert_link(self, mean: Expr) -> Expr:
        return -call(Op.LOG, call(Op.RECIP, mean) - 1)

    def compute_dispersion_cost(self, dispersion: np.ndarray, mean_weight: float) -> np.ndarray:
        """Overdispersion is correlation among a row's `mean_weight` trials, and is rarely high."""
        correlation = np.clip((dispersion - 1) / mean_weight, 0.0, 0.9)
        return (1 - _CORRELATION_PRIOR) * np.log1p(-correlation)

    def compute_log_likelihoods(self, y: np.ndarray, mean: np.ndarray, sigma: Any) -> np.ndarray:
        trials = 1.0 if sigma is None else sigma**-2.0
        successes, failures = y * trials, (1 - y) * trials
        coefficients = -betaln(successes + 1, failures + 1) - np.log1p(trials)
        kernels = xlogy(successes, mean) + xlogy(failures, 1 - mean)
        return np.where(mean * (1 - mean) < 0, math.nan, coefficients + kernels)

    def compute_nll(self, deviance: Any, y: np.ndarray, sigma: Any) -> Any:
        """Without the trials, the deviance's scale is unknown."""
        owner = Loss if sigma is None else DiscreteLoss
        return owner.compute_nll(self, deviance, y, sigma)

    def compute_variance(self, mean: np.ndarray) -> np.ndarray:
        return mean * (1 - mean)

    def compute_mean_band(self, mean: np.ndarray, margin: np.ndarray) -> np.ndarray:
        """Return a band that is symmetric in the logit, so it stays between 0 and 1."""
        sides, is_saturated = np.array([-margin, margin]), (mean == 0) | (mean == 1)
        odds_against = (1 - mean) / mean * np.exp(-sides / (mean * (1 - mean)))
        return np.where(is_saturated, (mean + sides).clip(0, 1), 1 / (1 + odds_against))

    def compute_prediction_band(
        self, mean: np.ndarray, margin: np.ndarray, scatter: np.ndarray, level: float, sigma: Any
    ) -> np.ndarray:
        """Return the nearest proportions to the quantiles of a beta with the same moments."""
        variance = self._compute_predictive_variance(mean, margin, scatter, level)
        size, trials = np.fmax(self.compute_variance(mean) / variance - 1, 1e-3), sigma**-2.0
        ends = betaincinv(size * mean, size * (1 - mean), _get_tail_levels(level))
        return np.where(mean * (1 - mean) == 0, mean, np.round(ends * trials) / trials.round())


class Bernoulli(Binomial):
    name, aliases = "bernoulli", "logistic log_loss binary cross_entropy"
    row_loss, target_kind = RowLoss.BERNOULLI, TargetKind.BINARY
    scale_range = 1.0, 1.0

    def compute_nll(self, deviance: Any, y: np.ndarray, sigma: Any) -> Any:
        return deviance / 2

    def compute_prediction_band(
        self, mean: np.ndarray, margin: np.ndarray, scatter: np.ndarray, level: float, sigma: Any
    ) -> np.ndarray:
        return np.where(np.isnan(mean), math.nan, _get_tail_levels(level) > 1 - mean)


def _get_tail_levels(level: float) -> np.ndarray:
    return np.array([[1 - level], [1 + level]]) / 2
