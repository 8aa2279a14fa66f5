"""The inputs of a prediction."""

import re
from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Any

import numpy as np

from srlang.data.dataset import Label
from srlang.data.files import make_default_names
from srlang.data.tables import SourceTable, to_table
from srlang.data.view_column import Column
from srlang.errors import SrlangError, suggest_name


def read_inputs(
    X: Any, features: Sequence[str], needed: Iterable[str]
) -> tuple[dict[str, np.ndarray], int]:
    """Return the `needed` columns of `X` as float64 vectors, and the row count.

    Tables are matched by name and arrays by position in `features`. The vectors may be read-only
    and strided views of `X`, and may hold NaN.
    """
    needed = list(needed)
    table = to_table([X] if isinstance(X, Real) else X, "the input")
    names = (
        _match_by_position(table, features) if table.numbered else {name: name for name in needed}
    )
    return {name: table.to_floats(names[name]) for name in needed}, len(table)


def read_views(
    X: Any, column: str, view_names: Sequence[Label], allows_new: bool = False
) -> np.ndarray:
    """Return each row's index in `view_names`, from its label in `column`.

    With `allows_new`, any other label has the index `len(view_names)`.
    """
    codes, labels = Column(column, [to_table(X, "the input")]).encode_labels()
    known = {str(name): i for i, name in enumerate(view_names)}
    for label in map(str, labels):
        if label not in known and not allows_new:
            hint = suggest_name(label, known)
            raise SrlangError(f"Unknown view '{label}' in column '{column}'. {hint}")
    return np.array([known.get(str(label), len(view_names)) for label in labels], np.int64)[codes]


def _match_by_position(table: SourceTable, features: Sequence[str]) -> dict[str, str]:
    """Map each of `features` to the column of the array `table` that holds it."""
    width = len(table.columns)
    if width == len(features):
        return dict(zip(features, make_default_names(width), strict=True))
    # The model was fitted to some columns of an array, and this is the whole array again.
    from_array = all(re.fullmatch(r"x[1-9]\d*", name) for name in features)
    if from_array and set(features) < set(table.columns) and f"x{width}" in features:
        return {name: name for name in features}
    raise SrlangError(
        f"The input has {width} column{'s' * (width != 1)}, but the model takes {len(features)}: "
        f"{', '.join(features)}. Pass an array of shape (rows, {len(features)}), or a DataFrame."
    )
