"""The validated arrays that a search runs on."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from enum import StrEnum
from functools import cached_property
from typing import Any

import numpy as np

from srlang.data.resolution import find_copies

_MAX_ROWS_CHECKED_FOR_COPIES = 4096

Label = str | int | float | bool  # names a view or a class; plain, so that it can be saved


class TargetKind(StrEnum):
    """The values that a target may hold."""

    REAL = "real"
    NONZERO = "nonzero"
    POSITIVE = "positive"
    COUNT = "count"  # 0, 1, 2, ...
    BINARY = "binary"  # two labels, read as 0 and 1
    PROPORTION = "proportion"  # counts of successes, divided by their trials on reading


@dataclass(frozen=True, eq=False)
class Data:
    """A validated data set. All values are finite, and no array aliases the user's."""

    features: tuple[str, ...]
    target: str
    X: np.ndarray  # float64 [rows, features], in Fortran order
    y: np.ndarray
    sigma: np.ndarray | None = None
    view_names: tuple[Label, ...] = ()  # a column's labels sorted, or tables as given
    view_of_row: np.ndarray | None = None  # int64 positions in `view_names`
    view_column: str | None = None
    notes: tuple[str, ...] = ()  # what was left out or recoded, and why
    classes: tuple[Label, ...] | None = None  # what y = 0 and y = 1 stand for
    sigma_column: str | None = None  # the column that held the error bars, if one did
    sigma_constant: float | None = None  # the error bar, if one was given for all rows
    stated_units: Mapping[str, str] = field(default_factory=dict)  # by column; never applied
    input_sigma: Mapping[str, np.ndarray] = field(default_factory=dict)  # by feature
    input_sigma_sources: Mapping[str, str | float] = field(default_factory=dict)  # column or number
    other_columns: Mapping[str, np.ndarray] = field(default_factory=dict)  # those a loss names
    group_of_row: np.ndarray | None = None  # int64; validation holds out whole groups
    time: np.ndarray | None = None  # errors may be correlated along it
    time_column: str | None = None
    source_rows: np.ndarray | None = None  # int64; each row's index in the table, once reordered
    trials: np.ndarray | None = None  # of a binomial target; `y` is then successes/trials
    trials_source: str | float | None = None  # the column or the number that gave them

    def select_rows(self, rows: np.ndarray) -> Data:
        """Return a copy with only the given `rows`."""
        by_row = {n: v[rows] for n, v in self._get_arrays().items()}
        by_row["X"] = np.asfortranarray(by_row["X"])
        for name in "input_sigma", "other_columns":
            by_row[name] = {key: values[rows] for key, values in getattr(self, name).items()}
        return replace(self, **by_row)

    def _get_arrays(self) -> dict[str, np.ndarray]:
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, np.ndarray)}

    def in_canonical_order(self) -> Data:
        """Return the rows in a pseudo-random order that depends on their values alone."""
        if self.source_rows is not None:
            return self
        keys = np.zeros(len(self.y), np.uint64)
        for column in self.X.T:
            keys = (keys ^ (column + 0.0).view(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
            keys ^= keys >> np.uint64(32)
        order = np.argsort(keys)
        if (keys[order[1:]] == keys[order[:-1]]).any():
            columns = [values for values in self._get_arrays().values() if values.ndim == 1]
            others = [*self.input_sigma.values(), *self.other_columns.values()]
            order = np.lexsort([*others, *reversed(columns), keys])
        return replace(self.select_rows(order), source_rows=order)

    def restore_order(self, values: np.ndarray) -> np.ndarray:
        """Return one value for each row, in the order of the table as given."""
        return values if self.source_rows is None else values[np.argsort(self.source_rows)]

    @cached_property
    def weighting_sigma(self) -> np.ndarray | None:
        """The rows' relative standard deviations: `sigma`, or else 1/sqrt(trials)."""
        return self.sigma if self.trials is None else self.trials**-0.5

    @property
    def target_label(self) -> str:
        """What `y` and the predictions measure."""
        if self.trials is None:
            return self.target
        source = self.trials_source or "trials"
        return f"{self.target} / {source if isinstance(source, str) else int(source)}"

    @property
    def sigma_option(self) -> Any:
        """The `sigma=` value that reads new rows the same way; None for a vector."""
        target_sigma = self.sigma_column or self.sigma_constant
        inputs = {name: self.input_sigma_sources.get(name) for name in self.input_sigma}
        return {self.target: target_sigma, **inputs} if inputs else target_sigma

    @cached_property
    def copied_rows(self) -> np.ndarray:
        """The indices of rows that are copies beyond chance. Long tables are not checked."""
        if self.classes or len(self.y) > _MAX_ROWS_CHECKED_FOR_COPIES:
            return np.zeros(0, int)
        labels = [each for each in (self.view_of_row, self.time, self.trials) if each is not None]
        return find_copies(np.column_stack([self.X, *labels, *self.other_columns.values()]), self.y)

    @cached_property
    def ranges(self) -> dict[str, tuple[float, float]]:
        """The minimum and maximum of each feature."""
        columns = zip(self.features, self.X.T, strict=True)
        return {name: (float(values.min()), float(values.max())) for name, values in columns}
