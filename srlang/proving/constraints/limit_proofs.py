"""Verdicts on limits, from asymptotic series."""

import math
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice, product

from srlang.expr.expression import Expr, Op, number
from srlang.expr.operators import ONE, ZERO
from srlang.language.claim_kinds import (
    Limit,
    find_model_leaves,
    get_derivative_variables,
    make_model_leaf,
)
from srlang.language.statements import Range
from srlang.proving.constraints.asymptotics import Oscillation, SeriesExpander, T, UndefinedError
from srlang.proving.constraints.calculus import (
    replace_variables,
    substitute_model,
    substitute_point,
)
from srlang.proving.constraints.comparisons import (
    APPROXIMATE_REASON,
    ClaimVerifier,
    decide_equal,
    evaluate_at,
    format_distinct,
)
from srlang.proving.constraints.endpoints import enclose_on
from srlang.proving.constraints.growth_orders import UndecidedError
from srlang.proving.constraints.scope import Scope
from srlang.proving.constraints.signs import HOLDS
from srlang.proving.constraints.verdict import Point, Verdict

SERIES_LENGTHS = (2, 6)  # of the series: the longer is for when first terms cancel
_MAX_BOXES, _MAX_CORNERS, _MAX_OSCILLATIONS = 40, 8, 3


def get_approach_paths(claim: Limit, extent: Range) -> list[Expr]:
    """Return the variable as a function of t, for each direction of approach within `extent`."""
    point = claim.point_value
    if math.isinf(point):
        return [T if point > 0 else -T]
    return [claim.point + number(side) / T for side in claim.get_sides(extent)]


class LimitVerifier(ClaimVerifier):
    claim: Limit

    def __init__(self, claim: Limit, variables: Sequence[str], ranges: Mapping[str, Range]) -> None:
        (name,) = claim.by
        self.paths = get_approach_paths(
            claim, claim.region.get(name, ranges.get(name, (-math.inf, math.inf)))
        )
        self._path_conditions = [
            link for link in claim.conditions if name in link.margin.get_names()
        ]
        others = tuple(link for link in claim.conditions if link not in self._path_conditions)
        region = claim.region | {name: (-math.inf, math.inf)}
        super().__init__(replace(claim, conditions=others, region=region), variables, ranges)
        self._reduced_claim, self.claim = self.claim, claim
        self._value = self.scope.restrict(claim.value)
        if all(self._is_path_feasible(path, self.scope.outer) is False for path in self.paths):
            self._path_conditions = []  # the point may lie beyond them, as beyond the domain

    def substitute_path(self, side: Expr, expr: Expr, path: Expr) -> Expr:
        """Return `side` of the claim for the model `expr`, in terms of t and the free inputs."""
        return replace_variables(
            self.scope.restrict(substitute_model(side, expr)), {self.claim.by[0]: path}
        )

    def verify(self, expr: Expr, thorough: bool) -> Verdict:
        is_proved = True
        for path in self.paths:
            model, subject = (
                self.substitute_path(x, expr, path) for x in (make_model_leaf(), self.claim.subject)
            )
            named = [*(model + subject + self._value).get_names(), *self.scope.linked]
            named += [
                n
                for x in self._path_conditions
                for n in self.substitute_path(x.margin, expr, path).get_names()
            ]
            box = {name: self.scope.outer[name] for name in named if name != T.name}
            if self._is_path_feasible(path, box) is False or self._prove_by_bisection(
                model, subject, box, thorough
            ):
                continue
            is_proved = False
            for point in self._iter_test_points(box) if thorough else ():
                is_feasible = self._is_path_feasible(
                    path, {name: (x, x) for name, x in point.items()}
                )
                if is_feasible and (reason := self._find_failure(model, subject, point)):
                    return self.report_violated(
                        point | {self.claim.by[0]: self.claim.point_value}, reason
                    )
        if not is_proved:
            return self.report_unknown(
                "the limit could not be worked out for all values of the inputs"
            )
        return self.report_proved("" if math.isinf(self._value.value) else APPROXIMATE_REASON)

    def _is_path_feasible(self, path: Expr, box: Mapping[str, Range]) -> bool | None:
        """Return whether the conditions hold at the end of `path`, or None if undecided."""
        series = SeriesExpander(box, (), SERIES_LENGTHS[-1])
        try:
            margins = [
                self.substitute_path(link.margin, ONE, path) for link in self._path_conditions
            ]
            signs = [series.get_sign(series.expand(margin)) for margin in margins]
        except UndecidedError, UndefinedError:
            return None
        return None if 0 in signs else -1 not in signs

    def _prove_by_bisection(
        self, model: Expr, subject: Expr, region: dict[str, Range], thorough: bool
    ) -> bool:
        queue = deque([region])
        for _ in range(_MAX_BOXES if thorough else 1):
            box = queue.popleft()
            if self.scope.find_undecided(box) is not None:
                try:
                    if not self._prove_on_box(model, subject, box, thorough):
                        return False
                except UndefinedError:
                    return False
                except UndecidedError:
                    name = max(box, key=lambda n: _get_width_ratio(box[n], region[n]), default="")
                    if not name or not _get_width_ratio(box[name], region[name]) > 0:
                        return False
                    low, high = box[name]
                    queue += [
                        box | {name: x} for x in ((low, (low + high) / 2), ((low + high) / 2, high))
                    ]
            if not queue:
                return True
        return False

    def _prove_on_box(
        self, model: Expr, subject: Expr, box: dict[str, Range], thorough: bool
    ) -> bool:
        limit, series = _compute_limit(model, subject, box, self.scope.positive)
        if math.isinf(limit.value) or math.isinf(self._value.value):
            return limit == self._value
        if series.oscillation_ranges.keys() & limit.get_names():
            return False  # an oscillation has no limit, however small its amplitude
        region = self._reduced_claim.region | box
        scope = Scope(replace(self._reduced_claim, region=region), self.scope.ranges)
        return decide_equal(limit, self._value, scope, thorough) == HOLDS

    def _iter_test_points(self, box: Mapping[str, Range]) -> Iterator[Point]:
        yield from self.scope.sample_points(box, 3)
        if box:
            ranges = [self.scope.inner[name] for name in box]
            special = [
                [x for x in (0.0, *r, 1.0) if r[0] <= x <= r[1] and abs(x) < math.inf]
                for r in ranges
            ]
            corners = islice(product(*map(dict.fromkeys, special)), 3 * _MAX_CORNERS)
            points = (dict(zip(box, corner, strict=True)) for corner in corners)
            yield from filter(self.scope.contains, points)

    def _find_failure(self, model: Expr, subject: Expr, point: Point) -> str:
        """Return why the limit provably fails with the other inputs at `point`, or ""."""
        model, subject, value = (substitute_point(x, point) for x in (model, subject, self._value))
        oscillations = [
            (x.op, x.args[0])
            for x in (model + subject).iter_nodes()
            if x.op in (Op.SIN, Op.COS, Op.TAN)
        ]
        oscillations = [
            (Op.COS if op == Op.TAN else op, angle) for op, angle in dict.fromkeys(oscillations)
        ]
        pins: list[dict[Oscillation, float]] = [
            {oscillation: level}
            for oscillation in oscillations[:_MAX_OSCILLATIONS]
            for level in (1.0, -1.0, 0.0)
        ]
        for pinned in {}, *pins:
            try:
                limit, series = _compute_limit(model, subject, {}, (), pinned)
            except UndecidedError:
                continue
            except UndefinedError:
                has_slopes = any(
                    map(get_derivative_variables, find_model_leaves(self.claim.subject))
                )
                if has_slopes and not _is_undefined(model, pinned):
                    continue  # a derivative may exist where its formula is undefined
                return "undefined on the way to"
            if self._differs(limit, value, series.oscillation_ranges):
                if pinned or limit.get_names():
                    return "it does not settle at that value on the way to"
                found, _ = format_distinct(evaluate_at(limit, {}), evaluate_at(value, {}))
                return f"the limit is {found} at"
        return ""

    def _differs(self, limit: Expr, value: Expr, oscillations: dict[str, Range]) -> bool:
        if math.isinf(limit.value) or math.isinf(value.value):
            return limit != value
        if limit.get_names():
            (low, high, _), expected = enclose_on(limit, oscillations), evaluate_at(value, {})
            return max(low - expected, expected - high) > 1e-6 * max(
                abs(low), abs(high), abs(expected)
            )
        bare = Scope(replace(self._reduced_claim, region={}, conditions=()), {})
        return decide_equal(limit, value, bare, False).kind == "fails"


def _get_width_ratio(part: Range, region: Range) -> float:
    return (
        (part[1] - part[0]) / (region[1] - region[0]) if 0 < region[1] - region[0] < math.inf else 0
    )


def _compute_limit(
    model: Expr,
    subject: Expr,
    box: Mapping[str, Range],
    positive: Sequence[str],
    pinned: Mapping[Oscillation, float] | None = None,
) -> tuple[Expr, SeriesExpander]:
    """Return the limit of `subject` and its expander, after proving `model` defined nearby."""
    for length in SERIES_LENGTHS:
        series = SeriesExpander(box, positive, length, pinned)
        try:
            if model != subject:
                series.expand(model)
            expansion = series.expand(subject)
            if series.is_unbounded(expansion):
                return number(series.get_sign(expansion) * math.inf), series
            return series.algebra.to_expr(series.split(expansion)[1]), series
        except UndecidedError:
            continue
    raise UndecidedError


def _is_undefined(model: Expr, pinned: Mapping[Oscillation, float]) -> bool:
    try:
        _compute_limit(model, ZERO, {}, (), pinned)
    except (UndecidedError, UndefinedError) as error:
        return isinstance(error, UndefinedError)
    return False
