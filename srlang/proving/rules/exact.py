"""High-precision evaluation of an identity at one point, to rule out round-off.

Every intermediate value must be 0 or within `decades` orders of magnitude of 1. The precision is
10*decades digits, and a value within 10^(-6*decades) of an integer is rounded to it: sin(pi) is 0.
"""

import math
from contextlib import suppress
from fractions import Fraction
from functools import cache
from typing import Any

lazy from mpmath import MPContext

from srlang.expr.expression import Expr, Op, number
from srlang.expr.operators import OPERATORS
from srlang.language.statements import GuardTest
from srlang.proving.rules.identities import Identity, choose_decades, get_guard_sides

# These give 0 only exactly, never by cancellation.
_MULTIPLICATIVE = (Op.MUL, Op.DIV, Op.RECIP, Op.SQUARE, Op.CUBE, Op.EXP, Op.POW, Op.POWABS, Op.AQ)
_SATURATING = {Op.TANH: 1, Op.SIGMOID: 1, Op.ERF: 2}  # how fast: like exp(-|x|^this)


class _UndefinedValueError(Exception):
    pass


class _OutOfRangeError(Exception):
    pass


def satisfies_test(test: GuardTest, value: Any) -> Any:
    """Return whether `value` (for a comparison, left - right) satisfies `test`, elementwise."""
    match test:
        case GuardTest.GREATER:
            return value > 0
        case GuardTest.AT_LEAST:
            return value >= 0
        case GuardTest.UNEQUAL:
            return abs(value) > 0
        case GuardTest.INTEGER:
            return value % 1 == 0
        case GuardTest.EVEN:
            return value % 2 == 0
    return abs(value) >= 0  # any real number may be a constant


def confirm_failure(
    identity: Identity, point: dict[str, float], tolerance: float
) -> tuple[float, float] | None:
    """Return (left, right) if `identity` fails at `point`; right is NaN if it is undefined."""
    arithmetic = _get_arithmetic(identity.decades, identity.literal)
    values = {name: arithmetic.recover_real(value) for name, value in point.items()}
    try:
        for guard in identity.guards:
            first, *others = get_guard_sides(guard)
            tested = first - others[0] if others else first
            if not satisfies_test(guard.test, arithmetic.evaluate(tested, values)):
                return None
        left = arithmetic.evaluate(identity.left, values)
        try:
            right = arithmetic.evaluate(identity.right, values)
        except _UndefinedValueError:
            return float(left), math.nan
    except _UndefinedValueError, _OutOfRangeError:
        return None
    differs = abs(left - right) > max(tolerance, 1e-15 * abs(left))
    return (float(left), float(right)) if differs else None


def round_constants(expr: Expr) -> Expr:
    """Replace each maximal constant subtree of `expr` by the float nearest to its value."""
    arithmetic = _get_arithmetic(choose_decades([expr]), True)

    def combine(node: Expr, args: list[tuple[Expr, Any]]) -> tuple[Expr, Any]:
        if not args:
            return node, arithmetic.recover_real(node.value) if node.op == Op.NUMBER else None
        forms, values = zip(*args, strict=True)
        with suppress(_UndefinedValueError, _OutOfRangeError):
            if None not in values:
                value = arithmetic.apply(node.op, list(values))
                if value == 0 or 1e-300 < abs(value) < 1e300:
                    return number(float(value)), value
        return Expr(node.op, forms), None

    return expr.fold(combine)[0]


class _PreciseArithmetic:
    def __init__(self, decades: int, literal: bool) -> None:
        self.context = context = MPContext()
        context.dps = 10 * decades
        # Add the SymPy names that the operator table uses and mpmath lacks.
        context.Abs, context.Min, context.Max = abs, min, max
        context.Heaviside = lambda a, _: context.mpf(a >= 0)
        self.decades, self.literal = decades, literal
        self.largest = context.mpf(10) ** decades
        self.smallest = 1 / self.largest
        self.tolerance = self.smallest**6

    def recover_real(self, value: float) -> Any:
        """Return the real number that `value` approximates: 1/3, pi/2, sqrt(2), or its decimal."""
        context = self.context
        if abs(value) == math.pi or (1e-3 < abs(value) < 1e4 and not self.literal):
            for unit, power in ((context.one, 1), (context.pi, 1), (context.one, 2)):
                ratio = Fraction(abs(value / float(unit)) ** power).limit_denominator(1000)
                if abs(float(ratio) ** (1 / power) * float(unit) / abs(value) - 1) < 4e-16:
                    magnitude = context.root(
                        context.mpf(ratio.numerator) / ratio.denominator, power
                    )
                    return magnitude * unit * (1 if value > 0 else -1)
        return context.mpf(repr(value))

    def evaluate(self, expr: Expr, values: dict[str, Any]) -> Any:
        def combine(node: Expr, args: list[Any]) -> Any:
            if args:
                return self.apply(node.op, args)
            if not math.isfinite(node.value):
                raise _UndefinedValueError
            return values[node.name] if node.op == Op.VARIABLE else self.recover_real(node.value)

        return expr.fold(combine)

    def apply(self, op: Op, args: list[Any]) -> Any:
        context = self.context
        if op in _SATURATING and abs(args[0]) ** _SATURATING[op] > self.decades:
            raise _OutOfRangeError  # it would be indistinguishable from its limit
        try:
            value = OPERATORS[op].sympy(context, *args)
        except ZeroDivisionError:
            raise _UndefinedValueError from None
        if not isinstance(value, context.mpf) or not context.isfinite(value):
            raise _UndefinedValueError
        if abs(value) > self.largest:
            raise (
                _UndefinedValueError
                if op == Op.TAN and abs(value) * self.tolerance > 1
                else _OutOfRangeError
            )
        nearest = context.nint(value)
        if abs(value - nearest) < self.tolerance and (nearest or op not in _MULTIPLICATIVE):
            return nearest
        if 0 < abs(value) < self.smallest:
            raise _OutOfRangeError
        return value


@cache
def _get_arithmetic(decades: int, literal: bool) -> _PreciseArithmetic:
    return _PreciseArithmetic(decades, literal)
