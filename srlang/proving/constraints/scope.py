"""The set on which a claim applies: a box, restricted by the claim's conditions."""

import math
import sys
from collections import ChainMap
from collections.abc import Iterable, Mapping

import numpy as np

from srlang.compiled import Array
from srlang.expr.expression import Expr, Op, number
from srlang.expr.operators import evaluate
from srlang.language.claim_kinds import Comparison, ValueClaim, collect_inputs, get_endpoints
from srlang.language.statements import Range
from srlang.proving.constraints.calculus import replace_variables
from srlang.proving.constraints.endpoints import enclose_at, enclose_on, round_inward, round_outward
from srlang.proving.constraints.verdict import Point

_BISECTION_STEPS = 24
_OVERSAMPLING = 40  # random points for each one that should meet the conditions


class _LazyBox(dict[str, Range]):
    """Float ranges, rounded lazily because there may be thousands."""

    def __init__(self, ranges: Mapping[str, Range], outward: bool) -> None:
        self._ranges, self._round = ranges, round_outward if outward else round_inward

    def __missing__(self, name: str) -> Range:
        return self.setdefault(name, self._round(self._ranges.get(name, (-math.inf, math.inf))))


class Scope:
    """A claim's region.

    Inputs set by a single value or an equation are `fixed`; others are free.
    """

    def __init__(self, claim: ValueClaim, ranges: Mapping[str, Range]) -> None:
        """`ranges` apply to inputs that `claim` does not limit; the default is all reals."""
        self.ranges = ChainMap(claim.region, ranges)  # type: ignore[arg-type]
        self.outer, self.inner = _LazyBox(self.ranges, True), _LazyBox(self.ranges, False)
        single = (name for name, (low, high) in {**ranges, **claim.region}.items() if low == high)
        self.fixed = {name: get_endpoints(self.ranges[name])[0] for name in single}
        conditions = [link for link in claim.conditions if link.relation != "="]
        for link in claim.conditions:
            if link.relation == "=":
                name = link.left.name
                low, high = get_endpoints(self.ranges.get(name, (-math.inf, math.inf)))
                self.fixed[name] = replace_variables(link.right, self.fixed)
                conditions += [Comparison(low, "<=", link.left)] * math.isfinite(low.value)
                conditions += [Comparison(link.left, "<=", high)] * math.isfinite(high.value)
        self.conditions = [
            Comparison(self.restrict(link.left), link.relation, self.restrict(link.right))
            for link in conditions
        ]
        self._samples: dict[object, dict[str, Array]] = {}
        self.linked = collect_inputs(
            *(link.margin for link in self.conditions), *self.fixed.values()
        )
        above_zero = (x.right for x in self.conditions if x.strict and x.left == number(0))
        self.positive = [side.name for side in above_zero if side.op == Op.VARIABLE]

    def restrict(self, expr: Expr) -> Expr:
        """Return `expr` in terms of the free inputs only."""
        return replace_variables(expr, self.fixed)

    def contains(self, point: Point, strictly: bool = False) -> bool:
        """Return whether `point`, over the free inputs, provably lies in the scope."""
        if not all(self.inner[name][0] <= x <= self.inner[name][1] for name, x in point.items()):
            return False
        margins = [(enclose_at(link.margin, point), link.strict) for link in self.conditions]
        return all(
            defined and (low > 0 or (low == 0 and not (strict or strictly)))
            for (low, _, defined), strict in margins
        )

    def find_undecided(self, box: Mapping[str, Range]) -> list[Comparison] | None:
        """Return the conditions that may fail somewhere on `box`; None if one fails everywhere."""
        undecided = []
        for link in self.conditions:
            low, high, defined = enclose_on(link.margin, box)
            if low > high or high < 0 or (high == 0 and link.strict):
                return None
            if not defined or low < 0 or (low == 0 and link.strict):
                undecided.append(link)
        return undecided

    def sample_columns(
        self, names: Iterable[str], count: int, on_edges: bool = False
    ) -> dict[str, Array]:
        """Return up to `count` generic points over `names` and the linked inputs, as columns.

        With `on_edges`, as many points again lie just inside the conditions' boundaries.
        """
        key = tuple(dict.fromkeys([*self.linked, *names])), count, on_edges
        if key not in self._samples:
            self._samples[key] = self._draw_samples(*key)
        return self._samples[key]

    def _draw_samples(self, names: Iterable[str], count: int, on_edges: bool) -> dict[str, Array]:
        random, columns = np.random.default_rng(0), {}
        tries = count * (_OVERSAMPLING if self.conditions else 1)
        for name in names:
            low, high = self.inner[name]
            start = low if low > -math.inf else min(high, 0.0) - 4 * max(1.0, -high)
            end = high if high < math.inf else max(low, 0.0) + 4 * max(1.0, low)
            start, end = max(start, -sys.float_info.max), min(end, sys.float_info.max)
            fraction = random.random(tries)
            digits = 3 - math.floor(math.log10(end / 2 - start / 2 or 1))  # for a short witness
            values = start * (1 - fraction) + end * fraction
            columns[name] = np.clip(values.round(digits) if abs(digits) < 20 else values, low, high)
        is_in = self.mask_feasible(columns) & np.ones(tries, bool)
        kept = {name: column[is_in][:count] for name, column in columns.items()}
        if not (on_edges and is_in.any() and not is_in.all()):
            return kept
        beyond = {name: np.resize(x[~is_in], len(kept[name])) for name, x in columns.items()}
        edges = self.bisect_boundary(kept, beyond)
        return {name: np.append(kept[name], edges[name]) for name in kept}

    def bisect_boundary(
        self, within: dict[str, Array], beyond: dict[str, Array]
    ) -> dict[str, Array]:
        """Return feasible points near the boundary, by bisection from `within` to `beyond`."""
        for _ in range(_BISECTION_STEPS):
            middle = {name: within[name] / 2 + beyond[name] / 2 for name in within}
            is_in = self.mask_feasible(middle)
            within = {name: np.where(is_in, x, within[name]) for name, x in middle.items()}
            beyond = {name: np.where(is_in, beyond[name], x) for name, x in middle.items()}
        return within

    def sample_points(self, names: Iterable[str], count: int) -> list[Point]:
        """Return the samples that provably lie in the scope."""
        columns = self.sample_columns(names, count)
        rows = zip(*(column.tolist() for column in columns.values()), strict=True)
        points = [dict(zip(columns, row, strict=True)) for row in rows] if columns else [{}]
        return [point for point in points if self.contains(point)]

    def mask_feasible(self, columns: Mapping[str, Array]) -> Array:
        """Return the mask of rows of `columns` that satisfy the conditions, up to round-off."""
        mask = np.array(True)
        for link in self.conditions:
            margin = evaluate(link.margin, columns)
            mask = mask & (margin > 0 if link.strict else margin >= 0)
        return mask

    def complete_point(self, point: Point, variables: Iterable[str]) -> Point:
        """Extend `point` to all `variables`. Unused inputs take their value nearest to 0."""
        free = {name: min(max(0.0, self.inner[name][0]), self.inner[name][1]) for name in variables}
        free |= point
        given = {n: float(evaluate(self.fixed[n], free)) for n in free if n in self.fixed}
        return {name: given.get(name, free[name]) + 0.0 for name in variables}
