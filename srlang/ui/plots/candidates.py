"""Plot where the candidate models diverge, which is where to measure next."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from srlang.errors import SrlangError, suggest_name
from srlang.expr.operators import evaluate
from srlang.ui.display import format_formula, format_probability
from srlang.ui.plots.axes import (
    REFERENCE,
    Axes,
    add_legend,
    prepare_axes,
    set_caption,
    set_labels,
    spans_decades,
)
from srlang.ui.plots.data_points import CURVE_POINTS, draw_bands, draw_rows, mark_outliers
lazy from srlang.api import Search
lazy from srlang.models.model import Model

_EXTRAPOLATION = 1.0  # how far past the data the curves go, in ranges of the data
_MAX_LABEL = 48


def plot_candidates(search: Search, variable: Any = None, ax: Axes | None = None) -> Axes:
    """Plot the candidates in and beyond the data, along the input where they differ most."""
    best, models = search.best, search.candidates
    data = best.problem.data
    if variable is not None and str(variable) not in data.features:
        hint = suggest_name(str(variable), data.features)
        raise SrlangError(f"Unknown variable {variable!r}. {hint}")
    used = [name for name in data.features if any(name in m.form.get_names() for m in models)]
    names = used or data.features[:1] if variable is None else [str(variable)]
    curves = {name: _evaluate_curves(models, name) for name in names}
    name = max(curves, key=lambda name: np.nanmedian(_compute_disagreement(curves[name][1])))
    ax, (grid, values) = prepare_axes(ax), curves[name]
    entries = [
        (ax.axvspan(*data.ranges[name], color=REFERENCE, alpha=0.15, lw=0), "range of the data")
    ]
    if shows_rows := len(data.features) == 1 and not data.view_names:
        draw_rows(ax, best, data.X[:, 0], data.y, data.sigma, data.y - best.predict_rows())
    for rank, (model, curve) in enumerate(zip(models, values, strict=True)):
        style = {"lw": 2.2, "ls": "-"} if rank == 0 else {"lw": 1.4, "ls": "--"}
        (line,) = ax.plot(grid, np.ma.masked_invalid(curve), color=f"C{rank + 1}", **style)
        text = f"{format_probability(model)}  {format_formula(model, 3)}"
        entries.append((line, text[: _MAX_LABEL - 1] + "…" * (len(text) >= _MAX_LABEL)))
    if spans_decades(data.X[:, data.features.index(name)]):
        ax.set_xscale("log")
    # One diverging curve must not flatten the others.
    low, high = np.nanmin(values[0]), np.nanmax(values[0])
    y = best.problem.inlier_data.y
    low, high, spread = min(low, y.min()), max(high, y.max()), np.ptp(y)
    if spans_decades(y) and low > 0:
        ax.set_yscale("log")
    elif spread:
        shown = np.clip(ax.get_ylim(), max(low, y.min() - 4 * spread) - spread, None)
        ax.set_ylim(np.minimum(shown, min(high, y.max() + 4 * spread) + spread))
    if shows_rows:
        entries += mark_outliers(ax, best, data.X[:, 0], data.y)
    if not data.view_names:
        entries += draw_bands(ax, best, {name: grid}, grid, "confidence")
    set_caption(ax, _format_caption(models, name, grid, values))
    set_labels(ax, name, data.target_label)
    add_legend(ax, entries)
    return ax


def _evaluate_curves(models: Sequence[Model], name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return a grid along one input and each model's values, with the others at their medians."""
    data = models[0].problem.data
    column, (low, high) = data.X[:, data.features.index(name)], data.ranges[name]
    if spans_decades(column):
        factor = (high / low) ** (_EXTRAPOLATION / 4)
        grid = np.geomspace(low / factor, high * factor, CURVE_POINTS)
    else:
        margin = _EXTRAPOLATION * (high - low or 1)
        start = (
            max(low - margin, low / 2) if low >= 0 else low - margin
        )  # it may have to be positive
        grid = np.linspace(start, high + margin, CURVE_POINTS)
    used = {used for model in models for used in model.form.get_names()}
    point = {other: np.median(data.X[:, data.features.index(other)]) for other in used}
    values = [evaluate(model.view_exprs[0], point | {name: grid}) + 0 * grid for model in models]
    return grid, np.where(np.isfinite(values), values, np.nan)


def _compute_disagreement(values: np.ndarray) -> np.ndarray:
    """Return the mean absolute difference of the other curves from the first, at each point."""
    return np.nan_to_num(np.abs(values[1:] - values[0])).sum(axis=0) / max(len(values) - 1, 1)


def _format_caption(
    models: Sequence[Model], name: str, grid: np.ndarray, values: np.ndarray
) -> str:
    if len(models) == 1:
        return "No other formula comes near the best one"
    location = grid[_compute_disagreement(values).argmax()]
    return f"They differ most near {name} = {location:.3g}: measure there next"
