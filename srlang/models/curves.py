"""A model's curve along one input: where it has a given value, and the area under it."""

import math
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

import numpy as np
lazy from scipy.optimize import brentq

from srlang.compiled import Array
from srlang.errors import SrlangError, suggest_name
from srlang.expr.expression import Expr, Op
from srlang.fitting.jacobian import JacobianEvaluator
from srlang.models.fitted_formula import FittedFormula

_GRID_POINTS, _DATA_POINTS = 257, 129
_EXTRAPOLATIONS = 2.0 ** np.arange(-8, 30, 0.125)  # beyond the data, in their spans
_GRADINGS = 2.0 ** np.arange(-80, 101)  # distances of panel edges, in spans of the data
_NODE_COUNT, _CHECK_NODE_COUNT = 16, 11  # of Gauss and Legendre's rule, on each panel
_QUADRATURE_TOLERANCE = 1e-5
_MAX_LISTED, _REFINEMENTS = 4, 4


def validate_number(value: Any, what: str, may_be_infinite: bool = False) -> float:
    if (
        not isinstance(value, Real)
        or math.isnan(value)
        or (math.isinf(value) and not may_be_infinite)
    ):
        raise SrlangError(
            f"{what} must be a {'' if may_be_infinite else 'finite '}number, not {value!r}."
        )
    return float(value)


class Curve:
    """A model as a function of the input `variable`, with the other inputs held `at` values."""

    def __init__(self, model: FittedFormula, variable: Any, at: Any) -> None:
        used, at = model.form.get_names(), {} if at is None else at
        if not isinstance(at, Mapping):
            raise SrlangError("`at` must map the other inputs to values, such as {'dose': 4.5}.")
        for name in (name for name in (variable, *at) if name not in (None, *model.features)):
            hint = suggest_name(str(name), model.features)
            raise SrlangError(f"The model has no input {name!r}. {hint}")
        if variable is None:
            free = [name for name in used or model.features if name not in at]
            if len(free) != 1:
                raise SrlangError(
                    f"The model has the inputs {', '.join(used or model.features)}. Name the free "
                    "one with variable=, and give the others as at={name: value}."
                )
            variable = free[0]
        if variable in at:
            raise SrlangError(f"'{variable}' is the free input. Take it out of `at`.")
        if missing := [name for name in used if name != variable and name not in at]:
            example = ", ".join(f"{name!r}: ..." for name in missing)
            raise SrlangError(f"The formula has other inputs too. Give them as at={{{example}}}.")
        self.model, self.variable = model, variable
        self.at = {
            name: validate_number(value, f"The value of '{name}'") for name, value in at.items()
        }
        column = model.problem.data.X[:, model.features.index(variable)]
        self.data_points = np.unique(np.quantile(column, np.linspace(0, 1, _DATA_POINTS)))
        self.low, self.high = model.data_ranges[variable]
        self.span = self.high - self.low or abs(self.low) or 1.0

    def build_evaluator(self, points: Array) -> JacobianEvaluator:
        columns: dict[str, Any] = self.at | {self.variable: points}
        return JacobianEvaluator(self.model.form, columns, [0, len(points)])


class Inverse:
    """The input at which `curve` has `value`, as a function of the parameters near `fitted`."""

    def __init__(self, curve: Curve, fitted: Array, value: float, between: Any) -> None:
        self._curve, self._value, model = curve, value, curve.model
        name, names = curve.variable, model.form.get_names(Op.SHARED)
        if name not in model.form.get_names():
            raise SrlangError(f"The formula does not depend on '{name}', so it has no inverse.")
        # With the input as one more parameter, the Jacobian holds the curve's slope too.
        free = Expr(Op.SHARED, name=" input")
        form = model.form.map_leaves(lambda x: free if (x.op, x.name) == (Op.VARIABLE, name) else x)
        at: dict[str, Any] = curve.at
        self._point = JacobianEvaluator(form, at, [0, 1], [*names, free.name])
        domain = model.problem.constraints.domain.get(name, (-math.inf, math.inf))
        self._range = domain if between is None else _validate_range(between)
        self._grid = self._build_grid(*self._range)
        self._evaluator = curve.build_evaluator(self._grid)
        self._root = self._find_only_root(fitted, is_explicit=between is not None)
        self._slope = self._point.evaluate(np.append(fitted, self._root))[1][0, -1]
        self._direction = np.sign(self._slope)

    def _build_grid(self, low: float, high: float) -> Array:
        curve = self._curve
        parts: list[Array] = [
            curve.data_points,
            np.linspace(curve.low, curve.high, _GRID_POINTS),
            curve.low - curve.span * _EXTRAPOLATIONS,
            curve.high + curve.span * _EXTRAPOLATIONS,
            curve.span * 2.0 ** np.arange(-60, 0, 0.25) * (curve.low >= 0),
            np.linspace(low, high, _GRID_POINTS) if high - low < math.inf else np.empty(0),
        ]
        return np.unique(np.concatenate(parts).clip(low, high))

    def _compute_gap(self, x: float, values: Array) -> float:
        return float(self._point.evaluate(np.append(values, x))[0][0]) - self._value

    def _solve(self, values: Array, low: float, high: float) -> float:
        """Return the root between two points where the gap has opposite signs; NaN at a pole."""
        if low <= 0 <= high and self._compute_gap(0.0, values) == 0:
            return 0.0
        precision = 1e-15 * (high - low)
        try:
            root = brentq(self._compute_gap, low, high, (values,), precision, 1e-15, disp=False)
        except ValueError:  # the curve is undefined in between
            return math.nan
        gaps = [abs(self._compute_gap(x, values)) for x in (root, low, high)]
        return root if gaps[0] <= 1e-3 * max(gaps[1:]) else math.nan

    def _find_only_root(self, values: Array, is_explicit: bool) -> float:
        """Prefer roots among the data. Beyond them, follow the curve as far as it is continuous."""
        curve, grid = self._curve, self._grid
        gaps = self._evaluator.evaluate(values)[0] - self._value
        is_inner = is_explicit | ((curve.low <= grid) & (grid <= curve.high))
        nonzero = np.flatnonzero(gaps)
        changes = np.sign(gaps[nonzero[:-1]]) * np.sign(gaps[nonzero[1:]]) < 0
        lefts, rights = nonzero[:-1][changes], nonzero[1:][changes]
        inner = is_inner[lefts] & is_inner[rights]
        pairs = zip(grid[lefts[inner]], grid[rights[inner]], strict=True)
        roots = [root for pair in pairs if not math.isnan(root := self._solve(values, *pair))]
        among_data = (curve.low <= grid) & (grid <= curve.high)
        zeros = grid[among_data & (gaps == 0)].tolist()
        roots += [x for x in zeros if not np.isclose(x, roots, 1e-9, 1e-12 * curve.span).any()]
        if not roots:
            below, above = ~inner & (grid[lefts] < curve.low), ~inner & (grid[rights] > curve.high)
            nearest = [*np.flatnonzero(below)[-1:], *np.flatnonzero(above)[:1]]
            found = (self._solve(values, grid[lefts[i]], grid[rights[i]]) for i in nearest)
            roots = [root for root in found if not math.isnan(root)]
            if curve.low >= 0 and len(roots) > 1:  # the data suggest that the input is positive
                roots = [root for root in roots if root >= 0]
        if len(roots) != 1:
            raise self._make_root_error(sorted(roots), gaps[is_inner] + self._value, is_explicit)
        return roots[0]

    def _make_root_error(
        self, roots: list[float], heights: Array, is_explicit: bool
    ) -> SrlangError:
        name, value = self._curve.variable, self._value
        if roots:
            listed = ", ".join(f"{x:.6g}" for x in roots[:_MAX_LISTED])
            return SrlangError(
                f"There are several solutions: the model is {value:g} at {name} = {listed}"
                f"{', ...' * (len(roots) > _MAX_LISTED)}. Choose one with between=(low, high)."
            )
        low, high = self._range if is_explicit else (self._curve.low, self._curve.high)
        least, most = (f.reduce(heights, initial=math.nan) for f in (np.fmin, np.fmax))
        return SrlangError(
            f"There is no solution: the model is {value:g} at no {name}. From {name} = {low:g} to "
            f"{high:g}, it takes values from {least:.6g} to {most:.6g}. Choose one of those."
        )

    def __call__(self, values: Array) -> tuple[float, Array]:
        """Return the nearest root at which the curve runs in the same direction, or NaN."""
        gaps = (self._evaluator.evaluate(values)[0] - self._value) * (self._direction or 1)
        lefts, root = np.flatnonzero((gaps[:-1] <= 0) & (gaps[1:] >= 0)), math.nan
        if not self._direction:
            return self._root, np.full(len(values), math.inf)
        if lefts.size:
            left = lefts[np.abs(self._grid[lefts] - self._root).argmin()]
            root = self._solve(values, *self._grid[left : left + 2])
        gradient = self._point.evaluate(np.append(values, root))[1][0]
        return root, -gradient[:-1] / gradient[-1]

    @np.errstate(all="ignore")
    def invert_band(self, predict_band: Callable[[Any], Any]) -> tuple[float, float, float]:
        """Return the band's half-width along the input, and the inputs where it loses the value."""
        curve, root, grid = self._curve, self._root, self._grid

        def compute_ends(points: Array) -> Array:
            held = {name: np.full(len(points), value) for name, value in curve.at.items()}
            return np.array(predict_band(held | {curve.variable: points}))

        limits = []
        for points, limit in zip(
            (grid[grid < root][::-1], grid[grid > root]), self._range, strict=True
        ):
            points = np.append(root, points)
            for _ in range(_REFINEMENTS):
                low, high = compute_ends(points)
                is_outside = ~((low <= self._value) & (self._value <= high))
                if not is_outside[1:].any():
                    break
                index = 1 + is_outside[1:].argmax()
                limit = points[index]
                points = np.linspace(points[index - 1], limit, 100)
            limits.append(float(limit))
        return (
            float(np.ptp(compute_ends(np.array([root]))) / abs(2 * self._slope)),
            limits[0],
            limits[1],
        )

    def extend_limit(self, limit: float, side: int) -> float:
        """Return the limit of a profile that ended because the curve lost its root there."""
        curve = self._curve
        is_beyond = limit > curve.high if side > 0 else limit < min(curve.low, 0)
        return self._range[side > 0] if is_beyond else limit


def _validate_range(between: Any) -> tuple[float, float]:
    if np.shape(between) == (2,):
        low, high = (validate_number(end, "An end of `between`", True) for end in between)
        if low < high:
            return low, high
    raise SrlangError(f"`between` must be (low, high) with low < high, not {between!r}.")


class Integral:
    """The area under `curve`, on fixed panels, so that it is smooth in the parameters.

    The panels follow the data, halve towards each finite end and double away from the data.
    """

    def __init__(self, curve: Curve, fitted: Array, start: float, end: float) -> None:
        (low, high), steps = sorted([start, end]), curve.span * _GRADINGS
        self._sign, self._is_unbounded = math.copysign(1, end - start), np.isinf([low, high])
        parts = [curve.data_points, np.linspace(curve.low, curve.high, _DATA_POINTS)]
        parts += [
            curve.low - steps[steps > curve.span / 64],
            curve.high + steps[steps > curve.span / 64],
        ]
        for edge, side in (low, 1), (high, -1):
            parts.append(edge + side * np.append(0, steps[steps > 1e-13 * abs(edge)]))
        parts.append(np.linspace(low, high, _DATA_POINTS) if high - low < math.inf else parts[0])
        edges = np.unique(np.concatenate(parts).clip(low, high))
        self._edges = edges[np.isfinite(edges)]
        self._rule = self._build_rule(curve, _NODE_COUNT)
        areas = self._integrate_panels(self._rule, fitted)[:, 0]
        check = self._integrate_panels(self._build_rule(curve, _CHECK_NODE_COUNT), fitted)[:, 0]
        if (
            not abs(areas.sum() - check.sum())
            <= _QUADRATURE_TOLERANCE * np.abs(areas).sum()
            < math.inf
        ):
            raise SrlangError(
                f"The integral over {curve.variable} from {start:g} to {end:g} does not converge: "
                "the model is undefined, has a pole, oscillates or does not fall to 0 fast enough "
                "in that range. Choose finite limits nearer to the data."
            )

    def _build_rule(self, curve: Curve, node_count: int) -> tuple[JacobianEvaluator, Array]:
        nodes, weights = np.polynomial.legendre.leggauss(node_count)
        halves = np.diff(self._edges)[:, None] / 2
        points = self._edges[:-1, None] + halves * (1 + nodes)
        return curve.build_evaluator(points.ravel()), self._sign * halves * weights

    def _integrate_panels(self, rule: tuple[JacobianEvaluator, Array], values: Array) -> Array:
        """Return each panel's area and its gradient; NaN if a tail has not become negligible."""
        evaluator, weights = rule
        heights = np.column_stack(evaluator.evaluate(values))
        areas = np.vecmat(weights, heights.reshape(*weights.shape, len(values) + 1))
        for panels, is_unbounded in zip((areas, areas[::-1]), self._is_unbounded, strict=True):
            if is_unbounded and len(areas):
                first = np.isfinite(panels[:, 0]).argmax()
                panels[:first] = 0  # far out, a vanishing term may overflow as inf*0 or inf/inf
                size = np.nansum(np.abs(areas[:, 0]))
                if not abs(panels[first, 0]) <= 0.01 * _QUADRATURE_TOLERANCE * size:
                    panels[first] = math.nan
        return areas

    def __call__(self, values: Array) -> tuple[float, Array]:
        total = self._integrate_panels(self._rule, values).sum(axis=0)
        return float(total[0]), total[1:]
