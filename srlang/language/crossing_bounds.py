"""Bounds that depend on the inputs, such as `f <= x`, and a point at which two of them cross."""

import math
from collections.abc import Iterable, Iterator, Mapping
from itertools import product
from typing import NamedTuple

import numpy as np

from srlang.expr.expression import Expr, Op, number
from srlang.expr.operators import evaluate
from srlang.language.claim_kinds import (
    Comparison,
    ComparisonChain,
    find_model_leaves,
    make_model_leaf,
)
from srlang.language.statements import Claim, Constraint, Range, Shape
lazy from srlang.interval.expressions import enclose_expr

_MAX_BOUNDS = 20  # on each side; beyond these, a search finds the contradiction
_SAMPLE_COUNT = 64
_MARGIN = 1e-9  # relative; far above round-off and the 1e-12 tolerance of an equation


class _SymbolicBound(NamedTuple):
    claim: Constraint | ComparisonChain
    subject: Expr  # the model or a derivative
    value: Expr
    is_upper: bool


def find_crossing(
    claims: Iterable[Constraint | Claim], domain: Mapping[str, Range]
) -> tuple[Constraint | Claim, Constraint | Claim, dict[str, float]] | None:
    """Return two claims and a point where one's lower bound exceeds the other's upper bound."""
    bounds = [bound for claim in claims for bound in _extract_bounds(claim)]
    bounds.sort(key=lambda bound: not bound.value.get_names())
    lower, upper = ([b for b in bounds if b.is_upper == side][:_MAX_BOUNDS] for side in (0, 1))
    for low, high in product(lower, upper):
        varies = low.value.get_names() or high.value.get_names()
        if varies and low.subject == high.subject and (point := _find_witness(low, high, domain)):
            return low.claim, high.claim, point
    return None


def _extract_bounds(claim: Constraint | Claim) -> Iterator[_SymbolicBound]:
    if isinstance(claim, Constraint) and claim.shape == Shape.BOUNDS:
        for end, is_upper in zip(claim.bounds, (False, True), strict=True):
            if math.isfinite(end):
                yield _SymbolicBound(claim, make_model_leaf(claim.by), number(end), is_upper)
    elif isinstance(claim, ComparisonChain):
        for link in claim.comparisons:
            sides = (link.left, link.right, True), (link.right, link.left, False)
            for subject, value, is_upper in sides:
                if subject.op == Op.HOLE and not find_model_leaves(value):
                    yield _SymbolicBound(claim, subject, value, is_upper)
                    if link.relation == "=":
                        yield _SymbolicBound(claim, subject, value, not is_upper)


def _find_witness(
    low: _SymbolicBound, high: _SymbolicBound, domain: Mapping[str, Range]
) -> dict[str, float] | None:
    """Return a point where `low` exceeds `high`; None if none is found or a range is unknown."""
    claims = low.claim, high.claim
    conditions = [link for c in claims if isinstance(c, ComparisonChain) for link in c.conditions]
    exprs = [low.value, high.value, *(link.margin for link in conditions)]
    names = [name for names in map(Expr.get_names, exprs) for name in names]
    columns, random = {}, np.random.default_rng(0)
    for name in dict.fromkeys([*names, *low.claim.region, *high.claim.region]):
        ranges = [claim.region.get(name, domain.get(name)) for claim in claims]
        if ranges[0] is None or ranges[1] is None:
            return None
        start, end = max(ranges[0][0], ranges[1][0]), min(ranges[0][1], ranges[1][1])
        if start > end:
            return None
        near = min(max(0.0, start), end)
        start, end = (x if math.isfinite(x) else near + math.copysign(10, x) for x in (start, end))
        weights = random.integers(0, 5, _SAMPLE_COUNT) / 4
        columns[name] = np.clip(start * (1 - weights) + end * weights, start, end)
    with np.errstate(all="ignore"):
        crosses = evaluate(low.value, columns) > evaluate(high.value, columns)
    for row in np.flatnonzero(crosses)[:8]:
        point = {name: float(column[row]) for name, column in columns.items()}
        links = [Comparison(high.value, "<", low.value), *conditions]
        if all(_holds_robustly(link, point) for link in links):
            return point
    return None


def _holds_robustly(link: Comparison, point: Mapping[str, float]) -> bool:
    """Return whether `link` holds in a neighbourhood of `point`, to allow for rounding."""

    def enclose_leaf(leaf: Expr) -> Range:
        value = point[leaf.name] if leaf.op == Op.VARIABLE else leaf.value
        is_exact = leaf.op == Op.NUMBER and value.is_integer()
        slack = 0.0 if is_exact else _MARGIN * abs(value)
        return value - slack, value + slack

    lower, _, is_defined = enclose_expr(link.margin, enclose_leaf)
    return link.relation != "=" and is_defined and lower > 0
