"""Goals, to which every proof reduces: a step is nonnegative on the region."""

import numpy as np

from srlang.compiled import ArrayField, Flag, Int, Struct, StructField, inner
from srlang.expr.expression import Op
from srlang.expr.program import NO_SLOT, emit_negation
from srlang.proving.constraints.boxes import (
    BoxSearch,
    SearchOutcome,
    branch_and_bound,
    evaluate_through,
    mark_needed,
    move_inwards,
)
from srlang.proving.constraints.cells import (
    ANALYTIC,
    DEFINED,
    ISOLATED_ZEROS,
    NONZERO,
    NONZERO_INSIDE,
    RARELY_ZERO,
    get_sign,
    has_facts,
    is_goal_proved,
    is_goal_violated,
    may_be_nonsmooth,
)
from srlang.proving.constraints.factoring import factor_goal
from srlang.proving.constraints.monomials import (
    NO_TERM,
    ZERO_TERM,
    TermAlgebra,
    get_power,
    multiply_terms,
)
from srlang.proving.constraints.region import (
    CLAIM,
    RegionState,
    emit_derivative,
    evaluate_step,
    get_variable_slot,
    propagate_intervals,
)

# A point on an edge may prove nothing, since the slope is infinite there or another factor is zero.
# These fractions of the distance to the interior point are then tried in order.
INWARD_STEPS = (0.0, 2.0**-40, 2.0**-24, 2.0**-12, 2.0**-5)


class ProofState(Struct):
    """The working state of the compiled prover."""

    claims = ArrayField(CLAIM)
    region = StructField(RegionState)
    boxes = StructField(BoxSearch)
    algebra = StructField(TermAlgebra)
    budget = Int()  # the most that one constraint may cost
    thorough = Flag()  # try many points before the proof, not a few
    outcome = Int()
    subject = Int()  # the slot of what is constrained; its cell is that at the witness

    def __init__(self, claims: np.ndarray, regions: np.ndarray, capacity: int) -> None:
        self.claims = claims
        self.region = RegionState(regions, capacity)
        self.boxes = BoxSearch(self.region, regions.shape[1])
        self.algebra = TermAlgebra(self.region)


@inner
def get_search_limit(proof: ProofState) -> int:
    """Return the cost limit for one search, which allows half of the remaining budget."""
    return (proof.boxes.spent + proof.budget) // 2


@inner
def propagate_facts(proof: ProofState, start: int) -> None:
    """Re-evaluate the steps from `start` on, to propagate new facts about earlier steps."""
    region = proof.region
    for slot in range(start, region.evaluated_count):
        if region.program.steps[slot].op >= Op.NEG:
            evaluate_step(region, slot, region.cells)
    proof.boxes.spent += region.evaluated_count - start


@inner
def get_interior_sign(proof: ProofState, slot: int) -> int:
    propagate_intervals(proof.region)
    move_inwards(proof.boxes, 1.0)
    evaluate_through(proof.boxes, slot, True)
    return get_sign(proof.boxes.cells[slot])


@inner
def _derive_zero_facts(proof: ProofState, last: int, on_lines: bool) -> None:
    """Mark steps as rarely zero if analytic and nonzero somewhere, or strictly monotone."""
    region, along = proof.region, 0
    steps, cells = region.program.steps, region.cells
    if on_lines:
        emit_derivative(region, last, region.first)
        along = cells[get_variable_slot(region, region.first)].inputs
    get_interior_sign(proof, last)
    for slot in range(last + 1):
        step, cell = steps[slot], cells[slot]
        if step.op < Op.NEG:
            cell.facts |= ANALYTIC
            continue
        a, b = cells[step.left], cells[step.right]
        if has_facts(cell, DEFINED) and not may_be_nonsmooth(step.op, a, b, NONZERO_INSIDE):
            cell.facts |= a.facts & b.facts & ANALYTIC
        if has_facts(cell, ANALYTIC) and has_facts(proof.boxes.cells[slot], NONZERO):
            cell.facts |= RARELY_ZERO | ISOLATED_ZEROS * (cell.inputs == along)
        if on_lines and has_facts(cell, DEFINED) and has_facts(cells[step.derivative], NONZERO):
            cell.facts |= RARELY_ZERO | ISOLATED_ZEROS
    propagate_facts(proof, 0)


@inner
def _fails_nearby(proof: ProofState, goal: int, required: int, premise: int) -> bool:
    """Return whether `goal` fails at or just inside the current point, with `premise` defined."""
    boxes = proof.boxes
    for fraction in INWARD_STEPS:
        move_inwards(boxes, fraction)
        evaluate_through(boxes, max(goal, premise), True)
        if is_goal_violated(boxes.cells[goal], required) and has_facts(
            boxes.cells[premise], DEFINED
        ):
            return True
    return False


@inner
def _decide_by_factors(proof: ProofState, goal: int, required: int) -> SearchOutcome:
    """Decide `goal` from the signs of its factors. FAILS only suggests a point."""
    algebra, boxes, cells = proof.algebra, proof.boxes, proof.region.cells
    mark_needed(boxes, goal, goal, False)
    term = factor_goal(algebra, boxes.needed, goal, required or RARELY_ZERO)
    boxes.spent += 2 * algebra.term_count
    if term == NO_TERM:
        return SearchOutcome.UNKNOWN
    if required == ISOLATED_ZEROS:
        _derive_zero_facts(proof, proof.region.program.count - 1, True)
    sign, limit = 1, get_search_limit(proof)
    for index in range(algebra.atom_count - 1, -1, -1):
        atom, power = algebra.atoms[index], get_power(algebra, term, index)
        if power == 0 or (power & 1 == 0 and has_facts(cells[atom.slot], required)):
            continue
        side = get_sign(cells[atom.slot])
        if side == 0 or not has_facts(cells[atom.slot], required):
            if atom.alike != NO_TERM and algebra.terms[atom.alike].width <= index:
                term = multiply_terms(algebra, term, atom.alike, power)
                continue
            side = side or get_interior_sign(proof, atom.slot) or 1
            part = int(atom.slot) if side > 0 else emit_negation(proof.region.program, atom.slot)
            result = branch_and_bound(
                boxes, part, not has_facts(cells[atom.slot], required), NO_SLOT, limit
            )
            if result != SearchOutcome.HOLDS:
                return result
        sign *= side if power & 1 else 1
    if algebra.failed:
        return SearchOutcome.UNKNOWN
    if required == 0 if term == ZERO_TERM else sign * algebra.terms[term].sign > 0:
        return SearchOutcome.HOLDS
    move_inwards(boxes, 1.0)
    return SearchOutcome.FAILS


@inner
def decide_goal(proof: ProofState, goal: int, required: int, premise: int) -> SearchOutcome:
    """Decide whether `goal` is nonnegative and has the zero facts in `required`.

    A point at which it fails counts only if the step `premise` is defined there.
    """
    propagate_intervals(proof.region)
    known = proof.region.cells[goal]
    if is_goal_proved(known, required):
        return SearchOutcome.HOLDS
    if proof.boxes.spent > proof.budget:
        return SearchOutcome.UNKNOWN
    if not proof.boxes.may_jump:
        _derive_zero_facts(proof, goal, required == ISOLATED_ZEROS)
        result = (
            SearchOutcome.HOLDS
            if is_goal_proved(known, required)
            else _decide_by_factors(proof, goal, required)
        )
        if result == SearchOutcome.HOLDS:
            return result
        if result == SearchOutcome.FAILS and _fails_nearby(proof, goal, required, premise):
            return result
    result = branch_and_bound(
        proof.boxes, goal, not has_facts(known, required), NO_SLOT, get_search_limit(proof)
    )
    if result == SearchOutcome.FAILS and not _fails_nearby(proof, goal, required, premise):
        return SearchOutcome.UNKNOWN
    return result
