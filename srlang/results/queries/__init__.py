"""Read-only queries over all formulas that a search has evaluated."""

import math
from collections.abc import Iterator
from itertools import chain, islice, zip_longest
from numbers import Integral
from reprlib import repr as brief
from typing import Any

import numpy as np
import pandas as pd

from srlang.compiled import Array
from srlang.errors import SrlangError
from srlang.models.model import Model
from srlang.results.model_cache import ModelCache
from srlang.results.queries.blocks import count_subexpressions, sort_by_pareto_rank
from srlang.results.queries.history import HistoryTable, has_finite_loss
from srlang.results.queries.pattern_filter import PatternFilter
from srlang.results.queries.ranking import Ranking, make_ranking
from srlang.results.queries.row_checker import RowChecker
from srlang.results.queries.top_list import TopRow, select_distinct, sort_finished
from srlang.search.formula_list import Feasibility
from srlang.search.view import SearchView


class Queries:
    """Runs queries. `get_history` and `get_model` are safe during a run; the rest are not."""

    def __init__(self, view: SearchView, rows: ModelCache) -> None:
        self._view, self._problem = view, view.problem
        self._table, self._checker = HistoryTable(view), RowChecker(view, rows)

    def get_history(self) -> pd.DataFrame:
        return self._table.to_frame()

    def get_model(self, index: int) -> Model:
        entries = self._view.get_entries()
        if not len(entries):
            raise SrlangError("No formula has been evaluated yet. Call run() first.")
        if not _is_integer(index) or not 0 <= index < len(entries):
            raise SrlangError(
                f"The history has no row {brief(index)}. Give a number from 0 to "
                f"{len(entries) - 1}, as in the index of history or top()."
            )
        if (
            has_finite_loss(entries[index])
            and (model := self._checker.get_model(int(index))[0]).is_finite
        ):
            return model
        raise SrlangError(
            f"The formula in row {index} is no model: it is not finite on every row of the data. "
            "Choose another row; top() lists only models."
        )

    def find_top(
        self,
        n: int,
        pattern: str | None,
        max_size: int | None,
        max_params: int | None,
        feasible: bool | None,
        by: Any,
        sigma: Any = None,
    ) -> pd.DataFrame:
        _require_integer("n", n, 1)
        if not isinstance(feasible, bool | np.bool_ | None):
            raise SrlangError(f"'feasible' must be True, False or None, not {brief(feasible)}.")
        entries = self._view.get_entries()
        eligible = has_finite_loss(entries) & self._checker.filter_feasibility(feasible, entries)
        if max_size is not None:
            eligible &= entries["length"] <= _require_integer("max_size", max_size, 1)
        if max_params is not None:
            eligible &= entries["parameters"] <= _require_integer("max_params", max_params, 0)
        matches = iter if pattern is None else PatternFilter(self._view, pattern).select
        ranking = make_ranking(by, self._view, sigma)

        # The search fully evaluated its contenders. The losses of the rest may come from a
        # subsample or lack a soft constraint's factor, so the two sorts take turns.
        is_contender = entries["objective"] < math.inf
        sorts = [np.flatnonzero(eligible & group) for group in (is_contender, ~is_contender)]
        queues = [matches(order) for group in sorts for order in ranking.list_orders(group)]
        indices = (int(i) for i in chain.from_iterable(zip_longest(*queues)) if i is not None)
        converged = select_distinct(self._converge(indices, feasible, ranking), ranking.problems)
        finished = (self._finish(row.position, feasible, ranking) for row in converged)
        # The textbook form may be longer than the history's.
        rows = (row for row in finished if row and row.model.size <= (max_size or math.inf))
        return self._to_frame([*islice(sort_finished(rows), min(n, len(entries)))], ranking)

    def _get_structure_key(self, index: int) -> bytes:
        """Return a key that is equal for formulas that differ only in their numbers."""
        tape = self._view.history.copy_tape(index)
        return tape["op"].tobytes() + tape["symbol"].tobytes()

    def _skip_seen(self, indices: Iterator[int] | Array, seen: set[bytes]) -> Iterator[int]:
        return (int(index) for index in indices if self._get_structure_key(index) not in seen)

    def _converge(
        self, indices: Iterator[int], feasible: bool | None, ranking: Ranking
    ) -> Iterator[TopRow]:
        """One fit for each shape, with no polishing or textbook form, which cost far more."""
        seen: set[bytes] = set()
        for index in self._skip_seen(indices, seen):
            if feasible is not None and self._checker.check_feasible(index) == (not feasible):
                continue
            model, objective = self._checker.converge(index)
            if (
                objective < math.inf
                and (key := ranking.compute_key(model, objective))[0] < math.inf
            ):
                seen.add(self._get_structure_key(index))
                yield TopRow(key, index, model)

    def _finish(self, index: int, feasible: bool | None, ranking: Ranking) -> TopRow | None:
        model, objective, _ = self._checker.get_model(index)
        if not model.is_finite or (feasible is not None and model.feasible != feasible):
            return None
        key = ranking.compute_key(model, objective)
        return TopRow(key, index, model) if key[0] < math.inf else None

    def _to_frame(self, rows: list[TopRow], ranking: Ranking) -> pd.DataFrame:
        models, index = [row.model for row in rows], pd.Index([row.position for row in rows], int)

        def make_column(name: str, kind: type) -> pd.Series:
            return pd.Series([getattr(model, name) for model in models], index, kind)

        columns = {
            "size": make_column("size", int),
            "complexity": make_column("complexity", float),
            "parameters": pd.Series([len(model.params) for model in models], index, int),
            "loss": make_column("loss", float),
        }
        if self._problem.options.validation:
            columns["validation_loss"] = make_column("validation_loss", float)
        if ranking.column:
            values = [ranking.to_display_value(row.key) for row in rows]
            columns[ranking.column] = pd.Series(values, index, float)
        columns |= {
            "formula": make_column("formula", str),
            "feasible": make_column("feasible", bool),
        }
        return pd.DataFrame(columns)

    def find_building_blocks(self, n: int, among: int) -> pd.DataFrame:
        _require_integer("n", n, 1)
        _require_integer("among", among, 1)
        entries = self._view.get_entries()
        good = np.flatnonzero(
            has_finite_loss(entries) & (entries["feasibility"] != Feasibility.VIOLATED)
        )
        seen: set[bytes] = set()
        chosen = []
        for index in self._skip_seen(good[sort_by_pareto_rank(entries[good])], seen):
            seen.add(self._get_structure_key(index))
            chosen.append(index)
            if len(chosen) == among:
                break
        return count_subexpressions(self._view, np.array(chosen, np.int64)).head(n)


def _is_integer(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _require_integer(name: str, value: Any, minimum: int) -> int:
    if not _is_integer(value) or value < minimum:
        raise SrlangError(
            f"'{name}' must be a whole number of at least {minimum}, not {brief(value)}."
        )
    return int(value)
