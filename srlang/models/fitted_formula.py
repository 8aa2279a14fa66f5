"""The data of a fit: a formula, its parameter values and its problem, with losses and verdicts."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from srlang.compiled import Array
from srlang.expr.expression import Expr, Op, number
from srlang.expr.operators import evaluate
from srlang.expr.sign_normalization import normalize_signs
from srlang.fitting.formula_fit import Fit, score_predictions
from srlang.language.statements import Range
from srlang.models import prediction
from srlang.objectives.objective import ParameterPrior
from srlang.objectives.pointwise import PointwiseObjective
from srlang.problem.problem import Problem
from srlang.proving.constraints.verdict import Verdict
from srlang.proving.verification import verify_statements


class FittedFormula:
    """The base of `Model`, which the modules that `Model` imports take in its place."""

    def __init__(
        self, problem: Problem, form: Expr, values: Array, bounds: Mapping[str, Range] | None = None
    ) -> None:
        """`form` names its parameters (as SHARED leaves), and `values` has a row for each view."""
        self.problem, self.form, self.values = problem, form, values
        self.bounds = dict(bounds or {})
        for name, (low, high) in problem.constraints.vocabulary.bounds.items():
            if name in form.get_names(Op.SHARED):
                given = self.bounds.get(name, (low, high))
                self.bounds[name] = max(low, given[0]), min(high, given[1])

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.problem, self.form, self.values, self.bounds)

    def with_values(self, values: Array) -> Self:
        return type(self)(self.problem, self.form, values, self.bounds)

    @cached_property
    def prior(self) -> ParameterPrior:
        """The parameters' bounds, and which of them several views share."""
        names = self.form.get_names(Op.SHARED)
        bounds = np.reshape([self.bounds.get(n, (-math.inf, math.inf)) for n in names], (-1, 2))
        shared = self.problem.constraints.vocabulary.shared if len(self.values) > 1 else ()
        return ParameterPrior(bounds.T.copy(), np.array([name in shared for name in names], bool))

    @property
    def has_equal_shared_values(self) -> bool:
        return bool((self.values == self.values[0])[:, self.prior.shared].all())

    @cached_property
    def condition_margins(self) -> list[Expr]:
        """The expressions of the parameters that `domain` lines require to be positive."""
        names, vocabulary = set(self.form.get_names(Op.SHARED)), self.problem.constraints.vocabulary
        margins = (condition.margin for condition in vocabulary.conditions)
        return [margin for margin in margins if names.issuperset(margin.get_names(Op.SHARED))]

    def evaluate_conditions(self, values: Array) -> Array:
        """Return the `condition_margins` at `values[..., parameter]`, along the last axis."""
        numbers = dict(zip(self.form.get_names(Op.SHARED), np.moveaxis(values, -1, 0), strict=True))
        margins = np.empty((*values.shape[:-1], len(self.condition_margins)))
        for index, margin in enumerate(self.condition_margins):
            margins[..., index] = evaluate(margin, {}, numbers)
        return margins

    @property
    def meets_conditions(self) -> bool:
        return not self.condition_margins or bool(
            (self.evaluate_conditions(self.values) >= 0).all()
        )

    def build_objective(self, view_rows: Sequence[Array] | None = None) -> PointwiseObjective:
        """Return the objective on each view's row indices, by default the fitted ones."""
        problem = self.problem
        return PointwiseObjective(
            self.form, problem.data, problem.loss, view_rows or problem.split[0]
        )

    @property
    def features(self) -> tuple[str, ...]:
        return self.problem.data.features

    @property
    def target(self) -> str:
        return self.problem.data.target

    @property
    def data_ranges(self) -> dict[str, Range]:
        return self.problem.data.ranges

    @cached_property
    def view_exprs(self) -> list[Expr]:
        """The formula with each view's numbers; without views, there is one."""
        return [*map(self._substitute_values, self.values)]

    def _substitute_values(self, row: Array) -> Expr:
        values = dict(zip(self.form.get_names(Op.SHARED), row, strict=True))
        return normalize_signs(
            self.form.map_leaves(lambda x: number(values[x.name]) if x.op == Op.SHARED else x)
        )

    def _list_verified_exprs(self) -> list[Expr]:
        return self.view_exprs

    def predict_rows(self) -> Array:
        """Return the predictions for the rows of `problem.data`, which are in canonical order."""
        data = self.problem.data
        columns = dict(zip(data.features, data.X.T, strict=True))
        inputs = {name: columns[name] for name in self.form.get_names()}
        return prediction.predict(
            self.form, self.values, prediction.Inputs(inputs, len(data.y), data.view_of_row)
        )

    @cached_property
    def fit(self) -> Fit:
        """The losses of the formula as printed."""
        losses = score_predictions(self.problem.all_rows, self.predict_rows())
        if self.problem.data.input_sigma and math.inf not in losses:
            found = [self._compute_widened_deviance(views) for views in self.problem.split if views]
            losses = found[0], found[-1]
        return Fit(self.values, *losses, 1.0)

    @np.errstate(all="ignore")
    def _compute_widened_deviance(self, view_rows: list[Array]) -> float:
        """Return the deviance with errors in the inputs, in the units of the weighted mean squared
        error. Steep slopes, which widen the error bars, cost what they do in the likelihood."""
        assert self.problem.data.sigma is not None
        sigma = self.problem.data.sigma[np.concatenate(view_rows)]
        residuals, _, widened = self.build_objective(view_rows).compute_residuals(self.values)
        widening = np.exp(2 * np.log(widened / sigma).mean())
        deviance = np.mean(residuals**2) * widening / np.mean(sigma**-2.0)
        return float(deviance) if deviance < math.inf else math.inf

    @cached_property
    def verdicts(self) -> list[Verdict]:
        """One verdict for each constraint, in order; with views, that of the worst view."""
        if not self.problem.constraints.verifiable:
            return []
        return verify_statements(
            self.problem.constraints, self._list_verified_exprs(), self.features, self.data_ranges
        )

    @property
    def feasible(self) -> bool:
        """Whether every constraint that is not soft is proved, and the conditions are met."""
        hard = (each for each in self.verdicts if each.constraint.weight is None)
        return self.meets_conditions and all(each.status == "proved" for each in hard)

    @property
    def is_finite(self) -> bool:
        if self.problem.outliers and not np.isfinite(self.predict_rows()).all():
            return False  # no loss counts these rows
        return bool(np.isfinite([self.fit.loss, self.fit.held_out_loss, *self.values.flat]).all())
