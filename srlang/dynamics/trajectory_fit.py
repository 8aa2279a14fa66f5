"""`fit_system`: a system's parameters and initial states, from starting values to a minimum."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from srlang.compiled import Array
from srlang.compiled.lanes import WIDTH
from srlang.dynamics.shooting import Segments, TrajectoryObjective, split_runs
from srlang.dynamics.state_noise import (
    NoiseKind,
    StateNoise,
    estimate_state_noise,
    guess_state_noise,
)
from srlang.dynamics.system_program import SystemProgram
from srlang.dynamics.trajectories import Trajectories
from srlang.expr.expression import Expr
from srlang.inference.evidence_rows import rank_uniformly
from srlang.objectives.levenberg_marquardt import StepControl, minimise
from srlang.objectives.objective import Objective, ParameterPrior

_MIN_SEGMENT_ROWS = 4
_MAX_START_ERROR = 0.3  # of a state's standard deviation; beyond it, segments are too long
# A link's weight, relative to that of the mean of its segment's measurements.
_WEAK_LINKS, _STRONG_LINKS = 2.0, 100.0
_MAX_LOSS_GROWTH = 4.0  # beyond it, a change of segments has lost the minimum
_MIN_TOLERANCE, _MAX_TOLERANCE = 1e-11, 1e-5
_NEGLIGIBLE_CHI2, _NEGLIGIBLE_REWEIGHTING = 1e-3, 0.02


class FitEffort(NamedTuple):
    max_iterations: int = 15  # of the optimiser, in each stage
    tolerance: float = 1e-4  # the relative decrease of the loss that counts as converged
    max_steps: int = 3000  # of the integrator, for a whole run
    accuracy: float = 1e-3  # the integrator's tolerance, relative to the noise
    is_continuous: bool = True  # if not, the fit ends with weak links, which is faster
    noise_updates: int = 1  # how often the last stage may be repeated with new weights


SCREENING = FitEffort(8, 1e-2, 1500, 1e-2, is_continuous=False, noise_updates=0)
RANKING = FitEffort()
CONVERGED = FitEffort(200, 1e-10, 200_000, 1e-6, noise_updates=5)


@dataclass(frozen=True, eq=False)
class TrajectoryFit:
    """A fitted system. Its *unknowns* are the parameters, then each run's initial state."""

    trajectories: Trajectories
    parameters: Array  # [view, parameter]; without views, there is one row
    predictions: Array  # [row, state], hidden states included
    sensitivities: Array  # [parameters and the run's initial state, row, state]
    noise: StateNoise
    sigma: Array  # [row, state]: the error bars if they were given, else from `noise`
    link_loss: float  # the sum of squared links: 0 if each run is one solution
    fitted_count: int  # parameters and nodes, less links
    information: Array  # each block's [J r] over the parameters and all its nodes
    segments: Segments
    link_strength: float
    prior: ParameterPrior  # over the same columns, with bounds for each block
    ties: Array | None = None  # [view, equation, parameter]: gradients of equality constraints

    @property
    def values(self) -> Array:
        """The parameters of the first view, or the only ones."""
        return self.parameters[0]

    @property
    def initial_states(self) -> Array:
        """An array [run, state]."""
        return self.predictions[self.trajectories.offsets[:-1]]

    @cached_property
    def residuals(self) -> Array:
        """The standardised residual of each measurement, by row and then by state."""
        data = self.trajectories
        return ((data.values - self.predictions) / self.sigma)[data.is_measured]

    @cached_property
    def log_likelihood(self) -> float:
        log_sigma = np.log(self.sigma[self.trajectories.is_measured] * math.sqrt(math.tau))
        return float(-(self.residuals @ self.residuals + self.link_loss) / 2 - log_sigma.sum())

    @cached_property
    def autocorrelations(self) -> Array:
        """The rank correlation of each state's consecutive residuals, in standard errors."""
        data, scores = self.trajectories, np.zeros(len(self.trajectories.states))
        table = (data.values - self.predictions) / self.sigma
        is_used = np.abs(table) > 0
        table[is_used] = rank_uniformly(table[is_used]) - 0.5
        for state in np.flatnonzero(is_used.sum(axis=0) > 2):
            ranks = table[is_used[:, state], state]
            bias = self.fitted_count / is_used.sum()  # by which fitting lowers the correlation
            correlation = ranks[1:] @ ranks[:-1] / (ranks @ ranks or 1) + bias
            scores[state] = correlation * math.sqrt(len(ranks))
        return scores

    @cached_property
    def jacobian(self) -> Array:
        """The derivatives [measurement, unknown] of the standardised predictions, without views."""
        data, count = self.trajectories, self.parameters.shape[1]
        rows, states = np.nonzero(data.is_measured)
        own = (self.sensitivities[:, rows, states] / self.sigma[rows, states]).T
        if data.run_count == 1:
            return own
        by_run = np.zeros((len(rows), data.run_count, len(data.states)))
        runs = np.searchsorted(data.offsets, rows, "right") - 1
        by_run[np.arange(len(rows)), runs] = own[:, count:]
        return np.hstack([own[:, :count], by_run.reshape(len(rows), -1)])


class ShootingFitter:
    """The current estimate of a system, which each stage of a fit improves."""

    def __init__(
        self,
        field: SystemProgram,
        trajectories: Trajectories,
        start: Array,
        states: Array,
        effort: FitEffort = RANKING,
        *,
        noise: StateNoise | None = None,
        prior: ParameterPrior | None = None,
        initial_bounds: Array | None = None,
        noise_kind: NoiseKind = "auto",
        estimates_noise: bool = True,
    ) -> None:
        """See `fit_system`. `initial_bounds` is an array [low and high, run, state]."""
        self.field, self.trajectories, self.effort = field, trajectories, effort
        count, views = field.parameter_count, max(len(trajectories.view_names), 1)
        unbounded = np.tile([[-math.inf], [math.inf]], count)
        self.prior = prior or ParameterPrior(unbounded, np.zeros(count, bool))
        self.parameters = np.broadcast_to(start, (views, count)).clip(*self.prior.bounds)
        self.states, self.noise = states, noise or guess_state_noise(trajectories)
        self.initial_bounds, self.noise_kind = initial_bounds, noise_kind
        self.is_observed = not np.isnan(trajectories.interpolated_values).any()  # every state
        self.estimates_noise = estimates_noise and trajectories.sigma is None
        self.loss = math.inf

    @property
    def sigma(self) -> Array:
        given = self.trajectories.sigma
        return self.noise.compute_sigma(self.states) if given is None else given

    def set_segments(self, segments: Segments, link_strength: float = 0.0) -> float:
        """Start a stage from the current estimate, and return its loss."""
        data, count = self.trajectories, self.field.parameter_count
        self.objective = objective = TrajectoryObjective(self.field, data, segments)
        self.link_strength = link_strength
        longest = (segments.end_rows - segments.first_rows).max() / np.diff(data.offsets).max()
        objective.integrator.max_steps = int(self.effort.max_steps * min(3 * longest, 1))
        objective.integrator.stops_on_failure = not data.view_names
        own = self.prior.bounds[:, None]
        bounds = np.array([objective.pack(own[0], -math.inf), objective.pack(own[1], math.inf)])
        if self.initial_bounds is not None:
            is_first = np.isin(segments.first_rows, data.offsets)[:, None]
            for side, limit in enumerate([-math.inf, math.inf]):
                nodes = np.where(is_first, self.initial_bounds[side, segments.runs], limit)
                bounds[side] = objective.pack(own[side], nodes)
        shared = np.zeros(objective.shape[1], bool)
        shared[:count] = (self.prior.shared | (not data.view_names)) & (objective.shape[0] > 1)
        self._stage_prior = ParameterPrior(bounds, shared)
        self.values = objective.pack(self.parameters, self.states[segments.first_rows])
        self.values = self.values.clip(*bounds)
        free = (bounds[0] < bounds[1]).sum() - shared.sum() * (objective.shape[0] - 1)
        self._fitted_count = int(free - segments.is_linked.sum() * len(data.states))
        return self.apply_weights()

    def apply_weights(self) -> float:
        """Weight the objective by the current noise, and return its loss."""
        data, objective = self.trajectories, self.objective
        segments, integrator = objective.segments, objective.integrator
        self._weights = weights = np.where(data.is_measured, 1 / self.sigma, 0.0)
        precisions = np.add.reduceat(weights**2, segments.first_rows)
        sizes = np.sqrt(np.mean(self.states**2, axis=0))
        sizes = np.where(sizes > 0, sizes, data.scales)
        # A hidden state is linked as tightly, relative to its size, as the measured ones.
        relative = np.sqrt(precisions) * sizes
        relative = np.where(relative > 0, relative, relative.max(axis=1).mean())
        objective.set_weights(weights, self.link_strength * relative / sizes)
        largest = np.maximum(weights.max(axis=0), 1e-300)
        relative_noise = 1 / (weights * np.abs(self.states)).max(initial=1.0)
        tolerance = min(max(self.effort.accuracy * relative_noise, _MIN_TOLERANCE), _MAX_TOLERANCE)
        if not 0.3 < tolerance / integrator.tolerance < 3:
            integrator.tolerance = tolerance
        integrator.floors = np.minimum(0.3 * sizes, 1 / largest / relative_noise)
        self.loss = float(objective.evaluate(self.values).losses.sum())
        return self.loss if self.loss < math.inf else math.inf

    def descend(self, penalised: Objective | None = None) -> bool:
        """Minimise the stage's objective, or `penalised`. Return whether the loss is finite."""
        objective, effort = penalised or self.objective, self.effort
        if not self.loss < math.inf:
            return False
        tolerance = max(effort.tolerance, _NEGLIGIBLE_CHI2 / self.states.size)
        control = StepControl(
            effort.max_iterations,
            tolerance,
            converged_damping=1e-2,
            initial_damping=1e-9,
            max_rejections=8,
        )
        self.values = minimise(objective, self.values, control, self._stage_prior).values
        self.update_estimate()
        return True

    def update_estimate(self) -> None:
        """Take the parameters, the states and the noise from the stage's current values."""
        data, objective = self.trajectories, self.objective
        self.loss = float(objective.evaluate(self.values).losses.sum())
        self.parameters = self.values[: len(self.parameters), : self.field.parameter_count]
        self.states = objective.solve(self.values)[-1]
        residuals = data.values - self.states
        self.link_loss = max(self.loss - float(np.nansum((residuals * self._weights) ** 2)), 0.0)
        if self.estimates_noise:
            self.noise = estimate_state_noise(
                data, self.states, residuals, self._fitted_count, self.noise_kind
            )

    def converge(self) -> None:
        """Repeat the last stage until the relative weights of the measurements are stable."""
        is_measured = self.trajectories.is_measured
        for _ in range(self.effort.noise_updates):
            changes = np.log((self._weights * self.sigma)[is_measured])
            if (
                changes.std() < max(10 * self.effort.tolerance**0.5, _NEGLIGIBLE_REWEIGHTING)
                and abs(changes.mean()) < 2
            ):
                break
            if self.apply_weights() == math.inf or not self.descend():
                break

    def get_fit(self) -> TrajectoryFit:
        objective, values = self.objective, self.values
        sensitivities = objective.chain_sensitivities(values)[:-1]
        # The links were weighted by the previous estimate of the noise.
        rescaling = np.mean((self._weights * self.sigma)[self.trajectories.is_measured] ** 2)
        return TrajectoryFit(
            self.trajectories,
            self.parameters,
            self.states,
            sensitivities,
            self.noise,
            self.sigma,
            self.link_loss / rescaling if objective.segments.is_linked.any() else 0.0,
            self._fitted_count,
            objective.evaluate(values).linearise() / math.sqrt(rescaling),
            objective.segments,
            self.link_strength,
            self._stage_prior,
        )

    def _tracks_data(self) -> bool:
        """Return whether the current stage's solution stays near the guess of the states."""
        errors = self.objective.solve(self.values)[-1] - self.states
        return bool(np.mean(errors**2 / self.states.var(axis=0).clip(1e-300)) < _MAX_START_ERROR**2)

    def _approach_data(self, segment_rows: float) -> None:
        """Fit shorter segments without links, whose basin of convergence is wider."""
        effort, self.effort = self.effort, SCREENING
        while segment_rows > 2 * _MIN_SEGMENT_ROWS:
            segment_rows = max(segment_rows / 4, _MIN_SEGMENT_ROWS)
            self.set_segments(split_runs(self.trajectories, segment_rows, 0))
            if self._tracks_data():
                break
        self.descend()
        self.effort = effort

    @np.errstate(all="ignore")
    def refine(self, segments: Segments) -> TrajectoryFit | None:
        """Fit with the `segments` of a finished fit, unless the estimate is far from a minimum."""
        loss = self.set_segments(segments, _STRONG_LINKS)
        if loss > _MAX_LOSS_GROWTH * self.states.size:
            return self.fit(segments if segments.is_linked.any() else None)
        self.descend()
        self.converge()
        return self.get_fit()

    @np.errstate(all="ignore")
    def fit(self, segments: Segments | None = None) -> TrajectoryFit | None:
        """Fit with weak links, then as one solution for each run, or failing that strong links."""
        data = self.trajectories
        rows = max(len(data.times) / WIDTH, np.diff(data.offsets).max() / WIDTH, _MIN_SEGMENT_ROWS)
        if segments is None:
            segments = split_runs(data, rows)
        else:
            rows = float((segments.end_rows - segments.first_rows).max())
        count = data.is_measured.sum()
        self.set_segments(segments, _WEAK_LINKS)
        can_split = self.is_observed and not data.view_names  # a view's nodes are one dense block
        if can_split and rows > 2 * _MIN_SEGMENT_ROWS and not self._tracks_data():
            self._approach_data(rows)
            self.set_segments(segments, _WEAK_LINKS)
        if not self.descend():
            return None
        if self.effort.is_continuous and segments.is_linked.any():
            whole_runs = split_runs(data)
            reference = max(self.apply_weights(), count)
            if self.set_segments(whole_runs) > _MAX_LOSS_GROWTH * reference:
                self.set_segments(segments, _STRONG_LINKS)
                if not self.descend():
                    return None
                reference = max(self.apply_weights(), count)
                if self.set_segments(whole_runs) > _MAX_LOSS_GROWTH * reference:
                    self.set_segments(segments, _STRONG_LINKS)
            if not self.descend():
                return None
        self.converge()
        return self.get_fit()


def fit_system(
    formulas: Sequence[Expr],
    trajectories: Trajectories,
    parameter_names: Sequence[str],
    start: Array,
    effort: FitEffort = RANKING,
    *,
    states: Array | None = None,
    noise: StateNoise | None = None,
    prior: ParameterPrior | None = None,
    estimates_noise: bool = True,
) -> TrajectoryFit | None:
    """Fit one right-hand side for each state. Return None if `start` cannot be integrated.

    The SHARED leaves of `formulas` are the `parameter_names`, and `start` their values.
    `states[row, state]` is a guess of the solution, such as smoothed measurements or an earlier
    fit's predictions; hidden states need one. `noise` gives the first weights. `prior` bounds the
    parameters, and marks those that views share.
    """
    field = SystemProgram(formulas, trajectories.states, trajectories.inputs, parameter_names)
    states = np.nan_to_num(trajectories.interpolated_values) if states is None else states
    return ShootingFitter(
        field,
        trajectories,
        np.asarray(start, float),
        states,
        effort,
        noise=noise,
        prior=prior,
        estimates_noise=estimates_noise,
    ).fit()
