"""SymRegg's partial restarts: an elite with a growing complexity limit, truncated on a stall.

The limit lets small formulas find their structure before they are extended. Truncation restores
diversity.
"""

import math

from srlang.compiled import Float, Int, Struct, StructField
from srlang.search.elite import ANY_COMPLEXITY, Elite, update_elite
from srlang.search.formula_list import FormulaList

_INITIAL_LIMIT = 6
_STALL_EVALUATIONS = 7000  # evaluations without progress
_PROGRESS_RATIO = 0.9  # times the best score
_GOLDEN_RATIO = 0.618  # its multiples spread the cuts evenly over the sizes


class Restarts(Struct):
    elite = StructField(Elite)
    initial_limit = Int()
    growth_interval = Int()  # evaluations for each unit of growth
    best_score = Float()
    improved_at = Int()
    restart_count = Int()
    restarted_at = Int()
    kept = Int()  # the greatest complexity that survived the last cut

    def __init__(self, max_complexity: int, variables: int, has_starts: bool) -> None:
        self.elite, self.best_score = Elite(max_complexity, True), math.inf
        self.initial_limit = max_complexity if has_starts else _INITIAL_LIMIT
        self.growth_interval = min(100 + 70 * variables, 2000)

    def get_limit(self, evaluations: int, from_start: bool = False) -> float:
        """Return the parents' complexity limit, grown since the last restart or the start."""
        size, since = (0, 0) if from_start else (self.kept, self.restarted_at)
        return self.initial_limit + size + (evaluations - since) / self.growth_interval

    def update(self, history: FormulaList, first_index: int, level_count: int) -> None:
        """Add the history from first_index on; after a stall, drop the complex members.

        `level_count` is the number of complexities, from 0, at which parents are drawn.
        """
        update_elite(self.elite, history, first_index)
        best = self.elite.get_best_scores()[ANY_COMPLEXITY]
        if best < _PROGRESS_RATIO * self.best_score:
            self.best_score, self.improved_at = best, history.count
        elif history.count - self.improved_at > _STALL_EVALUATIONS:
            self.restart_count, self.restarted_at = self.restart_count + 1, history.count
            self.kept = int((0.2 + 0.5 * (self.restart_count * _GOLDEN_RATIO % 1)) * level_count)
            self.elite.clear_from(self.kept + 1)
            self.best_score, self.improved_at = math.inf, history.count
