"""The base class of guides, which are scheduled by estimated work and never by the clock."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from srlang.compiled import Array, Float, Int, Struct
from srlang.expr.expression import Expr
from srlang.fitting.blas import limit_blas_threads
from srlang.search.guides.subsearch import SearchFactory
from srlang.search.guides.task import RegressionTask
from srlang.search.guides.task_source import TaskSource
from srlang.search.view import SearchView

ROUND_WORK = 1000.0  # charged for a round without results, so that it is not retried at once


class Step(NamedTuple):
    """At most about 100 ms of a guide's work."""

    work: float  # what it cost, in evaluations: estimated from sizes, never timed
    formulas: Sequence[Expr] = ()  # solutions of the task, with their values in PARAM leaves


class SearchStatus(NamedTuple):
    is_exact: bool
    unexplained: float  # the best loss, as a fraction of the best constant's
    is_constrained: bool  # by statements that a guide cannot test itself


class GuideProgress(Struct):
    """A guide's persistent state. An unfinished round is replayed from its start."""

    round = Int()
    seen = Int()  # the length of the history when the round began
    steps = Int()  # taken in this round
    credit = Float()  # the work that it may still do
    credited = Int()  # the evaluation count at the last credit update
    lead_work = Float()  # done while its share was above 1; the default budget counts this


class Guide(ABC):
    """Runs in rounds, each determined by its index and the `task` that is set for it."""

    initial_credit = 0.0  # in evaluations; a negative value delays the first step

    def __init__(self, source: TaskSource, view: SearchView, create_search: SearchFactory) -> None:
        self.task, self.create_search, self.progress = (
            source.initial_task,
            create_search,
            GuideProgress(),
        )
        self._source, self._view = source, view
        self.progress.credit = self.initial_credit
        self._round: Iterator[Step] | None = None

    @classmethod
    @abstractmethod
    def accepts_task(cls, task: RegressionTask) -> bool: ...

    @abstractmethod
    def run_round(self, round_index: int) -> Iterator[Step]: ...

    def compute_share(self, status: SearchStatus) -> float:
        """Return the work that the guide may do for each evaluation of the search."""
        return 0.1

    def select_incumbents(self, view: SearchView, seen: int) -> Array:
        """Return the indices of the task's incumbents, among the history's first `seen`."""
        return view.get_champions()[view.get_champions() < seen]

    def create_random(self, stream: int) -> np.random.Generator:
        return np.random.default_rng([self._view.problem.options.seed, 11, stream])

    def run_step(self, status: SearchStatus, task_count: int) -> Sequence[Expr]:
        """Take one step if there is credit. The guides of `task_count` tasks split one share."""
        progress, count = self.progress, self._view.history.count
        share = self.compute_share(status)
        progress.credit += share / task_count * (count - progress.credited)
        progress.credited = count
        if progress.credit < 0:
            return ()
        if self._round is None:
            progress.seen = progress.seen if progress.steps else count
            self._round = islice(self._solve_task(), progress.steps, None)
        with np.errstate(all="ignore"), limit_blas_threads():
            step = next(self._round, None)
        if step is None:
            self._round, progress.round, progress.steps = None, progress.round + 1, 0
            return ()
        progress.steps += 1
        progress.credit -= step.work
        progress.lead_work += step.work if share > 1 else 0
        return step.formulas

    def _solve_task(self) -> Iterator[Step]:
        """Run the current round, and yield its steps with whole formulas."""
        source, index = self._source, self.progress.round
        incumbents = self.select_incumbents(self._view, self.progress.seen)
        self.task, context = source.build_task(index, self._view.history, incumbents)
        is_usable = len(self.task.y) > 0 and self.accepts_task(self.task)
        for work, parts in self.run_round(index) if is_usable else [Step(ROUND_WORK)]:
            yield Step(work, [f for part in parts for f in source.embed_solution(part, context)])
