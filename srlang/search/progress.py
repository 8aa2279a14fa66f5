"""Convergence tests for a search: the knee of its front, and whether a fit is exact."""

import numpy as np

from srlang.compiled import Array
from srlang.problem.complexity import NATS_PER_UNIT
from srlang.problem.problem import SAMPLE_ROWS, Problem
lazy from srlang.search.view import SearchView

_STALL_PER_UNIT = 250  # evaluations, for each unit of an exact formula's complexity
_IMPROVEMENT_RATIO, _MAX_LAW_PARAMETERS = 0.7, 8
_STALL_PER_GAIN = 500  # and for each unit by which it is simpler than the last


def find_knee(problem: Problem, losses: Array) -> int:
    """Return the complexity of minimal description length, given the best loss at each."""
    y, sigma = problem.get_targets(held_out=problem.held_out is not None)
    # Most losses come from a subsample, and a constant term of the likelihood does not matter.
    y, sigma = y[:SAMPLE_ROWS], None if sigma is None else sigma[:SAMPLE_ROWS]
    errors = len(y) * problem.loss.compute_nll(losses, y, sigma)
    return int(np.argmin(errors + NATS_PER_UNIT * np.arange(len(losses))))


def is_solved(view: SearchView, since: int = 0) -> bool:
    """Return whether an exact formula has stood unsimplified for long, counted from `since`.

    A simpler exact formula extends the wait in proportion to its gain, so that a new spelling of
    the same law costs little, and a much shorter law gets the whole wait.
    """
    index = view.find_exact_champion()
    if index is None:
        return False
    complexities, count = view.get_entries()["complexity"], view.history.count
    stall_limit = _STALL_PER_UNIT * int(complexities[index])
    while count - max(index, since) < stall_limit:
        previous = view.find_exact_champion(before=index)
        if previous is None or index < since:
            return False
        if count - index < _STALL_PER_GAIN * int(complexities[previous] - complexities[index]):
            return False
        index = previous
    return True


def is_improving(view: SearchView, window: int) -> bool:
    """Return whether the loss at the knee fell markedly in the last `window` evaluations."""
    champions = view.get_champions()
    # A formula with more parameters is an approximation, which a longer search always improves.
    champions = champions[view.get_entries()["parameters"][champions] <= _MAX_LAW_PARAMETERS]
    entries = view.get_entries()[champions]

    def get_knee_loss(mask: Array) -> float:
        losses = np.full(view.problem.space.max_complexity + 1, np.inf)
        np.minimum.at(losses, entries["complexity"][mask], entries["objective"][mask])
        return losses[find_knee(view.problem, losses)]

    before = get_knee_loss(champions < view.history.count - window)
    return bool(get_knee_loss(champions >= 0) < _IMPROVEMENT_RATIO * before)
