"""Structural hashes that identify formulas without an e-graph."""

import numpy as np

from srlang.compiled import Array
from srlang.expr.expression import Op
from srlang.search.formula_list import FormulaList


def hash_formulas(formulas: FormulaList) -> Array:
    """Return each formula's hash, invariant to parameter values and to operand order."""
    tokens = formulas.tokens[: formulas.token_count]
    starts, sizes = formulas.get_column("first_token"), formulas.get_column("length")
    ops = tokens["op"].astype(np.uint64)
    hashes = np.where(ops == Op.NUMBER, tokens["value"], 0.0).view(np.uint64)
    hashes += np.where((ops == Op.VARIABLE) | (ops == Op.SHARED), tokens["symbol"], 0).astype("u8")

    def hash_operand(child: Array, parent: Array) -> Array:
        """Return child's hash, unmixed for a nested sum or product so that it is flattened."""
        joins = (ops[child] == ops[parent]) & np.isin(ops[parent], (Op.ADD, Op.MUL))
        return np.where(joins, hashes[child], _mix(hashes[child], ops[child]))

    for position in range(1, sizes.max(initial=0)):
        at = starts[sizes > position] + position
        at = at[ops[at] >= Op.NEG]
        hashes[at] = hash_operand(at - 1, at)
        at = at[ops[at] >= Op.ADD]
        left = hash_operand(at - 1 - tokens["length"][at - 1], at)
        hashes[at] += np.where(np.isin(ops[at], (Op.ADD, Op.MUL)), left, _mix(left, ops[at]))
    return _mix(hashes[starts + sizes - 1], ops[starts + sizes - 1])


def _mix(values: Array, salt: Array) -> Array:
    values = values + (salt + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    for factor in 0xBF58476D1CE4E5B9, 0x94D049BB133111EB:
        values = (values ^ (values >> np.uint64(30))) * np.uint64(factor)
    return values ^ (values >> np.uint64(31))
