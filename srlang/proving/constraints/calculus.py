"""Substitution into expressions, and symbolic differentiation."""

from collections.abc import Mapping

import numpy as np

from srlang.expr.expression import Expr, Op, call, number, variable
from srlang.expr.operators import ONE, OPERATORS, ZERO, substitute
from srlang.language.claim_kinds import find_model_leaves, get_derivative_variables

MAX_TAPE_LENGTH = np.iinfo(np.int16).max


class TooLargeError(Exception):
    """An expression exceeds the prover's size limits."""


def check_size(expr: Expr) -> Expr:
    if expr.size > MAX_TAPE_LENGTH:
        raise TooLargeError
    return expr


def replace_variables(expr: Expr, values: Mapping[str, Expr]) -> Expr:
    """Return `expr` with the variables in `values` replaced by their expressions."""
    if not values:
        return expr
    return check_size(
        expr.map_leaves(lambda x: values.get(x.name, x) if x.op == Op.VARIABLE else x)
    )


def substitute_point(expr: Expr, point: Mapping[str, float]) -> Expr:
    return replace_variables(expr, {name: number(value) for name, value in point.items()})


def substitute_model(expr: Expr, model: Expr) -> Expr:
    """Return `expr` with `model` and its derivatives substituted for f."""
    parts = {}
    for leaf in find_model_leaves(expr):
        parts[leaf] = model
        for name in get_derivative_variables(leaf):
            parts[leaf] = differentiate_expr(parts[leaf], name)
    return check_size(expr.map_leaves(lambda leaf: parts[leaf] if leaf.op == Op.HOLE else leaf))


def differentiate_expr(expr: Expr, name: str) -> Expr:
    """Return d expr / d name, as a formula that is undefined at each kink and jump."""
    leaf = variable(name)

    def combine(node: Expr, inner: list[Expr | None]) -> Expr | None:
        if not node.args:
            return ONE if node == leaf else None
        terms = [_multiply(_get_partial(node, side), by) for side, by in enumerate(inner) if by]
        return terms[0] + terms[1] if len(terms) == 2 else terms[0] if terms else None

    return check_size(expr.fold(combine) or ZERO)


def _get_partial(node: Expr, side: int) -> Expr:
    partial = OPERATORS[node.op].partials[side]
    if partial == ZERO:
        return ZERO * call(Op.ABS_SLOPE, node.args[0])
    return substitute(partial, node)


def _multiply(a: Expr, b: Expr) -> Expr:
    return a if b is ONE else b if a is ONE else a * b
