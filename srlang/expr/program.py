"""Programs: a formula and its derivatives as steps, with common subexpressions shared.

The fitter runs a program on floats and the prover on intervals. A *slot* is the index of a step,
and refers to its result. Derivatives come from the operator table's partials.
"""

import numpy as np

from srlang.compiled import Array, ArrayField, Flag, Int, Struct, inline, inner, make_record_dtype
from srlang.expr.expression import Expr, Op
from srlang.expr.operators import OPERATORS, A, recip, sqrt, square
from srlang.expr.tape import get_arity, is_parameter

# An operator's `left` and `right` are slots (equal, if it is unary); a leaf's are its symbol.
# Steps with the same `left` slot are chained, which is how a repeated step is found.
STEP = make_record_dtype(
    op=np.int32,
    left=np.int32,
    right=np.int32,
    first_user=np.int32,
    next_user=np.int32,
    derivative=np.int32,
    value=np.float64,
)

ZERO, ONE = 0, 1  # the slots that every program starts with
NO_SLOT = -1
# An operator's templates: its partials by the first and second argument, then these.
_EXPANSION, _MARGIN, _PER_OPERATOR = 2, 3, 4
# Powers that the fitter computes without exp and log. Their templates follow the operators'.
_CHEAP_POWERS = {
    2.0: square(A),
    3.0: square(A) * A,
    4.0: square(square(A)),
    -1.0: recip(A),
    -2.0: square(recip(A)),
    0.5: sqrt(A),
}
_CHEAP_EXPONENTS, _FIRST_POWER = np.array([*_CHEAP_POWERS]), _PER_OPERATOR * len(Op)


def _flatten_templates() -> tuple[Array, Array, Array]:
    """Return the table's formulas in post-order, as start offsets, operators and values."""
    formulas: list[Expr | None] = [None] * _FIRST_POWER
    for op, operator in OPERATORS.items():
        templates = [*(*operator.partials, None)[:2], operator.expansion, operator.margin]
        formulas[_PER_OPERATOR * op : _PER_OPERATOR * (op + 1)] = templates
    starts, ops, values = [0], [], []
    for formula in [*formulas, *_CHEAP_POWERS.values()]:
        for node in formula.iter_nodes() if formula else ():
            ops.append(int(node.op))
            values.append("aby".index(node.name) if node.op == Op.HOLE else node.value)
        starts.append(len(ops))
    return np.array(starts), np.array(ops), np.array(values, float)


_TEMPLATE_STARTS, _TEMPLATE_OPS, _TEMPLATE_VALUES = _flatten_templates()


class Program(Struct):
    steps = ArrayField(STEP)
    count = Int()
    last_leaf = Int()
    overflowed = Flag()  # capacity was exceeded, so all slots are invalid
    stack = ArrayField(np.int32)

    def __init__(self, capacity: int) -> None:
        self.steps = np.zeros(capacity, STEP)
        self.stack = np.zeros(capacity + 16, np.int32)


@inner
def clear_program(program: Program) -> None:
    program.count, program.last_leaf, program.overflowed = 0, NO_SLOT, False
    emit_leaf(program, Op.NUMBER, 0, 0.0)
    emit_leaf(program, Op.NUMBER, 0, 1.0)


@inner
def _append_step(program: Program, op: int, left: int, right: int, next_user: int) -> int:
    if program.count == len(program.steps):
        program.overflowed = True
        return ZERO
    step = program.steps[program.count]
    step.op, step.left, step.right = op, left, right
    step.first_user, step.next_user = NO_SLOT, next_user
    program.count += 1
    return program.count - 1


@inner
def emit_leaf(program: Program, op: int, symbol: int, value: float) -> int:
    slot = program.last_leaf
    while slot != NO_SLOT:
        step = program.steps[slot]
        if step.op == op and step.left == symbol and step.value == value:
            return slot
        slot = step.next_user
    slot = _append_step(program, op, symbol, symbol, program.last_leaf)
    if not program.overflowed:
        program.steps[slot].value, program.last_leaf = value, slot
    return slot


@inner
def emit(program: Program, op: int, left: int, right: int) -> int:
    """Return the slot of `op(left, right)`, unsimplified. A unary `op` has `right == left`."""
    first = slot = program.steps[left].first_user
    while slot != NO_SLOT:
        step = program.steps[slot]
        if step.op == op and step.right == right:
            return slot
        slot = step.next_user
    slot = _append_step(program, op, left, right, first)
    if not program.overflowed:
        program.steps[left].first_user = slot
    return slot


@inner
def emit_negation(program: Program, slot: int) -> int:
    if program.steps[slot].op == Op.NEG:
        return program.steps[slot].left
    return ZERO if slot == ZERO else emit(program, Op.NEG, slot, slot)


@inline
def strip_negation(program: Program, slot: int) -> int:
    """Return the operand of `slot` if it is a negation, else `slot`."""
    return program.steps[slot].left if program.steps[slot].op == Op.NEG else slot


@inner
def emit_product(program: Program, a: int, b: int) -> int:
    """Emit a*b, simplifying factors of 0 and 1 and hoisting negations."""
    left, right = strip_negation(program, a), strip_negation(program, b)
    if left == ZERO or right == ZERO:
        return ZERO
    product = left if right == ONE else right if left == ONE else emit(program, Op.MUL, left, right)
    return emit_negation(program, product) if (left == a) != (right == b) else product


@inner
def emit_sum(program: Program, a: int, b: int) -> int:
    """Emit a + b, simplifying zero terms and a negated `b`."""
    if a == ZERO or b == ZERO:
        return a + b
    right = strip_negation(program, b)
    return emit(program, Op.ADD if right == b else Op.SUB, a, right)


@inner
def _emit_template(program: Program, template: int, depth: int, a: int, b: int, y: int) -> int:
    """Emit one of the table's formulas, using the stack from `depth` up."""
    stack = program.stack
    for position in range(_TEMPLATE_STARTS[template], _TEMPLATE_STARTS[template + 1]):
        op, value = _TEMPLATE_OPS[position], _TEMPLATE_VALUES[position]
        depth += 1 - get_arity(op)
        if op == Op.HOLE:
            slot = a if value == 0 else b if value == 1 else y
        elif op == Op.NUMBER:
            slot = emit_leaf(program, op, 0, value)
        else:
            slot = emit(program, op, stack[depth - 1], stack[depth - 2 + get_arity(op)])
        stack[depth - 1] = slot
    return stack[depth - 1]


@inner
def emit_formula(program: Program, tape: Array, for_fitting: bool) -> int:
    """Emit a tape and return its slot.

    For fitting, operators are expanded and each parameter becomes a PARAM step, numbered as it
    first appears. Otherwise the formula stays as printed, and parameters are plain numbers.
    """
    stack, depth, parameters = program.stack, 0, 0
    for position in range(len(tape)):
        token = tape[position]
        depth += 1 - get_arity(token.op)
        if token.op == Op.VARIABLE:
            slot = emit_leaf(program, Op.VARIABLE, token.symbol, 0.0)
        elif get_arity(token.op) > 0:
            left, right = stack[depth - 1], stack[depth - 2 + get_arity(token.op)]
            template = _PER_OPERATOR * token.op + _EXPANSION
            if token.op == Op.POW and tape[position - 1].op == Op.NUMBER:
                for power in range(len(_CHEAP_EXPONENTS)):
                    if _CHEAP_EXPONENTS[power] == tape[position - 1].value:
                        template = _FIRST_POWER + power
            if for_fitting and _TEMPLATE_STARTS[template] < _TEMPLATE_STARTS[template + 1]:
                slot = _emit_template(program, template, depth, left, right, ZERO)
            else:
                slot = emit(program, token.op, left, right)
        elif for_fitting and token.op != Op.NUMBER:
            index = get_parameter_index(tape, position) if token.op == Op.SHARED else parameters
            parameters = max(parameters, index + 1)
            slot = emit_leaf(program, Op.PARAM, index, 0.0)
        else:
            slot = emit_leaf(program, Op.NUMBER, 0, token.value)
        stack[depth - 1] = slot
    return stack[0]


@inline
def find_first_occurrence(tape: Array, position: int) -> int:
    """Return the position where the parameter at `position` first occurs in `tape`."""
    if tape[position].op == Op.SHARED:
        for earlier in range(position):
            if tape[earlier].op == Op.SHARED and tape[earlier].symbol == tape[position].symbol:
                return earlier
    return position


@inner
def get_parameter_index(tape: Array, position: int) -> int:
    """Return the index of the parameter at `position`, in order of first occurrence."""
    index = 0
    for earlier in range(find_first_occurrence(tape, position)):
        index += is_parameter(tape[earlier].op) and find_first_occurrence(tape, earlier) == earlier
    return index


@inner
def emit_partial(program: Program, slot: int, side: int) -> int:
    """Emit the partial derivative of step `slot` by its argument `side` (0 or 1)."""
    step = program.steps[slot]
    return _emit_template(program, _PER_OPERATOR * step.op + side, 0, step.left, step.right, slot)


@inner
def emit_margin(program: Program, slot: int) -> int:
    """Emit the step that is zero where step `slot` has a pole, a kink or a jump."""
    step = program.steps[slot]
    template = _PER_OPERATOR * step.op + _MARGIN
    return _emit_template(program, template, 0, step.left, step.right, slot)


@inner
def differentiate(program: Program, root: int, leaf: int) -> int:
    """Return the slot of d root / d leaf, by forward mode; ZERO if `leaf` is absent."""
    steps = program.steps
    for slot in range(root + 1):
        step = steps[slot]
        total = ONE if slot == leaf else ZERO
        for side in range(get_arity(step.op)):
            chain = steps[step.right if side else step.left].derivative
            if chain != ZERO:
                total = emit_sum(
                    program, total, emit_product(program, emit_partial(program, slot, side), chain)
                )
        step.derivative = total
    return steps[root].derivative
