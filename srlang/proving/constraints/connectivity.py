"""Whether conditions leave gaps in a line. A derivative's sign orders values only if not."""

from collections.abc import Mapping
from dataclasses import replace

from srlang.expr.expression import Expr
from srlang.language.claim_kinds import Comparison, ConditionalConstraint
from srlang.language.statements import ConstraintSet, Range, Shape
from srlang.proving.constraints.calculus import differentiate_expr
from srlang.proving.constraints.endpoints import enclose_on
from srlang.proving.constraints.prover import Prover
from srlang.proving.constraints.scope import Scope
from srlang.proving.constraints.signs import HOLDS, Requirement, decide_sign

_INF = float("inf")


def has_connected_lines(claim: ConditionalConstraint, ranges: Mapping[str, Range]) -> bool:
    """Whether each line along a variable of `claim.by` provably meets the region in one interval.

    An intersection of intervals is an interval, so the conditions are tested one at a time.
    """
    scope = Scope(claim, ranges)
    return all(
        _is_quasiconcave(link.margin, name, claim, scope)
        or _is_monotone_where_met(link, name, claim, scope)
        for link in scope.conditions
        for name in dict.fromkeys(claim.by)
        if name in link.margin.get_names()
    )


def _is_quasiconcave(margin: Expr, name: str, claim: ConditionalConstraint, scope: Scope) -> bool:
    box = {each: scope.outer[each] for each in margin.get_names()}
    template = replace(claim.constraint, strict=False, region={}, weight=None)
    shapes = (
        replace(template, shape=Shape.MONOTONE, by=(name,), bounds=(0.0, _INF)),
        replace(template, shape=Shape.MONOTONE, by=(name,), bounds=(-_INF, 0.0)),
        replace(template, shape=Shape.CURVATURE, by=(name, name), bounds=(-_INF, 0.0)),
    )
    return any(all(Prover(ConstraintSet((x,)), list(box), box).check(margin)) for x in shapes)


def _is_monotone_where_met(
    link: Comparison, name: str, claim: ConditionalConstraint, scope: Scope
) -> bool:
    """A continuous margin that moves one way wherever it is at least 0 changes sign once."""
    if not enclose_on(link.margin, scope.outer)[2]:
        return False
    alone, rate = (
        Scope(replace(claim, conditions=(link,)), scope.ranges),
        differentiate_expr(link.margin, name),
    )
    return any(
        decide_sign(goal, Requirement.POSITIVE, alone, True) == HOLDS for goal in (rate, -rate)
    )
