"""Changing the graph: adding nodes, merging and replacing classes, and rebuilding.

All forms in a class are equal over the reals and defined at the same points, so what is known of
one holds for the class: its interval is the intersection of theirs.
"""

import math

import numpy as np

from srlang.compiled import inline, inner
from srlang.egraph.store import (
    CONSTANT,
    DUPLICATE,
    NEVER,
    NODE_COST,
    NONE,
    PARAM_CLASS,
    QUEUED,
    Graph,
    append_to_journal,
    encode_leaf,
    find,
    find_node,
    folds_to_param,
    get_node_signature,
    is_constant,
    remove_from_table,
    resolve,
    set_arguments,
)
from srlang.expr.expression import Op
from srlang.interval import apply_interval

_MAX_NARROWINGS = 256  # around a cycle, an interval can shrink for ever
_CONSTANT_ERROR = 1e-13  # relative; past it, cancellation or underflow invalidates a constant


@inner
def apply_rounded(op: int, a: float, b: float) -> float:
    """Return `op(a, b)` rounded to the nearest float or a neighbour; NaN if it is not finite."""
    if op == Op.ADD:
        value = a + b
    elif op == Op.SUB:
        value = a - b
    elif op == Op.MUL:
        value = a * b
    elif op == Op.DIV:
        value = a / b
    elif op == Op.RECIP:
        value = 1.0 / a
    else:
        lo, hi, _ = apply_interval(op, a, a, b, b)
        value = lo + (hi - lo) / 2 if lo <= hi else math.nan
        if lo <= hi and (abs(lo) == 1 or abs(hi) == 1):
            value = lo if abs(lo) == 1 else hi  # clamped there, as for cos(1e-8): not centred
    return value if abs(value) < math.inf else math.nan


@inner
def _allocate_node(graph: Graph, op: int, left: int, right: int) -> int:
    node = graph.node_count
    graph.node_count += 1
    row = graph.nodes[node]
    row.op, row.parent, row.best, row.sibling = op, node, node, node
    row.replacement = row.visit = row.first_use = NONE
    row.stepped, row.changed, row.cost, row.operators = NEVER, 1, NODE_COST, 1 << op
    row.lo, row.hi, row.value, row.defined = -math.inf, math.inf, math.nan, True
    set_arguments(graph, node, left, right)
    return node


@inner
def add_leaf(graph: Graph, op: int, symbol: int, value: float) -> int:
    left, right = encode_leaf(op, symbol, value)
    cls = find_node(graph, op, left, right)
    if cls == NONE:
        cls = _allocate_node(graph, op, left, right)
        if op == Op.NUMBER:
            row = graph.nodes[cls]
            row.lo = row.hi = row.value = value + 0.0
    return cls


@inner
def add_node(graph: Graph, op: int, left: int, right: int) -> int:
    """Add `op` over root classes and return its class. This adds at most two nodes."""
    cls = find_node(graph, op, left, right)
    if cls != NONE:
        return cls
    node = _allocate_node(graph, op, left, right)
    row = graph.nodes[node]
    row.next_left_use, graph.nodes[left].first_use = graph.nodes[left].first_use, 2 * node
    if right != left:
        row.next_right_use = graph.nodes[right].first_use
        graph.nodes[right].first_use = 2 * node + 1
    if len(graph.proof_log):
        append_to_journal(graph, -1 - node)
        append_to_journal(graph, left)
        append_to_journal(graph, right)
    row.cost, row.lo, row.hi, row.defined, row.value = _analyse_node(graph, row)
    row.operators = CONSTANT if is_constant(row) else get_node_signature(row)
    if is_constant(row) and row.lo == row.hi:
        merge(graph, add_leaf(graph, Op.NUMBER, 0, row.lo), node, 0)
    return find(graph, node)


@inline
def get_node_cost(graph: Graph, row: np.record) -> int:
    """Return the cost of the smallest form whose root is the node `row`."""
    second = graph.nodes[row.right].cost if row.op >= Op.ADD else 0
    return NODE_COST + graph.nodes[row.left].cost + second


@inner
def _analyse_node(graph: Graph, row: np.record) -> tuple[int, float, float, bool, float]:
    """Return (cost, lo, hi, defined, constant value) of `row`, computed from its arguments."""
    a, b = graph.nodes[row.left], graph.nodes[row.right]
    lo, hi, defined = apply_interval(row.op, a.lo, a.hi, b.lo, b.hi)
    defined = defined and a.defined and b.defined
    value = math.nan
    if defined and is_constant(a) and is_constant(b):
        value = lo if lo == hi else apply_rounded(row.op, a.value, b.value)
        allowed = 0.0 if graph.exact else _CONSTANT_ERROR * abs(value)
        value = value if hi - lo <= allowed else math.nan
    return NODE_COST if value == value else get_node_cost(graph, row), lo, hi, defined, value


@inner
def _join_analysis(
    graph: Graph, cls: int, cost: int, lo: float, hi: float, defined: bool, value: float
) -> bool:
    """Join analysis data into the root `cls`, and return whether its users need an update."""
    row = graph.nodes[cls]
    changed = cost < row.cost or (defined and not row.defined)
    row.cost, row.defined = min(cost, row.cost), defined or row.defined
    if value == value and (lo == hi or not is_constant(row)):
        changed = changed or not is_constant(row)
        row.value, row.operators = value, CONSTANT
    lo, hi = max(lo, row.lo), min(hi, row.hi)
    # Disjoint intervals result from an inexact `assume`; the older interval is kept.
    if lo <= hi and (lo > row.lo or hi < row.hi):
        row.lo, row.hi = lo, hi
        graph.narrowings -= 1
        changed = changed or graph.narrowings > 0
    if row.replacement != NONE and graph.nodes[resolve(graph, cls)].cost > row.cost:
        row.replacement = NONE
    return changed


@inner
def _queue_users(graph: Graph, cls: int) -> int:
    """Queue every node that uses `cls` for the next rebuild, and return the last use."""
    use, last = graph.nodes[cls].first_use, NONE
    while use != NONE:
        user = graph.nodes[use >> 1]
        if user.stepped != QUEUED and user.stepped != DUPLICATE:
            user.stepped = QUEUED
            graph.pending[graph.pending_count] = use >> 1
            graph.pending_count += 1
        last, use = use, user.next_right_use if use & 1 else user.next_left_use
    return last


@inner
def merge(graph: Graph, first: int, second: int, slack: int) -> bool:
    """Merge two classes and return whether they were distinct. A rebuild must follow.

    The nodes of a class that is larger than the other by over `slack` are hidden from patterns.
    """
    first, second = find(graph, first), find(graph, second)
    if first == second:
        return False
    graph.version += 1
    root, other = min(first, second), max(first, second)
    kept, absorbed = graph.nodes[root], graph.nodes[other]
    replacement = _merge_replacements(graph, root, other)
    newly_replaced = replacement != NONE and kept.replacement == NONE
    _join_rings(graph, root, graph.nodes[first], graph.nodes[second], slack)
    absorbed.parent, kept.replacement = root, replacement
    if absorbed.visit != NONE:
        mark_visited(graph, root, absorbed.visit, absorbed.visit_size)
    if (
        _join_analysis(
            graph, root, absorbed.cost, absorbed.lo, absorbed.hi, absorbed.defined, absorbed.value
        )
        or newly_replaced
    ):
        _queue_users(graph, root)
    last = _queue_users(graph, other)
    if last != NONE:
        if last & 1:
            graph.nodes[last >> 1].next_right_use = kept.first_use
        else:
            graph.nodes[last >> 1].next_left_use = kept.first_use
        kept.first_use = absorbed.first_use
    return True


@inline
def _merge_replacements(graph: Graph, first: int, second: int) -> int:
    """Return the cheaper final replacement of two classes, or NONE. No cycle can result."""
    a, b = resolve(graph, first), resolve(graph, second)
    a = NONE if a == first or a == second else a
    b = NONE if b == first or b == second else b
    return b if a == NONE or (b != NONE and graph.nodes[b].cost < graph.nodes[a].cost) else a


@inline
def _join_rings(graph: Graph, root: int, a: np.record, b: np.record, slack: int) -> None:
    """Splice two classes' node rings, best node first. A class without `operators` is hidden."""
    if b.cost < a.cost or (b.cost == a.cost and not a.operators):
        a, b = b, a
    operators, changed = a.operators, a.changed
    if b.operators and b.cost // NODE_COST - a.cost // NODE_COST <= slack:
        one, two = graph.nodes[a.best], graph.nodes[b.best]
        one.sibling, two.sibling = two.sibling, one.sibling
        operators, changed = operators | b.operators, graph.version
    row = graph.nodes[root]
    row.best, row.changed = a.best, changed
    row.operators = CONSTANT if is_constant(a) or is_constant(b) else operators


@inner
def replace(graph: Graph, cls: int, wider: int) -> bool:
    """Set `wider` as the replacement of `cls` if it is the cheapest so far; return whether set."""
    cls, wider = find(graph, cls), resolve(graph, wider)
    row, current = graph.nodes[cls], resolve(graph, cls)
    margin = graph.nodes[current].cost - graph.nodes[wider].cost
    if wider == current or margin < 0 or (margin == 0 and current != cls):
        return False
    graph.version += 1
    row.replacement = wider
    _queue_users(graph, cls)
    return True


@inner
def mark_visited(graph: Graph, cls: int, index: int, size: int) -> None:
    """Record formula `index` as the representative of `cls`, unless a smaller one is recorded."""
    row = graph.nodes[find(graph, cls)]
    if row.visit == NONE or size < row.visit_size:
        row.visit, row.visit_size = index, size


@inner
def rebuild(graph: Graph) -> None:
    """Restore congruence, and propagate analysis data and replacements to parent nodes."""
    while graph.pending_count:
        graph.pending_count -= 1
        node = graph.pending[graph.pending_count]
        graph.nodes[node].stepped = NEVER
        if _recanonicalise(graph, node):
            _reanalyse_node(graph, node)
    graph.narrowings = _MAX_NARROWINGS


@inline
def _recanonicalise(graph: Graph, node: int) -> bool:
    """Canonicalise `node`'s arguments. If it is then a duplicate, merge it and return False."""
    row = graph.nodes[node]
    left, right = find(graph, row.left), find(graph, row.right)
    if left == row.left and right == row.right:
        return True
    remove_from_table(graph, node)
    duplicate = find_node(graph, row.op, left, right)
    if duplicate == NONE or folds_to_param(graph, left, right):
        set_arguments(graph, node, left, right)
        return True
    row.stepped = DUPLICATE
    merge(graph, duplicate, node, graph.slack)
    return False


@inline
def _reanalyse_node(graph: Graph, node: int) -> None:
    row, cls = graph.nodes[node], find(graph, node)
    owner = graph.nodes[cls]
    cost, lo, hi, defined, value = _analyse_node(graph, row)
    if cost < owner.cost and owner.best != node:
        owner.best, member = node, row.sibling
        while member != node:  # its ring may have been hidden
            owner.operators |= get_node_signature(graph.nodes[member])
            member = graph.nodes[member].sibling
    if not is_constant(owner) and (cost <= owner.cost or not graph.searching):
        owner.operators |= get_node_signature(row)
    if _join_analysis(graph, cls, cost, lo, hi, defined, value):
        _queue_users(graph, cls)
    if graph.node_count + 2 > graph.node_limit:
        return
    left, right = resolve(graph, row.left), resolve(graph, row.right)
    if value == value and lo == hi:
        merge(graph, add_leaf(graph, Op.NUMBER, 0, lo), cls, 0)
    elif folds_to_param(graph, left, right):
        replace(graph, cls, PARAM_CLASS)
    elif (left != row.left or right != row.right) and _should_replace(graph, cost, cls):
        replace(graph, cls, add_node(graph, row.op, left, right))


@inline
def _should_replace(graph: Graph, cost: int, cls: int) -> bool:
    return not graph.searching or cost <= graph.nodes[cls].cost
