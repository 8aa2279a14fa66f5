"""Plots of a search: its front, its progress and its population."""

import re
from textwrap import fill

import numpy as np

from srlang.errors import SrlangError
from srlang.ui.plots.axes import (
    DATA,
    MODEL,
    REFERENCE,
    VIOLATION,
    Axes,
    add_legend,
    prepare_axes,
    set_caption,
    set_labels,
    set_loss_scale,
)
lazy from srlang.api import Search

_MAX_LINES = 1000


def plot_front(search: Search, ax: Axes | None = None) -> Axes:
    """Plot loss against complexity, with the best model marked."""
    ax, report = prepare_axes(ax), search.reporter.get_report()
    costs = [model.complexity for model in report.models]
    losses = [model.loss for model in report.models]
    colour = DATA if report.best else VIOLATION
    (line,) = ax.plot(costs, losses, "o-", drawstyle="steps-post", color=colour, markersize=4)
    entries = []
    if search.options.validation:
        held_out = [model.validation_loss or 0.0 for model in report.models]
        (other,) = ax.plot(costs, held_out, "s--", drawstyle="steps-post", color="C2", markersize=4)
        entries += [(line, "fitted rows"), (other, "validation rows")]
        losses = losses + held_out
    if best := report.best:
        (star,) = ax.plot(best.complexity, best.loss, "*", color=MODEL, markersize=14)
        entries.append((star, "best"))
    else:
        set_caption(ax, "No feasible model" + "; these are the nearest" * bool(costs))
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    set_loss_scale(ax, np.array(losses))
    set_labels(ax, "complexity", f"loss ({search.problem.loss.name})")
    add_legend(ax, entries)
    return ax


def plot_convergence(search: Search, ax: Axes | None = None) -> Axes:
    """Plot the loss of the best feasible formula so far against evaluations."""
    ax, view = prepare_axes(ax), search.engine.view
    champions = np.sort(view.get_champions())
    entries, validated = view.history.entries[champions], search.problem.held_out is not None
    leads = entries["objective"] == np.minimum.accumulate(entries["objective"])
    losses = search.problem.to_reported_loss(entries["held_out_loss"][leads], validated)
    if len(losses):
        counts = np.append(champions[leads] + 1, search.evaluations)
        ax.plot(counts, np.append(losses, losses[-1]), drawstyle="steps-post", color=DATA)
        ax.set_xscale("log")
        set_loss_scale(ax, losses)
    else:
        set_caption(ax, "No feasible model")
    set_labels(
        ax, "evaluations", f"best {'validation ' * validated}loss ({search.problem.loss.name})"
    )
    return ax


def plot_objectives(search: Search, ax: Axes | None = None) -> Axes:
    """Plot an NSGA population in parallel coordinates: a line per member, lower is better."""
    if (population := search.engine.view.get_population()) is None:
        raise SrlangError(
            f"Method '{search.options.method}' has no population with objectives. "
            "Use method='nsga2' or 'nsga3', or plot_front()."
        )
    ax, (names, values, ranks) = prepare_axes(ax), population
    positions = np.arange(len(names))
    ax.set_xticks(positions, list(map(_wrap_label, names)), fontsize="small", parse_math=False)
    ax.set(yticks=[], ylim=(-0.1, 1.1), xlim=(-0.3, len(names) - 0.7))
    ax.spines[["left", "bottom"]].set_visible(False)
    ax.tick_params(length=0)
    ax.vlines(positions, 0, 1, color=REFERENCE, linewidth=1)
    usable = np.isfinite(values[:, 0])
    if len(ranks) == len(values) and usable.any():  # they differ amid a running search's update
        _draw_members(ax, values[usable], ranks[usable] == ranks[usable].min())
    else:
        set_caption(ax, "No generation is complete yet")
    return ax


def _wrap_label(name: str) -> str:
    """Wrap name into short lines, at spaces and between a long word and its bracket."""
    lines = re.sub(r"(?<=\w{4})\(", "\n(", name, count=1).splitlines()
    return "\n".join(fill(line, 14, break_long_words=False) for line in lines)


def _draw_members(ax: Axes, values: np.ndarray, leading: np.ndarray) -> None:
    finite = np.ma.masked_invalid(values)
    # One outlier would flatten all others, so values beyond the first front's are clipped.
    low, high = finite.min(axis=0).filled(0), finite[leading].max(axis=0).filled(0)
    high = np.where(high > low, high, finite.max(axis=0).filled(0))
    heights = ((finite - low) / np.where(high > low, high - low, 1)).filled(1).clip(max=1)
    for members, colour, alpha in ((~leading, REFERENCE, 0.12), (leading, DATA, 0.5)):
        lines = np.unique(heights[members], axis=0)
        lines = lines[:: len(lines) // _MAX_LINES + 1]
        ax.plot(lines.T, ".-", color=colour, alpha=alpha, linewidth=0.8, markersize=3)
    for position, (minimum, maximum) in enumerate(zip(low, high, strict=True)):
        ax.text(position, -0.02, f"{minimum:.3g}", ha="center", va="top", fontsize="small")
        ax.text(position, 1.02, f"{maximum:.3g}", ha="center", va="bottom", fontsize="small")
    set_caption(ax, f"{leading.sum():,} of {len(values):,} are not dominated (in colour)")
