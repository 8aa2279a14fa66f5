"""Serialisation of `Data`: fields are written by value and read back by type annotation."""

import re
from collections.abc import Mapping
from dataclasses import MISSING, fields, replace
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np

from srlang.data import Data
from srlang.data.dataset import TargetKind
from srlang.storage.container import CorruptFileError, ZipReader, get_entry, require

_MEMBER_NAMES = {"view_of_row": "view"}
_ARRAY_TYPES = ("float64", "int64", "bool")
_DIRECTORY_IN_NOTE = re.compile(r"(^'| of ')[^']*[/\\]")  # "Skipped row 1 of 'data/pump.csv'"


def serialise_data(data: Data) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Return data's fields as JSON, and the arrays that the JSON refers to, by member name."""
    arrays: dict[str, np.ndarray] = {}

    def to_json(value: Any, member: str) -> Any:
        if isinstance(value, np.ndarray):
            arrays[member] = value
            return make_array_reference(member, value.dtype.name)
        if isinstance(value, Mapping):  # name members by index, since keys are user text
            return {key: to_json(value[key], f"{member}/{at}") for at, key in enumerate(value)}
        if isinstance(value, tuple):
            return [to_json(item, f"{member}/{at}") for at, item in enumerate(value)]
        return value

    data = replace(data, notes=tuple(_DIRECTORY_IN_NOTE.sub(r"\1", note) for note in data.notes))
    names = [field.name for field in fields(data)]
    return {n: to_json(getattr(data, n), f"data/{_MEMBER_NAMES.get(n, n)}") for n in names}, arrays


def make_array_reference(member: str, dtype: str) -> dict[str, str]:
    return {"array": member, "type": dtype}


def read_data_fields(reader: ZipReader) -> Data:
    """Read the Data. A field that is missing from the file gets its default."""
    described, kinds = get_entry(reader.manifest, "data", dict), get_type_hints(Data)
    rows = len(reader.read_array("data/y", np.float64, None))
    require(rows, "its data are empty")
    values: dict[str, Any] = {}
    for field in fields(Data):
        name, required = field.name, field.default is field.default_factory is MISSING
        if name in described or required:
            try:
                values[name] = _decode_value(described.get(name), kinds[name], reader, rows)
            except TypeError:
                raise CorruptFileError(
                    f"the entry '{name}' is missing or of the wrong type"
                ) from None
    values["X"] = np.asfortranarray(values["X"])
    data = Data(**values)
    _require_consistent(data)
    return data


def _decode_value(value: Any, kind: Any, reader: ZipReader, rows: int) -> Any:
    """Convert a JSON value to the type `kind`, or raise TypeError."""
    origin, parts = get_origin(kind) or kind, get_args(kind)
    if origin is UnionType:
        for part in parts:
            try:
                return _decode_value(value, part, reader, rows)
            except TypeError:
                continue
    elif origin is np.ndarray and isinstance(value, dict) and value.get("type") in _ARRAY_TYPES:
        array = reader.read_array(
            get_entry(value, "array", str), np.dtype(value["type"]), rows, ...
        )
        require(np.isfinite(array).all(), "its data are not finite")
        return array
    elif origin is tuple and isinstance(value, list):
        return tuple(_decode_value(item, parts[0], reader, rows) for item in value)
    elif origin in (Mapping, dict) and isinstance(value, dict):
        return {key: _decode_value(item, parts[1], reader, rows) for key, item in value.items()}
    elif type(value) is kind and (kind is not float or np.isfinite(value)):
        return value
    raise TypeError


def _require_consistent(data: Data) -> None:
    for names in [*data.features, data.target], data.view_names:
        require(len(set(names)) == len(names), "two columns or views have the same name")
    require(data.features and data.X.shape[1:] == (len(data.features),), "its inputs are misshapen")
    bars = [each for each in (data.sigma, data.trials) if each is not None]
    for array in (
        data.X.T[0],
        data.y,
        *bars,
        *data.input_sigma.values(),
        *data.other_columns.values(),
    ):
        require(array.ndim == 1 and array.dtype == np.float64, "its data are no columns of numbers")
    require(data.sigma is None or data.sigma.min() > 0, "an error bar is not positive")
    require(data.trials is None or data.trials.min() >= 1, "a row has no trials")
    require(set(data.input_sigma) <= set(data.features), "it has error bars of an unknown input")
    require(all(bar.min() >= 0 for bar in data.input_sigma.values()), "an error bar is negative")
    views = data.view_of_row
    for labels in views, data.group_of_row:
        well_formed = labels is None or (labels.ndim == 1 and labels.dtype == np.int64)
        require(well_formed, "its views or groups are no whole numbers")
    in_use = [] if views is None else np.unique(views).tolist()
    require(in_use == [*range(len(data.view_names))], "its rows do not match its views")


def require_target(data: Data, kind: TargetKind) -> None:
    require(kind != TargetKind.NONZERO or data.y.all(), "its target has a zero")
    require(kind != TargetKind.POSITIVE or data.y.min() > 0, "its target is not positive")
    require(kind != TargetKind.COUNT or data.y.min() >= 0, "it has a negative count")
    require(kind != TargetKind.BINARY or np.isin(data.y, (0, 1)).all(), "it has over two classes")
    require(
        (kind == TargetKind.PROPORTION) == (data.trials is not None), "its loss and trials differ"
    )
    is_share = data.trials is None or 0 <= data.y.min() <= data.y.max() <= 1
    require(is_share, "its successes do not match its trials")
