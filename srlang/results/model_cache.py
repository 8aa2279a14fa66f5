"""Rows of the history as Models: fitted to convergence on all rows, and in textbook form."""

from dataclasses import replace
from functools import partial
from threading import RLock
from typing import NamedTuple

from srlang.compiled import Array
from srlang.fitting import presets
from srlang.fitting.formula_fit import Fit, fit_formula
from srlang.fitting.optimiser import OptimiserOptions
from srlang.language import ConstraintSet
from srlang.models.labelling import align_labels
from srlang.models.model import Model
from srlang.models.polishing import (
    evaluate_soft_factor,
    get_fit_sort_key,
    polish_model,
    refit_with_input_errors,
)
from srlang.models.textbook import simplify_constants, to_textbook_form
from srlang.problem.feasibility import ConstraintChecker
from srlang.problem.problem import REFINEMENT_ROWS, Problem
from srlang.search.view import SearchView

_MAX_LAW_PARAMETERS = 10


def has_many_parameters(entries: Array) -> Array:
    """Return a mask of the entries with too many parameters to polish and simplify quickly."""
    return entries["parameters"] > _MAX_LAW_PARAMETERS


class RankedModel(NamedTuple):
    model: Model
    objective: float  # its held-out loss, times the factor of the soft constraints
    complexity: float  # of its cheapest known form, which need not be the most readable


class ModelCache:
    """Builds and caches Models from copies of history rows. Thread-safe, also during a run."""

    def __init__(
        self, view: SearchView, repairs: bool = True, problem: Problem | None = None
    ) -> None:
        """With `repairs`, a fit that breaks a constraint is adjusted to meet it.

        `problem` may have another loss and other outliers than the search's.
        """
        self._history, self.problem = view.history, (problem := problem or view.problem)
        checked = problem if repairs else replace(problem, constraints=ConstraintSet())
        self._new_checker = partial(ConstraintChecker, checked)
        self._checker = self._new_checker()
        self._fits: dict[int, Fit] = {}
        self._models: dict[int, RankedModel] = {}
        self._simplest: dict[int, RankedModel] = {}
        self._lock = RLock()

    def _select_options(self, index: int) -> OptimiserOptions:
        has_many_rows = len(self.problem.data.y) > 2 * REFINEMENT_ROWS
        return presets.for_front_model(
            has_many_rows or bool(has_many_parameters(self._history.entries[index]))
        )

    def get_fit(self, index: int) -> Fit:
        with self._lock:
            if index not in self._fits:
                tape, values = self._history.copy_tape(index), self._history.get_view_values(index)
                rows, options = self.problem.all_rows, self._select_options(index)
                self._fits[index] = fit_formula(rows, tape, values, options, self._checker.probes)
            return self._fits[index]

    def get_model(self, index: int) -> RankedModel:
        with self._lock:
            if index not in self._models:
                tape = self._history.copy_tape(index)
                model = self._polish(index)
                model = to_textbook_form(model) if model.is_finite else model
                self._models[index] = self._rank_model(
                    model, self.problem.space.compute_complexity(tape)
                )
            return self._models[index]

    def get_snapped_model(self, index: int) -> RankedModel:
        """Return the model with values such as 0, 2 and pi where they shorten its description."""
        with self._lock:
            if index not in self._simplest:
                model, _, complexity = ranked = self.get_model(index)
                simple = simplify_constants(model) if model.is_finite else model
                self._simplest[index] = (
                    ranked if simple is model else self._rank_model(simple, complexity)
                )
            return self._simplest[index]

    def _polish(self, index: int) -> Model:
        form = self.problem.space.to_named_form(self._history.copy_tape(index))
        model = Model(self.problem, form, self.get_fit(index).values)
        if self._checker.constraints or not model.is_finite:
            # Converging may cross a constraint, and its repair may cost more than it gained.
            unpolished = Model(self.problem, form, self._history.get_view_values(index).copy())
            model = min(model, unpolished, key=get_fit_sort_key)
        name, model = (
            self._checker.probes.block_id,
            polish_model(model, self._checker, self._select_options(index)),
        )
        model = align_labels(model)
        if self._checker.probes.block_id != name:  # or one model's witnesses would affect the next
            self._checker = self._new_checker()
        return model

    def compute_soft_factor(self, model: Model) -> float:
        with self._lock:
            return evaluate_soft_factor(model, self._checker) if model.is_finite else 1.0

    def _rank_model(self, model: Model, complexity: float) -> RankedModel:
        model = refit_with_input_errors(model)
        factor = self.compute_soft_factor(model)
        return RankedModel(
            model, model.fit.held_out_loss * factor, min(complexity, model.complexity)
        )
