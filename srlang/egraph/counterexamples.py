"""Comparison of two formulas at sample points, robust to round-off."""

from collections.abc import Mapping

import numpy as np

from srlang.compiled import Array
from srlang.egraph.building import ALL_REALS
from srlang.egraph.saturation import ROUND_OFF
from srlang.expr.expression import Expr, Op
from srlang.expr.operators import evaluate
from srlang.interval import enclose_expr
from srlang.language.statements import Range

Point = dict[str, float]

_SAMPLE_COUNT, _MAX_CANDIDATES = 2_000, 24
_TOLERANCE = 1e-10  # relative
_MAX_ERROR_RATIO = 10  # times the width of the old form's own enclosure
_MIN_ERROR = 1e-300  # below it, floats have too few digits to compare


def find_counterexample(a: Expr, b: Expr, domain: Mapping[str, Range]) -> Point | None:
    """Return a sampled point where interval arithmetic proves that `a` and `b` differ, or None."""
    columns, first, second = _evaluate_samples(a, b, domain)
    with np.errstate(all="ignore"):
        gap = np.nan_to_num(abs(first - second) / (abs(first) + abs(second)), nan=0.0)
    candidates = [
        np.flatnonzero(gap > 1e-6),
        np.argsort(-gap, kind="stable")[: np.count_nonzero(gap)],
        np.flatnonzero(np.isfinite(first) != np.isfinite(second)),
    ]
    for row in np.concatenate([rows[:_MAX_CANDIDATES] for rows in candidates]):
        point = {name: float(column[row]) for name, column in columns.items()}
        if _differ_provably(a, b, point):
            return point
    return None


def loses_accuracy(old: Expr, new: Expr, domain: Mapping[str, Range]) -> bool:
    """Whether `new`, though equal over the reals, cancels or overflows where `old` does not."""
    columns, before, after = _evaluate_samples(old, new, domain)
    with np.errstate(all="ignore"):
        error = np.nan_to_num(abs(after - before), nan=np.inf, posinf=np.inf)
        candidates = np.flatnonzero(np.isfinite(before) & (error > _TOLERANCE * abs(before)))
    for row in candidates[:: 1 + len(candidates) // _MAX_CANDIDATES]:
        point = {name: float(column[row]) for name, column in columns.items()}
        lo, hi, defined = _enclose_at(old, point, ROUND_OFF)
        if defined and error[row] > _MAX_ERROR_RATIO * (hi - lo) + _MIN_ERROR:
            return True
    return False


def sample_points(a: Expr, b: Expr, domain: Mapping[str, Range]) -> dict[str, Array]:
    """Return deterministic sample points in `domain` for the variables of `a` and `b`."""
    names = list(dict.fromkeys([*a.get_names(), *b.get_names()]))
    numbers = [node.value for side in (a, b) for node in side.iter_nodes() if node.op == Op.NUMBER]
    random = np.random.default_rng(0)
    return {name: _sample_variable(random, domain.get(name, ALL_REALS), numbers) for name in names}


def _evaluate_samples(a: Expr, b: Expr, domain: Mapping[str, Range]) -> tuple[dict, Array, Array]:
    columns = sample_points(a, b, domain)
    first, second = (np.broadcast_to(evaluate(side, columns), _SAMPLE_COUNT) for side in (a, b))
    return columns, first, second


def _sample_variable(random: np.random.Generator, bounds: Range, numbers: list[float]) -> Array:
    """Sample within `bounds`: normal values first, then wide magnitudes and likely roots."""
    lo, hi = bounds
    count, ends = _SAMPLE_COUNT // 4, [end for end in bounds if np.isfinite(end)]
    roots = np.array([0, 0, 1, 2, 0.5, *numbers], float)
    wide = random.choice([-1, 1], count) * 10 ** random.uniform(-6, 12, count)
    special = random.choice([*roots, *-roots, *ends], count)
    mixed = random.permutation(np.concatenate([wide, special, random.normal(0, 2, count)]))
    values = np.concatenate([random.normal(0, 2, count), mixed])
    with np.errstate(over="ignore"):
        if len(ends) == 2:
            weights = random.random(_SAMPLE_COUNT)
            inside = lo * (1 - weights) + hi * weights
        else:
            inside = lo + abs(values) if np.isfinite(lo) else hi - abs(values)
    return np.where((lo <= values) & (values <= hi), values, np.clip(inside, lo, hi))


def _differ_provably(a: Expr, b: Expr, point: Point) -> bool:
    (a_lo, a_hi, a_defined), (b_lo, b_hi, b_defined) = (
        _enclose_at(f, point, ROUND_OFF) for f in (a, b)
    )
    if a_defined and b_defined:
        return a_hi < b_lo or b_hi < a_lo
    return _is_undefined(a, point) if b_defined else a_defined and _is_undefined(b, point)


def _is_undefined(expr: Expr, point: Point) -> bool:
    """Return whether `expr` is undefined at `point`, and not finite in floats as 1/(1/0) is."""
    lo, hi, _ = _enclose_at(expr, point, 0.0)
    return lo > hi and not np.isfinite(evaluate(expr, point))


def _enclose_at(expr: Expr, point: Point, tolerance: float) -> tuple[float, float, bool]:
    """Enclose `expr` at `point`, widening all numbers but small integers by `tolerance`."""

    def enclose_leaf(node: Expr) -> Range:
        if node.op == Op.VARIABLE:
            return point[node.name], point[node.name]
        is_exact = node.value.is_integer() and abs(node.value) < 2**40
        margin = 0.0 if is_exact else tolerance * abs(node.value)
        return node.value - margin, node.value + margin

    return enclose_expr(expr, enclose_leaf)
