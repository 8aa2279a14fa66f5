"""Menus that write a line of the constraints."""

from collections.abc import Callable, Mapping
from itertools import count
from string import Formatter
from typing import NamedTuple

import ipywidgets as widgets

from srlang.data import Data
from srlang.expr.printing import format_number, quote_name
from srlang.language.statements import Range
from srlang.language.system_claims import REALS, SystemVariables
from srlang.ui.notebook.controls import (
    Menu,
    add_classes,
    make_button,
    make_label,
    make_row,
    make_text_box,
    on_change,
    on_enter,
    set_visible,
)


class MenuField(NamedTuple):
    """A text field of a menu entry. If it is left empty, its example is used."""

    caption: str
    example: str


class MenuEntry(NamedTuple):
    """`template` has {f} for the model, {x} and {y} for inputs, and {0} and {1} for the blanks.

    {inputs} is both inputs, or {x} alone if there is no other.

    `along` leads to a range of {x}, and is empty for a statement that takes none.
    """

    template: str
    blanks: tuple[MenuField, ...] = ()
    along: str = ""

    @property
    def fields(self) -> set[str]:
        text = "".join([self.template, self.along, *(blank.example for blank in self.blanks)])
        return {name for _, name, _, _ in Formatter().parse(text) if name}


_ON, _WHERE = "on", "where {x} in"
_BETWEEN = MenuField("between", "-inf"), MenuField("and", "inf")
_NEW_NAMES = "a", "g", "g0", "k", "u"  # which the examples declare
ENTRIES = {
    "increasing in": MenuEntry("monotone_inc({x})", along=_ON),
    "decreasing in": MenuEntry("monotone_dec({x})", along=_ON),
    "convex in": MenuEntry("convex({x})", along=_ON),
    "concave in": MenuEntry("concave({x})", along=_ON),
    "positive along": MenuEntry("positive {f}", along=_WHERE),
    "negative along": MenuEntry("negative {f}", along=_WHERE),
    "bounded along": MenuEntry("bounds {f} in [{0}, {1}]", _BETWEEN, _WHERE),
    "bounded slope in": MenuEntry("bounds d({f}, {x}) in [{0}, {1}]", _BETWEEN, _ON),
    "passes through": MenuEntry(
        "{f} = {0} where {x} = {1}", (MenuField("value", "0"), MenuField("at", "0"))
    ),
    "has a limit in": MenuEntry(
        "limit {f} -> {0} as {x} -> {1}", (MenuField("value", "0"), MenuField("at", "inf"))
    ),
    "compares so": MenuEntry("{0}", (MenuField("such as", "{f} <= {x}"),)),
    "symmetric in": MenuEntry("symmetric({x}, {y})"),
    "even in": MenuEntry("even({x})"),
    "odd in": MenuEntry("odd({x})"),
    "periodic in": MenuEntry("periodic({x}, {0})", (MenuField("period", "2*pi"),)),
    "homogeneous in": MenuEntry("homogeneous({inputs}) degree {0}", (MenuField("degree", "1"),)),
    "must use": MenuEntry("uses {x}"),
    "must not contain": MenuEntry("forbid {0}", (MenuField("this", "sin within sin"),)),
    "has the form": MenuEntry("form {0}", (MenuField("{g} is searched for", "{a}*exp({g}({x}))"),)),
    "a derived input": MenuEntry(
        "let {0} = {1}", (MenuField("name", "{u}"), MenuField("=", "1/{x}"))
    ),
    "a function": MenuEntry(
        "define {0} = {1}", (MenuField("name", "sat(u, k)"), MenuField("=", "u/(k + u)"))
    ),
    "a known constant": MenuEntry(
        "constant {0} = {1}", (MenuField("name", "{g0}"), MenuField("=", "9.81"))
    ),
    "a fitted constant": MenuEntry(
        "constant {0}: {1}", (MenuField("name", "{k}"), MenuField("units", "1/s"))
    ),
    "an operator's cost": MenuEntry(
        "cost {0} {1}", (MenuField("operator", "sin"), MenuField("costs", "5"))
    ),
}


_GLOBAL_KEYWORDS = "let", "define", "constant", "cost", "forbid"  # they apply to all equations
_POINT = (MenuField("at", "{origin}"),)
_WHOLE_SYSTEM_ENTRIES = {
    "never negative": MenuEntry("nonnegative {0}", (MenuField("states", "{states}"),)),
    "conserves": MenuEntry("conserved {0}", (MenuField("quantity", "{total}"),)),
    "never increases": MenuEntry("nonincreasing {0}", (MenuField("quantity", "{squares}"),)),
    "has an equilibrium": MenuEntry("equilibrium {0}", _POINT),
    "has a stable equilibrium": MenuEntry("stable equilibrium {0}", _POINT),
}
SYSTEM_ENTRIES = _WHOLE_SYSTEM_ENTRIES | {
    title: entry
    if "f" in entry.fields or entry.template.startswith(_GLOBAL_KEYWORDS)
    else entry._replace(template=entry.template + " for {f}")
    for title, entry in ENTRIES.items()
}
SYSTEM_ENTRIES["has the form"] = MenuEntry(
    "form {f} = {0}", (MenuField("{g} is searched for", "{x}*{g}({x})"),)
)


class ConstraintMenu(widgets.VBox):
    def __init__(self, write: Callable[[str], object]) -> None:
        self._write = write
        self._ranges: Mapping[str, Range] = {}
        self._target = ""
        self._system: SystemVariables | None = None
        self._entries = ENTRIES
        self.equation = Menu(self._update)
        self.shape = on_change(widgets.Dropdown(options=list(ENTRIES)), self._on_entry_change)
        self.variable, self.other = Menu(self._on_variable_change), Menu(self._update)
        self.low, self.high = (make_text_box("", "Blank: as far as the data go") for _ in range(2))
        self.blanks = [on_enter(make_text_box(""), self._add_line) for _ in range(2)]
        self._captions = [make_label("") for _ in self.blanks]
        self.soft = add_classes(widgets.Checkbox(description="soft", indent=False), "word")
        self.soft.tooltip, self.soft.layout.width = "Preferred, not required", "auto"
        self.add = make_button("Add", self._add_line, "Write this line", icon="plus")
        self._range = [make_label("from"), self.low, make_label("to"), self.high, self.soft]
        self._blank_row, self._last_row = make_row(), make_row()
        menus = (
            add_classes(menu, "fill")
            for menu in (self.equation, self.shape, self.variable, self.other)
        )
        super().__init__([make_row(*menus), self._blank_row, self._last_row])
        self._update()

    @property
    def _entry(self) -> MenuEntry:
        return self._entries[self.shape.value]

    def set_data(self, data: Data | None) -> None:
        """Offer the statements about one formula."""
        self._target, self._system = data.target if data else "", None
        self._set_variables(ENTRIES, data.ranges if data else {})

    def set_system(self, variables: SystemVariables, ranges: Mapping[str, Range]) -> None:
        """Offer the statements about a system. `ranges` has those of its measured variables."""
        self._target, self._system = variables.time or "", variables
        names = [quote_name(state) + "'" * variables.order for state in variables.states]
        self.equation.set_choices(zip(names, names, strict=True), self.equation.choice)
        self._set_variables(SYSTEM_ENTRIES, {x: ranges.get(x, REALS) for x in variables.names})

    def _set_variables(self, entries: dict[str, MenuEntry], ranges: Mapping[str, Range]) -> None:
        self._ranges, before = ranges, self.variable.choice
        self.variable.set_choices([(name, name) for name in ranges], before)
        if entries is not self._entries:
            self._entries = entries
            self.shape.options = list(entries)  # which selects the first
        (self._update if self.variable.choice == before else self._on_variable_change)()

    def _on_variable_change(self) -> None:
        self.low.value = self.high.value = ""
        self._update()

    def _on_entry_change(self) -> None:
        for box in self.blanks:
            box.value = ""
        self._update()

    def _get_names(self) -> dict[str, str]:
        """Return the text for each named field of a template."""
        columns = {*self._ranges, self._target}
        names = {
            stem: next(name for n in count() if (name := stem + "_" * n) not in columns)
            for stem in _NEW_NAMES
        }
        inputs = [quote_name(menu.choice) for menu in (self.variable, self.other) if menu.choice]
        x, y, *_ = *inputs, "x", "y"
        model = quote_name(self._target) if "f" in self._ranges else "f"
        names |= {"f": model, "x": x, "y": y, "inputs": ", ".join(inputs)}
        if self._system:
            states = [*map(quote_name, self._system.phase_variables)]
            names |= {
                "f": self.equation.choice,
                "states": ", ".join(states),
                "total": " + ".join(states),
                "squares": " + ".join(f"{state}^2" for state in states),
                "origin": ", ".join(f"{state} = 0" for state in states),
            }
        return names

    def _update(self) -> None:
        entry, name = self._entry, self.variable.choice
        others = [(other, other) for other in self._ranges if other != name]
        self.other.set_choices(others, self.other.choice)
        set_visible(self.equation, self._system and "f" in entry.fields)
        set_visible(self.variable, entry.fields & {"x", "inputs"})
        set_visible(self.other, others and entry.fields & {"y", "inputs"})
        blanks, names = [], self._get_names()
        for blank, caption, box in zip(entry.blanks, self._captions, self.blanks, strict=False):
            caption.value = blank.caption.format(**names)
            box.placeholder = blank.example.format(**names)
            blanks += [caption, box]
        self._blank_row.children = blanks if entry.along else []
        self._last_row.children = [*(self._range if entry.along else blanks), self.add]
        lacks_input = "y" in entry.fields and not others
        self.add.disabled = name is None or lacks_input
        self.add.tooltip = "This needs two inputs" if lacks_input else "Write this line"
        if name is not None:
            ends = self._ranges[name]
            self.low.placeholder, self.high.placeholder = (format_number(end, 4) for end in ends)

    def _add_line(self) -> None:
        if self.add.disabled:
            return
        entry, low, high = self._entry, self.low.value.strip(), self.high.value.strip()
        names = self._get_names()
        typed = (box.value.strip() or box.placeholder for box in self.blanks)
        line = entry.template.format(*typed, **names)
        if entry.along and (low or high):
            data_min, data_max = map(format_number, self._ranges[self.variable.choice])
            line += f" {entry.along.format(**names)} [{low or data_min}, {high or data_max}]"
        self._write("soft " * bool(entry.along and self.soft.value) + line)
