"""The probe points of each statement, and the checks made at them."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from srlang.compiled import Array
from srlang.expr.operators import evaluate
from srlang.language.claim_kinds import (
    Comparison,
    ComparisonChain,
    ConditionalConstraint,
    Limit,
    Symmetry,
    ValueClaim,
    find_model_leaves,
    get_derivative_variables,
)
from srlang.language.statements import Constraint, Range
from srlang.proving.constraints.endpoints import round_inward
from srlang.proving.constraints.scope import Scope
from srlang.proving.constraints.stencils import (
    Anchors,
    LinearChecks,
    TargetScale,
    build_bound_checks,
    build_comparison_checks,
    build_symmetry_checks,
    build_trend_checks,
)

_HARD_ANCHORS, _EQUATION_ANCHORS = 32, 4  # anchors for an inequality, and for an equation
_SOFT_ANCHORS = 128  # evenly spread, to measure the share of the region that fails
_OVERSAMPLING = 64  # random points for each one that should meet the conditions
# Distances in widths of the data: how far an unbounded region is probed at first and at a witness,
# where a limit counts as reached, and between which places an infinite one shows as a trend.
_INITIAL_REACH, _MAX_REACH = 100, 1e12
_AT_INFINITY, _AT_A_POINT = 1e30, 1e-11
_ON_AN_ASYMPTOTE = (1e3, 1e5)  # farther out, round-off hides all but its slope
_TREND_TO_INFINITY, _TREND_TO_A_POINT = (10, 30), (1e-3, 1e-9)


class ProbeSite:
    """Generates the anchors and checks of one statement."""

    def __init__(
        self,
        claim: Constraint | ValueClaim,
        variables: Sequence[str],
        axes: Mapping[str, int],
        defaults: tuple[Mapping[str, Range], Array],
        data_box: Array,
    ) -> None:
        """`defaults` has the ranges of inputs that `claim` does not limit, as mapping and array."""
        self.claim, self._axes, self._defaults, self._data_box = claim, axes, defaults[1], data_box
        self._variables = variables
        self._scope = Scope(claim, defaults[0]) if isinstance(claim, ValueClaim) else None
        self.is_equation = isinstance(claim, ValueClaim) and claim.is_equation
        self.count = _EQUATION_ANCHORS if self.is_equation else _HARD_ANCHORS
        self.count = _SOFT_ANCHORS if claim.weight and not isinstance(claim, Limit) else self.count
        if self.is_equation and not np.diff(self._get_region()).any():
            self.count = 1

    def _get_region(self) -> Array:
        region = self._defaults.copy()
        for name, extent in self.claim.region.items():
            region[self._axes[name]] = round_inward(extent)
        if isinstance(self.claim, Limit):
            region[self._axes[self.claim.by[0]]] = 0.0
        return region

    def _get_data_widths(self) -> Array:
        widths = np.diff(self._data_box)[:, 0]
        return np.where(widths > 0, widths, 1.0)

    def _get_finite_box(self, reach: float) -> Array:
        """Return the region, with infinite ends cut off `reach` data widths beyond the data."""
        region, beyond = self._get_region(), reach * self._get_data_widths()
        low = np.minimum(self._data_box[:, 0], region[:, 1]) - beyond
        high = np.maximum(self._data_box[:, 1], region[:, 0]) + beyond
        return np.where(np.isfinite(region), region, np.stack([low, high], axis=1))

    def sample_anchors(self, random: np.random.Generator) -> tuple[Array, Array]:
        """Return the initial anchors, and their stencil steps as fractions of the local width."""
        conditioned = self._scope is not None and bool(self._scope.conditions)
        count, is_hard = self.count * (_OVERSAMPLING if conditioned else 1), not self.claim.weight
        strata = np.tile(np.arange(count), (len(self._axes), 1))
        fractions = (random.permuted(strata, axis=1).T + random.random((count, 1))) / count
        reaches = np.geomspace(_INITIAL_REACH, 1 / 8, 8) if is_hard else [_INITIAL_REACH]
        boxes = np.array(
            [self._get_finite_box(0 if self.is_equation else reach) for reach in reaches]
        )
        boxes = boxes[np.arange(count) % len(boxes)]
        steps = np.full(self.count, self.narrow_step)
        if is_hard and not self.is_equation:
            # Violations are most common at corners and on faces.
            probabilities = np.resize(np.linspace(0, 2, self.count), count)[:, None]
            fractions = np.where(
                random.random(fractions.shape) < probabilities, fractions.round(), fractions
            )
            steps[::4] = 0.3
            boxes[1::4] = np.clip(self._data_box, boxes[0, :, :1], boxes[0, :, 1:])
        points = self._fill_fixed(boxes[..., 0] + fractions * (boxes[..., 1] - boxes[..., 0]))
        is_in = self._mask_feasible(points)
        chosen = points[np.resize(np.flatnonzero(is_in) if is_in.any() else [0], self.count)]
        if self._scope and is_hard and not self.is_equation and is_in.any() and not is_in.all():
            # They are also common on the conditions' boundaries.
            near, names = chosen[self.count // 2 :], self._scope.linked
            beyond = np.resize(points[~is_in], near.shape)
            edges = self._scope.bisect_boundary(
                *(self._select_columns(x, names) for x in (near, beyond))
            )
            near[:, [self._axes[name] for name in edges]] = np.transpose([*edges.values()])
        return self._fill_fixed(chosen), steps

    @property
    def narrow_step(self) -> float:
        return 1e-4 if len(self.claim.by) == 1 else 3e-3

    def to_anchor(self, witness: Mapping[str, float]) -> Array:
        box = self._get_finite_box(_MAX_REACH)
        point = [witness.get(name, box[axis].mean()) for name, axis in self._axes.items()]
        return np.clip(point, *box.T)[None]

    def _fill_fixed(self, points: Array) -> Array:
        for name, value in self._scope.fixed.items() if self._scope else ():
            points[:, self._axes[name]] = evaluate(
                value, self._select_columns(points, value.get_names())
            )
        return points

    def _select_columns(self, points: Array, names: Sequence[str]) -> dict[str, Array]:
        return {name: points[..., self._axes[name]] for name in names}

    def _mask_feasible(self, points: Array) -> Array:
        everywhere = np.ones(points.shape[:-1], bool)
        if self._scope is None or isinstance(self.claim, Limit):
            return everywhere
        return everywhere & self._scope.mask_feasible(
            self._select_columns(points, self._scope.linked)
        )

    def build_checks(self, points: Array, steps: Array, target: TargetScale) -> list[LinearChecks]:
        """Return the checks at `points`. Those that are invalid at an anchor get zero weight."""
        region, near = self._get_region(), self._get_finite_box(0)
        spans, distances = np.diff(region)[:, 0], np.abs(points - np.clip(points, *near.T))
        widths = np.where(
            (spans > 0) & (spans < math.inf), spans, self._get_data_widths() + distances
        )
        anchors, found = Anchors(self._variables, points, widths, region), []
        with np.errstate(all="ignore"):
            for each in self._build_raw_checks(anchors, steps, target):
                within = self._mask_feasible(points[:, None] if self.is_equation else each.points)
                usable = np.isfinite(each.bounds + each.weights.sum(axis=1)) & within.all(axis=1)
                positions = np.where(usable[:, None, None], each.points, points[:, None])
                weights = np.where(usable[:, None], each.weights, 0.0)
                found.append(
                    LinearChecks(positions, weights, *(np.where(usable, x, 0.0) for x in each[2:]))
                )
        return found

    def _build_raw_checks(
        self, anchors: Anchors, steps: Array, target: TargetScale
    ) -> list[LinearChecks]:
        claim = (
            self.claim.constraint if isinstance(self.claim, ConditionalConstraint) else self.claim
        )
        if isinstance(claim, Constraint):
            has_width = np.diff(anchors.region)[[self._axes[name] for name in claim.by]].all()
            return list(build_bound_checks(claim, anchors, steps, target)) if has_width else []
        if isinstance(claim, ComparisonChain):
            return [
                each
                for link in claim.comparisons
                for each in build_comparison_checks(link, anchors, target)
            ]
        if isinstance(claim, Symmetry):
            return list(build_symmetry_checks(claim, anchors, target))
        assert isinstance(claim, Limit)
        return [
            each
            for side in self._get_sides(claim)
            for each in self._build_limit_checks(claim, side, anchors, target)
        ]

    def _get_sides(self, claim: Limit) -> list[int]:
        assert self._scope is not None
        return claim.get_sides(self._scope.ranges[claim.by[0]])

    def _build_limit_checks(
        self, claim: Limit, side: int, anchors: Anchors, target: TargetScale
    ) -> list[LinearChecks]:
        axis, is_finite = self._axes[claim.by[0]], math.isfinite(claim.point_value)
        width = self._get_data_widths()[axis]

        def move_anchors(distance: float) -> Anchors:
            points, widths, region = (x.copy() for x in anchors[1:])
            region[axis] = -math.inf, math.inf
            if is_finite:
                points[:, axis] = claim.point_value + side * distance * max(
                    width, abs(claim.point_value)
                )
                widths[:, axis] = max(distance, 1e-6) * width
            else:
                points[:, axis] = self._data_box[axis].mean() - side * distance * width
                widths[:, axis] = distance * width
            return Anchors(anchors.variables, points, widths, region)

        if math.isinf(claim.value.value):
            near, far = map(move_anchors, _TREND_TO_A_POINT if is_finite else _TREND_TO_INFINITY)
            rising = claim.subject if claim.value.value > 0 else -claim.subject
            return list(build_trend_checks(rising, near, far, target))
        # A slope is scaled by the data's width, regardless of where it is evaluated.
        has_slope = any(map(get_derivative_variables, find_model_leaves(claim.subject)))
        far_out = move_anchors(
            (1e-4 if is_finite else 1e4)
            if has_slope
            else _AT_A_POINT
            if is_finite
            else _AT_INFINITY
        )
        link = Comparison(claim.subject, "=", claim.value)
        found = list(build_comparison_checks(link, far_out, target))
        if claim.by[0] in claim.subject.get_names() and not (is_finite or has_slope):
            found += [
                x
                for far in map(move_anchors, _ON_AN_ASYMPTOTE)
                for x in build_comparison_checks(link, far, target)
            ]
        scale = min(width / far_out.widths[0, axis], 1e-2) if has_slope else 1.0
        return [
            x._replace(weights=x.weights * scale, bounds=(x.bounds + x.margins) * scale - x.margins)
            for x in found
        ]
