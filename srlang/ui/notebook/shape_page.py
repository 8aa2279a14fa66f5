"""A model's curve along one variable, with a slider for each of the others."""

from collections.abc import Callable
from functools import partial

import ipywidgets as widgets

from srlang.expr.printing import format_number
from srlang.language.statements import Range
from srlang.models.model import Model
from srlang.ui.display import escape_text
from srlang.ui.notebook.controls import (
    Action,
    Menu,
    add_classes,
    make_field,
    make_label,
    on_change,
    set_visible,
)
from srlang.ui.notebook.plot_images import PlotImage
from srlang.ui.plots.curves import compute_extent, select_point, select_variable

_STEPS = 200


class Slider(widgets.HBox):
    """A slider over integer steps, since the browser's floats lack precision for some units."""

    def __init__(self, name: str, on_move: Callable[[float], object]) -> None:
        self._on_move, self._ends, self._updating = on_move, (0.0, 1.0), False
        self.handle = on_change(
            widgets.IntSlider(max=_STEPS, readout=False), self._on_handle_change
        )
        self._readout = add_classes(widgets.HTML(), "label")
        super().__init__(
            [make_label(name, "label"), add_classes(self.handle, "fill"), self._readout]
        )
        add_classes(self, "row")

    def set_value(self, value: float, ends: Range) -> None:
        low, high = self._ends = ends
        self._updating = True
        self.handle.value = round(_STEPS * min(max((value - low) / (high - low), 0), 1))
        self._updating = False
        self._readout.value = escape_text(format_number(value, 4))

    def _on_handle_change(self) -> None:
        if not self._updating:
            low, high = self._ends
            value = low + (high - low) * self.handle.value / _STEPS
            self._readout.value = escape_text(format_number(value, 4))
            self._on_move(value)


class ShapePage(widgets.VBox):
    def __init__(self, redraw: Action) -> None:
        self._redraw = redraw
        self._model: Model | None = None
        self._chosen: str | None = None
        self._fixed: dict[str, float] = {}  # by the user
        self._layout_key: object = None
        self.sliders: dict[str, Slider] = {}
        self.variable, self.picture = Menu(self._on_variable_change), PlotImage()
        self._menu_row, self._slider_box = make_field("Along", self.variable), widgets.VBox()
        super().__init__([self.picture, self._menu_row, self._slider_box])

    def _on_variable_change(self) -> None:
        self._chosen, self._fixed = self.variable.choice, {}
        self._redraw()

    def _fix_value(self, name: str, value: float) -> None:
        self._fixed = self._fixed | {name: value}
        self._redraw()

    def render(self, model: Model) -> None:
        if model is not self._model:
            other_problem = self._model is None or model.problem is not self._model.problem
            if other_problem or any(verdict.witness for verdict in model.verdicts):
                self._fixed = {}  # so that the curve goes through a witness
            self._model = model
        variable = self._chosen if self._chosen in model.features else select_variable(model)
        assert variable is not None
        fixed = self._fixed
        if self._layout_key != (model, variable):
            self._layout_key = model, variable
            self._update_controls(model, variable, select_point(model, variable) | fixed)
        self.picture.draw((model, variable, fixed), partial(model.plot_shape, variable, fixed))

    def _update_controls(self, model: Model, variable: str, point: dict[str, float]) -> None:
        self.variable.set_choices(((name, name) for name in model.features), variable)
        set_visible(self._menu_row, len(model.features) > 1)
        others = [n for n in model.features if n != variable and n in model.form.get_names()]
        for name in others:
            if name not in self.sliders:
                self.sliders[name] = Slider(name, partial(self._fix_value, name))
            self.sliders[name].set_value(point[name], compute_extent(model, name))
        self._slider_box.children = [self.sliders[name] for name in others]
