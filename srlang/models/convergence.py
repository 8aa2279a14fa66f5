"""Convergence tests for a fit, and rewriting of formulas that overflow."""

from functools import partial
from itertools import pairwise

import numpy as np

from srlang.compiled import Array
from srlang.expr.expression import Expr, Op, call, number
from srlang.expr.operators import evaluate
from srlang.expr.printing import to_text
from srlang.fitting.exactness import get_negligible_loss
from srlang.models.model import Model
from srlang.models.prediction import to_open_form
from srlang.objectives.objective import ResidualObjective

_MAX_OFFSET = 0.1  # from the Gauss-Newton minimum, in standard errors
_KINK_STEP = 1e-4  # in standard errors
_MAX_EXPONENT = 650.0  # exp overflows at 709.8
_SUMS = (Op.ADD, Op.SUB)


def has_converged(model: Model) -> bool:
    """Test Bates and Watts's relative offset; True where it does not apply."""
    problem = model.problem
    if not model.is_finite:
        return False
    is_testable = problem.loss.has_absolute_sigma and not problem.constraints.verifiable
    is_testable = is_testable and not model.condition_margins
    is_negligible = model.fit.loss <= get_negligible_loss(problem.all_rows)
    if is_negligible or not (is_testable and model.values.size):
        return True
    if problem.exactness.is_within_round_off(model.form, model.values):
        return True
    objective = model.build_objective()
    residuals, jacobian, _ = objective.compute_residuals(model.values)
    free = (model.prior.bounds[:, None] != model.values).all(axis=0) & ~model.prior.shared

    def is_stationary(mask: Array) -> bool:
        blocks = zip(pairwise(objective.offsets), mask, strict=True)
        offsets = (_compute_offset(residuals[a:b], jacobian[a:b, own]) for (a, b), own in blocks)
        return all(offset < _MAX_OFFSET for offset in offsets)

    return is_stationary(free) or is_stationary(free & ~_find_kinks(objective, model.values))


@np.errstate(all="ignore")
def _find_kinks(objective: ResidualObjective, values: Array) -> Array:
    """Return a mask of the `values` whose gradient predicts a descent that neither side has."""
    residuals, jacobian, scales = objective.compute_residuals(values)
    sum_blocks = partial(np.add.reduceat, indices=objective.offsets[:-1])
    variances = sum_blocks(residuals**2) / np.diff(objective.offsets)
    curvatures = sum_blocks(jacobian**2)
    steps = _KINK_STEP * np.sqrt(variances[:, None] / curvatures)
    is_kink = np.abs(sum_blocks(jacobian * residuals[:, None])) > 10 * curvatures * steps
    for direction in np.vstack([np.eye(values.shape[1]), -np.eye(values.shape[1])]):
        moved = objective.compute_residuals(values + np.nan_to_num(steps) * direction)
        rises = sum_blocks((moved.values * moved.scales / scales) ** 2 - residuals**2)
        is_kink[:, direction != 0] &= ((rises >= 0) & (rises < np.inf))[:, None]
    return is_kink


def _compute_offset(residuals: Array, jacobian: Array) -> float:
    if not (jacobian.size and residuals.any()):
        return 0.0
    jacobian, residuals = (
        a / np.abs(a).max(axis=0).clip(min=1e-300) for a in (jacobian, residuals)
    )
    explained = jacobian @ np.linalg.lstsq(jacobian, residuals, rcond=1e-10)[0]
    return float(np.linalg.norm(explained) / np.linalg.norm(residuals) * np.sqrt(len(jacobian)))


def is_degenerate(model: Model) -> bool:
    """Return whether a standard error exceeds its parameter, as when two terms merge."""
    errors = np.array([each.standard_errors for each in model.uncertainties])
    return bool((errors > np.abs(model.values)).any())


def find_overflowing_exp(model: Model) -> Expr | None:
    """Return an `exp` node that overflows or underflows on some row, or nearly so."""
    data = model.problem.data
    for values, rows in zip(model.values, model.problem.split[0], strict=True):
        named = {name: data.X[rows, data.features.index(name)] for name in model.form.get_names()}
        named |= dict(zip(model.form.get_names(Op.SHARED), values, strict=True))
        for node in (node for node in model.form.iter_nodes() if node.op == Op.EXP):
            with np.errstate(all="ignore"):
                exponents: Array = evaluate(to_open_form(node.args[0]), named)
            if np.any(np.abs(exponents) > _MAX_EXPONENT):
                return node
    return None


def factor_exp_out_of_log(form: Expr) -> Expr:
    """Return an equal form with each `exp` factor inside a `log` moved out of it."""

    def rebuild(node: Expr, args: list[Expr]) -> Expr:
        if node.op != Op.LOG:
            return Expr(node.op, tuple(args)) if args else node
        rest, exponent = _split_exp_factor(args[0])
        if exponent is None:
            return call(Op.LOG, rest)
        return exponent if rest == number(1) else call(Op.LOG, rest) + exponent

    return form.fold(rebuild)


def _split_exp_factor(term: Expr) -> tuple[Expr, Expr | None]:
    """Return (rest, exponent) such that `term` is rest*exp(exponent)."""
    if term.op == Op.EXP:
        return number(1), term.args[0]
    if term.op in _SUMS and [arg.op for arg in term.args].count(Op.EXP) == 1:
        exponent = next(arg.args[0] for arg in term.args if arg.op == Op.EXP)
        small = call(Op.EXP, -exponent)
        parts = (
            number(1) if arg.op == Op.EXP else small if arg == number(1) else arg * small
            for arg in term.args
        )
        return Expr(term.op, tuple(parts)), exponent
    if term.op not in (Op.MUL, Op.DIV):
        return term, None
    (a, first), (b, second) = map(_split_exp_factor, term.args)
    rest = (
        a if b == number(1) else b if a == number(1) and term.op == Op.MUL else call(term.op, a, b)
    )
    if second is None:
        return rest, first
    if first is None:
        return rest, second if term.op == Op.MUL else -second
    return rest, first + second if term.op == Op.MUL else first - second


def describe_nonconvergence(model: Model, text: str) -> str:
    if (part := find_overflowing_exp(model)) is not None:
        cause = f"{to_text(part)} reaches the end of float64's range. Write it in another way"
    else:
        cause = (
            "the loss was still falling. A parameter may be heading for infinity, or for the edge "
            "of the formula's domain. Give other starting values with params=, or bounds="
        )
    return f"The fit of '{text}' did not converge: {cause}."
