"""The selected model, the front and the search's call, as text to copy."""

from collections.abc import Callable, Mapping
from functools import partial
from html import escape
from typing import Any

import ipywidgets as widgets
lazy from openpyxl.utils import get_column_letter
lazy from sympy import srepr

from srlang.dynamics.system import OdeSystem
from srlang.errors import SrlangError
from srlang.models.model import Model
from srlang.ui.display import escape_text, format_equation
from srlang.ui.notebook.controls import Action, add_classes, on_change
from srlang.ui.notebook.session import SearchSession

# The selection is copied, since browsers offer their clipboard only to pages served by HTTPS.
_COPY = (
    "getSelection().selectAllChildren(this.nextSibling);"
    "this.textContent = document.execCommand('copy') ? 'Copied' : 'Press Ctrl+C'"
)
_LANGUAGES = "C", "Fortran", "Julia", "Excel", "JAX", "PyTorch"
_COMMENT_MARKS = {"C": "//", "Fortran": "!", "Excel": ""}


def _export_code(language: str, model: Any) -> str:
    """Return a Model or an OdeSystem as code in language, with one function per view."""
    key = language.lower().replace("pytorch", "torch")
    name = "model" if language == "Python" else "f"
    if not model.views:
        return model.to_code(key, name)
    mark = _COMMENT_MARKS.get(language, "#")
    return "\n\n".join(
        f"{mark} view {label!r}\n{view.to_code(key, f'{name}_{number}')}".lstrip()
        for number, (label, view) in enumerate(model.views.items(), 1)
    )


def _describe_cells(model: Model) -> str:
    cells = (f"{name} from {get_column_letter(at)}2" for at, name in enumerate(model.features, 1))
    return f"It reads {', '.join(cells)}."


def _export_sympy(model: Model | OdeSystem) -> str:
    return f"from sympy import *\n\nmodel = {srepr(model.sympy())}\n"


MODEL_EXPORTERS: dict[str, Callable[[Model], str]] = {
    "LaTeX": lambda model: f"$${format_equation(model)}$$",
    "LaTeX, symbolic": lambda model: f"$${format_equation(model, symbolic=True)}$$",
    "Python": partial(_export_code, "Python"),
    "SymPy": _export_sympy,
    "Formula": lambda model: model.formula,
    **{language: partial(_export_code, language) for language in _LANGUAGES},
}
SYSTEM_EXPORTERS: dict[str, Callable[[OdeSystem], str]] = {
    "LaTeX": lambda system: f"$${system.latex()}$$",
    "LaTeX, symbolic": lambda system: f"$${system.latex(symbolic=True)}$$",
    "Python": partial(_export_code, "Python"),
    "SymPy": _export_sympy,
    "Formulas": lambda system: repr(system.formulas),
    **{language: partial(_export_code, language) for language in _LANGUAGES},
}


def _export_front(session: SearchSession) -> str:
    return session.search.front.to_csv(index=False, lineterminator="\n")


class CopyPage(widgets.VBox):
    def __init__(
        self,
        redraw: Action,
        exporters: Mapping[str, Callable[[Any], str]],
        function_name: str,
        export_call: Callable[[SearchSession], str],
    ) -> None:
        self._exporters = exporters
        self._search_exporters = {
            "Front as CSV": _export_front,
            f"{function_name} call": export_call,
        }
        self.form = on_change(
            widgets.ToggleButtons(options=[*exporters, *self._search_exporters]), redraw
        )
        self.snippet = add_classes(widgets.HTML(), "snippet")
        self.hint = add_classes(widgets.HTML(), "hint")
        super().__init__([add_classes(self.form, "chips", "wide"), self.snippet, self.hint])

    def render(self, model: Model | OdeSystem, session: SearchSession | None) -> None:
        form = self.form.value
        self.hint.value = ""
        if form == "Excel" and isinstance(model, Model):
            self.hint.value = escape_text(_describe_cells(model))
        try:
            if form in self._exporters:
                self._show_snippet(self._exporters[form](model))
            elif session and session.search.evaluations:
                self._show_snippet(self._search_exporters[form](session))
            else:
                raise SrlangError("There is no search yet. Press Start.")
        except SrlangError as error:
            self.snippet.value = escape_text(error)

    def _show_snippet(self, text: str) -> None:
        copy = f'<button class="jupyter-button" onclick="{_COPY}">Copy</button>'
        self.snippet.value = f"{copy}<pre>{escape(text)}</pre>"
