"""Detection of constraints that the data significantly contradict, such as a sign typo.

Regress the target on x, controlling for a flexible function of the other inputs: the coefficient
is a weighted mean of the slope in x, however the inputs are correlated. The same holds for x²/2 and
the curvature. A coefficient far outside a constraint's bounds is evidence against the constraint.
In a comparison, the measured values are substituted for f.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
lazy from scipy.special import stdtrit

from srlang.compiled import Array
from srlang.data import Data
from srlang.expr.expression import Expr, Op, number, variable
from srlang.expr.operators import evaluate
from srlang.expr.printing import to_text
from srlang.language.claim_kinds import (
    Comparison,
    ComparisonChain,
    ConditionalConstraint,
    find_model_leaves,
    make_model_leaf,
)
from srlang.language.statements import Claim, Constraint, ConstraintSet, Range, Shape
lazy from srlang.proving.constraints.connectivity import has_connected_lines

_SIGNIFICANCE_LEVEL = 1e-5  # the false positive rate of one test
_MIN_QUANTILE = 4.0  # below Student's at that level, for any degrees of freedom
_MIN_ROWS = 8
_MAX_ROWS = 2000  # enough to detect any large contradiction
_MAX_VIEWS = 40
_MAX_INPUTS = 200  # with more covariates, trends are not tested
_NONLINEAR_INPUTS = 12  # the most correlated covariates get nonlinear terms
_MIN_EFFECT = 0.01  # of the target's spread
_MIN_UNEXPLAINED = (
    0.03  # the share of a term's variance that the other inputs must leave unexplained
)
_NEIGHBOURS = (5, 20)  # the minimum and maximum neighbour count of a point
_MIN_GAP = 2  # between those rows and the value at that point, in ranges of the rows' own values
_MEASURED = variable("\0measured")
_RELATIONS = {"<": np.greater, "<=": np.greater_equal, "=": np.equal}  # of a margin and 0


class _PartialResiduals(NamedTuple):
    """A derivative's regressor and the target, each residualised on the other terms."""

    term: Array
    target: Array
    leverage: Array
    spread: float  # of the target before that


def check_against_data(constraints: ConstraintSet, data: Data) -> list[str]:
    """Return a message for each constraint that the rows in its region significantly violate."""
    messages = []
    for constraint in constraints.verifiable:
        with np.errstate(all="ignore"):
            finding = next(_iter_violations(constraint, constraints.domain, data), None)
        if finding:
            location = constraint.location
            messages.append(
                f"{location.file}, line {location.line}: the data contradict '{constraint.text}': "
                f"{finding}. If that is a typo, correct it: formulas that meet it will fit badly."
            )
    return messages


def _iter_violations(
    claim: Constraint | Claim, domain: dict[str, Range], data: Data
) -> Iterator[str]:
    """Yield violations of `claim`. Limits, symmetries and derivative comparisons are skipped."""
    if not isinstance(claim, Constraint | ConditionalConstraint | ComparisonChain):
        return
    region, base = (
        domain | claim.region,
        claim.constraint if isinstance(claim, ConditionalConstraint) else claim,
    )
    conditions = () if isinstance(claim, Constraint) else claim.conditions
    views = _sample_view_rows(data, region, conditions)
    if isinstance(base, Constraint) and base.by:
        if (
            isinstance(claim, ConditionalConstraint)
            and base.shape == Shape.BOUNDS
            and not has_connected_lines(claim, data.ranges | domain)
        ):
            return  # a derivative says nothing of the values on two sides of a gap
        yield from _test_trends(base, data, views) if len(data.features) <= _MAX_INPUTS else ()
        return
    links = base.comparisons if isinstance(base, ComparisonChain) else _to_comparisons(base.bounds)
    links = tuple(link for link in links if find_model_leaves(link.margin) == [make_model_leaf()])
    yield from _test_values(links, data, views)
    if point := {name: low for name, (low, high) in claim.region.items() if low == high}:
        free = {name: extent for name, extent in region.items() if name not in point}
        yield from _test_point(point, links, data, _sample_view_rows(data, free, conditions, point))


def _to_comparisons(bounds: Range) -> tuple[Comparison, ...]:
    low, high = map(number, bounds)
    links = Comparison(low, "<=", make_model_leaf()), Comparison(make_model_leaf(), "<=", high)
    return tuple(link for link, end in zip(links, bounds, strict=True) if math.isfinite(end))


def _select_columns(data: Data, expr: Expr, rows: Array | slice) -> dict[str, Array]:
    return {name: data.X[rows, data.features.index(name)] for name in expr.get_names()}


def _sample_view_rows(
    data: Data,
    region: dict[str, Range],
    conditions: Sequence[Comparison],
    point: dict[str, float] | None = None,
) -> dict[str, Array]:
    """Return a sample of each view's rows in `region`, keyed by the view's message suffix."""
    inside = np.ones(len(data.y), bool)
    for name, (low, high) in region.items():
        column = data.X[:, data.features.index(name)]
        inside &= (low <= column) & (column <= high)
    for link in conditions:
        margin = evaluate(
            link.margin, _select_columns(data, link.margin, slice(None)) | (point or {})
        )
        inside &= _RELATIONS[link.relation](margin, 0)
    if data.view_of_row is None:
        views = {"": np.flatnonzero(inside)}
    else:
        largest = np.argsort(-np.bincount(data.view_of_row[inside]), kind="stable")[:_MAX_VIEWS]
        views = {
            f" in view {data.view_names[view]!r}": np.flatnonzero(
                inside & (data.view_of_row == view)
            )
            for view in largest
        }
    random, limit = np.random.default_rng(0), max(_MAX_ROWS // max(len(views), 1), 100)
    return {
        suffix: random.choice(rows, limit, replace=False) if len(rows) > limit else rows
        for suffix, rows in views.items()
        if len(rows) > 2
    }


def _is_significant(excess: float, error: float, dof: float) -> bool:
    if dof < 2 or excess <= _MIN_QUANTILE * error:
        return False  # without SciPy, which is slow to import
    return excess > -stdtrit(dof, _SIGNIFICANCE_LEVEL) * error


def _iter_excesses(
    links: Sequence[Comparison], data: Data, rows: Array, point: dict[str, float]
) -> Iterator[tuple[str, Array]]:
    """Yield each failure mode's description and per-row violation, in the target's units."""
    y = data.y[rows]
    step = 1e-6 * (np.abs(y) + np.std(y))
    for link in links:
        margin = link.margin.map_leaves(lambda leaf: _MEASURED if leaf.op == Op.HOLE else leaf)
        columns = _select_columns(data, link.margin, rows) | point
        base, shifted = (evaluate(margin, columns | {_MEASURED.name: y + d}) for d in (0, step))
        excess = np.nan_to_num(-base * step / np.abs(shifted - base), nan=0, posinf=0, neginf=0)
        yield _describe_failure(link.left, "above", link.right, data.target), excess
        if link.relation == "=":
            yield _describe_failure(link.left, "below", link.right, data.target), -excess


def _describe_failure(left: Expr, side: str, right: Expr, target: str) -> str:
    if not find_model_leaves(left):
        left, side, right = right, "below" if side == "above" else "above", left
    subject, bound = (
        to_text(expr.map_leaves(lambda x: variable(target) if x.op == Op.HOLE else x), digits=6)
        for expr in (left, right)
    )
    return f"'{target if left.op == Op.HOLE else subject}' is {side} {bound}"


def _test_point(
    point: dict[str, float], links: Sequence[Comparison], data: Data, views: dict[str, Array]
) -> Iterator[str]:
    """Yield violations at `point`, from its nearest rows. Points outside the data are skipped."""
    axes = [*map(data.features.index, point)]
    for suffix, rows in views.items():
        offsets = data.X[np.ix_(rows, axes)] - [*point.values()]
        distances = np.abs(offsets / (np.ptp(offsets, axis=0) + math.ulp(0))).max(axis=1)
        nearest = np.argsort(distances, kind="stable")[: np.clip(len(rows) // 10, *_NEIGHBOURS)]
        around = offsets[nearest]
        if len(rows) < _MIN_ROWS or (around.min(axis=0) > 0).any() or (around.max(0) < 0).any():
            continue
        position = ", ".join(f"{name} = {value:g}" for name, value in point.items())
        for failure, excess in _iter_excesses(links, data, rows[nearest], point):
            threshold = _MIN_GAP * np.ptp(excess) + _MIN_EFFECT * np.std(data.y[rows])
            error = np.std(excess, ddof=1) / len(excess) ** 0.5
            if excess.min() > threshold and _is_significant(excess.mean(), error, len(excess) - 1):
                yield f"{failure} on the {len(excess)} rows nearest to {position}{suffix}"


def _test_values(links: Sequence[Comparison], data: Data, views: dict[str, Array]) -> Iterator[str]:
    for suffix, rows in views.items() if links else ():
        y, weight = data.y[rows], _compute_weights(data, rows)
        inputs = _select_covariates(data, rows, [])[: min(_NONLINEAR_INPUTS, len(rows) // 2)]
        residuals, leverage = _residualise(
            y[:, None], _build_control_basis(inputs, [], len(rows)), weight
        )
        noise = np.std(residuals[:, 0] / (1 - leverage)) / weight
        if data.sigma is not None:
            noise = np.minimum(noise, data.sigma[rows] * 2)
        for failure, excess in _iter_excesses(links, data, rows, {}):
            mean = np.average(excess, weights=weight**2)
            error = np.std((excess - mean) * weight**2, ddof=1) * len(y) ** 0.5 / np.sum(weight**2)
            threshold = _MIN_EFFECT * np.std(y)
            most_rows = mean > threshold and _is_significant(mean, error, len(y) - 1)
            some_rows = np.sum(excess > 4 * noise + threshold) >= max(len(y) / 20, 3)
            if len(y) >= _MIN_ROWS and (most_rows or some_rows):
                extent = f"{np.mean(excess > 0):.0%} of the region's rows"
                yield f"{failure} on {extent}{suffix}"


def _test_trends(constraint: Constraint, data: Data, views: dict[str, Array]) -> Iterator[str]:
    """Yield violations on the whole region, then its halves; for pooled views, then each."""
    name = constraint.by[0]
    x = data.X[:, data.features.index(name)]
    parts = {"": views}
    if views:
        middle = np.median(x[np.concatenate([*views.values()])])
        parts[f" for {name} up to {middle:g}"] = {w: r[x[r] <= middle] for w, r in views.items()}
        parts[f" for {name} from {middle:g}"] = {w: r[x[r] >= middle] for w, r in views.items()}
    for where, part in parts.items():
        trends = {
            suffix: _residualise_trend(constraint, data, rows) for suffix, rows in part.items()
        }
        groups = {suffix: [found] for suffix, found in trends.items() if found}
        if len(groups) > 1:
            groups = {"": [found for (found,) in groups.values()]} | groups
        for suffix, group in groups.items():
            measured, ranked = zip(*group, strict=True)
            slope, significant = _test_slope(measured, constraint.bounds)
            if constraint.shape is Shape.MONOTONE:
                # Ranks keep the direction, and are robust to outliers.
                contrary = not constraint.bounds[0] <= slope <= constraint.bounds[1]
                significant = contrary and _test_slope(ranked, constraint.bounds)[1]
            if significant:
                yield _describe_trend(constraint, data, slope) + where + suffix


def _describe_trend(constraint: Constraint, data: Data, slope: float) -> str:
    target, by = data.target, constraint.by
    if constraint.shape is Shape.MONOTONE:
        return f"'{target}' {'rises' if slope > 0 else 'falls'} with '{by[0]}'"
    if constraint.shape is Shape.CURVATURE:
        return f"'{target}' curves {'upward' if slope > 0 else 'downward'} in '{by[0]}'"
    return f"d({target}, {', '.join(by)}) is about {slope:.3g} on average"


def _test_slope(
    trends: Sequence[_PartialResiduals], bounds: tuple[float, float]
) -> tuple[float, bool]:
    """Return the mean derivative, and whether it is significantly outside `bounds`."""
    term, target, leverage = (np.concatenate([t[field] for t in trends]) for field in range(3))
    size = math.hypot(*term)
    term = term / size
    effect = term @ target
    # The jackknife's error, which is robust to heteroscedasticity and misspecification.
    error = math.hypot(*(term * (target - effect * term) / (1 - leverage).clip(0.01)))
    excess = max(bounds[0] * size - effect, effect - bounds[1] * size)
    threshold = _MIN_EFFECT * max(trend.spread for trend in trends) * math.sqrt(len(term))
    significant = len(term) >= _MIN_ROWS and _is_significant(
        excess, error, np.sum(1 - leverage) - 1
    )
    return float(effect / size), significant and excess > threshold


def _residualise_trend(
    constraint: Constraint, data: Data, rows: Array
) -> tuple[_PartialResiduals, _PartialResiduals] | None:
    """Return partial residuals for raw values and for ranks, or None if `rows` are insufficient."""
    axes = [data.features.index(name) for name in constraint.by]
    if len(rows) < len(axes) + 3:
        return None
    xs, y = [data.X[rows, axis] - data.X[rows, axis].mean() for axis in axes], data.y[rows]
    term = np.prod(xs, axis=0) / (2 if len(set(axes)) < len(axes) else 1)
    inputs, weight = _select_covariates(data, rows, axes), _compute_weights(data, rows)
    if len(inputs) + 2 * len(axes) > len(rows) / 2 + 1:
        return None
    lower = [_normalize(x) for x in xs[: len(set(axes))]] if len(axes) > 1 else []
    values = np.column_stack([term, y, _to_ranks(xs[0]), _to_ranks(y)])
    base, _ = _residualise(values, [np.ones(len(rows)), *lower], weight)
    resid, leverage = _residualise(values, _build_control_basis(inputs, lower, len(rows)), weight)
    threshold = max(_MIN_UNEXPLAINED**0.5 * np.std(base[:, 0]), 1e-9 * np.abs(term).max())
    if not (np.std(resid[:, 0]) > threshold and np.ptp(y) > 1e-12 * np.abs(y).max()):
        return None
    measured, ranked = (
        _PartialResiduals(resid[:, i], resid[:, i + 1], leverage, float(np.std(base[:, i + 1])))
        for i in (0, 2)
    )
    return measured, ranked


def _compute_weights(data: Data, rows: Array) -> Array:
    """Return residual weights from sigma, capped so that no small set of rows dominates."""
    if data.sigma is None:
        return np.ones(len(rows))
    return np.minimum(np.quantile(data.sigma[rows], 0.25) / data.sigma[rows], 1)


def _normalize(values: Array) -> Array:
    centred = values - values.mean()
    return centred / (np.abs(centred).max() or 1)


def _to_ranks(values: Array) -> Array:
    ordered = np.sort(values)
    return _normalize(np.searchsorted(ordered, values) + np.searchsorted(ordered, values, "right"))


def _select_covariates(data: Data, rows: Array, axes: list[int]) -> list[Array]:
    if len(data.features) > _MAX_INPUTS:
        return []
    columns = data.X[rows].T
    varies = np.ptp(columns, axis=1) > 0
    varies[axes] = False
    others = list(columns[varies])
    if len(others) > _NONLINEAR_INPUTS:
        references = _to_ranks(data.y[rows]), *(_to_ranks(data.X[rows, axis]) for axis in axes)
        others.sort(key=lambda x: -np.abs(np.dot(references, _to_ranks(x))).max())
    return others


def _build_control_basis(inputs: list[Array], lower: list[Array], rows: int) -> list[Array]:
    """Return a polynomial basis in `inputs` and `lower`, as large as the row count allows."""
    ranks = [_to_ranks(x) for x in inputs[:_NONLINEAR_INPUTS]]
    basis = [np.ones(rows), *lower, *map(_normalize, inputs)]
    for terms in (
        [a * b for a in lower for b in map(_normalize, inputs)],
        [a * a for a in [*ranks, *lower[: 2 * (len(lower) > 1)]]],
        [*ranks, *(a**3 for a in ranks)],
        [a * b for a, b in combinations(ranks, 2)],
        [a**power for a in ranks for power in (4, 5)],
    ):
        if len(basis) + len(terms) <= rows / 3:
            basis += terms
    return basis


def _residualise(values: Array, basis: list[Array], weight: Array) -> tuple[Array, Array]:
    """Return the weighted residuals of each column of `values`, and each row's leverage."""
    vectors, sizes, _ = np.linalg.svd(np.column_stack(basis) * weight[:, None], full_matrices=False)
    vectors = vectors[:, sizes > 1e-9 * sizes[0]]
    values = (values - values.mean(axis=0)) * weight[:, None]
    return values - vectors @ (vectors.T @ values), np.sum(vectors**2, axis=1)
