"""Measured trajectories as validated arrays, and `read_trajectories`, which reads them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from srlang.compiled import Array
from srlang.data.columns import ColumnSelector
from srlang.data.dataset import Label
from srlang.data.error_bars import DEFAULT_KEY, make_sigma_error, parse_sigma
from srlang.data.tables import to_table, to_views
from srlang.data.view_column import Column
from srlang.dynamics.input_signals import InputSignals, interpolate_inputs
from srlang.errors import SrlangError, suggest_name

MAX_STATES = 10
MIN_RUN_TIMES = 2


@dataclass(frozen=True, eq=False)
class Trajectories:
    """Rows sorted by run and time. Run i is the rows `offsets[i]:offsets[i + 1]`.

    Rows with equal times are replicates. A state whose values are all NaN is hidden.
    """

    time_name: str
    states: tuple[str, ...]
    inputs: tuple[str, ...]  # includes `time_name` if the formulas may use the time
    times: Array
    values: Array  # [row, state], NaN where not measured
    input_values: Array  # [row, input], all finite
    offsets: Array
    run_names: tuple[Label, ...]
    view_of_run: Array  # indices into `view_names`, ascending; zeros without views
    source_rows: Array  # each row's index in the table as given
    view_names: tuple[Label, ...] = ()
    sigma: Array | None = None  # [row, state]
    time_origin: str | None = None  # the ISO timestamp of time 0, if the times were dates
    notes: tuple[str, ...] = ()
    stated_units: Mapping[str, str] = field(default_factory=dict)  # by column; never applied

    @property
    def run_count(self) -> int:
        return len(self.offsets) - 1

    @cached_property
    def run_slices(self) -> list[slice]:
        return [slice(start, end) for start, end in pairwise(self.offsets.tolist())]

    @cached_property
    def is_measured(self) -> Array:
        """A mask of `values`."""
        return ~np.isnan(self.values)

    @cached_property
    def hidden_states(self) -> tuple[str, ...]:
        is_hidden = ~self.is_measured.any(axis=0)
        return tuple(name for name, hidden in zip(self.states, is_hidden, strict=True) if hidden)

    @cached_property
    def scales(self) -> Array:
        """Each state's root mean square, or 1 if it is hidden or always 0."""
        counts = np.maximum(self.is_measured.sum(axis=0), 1)
        scales = np.sqrt(np.nansum(self.values**2, axis=0) / counts)
        return np.where(scales > 0, scales, 1.0)

    @cached_property
    def ranges(self) -> dict[str, tuple[float, float]]:
        """The minimum and maximum of each measured state and each input."""
        columns = [*self.values.T, *self.input_values.T]
        return {
            name: (float(np.nanmin(column)), float(np.nanmax(column)))
            for name, column in zip(self.states + self.inputs, columns, strict=True)
            if name not in self.hidden_states
        }

    @cached_property
    def signals(self) -> list[InputSignals]:
        """Each run's inputs as functions of time."""
        runs = self.run_slices
        return [interpolate_inputs(self.times[rows], self.input_values[rows]) for rows in runs]

    @cached_property
    def interpolated_values(self) -> Array:
        """`values` with the gaps filled linearly, and NaN where a run never measures a state."""
        filled = self.values.copy()
        for rows in self.run_slices:
            for column, known in zip(filled[rows].T, self.is_measured[rows].T, strict=True):
                if known.any():
                    times = self.times[rows]
                    column[~known] = np.interp(times[~known], times[known], column[known])
        return filled

    def select_states(self, names: Sequence[str]) -> Trajectories:
        """Return a copy with the states `names`, of which the new ones are hidden."""
        indices = [self.states.index(name) if name in self.states else -1 for name in names]

        def select_columns(table: Array) -> Array:
            return np.column_stack([table, np.full(len(table), np.nan)])[:, indices].copy()

        sigma = None if self.sigma is None else select_columns(self.sigma)
        return replace(self, states=tuple(names), values=select_columns(self.values), sigma=sigma)

    def select_rows(self, rows: Array) -> Trajectories:
        """Return a copy with the ascending indices `rows`. Runs that lose all rows are dropped."""
        offsets = np.searchsorted(rows, self.offsets)
        runs = np.flatnonzero(np.diff(offsets))
        views, view_of_run = np.unique(self.view_of_run[runs], return_inverse=True)
        return replace(
            self,
            times=self.times[rows],
            values=self.values[rows],
            input_values=self.input_values[rows],
            offsets=np.unique(offsets),
            run_names=tuple(self.run_names[run] for run in runs),
            view_of_run=view_of_run,
            source_rows=self.source_rows[rows],
            view_names=tuple(self.view_names[view] for view in views) if self.view_names else (),
            sigma=None if self.sigma is None else self.sigma[rows],
        )


def read_trajectories(
    data: Any,
    time: Any = "t",
    states: Any = None,
    inputs: Any = None,
    run: Any = None,
    view: Any = None,
    sigma: Any = None,
    *,
    hidden: Iterable[str] = (),
) -> Trajectories:
    """Select, validate, sort and copy the columns of a time course. See docs/dynamics.md.

    A list or dict of tables is a set of runs. The names in `hidden` have an equation, so they may
    be states without measurements; those that `states` omits are appended.
    """
    tables = to_views(data)
    selector, hidden = ColumnSelector(tables or {0: to_table(data)}), list(hidden)
    time_column = selector.assign_role("time", time)
    if time_column is None:
        raise SrlangError("Name the column that holds the time, as in time='t'.")
    view_column = selector.assign_role("view", view)
    is_same = isinstance(run, str) and isinstance(view, str) and run == view
    run_column = None if is_same else selector.assign_role("run", run)
    sigmas = {
        name: selector.resolve_sigma(spec)
        for name, spec in parse_sigma(sigma, selector.tables[0], ()).items()
    }
    input_columns = [
        time_column if name == time_column.name else selector.assign_role("input", name)
        for name in parse_names(inputs, "inputs", selector.columns)
    ]
    names = _select_states(selector, states, hidden)
    values = np.column_stack([_read_state(selector, name, name in hidden) for name in names])
    times = time_column.times()
    input_values = np.empty((len(times), len(input_columns)))
    for index, column in enumerate(filter(None, input_columns)):
        input_values[:, index] = times if column is time_column else _read_input(column)

    groupings = [column.sorted_labels() for column in (view_column, run_column) if column]
    if tables:
        table_of_row = np.arange(len(tables)).repeat([*map(len, tables.values())])
        groupings.insert(bool(view_column), (table_of_row, tuple(tables)))
    groupings = groupings or [(np.zeros(len(times), np.int64), (0,))]
    codes = np.array([codes for codes, _ in groupings])
    order = np.lexsort([*input_values.T, *values.T, times, *codes[::-1]])
    starts = np.flatnonzero(np.diff(codes[:, order], prepend=-1).any(axis=0))
    labels = [[names[code] for code in codes[order[starts]]] for codes, names in groupings]
    is_dated = any(table.classify_nonnumeric(time_column.name) for table in time_column.tables)
    if is_dated:
        selector.notes.append(f"Column '{time_column.name}' holds dates, so rates are per second.")
    trajectories = Trajectories(
        time_name=time_column.name,
        states=tuple(names),
        inputs=tuple(column.name for column in input_columns if column),
        times=times[order],
        values=values[order],
        input_values=input_values[order],
        offsets=np.append(starts, len(times)),
        run_names=tuple(
            parts[0] if len(parts) == 1 else ", ".join(map(str, parts))
            for parts in zip(*labels, strict=True)
        ),
        view_of_run=codes[0, order[starts]] * bool(view_column),
        source_rows=order,
        view_names=groupings[0][1] if view_column else (),
        sigma=_read_sigma(sigmas, names, values)[order] if sigmas else None,
        time_origin=_find_time_origin(time_column) if is_dated else None,
        notes=tuple(selector.notes),
        stated_units={n: unit for table in selector.tables for n, unit in table.units.items()},
    )
    require_run_length(trajectories, MIN_RUN_TIMES)
    return trajectories


def parse_names(spec: Any, option: str, columns: Iterable[str] = ()) -> list[str]:
    """Return the names in `spec`: None, a sequence, or a string that commas separate."""
    if spec is None:
        return []
    if isinstance(spec, str) and spec not in columns:
        spec = spec.split(",")
    is_sequence = isinstance(spec, Iterable) and not isinstance(spec, str)
    spec = sorted(spec, key=str) if isinstance(spec, set | frozenset) else spec
    names = [str(name).strip() for name in (spec if is_sequence else [spec])]
    if len(set(names)) < len(names):
        raise SrlangError(f"Option '{option}' must name each column once, not {names}.")
    return names


def require_run_length(trajectories: Trajectories, minimum: int) -> None:
    """Raise if a run has measurements at fewer than `minimum` distinct times."""
    for name, rows in zip(trajectories.run_names, trajectories.run_slices, strict=True):
        count = len(np.unique(trajectories.times[rows][trajectories.is_measured[rows].any(axis=1)]))
        if count < minimum:
            subject = f"Run {name!r}" if trajectories.run_count > 1 else "The trajectory"
            raise SrlangError(
                f"{subject} has too few rows: it has measurements at {count} distinct "
                f"time{'s' * (count != 1)} of '{trajectories.time_name}', and needs at least "
                f"{minimum}. Add rows, or drop the run."
            )


def _select_states(selector: ColumnSelector, states: Any, hidden: list[str]) -> list[str]:
    names = parse_names(states, "states", selector.columns)
    if states is None:
        for column in selector.list_unassigned():
            reason = column.get_exclusion_reason()
            if reason in (None, "nothing") or column.name in hidden:
                names.append(column.name)
            else:
                is_grouping = reason == "text" and column.count_groups() > 1
                hint = f" If it separates experiments, pass run={column.name!r}." * is_grouping
                selector.notes.append(
                    f"Left out column '{column.name}', which holds {reason}.{hint}"
                )
    names += [name for name in hidden if name not in names]
    for name in (name for name in names if name in selector.roles):
        raise SrlangError(
            f"Column '{name}' cannot be both the {selector.roles[name]} and a state. Choose "
            "another column for one of them."
        )
    if not any(name in selector.columns for name in names):
        hint = suggest_name(names[0], selector.columns) if names else "Name them with states=."
        raise SrlangError(f"No state is a column of numbers in {selector.tables[0].title}. {hint}")
    if len(names) > MAX_STATES:
        raise SrlangError(
            f"There are {len(names)} states, and the limit is {MAX_STATES}. Select some with "
            "states=, and name the columns that drive the system with inputs=."
        )
    return names


def _read_state(selector: ColumnSelector, name: str, has_equation: bool) -> Array:
    """Return the column `name`, with NaN for missing values and for tables that lack it."""
    values = np.concatenate(
        [
            table.to_floats(name) if name in table.columns else np.full(len(table), np.nan)
            for table in selector.tables
        ]
    )
    Column(name, selector.tables).reject_rows(np.isinf(values), "is not finite")
    if np.isnan(values).all() and not has_equation:
        hint = "" if name in selector.columns else f" {suggest_name(name, selector.columns)}"
        raise SrlangError(
            f"The state '{name}' is never measured and has no equation. Give it one, as in "
            f"form {name}' = ..., or name the measured states with states=.{hint}"
        )
    return values


def _read_input(column: Column) -> Array:
    values = np.concatenate([table.to_floats(column.name) for table in column.tables])
    fix = f"The input '{column.name}' drives the system, so it needs a value in every row."
    column.reject_rows(~np.isfinite(values), "is not finite", fix)
    return values


def _read_sigma(
    sigmas: Mapping[str | None, Column | float], states: list[str], values: Array
) -> Array:
    """Return the error bars [row, state], which must be positive wherever a state is measured."""
    for name in (name for name in sigmas if name not in (DEFAULT_KEY, *states)):
        raise SrlangError(
            f"Option 'sigma' has error bars for '{name}', which is no state. "
            f"{suggest_name(str(name), states)}"
        )
    table = np.full(values.shape, np.nan)
    for name, sigma, is_measured in zip(states, table.T, ~np.isnan(values).T, strict=True):
        source = sigmas.get(name, sigmas.get(DEFAULT_KEY))
        if isinstance(source, Column):
            sigma[:] = np.concatenate([each.to_floats(source.name) for each in source.tables])
            is_invalid = is_measured & ~((sigma > 0) & (sigma < np.inf))
            source.reject_rows(is_invalid, "is no error bar", "Make every sigma positive.")
        elif source:
            sigma[:] = source
        elif source is not None:
            raise make_sigma_error(0)
        elif is_measured.any():
            raise SrlangError(
                f"Option 'sigma' has no error bars for the state '{name}'. Give them for every "
                "measured state, or for none."
            )
    return table


def _find_time_origin(column: Column) -> str:
    return pd.to_datetime(column.to_series(), format="ISO8601", utc=True).min().isoformat()
