"""Pattern queries over the formulas in a search's graph."""

import copy
from collections.abc import Iterator, Sequence
from itertools import islice, product

import numpy as np

from srlang.compiled import Array, inline, kernel
from srlang.egraph.building import install_rules
from srlang.egraph.compiler import compile_patterns
from srlang.egraph.rule_application import SATURATION_BUDGET, could_match, find_next_match
from srlang.egraph.saturation import ENode, Saturation, compile_shipped_rules
from srlang.egraph.store import (
    DUPLICATE,
    SUBTREE_INFO,
    Graph,
    find,
    is_commutative,
    is_constant,
    resolve,
)
from srlang.egraph.tapes import lookup_subtree
from srlang.expr.expression import Expr, Op, number

_MAX_STEPS, _MAX_NODES = 5, 1_000  # for finding a pattern's variants
_MAX_VARIANTS = 200


def match_classes(
    graph: Graph, pattern: Expr, variables: Sequence[str], classes: Array, whole: bool = False
) -> Array:
    """Return whether each of `classes` has a form (or subtree, unless `whole`) matching `pattern`.

    All variants of `pattern` under the shipped rules are tried. `param` matches any parameter, free
    or shared.
    """
    classes = np.ascontiguousarray(classes, np.int64)
    if pattern.op == Op.HOLE:
        return classes >= 0
    variants = _find_variants(graph, pattern, variables)
    if (graph.nodes["op"][: graph.node_count] == Op.SHARED).any():
        shared = Expr(Op.SHARED)
        variants += [s.map_leaves(lambda n: shared if n.op == Op.PARAM else n) for s in variants]
    reader = copy.copy(graph)  # the same nodes, with other rules
    install_rules(reader, compile_patterns(dict.fromkeys(variants), variables))
    found, results = np.zeros(graph.node_count, np.bool_), np.zeros(len(classes), np.bool_)
    _mark_matches(reader, whole, found, classes, results)
    return results


def get_subtree_classes(graph: Graph, tape: Array) -> Array:
    """Return the class of the subtree that ends at each token of `tape`, or -1 if absent."""
    if len(tape) > len(graph.parts):
        graph = copy.copy(graph)
        graph.parts = np.zeros(len(tape), SUBTREE_INFO)
    _locate_all(graph, tape)
    return graph.parts["cls"][: len(tape)].astype(np.int64)


@kernel
def _locate_all(graph: Graph, tape: Array) -> None:
    for position in range(len(tape)):
        lookup_subtree(graph, tape, position)


def _find_variants(graph: Graph, pattern: Expr, variables: Sequence[str]) -> list[Expr]:
    """Return `pattern` and its equivalents of similar size, treating holes as variables."""
    leaves = graph.nodes[1 : len(variables) + 1]
    ranges = zip(leaves["lo"].tolist(), leaves["hi"].tolist(), strict=True)
    saturation = Saturation(compile_shipped_rules(), dict(zip(variables, ranges, strict=True)))
    root = saturation.add(pattern)
    saturation.run(_MAX_STEPS, _MAX_NODES + 4 * pattern.size)
    holes = set(pattern.get_names(Op.HOLE))
    forms = islice(_iter_forms(saturation, root, pattern.size + 1), _MAX_VARIANTS)
    return [pattern, *(f for f in forms if f.op != Op.HOLE and set(f.get_names(Op.HOLE)) == holes)]


def _iter_forms(saturation: Saturation, root: int, max_size: int) -> Iterator[Expr]:
    """Yield the forms of `root` and of its replacement by increasing size, up to `max_size`."""
    members = saturation.get_members([root])
    by_size: dict[int, list[list[Expr]]] = {cls: [[]] for cls in members}
    smallest = {cls: saturation.get_size(cls) for cls in members}
    slack = max_size - smallest[saturation.find(root)]
    for size in range(1, max_size + 1):
        for cls, nodes in members.items():
            forms: list[Expr] = []
            if smallest[cls] <= size <= smallest[cls] + min(slack, 2):
                forms += islice(
                    _iter_sized_forms(saturation, cls, nodes, size, by_size), _MAX_VARIANTS
                )
            by_size[cls].append(forms)
        for cls in {saturation.find(root), saturation.resolve(root)}:
            yield from by_size[cls][size]


def _iter_sized_forms(
    saturation: Saturation,
    cls: int,
    nodes: list[ENode],
    size: int,
    by_size: dict[int, list[list[Expr]]],
) -> Iterator[Expr]:
    if is_constant(row := saturation.graph.nodes[cls]):
        yield from [number(row.value)] if size == 1 else []
        return
    for node, op, args in nodes:
        if not args and size == 1:
            yield saturation.get_leaf(node)
        elif len(args) == 1:
            yield from (Expr(op, (form,)) for form in by_size[args[0]][size - 1])
        elif args:
            for first in range(1, size - 1):
                pairs = product(by_size[args[0]][first], by_size[args[1]][size - 1 - first])
                yield from (Expr(op, pair) for pair in pairs)


@kernel
def _mark_matches(graph: Graph, whole: bool, found: Array, classes: Array, results: Array) -> None:
    """Mark matching classes and, unless `whole`, their ancestors; then fill `results`."""
    is_first, changed = True, True
    while changed:
        changed = False
        for cls in range(graph.node_count):
            if graph.nodes[cls].parent == cls and not found[cls]:
                found[cls] = _has_match(graph, cls, is_first, whole, found)
                changed = changed or (found[cls] and not whole)
        is_first = False
    for index in range(len(classes)):
        cls = classes[index]
        results[index] = cls >= 0 and (found[find(graph, cls)] or found[resolve(graph, cls)])


@inline
def _has_match(graph: Graph, cls: int, tries_patterns: bool, whole: bool, found: Array) -> bool:
    owner = graph.nodes[cls]
    if is_constant(owner):
        return tries_patterns and _matches_at(graph, Op.NUMBER, cls, cls, cls)
    node = owner.best
    while True:
        row = graph.nodes[node]
        left, right = (row.left, row.right) if row.op >= Op.NEG else (cls, cls)
        if row.stepped != DUPLICATE:
            if not whole and (found[left] or found[right]):
                return True
            for flip in range(2 if is_commutative(graph, row.op) else 1):
                a, b = (right, left) if flip else (left, right)
                if tries_patterns and _matches_at(graph, row.op, cls, a, b):
                    return True
        node = row.sibling
        if node == owner.best:
            return False


@inline
def _matches_at(graph: Graph, op: int, cls: int, left: int, right: int) -> bool:
    registers = graph.registers
    registers[0], registers[1], registers[2] = cls, left, right
    in_left, in_right = graph.nodes[left].operators, graph.nodes[right].operators
    for index in range(graph.first_rewrite[op], graph.first_rewrite[op + 1]):
        rewrite = graph.rewrites[index]
        graph.match_budget = SATURATION_BUDGET
        if could_match(rewrite, in_left, in_right) and find_next_match(graph, rewrite, False):
            return True
    return False
