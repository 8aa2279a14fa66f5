"""Normalization of signs and operand order for display, without algebraic rewriting."""

from collections.abc import Collection
from functools import partial, reduce

from srlang.expr.expression import Expr, Op, call, number

_SignedExpr = tuple[Expr, Expr | None]  # a tree and, if it starts with a minus sign, its negation


def normalize_signs(expr: Expr, commutative: Collection[Op] = ()) -> Expr:
    """Rewrite `a + -2*b` as `a - 2*b`, preserving values exactly and not increasing size.

    Numbers move first in products and last in sums, if those operators are in `commutative`.
    """

    def reorder(node: Expr, args: list[Expr]) -> Expr:
        if node.op not in (Op.ADD, Op.MUL) or node.op not in commutative:
            return Expr(node.op, tuple(args)) if args else node
        operands = [operand for arg in args for operand in _flatten_operands(arg, node.op)]
        operands.sort(key=lambda each: (each.op in (Op.NUMBER, Op.PARAM)) == (node.op == Op.ADD))
        return reduce(partial(call, node.op), operands)

    return (expr.fold(reorder) if commutative else expr).fold(_normalize_node)[0]


def _flatten_operands(chain: Expr, op: Op) -> list[Expr]:
    """Return the operands of a left-associated `chain` of `op`."""
    operands = []
    while chain.op == op:
        chain, last = chain.args
        operands.append(last)
    return [chain, *reversed(operands)]


def _normalize_node(node: Expr, args: list[_SignedExpr]) -> _SignedExpr:
    if not args:
        is_negative = node.op == Op.NUMBER and node.value < 0 and not node.name
        return node, number(-node.value) if is_negative else None
    (first, first_negated), (last, last_negated) = args[0], args[-1]
    if node.op == Op.NEG:
        if first.op == Op.NUMBER and first.value > 0 and not first.name:
            return number(-first.value), first
        return (-first, first) if first_negated is None else (first_negated, None)
    if node.op == Op.MUL and first == number(-1):
        return (-last, last) if last_negated is None else (last_negated, None)
    if node.op in (Op.ADD, Op.SUB) and last_negated is not None:
        return (first - last_negated if node.op == Op.ADD else first + last_negated), None
    if node.op in (Op.MUL, Op.DIV) and first_negated is not None and last_negated is not None:
        return Expr(node.op, (first_negated, last_negated)), None
    is_same = first is node.args[0] and last is node.args[-1]
    same = node if is_same else Expr(node.op, tuple(arg for arg, _ in args))
    if node.op in (Op.MUL, Op.DIV) and first_negated is not None:
        return same, Expr(node.op, (first_negated, last))
    return same, first_negated + last if node.op == Op.SUB and first_negated is not None else None
