"""The order of `top`. It does not depend on `n`, so a shorter list is the start of a longer one."""

import math
from collections.abc import Iterable, Iterator, Sequence
from heapq import heapify, heappop, heappush
from itertools import chain
from typing import NamedTuple

import numpy as np

from srlang.compiled import Array
from srlang.models.model import Model
from srlang.problem.problem import Problem
from srlang.results.queries.ranking import Key

_MIN_POOL, _MAX_POOL, _POOL_ROWS = 16, 512, 200_000  # formulas, and formulas times rows
_LOOKAHEAD = 5  # finished Models, whose keys differ a little from those of their converged fits
_CURVE_POINTS = 128
_SAME_CURVE, _ROUND_OFF = 1e-3, 1e-9  # of the residuals' norm, and of the target's


class TopRow(NamedTuple):
    key: Key
    position: int  # in the history
    model: Model


def select_distinct(rows: Iterable[TopRow], problems: Sequence[Problem]) -> Iterator[TopRow]:
    """Rank a pool of converged fits, refill it as it empties, and yield each curve once.

    Two fits are one curve if they have the same residuals on the data of all `problems`.
    """
    pool_size = np.clip(_POOL_ROWS // len(problems[0].data.y), _MIN_POOL, _MAX_POOL)
    pool: list[TopRow] = []
    listed: list[TopRow] = []
    curves: list[Array] = []
    for count, row in enumerate(rows):
        curve = np.concatenate([_describe_curve(row.model, problem) for problem in problems])
        distances = np.linalg.norm(np.reshape(curves, (-1, len(curve))) - curve, axis=1)
        if not (twins := np.flatnonzero(distances < _SAME_CURVE)).size:
            curves.append(curve)
            listed.append(row)
            heappush(pool, row)
        elif (twin := listed[twins[0]]) in pool and row.model.complexity < twin.model.complexity:
            pool[pool.index(twin)] = listed[twins[0]] = row
            heapify(pool)
        while count >= pool_size and len(pool) > pool_size // 4:
            yield heappop(pool)
    yield from sorted(pool)


def sort_finished(rows: Iterable[TopRow]) -> Iterator[TopRow]:
    """Each form once, by ascending key. A row that comes after its turn is left out."""
    pending: list[TopRow] = []
    forms, last_key = set(), (-math.inf, 0.0, 0.0)
    for row in chain(rows, [None] * _LOOKAHEAD):
        if row and row.key >= last_key:
            heappush(pending, row)
        if len(pending) > (_LOOKAHEAD if row else 0):
            last_key, _, model = best = heappop(pending)
            if model.form not in forms:
                forms.add(model.form)
                yield best


@np.errstate(all="ignore")
def _describe_curve(model: Model, problem: Problem) -> Array:
    """Some residuals as shares of their norm, and the logarithm of that norm."""
    y, unit = problem.data.y, problem.loss.get_error_scale(problem.data.y)
    residuals = (Model(problem, model.form, model.values).predict_rows() - y) / unit
    norm = np.hypot.reduce(residuals, initial=0) + _ROUND_OFF * np.linalg.norm(y / unit) or 1.0
    step = len(y) // _CURVE_POINTS + 1
    return np.append(residuals[::step] * (math.sqrt(step) / norm), np.log(norm))
