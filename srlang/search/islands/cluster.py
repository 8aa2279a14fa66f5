"""The interface to Dask. A call to Dask can block for minutes, so each runs on a thread."""

import math
import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from threading import Event, Thread
from typing import Any

from srlang.errors import SrlangError
from srlang.search.islands.island import Island, IslandResult, Round

WORKER_TIMEOUT = 30.0  # seconds to wait while no worker is running
_SCHEDULER_TIMEOUT = 120.0  # seconds to wait for a busy scheduler's reply
_SCALE_UP_SECONDS = 3.0  # within which an adaptive cluster asks for a worker
_POLL_SECONDS = 0.1
_MAX_FAILURES = 5  # consecutive lost rounds, per worker


def _run_in_background(work: Callable[[], Any]) -> Future[Any]:
    """Run work on a daemon thread, which unlike an executor's does not block Python's exit."""
    future: Future[Any] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:  # such as asyncio's CancelledError
            future.set_exception(error)

    Thread(target=run, daemon=True).start()
    return future


class _RemoteIsland:
    """An island on one worker, with at most one round under way."""

    def __init__(self, client: Any, address: str, island: Island) -> None:
        self._client, self._address, self._island, self._sent = client, address, island, None
        self._done = Event()
        self.round: Round | None = None
        self.future: Future[IslandResult] = Future()

    def start(self, round: Round) -> None:
        self.round, self._done = round, Event()
        self.future = _run_in_background(self._fetch)

    def cancel(self) -> None:
        """End the fetching thread, so that Dask releases the unreferenced task."""
        self._done.set()

    def _fetch(self) -> IslandResult:
        client, workers, done = self._client, [self._address], self._done
        if self._sent is None:
            self._sent = client.scatter(self._island, workers=workers, hash=False, timeout=1)
        task = client.submit(Island.run, self._sent, self.round, workers=workers, pure=False)
        task.add_done_callback(lambda _: done.set())
        done.wait()
        return task.result(timeout=WORKER_TIMEOUT if task.done() else 0)


class Cluster:
    """The islands on a Dask cluster. No method blocks for longer than one poll interval."""

    def __init__(self, client: Any, new_island: Callable[[int], Island]) -> None:
        """`new_island` takes a worker's number of threads."""
        self._client, self._new_island = client, new_island
        self._islands: dict[str, _RemoteIsland] = {}
        self._keepalive: Any = None
        self.lost_rounds: list[Round] = []
        self.open()

    def open(self) -> None:
        """Reset the timeouts and the cached worker status for a new run."""
        self._running: dict[str, int] = {}  # their threads, by address
        self._query: Future[dict[str, int]] | None = None
        self._query_due = self._opened_at = time.monotonic()
        self._idle_since = math.inf
        self._any_worker, self._failures, self._last_failure = False, 0, ""

    def close(self) -> None:
        """End the run. Rounds in progress continue, and the next run collects them."""
        self._keepalive = None

    @property
    def rounds(self) -> dict[str, Round]:
        """The rounds in progress, by worker address."""
        return {at: island.round for at, island in self._islands.items() if island.round}

    @property
    def worker_count(self) -> int:
        return len(self._running)

    @property
    def is_starting(self) -> bool:
        """Whether the cluster's first workers may still be starting."""
        too_early_to_tell = time.monotonic() - self._opened_at < _SCALE_UP_SECONDS
        planned = getattr(self._client.cluster, "plan", None)
        return not self._any_worker and (too_early_to_tell or bool(planned))

    def get_idle_workers(self) -> list[str]:
        return sorted(self._running.keys() - self.rounds.keys())

    def start_round(self, address: str, round: Round) -> None:
        if address not in self._islands:
            island = self._new_island(self._running[address])
            self._islands[address] = _RemoteIsland(self._client, address, island)
        self._islands[address].start(round)

    def poll(self) -> list[IslandResult]:
        """Return the results of rounds that end within one poll. Raise if the cluster failed."""
        if self._query is None and time.monotonic() >= self._query_due:
            self._query, self._query_due = _run_in_background(self._query_workers), time.monotonic()
        awaited: list[Future[Any]] = [self._islands[at].future for at in self.rounds]
        wait([*awaited, self._query or Future()], _POLL_SECONDS, FIRST_COMPLETED)
        results = self._collect_results()
        if self._query and self._query.done():
            query, self._query = self._query, None
            self._update_workers(query.result())
        elif self._query and time.monotonic() - self._query_due > _SCHEDULER_TIMEOUT:
            raise SrlangError("Its scheduler does not answer.")
        return results

    def _query_workers(self) -> dict[str, int]:
        """Return the thread count of each worker that is neither paused nor closing."""
        threads, details = self._client.nthreads(), self._client.scheduler_info(n_workers=-1)
        self._any_worker |= bool(threads)
        paused = {at for at, worker in details["workers"].items() if worker["status"] != "running"}
        return {at: count for at, count in threads.items() if at not in paused}

    def _update_workers(self, running: dict[str, int]) -> None:
        now, self._running = time.monotonic(), running
        self._query_due = now + _POLL_SECONDS * (1 + len(running) / 10)
        for address in self._islands.keys() - running.keys():
            self._drop_island(address, "a worker has gone, or is paused for memory")
        self._idle_since = math.inf if running or self.is_starting else min(self._idle_since, now)
        self._check_health()
        # A task that no worker can take makes an adaptive cluster start one worker, and keep it.
        if self._keepalive is None:
            self._keepalive = self._client.submit(int, resources={"srlang": 1}, pure=False)

    def _collect_results(self) -> list[IslandResult]:
        results = []
        for address in self.rounds:
            island = self._islands[address]
            if not island.future.done():
                continue
            if isinstance(error := island.future.exception(), SrlangError):
                self._drop_island(address, str(error))
                raise error
            if error is None:
                results.append(island.future.result())
                island.round, self._failures = None, 0
            else:
                self._drop_island(address, f"{type(error).__name__}: {error}")
        return results

    def _drop_island(self, address: str, cause: str) -> None:
        island = self._islands.pop(address)
        island.cancel()
        self._running.pop(address, None)  # until the next query lists it again
        if island.round:
            self.lost_rounds.append(island.round)
            self._failures, self._last_failure = self._failures + 1, cause

    def _check_health(self) -> None:
        if time.monotonic() - self._idle_since > WORKER_TIMEOUT:
            raise SrlangError(
                "It has no workers, or all are paused for memory. Start some, or give them more "
                "memory."
            )
        if self._failures > _MAX_FAILURES * (len(self._running) + 1):
            raise SrlangError(
                f"Its workers keep failing ({self._last_failure}). If they run out of memory, give "
                "them more, or lower 'memory'."
            )
