"""Dispatch rounds to islands and merge their results, without an e-graph or fitting."""

import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import count
from threading import Event
from typing import Any

import numpy as np

from srlang.compiled import Array
from srlang.errors import SrlangError
from srlang.search.batch import Batch
from srlang.search.engine import Engine
from srlang.search.islands.cluster import WORKER_TIMEOUT, Cluster
from srlang.search.islands.fingerprints import hash_formulas
from srlang.search.islands.island import Island, IslandResult, Round, pack_formulas
from srlang.search.methods.exhaustive import Exhaustive

_MIN_ROUND, _MAX_ROUND = 0.25, 5.0  # seconds; between them, a twentieth of the run so far
SLICE_SIZE = 1024  # formulas of an enumeration that make a round
_BETTER_FIT = 0.999  # a second fit of a formula counts if it beats the front by this factor


class IslandCoordinator:
    """Replaces the local engine's loop with rounds on a cluster."""

    def __init__(self, engine: Engine, client: Any, stop: Event) -> None:
        self._engine, self._stop = engine, stop
        self.cluster = Cluster(client, partial(_make_island, engine))
        self._results: list[IslandResult] = []  # not merged yet
        self._seen = set(hash_formulas(engine.view.history).tolist())
        self._enumerates = isinstance(engine.method, Exhaustive)
        self._rounds_begun, self._part_starts = count(), count(0, SLICE_SIZE)
        self._space_empty = self._failed = self._has_result = False

    @property
    def is_exhausted(self) -> bool:
        parts_left = self._enumerates and (self.cluster.rounds or self.cluster.lost_rounds)
        return self._space_empty and not self._results and not parts_left

    def warm_up(self) -> None:
        """Wait for the first worker to start and load its kernels, before any time limit."""
        self._engine.warm_up()
        self.cluster.open()
        self._failed, deadline = False, time.monotonic() + WORKER_TIMEOUT
        while not (self._has_result or self._failed or self._stop.is_set()):
            self._dispatch_and_poll(1, _MIN_ROUND)
            cluster = self.cluster
            if time.monotonic() > deadline or not (cluster.worker_count or cluster.is_starting):
                break

    def advance(
        self, limit: float, should_stop: Callable[[], bool], after_round: Callable[[], object]
    ) -> None:
        """As `Engine.advance`. It also returns, with a warning, if the cluster fails."""
        engine, began = self._engine, time.monotonic()
        engine.import_injected(limit)
        first = engine.evaluations
        try:
            while engine.evaluations < limit and not self.is_exhausted:
                if (engine.evaluations or not self._results) and should_stop():
                    break
                if self._results:
                    self._merge(self._results.pop(0), limit)
                elif self._failed:
                    break
                else:
                    self._dispatch_and_poll(
                        limit - engine.evaluations, (time.monotonic() - began) / 20
                    )
                after_round()
        finally:
            self.cluster.close()
            engine.method.on_imported(first)
        if not (engine.evaluations or self._stop.is_set()):
            warnings.warn("No worker of the cluster gave a result in that time.", stacklevel=2)

    def _dispatch_and_poll(self, remaining: float, seconds: float) -> None:
        """Start a round on each idle worker, and collect the finished rounds."""
        cluster = self.cluster
        if not self._enumerates:
            cluster.lost_rounds.clear()
        for address in cluster.get_idle_workers():
            if cluster.lost_rounds:
                cluster.start_round(address, cluster.lost_rounds.pop())
            elif not self._space_empty:
                # Some formulas will be another island's too, and a last short round is slow.
                quota = max(remaining / cluster.worker_count, min(remaining, 64))
                cluster.start_round(address, self._make_round(quota, seconds))
        try:
            self._results += cluster.poll()
        except Exception as error:  # keep the results so far on any cluster failure
            self._handle_failure(error)
        self._has_result |= bool(self._results)
        self._space_empty |= any(result.exhausted for result in self._results)

    def _handle_failure(self, error: Exception) -> None:
        cause = error if isinstance(error, SrlangError) else f"{type(error).__name__}: {error}"
        self._failed = True
        self.cluster.close()
        if not self._engine.evaluations:
            raise SrlangError(f"The cluster cannot run the search. {cause}") from error
        warnings.warn(f"The cluster failed; the search so far is kept. {cause}", stacklevel=2)

    def _make_round(self, evaluations: float, seconds: float) -> Round:
        archive, seed, part = self._engine.archive, self._engine.problem.options.seed, None
        if self._enumerates:  # all islands share the seed, and so the order
            part = slice(start := next(self._part_starts), start + SLICE_SIZE)
        else:
            entropy = [seed, next(self._rounds_begun), self._engine.evaluations]
            seed = int(np.random.default_rng(entropy).integers(2**63))
        best = archive.get_best_indices()
        migrants, champions = (
            pack_formulas(archive.history, best),
            np.isin(best, archive.front.get_indices()),
        )
        seconds = min(max(seconds, _MIN_ROUND), _MAX_ROUND)
        return Round(seed, evaluations, seconds, migrants, champions, part)

    def _merge(self, result: IslandResult, limit: float) -> None:
        """Commit the new formulas of result, and requeue those beyond limit."""
        engine, formulas, hashes = self._engine, result.formulas, result.fingerprints
        fresh = self._select_new(result)
        now, later = np.split(fresh, [int(min(limit - engine.evaluations, len(fresh)))])
        batch = Batch(formulas.views)
        engine.archive.reset_batch(batch, engine.evaluations, len(now))
        batch.formulas.extend(formulas, now)
        engine.archive.commit(batch, len(now))
        self._seen.update(hashes[now].tolist())
        engine.proposer.novelty.skipped += result.saved
        engine.proposer.novelty.graph.firings += result.firings
        if len(later):
            rest = IslandResult(
                pack_formulas(formulas, later), hashes[later], False, 0, 0 * result.firings
            )
            self._results.insert(0, rest)

    def _select_new(self, result: IslandResult) -> Array:
        """Return the indices of new or better-fitted formulas; all, if no e-graph is used."""
        formulas, hashes = result.formulas, result.fingerprints
        if not self._engine.method.policy.uses_graph:
            return np.arange(formulas.count)
        is_new = np.zeros(formulas.count, bool)
        is_new[np.unique(hashes, return_index=True)[1]] = True
        is_new &= ~np.fromiter(map(self._seen.__contains__, hashes.tolist()), bool)
        best = self._engine.archive.front.objectives[formulas.get_column("complexity")]
        return np.flatnonzero(is_new | (formulas.get_column("objective") < _BETTER_FIT * best))


def _make_island(engine: Engine, threads: int) -> Island:
    problem, history = engine.problem, engine.view.history
    options = problem.options.replace(workers=problem.options.workers or threads, checkpoint=None)
    # Other methods rarely revisit an old formula, but an enumeration always does.
    visited = np.arange(history.count if isinstance(engine.method, Exhaustive) else 0)
    return Island(replace(problem, options=options), pack_formulas(history, visited))
