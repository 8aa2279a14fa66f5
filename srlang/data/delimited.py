"""Parsing of delimited text. The layout is inferred from a sample; pandas reads the rows."""

import io
import re
import warnings
from contextlib import suppress
from dataclasses import replace
from itertools import islice

import pandas as pd

from srlang.data.layout import WHITESPACE, TableLayout, TextRow, find_layout, split_rows
from srlang.data.number_cells import SPREADSHEET_ERROR, is_number, is_text
from srlang.errors import SrlangError

_DECLARED_SEPARATOR = re.compile(r'"?sep=([,;|:~ \t])"?[,; \t]*(?=\n)', re.IGNORECASE)
_HASH_PREFIX = re.compile(rf"[ \t]*(?!{SPREADSHEET_ERROR})#")
_PLAIN_COMMENT = re.compile(r"[ \t]*#+(?: (?!\d)|\t|$)")
_NUMBER_SIGN = re.compile(r"[ \t]*#(?: of |[,;|])")  # in a name such as "# of cycles"
_LABEL = re.compile(rf"(?!{SPREADSHEET_ERROR})#(?! ?\d+$)")  # that may be meant as a comment
_DOT_THOUSANDS = re.compile(rb"\.\d{3}(?!\d)")


def read_delimited(
    text: str, name: str, separators: str
) -> tuple[pd.DataFrame, TableLayout, list[str]]:
    """Return the body's cells (by row number and column index), the layout, and notes."""
    text = text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
    declared = _DECLARED_SEPARATOR.match(text)
    lines = text[declared.end() if declared else 0 :].split("\n")
    separators = declared[1] if declared else separators
    comments = _extract_comments(lines, separators, name) if "#" in text else {}
    layout = _repair_header(find_layout(lines, separators, name), lines, comments, name)
    first, notes = layout.body[0].line, []
    if body_comments := [
        number for number in comments if number > (layout.header or layout.body[0]).line
    ]:
        count = f" and {len(body_comments) - 1:,} more" * (len(body_comments) > 1)
        notes.append(f"Skipped line {body_comments[0]}{count} of '{name}': '#' begins a comment.")
    if hash_rows := [row.line for row in layout.body if _LABEL.match(row.cells[0])]:
        notes.append(
            f"Line {hash_rows[0]} of '{name}' is data, as it has numbers. Comments begin '# '."
        )
    while len(lines) > first and lines[-1].count('"') % 2 == 0:
        row = next(split_rows(lines[-1:], layout.separator, name, len(lines)))
        if row.width and not layout.is_footnote(row):
            break
        notes += [f"Skipped line {row.line} of '{name}', a remark at the end."] * bool(row.width)
        lines.pop()
    return _read_body(lines[first - 1 :], layout, name), layout, notes


def _extract_comments(lines: list[str], separators: str, name: str) -> dict[int, str]:
    """Blank the comments in `lines` and return them by number. A row labelled #1 is data."""
    marked = {number: line for number, line in enumerate(lines, 1) if _HASH_PREFIX.match(line)}
    for number in [number for number, line in marked.items() if _PLAIN_COMMENT.match(line)]:
        lines[number - 1] = ""
    layout, comments = find_layout(lines, separators, name), {}
    for number, line in marked.items():
        if number < layout.body[0].line:
            is_row = bool(_NUMBER_SIGN.match(line))
        else:  # before a number, '#' comments the row out
            row = next(split_rows([lines[number - 1]], layout.separator, name, number))
            is_row = 0 not in layout.numeric and layout.has_numbers(row)
        lines[number - 1] = line if is_row else ""
        if not is_row:
            comments[number] = line.lstrip("# \t")
    return comments


def _repair_header(
    layout: TableLayout, lines: list[str], comments: dict[int, str], name: str
) -> TableLayout:
    """Detect NumPy, R and space-aligned headers. Raise if the header does not fit the rows."""
    header, first, width = layout.header, layout.body[0], layout.modal_width
    spaced = re.split(r"\s\s+|\t", lines[(header or first).line - 1].strip())
    if header is None:
        for number in islice((number for number in reversed(comments) if number < first.line), 2):
            row = next(split_rows([comments[number]], layout.separator, name, number))
            if row.width == first.width and not any(map(is_number, row.cells)):
                return replace(layout, header=row)
    elif header.line == first.line:
        raise SrlangError(f"'{name}' has a header but no rows of data.")
    elif layout.separator == WHITESPACE and header.width > width == len(spaced):
        return replace(layout, header=TextRow(header.line, spaced))
    elif header.width > (max_width := max(len(row.cells) for row in layout.body)):
        raise SrlangError(
            f"'{name}', line {header.line} has {header.width:,} names, but the rows below have "
            f"{max_width:,} cells. Put quotes around names that hold the separator, "
            "or begin the row with # if it is a title."
        )
    elif layout.separator == WHITESPACE and header.width + 1 == width:
        labels = enumerate((row.cells[0] for row in layout.body), 1)
        if all(label == str(count) or is_text(label) for count, label in labels):
            return replace(layout, header=TextRow(header.line, ["", *header.cells]))
    return layout


def _read_body(lines: list[str], layout: TableLayout, name: str) -> pd.DataFrame:
    """Parse `lines`. Extra cells must be empty, and only trailing text cells may be missing."""
    first, separator = layout.body[0].line, layout.separator
    width = max_width = len(layout.header.cells) if layout.header else layout.modal_width
    needed = min(max(layout.numeric, default=width) + 1, width)
    body = "\n".join([*lines, ""]).replace("−", "-").encode()
    with suppress(
        ValueError, pd.errors.ParserWarning
    ):  # fast path: rows are checked only on failure
        if (table := _parse_csv(body, layout, width))[needed - 1].count() == len(lines):
            return table.set_axis(range(first, first + len(lines)))
    numbers, blank = [], []
    for number, cells in split_rows(lines, separator, name, first):
        numbers.append(number)
        if not any(cells):
            blank.append(number)
        elif len(cells) != width and (len(cells) < needed or any(cells[width:])):
            raise _make_ragged_error(TextRow(number, cells), layout, width, name)
        max_width = max(max_width, len(cells))
    if len(numbers) < len(lines):  # two stray quotes make one cell of the rows between them
        for number, following in zip(numbers, [*numbers[1:], first + len(lines)], strict=True):
            spanned = lines[number - first : following - first]
            if spanned[1:] and all(line.count(separator) == width - 1 for line in spanned):
                raise _make_quote_error(name, number)
    try:
        return _parse_csv(body, layout, max_width).iloc[:, :width].set_axis(numbers).drop(blank)
    except ValueError, pd.errors.ParserWarning:
        unclosed = next((i for i, line in enumerate(lines) if line.count('"') % 2), 0)
        raise _make_quote_error(name, first + unclosed) from None


def _parse_csv(body: bytes, layout: TableLayout, width: int) -> pd.DataFrame:
    marks, separator = layout.notation.marks, layout.separator
    points_may_group = "," in marks or (not marks and separator != ",")  # pandas cannot tell
    with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
        warnings.simplefilter("error", pd.errors.ParserWarning)  # it would drop cells
        return pd.read_csv(
            io.BytesIO(body),
            sep=r"\s+" if separator == WHITESPACE else separator,
            names=range(width),
            index_col=False,
            skipinitialspace=True,
            skip_blank_lines=False,
            keep_default_na=False,
            na_values=[""],
            decimal="," if "," in marks and separator != "," else ".",
            dtype=object if points_may_group and _DOT_THOUSANDS.search(body) else None,
        )


def _make_ragged_error(row: TextRow, layout: TableLayout, width: int, name: str) -> SrlangError:
    if "\n" in row.cells[-1]:
        return _make_quote_error(name, row.line)
    reference = f"the header in line {layout.header.line} has" if layout.header else "others have"
    fix = "Complete the row or delete it."
    if row.width > width:
        fix = "Put quotes around cells that hold the separator, and give every column a name."
    cells = "1 cell" if len(row.cells) == 1 else f"{len(row.cells):,} cells"
    return SrlangError(f"'{name}', line {row.line} has {cells}, but {reference} {width:,}. {fix}")


def _make_quote_error(name: str, line: int) -> SrlangError:
    return SrlangError(
        f"'{name}', line {line}: a quotation mark is not closed. Close or remove it."
    )
