"""Estimates of quantities that follow from a model's parameters, with their intervals."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
lazy import pandas as pd

from srlang.compiled import Array
from srlang.errors import SrlangError, suggest_name
from srlang.expr.expression import Expr, Op
from srlang.fitting.jacobian import JacobianEvaluator
from srlang.language import parse_formula
from srlang.models.bands import Band, validate_kind
from srlang.models.curves import Curve, Integral, Inverse, validate_number
from srlang.models.fitted_formula import FittedFormula
from srlang.models.population_uncertainty import PopulationUncertainty
from srlang.models.profile import Function, Quantity, compute_intervals
from srlang.models.uncertainty import Uncertainty, build_parameter_table, validate_level
from srlang.problem.new_rows import resolve_row_views

METHODS = ("profile", "wald")


class Estimate(NamedTuple):
    """A value with its standard error by the delta method, and a confidence interval."""

    value: float
    standard_error: float
    low: float
    high: float

    def __repr__(self) -> str:
        return f"Estimate({', '.join(f'{n}={v:.6g}' for n, v in self._asdict().items())})"


type Estimates = Estimate | dict[Any, Estimate]  # by view, unless one was chosen


class QuantityMethods(FittedFormula, ABC):
    """The public methods of `Model` that estimate a quantity."""

    @abstractmethod
    def _build_estimator(self, level: float, method: str) -> QuantityEstimator: ...

    @abstractmethod
    def predict_interval(
        self, X: Any, level: float = 0.95, kind: str = "prediction", view: Any = None
    ) -> Band: ...

    def estimate_quantity(
        self, formula: str, level: float = 0.95, *, view: Any = None, method: str = "profile"
    ) -> Estimates:
        """A formula in the parameters, such as "log(2)/k". See docs/statistics.md for views."""
        return self._build_estimator(level, method).estimate_quantity(formula, view)

    def predict_inverse(
        self,
        value: float,
        variable: str | None = None,
        at: Any = None,
        *,
        between: tuple[float, float] | None = None,
        kind: str = "confidence",
        level: float = 0.95,
        view: Any = None,
        method: str = "profile",
    ) -> Estimates:
        """The `variable` at which the model has `value`, with the other inputs held `at` values.

        With kind="prediction", `value` is one new measurement, whose noise widens the interval.
        """
        is_measured = validate_kind(kind) == "prediction"
        estimator = self._build_estimator(level, "wald" if is_measured else method)
        band = self.predict_interval if is_measured else None
        return estimator.predict_inverse(value, Curve(self, variable, at), between, view, band)

    def estimate_integral(
        self,
        variable: str | None,
        low: float,
        high: float,
        at: Any = None,
        *,
        level: float = 0.95,
        view: Any = None,
        method: str = "profile",
    ) -> Estimates:
        """The area under the curve along `variable`, with the other inputs held `at` values."""
        return self._build_estimator(level, method).estimate_integral(variable, low, high, at, view)


class QuantityEstimator:
    def __init__(
        self,
        model: FittedFormula,
        uncertainties: Sequence[Uncertainty],
        level: Any,
        method: Any,
        population: PopulationUncertainty | None = None,
    ) -> None:
        if not (isinstance(method, str) and method in METHODS):
            raise SrlangError(f"Unknown method {method!r}. {suggest_name(str(method), METHODS)}")
        self._model, self._uncertainties = model, [*uncertainties]
        self._level, self._method, self._population = validate_level(level), method, population

    @np.errstate(all="ignore")
    def build_parameter_table(self) -> pd.DataFrame:
        model = self._model
        table = build_parameter_table(model, self._uncertainties, self._level)
        if self._method == "wald" or table.empty:
            return table
        # A shared parameter is profiled once, in the first view.
        numbers = np.arange(model.values.size).reshape(model.values.shape)
        firsts, rows = np.unique(
            np.where(model.prior.shared, numbers[0], numbers), return_inverse=True
        )
        positions = (divmod(number, numbers.shape[-1]) for number in firsts.tolist())
        quantities = [
            Quantity(view, partial(_select_parameter, index)) for view, index in positions
        ]
        found = compute_intervals(model, self._uncertainties, quantities, self._level, self._method)
        ends = np.array([interval[:2] for interval in found])[rows.ravel()].T
        table["low"], table["high"] = ends.clip(*np.tile(model.prior.bounds, len(numbers)))
        return table

    def estimate_quantity(self, formula: Any, view: Any) -> Estimates:
        function = _parse_quantity(self._model, formula)

        def validate_function(values: Array) -> Function:
            if not math.isfinite(value := function(values)[0]):
                raise SrlangError(
                    f"The quantity '{formula}' is {value} at the fitted parameters. Compare it "
                    "with their values in model.params."
                )
            return function

        return self._estimate(validate_function, view)

    def predict_inverse(
        self, value: Any, curve: Curve, between: Any, view: Any, predict_band: Callable | None
    ) -> Estimates:
        """With `predict_band`, the interval holds the inputs whose band contains `value`."""
        value, inverses = validate_number(value, "`value`"), list[Inverse]()

        def build_inverse(values: Array) -> Inverse:
            inverses.append(Inverse(curve, values, value, between))
            return inverses[-1]

        found = self._estimate(build_inverse, view)
        if predict_band is None:
            return found
        by_view, names = (
            found if isinstance(found, dict) else {view: found},
            curve.model.problem.data.view_names,
        )
        for (name, estimate), inverse in zip(by_view.items(), inverses, strict=True):
            known = self._uncertainties[names.index(name) if name in names else 0]
            band = partial(predict_band, level=self._level, view=name)
            margin, low, high = inverse.invert_band(band)
            by_view[name] = Estimate(
                estimate.value, margin / known.compute_quantile(self._level), low, high
            )
        return by_view if isinstance(found, dict) else by_view[view]

    def estimate_integral(
        self, variable: Any, low: Any, high: Any, at: Any, view: Any
    ) -> Estimates:
        curve = Curve(self._model, variable, at)
        start, end = validate_number(low, "`low`", True), validate_number(high, "`high`", True)
        return self._estimate(lambda values: Integral(curve, values, start, end), view)

    @np.errstate(all="ignore")
    def _estimate(self, build_function: Callable[[Array], Function], view: Any) -> Estimates:
        if view is None and self._population:
            return _estimate_typical(self._population, build_function, self._level)
        model, names = self._model, self._model.problem.data.view_names
        views = range(len(model.values))
        if view is not None:
            index = int(resolve_row_views(model.problem.data, view, 1)[0])
            views = range(index, index + 1)
        quantities = []
        for index in views:
            try:
                quantities.append(Quantity(index, build_function(model.values[index])))
            except SrlangError as error:
                raise (
                    SrlangError(f"In the view {names[index]!r}: {error}") if names else error
                ) from None
        found = compute_intervals(model, self._uncertainties, quantities, self._level, self._method)
        estimates = []
        for (index, function), (low, high, is_open) in zip(quantities, found, strict=True):
            value, gradient = function(model.values[index])
            errors = self._uncertainties[index].propagate_errors(gradient[None])
            if isinstance(function, Inverse):
                low = function.extend_limit(low, -1) if is_open[0] else low
                high = function.extend_limit(high, 1) if is_open[1] else high
            estimates.append(Estimate(*map(float, (value, errors[0], low, high))))
        return dict(zip(names, estimates, strict=True)) if names and view is None else estimates[0]


def _estimate_typical(
    uncertainty: PopulationUncertainty, build_function: Callable[[Array], Function], level: float
) -> Estimate:
    """Estimate a quantity of the population's curve.

    The interval is symmetric in the means, which are logarithms for log-normal parameters.
    """
    population, known = uncertainty.population, uncertainty.of_typical_values
    function = build_function(population.typical_values)
    value, gradient = function(population.typical_values)
    error = float(known.propagate_errors(gradient[None])[0])
    if not 0 < error < math.inf:
        return Estimate(value, error, value - error, value + error)
    slopes, scores = population.transform.compute_slopes(population.means), gradient @ known.root
    margin = float(uncertainty.compute_margins((gradient * slopes)[None], level)[0])
    step = np.nan_to_num(margin * (known.root @ scores) / (scores @ scores) / slopes)
    low, high = (
        function(population.transform.to_values(population.means + s))[0] for s in (-step, step)
    )
    return Estimate(
        value, error, low if low < value else -math.inf, high if high > value else math.inf
    )


def _select_parameter(index: int, values: Array) -> tuple[float, Array]:
    gradient = np.zeros(len(values))
    gradient[index] = 1
    return values[index], gradient


def _parse_quantity(model: FittedFormula, text: Any) -> Function:
    names = model.form.get_names(Op.SHARED)
    listed = f"Its parameters are {', '.join(names)}." if names else "It has none."
    if not isinstance(text, str):
        raise SrlangError(
            f"A quantity is a formula in the parameters, such as 'log(2)/k', not {text!r}."
        )
    expr = parse_formula(text, names, model.problem.space.vocabulary)
    used = [
        n.name or "param" for n in expr.iter_nodes() if n.op in (Op.VARIABLE, Op.SHARED, Op.PARAM)
    ]
    for name in (name for name in used if name not in names):
        fix = "It is an input: write a number in its place." if name in model.features else listed
        raise SrlangError(f"In the quantity '{text}', '{name}' is no parameter of the model. {fix}")
    if not used:
        raise SrlangError(f"The quantity '{text}' names no parameter of the model. {listed}")
    form = expr.map_leaves(lambda x: Expr(Op.SHARED, name=x.name) if x.op == Op.VARIABLE else x)
    evaluator = JacobianEvaluator(form, {}, [0, 1], names)

    def evaluate_quantity(values: Array) -> tuple[float, Array]:
        value, gradient = evaluator.evaluate(values)
        return float(value[0]), gradient[0]

    return evaluate_quantity
