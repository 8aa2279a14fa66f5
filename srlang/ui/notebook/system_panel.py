"""The results of a search for differential equations."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from html import escape
from typing import Any

import ipywidgets as widgets

from srlang.dynamics.ode_search import OdeSearch
from srlang.dynamics.refit import refit_ode
from srlang.dynamics.system import OdeSystem
from srlang.errors import SrlangError
from srlang.ui.display import (
    align_columns,
    escape_text,
    explain_no_best,
    format_loss,
    format_percentage,
)
from srlang.ui.notebook.controls import (
    Action,
    Menu,
    Message,
    add_classes,
    make_label,
    make_row,
    parse_number,
    set_visible,
)
from srlang.ui.notebook.copy_page import SYSTEM_EXPORTERS, CopyPage
from srlang.ui.notebook.description import SERIES_COLUMNS, SearchSpec
from srlang.ui.notebook.estimates import render_estimates
from srlang.ui.notebook.formula_page import OnFit, RefitPage
from srlang.ui.notebook.model_lists import PREPARING, Choose, ModelList
from srlang.ui.notebook.plot_images import PlotImage
from srlang.ui.notebook.selection_panel import (
    ModelSelection,
    PanelContext,
    SelectionPanel,
    get_visible_page,
)
from srlang.ui.notebook.typed_values import parse_assignments
from srlang.ui.plots.trajectories import plot_trajectories
from srlang.ui.system_display import render_system

_INVITATION = (
    "Choose the time and the states, say what you know of them, and press Start. The most "
    "probable systems of equations appear here."
)
_EQUATION = re.compile(r"\s*(`[^`]+`|[^\s'′″’=`]+)\s*(['′″’]*)\s*=(.*)")


class SystemListPage(widgets.VBox):
    def __init__(self, choose: Choose) -> None:
        self.list, self.message = ModelList(choose, rows=7), Message()
        super().__init__([self.message, add_classes(self.list, "multiline")])

    def render(self, systems: Sequence[OdeSystem], best: OdeSystem | None) -> None:
        if systems == self.list.models:
            return
        cells = [
            [
                "" if each.probability is None else format_percentage(each.probability),
                f"{each.complexity:.1f}",
                format_loss(each.loss),
            ]
            for each in systems
        ]
        equations = ["equations", *(";  ".join(each.format_equations()) for each in systems)]
        # A list's spaces become non-breaking, so zero-width ones mark where a line may wrap.
        equations = [text.replace(" ", " \N{ZERO WIDTH SPACE}") for text in equations]
        lines = align_columns([["probability", "complexity", "loss"], *cells], equations)
        self.list.set_lines(lines, systems, best)


class EquationsPage(RefitPage):
    setting_names = (*SERIES_COLUMNS, "order", "seed", "constraints")

    def __init__(self, on_fit: OnFit, read_controls: Callable[[], SearchSpec]) -> None:
        area = widgets.Textarea(placeholder="x' = a*x - b*x*y\ny' = c*x*y - d*y", rows=3)
        super().__init__(on_fit, read_controls, add_classes(area, "fill"))
        hint = "A state that is no column is hidden. Every other new name is a parameter to fit."
        self._append_children(make_row(self.initial), make_label(hint, "hint"), self.message)

    def _refit(self, table: Any, **settings: Any) -> OdeSystem:
        formulas = parse_equations(self.formula.value, settings["order"])
        typed = parse_assignments(self.initial.value)
        initial = {name: parse_number(value) for name, value in typed.items()} or None
        del settings["states"]  # the equations name them
        return refit_ode(formulas, table, initial=initial, **settings)


def parse_equations(text: str, order: int) -> dict[str, str]:
    """Return the right-hand side of each line such as `x' = -k*x`, by state."""
    formulas, primes = {}, "'" * order
    for line in filter(str.strip, text.splitlines()):
        match = _EQUATION.fullmatch(line)
        if not match or len(match[2].replace("″", "''")) != order:
            raise SrlangError(
                f'Cannot read "{line.strip()}". With Order set to {order}, write one equation in '
                f"each line, such as x{primes} = -k*x."
            )
        if (state := match[1].strip("`")) in formulas:
            raise SrlangError(f"The state '{state}' has two equations. Keep one.")
        formulas[state] = match[3].strip()
    if not formulas:
        raise SrlangError(f"Type an equation for each state, such as x{primes} = -k*x.")
    return formulas


class TrajectoriesPage(PlotImage):
    def render(self, system: OdeSystem) -> None:
        self.draw_figure(system, partial(plot_trajectories, system, None))


class PhasePage(widgets.VBox):
    def __init__(self, redraw: Action) -> None:
        self.picture, self.x, self.y = PlotImage(), Menu(redraw), Menu(redraw)
        self._menus = make_row(self.y, make_label("against"), self.x)
        super().__init__([self.picture, self._menus])

    def render(self, system: OdeSystem) -> None:
        names = system.variables.phase_variables
        self.x.set_choices(((name, name) for name in names), self.x.choice)
        self.y.set_choices(((name, name) for name in names if name != self.x.choice), self.y.choice)
        set_visible(self._menus, len(names) > 2)
        axes = self.x.choice, self.y.choice
        self.picture.draw((system, axes), partial(system.plot_phase, *axes))


class SystemParametersPage(widgets.HTML):
    _system: Any = None

    def render(self, system: OdeSystem) -> None:
        if system is not self._system:
            name_equation = system.variables.format_equation_name
            lines = [f"{name_equation(x)} = {text}" for x, text in system.symbolic_formulas.items()]
            html = f"<pre>{escape('\n'.join(lines))}</pre>"
            html += render_estimates(system.parameter_table()) if system.params else ""
            html += escape_text("Initial states") + render_estimates(system.initial_state_table())
            self._system, self.value = system, html


class SystemPanel(SelectionPanel):
    def __init__(self, context: PanelContext) -> None:
        self.candidates = SystemListPage(partial(self._select, "A candidate"))
        self.front = SystemListPage(partial(self._select, "Selected from the front"))
        on_fit = partial(self._select_refitted, "Your own equations")
        own_page = EquationsPage(on_fit, context.read_controls)
        self.trajectories, self.phase = TrajectoriesPage(), PhasePage(context.redraw)
        self.parameters = SystemParametersPage()
        self.copy = CopyPage(
            context.redraw, SYSTEM_EXPORTERS, "srlang.fit_ode", context.export_call
        )
        lists = {"Candidates": self.candidates, "Front": self.front, "Own equations": own_page}
        pages = {"Trajectories": self.trajectories, "Phase": self.phase}
        pages |= {"Parameters": self.parameters, "Copy": self.copy}
        super().__init__(context, own_page, lists, pages)

    def _render_model(self, model: OdeSystem) -> str:
        return render_system(model, with_notes=False)

    def render_models(self, controls: SearchSpec, is_running: bool) -> None:
        self._discard_stale_results()
        search: OdeSearch | None = self._search
        report = search.report if search and search.evaluations else None
        if not (report and self.candidates.list.models):
            self._show_note(PREPARING if is_running or report else _INVITATION)
        best = report.best if report else None
        self._default = None
        if search and report:
            self._show_note("" if best else PREPARING if is_running else explain_no_best(search))
            if best:
                self._default = ModelSelection(best, "The most probable system (*)")
            elif nearest := report.get_least_infeasible():
                self._default = ModelSelection(nearest, "The most probable system is not feasible")
        self.candidates.render(report.candidates if report else [], best)
        if get_visible_page(self.sources) is self.front:  # each of its systems takes a fit
            self.front.render(report.front if report else [], best)
        for page in self.candidates, self.front:
            page.list.highlight(self.model)
        self._render_selection(controls, report)

    def _show_note(self, text: str) -> None:
        for page in self.candidates, self.front:
            page.message.show_note(text)

    def render_page(self) -> None:
        system, page = self.model, get_visible_page(self.pages)
        if system is not None and page is self.copy:
            page.render(system, self._context.get_session())
        elif system is not None:
            page.render(system)
