"""Reviews of a running search by its posterior: whether to adapt its loss, and whether to stop.

They take place at fixed counts of evaluations, so pauses and threads do not change a search.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from srlang.inference.evidence_rows import CERTAIN_MISFIT, LIKELY_MISFIT, get_evidence_rows
from srlang.models.model import Model
from srlang.problem.problem import Problem
from srlang.results.front import Reporter
from srlang.results.model_diagnostics import find_interpolated_rows
from srlang.search.view import SearchView

FIRST_REVIEW, _REVIEW_GROWTH = 1000, 1.5
# Residuals outside these shares of the target's spread may well be a law that is not found yet.
_MIN_NOISE_SHARE, _MAX_NOISE_SHARE = 0.002, 0.5
_MIN_EVALUATIONS, _MIN_EVALUATIONS_IF_UNUSUAL = 5000, 25_000
_SCORE_TOLERANCE = 1e-4  # relative
_MAX_RECENT_MASS = 0.25  # of the posterior, on formulas from the second half of the search


class Review(NamedTuple):
    problem: Problem  # with which the search continues
    is_settled: bool = False


def find_next_review(problem: Problem, evaluations: int) -> float:
    """Return the first count above `evaluations` at which the search is reviewed."""
    if not problem.space.weighted or problem.options.method == "exhaustive":
        return math.inf
    count = FIRST_REVIEW
    while count <= evaluations:
        count = round(count * _REVIEW_GROWTH)
    return count


def review_search(view: SearchView, reporter: Reporter) -> Review:
    problem, count = view.problem, view.history.count
    if (exact := view.find_exact_champion()) is not None:
        return Review(_set_aside_interpolated_rows(reporter.models.get_model(exact).model, problem))
    if not (posterior := reporter.review()).hypotheses:
        return Review(problem)
    evidence = (best := posterior.hypotheses[0]).evidence
    assert evidence.residuals is not None
    misfit = get_evidence_rows(problem.data).measure_predictability(evidence.residuals)
    is_noise = evidence.unexplained_share < _MAX_NOISE_SHARE or not problem.infers_noise
    shows_noise = misfit < CERTAIN_MISFIT and is_noise
    if shows_noise:
        adapted = _set_aside_interpolated_rows(best.model, posterior.adapt_problem())
        if adapted.noise_key != problem.noise_key:
            return Review(adapted)
    scores = view.get_entries()["score"]
    # A new form of an early formula has that formula's score.
    recent = [
        each.index is not None
        and not np.isclose(scores[: count // 2], scores[each.index], _SCORE_TOLERANCE, 0).any()
        for each in posterior.hypotheses
    ]
    is_stable = posterior.probabilities @ recent < _MAX_RECENT_MASS
    is_usual = _MIN_NOISE_SHARE < evidence.unexplained_share < _MAX_NOISE_SHARE
    is_long_enough = count >= (_MIN_EVALUATIONS if is_usual else _MIN_EVALUATIONS_IF_UNUSUAL)
    return Review(problem, bool(is_stable) and is_long_enough and misfit < LIKELY_MISFIT)


def _set_aside_interpolated_rows(model: Model, problem: Problem) -> Problem:
    """A spike on a wrong row hides the law from the search, which therefore goes on without it.

    The report scores each formula on all rows, so this alone names no outlier.
    """
    rows = find_interpolated_rows(Model(problem, model.form, model.values))
    return replace(problem, outliers=tuple(sorted([*problem.outliers, *rows]))) if rows else problem
