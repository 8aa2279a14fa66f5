"""Finding the formulas that contain a pattern, up to equivalence."""

from collections.abc import Iterator
from copy import copy, deepcopy
from functools import cached_property

import numpy as np

from srlang.compiled import Array, inline, kernel
from srlang.egraph import Graph, match_classes
from srlang.egraph.tapes import lookup_subtree
from srlang.expr.expression import Op
from srlang.expr.tape import TOKEN, is_parameter, to_tape
from srlang.language import parse_pattern
from srlang.search.formula_list import FormulaList, get_tape
from srlang.search.novelty import NoveltyFilter, filter_drafts
from srlang.search.view import SearchView

_FIRST_CHUNK, _MAX_CHUNK = 512, 65_536
_NO, _YES, _NOT_IN_GRAPH = range(3)


def copy_formulas(view: SearchView, indices: Array, untie: bool = False) -> FormulaList:
    """Copy history formulas, with `param` for each number that the method fits or evolves.

    Shared parameters are kept, unless `untie` is set.
    """
    formulas = FormulaList(view.problem.views)
    formulas.extend(view.history, indices)
    ops = formulas.tokens["op"]
    if view.evolves_numbers:
        ops[ops == Op.NUMBER] = Op.PARAM
    if untie:
        formulas.tokens["symbol"][ops == Op.SHARED] = 0
        ops[ops == Op.SHARED] = Op.PARAM
    return formulas


def build_graph(formulas: FormulaList, empty: Graph) -> Graph:
    """Return a copy of the e-graph `empty` that holds the formulas, with their suffixes."""
    size, passed = empty.max_size, FormulaList()
    novelty = NoveltyFilter(deepcopy(empty), np.zeros(0, TOKEN), size, size)
    passed.reserve_formulas(formulas.count, size)
    filter_drafts(novelty, formulas, passed, 0, formulas.count)
    return novelty.graph


class PatternFilter:
    """Matches a pattern in the search's e-graph, or in temporary graphs for other formulas."""

    def __init__(self, view: SearchView, text: str) -> None:
        self._view, self._features = view, view.problem.data.features
        self._pattern = parse_pattern(text, self._features, view.problem.space.vocabulary)
        self._graph = copy(
            view.graph or self._empty_graph
        )  # the same nodes, with our own working space
        self._graph.parts = self._graph.parts.copy()
        # A graph keeps one form of `x - param` and `x + param`, so the text itself is read too.
        tape = to_tape(self._pattern, self._features)
        repeats_a_hole = (tape["op"] == Op.HOLE).sum() > len(self._pattern.get_names(Op.HOLE))
        self._literal = tape[:0] if repeats_a_hole else tape

    def select(self, indices: Array) -> Iterator[int]:
        """Yield the indices that match, in order, computed lazily in growing chunks."""
        size = _FIRST_CHUNK
        while len(indices):
            chunk, indices = indices[:size], indices[size:]
            # In the history's order, formulas lie next to each other in memory, as do their nodes.
            yield from chunk[np.isin(chunk, self._filter_chunk(np.sort(chunk)))].tolist()
            size = min(8 * size, _MAX_CHUNK)

    def _filter_chunk(self, indices: Array) -> Array:
        view, results = self._view, np.full(len(indices), _NOT_IN_GRAPH)
        if view.graph is not None:
            history, classes = view.history, self._search_matches
            _match_formulas(self._graph, classes, self._literal, history, indices, results)
        if len(missing := np.flatnonzero(results == _NOT_IN_GRAPH)):
            formulas, further = copy_formulas(view, indices[missing]), results[missing]
            graph, every = build_graph(formulas, self._empty_graph), np.arange(len(missing))
            _match_formulas(
                graph, self._match_classes(graph), self._literal, formulas, every, further
            )
            results[missing] = further
        return indices[results == _YES]

    @cached_property
    def _empty_graph(self) -> Graph:
        return self._view.make_graph()

    @cached_property
    def _search_matches(self) -> Array:
        return self._match_classes(self._graph)

    def _match_classes(self, graph: Graph) -> Array:
        return match_classes(graph, self._pattern, self._features, np.arange(graph.node_count))


@kernel
def _match_formulas(
    graph: Graph,
    matches: Array,
    pattern: Array,
    formulas: FormulaList,
    indices: Array,
    results: Array,
) -> None:
    """Write whether each formula has a subtree in a matching e-class, or equal to pattern."""
    for row in range(len(indices)):
        tape = get_tape(formulas, indices[row])
        for position in range(len(tape)):
            cls = lookup_subtree(graph, tape, position)
            results[row] = _NOT_IN_GRAPH if cls < 0 else _NO
            if (cls >= 0 and matches[cls]) or _matches_literally(pattern, tape, position):
                results[row] = _YES
                break


@inline
def _matches_literally(pattern: Array, tape: Array, end: int) -> bool:
    """Return whether the subtree that ends at `end` matches pattern syntactically."""
    for position in range(len(pattern) - 1, -1, -1):
        expected, token = pattern[position], tape[end]
        if expected.op == Op.PARAM:
            fits = is_parameter(token.op)
        elif expected.op == Op.VARIABLE:
            fits = token.op == Op.VARIABLE and token.symbol == expected.symbol
        elif expected.op == Op.NUMBER:
            fits = token.op == Op.NUMBER and token.value == expected.value
        else:
            fits = expected.op == Op.HOLE or token.op == expected.op
        if not fits:
            return False
        end -= token.length if expected.op == Op.HOLE else 1
    return len(pattern) > 0
