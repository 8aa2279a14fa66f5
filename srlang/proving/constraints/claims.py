"""The proof of one constraint, with the cheapest stages first.

One interval pass, then a few points, then definedness, jumps, the bounds, kinks and strictness.
"""

from srlang.compiled import Array, inner, kernel
from srlang.expr.expression import Op
from srlang.expr.program import (
    ONE,
    ZERO,
    Program,
    differentiate,
    emit,
    emit_leaf,
    emit_margin,
    emit_negation,
    emit_product,
    emit_sum,
)
from srlang.interval.arithmetic import INF
from srlang.proving.constraints.boxes import (
    SearchOutcome,
    branch_and_bound,
    choose_split,
    evaluate_through,
    hash_to_unit,
    init_axes,
    interpolate_range,
    mark_needed,
)
from srlang.proving.constraints.cells import (
    AT_TIES,
    CORNER,
    DEFINED,
    HAS_JUMPS,
    IS_POWER,
    ISOLATED_ZEROS,
    JUMPS,
    NONZERO,
    NONZERO_ON_LINES,
    NOWHERE,
    get_sign,
    has_facts,
    is_goal_proved,
    is_goal_violated,
)
from srlang.proving.constraints.definedness import ProofOutcome, prove_defined
from srlang.proving.constraints.goals import ProofState, decide_goal, get_search_limit
from srlang.proving.constraints.region import (
    NO_VARIABLE,
    ClaimRecord,
    emit_derivative,
    get_claim_inputs,
    is_pinned,
    load_formula,
    may_break_smoothness,
    needs_smoothness,
    propagate_intervals,
)

_SAMPLES, _THOROUGH_SAMPLES = 4, 500
_ALWAYS_JUMPS = HAS_JUMPS & ~IS_POWER

# The steps that must be at least 0 for the lower and for the upper bound to hold
Goals = tuple[int, int]


@inner
def _emit_goal(proof: ProofState, slot: int, bound: float) -> int:
    """Emit slot - bound, or return ONE if `bound` is -inf."""
    program = proof.region.program
    if bound == -INF:
        return ONE
    return emit_sum(program, slot, emit_negation(program, emit_leaf(program, Op.NUMBER, 0, bound)))


@inner
def _test_samples(
    proof: ProofState, formula: int, goals: Goals, required: int, premise: int
) -> ProofOutcome:
    """Test two opposite corners, then alternate other corners and pseudo-random points."""
    boxes = proof.boxes
    for trial in range(_THOROUGH_SAMPLES if proof.thorough else _SAMPLES):
        for index in range(boxes.axis_count):
            axis, fraction = boxes.axes[index], hash_to_unit(trial, index)
            known = proof.region.cells[axis.slot]
            if trial < 2 or trial & 1:
                fraction = 1.0 if trial == 1 or (trial > 1 and fraction > 0.5) else 0.0
            axis.point = interpolate_range(known.lo, known.hi, fraction)
        evaluate_through(boxes, max(goals[0], goals[1], premise), True)
        if has_facts(boxes.cells[formula], NOWHERE):
            return ProofOutcome.UNDEFINED
        for goal in goals:
            if is_goal_violated(boxes.cells[goal], required) and has_facts(
                boxes.cells[premise], DEFINED
            ):
                return ProofOutcome.BEYOND_BOUNDS
        if boxes.spent > proof.budget // 8:
            break
    return ProofOutcome.PROVED


@inner
def _prove_kinks_valid(proof: ProofState, claim: ClaimRecord, formula: int) -> ProofOutcome:
    """Prove that every kink is on the region's boundary or has the required convexity."""
    region = proof.region
    program, cells = region.program, region.cells
    pinned = is_pinned(region, claim.first) or is_pinned(region, claim.second)
    for slot in range(formula + 1):
        if not may_break_smoothness(region, claim, slot, NONZERO if pinned else NONZERO_ON_LINES):
            continue
        if proof.boxes.spent > proof.budget:
            return ProofOutcome.MAYBE_KINKED
        step, zero_set = program.steps[slot], emit_margin(program, slot)
        propagate_intervals(region)
        goal, strict = ZERO, True  # no point may have the margin at zero
        is_abs = step.op == Op.POWABS and cells[step.right].lo == cells[step.right].hi == 1
        corner = 1 if is_abs else CORNER[step.op]
        if pinned:
            if step.op == Op.POW and cells[zero_set].lo < 0:  # beside the region it may not be real
                return ProofOutcome.MAYBE_KINKED
        elif claim.is_shape and corner != 0:
            goal, strict = differentiate(program, formula, slot), False
            goal = goal if (claim.lo == 0) == (corner > 0) else emit_negation(program, goal)
        elif get_sign(cells[zero_set]) != 0:
            # What never changes sign cannot reach zero with a slope, except at the end of a line.
            inside = zero_set if AT_TIES[step.op] else int(step.left)
            slope = emit_derivative(region, inside, claim.first)
            slope = emit_derivative(region, inside, claim.second) if slope == ZERO else slope
            goal = emit(program, Op.SQUARE, slope, slope)
        if (
            branch_and_bound(proof.boxes, goal, strict, zero_set, get_search_limit(proof))
            != SearchOutcome.HOLDS
        ):
            return ProofOutcome.MAYBE_KINKED
    return ProofOutcome.PROVED


@inner
def _prove_jumps_valid(proof: ProofState, claim: ClaimRecord, formula: int) -> ProofOutcome:
    """Prove that lines cross jumps only in a monotonicity claim, and in its direction.

    On a box with a jump, the step's cell holds all values between the two sides. So the formula's
    derivative by that step gives the direction, even where several steps jump together.
    """
    region, boxes = proof.region, proof.boxes
    program, cells, along = region.program, region.cells, get_claim_inputs(region, claim)
    for slot in range(formula + 1):
        if has_facts(cells[slot], JUMPS) and IS_POWER[program.steps[slot].op]:
            return ProofOutcome.MAYBE_UNDEFINED
        if not has_facts(cells[slot], JUMPS) or cells[slot].inputs & along == 0:
            continue
        if claim.is_shape and is_pinned(region, claim.first):
            continue
        if needs_smoothness(claim):
            return ProofOutcome.MAYBE_JUMPING
        zero_set = emit_margin(program, slot)
        mark_needed(boxes, zero_set, zero_set, False)
        for below in range(slot):  # the margin's slope does not show a jump of its own
            if (
                boxes.needed[below]
                and has_facts(cells[below], JUMPS)
                and cells[below].inputs & along
            ):
                return ProofOutcome.MAYBE_JUMPING
        rise = emit_derivative(region, zero_set, claim.first)
        rise = emit_product(program, rise, differentiate(program, formula, slot))
        goal = rise if claim.lo == 0 else emit_negation(program, rise)
        if (
            branch_and_bound(boxes, goal, False, zero_set, get_search_limit(proof))
            != SearchOutcome.HOLDS
        ):
            return ProofOutcome.MAYBE_JUMPING
    return ProofOutcome.PROVED


@inner
def _emit_premise(program: Program, formula: int, slope: int, of_slope: bool) -> int:
    """Emit a step that is defined only where `formula` and `slope` are, away from any jump."""
    premise = emit(program, Op.ADD, formula, slope)
    for slot in range(formula + 1):
        if of_slope and _ALWAYS_JUMPS[program.steps[slot].op]:
            zero_set = emit_margin(program, slot)
            premise = emit(
                program, Op.ADD, premise, emit(program, Op.ABS_SLOPE, zero_set, zero_set)
            )
    return premise


@inner
def _is_flat_nearby(proof: ProofState, goal: int, premise: int) -> bool:
    """Return whether `goal` is zero on a segment of the line through the current point."""
    boxes = proof.boxes
    for index in range(boxes.axis_count):
        axis = boxes.axes[index]
        axis.lo = axis.hi = axis.after = axis.point
    axis = boxes.axes[0]  # the claim's variable comes first
    known = proof.region.cells[axis.slot]
    for end in (known.hi, known.lo):
        axis.after = end
        for _ in range(8):
            axis.after = choose_split(min(axis.point, axis.after), max(axis.point, axis.after))
            axis.lo, axis.hi = min(axis.point, axis.after), max(axis.point, axis.after)
            evaluate_through(boxes, max(goal, premise), False)
            is_flat = boxes.cells[goal].hi <= 0 and has_facts(boxes.cells[premise], DEFINED)
            if is_flat and axis.lo < axis.hi:
                return True
    return False


@inner
def _prove_bounds(proof: ProofState, goals: Goals, required: int, premise: int) -> ProofOutcome:
    outcome = ProofOutcome.PROVED
    for goal in goals:
        result = decide_goal(proof, goal, required, premise)
        if result == SearchOutcome.FAILS:
            return ProofOutcome.BEYOND_BOUNDS
        if result == SearchOutcome.UNKNOWN:
            outcome = ProofOutcome.UNDECIDED
    return outcome


@inner
def _prove_strict_shape(proof: ProofState, goal: int, premise: int) -> ProofOutcome:
    """Prove that a shape is strict: its derivative `goal` has only isolated zeros."""
    result = decide_goal(proof, goal, ISOLATED_ZEROS, premise)
    if result == SearchOutcome.FAILS and _is_flat_nearby(proof, goal, premise):
        return ProofOutcome.FLAT
    return ProofOutcome.PROVED if result == SearchOutcome.HOLDS else ProofOutcome.UNDECIDED


@inner
def _prove_claim(proof: ProofState, claim: ClaimRecord, tape: Array) -> ProofOutcome:
    region, program, cells = proof.region, proof.region.program, proof.region.cells
    region.first, region.second = claim.first, claim.second
    region.most_lines_suffice = claim.is_shape
    for position in range(len(tape)):
        region.most_lines_suffice &= not _ALWAYS_JUMPS[tape[position].op]
    formula = load_formula(region, tape, claim.offset)
    slope = emit_derivative(region, formula, claim.first)
    subject = emit_derivative(region, slope, claim.second)
    goals = (
        _emit_goal(proof, subject, claim.lo),
        _emit_goal(proof, emit_negation(program, subject), -claim.hi),
    )
    has_no_lines = claim.is_shape and is_pinned(region, claim.first)
    if has_no_lines:
        goals = ONE, ONE
    premise = _emit_premise(program, formula, slope, claim.first != NO_VARIABLE)
    propagate_intervals(region)
    init_axes(proof.boxes)
    required = NONZERO * (claim.strict and not claim.is_shape)

    outcome = ProofOutcome.PROVED
    if not (
        has_facts(cells[formula], DEFINED)
        and is_goal_proved(cells[goals[0]], required)
        and is_goal_proved(cells[goals[1]], required)
    ):
        outcome = _test_samples(proof, formula, goals, required, premise)
    if outcome == ProofOutcome.PROVED:
        outcome = prove_defined(proof, formula)
    if outcome == ProofOutcome.PROVED and proof.boxes.may_jump and claim.first != NO_VARIABLE:
        outcome = _prove_jumps_valid(proof, claim, formula)
    if outcome == ProofOutcome.PROVED:
        outcome = _prove_bounds(proof, goals, required, premise)
    if outcome == ProofOutcome.BEYOND_BOUNDS:
        evaluate_through(proof.boxes, subject, True)
        proof.subject = subject
    if outcome == ProofOutcome.PROVED and needs_smoothness(claim) and not has_no_lines:
        outcome = _prove_kinks_valid(proof, claim, formula)
    if outcome == ProofOutcome.PROVED and claim.strict and claim.is_shape:
        outcome = _prove_strict_shape(proof, goals[0] if claim.lo == 0 else goals[1], premise)
    return ProofOutcome.TOO_LARGE if program.overflowed else outcome


@kernel
def find_first_unproved(proof: ProofState, tape: Array, indices: Array) -> int:
    """Return the first of `indices` that is not proved, or -1. `proof` keeps the reason."""
    for position in range(len(indices)):
        proof.outcome = _prove_claim(proof, proof.claims[indices[position]], tape).value
        if proof.outcome != ProofOutcome.PROVED:
            return indices[position]
    return -1
