"""One right-hand side with its parameter values, and its fit to a weak regression."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import lru_cache, reduce
from itertools import count
from operator import add
from typing import NamedTuple

import numpy as np

from srlang.compiled import Array
from srlang.dynamics.discovery.weak_form import WeakRegression
from srlang.expr.expression import Expr, Op, number
from srlang.fitting.jacobian import JacobianEvaluator
from srlang.inference.parameter_scales import find_parameter_roles
from srlang.inference.prior_components import WIDTH_FACTOR
from srlang.inference.rate_law_prior import split_rate, split_signed_terms
from srlang.inference.structure_prior import split_terms
from srlang.language.statements import Range
from srlang.objectives.levenberg_marquardt import StepControl, minimise
from srlang.objectives.objective import ParameterPrior, ResidualObjective, Residuals

_FIT_CONTROL = StepControl(20, 5e-3, 1e-2, 1e-4, max_rejections=9)
GENERATED = "\0"  # starts the name of a parameter that the user did not name, so none can clash


class Equation(NamedTuple):
    form: Expr  # its parameters are SHARED leaves without values
    values: Mapping[str, float]

    @classmethod
    def from_expr(cls, expr: Expr, index: int) -> Equation:
        """Name the PARAM leaves of `expr` for the equation at `index`, and collect the values."""
        numbers, values = count(), {}

        def name_leaf(leaf: Expr) -> Expr:
            if leaf.op not in (Op.PARAM, Op.SHARED):
                return leaf
            name = leaf.name or f"{GENERATED}{index}.{next(numbers)}"
            values[name] = leaf.value
            return Expr(Op.SHARED, name=name)

        return cls(expr.map_leaves(name_leaf), values)

    def to_expr(self) -> Expr:
        """Return the inverse of `from_expr`. Generated parameters that were tied become free."""

        def fill_leaf(leaf: Expr) -> Expr:
            if leaf.op != Op.SHARED:
                return leaf
            if leaf.name.startswith(GENERATED):
                return Expr(Op.PARAM, value=self.values[leaf.name])
            return Expr(Op.SHARED, name=leaf.name, value=self.values[leaf.name])

        return self.form.map_leaves(fill_leaf)

    def get_array(self) -> Array:
        return np.array([self.values[name] for name in self.form.get_names(Op.SHARED)], float)


@lru_cache(maxsize=16384)
def get_shape(expr: Expr) -> Expr:
    """Return `expr` without its parameters' names and values."""
    blank = Expr(Op.PARAM)
    return _intern(expr.map_leaves(lambda x: blank if x.op in (Op.PARAM, Op.SHARED) else x))


@lru_cache(maxsize=16384)
def _intern(expr: Expr) -> Expr:
    """Return the first object equal to `expr`, as a dictionary compares identical keys faster."""
    return expr


@lru_cache(maxsize=16384)
def _get_sort_key(shape: Expr) -> tuple[object, ...]:
    return shape.size, [(node.op, node.name, node.value) for node in shape.iter_nodes()]


def rename_parameters(form: Expr, names: Mapping[str, str]) -> Expr:
    return form.map_leaves(
        lambda x: Expr(Op.SHARED, name=names.get(x.name, x.name)) if x.op == Op.SHARED else x
    )


def add_terms(terms: Iterable[Expr]) -> Expr:
    """Return the sum of `terms` in a canonical order, or 0."""
    ordered = sorted(terms, key=lambda term: _get_sort_key(get_shape(term)))
    return reduce(add, ordered) if ordered else number(0)


def list_terms(expr: Expr) -> list[Expr]:
    """Return the terms of the outermost sum, each negated if it is subtracted."""
    return [term if sign > 0 else -term for sign, term in split_signed_terms(expr)]


def drop_zero_terms(form: Expr) -> Expr:
    """Return `form` without the terms that have a factor of 0."""
    kept = [term for term in list_terms(form) if number(0) not in split_rate(term).coefficients]
    return form if len(kept) == len(split_terms(form)) else add_terms(kept)


@np.errstate(all="ignore")
def compute_widths(equation: Equation, sample: Mapping[str, Array], slope_size: float) -> Array:
    """Return the widths of the parameters' priors, for typical states and slopes."""
    values, size = equation.get_array(), len(next(iter(sample.values())))
    _, jacobian = JacobianEvaluator(equation.form, sample, [0, size]).evaluate(values)
    effects = np.sqrt(np.mean(jacobian**2, axis=0))
    outer = np.hypot(slope_size / np.where(effects > 0, effects, 1.0), values)
    inner = find_parameter_roles(equation.form, values, sample).widths
    return WIDTH_FACTOR * np.where(np.isnan(inner), outer, inner)


class WeakObjective(ResidualObjective):
    """The residuals of a weak regression, which is a linear operator on the predictions."""

    def __init__(self, form: Expr, regression: WeakRegression) -> None:
        self._regression, self.offsets = regression, np.array([0, len(regression.target)])
        node_count = regression.operator.shape[1]
        self._evaluator = JacobianEvaluator(form, regression.columns, [0, node_count])

    @np.errstate(all="ignore")
    def compute_residuals(self, values: Array) -> Residuals:
        operator, target, _ = self._regression
        predictions, jacobian = self._evaluator.evaluate(values)
        if not np.isfinite(predictions).all():
            predictions = np.full(len(predictions), math.nan)
        return Residuals(target - operator @ predictions, operator @ jacobian, np.ones(len(target)))


class ProjectedObjective(WeakObjective):
    """A weak regression in the nonlinear parameters alone: variable projection, after Kaufman."""

    def __init__(
        self, form: Expr, regression: WeakRegression, is_linear: Array, start: Array
    ) -> None:
        super().__init__(form, regression)
        self._is_linear, self._start = is_linear, start

    def solve_linear(self, nonlinear: Array) -> tuple[Array, Array | None]:
        """Return all values, and an orthonormal basis of the linear parameters' columns."""
        values = self._start.copy()
        values[~self._is_linear] = nonlinear
        residuals, jacobian, _ = super().compute_residuals(values)
        columns = jacobian[:, self._is_linear]
        norms = np.sqrt(np.vecdot(columns.T, columns.T)) + 1e-300
        if not np.isfinite(residuals.sum() + norms.sum()):
            return values, None
        basis, sizes, directions = np.linalg.svd(columns / norms, full_matrices=False)
        rank = np.count_nonzero(sizes > 1e-12)
        steps = (residuals @ basis[:, :rank] / sizes[:rank]) @ directions[:rank]
        values[self._is_linear] += steps / norms
        return values, basis[:, :rank]

    def compute_residuals(self, values: Array) -> Residuals:
        values, basis = self.solve_linear(values[0])
        residuals, jacobian, scales = super().compute_residuals(values)
        jacobian = jacobian[:, ~self._is_linear]
        if basis is not None:
            jacobian -= basis @ (basis.T @ jacobian)
        return Residuals(residuals, jacobian, scales)


@np.errstate(all="ignore")
def fit_equation(
    equation: Equation, regression: WeakRegression, bounds: Mapping[str, Range]
) -> Equation:
    """Return `equation` at the local minimum of `regression` near its values."""
    form, names = equation.form, equation.form.get_names(Op.SHARED)
    limits = np.reshape([bounds.get(name, (-math.inf, math.inf)) for name in names], (-1, 2)).T
    values = equation.get_array().clip(*limits)
    is_linear = _find_coefficients(form) & np.isinf(limits).all(axis=0)
    prior = ParameterPrior(limits[:, ~is_linear], np.zeros(np.count_nonzero(~is_linear), bool))
    if not is_linear.any():
        values = minimise(
            WeakObjective(form, regression), values[None], _FIT_CONTROL, prior
        ).values[0]
    else:
        objective, inner = (
            ProjectedObjective(form, regression, is_linear, values),
            values[~is_linear],
        )
        if inner.size:
            inner = minimise(objective, inner[None], _FIT_CONTROL, prior).values[0]
        values = objective.solve_linear(inner)[0]
    return Equation(form, dict(zip(names, values.tolist(), strict=True)))


def _find_coefficients(form: Expr) -> Array:
    """Return a mask of the parameters that only multiply one term of the outermost sum."""
    uses = Counter(node.name for node in form.iter_nodes() if node.op == Op.SHARED)
    leading = set()
    for _, term in split_signed_terms(form):
        while term.op in (Op.MUL, Op.DIV):
            term = term.args[0]
        leading.add(term.name if term.op == Op.SHARED else "")
    return np.array([name in leading and count == 1 for name, count in uses.items()], bool)
