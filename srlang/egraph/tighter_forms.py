"""Equivalent forms of an expression with tighter interval enclosures.

An enclosure is exact when each variable occurs once, so extraction minimises occurrences.
"""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from srlang.compiled import Array, kernel
from srlang.egraph.saturation import Saturation, compile_shipped_rules
from srlang.egraph.store import DUPLICATE, NONE, Graph, find
from srlang.expr.expression import Expr, Op, number
from srlang.expr.tape import get_arity, is_parameter
from srlang.language.statements import Range

_MAX_STEPS, _MAX_NODES = 6, 600
_VARIABLE_COST, _PRIORITY_VARIABLE_COST = 1e3, 1e6  # any other node costs 1


def find_equivalent_forms(expr: Expr, domain: Mapping[str, Range], count: int) -> list[Expr]:
    """Up to `count` other forms, exactly equal to `expr` wherever it is defined on the domain.

    Each repeats some variable less often than `expr` does, or is smaller; the one with the fewest
    occurrences in all comes first. A form may be defined where `expr` is not. Parameters count as
    the numbers that they hold.
    """
    expr = expr.map_leaves(lambda leaf: number(leaf.value) if is_parameter(leaf.op) else leaf)
    occurrences = _count_occurrences(expr)
    repeated = [name for name, times in occurrences.most_common() if times > 1]
    if not repeated or not all(np.isfinite(node.value) for node in expr.iter_nodes()):
        return []
    ranges = {name: domain.get(name, (-np.inf, np.inf)) for name in occurrences}
    saturation = Saturation(compile_shipped_rules(), ranges)
    root = saturation.add(expr)
    saturation.run(_MAX_STEPS, _MAX_NODES + 8 * expr.size)

    uniform = np.full(len(ranges), _VARIABLE_COST)
    prioritized = repeated[:count] if len(ranges) > 1 else []
    weightings = [
        uniform,
        *(
            np.where(np.array(list(ranges)) == name, _PRIORITY_VARIABLE_COST, uniform)
            for name in prioritized
        ),
        np.ones(len(ranges)),
    ]
    forms = dict.fromkeys(_extract_cheapest(saturation, root, weights) for weights in weightings)
    return [f for f in forms if f.size < expr.size or occurrences - _count_occurrences(f)][:count]


def _count_occurrences(expr: Expr) -> Counter[str]:
    return Counter(node.name for node in expr.iter_nodes() if node.op == Op.VARIABLE)


def _extract_cheapest(saturation: Saturation, root: int, weights: Array) -> Expr:
    """Return the cheapest form under `weights`. Inexact constants stay unevaluated."""
    graph = saturation.graph
    choices = np.empty(graph.node_count, np.int64)
    _choose_nodes(graph, weights, np.full(graph.node_count, np.inf), choices)
    ops, lefts, rights = (graph.nodes[field] for field in ("op", "left", "right"))
    built: dict[int, Expr] = {}
    pending = [choices.item(root)]
    while pending:
        node = pending[-1]
        op = ops.item(node)
        children = [choices.item(side.item(node)) for side in (lefts, rights)[: get_arity(op)]]
        if missing := [child for child in children if child not in built]:
            pending += missing
        else:
            args = tuple(built[child] for child in children)
            built[pending.pop()] = Expr(Op(op), args) if args else saturation.get_leaf(node)
    return built[choices.item(root)]


@kernel
def _choose_nodes(graph: Graph, weights: Array, costs: Array, choices: Array) -> None:
    """Fill `choices` with the root node of each class's cheapest form under `weights`."""
    improved = True
    while improved:
        improved = False
        for node in range(graph.node_count):
            row, cls = graph.nodes[node], find(graph, node)
            cost, choice = weights[row.left] if row.op == Op.VARIABLE else 1.0, node
            if row.op >= Op.NEG:
                cost += costs[find(graph, row.left)]
                cost += costs[find(graph, row.right)] if row.op >= Op.ADD else 0.0
            if row.stepped == DUPLICATE:
                cost = np.inf
            if node == cls and row.replacement != NONE:
                wider = find(graph, row.replacement)
                if costs[wider] < cost:
                    cost, choice = costs[wider], choices[wider]
            if cost < costs[cls]:
                costs[cls], choices[cls], improved = cost, choice, True
    for node in range(graph.node_count):
        choices[node] = choices[find(graph, node)]
