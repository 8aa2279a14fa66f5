"""Plot a model's curve along one variable, over the data and the constrained regions."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from srlang.errors import SrlangError, suggest_name
from srlang.expr.operators import evaluate
from srlang.language.statements import Range
from srlang.ui.plots.axes import (
    REFERENCE,
    VIOLATION,
    Axes,
    add_legend,
    prepare_axes,
    set_caption,
    set_labels,
)
from srlang.ui.plots.data_points import (
    CURVE_POINTS,
    MAX_POINTS,
    Entries,
    draw_bands,
    draw_curves,
    draw_rows,
    mark_outliers,
)
from srlang.ui.plots.proved_regions import draw_proved_regions, is_in_region
from srlang.ui.regions import get_region
lazy from srlang.models.model import Model
lazy from srlang.proving.constraints.verdict import Verdict

_MAX_COORDINATE = 1e100  # a witness beyond this is not worth an axis
_MAX_NAMED = 4  # of the variables that are held
_SLICE_WIDTH = 0.125  # a row is near a slice within this share of each held variable's range


def plot_shape(
    model: Model, variable: str | None = None, at: Any = None, ax: Axes | None = None
) -> Axes:
    """The curve along `variable`, with the data, the proved regions and the violations.

    The other variables are held `at` given values; by default where a constraint is violated, or
    else at their medians.
    """
    data = model.problem.data
    variable = select_variable(model) if variable is None else _validate_feature(model, variable)
    point = select_point(model, variable) | _validate_point(model, at)
    fixed = {name: point[name] for name in model.form.get_names() if name != variable}
    ax, ends = prepare_axes(ax), compute_extent(model, variable)
    # The data's range keeps its detail however far the region reaches.
    spans = [np.linspace(*span, CURVE_POINTS) for span in (ends, data.ranges[variable])]
    grid = np.unique(np.concatenate([*spans, np.clip(_get_region_ends(model, variable), *ends)]))
    band = ax.axvspan(*data.ranges[variable], color=REFERENCE, alpha=0.15, linewidth=0)
    curves = draw_curves(ax, model, point | {variable: grid}, grid)
    rows = _draw_data(ax, model, variable, fixed)
    values = np.ma.concatenate([line.get_ydata() for line, _ in curves])
    _limit_y_axis(ax, values, model.problem.inlier_data.y)
    rows += mark_outliers(ax, model, data.X[:, data.features.index(variable)], data.y)
    entries = [*(curves if data.view_names else []), *rows, (band, "range of the data")]
    entries += _draw_bounds(ax, model, variable, fixed)
    entries += _mark_witnesses(ax, model, variable, fixed)
    entries += draw_bands(ax, model, point | {variable: grid}, grid, "confidence")
    draw_proved_regions(ax, model, fixed, variable, grid)
    if named := [f"{name} = {value:.4g}" for name, value in fixed.items()]:
        set_caption(ax, "at " + ", ".join(named[:_MAX_NAMED]) + ", …" * (len(fixed) > _MAX_NAMED))
    set_labels(ax, variable, data.target_label)
    add_legend(ax, entries)
    return ax


def _draw_data(ax: Axes, model: Model, variable: str, fixed: Mapping[str, float]) -> Entries:
    """Draw the rows. Those far from the slice are faded, as the curve need not fit them."""
    data = model.problem.data
    columns, near = dict(zip(data.features, data.X.T, strict=True)), np.ones(len(data.y), bool)
    for name, value in fixed.items():
        near &= abs(columns[name] - value) <= _SLICE_WIDTH * np.ptp(columns[name])
    x, entries = columns[variable], []
    if near.any():
        errors, x_sigma = data.y - model.predict_rows(), data.input_sigma.get(variable)
        points = draw_rows(ax, model, x, data.y, data.sigma, errors, np.flatnonzero(near), x_sigma)
        entries += [(points[0][0], "rows near this slice")] if fixed and not data.view_names else []
    if len(far := np.setdiff1d(np.flatnonzero(~near), model.problem.outliers)):
        far = np.random.default_rng(0).permutation(far)[:MAX_POINTS]
        (pale,) = ax.plot(
            x[far], data.y[far], "o", color=REFERENCE, ms=3, alpha=0.4, mew=0, zorder=1
        )
        entries.append((pale, "other rows" if near.any() else "rows, none near this slice"))
    return entries


def _get_violations(model: Model, variable: str | None = None) -> list[Verdict]:
    """Return the violated verdicts that a curve along `variable` can show."""
    failed = (v for v in model.verdicts if v.witness is not None)
    return [v for v in failed if variable in (None, *v.constraint.by) or not v.constraint.by]


def select_variable(model: Model) -> str:
    """Return the variable of a violated constraint, else of any, else the formula's first."""
    used = model.form.get_names()
    verdicts = [*_get_violations(model), *model.verdicts]
    constrained = [name for v in verdicts for name in v.constraint.by if name in used]
    return [*constrained, *used, *model.features][0]


def select_point(model: Model, variable: str) -> dict[str, float]:
    """Return the values at which to fix the variables: a witness, else the medians."""
    data, violations = model.problem.data, _get_violations(model, variable)
    columns = dict(zip(data.features, data.X.T, strict=True))
    medians = {name: float(np.median(columns[name])) for name in model.form.get_names()}
    witness = (violations[0].witness or {}) if violations else {}
    return medians | {name: value for name, value in witness.items() if math.isfinite(value)}


def compute_extent(model: Model, variable: str) -> Range:
    """Return a finite range that holds the data, the constrained regions and the witnesses."""
    data_min, data_max = model.data_ranges[variable]
    witnesses = [(v.witness or {}).get(variable, data_min) for v in _get_violations(model)]
    stated = _get_region_ends(model, variable)
    marks = [mark for mark in (*witnesses, *stated) if abs(mark) < _MAX_COORDINATE]
    low, high = min([data_min, *marks]), max([data_max, *marks])
    width = high - low or abs(high) or 1.0
    open_below, open_above = (
        math.isinf(end) or low == high for end in model.problem.hull[variable]
    )
    return low - width * open_below, high + width * open_above


def _get_region_ends(model: Model, variable: str) -> list[float]:
    constraints = model.problem.constraints
    regions = (constraints.domain, *(c.region for c in constraints.verifiable))
    return [end for region in regions for end in region.get(variable, ())]


def _validate_feature(model: Model, name: object) -> str:
    if str(name) not in model.features:
        raise SrlangError(f"Unknown variable {name!r}. {suggest_name(str(name), model.features)}")
    return str(name)


def _validate_point(model: Model, at: Any) -> dict[str, float]:
    values = {} if at is None else dict(at) if hasattr(at, "items") else {None: at}
    if None in values or not all(isinstance(v, Real) and math.isfinite(v) for v in values.values()):
        raise SrlangError(
            f"Give `at` as a dict of finite numbers, such as {{{model.features[-1]!r}: 1.5}}."
        )
    return {_validate_feature(model, name): float(value) for name, value in values.items()}


def _limit_y_axis(ax: Axes, values: np.ma.MaskedArray, observed: np.ndarray) -> None:
    """Scale to the bulk of the curve if a few huge values would flatten it."""
    if values.count():
        low, high = np.quantile(values.compressed(), [0.02, 0.98])
        low, high = min(low, observed.min()), max(high, observed.max())
        if 0 < 10 * (high - low) < values.max() - values.min():
            ax.set_ylim(low - (high - low) / 2, high + (high - low) / 2)


def _draw_bounds(ax: Axes, model: Model, variable: str, fixed: Mapping[str, float]) -> Entries:
    """Draw the bounds on the model's value that apply to this slice, without rescaling."""
    entries, limits, (left, right) = [], ax.get_ylim(), compute_extent(model, variable)
    for constraint in model.problem.constraints.constraints:
        if constraint.by or not is_in_region(model, constraint, fixed):
            continue
        ends = np.clip(get_region(model, constraint)[variable], left, right)
        for bound in constraint.bounds:
            if limits[0] <= bound <= limits[1]:
                (line,) = ax.plot(ends, [bound, bound], "--|", color=REFERENCE, scaley=False)
                entries = [(line, "bound")]
    return entries


def _mark_witnesses(ax: Axes, model: Model, variable: str, fixed: Mapping[str, float]) -> Entries:
    entries = []
    for verdict in _get_violations(model, variable):
        witness = verdict.witness or {}
        if not abs(witness.get(variable, math.inf)) < _MAX_COORDINATE:
            continue
        mark = ax.axvline(witness[variable], color=VIOLATION, linestyle=":", linewidth=1.2)
        here = all(witness.get(name, value) == value for name, value in fixed.items())
        if here and not model.problem.data.view_names:
            value = float(evaluate(model.expr, {**fixed, **witness}))
            if ax.get_ylim()[0] <= value <= ax.get_ylim()[1]:
                (mark,) = ax.plot(witness[variable], value, "X", color=VIOLATION, markersize=9)
        status = "violated" if here else "violated in another slice"
        entries.append((mark, f"{status}: {verdict.constraint.text}"))
    return entries
