"""Files from the user's computer, of any size that can be read. See upload.js."""

import json
from base64 import b64decode
from collections.abc import Callable, Sequence
from html import escape
from pathlib import Path

import ipywidgets as widgets
from traitlets import Unicode

from srlang.data.files import MAX_BYTES
from srlang.errors import SrlangError
from srlang.ui.notebook.controls import Message, add_classes, on_change, set_visible

_SCRIPT = Path(__file__).with_name("upload.js").read_text(encoding="utf-8")
_BUTTON = (
    '<button class="jupyter-button" onclick="this.nextSibling.click()" '
    'title="Upload a file from this computer, or several with a view in each">Upload</button>'
    f'<input type="file" multiple hidden data-most="{MAX_BYTES}" onchange="{escape(_SCRIPT)}">'
)


class _ChunkChannel(widgets.Text):
    value = Unicode().tag(sync=True, echo_update=False)  # or each piece would travel back


class Upload(widgets.HBox):
    """An upload button. `on_upload` receives the name and the content of each file."""

    def __init__(
        self, on_upload: Callable[[Sequence[tuple[str, bytes]]], object], message: Message
    ) -> None:
        self._on_upload, self._message = on_upload, message
        self._sizes: list[tuple[str, int]] = []
        self._contents: list[bytearray] = []
        self.channel = on_change(_ChunkChannel(), self._receive)
        set_visible(self.channel, False)
        super().__init__([widgets.HTML(_BUTTON), self.channel])
        add_classes(self, "upload")

    def _receive(self) -> None:
        if text := self.channel.value:
            with self._message.catch_errors():
                self._store_chunk(json.loads(text))
            self.channel.value = ""

    def _store_chunk(self, packet: dict) -> None:
        if "files" in packet:
            self._sizes = packet["files"]
            self._contents = [bytearray() for _ in self._sizes]
        elif packet["piece"] is None:
            raise SrlangError("The browser cannot read the file. Close it in other programs.")
        else:
            self._contents[packet["file"]] += b64decode(packet["piece"])
        for name, size in self._sizes:
            if size > MAX_BYTES:
                raise SrlangError(f"'{name}' is larger than the limit of {MAX_BYTES >> 20} MiB.")
        received, total = sum(map(len, self._contents)), sum(size for _, size in self._sizes)
        if received < total:
            self._message.show_note(f"Uploading… {received / total:.0%}")
        elif self._sizes:
            contents, self._contents = self._contents, []
            self._on_upload(
                [(n, bytes(c)) for (n, _), c in zip(self._sizes, contents, strict=True)]
            )
