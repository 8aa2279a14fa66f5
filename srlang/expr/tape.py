"""Tapes: expressions as flat arrays of tokens in post-order, for compiled code."""

from collections.abc import Sequence

import numpy as np

from srlang.compiled import Array, inline, inner, make_record_dtype
from srlang.expr.expression import Expr, Op, from_postorder

# `length` counts the tokens of the subtree that ends here; `symbol` numbers a variable, a shared
# parameter or a hole; `value` is that of a number or a parameter.
TOKEN = make_record_dtype(op=np.int16, length=np.int16, symbol=np.int32, value=np.float64)
NAMED = 100  # a SHARED token with the symbol NAMED + j is the user's j-th named parameter


@inline
def get_arity(op: int) -> int:
    return 0 if op < Op.NEG else 1 if op < Op.ADD else 2


@inline
def is_parameter(op: int) -> bool:
    return op == Op.PARAM or op == Op.SHARED


@inline
def get_left_child(tape: Array, position: int) -> int:
    """Return the index of the left child of the binary operator at `position`."""
    return position - 1 - tape[position - 1].length


@inline
def get_subtree(tape: Array, position: int) -> Array:
    return tape[position + 1 - tape[position].length : position + 1]


@inline
def put_token(tape: Array, end: int, op: int, symbol: int, value: float) -> int:
    """Write a token after its arguments, at `end`, and return the new end."""
    length = 1
    for _ in range(get_arity(op)):
        length += tape[end - length].length
    token = tape[end]
    token.op, token.length, token.symbol, token.value = op, length, symbol, value
    return end + 1


@inner
def put_tokens(tape: Array, end: int, tokens: Array) -> int:
    """Write `tokens` at `end`, and return the new end."""
    for position in range(len(tokens)):
        token = tokens[position]
        end = put_token(tape, end, token.op, token.symbol, token.value)
    return end


@inner
def copy_tape(tape: Array, out: Array) -> int:
    """Copy a whole formula, whose subtree lengths need no update, and return its length."""
    for position in range(len(tape)):
        out[position] = tape[position]
    return len(tape)


def format_shared_name(symbol: int) -> str:
    return f"p{symbol + 1}"


def to_tape(expr: Expr, variables: Sequence[str]) -> Array:
    """Return `expr` as a tape. Symbols index `variables`, or else follow first occurrence."""
    numbered: dict[Op, dict[str, int]] = {Op.SHARED: {}, Op.HOLE: {}}

    def get_symbol(node: Expr) -> int:
        if node.op == Op.VARIABLE:
            return variables.index(node.name)
        names = numbered.get(node.op, {})
        return names.setdefault(node.name, len(names))

    tokens = [(n.op, n.size, 0 if n.args else get_symbol(n), n.value) for n in expr.iter_nodes()]
    return np.array(tokens, TOKEN)


def from_tape(tape: Array, variables: Sequence[str]) -> Expr:
    def get_name(op: int, symbol: int) -> str:
        if op == Op.VARIABLE:
            return variables[symbol]
        return format_shared_name(symbol) if op == Op.SHARED else ""

    tokens = tape.tolist()
    return from_postorder(
        (Op(op), get_arity(op), get_name(op, n), value) for op, _, n, value in tokens
    )
