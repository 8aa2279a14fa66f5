"""Enumerate every distinct formula up to a size, bottom-up, and yield them in random order."""

import math
from functools import reduce
from itertools import accumulate

import numpy as np

from srlang.compiled import Array, ArrayField, Int, Struct, StructField, kernel
from srlang.expr.expression import Expr, Op, variable
from srlang.expr.tape import TOKEN, get_arity, put_token, put_tokens, to_tape
from srlang.search.batch import Batch
from srlang.search.formula_list import FormulaList, append_formula
from srlang.search.novelty import NoveltyFilter, filter_drafts, get_core
from srlang.search.proposer import Proposer
from srlang.search.variation import Move, build_move_table

_DRAFTS_PER_CALL = 4096
_UNCHANGED = build_move_table({Move.NONE: 1})


def build_terminals(proposer: Proposer, recurring: int = 0) -> FormulaList:
    """Return the variables and one parameter, or `recurring` shared parameters instead."""
    features = proposer.variables
    tapes = [to_tape(variable(name), features) for name in features]
    tapes += [np.array([(Op.SHARED, 1, symbol, math.nan)], TOKEN) for symbol in range(recurring)]
    if proposer.novelty.max_params and not recurring:
        tapes.append(to_tape(Expr(Op.PARAM, value=math.nan), ()))
    return FormulaList(1, tapes)


class Enumeration(Struct):
    """Incremental enumeration state, which can be stopped and saved after any call."""

    novelty = StructField(NoveltyFilter)  # separate from the search's: built is not visited
    pool = StructField(FormulaList)
    ends = ArrayField(np.int64)  # the pool up to ends[s] was built from at most s nodes
    drafted = Int()  # combinations tried for the next size
    tuples = ArrayField(
        np.int64
    )  # with a form of several parts: [formula, part], indices into the pool
    order = ArrayField(np.int64)
    emitted = Int()

    @property
    def is_started(self) -> bool:
        return len(self.ends) > 0

    @property
    def is_finished(self) -> bool:
        return 0 < len(self.order) == self.emitted

    def fill_batch(self, proposer: Proposer, batch: Batch) -> None:
        if not len(self.order):
            self.build_step(proposer)
        elif not self.is_finished:
            chosen = self.order[self.emitted : self.emitted + batch.free_slots]
            self.emitted += len(chosen)
            if proposer.parts > 1:
                proposer.combine(self.pool, self.tuples.reshape(-1, proposer.parts)[chosen], batch)
            else:
                proposer.breed(np.repeat(chosen, 2), _UNCHANGED, batch, self.pool)

    def build_step(self, proposer: Proposer) -> None:
        """Add the next chunk of combinations to the pool, or shuffle the pool once complete."""
        if not self.is_started:
            self.novelty, self.pool, self.ends = (
                proposer.make_novelty_filter(),
                FormulaList(),
                np.zeros(1),
            )
            self.novelty.max_size = proposer.max_enumerated_size
            max_params = proposer.novelty.max_params
            self._add(
                build_terminals(
                    proposer, max_params if 2 * max_params < proposer.novelty.max_size else 0
                )
            )
            self.ends = np.append(self.ends, self.pool.count)
        elif len(self.ends) > self.novelty.max_size:
            random = np.random.default_rng([proposer.problem.options.seed, 5])
            if proposer.parts > 1:
                self.tuples = self._build_tuples(proposer)
            self.order = random.permutation(len(self.tuples) // proposer.parts or self.pool.count)
        else:
            blocks, last = (
                self._list_blocks(proposer, np.diff(self.ends)),
                self.drafted + _DRAFTS_PER_CALL,
            )
            drafts, start = proposer.reset_drafts(_DRAFTS_PER_CALL), 0
            for op, left, right, count in blocks:
                numbers = np.arange(max(self.drafted - start, 0), min(last - start, count))
                width = self.ends[right] - self.ends[right - 1]
                lefts = self.ends[left - 1] + numbers // max(width, 1)
                rights = self.ends[right - 1] + numbers % max(width, 1)
                _combine_formulas(self.novelty, self.pool, int(op), lefts, rights, drafts)
                start += count
            self._add(drafts)
            self.drafted = last if last < start else 0
            if last >= start:
                self.ends = np.append(self.ends, self.pool.count)

    def _build_tuples(self, proposer: Proposer) -> Array:
        """Return every combination of one formula per part that fits within max_size."""
        pool, tuples, sizes = self.pool, np.zeros((1, 0), np.int64), np.zeros(1, np.int64)
        tokens, extra = pool.tokens[: pool.token_count], pool.get_column("length") - 1
        extra = extra - len(self.novelty.suffix)
        for part in proposer.problem.space.template.parts:
            foreign = (tokens["op"] == Op.VARIABLE) & ~np.isin(tokens["symbol"], part.inputs)
            valid = np.flatnonzero(~np.logical_or.reduceat(foreign, pool.get_column("first_token")))
            valid = valid[np.argsort(extra[valid], kind="stable")]
            counts = np.searchsorted(extra[valid], proposer.novelty.max_size - 1 - sizes, "right")
            chosen = valid[np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)]
            tuples = np.column_stack([np.repeat(tuples, counts, axis=0), chosen])
            sizes = np.repeat(sizes, counts) + extra[chosen]
        return tuples

    def _add(self, drafts: FormulaList) -> None:
        self.pool.reserve_formulas(drafts.count, self.novelty.graph.max_size)
        filter_drafts(self.novelty, drafts, self.pool, 0, self.pool.count + drafts.count)

    def _list_blocks(self, proposer: Proposer, counts: Array) -> list[tuple[int, int, int, int]]:
        """Return (operator, left size, right size, count) for each way to build the next size."""
        blocks, inside = [], len(counts)
        for op in proposer.enumerated_operators:
            if get_arity(op) == 1:
                blocks.append((op, inside, inside, counts[-1]))
            else:
                blocks += [
                    (op, left, inside - left, counts[left - 1] * counts[inside - left - 1])
                    for left in range(1, inside)
                ]
        return blocks

    def estimate_counts(self, proposer: Proposer) -> list[float]:
        """Extrapolate the number of distinct formulas up to each size."""

        def count_drafts(counts: Array) -> float:
            return sum(block[-1] for block in self._list_blocks(proposer, counts))

        self.build_step(proposer)
        while not len(self.order) and count_drafts(np.diff(self.ends)) < 2 * _DRAFTS_PER_CALL:
            self.build_step(proposer)
        counts = np.diff(self.ends).astype(float)
        tried = sum(count_drafts(counts[:size]) for size in range(1, len(counts))[-2:])
        distinct = counts[1:][-2:].sum() / tried if tried else 1.0
        with np.errstate(over="ignore"):
            while len(counts) < self.novelty.max_size:
                counts = np.append(counts, distinct * count_drafts(counts))
            of_parts = reduce(np.convolve, [counts] * proposer.parts)[: len(counts)]
        skeleton = [0.0] * (proposer.problem.space.template.skeleton.size - 1)
        return list(accumulate([*skeleton, *of_parts.tolist()]))


@kernel
def _combine_formulas(
    novelty: NoveltyFilter,
    pool: FormulaList,
    op: int,
    lefts: Array,
    rights: Array,
    drafts: FormulaList,
) -> None:
    for index in range(len(rights)):
        end = (
            put_tokens(novelty.scratch, 0, get_core(novelty, pool, lefts[index]))
            if get_arity(op) == 2
            else 0
        )
        end = put_tokens(novelty.scratch, end, get_core(novelty, pool, rights[index]))
        end = put_token(novelty.scratch, end, op, 0, 0.0)
        for position in range(end):
            if novelty.scratch[position].op == Op.PARAM:
                novelty.scratch[position].value = math.nan
        append_formula(drafts, novelty.scratch[:end])
