"""Removing the offsets of temperature scales from a formula where they cancel."""

from srlang.expr.expression import Expr, Op
from srlang.proving.structure import is_offset


def cancel_offsets(expr: Expr) -> Expr:
    """Rewrite each sum whose offsets add up to 0, such as (a + 273.15) - (b + 273.15) to a - b."""

    def combine(node: Expr, args: list[Expr]) -> Expr:
        node = Expr(node.op, tuple(args)) if args else node
        remainder, total = _split_offsets(node)
        return remainder if remainder is not None and abs(total) < 1e-9 else node

    return expr.fold(combine)


def _split_offsets(node: Expr) -> tuple[Expr | None, float]:
    """Return the sum `node` without its offsets, or None if nothing remains, and their total."""
    if node.op not in (Op.ADD, Op.SUB):
        return (None, node.value) if is_offset(node) else (node, 0.0)
    (left, left_total), (right, right_total) = map(_split_offsets, node.args)
    total = left_total + (right_total if node.op == Op.ADD else -right_total)
    if right is None:
        return left, total
    if left is None:
        return right if node.op == Op.ADD else -right, total
    return Expr(node.op, (left, right)), total
