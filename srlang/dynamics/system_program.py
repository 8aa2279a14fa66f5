"""A system's right-hand sides and their partial derivatives, as one program of the interpreter.

Each SIMD lane has its own states, inputs and parameters, so all three are variables.
"""

from collections.abc import Sequence

import numpy as np

from srlang.compiled import (
    Array,
    ArrayField,
    Int,
    Struct,
    StructField,
    inner,
    kernel,
    make_record_dtype,
)
from srlang.compiled.lanes import WIDTH, allocate_aligned
from srlang.expr.expression import Expr, Op, number, variable
from srlang.expr.program import ZERO, clear_program, differentiate, emit_formula, emit_leaf
from srlang.expr.tape import get_arity, to_tape
from srlang.fitting.interpreter import Interpreter

# A partial derivative that is not identically 0. `symbol` indexes the parameters, then the states.
PARTIAL = make_record_dtype(equation=np.int32, symbol=np.int32, slot=np.int32)


class SystemProgram(Struct):
    """SHARED leaves of `formulas` are the `parameter_names`; other parameters keep their values."""

    interpreter = StructField(Interpreter)
    variables = ArrayField(np.float64)  # [parameters, states and inputs; lane]
    roots = ArrayField(np.int32)  # each equation's slot
    partials = ArrayField(PARTIAL)
    partial_count = Int()
    parameter_count = Int()
    state_count = Int()
    input_count = Int()

    def __init__(
        self,
        formulas: Sequence[Expr],
        states: Sequence[str],
        inputs: Sequence[str],
        parameter_names: Sequence[str],
    ) -> None:
        self.parameter_count, self.state_count = len(parameter_names), len(states)
        self.input_count = len(inputs)
        # The prefix keeps a parameter apart from a column of the same name.
        names = [*(f"\0{name}" for name in parameter_names), *states, *inputs]

        def convert_leaf(leaf: Expr) -> Expr:
            if leaf.op == Op.SHARED:
                return variable(f"\0{leaf.name}")
            return number(leaf.value) if leaf.op == Op.PARAM else leaf

        tapes = [to_tape(formula.map_leaves(convert_leaf), names) for formula in formulas]
        tape, offsets = np.concatenate(tapes), np.cumsum([0, *map(len, tapes)])
        self.variables = allocate_aligned(len(names) * WIDTH)
        self.roots = np.zeros(len(states), np.int32)
        self.partials = np.zeros(len(states) * len(names), PARTIAL)
        size = len(tape) + len(names)
        self.interpreter = Interpreter(size, 0)
        while not _load_system(self, tape.view(tapes[0].dtype), offsets):
            self.interpreter = Interpreter(size := 2 * size, 0)


@kernel
def _load_system(field: SystemProgram, tape: Array, offsets: Array) -> bool:
    """Emit the equations `tape[offsets[i]:offsets[i + 1]]`. Return whether they fit in memory."""
    _emit_equations(field, tape, offsets)
    _schedule_steps(field)
    return not field.interpreter.program.overflowed


@inner
def _emit_equations(field: SystemProgram, tape: Array, offsets: Array) -> None:
    program = field.interpreter.program
    clear_program(program)
    for equation in range(field.state_count):
        formula = tape[offsets[equation] : offsets[equation + 1]]
        field.roots[equation] = emit_formula(program, formula, True)
    last_value_slot, field.partial_count = program.count - 1, 0
    for symbol in range(field.parameter_count + field.state_count):
        differentiate(program, last_value_slot, emit_leaf(program, Op.VARIABLE, symbol, 0.0))
        for equation in range(field.state_count):
            slot = program.steps[field.roots[equation]].derivative
            if slot != ZERO:
                partial = field.partials[field.partial_count]
                partial.equation, partial.symbol, partial.slot = equation, symbol, slot
                field.partial_count += 1


@inner
def _schedule_steps(field: SystemProgram) -> None:
    """Order the live steps, those constant in time first. Slot i is at `memory[i*WIDTH]`."""
    interpreter = field.interpreter
    program, layouts = interpreter.program, interpreter.layouts
    for slot in range(program.count):
        step, layout = program.steps[slot], layouts[slot]
        layout.start, layout.mask, layout.needed = slot * WIDTH, 0, False
        if get_arity(step.op) == 0:
            layout.varies = step.op == Op.VARIABLE and step.left >= field.parameter_count
        else:
            layout.varies = layouts[step.left].varies or layouts[step.right].varies
    for equation in range(field.state_count):
        layouts[field.roots[equation]].needed = True
    for index in range(field.partial_count):
        layouts[field.partials[index].slot].needed = True
    for slot in range(program.count - 1, -1, -1):
        step = program.steps[slot]
        if layouts[slot].needed and get_arity(step.op) > 0:
            layouts[step.left].needed = layouts[step.right].needed = True
    interpreter.end = 0
    for varies in range(2):
        interpreter.fixed_end = interpreter.end
        for slot in range(program.count):
            if layouts[slot].needed and layouts[slot].varies == varies:
                interpreter.order[interpreter.end] = slot
                interpreter.end += 1
