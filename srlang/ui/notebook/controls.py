"""Small widgets that the parts of the workbench share."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from html import escape
from numbers import Real
from typing import Any

import ipywidgets as widgets
import numpy as np

from srlang.data.tables import to_column_name
from srlang.errors import SrlangError
from srlang.language import LanguageError
from srlang.ui.display import escape_text
from srlang.ui.notebook.form_messages import adapt_message

Action = Callable[[], object]
_VECTOR = "(the values given)"


def add_classes(widget: Any, *classes: str) -> Any:
    for name in classes:
        widget.add_class(f"sr-{name}")
    return widget


def set_visible(widget: Any, visible: object) -> None:
    (widget.remove_class if visible else widget.add_class)("sr-hidden")


def share_styles(root: Any) -> None:
    """Make the descendants of `root` share each Layout and Style that has the same values.

    They are most of the models that a reloaded page must fetch. Afterwards, change appearance by
    CSS classes only.
    """
    shared: dict[str, Any] = {}
    pending = list(root.children)
    while pending:
        widget = pending.pop()
        pending += getattr(widget, "children", ())
        for name in filter(widget.has_trait, ("layout", "style")):
            own = getattr(widget, name)
            if (first := shared.setdefault(repr(own), own)) is not own:
                setattr(widget, name, first)
                own.close()


def on_change(widget: Any, action: Action, name: str = "value") -> Any:
    widget.observe(lambda _: action(), name)
    return widget


def on_enter(box: Any, action: Action) -> Any:
    # Not `on_submit`, which is deprecated; a change of value would also come from leaving the box.
    box.on_msg(lambda _, content, __: content.get("event") == "submit" and action())
    return box


def make_button(text: str, action: Action, tooltip: str = "", **traits: Any) -> Any:
    widget = widgets.Button(description=text, tooltip=tooltip, **traits)
    widget.on_click(lambda _: action())
    return widget


def make_text_box(placeholder: str, tooltip: str = "") -> Any:
    return add_classes(
        widgets.Text(placeholder=placeholder, tooltip=tooltip or placeholder), "fill"
    )


def make_label(text: str, style: str = "word") -> Any:
    return add_classes(widgets.HTML(escape_text(text)), style)


def make_row(*children: Any) -> Any:
    return add_classes(widgets.HBox(children), "row")


def make_field(label: str, control: Any, tooltip: str = "") -> Any:
    name = widgets.HTML(f'<span title="{escape(tooltip)}">{escape_text(label)}</span>')
    return make_row(add_classes(name, "label"), add_classes(control, "fill"))


def make_tabs(pages: Mapping[str, Any], container: Any = widgets.Tab) -> Any:
    return container(list(pages.values()), titles=list(pages))


def make_accordion(title: str, page: Any) -> Any:
    accordion = make_tabs({title: page}, widgets.Accordion)
    accordion.selected_index = None
    return accordion


def parse_number(text: str) -> Any:
    """Return text as a number, or unchanged for the option's validator to reject."""
    digits = text.replace(",", "") if re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+", text) else text
    for convert in (int, float):
        with suppress(ValueError):
            return convert(digits)
    return text


class Message(widgets.HTML):
    """An area for an error, a warning or a note, hidden while it is empty."""

    def __init__(self) -> None:
        super().__init__()
        self.clear()

    def clear(self) -> None:
        self.show_note("")

    def show_note(self, text: str) -> None:
        self._set_content("note", text and escape_text(adapt_message(text)))

    def show_warning(self, text: str) -> None:
        self._set_content("warning", text and escape_text(adapt_message(text)))

    def dismiss_error(self) -> None:
        """Clear the message if it is an error, since its cause may have been fixed."""
        if self._kind == "error":
            self.clear()

    def show_error(self, error: BaseException) -> None:
        if isinstance(error, LanguageError):
            first, _, excerpt = str(error).partition("\n")
            self._set_content("error", f"{escape_text(first)}<pre>{escape(excerpt)}</pre>")
        else:
            expected = isinstance(error, SrlangError)
            text = adapt_message(str(error)) if expected else f"{type(error).__name__}: {error}"
            self._set_content("error", escape_text(text))

    def _set_content(self, kind: str, html: str) -> None:
        self._kind = kind
        self.value = html and f'<div class="sr-message sr-{kind}">{html}</div>'
        set_visible(self, html)

    @contextmanager
    def catch_errors(self, status: str = "") -> Iterator[None]:
        """Show status, then any exception, since JupyterLab hides a callback's traceback."""
        self.show_note(status)
        status_html = self.value
        try:
            yield
        except Exception as error:
            self.show_error(error)
        if self.value == status_html:
            self.clear()


class Menu(widgets.Dropdown):
    """A dropdown whose choices may be anything, arrays included."""

    def __init__(self, on_edit: Action) -> None:
        super().__init__()
        self._choices: list[Any] = []
        self._updating = False
        self.observe(lambda _: self._updating or on_edit(), "index")

    @property
    def choice(self) -> Any:
        return None if self.index is None else self._choices[self.index]

    def set_choices(self, choices: Iterable[tuple[str, Any]], selected: Any = None) -> None:
        """Set the (label, choice) pairs and the selection, without calling `on_edit`."""
        pairs = list(choices)
        self._choices = [choice for _, choice in pairs]
        matches = (
            at
            for at, choice in enumerate(self._choices)
            if choice is selected
            or (type(choice) is type(selected) in (str, int) and choice == selected)
        )
        self._updating = True
        with self.hold_sync():
            self.options = [(label, at) for at, (label, _) in enumerate(pairs)]
            self.index = next(matches, 0 if pairs else None)
        self._updating = False

    def set_columns(
        self,
        titles: Mapping[str, str],
        given: Any,
        optional: bool = False,
        extra: Iterable[tuple[str, Any]] = (),
    ) -> None:
        """Offer the columns in `titles`, and select `given`: a column, a number or a vector."""
        choices: list[tuple[str, Any]] = [("none", None)] * optional
        choices += [*((title, name) for name, title in titles.items()), *extra]
        if isinstance(given, str | int) and to_column_name(given) in titles:
            given = to_column_name(given)
        elif not any(given is choice for _, choice in choices):
            choices.append((str(given) if np.isscalar(given) else _VECTOR, given))
        self.set_choices(choices, given)


class ColumnOrNumberBox(widgets.Combobox):
    """A text box that suggests columns. It also holds a vector that was given from Python."""

    def __init__(self, on_edit: Action) -> None:
        super().__init__(placeholder="a column or a number", continuous_update=False)
        self._vector: Any = None
        self._updating = False
        on_change(self, lambda: self._updating or on_edit())

    @property
    def choice(self) -> Any:
        text = self.value.strip()
        if text in self.options or not text:
            return text or None
        return self._vector if text == _VECTOR else parse_number(text)

    def set_choices(self, columns: Iterable[str], given: Any) -> None:
        """Set the suggestions and the value, without calling `on_edit`."""
        self._updating, self._vector, self.options = True, given, tuple(columns)
        if given is None or isinstance(given, str):
            self.value = given or ""
        elif isinstance(given, dict) and all(map(np.isscalar, given.values())):
            self.value = ", ".join(f"{name} = {source}" for name, source in given.items())
        else:
            self.value = f"{given:.15g}" if isinstance(given, Real) else _VECTOR
        self._updating = False


class ToggleGroup(widgets.Box):
    """A toggle button for each name."""

    def __init__(self, on_edit: Action) -> None:
        super().__init__()
        add_classes(self, "chips", "wrap")
        self._on_edit, self._updating = on_edit, False
        self.buttons: dict[str, Any] = {}
        self._names: list[str] = []

    @property
    def selected(self) -> list[str]:
        return [name for name in self._names if self.buttons[name].value]

    def set_choices(self, titles: Mapping[str, str], selected: Iterable[str]) -> None:
        """Set the buttons. `titles` maps each name to its text."""
        self._names, selected = list(titles), set(selected)
        self._updating = True
        for name, title in titles.items():
            if name not in self.buttons:
                chip = widgets.ToggleButton()
                self.buttons[name] = on_change(chip, lambda: self._updating or self._on_edit())
            chip = self.buttons[name]
            chip.description, chip.tooltip, chip.value = title, title, name in selected
        self.children = [self.buttons[name] for name in titles]
        self._updating = False
