"""Background rendering, throttled so that it does not slow a running search."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

_POLL_SECONDS = 0.1  # between polls of a running search
_DUTY_CYCLE = 0.015  # of the time, for each job: while Python draws, the search waits for the GIL
_MAX_DELAY = 10.0


@dataclass(eq=False)
class RenderJob:
    """A callback that updates one part of the display, and its schedule."""

    draw: Callable[[], object]
    initial_delay: float = 0.0  # after a start
    min_period: float = 0.0  # seconds
    due: float = 0.0
    requested: bool = False  # by the user, so it is not throttled


class RenderLoop:
    """Runs render jobs on a thread that exists only while there is work."""

    def __init__(
        self,
        jobs: list[RenderJob],
        is_live: Callable[[], bool],
        on_error: Callable[[Exception], object],
    ) -> None:
        self._jobs, self._is_live, self._on_error = jobs, is_live, on_error
        self._condition = threading.Condition()
        self._thread: threading.Thread | None = None

    def redraw(self) -> None:
        """Run every job as soon as possible. Pending requests are coalesced."""
        with self._condition:
            for job in self._jobs:
                job.requested = True
            self._wake_thread()

    def start_polling(self) -> None:
        """Repeat the jobs for as long as the search runs."""
        with self._condition:
            for job in self._jobs:
                job.due = time.monotonic() + job.initial_delay
            self._wake_thread()

    def wait(self, timeout: float | None = None) -> bool:
        with self._condition:
            return self._condition.wait_for(lambda: self._thread is None, timeout)

    def _wake_thread(self) -> None:
        if self._thread is None:
            self._thread = threading.Thread(
                target=self._run_loop, name="srlang painter", daemon=True
            )
            self._thread.start()
        self._condition.notify_all()

    def _run_loop(self) -> None:
        while self._await_work():
            for position, job in enumerate(self._jobs):
                if any(earlier.requested for earlier in self._jobs[:position]):
                    break  # later jobs draw what earlier ones have chosen
                if job.requested or (self._is_live() and time.monotonic() >= job.due):
                    self._run_job(job)

    def _await_work(self) -> bool:
        with self._condition:
            if not any(job.requested for job in self._jobs):
                if not self._is_live():
                    self._thread = None
                    self._condition.notify_all()
                    return False
                self._condition.wait(_POLL_SECONDS)
            return True

    def _run_job(self, job: RenderJob) -> None:
        job.requested, start = False, time.thread_time()
        try:
            job.draw()
        except Exception as error:
            self._on_error(error)
        delay = min((time.thread_time() - start) / _DUTY_CYCLE, _MAX_DELAY)
        job.due = time.monotonic() + max(delay, job.min_period)
