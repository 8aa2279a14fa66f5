"""What the results of both kinds of search share: a selected model, its notes and its card."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import ipywidgets as widgets

from srlang.storage import RUNTIME_OPTIONS
from srlang.ui.display import escape_text
from srlang.ui.notebook.controls import (
    Action,
    Message,
    add_classes,
    make_tabs,
    on_change,
    set_visible,
)
from srlang.ui.notebook.description import SearchSpec, join_labels
from srlang.ui.notebook.formula_page import FormulaState, RefitPage
from srlang.ui.notebook.session import SearchSession


@dataclass(frozen=True)
class ModelSelection:
    model: Any  # a Model or an OdeSystem
    title: str
    spec: SearchSpec | None = None  # what a user's formula was fitted with; else it is the search's
    warnings: tuple[str, ...] = ()  # of that fit


@dataclass(frozen=True)
class PanelContext:
    """What a panel needs of its workbench."""

    redraw: Action
    get_session: Callable[[], SearchSession | None]
    pause_session: Callable[[], Any]
    read_controls: Callable[[], SearchSpec]
    export_call: Callable[[SearchSession], str]


class SelectionPanel(widgets.VBox):
    """Tabs to select a model from, its card, and tabs about it.

    Clicks only record the selection and request a `redraw`.
    """

    def __init__(
        self,
        context: PanelContext,
        formula_page: RefitPage,
        sources: Mapping[str, Any],
        pages: Mapping[str, Any],
    ) -> None:
        self._context, self.formula_page, self._lock = context, formula_page, threading.Lock()
        self._options: object = None  # of the search; a revision replaces them
        self._default: ModelSelection | None = None  # shown while nothing is pinned
        self._pinned: ModelSelection | None = None
        self._card_selection: object = None
        self._notes_key: object = None
        self.card = add_classes(widgets.Output(), "card")
        self.notes, self.warnings, self.outdated = Message(), Message(), Message()
        self.sources, self.pages = (
            on_change(make_tabs(tabs), context.redraw, "selected_index")
            for tabs in (sources, pages)
        )
        set_visible(self.pages, False)
        messages = self.notes, self.warnings, self.outdated
        super().__init__([self.sources, *messages, self.card, self.pages])
        add_classes(self, "results")

    def render_models(self, controls: SearchSpec, is_running: bool) -> None:
        """Update the lists and the card."""
        raise NotImplementedError

    def render_page(self) -> None:
        """Update the visible plots and tables, which take longer."""
        raise NotImplementedError

    def _render_model(self, model: Any) -> str:
        raise NotImplementedError

    def dismiss_errors(self) -> None:
        self.formula_page.message.dismiss_error()

    @property
    def _search(self) -> Any:
        session = self._context.get_session()
        return session.search if session else None

    @property
    def _selection(self) -> ModelSelection | None:
        return self._pinned or self._default

    @property
    def model(self) -> Any:
        selection = self._selection
        return selection.model if selection else None

    def get_formula_state(self) -> FormulaState:
        return self.formula_page.read_boxes(bool(self._pinned and self._pinned.spec))

    def _discard_stale_results(self) -> None:
        with self._lock:
            search = self._search
            if (options := search.problem.options if search else None) is not self._options:
                self._options = options
                self._clear_results()

    def _clear_results(self) -> None:
        """Drop what was taken from a search that has since been revised or replaced."""
        self._pinned = None

    def _pin(self, selection: ModelSelection | None) -> None:
        self._discard_stale_results()
        self._pinned = selection
        self._context.redraw()

    def _select(self, title: str, model: Any) -> None:
        is_suggested = self._default and model is self._default.model
        self._pin(None if is_suggested else ModelSelection(model, title))

    def _select_refitted(self, title: str, model: Any, spec: SearchSpec, log: list[str]) -> None:
        self._pin(ModelSelection(model, title, spec, tuple(log)))

    def _render_selection(self, controls: SearchSpec, report: object) -> None:
        """Update the messages and the card. The search's notes change only with its `report`."""
        selection = self._selection
        changes = self._find_changes(selection, controls) if selection else []
        self.outdated.show_warning(
            f"Out of date. Changed since: {join_labels(changes)}." * bool(changes)
        )
        (self.card.add_class if changes else self.card.remove_class)("sr-outdated")
        if (key := (id(self._options), report, selection)) != self._notes_key:
            self._notes_key = key
            self._render_notes(selection)
        if selection != self._card_selection:
            self._card_selection = selection
            self._render_card(selection)

    def _find_changes(self, selection: ModelSelection, controls: SearchSpec) -> list[str]:
        """Return the settings that have changed in the forms since the model was fitted."""
        if selection.spec:
            relevant = "data", *self.formula_page.setting_names
            return [name for name in selection.spec.find_differences(controls) if name in relevant]
        session = self._context.get_session()
        differences = session.description.find_differences(controls) if session else []
        return [name for name in differences if name not in RUNTIME_OPTIONS]

    def _render_notes(self, selection: ModelSelection | None) -> None:
        warnings = selection.warnings if selection else ()
        source = selection.model if selection and selection.spec else self._search
        notes = source.notes if source else []
        self.notes.show_note("\n".join(note for note in notes if note not in warnings))
        self.warnings.show_warning("\n".join(warnings))

    def _render_card(self, selection: ModelSelection | None) -> None:
        set_visible(self.pages, selection)
        if selection is None:
            self.card.outputs = ()
            return
        # An Output, since JupyterLab typesets the mathematics in no other widget.
        html = f'<div class="sr-hint">{escape_text(selection.title)}</div>'
        html += self._render_model(selection.model)
        data = {"text/html": html, "text/plain": repr(selection.model)}
        self.card.outputs = ({"output_type": "display_data", "data": data, "metadata": {}},)


def get_visible_page(tabs: Any) -> Any:
    return tabs.children[tabs.selected_index or 0]
