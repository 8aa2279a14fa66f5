"""Mark the intervals of a plotted curve on which each constraint is proved."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from srlang.expr.operators import evaluate
from srlang.language.claim_kinds import (
    ComparisonChain,
    ConditionalConstraint,
    ValueClaim,
    find_model_leaves,
)
from srlang.language.statements import Claim, Constraint
from srlang.proving.region_text import format_ranges
from srlang.ui.plots.axes import PROVED, UNPROVED, Axes
from srlang.ui.regions import get_region
lazy from srlang.models.model import Model

_MAX_STRIPS = 4
_STRIP_HEIGHT = 0.06  # of the axes


def is_in_region(model: Model, constraint: Constraint | Claim, point: Mapping[str, Any]) -> Any:
    """Return whether point is in the constraint's region. Its coordinates may be arrays."""
    box, inside = get_region(model, constraint), np.True_
    for name, value in point.items():
        inside = inside & (box[name][0] <= value) & (value <= box[name][1])
    for condition in constraint.conditions if isinstance(constraint, ValueClaim) else ():
        if set(condition.margin.get_names()) <= set(point) and not find_model_leaves(
            condition.margin
        ):
            margin = evaluate(condition.margin, point)
            inside = inside & (margin > 0 if condition.strict else margin >= 0)
    return inside


def draw_proved_regions(
    ax: Axes, model: Model, fixed: Mapping[str, float], variable: str, grid: np.ndarray
) -> None:
    """Draw a strip below the curve for each region, unless all hold on the whole curve."""
    by_mask: dict[bytes, list[Constraint | Claim]] = {}
    for verdict in model.verdicts:
        if verdict.status == "proved" and _is_regional(verdict.constraint):
            inside = is_in_region(model, verdict.constraint, {**fixed, variable: grid})
            by_mask.setdefault(inside.tobytes(), []).append(verdict.constraint)
    strips = [(np.frombuffer(key, bool), group) for key, group in by_mask.items()]
    if all(mask.all() for mask, _ in strips):
        return
    strips = sorted(strips, key=lambda strip: strip[0].sum())[:_MAX_STRIPS]  # the smallest
    (low, high), height = ax.get_ylim(), len(strips) * _STRIP_HEIGHT
    ax.set_ylim(high - (high - low) / (1 - height), high)
    for row, (mask, (first, *others)) in enumerate(strips):
        what = first.text + f" and {len(others)} more" * bool(others)
        if mask.any():
            _draw_strip(ax, row, grid, mask, PROVED, f"proved here: {what}")
        else:
            text = f"{_explain_unproved(model, first, fixed)}: {what}"
            _draw_strip(ax, row, grid, ~mask, UNPROVED, text)


def _draw_strip(
    ax: Axes, row: int, grid: np.ndarray, mask: np.ndarray, colour: str, text: str
) -> None:
    bottom, top = (row + 0.1) * _STRIP_HEIGHT, (row + 1) * _STRIP_HEIGHT
    transform = ax.get_xaxis_transform()
    ax.fill_between(grid, bottom, top, mask, transform=transform, color=colour, zorder=2.5)
    # The text starts at the strip's end that leaves it more room.
    left, right = grid[mask][[0, -1]]
    rightwards = left - grid[0] <= grid[-1] - right
    label = ax.text(
        left if rightwards else right, (bottom + top) / 2, f" {text} ", transform=transform
    )
    label.set(ha="left" if rightwards else "right", va="center", fontsize="x-small")
    label.set(parse_math=False, clip_on=True, in_layout=False)


def _is_regional(constraint: Constraint | Claim) -> bool:
    """Return whether constraint applies to a region, unlike a limit, symmetry, units or point."""
    if any(low == high for low, high in constraint.region.values()):
        return False
    if isinstance(constraint, ComparisonChain | ConditionalConstraint):
        return all(condition.relation != "=" for condition in constraint.conditions)
    return isinstance(constraint, Constraint)


def _explain_unproved(
    model: Model, constraint: Constraint | Claim, fixed: Mapping[str, float]
) -> str:
    box = get_region(model, constraint)
    beyond = [name for name, value in fixed.items() if not box[name][0] <= value <= box[name][1]]
    return (
        f"not proved here, only for {format_ranges(box, beyond)}" if beyond else "not proved here"
    )
