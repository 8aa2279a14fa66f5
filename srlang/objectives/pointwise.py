"""Objectives that compare one formula with one target column, row by row. A block is a view."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from srlang.compiled import Array, inner, kernel
from srlang.data.dataset import Data
from srlang.expr.expression import Expr
from srlang.fitting.fitter import Fitter, evaluate_loss
from srlang.fitting.jacobian import JacobianEvaluator
from srlang.fitting.losses import Loss
from srlang.fitting.observations import Observations
from srlang.fitting.optimiser import copy_values, prepare_fit
from srlang.fitting.probes import Probes
from srlang.fitting.quadratic import NO_INTERCEPT, get_row_start
from srlang.objectives.objective import Evaluation, Objective, ResidualObjective, Residuals

_INPUT_STEP = 1e-4  # of an input's error bar, for the finite difference in that input


class PointwiseObjective(ResidualObjective):
    """The standardised residuals of `form`. Errors in the inputs widen the error bars."""

    def __init__(self, form: Expr, data: Data, loss: Loss, view_rows: Sequence[Array]) -> None:
        rows = np.concatenate(view_rows)
        self.offsets = np.cumsum([0, *map(len, view_rows)])
        columns = {name: data.X[rows, data.features.index(name)] for name in form.get_names()}
        self._evaluator = JacobianEvaluator(form, columns, self.offsets)
        self._loss, self._target = loss, data.y[rows]
        self._sigma = None if data.weighting_sigma is None else data.weighting_sigma[rows]
        self._input_sigma = {name: sigma[rows] for name, sigma in data.input_sigma.items()}

    @np.errstate(all="ignore")
    def compute_residuals(self, values: Array) -> Residuals:
        mean, jacobian = self._evaluator.evaluate(values)
        sigma, sigma_jacobian = self._sigma, None
        if sigma is not None and (errors := self._input_sigma):
            sigma, sigma_jacobian = compute_effective_sigma(self._evaluator, values, sigma, errors)
        residuals, scales = self._loss.standardise_residuals(self._target, mean, sigma)
        if sigma_jacobian is not None:
            jacobian += residuals[:, None] * sigma_jacobian
        scales = np.full(len(mean), scales)
        jacobian /= scales[:, None]
        is_finite = math.isfinite(jacobian.sum())
        return Residuals(residuals, jacobian if is_finite else np.nan_to_num(jacobian), scales)


def compute_effective_sigma(
    evaluator: JacobianEvaluator, values: Array, sigma: Array, input_sigma: Mapping[str, Array]
) -> tuple[Array, Array]:
    """Return `sigma` with `input_sigma` propagated through the formula, and its Jacobian."""
    products = np.zeros((len(sigma), values.shape[-1]))
    for name in (name for name in input_sigma if name in evaluator.columns):
        column = evaluator.columns[name]
        x, sides = column.copy(), []
        step = np.maximum(_INPUT_STEP * input_sigma[name], 1e-10 * np.abs(x) + 1e-300)
        for sign in -1, 1:
            column[:] = x + sign * step
            mean, jacobian = evaluator.evaluate(values)
            if (
                is_outside := ~np.isfinite(mean)
            ).any():  # of the domain: use a one-sided difference
                np.copyto(column, x, where=is_outside)
                mean, jacobian = evaluator.evaluate(values)
            sides.append((column.copy(), mean, jacobian))
        column[:] = x
        width, change, jacobian_change = (high - low for low, high in zip(*sides, strict=True))
        scale = input_sigma[name] / width
        sigma = np.hypot(sigma, change * scale)
        products += jacobian_change * (change * scale * scale)[:, None]
    return sigma, products / sigma[:, None]


class DevianceObjective(Objective):
    """The deviance that a search minimises, for any loss, from the compiled fitter.

    Failed hard `probes` add their squared violations, times `penalty_weight`.
    """

    def __init__(self, rows: Observations, tape: Array, probes: Probes | None = None) -> None:
        self._rows, self._tape, self._fitter = rows, tape, Fitter(len(tape), probes)
        self.penalty_weight, self.smoothing = 0.0, rows.smoothing

    def evaluate(self, values: Array) -> Evaluation:
        size, fitter, settings = (
            values.shape[1] + 1,
            self._fitter,
            (self.penalty_weight, self.smoothing),
        )
        out = np.zeros((len(values), size + 1, size))
        _evaluate_views(fitter, self._rows, self._tape, values.flatten(), *settings, out.ravel())

        def linearise() -> Array:
            grams, centres = out[:, :-1], out[:, -1:, :-1]
            norms = np.sqrt(grams.diagonal(axis1=1, axis2=2))[:, None]
            squares, axes = np.linalg.eigh(np.nan_to_num(grams / norms / norms.mT), "L")
            roots = np.sqrt(squares.clip(min=0))[..., None] * axes.mT * norms
            if fitter.intercept != NO_INTERCEPT:  # the fitter has centred the other columns
                sign = fitter.interpreter.columns[fitter.intercept].sign
                roots[..., :-1] += roots[..., fitter.intercept, None] * sign * centres
            return roots

        return Evaluation(out[:, -1, -1], linearise)


@kernel
def _evaluate_views(
    fitter: Fitter,
    rows: Observations,
    tape: Array,
    values: Array,
    penalty_weight: float,
    smoothing: float,
    out: Array,
) -> None:
    prepare_fit(fitter, rows, tape)
    fitter.penalty_weight, fitter.smoothing = penalty_weight, smoothing
    _write_views(fitter, rows, values, out)


@inner
def _write_views(fitter: Fitter, rows: Observations, values: Array, out: Array) -> None:
    """For each view, write the Gram matrix's lower triangle, the columns' centres and the loss."""
    count, trial = fitter.interpreter.parameter_count, fitter.trial
    for view in range(rows.views):
        copy_values(values[view * count : (view + 1) * count], trial.theta)
        own = out[view * (count + 2) * (count + 1) :]
        own[(count + 2) * (count + 1) - 1] = evaluate_loss(fitter, rows, view, trial, True)
        copy_values(trial.centre[:count], own[(count + 1) * (count + 1) :])
        for i in range(count + 1):
            copy_values(trial.gram[get_row_start(i) : get_row_start(i + 1)], own[i * (count + 1) :])
