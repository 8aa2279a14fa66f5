"""What `top` ranks by. Each ranking orders the history's quick fits, and then scores Models."""

import math
import os
from reprlib import repr as brief
from typing import Any

import numpy as np

from srlang.compiled import Array, kernel
from srlang.errors import SrlangError, suggest_name
from srlang.fitting.fitter import WORK_PER_CALL, Fitter
from srlang.fitting.observations import Observations
from srlang.fitting.optimiser import compute_loss_at, prepare_fit
from srlang.models.model import Model
from srlang.problem.new_rows import replace_data
from srlang.problem.problem import SAMPLE_ROWS
from srlang.search.formula_list import FormulaList, get_tape, get_values
from srlang.search.view import SearchView

Key = tuple[float, float, float]  # the ranking's own value, then size and loss to break ties


class Ranking:
    """Ranks by the search's objective: the held-out loss times the soft-constraint factor."""

    column: str | None = None  # the name under which its value is shown, unless it is already

    def __init__(self, view: SearchView) -> None:
        self.history, self.problem = view.history, view.problem
        self.problems = [view.problem]  # those on whose data it compares formulas

    def list_orders(self, indices: Array) -> list[Array]:
        """Orders of these rows, each from the most promising by the search's quick fits."""
        entries = self.history.entries[indices]
        objectives = np.where(
            entries["objective"] < math.inf, entries["objective"], entries["held_out_loss"]
        )
        values = self._estimate_values(indices, objectives)
        order = np.lexsort([objectives, entries["length"], values])
        return [indices[order[values[order] < math.inf]]]

    def compute_key(self, model: Model, objective: float) -> Key:
        return self._compute_value(model, objective), model.size, objective

    def to_display_value(self, key: Key) -> float:
        return key[0]

    def _estimate_values(self, indices: Array, objectives: Array) -> Array:
        return objectives

    def _compute_value(self, model: Model, objective: float) -> float:
        return objective


class _BySize(Ranking):
    def _estimate_values(self, indices: Array, objectives: Array) -> Array:
        return self.history.entries["length"][indices]

    def _compute_value(self, model: Model, objective: float) -> float:
        return model.size


class _ByComplexity(Ranking):
    def _estimate_values(self, indices: Array, objectives: Array) -> Array:
        return self.history.entries["complexity"][indices] - 0.5  # the entries have it rounded

    def _compute_value(self, model: Model, objective: float) -> float:
        return model.complexity


class _ByAIC(Ranking):
    """Ranks by twice the training negative log-likelihood, plus a penalty per parameter."""

    column = "aic"

    def _get_penalty(self, rows: int) -> float:
        return 2.0

    def _estimate_values(self, indices: Array, objectives: Array) -> Array:
        entries = self.history.entries
        numbers = entries["parameters"][indices].astype(float) * self.problem.views
        return self._compute_criterion(entries["loss"][indices], numbers)

    def _compute_value(self, model: Model, objective: float) -> float:
        return float(self._compute_criterion(np.array(model.fit.loss), model.values.size))

    def _compute_criterion(self, loss: Array, numbers: Array | int) -> Array:
        y, sigma = self.problem.get_targets()
        rows, per_row = len(y), self.problem.loss.compute_nll(loss, y, sigma)
        return 2 * rows * per_row + self._get_penalty(rows) * numbers


class _ByBIC(_ByAIC):
    column = "bic"

    def _get_penalty(self, rows: int) -> float:
        return math.log(rows)


class _ByNewData(Ranking):
    """Ranks by the loss on new rows, without refitting."""

    column = "new_loss"

    def __init__(self, view: SearchView, table: Any, sigma: Any) -> None:
        super().__init__(view)
        self._new = replace_data(self.problem, table, sigma=sigma)
        self._rows = self._new.subsample(SAMPLE_ROWS)
        self.problems.append(self._new)
        self._by_loss = Ranking(view)

    def list_orders(self, indices: Array) -> list[Array]:
        """A fit that stopped short may predict badly, and well once it has converged."""
        return [*super().list_orders(indices), *self._by_loss.list_orders(indices)]

    def to_display_value(self, key: Key) -> float:
        return float(self._new.to_reported_loss(key[0]))

    def _estimate_values(self, indices: Array, objectives: Array) -> Array:
        fitter, losses, done = Fitter(self.problem.space.max_size), np.empty(len(indices)), 0
        while done < len(indices):
            done = _score_chunk(fitter, self._rows, self.history, indices, losses, done)
        return losses

    def _compute_value(self, model: Model, objective: float) -> float:
        return Model(self._new, model.form, model.values).fit.loss


_RANKINGS = {
    "loss": Ranking,
    "validation_loss": Ranking,
    "size": _BySize,
    "complexity": _ByComplexity,
    "aic": _ByAIC,
    "bic": _ByBIC,
}


def make_ranking(by: Any, view: SearchView, sigma: Any = None) -> Ranking:
    if isinstance(by, str) and by.lower() == "validation_loss":
        if view.problem.all_data is not None:
            raise SrlangError(
                "This search held out whole views, so only its reported models have a validation "
                "loss. Rank by 'loss', and read the column 'validation_loss'."
            )
        if not view.problem.options.validation:
            raise SrlangError("This search held out no rows. Rank by 'loss', or by new data.")
    elif by is None or (isinstance(by, str) and not _is_name_or_path(by)):
        raise SrlangError(
            f"Cannot rank by {brief(by)}. {suggest_name(str(by), _RANKINGS)} "
            "To rank on new data, pass a table or its path."
        )
    if isinstance(by, str) and by.lower() in _RANKINGS:
        if sigma is not None:
            raise SrlangError(f"`sigma` is for new data. Leave it out to rank by '{by}'.")
        return _RANKINGS[by.lower()](view)
    return _ByNewData(view, by, sigma)


def _is_name_or_path(by: str) -> bool:
    return by.lower() in _RANKINGS or "." in by or os.path.exists(by)


@kernel
def _score_chunk(
    fitter: Fitter,
    rows: Observations,
    history: FormulaList,
    indices: Array,
    losses: Array,
    done: int,
) -> int:
    """Compute losses from index `done` up to the work limit, and return the next index."""
    fitter.work = 0
    while done < len(indices) and fitter.work < WORK_PER_CALL:
        prepare_fit(fitter, rows, get_tape(history, indices[done]))
        losses[done] = compute_loss_at(fitter, rows, get_values(history, indices[done]), False)
        done += 1
    return done
