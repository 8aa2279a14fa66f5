"""Bulk formula printing: ten times as fast as `to_text`, and equal to it except for `+ -`.

The text around an operator's arguments depends only on the *kind* of each argument, so it is
computed once for each combination of kinds and cached.
"""

from collections.abc import Collection
from functools import cache
from typing import NamedTuple

import numpy as np

from srlang.compiled import Array
from srlang.data import Data
from srlang.expr.expression import Expr, Op
from srlang.expr.power_aliases import expand_alias
from srlang.expr.printing import (
    Fragment,
    Precedence,
    format_number,
    format_operator,
    quote_name,
    to_text,
)
from srlang.problem.space import name_parameters
from srlang.search.formula_list import FormulaList

_ARGUMENT = "\0"


class _OperandKind(NamedTuple):
    binding: Precedence
    signed: bool  # its text starts with a minus sign
    is_number: bool = False


_NAME, _NUMBER, _NEGATIVE_NUMBER = range(3)
_KINDS = [
    _OperandKind(Precedence.ATOM, False),
    _OperandKind(Precedence.ATOM, False, True),
    _OperandKind(Precedence.SIGNED, True, True),
    *(_OperandKind(binding, signed) for binding in Precedence for signed in (False, True)),
]


@cache
def _get_layout(op: int, is_expanded: bool, *kinds: int) -> tuple[str, str, str, int]:
    """Return the text before, between and after op's arguments, and the result's kind."""
    args = [_KINDS[kind] for kind in kinds]
    node = Expr(Op(op), tuple(Expr(Op.NUMBER if arg.is_number else Op.VARIABLE) for arg in args))
    fragments = [Fragment("-" * a.signed + _ARGUMENT, a.binding) for a in args]
    if is_expanded:
        argument, node = node.args[0], expand_alias(node.op, node.args[0])
        fragments = [fragments[0] if x is argument else Fragment(to_text(x)) for x in node.args]
    whole = format_operator(node, fragments)
    parts = whole.text.split(_ARGUMENT)
    for position, arg in enumerate(args):
        parts[position] = parts[position].removesuffix("-" * arg.signed)
    kind = _KINDS.index(_OperandKind(whole.precedence, whole.text.startswith("-")))
    return parts[0], "".join(parts[1:-1]), parts[-1], kind


def format_formulas(
    formulas: FormulaList, first: int, end: int, data: Data, aliases: Collection[Op] = ()
) -> list[str]:
    """Return the texts of formulas first to end. Unfitted and per-view parameters are named.

    The operators in `aliases` are written as powers and quotients.
    """
    entries = formulas.entries[first:end]
    start = entries["first_token"][0]
    tokens = formulas.tokens[start : start + entries["length"].sum()]
    widest = formulas.copy_tape(first + int(entries["parameters"].argmax()))
    names = name_parameters(widest, data.features).get_names(Op.SHARED)
    leaves, codes = _format_leaves(tokens, entries, data, names)

    # One pass over all tokens leaves each formula's text on the stack.
    next_leaf, unary, binary = iter(leaves).__next__, Op.NEG.value, Op.ADD.value
    texts: list[str] = []
    kinds: list[int] = []
    for code in codes:
        if code < unary:
            texts.append(next_leaf())
            kinds.append(code)
        elif code < binary:
            before, _, after, kinds[-1] = _get_layout(code, code in aliases, kinds[-1])
            texts[-1] = f"{before}{texts[-1]}{after}"
        else:
            right, right_kind = texts.pop(), kinds.pop()
            before, between, after, kinds[-1] = _get_layout(code, False, kinds[-1], right_kind)
            if between == " + " and right[0] == "-":
                between, right = " - ", right[1:]
            texts[-1] = f"{before}{texts[-1]}{between}{right}{after}"
    return texts


def _format_leaves(
    tokens: Array, entries: Array, data: Data, parameter_names: list[str]
) -> tuple[list[str], list[int]]:
    """Return each leaf's text, and each token's operator or, for a leaf, its kind."""
    codes = tokens["op"].copy()
    positions = np.flatnonzero(codes < Op.NEG)
    ops, symbols, values = (tokens[field][positions] for field in ("op", "symbol", "value"))
    is_variable, is_parameter = ops == Op.VARIABLE, (ops == Op.PARAM) | (ops == Op.SHARED)
    is_named = is_parameter & (bool(data.view_names) | ~np.isfinite(values))
    is_number = ~is_variable & ~is_named

    texts = np.empty(len(positions), object)
    texts[is_variable] = np.array([*map(quote_name, data.features)], object)[symbols[is_variable]]
    texts[is_number] = [*map(format_number, values[is_number].tolist())]
    if is_named.any():
        ordinals = _number_parameters(tokens, positions[is_parameter], entries)
        texts[is_named] = np.array(parameter_names, object)[ordinals[is_named[is_parameter]]]
    is_negative = np.signbit(values) & ~np.isnan(values)
    codes[positions] = np.select([~is_number, is_negative], [_NAME, _NEGATIVE_NUMBER], _NUMBER)
    return texts.tolist(), codes.tolist()


def _number_parameters(tokens: Array, positions: Array, entries: Array) -> Array:
    """Return the index within its formula of each parameter at `positions`."""
    owners = np.searchsorted(np.cumsum(entries["length"]), positions, "right")
    is_shared = tokens["op"][positions] == Op.SHARED
    identities = np.where(is_shared, (owners << 32) + tokens["symbol"][positions], ~positions)
    _, firsts, occurrences = np.unique(identities, return_index=True, return_inverse=True)
    in_earlier_formulas = np.cumsum(entries["parameters"]) - entries["parameters"]
    return np.searchsorted(np.sort(firsts), firsts)[occurrences] - in_earlier_formulas[owners]
