"""The best fit of a `RefitProblem`: a multistart search on a sample, extended to all rows."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
lazy from scipy.special import chdtri

from srlang.compiled import Array
from srlang.compiled.lanes import WIDTH
from srlang.data.resolution import find_rounding_steps
from srlang.dynamics.multistart import LocalMinimum, MultistartSearch
from srlang.dynamics.refit_problem import ALIASING_CHI2, RefitProblem, find_correlation_lag
from srlang.dynamics.shooting import TrajectoryObjective, split_runs
from srlang.dynamics.state_noise import StateNoise
from srlang.dynamics.trajectories import Trajectories
from srlang.dynamics.trajectory_fit import CONVERGED, RANKING, TrajectoryFit
from srlang.inference.evidence_rows import LIKELY_MISFIT
from srlang.models.scoring import DECISIVE_LOG_ODDS

_SAMPLE_ROWS, _SAMPLE_RUNS = 160, 4
_SAMPLE_LAGS, _ROWS_PER_LAG = 32, 4  # the sample's length and density, in correlation lags
_GROWTH = 4  # of the fitted stretch, in each stage
_MIN_ROUNDS, _MAX_ROUNDS, _CANDIDATE_COUNT = 2, 20, 3
_GIVEN_BONUS, _TIE = 5.0, 0.01  # in log likelihood
_EFFORT = RANKING._replace(max_iterations=40, max_steps=20_000)
_CHAOTIC_GROWTH = 30.0  # of a relative change in the initial state
_MAX_SCALE_RATIO = 100  # of two states that one noise level may serve
_MAX_ROUND_CHANCE, _SIGNIFICANCE = 1e-4, 1e-3


class GlobalFit(NamedTuple):
    fit: TrajectoryFit
    alternative: Array | None  # other parameters that fit equally well


@np.errstate(all="ignore")
def fit_globally(problem: RefitProblem, seed: int) -> GlobalFit | None:
    """Return the best fit that is found, or None if no start can be integrated."""
    generator, data = np.random.default_rng(seed), problem.data
    if not data.view_names:
        found = _fit_view(problem, generator, None)
    else:
        fits: list[TrajectoryFit] = []
        view_of_row = data.view_of_run.repeat(np.diff(data.offsets))
        edges = np.searchsorted(view_of_row, np.arange(len(data.view_names) + 1))
        for rows in map(np.arange, edges[:-1], edges[1:]):
            suggestions = np.array([each.values for each in fits[-8:]]) if fits else None
            found = _fit_view(problem.select_rows(rows, keeps_views=False), generator, suggestions)
            if found is None:
                return None
            fits.append(found.fit)
        parameters = np.array([each.values for each in fits])
        parameters = np.where(problem.prior.shared, np.median(parameters, axis=0), parameters)
        joint = problem.fit(parameters, np.vstack([each.predictions for each in fits]), _EFFORT)
        found = GlobalFit(joint, None) if joint else None
    return found and found._replace(fit=converge_fit(problem, found.fit) or found.fit)


def converge_fit(problem: RefitProblem, fit: TrajectoryFit) -> TrajectoryFit | None:
    """Return the minimum of `problem` near `fit`, which is on the same rows."""
    fitter = problem.make_fitter(fit.parameters, fit.predictions, CONVERGED)
    fitter.noise = fit.noise
    return fitter.refine(fit.segments)


def _fit_view(
    problem: RefitProblem, generator: np.random.Generator, suggestions: Array | None
) -> GlobalFit | None:
    rows, length = _select_sample(problem)
    sample = problem.select_rows(rows)
    search = MultistartSearch(sample, generator, suggestions)
    search.run(_MIN_ROUNDS if suggestions is None else 1, _MAX_ROUNDS)
    candidates = search.select_candidates(_CANDIDATE_COUNT if suggestions is None else 1)
    if not np.isnan(problem.given).any():  # it may need more steps than a random start gets
        states = np.nan_to_num(sample.observed_states)
        candidates.append(LocalMinimum(math.inf, problem.given, states, True))
    scored = []
    for order, candidate in enumerate(candidates):
        if fit := sample.fit(candidate.parameters, candidate.states, _EFFORT):
            score = fit.log_likelihood + _GIVEN_BONUS * candidate.is_given - _TIE * order
            if not candidate.is_given and sample.is_aliased(fit.values, fit.predictions):
                score -= ALIASING_CHI2 / 2
            scored.append((problem.count_violations(fit.values), -score, order, fit))
    for *_, fit in sorted(scored):
        if extended := _extend_fit(problem, fit, length):
            others = (each.parameters for each in search.list_ties(search.minima))
            is_best = np.allclose(fit.values, candidates[0].parameters, rtol=0.05)
            distinct = (
                values
                for values in others
                if is_best
                and not problem.count_violations(values)
                and not np.allclose(values, fit.values, rtol=0.3, atol=0)
            )
            return GlobalFit(extended, next(distinct, None))
    return None


def _select_sample(problem: RefitProblem) -> tuple[Array, int]:
    """Return the rows of the sample, and the length of the stretch that it has of each run."""
    data, lag = problem.data, problem.correlation_rows
    runs = np.unique(np.linspace(0, data.run_count - 1, _SAMPLE_RUNS).round().astype(int))
    longest = max(data.run_slices, key=lambda rows: rows.stop - rows.start)
    fastest = min(lag, find_correlation_lag(data.input_values[longest])) if data.inputs else lag
    count = max(_SAMPLE_ROWS // len(runs), _SAMPLE_ROWS // 3)
    length = max(min(_SAMPLE_LAGS * lag, count * max(fastest // _ROWS_PER_LAG, 1)), 50)
    if longest.stop - longest.start < 2 * length:
        length = longest.stop - longest.start
    selected = []
    for rows in (data.run_slices[run] for run in runs):
        stretch = np.arange(rows.start, min(rows.start + length, rows.stop))
        selected += [stretch[:: len(stretch) // count or 1], stretch[-1:]]
        for is_measured in data.is_measured[stretch].T:  # a state may be measured rarely
            selected.append(stretch[is_measured][:: is_measured.sum() // count or 1])
    return np.unique(np.concatenate(selected)), length


def _extend_fit(problem: RefitProblem, fit: TrajectoryFit, length: int) -> TrajectoryFit | None:
    """Fit ever longer stretches of all runs, each from the solution that the last one predicts."""
    data, current = problem.data, fit
    positions = np.arange(len(data.times)) - data.offsets[:-1].repeat(np.diff(data.offsets))
    while len(current.predictions) < len(data.times):
        stage = problem.select_rows(np.flatnonzero(positions < length))
        length *= _GROWTH
        if len(stage.data.times) > len(current.predictions):
            states = _predict_states(stage, current)
            found = stage.fit(current.values, states, _EFFORT)
            if _has_diverged_chaotically(current, found):
                rows = np.diff(current.trajectories.offsets).max() / WIDTH
                if current.segments.is_linked.any():
                    rows = (current.segments.end_rows - current.segments.first_rows).max()
                chains = split_runs(stage.data, max(rows, 2), links_per_chain=WIDTH - 1)
                found = stage.make_fitter(current.values, states, _EFFORT).fit(chains)
            if found is None:
                return None
            current = found
    return current


def _has_diverged_chaotically(short: TrajectoryFit, long: TrajectoryFit | None) -> bool:
    """Return whether the `long` fit is far worse, and `short` amplifies its initial state."""
    sizes = np.abs(short.predictions).mean(axis=0)
    growth = np.abs(short.sensitivities[len(short.values) :]) * sizes[:, None, None] / sizes
    levels = [
        np.log(x.sigma[x.trajectories.is_measured]).mean() if x else np.inf for x in (short, long)
    ]
    return bool(np.nanmax(growth) > _CHAOTIC_GROWTH and levels[1] > levels[0] + math.log(2))


def _predict_states(problem: RefitProblem, fit: TrajectoryFit) -> Array:
    """Return the observed states of `problem`, and hidden ones as `fit` implies them."""
    data, observed = problem.data, problem.observed_states
    if not np.isnan(observed).any():
        return observed
    segments = split_runs(data, max(len(data.times) / 32, problem.correlation_rows, 2))
    objective = TrajectoryObjective(problem.program, data, segments)
    objective.integrator.max_steps = _EFFORT.max_steps + 10 * len(data.times)
    objective.integrator.floors = np.abs(fit.predictions).mean(axis=0) + 1e-300
    initial = np.tile(np.median(fit.initial_states, axis=0), (data.run_count, 1))
    initial[[*map(data.run_names.index, fit.trajectories.run_names)]] = fit.initial_states
    initial = np.where(np.isnan(problem.known_initial), initial, problem.known_initial)
    is_hidden = np.isnan(nodes := observed[segments.first_rows])
    values = objective.pack(fit.values, np.where(is_hidden, initial[segments.runs], nodes))
    states = objective.solve(objective.propagate_nodes(values, is_hidden))[-1]
    return np.where(np.isnan(observed), np.nan_to_num(states), observed)


def find_round_initial_states(data: Trajectories) -> Array:
    """Return [run, state] with first values too round to be measurements, and NaN elsewhere."""
    known = np.full((data.run_count, len(data.states)), np.nan)
    for run, rows in enumerate(data.run_slices):
        first, later = data.values[rows.start], data.values[rows][1:]
        chances = np.ones(len(first))
        for state in np.flatnonzero(~np.isnan(first) & (data.times[rows][1] > data.times[rows][0])):
            others = later[~np.isnan(later[:, state]), state]
            if others.size:
                size = 10 ** math.floor(math.log10(np.abs(others).max() or 1))
                unit = find_rounding_steps(first[[state]])[0] if first[state] else size
                step = np.median(find_rounding_steps(others[:100]))
                chances[state] = min(step / unit, 1) if unit else 1
        if chances.prod() <= _MAX_ROUND_CHANCE * (1 + 1e-9):
            known[run] = np.where(chances < 1, first, np.nan)
    return known


def fix_round_initial_states(
    problem: RefitProblem, fit: TrajectoryFit
) -> tuple[RefitProblem, TrajectoryFit]:
    """Take round first values as exact, unless a likelihood-ratio test rejects that."""
    data, is_free = problem.data, np.isnan(problem.known_initial)
    known = np.where(is_free, find_round_initial_states(data), problem.known_initial)
    if count := int(is_free.sum() - np.isnan(known).sum()):
        restricted = replace(problem, known_initial=known)
        if fixed := converge_fit(restricted, fit):
            residuals = ((data.values - fixed.predictions) / fit.sigma)[data.is_measured]
            if residuals @ residuals - fit.residuals @ fit.residuals < chdtri(count, _SIGNIFICANCE):
                return restricted, fixed
    return problem, fit


def prefer_least_squares(
    problem: RefitProblem, fit: TrajectoryFit
) -> tuple[RefitProblem, TrajectoryFit]:
    """Return the unweighted fit unless the data are decisive for the estimated noise of `fit`.

    As in `refit`, equations that do not fit say nothing of the noise. States of unlike sizes keep
    their weights even so, since least squares would ignore the small ones.
    """
    data, (floors, shares) = problem.data, fit.noise
    scales = data.scales[is_measured := data.is_measured.any(axis=0)]
    extra_count = len(np.unique(floors[is_measured])) - 1 + np.count_nonzero(shares)
    if problem.noise_kind != "auto" or data.sigma is not None or not extra_count:
        return problem, fit
    if scales.max() > _MAX_SCALE_RATIO * scales.min():
        return problem, fit
    unweighted = replace(problem, noise_kind="mse")
    level = np.sqrt(np.nanmean((data.values - fit.predictions) ** 2)) + floors.min()
    noise = StateNoise(np.full(len(floors), level), 0 * shares)
    if not (plain := converge_fit(unweighted, replace(fit, noise=noise))):
        return problem, fit
    is_noisy = (np.abs(data.values - fit.predictions) > 0)[data.is_measured]
    gains = (
        np.log(plain.sigma / fit.sigma)[data.is_measured]
        + (plain.residuals**2 - fit.residuals**2) / 2
    )
    log_odds = gains[is_noisy].sum() - extra_count * math.log(len(gains)) / 2
    misfit = fit.autocorrelations.sum() / math.sqrt(len(scales))
    is_decisive = log_odds > DECISIVE_LOG_ODDS and misfit < LIKELY_MISFIT
    return (problem, fit) if is_decisive else (unweighted, plain)
