"""Plots of a model beside the data's rows."""

from typing import Any

import numpy as np
lazy from matplotlib.collections import LineCollection

from srlang.data.dataset import TargetKind
from srlang.expr.operators import evaluate
from srlang.ui.plots.axes import (
    DATA,
    MAX_VIEWS,
    MODEL,
    REFERENCE,
    VIOLATION,
    Axes,
    add_legend,
    prepare_axes,
    set_caption,
    set_labels,
    spans_decades,
)
lazy from srlang.data import Data
lazy from srlang.models.model import Model

MAX_POINTS, _WORST_POINTS, _MAX_ERROR_BARS = 4000, 20, 500
CURVE_POINTS = 401
_MAX_NAMED = 10  # outliers that are labelled
_MAX_EXPANSION = 1.0  # how far an outlier may extend the y axis, in heights of the plot

Entries = list[tuple[Any, str]]  # of a legend


def plot_fit(model: Model, ax: Axes | None = None) -> Axes:
    """Plot the data and the model against the only input, or else against each other."""
    ax, data, predicted = prepare_axes(ax), model.problem.data, model.predict_rows()
    x, name = _select_x_axis(data, predicted)
    x_sigma = data.input_sigma.get(name)
    entries = draw_rows(ax, model, x, data.y, data.sigma, data.y - predicted, None, x_sigma)
    wide = spans_decades(x)
    if wide:
        is_log = spans_decades(model.problem.inlier_data.y) and predicted.min() > 0
        ax.set(xscale="log", yscale="log" if is_log else "linear")
    grid = (np.geomspace if wide else np.linspace)(x.min(), x.max(), CURVE_POINTS)
    if len(data.features) == 1:
        curves = draw_curves(ax, model, {name: grid}, grid)
        entries += [] if data.view_names else curves
        # A band for the next row says nothing of a 0 or 1, and misleads where error bars differ.
        has_varying_sigma = data.weighting_sigma is not None and np.ptp(data.weighting_sigma) > 0
        kind = (
            "confidence"
            if has_varying_sigma or model.problem.loss.target_kind == TargetKind.BINARY
            else "prediction"
        )
        entries += draw_bands(ax, model, {name: grid}, grid, kind)
    else:
        (diagonal,) = ax.plot(grid, grid, color=REFERENCE, linewidth=1)
        entries.append((diagonal, "perfect fit"))
    entries += mark_outliers(ax, model, x, data.y)
    set_labels(ax, name, data.target_label)
    add_legend(ax, entries)
    return ax


def plot_residuals(model: Model, ax: Axes | None = None) -> Axes:
    """Plot the residuals, standardised as the loss weights them."""
    ax, data, predicted = prepare_axes(ax), model.problem.data, model.predict_rows()
    x, name = _select_x_axis(data, predicted)
    loss, sigma = model.problem.loss, model.problem.sigma
    with np.errstate(all="ignore"):
        errors = loss.standardise_residuals(data.y, predicted, sigma)[0]
        has_bars = loss.get_error_bars(predicted, sigma) is not None
    entries = draw_rows(ax, model, x, errors, None, errors)
    if spans_decades(x):
        ax.set_xscale("log")
    ax.axhline(0, color=REFERENCE, linewidth=1)
    entries = entries if data.view_names else []
    if has_bars:
        entries.append((ax.axhspan(-1, 1, color=REFERENCE, alpha=0.15, linewidth=0), "error bar"))
    entries += mark_outliers(ax, model, x, errors)
    y_label = "relative residual" if np.ndim(loss.get_error_scale(data.y)) else "residual"
    set_labels(ax, name, "residual / sigma" if has_bars else y_label)
    add_legend(ax, entries)
    return ax


def _select_x_axis(data: Data, predicted: np.ndarray) -> tuple[np.ndarray, str]:
    if len(data.features) == 1:
        return data.X[:, 0], data.features[0]
    return predicted, f"predicted {data.target_label}"


def draw_rows(
    ax: Axes,
    model: Model,
    x: np.ndarray,
    y: np.ndarray,
    sigma: np.ndarray | None,
    errors: np.ndarray,
    rows: np.ndarray | None = None,
    x_sigma: np.ndarray | None = None,
) -> Entries:
    """Draw the rows other than outliers, coloured by view.

    If there are too many, draw a sample that keeps the largest `errors`.
    """
    data = model.problem.data
    rows = np.setdiff1d(np.arange(len(y)) if rows is None else rows, model.problem.outliers)
    if len(rows) > MAX_POINTS:
        set_caption(ax, f"A sample of {len(rows):,} rows, with the {_WORST_POINTS} worst fitted")
        drawn = np.random.default_rng(0).choice(rows, MAX_POINTS, replace=False)
        worst = np.argpartition(abs(errors[rows]), -_WORST_POINTS)[-_WORST_POINTS:]
        rows = np.union1d(drawn, rows[worst])
    size, alpha = (4, 0.8) if len(rows) <= _MAX_ERROR_BARS else (2, 0.4)
    views = np.zeros(len(rows)) if data.view_of_row is None else data.view_of_row[rows]
    entries = []
    for index, name in enumerate(data.view_names[:MAX_VIEWS] or ["data"]):
        part, colour = rows[views % MAX_VIEWS == index], f"C{index}" if data.view_names else DATA
        (points,) = ax.plot(x[part], y[part], "o", color=colour, ms=size, alpha=alpha, mew=0)
        entries.append((points, str(name)))
        part = part[:: len(rows) // _MAX_ERROR_BARS + 1]
        if sigma is not None:
            _draw_error_bars(ax, x[part], y[part], 0, sigma[part], colour)
        if x_sigma is not None:
            _draw_error_bars(ax, x[part], y[part], x_sigma[part], 0, colour)
    return entries if len(data.view_names) <= MAX_VIEWS else []


def mark_outliers(ax: Axes, model: Model, x: np.ndarray, y: np.ndarray) -> Entries:
    """Mark the outliers with their indices in the table as given. Call it after scaling `ax`.

    One that would flatten the rest of the plot is an arrow at its edge.
    """
    rows, source_rows = np.array(model.problem.outliers, int), model.problem.data.source_rows
    if not len(rows):
        return []
    transform, (low, high) = ax.yaxis.get_transform(), ax.get_ylim()
    with np.errstate(all="ignore"):
        bottom, top = transform.transform(np.array([low, high]))
        heights = np.nan_to_num((transform.transform(y[rows]) - bottom) / (top - bottom), nan=-9)
    expansion = _MAX_EXPANSION if ax.get_autoscaley_on() else 0
    is_above, is_below = heights > 1 + expansion, heights < -expansion
    groups = [
        (~is_above & ~is_below, y[rows], "x", ax.transData),
        (is_above, np.full(len(rows), 0.97), "^", ax.get_xaxis_transform()),
        (is_below, np.full(len(rows), 0.03), "v", ax.get_xaxis_transform()),
    ]
    entries = []
    for mask, positions, marker, coordinates in (group for group in groups if group[0].any()):
        points = x[rows[mask]], positions[mask]
        (marks,) = ax.plot(*points, marker, color=VIOLATION, ms=6, mew=1.5, transform=coordinates)
        entries.append((marks, "outlier" if marker == "x" else "outlier, off the scale"))
        indices = rows[mask] if source_rows is None else source_rows[rows[mask]]
        for index, *point in zip(indices, *points, strict=True) if len(rows) <= _MAX_NAMED else ():
            style = {"textcoords": "offset points", "color": VIOLATION, "fontsize": "x-small"}
            ax.annotate(str(index), point, (6, -3), xycoords=coordinates, **style)
    return list({text: (marks, text) for marks, text in entries}.values())


def _draw_error_bars(ax: Axes, x: np.ndarray, y: np.ndarray, dx: Any, dy: Any, colour: str) -> None:
    ends = np.stack([np.column_stack([x - dx, y - dy]), np.column_stack([x + dx, y + dy])], axis=1)
    # The points set the scale: one huge bar would flatten them.
    bars = LineCollection(list(ends), colors=colour, linewidths=0.8, alpha=0.5)
    ax.add_collection(bars, autolim=False)


def draw_curves(ax: Axes, model: Model, point: dict[str, Any], grid: np.ndarray) -> Entries:
    """Draw each view's curve at `point`, one of whose coordinates is `grid`."""
    views, entries = model.problem.data.view_names, []
    for index, expr in enumerate(model.view_exprs[:MAX_VIEWS]):
        values = np.ma.masked_invalid(np.broadcast_to(evaluate(expr, point), grid.shape))
        colour = f"C{index}" if views else MODEL
        (line,) = ax.plot(grid, values, color=colour, linewidth=1.8, zorder=2.2)  # over the points
        entries.append((line, str(views[index]) if views else "model"))
    if len(views) > MAX_VIEWS:
        set_caption(ax, f"Curves for the first {MAX_VIEWS} of {len(views):,} views")
    return entries


def draw_bands(
    ax: Axes, model: Model, point: dict[str, Any], grid: np.ndarray, kind: str
) -> Entries:
    """Draw 95% bands around the curves where they are finite, without rescaling.

    An input that `point` lacks, and that a formula of the model's mixture uses, is at its median.
    """
    data, entries = model.problem.data, []
    views, formulas = data.view_names, [model, *(each.model for each in model.mixture)]
    if not any(formula.values.size for formula in formulas) and len(model.mixture) < 2:
        return []
    used = {name for formula in formulas for name in formula.form.get_names()} | set(point)
    medians = {name: np.median(data.X[:, data.features.index(name)]) for name in used - set(point)}
    inputs = {name: np.broadcast_to(value, grid.shape) for name, value in (medians | point).items()}
    label = f"95% {kind} band" + ", over all formulas" * (len(model.mixture) > 1)
    limits = ax.dataLim.frozen()
    for index, view in enumerate(views[:MAX_VIEWS] or [None]):
        low, high = model.predict_interval(inputs, kind=kind, view=view)
        if (known := np.isfinite(low) & np.isfinite(high)).any():
            colour = f"C{index}" if views else MODEL
            band = ax.fill_between(grid, low, high, known, color=colour, alpha=0.18, linewidth=0)
            entries.append((band, label))
    ax.dataLim = limits
    return entries[:1]
