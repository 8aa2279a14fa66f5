"""Overdispersion: counts that vary more than their likelihood implies."""

import math
from dataclasses import replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
lazy from scipy.special import chdtrc

from srlang.compiled import Array
from srlang.fitting.count_losses import MAX_THETA, Bernoulli, NegativeBinomial
from srlang.models.fitted_formula import FittedFormula
from srlang.problem.problem import Problem

# Levels of Pearson's test. It misses much on few rows, so intervals widen before errors do.
_ERROR_LEVEL, _INTERVAL_LEVEL = 0.05, 0.15
_SAME_VARIANCE = 0.1  # a smaller change in its logarithm does not justify refitting a search
_thetas: WeakKeyDictionary[FittedFormula, float] = WeakKeyDictionary()


class Dispersion(NamedTuple):
    noise: float = 1.0  # the factor on standard errors
    is_estimated: bool = False  # so intervals use Student's t
    widening: float = 1.0  # a further factor on intervals


def estimate_dispersion(model: FittedFormula, residuals: Array, dof: int) -> Dispersion:
    """Return the quasi-likelihood correction for Pearson's `residuals`, if they call for one."""
    loss, trials = model.problem.loss, model.problem.data.trials
    if dof < 1 or isinstance(loss, Bernoulli) or (trials is not None and trials.max() == 1):
        return Dispersion()
    if (theta := estimate_theta(model)) is not None and theta < MAX_THETA:
        noise = math.exp(_compute_log_variance_ratios(model, theta).mean() / 2)
        return Dispersion(noise, True, math.sqrt(len(residuals) / dof))  # theta's bias
    statistic = float(np.hypot.reduce(residuals))
    p_value, factor = chdtrc(dof, statistic * statistic), statistic / math.sqrt(dof)
    if p_value < _ERROR_LEVEL:
        return Dispersion(factor, True)
    return Dispersion(1.0, True, factor) if p_value < _INTERVAL_LEVEL else Dispersion()


def estimate_theta(model: FittedFormula) -> float | None:
    """Return the negative binomial's theta at the predictions of `model`; None for other losses."""
    if not isinstance(model.problem.loss, NegativeBinomial):
        return None
    if model not in _thetas:
        rows = np.concatenate(model.problem.split[0])
        y, mean = model.problem.data.y[rows], model.predict_rows()[rows]
        _thetas[model] = NegativeBinomial.estimate_theta(y, mean)
    return _thetas[model]


def adapt_theta(model: FittedFormula, tolerance: float = _SAME_VARIANCE) -> Problem:
    """Return the problem with the theta of `model`: its own, if the variances hardly change."""
    theta = estimate_theta(model)
    if theta is None or not abs(_compute_log_variance_ratios(model, theta)).max() > tolerance:
        return model.problem
    return replace(model.problem, loss=NegativeBinomial(theta=theta))


def _compute_log_variance_ratios(model: FittedFormula, theta: float) -> Array:
    """Return each row's log ratio of its variance at `theta` to that under the model's loss."""
    loss, mean = model.problem.loss, model.predict_rows()
    assert isinstance(loss, NegativeBinomial)
    return np.log1p(mean / theta) - np.log1p(mean / loss.theta)
