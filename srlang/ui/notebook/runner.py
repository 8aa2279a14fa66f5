"""Running a search in the background, with pauses."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from srlang.dynamics.ode_search import OdeSearch
from srlang.errors import SrlangError
from srlang.search.budget import RunStopReason
from srlang.ui.notebook.session import AnySearch, RunRecord

Limits = tuple[
    int | None, float | None
]  # on evaluations and on seconds; two Nones are the options'
_STOP_TIMEOUT = 10.0  # seconds; a search that takes longer to stop is being compiled


class Runner:
    """A paused run continues with the rest of its budget, and a finished one with a new budget."""

    def __init__(
        self, on_change: Callable[[], object], on_run: Callable[[RunRecord], object]
    ) -> None:
        """`on_change` is called when it starts or stops, and `on_run` after each run."""
        self._on_change, self._on_run, self._lock = on_change, on_run, threading.Lock()
        self._thread: threading.Thread | None = None
        self._active: AnySearch | None = None
        self._start_count, self._start_time = 0, 0.0  # of the run under way
        self._remaining: Limits | None = None  # of a paused run
        self._spent = 0.0
        self.running = self.pausing = False
        self.error: Exception | None = None
        self.has_started = False  # whether the last run got past its preparation

    def start(self, prepare: Callable[[], AnySearch]) -> None:
        """`prepare` is called in the background too, and returns the search to run."""
        with self._lock:
            if self.running:
                return
            if self._remaining is None:
                self._remaining, self._spent = (None, None), 0.0
            self.running, self.pausing, self.error = True, False, None
            self.has_started = False
            self._thread = threading.Thread(
                target=self._run_search,
                args=(prepare, self._remaining),
                name="srlang search",
                daemon=True,
            )
            self._thread.start()
        self._on_change()

    def pause(self) -> None:
        with self._lock:
            self.pausing = self.running
            if self._active is not None:
                self._active.stop()
        self._on_change()

    def wait(self, timeout: float | None = None) -> bool:
        if self._thread is not None:
            self._thread.join(timeout)
        return not self.running

    def pause_and_wait(self) -> None:
        """Pause, and wait until the search has stopped."""
        self.pause()
        if not self.wait(_STOP_TIMEOUT):
            raise SrlangError("The search is still being prepared. Try again once it has paused.")

    def reset_budget(self) -> None:
        self._remaining, self._spent, self.error = None, 0.0, None

    @contextmanager
    def suspend(self, search: AnySearch) -> Iterator[None]:
        """Pause the search for the block, then resume it. This does not change its result."""
        resume = self.running and not self.pausing
        self.pause_and_wait()
        try:
            yield
        finally:
            if resume and self._remaining is not None and self.error is None:
                self.start(lambda: search)

    @property
    def is_searching(self) -> bool:
        """Whether preparation has finished and the run has started."""
        search = self._active
        return search is not None and search.evaluations != self._start_count

    @property
    def fraction_spent(self) -> float:
        search = self._active
        if search is None or not self.is_searching:
            return self._spent
        budget = search if isinstance(search, OdeSearch) else search.budget
        return self._spent + (1 - self._spent) * (budget.fraction_spent if budget else 0)

    def _run_search(self, prepare: Callable[[], AnySearch], remaining: Limits) -> None:
        try:
            search = prepare()
            with self._lock:
                if self.pausing:
                    return
                self._start_count, self._start_time = search.evaluations, time.monotonic()
                self._active, self.has_started = search, True
            search.run(*remaining)
            self._finish_run(search, remaining)
        except Exception as error:
            self.error = error
        finally:
            with self._lock:
                if self._active is not None:
                    self._active._stop.clear()  # a pause as the run ended would stop the next one
                self._active, self.running, self.pausing = None, False, False
            self._on_change()

    def _finish_run(self, search: AnySearch, remaining: Limits) -> None:
        evaluations, seconds = (
            remaining if any(remaining) else (search.options.evaluations, search.options.seconds)
        )
        self._on_run(RunRecord(self._start_count, search.evaluations, evaluations))
        if search.stop_reason is not RunStopReason.INTERRUPTED:
            self._remaining, self._spent = None, 1.0
        elif not (evaluations or seconds):  # the default budget has no fixed rest to spend
            self._remaining, self._spent = (None, None), 0.0
        else:
            limit: float
            limit, elapsed = (
                self._start_count + (evaluations or 0),
                time.monotonic() - self._start_time,
            )
            if not isinstance(search, OdeSearch) and search.budget:  # it counts a checkpoint's work
                limit, elapsed = search.budget.limit, search.budget.elapsed
            self._spent = self.fraction_spent
            self._remaining = (
                evaluations and max(int(limit) - search.evaluations, 1),
                seconds and max(seconds - elapsed, 0.001),
            )
