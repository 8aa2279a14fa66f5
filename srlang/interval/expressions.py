"""Interval evaluation of an expression tree, from Python."""

from collections.abc import Callable

from srlang.expr.expression import Expr
from srlang.interval.arithmetic import Enclosure, Interval
from srlang.interval.extension import enclose
from srlang.interval.subnormals import with_subnormals


@with_subnormals
def enclose_expr(expr: Expr, leaf: Callable[[Expr], Interval]) -> Enclosure:
    """Return (lo, hi, defined) for `expr`, given a function from each leaf to its interval."""

    def combine(node: Expr, args: list[Enclosure]) -> Enclosure:
        if not args:
            return *leaf(node), True
        lo, hi, defined = enclose(int(node.op), *args[0][:2], *args[-1][:2])
        return lo, hi, defined and all(arg[2] for arg in args)

    return expr.fold(combine)
