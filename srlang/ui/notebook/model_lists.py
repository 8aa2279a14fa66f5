"""Lists of models to select from: the front, and a query of the history."""

import threading
from collections.abc import Callable, Mapping, Sequence
from html import escape
from typing import Any

import ipywidgets as widgets

from srlang.api import Search
from srlang.models.model import Model
from srlang.results.front import Report
from srlang.ui.display import (
    explain_no_best,
    format_count,
    format_front,
    format_loss,
    render_code,
    render_table,
)
from srlang.ui.notebook.controls import (
    Message,
    add_classes,
    make_button,
    make_label,
    make_row,
    make_text_box,
    on_change,
    on_enter,
    parse_number,
    set_visible,
)

Choose = Callable[[Any], object]
PREPARING = "Preparing the results…"
_INVITATION = (
    "Choose a target, say what you know of it, and press Start. The best formulas appear here, "
    "the simplest first."
)
_LOSS_TOLERANCE = 1.1
_FEASIBILITY_FILTERS = {"all": None, "feasible": True, "not feasible": False}


class ModelList(widgets.VBox):
    """A line for each model, of which the user may select one."""

    def __init__(self, choose: Choose, rows: int) -> None:
        self._choose = choose
        self.models: Sequence[Any] = ()
        self._updating_thread: threading.Thread | None = None  # its changes are not clicks
        self._header = add_classes(widgets.HTML(), "list-header")
        self.select = add_classes(widgets.Select(rows=rows), "list", "wide")
        on_change(self.select, self._on_click, "index")
        super().__init__([self._header, self.select])
        set_visible(self, False)

    def _on_click(self) -> None:
        models, index = self.models, self.select.index
        if self._updating_thread is not threading.current_thread() and index in range(len(models)):
            self._choose(models[index])

    def set_models(
        self,
        search: Search | None,
        models: Sequence[Model],
        best: Model | None = None,
        extra: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        self.set_lines(
            format_front(search, models, extra) if search and models else [""], models, best
        )

    def set_lines(self, table: Sequence[str], models: Sequence[Any], best: object) -> None:
        """Show `table`, which is a header and then a line for each of `models`."""
        header, *lines = table
        set_visible(self, lines)
        marks = ["*" if model is best else " " for model in models]
        self._header.value = f"<pre>  {escape(header)}</pre>"
        self.models = models
        # Equal options would be one to ipywidgets, and two models may print alike.
        options = [(f"{marks[at]} {line}", at) for at, line in enumerate(lines)]
        self._set_traits(options=options, index=None)

    def highlight(self, model: Model | None) -> None:
        self._set_traits(index=self.models.index(model) if model in self.models else None)

    def _set_traits(self, **traits: Any) -> None:
        self._updating_thread = threading.current_thread()
        try:
            with self.select.hold_sync():
                for name, value in traits.items():
                    setattr(self.select, name, value)
        finally:
            self._updating_thread = None


class FrontPage(widgets.VBox):
    def __init__(self, choose: Choose) -> None:
        self.list, self.message = ModelList(choose, rows=8), Message()
        self.report: Report | None = None
        super().__init__([self.message, self.list])

    def render(self, search: Search | None, is_running: bool) -> tuple[Model, str] | None:
        """Update the list. Return the default model to show and its title, or None."""
        has_results = bool(search and search.evaluations)
        if not (has_results and self.list.models):
            self.message.show_note(PREPARING if is_running or has_results else _INVITATION)
        report = search.reporter.get_report() if search and has_results else None
        if search and report:
            self.message.show_note("" if report.best else explain_no_best(search))
        if report is not self.report:
            self.report = report
            self.list.set_models(
                search, report.models if report else (), report.best if report else None
            )
        if report is None or not report.models:
            return None
        if report.best:
            return report.best, "The formula that the data support best (*)"
        return select_least_infeasible(
            report.models
        ), "Not feasible, but it fails the fewest constraints"


def select_least_infeasible(models: Sequence[Model]) -> Model:
    """Return the simplest model with the fewest failed constraints and a near-minimal loss."""

    def count_failures(model: Model) -> tuple[int, int]:
        statuses = [v.status for v in model.verdicts if v.constraint.weight is None]
        return statuses.count("violated"), statuses.count("unknown")

    fewest = min(map(count_failures, models))
    nearest = [model for model in models if count_failures(model) == fewest]
    min_loss = min(model.fit.held_out_loss for model in nearest)
    return next(model for model in nearest if model.fit.held_out_loss <= _LOSS_TOLERANCE * min_loss)


class QueryPage(widgets.VBox):
    def __init__(self, choose: Choose, pause_session: Callable[[], Any]) -> None:
        self._pause_session = pause_session
        self._last_query: tuple[int, list[str]] | None = None  # the evaluations, and the query
        self._search: Search | None = None
        self.outdated = Message()
        self.pattern = make_text_box("pattern, such as ?a/(param + x)", "Blank: any formula")
        self.count = make_text_box("10", "How many formulas")
        self.max_size = make_text_box("any", "Most nodes")
        self.max_params = make_text_box("any", "Most parameters")
        self.by = make_text_box(
            "loss, aic, … or the path of a file of new data",
            "loss, size, complexity, aic, bic, validation_loss or a file of new data",
        )
        self.feasible = add_classes(widgets.Dropdown(options=list(_FEASIBILITY_FILTERS)), "fill")
        self.list, self.message = ModelList(choose, rows=5), Message()
        self.blocks = add_classes(widgets.HTML(), "table")
        self._boxes = self.pattern, self.count, self.max_size, self.max_params, self.by
        for box in self._boxes:
            on_enter(box, self.find_top)
        for control in *self._boxes, self.feasible:
            on_change(control, self._on_query_change)
        about_blocks = "The parts that good formulas have most often, as patterns"
        blocks = make_button("Building blocks", self.find_blocks, about_blocks)
        limits = make_label("size ≤"), self.max_size, make_label("parameters ≤"), self.max_params
        super().__init__(
            [
                make_row(self.pattern, make_button("Find", self.find_top, icon="search"), blocks),
                make_row(make_label("top"), self.count, self.feasible, *limits),
                make_row(make_label("by"), self.by),
                self.message,
                self.outdated,
                self.list,
                self.blocks,
            ]
        )

    def _read_query(self) -> list[str]:
        return [control.value for control in (*self._boxes, self.feasible)]

    def _on_query_change(self) -> None:
        self.message.clear()
        self.render(self._search)

    def render(self, search: Search | None) -> None:
        """Show a warning if the query or the search has changed since the results were listed."""
        self._search, warning = search, ""
        if search and (last_query := self._last_query):
            evaluations, query = last_query
            if query != self._read_query():
                warning = "These rows answer the earlier question."
            elif evaluations != search.evaluations:
                warning = f"These rows were found after {format_count(evaluations, 'evaluation')}."
        self.outdated.show_warning(warning and f"{warning} Ask again for new ones.")

    def find_top(self) -> None:
        self._run_query(self._list_top)

    def find_blocks(self) -> None:
        self._run_query(self._list_blocks)

    def _run_query(self, list_results: Callable[[Search], None]) -> None:
        self.clear()
        with self.message.catch_errors("Looking…"), self._pause_session() as session:
            list_results(session.search)
            self._last_query = session.search.evaluations, self._read_query()

    def _list_top(self, search: Search) -> None:
        boxes = {"n": self.count, "max_size": self.max_size, "max_params": self.max_params}
        typed = {name: parse_number(box.value.strip()) for name, box in boxes.items()}
        typed |= {"pattern": self.pattern.value.strip(), "by": self.by.value.strip()}
        filters = {name: value for name, value in typed.items() if value != ""}
        found = search.top(feasible=_FEASIBILITY_FILTERS[self.feasible.value], **filters)
        ranked_by = found.columns.intersection(["aic", "bic", "new_loss"])
        extra = {name: list(map(format_loss, found[name])) for name in ranked_by}
        self.list.set_models(search, list(map(search.model, found.index)), extra=extra)
        if found.empty:
            self.message.show_note(
                f"None of {format_count(search.evaluations, 'formula')} matches."
            )

    def _list_blocks(self, search: Search) -> None:
        found = search.building_blocks(parse_number(self.count.value.strip() or "10"))
        rows = [[f"{block.share:.0%}", render_code(block.pattern)] for block in found.itertuples()]
        self.blocks.value = render_table(["of good formulas", "have this part"], rows, numeric=1)

    def clear(self) -> None:
        self._last_query = None
        self.outdated.clear()
        self.list.set_models(None, ())
        self.blocks.value = ""
        self.message.clear()
