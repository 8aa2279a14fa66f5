"""Running compiled rules at one node: match by backtracking, test the guards, add the result."""

from enum import IntEnum, auto

import numpy as np

from srlang.compiled import inline, inner
from srlang.egraph.congruence import add_leaf, add_node, merge, rebuild, replace
from srlang.egraph.store import (
    ANY_SIZE,
    DUPLICATE,
    NODE_COST,
    NONE,
    PARAM_CLASS,
    Graph,
    append_to_journal,
    find,
    find_node,
    is_commutative,
    is_constant,
    resolve,
)
from srlang.expr.expression import Op
from srlang.expr.tape import get_arity
from srlang.interval import apply_interval

# Bounds on the instructions run at one node. A result counts as several.
_SEARCH_BUDGET, SATURATION_BUDGET, _RESULT_COST = 2_000, 20_000, 20


class RewriteEffect(IntEnum):
    """The effect of a match on the matched class."""

    MERGE = 0
    MERGE_IF_DEFINED = auto()  # the right side may be defined at more points; else REPLACE
    REPLACE = auto()  # the right side may be a wider family
    SWAP_OPERATOR = auto()  # MERGE, and hide the left side from patterns


class GuardOpcode(IntEnum):
    """The instructions that end a guard. They are numbered past the operators."""

    GREATER = 64
    AT_LEAST = auto()
    UNEQUAL = auto()
    CONST = auto()
    INTEGER = auto()
    EVEN = auto()
    PARAMETER_FREE = auto()


@inline
def is_stale(graph: Graph, node: int) -> bool:
    """Whether rules have not matched at this node since it, or an argument's class, changed."""
    row = graph.nodes[node]
    if row.op < Op.NEG or row.stepped == DUPLICATE:
        return row.stepped < 1
    return row.stepped < max(graph.nodes[row.left].changed, graph.nodes[row.right].changed)


@inner
def apply_rules(graph: Graph, node: int, only_shrinking: bool) -> None:
    """Apply the rewrites whose left side is rooted at `node`, then rebuild."""
    row, cls = graph.nodes[node], find(graph, node)
    if not only_shrinking:
        row.stepped = graph.version
    graph.match_budget = _SEARCH_BUDGET if graph.searching else SATURATION_BUDGET
    if is_constant(graph.nodes[cls]):
        return
    left, right = (row.left, row.right) if row.op >= Op.NEG else (cls, cls)
    in_left, in_right = graph.nodes[left].operators, graph.nodes[right].operators
    both_orders = left != right and is_commutative(graph, row.op)
    cost, rewrites = graph.nodes[cls].cost, graph.rewrites
    for index in range(graph.first_rewrite[row.op], graph.first_rewrite[row.op + 1]):
        rewrite, clock = rewrites[index], graph.version
        if only_shrinking and not rewrite.shrinks:
            if rewrite.is_users:  # those come first
                continue
            break
        if could_match(rewrite, in_left, in_right):
            _apply_matches(graph, index, cls, left, right)
        if both_orders and could_match(rewrite, in_right, in_left):
            _apply_matches(graph, index, cls, right, left)
        if graph.version != clock and graph.searching and not rewrite.may_grow:
            owner = graph.nodes[find(graph, cls)]
            if (
                owner.cost < cost
                or owner.replacement != NONE
                or rewrite.effect == RewriteEffect.SWAP_OPERATOR
            ):
                break  # further rewrites of this node are redundant
    rebuild(graph)


@inline
def could_match(rewrite: np.record, in_left: int, in_right: int) -> bool:
    """Whether a node's two argument classes have the operators that a pattern needs there."""
    return (rewrite.left_operators & ~in_left) | (rewrite.right_operators & ~in_right) == 0


@inner
def _apply_matches(graph: Graph, index: int, cls: int, left: int, right: int) -> None:
    rewrite, registers = graph.rewrites[index], graph.registers
    registers[0], registers[1], registers[2] = cls, left, right
    retry = False
    while find_next_match(graph, rewrite, retry):
        if rewrite.guards == rewrite.result or _check_guards(graph, rewrite):
            _apply_rewrite(graph, index)
        retry = True


@inner
def find_next_match(graph: Graph, rewrite: np.record, retry: bool) -> bool:
    """Bind the registers after the first three to a match; with `retry`, to the next match."""
    registers = graph.registers
    position = rewrite.last_choice if retry else rewrite.pattern
    while position != NONE and graph.match_budget > 0:
        graph.match_budget -= 1
        if position == rewrite.guards:
            return True
        instruction = graph.code[position]
        subject = find(graph, registers[instruction.register])
        row = graph.nodes[subject]
        if instruction.op >= Op.NEG:
            found = _choose_node(graph, instruction, row, retry)
        elif instruction.op == Op.HOLE:
            found = subject == find(graph, registers[instruction.target])
        elif instruction.op == Op.NUMBER:
            found = row.value == instruction.value and row.lo == row.hi
        elif instruction.op == Op.SHARED:  # any one of them
            found = graph.nodes[row.best].op == Op.SHARED
        else:
            found = subject == find(graph, instruction.target)
        position, retry = position + 1 if found else instruction.back, not found
    return False


@inline
def _choose_node(graph: Graph, instruction: np.record, owner: np.record, retry: bool) -> bool:
    """Load the arguments of the next node in a class that has the instruction's operator."""
    registers, target = graph.registers, instruction.target
    if not retry:
        if instruction.operators & ~owner.operators:
            return False
        node = instruction.start = owner.best
    elif not instruction.flipped:
        instruction.flipped = True
        registers[target], registers[target + 1] = registers[target + 1], registers[target]
        return True
    else:
        node = graph.nodes[instruction.cursor].sibling
    while not (retry and node == instruction.start):
        row = graph.nodes[node]
        if row.op == instruction.op and row.stepped != DUPLICATE:
            registers[target], registers[target + 1] = row.left, row.right
            instruction.cursor = node
            instruction.flipped = row.left == row.right or not is_commutative(graph, row.op)
            return True
        node, retry = row.sibling, True
    return False


@inner
def _check_guards(graph: Graph, rewrite: np.record) -> bool:
    """Evaluate the guards on intervals. An operand's `flag` marks it as constant."""
    operands, depth = graph.operands, 0
    for position in range(rewrite.guards, rewrite.result):
        instruction = graph.code[position]
        op, top = instruction.op, operands[depth]
        if op == Op.NUMBER:
            top.lo, top.hi, top.flag = instruction.value, instruction.value, True
            depth += 1
        elif op < Op.NEG:
            cls = graph.registers[instruction.register] if op == Op.HOLE else instruction.target
            row = graph.nodes[find(graph, cls)]
            top.lo, top.hi, top.cost, top.flag = row.lo, row.hi, row.cost, is_constant(row)
            depth += 1
        elif op < GuardOpcode.GREATER:
            a, b = operands[depth - get_arity(op)], operands[depth - 1]
            a.lo, a.hi, defined = apply_interval(op, a.lo, a.hi, b.lo, b.hi)
            a.flag = a.flag and b.flag
            depth -= get_arity(op) - 1
            if not defined:
                return False
        elif _test_guard(op, operands[0], operands[1]):
            depth = 0
        else:
            return False
    return True


@inline
def _test_guard(check: int, a: np.record, b: np.record) -> bool:
    if check == GuardOpcode.PARAMETER_FREE:
        return a.cost % NODE_COST == 0
    if check == GuardOpcode.CONST:
        return a.flag
    if check >= GuardOpcode.INTEGER:
        units = a.lo / 2 if check == GuardOpcode.EVEN else a.lo
        return a.lo == a.hi and units == np.floor(units)
    if check == GuardOpcode.AT_LEAST:
        return a.lo >= b.hi
    return a.lo > b.hi or (check == GuardOpcode.UNEQUAL and a.hi < b.lo)


@inner
def _apply_rewrite(graph: Graph, index: int) -> None:
    rewrite, cls = graph.rewrites[index], find(graph, graph.registers[0])
    row = graph.nodes[cls]
    graph.match_budget -= _RESULT_COST
    if graph.node_count + 2 * (rewrite.end - rewrite.result) > graph.node_limit:
        return
    merges = rewrite.effect != RewriteEffect.REPLACE and (
        rewrite.effect != RewriteEffect.MERGE_IF_DEFINED or row.defined
    )
    size = row.cost // NODE_COST
    max_size = max(size, graph.max_size) if rewrite.may_grow and merges else size
    result, size, widened = _instantiate(graph, rewrite, False)
    if result == NONE:
        if size > max_size:
            return
        result, size, widened = _instantiate(graph, rewrite, True)
    if merges and not widened:
        is_swap = (
            rewrite.effect == RewriteEffect.SWAP_OPERATOR and graph.nodes[result].cost == row.cost
        )
        if is_swap and result != cls and graph.nodes[row.best].sibling == row.best:
            row.operators = 0
        slack = ANY_SIZE if rewrite.may_grow and not rewrite.shrinks else graph.slack
        changed = merge(graph, cls, result, slack)
    else:
        changed = replace(graph, cls, result)
    if changed:
        graph.firings[rewrite.rule] += 1
        if len(graph.proof_log):
            _log_firing(graph, index, merges and not widened)


@inner
def _instantiate(graph: Graph, rewrite: np.record, insert: bool) -> tuple[int, int, bool]:
    """Return the right side's class (NONE if absent), its size, and whether it is wider."""
    operands, depth, widened = graph.operands, 0, False
    for position in range(rewrite.result, rewrite.end):
        instruction = graph.code[position]
        op, size = instruction.op, 1
        depth -= get_arity(op)
        if op == Op.HOLE:
            cls = find(graph, graph.registers[instruction.register])
        elif op == Op.NUMBER:
            cls = add_leaf(graph, op, 0, instruction.value)
        elif op < Op.NEG:
            cls = find(graph, instruction.target)
        else:
            a, b = operands[depth], operands[depth + get_arity(op) - 1]
            if insert:
                cls = add_node(graph, op, a.cls, b.cls)
            else:
                cls = NONE if min(a.cls, b.cls) == NONE else find_node(graph, op, a.cls, b.cls)
            widened = widened or cls == PARAM_CLASS
            size = 1 if a.flag and b.flag else 1 + a.cost + (b.cost if op >= Op.ADD else 0)
        top = operands[depth]
        top.flag = size == 1  # it is constant
        if cls != NONE:
            if graph.searching and position + 1 < rewrite.end:
                widened = widened or graph.nodes[cls].replacement != NONE
                cls = resolve(graph, cls)
            size, top.flag = graph.nodes[cls].cost // NODE_COST, is_constant(graph.nodes[cls])
        top.cls, top.cost = cls, size
        depth += 1
    return operands[0].cls, operands[0].cost, widened


@inner
def _log_firing(graph: Graph, index: int, merged: bool) -> None:
    append_to_journal(graph, index)
    append_to_journal(graph, int(merged))
    for register in range(len(graph.registers)):
        append_to_journal(graph, graph.registers[register])
