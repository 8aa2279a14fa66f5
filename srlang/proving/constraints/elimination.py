"""Exact satisfaction of equations, limits and symmetries, by solving for parameters.

The solution chosen is the one that changes the formula's predictions on the data least.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from srlang.compiled import Array
from srlang.expr.expression import Expr, Op, variable
from srlang.expr.operators import ZERO
from srlang.fitting.jacobian import JacobianEvaluator
from srlang.language.claim_kinds import FACTOR, ComparisonChain, Symmetry
from srlang.proving.constraints.asymptotics import SeriesExpander, T, UndefinedError
from srlang.proving.constraints.calculus import (
    TooLargeError,
    replace_variables,
    substitute_model,
    substitute_point,
)
from srlang.proving.constraints.comparisons import ClaimVerifier
from srlang.proving.constraints.growth_orders import UndecidedError
from srlang.proving.constraints.limit_proofs import SERIES_LENGTHS, LimitVerifier

_POINTS, _MAX_STEPS = 12, 12
_DIFFERENCE_STEP = 1e-6  # a relative change of a parameter, under which an identity must still hold
_ROUND_OFF, _TIGHT_TOLERANCE, _LOOSE_TOLERANCE = 5e-16, 1e-13, 1e-10


class ParameterEquation(NamedTuple):
    left: Expr
    right: Expr
    points: Mapping[str, Array]


def parameters_to_variables(expr: Expr) -> tuple[Expr, list[str]]:
    """Return `expr` with a variable per parameter, and their names in the fitter's order."""
    names: dict[object, str] = {}

    def convert_leaf(leaf: Expr) -> Expr:
        if leaf.op not in (Op.PARAM, Op.SHARED):
            return leaf
        return variable(names.setdefault(leaf.name or len(names), f"\0p{len(names)}"))

    return expr.map_leaves(convert_leaf), list(names.values())


def solve_equalities(
    form: Expr,
    values: Mapping[str, float],
    verifiers: Sequence[ClaimVerifier],
    rows: Mapping[str, Array],
    limits: Array | None = None,
) -> Array | None:
    """Return values near `values` for which `form` satisfies the claims, or None."""
    try:
        equations = [
            each for verifier in verifiers for each in iter_equations(verifier, form, values)
        ]
    except TooLargeError:
        return None
    with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
        return EquationSystem(form, list(values), equations, rows).solve(
            np.array([*values.values()]), limits
        )
    return None


def compute_equation_jacobian(
    form: Expr, values: Mapping[str, float], verifiers: Sequence[ClaimVerifier]
) -> Array:
    """Return the Jacobian of the claims' residuals at `values` (equations × unknowns)."""
    with np.errstate(all="ignore"), suppress(TooLargeError):
        equations = [
            each for verifier in verifiers for each in iter_equations(verifier, form, values)
        ]
        system = EquationSystem(ZERO, list(values), equations, {})
        jacobian = np.vstack(system.linearise(np.array([*values.values()]))[3])
        return jacobian[np.isfinite(jacobian).all(axis=1)]
    return np.zeros((0, len(values)))


def iter_equations(
    verifier: ClaimVerifier, form: Expr, values: Mapping[str, float]
) -> Iterator[ParameterEquation]:
    claim, scope, sides = verifier.claim, verifier.scope, list[tuple[Expr, Expr]]()
    if isinstance(claim, ComparisonChain):
        links = (link for link in claim.comparisons if link.relation == "=")
        sides = [
            (substitute_model(link.left, form), substitute_model(link.right, form))
            for link in links
        ]
    elif isinstance(claim, Symmetry):
        pairs = (
            (replace_variables(form, transform), factor * form)
            for transform, factor in claim.get_transformations()
        )
        sides = [
            (substitute_point(a, {FACTOR.name: 1.5}), substitute_point(b, {FACTOR.name: 1.5}))
            for a, b in pairs
        ]
    elif isinstance(verifier, LimitVerifier) and not math.isinf(verifier.claim.value.value):
        sides = [
            pair
            for path in verifier.paths
            for pair in _get_limit_equations(verifier, path, form, values)
        ]
    for left, right in sides:
        left, right = scope.restrict(left), scope.restrict(right)
        names = [name for name in (left + right).get_names() if name not in values]
        yield ParameterEquation(left, right, scope.sample_columns(names, _POINTS + len(values)))


def _get_limit_equations(
    verifier: LimitVerifier, path: Expr, form: Expr, values: Mapping[str, float]
) -> list[tuple[Expr, Expr]]:
    """Return equations that make the growing terms 0 and the constant term the limit."""
    subject = verifier.substitute_path(verifier.claim.subject, form, path)
    box = {name: verifier.scope.outer[name] for name in subject.get_names() if name != T.name}
    box |= {name: (value, value) for name, value in values.items()}
    for length in SERIES_LENGTHS:
        series = SeriesExpander(box, verifier.scope.positive, length)
        with suppress(UndecidedError, UndefinedError):
            large, constant, _ = series.split(series.expand(subject))
            write = series.algebra.to_expr
            return [
                *((write(weight), ZERO) for _, weight in large),
                (write(constant), verifier.claim.value),
            ]
    return []


class EquationSystem:
    def __init__(
        self,
        form: Expr,
        names: list[str],
        equations: list[ParameterEquation],
        rows: Mapping[str, Array],
    ) -> None:
        def build_evaluator(expr: Expr, points: Mapping[str, Array]) -> JacobianEvaluator:
            expr = expr.map_leaves(lambda x: Expr(Op.SHARED, name=x.name) if x.name in names else x)
            return JacobianEvaluator(
                expr, points, [0, len(next(iter(points.values()), [0]))], names
            )

        self._formula = build_evaluator(form, rows)
        self._sides = [(build_evaluator(a, at), build_evaluator(b, at)) for a, b, at in equations]

    def linearise(self, values: Array) -> tuple[Array, Array, list[Array], list[Array], bool]:
        """Return predictions and residuals with their Jacobians, and whether all equations hold."""
        deltas = _DIFFERENCE_STEP * np.where(values != 0, np.abs(values), 1e-2)
        residuals, rates, is_solved = [np.zeros(0)], [np.zeros((0, len(values)))], True
        for left, right in self._sides:
            (a, left_rate), (b, right_rate) = left.evaluate(values), right.evaluate(values)
            rate, size = left_rate - right_rate, np.abs(a).max() + np.abs(b).max()
            gap = np.abs(a - b).max()
            if (
                not gap + np.abs(rate * deltas).max() <= _TIGHT_TOLERANCE * size
            ):  # or it is an identity
                is_solved &= gap <= _LOOSE_TOLERANCE * (size + np.abs(rate * values).max())
                residuals.append(a - b)
                rates.append(rate if gap < math.inf else rate * math.nan)
        return *self._formula.evaluate(values), residuals, rates, bool(is_solved)

    def solve(self, start: Array, limits: Array | None) -> Array | None:
        values, free, target, last = start, np.ones(len(start), bool), None, math.inf
        for _ in range(_MAX_STEPS):
            predictions, jacobian, residuals, rates, is_solved = self.linearise(values)
            target = predictions if target is None else target
            scales = np.linalg.norm(jacobian, axis=0)
            scales = np.where(scales == 0, 1.0, scales)  # a NaN stays, and ends the attempt
            if len(rates) == 1 or not np.isfinite(scales.sum() + np.vstack(rates).sum()):
                return values if len(rates) == 1 else None
            sizes = [np.abs(rate / scales).max(initial=0) or 1.0 for rate in rates]
            rows = np.vstack([r / scales / s for r, s in zip(rates, sizes, strict=True)])[:, free]
            gaps = np.concatenate([r / s for r, s in zip(residuals, sizes, strict=True)])
            error, step = float(np.linalg.norm(gaps)), np.zeros(len(values))
            if not (is_solved or error < 0.9 * last):
                return None
            if not np.isfinite(rows.sum() + error + predictions.sum()):
                return None
            misfit = None if is_solved else target - predictions
            step[free] = _solve_step((jacobian / scales)[:, free], misfit, rows, gaps)
            if is_solved and np.linalg.norm(step) <= _ROUND_OFF * np.linalg.norm(values * scales):
                step[:] = 0.0  # so that a solved formula stays as it is
            values, last = values + step / scales, error
            if limits is not None:
                within = np.clip(values, *limits)
                last = last if (within == values).all() else math.inf
                values, free = within, free & (within == values)
            if is_solved or np.abs(values * scales).min() <= _LOOSE_TOLERANCE * np.linalg.norm(
                target
            ):
                values = _snap_values(values, scales, float(np.linalg.norm(target)))
            if is_solved:
                return values
        return None


def _solve_step(jacobian: Array, misfit: Array | None, rows: Array, gaps: Array) -> Array:
    """Return the step that zeroes the linearised `gaps` and then minimises `misfit`."""
    left, sizes, right = np.linalg.svd(rows)
    rank = int(np.sum(sizes > 1e-7 * sizes.max(initial=0)))
    step, nullspace = -right[:rank].T @ (left[:, :rank].T @ gaps / sizes[:rank]), right[rank:].T
    if misfit is None or not nullspace.size:
        return step
    return (
        step
        + nullspace @ np.linalg.lstsq(jacobian @ nullspace, misfit - jacobian @ step, rcond=1e-6)[0]
    )


def _snap_values(values: Array, scales: Array, size: float) -> Array:
    """Snap `values` within round-off to 0, short decimals or each other, as proofs require."""
    snapped = np.where(np.abs(values * scales) <= _LOOSE_TOLERANCE * size, 0.0, values)
    for index, value in enumerate(snapped.tolist()):
        for candidate in float(f"{value:.5g}"), *np.copysign(snapped[:index], value):
            if abs(candidate - value) <= 100 * _TIGHT_TOLERANCE * abs(value):
                snapped[index] = candidate
    return snapped
