"""`square`, `cube` and `recip`, which save a search one node but are not Python."""

from collections.abc import Collection

from srlang.expr.expression import Expr, Op, call, number

POWER_ALIASES = frozenset({Op.SQUARE, Op.CUBE, Op.RECIP})


def expand_alias(op: Op, argument: Expr) -> Expr:
    """Return the alias `op` of `argument` as a power or a quotient."""
    if op == Op.RECIP:
        return number(1) / argument
    return call(Op.POW, argument, 2 if op == Op.SQUARE else 3)


def expand_aliases(expr: Expr, aliases: Collection[Op]) -> Expr:
    """Return `expr` with each operator in `aliases` written as a power or a quotient."""

    def combine(node: Expr, args: list[Expr]) -> Expr:
        if node.op in aliases:
            return expand_alias(node.op, args[0])
        return Expr(node.op, tuple(args)) if args else node

    return expr.fold(combine) if any(node.op in aliases for node in expr.iter_nodes()) else expr
