"""The history as a table: each formula with the numbers and the loss that the search gave it."""

import math
from threading import Lock

import numpy as np
import pandas as pd

from srlang.compiled import Array
from srlang.problem.problem import Problem
from srlang.results.queries.texts import format_formulas
from srlang.search.formula_list import Feasibility
from srlang.search.view import SearchView

_CHUNK_SIZE = 4096


def has_hard_constraints(problem: Problem) -> bool:
    return any(constraint.weight is None for constraint in problem.constraints.probed)


def has_finite_loss(entries: Array) -> Array:
    return (entries["loss"] < math.inf) & (entries["held_out_loss"] < math.inf)


class HistoryTable:
    """Builds the history DataFrame, caching each formula's text."""

    def __init__(self, view: SearchView) -> None:
        self._view, self._problem = view, view.problem
        self._texts: list[str] = []
        self._complexities: list[float] = []
        self._lock = Lock()

    def to_frame(self) -> pd.DataFrame:
        problem, entries = self._problem, self._view.get_entries()
        loss, sampled = problem.to_reported_loss(entries["loss"]), entries["sampled"]
        texts, complexities = self._describe_formulas(entries)
        columns = {
            "size": entries["length"].astype(np.int64),
            "complexity": np.array(complexities, float),
            "parameters": entries["parameters"].astype(np.int64),
            "loss": np.where(sampled, math.nan, loss),
        }
        if problem.held_out is not None:
            held_out = problem.to_reported_loss(entries["held_out_loss"], held_out=True)
            columns["validation_loss"] = np.where(sampled, math.nan, held_out)
        if self._view.sampled:
            columns["sample_loss"] = np.where(sampled, loss, math.nan)
        formulas = pd.Series(texts, dtype=str)
        return pd.DataFrame(
            columns | {"formula": formulas, "feasible": self._get_feasibility(entries)}
        )

    def _describe_formulas(self, entries: Array) -> tuple[list[str], list[float]]:
        """Return each formula's text and exact complexity, which entries hold only rounded."""
        history, space, count = self._view.history, self._problem.space, len(entries)
        with self._lock:
            for first in range(len(self._texts), count, _CHUNK_SIZE):
                end = min(first + _CHUNK_SIZE, count)
                self._texts += format_formulas(
                    history, first, end, self._problem.data, self._problem.options.hidden_aliases
                )
                starts, lengths = entries["first_token"][first:end], entries["length"][first:end]
                costs = space.compute_complexities(
                    history.tokens, starts + lengths, int(lengths.max())
                )
                self._complexities += costs.round(2).tolist()
            return self._texts[:count], self._complexities[:count]

    def _get_feasibility(self, entries: Array) -> pd.arrays.BooleanArray:
        """Return the feasible column: NA where the constraints are neither proved nor refuted."""
        fails = ~has_finite_loss(entries) | (entries["feasibility"] == Feasibility.VIOLATED)
        holds = (entries["feasibility"] == Feasibility.PROVED) | (
            not has_hard_constraints(self._problem)
        )
        return pd.arrays.BooleanArray(holds & ~fails, mask=~holds & ~fails)
