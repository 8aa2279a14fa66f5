"""Dispatch from models, verdicts and other results to their displays and plots.

Lower layers do not import the UI package: it is registered by name at startup.
"""

from pkgutil import resolve_name
from typing import Any

_package = ""


def register_package(package: str) -> None:
    """Set the package that provides displays and plots. It is imported on first use."""
    global _package
    _package = package


def call_presenter(presenter: str, *arguments: Any) -> Any:
    """Call `presenter` ("module:function" in the registered package) with `arguments`."""
    return resolve_name(f"{_package}.{presenter}")(*arguments)
