"""The evidence of a linearised fit under each component of the prior: a law, and a regression."""

import math
from typing import NamedTuple

import numpy as np

from srlang.compiled import Array
from srlang.inference import marginal_likelihood as laplace
from srlang.problem.problem import Problem

WIDTH_FACTOR = 1.3  # a law's parameter has a normal prior this many times its scale
# In a regression, the priors' widths are scaled by one factor: at least that at which the terms
# together have this share of the target's spread.
MIN_SIGNAL, MAX_FACTOR, _FACTOR_COUNT = 0.3, 1.5, 8
LAW_NOISE_SHARE = 0.15  # of the target's spread: laws that leave more are ever less probable
LAW_SCALE_EXPONENT, REGRESSION_SCALE_EXPONENT = 0.3, 3.0  # regressions leave much unexplained
DISCREPANCY_PRIOR, _DISCREPANCY_PRIOR_IN_TIME = 0.1, 1.0  # odds
# A law's misfit is small beside the spread. A large one is missing structure: it costs in each row.
_DISCREPANCY_SHARE, _DISCREPANCY_DECAY = 0.15, 2.0
_WRONG_ERROR_BARS_DENSITY = 0.1  # of the logarithm of the factor by which they are off


class StandardisedFit(NamedTuple):
    """A fit on its inliers, in units of their error bars."""

    problem: Problem
    residuals: Array
    jacobian: Array  # with the other columns centred on the intercept's
    squares: float  # the sum of squares that is as likely as the fit
    spread: float  # of the target
    scale_range: tuple[float, float]  # of the noise
    values: Array
    scales: Array  # of the parameters
    coefficient_scales: Array  # at which a term has the target's spread; NaN for other parameters


class PriorComponent(NamedTuple):
    """Alternative linear models, with the integral of each."""

    log_evidence: float  # of all alternatives together
    spectrum: laplace.Spectrum
    integral: laplace.LaplaceIntegral
    widths: Array  # of the parameters' priors
    discrepancy_ratios: Array  # to the variance of the white noise
    shifts: Array | None = None  # from the values to the mode of each correlated alternative
    precisions: Array | None = None  # of the priors around 0, times the variance

    @property
    def shares(self) -> Array:
        return _normalise(self.integral.log_evidences)

    def compute_covariance_root(self) -> Array:
        shares = self.shares
        root = laplace.compute_covariance_root(self.spectrum, self.integral.variances, shares)
        if self.shifts is not None:
            # The values ignore the correlation, so their error includes their distance from it.
            root = np.column_stack([root, self.shifts.T * np.sqrt(shares[1:])])
        return self.widths[:, None] * root


def integrate_law(
    fit: StandardisedFit, has_inputs: bool, axis: Array | None, is_time: bool
) -> PriorComponent:
    """Use wide priors, and allow for a smooth discrepancy along `axis`."""
    count, widths = len(fit.residuals), WIDTH_FACTOR * fit.scales
    is_least_squares = fit.problem.loss.is_least_squares
    white, basis = laplace.decompose(fit.jacobian * widths, fit.squares)
    spectra, ratios, shifts = [white], np.zeros(1), None
    # A constant with a smooth function of the input would not be "no dependence".
    is_allowed = is_least_squares and (is_time or has_inputs)
    if axis is not None and is_allowed and count > len(widths) + 2:
        odds = _DISCREPANCY_PRIOR_IN_TIME if is_time else DISCREPANCY_PRIOR
        if found := laplace.decompose_correlated(white, basis, fit.residuals, axis, odds):
            spectra, ratios = [white, found.spectrum], np.append(0.0, found.ratios)
            shifts = found.shifts if is_time else None
    spectrum = laplace.Spectrum(*map(np.concatenate, zip(*spectra, strict=True)))
    integral = _integrate_noise(fit, spectrum, LAW_SCALE_EXPONENT)
    if not is_time:
        shares = ratios / (ratios + 1) * fit.squares / count / fit.spread**2
        integral.log_evidences[:] -= compute_discrepancy_cost(shares, count)
    log_evidence = np.logaddexp.reduce(integral.log_evidences)
    if is_least_squares and has_inputs:
        log_evidence -= math.log1p(integral.variances[0] / (LAW_NOISE_SHARE * fit.spread) ** 2)
    return PriorComponent(log_evidence, spectrum, integral, widths, ratios, shifts)


def compute_discrepancy_cost(variance_shares: Array | float, row_count: int) -> Array:
    """Return -log prior of a smooth discrepancy that has these shares of the target's variance."""
    excess = np.square(np.divide(variance_shares, _DISCREPANCY_SHARE**2))
    return (_DISCREPANCY_DECAY + row_count / 12) * np.log1p(excess)


def integrate_regression(fit: StandardisedFit, may_shrink: bool) -> PriorComponent:
    """Centre the coefficients' priors on 0, and with `may_shrink` integrate over their width."""
    is_coefficient = ~np.isnan(fit.coefficient_scales)
    min_factor = MIN_SIGNAL / math.sqrt(np.count_nonzero(is_coefficient))
    factors = np.geomspace(MAX_FACTOR, min_factor, _FACTOR_COUNT if may_shrink else 1)
    factors = np.where(is_coefficient, factors[:, None], 1.0)
    widths = np.where(is_coefficient, fit.coefficient_scales, WIDTH_FACTOR * fit.scales)
    offsets = is_coefficient * fit.values / widths
    # Under another loss, or on a sample, the fit is a minimum and `squares` is its misfit.
    linear = fit.residuals * (fit.squares == fit.residuals @ fit.residuals)
    shrunk = laplace.decompose_shrunk(fit.jacobian * widths, linear, fit.squares, offsets, factors)
    integral = _integrate_noise(fit, shrunk, REGRESSION_SCALE_EXPONENT)
    log_penalties = np.log(integral.variances[:, None] / factors**2)
    penalties = np.exp(_normalise(integral.log_evidences) @ log_penalties)
    return PriorComponent(
        np.logaddexp.reduce(integral.log_evidences),
        shrunk._replace(directions=shrunk.directions * factors[:, None]),
        integral,
        widths,
        np.zeros(len(factors)),
        precisions=is_coefficient * penalties / widths**2 if may_shrink else None,
    )


def _integrate_noise(
    fit: StandardisedFit, spectrum: laplace.Spectrum, exponent: float
) -> laplace.LaplaceIntegral:
    """Error bars, given or implied by the likelihood, are probably right but may not be."""
    problem, count = fit.problem, len(fit.residuals)
    if not problem.has_absolute_errors:
        free = laplace.integrate(spectrum, count, fit.scale_range, exponent)
        log_density = math.log(exponent) - exponent * math.log(fit.spread)
        return free._replace(log_evidences=free.log_evidences + log_density)
    free = laplace.integrate(spectrum, count, fit.scale_range, 0.0)
    known = laplace.integrate(spectrum, count, (1.0, 1.0), 0.0)
    if_wrong = free.log_evidences + math.log(_WRONG_ERROR_BARS_DENSITY)
    if_wrong -= problem.loss.compute_dispersion_cost(free.variances, problem.mean_weight)
    is_wrong = if_wrong > known.log_evidences
    return laplace.LaplaceIntegral(
        np.logaddexp(known.log_evidences, if_wrong),
        np.where(is_wrong, free.variances, 1.0),
        np.where(is_wrong, free.freedoms, 1e6),
    )


def _normalise(log_weights: Array) -> Array:
    return np.exp(log_weights - np.logaddexp.reduce(log_weights))
