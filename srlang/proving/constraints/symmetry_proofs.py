"""Verdicts on symmetries: refuted at a pair of points, or proved by exact algebra."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from srlang.expr.expression import Expr, Op, call, variable
from srlang.expr.operators import OPERATORS, ZERO, UnitRule, evaluate
from srlang.language.claim_kinds import FACTOR, Symmetry
from srlang.proving.constraints.calculus import TooLargeError, replace_variables, substitute_point
from srlang.proving.constraints.comparisons import (
    APPROXIMATE_REASON,
    ClaimVerifier,
    evaluate_at,
    format_distinct,
)
from srlang.proving.constraints.endpoints import enclose_at
from srlang.proving.constraints.exact_algebra import ExactAlgebra, collect_like_terms
from srlang.proving.constraints.polynomials import ONE_POLY, ZERO_POLY, Polynomial
from srlang.proving.constraints.round_off import EQUALITY_TOLERANCE, ROUND_OFF
from srlang.proving.constraints.signs import HOLDS, Requirement, decide_sign
from srlang.proving.constraints.verdict import Point, Verdict, format_point

_SHIFT = variable("\0shift")  # 1, but it marks what a period has added
_SAMPLES, _THOROUGH_SAMPLES, _CONFIRM_COUNT = 8, 400, 3
_FACTORS = (2.0, 0.5, 16.0, 1 / 16)
_REFUTATION_TOLERANCE = 1e-9  # relative; smaller gaps may be due to 12-digit constants
_MAX_AMPLIFIED_ERROR = 1e-6  # relative, between values that an inexact symmetry equates
_MAX_TOLERATED_TURNS = 1000  # the tolerance of a phase grows with the half-turns up to this count


class SymmetryVerifier(ClaimVerifier):
    claim: Symmetry

    def verify(self, expr: Expr, thorough: bool) -> Verdict:
        scope, reason = self.scope, ""
        if (
            finding := decide_sign(scope.restrict(expr), Requirement.DEFINED, scope, thorough)
        ) != HOLDS:
            return self.report_undefined(finding)
        unknown = None
        for transform, factor in self.claim.get_transformations():
            is_exact = self._prove_invariant(expr, transform, factor)
            if is_exact is not None and self._is_image_defined(expr, transform, thorough):
                reason = reason if is_exact else APPROXIMATE_REASON
                if not is_exact and self._amplifies_error(expr, transform, factor):
                    unknown = self.report_unknown("it needs rounding, which the formula amplifies")
            elif (violation := self._refute(expr, transform, factor, thorough)) is not None:
                return violation
            else:
                unknown = self.report_unknown(
                    "no values contradict it, but algebra does not show it"
                )
        return self.report_proved(reason) if unknown is None else unknown

    def _prove_invariant(self, expr: Expr, transform: dict[str, Expr], factor: Expr) -> bool | None:
        """Return True if proved exactly, False if proved to 12 digits, and None if unproved."""
        scope, amount = self.scope, self.claim.amount
        try:
            if self.claim.kind == "homogeneous":
                return self._is_homogeneous(expr)
            if amount is not None:
                transform = {name: variable(name) + amount * _SHIFT for name in transform}
            scope.outer[_SHIFT.name] = 1.0, 1.0
            algebra = _PeriodicAlgebra(scope.outer, scope.positive)
            gap = algebra.to_polynomial(
                scope.restrict(replace_variables(expr, transform) - factor * expr)
            )
            return algebra.is_exact if algebra.is_zero(gap) else None
        except TooLargeError:
            return None

    def _amplifies_error(self, expr: Expr, transform: dict[str, Expr], factor: Expr) -> bool:
        """Whether the last digit of a frequency or an exponent changes typical values."""
        sides = replace_variables(expr, transform), factor * expr
        transformed, expected = (
            self.scope.restrict(substitute_point(x, {FACTOR.name: 2.0})) for x in sides
        )
        columns = self.scope.sample_columns((transformed + expected).get_names(), _SAMPLES)
        a, b = evaluate(transformed, columns), evaluate(expected, columns)
        with np.errstate(all="ignore"):
            differs = np.ravel(np.abs(a - b) > _MAX_AMPLIFIED_ERROR * np.abs(b))
        return bool(2 * differs.sum() >= max(len(differs), 1))

    def _is_homogeneous(self, expr: Expr) -> bool | None:
        assert self.claim.amount is not None
        unbounded = dict.fromkeys(expr.get_names(), (-math.inf, math.inf))
        for form in expr, collect_like_terms(expr, unbounded):
            degrees = _DegreeAnalysis(self.claim.by, ExactAlgebra(unbounded))
            if degrees.has_degree(form, self.claim.amount):
                return degrees.is_exact
        return None

    def _is_image_defined(self, expr: Expr, transform: dict[str, Expr], thorough: bool) -> bool:
        if self.claim.kind == "homogeneous":
            if (
                _DegreeAnalysis(self.claim.by, ExactAlgebra(self.scope.outer)).infer_scaling(expr)
                is not None
            ):
                return True  # no sign changes as the inputs are scaled
            transform = {name: call(Op.EXP, FACTOR) * variable(name) for name in transform}
        transformed = self.scope.restrict(replace_variables(expr, transform))
        return decide_sign(transformed, Requirement.DEFINED, self.scope, thorough) == HOLDS

    def _refute(
        self, expr: Expr, transform: dict[str, Expr], factor: Expr, thorough: bool
    ) -> Verdict | None:
        scope = self.scope
        for scale in _FACTORS[: 4 if thorough and self.claim.kind == "homogeneous" else 1]:
            image = {
                name: substitute_point(value, {FACTOR.name: scale})
                for name, value in transform.items()
            }
            expected = scope.restrict(substitute_point(factor, {FACTOR.name: scale}) * expr)
            transformed = scope.restrict(replace_variables(expr, image))
            free = [name for name in self.claim.by if name not in scope.fixed]
            count = _THOROUGH_SAMPLES if thorough else _SAMPLES
            columns = scope.sample_columns([*(transformed + expected).get_names(), *free], count)
            a, b, *_ = np.broadcast_arrays(
                *(evaluate(x, columns) for x in (transformed, expected)), *columns.values()
            )
            with np.errstate(all="ignore"):
                gaps = np.nan_to_num(np.abs(a - b) / (np.abs(a) + np.abs(b) + 1e-300), nan=0.5)
            rows = np.argsort(-gaps.ravel(), kind="stable")[: _CONFIRM_COUNT * (1 + 3 * thorough)]
            points = [{name: float(x[row]) for name, x in columns.items()} for row in rows]
            points.append(
                {
                    name: min(max(0.0, scope.inner[name][0]), scope.inner[name][1])
                    for name in columns
                }
            )
            points.append(decide_sign(transformed, Requirement.DEFINED, scope, False).point or {})
            for point in points:
                point = {name: scope.inner[name][0] for name in columns} | point
                if (violation := self._refute_at(point, image, transformed, expected)) is not None:
                    return violation
        return None

    def _refute_at(
        self, point: Point, image: dict[str, Expr], transformed: Expr, expected: Expr
    ) -> Verdict | None:
        if not (np.isfinite([*point.values()]).all() and self.scope.contains(point)):
            return None
        (low, high, defined), (lower, upper, is_known) = (
            enclose_at(x, point) for x in (transformed, expected)
        )
        is_exact = self.claim.amount is None
        slack = 0.0 if is_exact else _REFUTATION_TOLERANCE * max(abs(lower), abs(upper))
        if not (low > high or (defined and is_known and max(low - upper, lower - high) > slack)):
            return None
        witness = self.scope.complete_point(point, self.variables)
        mapped = witness | {name: float(evaluate(value, witness)) for name, value in image.items()}
        if low > high:
            reason = f"undefined at {format_point(mapped)}"
        else:
            found, needed = format_distinct(
                evaluate_at(transformed, point), evaluate_at(expected, point)
            )
            reason = f"the value at {format_point(mapped)} is {found}, not {needed}"
        reason += f", which goes with {format_point(witness)}"
        return Verdict("violated", self.claim, witness, reason, (mapped,))


class _PeriodicAlgebra(ExactAlgebra):
    """A shift that adds whole half-turns to an angle, to 12 digits, is taken to add just those.

    All angles must miss by the same ratio, up to round-off. They then have a common period, which
    is the claimed one to 12 digits. Frequencies that miss by different ratios would beat.
    """

    is_exact = True
    _half_turn: Polynomial | None = None  # what the first angle gains in place of pi

    def sine(self, angle: Polynomial) -> Polynomial:
        ((((shift, _),), _),) = self.make_variable(_SHIFT.name).terms.items()
        added = Polynomial(
            (tuple(f for f in factors if f[0] != shift), weight)
            for factors, weight in angle.terms.items()
            if (shift, 1) in factors
        )
        low, high = self.enclose(added)
        turns = round(low / math.pi) if math.isfinite(low) else 0
        tolerance = EQUALITY_TOLERANCE * min(abs(turns), _MAX_TOLERATED_TURNS)
        is_whole = turns and max(high / math.pi - turns, turns - low / math.pi) <= tolerance
        if is_whole and self._has_common_period(added.scale(Fraction(1, turns))):
            self.is_exact &= added == self.pi.scale(turns)
            angle += self.pi.scale(turns) - added * self.make_variable(_SHIFT.name)
        return super().sine(angle)

    def _has_common_period(self, half_turn: Polynomial) -> bool:
        self._half_turn = self._half_turn or half_turn
        low, high = self.enclose(half_turn - self._half_turn)
        return max(-low, high) <= ROUND_OFF * math.pi


@dataclass(frozen=True)
class _RoundedSum:
    """A sum, and the absolute values of its terms, to which its round-off is proportional."""

    value: Polynomial = ZERO_POLY
    magnitude: float = 0.0

    def __bool__(self) -> bool:
        return bool(self.value)

    def add_multiple(self, other: _RoundedSum, sign: int) -> _RoundedSum:
        value = self.value + other.value.scale(sign)
        return _RoundedSum(value, self.magnitude + other.magnitude if value else 0.0)


_EXACT_ZERO = _RoundedSum()


class _Scaling(NamedTuple):
    """When the inputs are scaled by k, a value is multiplied by k^degree, or gains drift*log(k)."""

    degree: _RoundedSum = _EXACT_ZERO
    drift: _RoundedSum = _EXACT_ZERO


class _DegreeAnalysis:
    """Degrees that differ by their terms' round-off count as equal: 0.3 + 0.7 is not 1 in floats.

    Only the degree of the whole formula may miss the claimed one by more, up to 12 digits.
    """

    def __init__(self, scaled: tuple[str, ...], algebra: ExactAlgebra) -> None:
        self._scaled, self._algebra, self.is_exact = scaled, algebra, True

    def has_degree(self, expr: Expr, degree: Expr) -> bool:
        if expr == ZERO:
            return True
        found, claimed = self.infer_scaling(expr), self._algebra.to_polynomial(degree)
        magnitude = self._get_least_absolute_value(claimed) * EQUALITY_TOLERANCE / ROUND_OFF
        return (
            found is not None
            and self._is_close(found.drift)
            and self._is_close(found.degree, _RoundedSum(claimed, magnitude))
        )

    def infer_scaling(self, expr: Expr) -> _Scaling | None:
        def combine(node: Expr, args: list[_Scaling | None]) -> _Scaling | None:
            if not args:
                is_scaled = node.name in self._scaled and node.op == Op.VARIABLE
                return _Scaling(_RoundedSum(ONE_POLY, 1.0)) if is_scaled else _Scaling()
            return self._infer_node(node, args[0], args[-1]) if args[0] and args[-1] else None

        return expr.fold(combine)

    def _is_close(self, a: _RoundedSum, b: _RoundedSum = _EXACT_ZERO) -> bool:
        if a.value == b.value:
            return True
        low, high = self._algebra.enclose(a.value - b.value)
        is_close = max(-low, high) <= ROUND_OFF * (a.magnitude + b.magnitude) < math.inf
        self.is_exact &= not is_close
        return is_close

    def _is_invariant(self, a: _Scaling) -> bool:
        return self._is_close(a.degree) and self._is_close(a.drift)

    def _get_least_absolute_value(self, a: Polynomial) -> float:
        low, high = self._algebra.enclose(a)
        return max(low, -high, 0.0)

    def _multiply(self, a: _RoundedSum, factor: Polynomial) -> _RoundedSum:
        magnitude = a.magnitude and a.magnitude * self._get_least_absolute_value(factor)
        return _RoundedSum(self._algebra.multiply(a.value, factor), magnitude)

    def _get_invariant_value(self, expr: Expr) -> Polynomial | None:
        """Return `expr` as a polynomial if it has no scaled variable, else None."""
        return None if {*expr.get_names()} & {*self._scaled} else self._algebra.to_polynomial(expr)

    def _infer_node(self, node: Expr, a: _Scaling, b: _Scaling) -> _Scaling | None:
        op, operator = node.op, OPERATORS[node.op]
        if op in (Op.ADD, Op.SUB, Op.NEG):
            first = _EXACT_ZERO if op == Op.NEG else a.drift
            drift = first.add_multiple(b.drift, 1 if op == Op.ADD else -1)
            return _Scaling(a.degree, drift) if self._is_close(a.degree, b.degree) else None
        if op == Op.EXP and self._is_close(a.degree):
            return _Scaling(a.drift)
        if op in (Op.MUL, Op.DIV) and (a.drift or b.drift):
            other = self._get_invariant_value(node.args[0 if b.drift else 1])
            if other and (op == Op.MUL or not b.drift):
                factor = other if op == Op.MUL else self._algebra.power(other, -1)
                return _Scaling(drift=self._multiply(a.drift or b.drift, factor))
        if not (self._is_close(a.drift) and self._is_close(b.drift)):
            return None
        if op in (Op.LOG, Op.LOGABS):
            return _Scaling(drift=a.degree)
        match operator.units:
            case UnitRule.PRODUCT | UnitRule.QUOTIENT:
                return _Scaling(a.degree.add_multiple(b.degree, 1 if op == Op.MUL else -1))
            case UnitRule.FIXED_POWER:
                return _Scaling(self._multiply(a.degree, ONE_POLY.scale(operator.power)))
            case UnitRule.SAME if op != Op.ABS and ZERO in node.args:
                return _Scaling(a.degree.add_multiple(b.degree, 1))
            case UnitRule.SAME:
                return _Scaling(a.degree) if self._is_close(a.degree, b.degree) else None
            case UnitRule.POWER if (
                exponent := self._get_invariant_value(node.args[1])
            ) is not None:
                return _Scaling(self._multiply(a.degree, exponent))
            case UnitRule.ANY:
                return _Scaling()
            case _ if op == Op.AQ and self._is_invariant(b):
                return _Scaling(a.degree)
        return _Scaling() if self._is_invariant(a) and self._is_invariant(b) else None
