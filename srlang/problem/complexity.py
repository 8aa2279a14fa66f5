"""The complexity of a formula: the second objective of the Pareto front.

It is a description length: each node costs -log of its kind's frequency in its context in known
laws, and nested nonlinear functions cost extra. A common curve family, such as a line or a decay,
gets a discount. benchmarks/fit_complexity.py estimates the weights.
"""

import json
import math
from collections.abc import Mapping
from enum import IntEnum, auto
from functools import cache
from pathlib import Path

import numpy as np

from srlang.compiled import Array, ArrayField, Flag, Int, Struct, inner, kernel, make_record_dtype
from srlang.expr.expression import Op
from srlang.expr.operators import UnitRule, tabulate_by_op
from srlang.expr.tape import get_arity, get_left_child, is_parameter
from srlang.problem.families import compute_signature

WEIGHTS_FILE = Path(__file__).with_name("complexity_weights.json")
NATS_PER_UNIT = 2.0  # so that an ordinary node costs about 1
MAX_SIMPLE_NUMBER = 12
_MIN_NATS = 0.4
DIGITS_NATS = 2.0  # the cost of encoding a fitted value
_LEVELS_PER_NODE = 1.3


class NodeContext(IntEnum):
    """The role of a node in its parent."""

    TERM = 0  # of a sum, or the whole formula
    FACTOR = auto()
    DIVISOR = auto()
    BASE = auto()
    EXPONENT = auto()
    RADICAND = auto()
    IN_EXP = auto()
    IN_FUNCTION = auto()


class Nonlinearity(IntEnum):
    """The class of nonlinearity that a node introduces."""

    NONE = 0
    POWER = auto()  # a root, or a power whose exponent is fitted
    FUNCTION = auto()


# Operators of one kind are counted together, since they give equivalent formulas.
# fmt: off
KINDS: Mapping[int, str] = {
    Op.VARIABLE: "input", Op.PARAM: "fitted", Op.SHARED: "fitted", Op.NUMBER: "number",
    Op.ADD: "sum", Op.SUB: "sum", Op.MUL: "product", Op.DIV: "quotient", Op.RECIP: "quotient",
    Op.NEG: "minus", Op.SQUARE: "square", Op.CUBE: "cube", Op.POW: "power", Op.POWABS: "power",
    Op.SQRT: "root", Op.EXP: "exp", Op.LOG: "log", Op.SIN: "wave", Op.COS: "wave", Op.TANH: "tanh",
}
# fmt: on
_ADJUSTMENTS = {
    Op.ADD: -math.log(2),  # both argument orders are equivalent
    Op.SUB: -math.log(2),
    Op.MUL: -math.log(2),
    Op.RECIP: 1.5,  # the implicit numerator 1
    Op.POWABS: 2.0,  # the implicit abs
    Op.NEG: -math.inf,  # known laws put the sign in a parameter, so counts are uninformative
}
_NO_NESTING_COST = (Op.NEG, Op.RECIP, Op.ABS, Op.SQUARE, Op.CUBE, Op.MIN, Op.MAX, Op.STEP, Op.SIGN)
_CLASSES = np.full(len(Op), Nonlinearity.FUNCTION.value)
_CLASSES[: Op.NEG], _CLASSES[[*_NO_NESTING_COST, Op.ADD, Op.SUB, Op.MUL, Op.DIV]] = (
    Nonlinearity.NONE,
    Nonlinearity.NONE,
)
_CLASSES[[Op.SQRT, Op.CBRT, Op.SQRTABS, Op.AQ]] = Nonlinearity.POWER
_CONTEXTS = np.full((len(Op), 2), NodeContext.IN_FUNCTION.value)
_CONTEXTS[[Op.ADD, Op.SUB, Op.NEG, Op.MIN, Op.MAX]] = NodeContext.TERM
_CONTEXTS[Op.MUL], _CONTEXTS[[Op.DIV, Op.AQ]] = (
    NodeContext.FACTOR,
    (NodeContext.FACTOR, NodeContext.DIVISOR),
)
_CONTEXTS[[Op.POW, Op.POWABS, Op.SQUARE, Op.CUBE]] = NodeContext.BASE, NodeContext.EXPONENT
_CONTEXTS[[Op.SQRT, Op.CBRT, Op.SQRTABS]] = NodeContext.RADICAND
_CONTEXTS[Op.RECIP], _CONTEXTS[Op.EXP] = NodeContext.DIVISOR, NodeContext.IN_EXP
_MISSING_SCALE_COST = 3.0 / NATS_PER_UNIT
_SUM_SHARES = np.array([0, 1, 1, 0.5])  # two inputs may well have the same units
_UNIT_RULES = tabulate_by_op(lambda operator: operator.units.value)
_SAME, _POWER, _PURE = (rule.value for rule in (UnitRule.SAME, UnitRule.POWER, UnitRule.PURE))
_STACK_MASK = (1 << 62) - 1
_OP_COUNT, _CLASS_COUNT = len(Op), len(Nonlinearity)


FAMILY = make_record_dtype(signature=np.float64, discount=np.float64)


class Costs(Struct):
    weighted = Flag()  # else each node costs 1
    of_node = ArrayField(np.float64)  # [context, operator]
    of_nesting = ArrayField(np.float64)  # [outer nonlinearity, inner nonlinearity]
    families = ArrayField(FAMILY)
    has_units = Flag()  # if set, missing scales are not penalised
    max_complexity = Int()  # a search clamps complexities to this maximum

    def __init__(self, max_size: int, weighted: bool, overrides: Mapping[Op, float] | None = None):
        """`overrides` holds the user's operator costs, which apply in every context."""
        of_node, of_nesting, self.families = _load_weights()
        of_node = of_node.copy() if weighted else np.ones_like(of_node)
        for op, cost in (overrides or {}).items():
            of_node[:, op] = cost
        self.weighted, self.of_node, self.of_nesting = weighted, of_node, of_nesting * weighted
        self.max_complexity = math.ceil(
            max_size * (_LEVELS_PER_NODE if weighted or overrides else 1)
        )

    def compute_complexity(self, tape: Array) -> float:
        return round(_complexity_kernel(self, tape, np.empty(len(tape))), 2)


@cache
def _load_weights() -> tuple[Array, Array, Array]:
    weights = json.loads(WEIGHTS_FILE.read_text(encoding="utf-8"))
    contexts = [weights["places"][context.name.lower()] for context in NodeContext]
    of_node = np.array([[nats[KINDS.get(op, "other")] for op in Op] for nats in contexts])
    of_node = np.maximum(of_node + [_ADJUSTMENTS.get(op, 0) for op in Op], _MIN_NATS)
    of_node[:, Op.NUMBER] = of_node[:, [Op.NUMBER, Op.PARAM]].min(axis=1)
    of_node[:, [Op.PARAM, Op.SHARED]] += DIGITS_NATS
    names = [level.name.lower() for level in Nonlinearity]
    of_nesting = [[weights["nesting"].get(f"{a} in {b}", 0) for a in names] for b in names]
    families = [(key, nats / NATS_PER_UNIT) for keys, nats in weights["families"] for key in keys]
    return of_node / NATS_PER_UNIT, np.array(of_nesting) / NATS_PER_UNIT, np.array(families, FAMILY)


@inner
def get_node_kind(tape: Array, position: int) -> int:
    """Return the operator at position, with x^2 and x^3 as `square` and `cube`."""
    op = int(tape[position].op)
    if op == Op.POW and tape[position - 1].op == Op.NUMBER:
        exponent = tape[position - 1].value
        return Op.SQUARE.value if exponent == 2 else Op.CUBE.value if exponent == 3 else op
    return op


@inner
def get_context(op: int, side: int) -> int:
    return _CONTEXTS[op, side]


@inner
def get_nonlinearity(tape: Array, position: int) -> int:
    op = tape[position].op
    if (op == Op.POW or op == Op.POWABS) and tape[position - 1].op != Op.VARIABLE:
        exponent = tape[position - 1]
        if exponent.op == Op.NUMBER and exponent.value == np.floor(exponent.value):
            return Nonlinearity.NONE.value
        return Nonlinearity.POWER.value if exponent.length == 1 else Nonlinearity.FUNCTION.value
    return _CLASSES[op]


@inner
def compute_complexity(costs: Costs, tape: Array, scratch: Array) -> float:
    """Return the complexity of tape. `scratch` must hold one float per node."""
    total = costs.of_node[_get_cost_kind(costs, tape, len(tape) - 1)]
    for position in range(len(tape)):
        op, level = _get_cost_kind(costs, tape, position), get_nonlinearity(tape, position)
        for side in range(get_arity(op)):
            is_first_of_two = side == 0 and tape[position].op >= Op.ADD
            child = get_left_child(tape, position) if is_first_of_two else position - 1
            total += costs.of_node[
                get_context(op, side) * _OP_COUNT + _get_cost_kind(costs, tape, child)
            ]
        for inside in range(position + 1 - tape[position].length, position if level else 0):
            total += costs.of_nesting[level * _CLASS_COUNT + get_nonlinearity(tape, inside)]
    if not costs.weighted:
        return total
    for position in range(len(tape)):
        total += DIGITS_NATS / NATS_PER_UNIT * _needs_digits(tape, position)
    key = compute_signature(tape, scratch)
    for index in range(len(costs.families) if key == key else 0):
        if abs(costs.families[index].signature - key) < 1e-9:
            total -= costs.families[index].discount
            break
    return total if costs.has_units else total + _MISSING_SCALE_COST * _count_missing_scales(tape)


@inner
def _needs_digits(tape: Array, position: int) -> bool:
    """Return whether the node is a non-simple literal, such as the folded value of exp(2)."""
    token = tape[position]
    if token.op != Op.NUMBER or token.symbol != 0:  # a user's constant has a symbol
        return False
    is_simple = abs(token.value) == math.pi or 2 * token.value == np.rint(2 * token.value)
    return len(tape) == 1 or not is_simple or abs(token.value) > MAX_SIMPLE_NUMBER


@inner
def _count_missing_scales(tape: Array) -> float:
    """Return how many coefficients the formula needs to be invariant to a change of units.

    `x + y` or `exp(x)` may be a law, but far more often a coefficient is near 1 by chance. Two
    bit stacks record whether each pending subtree has a fitted scale, and a dimension.
    """
    scaled, dimensioned, missing = 0, 0, 0.0
    for position in range(len(tape)):
        op, count = tape[position].op, get_arity(tape[position].op)
        mask = (1 << count) - 1
        scales, dimensions = scaled & mask, dimensioned & mask  # the last argument's bit is 1
        if count == 0:
            scales, dimensions = int(is_parameter(op)), int(op == Op.VARIABLE)
        elif _UNIT_RULES[op] == _SAME:
            missing += 0 if scales or count == 1 else _SUM_SHARES[dimensions]
            scales = int(scales == mask)
        elif _UNIT_RULES[op] == _POWER:
            missing += dimensions & 1
            scales, dimensions = scales >> 1, dimensions >> 1
        elif _UNIT_RULES[op] == _PURE:
            missing += dimensions != 0 and op != Op.LOG
            scales = dimensions = 0
        scaled = (scaled >> count << 1 | (scales != 0)) & _STACK_MASK
        dimensioned = (dimensioned >> count << 1 | (dimensions != 0 and scales == 0)) & _STACK_MASK
    return missing + (0.5 if not scaled & 1 else 0.0) + (0.5 if dimensioned & 1 else 0.0)


@inner
def _get_cost_kind(costs: Costs, tape: Array, position: int) -> int:
    return get_node_kind(tape, position) if costs.weighted else int(tape[position].op)


@kernel
def count_missing_scales(tape: Array) -> float:
    return _count_missing_scales(tape)


@kernel
def _complexity_kernel(costs: Costs, tape: Array, scratch: Array) -> float:
    return compute_complexity(costs, tape, scratch)
