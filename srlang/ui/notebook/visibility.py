"""Notebook event hooks that pause and refresh a workbench."""

from typing import Any
from weakref import WeakKeyDictionary

from IPython import get_ipython

_cells: WeakKeyDictionary[Any, set[str]] = WeakKeyDictionary()  # that made or show each workbench


def pause_when_hidden(workbench: Any) -> None:
    """Pause when its last view is removed: its output is cleared, or its cell deleted."""
    workbench._view_count = 0  # the front end counts views once this is not None
    workbench.observe(lambda change: change.new or workbench.pause(), "_view_count")


def register_cell_hooks(workbench: Any) -> None:
    """Refresh after each cell, and pause when its own cell runs again.

    Its views go uncounted if the page was reloaded, or the workbench never drawn.
    """
    shell = get_ipython()
    if shell is None:
        return
    cells = _cells.setdefault(workbench, set())
    if cell := getattr(shell, "parent_header", {}).get("metadata", {}).get("cellId"):
        cells.add(cell)
    if _on_pre_run_cell not in shell.events.callbacks["pre_run_cell"]:
        shell.events.register("pre_run_cell", _on_pre_run_cell)
        shell.events.register("post_run_cell", _on_post_run_cell)


def _on_pre_run_cell(info: Any) -> None:
    for workbench, cells in list(_cells.items()):
        if info.cell_id in cells:
            workbench.pause()


def _on_post_run_cell(_: Any) -> None:
    for workbench in list(_cells):
        workbench.refresh()
