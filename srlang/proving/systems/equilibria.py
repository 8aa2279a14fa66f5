"""Verdicts on `equilibrium` and `stable equilibrium`."""

import math
from dataclasses import replace

import numpy as np

from srlang.expr.expression import Expr, Op
from srlang.expr.operators import ZERO, evaluate
from srlang.interval import enclose_expr
from srlang.language.claim_kinds import Comparison
from srlang.language.statements import Range
from srlang.language.system_claims import Equilibrium
from srlang.proving.constraints.calculus import differentiate_expr, replace_variables
from srlang.proving.constraints.comparisons import evaluate_at
from srlang.proving.constraints.endpoints import enclose_at
from srlang.proving.constraints.exact_algebra import collect_like_terms
from srlang.proving.constraints.round_off import EQUALITY_TOLERANCE
from srlang.proving.constraints.scope import Scope
from srlang.proving.constraints.signs import HOLDS, Requirement, decide_sign
from srlang.proving.constraints.verdict import Point, Verdict, format_point
from srlang.proving.systems.numeric_system import NumericSystem, select_worst
from srlang.proving.systems.spectrum import decide_stability


def verify_equilibrium(claim: Equilibrium, system: NumericSystem) -> Verdict:
    point = {name: system.bind(value) for name, value in claim.point.items()}
    free = replace(
        claim,
        conditions=tuple(x for x in claim.conditions if not point.keys() & x.margin.get_names()),
    )
    rates = {name: replace_variables(rate, point) for name, rate in system.rates.items()}
    ranges = system.default_ranges
    verdicts = {
        f"{name}'": _verify_zero(f"{name}'", rate, free, point, system)
        for name, rate in rates.items()
    }
    verdict = next(
        (each for each in verdicts.values() if each.status == "violated"), select_worst(verdicts)
    )
    if verdict and claim.is_stable:
        verdict = _verify_stability(verdict, point, system, Scope(free, ranges))
    names = [name for rate in rates.values() for name in rate.get_names()]
    verdict = system.add_region(replace(verdict, constraint=free), names, ranges)
    return replace(verdict, constraint=claim)


def _complete_witness(free_values: Point, point: dict[str, Expr]) -> Point:
    return free_values | {name: float(evaluate(x, free_values)) + 0.0 for name, x in point.items()}


def _verify_zero(
    label: str, rate: Expr, claim: Equilibrium, point: dict[str, Expr], system: NumericSystem
) -> Verdict:
    must_be_defined = sum(point.values(), rate)
    verdict = system.verify_comparisons(
        claim, [Comparison(rate, "=", ZERO)], must_be_defined, system.default_ranges
    )
    if verdict.witness is None:
        return verdict
    witness = _complete_witness(verdict.witness, point)
    is_defined = enclose_at(must_be_defined, verdict.witness)[2] and not verdict.others
    value = f"{evaluate_at(rate, verdict.witness):.4g}" if is_defined else "undefined"
    reason = f"{label} is {value} {'near' if verdict.others else 'at'} {format_point(witness)}"
    others = tuple(_complete_witness(other, point) for other in verdict.others)
    return replace(verdict, witness=witness, reason=reason, others=others)


def _enclose_number(leaf: Expr) -> Range:
    """The equilibrium holds up to round-off only, so stability must not depend on round-off."""
    radius = 0.0 if leaf.value.is_integer() else EQUALITY_TOLERANCE * abs(leaf.value)
    return leaf.value - radius, leaf.value + radius


def _may_be_at_kink(derivative: Expr) -> bool:
    """`enclose_expr` takes the slope of abs at 0 to be 0, so test each constant argument."""
    arguments = (node.args[0] for node in derivative.iter_nodes() if node.op == Op.ABS_SLOPE)
    enclosures = (enclose_expr(each, _enclose_number) for each in arguments if not each.get_names())
    return any(low <= 0 <= high for low, high, _ in enclosures)


def _verify_stability(
    at_rest: Verdict, point: dict[str, Expr], system: NumericSystem, scope: Scope
) -> Verdict:
    def report_unknown(reason: str) -> Verdict:
        return Verdict("unknown", at_rest.constraint, reason=reason)

    if inputs := [name for value in point.values() for name in value.get_names()]:
        return report_unknown(f"the point moves with '{inputs[0]}'; give that a value too")
    enclosures = []
    for rate in system.rates.values():
        for name in system.rates:
            entry = scope.restrict(replace_variables(differentiate_expr(rate, name), point))
            if _may_be_at_kink(entry):
                return report_unknown("the system may not be differentiable there")
            if entry.get_names() and decide_sign(entry, Requirement.DEFINED, scope, False) == HOLDS:
                entry = collect_like_terms(entry, scope.outer)
            if inputs := entry.get_names():
                return report_unknown(f"the Jacobian depends on '{inputs[0]}'; give it a value too")
            low, high, is_defined = enclose_expr(entry, _enclose_number)
            if not (is_defined and math.isfinite(high - low)):
                return report_unknown("the system may not be differentiable there")
            enclosures.append((low, high))
    lower, upper = np.array(enclosures).T.reshape(2, len(system.rates), -1)
    is_stable, abscissa = decide_stability(lower, upper)
    if is_stable is None:
        return report_unknown(
            "an eigenvalue of the Jacobian lies on or too near the imaginary axis, as at a centre, "
            "so the Jacobian does not show stability"
        )
    if is_stable:
        return at_rest
    witness = _complete_witness(scope.complete_point({}, system.names), point)
    reason = f"the Jacobian has an eigenvalue with real part {abscissa:.4g} at"
    return Verdict("violated", at_rest.constraint, witness, f"{reason} {format_point(witness)}")
