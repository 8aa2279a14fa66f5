"""The specification of a search, which the forms edit and each result keeps a copy of."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np

from srlang.api import Search
from srlang.data import Data
from srlang.dynamics.ode_search import OdeSearch
from srlang.dynamics.trajectories import Trajectories, read_trajectories
from srlang.problem.options import SPECS
from srlang.storage import RUNTIME_OPTIONS
from srlang.storage.data_fields import serialise_data
from srlang.ui.notebook.data_source import DataSource, extract_columns, tabulate_trajectories

COLUMNS = ("target", "features", "sigma", "view", "time", "trials")
SERIES_COLUMNS = ("time", "states", "inputs", "run", "view", "sigma")
ALL_COLUMNS = (*COLUMNS, *SERIES_COLUMNS)
SOURCES = ("rules", "constraints")
_LABELS = {
    "features": "Inputs",
    "sigma": "Error bars",
    "view": "Views",
    "run": "Runs",
    "start": "Start from",
    "memory": "Memory (MB)",
}
_digests: WeakKeyDictionary[Data | Trajectories, str] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class SearchSpec:
    """A data source and `settings`, the keywords of `Search` or `OdeSearch`.

    Invalid values are raw text.
    """

    origin: DataSource | None
    data: Data | Trajectories | None  # the chosen columns; None while they have an error
    settings: Mapping[str, Any]

    @classmethod
    def from_search(cls, search: Search | OdeSearch, origin: DataSource) -> Self:
        options = {name: getattr(search.options, name) for name in SPECS}
        if isinstance(search, OdeSearch):
            table, roles = tabulate_trajectories(search.problem.trajectories)
            options = {name: value for name, value in options.items() if name not in COLUMNS}
            options |= roles | {"order": search.problem.variables.order}
            return cls(origin, read_trajectories(table, **roles), options)
        problem = search.problem
        sources = {name: getattr(problem, name) for name in SOURCES}
        return cls(
            origin, problem.restore_rows()[0], options | sources | extract_columns(problem)[1]
        )

    @property
    def table(self) -> Any:
        return self.origin.table if self.origin else None

    @property
    def is_system(self) -> bool:
        """Whether it specifies a search for differential equations."""
        return "order" in self.settings

    @property
    def column_settings(self) -> dict[str, Any]:
        return self.select_settings(SERIES_COLUMNS if self.is_system else COLUMNS)

    def select_settings(self, names: Iterable[str]) -> dict[str, Any]:
        return {name: self.settings[name] for name in names}

    def replace_settings(self, **settings: Any) -> Self:
        return replace(self, settings={**self.settings, **settings})

    def find_differences(self, other: SearchSpec) -> list[str]:
        """Return the names of the settings that differ, and "data" if the rows do."""
        if self.is_system != other.is_system:
            return ["target"]
        names = [n for n in self.settings if not is_same_value(self.settings[n], other.settings[n])]
        names = [name for name in names if name != "progress"]
        options = [name for name in names if name not in ALL_COLUMNS]
        if self.data and other.data and hash_data(self.data) == hash_data(other.data):
            return options
        if self.table is other.table and names:
            return sorted(names, key=lambda name: name not in ALL_COLUMNS)
        return ["data", *options]


def filter_restart_settings(differences: Iterable[str]) -> list[str]:
    return [name for name in differences if name not in (*SOURCES, *RUNTIME_OPTIONS)]


def hash_data(data: Data | Trajectories) -> str:
    """Return a short hash of data's content, independent of its source."""
    if data not in _digests:
        if isinstance(data, Trajectories):
            names: object = (
                data.time_name,
                data.states,
                data.inputs,
                data.run_names,
                data.view_names,
            )
            arrays = {each.name: getattr(data, each.name) for each in fields(data)}
            arrays = {name: x for name, x in arrays.items() if isinstance(x, np.ndarray)}
        else:
            names = data.features, data.target, data.view_names, data.classes
            arrays = serialise_data(data)[1]
        summary = hashlib.sha256(repr(names).encode())
        for member, array in arrays.items():
            summary.update(member.encode() + array.tobytes("F"))
        _digests[data] = summary.hexdigest()[:10]
    return _digests[data]


def is_same_value(first: Any, second: Any) -> bool:
    """Compare two settings recursively. Arrays and frames are compared by identity."""
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(
            is_same_value(first[k], second[k]) for k in first
        )
    if hasattr(first, "shape") or hasattr(second, "shape"):
        return first is second
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(map(is_same_value, first, second))
    return bool(first == second)


def get_source_text(source: Any) -> str:
    """Return the text of rules or constraints, whether parsed or not."""
    return source if isinstance(source, str) else source.text


def get_label(name: str) -> str:
    """Return the label of the control for the setting `name`."""
    return _LABELS.get(name) or name.replace("_", " ").capitalize()


def join_labels(names: Iterable[str]) -> str:
    return ", ".join(get_label(name).lower() for name in names)
