"""`refit`: the parameters of a user's own formula, found from many starts and then polished."""

import math
import warnings
from collections.abc import Iterable, Mapping
from itertools import count
from numbers import Real
from typing import Any

import numpy as np

from srlang.compiled import Array
from srlang.data import Data
from srlang.data.tables import to_table, to_views
from srlang.errors import SrlangError, suggest_name
from srlang.expr.expression import Expr, Op
from srlang.expr.printing import to_text
from srlang.expr.tape import is_parameter
from srlang.fitting import presets
from srlang.fitting.exactness import get_negligible_loss
from srlang.fitting.formula_fit import fit_starts, form_to_tape
from srlang.language.statements import Range
from srlang.models.convergence import (
    describe_nonconvergence,
    factor_exp_out_of_log,
    find_overflowing_exp,
    has_converged,
    is_degenerate,
)
from srlang.models.labelling import align_labels, list_labellings
from srlang.models.many_views import MANY_VIEWS, fit_many_views
from srlang.models.model import Model
from srlang.models.polishing import (
    get_fit_sort_key,
    minimise_residuals,
    polish_model,
    refit_with_input_errors,
    refit_with_theta,
)
from srlang.models.population_fit import fit_population
from srlang.models.scoring import create_component, evaluate_evidence, fit_with_inferred_noise
from srlang.models.starts import StartSampler
from srlang.objectives.levenberg_marquardt import StepControl
from srlang.problem.feasibility import ConstraintChecker
from srlang.problem.notices import find_contradictions
from srlang.problem.options import Options
from srlang.problem.problem import SAMPLE_ROWS, Problem
from srlang.problem.user_formulas import find_identifiers, parse_user_formula

MAX_PARAMETERS = 100
_STARTS_PER_PARAMETER, _MAX_STARTS, _MIN_STARTS = 300, 2400, 60
_MAX_WORK = 3e7  # starts times rows times nodes
_ROUNDS = 6
_PARENTS = 12
_POLISHED_COUNT = 3
_DAMPED_STEPS = 1000
_CONDITION_PENALTY = 1e-3
_MIN_CHI2_GAIN = 10  # to override the fit from the user's starting values


def refit(
    formula: str | Model,
    data: Any,
    target: Any = None,
    *,
    params: Iterable[str] | Mapping[str, float] | None = None,
    bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
    **options: Any,
) -> Model:
    """Fit a formula such as "a*x/(b + x)". Names that are no column are its parameters.

    `params` lists their names, or maps some to starting values, and `bounds` maps some to
    (low, high). The options are those of `fit`. The formula is the mean under every loss.
    """
    identifiers = (
        formula.form.get_names(Op.SHARED)
        if isinstance(formula, Model)
        else find_identifiers(formula)
    )
    problem = Problem.build(
        data, target, Options.create(**{"rules": None} | options), parameters=identifiers
    )
    given, ranges = validate_params(params), validate_bounds(bounds)
    if isinstance(formula, Model):
        names = formula.form.get_names(Op.SHARED)
        given = dict(zip(names, formula.values[0].tolist(), strict=True)) | given
        ranges = {n: r for n, r in formula.bounds.items() if n in names} | ranges
        formula = to_text(formula.form)
    form = _parse_form(formula, data, problem, [*given, *ranges])
    for message in find_contradictions(problem):
        warnings.warn(message, stacklevel=2)

    problem = _declare_population(problem, form)
    start = [given.get(name, math.nan) for name in form.get_names(Op.SHARED)]
    starts = problem.options.fit_starts if "fit_starts" in options else None
    initial = Model(problem, form, np.tile(start, (problem.views, 1)), ranges)
    for name in (name for name, (low, high) in initial.bounds.items() if low > high):
        raise SrlangError(f"The `bounds` of '{name}' lie outside its 'domain' line. Keep one.")
    if problem.has_population and initial.values.size:
        return _refit_population(initial, starts, formula)
    model = _retry_without_overflow(initial, fit_multistart(initial, starts), starts)
    if not model.is_finite:
        raise SrlangError(_describe_nonfinite(model, formula))
    if not model.meets_conditions:
        raise SrlangError(_describe_unmet_conditions(model))
    model = refit_with_theta(refit_with_input_errors(model))
    if not has_converged(model):
        warnings.warn(describe_nonconvergence(model, formula), stacklevel=2)
    model = fit_with_inferred_noise(model)
    if problem.data.time is not None and (evidence := evaluate_evidence(model)).roots is not None:
        model.mixture = [create_component(1.0, model, evidence)]
    return model


def _declare_population(problem: Problem, form: Expr) -> Problem:
    """Beside `random` parameters, the others are shared, as a mixed model's fixed effects are."""
    random = problem.constraints.vocabulary.random
    return (
        problem.share_parameters(set(form.get_names(Op.SHARED)) - {*random}) if random else problem
    )


def _refit_population(initial: Model, starts: int | None, text: str) -> Model:
    """Start from one curve for all views and, if they have the rows, from a curve for each."""
    problem, size = initial.problem, initial.values.shape[1]
    merged = Model(problem.merge_views(), initial.form, initial.values[:1], initial.bounds)
    if not (merged := fit_multistart(merged, starts)).is_finite:
        raise SrlangError(_describe_nonfinite(merged, text))
    fits = [initial.with_values(merged.values.repeat(problem.views, axis=0))]
    if np.median([*map(len, problem.split[0])]) > size:
        fits.append(_fit_separately(initial, starts, formula_count=4))
    fits = [each for fit in fits if fit.is_finite for each in _list_labellings(fit, initial)]
    if not (model := fit_population(fits)).meets_conditions:
        raise SrlangError(_describe_unmet_conditions(model))
    return model


def _list_labellings(fitted: Model, initial: Model) -> list[Model]:
    """The user's starting values, if there are any, say which term has which names."""
    return list_labellings(fitted) if np.isnan(initial.values).all() else [fitted]


def _describe_unmet_conditions(model: Model) -> str:
    lines = dict.fromkeys(each.text for each in model.problem.constraints.vocabulary.conditions)
    return (
        f"No parameters were found that meet {' and '.join(map(repr, lines))}. Check that the "
        "conditions and bounds agree, or give starting values that meet them with params=."
    )


def _retry_without_overflow(initial: Model, found: Model, starts: int | None) -> Model:
    """If an `exp` inside a `log` may overflow, fit an equal form and return the better."""
    form = factor_exp_out_of_log(initial.form)
    if form == initial.form or (has_converged(found) and find_overflowing_exp(found) is None):
        return found
    order = [*map(initial.form.get_names(Op.SHARED).index, form.get_names(Op.SHARED))]
    other = fit_multistart(
        Model(initial.problem, form, initial.values[:, order], initial.bounds), starts
    )
    return other if _is_better_fit(other, found, 1e-6) else found


def fit_multistart(model: Model, starts: int | None = None, formula_count: int = 1) -> Model:
    """Fit from given or NaN values. A larger `formula_count` gives fewer starts."""
    if not model.values.size:
        return model
    fitted = _fit_separately(model, starts, formula_count)
    if not fitted.prior.shared.any():
        return fitted
    checker = ConstraintChecker(model.problem)
    joint = (polish_model(each, checker) for each in _list_labellings(fitted, model))
    return min(joint, key=get_fit_sort_key)


def _fit_separately(model: Model, starts: int | None, formula_count: int) -> Model:
    """Fit each view alone, ignoring what the views share, and give all one labelling."""
    problem, checker, found = model.problem, ConstraintChecker(model.problem), list[Array]()

    def search_view(index: int) -> Array:
        view = model.select_view(index) if problem.data.view_names else model
        count = starts or max(
            _choose_start_count(view) // math.isqrt(problem.views * formula_count), _MIN_STARTS
        )
        found.append(_fit_view(view, checker, count, found[-_PARENTS:]).values[0])
        return found[-1]

    if problem.views > MANY_VIEWS and not checker.constraints:
        fitted = align_labels(model.with_values(fit_many_views(model, search_view)))
        return fitted if fitted.prior.shared.any() else polish_model(fitted, checker)
    return align_labels(model.with_values(np.array([*map(search_view, range(problem.views))])))


def validate_params(params: Any) -> dict[str, float]:
    """Return the starting values by name, NaN where there is none."""
    if isinstance(params, str):
        params = params.replace(",", " ").split()
    if params is not None and not hasattr(params, "items"):
        names = list(params) if isinstance(params, Iterable) else [params]
        if not all(isinstance(name, str) for name in names):
            raise SrlangError("`params` must be names or starting values: ['a'] or {'a': 1.5}.")
        params = dict.fromkeys(names)
    given = {} if params is None else dict(params.items())
    for name, value in given.items():
        if value is not None and not (isinstance(value, Real) and math.isfinite(value)):
            raise SrlangError(f"The starting value of '{name}' must be a number, not {value!r}.")
    return {name: math.nan if value is None else float(value) for name, value in given.items()}


def validate_bounds(bounds: Any) -> dict[str, Range]:
    if not isinstance(bounds, Mapping | None):
        raise SrlangError("`bounds` must map names to ranges, such as {'a': (0, None)}.")
    ranges = {}
    for name, ends in (bounds or {}).items():
        try:
            low, high = ends
            low, high = (
                float(-math.inf if low is None else low),
                float(math.inf if high is None else high),
            )
        except TypeError, ValueError:
            low = high = math.nan
        if not (low <= high and low < math.inf and high > -math.inf):
            raise SrlangError(
                f"The bounds of '{name}' must be (low, high) with low <= high, not {ends!r}. "
                "None leaves an end open."
            )
        ranges[name] = low, high
    return ranges


def _parse_form(text: str, source: Any, problem: Problem, declared: list[str]) -> Expr:
    """Parse `text` with SHARED parameters. Each bare `param` gets a unique name."""
    data, vocabulary = problem.data, problem.space.vocabulary
    for name in declared:
        if name in data.features:
            raise SrlangError(
                f"'{name}' is an input column, so it cannot be a parameter. Rename the parameter, "
                "or leave the column out with features=."
            )
    expr = parse_user_formula(
        text,
        data,
        [*declared, *vocabulary.bounds, *vocabulary.shared, *vocabulary.random],
        vocabulary,
    )
    names = [node.name for node in expr.iter_nodes() if is_parameter(node.op) and node.name]
    for name in declared:
        if name not in names:
            raise SrlangError(
                f"The formula has no parameter '{name}'. {suggest_name(str(name), names)}"
            )
    undeclared = [name for name in names if name not in declared]
    tables = (
        [] if isinstance(source, Data) else (to_views(source) or {0: to_table(source)}).values()
    )
    for name in (name for name in undeclared for table in tables if name in table.columns):
        raise SrlangError(
            f"In the formula '{text}', '{name}' is a column, but not one of the inputs. Name it in "
            f"features=, or pass params=['{name}'] if it is a parameter."
        )
    fresh = (name for n in count(1) if (name := f"p{n}") not in (*names, *data.features))
    form = expr.map_leaves(
        lambda x: Expr(Op.SHARED, name=x.name or next(fresh)) if is_parameter(x.op) else x
    )
    if len(form.get_names(Op.SHARED)) > MAX_PARAMETERS:
        raise SrlangError(f"This formula has more parameters than the limit of {MAX_PARAMETERS}.")
    return form


def _choose_start_count(model: Model) -> int:
    rows = min(len(model.problem.data.y), 2 * SAMPLE_ROWS)
    desired = min(_STARTS_PER_PARAMETER * model.values.size, _MAX_STARTS)
    return int(min(desired, _MAX_WORK / (rows * model.size)))


def _fit_view(
    model: Model, checker: ConstraintChecker, starts: int, neighbours: list[Array]
) -> Model:
    """The best fit to a single view. `model` holds the user's starting values, or NaN."""
    pool, given = _MinimumPool(model, checker), model.values[0]

    def polish(values: Array) -> Model:
        return polish_model(model.with_values(values[None]), checker)

    own, per_round = None, -(-starts // _ROUNDS)
    if not np.isnan(given).all():
        pool.add(np.tile(given, (per_round if np.isnan(given).any() else 1, 1)), as_given=True)
        own = polish(pool.get_best(1)[0])
        if _is_poor_minimum(own) and model.is_finite:
            # Solving for linear parameters at once can lead away from the minimum that was meant.
            scales = np.where(given == 0, 1.0, np.abs(given))
            control = StepControl(_DAMPED_STEPS, initial_damping=1e-3, scales=scales)
            damped = polish(minimise_residuals(model, control).values[0])
            own = damped if _is_better_fit(damped, own, 1e-6) else own
        if starts == 1:
            return own
    pool.add(np.vstack([*neighbours, pool.sampler.draw_random(2 * per_round)]))
    for _ in range(_ROUNDS - 2):
        pool.add(pool.sampler.perturb_fits(pool.get_best(_PARENTS), per_round))
    pool.add(pool.sampler.draw_symmetric(pool.get_best(1)[0], min(per_round, 64)))
    first, *others = pool.select_candidates(_POLISHED_COUNT * (3 if checker.constraints else 1))
    best, rows = polish(first), len(model.problem.split[0][0])
    for candidate in map(polish, others):
        best = candidate if _is_better_fit(candidate, best, 1e-6) else best
    return (
        best if own is None or _is_better_fit(best, own, min(_MIN_CHI2_GAIN / rows, 0.01)) else own
    )


def _is_poor_minimum(model: Model) -> bool:
    return model.is_finite and (not has_converged(model) or is_degenerate(model))


def _is_better_fit(candidate: Model, current: Model, margin: float) -> bool:
    *flags, loss = get_fit_sort_key(candidate)
    return (*flags, loss * (1 + margin) + candidate.problem.all_rows.round_off) < get_fit_sort_key(
        current
    )


class _MinimumPool:
    """The local minima found so far, on a sample of one view's rows."""

    def __init__(self, model: Model, checker: ConstraintChecker) -> None:
        self._problem = problem = model.problem
        self._tape, self._probes = form_to_tape(model.form, model.features), checker.probes
        self._rows = rows = problem.subsample(SAMPLE_ROWS)
        self._bounds = model.prior.bounds if model.bounds else None
        numbers = np.unique(rows.row_numbers[: rows.starts[1]])
        self.sampler = StartSampler(
            model.form, problem.data, numbers, model.prior.bounds, problem.options.seed
        )
        self._values, self._losses = np.empty((0, model.values.size)), np.empty(0)
        self._violated, self._evaluate_conditions = np.empty(0, bool), model.evaluate_conditions

    def add(self, starts: Array, as_given: bool = False) -> None:
        problem, tape, rows, starts = self._problem, self._tape, self._rows, starts[:, None]
        options, seed = (
            presets.for_single_start(problem.options.fit_iterations),
            problem.options.seed,
        )
        if self._bounds is not None and not as_given:
            # Only a fit without bounds solves for linear parameters, so half the starts begin so.
            starts[::2] = fit_starts(rows, tape, starts[::2], options, seed=seed)[0]
        values, results = fit_starts(rows, tape, starts, options, self._probes, self._bounds, seed)
        violated = results["soft_factor"] == math.inf
        usable = np.isfinite(values[:, 0]).all(axis=1) & (results["held_out_loss"] < math.inf)
        penalty = (
            1
            + self.sampler.detect_aliasing(values[:, 0]) * 3 * _MIN_CHI2_GAIN / self._rows.starts[1]
        )
        # Of equivalent minima, those that meet the conditions come first; polishing moves the rest.
        penalty *= 1 + _CONDITION_PENALTY * (self._evaluate_conditions(values[:, 0]) < 0).any(-1)
        with np.errstate(all="ignore"):
            soft = np.where(violated, 1, results["soft_factor"])
            losses = (
                np.maximum(results["loss"], get_negligible_loss(problem.all_rows)) * soft * penalty
            )
        losses[~usable] = math.inf
        self._values = np.vstack([self._values, values[:, 0]])
        self._losses = np.append(self._losses, losses)
        self._violated = np.append(self._violated, violated | ~usable)

    def get_best(self, count: int) -> Array:
        """Return the values at the lowest distinct minima, those that pass probes first."""
        order = np.lexsort([self._losses, self._violated])
        losses = self._losses[order]
        distinct = np.append(True, ~np.isclose(losses[1:], losses[:-1], rtol=1e-4, atol=0))
        return self._values[order[distinct][:count]]

    def select_candidates(self, count: int) -> list[Array]:
        """Return the best minima to polish, the first with its simplest equivalent values."""
        first = np.lexsort([self._losses, self._violated])[0]
        is_tied = self._losses <= self._losses[first] * (1 + 1e-6)
        ties = self._values[is_tied & (self._violated == self._violated[first])]
        others = self.get_best(count)[1:]
        return [self.sampler.select_simplest(ties), *others[~self.sampler.detect_aliasing(others)]]


def _describe_nonfinite(model: Model, text: str) -> str:
    (expected, low, high), data = model.problem.loss.prediction_range, model.problem.data
    values = model.predict_rows()
    row = int(np.argmin(np.isfinite(values) & (low <= values) & (values <= high)))
    point = ", ".join(
        f"{n} = {data.X[row, data.features.index(n)]:g}" for n in model.form.get_names()
    )
    return (
        f"No parameters were found with which '{text}' gives {expected} on every row: it is "
        f"{values[row]:g} at {point or 'every point'}. Correct the formula, drop such rows, or "
        "give starting values with params=."
    )
