"""The OdeProblem: trajectories, options and constraints, with what a search derives from them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from srlang.compiled import Array
from srlang.data import Data
from srlang.dynamics.discovery.difference_noise import (
    RowNoise,
    estimate_row_noise,
    refine_row_noise,
)
from srlang.dynamics.discovery.equation import Equation
from srlang.dynamics.discovery.smoothing import SplineBasis, SplineSmoother
from srlang.dynamics.discovery.thinning import select_search_rows
from srlang.dynamics.discovery.weak_form import WeakForm
from srlang.dynamics.trajectories import Trajectories, require_run_length
from srlang.errors import SrlangError
from srlang.expr.operators import BY_NAME
from srlang.inference.rate_law_prior import RateLawPrior
from srlang.language.equation_constraints import derive_equation_constraints
from srlang.language.rules import load_rule_functions
from srlang.language.system_claims import SystemConstraints, SystemVariables
from srlang.language.system_loader import load_system_constraints
from srlang.problem.complexity import NATS_PER_UNIT
from srlang.problem.options import Options
from srlang.problem.poles import PoleDetector
from srlang.problem.problem import Problem
from srlang.proving.rules.rule_check import load_checked_rules

DEFAULT_MAX_SIZE = 60  # of each equation
MIN_SEARCH_TIMES = 4
_SAMPLE_ROWS = 128


@dataclass(frozen=True, eq=False)
class OdeProblem:
    trajectories: Trajectories  # its states are the phase variables of `constraints`
    options: Options
    constraints: SystemConstraints

    @classmethod
    def build(cls, trajectories: Trajectories, options: Options, order: int) -> OdeProblem:
        """Load the rules and the constraints, whose forms may add hidden states."""
        require_run_length(trajectories, MIN_SEARCH_TIMES)
        measured = [name for name in trajectories.states if name not in trajectories.hidden_states]
        measured = [x for x in measured if order == 1 or x not in [f"{y}_dot" for y in measured]]
        names = measured, trajectories.inputs, trajectories.time_name, order
        functions = load_rule_functions(options.rules)
        constraints = load_system_constraints(options.constraints, *names, functions)
        variables, defined = constraints.variables, constraints.vocabulary.functions.values()
        for name in (name for name in variables.velocities.values() if name in variables.inputs):
            raise SrlangError(
                f"With order=2, '{name}' is a state's first derivative, so it cannot be an input. "
                "Rename that column, or leave it out of inputs=."
            )
        rules = load_checked_rules(options.rules, variables.names, defined)
        options = options.replace(rules=rules, constraints=constraints, view=None, sigma=None)
        return cls(trajectories.select_states(variables.phase_variables), options, constraints)

    def replace_sources(self, **sources: Any) -> OdeProblem:
        """Return a problem with the same rows and options, and other rules or constraints."""
        return self.build(self.trajectories, self.options.replace(**sources), self.variables.order)

    @property
    def variables(self) -> SystemVariables:
        return self.constraints.variables

    @property
    def measured_states(self) -> list[str]:
        return [x for x in self.variables.states if x not in self.constraints.hidden_states]

    @cached_property
    def search_rows(self) -> Trajectories:
        """The rows on which systems are compared while searching: all, unless there are many."""
        return select_search_rows(self.trajectories)

    @cached_property
    def basis(self) -> SplineBasis:
        return SplineBasis(self.search_rows.times, self.search_rows.offsets)

    @cached_property
    def noise(self) -> dict[str, RowNoise]:
        return estimate_noise_by_state(self.search_rows, self.basis)

    @cached_property
    def _full_basis(self) -> SplineBasis:
        return SplineBasis(self.trajectories.times, self.trajectories.offsets)

    @cached_property
    def full_noise(self) -> dict[str, RowNoise]:
        """As `noise`, for all rows."""
        return estimate_noise_by_state(self.trajectories, self._full_basis)

    @cached_property
    def weak_form(self) -> WeakForm:
        """The weak form of the measured states."""
        rows = self.search_rows
        measured = {name: rows.values[:, rows.states.index(name)] for name in self.measured_states}
        variables = {name: (name, 0) for name in measured}
        variables |= {v: (n, 1) for n, v in self.variables.velocities.items() if n in measured}
        return WeakForm(self.basis, measured, self.noise, self._evaluate_inputs, variables)

    def _evaluate_inputs(self, positions: Array) -> dict[str, Array]:
        """Return the inputs at `positions` of the basis, as the integrator interpolates them."""
        rows, ends = self.search_rows, self.basis.run_ends
        values, runs = (
            np.zeros((len(positions), len(rows.inputs))),
            np.searchsorted(ends, positions),
        )
        for run, (knots, coefficients) in enumerate(rows.signals if rows.inputs else ()):
            times = positions[runs == run + 1] - ends[run] + knots[0]
            indices = np.searchsorted(knots, times, "right") - 1
            powers = np.vander(times - knots[indices], coefficients.shape[-1])
            values[runs == run + 1] = np.matvec(coefficients[indices], powers)
        return dict(zip(rows.inputs, values.T, strict=True))

    @cached_property
    def _smoothed_rows(self) -> Array:
        """The measured phase variables on all rows, smoothed; NaN for hidden states."""
        data = self.trajectories
        if self.variables.order == 1:
            return data.interpolated_values
        basis, noise = self._full_basis, self.full_noise
        coefficients = np.full((basis.size, len(self.variables.states)), np.nan)
        for index, name in enumerate(self.measured_states):
            sigma = noise[name].sigma
            coefficients[:, index] = SplineSmoother(
                basis, data.values[:, index], sigma
            ).fit_column()
        return np.hstack([basis.evaluate(basis.positions, n) @ coefficients for n in (0, 1)])

    def guess_all_states(self, states: Array) -> Array:
        """Return a guess of the solution on all rows, given `states` on these or the search's."""
        data = self.trajectories
        if len(states) == len(data.times):
            return states
        known = np.flatnonzero(np.isin(data.source_rows, self.search_rows.source_rows))
        spread = np.transpose([np.interp(np.arange(len(data.times)), known, x) for x in states.T])
        return np.where(np.isnan(self._smoothed_rows), spread, self._smoothed_rows)

    @cached_property
    def sample(self) -> dict[str, Array]:
        """Typical values of the variables, in whose scale the parameters' priors are stated."""
        columns = self.weak_form.evaluate_columns(self.weak_form.smoothed)
        stride = len(self.weak_form.nodes) // _SAMPLE_ROWS + 1
        return self.fill_hidden({name: column[::stride] for name, column in columns.items()})

    @cached_property
    def _pole_detector(self) -> PoleDetector:
        columns = self.fill_hidden(self.weak_form.evaluate_columns(self.weak_form.smoothed))
        return PoleDetector(tuple(columns), np.transpose([*columns.values()]), None)

    def has_pole(self, equation: Equation) -> bool:
        """Return whether a divisor has a root among or just beside the measured states."""
        is_hidden = {*equation.form.get_names()} & {*self.constraints.hidden_states}
        return not is_hidden and self._pole_detector.has_pole(equation.to_expr())

    def fill_hidden(self, columns: Mapping[str, Array]) -> dict[str, Array]:
        """Return all variables. A hidden one is assumed to be about as large as a measured one."""
        first = np.abs(next(iter(columns.values())))
        return {name: columns.get(name, first[::-1]) for name in self.variables.names}

    @cached_property
    def slopes(self) -> list[Array]:
        """Each left-hand side on the rows of `sample`; for a hidden state, that of the first."""
        weak_form = self.weak_form
        stride = len(weak_form.nodes) // _SAMPLE_ROWS + 1
        slopes = dict(
            zip(self.measured_states, weak_form.evaluate_slopes(weak_form.smoothed), strict=True)
        )
        return [slopes.get(n, next(iter(slopes.values())))[::stride] for n in self.variables.states]

    @cached_property
    def slope_sizes(self) -> list[float]:
        """Each left-hand side's root mean square, or what would be visible if it is constant."""
        duration = np.diff(self.basis.run_ends).max() ** self.variables.order
        return [
            max(math.sqrt(np.mean(slope**2)), 1e-3 * scale / duration)
            for slope, scale in zip(self.slopes, self.search_rows.scales, strict=False)
        ]

    @cached_property
    def prior(self) -> RateLawPrior:
        costs = self.constraints.vocabulary.costs
        extra = {BY_NAME[n].op: NATS_PER_UNIT * (c - 1) for n, c in costs.items() if n in BY_NAME}
        return RateLawPrior(len(self.variables.names), extra)

    @cached_property
    def equation_problems(self) -> list[Problem]:
        """Each equation as an ordinary problem on `sample`, with its space and its constraints."""
        return [
            self.build_equation_problem(index, self.sample, slope, None, self.options.seed)
            for index, slope in enumerate(self.slopes)
        ]

    def build_equation_problem(
        self,
        index: int,
        columns: Mapping[str, Array],
        slopes: Array,
        sigma: Array | None,
        seed: int,
    ) -> Problem:
        """Return the pointwise regression of `slopes` for the equation at `index`."""
        state, names = self.variables.states[index], self.variables.names
        X = np.asfortranarray(np.column_stack([columns[name] for name in names]))
        data = Data(names, self.variables.format_equation_name(state), X, slopes, sigma)
        constraints = derive_equation_constraints(self.constraints, state)
        options = self.options.replace(
            constraints=constraints,
            max_size=self.options.max_size or DEFAULT_MAX_SIZE,
            loss="mse",
            seed=seed,
            checkpoint=None,
            start=None,
        )
        problem = Problem.build(data, None, options)
        domain = self.trajectories.ranges | problem.constraints.domain
        return replace(problem, constraints=replace(problem.constraints, domain=domain))


def estimate_noise_by_state(data: Trajectories, basis: SplineBasis) -> dict[str, RowNoise]:
    """Return the noise of each measured state: its error bars, or else an estimate."""
    runs, noise = np.arange(data.run_count).repeat(np.diff(data.offsets)), {}
    for index, (name, values) in enumerate(zip(data.states, data.values.T, strict=True)):
        if name in data.hidden_states:
            continue
        estimate = estimate_row_noise(data.times, runs, values)
        if data.sigma is None:
            smoothed = basis.at_rows @ SplineSmoother(basis, values, estimate.sigma).fit_column()
            noise[name] = refine_row_noise(estimate, values, smoothed)
        else:
            given = np.where(np.isnan(values), estimate.sigma, data.sigma[:, index])
            noise[name] = RowNoise(given, given)
    return noise
