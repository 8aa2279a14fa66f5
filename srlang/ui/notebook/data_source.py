"""A table, and where it came from."""

import glob
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
import pandas as pd

from srlang.data import parse_table, read_table
from srlang.data.tables import to_views
from srlang.dynamics.discovery.ode_problem import OdeProblem
from srlang.dynamics.trajectories import Trajectories
from srlang.problem.problem import Problem


@dataclass(frozen=True, eq=False)
class DataSource:
    table: Any  # as `Search` takes it, with every file read
    name: str = ""  # of its file or files
    given: Any = None  # the paths or the object that Python would pass; an upload has none
    label: str = ""  # for the box of the path
    saved_in: Path | None = None  # the saved search that held it
    units: Mapping[str, str] = field(default_factory=dict)  # stated in a file that is gone

    @classmethod
    def from_argument(cls, given: Any) -> Self:
        """Return the source for a `data` argument of `srlang.fit`."""
        if isinstance(given, str | os.PathLike):
            return cls(read_table(given), Path(given).name, given, os.fspath(given))
        return cls(given, given=given)

    @classmethod
    def from_path(cls, text: str) -> Self:
        """Return the source for a path, or for a glob pattern with one file per view."""
        path = os.path.expanduser(text)
        matches = [] if os.path.exists(path) else sorted(glob.glob(path))
        if len(matches) < 2:
            return cls.from_argument(matches[0] if matches else text)
        views = dict(zip(to_views(matches) or (), map(read_table, matches), strict=True))
        return cls(views, Path(text).name, matches, text)

    @classmethod
    def from_upload(cls, files: Sequence[tuple[str, bytes]]) -> Self:
        tables = [parse_table(content, name) for name, content in files]
        views = dict(zip((Path(name).stem for name, _ in files), tables, strict=True))
        table = tables[0] if len(tables) == 1 else views if len(views) == len(tables) else tables
        names = ", ".join(name for name, _ in files)
        return cls(table, names, label=f"{names} (uploaded)")

    @classmethod
    def from_problem(cls, problem: Problem | OdeProblem, name: str, saved_in: Path | None) -> Self:
        label = f"{name or 'the data'} (from {saved_in.name if saved_in else 'the search'})"
        if isinstance(problem, OdeProblem):
            table = tabulate_trajectories(problem.trajectories)[0]
            return cls(table, name, None, label, saved_in, problem.trajectories.stated_units)
        table = pd.DataFrame(extract_columns(problem)[0])
        return cls(table, name, None, label, saved_in, problem.data.stated_units)


def _add_column(columns: dict[str, Any], name: str, values: np.ndarray) -> str:
    """Add `values` to `columns`, and return `name`, extended if it held other values."""
    while name in columns and not np.array_equal(columns[name], values):
        name += "_"
    columns[name] = values
    return name


def tabulate_trajectories(data: Trajectories) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Return the measurements as a table in the order given, and the settings for its roles."""
    states = [name for name in data.states if name not in data.hidden_states]
    columns = {data.time_name: data.times}
    columns |= {name: data.values[:, data.states.index(name)] for name in states}
    columns |= dict(zip(data.inputs, data.input_values.T, strict=True))
    roles = dict.fromkeys(("run", "view", "sigma"), cast(Any, None))
    run_of_row = np.arange(data.run_count).repeat(np.diff(data.offsets))
    if data.view_names:
        labels = np.array(data.view_names, object)[data.view_of_run[run_of_row]]
        roles["view"] = _add_column(columns, "view", labels)
    if data.run_count > max(len(data.view_names), 1):
        roles["run"] = _add_column(columns, "run", np.array(data.run_names, object)[run_of_row])
    if data.sigma is not None:
        sigmas = {name: data.sigma[:, data.states.index(name)] for name in states}
        roles["sigma"] = {n: _add_column(columns, f"sigma_{n}", x) for n, x in sigmas.items()}
    table = pd.DataFrame(columns).iloc[np.argsort(data.source_rows)].reset_index(drop=True)
    if data.time_origin:
        elapsed = pd.to_timedelta(table[data.time_name], "s")
        table[data.time_name] = pd.Timestamp(data.time_origin) + elapsed
    return table, roles | {
        "time": data.time_name,
        "states": states,
        "inputs": [*data.inputs] or None,
    }


def extract_columns(problem: Problem) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """Return problem's data as columns in the order given, and the settings for their roles."""
    data = problem.restore_rows()[0]
    data = data.select_rows(data.restore_order(np.arange(len(data.y))))
    columns = {**dict(zip(data.features, data.X.T, strict=True)), **data.other_columns}
    columns[data.target] = np.array(data.classes)[data.y.astype(int)] if data.classes else data.y

    add_column = partial(_add_column, columns)

    def add_source(source: str | float | None, values: np.ndarray, name: str) -> str | float:
        return source if isinstance(source, float) else add_column(source or name, values)

    sigma: Any = None
    if data.sigma is not None:
        sigma = add_source(data.sigma_column or data.sigma_constant, data.sigma, "sigma")
    if data.input_sigma:
        sigma = {data.target: sigma} | {
            name: add_source(data.input_sigma_sources.get(name), values, f"sigma_{name}")
            for name, values in data.input_sigma.items()
        }
    view = None
    if data.view_of_row is not None:
        labels = np.array(data.view_names, object)[data.view_of_row]
        view = add_column(data.view_column or "view", labels)
    if data.group_of_row is not None:
        columns.setdefault(str(problem.options.validation), data.group_of_row)
    trials = None
    if data.trials is not None:
        columns[data.target] = np.round(data.y * data.trials)
        trials = add_source(data.trials_source, data.trials, "trials")
    time = None if data.time is None else add_column(data.time_column or "time", data.time)
    roles = {"target": data.target, "features": list(data.features), "sigma": sigma}
    return columns, roles | {"view": view, "time": time, "trials": trials}
