"""Permuted anytime exhaustive search: every distinct formula once, in random order."""

from dataclasses import replace
from functools import cached_property

from srlang.compiled import Array
from srlang.errors import SrlangError
from srlang.fitting import presets
from srlang.problem.problem import Problem
from srlang.search.batch import Batch
from srlang.search.evaluator import EvaluationPolicy
from srlang.search.methods.method import Method

MAX_FORMULAS = 5_000_000


class Exhaustive(Method):
    overlaps = True

    def set_up(self) -> None:
        super().set_up()
        problem = self.problem
        totals = self.enumeration.estimate_counts(self.proposer)
        if not totals[-1] <= MAX_FORMULAS:
            fitting = sum(total <= MAX_FORMULAS for total in totals) + problem.loss.link.size - 1
            raise SrlangError(
                f"There are about {totals[-1]:.1e} distinct formulas of up to "
                f"{problem.space.max_size} nodes, and method 'exhaustive' can hold "
                f"{MAX_FORMULAS:,}. Use max_size={fitting}, fewer operators or inputs, or method "
                "'symregg'."
            )

    @classmethod
    def make_policy(cls, problem: Problem) -> EvaluationPolicy:
        steps, starts = problem.options.fit_iterations, problem.options.fit_starts
        published = presets.for_published_method(10 * steps, 25 * starts, warm=False)
        optimiser = (
            published if problem.options.as_published else presets.for_enumeration(steps, starts)
        )
        return replace(super().make_policy(problem), optimiser=optimiser, brief=None)

    def get_batch_size(self, proposed: int) -> int:
        return 128

    def propose(self, batch: Batch) -> None:
        self.enumeration.fill_batch(self.proposer, batch)

    def restrict_to(self, part: slice) -> bool:
        """Restrict the enumeration to a slice of its order. Return False if that is empty."""
        if len(chosen := self._full_order[part]):
            self.enumeration.order, self.enumeration.emitted = chosen, 0
        return len(chosen) > 0

    @cached_property
    def _full_order(self) -> Array:
        while not len(self.enumeration.order):
            self.enumeration.build_step(self.proposer)
        return self.enumeration.order
