"""Identify the curve family of a univariate formula, independently of its algebraic form.

With every parameter at 1 and every sign positive, `p*x/(p + x)` and `1/(p - p/x)` have the same
value at any point. That value is the family's *signature*.
"""

import math

from srlang.compiled import Array, inner
from srlang.expr.expression import Op
from srlang.expr.tape import get_arity, get_left_child

_INPUT, _EXPONENT = 0.7319, 1.3721  # arbitrary generic values
_MAX_LENGTH = 24


@inner
def compute_signature(tape: Array, values: Array) -> float:
    """Return tape's signature; NaN for several inputs or rare operators. `values` is scratch."""
    symbol = -1
    for position in range(len(tape) if len(tape) <= _MAX_LENGTH else 0):
        token, op = tape[position], tape[position].op
        if op == Op.VARIABLE:
            if symbol >= 0 and token.symbol != symbol:
                return math.nan
            symbol, values[position] = token.symbol, _INPUT
        elif get_arity(op) == 0:
            parent_op = tape[min(position + 1, len(tape) - 1)].op
            exponent = token.value if op == Op.NUMBER else _EXPONENT
            values[position] = exponent if parent_op == Op.POW or parent_op == Op.POWABS else 1.0
        else:
            first = get_left_child(tape, position) if get_arity(op) == 2 else position - 1
            values[position] = _apply_unsigned(op, values[first], values[position - 1])
    return values[len(tape) - 1] if symbol >= 0 else math.nan


@inner
def _apply_unsigned(op: int, a: float, b: float) -> float:
    if op == Op.ADD or op == Op.SUB or op == Op.NEG:
        return a if op == Op.NEG else a + b
    if op == Op.MUL or op == Op.SQUARE or op == Op.CUBE:
        return a * b * (a if op == Op.CUBE else 1.0)
    if op == Op.DIV or op == Op.RECIP:
        return (a if op == Op.DIV else 1.0) / b
    if op == Op.POW or op == Op.POWABS or op == Op.SQRT:
        return abs(a) ** (0.5 if op == Op.SQRT else b)
    if op == Op.EXP or op == Op.LOG:
        return math.exp(a) if op == Op.EXP else math.log(abs(a))
    if op == Op.SIN or op == Op.COS or op == Op.TANH:
        return math.tanh(a) if op == Op.TANH else math.sin(a)
    return math.nan
