"""Insertion and extraction of tapes. `graph.parts` describes the last tape's subtrees."""

import math

import numpy as np

from srlang.compiled import Array, inline, inner
from srlang.egraph.congruence import add_leaf, add_node, apply_rounded
from srlang.egraph.rule_application import apply_rules, is_stale
from srlang.egraph.store import (
    NEVER,
    NODE_COST,
    NONE,
    PARAM_CLASS,
    Graph,
    encode_leaf,
    find,
    find_node,
    is_constant,
    resolve,
)
from srlang.expr.expression import Op
from srlang.expr.tape import get_arity, get_left_child, put_token

_ALTERED = 2**29  # the cost of a subtree in which something was replaced
_STEPS_PER_SUBTREE = 4
_UNSET = math.inf  # the value of a token that is not copied from the source


@inner
def fold_constants(graph: Graph, tape: Array, out: Array) -> int:
    """Copy a tape, with each operator over numbers and parameters folded into one leaf."""
    end = 0
    for position in range(len(tape)):
        token = tape[position]
        op, value = int(token.op), token.value
        if op >= Op.NEG:
            a, b = out[end - get_arity(op)], out[end - 1]
            if _is_foldable(b.op) and _is_foldable(a.op):
                value = apply_rounded(op, a.value, b.value)
                if a.op == Op.PARAM or b.op == Op.PARAM:
                    end, op, value = (
                        end - get_arity(op),
                        Op.PARAM.value,
                        value if value == value else 1.0,
                    )
                elif value == value:
                    end, op = end - get_arity(op), Op.NUMBER.value
        end = put_token(out, end, op, token.symbol, value if op < Op.NEG else 0.0)
    return end


@inline
def _is_foldable(op: int) -> bool:
    return op == Op.NUMBER or op == Op.PARAM


@inline
def _get_first_child(tape: Array, position: int) -> int:
    return get_left_child(tape, position) if tape[position].op >= Op.ADD else position - 1


@inner
def lookup(graph: Graph, tape: Array) -> int:
    """Return the resolved class of `tape`, or NONE, without inserting anything."""
    if len(tape) > len(graph.parts):
        return NONE
    for position in range(len(tape)):
        if lookup_subtree(graph, tape, position) == NONE:
            return NONE
    return graph.parts[len(tape) - 1].cls


@inner
def lookup_subtree(graph: Graph, tape: Array, position: int) -> int:
    """Look up the subtree at `position`. Earlier positions must be looked up first."""
    token, parts, cls = tape[position], graph.parts, NONE
    if token.op < Op.NEG:
        left, right = encode_leaf(token.op, token.symbol, token.value)
    else:
        left, right = parts[_get_first_child(tape, position)].cls, parts[position - 1].cls
    if token.op < Op.NEG or min(left, right) != NONE:
        cls = find_node(graph, token.op, left, right)
    parts[position].cls = cls = NONE if cls == NONE else resolve(graph, cls)
    return cls


@inner
def insert(graph: Graph, tape: Array, with_rules: bool) -> int:
    """Add a formula from the leaves up. A search builds on each subtree's replacement."""
    parts = graph.parts
    for position in range(len(tape)):
        token, cost, before = tape[position], NODE_COST, graph.node_count
        if token.op < Op.NEG:
            cls = add_leaf(graph, token.op, token.symbol, token.value)
            cost += token.op == Op.PARAM
        else:
            a, b = parts[_get_first_child(tape, position)], parts[position - 1]
            cls = add_node(graph, token.op, _resolve_subtree(graph, a), _resolve_subtree(graph, b))
            cost += a.cost + (b.cost if token.op >= Op.ADD else 0)
        if with_rules:
            _simplify_class(graph, cls, before)
        part = parts[position]
        part.cls, part.cost, part.flag = cls, min(cost, _ALTERED), False
    return _resolve_subtree(graph, parts[len(tape) - 1])


@inline
def _resolve_subtree(graph: Graph, part: np.record) -> int:
    cls = find(graph, part.cls)
    if graph.searching and graph.nodes[cls].replacement != NONE:
        part.cost = _ALTERED
        return resolve(graph, cls)
    return cls


@inner
def _simplify_class(graph: Graph, cls: int, first_new: int) -> None:
    """Apply rules at the best node of `cls`, repeating while that yields a better one."""
    for _ in range(_STEPS_PER_SUBTREE):
        node = graph.nodes[resolve(graph, cls)].best
        if not is_stale(graph, node):
            return
        apply_rules(graph, node, False)
        # Reassociation can pair terms that cancel, or parameters that fold into one.
        for added in range(first_new, graph.node_count):
            row = graph.nodes[added]
            if row.stepped == NEVER:
                apply_rules(graph, added, min(row.left, row.right) != PARAM_CLASS)
        first_new = graph.node_count


@inner
def extract_class(graph: Graph, cls: int, out: Array) -> int:
    """Write the smallest form of a class, or of its replacement, with each parameter at 1."""
    return extract(graph, cls, out[:0], out)


@inner
def extract(graph: Graph, cls: int, source: Array, out: Array) -> int:
    """Write a smallest form of `cls` to `out`, reusing subtrees of `source`, the last tape."""
    stack, depth, count = graph.stack, 1, 0
    stack[0] = cls
    while depth:
        depth -= 1
        cls = resolve(graph, stack[depth])
        owner = graph.nodes[cls]
        kept = _take_subtree(graph, cls, source) if owner.cost >= 2 * NODE_COST else NONE
        if kept != NONE:
            for position in range(kept, kept - source[kept].length, -1):
                token = source[position]
                count = _push_token(graph, count, token.op, token.symbol, token.value)
        elif is_constant(owner):
            count = _push_token(graph, count, Op.NUMBER, 0, owner.value)
        else:
            row = graph.nodes[owner.best]
            count = _push_token(graph, count, row.op, row.left if row.op < Op.NEG else 0, _UNSET)
            stack[depth], stack[depth + 1] = row.left, row.right
            depth += get_arity(row.op)
    for end in range(count):
        token = graph.reversed_tape[count - 1 - end]
        value = token.value
        if value == _UNSET and token.op != Op.NUMBER:
            value = _take_parameter_value(graph, source, token.op, token.symbol)
        put_token(out, end, token.op, token.symbol, value)
    return count


@inline
def _push_token(graph: Graph, count: int, op: int, symbol: int, value: float) -> int:
    token = graph.reversed_tape[count]
    token.op, token.symbol, token.value = op, symbol, value
    return count + 1


@inline
def _take_subtree(graph: Graph, cls: int, source: Array) -> int:
    """Claim an unflagged smallest form of `cls` in `source`; return its position, or NONE."""
    parts, cost = graph.parts, graph.nodes[cls].cost
    for position in range(len(source) - 1, -1, -1):
        part = parts[position]
        if part.cost == cost and not part.flag and find(graph, part.cls) == cls:
            for inside in range(position + 1 - source[position].length, position + 1):
                parts[inside].flag = True
            return position
    return NONE


@inline
def _take_parameter_value(graph: Graph, source: Array, op: int, symbol: int) -> float:
    if op != Op.PARAM and op != Op.SHARED:
        return 0.0
    for position in range(len(source)):
        token, part = source[position], graph.parts[position]
        if token.op == op and (not part.flag if op == Op.PARAM else token.symbol == symbol):
            part.flag = True
            return token.value
    return 1.0
