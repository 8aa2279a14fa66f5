"""The elite: the best evaluated formulas at each complexity, from which parents are drawn."""

import math

import numpy as np

from srlang.compiled import Array, ArrayField, Flag, Struct, inner, kernel, make_record_dtype
from srlang.search.formula_list import FormulaList

PER_COMPLEXITY, OVERALL = 50, 100  # the paper's two selections
ANY_COMPLEXITY = 0  # the row of the overall selection
MEMBER = make_record_dtype(index=np.int64, score=np.float64)
_SCORE_TOLERANCE = 1e-6


class Elite(Struct):
    """The formulas with the lowest scores, best first, in one row for each complexity."""

    members = ArrayField(MEMBER)
    counts = ArrayField(np.int64)
    cutoffs = ArrayField(np.float64)  # the score that a new member must beat
    distinct = Flag()  # reject a formula whose score equals that of one no more complex

    def __init__(self, max_complexity: int, distinct: bool) -> None:
        self.members = np.zeros((max_complexity + 1) * OVERALL, MEMBER)
        self.counts = np.zeros(max_complexity + 1, np.int64)
        self.cutoffs = np.full(max_complexity + 1, math.inf)
        self.distinct = distinct

    def clear_from(self, complexity: int) -> None:
        """Empty the rows from `complexity` up, and the overall one."""
        for rows in slice(complexity, None), ANY_COMPLEXITY:
            self.counts[rows], self.cutoffs[rows] = 0, math.inf

    def get_best_scores(self) -> Array:
        """Return the best score in each row."""
        return np.where(self.counts > 0, self.members["score"][::OVERALL], math.inf)

    def get_indices(self) -> Array:
        rows = self.members["index"].reshape(-1, OVERALL)
        return np.unique(rows[np.arange(OVERALL) < self.counts[:, None]])


@inner
def get_members(elite: Elite, complexity: int) -> Array:
    return elite.members[complexity * OVERALL : complexity * OVERALL + elite.counts[complexity]]


@inner
def _bisect_score(row: Array, score: float) -> int:
    """Return the number of members of row whose score is at most `score`."""
    low, high = 0, len(row)
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if row[middle].score <= score else (low, middle)
    return low


@inner
def _insert_member(elite: Elite, complexity: int, capacity: int, index: int, score: float) -> None:
    rank = _bisect_score(get_members(elite, complexity), score)
    elite.counts[complexity] = min(elite.counts[complexity] + 1, capacity)
    row = get_members(elite, complexity)
    for position in range(len(row) - 1, rank, -1):
        row[position] = row[position - 1]
    row[rank].index, row[rank].score = index, score
    if len(row) == capacity:
        elite.cutoffs[complexity] = row[capacity - 1].score


@inner
def _has_duplicate(elite: Elite, complexity: int, score: float) -> bool:
    for lower in range(complexity, 0, -1):
        row = get_members(elite, lower)
        rank = _bisect_score(row, score * (1 + _SCORE_TOLERANCE))
        if rank > 0 and row[rank - 1].score >= score * (1 - _SCORE_TOLERANCE):
            return True
    return False


@kernel
def update_elite(elite: Elite, history: FormulaList, first: int) -> None:
    """Insert the history's formulas from index `first` on that beat the elite's cutoffs."""
    for index in range(first, history.count):
        complexity, score = history.entries[index].complexity, history.entries[index].score
        if not score < max(elite.cutoffs[complexity], elite.cutoffs[ANY_COMPLEXITY]):
            continue
        if elite.distinct and _has_duplicate(elite, complexity, score):
            continue
        if score < elite.cutoffs[complexity]:
            _insert_member(elite, complexity, PER_COMPLEXITY, index, score)
        if score < elite.cutoffs[ANY_COMPLEXITY]:
            _insert_member(elite, ANY_COMPLEXITY, OVERALL, index, score)
