"""Verdicts on comparisons, equations, and constraints whose region is not a box."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Literal

from srlang.expr.expression import Expr, Op, call
from srlang.expr.operators import ZERO
from srlang.expr.tape import to_tape
from srlang.language.claim_kinds import (
    Comparison,
    ComparisonChain,
    ConditionalConstraint,
    ValueClaim,
    find_model_leaves,
    get_derivative_variables,
    get_endpoints,
    make_model_leaf,
)
from srlang.language.statements import ConstraintSet, Range, Shape
from srlang.proving.constraints.calculus import (
    TooLargeError,
    check_size,
    substitute_model,
    substitute_point,
)
from srlang.proving.constraints.chords import find_chord_in_scope
from srlang.proving.constraints.connectivity import has_connected_lines
from srlang.proving.constraints.endpoints import enclose_at
from srlang.proving.constraints.exact_algebra import collect_like_terms
from srlang.proving.constraints.prover import Prover
from srlang.proving.constraints.round_off import EQUALITY_TOLERANCE, CancellingAlgebra
from srlang.proving.constraints.scope import Scope
from srlang.proving.constraints.signs import HOLDS, Decision, Requirement, decide_sign
from srlang.proving.constraints.verdict import Point, Verdict, format_point

APPROXIMATE_REASON = "to 12 digits"
_SAMPLES = 4


class ClaimVerifier:
    """The base class that verifies one claim, for any formula over `variables`."""

    def __init__(
        self, claim: ValueClaim, variables: Sequence[str], ranges: Mapping[str, Range]
    ) -> None:
        self.claim, self.variables, self.scope = claim, variables, Scope(claim, ranges)

    def verify(self, expr: Expr, thorough: bool) -> Verdict:
        raise NotImplementedError

    def report_proved(self, reason: str = "") -> Verdict:
        return Verdict("proved", self.claim, reason=reason)

    def report_unknown(self, reason: str) -> Verdict:
        return Verdict("unknown", self.claim, reason=reason)

    def report_violated(self, point: Point, reason: str, others: Sequence[Point] = ()) -> Verdict:
        """Return a violation at `point`, with `reason` as the prefix of its message."""
        witness, *sides = (self.scope.complete_point(x, self.variables) for x in (point, *others))
        return Verdict(
            "violated", self.claim, witness, f"{reason} {format_point(witness)}", (*sides,)
        )

    def format_point(self, point: Point) -> str:
        return format_point(self.scope.complete_point(point, self.variables))

    def report_undefined(self, finding: Decision, subject: str = "") -> Verdict:
        if finding.kind == "open":
            location = self.format_point(finding.point)
            return self.report_unknown(
                f"{subject or 'the formula'} may be undefined near {location}"
            )
        reason = "undefined at a pole next to" if finding.kind == "pole" else "undefined at"
        return self.report_violated(
            finding.point, f"{subject} is {reason}" if subject else reason, finding.sides
        )


class ComparisonVerifier(ClaimVerifier):
    def get_comparisons(self) -> Sequence[Comparison]:
        assert isinstance(self.claim, ComparisonChain)
        return self.claim.comparisons

    def verify(self, expr: Expr, thorough: bool) -> Verdict:
        finding = decide_sign(self.scope.restrict(expr), Requirement.DEFINED, self.scope, thorough)
        if finding != HOLDS:
            return self.report_undefined(finding)
        verdicts = [
            self._verify_comparison(link, expr, thorough) for link in self.get_comparisons()
        ]
        failed = [verdict for verdict in verdicts if not verdict]
        if failed:
            return max(failed, key=lambda verdict: verdict.status == "violated")
        return max(verdicts, key=lambda verdict: verdict.reason)

    def _verify_comparison(self, link: Comparison, expr: Expr, thorough: bool) -> Verdict:
        left, right = (
            self.scope.restrict(substitute_model(x, expr)) for x in (link.left, link.right)
        )
        if link.relation == "=":
            finding = decide_equal(left, right, self.scope, thorough)
        else:
            requirement = Requirement.POSITIVE if link.strict else Requirement.NONNEGATIVE
            margin = check_size(Comparison(left, link.relation, right).margin)
            finding = decide_sign(margin, requirement, self.scope, thorough)
        if finding == HOLDS:
            return self.report_proved(APPROXIMATE_REASON if link.relation == "=" else "")
        if finding.kind == "fails":
            return self._report_failure(link, left, right, finding.point)
        location = self.format_point(finding.point)
        if finding.kind == "open":
            return self.report_unknown(
                f"neither a proof nor a violation was found; the doubt is near {location}"
            )
        slopes = [
            x for x in find_model_leaves(link.left, link.right) if get_derivative_variables(x)
        ]
        for leaf in slopes:  # a derivative may exist where its formula is undefined
            slope = self.scope.restrict(substitute_model(leaf, expr))
            is_uncertain = finding.kind == "pole" or not enclose_at(slope, finding.point)[2]
            if (
                is_uncertain
                and decide_sign(slope, Requirement.DEFINED, self.scope, thorough) != HOLDS
            ):
                return self.report_unknown(f"the formula may have a kink near {location}")
        return self.report_undefined(finding, "the comparison")

    def _report_failure(self, link: Comparison, left: Expr, right: Expr, point: Point) -> Verdict:
        a, b = format_distinct(evaluate_at(left, point), evaluate_at(right, point))
        phrase = {"=": "is not", "<": "is not below", "<=": "is above"}[link.relation]
        return self.report_violated(point, f"{a} {phrase} {b} at")


class ConditionalVerifier(ComparisonVerifier):
    """Tries a proof on the whole box first, then on the derivative's formula under conditions."""

    def __init__(
        self, claim: ConditionalConstraint, variables: Sequence[str], ranges: Mapping[str, Range]
    ):
        super().__init__(claim, variables, ranges)
        self._constraint, self._narrowed, self._ranges = claim.constraint, claim, ranges
        self._prover = Prover(ConstraintSet((claim.constraint,), dict(ranges)), variables, {})

    def get_comparisons(self) -> Sequence[Comparison]:
        return bounds_to_comparisons(
            self._constraint.by, self._constraint.bounds, self._constraint.strict
        )

    def verify(self, expr: Expr, thorough: bool) -> Verdict:
        if self._prover.find_unproved(to_tape(expr, self.variables), include_soft=True) is None:
            return self.report_proved()
        verdict = super().verify(expr, thorough)
        if verdict.status != "violated" and self._may_have_gaps:
            verdict = self._judge_across_gaps(expr, verdict)
        if thorough and verdict.status == "unknown" and all(self._prover.check(expr)):
            return self.report_proved()
        return verdict

    @cached_property
    def _may_have_gaps(self) -> bool:
        """Bounds on a derivative are local, but a shape compares values across a gap too."""
        is_shape = self._constraint.shape != Shape.BOUNDS
        return is_shape and not has_connected_lines(self._narrowed, self._ranges)

    def _judge_across_gaps(self, expr: Expr, local_verdict: Verdict) -> Verdict:
        name = self._constraint.by[0]
        if points := find_chord_in_scope(self.scope.restrict(expr), self._constraint, self.scope):
            witness = points.pop(len(points) - 2)
            beside = " and ".join(format_point({name: point[name]}) for point in points)
            return self.report_violated(
                witness, f"the value at {beside} does not fit with that at", points
            )
        reason = f"it holds on each connected part, but the region may have a gap along {name}"
        return self.report_unknown(reason) if local_verdict else local_verdict

    def _report_failure(self, link: Comparison, left: Expr, right: Expr, point: Point) -> Verdict:
        is_shape, by = self._constraint.shape != Shape.BOUNDS, self._constraint.by
        # A shape fails only on a segment of nonzero length; an isolated zero slope is allowed.
        is_certain = enclose_at(right - left, point)[1] < 0 and self.scope.contains(point, True)
        if is_shape and (not is_certain or by[0] in self.scope.fixed):
            return self.report_unknown(
                f"it may be level, or only just fail, at {self.format_point(point)}"
            )
        subject, bound = (left, right) if link.left.op == Op.HOLE else (right, left)
        value, _ = format_distinct(evaluate_at(subject, point), evaluate_at(bound, point))
        name = ("the value", "the slope", "the second derivative")[len(by)]
        return self.report_violated(point, f"{name} is {value} at")


def bounds_to_comparisons(by: tuple[str, ...], bounds: Range, strict: bool) -> list[Comparison]:
    relation: Literal["<", "<="] = "<" if strict else "<="
    (low, high), leaf = get_endpoints(bounds), make_model_leaf(by)
    links = Comparison(low, relation, leaf), Comparison(leaf, relation, high)
    finite = [link for link, bound in zip(links, bounds, strict=True) if math.isfinite(bound)]
    return finite or [Comparison(leaf, "<=", leaf)]


def decide_equal(left: Expr, right: Expr, scope: Scope, thorough: bool) -> Decision:
    """Whether both are defined and, round-off aside, agree to 12 digits at every point."""
    gap = check_size(left - right)
    if (finding := decide_sign(gap, Requirement.DEFINED, scope, thorough)) != HOLDS:
        return finding
    if not (forms := _list_residual_forms(left, right, scope.outer, for_proof=True)):
        return HOLDS
    tolerance = call(Op.ABS, min(right, left, key=lambda side: (len(side.get_names()), side.size)))
    tolerance = ZERO if ZERO in (left, right) else tolerance * EQUALITY_TOLERANCE
    for form in forms:
        findings = [
            decide_sign(check_size(margin), Requirement.NONNEGATIVE, scope, thorough)
            for margin in (tolerance - form, tolerance + form)
        ]
        if findings == [HOLDS, HOLDS]:
            return HOLDS
        if any(each.kind == "fails" for each in findings):
            break
    finding = max(findings, key=lambda each: (each.kind == "fails", each != HOLDS))
    names = [*gap.get_names(), *scope.linked]
    suspects = [scope.complete_point(x, names) for x in (finding.point, {})]
    for point in (*suspects, *scope.sample_points(names, _SAMPLES)):
        if scope.contains(point) and _differs_at(left, right, point):
            return Decision("fails", point)
    return Decision("open", suspects[0])


def _list_residual_forms(
    left: Expr, right: Expr, box: Mapping[str, Range], for_proof: bool
) -> list[Expr]:
    """Forms of `left - right` without the terms that cancel to round-off; none if all do."""
    algebra, gap = CancellingAlgebra(box), left - right
    try:
        if algebra.is_zero(algebra.to_polynomial(gap)):
            return []
        residual, has_cancelled = algebra.compute_residual(left, right, for_proof)
        if algebra.is_zero(residual):
            return []
        return [algebra.to_expr(residual)] if has_cancelled else [algebra.to_expr(residual), gap]
    except TooLargeError:
        return [collect_like_terms(gap, box), gap]


def _differs_at(left: Expr, right: Expr, point: Point) -> bool:
    """At a point all terms are like terms, so this allows for the most round-off."""
    left, right = substitute_point(left, point), substitute_point(right, point)
    if not (forms := _list_residual_forms(left, right, {}, for_proof=False)):
        return False
    tolerance = call(Op.MIN, call(Op.ABS, left), call(Op.ABS, right)) * EQUALITY_TOLERANCE
    low, _, is_defined = enclose_at(call(Op.ABS, forms[0]) - tolerance, {})
    return is_defined and low > 0


def evaluate_at(expr: Expr, point: Point) -> float:
    low, high, _ = enclose_at(expr, point)
    return (low / 2 + high / 2 if low < high else low) + 0.0


def format_distinct(a: float, b: float) -> tuple[str, str]:
    """Format `a` and `b` with 4 digits, or in full if they would then look equal."""
    short = f"{a:.4g}", f"{b:.4g}"
    return (repr(a), repr(b)) if short[0] == short[1] and a != b else short
