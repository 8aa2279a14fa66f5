"""The loop that runs a method: propose a batch, fit it, commit it in order."""

import math
from collections.abc import Callable, Iterable
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pkgutil import resolve_name

import numpy as np

from srlang.compiled import Array, Struct
from srlang.expr.expression import number
from srlang.expr.tape import to_tape
from srlang.problem.problem import Problem
from srlang.search.archive import Archive
from srlang.search.assembly import compile_template_kernels
from srlang.search.batch import Batch
from srlang.search.elite import update_elite
from srlang.search.evaluator import Evaluator
from srlang.search.formula_list import FormulaList
from srlang.search.guides.scheduler import GuideScheduler
from srlang.search.methods.method import Method
from srlang.search.precompilation import compile_in_background, compile_small_kernels
from srlang.search.proposer import Proposer
from srlang.search.start_formulas import (
    describe_unproved_starts,
    parse_start,
    rename_parameters,
)
from srlang.search.variation import MIXED_MOVES
from srlang.search.view import SearchView

_METHODS = {
    "symregg": "symregg:SymRegg",
    "nsga2": "nsga:NSGA2",
    "nsga3": "nsga:NSGA3",
    "exhaustive": "exhaustive:Exhaustive",
    "gp": "gp:TinyGP",
}
_IMPORT_BATCH_SIZE = 2048


class Engine:
    """The search loop. It is deterministic: independent of threads, pauses and the clock."""

    def __init__(self, problem: Problem, guided: bool = True) -> None:
        kind = resolve_name(f"srlang.search.methods.{_METHODS[problem.options.method]}")
        self.problem, policy = problem, kind.make_policy(problem)
        self.archive = Archive(problem, policy.refined)
        self.proposer = Proposer(problem, policy, self.archive.history)
        self.evaluator = Evaluator(problem, policy, self.archive.checker.probes)
        self.method: Method = kind(problem, policy, self.proposer, self.archive)
        self.view = SearchView(
            self.archive, self.proposer, self.method, bool(self.evaluator.settings.sampled)
        )
        create_search = partial(_create_subsearch, problem.options.workers) if guided else None
        self.scheduler = GuideScheduler(self.view, create_search)
        for text in problem.options.start or ():  # validated now, fitted by the first step
            parse_start(problem, policy, text)
        self._injected = FormulaList(problem.views)
        self.start_notes: list[str] = []
        self._current, self._next = Batch(problem.views), Batch(problem.views)

    @property
    def evaluations(self) -> int:
        return self.archive.history.count

    @property
    def has_fitted(self) -> bool:
        return self.evaluations + self._current.fitted_count > 0

    @property
    def is_exhausted(self) -> bool:
        pending = sum(b.formulas.count - b.committed for b in (self._current, self._next))
        return self.method.is_exhausted and pending + self._injected.count == 0

    def get_state(self) -> dict[str, Struct]:
        """Return all mutable state by name. Restoring it in place resumes the run exactly."""
        archive, proposer = self.archive, self.proposer
        return {
            **self.method.get_state(),
            **self.scheduler.state(),
            **(proposer.assembler.get_state() if proposer.assembler else {}),
            "history": archive.history,
            "elite": archive.elite,
            "front": archive.front,
            "probes": archive.checker.probes,
            "batch_probes": self.evaluator.probes,
            "novelty": proposer.novelty,
            "breeder": proposer.breeder,
            "injected": self._injected,
            "current": self._current,
            "next": self._next,
        }

    def warm_up(self) -> None:
        """Load or compile the kernels, before any time limit starts."""
        batch = Batch(self.problem.views)
        self.archive.reset_batch(batch, 0, 0)
        misses = update_elite.stats.cache_misses.total()  # type: ignore[attr-defined]
        self.archive.commit(batch, 0)  # calls `update_elite`, which is quick to compile
        is_first_run = update_elite.stats.cache_misses.total() > misses  # type: ignore[attr-defined]
        with compile_in_background() if is_first_run else nullcontext():
            self.proposer.breed(np.zeros(0, np.int64), MIXED_MOVES, batch)
            self.method.warm_up(batch)
            if self.proposer.assembler:
                compile_template_kernels(self.proposer.novelty)
            if self.method.policy.probes:
                self.archive.checker.find_unproved([to_tape(number(1), ())])
            if is_first_run:
                compile_small_kernels()
        self.evaluator.evaluate(batch, 0)

    def inject(self, formulas: FormulaList) -> None:
        """Queue formulas, visited or not, for evaluation from their current values.

        Inadmissible formulas are dropped.
        """
        self._injected.extend(formulas, np.flatnonzero(self.proposer.find_admissible(formulas)))

    def inject_texts(self, texts: Iterable[str]) -> None:
        """Inject users' formulas, each fitted as `refit` would."""
        texts = tuple(texts)
        starts = self.view.start_formulas.fit_texts(texts)
        self.view.start_formulas.add_texts(texts)
        self.start_notes += describe_unproved_starts(self.archive.checker, texts, starts)
        self.inject(starts)

    def get_pending(self) -> FormulaList:
        """Return the injected formulas that are not in the history yet."""
        formulas = FormulaList(self.problem.views)
        for batch in self._current, self._next:
            formulas.extend(batch.formulas, np.arange(batch.committed, batch.injected))
        formulas.extend(self._injected, np.arange(self._injected.count))
        return formulas

    def import_injected(self, limit: float) -> None:
        """Score the injected formulas without fitting, for an engine whose loop does not run."""
        injected, self._injected = self._injected, FormulaList(self.problem.views)
        count = int(max(min(injected.count, limit - self.evaluations), 0))
        self._injected.extend(injected, np.arange(count, injected.count))
        injected.count = count
        if count:
            self.import_formulas(injected, repair=True, contenders=np.ones(count, bool))

    def advance(
        self,
        limit: float,
        should_stop: Callable[[], bool],
        after_batch: Callable[[], object] = bool,
    ) -> None:
        """Run until the history has `limit` formulas, the space is exhausted or should_stop()."""
        with ThreadPoolExecutor(max(self.problem.options.worker_count - 1, 1)) as pool:
            while self.evaluations < limit and not self.is_exhausted and not should_stop():
                self._run_step(limit, pool, should_stop)
                after_batch()

    def _run_step(self, limit: float, pool: Executor, should_stop: Callable[[], bool]) -> None:
        batch = self._current
        if not batch.capacity:
            self._propose(batch, self.evaluations)
        end = int(min(batch.formulas.count, batch.committed + limit - self.evaluations))
        ahead = bool if batch.fitted_count else self._propose_ahead
        self.evaluator.evaluate(batch, end, None, pool, should_stop, ahead)
        self._commit(batch)
        if batch.committed == batch.formulas.count:
            self.method.on_committed(batch)
            batch.capacity = 0
            self._current, self._next = self._next, batch
            self._enforce_memory_limit()

    def _commit(self, batch: Batch) -> None:
        self.method.on_fitted(batch)
        self.archive.commit(batch, batch.fitted_count)

    def _propose(self, batch: Batch, first_index: int) -> None:
        if first_index == 0:
            self.inject_texts(self.problem.options.start or ())
        elif not self.method.enumeration.is_started and (
            formulas := self.scheduler.collect_formulas()
        ):
            self.inject(formulas)
        injected = np.arange(self._injected.count)
        self.archive.reset_batch(
            batch, first_index, self.method.get_batch_size(first_index) + len(injected)
        )
        if len(injected):
            batch.formulas.extend(self._injected, injected)
            batch.injected = len(injected)
            self.proposer.mark_visited(self._injected, injected)
            self._injected.clear()
        self.method.propose(batch)
        if self.archive.checker.constraints:
            # Good fits that break a constraint must not cut off one that could meet it.
            np.maximum(batch.cutoffs, batch.front_scores, out=batch.cutoffs)

    def _propose_ahead(self) -> None:
        """Propose the next batch, which is serial work, while the other threads fit."""
        if self.method.overlaps and not self._next.capacity and self.evaluations > 0:
            self._propose(self._next, self._current.first_index + self._current.formulas.count)

    def _enforce_memory_limit(self) -> None:
        # Counted in nodes, since the table's size depends on when it last grew. An enumeration
        # must not be pruned: only the graph knows which of its formulas are still to be tried.
        graph = self.proposer.novelty.graph
        size = graph.node_count * (graph.nodes.itemsize + 3 * graph.table.itemsize)
        if size > self.problem.options.memory * 1e6 and not self.method.enumeration.is_started:
            active = [self._current] if self._current.capacity else []
            self.proposer.prune(self.archive.get_best_indices(), active)

    def rebuild_for(self, problem: Problem) -> Engine:
        """An engine for other constraints, rules or loss, which has judged this history again."""
        engine, formulas = Engine(problem), FormulaList(problem.views)
        kept = np.flatnonzero(engine.proposer.match_suffix(self.archive.history))
        formulas.extend(self.archive.history, kept)
        best = np.flatnonzero(np.isin(kept, self.archive.get_best_indices()))
        rename_parameters(formulas, best, self.problem.space, problem.space)
        for index in np.flatnonzero(formulas.get_column("repaired")).tolist():
            formulas.swap_repair(index)
            if engine.archive.checker.find_unproved(formulas.copy_tapes(index)) is None:
                formulas.entries["repaired"][index] = False
            else:
                formulas.swap_repair(index)
        refits = problem.loss is not self.problem.loss or problem.outliers != self.problem.outliers
        engine.import_formulas(formulas, True, self.view.get_contender_mask()[kept], refits)
        engine.start_notes = self.start_notes if refits else []
        engine.proposer.novelty.skipped += self.view.evaluations_saved * refits
        engine.view.start_formulas.inherit(self.view.start_formulas)
        engine.inject(self.get_pending())
        return engine

    def import_formulas(
        self, formulas: FormulaList, repair: bool, contenders: Array, refits: bool = False
    ) -> None:
        """Import formulas that were fitted elsewhere, and score them; with `refits`, fit them too.

        No cutoff keeps the `contenders`, a mask, from being judged in full.
        """
        settings = (
            self.evaluator.settings if refits else self.evaluator.make_scoring_settings(repair)
        )
        batch, first_index = Batch(self.problem.views), self.evaluations
        while (done := self.evaluations - first_index) < formulas.count:
            # Small batches at first, until there are cutoffs to spare most formulas the probes.
            size = min(max(done // 4, 64), _IMPORT_BATCH_SIZE, formulas.count - done)
            size = (
                size
                if refits
                else int((contenders[done : done + size] != contenders[done]).argmax()) or size
            )
            indices = np.arange(done, done + size)
            self.archive.reset_batch(batch, self.evaluations, size)
            if contenders[done] and not refits:
                batch.cutoffs[:] = math.inf
                if settings.sampled:
                    batch.front_scores[:] = math.inf
            batch.formulas.extend(formulas, indices)
            self.proposer.mark_visited(formulas, indices)
            self.evaluator.evaluate(batch, size, settings)
            batch.formulas.mark_violated(~self.proposer.find_admissible(batch.formulas))
            self._commit(batch)
            self._enforce_memory_limit()
        for pending in self._current, self._next:
            pending.first_index += formulas.count
        self.method.on_imported(first_index)


def _create_subsearch(workers: int | None, problem: Problem) -> Engine:
    """Return an unguided search for a guide. It shares the `workers`, which would wait for it."""
    return Engine(replace(problem, options=problem.options.replace(workers=workers)), guided=False)
