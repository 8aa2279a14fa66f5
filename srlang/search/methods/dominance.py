"""Non-dominated sorting, in a time that does not grow with the number of fronts.

When most individuals meet every constraint, nearly each is a front of its own, and sorters that
peel off one front at a time take ten times as long as usual. This one intersects bit sets, after
Moreno et al., "Merge nondominated sorting algorithm for many-objective optimization" (2021).
"""

from typing import NamedTuple

import numpy as np

from srlang.compiled import Array, inner, kernel

_WORD = 64  # points in one word of a bit set
_BLOCK = 2048  # points whose dominators are held at once


class SortedFronts(NamedTuple):
    """The distinct objective vectors of a population, called points, in lexicographic order."""

    points: np.ndarray  # [objectives that vary, points]
    varying: np.ndarray  # which objectives those are
    orders: np.ndarray  # for each of them, the points from best to worst
    rank: np.ndarray  # of each point; 0 is not dominated
    point_of: np.ndarray  # each individual's point
    first: np.ndarray  # each point's first individual


def sort_fronts(objectives: np.ndarray) -> SortedFronts:
    """Return the fronts of `objectives` (individuals × objectives), minimised. NaN is inf."""
    values = np.fmin(objectives.T, np.inf, order="C", dtype=np.float64)
    varying = values.min(axis=1) < values.max(axis=1)
    varying[0] |= not varying.any()
    values = values[varying]
    levels = _compute_dense_ranks(values)
    order = np.lexsort(levels[::-1])
    levels = levels.take(order, axis=1)
    is_new = np.append(True, (levels[:, 1:] != levels[:, :-1]).any(axis=0))
    point_of = np.empty_like(order)
    point_of[order] = np.cumsum(is_new) - 1
    first = order[is_new]
    orders = np.argsort(levels.compress(is_new, axis=1), axis=1, kind="stable")
    return SortedFronts(
        values.take(first, axis=1), varying, orders, _compute_ranks(orders), point_of, first
    )


def narrow_dtype(integers: np.ndarray) -> np.ndarray:
    """Cast integers to the narrowest dtype, for which NumPy uses a linear-time radix sort."""
    return integers.astype(np.min_scalar_type(integers.max()))


def _compute_dense_ranks(values: np.ndarray) -> np.ndarray:
    """Return each value's index among the sorted distinct values of its row."""
    levels = np.zeros(values.shape, np.int64)
    for row, level in zip(values, levels, strict=True):
        # Sorting is slow on long runs of one value, and most violations are 0.
        above = np.flatnonzero(row > row.min())
        order = above[np.argsort(row[above])]
        ascending = row[order]
        level[order[:1]] = 1
        level[order[1:]] = 1 + np.cumsum(ascending[1:] != ascending[:-1])
    return narrow_dtype(levels)


def _compute_ranks(orders: np.ndarray) -> np.ndarray:
    count = orders.shape[1]
    words = -(-count // _WORD)
    rank, highest = np.zeros(words * _WORD, np.int64), np.zeros(words, np.int64)
    for start in range(0, count, _BLOCK):
        dominators = np.full(min(_BLOCK, count - start) * words, -1, np.int64)
        seen = np.empty(words, np.int64)
        _rank_block(orders.ravel(), count, start, dominators, seen, rank, highest)
    return rank[:count]


@kernel
def _rank_block(
    orders: Array,
    count: int,
    start: int,
    dominators: Array,
    seen: Array,
    rank: Array,
    highest: Array,
) -> None:
    """Rank a block of points. A point's dominators are those that precede it in every order."""
    words = len(seen)
    stop = start + len(dominators) // words
    for objective in range(len(orders) // count):
        for word in range(words):
            seen[word] = 0
        for at in range(objective * count, (objective + 1) * count):
            point = orders[at]
            if start <= point < stop:
                bitset = dominators[(point - start) * words :]
                for word in range(words):
                    bitset[word] &= seen[word]
            seen[point // _WORD] |= 1 << point % _WORD
    for point in range(start, stop):
        last = point // _WORD
        bitset = dominators[(point - start) * words :]
        rank[point] = _compute_next_rank(bitset[: last + 1], rank, highest)
        highest[last] = max(highest[last], rank[point])


@inner
def _compute_next_rank(dominators: Array, rank: Array, highest: Array) -> int:
    """Return 1 + the highest rank in the bit set. `highest` bounds the ranks of each word."""
    result = 0
    for word in range(len(dominators) - 1, -1, -1):
        bits = dominators[word]
        if bits != 0 and highest[word] >= result:
            for bit in range(_WORD):
                result = max(result, (rank[word * _WORD + bit] + 1) & -(bits >> bit & 1))
    return result
