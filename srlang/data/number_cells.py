"""Parsing of numbers in locale-specific and spreadsheet notations."""

import re
from collections.abc import Iterable
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from srlang.errors import SrlangError

_MINUS_SIGNS = "−–‐‑"
_GROUP_SPACES = " \u00a0\u202f\u2009'’"
_SIGN = f"[-+{_MINUS_SIGNS}]?"
_DIGITS = (
    r"(?:\d+(?:[.,]\d*)?|[.,]\d+"
    r"|[1-9]\d{0,2}(?:,\d\d)*(?:,\d{3})+(?:\.\d*)?"
    r"|[1-9]\d{0,2}(?:\.\d{3})+(?:,\d*)?"
    rf"|[1-9]\d{{0,2}}(?:[{_GROUP_SPACES}]\d{{3}})+(?:[.,]\d*)?)"
)
# Fortran's D counts only before a sign: 1D2 is more likely a label.
NUMBER = re.compile(rf"{_SIGN}{_DIGITS}(?:(?:[eE]|[dD](?=[-+])){_SIGN}\d+)?(?<!,)", re.ASCII)
_INFINITY = re.compile(rf"({_SIGN})(?:inf|infinity|∞)", re.IGNORECASE)
_AMBIGUOUS = re.compile(rf"{_SIGN}[1-9]\d{{0,2}}[.,]\d{{3}}")
SPREADSHEET_ERROR = r"#(?:N/A|DIV/0!|VALUE!|REF!|NUM!|NAME\?|NULL!)"
MISSING = re.compile(rf"|-?nan|NaN|NAN|NA|[nN]/[aA]|null|NULL|None|[-–—?.]|{SPREADSHEET_ERROR}")
# A measurement that is no plain number: a bound, a detection limit or a value with its uncertainty.
INEXACT = re.compile(
    rf"[<>≤≥~≈]=? ?(?:{NUMBER.pattern}|LO[DQ]|DL).*|(?:{NUMBER.pattern}) ?(?:±|\+/?-).*"
    r"|(?i:n\.? ?d\.?|b\.?d\.?l\.?|blq|bql|lo[dq])"
)
# A number with a unit or as a range. The group is a suffix with no space before it.
QUANTITY = re.compile(
    rf"\(?[-−]?[$€£¥]? ?(?:{NUMBER.pattern})(?: ?[-–(] ?(?:{NUMBER.pattern}))?"
    r"(?:\s+\S{1,10}|([^\d\s]{0,8}?))\)?"
)
_TO_ASCII = str.maketrans(
    dict.fromkeys(_MINUS_SIGNS, "-") | dict.fromkeys(_GROUP_SPACES, "") | dict.fromkeys("dD", "e")
)
_OTHER_MARK = {".": ",", ",": "."}
_SAMPLE_CELLS = 1000  # cells sampled to classify a long column
ROW_INDEX = "file line"  # the name of an index that holds line numbers


def is_number(cell: str) -> bool:
    return NUMBER.fullmatch(cell) is not None


def is_text(cell: str) -> bool:
    """Whether `cell` is neither a measurement nor a marker of a missing one."""
    return not any(kind.fullmatch(cell) for kind in (NUMBER, MISSING, _INFINITY, INEXACT))


class Notation(NamedTuple):
    """The number format, inferred from unambiguous cells and applied to ambiguous ones."""

    marks: frozenset[str] = frozenset()  # the decimal marks in use
    grouped: bool = False  # thousands are grouped by points or commas
    separator: str = ","  # of the file's columns


def infer_notation(cells: Iterable[str], separator: str) -> Notation:
    numbers = list(filter(is_number, cells))
    grouped = any(number.count(".") + number.count(",") > 1 for number in numbers)
    return Notation(frozenset(map(_find_decimal_mark, numbers)) - {""}, grouped, separator)


def _find_decimal_mark(number: str) -> str:
    """Return the decimal mark of `number`; empty for an integer or an ambiguous 1,234."""
    last = max(number.rfind("."), number.rfind(","))
    if last < 0 or _AMBIGUOUS.fullmatch(number):
        return ""
    mark = number[last]
    return mark if number.count(mark) == 1 else _OTHER_MARK[mark]


def _infer_decimal_mark(number: str, notation: Notation, points_may_group: bool) -> str:
    """Return the decimal mark that `notation` implies for 1,234 or 1.234; empty if unknown."""
    mark = "," if "," in number else "."
    other = _OTHER_MARK[mark]
    if mark not in number or notation.marks == {mark}:
        return mark
    if notation.grouped:
        return other if notation.marks == {other} else ""
    return "." if mark == "." and ("." in notation.marks or not points_may_group) else ""


def _to_float(number: str, mark: str) -> float:
    return float(number.replace(_OTHER_MARK[mark], "").replace(mark, ".").translate(_TO_ASCII))


def sample_cells(column: pd.Series) -> list[Any]:
    """Return evenly spaced non-missing cells of `column`."""
    filled = column.dropna()
    return filled.iloc[:: len(filled) // _SAMPLE_CELLS + 1].tolist()


def is_numeric(column: pd.Series) -> bool:
    """Whether a column has numbers, and no more text than numbers."""
    cells = sample_cells(column)
    texts = sum(isinstance(cell, str) and is_text(cell.strip()) for cell in cells)
    return sum(map(is_numeric_cell, cells)) >= max(texts, 1)


def is_numeric_cell(cell: Any) -> bool:
    if isinstance(cell, str):
        return is_number(cell.strip())
    return isinstance(cell, Real | Decimal | np.bool_)


def read_numbers(column: pd.Series, table_notation: Notation, title: str) -> pd.Series:
    """Return `column` with numbers as floats and missing values as NaN; other cells are kept.

    `table_notation` disambiguates 1,234 if the column's own notation does not.
    """
    codes, distinct = pd.factorize(column)
    cells = [cell.strip() if isinstance(cell, str) else cell for cell in distinct.tolist()]
    texts = [cell for cell in cells if isinstance(cell, str)]
    local = infer_notation(texts, table_notation.separator)
    notation = Notation(
        local.marks or table_notation.marks, local.grouped or table_notation.grouped
    )
    # Semicolons go with decimal commas; and 980 beside 1.020 looks like a step to the thousands.
    hundreds = table_notation.separator != "," and any(len(t) == 3 and t.isdigit() for t in texts)
    points_may_group = "," in notation.marks or table_notation.separator == ";" or hundreds
    for code, cell in enumerate(cells):
        if not isinstance(cell, str):
            # By way of text, an integer past the range of floats becomes inf and not an exception.
            if is_numeric_cell(cell):
                cells[code] = float(str(cell) if type(cell) is int else cell)
        elif is_number(cell):
            if not (
                mark := _find_decimal_mark(cell)
                or _infer_decimal_mark(cell, notation, points_may_group)
            ):
                raise SrlangError(
                    f"{title}, {describe_row(column.index, int(np.argmax(codes == code)))}, column "
                    f"'{column.name}': '{cell}' could mean {re.sub('[.,]', '', cell)} or "
                    f"{cell.replace(',', '.')}. Save the table with commas between columns, "
                    "decimal points and no thousands separators."
                )
            cells[code] = _to_float(cell, mark)
        elif infinity := _INFINITY.fullmatch(cell):
            cells[code] = _to_float(infinity[1] + "inf", ".")
        elif MISSING.fullmatch(cell):
            cells[code] = np.nan
    values = pd.Series([*cells, np.nan], dtype=object).infer_objects()  # code -1 is an empty cell
    return values.take(codes).set_axis(column.index)


def describe_row(labels: pd.Index, index: int) -> str:
    """Return the row at `index` as messages name it: by its line in a file, or else its index."""
    if labels.name == ROW_INDEX:
        return f"line {labels[index]}"
    label = labels[index : index + 1].tolist()[0]
    return f"index {index}" + ("" if str(label) == str(index) else f" (label {label})")
