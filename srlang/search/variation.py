"""Breed children: select the moves, and keep each result within the size and parameter limits."""

from collections.abc import Mapping
from enum import IntEnum

import numpy as np

from srlang.compiled import Array, inner, kernel
from srlang.compiled.random import draw_index, draw_uniform
from srlang.expr.expression import Op
from srlang.expr.program import find_first_occurrence, get_parameter_index
from srlang.expr.tape import copy_tape, is_parameter
from srlang.search.formula_list import FormulaList, append_formula
from srlang.search.mutations import (
    FAILED,
    Breeder,
    change_node,
    generate_large_tree,
    generate_tree,
    graft_subtree,
    hoist,
    perturb,
    prune_subtree,
    recombine,
    snap_parameters,
    wrap_subtree,
)
from srlang.search.novelty import NoveltyFilter, get_core, record_outcome

NO_PARENT, NO_PARENT_LARGE = -1, -2  # for a random formula of any size, or of nearly `max_size`
_SMALL_TREE = 5
_FREE_FAILURES = 3  # after n more in a row, a move is tried with probability 3/(3 + n)
_KEEP_EXPONENT_RATE = 0.85


class Move(IntEnum):
    NONE = 0
    RECOMBINE = 1
    PERTURB = 2
    PERTURB_SMALL = 3
    CHANGE_NODE = 4
    HOIST = 5
    WRAP = 6
    GRAFT = 7
    SNAP = 8
    PRUNE = 9


_MOVE_COUNT = len(Move)
FAILURE_KEYS = 2 * _MOVE_COUNT  # of a parent: each first move, with and without a second


def build_move_table(
    first: Mapping[Move, float], second: Mapping[Move, float] | None = None
) -> Array:
    """Return the cumulative probabilities of the first move and of the second, concatenated."""
    shares = np.array([[odds.get(move, 0.0) for move in Move] for odds in (first, second or {})])
    shares[1, Move.NONE] = 1 - shares[1].sum()
    return (shares.cumsum(axis=1) / shares.sum(axis=1, keepdims=True)).ravel()


MIXED_MOVES = build_move_table(
    {
        Move.RECOMBINE: 2,
        Move.PERTURB: 0.5,
        Move.PERTURB_SMALL: 2,
        Move.CHANGE_NODE: 1.5,
        Move.HOIST: 1,
        Move.WRAP: 1.5,
        Move.GRAFT: 3,
        Move.SNAP: 0.3,
    },
    {Move.HOIST: 0.08, Move.WRAP: 0.05, Move.CHANGE_NODE: 0.05, Move.GRAFT: 0.05},
)

SHRINKING_MOVES = build_move_table(
    {Move.HOIST: 3, Move.PRUNE: 2, Move.SNAP: 2},
    {Move.HOIST: 0.15, Move.PRUNE: 0.05, Move.CHANGE_NODE: 0.15, Move.WRAP: 0.1},
)


@kernel
def breed_drafts(
    breeder: Breeder,
    novelty: NoveltyFilter,
    history: FormulaList,
    parents: Array,
    move_table: Array,
    drafts: FormulaList,
) -> None:
    """Append at most one child per pair in `parents`. NO_PARENT gives a random formula."""
    for pair in range(0, len(parents), 2):
        key = 0
        if parents[pair] == NO_PARENT_LARGE:
            length = generate_large_tree(breeder, novelty.max_size)
        elif parents[pair] == NO_PARENT:
            size = 1 + draw_index(breeder.random, novelty.max_size)
            length = len(generate_tree(breeder, size, breeder.child))
        else:
            first = _draw_move(breeder, move_table)
            second = _draw_move(breeder, move_table[_MOVE_COUNT:])
            key = parents[pair] * FAILURE_KEYS + 2 * first + (second != Move.NONE)
            if novelty.counts_failures and (
                draw_uniform(breeder.random) * novelty.failures[key] > _FREE_FAILURES
            ):
                continue
            mate = get_core(novelty, history, parents[pair + 1])
            length = copy_tape(get_core(novelty, history, parents[pair]), breeder.child)
            for step in range(5):
                move = first if step == 0 else second if step == 1 else 0
                if step > 0 and length > novelty.max_size:
                    move = Move.HOIST  # make room for what was added
                if move != Move.NONE and length != FAILED:
                    parent = breeder.parent[: copy_tape(breeder.child[:length], breeder.parent)]
                    length = _apply_move(breeder, novelty, move, parent, mate)
                    if breeder.parameterises and move != Move.SNAP:
                        _parameterise_numbers(breeder, breeder.child[:length])
        if FAILED < length <= novelty.max_size:
            _share_parameters(breeder, breeder.child[:length], novelty.max_params)
            if drafts.count < len(novelty.origins):
                novelty.origins[drafts.count] = pair // 2
            if novelty.counts_failures:
                novelty.failure_keys[drafts.count] = key
            append_formula(drafts, breeder.child[:length])
        elif novelty.counts_failures:
            record_outcome(novelty, key, True)


@inner
def _draw_move(breeder: Breeder, totals: Array) -> int:
    move, draw = 0, draw_uniform(breeder.random)
    while move < _MOVE_COUNT - 1 and totals[move] <= draw:
        move += 1
    return move


@inner
def _apply_move(
    breeder: Breeder, novelty: NoveltyFilter, move: int, parent: Array, mate: Array
) -> int:
    if move == Move.RECOMBINE:
        return recombine(breeder, novelty, parent, mate)
    if move == Move.PERTURB or move == Move.PERTURB_SMALL:
        return perturb(
            breeder, novelty, parent, novelty.max_size if move == Move.PERTURB else _SMALL_TREE
        )
    if move == Move.CHANGE_NODE:
        return change_node(breeder, parent)
    if move == Move.HOIST:
        return hoist(breeder, parent)
    if move == Move.PRUNE:
        return prune_subtree(breeder, parent)
    if move == Move.WRAP:
        return wrap_subtree(breeder, parent)
    return (
        graft_subtree(breeder, parent, mate)
        if move == Move.GRAFT
        else snap_parameters(breeder, parent)
    )


@inner
def _parameterise_numbers(breeder: Breeder, tape: Array) -> None:
    """Turn literals into parameters, so that folding does not create endless new constants."""
    for position in range(len(tape)):
        if tape[position].op == Op.NUMBER:
            # An integer exponent is cheaper than a fitted one, and lets its base be negative.
            is_exponent = position + 1 < len(tape) and tape[position + 1].op == Op.POW
            is_integer = is_exponent and tape[position].value == np.floor(tape[position].value)
            if not (is_integer and draw_uniform(breeder.random) < _KEEP_EXPONENT_RATE):
                tape[position].op = Op.PARAM


@inner
def _share_parameters(breeder: Breeder, tape: Array, max_params: int) -> None:
    """Tie parameters until at most max_params remain, and number them canonically."""
    labels, count, shared = breeder.pending, 0, False
    for position in range(len(tape)):
        count += is_parameter(tape[position].op)
        shared |= tape[position].op == Op.SHARED
    if (count <= max_params and not shared) or max_params == 0:
        return
    for position in range(len(tape)):
        labels[position] = -1
        if is_parameter(tape[position].op):
            index, first = (
                get_parameter_index(tape, position),
                find_first_occurrence(tape, position),
            )
            fresh = index if index < max_params else draw_index(breeder.random, max_params)
            labels[position] = fresh if first == position else labels[first]
    named = 0
    for position in range(len(tape)):
        token, first, uses = tape[position], position, 0
        if labels[position] >= 0:
            for other in range(len(tape)):
                if labels[other] == labels[position]:
                    first, uses = min(first, other), uses + 1
            # One that occurs once is an ordinary parameter, to which more rules apply.
            token.op = Op.SHARED if uses > 1 else Op.PARAM
            token.symbol = 0 if uses == 1 else named if first == position else tape[first].symbol
            named += uses > 1 and first == position
