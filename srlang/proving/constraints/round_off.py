"""Tolerances for equations: what is left of a difference once like terms have cancelled.

A tolerance comes from the terms that cancel and applies to their sum alone. It is the same in
any units, and a large term cannot excuse an unlike one.
"""

import math
from collections import defaultdict
from fractions import Fraction
from typing import NamedTuple

from srlang.expr.expression import Expr, Op, number
from srlang.expr.operators import OPERATORS, UnitRule, evaluate, substitute
from srlang.proving.constraints.calculus import TooLargeError
from srlang.proving.constraints.exact_algebra import ExactAlgebra
from srlang.proving.constraints.polynomials import (
    ONE_POLY,
    ZERO_POLY,
    Monomial,
    Polynomial,
    make_constant,
)

EQUALITY_TOLERANCE = 1e-12  # relative to a value that a claim states
ROUND_OFF = 4e-15  # relative to the sum of the absolute values of terms that cancel
_MAX_CONDITION_NUMBER = EQUALITY_TOLERANCE / ROUND_OFF
_INTEGER_POWERS = {Op.SQUARE: 2, Op.CUBE: 3}


class _Reading(NamedTuple):
    value: Polynomial
    magnitude: Polynomial  # by variable monomial, the absolute values that its coefficient sums


class CancellingAlgebra(ExactAlgebra):
    def compute_residual(self, left: Expr, right: Expr, for_proof: bool) -> tuple[Polynomial, bool]:
        """`left - right` without the like terms that cancel to round-off; whether there are any.

        With `for_proof`, they are left out only where a side has too few digits to compare with.
        """
        sides = left.fold(self._read_node), right.fold(self._read_node)
        gap = sides[0].value - sides[1].value
        magnitudes = (sides[0].magnitude + sides[1].magnitude).terms
        groups, residual = self._group_like_terms(gap), ZERO_POLY
        for key, coefficient in groups.items():
            allowed = Fraction(ROUND_OFF) * magnitudes.get(key, 0)
            if self._bound_absolute_value(coefficient)[1] > allowed:
                residual += coefficient * Polynomial([(key, 1)])
        if for_proof and not any(self._admits_round_off(x.value, gap - residual) for x in sides):
            residual = gap
        if any(self._is_negligible(residual, side.value) for side in sides):
            residual = ZERO_POLY
        return residual, residual != gap

    def _admits_round_off(self, side: Polynomial, round_off: Polynomial) -> bool:
        """0 has no digits. Nor has a side near its zeros, so its largest value limits the error."""
        (low, high), (least, most) = self.enclose(side), self.enclose(round_off)
        largest_error = max(-least, most)
        is_small = (
            largest_error <= EQUALITY_TOLERANCE * max(-low, high) and largest_error < math.inf
        )
        return not side or (low <= 0 <= high and is_small)

    def _is_negligible(self, residual: Polynomial, side: Polynomial) -> bool:
        """Whether both are multiples of one term, in a ratio of at most `EQUALITY_TOLERANCE`."""
        errors, terms = self._group_like_terms(residual), self._group_like_terms(side)
        if len(terms) != 1 or errors.keys() != terms.keys():
            return False
        (error,), (term,) = errors.values(), terms.values()
        allowed = Fraction(EQUALITY_TOLERANCE) * self._bound_absolute_value(term)[0]
        return self._bound_absolute_value(error)[1] <= allowed

    def _group_like_terms(self, a: Polynomial) -> dict[Monomial, Polynomial]:
        """The constant coefficient of each product of atoms that depend on a variable."""
        groups: dict[Monomial, Polynomial] = defaultdict(Polynomial)
        for factors, weight in a.terms.items():
            key = tuple(factor for factor in factors if self._exprs[factor[0]].get_names())
            groups[key] += Polynomial([(tuple(f for f in factors if f not in key), weight)])
        return groups

    def _bound_absolute_value(self, coefficient: Polynomial) -> tuple[Fraction, Fraction]:
        if (value := coefficient.rational) is not None:
            return abs(Fraction(value)), abs(Fraction(value))
        low, high = self.enclose(coefficient)
        if not math.isfinite(high - low):
            raise TooLargeError
        return Fraction(max(low, -high, 0.0)), Fraction(max(-low, high))

    def _measure_terms(self, a: Polynomial) -> Polynomial:
        groups = self._group_like_terms(a).items()
        return Polynomial((key, self._bound_absolute_value(x)[0]) for key, x in groups)

    def _multiply_magnitudes(self, a: Polynomial, b: Polynomial) -> Polynomial:
        return self._measure_terms(self.multiply(a, b))

    def _read_node(self, node: Expr, args: list[_Reading]) -> _Reading:
        value = (
            self.apply(node.op, args[0].value, args[-1].value) if args else self.to_polynomial(node)
        )
        if not value:
            return _Reading(ZERO_POLY, ZERO_POLY)  # an exact 0 has no round-off
        if not args:
            return _Reading(value, self._measure_terms(value))
        op, a, b = node.op, args[0], args[-1]
        if op in (Op.ADD, Op.SUB):
            return _Reading(value, a.magnitude + b.magnitude)
        if op == Op.NEG or (op == Op.ABS and value in (a.value, -a.value)):
            return _Reading(value, a.magnitude)
        if op == Op.DIV:
            inverse = self._measure_terms(self.power(b.value, -1))
            return _Reading(value, self._multiply_magnitudes(a.magnitude, inverse))
        exponent = b.value.rational if op == Op.POW else _INTEGER_POWERS.get(op)
        if op == Op.MUL:
            return _Reading(value, self._measure_product(a, b))
        if exponent in (1, 2, 3, 4):
            cofactor = self._measure_terms(self.power(a.value, exponent - 1))
            magnitude = self._multiply_magnitudes(a.magnitude, cofactor).scale(exponent)
            return _Reading(value, magnitude)
        return _Reading(value, self._measure_function(node, args, value))

    def _measure_product(self, a: _Reading, b: _Reading) -> Polynomial:
        """To first order: each factor's magnitude times the other's absolute value."""
        terms = self._multiply_magnitudes(a.magnitude, self._measure_terms(b.value))
        terms += self._multiply_magnitudes(b.magnitude, self._measure_terms(a.value))
        return terms.scale(Fraction(1, 2))

    def _measure_function(self, node: Expr, args: list[_Reading], value: Polynomial) -> Polynomial:
        """A constant such as log(0.1*3 + 0.7) inherits its argument's round-off, within a limit."""
        magnitude, operator = self._measure_terms(value), OPERATORS[node.op]
        if magnitude.rational is None or any(arg.magnitude.rational is None for arg in args):
            return magnitude
        numbers = Expr(node.op, tuple(number(self.enclose(arg.value)[0]) for arg in args))
        inherited = sum(
            make_constant(slope).scale(arg.magnitude.rational or 0).rational or 0
            for partial, arg in zip(operator.partials, args, strict=False)
            if math.isfinite(slope := abs(float(evaluate(substitute(partial, numbers), {}))))
        )
        has_units = operator.units in (UnitRule.SAME, UnitRule.POWER, UnitRule.FIXED_POWER)
        scale = max(magnitude.rational, 0 if has_units else 1)
        return magnitude + ONE_POLY.scale(min(inherited, Fraction(_MAX_CONDITION_NUMBER) * scale))
