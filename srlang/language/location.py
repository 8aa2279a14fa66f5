"""A position in the source of rules or constraints."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Location:
    file: str
    line: int
    column: int
    text: str  # the whole line
