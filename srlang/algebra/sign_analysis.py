"""Sign analysis of normal forms over the ranges of their inputs."""

import math
from collections.abc import Mapping

from srlang.algebra.normal_form import GROUP, Base, CallBase, Sum, Symbol, iter_symbols
from srlang.algebra.numbers import Number, get_range, is_integer
from srlang.expr.expression import Op
from srlang.expr.operators import OPERATORS
from srlang.interval.extension import enclose
from srlang.language.statements import Range

_MAX_BOXES = 160


class SignAnalysis:
    """A sign is 1 for never negative, -1 for never positive, and 0 if neither could be shown."""

    def __init__(self, ranges: Mapping[str, Range]) -> None:
        self.ranges = ranges

    def get_sign(self, terms: Sum) -> int:
        signs = {
            math.prod(
                (self.get_power_sign(*factor) for factor in factors),
                start=(number > 0) - (number < 0),
            )
            for number, factors in terms
        }
        if len(signs) == 1 and (len(terms) == 1 or 0 not in signs):
            return signs.pop()
        return self._find_sign_by_bisection(terms)

    def get_power_sign(self, base: Base, exponent: Number) -> int:
        is_odd = isinstance(exponent, float) and is_integer(exponent) and exponent % 2
        return self.get_base_sign(base) if is_odd else 1

    def get_base_sign(self, base: Base) -> int:
        if isinstance(base, Sum):
            return self.get_sign(base)
        if isinstance(base, Symbol):
            return _get_sign(*_enclose_base(base, self.ranges))
        if base.op == GROUP:
            return self.get_sign(base.args[0])
        if OPERATORS[base.op].image[0] >= 0:
            return 1
        return _get_sign(*_enclose_base(base, self.ranges))

    def _find_sign_by_bisection(self, terms: Sum) -> int:
        """Halve the ranges, each in turn, until every box shows the same sign."""
        names = list(dict.fromkeys(symbol.name for symbol in iter_symbols(terms)))
        boxes, found = [({name: self.ranges[name] for name in names}, 0)], set()
        for _ in range(_MAX_BOXES):
            box, depth = boxes.pop(0)
            if sign := _get_sign(*_enclose_base(terms, box)):
                found.add(sign)
            elif names:
                low, high = box[name := names[depth % len(names)]]
                halves = (low, low / 2 + high / 2), (low / 2 + high / 2, high)
                if not math.isfinite(halves[0][1]):
                    return 0
                boxes += [(box | {name: half}, depth + 1) for half in halves]
            if len(found) > 1 or not boxes:
                return found.pop() if len(found) == 1 else 0
        return 0


def _get_sign(low: float, high: float) -> int:
    return 0 if low > high else 1 if low >= 0 else -1 if high <= 0 else 0


def _enclose_operator(op: Op, a: Range, b: Range) -> Range:
    return enclose(int(op), *a, *b)[:2]


def _enclose_base(base: Base, box: Mapping[str, Range]) -> Range:
    if isinstance(base, Symbol):
        return box[base.name][0] - base.origin, box[base.name][1] - base.origin
    if isinstance(base, CallBase):
        args = [_enclose_base(arg, box) for arg in base.args]
        return args[0] if base.op == GROUP else _enclose_operator(base.op, args[0], args[-1])
    total = 0.0, 0.0
    for coefficient, factors in base:
        term = get_range(coefficient)
        for inner, exponent in factors:
            factor = _enclose_base(inner, box)
            factor = (
                factor if exponent == 1 else _enclose_operator(Op.POW, factor, get_range(exponent))
            )
            term = _enclose_operator(Op.MUL, term, factor)
        total = _enclose_operator(Op.ADD, total, term)
    return total
