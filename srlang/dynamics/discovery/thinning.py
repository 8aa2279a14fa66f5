"""The selection of the rows on which a search compares systems, if a table has many."""

from dataclasses import replace

import numpy as np

from srlang.compiled import Array
from srlang.dynamics.trajectories import Trajectories

MAX_SEARCH_ROWS = 2048
_STRETCH_ROWS = 256
_MIN_CORRELATION = 0.97  # of successive rows that are kept: about 25 rows in a period
_MIN_RUN_ROWS = 32


def select_search_rows(trajectories: Trajectories) -> Trajectories:
    """Return about `MAX_SEARCH_ROWS` rows: thinned where that loses no detail, then in stretches.

    Each stretch becomes a run of its own.
    """
    if len(trajectories.times) <= MAX_SEARCH_ROWS:
        return trajectories
    stride, stretches = _find_stride(trajectories), []
    for run, rows in enumerate(trajectories.run_slices):
        own_stride = max(min(stride, (rows.stop - rows.start) // _MIN_RUN_ROWS), 1)
        kept = _thin_rows(trajectories.is_measured[rows], own_stride) + rows.start
        stretches.append((run, kept))
    if sum(len(rows) for _, rows in stretches) > 1.25 * MAX_SEARCH_ROWS:
        stretches = [
            (run, part)
            for run, rows in stretches
            for part in np.array_split(rows, max(len(rows) // _STRETCH_ROWS, 1))
        ]
        count = MAX_SEARCH_ROWS * len(stretches) // sum(len(rows) for _, rows in stretches)
        chosen = {*np.linspace(0, len(stretches) - 1, max(count, 1)).astype(int).tolist()}
        views = [trajectories.view_of_run[run] for run, _ in stretches]
        chosen |= {*np.unique(views, return_index=True)[1].tolist()}  # no view may be lost
        stretches = [stretches[index] for index in sorted(chosen)]
    runs = [run for run, _ in stretches]
    return replace(
        trajectories.select_rows(np.concatenate([rows for _, rows in stretches])),
        offsets=np.cumsum([0, *(len(rows) for _, rows in stretches)]),
        run_names=tuple(trajectories.run_names[run] for run in runs),
        view_of_run=trajectories.view_of_run[runs],
    )


def _thin_rows(is_measured: Array, stride: int) -> Array:
    """Return every `stride`-th measurement of each state."""
    return np.unique(np.concatenate([np.flatnonzero(each)[::stride] for each in is_measured.T]))


@np.errstate(all="ignore")
def _find_stride(trajectories: Trajectories) -> int:
    """Return the largest useful stride at which the states and the inputs remain resolved."""
    columns = np.column_stack([trajectories.interpolated_values, trajectories.input_values])
    columns = np.nan_to_num(columns - np.mean(np.nan_to_num(columns), axis=0))
    variances, stride = np.mean(columns**2, axis=0), 1
    noise = np.mean(np.diff(columns, axis=0) ** 2, axis=0)  # with the fastest of the signal
    noise[len(trajectories.states) :] = 0  # an input's noise drives the system too
    while stride * MAX_SEARCH_ROWS < len(columns):
        trial = max(stride + 1, int(1.3 * stride))
        changes = np.mean((columns[trial:] - columns[:-trial]) ** 2, axis=0) - noise
        if (changes > 2 * (1 - _MIN_CORRELATION) * variances).any():
            break
        stride = trial
    return stride
