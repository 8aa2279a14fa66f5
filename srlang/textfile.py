"""Reading and decoding user-supplied text files."""

from pathlib import Path

lazy from bs4.dammit import UnicodeDammit

from srlang.errors import SrlangError


def decode_text(content: bytes) -> str:
    """Decode `content` as UTF-8, UTF-16 with a byte order mark, or Windows-1252."""
    if not content:  # it would log that some characters were replaced
        return ""
    return UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""


def read_bytes(path: Path, limit: int) -> bytes:
    """Return the content of `path`. Raise if it is unreadable or exceeds `limit` bytes."""
    try:
        with path.expanduser().open("rb") as file:
            too_large = path.expanduser().stat().st_size > limit
            content = b"" if too_large else file.read(limit + 1)
    except OSError as error:
        raise SrlangError(f"Cannot read '{path}': {error.strerror}. Check the path.") from None
    if too_large or len(content) > limit:
        raise SrlangError(f"'{path}' is larger than the limit of {limit / 2**20:,.0f} MiB.")
    return content
