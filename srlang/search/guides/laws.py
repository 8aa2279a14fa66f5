"""The law guide: its scheduling, and its choice of rows, inputs and error scale."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from srlang.compiled import Array
from srlang.expr.expression import Expr, Op, call, number
from srlang.expr.operators import OPERATORS, evaluate
from srlang.problem.problem import SAMPLE_ROWS
from srlang.search.guides.guide import ROUND_WORK, Guide, SearchStatus, Step
from srlang.search.guides.law_round import LawRound
from srlang.search.guides.sample import ErrorScale, LawSample
from srlang.search.guides.subsearch import estimate_evaluation_cost
from srlang.search.guides.symmetries import Reduction
from srlang.search.guides.task import RegressionTask

_MAX_INPUTS, _MIN_ROWS, _MIN_SIZE = 10, 12, 15
_ROWS = 200
_NOISY_ROWS = (1000, 3000)  # in turn
_STEP_WORK = 20_000  # nominal microseconds
_COST_RATIO = 2.5  # of a main search evaluation to a subsearch evaluation
_NEARLY_EXACT = 1e-3  # among many inputs, only that is a sign of a law
_MAX_UNEXPLAINED = 0.1  # the best formula leaves less than this share of the variance
_INVERSES = {Op.ASIN: Op.SIN, Op.ACOS: Op.COS, Op.ATAN: Op.TAN}


class _RoundPlan(NamedTuple):
    scale: ErrorScale
    rows: int
    effort: float
    is_noisy: bool = False
    outer: Op | None = None  # the law is sought inside this function
    searches: bool = True  # subsearches follow the surrogate fit


class LawGuide(Guide):
    initial_credit = -100.0

    @classmethod
    def accepts_task(cls, task: RegressionTask) -> bool:
        """Reject small spaces, where the unguided search is faster."""
        has_operators = {Op.ADD, Op.MUL} <= set(task.space.operators)
        return has_operators and task.space.max_size >= _MIN_SIZE and len(task.y) >= _MIN_ROWS

    def compute_share(self, status: SearchStatus) -> float:
        if status.is_exact:
            return 0.0
        if status.unexplained < (
            _MAX_UNEXPLAINED if len(self.task.X) <= _MAX_INPUTS else _NEARLY_EXACT
        ):
            return 2.5 if self.task.has_default_operators else 0.3
        return 0.15

    def run_round(self, round_index: int) -> Iterator[Step]:
        champions, operators = self._rank_incumbents(), self.task.space.operators
        names, random = self._select_inputs(champions), self.create_random(round_index)
        cost = _COST_RATIO * estimate_evaluation_cost(min(len(self.task.y), SAMPLE_ROWS))
        for plan in self._iter_plans(round_index, champions, names) if names else ():
            if (sample := self._build_sample(names, plan, random)) is None:
                continue
            law_round = LawRound(sample, operators, plan.is_noisy, random, self.create_search)
            known, formulas = [] if plan.outer or not plan.effort else champions[:1], []
            for proposal in law_round.run(
                known, self._reduce_by_units(sample, plan), plan.effort, plan.searches
            ):
                if proposal is not None:
                    formulas.append(call(plan.outer, proposal) if plan.outer else proposal)
                # An exact formula stops the guide, so wait for any simpler form.
                if sample.work > _STEP_WORK and not law_round.beam.is_exact:
                    work, sample.work = sample.work, 0.0
                    yield Step(work / cost, formulas)
                    formulas = []
            yield Step(sample.work / cost, formulas)
            if law_round.beam.is_exact:
                break
        yield Step(ROUND_WORK)

    def _rank_incumbents(self) -> list[Expr]:
        """Return the incumbents, sorted by size-penalised log loss."""
        rows = min(len(self.task.y), SAMPLE_ROWS)
        scores = {
            f: rows / 2 * math.log(loss + 1e-300) + 2 * f.size for f, loss in self.task.incumbents
        }
        return sorted(scores, key=scores.__getitem__)

    def _reduce_by_units(self, sample: LawSample, plan: _RoundPlan) -> list[Reduction]:
        found = self.task.groups
        if not (found and found.groups and sample.names == list(self.task.columns)):
            return []
        return [Reduction(number(1) if plan.outer else found.scale, found.groups)]

    def _select_inputs(self, champions: list[Expr]) -> list[str]:
        """Return all input names or, if too many, those that `champions` use."""
        names = list(self.task.columns)
        if len(names) > _MAX_INPUTS:
            names = list(
                dict.fromkeys(name for formula in champions for name in formula.get_names())
            )
        return names[:_MAX_INPUTS]

    def _iter_plans(
        self, round_index: int, champions: list[Expr], names: list[str]
    ) -> Iterator[_RoundPlan]:
        outers = self._list_outer_functions()
        if round_index == 0:
            yield _RoundPlan(ErrorScale.LOG, _ROWS, 0)
            yield _RoundPlan(ErrorScale.PLAIN, _NOISY_ROWS[0], 0, is_noisy=True)
            yield from (_RoundPlan(ErrorScale.LOG, _ROWS, 0, outer=outer) for outer in outers)
            return
        if round_index == 1:  # noise shows only once a formula is close
            yield _RoundPlan(ErrorScale.LOG, _ROWS, 1, searches=False)
            yield _RoundPlan(ErrorScale.PLAIN, _NOISY_ROWS[0], 1, is_noisy=True, searches=False)
            return
        turn, effort = round_index - 2, min(1 + (round_index - 2) / 3, 3)
        outer = outers[turn // 2 % len(outers)] if outers and turn % 2 == 0 else None
        if champions and self._is_noise(champions[0], names) and turn % 4 < 3:
            if outer:
                yield _RoundPlan(
                    ErrorScale.PLAIN, _NOISY_ROWS[0], 0.5, True, outer, searches=turn > 0
                )
            yield _RoundPlan(ErrorScale.PLAIN, _NOISY_ROWS[turn % 2], effort, is_noisy=True)
        else:
            scales = (
                ErrorScale.ASINH,
                ErrorScale.LOG,
                ErrorScale.PLAIN,
                ErrorScale.LOG,
                ErrorScale.ASINH,
            )
            if outer:
                yield _RoundPlan(ErrorScale.ASINH, _ROWS, 1, outer=outer, searches=turn > 0)
            yield _RoundPlan(scales[turn % len(scales)], _ROWS, effort)

    def _list_outer_functions(self) -> list[Op]:
        """The inverse trigonometric functions whose values the target could be."""
        low, high = np.quantile(
            self._sample_rows(SAMPLE_ROWS, self.create_random(0))[1], [0.02, 0.98]
        )
        return [
            op
            for op in self.task.inverse_functions
            if OPERATORS[op].image[0] <= low and high <= OPERATORS[op].image[1] and high - low > 0.1
        ]

    def _is_noise(self, formula: Expr, names: list[str]) -> bool:
        """Return whether the residuals are light-tailed and locally uncorrelated."""
        X, y, weights = self._sample_rows(600, self.create_random(0), formula.get_names() + names)
        errors = (evaluate(formula, X) - y) * weights
        ranks = np.array([X[name].argsort().argsort() for name in names], float)
        distances = np.square(ranks).sum(axis=0) - 2 * ranks.T @ ranks
        np.fill_diagonal(distances, math.inf)
        agreement = np.mean(errors * errors[distances.argmin(axis=1)] > 0)
        is_even = np.median(np.abs(errors)) > 0.45 * np.sqrt(np.mean(errors**2))
        return bool(is_even and agreement < 0.6 + 1 / math.sqrt(len(y)))

    def _sample_rows(
        self, count: int, random: np.random.Generator, names: list[str] | None = None
    ) -> tuple[dict[str, Array], Array, Array]:
        """Return the inputs by name, target and weights of `count` random rows."""
        task, rows = self.task, self.task.sample_rows(count, random)
        X, weights = {name: task.columns[name][rows] for name in names or ()}, task.weights[rows]
        return X, task.y[rows], weights / weights.max()

    def _build_sample(
        self, names: list[str], plan: _RoundPlan, random: np.random.Generator
    ) -> LawSample | None:
        """Return a sample without zeros (for logarithms), or None if it is degenerate."""
        columns, y, weights = self._sample_rows(2 * plan.rows, random, names)
        names = [name for name in names if np.mean(columns[name] == 0) < 0.5]
        if not names:
            return None
        X = np.array([columns[name] for name in names])
        if plan.outer:
            y = OPERATORS[_INVERSES[plan.outer]].value(y)
        usable = (X != 0).all(axis=0) & ((y != 0) | (plan.scale == ErrorScale.PLAIN))
        rows = np.flatnonzero(usable)[: plan.rows]
        if len(rows) < max(_MIN_ROWS, len(names) + 3) or not np.ptp(y[rows]):
            return None
        return LawSample(names, X[:, rows], y[rows], weights[rows], plan.scale)
