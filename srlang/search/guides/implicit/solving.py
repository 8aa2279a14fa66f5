"""Solving a relation for the target, with the branch and the signs that the rows show."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from fractions import Fraction
from functools import reduce
from itertools import product
from operator import mul

import numpy as np

from srlang.algebra import normal_form
from srlang.algebra.arranging import Arranger
from srlang.algebra.compact import write_sum
from srlang.algebra.normal_form import (
    Sum,
    Symbol,
    Term,
    distribute_power,
    expand_product,
    scale_sum,
)
from srlang.algebra.numbers import get_first
from srlang.algebra.reading import Normalizer
from srlang.algebra.sign_analysis import SignAnalysis
from srlang.compiled import Array
from srlang.expr.expression import Expr, Op, call, number, parameter, variable
from srlang.search.guides.implicit.table import (
    MAX_ERROR,
    TARGET,
    RelationTable,
    has_target,
    substitute,
)

KNOWN = variable("\0known")  # in a relation, it stands for a formula of the inputs
_MAX_DENOMINATOR, _FACTORING_TOLERANCE = 4, 1e-9


def round_ratio(value: float, tolerance: float = MAX_ERROR) -> float:
    """Return the nearest fraction with a small denominator if it is close, and else `value`."""
    simple = float(Fraction(value).limit_denominator(_MAX_DENOMINATOR))
    return simple if abs(simple - value) < tolerance else value


def _raise_to(base: Expr, exponent: float) -> Expr:
    if exponent == 1:
        return base
    if base.op == Op.EXP:
        return call(Op.EXP, number(exponent) * base.args[0])
    if base.op == Op.POW and base.args[1].get_names():
        return call(Op.POW, base.args[0], number(exponent) * base.args[1])
    return call(Op.POW, base, exponent)


class RelationSolver:
    def __init__(self, table: RelationTable, operators: Collection[Op]) -> None:
        self.table, self._operators = table, frozenset(operators)
        ranges = {name: (x.min(), x.max()) for name, x in table.columns.items()}
        signs = SignAnalysis(ranges | {KNOWN.name: (-math.inf, math.inf)})
        self._normalizer = Normalizer(signs, self._operators)

    def write_product(self, powers: Sequence[tuple[Expr, float]], expected: Array) -> Expr | None:
        """Return a multiple of the product of `powers` that has the values `expected`, or None.

        The exponents are those of magnitudes, so the bases may need a common root or a minus sign.
        """
        powers = [(base, exponent) for base, exponent in powers if exponent]
        for root, max_inside in (1, 0), (2, 0), (3, 0), (4, 0), (2, 1):
            inside = [(b, e * root) for b, e in powers if e % 1 or max_inside] if root > 1 else []
            outside = [(b, e) for b, e in powers if b not in dict(inside)]
            factors = [self._raise_magnitude(*power) for power in outside]
            if inside:
                radicand = reduce(
                    mul, (self._raise_magnitude(b, round_ratio(e)) for b, e in inside)
                )
                factors.append(self._raise_magnitude(radicand, 1 / root))
            formula = reduce(mul, factors, number(1))
            scale = float(np.median(expected / (values := self.table.evaluate(formula))))
            if self.table.is_match(scale * values, expected):
                return number(scale) * formula
        return None

    def _raise_magnitude(self, base: Expr, exponent: float) -> Expr:
        is_negative = exponent % 1 and self.table.evaluate(base).max() < 0
        return _raise_to(number(-1) * base if is_negative else base, exponent)

    def solve(self, relation: Expr, known: Expr = KNOWN) -> Expr | None:
        """Solve `relation` = 0, which is linear or quadratic in a power of the target."""
        with suppress(ArithmeticError, ValueError, IndexError):
            for root, degree in self._iter_roots(relation):
                if has_target(root := substitute(root, KNOWN, known)):
                    return None
                if formula := self.write_product([(root, 1 / degree)], self.table.y):
                    return self.simplify(formula)
        return None

    def _iter_roots(self, relation: Expr) -> Iterator[tuple[Expr, float]]:
        """Yield each solution for a power of the target, with that power's exponent."""
        by_power, target = defaultdict[float, list[Term]](list), Symbol(TARGET.name)
        for coefficient, factors in _expand(self._normalizer.read(relation, {}, {})):
            rest = tuple(factor for factor in factors if factor[0] != target)
            by_power[get_first(dict(factors).get(target, 0.0))].append(Term(coefficient, rest))
        powers = sorted(by_power)
        c, b, *higher = (normal_form.add(by_power[power]) for power in powers)
        degree = powers[1] - powers[0]
        if not higher:
            yield self._write(scale_sum(c, -1.0)) / self._write(b), degree
        elif len(higher) == 1 and powers[2] - powers[1] == degree:
            half = scale_sum(b, -0.5)
            squares = expand_product(half, half), expand_product(scale_sum(c, -1.0), higher[0])
            discriminant = normal_form.add(*squares)
            # A factor that leaves the root keeps its sign, so the branch may differ between rows.
            roots = [
                self._write(outside)
                * call(
                    Op.SQRT,
                    self._write(expand_product(discriminant, distribute_power(outside, -2.0))),
                )
                for outside in (_find_square_factor(discriminant), normal_form.ONE)
            ]
            for root, op in product(roots, (Op.ADD, Op.SUB)):
                yield call(op, self._write(half), root) / self._write(higher[0]), degree

    def _write(self, terms: Sum) -> Expr:
        return write_sum(terms, self._operators)

    def simplify(self, formula: Expr) -> Expr:
        """Return `formula` in few nodes, with parameters for the numbers that are not simple."""
        formula = formula.map_leaves(_round_number)
        forms = [formula]
        with suppress(ArithmeticError, ValueError, IndexError):
            forms.insert(0, self._write(terms := self._normalizer.read(formula, {}, {})))
            arranger = Arranger(self._normalizer, True, _FACTORING_TOLERANCE)
            forms.insert(0, self._write(arranger.arrange(terms)))
        valid = [f for f in forms if self.table.is_match(self.table.evaluate(f), self.table.y)]
        return min(valid or [formula], key=lambda form: form.size).map_leaves(_free_number)


def _find_square_factor(terms: Sum) -> Sum:
    """Return the largest monomial whose square divides each of `terms`."""
    exponents = [dict(term.factors) for term in terms]
    lowest = {
        base: min(get_first(each.get(base, 0.0)) for each in exponents) for base in exponents[0]
    }
    return normal_form.make_product(
        1.0, [(b, power // 2) for b, power in lowest.items() if power > 0]
    )


def _expand(terms: Sum) -> Sum:
    """Return `terms` with all positive integer powers of sums multiplied out, at any length."""
    parts = []
    for coefficient, factors in terms:
        part = Sum(
            [Term(coefficient, tuple(f for f in factors if not normal_form.is_expandable(*f)))]
        )
        for base, exponent in factors:
            if isinstance(base, Sum) and normal_form.is_expandable(base, exponent):
                part = reduce(expand_product, [_expand(base)] * int(get_first(exponent)), part)
        parts.append(part)
    return normal_form.add(*parts)


def _round_number(leaf: Expr) -> Expr:
    return (
        number(round_ratio(leaf.value, 1e-10 * abs(leaf.value))) if leaf.op == Op.NUMBER else leaf
    )


def _free_number(leaf: Expr) -> Expr:
    is_simple = abs(leaf.value) <= 16 and (12 * leaf.value).is_integer()
    return parameter(leaf.value) if leaf.op == Op.NUMBER and not is_simple else leaf
