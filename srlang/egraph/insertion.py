"""The search's interface to the graph: one formula and one saturation step at a time."""

from collections.abc import Collection, Mapping, Sequence

from srlang.compiled import Array, inline, inner
from srlang.egraph.building import create_empty_graph, reserve_tape_buffers
from srlang.egraph.compiler import compile_rules
from srlang.egraph.congruence import rebuild, replace
from srlang.egraph.store import NONE, Graph, find, reserve_nodes, resolve
from srlang.egraph.tapes import extract, fold_constants, insert, lookup
from srlang.expr.expression import Op
from srlang.language.statements import Range, RuleSet

_MAX_ROUNDS = 4
_SLACK = 3  # cancelling saves more than this, and would give each class infinitely many forms


def create_graph(
    rule_set: RuleSet,
    variables: Sequence[str],
    domain: Mapping[str, Range],
    max_size: int,
    operators: Collection[Op] | None = None,
) -> Graph:
    """Return a graph for a search. Shipped rules introduce only `operators`, if given.

    It accepts formulas of up to 2*max_size + 8 nodes, since they may shrink.
    """
    rules = compile_rules(rule_set, variables, True, operators)
    graph = create_empty_graph(rules, variables, domain, 0)
    graph.searching, graph.max_size = True, max_size
    # Shipped rules are written for smallest forms; a user's may use x*x for square(x).
    graph.slack = 0 if all(rule.shipped for rule in rule_set.rules) else _SLACK
    reserve_tape_buffers(graph, _get_max_tape_length(graph))
    reserve_capacity(graph, 1)
    return graph


def reserve_capacity(graph: Graph, formula_count: int) -> None:
    """Reserve nodes for `formula_count` calls of `insert_and_simplify`."""
    reserve_nodes(graph, graph.node_count + formula_count * _get_max_new_nodes(graph))


@inline
def _get_max_tape_length(graph: Graph) -> int:
    return 2 * graph.max_size + 8


@inline
def _get_rule_budget(graph: Graph) -> int:
    return 16 * graph.max_size + 64


@inline
def _get_max_new_nodes(graph: Graph) -> int:
    """Return the most nodes one formula can add: the rule budget plus two tape insertions."""
    return _get_rule_budget(graph) + 4 * _get_max_tape_length(graph)


@inner
def has_capacity(graph: Graph) -> bool:
    """Return whether enough nodes are reserved for one more `insert_and_simplify`."""
    needed = graph.node_count + _get_max_new_nodes(graph)
    return needed <= len(graph.nodes) and 4 * needed <= 3 * len(graph.table)


@inner
def get_visit_index(graph: Graph, cls: int) -> int:
    """Return the formula index recorded for `cls`, or else for its replacement, or NONE."""
    if cls == NONE:
        return NONE
    index = graph.nodes[find(graph, cls)].visit
    return index if index != NONE else graph.nodes[resolve(graph, cls)].visit


@inner
def insert_and_simplify(graph: Graph, tape: Array, out: Array) -> tuple[int, int]:
    """Insert a formula, apply the rules, and write its smallest form to `out`.

    Returns the class and the form's length. The class is NONE if the formula is defined nowhere.
    """
    if len(tape) > _get_max_tape_length(graph):
        return NONE, 0
    graph.node_limit = graph.node_count + _get_rule_budget(graph)
    folded = graph.folded[: fold_constants(graph, tape, graph.folded)]
    cls, length = NONE, 0
    for attempt in range(1, _MAX_ROUNDS + 1):
        is_last = attempt == _MAX_ROUNDS or graph.node_count >= graph.node_limit
        cls = insert(graph, folded, not is_last)
        length = extract(graph, cls, folded, out)
        if is_last:
            break
        clock, is_unchanged = graph.version, graph.parts[len(folded) - 1].flag
        if not is_unchanged and graph.node_count < graph.node_limit:
            # The rules have not yet seen the inside of the new form.
            replace(graph, cls, insert(graph, out[:length], True))
            rebuild(graph)
        if graph.version == clock and lookup(graph, folded) == cls:
            break
    row = graph.nodes[cls]
    return cls if row.lo <= row.hi else NONE, length
