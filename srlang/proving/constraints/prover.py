"""The Python interface of the prover: verdicts for constraints on formulas."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from srlang.compiled import Array
from srlang.expr.expression import Expr, number, variable
from srlang.expr.tape import from_tape, to_tape
from srlang.interval.subnormals import with_subnormals
from srlang.language.statements import Constraint, ConstraintSet, Range, Shape, SymbolicRange
from srlang.proving.constraints.calculus import MAX_TAPE_LENGTH
from srlang.proving.constraints.chords import find_violating_chord
from srlang.proving.constraints.claims import find_first_unproved
from srlang.proving.constraints.definedness import ProofOutcome
from srlang.proving.constraints.endpoints import (
    build_covering_sets,
    enclose_at,
    get_proof_range,
    rescale_formula,
    round_bounds_inward,
    round_inward,
    round_outward,
)
from srlang.proving.constraints.goals import ProofState
from srlang.proving.constraints.region import CLAIM, INITIAL_STEPS, MAX_STEPS, NO_VARIABLE
from srlang.proving.constraints.tails import trim_tails
from srlang.proving.constraints.verdict import Point, Verdict, format_point
lazy from srlang.egraph import find_equivalent_forms

# A budget is counted in interval operations, never in time, so that verdicts are deterministic.
QUICK_BUDGET, FULL_BUDGET = 60_000, 16_000_000
_MAX_FORMS = 3

_SUBJECTS = ("the value", "the slope", "the second derivative")
_UNKNOWN_REASONS = {
    ProofOutcome.MAYBE_UNDEFINED: "the formula may be undefined, or jump, near {}",
    ProofOutcome.MAYBE_KINKED: "the formula may have a kink near {}",
    ProofOutcome.MAYBE_JUMPING: "the formula may jump near {}",
    ProofOutcome.UNDECIDED: "neither a proof nor a violation was found; the doubt is near {}",
    ProofOutcome.TOO_LARGE: "the formula's derivatives are too large to work with",
}


class Prover:
    """Proves a fixed set of constraints for any formula over `variables`, on one thread.

    A variable ranges over the constraint's `on` or `where`, else its `domain` line, else the data's
    range, else all reals. `regions[constraint, variable]` has the result, as (low, high).
    """

    _proof: ProofState  # of the latest attempt

    @with_subnormals
    def __init__(
        self, constraints: ConstraintSet, variables: Sequence[str], data_ranges: Mapping[str, Range]
    ) -> None:
        self.constraints, self.variables = constraints.constraints, list(variables)
        default = dict.fromkeys(variables, (-math.inf, math.inf))
        default |= {**data_ranges, **constraints.domain}
        self._axes = {name: axis for axis, name in enumerate(variables)}
        default_box = np.array([round_inward(default[name]) for name in variables], float).reshape(
            -1, 2
        )
        self.regions, self.proof_regions = np.tile(default_box, (2, len(self.constraints), 1, 1))
        written = {name: r for name, r in default.items() if isinstance(r, SymbolicRange)}
        inexact = {name: r for name, r in written.items() if round_inward(r) != round_outward(r)}
        for index, c in enumerate(self.constraints):
            for name, extent in (inexact | c.region).items():
                if name in self._axes:
                    self.regions[index, self._axes[name]] = round_inward(extent)
                    self.proof_regions[index, self._axes[name]] = get_proof_range(c, name, extent)
        self.claims = self._encode_claims()
        self._proofs: dict[int, ProofState] = {}  # scratch space, by capacity
        self._hard = np.flatnonzero([c.weight is None for c in self.constraints])
        self._domain = constraints.domain
        self._covers = [Prover(c, variables, data_ranges) for c in build_covering_sets(constraints)]

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_proof": None, "_proofs": {}}

    @with_subnormals
    def check(self, expr: Expr) -> list[Verdict]:
        """Return a verdict for each constraint, using the full budget."""
        tape = to_tape(expr, self.variables)
        verdicts = [self._check_one(expr, tape, index) for index in range(len(self.constraints))]
        return [
            self._make_endpoint_verdict(index)
            if verdict and not self._prove_at_endpoints(tape, index, thorough=True)
            else verdict
            for index, verdict in enumerate(verdicts)
        ]

    @with_subnormals
    def find_unproved(self, tape: Array, include_soft: bool = False) -> Verdict | None:
        """Return the verdict of the first hard constraint unproved on the quick budget, or None."""
        indices = np.arange(len(self.constraints)) if include_soft else self._hard
        verdict = self._try_prove(tape, indices, thorough=False)
        for index in indices.tolist() if verdict is None and self._covers else ():
            if not self._prove_at_endpoints(tape, index, thorough=False):
                return self._make_endpoint_verdict(index)
        return verdict

    def _prove_at_endpoints(self, tape: Array, index: int, thorough: bool) -> bool:
        """Return whether constraint `index` also holds up to endpoints that are not floats."""
        indices = np.array([index])
        if not self._covers or self._covers[0]._try_prove(tape, indices, thorough=False) is None:
            return True
        expr = from_tape(tape, self.variables)
        forms = rescale_formula(expr, self.constraints[index], self._domain), expr
        for prover, form in zip(self._covers[::-1], forms, strict=True):
            if form.size <= MAX_TAPE_LENGTH:
                tape = to_tape(form, self.variables)
                if thorough and prover._check_one(form, tape, index):
                    return True
                if form is not expr and prover._try_prove(tape, indices, thorough=False) is None:
                    return True
        return False

    def _make_endpoint_verdict(self, index: int) -> Verdict:
        reason = "it holds inside the region, but may fail at an end that lies between two floats"
        return Verdict("unknown", self.constraints[index], reason=reason)

    def _encode_claims(self) -> np.ndarray:
        rows, offsets = [], dict[bytes, int]()
        for position, c in enumerate(self.constraints):
            region, bounds = self.proof_regions[position], round_bounds_inward(c.bounds)
            by = [*map(self._axes.__getitem__, c.by), NO_VARIABLE, NO_VARIABLE][:2]
            offset = offsets.setdefault(region.tobytes(), position * region.size)
            rows.append((*by, *bounds, offset, position, c.strict, c.shape != Shape.BOUNDS))
        return np.array(rows, CLAIM)

    def _try_prove(self, tape: Array, indices: Array, thorough: bool) -> Verdict | None:
        """Return the verdict of the first of `indices` that is not proved, or None."""
        while (index := self._run_kernel(tape, indices, thorough)) >= 0:
            verdict = self._make_verdict(index)
            if self._proof.outcome != ProofOutcome.UNDECIDED:
                return verdict
            if not self._prove_with_tails(tape, index, thorough):
                is_refuted = self._proof.outcome == ProofOutcome.BEYOND_BOUNDS
                return self._make_verdict(index) if is_refuted else verdict
            indices = indices[indices > index]
        return None

    def _prove_with_tails(self, tape: Array, index: int, thorough: bool) -> bool:
        """A claim on a formula that is defined: far out by its growth, and on the rest as usual."""
        constraint, original = self.constraints[index], self.proof_regions[index].copy()
        region = self._get_region(index)
        if np.isfinite(original).all() or any(len({*region[name]}) == 1 for name in constraint.by):
            return False
        expr = from_tape(tape, self.variables)
        bounds = round_bounds_inward(constraint.bounds)
        finite = trim_tails(expr, bounds, region, constraint.strict, constraint.by)
        if finite is None:
            return False
        ranges = self.proof_regions.reshape(-1)[self.claims["offset"][index] :][: original.size]
        try:
            ranges[:] = np.ravel([*finite.values()])
            return self._run_kernel(tape, np.array([index]), thorough) < 0
        finally:
            ranges[:] = original.ravel()

    def _run_kernel(self, tape: Array, indices: Array, thorough: bool) -> int:
        for capacity in (INITIAL_STEPS, MAX_STEPS) if len(tape) < INITIAL_STEPS else (MAX_STEPS,):
            if capacity not in self._proofs:
                self._proofs[capacity] = ProofState(self.claims, self.proof_regions, capacity)
            proof = self._proof = self._proofs[capacity]
            proof.budget, proof.thorough = FULL_BUDGET if thorough else QUICK_BUDGET, thorough
            index = find_first_unproved(proof, tape, indices)
            if index < 0 or proof.outcome != ProofOutcome.TOO_LARGE:
                break
        return index

    def _check_one(self, expr: Expr, tape: Array, index: int) -> Verdict:
        """Return the verdict for constraint `index`, trying the quick budget first."""
        proved, indices = Verdict("proved", self.constraints[index]), np.array([index])
        for thorough in (False, True):
            verdict = self._try_prove(tape, indices, thorough)
            if verdict is None:
                return proved
            if verdict.status == "violated":
                return verdict
            if (refutation := self._refute_by_values(expr, index)) is not None:
                return refutation
        assert verdict is not None
        return proved if self._prove_equivalent_form(expr, index) else verdict

    def _prove_equivalent_form(self, expr: Expr, index: int) -> bool:
        """Try equivalent forms, but only once definedness is proved: a form can hide a pole."""
        constraint, region = self.constraints[index], self._get_region(index)
        is_defined = self._proof.outcome in (ProofOutcome.UNDECIDED, ProofOutcome.MAYBE_KINKED)
        # Forms that are equal where a variable has one value may differ in their slope along it.
        if not is_defined or any(region[name][0] == region[name][1] for name in constraint.by):
            return False
        # The e-graph would compute with the float of pi, so it gets a variable in its place.
        masked = {number(sign * math.pi): variable(f"\0{sign}") for sign in (1, -1)}
        region |= {name.name: enclose_at(pi, {})[:2] for pi, name in masked.items()}
        unmasked = {name: pi for pi, name in masked.items()}
        forms = find_equivalent_forms(
            expr.map_leaves(lambda n: masked.get(n, n)), region, _MAX_FORMS
        )
        tapes = (to_tape(f.map_leaves(lambda n: unmasked.get(n, n)), self.variables) for f in forms)
        return any(
            self._try_prove(tape, np.array([index]), thorough=False) is None for tape in tapes
        )

    def _get_region(self, index: int) -> dict[str, Range]:
        return dict(
            zip(self.variables, map(tuple, self.proof_regions[index].tolist()), strict=True)
        )

    def _get_point(self, index: int, field: str) -> Point:
        """Return the proof's point `field`. Unused variables take their value nearest to 0."""
        boxes = self._proof.boxes
        values = [min(max(0.0, lo), hi) for lo, hi in self.regions[index].tolist()]
        axes = boxes.axes[: boxes.axis_count]
        for symbol, value in zip(axes["symbol"].tolist(), axes[field].tolist(), strict=True):
            values[symbol] = value + 0.0
        return dict(zip(self.variables, values, strict=True))

    def _make_verdict(self, index: int) -> Verdict:
        constraint, outcome = self.constraints[index], ProofOutcome(self._proof.outcome)
        point = self._get_point(index, "point")
        location = format_point(point)
        others: tuple[Point, ...] = ()
        if outcome in _UNKNOWN_REASONS:
            return Verdict("unknown", constraint, reason=_UNKNOWN_REASONS[outcome].format(location))
        if outcome == ProofOutcome.BEYOND_BOUNDS:
            lo, hi, *_ = self._proof.boxes.cells[self._proof.subject].tolist()
            low, high = round_outward(constraint.bounds)
            if (low, high) != round_bounds_inward(constraint.bounds) and low <= hi and lo <= high:
                reason = f"it comes within round-off of a bound that is no float, at {location}"
                return Verdict("unknown", constraint, reason=reason)
            value = _format_violation((lo / 2 + hi / 2 if lo < hi else lo) + 0.0, constraint)
            reason = f"{_SUBJECTS[len(constraint.by)]} is {value} at {location}"
        elif outcome == ProofOutcome.UNDEFINED:
            reason = f"undefined at {location}"
        elif outcome == ProofOutcome.POLE:
            others = self._get_point(index, "before"), self._get_point(index, "after")
            reason = f"undefined at a pole next to {location}"
        else:
            others = (self._get_point(index, "after"),)
            reason = (
                f"{_SUBJECTS[len(constraint.by)]} is 0 from {location} to {format_point(others[0])}"
            )
        return Verdict("violated", constraint, point, reason, others)

    def _refute_by_values(self, expr: Expr, index: int) -> Verdict | None:
        constraint = self.constraints[index]
        if (self.regions[index] != self.proof_regions[index]).any():
            return None  # no line of floats lies in the region
        points = find_violating_chord(
            expr, constraint, self._get_region(index), self._get_point(index, "point")
        )
        if points is None:
            return None
        witness, name = points.pop(len(points) - 2), constraint.by[0]
        neighbours = " and ".join(format_point({name: point[name]}) for point in points)
        reason = f"the value at {format_point(witness)} does not fit with that at {neighbours}"
        return Verdict("violated", constraint, witness, reason, tuple(points))


def _format_violation(value: float, constraint: Constraint) -> str:
    """Format `value` with 4 digits, or in full if it would then appear within the bounds."""
    short = f"{value:.4g}"
    low, high = constraint.bounds
    return repr(value) if low <= float(short) <= high and float(short) != value else short
