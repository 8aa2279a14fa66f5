"""The stop flag and the lock by which other threads control a search."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from srlang.errors import SrlangError


class RunControl:
    """The base class of `Search` and `OdeSearch`."""

    def __init__(self) -> None:
        self.was_stopped = False  # by Ctrl-C or `stop`, in the last run
        self._stop, self._busy = threading.Event(), threading.Lock()

    def stop(self) -> None:
        """Stop the run in progress in another thread, or else the next run."""
        self._stop.set()

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Hold the search's lock, or raise if another thread is running or changing it."""
        if not self._busy.acquire(blocking=False):
            raise SrlangError("This search is running. Stop it first: search.stop(), or Pause.")
        try:
            yield
        finally:
            self._busy.release()
