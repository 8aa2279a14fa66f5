"""A run's budget, progress bar and SIGINT handling."""

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from typing import Any, NamedTuple

lazy from tqdm.auto import tqdm

from srlang.search.engine import Engine
from srlang.search.progress import is_improving, is_solved

_EXTENSION, _MAX_DEFAULT_EVALUATIONS = 50_000, 300_000


class RunStopReason(StrEnum):
    EVALUATIONS = "evaluations"
    SECONDS = "seconds"
    EXHAUSTED = "exhausted"
    SOLVED = "solved"
    SETTLED = "settled"
    INTERRUPTED = "interrupted"


class BudgetUsage(NamedTuple):
    evaluations: int = 0
    seconds: float = 0.0


class Budget:
    """The evaluation and time limits of one call of `run`, counted from construction."""

    def __init__(self, engine: Engine, evaluations: int | None, seconds: float | None) -> None:
        self._engine, self._start_count, self._start_time = (
            engine,
            engine.evaluations,
            time.monotonic(),
        )
        self._evaluations, self._seconds = evaluations or math.inf, seconds or math.inf
        self.limit = self._start_count + self._evaluations
        self.is_default = False  # no user limit: the search may stop early or be extended
        self.is_settled = False  # more search is unlikely to change the posterior
        self.needs_result = True  # no timeout before the first formula is fitted
        self._first_lead_work, self._lead_work = engine.scheduler.lead_work, 0.0

    def follow(self, engine: Engine) -> None:
        """Go on counting with `engine`, which has taken over the history."""
        self._first_lead_work += engine.scheduler.lead_work - self._engine.scheduler.lead_work
        self._engine = engine

    @property
    def engine(self) -> Engine:
        return self._engine

    def charge(self, work: BudgetUsage) -> None:
        """Count earlier work as a part of this run."""
        self._start_count, self._start_time = (
            self._start_count - work.evaluations,
            self._start_time - work.seconds,
        )
        self.limit -= work.evaluations
        self._first_lead_work *= self._start_count > 0

    def charge_guides(self) -> None:
        """Count a leading guide's work against the default budget. Call it between steps."""
        self._lead_work = self.is_default * (
            self._engine.scheduler.lead_work - self._first_lead_work
        )

    @property
    def _spent(self) -> float:
        return self._engine.evaluations - self._start_count + self._lead_work

    @property
    def is_spent(self) -> bool:
        return self._spent >= self._evaluations

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._start_time

    @property
    def is_timed_out(self) -> bool:
        return self.elapsed >= self._seconds and (self._engine.has_fitted or not self.needs_result)

    @property
    def fraction_spent(self) -> float:
        enumerated = self._engine.view.fraction_enumerated
        return min(
            max(self._spent / self._evaluations, self.elapsed / self._seconds, enumerated), 1.0
        )

    @property
    def is_solved(self) -> bool:
        return self.is_default and is_solved(self._engine.view, self._start_count)

    def extend(self) -> bool:
        """Extend a spent default budget if the front still improves. Return whether it did."""
        may_grow = (
            self.is_default and self.is_spent and self._evaluations < _MAX_DEFAULT_EVALUATIONS
        )
        window = round(_EXTENSION / 2 * (1 - self._lead_work / max(self._spent, 1)))
        if may_grow and is_improving(self._engine.view, window):
            self._evaluations, self.limit = self._evaluations + _EXTENSION, self.limit + _EXTENSION
            return True
        return False

    def get_stop_reason(self, exhausted: bool) -> RunStopReason:
        if self.is_solved:
            return RunStopReason.SOLVED
        if self.is_settled:
            return RunStopReason.SETTLED
        if exhausted:
            return RunStopReason.EXHAUSTED
        if self.is_spent:
            return RunStopReason.EVALUATIONS
        return RunStopReason.SECONDS if self.is_timed_out else RunStopReason.INTERRUPTED


@contextmanager
def trap_interrupt(event: threading.Event) -> Iterator[None]:
    """Make SIGINT set `event`, so that a search stops between steps."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGINT, lambda *_: event.set())
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous or signal.default_int_handler)


class ProgressBar:
    """A bar on standard error, shown after half a second and removed when the run ends."""

    def __init__(self, budget: Budget, shown: bool) -> None:
        self._budget = budget
        self._bar: Any = None
        self._next_update = 0.5 if shown else math.inf

    def update(self) -> None:
        if self._budget.elapsed < self._next_update:
            return
        if self._bar is None:
            self._bar = tqdm(total=1.0, leave=False, bar_format="{percentage:3.0f}% {bar} {desc}")
        self._next_update = self._budget.elapsed + 0.2
        engine = self._budget.engine
        objective, problem = engine.view.best_objective, engine.problem
        held_out = problem.held_out is not None
        best = (
            f"loss {problem.to_reported_loss(objective, held_out):.4g}"
            if objective < math.inf
            else "none feasible"
        )
        self._bar.n = self._budget.fraction_spent
        self._bar.set_description_str(f"{engine.evaluations:,} formulas, {best}")

    def close(self) -> None:
        if self._bar is not None:
            self._bar.n = self._bar.total  # a notebook keeps an unfinished bar, in red
            self._bar.close()
