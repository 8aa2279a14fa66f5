"""The island that runs on a worker, and the messages that it receives and returns."""

import math
import time
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from srlang.compiled import Array
from srlang.errors import SrlangError
from srlang.installation import SOURCE_HASH
from srlang.problem.problem import Problem
from srlang.search.engine import Engine
from srlang.search.formula_list import FormulaList
from srlang.search.islands.fingerprints import hash_formulas
from srlang.search.methods.exhaustive import Exhaustive


def pack_formulas(source: FormulaList, indices: Array) -> FormulaList:
    """Return a copy of the formulas at indices without spare capacity, for serialisation."""
    copy = FormulaList(source.views)
    copy.extend(source, indices)
    copy.entries, copy.tokens = copy.entries[: copy.count], copy.tokens[: copy.token_count]
    copy.values = copy.values[: copy.value_count]
    copy.unrepaired = copy.unrepaired[: copy.value_count]
    return copy


class Round(NamedTuple):
    seed: int  # used if the island is new
    evaluations: float
    seconds: float
    migrants: FormulaList  # the best of all islands
    champions: Array  # which of them have been on the front
    part: slice | None  # of the enumeration, for method 'exhaustive'


class IslandResult(NamedTuple):
    formulas: FormulaList
    fingerprints: Array
    exhausted: bool  # for a part of the enumeration: it lay beyond the end
    saved: int
    firings: Array


class Island:
    """A worker's search. Its engine is created on the worker, in the first round."""

    def __init__(self, problem: Problem, visited: FormulaList, sources: str = SOURCE_HASH) -> None:
        self._problem, self._visited, self._sources = problem, visited, sources
        self._engine: Engine | None = None
        self._known: set[int] = set()  # the fingerprints of migrants that need no importing

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle without the engine: the coordinator already has all of its results."""
        return Island, (replace(self._problem), self._visited, self._sources)

    def run(self, round: Round) -> IslandResult:
        self._engine = engine = self._engine or self._make_engine(round.seed)
        self._import_migrants(engine, round)
        novelty, first = engine.proposer.novelty, engine.evaluations
        saved, firings = novelty.skipped, novelty.graph.firings.copy()
        exhausted = (
            _run_round(engine, round)
            if round.part is None
            else _enumerate_slice(engine, round.part)
        )
        formulas = pack_formulas(engine.view.history, np.arange(first, engine.evaluations))
        hashes = hash_formulas(formulas)
        self._known.update(hashes.tolist())
        return IslandResult(
            formulas, hashes, exhausted, novelty.skipped - saved, novelty.graph.firings - firings
        )

    def _make_engine(self, seed: int) -> Engine:
        if self._sources != SOURCE_HASH:
            raise SrlangError("A worker has another version of srlang. Install the same on all.")
        engine = Engine(replace(self._problem, options=self._problem.options.replace(seed=seed)))
        engine.warm_up()
        engine.proposer.mark_visited(self._visited, np.arange(self._visited.count))
        return engine

    def _import_migrants(self, engine: Engine, round: Round) -> None:
        hashes = hash_formulas(round.migrants).tolist()
        new = np.flatnonzero([key not in self._known for key in hashes])
        self._known.update(hashes)
        if len(new):
            engine.import_formulas(pack_formulas(round.migrants, new), False, round.champions[new])


def _run_round(engine: Engine, round: Round) -> bool:
    """Run engine for one round. Return whether the space is exhausted."""
    first, deadline = engine.evaluations, time.monotonic() + round.seconds

    def is_over() -> bool:
        done = engine.evaluations - first
        return done >= round.evaluations or (done > 0 and time.monotonic() > deadline)

    # With no limit it stops between batches, where migrants do not split a generation.
    engine.advance(math.inf, is_over)
    return engine.is_exhausted


def _enumerate_slice(engine: Engine, part: slice) -> bool:
    """Evaluate a slice of the enumeration. Return whether it lies beyond the end."""
    assert isinstance(engine.method, Exhaustive)
    if not engine.method.restrict_to(part):
        return True
    engine.advance(math.inf, bool)
    return False
