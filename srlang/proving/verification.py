"""Dispatch of each statement to the verifier for its type."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pkgutil import resolve_name
from typing import Any

from srlang.expr.expression import Expr
from srlang.language.statements import Claim, ConstraintSet, Range
from srlang.proving.constraints.verdict import Verdict
from srlang.proving.region_text import describe_region
lazy from srlang.proving.constraints.prover import Prover

# The function that verifies each Claim subclass, given the claim and a VerificationContext.
_VERIFIERS = {
    "Units": "srlang.proving.structure:verify_units",
    "Uses": "srlang.proving.structure:verify_uses",
    "Forbid": "srlang.proving.structure:verify_forbid",
    **dict.fromkeys(
        ("ComparisonChain", "ConditionalConstraint", "Limit", "Symmetry"),
        "srlang.proving.constraints.verifiers:verify_value_claim",
    ),
}
_STATUS_ORDER = ("violated", "unknown", "proved")


@dataclass(frozen=True)
class VerificationContext:
    """A formula to verify, with the constraints, variables and ranges that apply to it."""

    expr: Expr  # with numbers; one that is a named constant or parameter carries that name
    loaded: ConstraintSet
    variables: Sequence[str]
    data_ranges: Mapping[str, Range]


def verify_claim(claim: Claim, context: VerificationContext) -> Verdict:
    verify: Callable[[Any, VerificationContext], Verdict] = resolve_name(
        _VERIFIERS[type(claim).__name__]
    )
    return verify(claim, context)


def verify_statements(
    loaded: ConstraintSet,
    view_exprs: Sequence[Expr],
    variables: Sequence[str],
    data_ranges: Mapping[str, Range],
) -> list[Verdict]:
    """Return one verdict per statement, in order: the worst over `view_exprs`."""
    if loaded.constraints:
        prover = Prover(loaded, variables, data_ranges)

    def verify_view(expr: Expr) -> list[Verdict]:
        context = VerificationContext(expr, loaded, variables, data_ranges)
        proofs = iter(prover.check(expr) if loaded.constraints else ())
        return [
            verify_claim(each, context) if isinstance(each, Claim) else next(proofs)
            for each in loaded.verifiable
        ]

    by_statement = zip(*map(verify_view, view_exprs), strict=True)
    worst = (min(each, key=lambda v: _STATUS_ORDER.index(v.status)) for each in by_statement)
    names = list(dict.fromkeys(name for expr in view_exprs for name in expr.get_names()))
    ranges = {**data_ranges, **loaded.domain}
    return [replace(v, region=describe_region(v.constraint, names, ranges)) for v in worst]
