"""Regions and bounds whose endpoints, such as pi/2, are not representable as floats."""

import math
from collections.abc import Mapping
from dataclasses import replace

from srlang.expr.expression import Expr, Op, number, variable
from srlang.interval import enclose_expr
from srlang.interval.arithmetic import Enclosure
from srlang.language.statements import Constraint, ConstraintSet, Range, Shape, SymbolicRange

_PI = number(math.pi)


def round_inward(extent: Range) -> Range:
    """Return the float range contained in `extent`, or `extent` itself if that is empty."""
    (_, low), (high, _) = _enclose_endpoints(extent)
    return (low, high) if low <= high else extent


def get_proof_range(constraint: Constraint, name: str, extent: Range) -> Range:
    """Round `extent` inward, or outward if it holds no float and no shape in `name` is vacuous."""
    (_, low), (high, _) = _enclose_endpoints(extent)
    is_trivial = constraint.shape != Shape.BOUNDS and name in constraint.by
    return round_inward(extent) if low <= high or is_trivial else round_outward(extent)


def round_bounds_inward(bounds: Range) -> Range:
    """Round `bounds` inward, except a bare `pi`, which the prover handles exactly."""
    (_, low), (high, _) = _enclose_endpoints(bounds)
    is_bare = (
        [not expr.args for expr in bounds.exprs] if isinstance(bounds, SymbolicRange) else [0, 0]
    )
    return bounds[0] if is_bare[0] else low, bounds[1] if is_bare[1] else high


def build_covering_sets(loaded: ConstraintSet) -> list[ConstraintSet]:
    """Return two constraint sets whose float ranges cover inexact endpoints, or none.

    The first is for the unchanged formula. But the slope of sin(x) is negative just beyond pi/2, so
    the second is for the rescaled formula, sin(pi*x), whose region ends at exactly 0.5.
    """
    regions = [loaded.domain | constraint.region for constraint in loaded.constraints]
    if all(
        round_outward(extent) == round_inward(extent)
        for region in regions
        for extent in region.values()
    ):
        return []
    return [
        ConstraintSet(
            tuple(
                replace(constraint, region={name: cover(r) for name, r in region.items()})
                for constraint, region in zip(loaded.constraints, regions, strict=True)
            )
        )
        for cover in (round_outward, _rescale_range)
    ]


def rescale_formula(expr: Expr, constraint: Constraint, domain: Mapping[str, Range]) -> Expr:
    """Return `expr` with each variable in units of its range's scale, and the same derivative."""
    region = {**domain, **constraint.region}
    scales = {name: scale for name, extent in region.items() if (scale := _find_scale(extent))}
    scaled = {variable(name): scale * variable(name) for name, scale in scales.items()}
    expr = expr.map_leaves(lambda leaf: scaled.get(leaf, leaf))
    for name in constraint.by:
        expr = expr / scales[name] if name in scales else expr
    return expr


def _find_scale(extent: Range) -> Expr | None:
    """Return a positive divisor that may make an inexact endpoint of `extent` a float."""
    if not isinstance(extent, SymbolicRange):
        return None
    for expr, (lo, hi) in zip(extent.exprs, _enclose_endpoints(extent), strict=True):
        if lo < hi and (lo > 0 or hi < 0):
            return _PI if _divide_by_pi(expr) else expr if lo > 0 else -expr
    return None


def _divide_by_pi(expr: Expr) -> Expr | None:
    """Return the other factors if `expr` is a product with the factor pi, else None."""

    def combine(node: Expr, args: list[Expr | None]) -> Expr | None:
        if not args:
            return number(node.value / math.pi) if abs(node.value) == math.pi else None
        if args[0] and node.op in (Op.MUL, Op.DIV, Op.NEG):
            return Expr(node.op, (args[0], *node.args[1:]))
        return node.args[0] * args[-1] if args[-1] and node.op == Op.MUL else None

    return expr.fold(combine)


def _rescale_range(extent: Range) -> Range:
    if not isinstance(extent, SymbolicRange) or (scale := _find_scale(extent)) is None:
        return round_outward(extent)

    def divide_end(end: Expr) -> Enclosure:
        if scale in (end, -end):
            return enclose_at(number(1 if scale == end else -1), {})
        return enclose_at((_divide_by_pi(end) if scale == _PI else None) or end / scale, {})

    low, high = extent
    lo = divide_end(extent.exprs[0])[0] if math.isfinite(low) else low
    return lo, divide_end(extent.exprs[1])[1] if math.isfinite(high) else high


def round_outward(extent: Range) -> Range:
    (low, _), (_, high) = _enclose_endpoints(extent)
    return low, high


def _enclose_endpoints(extent: Range) -> list[Range]:
    if not isinstance(extent, SymbolicRange):
        return [(end, end) for end in extent]
    enclosures = zip(extent, (enclose_at(expr, {})[:2] for expr in extent.exprs), strict=True)
    return [
        (lo, hi) if math.isfinite(end) and lo <= hi else (end, end) for end, (lo, hi) in enclosures
    ]


def enclose_at(expr: Expr, point: Mapping[str, float]) -> Enclosure:
    """Enclose `expr` at `point`, treating the float `pi` as the real number."""
    return enclose_on(expr, {name: (point[name], point[name]) for name in expr.get_names()})


def enclose_on(expr: Expr, box: Mapping[str, Range]) -> Enclosure:
    """Enclose `expr` on `box`, treating the float `pi` as the real number."""

    def enclose_leaf(node: Expr) -> Range:
        if node.op == Op.VARIABLE:
            return float(box[node.name][0]), float(box[node.name][1])
        value = float(node.value)
        beyond = math.nextafter(value, 2 * value) if abs(value) == math.pi else value
        return min(value, beyond), max(value, beyond)

    return enclose_expr(expr, enclose_leaf)
