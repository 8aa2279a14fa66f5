"""A search with its current specification and the history of its revisions."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from srlang.api import Search
from srlang.dynamics.ode_search import OdeSearch
from srlang.search.budget import RunStopReason
from srlang.storage import RUNTIME_OPTIONS
from srlang.ui.notebook.description import SOURCES, SearchSpec

type AnySearch = Search | OdeSearch


class Revision(NamedTuple):
    evaluations: int  # done before it
    sources: Mapping[str, Any]


class RunRecord(NamedTuple):
    """A run of an `OdeSearch`, whose steps depend on its budget and not only on its count."""

    start: int  # evaluations done before it
    end: int
    budget: int | None  # None for the default


class SearchSession:
    def __init__(self, search: AnySearch, description: SearchSpec, is_new: bool) -> None:
        self.search, self.initial, self.description = search, description, description
        self.revisions: list[Revision] = []
        self.is_complete = is_new  # every revision is recorded
        self.runs: list[RunRecord] = []  # the uninterrupted ones that a call can repeat
        self._expected_count = 0 if is_new else None  # at the start of the next such run
        self._options, self._applying = search.problem.options, False

    def record_run(self, run: RunRecord) -> None:
        """Record a run that has just ended, if it and all before it can be repeated."""
        is_cut_short = self.search.stop_reason in (RunStopReason.INTERRUPTED, RunStopReason.SECONDS)
        if run.start == self._expected_count and not is_cut_short:
            self.runs.append(run)
            self._expected_count = run.end
        else:
            self._expected_count = None

    def apply_description(self, requested: SearchSpec) -> AnySearch:
        """Apply the rules, constraints and runtime options of `requested` to the search."""
        differences = self.description.find_differences(requested)
        self._applying = True
        try:
            if set(differences) & set(RUNTIME_OPTIONS):
                options = requested.select_settings(RUNTIME_OPTIONS) | {"progress": False}
                self.search.reconfigure(**options)
                self._expected_count = None  # it keeps only what a saved search does
                self.description = self.description.replace_settings(**options)
            if sources := requested.select_settings(
                name for name in SOURCES if name in differences
            ):
                is_expected = self.search.evaluations == self._expected_count
                self.search.revise(**sources)
                self._expected_count = self.search.evaluations if is_expected else None
                self.revisions.append(Revision(self.search.evaluations, sources))
            self.description = requested
        finally:
            self._options, self._applying = self.search.problem.options, False
        return self.search

    def sync_settings(self) -> dict[str, Any]:
        """Return and record the settings that other code has changed since the last call."""
        # Not the problem's identity, which also changes when a search adapts its loss.
        if self._applying or self._options is self.search.problem.options:
            return {}
        assert self.description.origin is not None
        self._options, self.is_complete = self.search.problem.options, False
        actual = SearchSpec.from_search(self.search, self.description.origin)
        differences = self.description.find_differences(actual)
        changes = actual.select_settings(
            n for n in differences if n in (*SOURCES, *RUNTIME_OPTIONS)
        )
        self.description = self.description.replace_settings(**changes)
        return changes
