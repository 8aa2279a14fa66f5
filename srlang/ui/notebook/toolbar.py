"""Start, Pause, Continue and Reset, and how far the search has come."""

import threading

import ipywidgets as widgets

from srlang.search.budget import RunStopReason
from srlang.ui.display import escape_text, format_progress
from srlang.ui.notebook.controls import Action, add_classes, make_button, set_visible
from srlang.ui.notebook.runner import Runner
from srlang.ui.notebook.session import AnySearch


class Toolbar(widgets.HBox):
    def __init__(self, runner: Runner, toggle: Action, reset: Action, restore: Action) -> None:
        self._runner, self._lock = runner, threading.Lock()
        self.main = add_classes(
            make_button("Start", toggle, button_style="primary", icon="play"), "main"
        )
        self.reset = make_button("Reset", reset, "Put this search aside, to start a new one")
        self.restore = make_button(
            "Previous search", restore, "Swap with the search put aside last"
        )
        self.bar = widgets.FloatProgress(max=1, layout={"width": "140px", "flex": "none"})
        self.status = add_classes(widgets.HTML(), "fill", "status")
        super().__init__([self.main, self.reset, self.restore, self.bar, self.status])
        add_classes(self, "row")

    def render(self, search: AnySearch | None, outdated: bool, has_previous: bool) -> None:
        """Update the toolbar. `outdated` means that the forms require a new search."""
        runner = self._runner
        with self._lock:  # or a thread that read "running" might write last
            running = runner.running
            action = "New search" if outdated else "Continue" if search else "Start"
            self.main.description = "Pause" if running else action
            self.main.icon = "pause" if running else "play"
            self.reset.disabled = search is None
            set_visible(self.restore, has_previous)
            self.bar.value = round(runner.fraction_spent, 3)
            self.status.value = escape_text(self._format_status(search, running))

    def _format_status(self, search: AnySearch | None, running: bool) -> str:
        runner = self._runner
        if running and runner.pausing:
            return "Pausing…"
        if running and not (search and runner.is_searching):
            if search and search.evaluations:
                return "Preparing… What was evaluated is kept."
            return "Preparing… The first search on a machine compiles for about half a minute."
        if runner.error and not runner.has_started:
            return "The search did not start." + " The earlier results are kept." * bool(search)
        if search is None:
            return ""
        count = f"{search.evaluations:,} evaluations"
        if running:
            return f"Searching: {count}"
        if runner.error:
            return f"Stopped by an error after {count}. The results are kept."
        if search.stop_reason in (RunStopReason.INTERRUPTED, None):
            return f"Paused after {count}"
        return format_progress(search)
