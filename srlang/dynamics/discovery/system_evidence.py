"""A system's fit by integration, and its log posterior by Laplace's method."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.fft import dct

from srlang.compiled import Array
from srlang.dynamics.discovery.difference_noise import MIN_NOISE, compute_misfit_discount
from srlang.dynamics.discovery.equation import Equation, compute_widths
from srlang.dynamics.discovery.ode_problem import OdeProblem
from srlang.dynamics.trajectories import Trajectories
from srlang.dynamics.trajectory_fit import RANKING, FitEffort, TrajectoryFit, fit_system
from srlang.expr.expression import Expr, Op
from srlang.fitting.sampling import compute_spread
from srlang.inference import marginal_likelihood as laplace
from srlang.inference.prior_components import DISCREPANCY_PRIOR, compute_discrepancy_cost
from srlang.objectives.objective import ParameterPrior

type Forms = tuple[Expr, ...]  # one right-hand side for each state

_MAX_REWEIGHTINGS, _MAX_WEIGHT_ERROR, _MAX_SCALE_ERROR = 3, 1.6, 30.0
# The discrepancy's spectrum: its corner frequencies, and its peaks relative to the white noise.
_CORNERS, _PEAKS = np.array([2.0, 8.0, 32.0, 128.0]), 10.0 ** np.array([1, 2, 3, 4, 6, 8, 10])
_MIN_AUTOCORRELATION = 2.0  # in standard errors
_MIN_DISCREPANCY_ROWS = 24
_SINGULARITY_COST = 24.0  # nats for an equation: a solution that comes near a pole cannot go on


def list_parameters(forms: Sequence[Expr]) -> list[str]:
    return list(dict.fromkeys(name for form in forms for name in form.get_names(Op.SHARED)))


@dataclass(frozen=True, eq=False)
class SystemCandidate:
    """A system with `values[view, parameter]`, in the order of `list_parameters`."""

    forms: Forms
    values: Array
    log_posterior: float
    loss: float  # the mean over the states of the squared error, as a share of the variance
    roots: Array  # [view, parameter, any]: times its transpose, the covariance
    widths: Array  # of the parameters' priors
    scales: Array  # each state's residuals, relative to its estimated noise
    states: Array  # [row, phase variable]: the fitted solution

    @cached_property
    def names(self) -> list[str]:
        return list_parameters(self.forms)

    def get_equations(self, view: int = 0) -> list[Equation]:
        values = dict(zip(self.names, self.values[view].tolist(), strict=True))
        return [Equation(f, {n: values[n] for n in f.get_names(Op.SHARED)}) for f in self.forms]


class SystemScorer:
    """Fits systems to `trajectories`, whose noise has the shape `sigma[state]` for every system."""

    def __init__(
        self, problem: OdeProblem, trajectories: Trajectories, sigma: Mapping[str, Array]
    ) -> None:
        self._problem, names = problem, problem.variables.phase_variables
        self.data = data = trajectories
        self._sigma = np.column_stack([sigma.get(n, np.ones(len(data.times))) for n in names])
        self._counts = data.is_measured.sum(axis=0)
        self._measured = np.flatnonzero(self._counts)
        self.min_scales = np.ones(len(names))  # below these, residuals are round-off
        columns = [data.values[data.is_measured[:, n], n] for n in self._measured]
        self._spreads = np.array([*map(compute_spread, columns)])
        smallest = np.nanmin(self._sigma[:, self._measured], axis=0)
        self.min_scales[self._measured] = np.minimum(MIN_NOISE * self._spreads / smallest, 1.0)
        self.view_count = max(len(data.view_names), 1)

    def build_prior(self, names: Sequence[str], fixed: Array | None = None) -> ParameterPrior:
        """Return the declared bounds and sharing, or with `fixed` values bounds that hold them."""
        vocabulary, free = self._problem.constraints.vocabulary, (-math.inf, math.inf)
        bounds = np.reshape([vocabulary.bounds.get(name, free) for name in names], (-1, 2)).T
        if fixed is not None and len(fixed) == 1:
            bounds = fixed.repeat(2, axis=0)
        return ParameterPrior(bounds, np.array([n in vocabulary.shared for n in names], bool))

    @np.errstate(all="ignore")
    def score(
        self,
        forms: Forms,
        start: Array,
        states: Array,
        scales: Array,
        effort: FitEffort = RANKING,
    ) -> SystemCandidate | None:
        """Fit `forms` from `start`, with guesses of the solution and of the residuals' `scales`."""
        variables, names = self._problem.variables, list_parameters(forms)
        rates = variables.to_first_order(dict(zip(variables.states, forms, strict=True)))
        formulas, prior = [rates[name] for name in self.data.states], self.build_prior(names)
        for _ in range(_MAX_REWEIGHTINGS):
            data, weighted_by = replace(self.data, sigma=self._sigma * scales), scales
            try:
                fit = fit_system(formulas, data, names, start, effort, states=states, prior=prior)
            except np.linalg.LinAlgError:
                return None
            if fit is None or not np.isfinite(fit.predictions).all():
                return None
            start, states = fit.parameters, fit.predictions
            scales = self._estimate_scales(fit, weighted_by)
            errors = np.log(scales / weighted_by)[self._measured]
            is_balanced = np.ptp(errors) < math.log(_MAX_WEIGHT_ERROR)
            if is_balanced and errors.min() > -math.log(_MAX_SCALE_ERROR):
                break
        assert fit is not None
        try:
            return self._integrate(forms, fit, weighted_by, scales)
        except np.linalg.LinAlgError:
            return None

    def _estimate_scales(self, fit: TrajectoryFit, weighted_by: Array) -> Array:
        """Return each state's residual scale. A few rows say little, so the states are pooled."""
        squares = np.nansum(((self.data.values - fit.predictions) / self._sigma) ** 2, axis=0)
        squares += fit.link_loss * weighted_by**2 * self._counts / self._counts.sum()
        freedoms = self._counts * max(1 - fit.fitted_count / self._counts.sum(), 0.1)
        variances = np.maximum(squares / np.maximum(freedoms, 1e-9), self.min_scales**2)
        pooled, shares = np.mean(np.log(variances[self._measured])), 2 / (2 + freedoms) ** 1.5
        return np.exp((shares * pooled + (1 - shares) * np.log(variances)) / 2).clip(
            self.min_scales
        )

    def _integrate(
        self, forms: Forms, fit: TrajectoryFit, weighted_by: Array, scales: Array
    ) -> SystemCandidate | None:
        problem, names, cost, inflations = self._problem, list_parameters(forms), 0.0, []
        errors = (self.data.values - fit.predictions) / self._sigma / scales
        squares = np.nanmean((self.data.values - fit.predictions)[:, self._measured] ** 2, axis=0)
        shares = squares / self._spreads**2
        for state, share in zip(self._measured, shares.tolist(), strict=True):
            residuals = errors[self.data.is_measured[:, state], state]
            count, is_round_off = len(residuals), scales[state] <= self.min_scales[state]
            gain, inflation = (0.0, 1.0) if is_round_off else _score_discrepancy(residuals, share)
            gain = max(gain, compute_misfit_discount(math.log(scales[state]), count))
            cost += count * math.log(scales[state]) + residuals @ residuals / 2 - gain
            inflations.append(inflation * (scales[state] / weighted_by[state]) ** 2)
        cost += fit.link_loss / 2 / np.mean((scales / weighted_by)[self._measured] ** 2)
        widths = np.zeros(len(names))
        values = dict(zip(names, np.median(fit.parameters, axis=0).tolist(), strict=True))
        sample = problem.sample
        if problem.constraints.hidden_states:
            rows = np.linspace(0, len(errors) - 1, len(next(iter(sample.values())))).astype(int)
            sample = sample | dict(zip(self.data.states, fit.predictions[rows].T, strict=True))
        for form, slope_size in zip(forms, problem.slope_sizes, strict=True):
            if indices := [*map(names.index, form.get_names(Op.SHARED))]:
                own = compute_widths(Equation(form, values), sample, slope_size)
                widths[indices] = np.where(widths[indices] > 0, np.fmin(widths[indices], own), own)
        design, columns = self._profile_nodes(fit, self.build_prior(names).shared)
        all_widths = np.zeros(design.shape[1])
        all_widths[columns] = widths
        design = design * all_widths / math.exp(np.mean(np.log(inflations)) / 2)
        if not np.isfinite(design).all():
            return None
        spectrum, _ = laplace.decompose(design, 0.0)
        root = all_widths[:, None] * laplace.compute_covariance_root(spectrum, *np.ones((2, 1)))
        cost += np.log1p(spectrum.sizes**2).sum() / 2 + problem.prior.compute_system_cost(forms)
        if not cost < math.inf:
            return None
        cost += _SINGULARITY_COST * sum(problem.has_pole(Equation(form, values)) for form in forms)
        scores = -float(cost), float(shares.mean())
        return SystemCandidate(
            forms, fit.parameters, *scores, root[columns], widths, scales, fit.predictions
        )

    def _profile_nodes(self, fit: TrajectoryFit, shared: Array) -> tuple[Array, Array]:
        """Return the Jacobian without the initial states, and its columns [view, parameter]."""
        count, information = fit.parameters.shape[1], fit.information
        node_count = information.shape[2] - 1 - count
        ridge = np.linalg.norm(information, axis=1, keepdims=True) * 1e-13 + 1e-150
        information = np.hstack([information, ridge * np.eye(information.shape[2])])
        order = [*range(count, count + node_count), *range(count)]
        blocks = np.linalg.qr(information[..., order], "r")[:, node_count:, node_count:]
        numbers = np.arange(self.view_count * count).reshape(self.view_count, count)
        numbers[:, shared] = np.flatnonzero(shared)
        distinct, columns = np.unique(numbers, return_inverse=True)
        design = np.zeros((len(blocks), count, len(distinct)))
        for index, block in enumerate(blocks):
            design[index][:, columns[index if self.data.view_names else 0]] = block
        return design.reshape(len(blocks) * count, len(distinct)), columns


def _score_discrepancy(residuals: Array, variance_share: float) -> tuple[float, float]:
    """Return what a smooth discrepancy adds to the log likelihood of residuals of variance 1.

    Also return the factor by which it inflates the parameters' variances. The likelihood is
    Whittle's, on the cosine transform. The residuals have `variance_share` of the state's variance.
    """
    count, squares = len(residuals), residuals @ residuals
    is_white = residuals[1:] @ residuals[:-1] * math.sqrt(count) <= _MIN_AUTOCORRELATION * squares
    if count < _MIN_DISCREPANCY_ROWS or is_white:
        return 0.0, 1.0
    powers = dct(residuals, norm="ortho") ** 2 / (squares / count)
    shapes = 1 / (1 + (np.arange(count) / _CORNERS[count / 2 > _CORNERS, None]) ** 2)
    spectra = (1 + _PEAKS[:, None, None] * shapes).reshape(-1, count)
    levels = np.mean(powers / spectra, axis=1)
    gains = -(count * np.log(levels) + np.log(spectra).sum(axis=1)) / 2
    gains += math.log(DISCREPANCY_PRIOR / len(gains))
    gains -= compute_discrepancy_cost(variance_share * (1 - levels.clip(max=1)), count)
    best, gain = gains.argmax(), float(np.logaddexp.reduce(gains, initial=0.0))
    return gain, max(levels[best] * spectra[best, :4].mean(), 1.0) if gains[best] > 0 else 1.0
