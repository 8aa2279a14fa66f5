"""Verdicts on `nonnegative`: forward invariance of an orthant.

The orthant is invariant if x' >= 0 on each face x = 0, and x' is locally Lipschitz there in the
states that could become negative: the sum w of their negative parts then has w' <= L*w, so it
stays 0 (Grönwall). Without the second condition, x' = -sqrt(abs(x)) would pass.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

from srlang.expr.expression import Expr, Op, call, variable
from srlang.expr.operators import OPERATORS, ZERO, substitute
from srlang.language.claim_kinds import Comparison, get_endpoints, make_range
from srlang.language.conditions import get_bounded_input
from srlang.language.statements import Range
from srlang.language.system_claims import REALS, Nonnegative
from srlang.proving.constraints.comparisons import evaluate_at
from srlang.proving.constraints.endpoints import enclose_at
from srlang.proving.constraints.exact_algebra import ExactAlgebra
from srlang.proving.constraints.verdict import Verdict, format_point
from srlang.proving.systems.numeric_system import NumericSystem, select_worst

_COLLAR_WIDTH = 2.0**-40  # of the layer outside a face; any positive width is sound


class _Regularity(NamedTuple):
    varies: bool  # with a state that could become negative
    may_jump: bool
    is_lipschitz: bool  # in those states, near the face


def verify_nonnegative(claim: Nonnegative, system: NumericSystem) -> Verdict:
    ranges = system.widest_ranges
    for state in claim.states:
        if ranges[state][0] < 0:
            ranges[state] = make_range(ZERO, get_endpoints(ranges[state])[1])
    unguarded = {*claim.states} - _find_guarded_states(system.rates)
    verdicts = {}
    for state in claim.states:
        conditions = tuple(x for x in claim.conditions if get_bounded_input(x) != state)
        face = replace(claim, region={state: (0.0, 0.0)}, conditions=conditions)
        verdicts[f"on the face {state} = 0"] = _verify_face(face, state, system, ranges, unguarded)
        if verdicts[f"on the face {state} = 0"].status == "violated":
            break
    worst = select_worst(verdicts)
    worst = worst if worst.status == "unknown" else list(verdicts.values())[-1]
    names = [name for state in claim.states for name in (state, *system.rates[state].get_names())]
    return system.add_region(replace(worst, constraint=claim), names, ranges)


def _verify_face(
    face: Nonnegative,
    state: str,
    system: NumericSystem,
    ranges: Mapping[str, Range],
    unguarded: Collection[str],
) -> Verdict:
    rate = system.rates[state]
    inward = [Comparison(ZERO, "<=", rate)]
    verdict = system.verify_comparisons(face, inward, rate, ranges)
    if verdict.witness is not None:
        if not enclose_at(rate, verdict.witness)[2] or verdict.others:
            return replace(verdict, reason=f"{state}' is {verdict.reason}")
        value, location = evaluate_at(rate, verdict.witness), format_point(verdict.witness)
        return replace(verdict, reason=f"{state}' is {value:.4g} at {location}")
    if not verdict or state not in unguarded:
        return verdict
    if _is_lipschitz_near_face(rate, face, system, ranges, unguarded):
        return verdict
    collar = {name: (-_COLLAR_WIDTH, ranges[name][1]) for name in unguarded}
    outside = replace(face, region=collar | {state: (-_COLLAR_WIDTH, 0.0)}, conditions=())
    if system.verify_comparisons(outside, inward, rate, ranges):
        return verdict
    reason = (
        f"{state}' >= 0 at {state} = 0, but it may not be Lipschitz there, so that a solution "
        "may leave all the same"
    )
    return Verdict("unknown", face, reason=reason)


def _get_exponent_range(node: Expr) -> Range:
    """Return an enclosure of the constant exponent of a power, or all reals if it varies."""
    return REALS if node.args[1].get_names() else enclose_at(node.args[1], {})[:2]


def _find_guarded_states(rates: Mapping[str, Expr]) -> set[str]:
    """Return the states below 0 of which the system is undefined, as it is by sqrt(2*x)."""
    guarded = set()
    for node in (node for rate in rates.values() for node in rate.iter_nodes()):
        if node.op == Op.POW:
            low, high = _get_exponent_range(node)
            is_root = math.isfinite(high - low) and math.floor(high) < low
        else:
            is_root = node.op == Op.SQRT
        if is_root and len(names := node.args[0].get_names()) == 1:
            algebra = ExactAlgebra({names[0]: REALS})
            base, state = algebra.to_polynomial(node.args[0]), variable(names[0])
            if base and base.leading > 0:
                is_multiple = base == algebra.to_polynomial(state).scale(base.leading)
                guarded |= {state.name} if is_multiple else set()
    return guarded


def _is_lipschitz_near_face(
    rate: Expr,
    face: Nonnegative,
    system: NumericSystem,
    ranges: Mapping[str, Range],
    unguarded: Collection[str],
) -> bool:
    """Return whether `rate`, which is defined on `face`, is Lipschitz near it in `unguarded`."""

    def avoids_singularity(node: Expr) -> bool:
        margin = substitute(OPERATORS[node.op].margin or ZERO, node)
        nonzero = Comparison(ZERO, "<", call(Op.ABS, margin))
        return bool(system.verify_comparisons(face, [nonzero], margin, ranges))

    def combine(node: Expr, args: list[_Regularity]) -> _Regularity:
        if not args:
            return _Regularity(node.op == Op.VARIABLE and node.name in unguarded, False, True)
        operator = OPERATORS[node.op]
        varies, may_jump = any(x.varies for x in args), any(x.may_jump for x in args)
        is_lipschitz = all(x.is_lipschitz for x in args)
        is_power = node.op in (Op.POW, Op.POWABS)
        least_exponent = _get_exponent_range(node)[0] if is_power else -math.inf
        if not is_lipschitz or not operator.margin or operator.corner or least_exponent >= 1:
            return _Regularity(varies, may_jump, is_lipschitz)
        if args[-1].may_jump if node.op == Op.DIV else may_jump:
            return _Regularity(varies, True, False)  # it may be unbounded though it is defined
        can_jump = operator.jumps is not None and least_exponent <= 0
        has_poles_only = not (operator.kinks or operator.jumps)
        if has_poles_only or not (varies or can_jump) or avoids_singularity(node):
            return _Regularity(varies, may_jump, True)
        return _Regularity(varies, True, not (varies or is_power))

    return rate.fold(combine).is_lipschitz
