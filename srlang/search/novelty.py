"""The novelty filter: it uses the e-graph to pass only unvisited formulas, in minimal form."""

import numpy as np

from srlang.compiled import Array, ArrayField, Flag, Int, Struct, StructField, inner, kernel
from srlang.compiled.random import Random, draw_index
from srlang.egraph import (
    Graph,
    extract_class,
    find,
    fold_constants,
    get_class_size,
    get_visit_index,
    has_capacity,
    insert_and_simplify,
    lookup,
    mark_visited,
    reserve_capacity,
)
from srlang.expr.expression import Op
from srlang.expr.tape import TOKEN, put_tokens
from srlang.problem.patterns import MORE_ARGS
from srlang.search.formula_list import FormulaList, append_formula, get_tape

_HASH_MULTIPLIER = 0x1E3779B97F4A7C15  # an odd multiplier that mixes bits well
_MAX_FAILURES = np.iinfo(np.uint8).max


class NoveltyFilter(Struct):
    graph = StructField(Graph)
    disabled = Flag()  # every draft passes as it is: the method uses no e-graph
    # Tokens that follow every formula but are no part of the search, such as a likelihood's link.
    suffix = ArrayField(TOKEN)
    max_size = Int()  # without the suffix
    max_params = Int()
    scratch = ArrayField(TOKEN)
    position = Int()  # the index of the next draft
    skipped = Int()  # evaluations that the e-graph spared
    # Within a template, the graph sees parts, and whole formulas are told apart by their hashes.
    marks = Flag()  # a part that passes is visited: the formula has no others
    origins = ArrayField(np.int64)  # if allocated: the source index of each output draft
    seen = ArrayField(np.int64)  # an open-addressing table of the hashes
    seen_count = Int()
    # For each parent and kind of move, how many of its latest drafts in a row were not new.
    failures = ArrayField(np.uint8)
    counts_failures = Flag()  # for the present drafts
    failure_keys = ArrayField(np.int64)  # each draft's index in `failures`

    def __init__(self, graph: Graph, suffix: Array, max_size: int, max_params: int) -> None:
        self.graph, self.suffix, self.marks = graph, suffix, True
        self.max_size, self.max_params = max_size, max_params
        self.scratch = np.zeros(4 * graph.max_size + 32 + len(suffix), TOKEN)


@inner
def _has_calls(tape: Array) -> bool:
    """Return whether tape has abbreviated calls, which the e-graph cannot represent."""
    found = False
    for position in range(len(tape)):
        found |= tape[position].op >= MORE_ARGS
    return found


@inner
def get_core(novelty: NoveltyFilter, history: FormulaList, index: int) -> Array:
    tape = get_tape(history, index)
    return tape[: len(tape) - len(novelty.suffix)]


@inner
def is_new(novelty: NoveltyFilter, tape: Array) -> bool:
    """Whether a formula is unvisited, as far as the graph can tell without inserting it."""
    if novelty.disabled or not novelty.marks or _has_calls(tape):
        return True
    found = lookup(
        novelty.graph, novelty.scratch[: fold_constants(novelty.graph, tape, novelty.scratch)]
    )
    visited = found >= 0 and get_visit_index(novelty.graph, found) >= 0
    novelty.skipped += visited
    return not visited


@inner
def record_outcome(novelty: NoveltyFilter, key: int, has_failed: bool) -> None:
    novelty.failures[key] = min(novelty.failures[key] + 1, _MAX_FAILURES) if has_failed else 0


def filter_drafts(
    novelty: NoveltyFilter,
    drafts: FormulaList,
    out: FormulaList,
    first_index: int,
    capacity: int,
    start: int = 0,
) -> None:
    """Append the unvisited drafts to `out`, up to its `capacity`, and mark them as visited."""
    novelty.position = start
    while not _filter_drafts_kernel(novelty, drafts, out, first_index, capacity):
        reserve_capacity(novelty.graph, 16)


@kernel
def _filter_drafts_kernel(
    novelty: NoveltyFilter, drafts: FormulaList, out: FormulaList, first_index: int, capacity: int
) -> bool:
    """Filter drafts from `novelty.position` on. Return False if the graph must grow first."""
    graph, scratch = novelty.graph, novelty.scratch
    while novelty.position < drafts.count and out.count < capacity:
        if not novelty.disabled and not has_capacity(graph):
            return False
        tape = get_tape(drafts, novelty.position)
        if out.count < len(novelty.origins):
            novelty.origins[out.count] = novelty.position
        novelty.position += 1
        if novelty.disabled or _has_calls(tape):
            append_formula(
                out, scratch[: put_tokens(scratch, put_tokens(scratch, 0, tape), novelty.suffix)]
            )
            continue
        found, length = insert_and_simplify(graph, tape, scratch)
        if novelty.counts_failures:
            is_visited = found < 0 or get_visit_index(graph, found) >= 0
            record_outcome(novelty, novelty.failure_keys[novelty.position - 1], is_visited)
        if found >= 0 and get_visit_index(graph, found) >= 0:
            novelty.skipped += 1
        elif found >= 0:
            if novelty.marks:
                mark_visited(graph, found, first_index + out.count, length)
            append_formula(out, scratch[: put_tokens(scratch, length, novelty.suffix)])
            entry = out.entries[out.count - 1]
            if entry.parameters > novelty.max_params:  # a rule brought in more
                out.count, out.token_count = out.count - 1, entry.first_token
                out.value_count = entry.first_value
    return True


@inner
def _insert_hash(novelty: NoveltyFilter, key: int) -> bool:
    """Insert key into the hash table. Return False if it was already present."""
    table = novelty.seen
    slot = (key >> 20) & (len(table) - 1)
    while table[slot] != 0 and table[slot] != key:
        slot = (slot + 1) & (len(table) - 1)
    is_unseen, table[slot] = table[slot] == 0, key
    novelty.seen_count += is_unseen
    return is_unseen


@inner
def insert_if_unseen(novelty: NoveltyFilter, tape: Array) -> bool:
    """Insert the hash of tape, ignoring parameter values. Return whether it was new."""
    key = 1
    for position in range(len(tape)):
        token = tape[position]
        detail = np.float64(token.value).view(np.int64) if token.op == Op.NUMBER else token.symbol
        key = (key + token.op + 64 * (detail ^ (detail >> 32))) * _HASH_MULTIPLIER
        key ^= key >> 29
    return _insert_hash(novelty, key | 1)


def reserve_seen(novelty: NoveltyFilter, count: int) -> None:
    if 2 * (novelty.seen_count + count) >= len(novelty.seen):
        keys, size = novelty.seen[novelty.seen != 0], 4 * (novelty.seen_count + count) + 4
        novelty.seen, novelty.seen_count = np.zeros(1 << size.bit_length(), np.int64), 0
        _insert_hashes(novelty, keys, FormulaList(), keys[:0])


def mark_seen(novelty: NoveltyFilter, formulas: FormulaList, indices: Array) -> None:
    reserve_seen(novelty, len(indices))
    _insert_hashes(novelty, novelty.seen[:0], formulas, np.ascontiguousarray(indices, np.int64))


@kernel
def _insert_hashes(
    novelty: NoveltyFilter, keys: Array, formulas: FormulaList, indices: Array
) -> None:
    for position in range(len(keys)):
        _insert_hash(novelty, keys[position])
    for position in range(len(indices)):
        insert_if_unseen(novelty, get_tape(formulas, indices[position]))


@kernel
def draft_unevaluated(
    novelty: NoveltyFilter, random: Random, count: int, scan_all: bool, drafts: FormulaList
) -> None:
    """Append the minimal forms of up to `count` random unvisited e-classes to drafts.

    If sampling finds too few and `scan_all` is set, continue through all e-classes.
    """
    graph, draws, node = novelty.graph, 20 * count, 0
    for draw in range(draws + scan_all * graph.node_count if graph.node_count else 0):
        node = (
            draw_index(random, graph.node_count) if draw < draws else (node + 1) % graph.node_count
        )
        found = find(graph, node)
        if get_visit_index(graph, found) < 0 and get_class_size(graph, found) <= novelty.max_size:
            append_formula(drafts, novelty.scratch[: extract_class(graph, found, novelty.scratch)])
            if drafts.count == count:
                return
