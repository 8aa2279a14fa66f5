"""Detection of weighted sums of states that measured trajectories keep constant.

A sum passes if its variation within runs is white noise, and if the posterior odds favour its
integer weights over real ones, which would make a fit that good a coincidence.
"""

from collections.abc import Sequence
from functools import cache
from itertools import combinations, pairwise, product

import numpy as np
lazy from scipy.special import comb, fdtri

from srlang.compiled import Array
from srlang.expr.operators import evaluate
from srlang.expr.printing import quote_name
from srlang.language.system_claims import REALS, Conserved, SystemConstraints
from srlang.proving.constraints.calculus import differentiate_expr
from srlang.proving.constraints.exact_algebra import collect_like_terms

_MIN_ROWS, _MAX_MODES = 8, 6  # in all runs; cosines in each run that measure a trend
_SIGNIFICANCE, _MAX_Z_SCORE = 1e-3, 3.3  # of the tests for a trend and for autocorrelation
_RESOLUTION = 1e-5  # relative to the states' variation: below it, drift is an integrator's error
_WEIGHT_SPREAD = 0.5  # the relative standard deviation of weights that are not integers
_WEIGHT_PRIORS = {1: 0.7, 2: 0.18, 3: 0.04, 4: 0.02, -1: 0.05, -2: 0.01}
_MAX_SPARSE_TERMS = 4  # a longer sum has the weights 1 and 2 only


@cache
def _list_weights(state_count: int) -> tuple[Array, Array]:
    """Return the candidates [sum, state], and their prior probabilities."""
    rows = [*product((0, 1, 2), repeat=state_count)]
    for size in range(2, _MAX_SPARSE_TERMS + 1):
        for indices in combinations(range(state_count), size):
            block = np.zeros((len(_WEIGHT_PRIORS) ** size, state_count), int)
            block[:, indices] = [*product(_WEIGHT_PRIORS, repeat=size)]
            rows += map(tuple, block.tolist())
    weights = np.array(sorted(set(rows), reverse=True))
    is_primitive = (np.gcd.reduce(weights, axis=1) == 1) & (np.count_nonzero(weights, axis=1) > 1)
    leading = weights[np.arange(len(weights)), (weights != 0).argmax(axis=1)]
    signs = np.sign(weights).sum(axis=1)
    weights = weights[is_primitive & ((signs > 0) | ((signs == 0) & (leading > 0)))]
    sizes = np.count_nonzero(weights, axis=1)
    # Half of the prior is on sums of all states, and the rest is uniform in the number of terms.
    priors = (0.5 / (state_count - 1) + 0.5 * (sizes == state_count)) / comb(state_count, sizes)
    for weight, probability in _WEIGHT_PRIORS.items():
        priors *= probability ** (weights == weight).sum(axis=1)
    return weights.astype(float), priors


class _Scatter:
    """The states' sums of squares and products within runs: in all, of trends, and of steps."""

    def __init__(self, runs: Sequence[Array]) -> None:
        deviations = [run - run.mean(axis=0) for run in runs]
        trends = []
        for run in deviations:
            modes = np.arange(1, min(_MAX_MODES, len(run) // 3) + 1)
            cosines = np.cos(np.outer(modes, np.arange(len(run)) + 0.5) * np.pi / len(run))
            trends.append(cosines @ run * np.sqrt(2 / len(run)))
        parts = deviations, trends, [np.diff(run, axis=0) for run in runs]
        self.total, self.trend, self.steps = (np.vstack(x).T @ np.vstack(x) for x in parts)
        self.degrees, self.trend_degrees = sum(len(x) - 1 for x in runs), sum(map(len, trends))
        noise_degrees = self.degrees - self.trend_degrees
        ratio = fdtri(self.trend_degrees, noise_degrees, 1 - _SIGNIFICANCE)
        self.max_trend_share = 1 / (1 + noise_degrees / (ratio * self.trend_degrees))

    def test_constancy(self, weights: Array) -> Array:
        """Return a mask of the sums `weights[sum, state]` that vary as white noise does."""
        total, trend, steps = (
            ((weights @ matrix) * weights).sum(axis=1)
            for matrix in (self.total, self.trend, self.steps)
        )
        is_white = steps >= 2 * total * (1 - _MAX_Z_SCORE / np.sqrt(self.degrees))  # von Neumann
        return (is_white & (trend <= self.max_trend_share * total)) | (
            total <= self._compute_floor(weights)
        )

    def _compute_floor(self, weights: Array) -> Array:
        return _RESOLUTION**2 * (weights**2 @ np.diag(self.total))

    def compute_bayes_factors(self, weights: Array) -> Array:
        """Return the Bayes factor of each sum against sums with real weights of its size.

        It approximates the ratio of the posterior to the prior density there (Savage-Dickey).
        """
        totals, floors = (
            ((weights @ self.total) * weights).sum(axis=1),
            self._compute_floor(weights),
        )
        variances = np.maximum(totals, floors) / self.degrees
        scaling = weights[:, :, None] * weights[:, None, :] / variances[:, None, None]
        signal = self.total - self.steps / 2  # less the noise
        precisions = np.maximum(np.linalg.eigvalsh(signal * scaling)[:, 1:], 0)
        # The chi-square of the trend, less its minimum over real factors with a mean of 1
        trends, is_term = self.trend * scaling + 1e-3 * np.eye(len(signal)), 1.0 * (weights != 0)
        inverse_sums = (np.linalg.solve(trends, is_term[..., None])[..., 0] * is_term).sum(axis=1)
        excess = np.einsum("si,sij,sj->s", is_term, trends, is_term)
        excess = np.where(totals > floors, excess - is_term.sum(axis=1) ** 2 / inverse_sums, 0)
        return np.sqrt(1 + precisions * _WEIGHT_SPREAD**2).prod(axis=1) * np.exp(-excess / 2)


def find_conserved_sums(
    values: Array, offsets: Sequence[int] | Array, known: Sequence[Array] = ()
) -> list[Array]:
    """Return the integer weights of independent sums that are constant in each run, best first.

    `values[row, state]` is sorted by time, with NaN where a state is not measured, and run i is the
    rows `offsets[i]:offsets[i + 1]`. Combinations of the weights in `known` are left out.
    """
    columns = np.flatnonzero(~np.isnan(values).all(axis=0))
    runs = [values[start:end, columns] for start, end in pairwise(offsets)]
    runs = [run for run in (x[np.isfinite(x).all(axis=1)] for x in runs) if len(run) > 2]
    if len(columns) < 2 or sum(map(len, runs)) < _MIN_ROWS:
        return []
    scale = max(np.abs(run).max() for run in runs) or 1.0
    runs = [(run - run[0]) / scale for run in runs]
    varies = ~_Scatter(runs).test_constancy(np.eye(len(columns)))
    if varies.sum() < 2:
        return []
    scatter, found = _Scatter([run[:, varies] for run in runs]), list(known)
    candidates, priors = _list_weights(int(varies.sum()))
    indices = np.flatnonzero(scatter.test_constancy(candidates))
    for unit in np.eye(candidates.shape[1]):  # no term may be lost in the noise of the others
        weights = candidates[indices]
        is_idle = scatter.test_constancy(weights * (1 - unit))
        indices = indices[~(is_idle & (weights @ unit != 0))]
    odds = priors[indices] * scatter.compute_bayes_factors(candidates[indices])
    indices = indices[np.argsort(-odds, kind="stable")[: (odds > 1).sum()]]
    sums = np.zeros((len(indices), values.shape[1]))
    sums[:, columns[varies]] = candidates[indices]
    while len(sums := _remove_combinations(sums, found)):
        found.append(sums[0])
    return [weights.astype(int) for weights in found[len(known) :]]


def _remove_combinations(sums: Array, basis: list[Array]) -> Array:
    """Return the rows of `sums` that are no linear combinations of `basis`."""
    matrix = np.reshape(basis, (-1, sums.shape[1]))
    return sums[np.abs(sums - sums @ np.linalg.pinv(matrix) @ matrix).max(axis=1) > 1e-9]


def suggest_conservation(
    states: Sequence[str],
    values: Array,
    offsets: Sequence[int] | Array,
    constraints: SystemConstraints | None = None,
) -> str | None:
    """Return a note that offers the `conserved` lines which `constraints` lack, or None.

    See `find_conserved_sums` for `values` and `offsets`.
    """
    claims = [x for x in (constraints.stated if constraints else ()) if isinstance(x, Conserved)]
    known = []
    for claim in claims:
        box = dict.fromkeys(claim.quantity.get_names(), REALS)
        slopes = [collect_like_terms(differentiate_expr(claim.quantity, x), box) for x in states]
        if not any(slope.get_names() for slope in slopes):
            known.append(np.array([float(evaluate(slope, {})) for slope in slopes]))
    sums = [_format_sum(weights, states) for weights in find_conserved_sums(values, offsets, known)]
    if not sums:
        return None
    lines = " and ".join(f"'conserved {text}'" for text in sums)
    return (
        f"The data keep {' and '.join(sums)} constant, within their noise. If that is a law, add "
        f"the line{'s' * (len(sums) > 1)} {lines} to the constraints."
    )


def _format_sum(weights: Array, states: Sequence[str]) -> str:
    terms = sorted(zip(weights.tolist(), states, strict=True), key=lambda term: term[0] < 0)
    text = "".join(
        f" {'-' if weight < 0 else '+'} {f'{abs(weight)}*' * (abs(weight) > 1)}{quote_name(state)}"
        for weight, state in terms
        if weight
    )
    return text.removeprefix(" + ")
