"""Dimension checking on tapes: find the mismatches of a part, and the missing dimensions."""

import numpy as np

from srlang.compiled import Array, ArrayField, Int, Struct, inline, inner
from srlang.compiled.random import Random, draw_uniform
from srlang.expr.expression import Op
from srlang.expr.operators import UnitRule, tabulate_by_op
from srlang.expr.tape import get_arity, get_left_child
from srlang.problem.patterns import MORE_ARGS, Workspace

_RULES, POWERS = tabulate_by_op(lambda o: o.units.value), tabulate_by_op(lambda o: float(o.power))
PURE, SAME, PRODUCT, QUOTIENT, FIXED_POWER, POWER, ANY = (rule.value for rule in UnitRule)
ROUND_OFF = 1e-9


class UnitTable(Struct):
    bases = Int()  # how many base dimensions there are; 0 without units
    of_inputs = ArrayField(np.float64)  # [input, base]
    of_parts = ArrayField(np.float64)  # [part, base]; NaN if unconstrained


@inline
def get_unit_rule(op: int) -> int:
    """Return the unit rule of op. A defined function takes dimensionless arguments."""
    return _RULES[op] if op < MORE_ARGS else PURE


@inline
def get_row(vectors: Array, index: int, width: int) -> Array:
    return vectors[index * width : (index + 1) * width]


@inner
def is_zero(vector: Array) -> bool:
    total = 0.0
    for index in range(len(vector)):
        total += abs(vector[index])
    return not total > ROUND_OFF


@inner
def _combine(out: Array, a: Array, scale_a: float, b: Array, scale_b: float) -> None:
    for index in range(len(out)):
        out[index] = a[index] * scale_a + b[index] * scale_b


@inner
def _require_dimension(
    work: Workspace, width: int, position: int, expected: Array, scale: float
) -> int:
    """Store the subtree's difference from `expected*scale`. Return 1 if it is nonzero, else 0."""
    missing = get_row(work.missing, position, width)
    _combine(missing, expected, scale, get_row(work.dimensions, position, width), -1.0)
    return 0 if is_zero(missing) else 1


@inner
def count_mismatches(
    table: UnitTable, part: int, tape: Array, work: Workspace, random: Random
) -> int:
    """Fill in `work.lacking`: the factors that would mend the tape. `random` picks a sum's side.

    `work.closes` marks the subtrees that are not a factor of a larger product.
    """
    width, count = table.bases, 0
    for position in range(len(tape)):
        op, right = tape[position].op, max(position - 1, 0)
        left = get_left_child(tape, position) if get_arity(op) == 2 else right
        result, rule = get_row(work.dimensions, position, width), get_unit_rule(op)
        a, b = get_row(work.dimensions, left, width), get_row(work.dimensions, right, width)
        work.closes[position] = position == len(tape) - 1
        for base in range(width):
            is_input = op == Op.VARIABLE
            result[base] = (
                table.of_inputs[tape[position].symbol * width + base] if is_input else 0.0
            )
            work.missing[position * width + base] = 0.0
        if op < Op.NEG:
            continue
        work.closes[left] = work.closes[right] = rule not in (PRODUCT, QUOTIENT, FIXED_POWER)
        if rule in (PRODUCT, QUOTIENT):
            _combine(result, a, 1.0, b, 1.0 if rule == PRODUCT else -1.0)
        elif rule == FIXED_POWER:
            _combine(result, a, POWERS[op], a, 0.0)
        elif rule == SAME:
            weight, other = tape[left].length ** 2, tape[right].length ** 2
            keeps_left = draw_uniform(random) * (weight + other) < weight
            _combine(result, a if keeps_left else b, 1.0, a, 0.0)
            count += _require_dimension(work, width, right if keeps_left else left, result, 1.0)
        elif rule == POWER and tape[right].op == Op.NUMBER and tape[right].value * 12 % 1 == 0:
            _combine(result, a, tape[right].value, a, 0.0)
        elif rule != ANY:
            count += _require_dimension(work, width, left, result, 0.0) + _require_dimension(
                work, width, right, result, 0.0
            )
    expected = get_row(table.of_parts, part, width)
    return count + (
        _require_dimension(work, width, len(tape) - 1, expected, 1.0)
        if expected[0] == expected[0]
        else 0
    )
