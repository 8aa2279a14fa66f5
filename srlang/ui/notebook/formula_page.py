"""Fitting a formula that the user types, and comparing it with the search's best."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import ipywidgets as widgets

from srlang.errors import SrlangError
from srlang.models.model import Model
from srlang.models.refit import refit
from srlang.results.comparison import compare_models
from srlang.ui.display import escape_text, format_percentage, render_table
from srlang.ui.notebook.controls import (
    Message,
    make_button,
    make_label,
    make_row,
    make_text_box,
    on_change,
    on_enter,
)
from srlang.ui.notebook.description import COLUMNS, SOURCES, SearchSpec
from srlang.ui.notebook.typed_values import PARAMETERS_EXAMPLE, parse_parameters

OnFit = Callable[[Any, SearchSpec, list[str]], object]  # the fit, its settings and its warnings


class FormulaState(NamedTuple):
    """The page's text, and whether its fit is the selected model."""

    formula: str = ""
    parameters: str = ""
    initial: str = ""  # the known initial states of a system
    is_selected: bool = False


class RefitPage(widgets.VBox):
    """The base of the pages that fit what the user types in the box `formula`."""

    setting_names: tuple[str, ...] = ()  # those that the fit depends on

    def __init__(
        self, on_fit: OnFit, read_controls: Callable[[], SearchSpec], formula: Any
    ) -> None:
        self._on_fit, self._read_controls = on_fit, read_controls
        self.formula, self.message = formula, Message()
        self.parameters = make_text_box(f"optional starts and bounds: {PARAMETERS_EXAMPLE}")
        self.initial = make_text_box("optional known initial states: gut = dose, conc = 0")
        for box in self.formula, self.parameters, self.initial:
            on_change(on_enter(box, self.fit), self.message.dismiss_error)
        super().__init__(
            [make_row(formula, make_button("Fit", self.fit)), make_row(self.parameters)]
        )

    def _append_children(self, *children: Any) -> None:
        self.set_trait("children", (*self.children, *children))

    def _refit(self, table: Any, **settings: Any) -> Any:
        raise NotImplementedError

    def fit(self) -> None:
        with self.message.catch_errors("Fitting…"):
            params, bounds = parse_parameters(self.parameters.value)
            controls = self._read_controls()
            settings = controls.select_settings(self.setting_names)
            with warnings.catch_warnings(record=True, action="always", category=UserWarning) as log:
                fitted = self._refit(controls.table, params=params, bounds=bounds, **settings)
            self._on_fit(fitted, controls, [str(warning.message) for warning in log])

    def read_boxes(self, is_selected: bool) -> FormulaState:
        return FormulaState(
            self.formula.value, self.parameters.value, self.initial.value, is_selected
        )

    def fill_boxes(self, state: FormulaState) -> None:
        """Restore a saved formula. If none was saved, the boxes keep their text."""
        if state.formula:
            self.formula.value, self.parameters.value, self.initial.value = state[:3]
            if state.is_selected:
                self.fit()


class FormulaPage(RefitPage):
    setting_names = (*COLUMNS, "loss", "validation", "seed", *SOURCES)

    def __init__(self, on_fit: OnFit, read_controls: Callable[[], SearchSpec]) -> None:
        super().__init__(on_fit, read_controls, make_text_box("formula, such as a*x/(b + x)"))
        self._fitted: Model | None = None
        self._compared: object = None
        self.comparison = widgets.HTML()
        hint = make_label("Every name that is not a column is a parameter to fit.", "hint")
        self._append_children(hint, self.message, self.comparison)

    def _refit(self, table: Any, **settings: Any) -> Model:
        self._fitted = refit(self.formula.value, table, **settings)
        return self._fitted

    def render_comparison(self, best: Model | None) -> None:
        """Compare the last formula that was fitted with `best`."""
        if (own := self._fitted, best) != self._compared:
            self._compared = own, best
            self.comparison.value = _render_comparison(own, best) if own and best else ""


def _render_comparison(own: Model, best: Model) -> str:
    try:
        table = compare_models([own, best])
    except SrlangError:
        return escape_text("It was fitted to other data or another loss than the search's best.")
    header = ["", "probability", "AIC", "BIC"]
    rows = [
        [name, escape_text(format_percentage(row.probability)), f"{row.aic:.1f}", f"{row.bic:.1f}"]
        for name, row in zip(("yours", "the search's best"), table.itertuples(), strict=True)
    ]
    if table["lack_of_fit_p"].notna().all():
        header.append("lack of fit, p")
        rows = [[*row, f"{p:.2g}"] for row, p in zip(rows, table["lack_of_fit_p"], strict=True)]
    return render_table(header, rows, numeric=len(header))
