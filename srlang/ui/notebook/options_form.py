"""A control for each option, generated from its specification."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import ipywidgets as widgets
from traitlets import Unicode

from srlang.dynamics.ode_search import DEFAULT_OPERATORS
from srlang.errors import SrlangError
from srlang.expr.operators import OPERATORS
from srlang.problem.options import (
    DEFAULT_EVALUATIONS,
    ODE_UNSUPPORTED_OPTIONS,
    SPECS,
    Options,
    OptionSpec,
    OptionType,
    validate_option,
)
from srlang.ui.notebook.controls import (
    Action,
    Message,
    ToggleGroup,
    add_classes,
    make_accordion,
    make_field,
    make_text_box,
    on_change,
    parse_number,
    set_visible,
)
from srlang.ui.notebook.description import get_label

_MAIN_OPTIONS = ("method", "loss", "max_size", "evaluations", "seconds", "operators")
_EXCLUDED_KINDS = (OptionType.SOURCE, OptionType.COLUMN, OptionType.COLUMNS)
_HIDDEN_OPTIONS = ("progress", "client")
_PLACEHOLDERS = {
    "evaluations": f"about {DEFAULT_EVALUATIONS:,}, or until solved",
    "seconds": "no limit",
    "max_params": "no limit",
    "max_size": "by the size of the data",
    "validation": "a share, or a column",
    "workers": "all cores",
    "start": "a*x + b (one a line)",
}


class LossControl(widgets.HBox):
    """A menu of the named losses, and a box for one that is a formula."""

    _CUSTOM = "a formula"
    value = Unicode(SPECS["loss"].default)

    def __init__(self) -> None:
        self.menu = add_classes(
            widgets.Dropdown(options=[*SPECS["loss"].choices, self._CUSTOM]), "fill"
        )
        self.formula = make_text_box("", "A formula in f, the prediction, and the columns")
        self.formula.value, self.formula.continuous_update = "abs(f - y)", False
        super().__init__([self.menu, self.formula])
        self._show_value()
        on_change(self, self._show_value)
        for control in self.children:
            on_change(control, self._read_value)

    def _show_value(self) -> None:
        is_custom, self._updating = self.value not in SPECS["loss"].choices, True
        self.menu.value = self._CUSTOM if is_custom else self.value
        self.formula.value = self.value if is_custom else self.formula.value
        self._updating = False
        set_visible(self.formula, is_custom)

    def _read_value(self) -> None:
        if not self._updating:
            self.value = self.formula.value if self.menu.value == self._CUSTOM else self.menu.value


class OptionsForm(widgets.VBox):
    def __init__(self, on_edit: Action, *extra_fields: Any) -> None:
        """`extra_fields` belong to another form, and are shown first under More options."""
        self._on_edit, self._updating = on_edit, False
        self._given = {name: SPECS[name].default for name in ("operators", *_HIDDEN_OPTIONS)}
        self.is_valid = True
        self._functions: list[str] = []
        self.controls = {
            name: self._make_control(spec)
            for name, spec in SPECS.items()
            if spec.kind not in _EXCLUDED_KINDS and name not in _HIDDEN_OPTIONS
        }
        self.message = Message()
        fields = {
            name: make_field(get_label(name), control, SPECS[name].help)
            for name, control in self.controls.items()
        }
        self._regression_fields = [fields[n] for n in ODE_UNSUPPORTED_OPTIONS if n in fields]
        self._is_system = False
        main = [fields.pop(name) for name in _MAIN_OPTIONS]
        more = make_accordion("More options", widgets.VBox([*extra_fields, *fields.values()]))
        super().__init__([*main, self.message, more])

    def _make_control(self, spec: OptionSpec) -> Any:
        if spec.kind is OptionType.OPERATORS:
            return add_classes(ToggleGroup(self._on_control_change), "whole")
        if spec.name == "loss":
            control = LossControl()
        elif spec.kind is OptionType.CHOICE:
            control = widgets.Dropdown(options=spec.choices)
        elif spec.kind is OptionType.FLAG:
            control = widgets.Checkbox(indent=False)
        else:
            box = widgets.Textarea if spec.kind is OptionType.FORMULAS else widgets.Text
            default = "none" if spec.default is None else str(spec.default)
            control = box(placeholder=_PLACEHOLDERS.get(spec.name, default))
        return on_change(control, self._on_control_change)

    def set_settings(self, settings: Mapping[str, Any]) -> None:
        self._updating, self._given = True, {name: settings[name] for name in self._given}
        for name, control in self.controls.items():
            value = settings[name]
            if isinstance(control, ToggleGroup):
                self._fill_operators(value)
            elif SPECS[name].kind in (OptionType.CHOICE, OptionType.FLAG):
                control.value = value
            elif isinstance(value, tuple):
                control.value = "\n".join(value)
            else:
                is_blank = value is None or (name == "validation" and not value)
                control.value = "" if is_blank else str(value).removesuffix(".0")
        self._updating = False
        self._on_control_change()

    def set_kind(self, is_system: bool) -> None:
        """Hide the options that do not apply to a system, and switch the default operators."""
        if is_system != self._is_system:
            old, new = (get_default_operators(kind) for kind in (self._is_system, is_system))
            self._is_system = is_system
            for field in self._regression_fields:
                set_visible(field, not is_system)
            if self.get_settings()["operators"] == old:
                self._given["operators"] = new
                self._fill_operators(new)

    def set_functions(self, functions: Iterable[str]) -> None:
        """Add the user's defined functions to the choice of operators."""
        if (names := sorted(functions)) != self._functions:
            operators, self._functions = self.get_settings()["operators"], names
            self._fill_operators(operators)

    def _fill_operators(self, operators: Any) -> None:
        chosen = self._parse_operators(operators)
        names = [*SPECS["operators"].choices, *self._functions, *sorted(chosen)]
        self.controls["operators"].set_choices({name: name for name in names}, chosen)

    def _parse_operators(self, operators: Any) -> set[str]:
        if not operators:
            return set()
        options = Options.create(operators=operators, constraints="")  # which may define any name
        is_default = operators == SPECS["operators"].default
        defined = self._functions if is_default else options.custom_operators
        return {*(OPERATORS[code].name for code in options.operator_codes), *defined}

    def get_settings(self) -> dict[str, Any]:
        """Return the keywords for `Search`. An invalid value is returned as raw text."""
        settings = dict(self._given)
        for name, control in self.controls.items():
            settings[name] = _read_control(SPECS[name], control)
            with suppress(SrlangError):
                settings[name] = validate_option(name, settings[name])
        if self._is_system:
            settings |= {n: SPECS[n].default for n in ODE_UNSUPPORTED_OPTIONS if n in settings}
        for operators in self._given["operators"], SPECS["operators"].default:
            if self._parse_operators(operators) == set(self.controls["operators"].selected):
                return settings | {"operators": operators}
        if settings["operators"] == SPECS["operators"].default:  # which has every defined function
            settings["operators"] = tuple(self.controls["operators"].selected)
        return settings

    def validate(self) -> None:
        Options.create(**self.get_settings(), constraints="")

    def _on_control_change(self) -> None:
        if not self._updating:
            self.is_valid = False
            with self.message.catch_errors():
                self.validate()
                self.is_valid = True
            self._on_edit()


def get_default_operators(is_system: bool) -> str:
    return DEFAULT_OPERATORS if is_system else SPECS["operators"].default


def _read_control(spec: OptionSpec, control: Any) -> Any:
    if isinstance(control, ToggleGroup):
        return " ".join(control.selected)
    if spec.kind is OptionType.FLAG:
        return control.value
    text = control.value.strip()
    if not text:
        return spec.default
    if spec.kind is OptionType.FORMULAS:
        return [line for line in text.splitlines() if line.strip()]
    return parse_number(text) if spec.kind in (OptionType.INTEGER, OptionType.NUMBER) else text
