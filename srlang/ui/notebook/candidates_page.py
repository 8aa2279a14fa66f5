"""The page of candidates that the data cannot distinguish, with a plot of where they diverge."""

from functools import partial

import ipywidgets as widgets

from srlang.api import Search
from srlang.models.model import Model
from srlang.ui.display import format_probability
from srlang.ui.notebook.controls import Action, Menu, Message, make_field, set_visible
from srlang.ui.notebook.model_lists import Choose, ModelList
from srlang.ui.notebook.plot_images import PlotImage


class CandidatesPage(widgets.VBox):
    def __init__(self, choose: Choose, redraw: Action) -> None:
        self.list, self.message = ModelList(choose, rows=5), Message()
        self.variable, self.picture = Menu(redraw), PlotImage()
        self._plot = widgets.VBox([self.picture, make_field("Along", self.variable)])
        self._shown: object = None
        super().__init__([self.message, self.list, self._plot])

    def render(self, search: Search | None) -> None:
        models = search.candidates if search and search.evaluations else []
        if models == self._shown:
            return
        self._shown = models
        shares = {"probability": [format_probability(model) for model in models]}
        self.list.set_models(search, models, models[0] if models else None, shares)
        set_visible(self._plot, models)
        if search and models:
            choices = [("where they differ most", None), *((n, n) for n in search.features)]
            self.variable.set_choices(choices, self.variable.choice)
        self.message.show_note(_format_hint(models))

    def render_plot(self, search: Search | None) -> None:
        if search and self.list.models:
            name = self.variable.choice
            self.picture.draw((self.list.models, name), partial(search.plot_candidates, name))


def _format_hint(models: list[Model]) -> str:
    if not models:
        return "The most probable formulas appear here."
    rest = 1 - sum(model.probability or 0 for model in models)
    others = f" All other formulas found have {rest:.0%} together." * (rest > 0.01)
    if len(models) > 1:
        return f"The data cannot tell these {len(models)} apart. Measure where they part.{others}"
    return f"No other formula found is a twentieth as probable.{others}"
