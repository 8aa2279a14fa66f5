"""The search for one equation on a weak regression: library starts, fitted and ranked."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from srlang.compiled import Array
from srlang.dynamics.discovery.equation import (
    Equation,
    WeakObjective,
    add_terms,
    compute_widths,
    fit_equation,
    get_shape,
    list_terms,
)
from srlang.dynamics.discovery.library import (
    ONE,
    LibraryTerm,
    build_library,
    expand_terms,
    list_products,
    read_library_term,
)
from srlang.dynamics.discovery.subset_selection import (
    REACH,
    TermSelection,
    TermSum,
    compute_misfit_cost,
    compute_parameter_costs,
)
from srlang.dynamics.discovery.weak_form import WeakRegression
from srlang.expr.expression import Expr, Op, parameter, variable
from srlang.expr.operators import evaluate
from srlang.inference.rate_law_prior import (
    SHARED_SHAPE_COST,
    RateLawPrior,
    split_rate,
    split_signed_terms,
)
from srlang.problem.space import Space

_LINEAR_COUNT, _NONLINEAR_COUNT = 14, 6
_MAX_SHORT_TERMS, _POLYNOMIAL_COUNT = 4, 3
_MAX_LIBRARY_PASSES = 3
_BLANK = Expr(Op.PARAM)


class ScoredEquation(NamedTuple):
    cost: float  # -log posterior, by the weak form
    equation: Equation
    variance: float  # of the weak residuals: about 1 if the equation explains the data


def _describe_term(
    prior: RateLawPrior, monomial: Expr, shape: Expr, is_divided: bool
) -> tuple[frozenset[tuple[Expr, float]], float]:
    """Return the factors and the cost of a library term."""
    expr = LibraryTerm(monomial, shape, is_divided).to_expr(_BLANK)
    return split_rate(expr).factors, prior.compute_term_cost(expr)


class EquationSearch:
    """The candidates for the equation at `index` of a system."""

    def __init__(
        self,
        index: int,
        space: Space,
        prior: RateLawPrior,
        sample: Mapping[str, Array],
        slope_size: float,
    ) -> None:
        self.index, self.space, self._prior = index, space, prior
        self.sample, self.slope_size, self.evaluations = sample, slope_size, 0
        self._form = form = space.vocabulary.form
        self._arguments = {name: variable(name) for name in space.features}
        if form is not None:
            is_usable = len(form.calls) == 1 and not form.get_names(Op.SHARED)
            arguments = form.calls[0].arguments if is_usable else ()
            self._arguments = {a.name or f"\0{n}": a for n, a in enumerate(arguments)}
        elif space.lets:
            self._arguments |= {n: v for n, v in space.lets.items() if not v.get_names(Op.SHARED)}
        columns = {name: evaluate(expr, sample) for name, expr in self._arguments.items()}
        self._library = build_library(columns, space.operators) if columns else []
        self._describe_term = cache(partial(_describe_term, prior))
        self._context_terms: list[Expr] = []
        self._borrowed: set[frozenset[tuple[Expr, float]]] = set()

    def _compute_term_cost(self, term: LibraryTerm) -> float:
        return self._describe_term(term.monomial, get_shape(term.factor), term.is_divided)[1]

    def set_context(self, others: Iterable[Equation]) -> None:
        """Add the terms of the system's other equations to the library, at a reduced cost."""
        terms = [term for each in others for _, term in split_signed_terms(each.to_expr())]
        self._borrowed = {split_rate(get_shape(term)).factors for term in terms} - {frozenset()}
        self._context_terms = [] if self._form else terms

    def create_equation(self, expr: Expr) -> Equation:
        """Return `expr` as an equation, with the declared constants that its units call for."""
        return Equation.from_expr(
            self.space.bind_names(expr) if self.space.units else expr, self.index
        )

    def is_admissible(self, expr: Expr) -> bool:
        """Return whether a sum of library terms is legal. Their operators were checked earlier."""
        is_summable = Op.ADD in self.space.operators or expr.op != Op.ADD
        return is_summable and not self.space.check_expr(expr, any_operator=True)

    def list_simple_terms(self, arguments: Sequence[Expr] | None) -> list[Expr]:
        """Return terms in `arguments`, by default all variables, with coefficients of 0.

        They have no inner parameters, and the most probable come first.
        """
        exprs = arguments or [*map(variable, self.space.features)] * (arguments is None)
        named = {str(n): expr for n, expr in enumerate(exprs)}
        columns = {name: evaluate(expr, self.sample) for name, expr in named.items()}
        library = [t for t in build_library(columns, self.space.operators) if not t.has_parameters]
        terms = [t.to_expr(parameter(0.0)) for t in sorted(library, key=self._compute_term_cost)]
        return [t.map_leaves(lambda x: named[x.name] if x.op == Op.VARIABLE else x) for t in terms]

    def list_spellings(self, expr: Expr) -> list[Equation]:
        """Return the engine's `expr` as a sum of library terms, and as it is if that is shorter."""
        own = Equation.from_expr(expr, self.index)
        if self._form or own.to_expr().get_names(Op.SHARED):
            return [own]
        expanded = expand_terms(expr, self.sample)
        if not self.is_admissible(expanded):
            return [own]
        other = self.create_equation(expanded)
        own_cost, cost = (self.compute_structure_cost(each.form) for each in (own, other))
        return [other, own] if own_cost < cost - 2 else [other]

    def compute_structure_cost(self, form: Expr) -> float:
        cost = self._prior.compute_system_cost([form])
        for _, term in split_signed_terms(get_shape(form)) if self._borrowed else ():
            if split_rate(term).factors in self._borrowed:
                cost -= max(self._prior.compute_term_cost(term) - SHARED_SHAPE_COST, 0)
        return cost

    @np.errstate(all="ignore")
    def fit(self, equation: Equation, regression: WeakRegression) -> ScoredEquation:
        """Return `equation` fitted to `regression` from its values, with its cost."""
        self.evaluations += 1
        equation = fit_equation(equation, regression, self.space.vocabulary.bounds)
        values = equation.get_array()[None]
        residuals, jacobian, _ = WeakObjective(equation.form, regression).compute_residuals(values)
        squares, row_count = residuals @ residuals, len(residuals)
        cost = compute_misfit_cost(squares, row_count) + self.compute_structure_cost(equation.form)
        if values.size and cost < math.inf:
            widths = compute_widths(equation, self.sample, self.slope_size)[None]
            variances = np.array([max(squares / row_count, 1.0)])
            cost += compute_parameter_costs(jacobian[None], values, widths, variances)[0]
        return ScoredEquation(
            float(cost) if cost < math.inf else math.inf, equation, squares / row_count
        )

    def propose_from_library(
        self, regression: WeakRegression, known: Iterable[Equation] = ()
    ) -> list[ScoredEquation]:
        """Return the best sparse sums of library terms, and of the terms of `known` equations."""
        if (reduced := self._reduce_form(regression)) is None:
            return []
        selection = TermSelection(reduced, self.slope_size if self._form is None else None)
        self._extend_library(selection, self._library)
        terms = [term for each in known for term in list_terms(each.to_expr())]
        self._add_fitted_terms(selection, [*terms, *self._context_terms])
        self._add_fitted_terms(selection, selection.fit_missing_terms(), is_filled=False)
        scored: dict[Expr, ScoredEquation] = {}
        if self.is_admissible(zero := self._fill_form(add_terms([]))):
            scored[zero] = self.fit(Equation.from_expr(zero, self.index), regression)
        best = math.inf
        for _ in range(_MAX_LIBRARY_PASSES):
            fitted = self._score_sums(selection.find_sums(), regression, scored)
            record = min((each.cost for each in scored.values()), default=math.inf)
            if not fitted or fitted[0].cost > record + REACH / 2 or record > best - 1:
                break
            best, exprs = record, [each.equation.to_expr() for each in fitted[:3]]
            self._add_fitted_terms(selection, [term for each in exprs for term in list_terms(each)])
        return sorted(scored.values(), key=lambda each: each.cost)

    def _score_sums(
        self, sums: list[TermSum], regression: WeakRegression, scored: dict[Expr, ScoredEquation]
    ) -> list[ScoredEquation]:
        """Add the best of `sums` to `scored`. Return those that were fitted, the best first."""
        fitted: list[ScoredEquation] = []
        sizes, linear_count, seen, fewest_terms = set(), 0, set(), math.inf
        polynomials = [x for x in sums if all(term.factor is ONE for term in x.terms)]
        polynomial_costs = {each.cost for each in polynomials[:_POLYNOMIAL_COUNT]}
        for cost, terms, coefficients, variance in sums:
            if is_linear := not any(term.has_parameters for term in terms):
                is_near = linear_count < 3 or cost < sums[0].cost + REACH
                is_short = len(terms) < fewest_terms and sums[0].variance > 2
                is_selected = is_short or (is_near and linear_count < _LINEAR_COUNT)
                fewest_terms = min(fewest_terms, len(terms))
            else:  # a grid's error may hide a short sum behind longer ones
                is_short = (
                    len(terms) <= _MAX_SHORT_TERMS and variance > 2 and len(terms) not in sizes
                )
                is_near = cost < sums[0].cost + REACH or sums[0].variance > 2
                is_selected = is_short or (is_near and len(fitted) < _NONLINEAR_COUNT)
            if not is_selected and cost not in polynomial_costs:
                continue
            summands = (t.to_expr(parameter(c)) for t, c in zip(terms, coefficients, strict=True))
            expr = self._fill_form(add_terms(summands))
            equation = self.create_equation(expr)
            earlier = scored.get(equation.form)
            if equation.form in seen or not self.is_admissible(expr):
                continue
            seen.add(equation.form)
            linear_count += is_linear
            if earlier and earlier.cost < cost + 1:
                continue
            if is_linear and self._form is None:
                scored[equation.form] = ScoredEquation(cost, equation, variance)
                self.evaluations += 1
            else:
                fitted.append(self.fit(equation, regression))
                scored[equation.form] = fitted[-1]
                sizes.add(len(terms))
        return sorted(fitted, key=lambda each: each.cost)

    def _extend_library(self, selection: TermSelection, terms: list[LibraryTerm]) -> None:
        costs = []
        for term in terms:
            factors, cost = self._describe_term(
                term.monomial, get_shape(term.factor), term.is_divided
            )
            costs.append(min(cost, SHARED_SHAPE_COST) if factors in self._borrowed else cost)
        selection.add_terms(terms, np.array(costs))

    def _add_fitted_terms(
        self, selection: TermSelection, terms: Iterable[Expr], is_filled: bool = True
    ) -> None:
        """Add each fitted term, and its nonlinear factor times other monomials."""
        added, names = list[LibraryTerm](), [*self._arguments]
        for term in () if self._form and is_filled else terms:
            read = read_library_term(term, names)
            if read.factor != ONE and not term.get_names(Op.SHARED):
                added += [read, *list_products(read.factor, read.is_divided, names)]
        self._extend_library(selection, [*dict.fromkeys(added)])

    def _fill_form(self, expr: Expr) -> Expr:
        expr = expr.map_leaves(lambda x: self._arguments[x.name] if x.op == Op.VARIABLE else x)
        if self._form is None:
            return expr
        return self._form.body.map_leaves(lambda leaf: expr if leaf.op == Op.HOLE else leaf)

    def _reduce_form(self, regression: WeakRegression) -> WeakRegression | None:
        """Return the regression for the form's unknown function, if the form is linear in it."""
        if not self._library:
            return None
        operator, target, columns = regression
        ones = np.ones(operator.shape[1])
        arguments = {name: ones * evaluate(e, columns) for name, e in self._arguments.items()}
        if self._form is None:
            return WeakRegression(operator, target, arguments)
        offset, once, twice = (
            evaluate(self._form.body, {**columns, "0": n * ones}) for n in range(3)
        )
        with np.errstate(all="ignore"):
            if not np.allclose(twice - once, once - offset) or not np.isfinite(twice).all():
                return None
        return WeakRegression(operator * (once - offset), target - operator @ offset, arguments)
