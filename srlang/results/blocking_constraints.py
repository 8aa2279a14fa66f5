"""Detect a hard constraint that rejects formulas with a far lower loss than the front's."""

from collections import Counter

import numpy as np

from srlang.fitting.exactness import get_negligible_loss
from srlang.problem.feasibility import ConstraintChecker
from srlang.search.formula_list import Feasibility
from srlang.search.view import SearchView

_MIN_LOSS_RATIO = 4  # of the front's loss to that of the rejected formulas
_SAMPLE_COUNT = 12  # the best rejected formulas, checked to identify the constraint
_MIN_EVALUATIONS = 1000
_MIN_ROWS = 3  # for each parameter, or a low loss shows nothing


def describe_blocking_constraint(view: SearchView) -> list[str]:
    problem, history = view.problem, view.history
    entries, champions = history.entries[: history.count], view.get_champions()
    if not (problem.constraints.probed and len(entries) >= _MIN_EVALUATIONS and len(champions)):
        return []
    losses, best_loss = entries["held_out_loss"], history.entries["held_out_loss"][champions].min()
    is_small = entries["parameters"] * (_MIN_ROWS * problem.views) <= len(problem.data.y)
    is_rejected = np.isin(entries["feasibility"], (Feasibility.VIOLATED, Feasibility.UNKNOWN))
    is_better = (
        np.maximum(losses, get_negligible_loss(problem.all_rows)) < best_loss / _MIN_LOSS_RATIO
    )
    rejected = np.flatnonzero(is_small & is_rejected & is_better)
    rejected = rejected[np.argsort(losses[rejected], kind="stable")[:_SAMPLE_COUNT]].tolist()
    if not rejected:
        return []
    found = map(ConstraintChecker(problem).find_unproved, map(history.copy_tapes, rejected))
    verdicts = [verdict for verdict in found if verdict is not None]
    if not verdicts:
        return []
    ((text, _),) = Counter(verdict.constraint.text for verdict in verdicts).most_common(1)
    verdict = next(verdict for verdict in verdicts if verdict.constraint.text == text)
    location, ratio = (
        verdict.constraint.location,
        best_loss / max(losses[rejected[0]], 1e-6 * best_loss),
    )
    return [
        f"{location.file}, line {location.line}: '{text}' holds the search back. "
        "Formulas with a loss "
        f"{ratio:,.0f} times lower were turned down, most of them by this line (for one: "
        f"{verdict.reason}). Check the line, run for longer, or make it soft."
    ]
