"""Errors that show their source location."""

import unicodedata

from srlang.errors import SrlangError
from srlang.language.location import Location

_CONTEXT = 70  # characters shown on either side of the caret


class LanguageError(SrlangError):
    """An error at a source location in a formula, a rule or a constraint."""

    def __init__(self, location: Location, cause: str) -> None:
        super().__init__(location, cause)
        self.location = location
        self.cause = cause

    def __str__(self) -> str:
        location = self.location
        line = "".join(char if char.isprintable() else " " for char in location.text)
        before, after = line[: location.column - 1].lstrip(), line[location.column - 1 :]
        if len(before) > _CONTEXT:
            before = "..." + before[-_CONTEXT:]
        if len(after) > _CONTEXT:
            after = after[:_CONTEXT] + "..."
        return (
            f"{location.file}, line {location.line}, column {location.column}: {self.cause}\n"
            f"    {(before + after).rstrip()}\n"
            f"    {' ' * sum(map(_get_display_width, before))}^"
        )


def _get_display_width(char: str) -> int:
    """Return the number of terminal cells that `char` occupies."""
    if unicodedata.combining(char):
        return 0
    return 2 if unicodedata.east_asian_width(char) in "WF" else 1


def format_reference(other: Location, current: Location) -> str:
    """Return "line N" for `other`, with its file name if that differs from `current`'s."""
    return f"line {other.line}" + ("" if other.file == current.file else f" of {other.file}")
