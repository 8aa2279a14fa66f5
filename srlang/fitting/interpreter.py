"""The interpreter: one formula and its derivatives by the parameters, on a block of rows."""

import math

import numpy as np

from srlang.compiled import (
    Array,
    ArrayField,
    Int,
    Struct,
    StructField,
    inline,
    inner,
    make_record_dtype,
)
from srlang.compiled.lanes import (
    WIDTH,
    allocate_aligned,
    load,
    rint,
    splat,
    sqrt,
    store,
    sum_lanes,
    where,
)
from srlang.expr.expression import Op
from srlang.expr.program import (
    ONE,
    ZERO,
    Program,
    clear_program,
    emit_formula,
    emit_leaf,
    emit_partial,
    emit_product,
    emit_sum,
    strip_negation,
)
from srlang.expr.tape import get_arity
from srlang.fitting.vector_math import MAX_ANGLE, exp, is_even, log, shifted_sin, tanh
from srlang.interval.elementary import call_libm

BLOCK = 512  # rows at a time, so that a formula's intermediate values stay in the cache
PREDICTION = -1
_STEPS_PER_NODE = 24  # a power, the costliest operator, takes 5 steps and its derivatives 15
_EVERY_ROW, _ONE_VALUE = -1, 0

# Where a slot's values lie: row i is at `start + (i & mask)`, so a value that is the same on every
# row takes one set of lanes.
SLOT_LAYOUT = make_record_dtype(start=np.int32, mask=np.int32, varies=np.bool_, needed=np.bool_)
# The derivative by one parameter, and its sign.
COLUMN = make_record_dtype(slot=np.int32, sign=np.float64)


class Interpreter(Struct):
    program = StructField(Program)
    layouts = ArrayField(SLOT_LAYOUT)
    order = ArrayField(
        np.int32
    )  # slots: those free of parameters, the rest of the value, derivatives
    fixed_end = Int()
    value_end = Int()
    end = Int()
    root = Int()
    columns = ArrayField(COLUMN)
    parameter_count = Int()
    memory = ArrayField(np.float64)
    loaded_block = Int()  # the block whose parameter-free slots are in memory

    def __init__(self, max_size: int, max_rows: int = BLOCK) -> None:
        capacity = _STEPS_PER_NODE * max_size + 8
        self.program = Program(capacity)
        self.layouts = np.zeros(capacity, SLOT_LAYOUT)
        self.order = np.zeros(capacity, np.int32)
        self.columns = np.zeros(max_size, COLUMN)
        self.memory = allocate_aligned(capacity * (min(max_rows, BLOCK) + WIDTH))


@inner
def load_formula(interpreter: Interpreter, tape: Array, rows: int) -> None:
    """Compile `tape` for blocks of up to `rows` rows."""
    clear_program(interpreter.program)
    interpreter.root = emit_formula(interpreter.program, tape, True)
    _schedule_steps(interpreter, rows)


@inner
def load_loss(interpreter: Interpreter, tape: Array, loss: Array, rows: int) -> None:
    """As `load_formula`, for the tape `loss` with `tape` in place of its variable PREDICTION."""
    program = interpreter.program
    clear_program(program)
    formula = emit_formula(program, tape, True)
    placeholder = program.steps[emit_leaf(program, Op.VARIABLE, PREDICTION, 0.0)]
    interpreter.root = emit_formula(program, loss, True)
    placeholder.op, placeholder.left, placeholder.right = Op.ADD, formula, ZERO
    _schedule_steps(interpreter, rows)


@inner
def _schedule_steps(interpreter: Interpreter, rows: int) -> None:
    """Emit the derivatives, and assign each live step an order and a memory offset."""
    program, layouts = interpreter.program, interpreter.layouts
    _mark_dependencies(interpreter, 0)
    described = program.count
    _emit_jacobian(interpreter)
    _mark_dependencies(interpreter, described)

    layouts[interpreter.root].needed = True
    for index in range(interpreter.parameter_count):
        layouts[interpreter.columns[index].slot].needed = True
    for slot in range(program.count - 1, -1, -1):
        step = program.steps[slot]
        if layouts[slot].needed and get_arity(step.op) > 0:
            layouts[step.left].needed = layouts[step.right].needed = True

    interpreter.end, used = 0, 0
    for varies in range(2):
        interpreter.fixed_end = interpreter.end
        for slot in range(program.count):
            layout = layouts[slot]
            if layout.needed and layout.varies == varies:
                layout.start = used
                # Half a vector of padding keeps slots from sharing cache sets.
                used += min(rows, BLOCK) + WIDTH // 2 if layout.mask else WIDTH
                interpreter.order[interpreter.end] = slot
                interpreter.end += 1
            if slot == interpreter.root:
                interpreter.value_end = interpreter.end
    interpreter.loaded_block = -1


@inner
def _mark_dependencies(interpreter: Interpreter, first: int) -> None:
    """Note which steps depend on the row, and which on the parameters."""
    layouts = interpreter.layouts
    for slot in range(first, interpreter.program.count):
        step, layout = interpreter.program.steps[slot], layouts[slot]
        layout.needed, step.derivative = False, ZERO
        if get_arity(step.op) == 0:
            layout.mask = _EVERY_ROW if step.op == Op.VARIABLE else _ONE_VALUE
            layout.varies = step.op == Op.PARAM
        else:
            layout.mask = layouts[step.left].mask | layouts[step.right].mask
            layout.varies = layouts[step.left].varies or layouts[step.right].varies


@inner
def _emit_jacobian(interpreter: Interpreter) -> None:
    """Reverse mode: one sweep gives the derivatives by all parameters."""
    program, steps = interpreter.program, interpreter.program.steps
    interpreter.parameter_count = 0
    steps[interpreter.root].derivative = ONE
    for slot in range(interpreter.root, -1, -1):
        step = steps[slot]
        if step.op == Op.PARAM:
            column = interpreter.columns[step.left]
            column.slot = strip_negation(program, step.derivative)
            column.sign = 1.0 if column.slot == step.derivative else -1.0
            interpreter.parameter_count += 1
        for side in range(get_arity(step.op)):
            child = step.right if side else step.left
            if interpreter.layouts[child].varies:
                adjoint = emit_product(program, step.derivative, emit_partial(program, slot, side))
                steps[child].derivative = emit_sum(program, steps[child].derivative, adjoint)


@inline
def get_slot_values(interpreter: Interpreter, slot: int) -> tuple[Array, int]:
    """Return a slot's values and mask: row i is `values[i & mask]`."""
    layout = interpreter.layouts[slot]
    return interpreter.memory[layout.start :], np.int64(layout.mask)  # type: ignore[return-value]


@inner
def run_block(
    interpreter: Interpreter,
    block: int,
    inputs: Array,
    stride: int,
    rows: int,
    theta: Array,
    gradient: bool,
) -> None:
    """Evaluate `rows` rows; variable j is at `inputs[j*stride]`. `block` is a cache key."""
    first = interpreter.fixed_end if interpreter.loaded_block == block else 0
    interpreter.loaded_block = block
    for position in range(first, interpreter.end if gradient else interpreter.value_end):
        slot = interpreter.order[position]
        step = interpreter.program.steps[slot]
        out, mask = get_slot_values(interpreter, slot)
        if step.op == Op.VARIABLE:
            for i in range(0, rows, WIDTH):
                store(out, i, load(inputs, step.left * stride + i))
        elif step.op < Op.NEG:
            store(out, 0, splat(theta[step.left] if step.op == Op.PARAM else step.value))
        else:
            a, a_mask = get_slot_values(interpreter, step.left)
            if step.op < Op.ADD:
                _apply_unary(step.op, out, a, rows if mask else WIDTH)
            else:
                b, b_mask = get_slot_values(interpreter, step.right)
                _apply_binary(step.op, out, a, a_mask, b, b_mask, rows if mask else WIDTH)


@inline
def _apply_binary(
    op: int, out: Array, a: Array, a_mask: int, b: Array, b_mask: int, rows: int
) -> None:
    if op == Op.MUL:
        for i in range(0, rows, WIDTH):
            store(out, i, load(a, i & a_mask) * load(b, i & b_mask))
    elif op == Op.ADD:
        for i in range(0, rows, WIDTH):
            store(out, i, load(a, i & a_mask) + load(b, i & b_mask))
    elif op == Op.SUB:
        for i in range(0, rows, WIDTH):
            store(out, i, load(a, i & a_mask) - load(b, i & b_mask))
    elif op == Op.DIV:
        for i in range(0, rows, WIDTH):
            store(out, i, load(a, i & a_mask) / load(b, i & b_mask))
    elif op == Op.POWER_LOG:
        for i in range(0, rows, WIDTH):
            x, y = load(a, i & a_mask), load(b, i & b_mask)
            store(out, i, where((x == 0.0) | (y == 0.0), 0.0, x * y))
    elif op == Op.MIN or op == Op.MAX:
        side = 1.0 if op == Op.MAX else -1.0
        for i in range(0, rows, WIDTH):
            x, y = load(a, i & a_mask), load(b, i & b_mask)
            store(out, i, where(x == x, where(x * side > y * side, x, y), x))  # NaN propagates
    else:  # Op.POWER_SIGN
        for i in range(0, rows, WIDTH):
            x, y = load(a, i & a_mask), load(b, i & b_mask)
            # As in NumPy, -0.0 and -inf give their sign to odd powers, and have all the others.
            odd = where(rint(y) == y, -1.0, where((x < 0.0) & (x > -math.inf), math.nan, 1.0))
            store(out, i, where((x < 0.0) | (1.0 / x < 0.0), where(is_even(y), 1.0, odd), 1.0))


@inline
def _apply_unary(op: int, out: Array, a: Array, rows: int) -> None:
    if op == Op.RECIP:
        for i in range(0, rows, WIDTH):
            store(out, i, 1.0 / load(a, i))
    elif op == Op.EXP:
        for i in range(0, rows, WIDTH):
            store(out, i, exp(load(a, i)))
    elif op == Op.LOGABS or op == Op.LOG:
        for i in range(0, rows, WIDTH):
            store(out, i, log(load(a, i) if op == Op.LOG else abs(load(a, i))))
    elif op == Op.NEG:
        for i in range(0, rows, WIDTH):
            store(out, i, -load(a, i))
    elif op == Op.SQUARE:
        for i in range(0, rows, WIDTH):
            store(out, i, load(a, i) * load(a, i))
    elif op == Op.SQRT:
        for i in range(0, rows, WIDTH):
            store(out, i, sqrt(load(a, i)))
    else:
        for i in range(0, rows, WIDTH):
            _apply_rare_unary(op, out[i:], a[i:])


@inner
def _apply_rare_unary(op: int, out: Array, a: Array) -> None:
    x = load(a, 0)
    if (op == Op.SIN or op == Op.COS) and sum_lanes(abs(x)) < MAX_ANGLE:
        store(out, 0, shifted_sin(x, 0.0 if op == Op.SIN else 0.5))
    elif op == Op.TANH:
        store(out, 0, tanh(x))
    elif op == Op.ABS:
        store(out, 0, abs(x))
    elif op == Op.SIGN or op == Op.ABS_SLOPE:
        store(out, 0, where(x > 0.0, 1.0, where(x < 0.0, -1.0, x)))
    elif op == Op.STEP:
        store(out, 0, where(x < 0.0, 0.0, where(x == x, 1.0, x)))
    elif op == Op.SIGMOID:
        store(out, 0, 1.0 / (exp(-x) + 1.0))
    else:
        for lane in range(WIDTH):
            out[lane] = call_libm(op, a[lane])
