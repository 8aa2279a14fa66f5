"""Detection of a table's layout in a file: separator, header and units row."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, groupby, islice
from typing import NamedTuple

from srlang.data.number_cells import NUMBER, QUANTITY, Notation, infer_notation, is_number, is_text
from srlang.errors import SrlangError

WHITESPACE = " "  # as a separator: any run of spaces and tabs
SEPARATORS = "\t;|," + WHITESPACE
_SAMPLE_ROWS = 1000  # the header must be among these
_SAMPLE_CHARACTERS = 200_000

_WORD = re.compile(r'"([^"]*)"|([^ \t]+)')
_ONE_UNIT = (
    r"(?:[kMGcdmµμunph]?(?:[msgKAVWJNLlMT]|Pa|Hz|mol|eV|bar|cal|Da|Ω)|min|h|sec|days?|yr|deg|degC"
    r"|rad|rpm|pp[mb]|psi|atm|[Tt]orr|mmHg|cP|cSt|C|Å)(?:-[1-9]|[23]|⁻[¹²³])?"
)
_UNIT = re.compile(
    r"[-=:+]*|[\[(].*[\])]|(?![-<>]?[\d.,]+ ?[%°]).*[/%°^²³].*"
    rf"|{_ONE_UNIT}(?:[*·⋅. ]+{_ONE_UNIT}){{0,7}}|units?"
)


class TextRow(NamedTuple):
    line: int  # counted from 1, as an editor or a spreadsheet shows it
    cells: list[str]

    @property
    def width(self) -> int:
        """The number of cells up to the last filled one."""
        return max((i + 1 for i, cell in enumerate(self.cells) if cell), default=0)


@dataclass(frozen=True)
class TableLayout:
    separator: str
    header: TextRow | None
    units: TextRow | None
    title: list[TextRow]
    body: list[TextRow]  # as much of it as was sampled
    numeric: list[int]  # the columns that hold mostly numbers

    @cached_property
    def notation(self) -> Notation:
        return infer_notation((cell for row in self.body for cell in row.cells), self.separator)

    @property
    def modal_width(self) -> int:
        """The most frequent number of cells in a row, empty ones included."""
        return Counter(len(row.cells) for row in self.body).most_common(1)[0][0]

    def has_numbers(self, row: TextRow) -> bool:
        return any(is_number(row.cells[i]) for i in self.numeric if i < len(row.cells))

    def is_footnote(self, row: TextRow) -> bool:
        label = next(filter(None, row.cells))
        is_text_row = bool(self.numeric) and is_text(label) and not NUMBER.match(label)
        return is_text_row and not self.has_numbers(row) and row.width != self.body[0].width


def split_rows(
    lines: Iterable[str], separator: str, name: str, first: int = 1
) -> Iterator[TextRow]:
    """Yield a row per record, including blank ones. A quoted cell may span lines."""
    if separator == WHITESPACE:
        for number, line in enumerate(lines, first):
            yield TextRow(number, [quoted or bare for quoted, bare in _WORD.findall(line)])
        return
    reader = csv.reader((f"{line}\n" for line in lines), delimiter=separator, skipinitialspace=True)
    number = first
    try:
        for cells in reader:
            yield TextRow(number, list(map(str.strip, cells)))
            number = first + reader.line_num
    except csv.Error:
        raise SrlangError(
            f"'{name}', line {number}: a cell is longer than {csv.field_size_limit():,} "
            "characters. Check that the file is a table and that each quotation mark is closed."
        ) from None


def find_layout(lines: Sequence[str], separators: str, name: str) -> TableLayout:
    """Return the layout for the one of `separators` that best yields numbers and a header."""
    filled = list(islice((i for i, line in enumerate(lines) if line.strip()), _SAMPLE_ROWS))
    sizes = accumulate(len(lines[i]) for i in filled)
    count = max(sum(size < _SAMPLE_CHARACTERS for size in sizes), 10)
    sample, layouts = lines[: max(filled[:count], default=0) + 1], []
    for separator in separators:
        with suppress(SrlangError):  # a wide row is one huge cell to the wrong separator
            if rows := [row for row in split_rows(sample, separator, name) if any(row.cells)]:
                layouts.append(_infer_layout(rows, separator))
    if not layouts:
        raise SrlangError(f"'{name}' is empty. It needs a header and rows of numbers.")
    return max(layouts, key=_score_layout)


def _score_layout(layout: TableLayout) -> tuple[bool, bool, bool, int]:
    """Return the sort key (has numbers, header fits, unambiguous separator, digit count)."""
    separator, header, first = layout.separator, layout.header, layout.body[0]
    if separator != WHITESPACE and layout.modal_width < 2:
        return False, False, False, 0
    numbers = (cell for row in layout.body for cell in row.cells if is_number(cell))
    digits = sum(map(str.isdigit, "".join(numbers)))
    header_fits = header is not None and first.width <= len(header.cells) <= len(first.cells) + 1
    if header is not None and separator == WHITESPACE:
        header_fits = header.width == first.width and not re.search("[,;]", "".join(header.cells))
    if separator.isspace():  # tabs that align columns come in uneven numbers
        header_fits = header_fits and len({len(row.cells) for row in layout.body}) == 1
    # Text holds spaces and numbers hold commas, so any other mark is stronger evidence.
    return bool(layout.numeric), header_fits, separator not in ", " and digits > 0, digits


def _infer_layout(rows: list[TextRow], separator: str) -> TableLayout:
    """Infer the layout. The header is the row above the data that names most numeric columns."""
    numeric = _find_numeric_columns(rows)
    if not numeric:
        return TableLayout(separator, rows[0], None, [], rows[1:] or rows, numeric)

    def count(row: TextRow, kind: Callable[[str], object]) -> int:
        return sum(bool(kind(row.cells[i])) for i in numeric if i < len(row.cells))

    def is_data(row: TextRow) -> bool:
        mostly_filled = 2 * count(row, bool) > len(numeric)
        return mostly_filled and count(row, is_number) > 0 and not count(row, is_text)

    start = next((i for i, row in enumerate(rows) if is_data(row)), len(rows) - 1)
    names = {
        i: count(row, is_text)
        for i, row in enumerate(rows[:start])
        if row.width >= rows[start].width or sum(map(bool, row.cells)) > 1  # else it is a title
    }
    if not any(names.values()):
        # A row with missing numbers is an error to report, not a title to skip.
        i = next(i for i, row in enumerate(rows) if i == start or not _is_text_row(row))
        header = rows[i] if _is_index_header(rows[i], rows[i + 1 :]) else None
        return TableLayout(separator, header, None, rows[:i], rows[i + bool(header) :], numeric)
    i = max(reversed(names), key=lambda i: (names[i], -count(rows[i], QUANTITY.fullmatch)))
    i -= bool(names.get(i - 1)) and _is_units_row(rows[i], rows[i - 1])
    units = rows[i + 1] if i + 1 < start and _is_units_row(rows[i + 1], rows[i]) else None
    return TableLayout(separator, rows[i], units, rows[:i], rows[i + 1 + bool(units) :], numeric)


def _find_numeric_columns(rows: list[TextRow]) -> list[int]:
    """Return the mostly numeric columns of the last run of data rows, ignoring any preamble."""
    runs = groupby(rows[len(rows) // 2 :], _is_text_row)
    last_run = next(reversed([list(run) for is_text_row, run in runs if not is_text_row]), [])
    cells = [(i, cell) for row in last_run for i, cell in enumerate(row.cells)]
    numbers = Counter(i for i, cell in cells if is_number(cell))
    texts = Counter(i for i, cell in cells if is_text(cell) and cell[0] != "#")  # maybe a comment
    return sorted(i for i in numbers if numbers[i] >= texts[i])


def _is_text_row(row: TextRow) -> bool:
    return not any(map(is_number, row.cells)) and any(map(is_text, row.cells))


def _is_units_row(row: TextRow, header: TextRow) -> bool:
    below = row.line == header.line + 1 and len(row.cells) == len(header.cells)
    units = below and row.width <= header.width and all(map(_UNIT.fullmatch, row.cells))
    return units or not "".join(row.cells).strip("-=:+")


def _is_index_header(row: TextRow, below: list[TextRow]) -> bool:
    """Return whether `row` is the header 0,1,2,... that pandas writes for an array."""
    indexed = not row.cells[0]
    labels = row.cells[indexed:]
    if not below or labels != [str(i) for i in range(len(labels))]:
        return False
    has_integers = any(cell.lstrip("-").isdigit() for other in below for cell in other.cells)
    return below[0].cells[0] != "" if indexed else len(labels) > 2 and not has_integers
