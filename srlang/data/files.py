"""Reading of CSV, TSV and xlsx files into DataFrames.

The index holds each row's line in the file, and `attrs` the file's name and the skipped lines,
so that later messages can give the location.
"""

import bz2
import gzip
import io
import lzma
import os
import zipfile
from pathlib import Path
from typing import IO, Any

import pandas as pd

from srlang.data.delimited import read_delimited
from srlang.data.layout import SEPARATORS, TableLayout
from srlang.data.number_cells import ROW_INDEX, Notation, is_number, is_numeric, read_numbers
from srlang.data.summaries import drop_summary_rows
from srlang.data.workbook import read_workbook
from srlang.errors import SrlangError
from srlang.textfile import decode_text, read_bytes

MAX_BYTES = 512 * 2**20


def _unzip(packed: IO[bytes]) -> IO[bytes]:
    archive = zipfile.ZipFile(packed)
    names = [name for name in archive.namelist() if name[-1] != "/" and "__MACOSX" not in name]
    if len(names) != 1:
        raise zipfile.BadZipFile(f"it holds {len(names)} files, not one")
    return archive.open(names[0])


DECOMPRESSORS: dict[str, Any] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zip": _unzip,
}


def read_table(path: str | os.PathLike[str]) -> pd.DataFrame:
    """Read a CSV, TSV, whitespace-separated or xlsx file, which may be compressed."""
    return parse_table(read_bytes(Path(path), MAX_BYTES), os.fspath(path))


def parse_table(content: bytes, name: str) -> pd.DataFrame:
    """Parse `content`. The suffix of `name` gives the compression; the format is detected."""
    content = _decompress(bytes(content), name)
    if content.startswith(b"PK\x03\x04"):
        cells, layout, notes = read_workbook(content, name, MAX_BYTES)
    elif "\0" in (text := decode_text(content)):
        raise SrlangError(f"'{name}' is neither text nor xlsx. Save it as CSV or xlsx.")
    else:
        cells, layout, notes = read_delimited(text, name, SEPARATORS)
    header = [" ".join(cell.split()) for cell in layout.header.cells] if layout.header else []
    frame = _name_columns(cells, header).rename_axis(ROW_INDEX)
    frame = frame.apply(_convert_column, args=(layout.notation, name))
    unit_cells = zip(header, layout.units.cells if layout.units else [], strict=False)
    units = {column: unit for column, unit in unit_cells if unit.strip("-=:+[]()")}
    frame, summaries = drop_summary_rows(frame, name)
    notes = _describe_layout(layout, name) + notes + summaries
    frame.attrs = {"source": name, "notes": tuple(notes), "units": units}
    return frame


def _decompress(content: bytes, name: str) -> bytes:
    if opener := DECOMPRESSORS.get(Path(name).suffix.lower()):
        try:
            content = opener(io.BytesIO(content)).read(MAX_BYTES + 1)
        except Exception as error:  # each format has errors of its own
            raise SrlangError(f"Cannot unpack '{name}': {error}. Pass the table itself.") from None
    if len(content) > MAX_BYTES:
        raise SrlangError(f"'{name}' is larger than the limit of {MAX_BYTES // 2**20} MiB.")
    return content


def _name_columns(cells: pd.DataFrame, header: list[str]) -> pd.DataFrame:
    """Return the columns of `cells` that have a name or a value, named from `header`."""
    kept = [i for i in range(cells.shape[1]) if any(header[i : i + 1]) or cells[i].count()]
    names = (
        [header[i] or f"Unnamed: {i}" for i in kept] if header else make_default_names(len(kept))
    )
    return cells[kept].set_axis(names, axis="columns")


def make_default_names(count: int) -> list[str]:
    return [f"x{number}" for number in range(1, count + 1)]


def _convert_column(column: pd.Series, notation: Notation, name: str) -> pd.Series:
    """Convert a numeric `column` to floats, keeping stray text; strip a text column's cells."""
    if column.dtype.kind != "O":
        return column
    if is_numeric(column):
        return read_numbers(column, notation, f"'{name}'")
    # pandas reads in chunks, so a column of labels may hold 7 in one part and "7" in another.
    return column.map(lambda cell: str(cell).strip() or None if type(cell) in (str, int) else cell)


def _describe_layout(layout: TableLayout, name: str) -> list[str]:
    notes = []
    if layout.title:
        first, last = layout.title[0].line, layout.title[-1].line
        lines = f"line {first}" if first == last else f"lines {first} to {last}"
        notes.append(f"Skipped {lines} of '{name}', above the table.")
    if layout.units:
        notes.append(f"Skipped line {layout.units.line} of '{name}', which holds units or dashes.")
    if not layout.header:
        notes.append(f"'{name}' has no header, so its columns are named x1, x2 and so on.")
    elif any(map(is_number, layout.header.cells)):
        notes.append(f"Took line {layout.header.line} of '{name}' as the header, numbers and all.")
    return notes
