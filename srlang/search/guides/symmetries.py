"""Dimensionality reduction from the gradients of a surrogate model.

If f = scale*g(groups) for monomials `scale` and `groups`, then the slopes of log f in the
logarithms of the inputs are the scale's exponents plus a mixture of the groups' exponents. If f
depends on two inputs only through their difference or sum, their slopes are opposite or equal.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from srlang.compiled import Array
from srlang.expr.expression import Expr, Op, call, number, variable
from srlang.search.guides.sample import LawSample
from srlang.search.guides.term_fit import solve_or_nan

_MAX_GROUPS = 6
_SAME_SLOPE = 0.1
_GAP = 0.3  # what the groups leave unexplained, as a share of what the least of them explains
_ROUNDING = 0.15


class Reduction(NamedTuple):
    """The target is `scale` times a function of the `groups`."""

    scale: Expr
    groups: tuple[Expr, ...]
    alternatives: tuple[Expr, ...] = ()  # other groups, which could stand in for some of those


def make_identity_reduction(sample: LawSample) -> Reduction:
    return Reduction(number(1), tuple(map(variable, sample.names)))


def find_reductions(
    sample: LawSample, slopes: Array, random: np.random.Generator
) -> Iterator[Reduction]:
    """Yield reductions, best first, from `slopes[input, row]` = d log f / d log x."""
    usable = np.isfinite(slopes).all(axis=0)
    if usable.sum() <= len(slopes):
        return
    X, slopes = sample.X[:, usable], slopes[:, usable]
    inputs = [variable(name) for name in sample.names]
    merged = _merge_pairs(inputs, X, slopes)
    if len(merged[0]) < len(inputs):
        yield from _find_scaling_groups(*merged, random)
        yield Reduction(number(1), tuple(merged[0]))
    yield from _find_scaling_groups(inputs, X, slopes, random)
    sample.add_work(300 * len(inputs), 0)


def _merge_pairs(inputs: list[Expr], X: Array, slopes: Array) -> tuple[list[Expr], Array, Array]:
    gradients = slopes / X
    for i, j in combinations(range(len(inputs)), 2):
        for op, sign in (Op.SUB, -1), (Op.ADD, 1):
            mismatch = np.abs(gradients[i] - sign * gradients[j]) / np.abs(gradients[[i, j]]).sum(
                axis=0
            )
            if np.mean(mismatch < _SAME_SLOPE) > 0.8:
                rest = [k for k in range(len(inputs)) if k not in (i, j)]
                both = X[i] + sign * X[j]
                return _merge_pairs(
                    [*(inputs[k] for k in rest), call(op, inputs[i], inputs[j])],
                    np.vstack([X[rest], both]),
                    np.vstack([slopes[rest], both * (gradients[i] + sign * gradients[j]) / 2]),
                )
    return inputs, X, slopes


def _find_scaling_groups(
    inputs: list[Expr], X: Array, slopes: Array, random: np.random.Generator
) -> Iterator[Reduction]:
    distance = np.square(slopes - np.median(slopes, axis=1)[:, None]).sum(axis=0)
    weights = 1 / (distance + np.median(distance) + 1e-300)  # slopes diverge near a zero of f
    mean = slopes @ weights / weights.sum()
    changes = (slopes - mean[:, None]) * np.sqrt(weights)
    if not np.isfinite(changes).all():
        return
    directions, sizes, _ = np.linalg.svd(changes, full_matrices=False)
    ranks = range(1, min(len(inputs), _MAX_GROUPS + 1))
    for rank in sorted(ranks, key=lambda r: max(sizes[r] / sizes[r - 1], 0.02) * 1.5**r):
        if not (sizes[rank] < _GAP * sizes[rank - 1] and sizes[rank - 1] > 1e-7 * sizes[0]):
            continue
        groups, alternatives = _find_integer_basis(directions[:, :rank].T)
        if len(groups) < rank:
            continue
        residuals = changes - groups.T @ np.linalg.lstsq(groups.T, changes, rcond=None)[0]
        scales = _find_scale_exponents(mean, groups)
        if scales and np.linalg.norm(residuals, 2) < _GAP * sizes[rank - 1] + 1e-3 * sizes[0]:
            # A scale that changes sign would force the function to, if the target does not.
            scales.sort(
                key=lambda s: np.abs(s) @ (1 + (X.min(axis=1) < 0)) + np.abs(s - mean).sum()
            )
            scale = scales[min(random.geometric(0.6), len(scales)) - 1]
            # Orient each group to be below 1, as corrections usually are.
            sides = np.where(groups @ np.log(np.abs(X) + 1e-300).mean(axis=1) > 0, -1, 1)
            sides[groups.min(axis=1) >= 0] = 1
            sides[groups.max(axis=1) <= 0] = -1
            yield Reduction(
                write_monomial(inputs, scale),
                tuple(write_monomial(inputs, group) for group in groups * sides[:, None]),
                tuple(write_monomial(inputs, group) for group in alternatives),
            )


def _iter_echelon_forms(basis: Array) -> Iterator[tuple[list[int], Array]]:
    """For each choice of pivots, the basis that has one of them in each vector."""
    for pivots in map(list, combinations(range(basis.shape[1]), len(basis))):
        if abs(np.linalg.det(basis[:, pivots])) > 0.02:
            yield pivots, solve_or_nan(basis[:, pivots], basis)


def _find_integer_basis(basis: Array) -> tuple[Array, list[Array]]:
    """Return the shortest integer vectors that nearly span `basis`, and runners-up."""
    found = {}
    for _, vectors in _iter_echelon_forms(basis):
        for vector in vectors:
            for multiple in vector, 2 * vector, 3 * vector:
                if np.abs(multiple - (rounded := multiple.round())).max() < _ROUNDING:
                    rounded *= np.sign(rounded[np.flatnonzero(rounded)[0]])
                    found[tuple(rounded.tolist())] = (
                        np.abs(rounded).sum() + np.abs(multiple - rounded).sum()
                    )
                    break
    chosen, alternatives = np.empty((0, basis.shape[1])), []
    for vector in map(np.array, sorted(found, key=found.__getitem__)):
        more = np.vstack([chosen, vector])
        if len(more) <= len(basis) and np.linalg.svd(more @ basis.T, compute_uv=False)[-1] > 0.2:
            chosen = more
        else:
            alternatives.append(vector)
    return chosen, alternatives[:3]


def _find_scale_exponents(mean: Array, groups: Array) -> list[Array]:
    """Return half-integer exponents that equal `mean` modulo the span of `groups`."""
    found = {}
    for pivots, vectors in _iter_echelon_forms(groups):
        for kept in 0, mean[pivots].round():
            exact = mean - (mean[pivots] - kept) @ vectors
            if np.abs(exact - (scale := (2 * exact).round() / 2)).max() < _ROUNDING:
                found[tuple(scale.tolist())] = scale
    return list(found.values())


def write_monomial(inputs: Sequence[Expr], exponents: Array) -> Expr:
    result = number(1)
    for base, exponent in zip(inputs, exponents.tolist(), strict=True):
        if exponent:
            power = base if exponent == 1 else call(Op.POW, base, exponent)
            result = power if result == number(1) else result * power
    return result
