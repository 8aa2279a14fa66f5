"""Row selection: by view, for validation, and for subsamples of large data."""

from dataclasses import replace

import numpy as np

from srlang.compiled import Array
from srlang.data import Data
from srlang.errors import SrlangError
from srlang.fitting.sampling import compute_sampling_rates

Split = tuple[list[Array], list[Array]]  # each view's fitted rows, and its held-out ones
MIN_POPULATION_VIEWS = 3
_MIN_ROWS_PER_VIEW = 32
_GROUP_FRACTION = 0.25
_BINS, _MAX_TRENDS = 32, 8


def split_by_view(data: Data) -> list[Array]:
    if data.view_of_row is None:
        return [np.arange(len(data.y))]
    ends = np.bincount(data.view_of_row, minlength=len(data.view_names)).cumsum()
    return np.split(np.argsort(data.view_of_row, kind="stable"), ends[:-1])


def draw_held_out(data: Data, fraction: float | str, seed: int) -> Array:
    """Return a held-out mask: a fraction of each view's rows, or groups given a column name."""
    random, held = np.random.default_rng([seed, 2]), np.zeros(len(data.y), bool)
    if isinstance(fraction, str):
        return _draw_held_out_groups(data, fraction, random)
    for rows in split_by_view(data):
        if len(rows) < 2:
            raise SrlangError(
                "Option 'validation' needs at least 2 rows (in every view), one to fit to and one "
                "to hold out. Use validation=0."
            )
        held[
            random.permutation(rows)[: min(max(round(fraction * len(rows)), 1), len(rows) - 1)]
        ] = 1
    return held


def _draw_held_out_groups(data: Data, column: str, random: np.random.Generator) -> Array:
    groups = data.group_of_row
    if groups is None:
        raise SrlangError(f"These data have no column '{column}' to validate by. Pass a table.")
    priority, is_held = random.permutation(groups.max() + 1), np.zeros(groups.max() + 1, bool)
    views = [np.arange(len(groups))] if groups_whole_views(data) else split_by_view(data)
    for rows in views:
        present, sizes = np.unique(groups[rows], return_counts=True)
        order = np.lexsort([priority[present], ~is_held[present]])
        errors = np.abs(sizes[order].cumsum() - _GROUP_FRACTION * len(rows))
        is_held[present[order[: errors.argmin() + 1]]] = True
    if any(is_held[groups[rows]].all() for rows in views):
        raise SrlangError(
            f"Option 'validation' needs at least 2 groups in column '{column}' (in every view), "
            "one to fit to and one to hold out. Choose another column, or a share such as 0.25."
        )
    if groups_whole_views(data):
        count = len(select_views(data, ~is_held[groups]).view_names)
        if count < MIN_POPULATION_VIEWS:
            raise SrlangError(
                f"Holding out whole views by column '{column}' leaves {count} to fit to, but a "
                f"population needs {MIN_POPULATION_VIEWS}. Hold out rows, with validation=0.25."
            )
    return is_held[groups]


def groups_whole_views(data: Data) -> bool:
    """Return whether each view lies within one validation group, so it is held out whole."""
    if data.group_of_row is None or len(data.view_names) < 2:
        return False
    return not any(np.ptp(data.group_of_row[rows]) for rows in split_by_view(data) if len(rows))


def select_views(data: Data, is_kept: Array) -> Data:
    """Return the rows marked `is_kept`, without the views that have none."""
    kept = data.select_rows(np.flatnonzero(is_kept))
    assert kept.view_of_row is not None
    views, view_of_row = np.unique(kept.view_of_row, return_inverse=True)
    names = tuple(data.view_names[view] for view in views)
    return replace(kept, view_names=names, view_of_row=view_of_row)


def should_subsample(split: Split, count: int) -> bool:
    rows = sum(map(len, split[0] + split[1]))
    return rows > 2 * max(count, _MIN_ROWS_PER_VIEW * len(split[0]))


def compute_sampling_weights(data: Data, target: Array, sigma: Array | None) -> Array:
    """Return each row's relative sampling weight.

    It is larger where the target is rare or far from the trend, as in a narrow peak.
    """
    result = np.ones(len(target))
    for rows in filter(len, split_by_view(data)):
        weights = np.ones(len(rows)) if sigma is None else (sigma[rows].min() / sigma[rows]) ** 2
        residual, unweighted = (
            target[rows] - np.average(target[rows], weights=weights),
            np.ones(len(rows)),
        )
        result[rows] = compute_sampling_rates(residual * np.sqrt(weights), unweighted)
        if len(data.features) <= _MAX_TRENDS and len(rows) > _BINS**2:
            for column in data.X.T:
                residual = residual - _fit_trend(column[rows], residual)
            result[rows] = np.maximum(
                result[rows], compute_sampling_rates(residual * np.sqrt(weights), unweighted)
            )
    return result


def _fit_trend(x: Array, y: Array) -> Array:
    """Return the piecewise linear interpolation of the binned means of y, at x."""
    x = x / (np.abs(x).max() or 1)
    bins = ((x - x.min()) * (_BINS / (np.ptp(x) or 1))).astype(int)
    counts, xs, ys = (np.bincount(bins, values) for values in (None, x, y))
    used = counts > 0
    return np.interp(x, xs[used] / counts[used], ys[used] / counts[used])


def subsample_split(
    data: Data, split: Split, count: int, seed: int, weights: Array
) -> tuple[Split, Array]:
    """Return about `count` random rows of split, and each row's inverse-probability weight."""
    random, row_weights = np.random.default_rng([seed, 3]), np.zeros(len(data.y))
    # A formula that is undefined on some row usually is so at an extreme of some variable.
    extremes = np.unique([data.X.argmin(axis=0), data.X.argmax(axis=0)])

    def sample_rows(rows: Array) -> Array:
        size = max(count * len(rows) // len(data.y), _MIN_ROWS_PER_VIEW)
        if size >= len(rows):
            row_weights[rows] = 1
            return rows
        # Priority sampling (Duffield, Lund and Thorup): sums over the sample have no bias.
        sizes = weights[rows]
        sizes[np.flatnonzero(np.isin(rows, extremes, kind="table"))[: size // 8]] = np.inf
        priorities = sizes / (1 - random.random(len(rows)))
        left_out, *drawn = np.argpartition(priorities, -size - 1)[-size - 1 :]
        counts = np.maximum(priorities[left_out] / sizes[drawn], 1)
        row_weights[rows[drawn]] = counts * len(rows) / counts.sum()
        return np.sort(rows[drawn])

    return ([*map(sample_rows, split[0])], [*map(sample_rows, split[1])]), row_weights
