"""`Workbench`: from a table to a proved formula in one widget."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from html import escape
from pathlib import Path
from typing import Any
from weakref import WeakSet

import ipywidgets as widgets
from IPython.display import display

from srlang.api import Search, load
from srlang.dynamics.ode_search import DEFAULT_OPERATORS, OdeSearch
from srlang.dynamics.system import OdeSystem
from srlang.dynamics.trajectories import Trajectories
from srlang.errors import SrlangError
from srlang.models.model import Model
from srlang.problem.options import ODE_UNSUPPORTED_OPTIONS, Options
from srlang.ui.notebook import saved_controls
from srlang.ui.notebook.controls import (
    Message,
    add_classes,
    make_button,
    make_label,
    make_row,
    make_tabs,
    on_change,
    set_visible,
    share_styles,
)
from srlang.ui.notebook.data_source import tabulate_trajectories
from srlang.ui.notebook.description import (
    SOURCES,
    SearchSpec,
    filter_restart_settings,
    hash_data,
    join_labels,
)
from srlang.ui.notebook.file_bar import FileBar
from srlang.ui.notebook.forms import Forms
from srlang.ui.notebook.page_reload import delay_restoration
from srlang.ui.notebook.render_loop import RenderJob, RenderLoop
from srlang.ui.notebook.result_panel import ResultPanel
from srlang.ui.notebook.rule_counts import RuleCounts
from srlang.ui.notebook.runner import Runner
from srlang.ui.notebook.script_export import format_fit_call
from srlang.ui.notebook.selection_panel import PanelContext, SelectionPanel
from srlang.ui.notebook.session import AnySearch, RunRecord, SearchSession
from srlang.ui.notebook.system_panel import SystemPanel
from srlang.ui.notebook.toolbar import Toolbar
from srlang.ui.notebook.visibility import pause_when_hidden, register_cell_hooks
from srlang.ui.notebook.warm_up import warm_up

_CSS, _SCRIPT = (Path(__file__).with_suffix(end).read_text("utf-8") for end in (".css", ".js"))
_FIRST_PLOT_DELAY = 2.0  # seconds into a run; a shorter one is drawn when it ends
_RULE_COUNT_PERIOD = 2.0  # seconds; the table is quick to make, but large to send
_SERIES_ARGUMENTS = "states", "inputs", "run", "order"
_open_workbenches: WeakSet[Workbench] = WeakSet()


class Workbench(widgets.VBox):
    """A search with its controls, for JupyterLab. See docs/notebook.md.

    It takes what `srlang.fit` takes, as the controls' first values, or a search to go on with.
    With `states`, `inputs`, `run` or `order`, it takes what `srlang.fit_ode` takes.
    `search` is the live search, and `model` the selected model or system.
    """

    def __init__(self, data: Any = None, target: Any = None, **options: Any) -> None:
        is_search = isinstance(data, Search | OdeSearch)
        if is_search and (options or target is not None):
            raise SrlangError("A Search brings its own target and options. Pass it alone.")
        given, columns = _split_arguments(data, target, options)
        self._session: SearchSession | None = None
        self._previous: SearchSession | None = None
        self._runner = Runner(self._on_runner_change, self._record_run)
        self._create_widgets()
        super().__init__(self._build_layout())
        add_classes(self, "workbench")
        if is_search:
            self._attach_search(data, None)
        else:
            self.forms.set_arguments(data, given, columns)
        _open_workbenches.add(self)
        share_styles(self)
        pause_when_hidden(self)
        register_cell_hooks(self)

    def _create_widgets(self) -> None:
        self.message, self.pending = Message(), Message()
        self.undo = make_button(
            "Undo the changes", self._undo, "Set the controls as the search has them"
        )
        self.toolbar = Toolbar(self._runner, self._toggle, self.reset, self.restore)
        self.forms = Forms(self._on_controls_change)
        self.constraints_editor, self.rules_editor = self.forms.constraints, self.forms.rules
        self.rule_counts = RuleCounts()
        self.search_files = FileBar(".srlang", self._open_search, self._save_search)
        self._panels: dict[bool, SelectionPanel] = {}  # by whether they show systems
        self._columns = add_classes(widgets.Box(), "wrap")
        jobs = [
            RenderJob(self._render_toolbar),
            RenderJob(lambda: self.results.render_models(self.forms.description, self.running)),
            RenderJob(self._render_rule_counts, _FIRST_PLOT_DELAY, _RULE_COUNT_PERIOD),
            RenderJob(lambda: self.results.render_page(), _FIRST_PLOT_DELAY),
        ]
        self._render_loop = RenderLoop(jobs, lambda: self._runner.running, self.message.show_error)

    def _build_layout(self) -> list[Any]:
        about_files = "Save the search with its data and all that it has evaluated, or open one."
        pages = self.forms.build_pages() | {
            "Save": [make_label(about_files, "hint"), self.search_files]
        }
        pages["Rules"].append(self.rule_counts)
        self.setup = make_tabs({title: widgets.VBox(parts) for title, parts in pages.items()})
        add_classes(self.setup, "setup")
        self._show_panel()
        stylesheet = widgets.HTML(f'<style onload="{escape(_SCRIPT)}">{_CSS}</style>')
        set_visible(stylesheet, False)
        changes = make_row(add_classes(self.pending, "fill"), self.undo)
        return [stylesheet, self.toolbar, self.message, changes, self._columns]

    def _show_panel(self) -> None:
        """Show the results of the kind of search that the forms describe."""
        is_system = self.forms.description.is_system
        if is_system not in self._panels:
            context = PanelContext(
                self._render_loop.redraw,
                partial(self._get_session, is_system),
                self._pause_session,
                self._reload_description,
                partial(format_fit_call, workbench=self),
            )
            panel = self._panels[is_system] = (SystemPanel if is_system else ResultPanel)(context)
            on_change(panel.formula_page.formula, self._on_formula_change)
        self.results: Any = self._panels[is_system]
        if self.results not in self._columns.children:
            self._columns.children = [self.setup, self.results]
            self._on_formula_change()

    def _get_session(self, is_system: bool) -> SearchSession | None:
        session = self._session
        return session if session and session.description.is_system == is_system else None

    def _on_formula_change(self) -> None:
        self.forms.set_own_formula(self.results.formula_page.formula.value)

    def _render_rule_counts(self) -> None:
        search = self.search
        self.rule_counts.render(search if isinstance(search, Search) else None)

    @property
    def search(self) -> AnySearch | None:
        """The live search: None until the first has been prepared, and after Reset."""
        session = self._session
        return session.search if session else None

    @property
    def model(self) -> Model | OdeSystem | None:
        return self.results.model

    @property
    def data(self) -> Any:
        return self.forms.description.table

    @staticmethod
    def rows(name: str) -> Any:
        """Return the data of any open workbench whose hash is `name`, as in an exported call."""
        for workbench in list(_open_workbenches):
            sessions = filter(None, (workbench._session, workbench._previous))
            for spec in workbench.forms.description, *(each.description for each in sessions):
                if spec.data and hash_data(spec.data) == name:
                    data = spec.data
                    return (
                        tabulate_trajectories(data)[0] if isinstance(data, Trajectories) else data
                    )
        raise SrlangError(
            "No workbench holds the rows of that search any longer. Load them and choose the same "
            "columns, or put their table or path in the call."
        )

    @property
    def running(self) -> bool:
        return self._runner.running

    def start(self) -> None:
        """Start or continue in the background. Errors appear in the widget."""
        if self.running:
            return
        with self.message.catch_errors():
            self.refresh()
            self._dismiss_errors()
            if self._session and not filter_restart_settings(self._find_differences()):
                requested = self.forms.validate()
                if {"evaluations", "seconds"} & set(self._find_differences()):
                    self._runner.reset_budget()
                self._runner.start(partial(self._resume_search, self._session, requested))
            else:
                requested = self._reload_description()
                self._runner.reset_budget()
                self._runner.start(partial(self._create_search, requested))

    def pause(self) -> None:
        if self.running:
            self._runner.pause()

    def wait(self, timeout: float | None = None) -> bool:
        """Block until the search has stopped and is drawn. Return False on timeout."""
        return self._runner.wait(timeout) and self._render_loop.wait(timeout)

    def reset(self) -> None:
        """Make the search the previous one, so that Start begins a new one. See `restore`."""
        with self.message.catch_errors():
            self._switch_to(None)

    def restore(self) -> None:
        """Swap the search with the previous one, and set the controls to match."""
        with self.message.catch_errors():
            self._switch_to(self._previous)
            self._undo()

    def refresh(self) -> None:
        """Show changes that other code made to the search. Called after each notebook cell."""
        if session := self._session:
            self.forms.update_settings(session.sync_settings())
            self._render_loop.redraw()

    def close(self) -> None:
        if self.comm is not None:
            self.pause()
        _open_workbenches.discard(self)
        super().close()

    def _toggle(self) -> None:
        # By the label: a click on Pause that arrives as the run ends must not start another.
        (self.pause if self.toolbar.main.description == "Pause" else self.start)()

    def _undo(self) -> None:
        if session := self._session:
            session.sync_settings()
            self.forms.set_description(session.description)

    def _reload_description(self) -> SearchSpec:
        self.forms.data.read()
        return self.forms.validate()

    def _create_search(self, requested: SearchSpec) -> AnySearch:
        search_type = OdeSearch if requested.is_system else Search
        search = search_type(requested.table, **{**requested.settings, "progress": False})
        session = SearchSession(search, requested, is_new=not search.evaluations)
        self._store_controls(session, requested)
        self._set_session(session)
        self._show_differences()
        return search

    def _resume_search(self, session: SearchSession, requested: SearchSpec) -> AnySearch:
        search = session.apply_description(requested)
        self._store_controls(session, requested)
        self._show_differences()
        return search

    def _set_session(self, session: SearchSession | None) -> None:
        if self._session or session is self._previous:
            self._previous = self._session
        self._session = session
        self.search_files.forget_file()

    def _switch_to(self, session: SearchSession | None) -> None:
        self._runner.pause_and_wait()
        self._runner.reset_budget()
        self._set_session(session)
        self._on_runner_change()

    def _attach_search(self, search: AnySearch, path: Path | None) -> None:
        """Attach an existing search, and set the controls as they were when it was saved."""
        saved = saved_controls.load_controls(search, path)
        checkpoint = saved.checkpoint_name or self.forms.description.settings["checkpoint"]
        self._switch_to(saved.session)
        self.forms.set_description(saved.controls)
        self.results.formula_page.fill_boxes(saved.formula)
        if checkpoint and not saved.controls.settings["checkpoint"]:
            self.search_files.message.show_note(
                f"The Checkpoint box is now empty, so this search cannot overwrite '{checkpoint}'. "
                "To write checkpoints, name a file under Search, More options."
            )

    def _open_search(self, path: Path) -> bool:
        self._attach_search(load(path, progress=False), path)
        return True

    def _store_controls(self, session: SearchSession, controls: SearchSpec) -> bool:
        formula = self._panels[session.description.is_system].get_formula_state()
        return saved_controls.store_controls(session, controls, formula)

    def _save_search(self, path: Path) -> str:
        self.refresh()
        with self._pause_session() as session:
            with_controls = self._store_controls(session, self.forms.description)
            session.search.save(path)
        return "" if with_controls else "Your changes are for other data, so they are not in it."

    @contextmanager
    def _pause_session(self) -> Iterator[SearchSession]:
        if (session := self._session) is None:
            raise SrlangError("There is no search yet. Press Start.")
        with self._runner.suspend(session.search):
            yield session

    def _find_differences(self) -> list[str]:
        session = self._session
        return session.description.find_differences(self.forms.description) if session else []

    def _show_differences(self) -> None:
        """Show how the controls differ from the search, and the effect of applying them."""
        differences, note = self._find_differences(), ""
        press = "Pause, then " * self.running
        if names := filter_restart_settings(differences):
            note = f"Changed: {join_labels(names)}. {press}New search puts this one aside."
        elif names := [name for name in differences if name in SOURCES]:
            note = f"Changed: {join_labels(names)}. {press}Continue judges all formulas again."
        elif differences and self.running and self._runner.is_searching:
            note = f"Changed: {join_labels(differences)}. This applies after Pause and Continue."
        self.pending.show_note(note)
        set_visible(self.undo, note)
        self._render_toolbar()

    def _dismiss_errors(self) -> None:
        for message in self.message, self.search_files.message:
            message.dismiss_error()
        self.results.dismiss_errors()

    def _on_controls_change(self) -> None:
        self._show_panel()
        self._dismiss_errors()
        self._show_differences()
        self._render_loop.redraw()

    def _record_run(self, run: RunRecord) -> None:
        if session := self._session:
            session.record_run(run)

    def _on_runner_change(self) -> None:
        self._show_differences()
        if self.running:
            self._render_loop.start_polling()
        else:
            if self._runner.error:
                self.message.show_error(self._runner.error)
            self._render_loop.redraw()

    def _render_toolbar(self) -> None:
        outdated = bool(filter_restart_settings(self._find_differences()))
        self.toolbar.render(self.search, outdated, self._previous is not None)

    def _ipython_display_(self) -> None:
        register_cell_hooks(self)
        warm_up()
        delay_restoration()
        self._render_loop.redraw()
        view = {"version_major": 2, "version_minor": 0, "model_id": self.model_id}
        bundle = {"application/vnd.jupyter.widget-view+json": view, "text/plain": repr(self)}
        display(bundle, raw=True)

    def __repr__(self) -> str:
        return "Workbench(run this cell in JupyterLab to see it)"


def _split_arguments(data: Any, target: Any, options: dict[str, Any]) -> tuple[Options, Any]:
    """Return the options, and the other arguments of `fit` or `fit_ode` by name."""
    series = {name: options.pop(name) for name in _SERIES_ARGUMENTS if name in options}
    if not series:
        return Options.create(**options), {"target": target}
    if data is None or target is not None:
        raise SrlangError(f"With '{min(series)}', pass the table of a time series, and no target.")
    for name in (name for name in ODE_UNSUPPORTED_OPTIONS if name in options):
        advice = ODE_UNSUPPORTED_OPTIONS[name]
        raise SrlangError(f"Option '{name}' does not apply to differential equations. {advice}")
    return Options.create(**{"operators": DEFAULT_OPERATORS} | options), {"order": 1} | series
