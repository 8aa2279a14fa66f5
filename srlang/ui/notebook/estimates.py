"""Tables of estimates, and the controls that estimate a derived quantity."""

import math
from typing import Any

import ipywidgets as widgets
import pandas as pd

from srlang.errors import SrlangError
from srlang.expr.printing import format_number
from srlang.models.model import Model
from srlang.ui.display import DIGITS, escape_text, render_table
from srlang.ui.notebook.controls import (
    Menu,
    Message,
    make_button,
    make_label,
    make_row,
    make_text_box,
    on_change,
    on_enter,
    set_visible,
)
from srlang.ui.notebook.typed_values import parse_assignments, parse_constant

_MAX_ROWS = 60
_QUANTITY, _INVERSE, _INTEGRAL = "a formula in the parameters", "an inverse", "an area"
_PLACEHOLDERS = {
    _QUANTITY: "such as log(2)/k",
    _INVERSE: "the target's value, such as 0.5",
    _INTEGRAL: "from, to, such as 0, inf",
}


def render_estimates(table: pd.DataFrame) -> str:
    """Return HTML for a table that is laid out like `Model.parameter_table`."""
    header, rows = ["", "value", "standard error", "95% interval"], []
    header += ["spread over views", "95% interval"] * ("spread" in table)
    for name, row in zip(table.index, table.head(_MAX_ROWS).itertuples(), strict=False):
        cells = [
            escape_text(", ".join(map(str, name)) if isinstance(name, tuple) else name),
            _format_estimate(row.value, row.high - row.low, DIGITS + 2),
            format_number(row.standard_error, 2),
            _format_interval(row.low, row.high),
        ]
        if "spread" in table:
            cells += [
                format_number(row.spread, 3),
                _format_interval(row.spread_low, row.spread_high),
            ]
        rows.append([*cells, escape_text(getattr(row, "note", ""))])
    omitted = f"<div>These are the first {_MAX_ROWS} of {len(table):,} rows.</div>"
    return render_table([*header, ""], rows, len(header)) + omitted * (len(table) > _MAX_ROWS)


def _format_interval(low: float, high: float) -> str:
    return " to ".join(_format_estimate(end, high - low, DIGITS) for end in (low, high))


def _format_estimate(value: float, width: float, min_digits: int) -> str:
    """Format value with at least min_digits, and enough to resolve two digits of width."""
    if not (0 < width < math.inf and 0 < abs(value) < math.inf):
        return format_number(value, min_digits)
    digits = math.floor(math.log10(abs(value))) - math.floor(math.log10(width)) + 2
    return format_number(value, min(max(digits, min_digits), 15))


class QuantityForm(widgets.VBox):
    """Estimates of quantities that follow from a model. They are listed until it changes."""

    def __init__(self) -> None:
        self._model: Model | None = None
        self._rows: dict[str, Any] = {}
        self.table, self.message = widgets.HTML(), Message()
        self.kind = widgets.Dropdown(options=list(_PLACEHOLDERS), layout={"width": "auto"})
        self.text = on_enter(make_text_box(""), self.estimate)
        self.variable = Menu(self.message.dismiss_error)
        self.point = on_enter(make_text_box("the other inputs, such as z = 1.5"), self.estimate)
        self._curve_row = make_row(make_label("along"), self.variable, make_label("at"), self.point)
        on_change(self.kind, self._update_controls)
        for box in self.text, self.point:
            on_change(box, self.message.dismiss_error)
        row = make_row(make_button("Estimate", self.estimate), self.kind, self.text)
        super().__init__([row, self._curve_row, self.message, self.table])
        self._update_controls()

    def set_model(self, model: Model) -> None:
        self._model, self._rows, self.table.value = model, {}, ""
        names = model.form.get_names() or model.features[:1]
        self.variable.set_choices(((name, name) for name in names), self.variable.choice)
        self._update_controls()

    def _update_controls(self) -> None:
        self.message.clear()
        self.text.placeholder = _PLACEHOLDERS[self.kind.value]
        set_visible(self._curve_row, self.kind.value != _QUANTITY and self.variable.options[1:])

    def estimate(self) -> None:
        if (model := self._model) is None:
            return
        with self.message.catch_errors("Estimating…"):
            label, found = self._compute_estimate(model, self.text.value.strip())
            if isinstance(found, dict):
                self._rows |= {f"{view}, {label}": each for view, each in found.items()}
            else:
                self._rows[label] = found
            self.table.value = render_estimates(pd.DataFrame([*self._rows.values()], [*self._rows]))

    def _compute_estimate(self, model: Model, text: str) -> tuple[str, Any]:
        """Return the quantity's label, and its estimate or those of each view."""
        kind, variable = self.kind.value, self.variable.choice
        parts = text.split(",") if text else []
        if not parts or (kind != _QUANTITY and len(parts) != 1 + (kind == _INTEGRAL)):
            raise SrlangError(f"Type {kind}: {_PLACEHOLDERS[kind]}.")
        if kind == _QUANTITY:
            return text, model.estimate_quantity(text)
        typed = self.point.value.strip() if self.variable.options[1:] else ""
        point = {name: parse_constant(value) for name, value in parse_assignments(typed).items()}
        suffix, numbers = typed and f", at {typed}", [*map(parse_constant, parts)]
        if kind == _INVERSE:
            label = f"{variable} where {model.target} = {text}{suffix}"
            return label, model.predict_inverse(numbers[0], variable, point)
        label = f"area from {variable} = {numbers[0]:g} to {numbers[1]:g}{suffix}"
        return label, model.estimate_integral(variable, numbers[0], numbers[1], point)
