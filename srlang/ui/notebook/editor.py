"""An editor for rules or constraints, which checks them as they are typed."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ipywidgets as widgets

from srlang.errors import SrlangError
from srlang.language import LanguageError, limits
from srlang.language.sources import Source, SourceLoader
from srlang.language.statements import SourceText, join_sources
from srlang.language.syntax import Kind
from srlang.textfile import decode_text, read_bytes
from srlang.ui.notebook.controls import (
    Action,
    Message,
    add_classes,
    make_button,
    make_row,
    on_change,
    set_visible,
)
from srlang.ui.notebook.file_bar import FileBar

_MIN_ROWS = 3


class Editor(widgets.VBox):
    """`load` checks the text, and returns it as a set of rules or constraints."""

    def __init__(
        self, kind: Kind, example: str, load: Callable[[tuple[SourceText]], Any], on_edit: Action
    ) -> None:
        self.kind, self._load, self._on_edit = kind, load, on_edit
        self._undo_text = ""
        self.loaded: Any = None  # None while the text has an error
        self.area = on_change(
            add_classes(widgets.Textarea(placeholder=example), "fill"), self.validate
        )
        self.gutter, self.message = add_classes(widgets.HTML(), "gutter"), Message()
        self.files = FileBar(f".{kind}", self._open_file, self._save_file)
        self.undo = make_button("Bring back the earlier text", self._undo_replace)
        set_visible(self.undo, False)
        container = add_classes(widgets.HBox([self.gutter, self.area]), "editor", kind)
        super().__init__([container, self.message, make_row(self.undo)])

    @property
    def source(self) -> Any:
        """The rules or constraints, or their text while it has an error."""
        return self.area.value if self.loaded is None else self.loaded

    @property
    def passages(self) -> tuple[SourceText]:
        return (SourceText(self.kind, self.area.value),)

    def read(self) -> Any:
        return self._load(self.passages)

    def validate(self) -> None:
        error_line, loaded = 0, None
        try:
            loaded = self.read()
            self.message.clear()
        except SrlangError as error:
            self.message.show_error(error)
            if isinstance(error, LanguageError) and error.location.file == self.kind:
                error_line = error.location.line
        self.loaded = loaded
        # The text never scrolls by itself, so that the numbers stay beside their lines.
        count = self.area.value.count("\n") + 1
        self.area.rows = max(count + 1, _MIN_ROWS)
        numbers = (
            f"<mark>{n:2}</mark>" if n == error_line else f"{n:2}" for n in range(1, count + 1)
        )
        self.gutter.value = "<pre>" + "\n".join(numbers) + "</pre>"
        self._on_edit()

    def set_source(self, source: Source) -> None:
        """Load an option's value. Errors in a file or a text are shown, not raised."""
        name = os.fspath(source) if isinstance(source, str | os.PathLike) else ""
        is_file = isinstance(source, os.PathLike) or name.endswith(f".{self.kind}")
        if is_file and "\n" not in name:
            self.area.value = self._read_file(Path(name))[0]
            self.files.name.value = name
        else:
            try:
                self.area.value = join_sources(self._collect_passages(source))
            except LanguageError:
                if not isinstance(source, str):
                    raise
                self.area.value = source
        self.validate()

    def append_line(self, line: str) -> None:
        lines = self.area.value.rstrip().splitlines()
        self.area.value = "".join(f"{each}\n" for each in (*lines, line))

    def replace(self, text: str) -> None:
        self.files.forget_file()
        if text.strip() != self.area.value.strip():
            self._undo_text, self.area.value = self.area.value, text
            set_visible(self.undo, self._undo_text.strip())

    def _undo_replace(self) -> None:
        self.replace(self._undo_text)

    def _collect_passages(self, source: Source) -> tuple[SourceText, ...]:
        gathering = SourceLoader(self.kind)
        gathering.add(source)
        return tuple(gathering.passages)

    def _read_file(self, path: Path) -> tuple[str, bool]:
        """Return a file's text with its includes expanded, and whether that is verbatim."""
        text = decode_text(read_bytes(path, limits.MAX_FILE_SIZE))
        try:
            passages = self._collect_passages(path)
        except LanguageError:
            passages = ()
        verbatim = all(passage.file in (str(path), "<rules>") for passage in passages)
        text = text if verbatim else join_sources(passages)
        return text.replace("\r\n", "\n").replace("\r", "\n"), verbatim

    def _open_file(self, path: Path) -> bool:
        text, verbatim = self._read_file(path)
        self.replace(text)
        return verbatim

    def _save_file(self, path: Path) -> None:
        path.write_text(self.area.value, encoding="utf-8")
