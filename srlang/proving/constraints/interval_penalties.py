"""Penalties from one interval pass per constraint: the published NSGA-III objectives."""

import numpy as np

from srlang.compiled import Array, ArrayField, Struct, StructField, inner
from srlang.interval.arithmetic import INF
from srlang.proving.constraints.cells import DEFINED, NONZERO, NONZERO_INSIDE, has_facts
from srlang.proving.constraints.region import (
    CLAIM,
    MAX_STEPS,
    ClaimRecord,
    RegionState,
    emit_derivative,
    is_pinned,
    load_formula,
    may_break_smoothness,
    needs_smoothness,
    propagate_intervals,
)
lazy from srlang.proving.constraints.prover import Prover

_STRICT_PENALTY = 1e-300  # the penalty for reaching a bound that is strict


class PenaltyTable(Struct):
    """A Prover's constraints and scratch space. Not thread-safe."""

    claims = ArrayField(CLAIM)  # those with the same region are neighbours
    region = StructField(RegionState)

    def __init__(self, prover: Prover) -> None:
        self.claims = prover.claims[np.argsort(prover.claims["offset"], kind="stable")]
        self.region = RegionState(prover.proof_regions, MAX_STEPS)


@inner
def _compute_penalty(region: RegionState, claim: ClaimRecord, formula: int) -> float:
    if not has_facts(region.cells[formula], DEFINED):
        return INF
    if claim.is_shape and is_pinned(region, claim.first):
        return 0.0
    slot = emit_derivative(region, emit_derivative(region, formula, claim.first), claim.second)
    propagate_intervals(region)
    if needs_smoothness(claim):
        for step in range(formula + 1):
            required = NONZERO_INSIDE if claim.is_shape else NONZERO
            if may_break_smoothness(region, claim, step, required):
                return INF
    cell = region.cells[slot]
    below, above = 0.0, 0.0
    if cell.lo < claim.lo:
        below = claim.lo - cell.lo
    if cell.hi > claim.hi:
        above = cell.hi - claim.hi
    if claim.strict and below + above == 0:
        for bound, end in ((claim.lo, cell.lo), (claim.hi, cell.hi)):
            if bound == end and abs(bound) < INF and not (bound == 0 and has_facts(cell, NONZERO)):
                return _STRICT_PENALTY
    return INF if region.program.overflowed else below + above


@inner
def compute_interval_penalties(table: PenaltyTable, tape: Array, out: Array) -> None:
    """Write, for each constraint in order, how far its enclosure reaches beyond its bounds.

    These are equations 2 and 3 of "Shape-constrained Symbolic Regression with NSGA-III". A penalty
    is inf where the formula may be undefined or kinked, and 0 only for a constraint that is proved.
    """
    region, formula = table.region, 0
    for index in range(len(table.claims)):
        claim = table.claims[index]
        if index == 0 or claim.offset != region.offset:
            formula = load_formula(region, tape, claim.offset)
            propagate_intervals(region)
        out[claim.position] = _compute_penalty(region, claim, formula)
