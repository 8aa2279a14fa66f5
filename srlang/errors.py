"""The base class of user-facing errors, and spelling suggestions for their messages."""

from collections.abc import Iterable
from difflib import get_close_matches


class SrlangError(ValueError):
    """Invalid input. The message gives the location, the cause and the fix."""

    def _render_traceback_(self) -> list[str]:
        """Return the lines that IPython shows instead of an internal traceback."""
        return [f"{type(self).__name__}: {self}"]


def find_nearest_name(name: str, known: Iterable[str]) -> str | None:
    """Return the entry of `known` most similar to `name`, ignoring case, or None."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    matches = get_close_matches(name.lower(), by_lower_case, n=1)
    return by_lower_case[matches[0]] if matches else None


def suggest_name(name: str, known: Iterable[str]) -> str:
    """Return a sentence that suggests the nearest name in `known`, or lists the choices."""
    choices = list(known)
    if nearest := find_nearest_name(name, choices):
        return f"Did you mean '{nearest}'?"
    shown = ", ".join(choices[:30]) + (", ..." if len(choices) > 30 else "")
    return f"Choose from: {shown}." if choices else "There are none to choose from."
