"""Notes on what a named loss does to a model's errors: overdispersion, and bias."""

import numpy as np

from srlang.fitting.count_losses import MAX_THETA, Binomial, DiscreteLoss
from srlang.fitting.losses import Relative
from srlang.models.dispersion import estimate_theta
from srlang.models.fitted_formula import FittedFormula
from srlang.models.uncertainty import estimate_uncertainties

_MAX_BIAS = 0.5  # in standard errors; at this size, a 95% interval covers 92%


def describe_noise(model: FittedFormula) -> list[str]:
    problem = model.problem
    if not model.is_finite:
        return []
    if isinstance(problem.loss, DiscreteLoss):
        return _describe_dispersion(model)
    if problem.options.loss == Relative.name and problem.data.sigma is None:
        return _describe_relative_bias(model)
    return []


def _describe_dispersion(model: FittedFormula) -> list[str]:
    if (theta := estimate_theta(model)) == MAX_THETA:
        return ["The counts vary no more than Poisson's do, so theta is at its upper limit."]
    if theta is not None:
        return [f"The counts' variance is mean + mean^2/theta, with theta = {theta:.4g}."]
    factors = np.array([each.noise for each in estimate_uncertainties(model)])
    if not (factors > 1).any():
        return []
    loss, size = model.problem.loss, f"{'up to ' * bool(np.ptp(factors))}{factors.max() ** 2:.3g}"
    advice = "" if isinstance(loss, Binomial) else " Consider loss='negative_binomial'."
    return [
        f"The counts are overdispersed, or the formula misfits: their variance is {size} times "
        f"that of loss='{loss.name}'. Standard errors, intervals and bands allow for it.{advice}"
    ]


def _describe_relative_bias(model: FittedFormula) -> list[str]:
    """Dividing by the measured values lowers a fit by twice the squared relative noise."""
    share, row_count = np.sqrt(model.fit.loss), min(map(len, model.problem.split[0]))
    if 2 * share * np.sqrt(row_count) < _MAX_BIAS:
        return []
    return [
        f"loss='relative' puts the curve about {200 * share**2:.2g}% too near to 0 at this noise. "
        "Profile intervals and confidence bands allow for that bias, but standard errors do not. "
        "To avoid it, leave out the loss."
    ]
