"""A dictionary of up to some hundred thousand functions of simple groups of the variables."""

import math
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache
from itertools import combinations, permutations, product
from typing import NamedTuple

import numpy as np

from srlang.compiled import Array
from srlang.expr.expression import Expr, Op, call, number, variable
from srlang.expr.operators import evaluate
from srlang.language import parse_formula
from srlang.search.guides.implicit.table import (
    evaluate_monomials,
    list_exponent_vectors,
    substitute,
)
from srlang.search.guides.symmetries import write_monomial

U = variable("u")
_MAX_NORM, _MAX_ARGUMENT_RANGE = 8, 1e4
_RATIOS = {1: -1, 2: 1, 1 / 2: 1, 3: 2, 1 / 3: 2, 4: 2, 1 / 4: 2}
_SQUARED_RATIOS = {1: 1, 2: 2, 1 / 2: 2, math.pi: 2, 1 / math.pi: 2}
_FREQUENCIES = {1: 0, 2: 1, 1 / 2: 1, math.pi: 2, math.tau: 2}
_RATES = {1: 1, 2: 2, 1 / math.tau: 2}


class UnaryShape(NamedTuple):
    """A function of `u`. An atom costs its argument's degree plus its coefficient's cost."""

    formula: Expr
    inverse: Expr | None  # None for a polynomial
    coefficients: dict[float, int]  # of the argument, with their costs

    @property
    def is_reciprocal(self) -> bool:
        """Whether `u` and `1/u` give the same function, up to a power of `u`."""
        return self.inverse is None or self.formula == call(Op.LOG, U)

    def apply(self, argument: Expr) -> Expr:
        return substitute(self.formula, U, argument)


@cache
def list_shapes(operators: Collection[Op]) -> list[UnaryShape]:
    """Return the shapes that the hashable `operators` can write."""
    rows: list[tuple[str, str, dict[float, int]]] = [
        ("1 + u", "", _RATIOS),
        ("1 - u", "", _RATIOS),
        ("1 + u^2", "", _SQUARED_RATIOS),
        ("1 - u^2", "", _SQUARED_RATIOS),
        ("exp(u)", "log(u)", {1: 0}),
        ("exp(u^2)", "sqrt(log(u))", {1: 1}),
        ("log(u)", "exp(u)", {1: 1}),
        ("cos(u)", "acos(u)", _FREQUENCIES),
        ("sin(u)", "asin(u)", _FREQUENCIES),
        ("exp(u) - 1", "log(1 + u)", _RATES),
        ("1 - 1/exp(u)", "0 - log(1 - u)", _RATES),
        ("1 + exp(u)", "log(u - 1)", _RATES),
        ("1 + 1/exp(u)", "0 - log(u - 1)", _RATES),
        ("exp(u) + 1/exp(u)", "log((u + sqrt(u^2 - 4))/2)", {1: 1}),
        ("exp(u) - 1/exp(u)", "log((u + sqrt(u^2 + 4))/2)", {1: 1}),
        ("tanh(u)", "log((1 + u)/(1 - u))/2", {1: 1}),
        ("log(1 + u)", "exp(u) - 1", _RATES),
    ]
    shapes = (UnaryShape(parse_formula(f), parse_formula(g) if g else None, c) for f, g, c in rows)
    return [
        shape
        for shape in shapes
        if all(node.op in operators for node in shape.formula.iter_nodes() if len(node.args) == 1)
    ]


class DictionaryAtom(NamedTuple):
    formula: Expr
    shape: UnaryShape | None = None
    argument: Expr = U


class Arguments(NamedTuple):
    """Candidate arguments of a shape, sorted by cost."""

    values: Array  # [argument, row]
    costs: Array
    build: Callable[[int], Expr]
    is_canonical: Array  # true for one of each argument and its reciprocal


def build_monomial_arguments(variables: Sequence[Expr], values: Array, max_count: int) -> Arguments:
    norm = 1
    while norm < _MAX_NORM and len(list_exponent_vectors(len(values), norm)) < max_count / 2:
        norm += 1
    exponents = list_exponent_vectors(len(values), norm)[1 : max_count + 1]
    leading = exponents[np.arange(len(exponents)), (exponents != 0).argmax(axis=1)]
    return Arguments(
        evaluate_monomials(exponents, values),
        np.abs(exponents).sum(axis=1),
        lambda index: write_monomial(variables, exponents[index]),
        leading > 0,
    )


def build_sum_arguments(variables: Sequence[Expr], values: Array) -> Arguments:
    """Return a ± b and 1 - a, alone and then times or over another variable."""
    pairs = [(*pair, sign) for pair in combinations(range(len(values)), 2) for sign in (-1, 1)]
    sums = [call(Op.ADD if s > 0 else Op.SUB, variables[i], variables[j]) for i, j, s in pairs]
    sums += [number(1) - x for x in variables]
    totals = np.array([*(values[i] + s * values[j] for i, j, s in pairs), *(1 - values)])
    scales = np.vstack([np.ones(values.shape[1]), values, 1 / values])

    def build(index: int) -> Expr:
        scale, total = index // len(sums) - 1, sums[index % len(sums)]
        op = Op.MUL if scale < len(values) else Op.DIV
        return total if scale < 0 else call(op, total, variables[scale % len(values)])

    products = (scales[:, None] * totals).reshape(-1, values.shape[1])
    costs = 2 + (np.arange(len(products)) >= len(sums))
    return Arguments(products, costs, build, np.ones(len(products), bool))


def evaluate_shape(formula: Expr, u: Array, in_logs: bool) -> Array:
    if in_logs and formula.op == Op.EXP:
        return evaluate(formula.args[0], {U.name: u})
    values = evaluate(formula, {U.name: u})
    return np.log(np.abs(values)) if in_logs else values


class _Block(NamedTuple):
    values: Array
    costs: Array
    build: Callable[[int], DictionaryAtom]


class AtomDictionary:
    """About `max_count` atoms. `values[atom, row]` holds their logarithms if `in_logs`.

    The first `input_count` of `variables` are inputs, and the rest is the target.
    """

    def __init__(
        self,
        variables: Sequence[Expr],
        values: Array,
        input_count: int,
        shapes: Sequence[UnaryShape],
        max_count: int,
        in_logs: bool,
    ) -> None:
        monomials = build_monomial_arguments(variables, values, max_count // 6)
        sums = build_sum_arguments(variables[:input_count], values[:input_count])
        families = [
            (shape, coefficient, cost, arguments, indices)
            for arguments in (monomials, sums)
            for usable in [_find_moderate_values(arguments.values)]
            for shape in shapes
            for indices in [
                np.flatnonzero(usable & (arguments.is_canonical | (not shape.is_reciprocal)))
            ]
            for coefficient, cost in shape.coefficients.items()
        ]
        costs = np.concatenate([cost + each.costs[rows] for _, _, cost, each, rows in families])
        max_cost = np.searchsorted(np.bincount(costs, minlength=1).cumsum(), max_count) - 1
        blocks = [
            _apply_shape(shape, c, cost, each, rows[each.costs[rows] + cost <= max_cost], in_logs)
            for shape, c, cost, each, rows in families
        ]
        blocks += _iter_variable_powers(variables[:input_count], values[:input_count], in_logs)
        self._blocks, self._starts = (
            blocks,
            np.cumsum([0, *(len(b.costs) for b in blocks)]).tolist(),
        )
        self.values = np.vstack([block.values for block in blocks])
        self.values[~np.isfinite(self.values.sum(axis=1))] = 0
        self.costs = np.concatenate([block.costs for block in blocks])

    def build_atom(self, index: int) -> DictionaryAtom:
        block = bisect_right(self._starts, index) - 1
        return self._blocks[block].build(index - self._starts[block])


def _find_moderate_values(values: Array) -> Array:
    """Return a mask of the arguments of order 1, as dimensionless groups are."""
    sizes = np.abs(values)
    return (sizes.max(axis=1) > 1 / _MAX_ARGUMENT_RANGE) & (sizes.min(axis=1) < _MAX_ARGUMENT_RANGE)


def make_atom(shape: UnaryShape, coefficient: float, argument: Expr) -> DictionaryAtom:
    argument = argument if coefficient == 1 else number(coefficient) * argument
    return DictionaryAtom(shape.apply(argument), shape, argument)


def _apply_shape(
    shape: UnaryShape, scale: float, cost: int, arguments: Arguments, indices: Array, in_logs: bool
) -> _Block:
    return _Block(
        evaluate_shape(shape.formula, scale * arguments.values[indices], in_logs),
        cost + arguments.costs[indices],
        lambda index: make_atom(shape, scale, arguments.build(indices[index])),
    )


def _iter_variable_powers(inputs: Sequence[Expr], values: Array, in_logs: bool) -> Iterator[_Block]:
    """Yield the atoms b^e and (1 + b)^e, where b and e are each an input, or a ratio or product."""
    units = np.eye(len(inputs), dtype=int)
    ratios = [units[i] - units[j] for i, j in permutations(range(len(inputs)), 2)]
    products = [units[i] + units[j] for i, j in combinations(range(len(inputs)), 2)]
    bases = np.array([*units, *ratios[: 20 * (len(inputs) <= 5)]])
    powers = np.array([*units, *-units, *(ratios + products) * (len(inputs) <= 5)])
    for shift, cost in (0, 1), (1, 2):
        logs = np.log(shift + evaluate_monomials(bases, values))
        table = (logs[:, None] * evaluate_monomials(powers, values)).reshape(-1, values.shape[1])
        costs = [cost + np.abs(b).sum() + np.abs(e).sum() for b, e in product(bases, powers)]

        def build(index: int, shift: int = shift) -> DictionaryAtom:
            base = write_monomial(inputs, bases[index // len(powers)])
            exponent = write_monomial(inputs, powers[index % len(powers)])
            return DictionaryAtom(call(Op.POW, number(1) + base if shift else base, exponent))

        yield _Block(table if in_logs else np.exp(table), np.array(costs), build)
