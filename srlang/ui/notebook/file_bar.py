"""A file's name, with buttons to open and to save it."""

from collections.abc import Callable
from pathlib import Path

import ipywidgets as widgets

from srlang.errors import SrlangError
from srlang.ui.notebook.controls import (
    Message,
    make_button,
    make_row,
    make_text_box,
    on_change,
    set_visible,
)


class FileBar(widgets.VBox):
    """Saving asks first, unless the file is the one last opened or saved and is unchanged since.

    `read` says whether what it opened would be saved as the same file. `write` may return a remark.
    """

    def __init__(
        self, suffix: str, read: Callable[[Path], bool], write: Callable[[Path], str | None]
    ) -> None:
        self._suffix, self._read, self._write = suffix, read, write
        self._known_stamp: object = None
        self.name = on_change(make_text_box(f"name{suffix}"), self._hide_confirmation)
        self.replace = make_button("Replace it", self._overwrite, button_style="danger")
        self.message = Message()
        bar = make_row(
            self.name, make_button("Open", self.open_file), make_button("Save", self.save)
        )
        super().__init__([bar, self.message, make_row(self.replace)])
        self._hide_confirmation()

    def _hide_confirmation(self) -> None:
        set_visible(self.replace, False)
        self.message.clear()

    def _get_path(self) -> Path:
        name = self.name.value.strip().strip("\"'")
        if not name:
            raise SrlangError(f"Type the file's name, such as pump{self._suffix}.")
        path = Path(name).expanduser()
        return path if path.suffix else Path(f"{path}{self._suffix}")

    def forget_file(self) -> None:
        """Forget the last opened or saved file, so that overwriting it needs confirmation."""
        self._known_stamp = None

    def open_file(self) -> None:
        self._hide_confirmation()
        with self.message.catch_errors("Opening…"):
            path = self._get_path()
            self._known_stamp = _get_file_stamp(path) if self._read(path) else None

    def save(self, overwrite: bool = False) -> None:
        self._hide_confirmation()
        with self.message.catch_errors("Saving…"):
            path = self._get_path()
            if path.is_dir():
                raise SrlangError(f"'{path}' is a directory. Add a file's name.")
            if not overwrite and path.exists() and _get_file_stamp(path) != self._known_stamp:
                self.message.show_note(f"'{path}' exists. Choose another name, or replace it.")
                set_visible(self.replace, True)
                return
            try:
                remark = self._write(path)
            except OSError as error:
                raise SrlangError(f"Cannot write '{path}': {error.strerror}.") from None
            self._known_stamp = _get_file_stamp(path)
            self.message.show_note(f"Saved to {path.absolute()}\n{remark or ''}".strip())

    def _overwrite(self) -> None:
        self.save(overwrite=True)


def _get_file_stamp(path: Path) -> object:
    status = path.stat()
    return path.resolve(), status.st_mtime_ns, status.st_size
