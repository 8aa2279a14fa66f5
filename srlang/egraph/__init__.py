"""The e-graph. Start at `store` (data layout) and `insertion` (the search's interface)."""

from srlang.egraph.building import get_rule_counts
from srlang.egraph.congruence import mark_visited
from srlang.egraph.insertion import (
    create_graph,
    get_visit_index,
    has_capacity,
    insert_and_simplify,
    reserve_capacity,
)
from srlang.egraph.pattern_search import get_subtree_classes, match_classes
from srlang.egraph.store import Graph, find, get_class_size, resolve
from srlang.egraph.tapes import extract_class, fold_constants, lookup
from srlang.egraph.tighter_forms import find_equivalent_forms

__all__ = [
    "Graph",
    "create_graph",
    "extract_class",
    "find",
    "find_equivalent_forms",
    "fold_constants",
    "get_class_size",
    "get_rule_counts",
    "get_subtree_classes",
    "get_visit_index",
    "has_capacity",
    "insert_and_simplify",
    "lookup",
    "mark_visited",
    "match_classes",
    "reserve_capacity",
    "resolve",
]
