"""Bounds far out on an unbounded range, where plain intervals see only inf/inf.

Beyond a cut, each value is kept as x^power * exp(rate*x) times an interval. So x/(1 + exp(x)) is
seen to be small there, a sum has the sign of its dominant term, and the compiled prover is left
with a finite box.
"""

import math
from bisect import bisect_left
from collections.abc import Mapping
from fractions import Fraction
from functools import cache
from typing import NamedTuple

from srlang.expr.expression import Expr, Op, variable
from srlang.expr.operators import OPERATORS, A, UnitRule
from srlang.interval import enclose
from srlang.language.statements import Range
from srlang.proving.constraints.calculus import TooLargeError, differentiate_expr, replace_variables
from srlang.proving.constraints.endpoints import enclose_on
from srlang.proving.constraints.exact_algebra import collect_like_terms

_CUTS = [4.0**exponent for exponent in range(-60, 61)]  # times the range's finite end, or 1
_MAX_START = 1e200
_ZERO, _MAX_VALUE = Fraction(0), Fraction(1e308)
_NO_RATE = 0.0, 0.0


class _ScaledInterval(NamedTuple):
    rate: Range  # at each point, some real number in this range
    power: Fraction
    factor: Range


def trim_tails(
    expr: Expr, bounds: Range, box: Mapping[str, Range], strict: bool, by: tuple[str, ...] = ()
) -> dict[str, Range] | None:
    """A finite box, outside which `expr` is within the bounds wherever it is defined.

    With `by`, that derivative of `expr` is. `expr` is then smooth on the tails, which overlap the
    box, so that a shape that holds on each part holds on the whole.
    """
    finite, subject = dict(box), expr
    try:
        for name in by:
            subject = differentiate_expr(subject, name)
    except TooLargeError:
        return None
    margins = [subject - bounds[0]] if bounds[0] > -math.inf else []
    margins += [-subject + bounds[1]] if bounds[1] < math.inf else []
    for name in expr.get_names():
        for side, end in (-1, 0), (1, 1):
            if math.isfinite(box[name][end]):
                continue
            mirror = {name: -variable(name)} if side < 0 else {}
            goals = [replace_variables(margin, mirror) for margin in margins]
            smooth = replace_variables(expr, mirror) if by else None
            start = side * box[name][1 - end]
            if (cut := _find_cut(goals, strict, smooth, name, start, box)) is None:
                return None
            low, high = finite[name]
            finite[name] = (low, 2 * cut) if end else (-2 * cut, high)
    return finite if finite != box else None


def _find_cut(
    goals: list[Expr],
    strict: bool,
    smooth: Expr | None,
    name: str,
    start: float,
    box: Mapping[str, Range],
) -> float | None:
    """A cut, not below `start`, beyond which all `goals` hold and `smooth` has no kink.

    A goal holds where it is at least 0, or above 0 if `strict`.
    The cut is the least of `_CUTS`, since the dominant term may underflow on a larger finite box.
    """
    if start > _MAX_START:
        return None
    cuts = [start * ratio for ratio in _CUTS if ratio >= 1] if start > 0 else _CUTS
    collect_terms = cache(lambda goal: collect_like_terms(goal, {**box, name: (cuts[0], math.inf)}))

    def is_far_enough(cut: float) -> bool:
        tail = _Tail(name, cut, box)
        return (smooth is None or tail.is_smooth(smooth)) and all(
            tail.is_positive(goal, strict) or tail.is_positive(collect_terms(goal), strict)
            for goal in goals
        )

    if not is_far_enough(cuts[-1]):
        return None
    return cuts[bisect_left(cuts, True, hi=len(cuts) - 1, key=is_far_enough)]


def _apply_op(op: Op, a: Range, b: Range) -> Range:
    low, high, _ = enclose(int(op), *a, *b)
    return (low, high) if low <= high else (-math.inf, math.inf)


def _enclose_fraction(value: Fraction) -> Range:
    near = float(max(min(value, _MAX_VALUE), -_MAX_VALUE))
    if near == value:
        return near, near
    return (
        (-math.inf, math.inf)
        if abs(near) == _MAX_VALUE
        else (math.nextafter(near, -math.inf), math.nextafter(near, math.inf))
    )


class _Tail:
    """The variable `name` from `cut`, which is above 0, to infinity."""

    def __init__(self, name: str, cut: float, box: Mapping[str, Range]) -> None:
        self._name, self._cut, self._box = name, cut, box

    def is_positive(self, expr: Expr, strict: bool) -> bool:
        low = expr.fold(self._enclose_node).factor[0]
        return low > 0 or (low == 0 and not strict)

    def is_smooth(self, expr: Expr) -> bool:
        """Whether no step of an expression that is defined has a kink or a jump."""
        for node in expr.iter_nodes():
            operator = OPERATORS[node.op] if node.args else None
            if operator is None or not (operator.kinks or operator.jumps):
                continue
            exponent = node.args[-1]
            if node.op == Op.POW and exponent.op == Op.NUMBER and exponent.value.is_integer():
                continue
            low, high = node.args[0].fold(self._enclose_node).factor
            if operator.margin != A or low <= 0 <= high:
                return False
        return True

    def _to_interval(
        self, a: _ScaledInterval, rate: Range = _NO_RATE, power: Fraction = _ZERO
    ) -> Range:
        """Enclose the values of `a` divided by x^power * exp(rate*x)."""
        rate, power, cut = _apply_op(Op.SUB, a.rate, rate), a.power - power, (self._cut, self._cut)
        if rate == _NO_RATE and not power:
            return a.factor
        exponent, growth = _enclose_fraction(power), _apply_op(Op.MUL, rate, cut)
        logarithm = _apply_op(
            Op.ADD, _apply_op(Op.MUL, exponent, _apply_op(Op.LOG, cut, cut)), growth
        )
        low, high = _apply_op(Op.EXP, logarithm, logarithm)
        least_slope, most_slope = _apply_op(Op.ADD, exponent, growth)
        low = low if rate[0] >= 0 <= least_slope else 0.0
        return _apply_op(Op.MUL, a.factor, (low, high if rate[1] <= 0 >= most_slope else math.inf))

    def _combine_terms(self, op: Op, a: _ScaledInterval, b: _ScaledInterval) -> _ScaledInterval:
        """A sum, a minimum or the like, relative to the scale of its dominant term."""
        lead = max(a, b, key=lambda x: (x.factor != (0, 0), x.rate[1], x.rate[0], x.power))
        factors = (x.factor if x is lead else self._to_interval(x, *lead[:2]) for x in (a, b))
        factor = _apply_op(op, *factors)
        fixed_rate = lead.rate[1] if lead.rate[1] <= 0 else lead.rate[0]
        if math.isfinite(factor[1] - factor[0]) or math.isinf(fixed_rate):
            return _ScaledInterval(lead.rate, lead.power, factor)
        # The ranges of the rates overlap, so the terms are compared with one end of them.
        scale = (fixed_rate, fixed_rate), lead.power
        return _ScaledInterval(
            *scale, _apply_op(op, self._to_interval(a, *scale), self._to_interval(b, *scale))
        )

    def _exponentiate(self, a: _ScaledInterval) -> _ScaledInterval:
        values, rate = self._to_interval(a), self._to_interval(a, power=Fraction(1))
        if math.isfinite(values[1] - values[0]) or rate[0] <= 0 <= rate[1]:
            return _ScaledInterval(_NO_RATE, _ZERO, _apply_op(Op.EXP, values, values))
        return _ScaledInterval(rate, _ZERO, (1.0, 1.0))

    def _enclose_node(self, node: Expr, args: list[_ScaledInterval]) -> _ScaledInterval:
        if not args:
            if node.op == Op.VARIABLE and node.name == self._name:
                return _ScaledInterval(_NO_RATE, Fraction(1), (1.0, 1.0))
            return _ScaledInterval(_NO_RATE, _ZERO, enclose_on(node, self._box)[:2])
        op, operator, a, b = node.op, OPERATORS[node.op], args[0], args[-1]
        if operator.units == UnitRule.SAME:
            return self._combine_terms(op, a, b)
        if op in (Op.MUL, Op.DIV):
            rate = _apply_op(Op.ADD if op == Op.MUL else Op.SUB, a.rate, b.rate)
            power = a.power + b.power if op == Op.MUL else a.power - b.power
            return _ScaledInterval(rate, power, _apply_op(op, a.factor, b.factor))
        is_power = operator.units == UnitRule.POWER
        is_fixed = is_power and b[:2] == (_NO_RATE, _ZERO) and b.factor[0] == b.factor[1]
        if operator.units == UnitRule.FIXED_POWER or (is_fixed and math.isfinite(b.factor[0])):
            exponent = Fraction(b.factor[0]) if is_fixed else operator.power
            rate = _apply_op(Op.MUL, a.rate, _enclose_fraction(exponent))
            return _ScaledInterval(rate, a.power * exponent, _apply_op(op, a.factor, b.factor))
        if op == Op.EXP:
            return self._exponentiate(a)
        base = self._to_interval(a)
        if is_power and base[0] > 0 and base[1] < math.inf:
            factor = _apply_op(Op.MUL, b.factor, _apply_op(Op.LOG, base, base))
            return self._exponentiate(b._replace(factor=factor))
        return _ScaledInterval(_NO_RATE, _ZERO, _apply_op(op, base, self._to_interval(b)))
