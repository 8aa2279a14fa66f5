"""SymRegg, after "Equality Graph Assisted Symbolic Regression".

Each slot in a batch is filled by the first of four steps that yields an unvisited formula.
"""

import numpy as np

from srlang.compiled import Array, Struct, kernel
from srlang.compiled.random import Random, draw_uniform
from srlang.search.batch import Batch
from srlang.search.elite import ANY_COMPLEXITY, Elite, get_members
from srlang.search.enumeration import build_terminals
from srlang.search.methods.method import Method
from srlang.search.methods.restarts import Restarts
from srlang.search.novelty import draft_unevaluated
from srlang.search.progress import find_knee
from srlang.search.variation import MIXED_MOVES, SHRINKING_MOVES, Move, build_move_table

_PUBLISHED_MOVES = build_move_table({Move.RECOMBINE: 1, Move.PERTURB: 1})
# A parent's rank is a uniform draw to this power, so that the best are drawn most.
_NO_BIAS, _BIAS, _HIGH_BIAS = 1, 4, 8
_KNEE_MARGIN = 9
_RETRY_FACTORS = (1, 2, 4, 8)  # attempts per free slot, in successive rounds


class SymRegg(Method):
    def set_up(self) -> None:
        super().set_up()
        problem = self.problem
        self.overlaps = not self.published
        options = problem.options
        self.restarts = Restarts(
            problem.space.max_complexity, len(problem.data.features), bool(options.start)
        )

    def warm_up(self, batch: Batch) -> None:
        elite, proposer = self.archive.elite, self.proposer
        _draw_parents(elite, proposer.breeder.random, np.ones(1), _NO_BIAS, np.empty(0, np.int64))
        draft_unevaluated(proposer.novelty, proposer.breeder.random, 0, False, batch.formulas)

    def get_state(self) -> dict[str, Struct]:
        return super().get_state() | {"restarts": self.restarts}

    def get_batch_size(self, proposed: int) -> int:
        if proposed == 0:
            return len(self.problem.data.features) + 2  # the terminals and one random formula
        return 1 if self.published else min(max(proposed // 32, 16), 128)

    def propose(self, batch: Batch) -> None:
        if batch.first_index == 0:
            self.proposer.submit(build_terminals(self.proposer), batch)
        elif not self.enumeration.is_started:
            self._vary_by_complexity(batch)
            self._vary_overall(batch)
            self._propose_unevaluated(batch)
        self.propose_random(batch)

    def on_committed(self, batch: Batch) -> None:
        self.on_imported(batch.first_index)

    def on_imported(self, first_index: int) -> None:
        if not self.published:
            self.restarts.update(self.archive.history, first_index, self._count_parent_levels())

    def _vary_by_complexity(self, batch: Batch) -> None:
        old, recent, slots = self.archive.elite, self.restarts.elite, batch.free_slots
        if self.published:
            self._vary(batch, slots, old, _weigh_by_count(old), _NO_BIAS, _PUBLISHED_MOVES)
            return
        batch.cutoffs = recent.cutoffs.copy()
        max_level, get_limit = self._count_parent_levels() - 1, self.restarts.get_limit
        old_levels = _weigh_by_level(
            old, min(get_limit(batch.first_index, from_start=True), max_level)
        )
        recent_levels = _weigh_by_level(recent, min(get_limit(batch.first_index), max_level))
        self._vary(batch, slots // 5, recent, recent_levels, _HIGH_BIAS, SHRINKING_MOVES)
        self._vary(batch, slots // 8, old, old_levels, _HIGH_BIAS, SHRINKING_MOVES)
        self._vary(batch, slots // 5, old, old_levels, _BIAS, MIXED_MOVES)
        for tries in _RETRY_FACTORS:
            self._vary(batch, tries * batch.free_slots, recent, recent_levels, _BIAS, MIXED_MOVES)

    def _count_parent_levels(self) -> int:
        """Return the number of complexities to breed from; those far past the knee overfit."""
        scores = self.archive.front.scores
        if not self.problem.space.weighted or scores[-1] == np.inf:
            return len(scores)
        return min(find_knee(self.problem, scores) + _KNEE_MARGIN, len(scores))

    def _vary_overall(self, batch: Batch) -> None:
        elite = self.archive.elite
        weights = elite.counts * (np.arange(len(elite.counts)) == ANY_COMPLEXITY)
        moves = _PUBLISHED_MOVES if self.published else MIXED_MOVES
        self._vary(batch, batch.free_slots, elite, weights, _NO_BIAS, moves)

    def _propose_unevaluated(self, batch: Batch) -> None:
        proposer = self.proposer
        if batch.free_slots:
            drafts = proposer.reset_drafts(batch.free_slots)
            random = proposer.breeder.random
            draft_unevaluated(proposer.novelty, random, batch.free_slots, self.published, drafts)
            proposer.submit(drafts, batch)

    def _vary(
        self, batch: Batch, tries: int, elite: Elite, weights: Array, bias: int, moves: Array
    ) -> None:
        """Breed from parents in the elite's rows, which are drawn in proportion to weights."""
        if tries and batch.free_slots and (totals := weights.cumsum(dtype=float))[-1]:
            parents = np.empty(2 * tries, np.int64)
            _draw_parents(elite, self.proposer.breeder.random, totals, bias, parents)
            breed = self.proposer.breed if self.published else self.proposer.breed_unexhausted
            breed(parents, moves, batch)


def _weigh_by_count(elite: Elite) -> Array:
    """Return row weights that make all members of the complexity rows equally likely."""
    return elite.counts * (np.arange(len(elite.counts)) != ANY_COMPLEXITY)


def _weigh_by_level(elite: Elite, limit: float) -> Array:
    """Return row weights that make all complexities up to `limit` equally likely."""
    sizes = np.arange(len(elite.counts))
    return (elite.counts > 0) & (sizes != ANY_COMPLEXITY) & (sizes <= limit)


@kernel
def _draw_parents(elite: Elite, random: Random, totals: Array, bias: int, parents: Array) -> None:
    for index in range(len(parents)):
        size, draw = 0, draw_uniform(random) * totals[len(totals) - 1]
        while totals[size] <= draw:
            size += 1
        row = get_members(elite, size)
        parents[index] = row[int(draw_uniform(random) ** bias * len(row))].index
