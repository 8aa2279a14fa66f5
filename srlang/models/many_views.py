"""Separate fits to many views, of which few need a search from many starts."""

from collections.abc import Callable

import numpy as np

from srlang.compiled import Array
from srlang.fitting import presets
from srlang.fitting.formula_fit import fit_starts, form_to_tape
from srlang.models.model import Model
from srlang.objectives.pointwise import DevianceObjective

MANY_VIEWS, _SEARCHED_COUNT = 64, 12
_MAX_LOSS_RATIO = 3.0  # to the median view's


@np.errstate(all="ignore")
def fit_many_views(model: Model, search_view: Callable[[int], Array]) -> Array:
    """Return each view's values. Most start from those that `search_view` finds for a few.

    A view that then fits poorly, both absolutely and for its target's variance, is searched too.
    """
    problem, tape = model.problem, form_to_tape(model.form, model.features)
    searched = np.linspace(0, problem.views - 1, _SEARCHED_COUNT).astype(int).tolist()
    starts = np.array([*map(search_view, searched)])[:, None].repeat(problem.views, axis=1)
    options, bounds = presets.for_single_start(50), model.prior.bounds if model.bounds else None
    fits = fit_starts(problem.all_rows, tape, starts, options, None, bounds)[0]
    objective = DevianceObjective(problem.all_rows, tape)
    losses = np.array([objective.evaluate(fit).losses for fit in fits])
    losses[np.isnan(losses)] = np.inf
    values = fits[losses.argmin(axis=0), np.arange(problem.views)]
    targets = [problem.data.y[rows] for rows in problem.split[0]]
    absolute = losses.min(axis=0) / [*map(len, targets)]
    relative = absolute / [*map(np.var, targets)]
    is_typical = absolute <= _MAX_LOSS_RATIO * np.median(absolute[searched])
    is_typical |= relative <= _MAX_LOSS_RATIO * np.median(relative[searched])
    for view in np.flatnonzero(~is_typical | np.isinf(absolute)).tolist():
        values[view] = search_view(view)
    return values
