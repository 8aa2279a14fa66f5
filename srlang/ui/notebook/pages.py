"""Pages about the selected model and the search. Only the visible one is rendered."""

from collections.abc import Callable
from html import escape

import ipywidgets as widgets

from srlang.api import Search
from srlang.models.model import Model
from srlang.ui.display import escape_text, format_count
from srlang.ui.notebook.controls import Message, make_button, make_label, make_row
from srlang.ui.notebook.estimates import QuantityForm, render_estimates
from srlang.ui.notebook.plot_images import PlotImage

_RECHECKED = "then scored and proved again"


class FitPage(PlotImage):
    def render(self, model: Model) -> None:
        self.draw(model, model.plot_fit, model.plot_residuals)


class ProgressPage(widgets.VBox):
    def __init__(self) -> None:
        self.losses, self.objectives = PlotImage(), PlotImage()
        super().__init__([self.losses])

    def render(self, search: Search) -> None:
        cache_key = search.problem, search.evaluations
        self.losses.draw(cache_key, search.plot_front, search.plot_convergence)
        if has_objectives := search.engine.view.get_population() is not None:
            self.objectives.draw(cache_key, search.plot_objectives)
        self.children = [self.losses, *[self.objectives] * has_objectives]


class ParametersPage(widgets.VBox):
    def __init__(self, choose: Callable[[Model, str], object]) -> None:
        self._choose = choose
        self._model: Model | None = None
        self._unrounded: dict[Model, Model] = {}  # so that rounding can be made finer again
        self.table, self.message = widgets.HTML(), Message()
        self.digits = widgets.BoundedIntText(3, min=1, max=17, layout={"width": "56px"})
        snap = make_button(
            "Use simple constants",
            self.snap_parameters,
            "2, 1/2, π and so on, where the data allow",
        )
        tools = make_row(
            make_button("Round to", self.round_parameters), self.digits, make_label("digits"), snap
        )
        self.quantities = QuantityForm()
        super().__init__([self.table, tools, self.message, self.quantities])

    def render(self, model: Model) -> None:
        if model is not self._model:
            self._model, self.table.value = model, _render_parameters(model)
            self.quantities.set_model(model)

    def round_parameters(self) -> None:
        if (shown := self._model) is not None:
            with self.message.catch_errors("Working…"):
                exact, digits = self._unrounded.get(shown, shown), self.digits.value
                rounded = exact.rounded(digits)
                self._unrounded = {shown: exact, rounded: exact}
                self._choose(rounded, f"Rounded to {format_count(digits, 'digit')}, {_RECHECKED}")

    def snap_parameters(self) -> None:
        if (shown := self._model) is not None:
            with self.message.catch_errors("Working…"):
                snapped = self._unrounded.get(shown, shown).snapped()
                self._choose(snapped, f"With simple constants where the data allow, {_RECHECKED}")


def _render_parameters(model: Model) -> str:
    if not model.params:
        return escape_text("This formula has no parameters.")
    html = f"<pre>{escape(repr(model.form))}</pre>{render_estimates(model.parameter_table())}"
    if model.chi2 is not None:
        html += f"<div>χ² = {model.chi2:.4g}, or {model.reduced_chi2:.3g} a degree of freedom</div>"
    return html
