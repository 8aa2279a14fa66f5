"""A box for each column's unit. Units act only once they are written as a `units` line."""

from collections.abc import Mapping
from typing import Any

import ipywidgets as widgets

from srlang.errors import SrlangError
from srlang.expr.printing import quote_name
from srlang.language.names import read_name
from srlang.language.syntax import Document, parse
from srlang.language.unit_parsing import parse_units
from srlang.ui.notebook.controls import (
    Message,
    make_button,
    make_field,
    make_label,
    make_row,
    make_text_box,
    on_change,
)
from srlang.ui.notebook.editor import Editor

_HELP = (
    "No column is converted, and an input with a blank is a pure number. So is every fitted "
    "number, unless you add it as 'a fitted constant' from the menu."
)


class UnitsForm(widgets.VBox):
    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self._origin: object = None
        self._stated: Mapping[str, str] = {}
        self._fields: dict[str, Any] = {}
        self.boxes: dict[str, Any] = {}
        self._names: list[str] = []
        self._list, self.message = widgets.VBox(), Message()
        self._list.add_class("sr-table")
        self.write = make_button("Add to the constraints", self._write_units, icon="plus")
        super().__init__(
            [self._list, make_label(_HELP, "hint"), make_row(self.write), self.message]
        )

    def set_columns(self, names: list[str], origin: object, stated: Mapping[str, str]) -> None:
        """Show a box per column, initialised with the units that the table states."""
        if origin is not self._origin or stated != self._stated:
            self._origin, self._stated, self._fields, self.boxes = origin, stated, {}, {}
        self._names = names
        for name in self._names:
            if name not in self.boxes:
                box = self.boxes[name] = make_text_box("such as kg*m/s^2")
                box.value = stated.get(name, "")
                self._fields[name] = make_field(name, on_change(box, self.message.clear))
        self._list.children = [self._fields[name] for name in self._names]
        self.write.disabled = not names

    def _write_units(self) -> None:
        units = {name: self.boxes[name].value.strip() for name in self._names}
        with self.message.catch_errors():
            if not any(units.values()):
                raise SrlangError("Type the unit of at least one column.")
            for name, unit in units.items():
                if unit and unit == self._stated.get(name):
                    parse_units(unit, from_header=True)
            given = {name: unit for name, unit in units.items() if unit}
            self._editor.area.value = merge_units(Document(self._editor.passages[0]), given)


def merge_units(document: Document, units: Mapping[str, str]) -> str:
    """Return the constraints with `units` and their other units in the first `units` statement."""
    statements = [each for each in parse(document, "constraints") if each.tree.data == "units"]
    tokens = [token for statement in statements for token in statement.tree.children]
    names = [read_name(document, token) for token in tokens[::2]]
    merged = dict(zip(names, (unit.strip() for unit in tokens[1::2]), strict=True)) | dict(units)
    line = "units " + ", ".join(f"{quote_name(name)}: {unit}" for name, unit in merged.items())
    text = document.text
    if not statements:
        return f"{text.rstrip()}\n{line}\n".lstrip("\n")
    for statement in reversed(statements[1:]):
        text = text[: statement.start] + text[statement.end :].removeprefix("\n")
    return text[: statements[0].start] + line + text[statements[0].end :]
