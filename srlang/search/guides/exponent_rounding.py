"""Rounding of a fit's exponents and coefficients to simple values."""

import math
from contextlib import suppress

import numpy as np

from srlang.algebra.parameter_snapping import ParameterDistribution, Snap
from srlang.compiled import Array
from srlang.search.guides.term_fit import TermFit

SIMPLE_EXPONENTS = np.array(
    [*np.arange(-12, 13) / 2, -1 / 3, 1 / 3, -2 / 3, 2 / 3, -0.25, 0.25, -8, -7, 7, 8]
)
# Costs are in nats, as is the misfit that rounding adds.
_COSTS = (
    np.abs(SIMPLE_EXPONENTS) / 2
    + (SIMPLE_EXPONENTS != 0)
    + 2.5 * (SIMPLE_EXPONENTS % 1 != 0)
    + 4 * (SIMPLE_EXPONENTS % 0.5 != 0)
)
_WRONG_PARITY = 2.0
_REAL_EXPONENT = 14.0
_COEFFICIENT = 4.0
SIMPLE_COEFFICIENTS = (
    1.0,
    2.0,
    3.0,
    4.0,
    math.tau,
)  # coefficients are rounded to these or their reciprocals
_COEFFICIENT_LOGS = np.concatenate([np.log(SIMPLE_COEFFICIENTS), -np.log(SIMPLE_COEFFICIENTS[1:])])
_MAX_ERROR = 0.01  # a coefficient's relative error, above which only 1 is more than a coincidence


def round_exponents(fit: TermFit, rows: float, always: bool = True) -> TermFit:
    """Round the exponents of `fit` in turn. `rows` is the effective sample size."""
    costs, pending = _compute_costs(fit), fit.free.copy()
    pending[: fit.first_power : fit.width] = False
    while pending.any() and fit.loss < math.inf:
        estimate = _estimate_parameters(fit, rows)
        for _ in range(max(pending.sum() // 2, min(pending.sum(), 2))):
            indices = np.flatnonzero(pending)
            variances = np.maximum(estimate.variances[indices, None], 1e-12)
            totals = (estimate.means[indices, None] - SIMPLE_EXPONENTS) ** 2 / (
                2 * variances
            ) + costs[indices]
            best, second = np.partition(totals, 1, axis=1)[:, :2].T
            chosen = int(np.argmax(np.minimum(second - best, 50) - best / 2))
            pending[indices[chosen]] = False
            if always or best[chosen] < _REAL_EXPONENT:
                estimate = _snap_parameter(
                    fit, estimate, indices[chosen], SIMPLE_EXPONENTS[totals[chosen].argmin()]
                )
            fit.sample.add_work(30, 0)
        _apply_estimate(fit, estimate.means)
    return _round_coefficients(fit.optimise(8, 1e-5), rows)


def _round_coefficients(fit: TermFit, rows: float) -> TermFit:
    indices = np.arange(fit.width, fit.first_power, fit.width)
    if not (fit.loss < math.inf and fit.free[indices].any()):
        return fit
    estimate, units = _estimate_parameters(fit, rows), fit.unit_coefficients[1:]
    pending = fit.free[indices] & ~fit.free[: fit.first_power].reshape(-1, fit.width)[1:, 1:].any(1)
    for _ in range(pending.sum()):
        variances = np.maximum(estimate.variances[indices], 1e-20)
        logs = estimate.means[indices] - units
        targets = _COEFFICIENT_LOGS[np.abs(logs[:, None] - _COEFFICIENT_LOGS).argmin(axis=1)]
        targets *= variances < _MAX_ERROR**2
        misfits = np.where(pending, (logs - targets) ** 2 / (2 * variances), math.inf)
        if not misfits[nearest := misfits.argmin()] < _COEFFICIENT:
            break
        pending[nearest] = False
        if abs(logs[nearest] - targets[nearest]) < 1:
            estimate = _snap_parameter(
                fit, estimate, indices[nearest], units[nearest] + targets[nearest]
            )
    _apply_estimate(fit, estimate.means)
    return fit


def _compute_costs(fit: TermFit) -> Array:
    """Return the prior cost of each simple exponent for each entry of `theta`."""
    costs = np.tile(_COSTS, (len(fit.theta), 1))
    for position, term in enumerate(fit.terms):
        for column in range(fit.width - 1):
            if fit.sample.signed >> column & 1:
                is_wrong = (term.odd >> column & 1) != SIMPLE_EXPONENTS % 2
                costs[position * fit.width + 1 + column] += _WRONG_PARITY * is_wrong
    return costs


def _estimate_parameters(fit: TermFit, rows: float) -> ParameterDistribution:
    """Return the posterior of `fit.theta` under a wide prior, which keeps its variances finite."""
    jacobian = fit.compute_jacobians()[1][fit.free]
    precision = jacobian @ jacobian.T * (rows / fit.sample.rows / max(fit.loss, 1e-24))
    np.fill_diagonal(precision, precision.diagonal() * (1 + 1e-12) + 0.1)
    roots = np.zeros((len(fit.theta), len(precision)))
    with suppress(np.linalg.LinAlgError):
        roots[fit.free] = np.linalg.inv(np.linalg.cholesky(precision, upper=True))
    return ParameterDistribution(
        fit.theta, roots if np.isfinite(roots).all() else np.zeros(roots.shape)
    )


def _snap_parameter(
    fit: TermFit, estimate: ParameterDistribution, index: int, value: float
) -> ParameterDistribution:
    """Fix `fit.theta[index]`, and return `estimate` given that it equals `value` exactly."""
    estimate = estimate.condition_on(Snap(index, value))
    estimate.means[index], estimate.roots[index], fit.free[index] = value, 0, False
    return estimate


def _apply_estimate(fit: TermFit, theta: Array) -> None:
    """Refit from `theta`, or keep the free values if its linear update overshoots."""
    unadjusted = np.where(fit.free, fit.theta, theta)
    fit.set_theta(unadjusted)
    loss = fit.loss
    fit.set_theta(theta)
    if not fit.loss <= loss:
        fit.set_theta(unadjusted)
    fit.optimise(3)
