"""Detection of summary rows, such as totals and means, verified against the rows above."""

import re
from collections.abc import Iterable
from decimal import Decimal
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from srlang.data.number_cells import is_numeric
from srlang.errors import SrlangError

_SD = [partial(np.std, ddof=1), np.std]
_STATISTICS: dict[str, list[Any]] = {
    r"(grand |sub)?(totals?|sum|summe|gesamt)|Σ": [np.sum, np.mean],
    r"mean|average|avg|mittelwert|moyenne|media": [np.mean],
    r"s\.?d|st(d|andard)?[. ]*dev\w*|std": _SD,
    r"sem?|st(d|andard)[. ]*err\w*": [lambda a: a.std(ddof=1) / len(a) ** 0.5],
    r"var(iance)?": [partial(np.var, ddof=1), np.var],
    r"median": [np.median],
    r"(min|max)(imum)?": [np.min, np.max],
    r"n|count": [len],
}
_UNLABELLED: list[Any] = [np.sum, np.mean, *_SD]
_LABEL = re.compile(rf"(?:{'|'.join(_STATISTICS)})[.:]?", re.IGNORECASE)
_LAST_ROWS = 4  # trailing rows that are tested even without such a label
_SIGNIFICANCE_LEVEL = 0.005


def drop_summary_rows(frame: pd.DataFrame, name: str) -> tuple[pd.DataFrame, list[str]]:
    """Return `frame` without summary rows, and notes. A label on a data row is a category."""
    labels: dict[int, str] = {}
    for _, column in frame.select_dtypes(exclude="number").items():
        words = [cell for cell in column.unique() if _LABEL.fullmatch(str(cell))]
        labels |= {int(i): column.iloc[i] for i in np.flatnonzero(column.isin(words))}
    numeric = frame.loc[:, [is_numeric(column) for _, column in frame.items()]]
    values = numeric.apply(pd.to_numeric, errors="coerce").to_numpy(float)
    last = range(max(len(frame) - _LAST_ROWS, 0), len(frame))
    is_data = np.ones(len(frame), bool)
    categories: set[str] = set()
    start = end = 0  # of the last run of data, which a subtotal covers
    for i in sorted({*labels, *last}):
        if (label := labels.get(i, "")) in categories:
            continue
        run = slice(start, end) if i and not is_data[i - 1] else slice(end, i)
        spans = [run, slice(i)] if run.start else [slice(i)]
        if any(
            _is_summary_row(values[i], (c[s][is_data[s]] for c in values.T), label) for s in spans
        ):
            if not label:
                raise SrlangError(
                    f"'{name}', line {frame.index[i]} may be data or a statistic: its values equal "
                    "the total, mean or standard deviation of the rows above. Delete it if it is "
                    "a statistic, or move it to the top of the table if it is data."
                )
            is_data[i] = False
            start, end = run.start, i + 1
        elif label:
            categories.add(label)
    found = [i for i in np.flatnonzero(~is_data).tolist() if labels.get(i) not in categories]
    if found and last.start <= found[-1] < len(frame) - 1:
        raise SrlangError(
            f"'{name}', line {frame.index[found[-1] + 1]} may be data or a statistic: the row "
            "before it sums up the table. Delete the rows that are not data."
        )
    notes = [f"Skipped line {frame.index[i]} of '{name}', which sums up others." for i in found]
    if labels.get(len(frame) - 1) in categories:
        notes.append(f"Line {frame.index[-1]} of '{name}' is data: it does not sum up the others.")
    return frame.drop(frame.index[found]).infer_objects(), notes


@np.errstate(all="ignore")
def _is_summary_row(row: np.ndarray, columns: Iterable[np.ndarray], label: str) -> bool:
    """Return whether `row` is a statistic of `columns`; without `label`, significantly so."""
    words = (f for word, f in _STATISTICS.items() if re.fullmatch(f"(?i)({word})[.:]?", label))
    statistics, probabilities = next(words, _UNLABELLED), []
    for value, column in zip(row, columns, strict=True):
        above = column[np.isfinite(column)]
        if np.isfinite(value) and len(above) >= (2 if label else 5):
            last_digit = min(int(Decimal(str(value)).normalize().as_tuple().exponent), 0)
            rounding, spread = 10.0**last_digit / 2 + 1e-12 * abs(value), above.std()
            tolerance = rounding + (spread / 50 if label else 0)  # the rows above are rounded too
            if not any(abs(statistic(above) - value) <= tolerance for statistic in statistics):
                return False
            probabilities.append(min(2 * rounding / max(spread, abs(value - above.mean())), 1))
    return bool(probabilities) and bool(label or np.prod(probabilities) < _SIGNIFICANCE_LEVEL)
