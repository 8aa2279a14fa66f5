"""Pattern matching on tapes, and abbreviation of lets and defined functions to single nodes.

In an *abbreviated* tape a defined function is a binary operator, FIRST_FUNCTION plus its index.
Its right argument chains the remaining arguments with MORE_ARGS, or is a dummy if there are none.
"""

from collections.abc import Sequence

import numpy as np

from srlang.compiled import Array, ArrayField, Int, Struct, inline, inner
from srlang.expr.expression import Op
from srlang.expr.tape import NAMED, TOKEN, get_arity, get_left_child, is_parameter, put_token

MORE_ARGS = len(Op)
FIRST_FUNCTION = MORE_ARGS + 1
UNBOUND = -1


class Patterns(Struct):
    tokens = ArrayField(TOKEN)
    starts = ArrayField(np.int64)
    holes = ArrayField(np.int64)  # the hole count of each pattern
    count = Int()

    def __init__(self, tapes: Sequence[Array] = ()) -> None:
        self.tokens = np.concatenate([np.zeros(0, TOKEN), *tapes]).astype(TOKEN)
        self.starts, self.count = np.cumsum([0, *map(len, tapes)]), len(tapes)
        self.holes = np.array([len(set(t["symbol"][t["op"] == Op.HOLE])) for t in tapes])


class Workspace(Struct):
    """One thread's scratch buffers for splitting and joining formulas."""

    bindings = ArrayField(np.int64)  # where each hole's subtree ends
    sites = ArrayField(np.int64)  # likewise for an outer pattern: the form, or a `within`
    stack = ArrayField(np.int64)
    reversed_tape = ArrayField(TOKEN)
    first = ArrayField(TOKEN)
    second = ArrayField(TOKEN)
    whole = ArrayField(TOKEN)
    scratch = ArrayField(np.float64)
    # For units, by position:
    dimensions = ArrayField(np.float64)
    missing = ArrayField(np.float64)
    closes = ArrayField(np.bool_)
    exponents = ArrayField(np.float64)

    def __init__(self, size: int, holes: int = 0, bases: int = 0, inputs: int = 0) -> None:
        capacity = 4 * size + 32
        self.bindings, self.sites, self.stack = np.zeros((3, capacity + holes), np.int64)
        self.reversed_tape, self.first, self.second, self.whole = np.zeros((4, capacity), TOKEN)
        self.scratch = np.zeros(capacity)
        self.dimensions, self.missing = np.zeros((2, capacity * bases))
        self.closes, self.exponents = (
            np.zeros(capacity, bool),
            np.zeros(capacity * inputs * (bases > 0)),
        )


@inline
def get_pattern(patterns: Patterns, index: int) -> Array:
    return patterns.tokens[patterns.starts[index] : patterns.starts[index + 1]]


@inline
def _is_same_token(a: np.record, b: np.record) -> bool:
    if a.op != b.op or a.op == Op.PARAM:
        return False
    if a.op == Op.NUMBER:
        return a.value == b.value
    return a.op >= Op.NEG or a.symbol == b.symbol


@inner
def is_same_subtree(a: Array, end_a: int, b: Array, end_b: int) -> bool:
    for offset in range(a[end_a].length):  # kernels have no generators
        if not _is_same_token(a[end_a - offset], b[end_b - offset]):
            return False
    return True


@inner
def match_pattern(
    patterns: Patterns, index: int, tape: Array, position: int, bindings: Array
) -> bool:
    """Return whether the subtree ending at position matches. `param` matches any number."""
    pattern = get_pattern(patterns, index)
    if not 0 < len(pattern) <= tape[position].length:
        return False
    for symbol in range(patterns.holes[index]):
        bindings[symbol] = UNBOUND
    for offset in range(len(pattern) - 1, -1, -1):
        expected, found = pattern[offset], tape[position]
        if expected.op == Op.HOLE:
            earlier = bindings[expected.symbol]
            if earlier != UNBOUND and not is_same_subtree(tape, earlier, tape, position):
                return False
            bindings[expected.symbol] = position
            position -= found.length
        elif _is_same_token(expected, found) or (
            expected.op == Op.PARAM and (found.op == Op.NUMBER or is_parameter(found.op))
        ):
            position -= 1
        else:
            return False
    return True


@inner
def _find_longest_match(
    patterns: Patterns, first: int, count: int, tape: Array, position: int, bindings: Array
) -> int:
    best, longest = -1, 0
    for index in range(first, first + count):
        length = len(get_pattern(patterns, index))
        if length > longest and match_pattern(patterns, index, tape, position, bindings):
            best, longest = index, length
    if best >= 0:
        match_pattern(patterns, best, tape, position, bindings)
    return best


@inner
def abbreviate(
    inputs: Patterns,
    first: int,
    count: int,
    functions: Patterns,
    tape: Array,
    out: Array,
    work: Workspace,
    keep_others: bool,
) -> int:
    """Write tape to out with `inputs[first + i]` as variable i, and each function as one call.

    Return the length, or 0 if another column or name remains and `keep_others` is false.
    """
    stack, backwards, depth, end = work.stack, work.reversed_tape, 1, 0
    stack[0] = len(tape) - 1
    while depth:
        depth -= 1
        position = stack[depth]
        backwards[end] = tape[position]
        token = backwards[end]
        end += 1
        found = _find_longest_match(inputs, first, count, tape, position, work.bindings)
        is_exponent = position + 1 < len(tape) and tape[position + 1].op == Op.POW
        if found >= 0 and not (token.op == Op.NUMBER and is_exponent):
            token.op, token.symbol = Op.VARIABLE, found - first
        elif token.op < Op.NEG:
            is_other = token.op == Op.VARIABLE or (token.op == Op.SHARED and token.symbol >= NAMED)
            if is_other and not keep_others:
                return 0
            token.symbol += count if token.op == Op.VARIABLE else 0
        else:
            found = _find_longest_match(
                functions, 0, functions.count, tape, position, work.bindings
            )
            arguments = functions.holes[found] if found >= 0 else get_arity(token.op)
            stack[depth] = get_left_child(tape, position) if arguments == 2 else position - 1
            stack[depth + 1] = position - 1
            if found >= 0:
                token.op = FIRST_FUNCTION + found
                for argument in range(arguments):
                    stack[depth + argument] = work.bindings[argument]
                for _ in range(abs(arguments - 2)):
                    filler = backwards[end]
                    filler.op, filler.value = MORE_ARGS if arguments > 2 else Op.NUMBER.value, 1.0
                    end += 1
            depth += arguments
    for position in range(end):
        token = backwards[end - 1 - position]
        put_token(out, position, token.op, token.symbol, token.value)
    return end


@inner
def renumber_parameters(tape: Array, named: int, labels: Array) -> int:
    """Renumber repeated parameters in order, make single ones PARAM, and return the count."""
    count = recurring = 0
    for position in range(len(tape)):
        labels[position] = tape[position].symbol if tape[position].op == Op.SHARED else UNBOUND
        count += tape[position].op == Op.PARAM
    for position in range(len(tape)):
        label, uses = labels[position], 0
        if label == UNBOUND:
            continue
        is_named = NAMED <= label < NAMED + named
        for later in range(position, len(tape)):
            if labels[later] == label:
                tape[later].symbol, labels[later] = label if is_named else recurring, UNBOUND
                uses += 1
        if uses == 1 and not is_named:
            tape[position].op, tape[position].symbol = Op.PARAM, 0
        recurring += uses > 1 and not is_named
        count += 1
    return count
