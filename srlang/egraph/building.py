"""Construction of an empty graph for given rules, variables and ranges."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from srlang.egraph.compiler import CompiledRules
from srlang.egraph.store import (
    ANY_SIZE,
    NODE_COST,
    NONE,
    PARAM_CLASS,
    SUBTREE_INFO,
    Graph,
    reserve_nodes,
)
from srlang.expr.expression import Op
from srlang.language.statements import Range

ALL_REALS = (-math.inf, math.inf)


def create_empty_graph(
    rules: CompiledRules, variables: Sequence[str], domain: Mapping[str, Range], capacity: int
) -> Graph:
    """Return a graph of `param` and `variables`, with `capacity` more nodes reserved."""
    graph = Graph()
    install_rules(graph, rules)
    graph.commutative = sum(1 << op for op in rules.commutative)
    graph.rule_names = np.frombuffer("\n".join(rules.names).encode(), np.uint8).copy()
    graph.reserve("firings", len(rules.names))
    graph.version, graph.node_count, graph.slack = 1, 1 + len(variables), ANY_SIZE
    reserve_nodes(graph, graph.node_count + capacity)

    leaves, ids = graph.nodes[: graph.node_count], np.arange(graph.node_count)
    leaves["parent"] = leaves["best"] = leaves["sibling"] = ids
    leaves["replacement"] = leaves["visit"] = leaves["first_use"] = NONE
    leaves["left"] = leaves["right"] = np.maximum(ids - 1, 0)
    leaves["op"] = ops = np.where(ids == PARAM_CLASS, Op.PARAM.value, Op.VARIABLE.value)
    leaves["operators"], leaves["cost"] = 1 << ops, NODE_COST + (ids == PARAM_CLASS)
    leaves["defined"], leaves["changed"], leaves["value"] = True, 1, math.nan
    ranges = [ALL_REALS, *(domain.get(name, ALL_REALS) for name in variables)]
    leaves["lo"], leaves["hi"] = zip(*ranges, strict=True)
    return graph


def install_rules(graph: Graph, rules: CompiledRules) -> None:
    graph.rewrites, graph.first_rewrite = rules.rewrites, rules.first_rewrite
    graph.code = rules.code.view(np.uint8).copy().view(rules.code.dtype)  # matching writes to it
    graph.registers = np.zeros(rules.register_count, np.int32)
    graph.operands = np.zeros(rules.max_length + 2, SUBTREE_INFO)


def reserve_tape_buffers(graph: Graph, length: int) -> None:
    """Grow the scratch buffers to read and write tapes of `length` tokens."""
    for name in ("parts", "stack", "folded", "reversed_tape"):
        graph.reserve(name, length + 2)


def get_rule_counts(graph: Graph) -> dict[str, int]:
    """Return the merge and replacement count of each rule. Built-in commutativity counts 0."""
    counts: dict[str, int] = {}
    names = graph.rule_names.tobytes().decode().splitlines()
    for name, count in zip(names, graph.firings.tolist(), strict=True):
        counts[name] = counts.get(name, 0) + count
    return counts
