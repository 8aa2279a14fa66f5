"""What `refit_ode` fits, and the guesses of the states that its stages start from."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from srlang.compiled import Array
from srlang.dynamics.jump_smoothing import FIT_WIDTH, smooth_jumps
from srlang.dynamics.state_noise import NoiseKind
from srlang.dynamics.system_program import SystemProgram
from srlang.dynamics.trajectories import Trajectories
from srlang.dynamics.trajectory_fit import FitEffort, ShootingFitter, TrajectoryFit
from srlang.expr.expression import Expr, Op
from srlang.expr.operators import evaluate
from srlang.objectives.objective import ParameterPrior

ALIASING_CHI2 = 30.0  # the gain that a solution which oscillates between the measurements needs
_MAX_PATH_RATIO = 2.0  # of the distance that the rates imply, to that between the measurements


@dataclass(frozen=True, eq=False)
class RefitProblem:
    data: Trajectories  # its states are the phase variables
    rates: list[Expr]  # of each of them
    parameter_names: list[str]
    given: Array  # the user's starting values, and NaN for the others
    prior: ParameterPrior
    conditions: tuple[Expr, ...]  # formulas in the parameters that must be positive
    known_initial: Array  # [run, state], NaN where it is fitted
    noise_kind: NoiseKind

    @cached_property
    def program(self) -> SystemProgram:
        data, names = self.data, self.parameter_names
        rates = smooth_jumps(
            self.rates, data, self.observed_states, dict.fromkeys(names, 1.0), FIT_WIDTH
        )
        return SystemProgram(rates, data.states, data.inputs, names)

    def select_rows(self, rows: Array, keeps_views: bool = True) -> RefitProblem:
        """Return the problem on the ascending `rows`, which include the first of each kept run."""
        runs = np.flatnonzero(np.diff(np.searchsorted(rows, self.data.offsets)))
        data = self.data.select_rows(rows)
        if not keeps_views:
            data = replace(data, view_names=(), view_of_run=0 * data.view_of_run)
        return replace(self, data=data, known_initial=self.known_initial[runs])

    def count_violations(self, parameters: Array) -> int:
        values = dict(zip(self.parameter_names, parameters, strict=True))
        return sum(not evaluate(margin, {}, values) >= 0 for margin in self.conditions)

    def is_aliased(self, parameters: Array, states: Array) -> bool:
        """Return whether the solution `states[row, state]` oscillates between the measurements.

        On evenly spaced times, a faster oscillation can pass through the same points.
        """
        data, values = self.data, dict(zip(self.parameter_names, parameters, strict=True))
        columns = dict(
            zip(data.states + data.inputs, [*states.T, *data.input_values.T], strict=True)
        )
        gaps = np.diff(data.times)
        is_step = gaps > 0
        is_step[data.offsets[1:-1] - 1] = False
        for rate, column in zip(self.rates, states.T, strict=True):
            speeds = np.broadcast_to(np.abs(evaluate(rate, columns, values)), column.shape)
            distances = np.minimum(speeds[1:], speeds[:-1]) * gaps
            if (
                distances[is_step].sum()
                > _MAX_PATH_RATIO * np.abs(np.diff(column))[is_step].sum()
                > 0
            ):
                return True
        return False

    @cached_property
    def correlation_rows(self) -> int:
        """The number of rows over which the fastest state loses half of its autocorrelation."""
        rows = max(self.data.run_slices, key=lambda each: each.stop - each.start)
        return find_correlation_lag(self.data.interpolated_values[rows])

    @cached_property
    def observed_states(self) -> Array:
        """The measurements, with differences for a hidden derivative of one, and NaN elsewhere."""
        data, states = self.data, self.data.interpolated_values.copy()
        reach = max(self.correlation_rows // 4, 1)
        for position, rate in enumerate(self.rates):
            if rate.op == Op.VARIABLE and rate.name in data.hidden_states:
                for rows in data.run_slices:
                    times, indices = data.times[rows], np.arange(rows.stop - rows.start)
                    before = np.minimum(indices - reach, times.searchsorted(times) - 1).clip(0)
                    after = np.maximum(indices + reach, times.searchsorted(times, "right"))
                    after, values = after.clip(max=indices[-1]), states[rows, position]
                    slopes = (values[after] - values[before]) / (times[after] - times[before])
                    states[rows, data.states.index(rate.name)] = slopes
        return states

    def fit(self, parameters: Array, states: Array, effort: FitEffort) -> TrajectoryFit | None:
        """Return the local minimum near `parameters` and the solution `states[row, state]`."""
        return self.make_fitter(parameters, states, effort).fit()

    def make_fitter(self, parameters: Array, states: Array, effort: FitEffort) -> ShootingFitter:
        is_free = np.isnan(self.known_initial)
        fitter = ShootingFitter(
            self.program,
            self.data,
            parameters,
            states,
            effort._replace(max_steps=effort.max_steps + 10 * len(states)),
            prior=self.prior,
            initial_bounds=np.where(is_free, [[[-math.inf]], [[math.inf]]], self.known_initial),
            noise_kind=self.noise_kind,
        )
        fitter.is_observed = not np.isnan(self.observed_states).any()
        return fitter


def find_correlation_lag(values: Array) -> int:
    """Return the least power of 2 at which a column's autocorrelation, less noise, is below 1/2."""
    values = values[:, ~np.isnan(values).any(axis=0)]
    lag, noise = 1, np.mean(np.diff(values, axis=0) ** 2, axis=0) / 2
    variances = values.var(axis=0)
    has_signal = variances > 1.5 * noise
    while 2 * lag < len(values) and has_signal.any():
        semivariances = np.mean((values[lag:] - values[:-lag]) ** 2, axis=0) / 2
        if (semivariances > (variances + noise) / 2)[has_signal].any():
            break
        lag *= 2
    return lag
