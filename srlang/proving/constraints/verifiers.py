"""The verifier for each type of value claim."""

from collections.abc import Mapping, Sequence
from typing import Any

from srlang.expr.expression import Expr, Op, number
from srlang.interval.subnormals import with_subnormals
from srlang.language.claim_kinds import (
    ComparisonChain,
    ConditionalConstraint,
    Limit,
    Symmetry,
    ValueClaim,
)
from srlang.language.statements import Range
from srlang.proving.constraints.calculus import TooLargeError
from srlang.proving.constraints.comparisons import (
    ClaimVerifier,
    ComparisonVerifier,
    ConditionalVerifier,
)
from srlang.proving.constraints.limit_proofs import LimitVerifier
from srlang.proving.constraints.symmetry_proofs import SymmetryVerifier
from srlang.proving.constraints.verdict import Verdict
lazy from srlang.proving.verification import VerificationContext

_VERIFIER_TYPES: dict[type, Any] = {
    ComparisonChain: ComparisonVerifier,
    ConditionalConstraint: ConditionalVerifier,
    Limit: LimitVerifier,
    Symmetry: SymmetryVerifier,
}


def make_verifier(
    claim: ValueClaim, variables: Sequence[str], ranges: Mapping[str, Range]
) -> ClaimVerifier:
    return _VERIFIER_TYPES[type(claim)](claim, variables, ranges)


@with_subnormals
def run_verifier(verifier: ClaimVerifier, expr: Expr, thorough: bool) -> Verdict:
    """Return the verdict on `expr`. If `thorough`, retry an unknown one on the full budget."""
    numeric = expr.map_leaves(lambda x: x if x.op == Op.VARIABLE else number(x.value))
    if verifier.scope.find_undecided(verifier.scope.outer) is None:
        return verifier.report_unknown("no point of its region meets its conditions")
    try:
        verdict = verifier.verify(numeric, False)
        return (
            verifier.verify(numeric, True) if thorough and verdict.status == "unknown" else verdict
        )
    except TooLargeError:
        return verifier.report_unknown("the formula or its derivatives are too large to work with")


def verify_value_claim(claim: ValueClaim, context: VerificationContext) -> Verdict:
    ranges = {**context.data_ranges, **context.loaded.domain}
    return run_verifier(make_verifier(claim, context.variables, ranges), context.expr, True)
