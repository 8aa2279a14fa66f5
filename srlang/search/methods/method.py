"""The base class of search methods, which propose the formulas that the engine evaluates."""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np

from srlang.compiled import Array, Struct
from srlang.fitting import presets
from srlang.problem.problem import Problem
from srlang.search.archive import Archive
from srlang.search.batch import Batch
from srlang.search.enumeration import Enumeration
from srlang.search.evaluator import EvaluationPolicy
from srlang.search.proposer import Proposer
from srlang.search.variation import MIXED_MOVES, NO_PARENT, NO_PARENT_LARGE

_MIN_FAILED_DRAWS = 300
_MAX_FAILED_DRAWS = 6000
_MIN_YIELD = 0.25  # of new formulas among random ones, below which the small ones are used up
_LARGE_SPACE_RATIO = 10  # unvisited formulas for each visited one
_MIN_EVALUATIONS = 5000  # before which the space's size is not worth estimating


class Method(ABC):
    overlaps = False  # may propose the next batch while the last one is being fitted

    def __init__(
        self, problem: Problem, policy: EvaluationPolicy, proposer: Proposer, archive: Archive
    ) -> None:
        self.problem, self.policy, self.proposer, self.archive = problem, policy, proposer, archive
        self.published, self.enumeration = problem.options.as_published, Enumeration()
        self.set_up()

    @classmethod
    def make_policy(cls, problem: Problem) -> EvaluationPolicy:
        steps, starts = problem.options.fit_iterations, problem.options.fit_starts
        link = problem.loss.link
        if problem.options.as_published:
            return EvaluationPolicy(
                presets.for_published_method(steps, starts, warm=False), link, refined=False
            )
        return EvaluationPolicy(
            presets.for_small_formula(steps, starts), link, presets.for_large_formula(steps, starts)
        )

    def set_up(self) -> None:  # noqa: B027
        """Initialise the method's own state."""

    @abstractmethod
    def get_batch_size(self, proposed: int) -> int:
        """Return the size of the next batch, given the number of formulas proposed so far."""

    @abstractmethod
    def propose(self, batch: Batch) -> None:
        """Add formulas to the batch. It need not be filled."""

    def warm_up(self, batch: Batch) -> None:
        """Call the method's own kernels on an empty batch."""
        self.on_fitted(batch)

    def on_fitted(self, batch: Batch) -> None:  # noqa: B027
        """Called before the formulas of a batch that are newly fitted are committed."""

    def on_committed(self, batch: Batch) -> None:  # noqa: B027
        """Called once a batch is in the history."""

    def on_imported(self, first_index: int) -> None:  # noqa: B027
        """Called when the history from `first_index` on was imported from elsewhere."""

    def get_state(self) -> dict[str, Struct]:
        """Return the method's mutable state by name, excluding the engine's."""
        return {"enumeration": self.enumeration}

    def get_population(self) -> tuple[list[str], Array, Array] | None:
        """Return a multi-objective method's objective names, member values and ranks."""
        return None

    @property
    def is_exhausted(self) -> bool:
        return self.enumeration.is_finished

    def propose_random(self, batch: Batch) -> None:
        """Fill batch with random formulas, or by enumeration once draws find no new ones."""
        failures, draws, parent = 0, batch.free_slots, NO_PARENT
        while batch.free_slots and not (
            self.enumeration.is_started or self._should_enumerate(failures, batch)
        ):
            free_slots = batch.free_slots
            self.proposer.breed(np.full(2 * draws, parent), MIXED_MOVES, batch)
            failures = failures + draws if batch.free_slots == free_slots else 0
            if _MIN_YIELD * draws > free_slots - batch.free_slots and self._has_large_space(batch):
                parent = NO_PARENT_LARGE
            draws = min(2 * draws, max(batch.free_slots, _MIN_FAILED_DRAWS))
        if batch.free_slots:
            self.enumeration.fill_batch(self.proposer, batch)

    def _should_enumerate(self, failures: int, batch: Batch) -> bool:
        """Return whether enough draws failed; more are needed if most formulas are unvisited."""
        if failures < _MIN_FAILED_DRAWS:
            return False
        return failures >= min(
            _MAX_FAILED_DRAWS, _MIN_FAILED_DRAWS * self._get_unvisited_ratio(batch)
        )

    def _has_large_space(self, batch: Batch) -> bool:
        """Return whether to draw only large formulas. In a small space, enumeration does better."""
        if self.published or self.proposer.assembler or batch.first_index < _MIN_EVALUATIONS:
            return False
        return self._get_unvisited_ratio(batch) > _LARGE_SPACE_RATIO

    def _get_unvisited_ratio(self, batch: Batch) -> float:
        return self._space_size / (batch.first_index + 1) - 1

    @cached_property
    def _space_size(self) -> float:
        return Enumeration().estimate_counts(self.proposer)[-1]
