"""Shared plot helpers: colours, scales, and labels that are not parsed as mathtext."""

from collections.abc import Sequence
from typing import Any

import numpy as np
lazy from matplotlib import pyplot

Axes = Any  # matplotlib's, which is imported only when a plot is made

DATA, MODEL, VIOLATION, REFERENCE = "C0", "C1", "tab:red", "0.55"
PROVED, UNPROVED = "#b9e4c5", "#ffe2a8"  # light, as backgrounds for text
MAX_VIEWS = 10  # as many as there are colours


def prepare_axes(ax: Axes | None) -> Axes:
    if ax is None:
        ax = pyplot.subplots(figsize=(5.6, 3.6), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def set_labels(ax: Axes, x: str, y: str) -> None:
    ax.set_xlabel(x, parse_math=False)
    ax.set_ylabel(y, parse_math=False)


def set_caption(ax: Axes, text: str) -> None:
    ax.set_title(text, loc="left", fontsize="small", parse_math=False)


def add_legend(ax: Axes, entries: Sequence[tuple[Any, str]]) -> None:
    """Add a legend of (artist, text). The texts are set last, or a leading _ would hide one."""
    if not entries:
        return
    artists, texts = zip(*entries, strict=True)
    columns = 1 + (len(entries) > 6)
    box = ax.legend(artists, ["-"] * len(texts), fontsize="small", framealpha=0.6, ncols=columns)
    for slot, text in zip(box.get_texts(), texts, strict=True):
        slot.set(text=text, parse_math=False)


def spans_decades(values: np.ndarray) -> bool:
    """Return whether values are positive and skewed enough to need a logarithmic axis."""
    low, high = values.min(), values.max()
    return bool(low > 0 and high > 100 * low and np.median(values) < high / 25)


def set_loss_scale(ax: Axes, losses: np.ndarray) -> None:
    """Use a log or symlog y axis if the losses are non-negative and span over a decade."""
    positive = losses[losses > 0]
    if len(positive) and losses.min() >= 0 and positive.max() > 10 * positive.min():
        if losses.min() > 0:
            ax.set_yscale("log")
        else:
            ax.set_yscale("symlog", linthresh=10 ** np.floor(np.log10(positive.min())))
