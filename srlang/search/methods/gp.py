"""Tiny-GP, the SymRegg paper's baseline: tournaments and fitted parameters, with no e-graph."""

import numpy as np

from srlang.compiled import Array, inner, kernel
from srlang.compiled.random import draw_index
from srlang.expr.tape import get_arity, put_token, put_tokens
from srlang.fitting import presets
from srlang.problem.problem import Problem
from srlang.search.batch import Batch
from srlang.search.evaluator import EvaluationPolicy
from srlang.search.formula_list import FormulaList, append_formula
from srlang.search.methods.generations import Generational
from srlang.search.mutations import FAILED, Breeder, generate_tree
from srlang.search.variation import Move, build_move_table

_TOURNAMENT_SIZE = 5
_MIN_DEPTH, _MAX_DEPTH = 2, 4  # of the first generation as published; the root has depth 0
_DRAWS_PER_TREE = 100  # most deep trees are larger than max_size


class TinyGP(Generational):
    move_table = build_move_table({Move.RECOMBINE: 1}, {Move.PERTURB: 0.25})

    @classmethod
    def make_policy(cls, problem: Problem) -> EvaluationPolicy:
        options = problem.options
        starts = 1 if options.as_published else options.fit_starts
        optimiser, link = (
            presets.for_published_method(options.fit_iterations, starts),
            problem.loss.link,
        )
        return EvaluationPolicy(optimiser, link, uses_graph=False, screens_all=True, refined=False)

    @property
    def _is_ramped(self) -> bool:
        """Whether to initialise by ramped half-and-half; never in a restricted space."""
        return self.published and self.problem.space.is_unrestricted

    def warm_up(self, batch: Batch) -> None:
        if self._is_ramped:
            self._propose_ramped(batch)

    def propose(self, batch: Batch) -> None:
        if self._is_ramped and not len(self.population.members):
            self._propose_ramped(batch)
        super().propose(batch)

    def _propose_ramped(self, batch: Batch) -> None:
        proposer, trees = self.proposer, FormulaList()
        trees.reserve_formulas(batch.free_slots, self.problem.space.max_size)
        limit, suffix = proposer.novelty.max_size, proposer.novelty.suffix
        pending = np.zeros(2 * _MAX_DEPTH + 2, np.int64)
        _ramp_half_and_half(proposer.breeder, limit, suffix, batch.free_slots, pending, trees)
        proposer.breed(
            np.repeat(np.arange(trees.count), 2), build_move_table({Move.NONE: 1}), batch, trees
        )

    def select_parents(self, count: int, random: np.random.Generator) -> Array:
        # Members are kept best first, so a tournament's winner is its lowest position.
        return random.integers(len(self.population.members), size=(_TOURNAMENT_SIZE, count)).min(
            axis=0
        )

    def on_committed(self, batch: Batch) -> None:
        self.on_imported(batch.first_index)

    def on_imported(self, first_index: int) -> None:
        """Replace the population with the new formulas, keeping the best member."""
        history = self.archive.history
        members = np.append(self.population.members[:1], np.arange(first_index, history.count))
        order = np.argsort(history.entries["score"][members], kind="stable")
        self.population.members = members[order[: self.problem.options.population]]


@kernel
def _ramp_half_and_half(
    breeder: Breeder, max_size: int, suffix: Array, count: int, pending: Array, trees: FormulaList
) -> None:
    """Append up to `count` trees, cycling through the depths and the full and grow methods."""
    depths = _MAX_DEPTH - _MIN_DEPTH + 1
    for draw in range(count * _DRAWS_PER_TREE):
        depth = _MIN_DEPTH + draw % depths
        min_depth = depth if draw // depths % 2 else _MIN_DEPTH
        length = _grow_tree(breeder, pending, min_depth, depth, max_size)
        if length != FAILED:
            append_formula(trees, breeder.child[: put_tokens(breeder.child, length, suffix)])
            if trees.count == count:
                return


@inner
def _grow_tree(
    breeder: Breeder, pending: Array, min_depth: int, max_depth: int, max_size: int
) -> int:
    """Write a tree whose leaves lie between these depths to `breeder.child`.

    `pending` is a stack of the depths still to grow, with operators as negative numbers.
    """
    top, end = 1, 0
    pending[0] = 0
    while top:
        if end + top > max_size:
            return FAILED
        top -= 1
        depth = pending[top]
        if depth < 0:
            end = put_token(breeder.child, end, -depth, 0, 0.0)
        elif depth == max_depth or (depth >= min_depth and draw_index(breeder.random, 2)):
            end = put_tokens(breeder.child, end, generate_tree(breeder, 1, breeder.subtree))
        else:
            op = breeder.operators[draw_index(breeder.random, len(breeder.operators))]
            pending[top], pending[top + 1], pending[top + 2] = -op, depth + 1, depth + 1
            top += 1 + get_arity(op)
    return end
