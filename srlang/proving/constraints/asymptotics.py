"""Asymptotic series of an expression as one variable, t, tends to infinity.

A series is a sum of terms and a bound on the remainder. A term is a *growth*, such as t^a*exp(-t),
times a coefficient that depends on the other variables. A bounded oscillation, such as sin(t),
is treated as an extra variable. An operation that returns has proved its result defined for all
large t, at each point of the box.
"""

import math
from collections import ChainMap
from collections.abc import Collection, Iterable, Mapping
from fractions import Fraction
from functools import cache, reduce
from typing import NamedTuple

from srlang.expr.expression import Expr, Op, call, variable
from srlang.expr.operators import ONE, OPERATORS, A, B
from srlang.interval import enclose
from srlang.language.statements import Range
from srlang.proving.constraints.calculus import differentiate_expr, replace_variables
from srlang.proving.constraints.exact_algebra import OPERATOR_EXPANSIONS, ExactAlgebra
from srlang.proving.constraints.growth_orders import (
    CONSTANT_ORDER,
    LINEAR,
    Growth,
    GrowthAlgebra,
    UndecidedError,
    exponentiate_terms,
    to_growth,
)
from srlang.proving.constraints.polynomials import ONE_POLY, ZERO_POLY, Polynomial, make_constant

T = variable("\0t")
SeriesTerm = tuple[Growth, Polynomial]
Oscillation = tuple[Op, Expr]  # a function, and its argument

_EXP, _EXP_OF_MINUS, _SIGN = call(Op.EXP, A), call(Op.EXP, -A), call(Op.ABS_SLOPE, A)
_EXPANSIONS = OPERATOR_EXPANSIONS | {
    Op.CBRT: _SIGN * call(Op.POW, _SIGN * A, ONE / 3),
    Op.ACOSH: call(Op.LOG, A + call(Op.SQRT, A * A - 1)),
    Op.ATANH: call(Op.LOG, (ONE + A) / (ONE - A)) / 2,
    Op.ASIN: call(Op.ATAN, A / call(Op.SQRT, ONE - A * A)),
}
_LARGE_ARGUMENT_EXPANSIONS = {
    Op.SINH: (_EXP - _EXP_OF_MINUS) / 2,
    Op.COSH: (_EXP + _EXP_OF_MINUS) / 2,
    Op.TANH: (_EXP - _EXP_OF_MINUS) / (_EXP + _EXP_OF_MINUS),
    Op.ASINH: _SIGN * call(Op.LOG, _SIGN * A + call(Op.SQRT, A * A + 1)),
    Op.ATAN: _SIGN * math.pi / 2 - call(Op.ATAN, ONE / A),
}


class UndefinedError(Exception):
    """The expression is undefined at arbitrarily large t, all over the box."""


class Series(NamedTuple):
    terms: tuple[SeriesTerm, ...] = ()  # the largest first
    remainder: Growth | None = None  # the omitted part is at most a constant times this

    @property
    def order(self) -> Growth | None:
        return self.terms[0][0] if self.terms else self.remainder

    @property
    def constant(self) -> Polynomial | None:
        if self.remainder is None and all(growth == CONSTANT_ORDER for growth, _ in self.terms):
            return self.terms[0][1] if self.terms else ZERO_POLY
        return None


def _make_series(coefficient: Polynomial, growth: Growth = CONSTANT_ORDER) -> Series:
    return Series(((growth, coefficient),) if coefficient else ())


class SeriesExpander:
    """Builds series of `length` terms.

    `pinned` restricts t to where oscillations have set values.
    """

    def __init__(
        self,
        box: Mapping[str, Range],
        positive: Collection[str],
        length: int,
        pinned: Mapping[Oscillation, float] | None = None,
    ) -> None:
        self.oscillation_ranges: dict[str, Range] = {}
        self.algebra = ExactAlgebra(ChainMap(self.oscillation_ranges, box), positive)  # type: ignore[arg-type]
        self.oscillations: dict[Oscillation, str] = {}
        self._growths, self._length, self._pinned = (
            GrowthAlgebra(self.algebra),
            length,
            pinned or {},
        )

    def expand(self, expr: Expr) -> Series:
        def combine(node: Expr, args: list[Series]) -> Series:
            if args:
                return self._apply(node.op, args[0], args[-1], node)
            return (
                _make_series(ONE_POLY, LINEAR)
                if node == T
                else _make_series(self.algebra.to_polynomial(node))
            )

        return expr.fold(combine)

    def get_sign(self, a: Series) -> int:
        """Return the sign of `a` for all large t; 0 only if `a` is exactly 0."""
        sign = self.algebra.get_sign(a.terms[0][1]) if a.terms else 0
        if not sign and a.order is not None:
            raise UndecidedError
        return sign

    def is_unbounded(self, a: Series) -> bool:
        return a.order is not None and self._growths.compare(a.order, CONSTANT_ORDER) > 0

    def split(self, a: Series) -> tuple[list[SeriesTerm], Polynomial, Series]:
        """Return the growing terms of `a`, its constant term, and the series that tends to 0."""
        orders = [self._growths.compare(growth, CONSTANT_ORDER) for growth, _ in a.terms]
        if a.remainder is not None and self._growths.compare(a.remainder, CONSTANT_ORDER) >= 0:
            raise UndecidedError
        small = Series(a.terms[len(orders) - orders.count(-1) :], a.remainder)
        return list(a.terms[: orders.count(1)]), dict(a.terms).get(CONSTANT_ORDER, ZERO_POLY), small

    def _apply(self, op: Op, a: Series, b: Series, node: Expr) -> Series:
        """Apply `op` to `a` and `b`. `node` is the subexpression that this step belongs to."""
        if op in (Op.ADD, Op.SUB, Op.NEG):
            b = b if op == Op.ADD else Series(tuple((g, -c) for g, c in b.terms), b.remainder)
            return (
                b
                if op == Op.NEG
                else self._collect_terms([*a.terms, *b.terms], [a.remainder, b.remainder])
            )
        if op == Op.MUL:
            return self._multiply(a, b)
        if (value := self._apply_to_constants(op, a.constant, b.constant)) is not None:
            return _make_series(value)
        if op in _EXPANSIONS or (op in _LARGE_ARGUMENT_EXPANSIONS and self.is_unbounded(a)):
            return self._expand_template((_EXPANSIONS | _LARGE_ARGUMENT_EXPANSIONS)[op], a, b, node)
        match op:
            case Op.DIV:
                return self._multiply(a, self._power(b, make_constant(-1)))
            case Op.POW if b.constant is not None:
                return self._power(a, b.constant)
            case Op.POW if self.get_sign(a) == 0 and self.get_sign(b) > 0:
                return a
            case Op.POW if self.get_sign(a) < 0 and (self._pinned or not self._is_varying(b)):
                raise UndecidedError  # the exponent may be an integer
            case Op.POW:
                return self._exp(self._multiply(b, self._log(a)), node)
            case Op.EXP | Op.LOG:
                return self._exp(a, node) if op == Op.EXP else self._log(a)
            case Op.ABS:
                return (
                    self._multiply(a, _make_series(make_constant(self.get_sign(a))))
                    if a.terms
                    else a
                )
            case Op.SIGN | Op.ABS_SLOPE | Op.STEP if self.get_sign(a):
                return _make_series(make_constant(float(OPERATORS[op].value(self.get_sign(a)))))
            case Op.SIN | Op.COS if self.is_unbounded(a) or a.remainder == CONSTANT_ORDER:
                return self._expand_oscillation((op, node.args[0]), a)
            case Op.ERF if self.is_unbounded(a):
                tail = self._expand_template(call(Op.EXP, -(A * A)), a, a, node)
                return Series(((CONSTANT_ORDER, make_constant(self.get_sign(a))),), tail.order)
        if OPERATORS[op].margin is not None:
            raise UndecidedError
        _, centre, small = self.split(a)
        weights = (
            self.algebra.to_polynomial(form, centre) for form in _get_taylor_terms(op, self._length)
        )
        return self._sum_power_series(weights, small)

    def _apply_to_constants(
        self, op: Op, a: Polynomial | None, b: Polynomial | None
    ) -> Polynomial | None:
        if a is None or b is None:
            return None
        low, high, defined = enclose(int(op), *self.algebra.enclose(a), *self.algebra.enclose(b))
        if low > high:
            raise UndefinedError
        if op == Op.ABS_SLOPE and not self.algebra.get_sign(a):
            raise UndecidedError
        return self.algebra.apply(op, a, b) if defined or op in (Op.SIGN, Op.STEP) else None

    def _is_varying(self, a: Series) -> bool:
        return any(
            growth != CONSTANT_ORDER and self.algebra.get_sign(weight) for growth, weight in a.terms
        )

    def _expand_template(self, template: Expr, a: Series, b: Series, node: Expr) -> Series:
        def combine(part: Expr, args: list[Series]) -> Series:
            if args:
                # A step within a template is keyed by the template's position in the formula.
                return self._apply(
                    part.op, args[0], args[-1], Expr(Op.ADD, (node.args[0], node, part))
                )
            return (
                a
                if part == A
                else b
                if part == B
                else _make_series(self.algebra.to_polynomial(part))
            )

        return template.fold(combine)

    def _collect_terms(
        self, terms: Iterable[SeriesTerm], remainders: Iterable[Growth | None]
    ) -> Series:
        collected: dict[Growth, Polynomial] = {}
        for growth, weight in terms:
            collected[growth] = collected[growth] + weight if growth in collected else weight
        kept = {g: weight for g, weight in collected.items() if not self.algebra.is_zero(weight)}
        bounds = {growth for growth in remainders if growth is not None}
        order = self._growths.sort_descending([*kept, *(g for g in bounds if g not in kept)])
        count = next((i for i, g in enumerate(order) if g in bounds or g not in kept), len(order))
        count = min(count, self._length)
        rest = order[count] if count < len(order) else None
        return Series(tuple((growth, kept[growth]) for growth in order[:count]), rest)

    def _multiply(self, a: Series, b: Series) -> Series:
        product, times = self._growths.multiply, self.algebra.multiply
        terms = [(product(g, h), times(x, y)) for g, x in a.terms for h, y in b.terms]
        pairs = (a.order, b.remainder), (b.order, a.remainder)
        return self._collect_terms(
            terms, [product(g, h) for g, h in pairs if g is not None and h is not None]
        )

    def _sum_power_series(self, weights: Iterable[Polynomial], small: Series) -> Series:
        terms, remainders, power = list[SeriesTerm](), list[Growth | None](), _make_series(ONE_POLY)
        for weight in weights:
            terms += [
                (growth, self.algebra.multiply(weight, coeff)) for growth, coeff in power.terms
            ]
            remainders.append(power.remainder if weight else None)
            power = self._multiply(power, small)
            if power.order is None:
                break
        return self._collect_terms(terms, [*remainders, power.order])

    def _factor_leading(self, a: Series) -> tuple[Growth, Polynomial, Series]:
        """Return (g, c, s) such that `a` = g*c*(1 + s)."""
        growth, weight = a.terms[0]
        inverse = _make_series(
            self.algebra.power(weight, -1), self._growths.power(growth, -ONE_POLY)
        )
        return growth, weight, self._multiply(Series(a.terms[1:], a.remainder), inverse)

    def _power(self, a: Series, exponent: Polynomial) -> Series:
        algebra, n = self.algebra, exponent.rational
        is_integer = n is not None and n.denominator == 1
        if n is not None and is_integer and 0 <= n <= 4:
            return reduce(self._multiply, [a] * int(n), _make_series(ONE_POLY))
        if len(a.terms) == 1 and a.remainder is None and algebra.get_sign(exponent) > 0:
            growth, weight = a.terms[0]
            if algebra.enclose(weight)[0] >= 0:  # as for sqrt(z*t), where z may be 0
                return _make_series(
                    algebra.apply(Op.POW, weight, exponent), self._growths.power(growth, exponent)
                )
        if self.get_sign(a) == 0 or (self.get_sign(a) < 0 and not is_integer):
            raise UndefinedError if n is not None and self.get_sign(a) else UndecidedError
        growth, weight, small = self._factor_leading(a)
        binomials = [ONE_POLY]
        for k in range(self._length):
            binomials.append(
                algebra.multiply(binomials[k], exponent - make_constant(k)).scale(
                    Fraction(1, k + 1)
                )
            )
        lead = _make_series(
            algebra.apply(Op.POW, weight, exponent), self._growths.power(growth, exponent)
        )
        return self._multiply(lead, self._sum_power_series(binomials, small))

    def _log(self, a: Series) -> Series:
        if self.get_sign(a) <= 0:
            raise UndefinedError
        growth, weight, small = self._factor_leading(a)
        weights = [make_constant(Fraction((-1) ** k, k + 1)) for k in range(self._length)]
        tail = self._sum_power_series([self.algebra.apply(Op.LOG, weight, weight), *weights], small)
        logarithms = [(to_growth(basis), coeff) for basis, coeff in growth]
        return self._collect_terms([*logarithms, *tail.terms], [tail.remainder])

    def _exp(self, a: Series, node: Expr) -> Series:
        if a.remainder is not None and self._growths.compare(a.remainder, CONSTANT_ORDER) >= 0:
            if not (a.terms and self.get_sign(a)):
                raise UndecidedError
            # For large t, a series is its first term times a factor in [1/2, 2].
            (growth, weight), share = a.terms[0], self._add_oscillation((Op.EXP, node), (0.5, 2.0))
            return _make_series(
                ONE_POLY, exponentiate_terms([(growth, self.algebra.multiply(weight, share))])
            )
        large, centre, small = self.split(a)
        weights = [make_constant(Fraction(1, math.factorial(k))) for k in range(self._length + 1)]
        lead = _make_series(self.algebra.apply(Op.EXP, centre, centre), exponentiate_terms(large))
        return self._multiply(lead, self._sum_power_series(weights, small))

    def _expand_oscillation(self, oscillation: Oscillation, angle: Series) -> Series:
        if oscillation not in self._pinned:
            return _make_series(self._add_oscillation(oscillation, (-1.0, 1.0)))
        # Each value recurs infinitely often only if the angle tends to infinity.
        if not (self.is_unbounded(angle) and self.get_sign(angle)):
            raise UndecidedError
        return _make_series(make_constant(self._pinned[oscillation]))

    def _add_oscillation(self, oscillation: Oscillation, extent: Range) -> Polynomial:
        name = self.oscillations.setdefault(oscillation, f"\0wave{len(self.oscillations)}")
        self.oscillation_ranges[name] = extent
        return self.algebra.make_variable(name)


@cache
def _get_taylor_terms(op: Op, length: int) -> list[Expr]:
    """Return the Taylor coefficients at A of the analytic function `op`."""
    derivatives = [call(op, T)]
    for _ in range(min(length, 4)):
        derivatives.append(differentiate_expr(derivatives[-1], T.name))
    return [
        replace_variables(form, {T.name: A}) / math.factorial(k)
        for k, form in enumerate(derivatives)
    ]
