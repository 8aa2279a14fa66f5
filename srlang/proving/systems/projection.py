"""Satisfaction of a system's equalities by construction, by eliminating parameters.

Newton's method first projects the parameters onto the equalities. Each equality then splits into
the coefficients of its like terms, and each coefficient is solved for one parameter. The remaining
parameters are free, so any optimiser can fit them.
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from srlang.compiled import Array
from srlang.expr.expression import Expr, Op, call, number, variable
from srlang.expr.operators import ZERO, evaluate
from srlang.language.claim_kinds import ValueClaim
from srlang.language.statements import Range
from srlang.language.system_claims import (
    REALS,
    Conserved,
    CoupledComparison,
    Equilibrium,
    Nonincreasing,
    SystemConstraints,
)
from srlang.proving.constraints.calculus import TooLargeError, replace_variables
from srlang.proving.constraints.elimination import EquationSystem, ParameterEquation, iter_equations
from srlang.proving.constraints.scope import Scope
from srlang.proving.constraints.verifiers import make_verifier
from srlang.proving.systems.coefficients import CoefficientAlgebra, solve_coefficients
from srlang.proving.systems.numeric_system import (
    MissingParameterError,
    NumericSystem,
    list_rate_terms,
)
from srlang.proving.systems.quantities import substitute_equations
from srlang.proving.systems.verdicts import verify_system_claim

_SAMPLE_COUNT, _MAX_ROWS = 24, 128
_PENALTY_WEIGHTS = 3.0 ** np.arange(21)
_RIDGE = 0.1  # keeps the parameters that the rows barely determine near their values
_PREFIX = "\0"  # of a parameter as a variable, which keeps it apart from a column of its name


@dataclass(frozen=True)
class ReducedSystem:
    """A system that meets its equalities for all values of its free parameters."""

    formulas: dict[str, Expr]  # by state; the SHARED leaves are the free parameters
    values: dict[str, float]  # of the free parameters
    substitutions: dict[str, Expr]  # each original parameter, in terms of the free ones


def eliminate_parameters(
    constraints: SystemConstraints,
    formulas: Mapping[str, Expr],
    values: Mapping[str, float],
    data_ranges: Mapping[str, Range],
    rows: Mapping[str, Array] | None = None,
) -> ReducedSystem | None:
    """Return the system near `values` that meets the hard equalities, or None if none is found.

    The equalities are `conserved`, `equilibrium`, and equations, limits and symmetries of single
    right-hand sides. A `nonincreasing` that does not hold yet adds one: its terms without a fixed
    sign must cancel. The SHARED leaves of `formulas` are the parameters in `values`. The solution
    changes the right-hand sides least on `rows`, by default a sample of `data_ranges`. It may have
    parameters that are 0, and it proves nothing: call `verify_system` on the fitted result.
    """
    system = NumericSystem.build(constraints, formulas, data_ranges, values, thorough=False)
    start = {_PREFIX + name: float(value) for name, value in values.items()}
    bounds = {_PREFIX + name: extent for name, extent in constraints.vocabulary.bounds.items()}
    symbolic = {state: _to_symbolic(formula, system) for state, formula in formulas.items()}
    try:
        equations = [*_iter_equations(symbolic, system, start)]
        if equations and start:
            projected = _project(equations, symbolic, system, start, bounds, rows)
            if projected is None:
                return None
            residuals = [equation.left - equation.right for equation in equations]
            box = {name: system.default_ranges.get(name, REALS) for name in system.names}
            start, solved = projected, solve_coefficients(residuals, box, projected, bounds)
        else:
            solved = {}
    except TooLargeError, MissingParameterError:
        return None

    def to_parameter(leaf: Expr) -> Expr:
        if leaf.name not in start:
            return leaf
        return Expr(Op.SHARED, name=leaf.name.removeprefix(_PREFIX), value=start[leaf.name])

    substitutions = {
        name: solved.get(_PREFIX + name, variable(_PREFIX + name)).map_leaves(to_parameter)
        for name in values
    }

    def substitute_leaf(leaf: Expr) -> Expr:
        return substitutions.get(leaf.name, leaf) if leaf.op == Op.SHARED else leaf

    return ReducedSystem(
        {state: formula.map_leaves(substitute_leaf) for state, formula in formulas.items()},
        {name: start[_PREFIX + name] for name in values if _PREFIX + name not in solved},
        substitutions,
    )


def _to_symbolic(expr: Expr, system: NumericSystem) -> Expr:
    """Return `expr` with a variable for each named parameter, and numbers for the others."""

    def convert_leaf(leaf: Expr) -> Expr:
        if leaf.op == Op.SHARED and leaf.name in system.parameters:
            return variable(_PREFIX + leaf.name)
        return number(leaf.value) if leaf.op == Op.PARAM else system.bind(leaf)

    return expr.map_leaves(convert_leaf)


def _iter_equations(
    formulas: dict[str, Expr], system: NumericSystem, values: Mapping[str, float]
) -> Iterator[ParameterEquation]:
    constraints = system.constraints
    for state, loaded in constraints.equations.items():
        for claim in loaded.claims:
            if isinstance(claim, ValueClaim) and claim.is_equation and claim.weight is None:
                verifier = make_verifier(
                    claim, system.names, {**system.data_ranges, **loaded.domain}
                )
                yield from iter_equations(verifier, formulas[state], values)
    for claim in (each for each in constraints.stated if isinstance(each, ValueClaim)):
        scope = Scope(claim, system.default_ranges)
        for sides in _list_sides(claim, formulas, system, scope):
            left, right = (scope.restrict(_to_symbolic(side, system)) for side in sides)
            names = [name for name in (left + right).get_names() if name not in values]
            yield ParameterEquation(
                left, right, scope.sample_columns(names, _SAMPLE_COUNT + len(values))
            )


def _list_sides(
    claim: ValueClaim, formulas: dict[str, Expr], system: NumericSystem, scope: Scope
) -> list[tuple[Expr, Expr]]:
    """Return the pairs of expressions that `claim` requires to be equal."""
    variables = system.constraints.variables
    rates = variables.to_first_order(formulas)
    if isinstance(claim, Equilibrium):
        return [(replace_variables(rate, claim.point), ZERO) for rate in rates.values()]
    if isinstance(claim, CoupledComparison):
        return [
            (substitute_equations(link.left, formulas), substitute_equations(link.right, formulas))
            for link in claim.comparisons
            if link.relation == "="
        ]
    if not isinstance(claim, Conserved | Nonincreasing):
        return []
    terms = list_rate_terms(_to_symbolic(claim.quantity, system), rates, variables)
    if isinstance(claim, Conserved):
        magnitude = sum((call(Op.ABS, term) for term in terms), ZERO)  # the scale of round-off
        return [(sum(terms, magnitude), magnitude)]
    if verify_system_claim(claim, system):
        return []
    box = {name: scope.outer[name] for name in system.names}
    algebra = CoefficientAlgebra(box, [_PREFIX + name for name in system.parameters])
    groups = algebra.group_by_term(scope.restrict(sum(terms, ZERO)))
    return [
        (algebra.to_expr(coefficient), ZERO)
        for term, coefficient in groups.items()
        if algebra.enclose(term)[0] < 0 < algebra.enclose(term)[1]
    ]


def _project(
    equations: list[ParameterEquation],
    formulas: dict[str, Expr],
    system: NumericSystem,
    start: dict[str, float],
    bounds: Mapping[str, Range],
    rows: Mapping[str, Array] | None,
) -> dict[str, float] | None:
    """Return the solution of `equations` that changes the standardised `formulas` least."""
    names = [name for name in system.names if any(name in x.get_names() for x in formulas.values())]
    if rows is None:
        scope = Scope(ValueClaim("", system.constraints.stated[0].location), system.default_ranges)
        rows = scope.sample_columns(names, _MAX_ROWS)
    columns = {name: rows[name][:: -(-len(rows[name]) // _MAX_ROWS)] for name in names}
    row_count = len(next(iter(columns.values()), [0]))
    # One formula evaluates them all: on the i-th copy of the rows, only the i-th has a weight.
    stacked, table = ZERO, {name: np.tile(x, len(formulas)) for name, x in columns.items()}
    with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
        for index, formula in enumerate(formulas.values()):
            scale = math.sqrt(np.mean(np.square(evaluate(formula, columns | start)))) or 1.0
            weights = variable(f"\1{index}")
            table[weights.name] = (np.arange(len(formulas)) == index).repeat(row_count) / scale
            stacked += weights * formula
        limits = np.array([bounds.get(name, REALS) for name in start]).T
        solver = EquationSystem(stacked, list(start), equations, table)
        solution = solver.solve(_approach(solver, np.array([*start.values()]), limits), limits)
        return None if solution is None else dict(zip(start, solution.tolist(), strict=True))
    return None


def _approach(solver: EquationSystem, values: Array, limits: Array) -> Array:
    """Return `values` moved close to the equations, by Gauss-Newton steps with a growing penalty.

    From far off, Newton's method would meet a*x/(b + x) = c*x/(d + x) by a = c = 0.
    """
    start, target = values, None
    for weight in _PENALTY_WEIGHTS:
        predictions, jacobian, residuals, rates, is_solved = solver.linearise(values)
        target = predictions if target is None else target
        scales = np.linalg.norm(jacobian, axis=0)
        scales = np.where(scales == 0, 1.0, scales)
        factors = [weight / (np.linalg.norm(rate / scales) or 1.0) for rate in rates]
        ridge = np.diag(_RIDGE * scales)
        matrix = np.vstack([jacobian, ridge, *map(np.multiply, factors, rates)]) / scales
        gaps = np.concatenate(
            [predictions - target, ridge @ (values - start), *map(np.multiply, factors, residuals)]
        )
        if is_solved or not np.isfinite(matrix.sum() + gaps.sum()):
            break
        values = np.clip(values - np.linalg.lstsq(matrix, gaps, rcond=1e-13)[0] / scales, *limits)
    return values
