"""Proof that the formula, as printed, is defined on the whole region.

Each step that one interval pass leaves undecided puts a condition on its argument. That is proved
as a separate goal and then recorded as a fact for later steps.
"""

from enum import IntEnum, auto

from srlang.compiled import inner
from srlang.expr.expression import Op
from srlang.expr.program import ONE, emit_margin, emit_negation
from srlang.interval.arithmetic import INF
from srlang.proving.constraints.boxes import (
    BoxSearch,
    SearchOutcome,
    choose_split,
    evaluate_through,
    move_inwards,
)
from srlang.proving.constraints.cells import (
    DEFINED,
    DOMAIN,
    HAS_JUMPS,
    HAS_LIMITED_DOMAIN,
    HAS_POLES,
    IS_POWER,
    JUMPS,
    KEEPS_ZEROS,
    NEVER_ZERO,
    NONZERO,
    NOWHERE,
    get_sign,
    has_facts,
    is_integer,
    store_intersection,
)
from srlang.proving.constraints.goals import (
    INWARD_STEPS,
    ProofState,
    decide_goal,
    get_interior_sign,
    propagate_facts,
)
from srlang.proving.constraints.region import RegionState, propagate_intervals


class ProofOutcome(IntEnum):
    PROVED = 0
    # Violated, at the current point:
    BEYOND_BOUNDS = auto()
    UNDEFINED = auto()
    POLE = auto()  # between `before` and `after`
    FLAT = auto()  # from there to `after`
    # Unknown:
    MAYBE_UNDEFINED = auto()
    MAYBE_KINKED = auto()
    MAYBE_JUMPING = auto()
    UNDECIDED = auto()
    TOO_LARGE = auto()


@inner
def _find_zero_factor(region: RegionState, slot: int) -> int:
    """Return the innermost factor of `slot` that may be zero and would make `slot` zero."""
    while True:
        step = region.program.steps[slot]
        if not (KEEPS_ZEROS[step.op] or step.op == Op.MUL or step.op == Op.DIV):
            return slot
        slot = int(step.right if has_facts(region.cells[step.left], NONZERO) else step.left)


@inner
def _get_strict_sign(boxes: BoxSearch, slot: int) -> int:
    """Return the proved sign of `slot` at the current point, or 0."""
    evaluate_through(boxes, slot, True)
    return get_sign(boxes.cells[slot]) * has_facts(boxes.cells[slot], NONZERO)


@inner
def _bisect_zero(boxes: BoxSearch, slot: int) -> None:
    """Bisect for a zero of `slot`, from the interior point (positive) to the current point."""
    for index in range(boxes.axis_count):
        axis = boxes.axes[index]
        axis.before, axis.after = axis.interior, axis.point
    for index in range(boxes.axis_count):  # one variable at a time, so that exact zeros are hit
        axis = boxes.axes[index]
        axis.point = axis.before
        side = _get_strict_sign(boxes, slot)
        if side == 0:
            return
        if side < 0:
            axis.after = axis.point
            continue
        for other in range(boxes.axis_count):
            boxes.axes[other].before = boxes.axes[other].point
        while side != 0:
            lo, hi = min(axis.before, axis.after), max(axis.before, axis.after)
            axis.point = choose_split(lo, hi)
            side = _get_strict_sign(boxes, slot) if lo < axis.point < hi else 0
            if side > 0:
                axis.before = axis.point
            elif side < 0:
                axis.after = axis.point
        return


@inner
def _is_undefined_nearby(boxes: BoxSearch, slot: int) -> bool:
    for fraction in INWARD_STEPS:
        move_inwards(boxes, fraction)
        evaluate_through(boxes, slot, True)
        if has_facts(boxes.cells[slot], NOWHERE):
            return True
    return False


@inner
def _record_facts(proof: ProofState, slot: int, lo: float, hi: float, facts: int) -> None:
    cell = proof.region.cells[slot]
    store_intersection(cell, cell, lo, hi, facts)
    propagate_facts(proof, slot + 1)


@inner
def _prove_nonzero(proof: ProofState, slot: int, divisor: int) -> ProofOutcome:
    """Show that `divisor`, on which the step `slot` would fail, is never zero."""
    region, boxes = proof.region, proof.boxes
    step = region.program.steps[slot]
    while not has_facts(region.cells[divisor], NONZERO):
        part = _find_zero_factor(region, divisor)
        side = get_interior_sign(proof, part) or 1
        goal = part if side > 0 else emit_negation(region.program, part)
        positive_inside = has_facts(boxes.cells[part], NONZERO)
        result = decide_goal(proof, goal, NONZERO, ONE)
        if result == SearchOutcome.HOLDS:
            _record_facts(
                proof, part, 0.0 if side > 0 else -INF, INF if side > 0 else 0.0, NEVER_ZERO
            )
            continue
        if result == SearchOutcome.UNKNOWN:
            return ProofOutcome.MAYBE_UNDEFINED
        crosses = positive_inside and not boxes.may_jump and _get_strict_sign(boxes, goal) < 0
        if crosses:
            _bisect_zero(boxes, goal)
        evaluate_through(boxes, slot, True)
        if has_facts(boxes.cells[slot], NOWHERE):
            return ProofOutcome.UNDEFINED
        always_pole = not IS_POWER[step.op] or region.cells[step.right].hi < 0
        return ProofOutcome.POLE if crosses and always_pole else ProofOutcome.MAYBE_UNDEFINED
    return ProofOutcome.PROVED


@inner
def _prove_step_defined(proof: ProofState, slot: int) -> ProofOutcome:
    region = proof.region
    step, goal = region.program.steps[slot], emit_margin(region.program, slot)
    propagate_intervals(region)
    op, exponent = step.op, region.cells[step.right]
    if HAS_LIMITED_DOMAIN[op] and not (op == Op.POW and is_integer(exponent)):
        result = decide_goal(proof, goal, 0, ONE)
        if result == SearchOutcome.FAILS and _is_undefined_nearby(proof.boxes, slot):
            return ProofOutcome.UNDEFINED
        if result != SearchOutcome.HOLDS:
            return ProofOutcome.MAYBE_UNDEFINED
        _record_facts(proof, goal, 0.0, INF, 0)
        if goal != step.left:
            _record_facts(proof, step.left, DOMAIN[op, 0], DOMAIN[op, 1], 0)
    if IS_POWER[op] and (exponent.lo > 0 or step.left == step.right):
        return ProofOutcome.PROVED
    if HAS_POLES[op]:
        outcome = _prove_nonzero(proof, slot, goal)
        if not (outcome == ProofOutcome.MAYBE_UNDEFINED and IS_POWER[op] and exponent.lo >= 0):
            return outcome
    if HAS_JUMPS[op]:
        region.cells[slot].facts |= JUMPS
        proof.boxes.may_jump = True
    return ProofOutcome.PROVED


@inner
def prove_defined(proof: ProofState, formula: int) -> ProofOutcome:
    cells = proof.region.cells
    for slot in range(formula + 1):
        if has_facts(cells[slot], NOWHERE):
            return ProofOutcome.UNDEFINED
        if not has_facts(cells[slot], DEFINED):
            if proof.boxes.spent > proof.budget:
                return ProofOutcome.MAYBE_UNDEFINED
            outcome = _prove_step_defined(proof, slot)
            if outcome != ProofOutcome.PROVED:
                return outcome
            _record_facts(proof, slot, -INF, INF, DEFINED)
    return ProofOutcome.PROVED
