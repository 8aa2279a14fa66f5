"""Refutation from function values, for kinks and flat segments that derivatives miss.

A divided difference of f over two or three points of a line is a mean of its first or second
derivative there. Floats suggest the points; intervals and exact fractions confirm them.
"""

import math
from collections.abc import Iterator, Mapping
from fractions import Fraction

import numpy as np

from srlang.expr.expression import Expr
from srlang.expr.operators import evaluate
from srlang.language.statements import Constraint, Range
from srlang.proving.constraints.endpoints import enclose_at, round_outward
from srlang.proving.constraints.round_off import ROUND_OFF
from srlang.proving.constraints.scope import Scope
from srlang.proving.constraints.verdict import Point

_SCALES = 8.0 ** -np.arange(12)  # of the windows around a point, relative to the line
_GRID = np.linspace(0, 1, 65)
_REACH = 16.0  # how much of an unbounded range is looked at, relative to the point's size
_LINE_COUNT, _SAMPLE_COUNT = 8, 64


def find_violating_chord(
    expr: Expr, constraint: Constraint, region: Mapping[str, Range], near: Point
) -> list[Point] | None:
    """Return collinear points whose values violate the derivative `constraint`, or None."""
    if len(set(constraint.by)) != 1:
        return None
    name = constraint.by[0]
    for base in _iter_base_points(region, near):
        for values in _iter_candidates(expr, constraint, region[name], base):
            points = [base | {name: value} for value in values]
            if _is_violation(expr, constraint, points):
                return points
    return None


def find_chord_in_scope(expr: Expr, constraint: Constraint, scope: Scope) -> list[Point] | None:
    """As `find_violating_chord`, among points that meet the scope's conditions, gaps included."""
    name, (low, high) = constraint.by[0], constraint.bounds
    names, order = [name, *expr.get_names()], len(constraint.by)
    line = np.unique(scope.sample_columns(names, _SAMPLE_COUNT, on_edges=True)[name])
    for base in scope.sample_points(names, _LINE_COUNT):
        columns = {each: np.asarray(value) for each, value in base.items()} | {name: line}
        x = line[np.broadcast_to(scope.mask_feasible(columns), line.shape)]
        with np.errstate(all="ignore"):
            mean = np.broadcast_to(evaluate(expr, {**base, name: x}), x.shape)
            noise = np.abs(mean) * ROUND_OFF
            for step in range(1, order + 1):
                widths = (x[step:] - x[:-step]) / step
                mean, noise = np.diff(mean) / widths, (noise[1:] + noise[:-1]) / widths
            excess = np.nan_to_num(np.fmax(low - mean, mean - high) - noise, nan=-1.0)
        for start in np.argsort(-excess, kind="stable")[: min(3, (excess > 0).sum())]:
            points = [base | {name: value} for value in x[start : start + order + 1].tolist()]
            if all(map(scope.contains, points)) and _is_violation(expr, constraint, points):
                return points
    return None


def _iter_base_points(region: Mapping[str, Range], near: Point) -> Iterator[Point]:
    """Yield base points for lines: `near`, two corners, and the point closest to zero."""
    yield near
    for end in (0, 1):
        yield {n: r[end] if math.isfinite(r[end]) else near[n] for n, r in region.items()}
    yield {name: min(max(0.0, lo), hi) for name, (lo, hi) in region.items()}


def _iter_candidates(
    expr: Expr, constraint: Constraint, extent: Range, base: Point
) -> Iterator[list[float]]:
    """Yield the adjacent grid points with the largest violation in each window of the line."""
    name, order = constraint.by[0], len(constraint.by)
    centre, (low, high) = base[name], constraint.bounds
    with np.errstate(all="ignore"):
        reach = min(extent[1] - extent[0], _REACH * max(1.0, abs(centre))) * _SCALES[:, None]
        start, end = np.maximum(centre - reach, extent[0]), np.minimum(centre + reach, extent[1])
        x = np.clip(start + (end - start) * _GRID, *extent)
        y = np.broadcast_to(evaluate(expr, {**base, name: x}), x.shape)
        mean = np.diff(y, order) / (x[:, 1:2] - x[:, :1]) ** order
        excess = np.nan_to_num(np.fmax(low - mean, mean - high), nan=-1.0)
    for row, worst in enumerate(excess.argmax(axis=1)):
        if excess[row, worst] > 0 or (constraint.strict and excess[row, worst] == 0):
            yield x[row, worst : worst + order + 1].tolist()


def _is_violation(expr: Expr, constraint: Constraint, points: list[Point]) -> bool:
    enclosures = [enclose_at(expr, point) for point in points]
    values = [(lo, hi) if defined else (math.nan, math.nan) for lo, hi, defined in enclosures]
    xs = [point[constraint.by[0]] for point in points]
    if len(set(xs)) < len(xs) or not np.isfinite([*xs, *np.ravel(values)]).all():
        return False
    lower = upper = Fraction(0)
    for x, ends in zip(xs, values, strict=True):
        gaps = (Fraction(x) - Fraction(other) for other in xs if other != x)
        weight = Fraction(math.factorial(len(xs) - 1)) / math.prod(gaps)
        terms = [weight * Fraction(end) for end in ends]
        lower, upper = lower + min(terms), upper + max(terms)
    low, high = round_outward(constraint.bounds)
    return upper <= low or lower >= high if constraint.strict else upper < low or lower > high
