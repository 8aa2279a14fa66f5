"""Constraint checking during a search: probes for every formula, proofs for the best."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import cast

import numpy as np

from srlang.compiled import Array
from srlang.expr.tape import from_tape
from srlang.fitting import presets
from srlang.fitting.formula_fit import fit_formula
from srlang.fitting.observations import Observations
from srlang.fitting.probes import Probes
from srlang.language.claim_kinds import ValueClaim
from srlang.language.statements import Constraint
from srlang.problem.problem import REFINEMENT_ROWS, Problem
from srlang.proving.constraints.verdict import Verdict
lazy from srlang.proving.constraints.comparisons import ClaimVerifier
lazy from srlang.proving.constraints.elimination import parameters_to_variables, solve_equalities
lazy from srlang.proving.constraints.probe_layout import ProbeLayout
lazy from srlang.proving.constraints.prover import Prover
lazy from srlang.proving.constraints.stencils import TargetScale
lazy from srlang.proving.constraints.verifiers import make_verifier, run_verifier

_COMPARED_ROWS = 128  # rows on which solving the equalities minimises the change


class ConstraintChecker:
    """Checks a problem's constraints. Not thread-safe. Compiles nothing if there are none."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self.probes = problem, Probes()
        self.constraints = cast("Sequence[Constraint | ValueClaim]", problem.constraints.probed)
        self._hard = [c for c in self.constraints if isinstance(c, ValueClaim) and not c.weight]
        if self.constraints:
            data, y = problem.data, problem.data.y
            typical = float(y.mean()) if y.min() >= 0 or y.max() <= 0 else math.nan
            ranges = {name: data.ranges[name] for name in data.features}
            target = TargetScale(problem.all_rows.spread, typical)
            self._layout = ProbeLayout(self.constraints, problem.constraints.domain, ranges, target)
            self.probes = self._layout.probes

    @cached_property
    def prover(self) -> Prover:
        """The prover for derivative bounds, which come first among the constraints."""
        data = self._problem.data
        return Prover(self._problem.constraints, data.features, data.ranges)

    @cached_property
    def _verifiers(self) -> list[ClaimVerifier]:
        data = self._problem.data
        ranges = data.ranges | self._problem.constraints.domain
        return [make_verifier(claim, data.features, ranges) for claim in self._hard]

    def find_unproved(self, tapes: Sequence[Array]) -> Verdict | None:
        """Return the verdict of the first hard constraint not proved for a tape, or None."""
        for tape in tapes if self._problem.constraints.constraints else ():
            if (verdict := self.prover.find_unproved(tape)) is not None:
                return verdict
        for tape in tapes if self._hard else ():
            expr = from_tape(tape, self._problem.data.features)
            for verifier in self._verifiers:
                if not (verdict := run_verifier(verifier, expr, thorough=False)):
                    return verdict
        return None

    def add_witness(self, verdict: Verdict) -> None:
        """Add the verdict's witness as a probe, since similar formulas will fail there too."""
        if verdict.witness is not None:
            self._layout.add_witness(self.constraints.index(verdict.constraint), verdict.witness)

    @cached_property
    def has_equations(self) -> bool:
        """Whether a hard constraint is an equality, which probes meet only approximately."""
        return any(claim.is_equation for claim in self._hard)

    @property
    def is_expensive(self) -> bool:
        """Whether a proof takes as long as fitting a hundred formulas."""
        return bool(self._hard)

    def make_unsolved_verdict(self) -> Verdict:
        """Return the "unknown" verdict for a formula on which `solve_equations` failed."""
        return Verdict("unknown", next(claim for claim in self._hard if claim.is_equation))

    def solve_equations(
        self, tape: Array, values: Array, limits: Array | None = None
    ) -> Array | None:
        """Return the nearest `values[view, parameter]` that meet the equalities, or None."""
        if not (self.has_equations and values.size and np.isfinite(values).all()):
            return values
        data, verifiers = self._problem.data, [j for j in self._verifiers if j.claim.is_equation]
        form, names = parameters_to_variables(from_tape(tape, data.features))
        axes, views = {n: data.features.index(n) for n in form.get_names() if n not in names}, []
        for view_values, rows in zip(values.tolist(), self._problem.split[0], strict=False):
            rows = rows[:: -(-len(rows) // _COMPARED_ROWS)]
            columns = {name: data.X[rows, axis] for name, axis in axes.items()}
            views.append(
                solve_equalities(
                    form, dict(zip(names, view_values, strict=True)), verifiers, columns, limits
                )
            )
            if views[-1] is None:
                return None
        return np.array(views)

    def compute_loss_increase(self, tape: Array, old: Array, new: Array) -> tuple[float, float]:
        """Return the increase in loss and in held-out loss from the values old to new."""
        before, after = (
            fit_formula(self._rows, tape, x, presets.for_evaluation()) for x in (old, new)
        )
        return after.loss - before.loss, after.held_out_loss - before.held_out_loss

    @cached_property
    def _rows(self) -> Observations:
        return self._problem.subsample(REFINEMENT_ROWS)
