"""The results of a search for one formula."""

from dataclasses import replace
from functools import partial

from srlang.models.model import Model
from srlang.ui.display import render_model
from srlang.ui.notebook.candidates_page import CandidatesPage
from srlang.ui.notebook.controls import set_visible
from srlang.ui.notebook.copy_page import MODEL_EXPORTERS, CopyPage
from srlang.ui.notebook.description import SearchSpec
from srlang.ui.notebook.formula_page import FormulaPage
from srlang.ui.notebook.model_lists import FrontPage, QueryPage
from srlang.ui.notebook.pages import FitPage, ParametersPage, ProgressPage
from srlang.ui.notebook.selection_panel import (
    ModelSelection,
    PanelContext,
    SelectionPanel,
    get_visible_page,
)
from srlang.ui.notebook.shape_page import ShapePage


class ResultPanel(SelectionPanel):
    def __init__(self, context: PanelContext) -> None:
        self.front = FrontPage(partial(self._select, "Selected from the front"))
        self.candidates = CandidatesPage(partial(self._select, "A candidate"), context.redraw)
        self.query = QueryPage(partial(self._select, "From the history"), context.pause_session)
        on_fit = partial(self._select_refitted, "Your own formula")
        self._own_page = FormulaPage(on_fit, context.read_controls)
        self.shape, self.fit, self.progress = ShapePage(context.redraw), FitPage(), ProgressPage()
        self.parameters = ParametersPage(self._select_derived)
        self.copy = CopyPage(context.redraw, MODEL_EXPORTERS, "srlang.fit", context.export_call)
        lists = {"Front": self.front, "Candidates": self.candidates, "Query": self.query}
        pages = {"Shape": self.shape, "Fit": self.fit, "Parameters": self.parameters}
        pages |= {"Progress": self.progress, "Copy": self.copy}
        super().__init__(context, self._own_page, lists | {"Own formula": self._own_page}, pages)

    def dismiss_errors(self) -> None:
        super().dismiss_errors()
        for page in self.query, self.parameters, self.parameters.quantities:
            page.message.dismiss_error()

    def _clear_results(self) -> None:
        super()._clear_results()
        self.query.clear()

    def _select_derived(self, model: Model, title: str) -> None:
        if selection := self._selection:
            self._pin(replace(selection, model=model, title=title))

    def _render_model(self, model: Model) -> str:
        return render_model(model)

    def render_models(self, controls: SearchSpec, is_running: bool) -> None:
        self._discard_stale_results()
        search = self._search
        suggestion = self.front.render(search, is_running)
        self._default = ModelSelection(*suggestion) if suggestion else None
        self.candidates.render(search)
        self.query.render(search)
        for page in self.front, self.candidates, self.query:
            page.list.highlight(self.model)
        self._render_selection(controls, self.front.report)

    def render_page(self) -> None:
        session, source = self._context.get_session(), get_visible_page(self.sources)
        if source is self.candidates:
            self.candidates.render_plot(self._search)
        elif source is self._own_page:
            report = self.front.report
            self._own_page.render_comparison(report.best if report else None)
        model, page = self.model, get_visible_page(self.pages)
        if model is None:
            return
        if page is self.copy:
            page.render(model, session)
        elif page is self.progress:
            set_visible(page, session)
            if session:
                page.render(self._search)
        else:
            page.render(model)
