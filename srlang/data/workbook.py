"""The cells of an xlsx workbook. The text reader finds the layout; numeric cells stay typed."""

import csv
import io
import re
import warnings
import zipfile
from dataclasses import replace
from typing import Any

import pandas as pd
lazy from openpyxl import load_workbook

from srlang.data.delimited import read_delimited
from srlang.data.layout import TableLayout, TextRow
from srlang.data.number_cells import is_numeric_cell
from srlang.errors import SrlangError

MAX_CELLS = 20_000_000
_FLOAT_PLACEHOLDER = "1e0"  # has no decimal mark, so it implies no notation for the text cells
_FORMULA_TAG = re.compile(rb"<(?:\w+:)?f[ >]")
_RECALCULATION_FLAG = re.compile(rb'fullCalcOnLoad="(?:1|true)"')


def read_workbook(
    content: bytes, name: str, limit: int
) -> tuple[pd.DataFrame, TableLayout, list[str]]:
    """Return what `read_delimited` does, for the first visible sheet with a table."""
    try:
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions
            rows, notes = _read_first_table(content, name, limit)
    except SrlangError:
        raise
    except Exception as error:  # openpyxl lets the errors of zipfile and XML parsers through
        raise SrlangError(
            f"'{name}' is damaged or is no xlsx workbook. Save it again as xlsx or CSV."
        ) from error
    cells, layout, skipped = read_delimited(_to_csv(rows), name, ",")
    for column in cells:
        typed = {n: rows[n - 1][column] for n in cells.index if column < len(rows[n - 1])}
        floats = pd.Series({n: value for n, value in typed.items() if isinstance(value, float)})
        cells[column] = cells[column].astype(object).mask(cells.index.isin(floats.index), floats)
    if header := layout.header:
        names = [*map(str, rows[header.line - 1]), *header.cells[len(rows[header.line - 1]) :]]
        layout = replace(layout, header=TextRow(header.line, names))
    return cells.infer_objects(), layout, notes + skipped


def _read_first_table(content: bytes, name: str, limit: int) -> tuple[list[list[Any]], list[str]]:
    if sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(content)).infolist()) > limit:
        raise _make_size_error(name)
    sheets = _load_visible_sheets(content, results=True)
    for index, sheet in enumerate(sheets):
        rows = _read_rows(sheet, name)
        # A cover sheet's single year or version is no table.
        if sum(is_numeric_cell(cell) for row in rows[1:] for cell in row) > 1:
            _require_results(content, index, rows, name)
            note = f"Read sheet '{sheet.title}' of '{name}', not the others."
            return rows, [note] * (len(sheets) > 1)
    raise SrlangError(f"No sheet of '{name}' holds a table of numbers.")


def _load_visible_sheets(content: bytes, *, results: bool) -> list[Any]:
    sheets = load_workbook(io.BytesIO(content), read_only=True, data_only=results).worksheets
    for sheet in sheets:
        sheet.reset_dimensions()  # some programs state a wrong extent
    return [sheet for sheet in sheets if sheet.sheet_state == "visible"]


def _read_rows(sheet: Any, name: str) -> list[list[Any]]:
    """Floats stay floats, and all other cells become text on one line."""
    rows, width, filled = [], 0, 0
    for row in sheet.iter_rows(values_only=True):
        cells = [
            "" if cell is None else cell if isinstance(cell, float) else " ".join(str(cell).split())
            for cell in row
        ]
        rows.append(cells if any(cell != "" for cell in cells) else [])
        width, filled = max(width, len(rows[-1])), filled + bool(rows[-1])
        if width * filled > MAX_CELLS:
            raise _make_size_error(name)
    return rows


def _to_csv(rows: list[list[Any]]) -> str:
    """Return `rows` as CSV, fully quoted so that no cell is parsed as a comment."""
    text, width = io.StringIO(), max(map(len, rows))
    masked = ([_FLOAT_PLACEHOLDER if isinstance(c, float) else c for c in row] for row in rows)
    padded = (row and row + [""] * (width - len(row)) for row in masked)
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(padded)
    return text.getvalue()


def _make_size_error(name: str) -> SrlangError:
    return SrlangError(f"'{name}' is too large for a workbook. Save the table as CSV.")


def _require_results(content: bytes, sheet_index: int, rows: list[list[Any]], name: str) -> None:
    """Raise for an uncomputed formula: no result, or 0 in a file marked for recalculation."""
    archive = zipfile.ZipFile(io.BytesIO(content))

    def search_parts(pattern: re.Pattern[bytes], path: str) -> bool:
        return any(pattern.search(archive.read(p)) for p in archive.namelist() if path in p)

    placeholders = ("", "0", 0.0) if search_parts(_RECALCULATION_FLAG, "workbook.xml") else ("",)
    suspects = [n for n, row in enumerate(rows, 1) if any(cell in placeholders for cell in row)]
    if not suspects or not search_parts(_FORMULA_TAG, "worksheets/"):
        return
    sheets = (
        _load_visible_sheets(content, results=results)[sheet_index] for results in (True, False)
    )
    for pair in zip(*(sheet.iter_rows(max_row=suspects[-1]) for sheet in sheets), strict=True):
        for result, cell in zip(*pair, strict=True):
            stored = "" if result.value is None else result.value
            if cell.data_type == "f" and result.data_type == "n" and stored in placeholders:
                raise SrlangError(
                    f"'{name}', cell {cell.coordinate}: the formula has no stored result. "
                    "Open the file in a spreadsheet program, recalculate it and save it again."
                )
