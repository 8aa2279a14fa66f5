"""Rows of the history as Models, and whether they meet the constraints."""

import math
from functools import cached_property
from threading import RLock

import numpy as np

from srlang.compiled import Array
from srlang.models.model import Model
from srlang.problem.feasibility import ConstraintChecker
from srlang.results.model_cache import ModelCache, RankedModel
from srlang.results.queries.history import has_hard_constraints
from srlang.search.formula_list import Feasibility
from srlang.search.view import SearchView


class RowChecker:
    """Checks the feasibility of history rows. Thread-safe, also during a run."""

    def __init__(self, view: SearchView, rows: ModelCache) -> None:
        self._view, self._problem, self._rows = view, view.problem, rows
        self._feasible: dict[int, bool | None] = {}
        self._lock = RLock()

    @cached_property
    def _checker(self) -> ConstraintChecker:
        return ConstraintChecker(self._problem)

    @cached_property
    def _unrepaired(self) -> ModelCache:
        return ModelCache(self._view, repairs=False)

    def get_model(self, index: int) -> RankedModel:
        """Return a row's Model and objective.

        A fit that violates a constraint is not repaired, since that would change the row's loss.
        """
        with self._lock:
            violated = self.check_feasible(index) is False
            return (self._unrepaired if violated else self._rows).get_model(index)

    def converge(self, index: int) -> tuple[Model, float]:
        """The same, cheaply: the formula as the search wrote it, with no proof."""
        history = self._view.history
        is_broken = history.entries["feasibility"][index] == Feasibility.VIOLATED
        with self._lock:
            fit = (self._unrepaired if is_broken else self._rows).get_fit(index)
        model = Model(
            self._problem, self._problem.space.to_named_form(history.copy_tape(index)), fit.values
        )
        return model, fit.held_out_loss * (fit.soft_factor if fit.soft_factor < math.inf else 1)

    def filter_feasibility(self, feasible: bool | None, entries: Array) -> Array:
        """Return a mask of the entries whose known status does not contradict `feasible`."""
        if feasible is None or not has_hard_constraints(self._problem):
            return np.full(len(entries), feasible is None or feasible)
        return entries["feasibility"] != (Feasibility.VIOLATED if feasible else Feasibility.PROVED)

    def check_feasible(self, index: int) -> bool | None:
        """Return whether a row's values satisfy the hard constraints; None if undecided."""
        history = self._view.history
        feasibility = history.entries["feasibility"][index]
        if feasibility in (Feasibility.PROVED, Feasibility.VIOLATED) or not has_hard_constraints(
            self._problem
        ):
            return bool(feasibility != Feasibility.VIOLATED)
        with self._lock:
            if index not in self._feasible:
                verdict = self._checker.find_unproved(history.copy_tapes(index))
                is_unknown = verdict is not None and verdict.status == "unknown"
                self._feasible[index] = None if is_unknown else verdict is None
            return self._feasible[index]
