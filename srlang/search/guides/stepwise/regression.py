"""The guide for measured tables, where no short law is exact and many inputs matter a little.

Round 0 finds the sparse linear models, and round 1 grows a formula from a constant. Later rounds
cut a champion of the search back, and grow it again another way.
"""

from collections.abc import Iterator

import numpy as np

from srlang.expr.expression import Expr, Op, parameter
from srlang.problem.options import DEFAULT_EVALUATIONS
from srlang.search.guides.guide import Guide, SearchStatus, Step
from srlang.search.guides.stepwise.forward_backward import ForwardBackwardSearch
from srlang.search.guides.stepwise.table import StepwiseTable
from srlang.search.guides.task import RegressionTask

_MIN_INPUTS, _MIN_ROWS, _MIN_SIZE = 3, 20, 20  # below these, mutation misses nothing
_NEARLY_EXACT, _LAW_LIKE = 3e-4, 0.05  # losses, as shares of a constant's
_MAX_LAW_INPUTS = 5
_RESTART_INTERVAL = 4  # in rounds


class StepwiseRegression(Guide):
    initial_credit = -5000.0

    @classmethod
    def accepts_task(cls, task: RegressionTask) -> bool:
        return (
            sum(low < high for low, high in task.ranges.values()) >= _MIN_INPUTS
            and len(task.y) >= _MIN_ROWS
            and task.space.max_size >= _MIN_SIZE
            and {Op.ADD, Op.MUL} <= set(task.space.operators)
        )

    def compute_share(self, status: SearchStatus) -> float:
        """Return a large share, unless the problem is constrained or nearly exact."""
        if status.unexplained < _NEARLY_EXACT:
            return 0.02
        is_law_like = status.unexplained < _LAW_LIKE and len(self.task.X) <= _MAX_LAW_INPUTS
        if status.is_constrained or is_law_like:  # constraints reject most of what it finds
            return 0.3
        return 7.0 if self.progress.lead_work < DEFAULT_EVALUATIONS else 3.0

    def run_round(self, round_index: int) -> Iterator[Step]:
        table, random = (
            StepwiseTable(self.task, self.create_random(0)),
            self.create_random(round_index + 1),
        )
        walk, is_restart = (
            ForwardBackwardSearch(table, random, linear=round_index == 0),
            round_index % _RESTART_INTERVAL == 1,
        )
        start = None if round_index == 0 or is_restart else self._select_start(table, random)
        if start is None:
            yield from walk.run_steps(parameter(table.target.mean()))
        else:
            yield from walk.run_steps(start, pruned_size=start.size * random.uniform(0.5, 1))

    def _select_start(self, table: StepwiseTable, random: np.random.Generator) -> Expr | None:
        """Return a random incumbent without a pole, biased towards low loss."""
        incumbents = sorted(self.task.incumbents, key=lambda incumbent: incumbent[1])
        first = int(random.random() ** 4 * len(incumbents))
        return next(
            (formula for formula, _ in incumbents[first:] if table.is_pole_free(formula)), None
        )
