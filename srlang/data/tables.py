"""Conversion of any supported input to tables of named columns that can locate a cell."""

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from reprlib import repr as brief
from typing import Any

import numpy as np
import pandas as pd

from srlang.data.dataset import Label
from srlang.data.files import DECOMPRESSORS, make_default_names, read_table
from srlang.data.number_cells import (
    INEXACT,
    MISSING,
    QUANTITY,
    ROW_INDEX,
    Notation,
    describe_row,
    is_numeric_cell,
    read_numbers,
    sample_cells,
)
from srlang.errors import SrlangError, suggest_name

_UNIT = re.compile(r"(?:\[(?!\d+\])([^][]+)\]|\(((?:[^()]|\([^()]*\))+)\))$")
_FUNCTION = re.compile(r"\b(?:log\d*|ln|exp|sin|cos|tan|sqrt|abs)$")
_DATE = re.compile(r"\d{1,4}([-/.])\d\d?\1\d{1,4}(?!\d)|\d\d?:\d\d")


@dataclass(frozen=True)
class SourceTable:
    """A user's columns, not copied."""

    columns: dict[str, pd.Series]
    index: pd.Index
    title: str  # what messages call it
    notes: tuple[str, ...] = ()
    numbered: bool = False  # its columns came without names
    units: Mapping[str, str] = field(default_factory=dict)  # as stated, by column

    def __len__(self) -> int:
        return len(self.index)

    def get_column(self, name: str) -> pd.Series:
        if name not in self.columns:
            hint = suggest_name(name, self.columns)
            raise SrlangError(f"There is no column '{name}' in {self.title}. {hint}")
        return self.columns[name]

    def make_cell_error(
        self, name: str, invalid: np.ndarray, reason: str, fix: str = ""
    ) -> SrlangError:
        """Return the error for the first cell of column `name` marked in `invalid`."""
        i, count = int(invalid.argmax()), int(invalid.sum())
        cell = self.columns[name].iloc[i : i + 1].tolist()[0]
        blank = pd.isna(cell) is True
        problem = "the value is missing (empty or NaN)" if blank else f"{brief(cell)} {reason}"
        others = f" The column has {count:,} such rows." if count > 1 else ""
        title = self.title[0].upper() + self.title[1:]
        location = f"{title}, {describe_row(self.index, i)}, column '{name}'"
        return SrlangError(f"{location}: {problem}.{others} {fix}".rstrip())

    def format_drop_hint(self, name: str) -> str:
        if self.index.name == ROW_INDEX:
            return (
                "Correct such rows, or drop them: delete them or, in a CSV, put '# ' before them."
            )
        if self.numbered:
            return "Correct such rows, or drop them: keep = np.isfinite(X).all(1) & np.isfinite(y)."
        numbers = f"pd.to_numeric(df[{self.columns[name].name!r}], errors='coerce')"
        return f"Correct such rows, or drop them: df = df[np.isfinite({numbers})]."

    def to_floats(self, name: str) -> np.ndarray:
        """Return column `name` as float64, copying only if necessary. Missing values are NaN."""
        column = self.get_column(name)
        if column.dtype.kind in "biuf":
            return np.asarray(column, np.float64)
        if column.dtype.kind != "O" or self.classify_nonnumeric(name) == "dates or times":
            content = "complex numbers" if column.dtype.kind == "c" else "dates or times"
            raise SrlangError(
                f"Column '{name}' of {self.title} holds {content}. Convert it to real numbers."
            )
        if (unhashable := column.map(pd.api.types.is_list_like).to_numpy(bool)).any():
            raise self.make_cell_error(name, unhashable, "is not a single number")
        values = read_numbers(column, Notation(), f"In {self.title}")
        if values.dtype.kind != "f":
            invalid = np.array([not isinstance(value, float) for value in values])
            fix = self.format_drop_hint(name)
            if 2 * invalid.sum() > len(invalid):
                fix = (
                    "Write the column as plain numbers, or name others with target= and features=."
                )
            raise self.make_cell_error(name, invalid, "is not a number", fix)
        return values.to_numpy()

    def classify_nonnumeric(self, name: str) -> str | None:
        """What a column holds if none of its cells is meant as a number."""
        column = self.get_column(name)
        if column.dtype.kind in "mM":
            return "dates or times"
        if column.isna().all():
            return "nothing"
        if column.dtype.kind != "O":
            return None
        sample = sample_cells(column)
        cells = [str(cell).strip() for cell in sample]
        if all(map(MISSING.fullmatch, cells)):
            return "nothing"
        if 2 * sum(_DATE.match(cell) is not None for cell in cells) > len(cells):
            return "dates or times"
        # Measurements such as ND, <0.1 or 12% must raise an error, not exclude their column.
        if any(map(is_numeric_cell, sample)) or any(map(INEXACT.fullmatch, cells)):
            return None
        suffixes = Counter(match[1] or "" for match in map(QUANTITY.fullmatch, cells) if match)
        return None if 2 * max(suffixes.values(), default=0) > len(cells) else "text"


def to_column_name(label: Any) -> str:
    parts = label if isinstance(label, tuple) else (label,)
    return " ".join(str(part).strip() for part in parts).strip()


def normalize_label(label: Any) -> Label:
    """Return the view or class `label` as a built-in value, with 2.0 converted to 2."""
    if isinstance(label, np.number | np.bool_):
        label = label.item()
    if isinstance(label, float) and label.is_integer():
        return int(label)
    return label if isinstance(label, int | float) else str(label).strip()


def to_table(data: Any, title: str = "the data") -> SourceTable:
    """Convert a path, a DataFrame, a dict of columns, an array or a list of rows to a table."""
    if isinstance(data, str | os.PathLike):
        data = read_table(data)
    elif isinstance(data, pd.Series):
        data = data.to_numpy() if data.name is None else data.to_frame()
    elif isinstance(data, Mapping):
        data = _mapping_to_frame(data, title)
    elif isinstance(data, np.ndarray) and data.dtype.names:
        data = _mapping_to_frame({name: data[name] for name in data.dtype.names}, title)
    elif isinstance(data, list | tuple) and data and all(isinstance(row, dict) for row in data):
        data = pd.DataFrame(data)
    data = to_pandas(data)
    numbered = not isinstance(data, pd.DataFrame)
    frame = _array_to_frame(data, title) if numbered else data
    names = [to_column_name(label) or f"Unnamed: {i}" for i, label in enumerate(frame.columns)]
    from_file = frame.index.name == ROW_INDEX and "source" in frame.attrs
    title = f"'{frame.attrs['source']}'" if from_file else title
    if duplicates := [name for name, count in Counter(names).items() if count > 1]:
        raise SrlangError(
            f"Two columns of {title} are named '{duplicates[0]}'. Rename one of them."
        )
    columns = {
        name: _decode_categorical(column)
        for name, (_, column) in zip(names, frame.items(), strict=True)
    }
    notes, units = (frame.attrs["notes"], frame.attrs["units"]) if from_file else ((), {})
    stated = {name: unit for name in names if (unit := _parse_unit(name, units.get(name, "")))}
    return SourceTable(columns, frame.index, title, notes, numbered, stated)


def to_pandas(data: Any) -> Any:
    """Convert a polars, Arrow or astropy table to a DataFrame; return anything else as it is."""
    if hasattr(type(data), "collect"):  # a polars LazyFrame
        data = data.collect()
    if isinstance(data, pd.DataFrame) or not hasattr(data, "columns"):
        return data
    names = getattr(data, "column_names", data.columns)
    return _mapping_to_frame({name: data[name] for name in names}, "the data")


def _parse_unit(name: str, unit_cell: str) -> str:
    """Return the unit in `unit_cell`, or else in brackets at the end of `name`."""
    match = _UNIT.fullmatch(unit_cell) if unit_cell else _UNIT.search(name)
    is_unit = match and not _FUNCTION.search(match.string[: match.start()])
    return (match[1] or match[2]).strip() if match and is_unit else unit_cell


def strip_unit(name: str) -> str:
    """Return `speed` for `speed (m/s)`. Brackets with no space, as in `Fe(III)`, are kept."""
    bare = _UNIT.sub("", name)
    return bare.strip() if bare.endswith(" ") and bare.strip() else name


def _decode_categorical(column: pd.Series) -> pd.Series:
    if isinstance(column.dtype, pd.ArrowDtype) and column.dtype.kind in "OSU":
        cells = pd.Series(column.tolist(), column.index, object, column.name)
        return cells.where(cells.notna(), np.nan).infer_objects()
    categorical = isinstance(column.dtype, pd.CategoricalDtype)
    return column.astype(object).infer_objects() if categorical else column


def to_array(values: Any, title: str) -> np.ndarray:
    """Return `values` as an array, with masked values as NaN and mixed types preserved."""
    if hasattr(values, "toarray"):
        raise SrlangError(f"Sparse matrices are not supported. Pass {title} through .toarray().")
    if isinstance(values, np.ndarray) and hasattr(values, "mask"):  # NumPy's or astropy's
        unmasked = to_array(np.asarray(getattr(values, "unmasked", values)), title)
        missing = np.array("NaT", unmasked.dtype) if unmasked.dtype.kind in "mM" else np.nan
        return np.where(values.mask, missing, unmasked) if values.mask.any() else unmasked
    if isinstance(values, pd.Series):
        values = _decode_categorical(values)
    elif hasattr(values, "to_pylist") and getattr(values, "null_count", None):
        values = pd.Series(values.to_pylist())  # Arrow's own conversion fills a dictionary's nulls
    try:
        array = np.asarray(values)
    except ValueError:
        raise SrlangError(
            f"The rows of {title} differ in length. Pass rows of equal length, and the target "
            "as a separate argument."
        ) from None
    if array.dtype.kind in "US":
        return np.asarray(values, dtype=object)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def require_same_order(values: Any, index: pd.Index, subject: str, other: str) -> None:
    """Raise if `values` is a Series that has the labels of `index` in another order."""
    own = values.index if isinstance(values, pd.Series) else index
    if not own.equals(index) and own.isin(index).all() and index.isin(own).all():
        raise SrlangError(
            f"{subject} has the row labels of {other}, in another order. To match rows by label, "
            "pass series.loc[other.index]; by position, series.to_numpy()."
        )


def _array_to_frame(data: Any, title: str) -> pd.DataFrame:
    array = to_array(data, title)
    if array.ndim not in (1, 2):
        given = f"an array of shape {array.shape}" if array.ndim else brief(data)
        raise SrlangError(f"Expected a table, a path or a 2-D array as {title}, but got {given}.")
    array = array[:, None] if array.ndim == 1 else array
    return pd.DataFrame(array, columns=make_default_names(array.shape[1]), copy=False)


def _mapping_to_frame(data: Mapping[Any, Any], title: str) -> pd.DataFrame:
    """Build a frame from `data`, aligning columns by position and broadcasting scalars."""
    arrays = {label: to_array(values, f"column '{label}'") for label, values in data.items()}
    rows = max((len(array) for array in arrays.values() if array.ndim), default=1)
    if invalid := [label for label, array in arrays.items() if array.shape not in ((), (rows,))]:
        raise SrlangError(f"Column '{invalid[0]}' of {title} must be a vector of {rows:,} values.")
    series = {label: values for label, values in data.items() if isinstance(values, pd.Series)}
    first, index = next(((label, each.index) for label, each in series.items()), (None, None))
    for label, values in series.items():
        require_same_order(values, index, f"Column '{label}' of {title}", f"column '{first}'")
    columns = {label: np.broadcast_to(array, rows) for label, array in arrays.items()}
    return pd.DataFrame(columns, index, copy=False)


def to_views(data: Any) -> dict[Label, SourceTable] | None:
    """Return the tables of a list or dict by view name; None if `data` is a single table."""
    if isinstance(data, Mapping) and data and all(map(_is_table, data.values())):
        names, tables = [normalize_label(key) for key in data], list(data.values())
    elif isinstance(data, list | tuple) and data and all(map(_is_table, data)):
        names, tables = _make_view_names(data), list(data)
    else:
        return None
    if len(set(names)) < len(names):
        raise SrlangError(f"Two of the views {brief(names)} have the same name. Rename one.")
    named = zip(names, tables, strict=True)
    return {name: to_table(table, f"view {name!r}") for name, table in named}


def _make_view_names(tables: Sequence[Any]) -> list[Label]:
    """Return the file stems of `tables` if they are distinct, else their indices."""
    paths = [Path(table) for table in tables if isinstance(table, str | os.PathLike)]
    stems: list[Label] = [Path(p.stem).stem if p.suffix in DECOMPRESSORS else p.stem for p in paths]
    return stems if len(set(stems)) == len(tables) else list(range(len(tables)))


def _is_table(item: Any) -> bool:
    if isinstance(item, Mapping):
        return any(map(pd.api.types.is_list_like, item.values()))
    if isinstance(item, list | tuple):
        return bool(item) and pd.api.types.is_list_like(item[0])
    is_frame = hasattr(type(item), "collect") or hasattr(item, "colnames")  # polars, astropy
    return is_frame or isinstance(item, str | os.PathLike) or len(getattr(item, "shape", ())) == 2
