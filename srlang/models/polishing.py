"""Fitting one model to convergence, within its bounds and constraints."""

import math

import numpy as np

from srlang.compiled import Array
from srlang.expr.expression import Op
from srlang.expr.tape import to_tape
from srlang.fitting import presets
from srlang.fitting.formula_fit import Fit, fit_formula, form_to_tape
from srlang.fitting.optimiser import REPAIR_PENALTY_WEIGHTS, OptimiserOptions
from srlang.fitting.probes import Probes
from srlang.models.dispersion import adapt_theta
from srlang.models.labelling import align_labels
from srlang.models.model import Model
from srlang.objectives.conditions import generate_penalised_objectives
from srlang.objectives.levenberg_marquardt import StepControl, minimise
from srlang.objectives.pointwise import DevianceObjective
from srlang.problem.feasibility import ConstraintChecker

_MAX_REPAIRS = 6
_MAX_SHARED_STARTS = 8  # views whose own values of the shared parameters are tried for all
# Of joint fits. A formula that needs more than the quick steps has nearly redundant parameters.
_FINAL_CONTROL, _QUICK_CONTROL = StepControl(200, 1e-12), StepControl(20, 1e-6, 1e-4)
_MAX_THETA_ROUNDS, _THETA_TOLERANCE = 25, 1e-4
_MAX_WORK, _MIN_STEPS = 3e5, 3  # rows times steps, in `minimise_residuals`


def get_fit_sort_key(model: Model) -> tuple[bool, bool, float]:
    """Return a key that sorts fits of one formula: the feasible first, then by loss."""
    if not model.is_finite:
        return True, True, math.inf
    return False, not model.feasible, model.fit.loss


def polish_model(
    model: Model, checker: ConstraintChecker, options: OptimiserOptions | None = None
) -> Model:
    """Return `model` refitted from its values, by default to full precision.

    Each counterexample from the prover becomes a probe for the next attempt.
    """
    problem, tape = model.problem, form_to_tape(model.form, model.features)
    if model.prior.shared.any():
        control = _FINAL_CONTROL if options is None else _QUICK_CONTROL
        model = _fit_shared_parameters(model, checker.probes, control)
    rows, options = problem.all_rows, options or presets.for_final_fit(len(problem.data.y))
    bounds = _pin_shared_parameters(model, model.values[0])
    attempts = [model]
    for _ in range(_MAX_REPAIRS if model.values.size else 0):
        fit = fit_formula(rows, tape, model.values, options, checker.probes, bounds)
        exact = checker.solve_equations(tape, fit.values, bounds)
        values = fit.values if exact is None else exact
        attempts.insert(0, trial := model.with_values(values))
        if not checker.constraints or not trial.is_finite or fit.soft_factor == math.inf:
            break
        violation = checker.find_unproved([to_tape(e, model.features) for e in trial.view_exprs])
        if violation is None or violation.witness is None:
            break
        checker.add_witness(violation)
    if model.condition_margins:
        attempts = [_meet_conditions(attempts[0], checker.probes), model]
    return min(attempts, key=get_fit_sort_key)


def _meet_conditions(model: Model, probes: Probes) -> Model:
    """Return an equivalent fit that meets the conditions on parameters, or else the nearest."""
    if not model.is_finite or (model := align_labels(model)).meets_conditions:
        return model
    rows, names, values = model.problem.all_rows, model.form.get_names(Op.SHARED), model.values
    deviance = DevianceObjective(rows, form_to_tape(model.form, model.features), probes)
    deviance.penalty_weight = REPAIR_PENALTY_WEIGHTS[-1] * (
        rows.curvature or model.fit.loss / rows.spread**2
    )
    for objective in generate_penalised_objectives(
        deviance, model.condition_margins, names, values, rows.baseline
    ):
        values = minimise(objective, values, _FINAL_CONTROL, model.prior).values
    return model.with_values(values)


def _pin_shared_parameters(model: Model, values: Array) -> Array | None:
    """Return the bounds for fitting each view separately, with shared parameters at `values`."""
    prior = model.prior
    return (
        np.where(prior.shared, values, prior.bounds) if model.bounds or prior.shared.any() else None
    )


def _fit_shared_parameters(model: Model, probes: Probes, control: StepControl) -> Model:
    """Fit all views jointly, from the best of several starts for the shared parameters."""
    rows, tape = model.problem.all_rows, form_to_tape(model.form, model.features)

    def fit_views(common: Array, values: Array) -> Fit:
        bounds = _pin_shared_parameters(model, common)
        return fit_formula(rows, tape, values, presets.for_single_start(25), probes, bounds)

    def compute_cost(fit: Fit) -> float:
        return fit.loss * min(fit.soft_factor, 1e6) if fit.loss < math.inf else math.inf

    starts = np.array([np.median(model.values, axis=0), *model.values[:_MAX_SHARED_STARTS]])
    starts = np.unique(np.where(model.prior.shared, starts, 0), axis=0)
    best = min((fit_views(common, model.values) for common in starts), key=compute_cost)
    objective, values = DevianceObjective(rows, tape, probes), best.values
    for weight in 0.0, *REPAIR_PENALTY_WEIGHTS:
        objective.penalty_weight = weight * (rows.curvature or best.loss / rows.spread**2)
        for factor in (1.0, 1e-3, 1e-6) if rows.power < 2 else (1.0,):  # reduce the smoothing
            objective.smoothing = factor * rows.smoothing
            values = minimise(objective, values, control, model.prior).values
        best = min(best, fit_views(values[0], values), key=compute_cost)
        if fit_formula(rows, tape, values, presets.for_evaluation(), probes).soft_factor < math.inf:
            break  # the joint minimum passes the probes
    return model.with_values(best.values)


def minimise_residuals(model: Model, control: StepControl) -> Model:
    """Return `model` at the nearest minimum of its squared standardised residuals."""
    max_steps = min(max(int(_MAX_WORK / len(model.problem.data.y)), _MIN_STEPS), control.max_steps)
    objective, control = model.build_objective(), control._replace(max_steps=max_steps)
    return model.with_values(minimise(objective, model.values, control, model.prior).values)


def refit_with_input_errors(model: Model) -> Model:
    """Return `model` at the nearest minimum of its effective-variance chi², if its proofs hold.

    A search weighs the rows by the slopes of one smooth curve instead, since with its own slopes
    any formula could lower its chi² by oscillating.
    """
    if not (model.problem.data.input_sigma and model.values.size and model.is_finite):
        return model
    moved = minimise_residuals(model, StepControl(50, 1e-8 / len(model.problem.data.y)))
    return moved if moved.is_finite and (moved.feasible or not model.feasible) else model


def refit_with_theta(model: Model) -> Model:
    """Under the negative binomial loss, alternate estimates of theta and fits until they agree."""
    for _ in range(_MAX_THETA_ROUNDS):
        if (problem := adapt_theta(model, _THETA_TOLERANCE)) is model.problem:
            break
        start = Model(problem, model.form, model.values, model.bounds)
        model = polish_model(start, ConstraintChecker(problem))
    return model


def evaluate_soft_factor(model: Model, checker: ConstraintChecker) -> float:
    """Return the soft constraints' factor on the loss, or 1 if a hard one fails."""
    if all(constraint.weight is None for constraint in checker.constraints):
        return 1.0
    tape, rows = form_to_tape(model.form, model.features), model.problem.all_rows
    fit = fit_formula(rows, tape, model.values, presets.for_evaluation(), checker.probes)
    return fit.soft_factor if fit.soft_factor < math.inf else 1.0
