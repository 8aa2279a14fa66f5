"""One interval pass: a formula's program, with a cell per step on a whole region."""

import numpy as np

from srlang.compiled import (
    Array,
    ArrayField,
    Flag,
    Int,
    Struct,
    StructField,
    inline,
    inner,
    make_record_dtype,
)
from srlang.expr.expression import Op
from srlang.expr.program import Program, clear_program, differentiate, emit_formula, emit_leaf
from srlang.proving.constraints.cells import (
    AT_TIES,
    CELL,
    DEFINED,
    IS_POWER,
    ISOLATED_ZEROS,
    NONZERO_INSIDE,
    NONZERO_ON_LINES,
    NOWHERE,
    RARELY_ZERO,
    TIMES_PI,
    Cell,
    enclose_step,
    get_sign,
    has_facts,
    is_integer,
    may_be_nonsmooth,
    store_cell,
    store_intersection,
)
from srlang.proving.constraints.multiples_of_pi import bound_sinusoid, enclose_number, infer_pi_fact

INITIAL_STEPS, MAX_STEPS = 1 << 12, 1 << 18  # program capacities
NO_VARIABLE = -1
_LAST_BIT = 62  # later variables share it

# A constraint as compiled code reads it: f, differentiated by `first` and then by `second`, lies in
# [lo, hi]. Its region starts at `ranges[offset]`, and `position` is its index in the user's list.
CLAIM = make_record_dtype(
    first=np.int64,
    second=np.int64,
    lo=np.float64,
    hi=np.float64,
    offset=np.int64,
    position=np.int64,
    strict=np.bool_,
    is_shape=np.bool_,
)
ClaimRecord = np.record


class RegionState(Struct):
    program = StructField(Program)
    cells = ArrayField(CELL)
    evaluated_count = Int()  # the slots before this one have a cell
    ranges = ArrayField(np.float64)  # [constraint, variable, end]
    offset = Int()
    variable_count = Int()
    first = Int()  # the variables that lines run along
    second = Int()
    most_lines_suffice = Flag()  # a shape that holds on most lines holds on all, by continuity

    def __init__(self, ranges: np.ndarray, capacity: int) -> None:
        self.program = Program(capacity)
        self.cells = np.empty(capacity, CELL)
        self.ranges = ranges
        self.first = self.second = NO_VARIABLE


@inner
def get_variable_slot(region: RegionState, symbol: int) -> int:
    return emit_leaf(region.program, Op.VARIABLE, symbol, 0.0)


@inner
def load_formula(region: RegionState, tape: Array, offset: int) -> int:
    """Reset `region` for the formula `tape`, as printed, and return its slot."""
    clear_program(region.program)
    region.evaluated_count, region.variable_count, region.offset = 0, 0, offset
    for symbol in (region.first, region.second):  # these get bits of their own
        if symbol != NO_VARIABLE:
            get_variable_slot(region, symbol)
    return emit_formula(region.program, tape, False)


@inner
def emit_derivative(region: RegionState, slot: int, symbol: int) -> int:
    if symbol == NO_VARIABLE:
        return slot
    return differentiate(region.program, slot, get_variable_slot(region, symbol))


@inner
def get_range(region: RegionState, symbol: int) -> tuple[float, float]:
    start = region.offset + 2 * symbol
    return region.ranges[start], region.ranges[start + 1]


@inner
def is_pinned(region: RegionState, symbol: int) -> bool:
    """Return whether the region allows the variable `symbol` only a single value."""
    if symbol == NO_VARIABLE:
        return False
    lo, hi = get_range(region, symbol)
    return lo == hi


@inner
def _init_variable_cell(region: RegionState, symbol: int, cell: Cell) -> None:
    lo, hi = get_range(region, symbol)
    facts = DEFINED
    if lo < hi:
        inside = not lo < 0 < hi
        along = symbol == region.first or symbol == region.second
        facts |= RARELY_ZERO | NONZERO_INSIDE * inside | ISOLATED_ZEROS * (symbol == region.first)
        facts |= NONZERO_ON_LINES * (inside if along else region.most_lines_suffice)
    store_cell(cell, lo, hi, facts)
    cell.inputs = 1 << min(region.variable_count, _LAST_BIT)
    region.variable_count += 1


@inline
def _enclose_slot(region: RegionState, slot: int, cells: Array) -> tuple[float, float, int]:
    step = region.program.steps[slot]
    lo, hi, facts = enclose_step(step, cells)
    if (step.op == Op.SIN or step.op == Op.COS) and has_facts(cells[step.left], TIMES_PI | DEFINED):
        lower, upper = bound_sinusoid(region.program.steps, cells, slot)
        return max(lo, lower), min(hi, upper), facts
    return lo, hi, facts


@inner
def propagate_intervals(region: RegionState) -> None:
    """Compute the cell of each step that has none yet."""
    steps, cells = region.program.steps, region.cells
    for slot in range(region.evaluated_count, region.program.count):
        step, cell = steps[slot], cells[slot]
        if step.op == Op.VARIABLE:
            _init_variable_cell(region, step.left, cell)
        elif step.op == Op.NUMBER:
            lo, hi = enclose_number(step.value)
            store_cell(cell, lo, hi, DEFINED | TIMES_PI * (lo < hi))
            if not abs(step.value) < np.inf:
                store_cell(cell, -np.inf, np.inf, NOWHERE)
            cell.inputs = 0
        else:
            lo, hi, facts = _enclose_slot(region, slot, cells)
            facts |= infer_pi_fact(step.op, cells[step.left].facts, cells[step.right].facts)
            store_cell(cell, lo, hi, facts)
            cell.inputs = cells[step.left].inputs | cells[step.right].inputs
    region.evaluated_count = region.program.count


@inner
def evaluate_step(region: RegionState, slot: int, cells: Array) -> None:
    """Enclose a step on the part of the region for which `cells` has its arguments."""
    lo, hi, facts = _enclose_slot(region, slot, cells)
    store_intersection(cells[slot], region.cells[slot], lo, hi, facts)


@inner
def needs_smoothness(claim: ClaimRecord) -> bool:
    """Return whether `claim` needs more than continuity: curvature or derivative bounds."""
    return claim.second != NO_VARIABLE or not (claim.is_shape or claim.first == NO_VARIABLE)


@inner
def get_claim_inputs(region: RegionState, claim: ClaimRecord) -> int:
    """Return the bit mask of the variables by which `claim` differentiates."""
    last = claim.first if claim.second == NO_VARIABLE else claim.second
    first_slot, last_slot = get_variable_slot(region, claim.first), get_variable_slot(region, last)
    return region.cells[first_slot].inputs | region.cells[last_slot].inputs


@inner
def may_break_smoothness(region: RegionState, claim: ClaimRecord, slot: int, required: int) -> bool:
    """Whether a step may have a kink that the formula of the claim's derivative does not show."""
    step, cells = region.program.steps[slot], region.cells
    op, along = step.op, get_claim_inputs(region, claim)
    if op < Op.NEG or cells[slot].inputs & along == 0:
        return False
    a, b = cells[step.left], cells[step.right]
    order = 2 if claim.second != NO_VARIABLE and not claim.is_shape else 1
    # The derivative then depends on values outside the region, which the cells do not cover.
    pinned = is_pinned(region, claim.first) or is_pinned(region, claim.second)
    if pinned and op == Op.POW and (b.inputs & along != 0 or not is_integer(b)):
        return a.lo <= 0 and not (a.lo == 0 and a.inputs & along == 0 and b.lo > 0)
    if not may_be_nonsmooth(op, a, b, required) or (IS_POWER[op] and b.lo > order):
        return False
    if pinned:
        return not (IS_POWER[op] and a.inputs & along == 0 and b.lo > 0)
    if AT_TIES[op]:
        return a.hi > b.lo and b.hi > a.lo and step.left != step.right
    if IS_POWER[op] and a.inputs & along == 0:
        return False
    if op == Op.ABS or (op == Op.POWABS and is_integer(b)):
        is_even = op == Op.POWABS and b.lo == 2 * np.floor(b.lo / 2)
        return get_sign(a) == 0 and not is_even
    return a.lo < a.hi and cells[slot].lo < cells[slot].hi
