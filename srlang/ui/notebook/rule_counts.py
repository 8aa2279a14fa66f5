"""A table of how often each rule has fired in a search."""

import ipywidgets as widgets

from srlang.api import Search
from srlang.ui.display import escape_text, format_count, render_table
from srlang.ui.notebook.controls import add_classes


class RuleCounts(widgets.HTML):
    def __init__(self) -> None:
        super().__init__()
        add_classes(self, "table")

    def render(self, search: Search | None) -> None:
        self.value = _render_counts(search) if search and search.evaluations else ""


def _render_counts(search: Search) -> str:
    """Return a table of all the user's rules, then the shipped ones that fired."""
    counts = search.rule_counts
    user_rules = dict.fromkeys(rule.name for rule in search.problem.rules.rules if not rule.shipped)
    fired = (name for name, count in counts.items() if count and name not in user_rules)
    names = [*user_rules, *sorted(fired, key=lambda name: -counts[name])]
    rows = [[f"{counts.get(name, 0):,}", escape_text(name)] for name in names]
    saved = escape_text(
        f"The e-graph has saved {format_count(search.evaluations_saved, 'evaluation')}."
    )
    return saved + (render_table(["times fired", "rule"], rows, numeric=1) if rows else "")
