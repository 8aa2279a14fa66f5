"""One column across the tables of all views, and validation of its values."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from srlang.data.dataset import Label
from srlang.data.tables import SourceTable, normalize_label
from srlang.errors import SrlangError

_COUNTER_NAME = re.compile(
    r"(?i:(.*[\W_])?id|index|idx|level_0|row(names)?|obs|n[or]\.?|#)|.*I[dD]"
)
ROW_COUNTER = "row numbers"


@dataclass(frozen=True)
class Column:
    """One named column, concatenated across the tables of all views."""

    name: str
    tables: list[SourceTable]
    named: bool = True  # the name is the user's, not generated

    def to_floats(self, out: np.ndarray | None = None) -> np.ndarray:
        """Return a copy of the values as float64. Raise if any is not finite."""
        parts = [table.to_floats(self.name) for table in self.tables]
        values = np.concatenate(parts, out=out)
        self.reject_rows(~np.isfinite(values), "is not finite")
        return values

    def encode_labels(self) -> tuple[np.ndarray, tuple[Label, ...]]:
        """Return each row's label index, and the distinct labels in order of appearance."""
        try:
            codes, distinct = pd.factorize(self.to_series())
        except TypeError:
            raise SrlangError(f"Column '{self.name}' must hold one label in each row.") from None
        self.reject_rows(codes < 0, "is no label")
        labels = [normalize_label(label) for label in distinct]
        positions = {label: i for i, label in enumerate(dict.fromkeys(labels))}
        return np.array([positions[label] for label in labels], np.int64)[codes], tuple(positions)

    def sorted_labels(self) -> tuple[np.ndarray, tuple[Label, ...]]:
        """As `labels`, in an order that does not depend on the rows': 'run 2' before 'run 10'."""
        codes, labels = self.encode_labels()

        def get_key(label: Label) -> tuple[object, ...]:
            if not isinstance(label, str):
                return False, label
            return True, re.sub(r"\d+", lambda digits: digits[0].zfill(20), label), label

        order = sorted(range(len(labels)), key=lambda index: get_key(labels[index]))
        return np.argsort(order)[codes], tuple(labels[index] for index in order)

    def times(self) -> np.ndarray:
        """The values, which are numbers or else dates. Dates become seconds since the first."""
        if not any(table.classify_nonnumeric(self.name) for table in self.tables):
            return self.to_floats()
        dates = pd.to_datetime(self.to_series(), errors="coerce", format="ISO8601", utc=True)
        fix = "Write dates as 2024-03-31 14:05, or convert the column with pandas.to_datetime."
        self.reject_rows(dates.isna().to_numpy(), "is neither a number nor an ISO date", fix)
        return (dates - dates.min()).dt.total_seconds().to_numpy()

    def reject_rows(self, invalid: np.ndarray, problem: str, fix: str = "") -> None:
        """Raise an error for the first row marked in `invalid`, if any."""
        for table in self.tables:
            mask, invalid = invalid[: len(table)], invalid[len(table) :]
            if mask.any():
                raise table.make_cell_error(
                    self.name, mask, problem, fix or table.format_drop_hint(self.name)
                )

    def get_exclusion_reason(self) -> str | None:
        """Return the content type that excludes it as a default target or input, or None."""
        reasons = [table.classify_nonnumeric(self.name) for table in self.tables]
        counts = all(_is_row_counter(table.columns[self.name], self.name) for table in self.tables)
        return reasons[0] if all(reasons) else ROW_COUNTER if counts else None

    def to_series(self) -> pd.Series:
        return pd.concat([table.get_column(self.name) for table in self.tables], ignore_index=True)

    def count_groups(self) -> int:
        """Return the number of labels, or 0 if most rows have a missing or unique label."""
        cells = self.to_series().dropna().astype(str)
        rows, count = sum(map(len, self.tables)), cells.nunique()
        return count if 2 * len(cells) > rows and count <= (rows + 1) // 2 else 0

    def is_copy_of(self, other: Column, allow_monotone: bool) -> bool:
        """Return whether it equals `other` or, if `allow_monotone`, is a same-named transform."""
        left, right = self.to_series(), other.to_series()
        if left.dtype.kind not in "iuf" or right.dtype.kind not in "iuf":
            return left.astype(object).equals(right.astype(object))
        same_name = allow_monotone and self.named and self.name == other.name
        if same_name and left.isin(right).mean() < 0.5:  # a lagged series shares values
            return any(left.rank(ascending=up).equals(right.rank()) for up in (True, False))
        return left.astype(float).equals(right.astype(float))


def _is_row_counter(column: pd.Series, name: str) -> bool:
    """Return whether both `name` and the values indicate row numbers; a time can be 1, 2, 3."""
    is_index = name == "Unnamed: 0"  # the row labels that pandas and R write, maybe of some rows
    if column.dtype.kind not in "iuf" or not (is_index or _COUNTER_NAME.fullmatch(name)):
        return False
    counts = np.sort(column.dropna().to_numpy(float))
    is_whole = np.isfinite(counts).all() and (counts % 1 == 0).all()
    return bool(is_whole and (is_index or (np.diff(counts) == 1).all()))
