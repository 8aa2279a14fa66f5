"""Notes and warnings about a problem: dropped columns, and statements the data contradict."""

import math
from weakref import WeakKeyDictionary

import numpy as np

from srlang.problem.unit_notes import collect_unit_notes
from srlang.proving.constraints.data_consistency import check_against_data
from srlang.proving.rules.rule_check import check_assumptions
lazy from srlang.problem.problem import Problem

_MAX_LISTED = 10
_cache: WeakKeyDictionary[Problem, tuple[str, ...]] = WeakKeyDictionary()


def collect_notes(problem: Problem) -> list[str]:
    """The data's own notes, rows set aside, units, then the contradictions."""
    return [
        *problem.data.notes,
        *describe_rows(problem),
        *_describe_constant_target(problem),
        *collect_unit_notes(problem.data, problem.space),
        *find_contradictions(problem),
    ]


def _describe_constant_target(problem: Problem) -> list[str]:
    y, name = problem.data.y, problem.data.target
    if len(y) < 2 or y.min() < y.max():
        return []
    return [f"The target '{name}' is {y[0]:g} in every row, so an exact formula is trivial."]


def describe_rows(problem: Problem) -> list[str]:
    """Return notes on the outliers, on the weights, and on rows that are copies beyond chance."""
    data, notes = problem.data, []
    indices = np.arange(len(data.y)) if data.source_rows is None else data.source_rows
    if rows := sorted(problem.outliers, key=indices.__getitem__):
        listed = [f"{indices[row]} ({data.target} = {data.y[row]:.6g})" for row in rows]
        more = f" and {len(rows) - _MAX_LISTED} more" if len(rows) > _MAX_LISTED else ""
        notes.append(
            f"Set aside as {'outliers: the rows' if rows[1:] else 'an outlier: the row'} at index "
            f"{', '.join(listed[:_MAX_LISTED])}{more}, counted from 0. Check the table for typing "
            "errors. To fit every row, pass loss='mse'."
        )
    if problem.infers_noise and problem.loss.floor < math.inf:
        notes.append(
            f"Errors in '{data.target}' count in relative terms, since its noise looks "
            "proportional or it spans many powers of ten. For plain squared errors, pass "
            "loss='mse'."
        )
    if count := len(data.copied_rows):
        notes.append(
            f"{count} of the {len(data.y)} rows are copies of others, more than replicates would "
            "give by chance. Copies add nothing to the evidence."
        )
    return notes


def find_contradictions(problem: Problem) -> list[str]:
    """Return a message for each `assume` and constraint that the data clearly contradict."""
    if problem not in _cache:
        data = problem.data
        columns = dict(zip(data.features, data.restore_order(data.X).T, strict=True))
        _cache[problem] = (
            *check_assumptions(problem.rules, columns),
            *check_against_data(problem.constraints, data),
        )
    return list(_cache[problem])
