"""Interval branch and bound, to prove that a step is nonnegative on the whole region."""

import math
from enum import IntEnum, auto

import numpy as np

from srlang.compiled import (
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
from srlang.expr.program import NO_SLOT, ZERO, differentiate
from srlang.interval.arithmetic import INF, add, multiply
from srlang.interval.rounding import add_down, floor_power_of_two
from srlang.proving.constraints.cells import (
    CELL,
    DEFINED,
    NONZERO,
    has_facts,
    is_goal_proved,
    is_goal_violated,
    make_op_mask,
    store_cell,
    store_intersection,
)
from srlang.proving.constraints.region import RegionState, evaluate_step, propagate_intervals

# One of the formula's variables. [lo, hi] is its side of the current box, and `point` its value at
# the current point. `interior` is a generic interior value, and `before` and `after` are its
# values at the further points that some violations need.
AXIS = make_record_dtype(
    slot=np.int64,
    symbol=np.int64,
    slope=np.int64,
    lo=np.float64,
    hi=np.float64,
    point=np.float64,
    interior=np.float64,
    before=np.float64,
    after=np.float64,
)

_QUEUE_SIZE = 1 << 18
_POINT_WIDTH = 2.0**-46  # a range this narrow may enclose one real number, so it is not split
_VALUE, _SLOPES = 1, 2  # why a step is needed
# A budget is counted in additions: what handling a box costs, and what each operator does.
_BOX_COST = 15
_ARITHMETIC = (Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.NEG, Op.RECIP, Op.SQUARE, Op.ABS, Op.ABS_SLOPE)
_COST = np.where(make_op_mask(*_ARITHMETIC, Op.MIN, Op.MAX, Op.SIGN, Op.STEP), 1, 6)


class SearchOutcome(IntEnum):
    HOLDS = 0
    FAILS = auto()  # at the current point
    UNKNOWN = auto()


class BoxSearch(Struct):
    region = StructField(RegionState)
    cells = ArrayField(CELL)  # on the current box or at the current point
    axes = ArrayField(AXIS)
    axis_count = Int()
    needed = ArrayField(np.int8)
    schedule = ArrayField(np.int32)  # the slots to evaluate: first for values, then for slopes
    values_end = Int()
    slopes_end = Int()
    queue = ArrayField(np.float64)  # a ring buffer of boxes
    pushed = Int()
    may_jump = Flag()  # some step JUMPS, so DEFINED no longer implies continuity
    spent = Int()  # of the budget

    def __init__(self, region: RegionState, variable_count: int) -> None:
        self.region = region
        self.cells = np.empty(len(region.cells), CELL)
        self.axes = np.zeros(variable_count, AXIS)
        self.needed = np.empty(len(region.cells), np.int8)
        self.schedule = np.empty(len(region.cells), np.int32)
        self.queue = np.empty(_QUEUE_SIZE)


@inner
def hash_to_unit(a: int, b: int) -> float:
    """Return a pseudo-random number in (0, 1) determined by `a` and `b`."""
    mixed = (a * 7919 + b + 1) * 2654435761 & 0x7FFFFFFF
    return (((mixed ^ mixed >> 15) * 1597334677 >> 20 & 1023) + 0.5) / 1024


@inner
def interpolate_range(lo: float, hi: float, fraction: float) -> float:
    """Return the point at `fraction` of [lo, hi], or of a finite part of an unbounded range."""
    start = lo if lo > -INF else min(hi, 0.0) - 4 * max(1.0, -hi)
    end = hi if hi < INF else max(lo, 0.0) + 4 * max(1.0, lo)
    value = start * (1 - fraction) + end * fraction
    return min(max(value, lo), hi) if abs(value) < INF else lo if lo > -INF else hi


@inner
def choose_split(lo: float, hi: float) -> float:
    """Return a round split point in [lo, hi], or an endpoint if the range is too narrow."""
    if lo < 0 < hi:
        return 0.0
    sign, near, far = (1.0, lo, hi) if lo >= 0 else (-1.0, -hi, -lo)
    if far == INF:
        value = max(1.0, 4 * near, near * near / 256)
    elif far > 64 * near > 0:
        value = floor_power_of_two(math.sqrt(near) * math.sqrt(far))
    else:
        unit = floor_power_of_two((far - near) / 2)
        value = np.rint((near + (far - near) / 2) / unit) * unit
    return sign * (value if near < value < far else near)


@inner
def init_axes(boxes: BoxSearch) -> None:
    region, count = boxes.region, 0
    for slot in range(region.program.count):
        if region.program.steps[slot].op == Op.VARIABLE:
            axis, cell = boxes.axes[count], region.cells[slot]
            axis.slot, axis.symbol = slot, region.program.steps[slot].left
            axis.interior = axis.point = interpolate_range(
                cell.lo, cell.hi, 0.25 + hash_to_unit(0, count) / 2
            )
            count += 1
    boxes.axis_count, boxes.spent, boxes.may_jump = count, 0, False


@inner
def load_variables(boxes: BoxSearch, at_point: bool) -> None:
    """Store the current box, or the current point if `at_point`, in the variables' cells."""
    for index in range(boxes.axis_count):
        axis = boxes.axes[index]
        known = boxes.region.cells[axis.slot]
        lo, hi = (axis.point, axis.point) if at_point else (axis.lo, axis.hi)
        if known.hi - known.lo < _POINT_WIDTH * abs(known.lo):
            lo, hi = known.lo, known.hi
        store_intersection(boxes.cells[axis.slot], known, lo, hi, DEFINED)


@inline
def _evaluate_slot(boxes: BoxSearch, slot: int) -> None:
    evaluate_step(boxes.region, slot, boxes.cells)
    boxes.spent += _COST[boxes.region.program.steps[slot].op]


@inner
def evaluate_through(boxes: BoxSearch, last: int, at_point: bool) -> None:
    """Enclose every step up to `last`, on the current box or at the current point."""
    region = boxes.region
    load_variables(boxes, at_point)
    for slot in range(last + 1):
        known = region.cells[slot]
        if known.inputs == 0:
            store_cell(boxes.cells[slot], known.lo, known.hi, known.facts)
        elif region.program.steps[slot].op != Op.VARIABLE:
            _evaluate_slot(boxes, slot)


@inner
def move_inwards(boxes: BoxSearch, fraction: float) -> None:
    for index in range(boxes.axis_count):
        axis = boxes.axes[index]
        known = boxes.region.cells[axis.slot]
        moved = axis.point * (1 - fraction) + axis.interior * fraction
        axis.point = min(max(moved, known.lo), known.hi)


@inner
def mark_needed(boxes: BoxSearch, goal: int, guide: int, with_slopes: bool) -> None:
    """Mark the steps that `goal` and `guide` depend on, and optionally the axes' slopes."""
    needed, program = boxes.needed, boxes.region.program
    for slot in range(program.count):
        needed[slot] = 0
    for index in range(boxes.axis_count if with_slopes else 0):
        needed[boxes.axes[index].slope] = _SLOPES
    needed[goal] = needed[guide] = _VALUE
    for slot in range(program.count - 1, -1, -1):
        step = program.steps[slot]
        if step.op >= Op.NEG:
            needed[step.left] |= needed[slot]
            needed[step.right] |= needed[slot]
    boxes.spent += program.count // 4


@inner
def _prepare_search(boxes: BoxSearch, goal: int, guide: int) -> None:
    """Set the current box to the whole region, and schedule the steps to evaluate per box."""
    region = boxes.region
    inputs = region.cells[goal].inputs | region.cells[guide].inputs
    for index in range(boxes.axis_count):
        axis = boxes.axes[index]
        known = region.cells[axis.slot]
        axis.lo, axis.hi, axis.slope = axis.interior, axis.interior, ZERO
        if known.inputs & inputs:
            axis.lo, axis.hi = known.lo, known.hi
            axis.slope = differentiate(region.program, guide, axis.slot)
    propagate_intervals(region)
    mark_needed(boxes, goal, guide, True)
    end = 0
    for for_value in (True, False):
        boxes.values_end = end
        for slot in range(region.program.count):
            known, usage = region.cells[slot], boxes.needed[slot]
            if usage and (usage != _SLOPES) == for_value:
                store_cell(boxes.cells[slot], known.lo, known.hi, known.facts)
                if known.inputs and region.program.steps[slot].op != Op.VARIABLE:
                    boxes.schedule[end] = slot
                    end += 1
    boxes.slopes_end = end


@inner
def _run_schedule(boxes: BoxSearch, start: int, end: int) -> None:
    for position in range(start, end):
        _evaluate_slot(boxes, boxes.schedule[position])


@inline
def _get_queue_offset(boxes: BoxSearch, number: int) -> int:
    width = 2 * max(boxes.axis_count, 1)
    return number % (_QUEUE_SIZE // width) * width


@inner
def _push_box(boxes: BoxSearch) -> None:
    start = _get_queue_offset(boxes, boxes.pushed)
    for index in range(boxes.axis_count):
        boxes.queue[start + 2 * index] = boxes.axes[index].lo
        boxes.queue[start + 2 * index + 1] = boxes.axes[index].hi
    boxes.pushed += 1


@inner
def _load_box(boxes: BoxSearch, number: int) -> None:
    start = _get_queue_offset(boxes, number)
    for index in range(boxes.axis_count):
        axis = boxes.axes[index]
        axis.lo, axis.hi = boxes.queue[start + 2 * index], boxes.queue[start + 2 * index + 1]


@inner
def _collapse_monotone(boxes: BoxSearch) -> bool:
    """Reduce each axis in which the goal is monotone to its minimising face."""
    collapsed = False
    for index in range(boxes.axis_count):
        axis = boxes.axes[index]
        slope = boxes.cells[axis.slope]
        minimum = axis.lo if slope.lo >= 0 else axis.hi if slope.hi <= 0 else INF
        if slope.lo == slope.hi == 0:
            minimum = choose_split(axis.lo, axis.hi)
        if axis.lo < axis.hi and abs(minimum) < INF:
            axis.lo, axis.hi, collapsed = minimum, minimum, True
    return collapsed


@inner
def _choose_centre(boxes: BoxSearch, continuous: bool) -> float:
    """Set the current point, and return a lower bound on the goal's change from it.

    This is the mean-value form, about the centre that gives the best lower bound (Baumann's).
    """
    change = 0.0
    for index in range(boxes.axis_count):
        axis = boxes.axes[index]
        slope = boxes.cells[axis.slope]
        best = (slope.hi * axis.lo - slope.lo * axis.hi) / (slope.hi - slope.lo)
        axis.point = (
            best if continuous and axis.lo < best < axis.hi else choose_split(axis.lo, axis.hi)
        )
        lo, hi = add(axis.lo, axis.hi, -axis.point, -axis.point)
        change = add_down(change, multiply(lo, hi, slope.lo, slope.hi)[0])
    return change if continuous else -INF


@inner
def _choose_split_axis(boxes: BoxSearch, continuous: bool) -> int:
    """Return the axis with the largest smear, or a pseudo-random one if slopes are unusable."""
    chosen, max_smear = -1, -1.0
    is_random = not continuous and boxes.pushed % 3 == 0
    for index in range(boxes.axis_count):
        axis = boxes.axes[index]
        if axis.lo < choose_split(axis.lo, axis.hi) < axis.hi:
            slope = boxes.cells[axis.slope]
            spread = slope.hi - slope.lo if continuous else max(slope.hi, -slope.lo)
            smear = spread * (axis.hi - axis.lo)
            if is_random or not smear < 1e300:
                smear = 1e300 * hash_to_unit(boxes.pushed, index)
            if smear > max_smear:
                chosen, max_smear = index, smear
    return chosen


@inner
def branch_and_bound(
    boxes: BoxSearch, goal: int, strict: bool, zero_set: int, limit: int
) -> SearchOutcome:
    """Prove `goal` >= 0, or > 0 if `strict`, before `spent` reaches `limit`.

    With a `zero_set`, only the points where that step is zero count. Boxes are processed breadth
    first, so that a difficult subregion cannot hide a violation elsewhere.
    """
    propagate_intervals(boxes.region)
    guide, need = goal if zero_set == NO_SLOT else zero_set, NONZERO * strict
    _prepare_search(boxes, goal, guide)
    value, guide_cell = boxes.cells[goal], boxes.cells[guide]
    boxes.pushed, taken, answer = 0, 0, SearchOutcome.HOLDS
    _push_box(boxes)
    while taken < boxes.pushed:
        if boxes.spent > limit or (boxes.pushed - taken + 3) * 2 * boxes.axis_count > _QUEUE_SIZE:
            return SearchOutcome.UNKNOWN
        _load_box(boxes, taken)
        taken += 1
        boxes.spent += _BOX_COST
        load_variables(boxes, False)
        _run_schedule(boxes, 0, boxes.values_end)
        if is_goal_proved(value, need) or (zero_set != NO_SLOT and has_facts(guide_cell, NONZERO)):
            continue
        continuous = zero_set == NO_SLOT and has_facts(value, DEFINED) and not boxes.may_jump
        bounded = value.hi - value.lo < INF
        _run_schedule(boxes, boxes.values_end, boxes.slopes_end)
        collapsed = continuous and _collapse_monotone(boxes)
        change, chosen = (
            _choose_centre(boxes, continuous),
            _choose_split_axis(boxes, continuous and bounded),
        )
        load_variables(boxes, True)
        _run_schedule(boxes, 0, boxes.values_end)
        if is_goal_violated(value, need) and (
            zero_set == NO_SLOT or guide_cell.lo == guide_cell.hi == 0
        ):
            return SearchOutcome.FAILS
        minimum = add_down(value.lo, change)
        if minimum > 0 or (minimum == 0 and not strict):
            continue
        if collapsed:
            _push_box(boxes)
        elif chosen < 0:
            answer = SearchOutcome.UNKNOWN
        else:
            axis = boxes.axes[chosen]
            end, axis.hi = axis.hi, choose_split(axis.lo, axis.hi)
            _push_box(boxes)
            axis.lo, axis.hi = axis.hi, end
            _push_box(boxes)
    return answer
