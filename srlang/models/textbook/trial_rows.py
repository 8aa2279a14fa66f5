"""The subsample on which forms and constants are tested, to bound the cost."""

from weakref import WeakKeyDictionary

import numpy as np

from srlang.compiled import Array
from srlang.models.model import Model
from srlang.problem.problem import Problem

_ROWS, _MIN_ROWS_PER_VIEW, _SAMPLE_ROWS = 1000, 32, 64
_subsamples: WeakKeyDictionary[Problem, Problem] = WeakKeyDictionary()


def subsample_model(model: Model) -> Model:
    """Return `model` on a subsample of its rows, or unchanged if it has few."""
    problem = model.problem
    if len(problem.data.y) <= 2 * max(_ROWS, _MIN_ROWS_PER_VIEW * problem.views):
        return model
    if problem not in _subsamples:
        _subsamples[problem] = _subsample_problem(problem)
    return Model(_subsamples[problem], model.form, model.values, model.bounds)


def sample_columns(model: Model) -> dict[str, Array]:
    """Return each input's values on at most `_SAMPLE_ROWS` evenly spaced trial rows."""
    data = subsample_model(model).problem.data
    return dict(zip(data.features, data.X[:: len(data.y) // _SAMPLE_ROWS + 1].T, strict=True))


def _subsample_problem(problem: Problem) -> Problem:
    data, random = problem.data, np.random.default_rng(0)
    count = max(_ROWS // problem.views, _MIN_ROWS_PER_VIEW)
    drawn = [random.choice(rows, min(count, len(rows)), replace=False) for rows in problem.split[0]]
    extremes = [data.X.argmin(axis=0)[:count], data.X.argmax(axis=0)[:count]]
    rows = np.unique(np.concatenate([*drawn, *extremes, [data.y.argmin(), data.y.argmax()]]))
    return problem.select_rows(rows)
