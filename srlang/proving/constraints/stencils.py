"""Claims as inequalities between weighted sums of a formula's values near chosen points.

By the mean value theorem a difference that breaks a derivative's bound shows that the derivative
does too, so there wide stencils are as valid as narrow ones, and they catch poles and kinks. The
checks for other claims are approximate: they steer a search, and only the prover decides.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from srlang.compiled import Array
from srlang.expr.expression import Expr, Op
from srlang.expr.operators import ONE, evaluate
from srlang.language.claim_kinds import (
    FACTOR,
    Comparison,
    Symmetry,
    find_model_leaves,
    get_derivative_variables,
    make_model_leaf,
)
from srlang.language.statements import Constraint

# Over the target's spread: how far inside its bounds a repair aims, and how nearly an equation
# must hold for `elimination` to do the rest.
_MARGIN, _BAND = 1e-3, 1e-4
_EQUATION_WEIGHT = (
    30  # an equation's residual is multiplied by this, so that a repair gets that near
)
_STEPS, _SLACKS = (0.0, 1e-5, 1e-3), (0.0, 1e-7, 1e-4)  # by the order of a central difference
_GRID = np.concatenate([-np.logspace(6, -6, 145), [0], np.logspace(-6, 6, 145)])


class TargetScale(NamedTuple):
    spread: float
    typical: float  # NaN unless all its values have one sign


class Anchors(NamedTuple):
    variables: Sequence[str]
    points: Array  # [anchor, variable]
    widths: Array  # the scale on which each variable varies there
    region: Array  # [variable, end]

    def to_columns(self) -> dict[str, Array]:
        return dict(zip(self.variables, self.points.T, strict=True))

    def broadcast(self, values: Array | float) -> Array:
        return np.broadcast_to(values, len(self.points))


class LinearChecks(NamedTuple):
    """For each anchor, the sum of `weights * f(points)` should be at least `bounds`."""

    points: Array  # [anchor, point, variable]
    weights: Array
    bounds: Array
    margins: Array


def _build_difference(
    anchors: Anchors, by: Sequence[str], steps: Array
) -> tuple[Array, Array, Array]:
    """Return a forward difference's points and weights, and its scale per unit derivative."""
    points, weights = anchors.points[:, None, :].copy(), np.ones((len(steps), 1))
    unit = np.ones(len(steps))
    for axis in map(anchors.variables.index, by):
        step = (steps * anchors.widths[:, axis])[:, None]
        # The stencil slides back so as to stay inside the region.
        beyond = points[..., axis].max(1)[:, None] + step - anchors.region[axis, 1]
        points[..., axis] -= np.maximum(beyond, 0)
        ahead = points.copy()
        ahead[..., axis] += step
        points = np.concatenate([points, ahead], axis=1)
        weights = np.concatenate([-weights, weights], axis=1) / steps[:, None]
        unit *= anchors.widths[:, axis]
    return np.clip(points, *anchors.region.T), weights, unit


def build_bound_checks(
    constraint: Constraint, anchors: Anchors, steps: Array, target: TargetScale
) -> Iterator[LinearChecks]:
    points, weights, unit = _build_difference(anchors, constraint.by, steps)
    low, high = constraint.bounds
    margins = np.minimum(_MARGIN * target.spread, (high - low) / 4 * unit)
    for side, bound in (1, low), (-1, -high):
        if math.isfinite(bound):
            yield LinearChecks(points, side * weights, bound * unit, margins)


def build_comparison_checks(
    link: Comparison, anchors: Anchors, target: TargetScale
) -> Iterator[LinearChecks]:
    """Yield checks for `link` if it is linear in the model and its derivatives, or linearisable."""
    leaves = find_model_leaves(link.left, link.right)
    orders = [len(get_derivative_variables(leaf)) for leaf in leaves]
    anchors, stencils = _build_central_stencils(anchors, leaves)
    units = {leaf.name: unit for leaf, (_, _, unit) in zip(leaves, stencils, strict=True)}
    points = np.concatenate([points for points, _, _ in stencils], axis=1)
    slack = _SLACKS[max(orders)] * target.spread
    for factors, offset in _iter_linear_forms(link, anchors, units, target):
        parts = [f[:, None] * weights for f, (_, weights, _) in zip(factors, stencils, strict=True)]
        size = np.abs(factors).sum(axis=0)
        weights, bounds = np.concatenate(parts, axis=1) / size[:, None], -offset / size
        if link.relation == "=":
            yield from _build_equation_checks(points, weights, bounds, target)
        else:
            yield LinearChecks(
                points, weights, bounds - slack, anchors.broadcast(_MARGIN * target.spread)
            )


def _build_central_stencils(
    anchors: Anchors, leaves: list[Expr]
) -> tuple[Anchors, list[tuple[Array, Array, Array]]]:
    """Return anchors moved inside the region's boundary, and central differences about them."""
    points, stencils = anchors.points.copy(), []
    for by in map(get_derivative_variables, leaves):
        for axis in map(anchors.variables.index, by):
            inset, (low, high) = _STEPS[len(by)] * anchors.widths[:, axis], anchors.region[axis]
            if low < high:
                points[:, axis] = np.clip(points[:, axis], low + inset, high - inset)
    unbounded = np.tile([-math.inf, math.inf], (len(anchors.variables), 1))
    for by in map(get_derivative_variables, leaves):
        start = points.copy()
        for axis in map(anchors.variables.index, by):
            start[:, axis] -= _STEPS[len(by)] * anchors.widths[:, axis] / 2
        corner = anchors._replace(points=start, region=unbounded)
        stencils.append(_build_difference(corner, by, anchors.broadcast(_STEPS[len(by)])))
    return anchors._replace(points=points), stencils


def _build_equation_checks(
    points: Array, weights: Array, values: Array, target: TargetScale
) -> Iterator[LinearChecks]:
    scale = _EQUATION_WEIGHT / np.maximum(1, np.abs(values) / (1e3 * target.spread))
    band = np.full(len(values), _EQUATION_WEIGHT * _BAND * target.spread)
    for side in 1, -1:
        yield LinearChecks(
            points, side * scale[:, None] * weights, side * scale * values - band, band
        )


def _iter_linear_forms(
    link: Comparison, anchors: Anchors, units: Mapping[str, Array], target: TargetScale
) -> Iterator[tuple[Array, Array]]:
    """Yield (factors, offset) of the differences, with a nonnegative sum where `link` holds."""
    if link.left.op == Op.ABS and link.relation != "=":
        for inner in link.left.args[0], -link.left.args[0]:
            yield from _iter_linear_forms(
                Comparison(inner, "<=", link.right), anchors, units, target
            )
        return
    columns, (numerator, denominator) = anchors.to_columns(), _to_fraction(link.margin)

    def evaluate_at(expr: Expr, sums: Sequence[Array | float] | Array) -> Array:
        values = {name: each / units[name] for name, each in zip(units, sums, strict=True)}
        return evaluate(expr, columns | values) + np.zeros(len(anchors.points))

    typical = [target.typical if name == make_model_leaf().name else math.nan for name in units]
    side = 1.0 if link.relation == "=" else np.sign(evaluate_at(denominator, typical))
    offset = evaluate_at(numerator, [0.0] * len(units))
    size = target.spread + np.abs(offset)  # or a large offset would round away the change
    factors = np.array(
        [
            (evaluate_at(numerator, row[:, None] * size) - offset) / size
            for row in np.eye(len(units))
        ]
    )
    trial = np.array([-0.7, 1.9, 0.3] * len(units))[: len(units), None] * size
    terms = factors * trial
    error = np.abs(evaluate_at(numerator, trial) - offset - terms.sum(axis=0))
    if np.any(error <= 1e-9 * np.abs(terms).sum(axis=0)) and not np.any(
        error > 1e-6 * np.abs(terms).sum(axis=0)
    ):
        if not np.isnan(side).all():
            yield side * factors, side * offset
    elif len(units) == 1 and link.relation != "=":
        # Nonlinear in a single leaf: find its feasible bounds by a grid and bisection.
        grid = _GRID * target.spread
        passes = evaluate_at(link.margin, [grid[:, None]]) >= 0
        for sign, order in (1, slice(None)), (-1, slice(None, None, -1)):
            first = passes[order].argmax(axis=0)
            outer, inner = grid[order][np.maximum(first - 1, 0)], grid[order][first]
            for _ in range(30):
                middle = (outer + inner) / 2
                is_in = evaluate_at(link.margin, [middle]) >= 0
                outer, inner = np.where(is_in, outer, middle), np.where(is_in, middle, inner)
            yield anchors.broadcast(sign)[None], np.where(first > 0, -sign * outer, math.nan)


def _to_fraction(expr: Expr) -> tuple[Expr, Expr]:
    """Return (numerator, denominator), with every divisor that contains the model in the latter."""

    def combine(node: Expr, args: list[tuple[Expr, Expr]]) -> tuple[Expr, Expr]:
        is_undivided = all(below is ONE for _, below in args)
        if node.op == Op.DIV and (not is_undivided or find_model_leaves(node.args[1])):
            return args[0][0] * args[1][1], args[0][1] * args[1][0]
        if is_undivided or node.op not in (Op.ADD, Op.SUB, Op.MUL) or node.size > 100:
            return node, ONE
        (a, b), (c, d) = args
        return a * c if node.op == Op.MUL else Expr(node.op, (a * d, c * b)), b * d

    return expr.fold(combine)


def build_symmetry_checks(
    claim: Symmetry, anchors: Anchors, target: TargetScale
) -> Iterator[LinearChecks]:
    columns = anchors.to_columns() | {FACTOR.name: np.resize([0.6, 1.5], len(anchors.points))}
    for transform, factor in claim.get_transformations():
        image = anchors.points.copy()
        for name, value in transform.items():
            image[:, anchors.variables.index(name)] = evaluate(value, columns)
        weights = np.column_stack(
            [anchors.broadcast(1.0), -anchors.broadcast(evaluate(factor, columns))]
        )
        weights /= np.abs(weights).max(axis=1)[:, None]
        yield from _build_equation_checks(
            np.stack([image, anchors.points], axis=1), weights, anchors.broadcast(0.0), target
        )


def build_trend_checks(
    subject: Expr, near: Anchors, far: Anchors, target: TargetScale
) -> Iterator[LinearChecks]:
    """Yield checks that `subject` is larger at the `far` anchors than at the `near` ones."""
    link = Comparison(Expr(Op.NUMBER), "<=", subject)
    for a, b in zip(
        build_comparison_checks(link, near, target),
        build_comparison_checks(link, far, target),
        strict=False,
    ):
        points, weights = (
            np.concatenate([a.points, b.points], 1),
            np.hstack([-a.weights, b.weights]),
        )
        yield LinearChecks(points, weights, b.bounds - a.bounds + b.margins, b.margins)
