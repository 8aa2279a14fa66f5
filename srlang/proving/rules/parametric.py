"""Identities with `param`: for each draw of the left side's parameters, fit the right side's."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from srlang.proving.rules.identities import Counterexample, Identity, Points
from srlang.proving.rules.parameter_fit import IdentityFit, evaluate_real
from srlang.proving.rules.samples import build_value_pools
from srlang.proving.rules.screening import (
    count_rows,
    evaluate_with_error,
    find_testable_rows,
    refute_identity,
)

_DRAW_COUNT = 12
_FITTED_ROWS = 20
_FITTED_UNCERTAINTY = 1e-7
_MAX_REFITS = 4
_MAX_REPEATED_ROWS = 300


def refute_family(
    identity: Identity, points: Points, uncertainty: Mapping[str, float], preferred: slice
) -> Counterexample | None:
    """Fit on a few of the `preferred` rows, test on all, and refit with any row that fails."""
    random = np.random.default_rng(2)
    points, draw_of_row = add_parameter_draws(identity, points, random)
    if not identity.right_params:
        return refute_identity(identity, points, uncertainty)
    left = evaluate_with_error(identity.left, points, identity.decades)
    target = np.broadcast_to(left.value, draw_of_row.shape)
    usable = find_testable_rows(identity, points, left) & (
        left.error <= 1e-12 * np.abs(target) + 1e-14
    )
    every_row = np.arange(len(target))
    order = np.concatenate([every_row[preferred], random.permutation(every_row)])
    order = order[usable[order]]
    pending = np.unique(draw_of_row[order])
    if not len(pending):
        return None
    fitted_rows = np.zeros((_DRAW_COUNT, _FITTED_ROWS + len(identity.right_params)), dtype=int)
    for draw in pending:
        fitted_rows[draw] = np.resize(order[draw_of_row[order] == draw], fitted_rows.shape[1])
    slack = 10 * max(uncertainty.values(), default=0)
    uncertainty = {
        **uncertainty,
        **dict.fromkeys(identity.right_params, _FITTED_UNCERTAINTY + slack),
    }
    tested = np.flatnonzero(np.isin(draw_of_row, pending))
    solutions = np.zeros((_DRAW_COUNT, len(identity.right_params)))
    refits = np.zeros(_DRAW_COUNT, dtype=int)
    while True:
        fit = IdentityFit.from_rows(identity, points, target, fitted_rows[pending])
        solutions[pending], failure = fit.solve(random, slack)
        fitted = points | dict(zip(identity.right_params, solutions[draw_of_row].T, strict=True))
        if failure is not None:
            row = int(fitted_rows[pending][failure])
            point = {name: float(values[row]) for name, values in fitted.items()}
            right = float(
                evaluate_real(identity.right, {name: fitted[name][row] for name in point})
            )
            return Counterexample(identity, row, point, float(target[row]), right)
        at_tested = {name: values[tested] for name, values in fitted.items()}
        found = refute_identity(identity, at_tested, uncertainty, _FITTED_UNCERTAINTY)
        if found is None:
            return None
        found = replace(found, row=int(tested[found.row]))
        draw = draw_of_row[found.row]
        if refits[draw] == _MAX_REFITS:
            return found
        refits[draw] += 1
        fitted_rows[draw, -refits[draw]] = found.row
        pending = np.array([draw])


def add_parameter_draws(
    identity: Identity, points: Points, random: np.random.Generator
) -> tuple[Points, np.ndarray]:
    """Return `points` with the left side's parameters added, and each row's draw index."""
    rows, draws = count_rows(points), _draw_parameters(identity, random)
    if not draws:
        draw_of_row = np.zeros(rows, dtype=int)
    elif rows <= _MAX_REPEATED_ROWS:
        draw_of_row = np.repeat(np.arange(_DRAW_COUNT), rows)
    else:
        draw_of_row = random.permutation(np.arange(rows) % _DRAW_COUNT)
    points = {name: np.resize(values, len(draw_of_row)) for name, values in points.items()}
    return points | {name: values[draw_of_row] for name, values in draws.items()}, draw_of_row


def _draw_parameters(identity: Identity, random: np.random.Generator) -> Points:
    """Draw generic values of either sign for the left side's parameters and constant holes."""
    draws = {}
    for index, name in enumerate(identity.left_params):
        signs = 1 - 2 * ((np.arange(_DRAW_COUNT) >> index % 3) & 1)
        signs[8:] = random.choice([1, -1], _DRAW_COUNT - 8)
        sizes = random.uniform(0.3, 3, _DRAW_COUNT)
        sizes[8:] = random.permutation([0.13, 0.6, 3.7, 5.3]) * random.uniform(
            1, 1.2, _DRAW_COUNT - 8
        )
        draws[name] = signs * (np.round(sizes, 2) + 0.003)  # no integer, no simple fraction
    for name in identity.constant_holes:
        draws[name] = random.permutation(
            np.resize(build_value_pools(identity, name)[0], _DRAW_COUNT)
        )
    return draws
