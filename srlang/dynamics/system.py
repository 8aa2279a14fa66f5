"""`OdeSystem`: a fitted system of differential equations, as users see it."""

import math
import warnings
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from srlang.compiled import Array
from srlang.dynamics.fitted_system import FittedSystem
from srlang.dynamics.scenario import read_scenario
from srlang.dynamics.simulation import simulate_scenario
from srlang.dynamics.simulation_bands import compute_simulation_band
from srlang.dynamics.system_notes import list_system_notes
from srlang.errors import SrlangError
from srlang.expr.export import to_sympy
from srlang.expr.expression import Op
from srlang.expr.latex import name_to_latex, to_latex
from srlang.expr.printing import count_written_nodes, to_text
from srlang.expr.system_code import to_system_code
from srlang.models.uncertainty import Uncertainty, validate_level
from srlang.presentation import call_presenter

_MIN_DIGITS, _MAX_DIGITS = 4, 6


class TrajectoryBand(NamedTuple):
    low: pd.DataFrame
    high: pd.DataFrame


class OdeSystem(FittedSystem):
    """Differential equations with their fitted numbers and a verdict for each constraint."""

    probability: float | None = None  # its share of a search's posterior
    complexity: float | None = None  # in a search: the length of its description
    loss: float | None = None  # in a search: the mean share of the states' variances that it misses
    mixture: Sequence[tuple[float, FittedSystem]] = ()  # what its bands mix, with probabilities

    @cached_property
    def formulas(self) -> dict[str, str]:
        """Each state's derivative, or second derivative, as a Python expression."""
        return {x: to_text(expr, columns=self.variables.names) for x, expr in self.exprs.items()}

    @property
    def symbolic_formulas(self) -> dict[str, str]:
        """As `formulas`, with the parameters by name."""
        return {x: to_text(form, columns=self.variables.names) for x, form in self.forms.items()}

    @cached_property
    def size(self) -> int:
        return sum(map(count_written_nodes, self.exprs.values()))

    @property
    def notes(self) -> list[str]:
        """What the user should know of the data and the fit."""
        return list(dict.fromkeys(list_system_notes(self)))

    @property
    def params(self) -> dict[str, Any]:
        """Each parameter's value by name; with views, its value in each view."""
        return self._key_by_name(self.values)

    @property
    def standard_errors(self) -> dict[str, Any]:
        """Laid out like `params`. Infinite for a parameter that the data cannot identify."""
        errors = np.array([each.standard_errors for each in self.parameter_uncertainties])
        return self._key_by_name(errors[:, : len(self.parameter_names)])

    def _key_by_name(self, rows: Array) -> dict[str, Any]:
        views, columns = self.view_names, rows.T.tolist()
        values = [dict(zip(views, x, strict=True)) if views else x[0] for x in columns]
        return dict(zip(self.parameter_names, values, strict=True))

    def parameter_table(self, level: float = 0.95) -> pd.DataFrame:
        """Each parameter's value, standard error and confidence interval."""
        index = pd.Index(self.parameter_names, name="parameter")
        bounds = self.fit.prior.bounds[:, 0, : len(index)]
        tables = [
            _build_estimate_table(index, values, uncertainty, 0, bounds, level)
            for values, uncertainty in zip(self.values, self.parameter_uncertainties, strict=True)
        ]
        views = self.view_names
        return pd.concat(tables, keys=views, names=["view"]) if views else tables[0]

    @property
    def initial_states(self) -> pd.DataFrame:
        """The fitted state at the first time of each run, with a row for each run."""
        data, runs = self.trajectories, self.run_indices
        index = pd.Index([data.run_names[run] for run in runs], name="run")
        return pd.DataFrame(self.fit.initial_states[runs], index, list(data.states))

    def initial_state_table(self, level: float = 0.95) -> pd.DataFrame:
        """As `parameter_table`, for `initial_states`."""
        states, start = self.initial_states, len(self.parameter_names)
        index, bounds = states.columns.rename("state"), np.array([[-math.inf], [math.inf]])
        tables = [
            _build_estimate_table(index, values, self.uncertainties[run], start, bounds, level)
            for run, values in zip(self.run_indices, states.to_numpy(), strict=True)
        ]
        return pd.concat(tables, keys=states.index) if len(tables) > 1 else tables[0]

    @property
    def residuals(self) -> pd.DataFrame:
        """The measured minus the fitted states, for each row of the table as given."""
        data = self.trajectories
        table = pd.DataFrame(data.values - self.fit.predictions, data.source_rows, [*data.states])
        rows = np.r_[tuple(data.run_slices[run] for run in self.run_indices)]
        return table.iloc[rows].drop(columns=[*data.hidden_states]).sort_index()

    @property
    def rmse(self) -> dict[str, float]:
        """The root mean square of each measured state's residuals."""
        return np.sqrt((self.residuals**2).mean()).to_dict()

    @property
    def log_likelihood(self) -> float:
        return self.fit.log_likelihood

    def simulate(
        self,
        times: Any = None,
        initial: Any = None,
        inputs: Any = None,
        *,
        run: Any = None,
        view: Any = None,
    ) -> pd.DataFrame:
        """The states at `times`, starting from `initial` at the earliest of them.

        `inputs` maps each input to a number, a function of time, or one value for each time. An
        argument that is left out is that of the fitted run. If the solver has to stop, a warning
        and `attrs["stopped_at"]` give the time, and later rows are NaN.
        """
        scenario = read_scenario(self, times, initial, inputs, run, view)
        values, stop_time, reason = simulate_scenario(self, scenario)
        table = pd.DataFrame(values, scenario.index, list(self.trajectories.states))
        if stop_time is not None:
            table.attrs["stopped_at"] = stop_time
            warnings.warn(
                f"The simulation stopped at {scenario.index.name} = {stop_time:.6g}: {reason}. "
                "The rows beyond are NaN.",
                stacklevel=2,
            )
        return table

    def simulate_interval(
        self,
        times: Any = None,
        initial: Any = None,
        inputs: Any = None,
        level: float = 0.95,
        kind: str = "confidence",
        *,
        run: Any = None,
        view: Any = None,
    ) -> TrajectoryBand:
        """(low, high) for the solution, or with kind="prediction" for a new measurement of it.

        The band of a search's `best` allows for the choice of equations.
        """
        own = read_scenario(self, times, initial, inputs, run, view)
        if self.view_index is not None:
            view = self.trajectories.view_names[self.view_index]
        mixture = []
        for probability, system in self.mixture:
            try:
                scenario = read_scenario(system, times, initial, inputs, run, view)
            except SrlangError:  # it uses an input that this system does not need
                continue
            mixture.append((probability, system, scenario))
        band = compute_simulation_band(mixture or [(1.0, self, own)], level, kind)
        columns = list(self.trajectories.states)
        return TrajectoryBand(*(pd.DataFrame(side, own.index, columns) for side in band))

    @cached_property
    @np.errstate(all="ignore")
    def digits(self) -> int:
        """The significant digits shown: four, or up to six if the parameters are that precise."""
        errors = np.array([each.standard_errors for each in self.parameter_uncertainties])
        precisions = np.abs(self.values) / errors[:, : self.values.shape[1]]
        precision = precisions[np.isfinite(precisions)].max(initial=1.0)
        return min(max(math.ceil(math.log10(precision)) + 1, _MIN_DIGITS), _MAX_DIGITS)

    def format_equations(self) -> list[str]:
        """Return each equation for display, such as "x' = -0.5*x"."""
        variables, name_constants = self.variables, self.constraints.vocabulary.name_constants
        return [
            f"{variables.format_equation_name(state)} = "
            + to_text(name_constants(expr), self.digits, variables.names)
            for state, expr in self.exprs.items()
        ]

    def latex(
        self, digits: int | Literal["auto"] | None = "auto", *, symbolic: bool = False
    ) -> str:
        """Return the aligned equations. With `symbolic`, the parameters appear by name."""
        variables, vocabulary, lines = self.variables, self.constraints.vocabulary, []
        names = [*variables.names, self.trajectories.time_name]
        time, power = name_to_latex(names[-1], names), "^{2}" * (self.order == 2)
        for state, expr in (self.forms if symbolic else self.exprs).items():
            expr = vocabulary.name_constants(expr) if symbolic else expr
            right = to_latex(expr, self.digits if digits == "auto" else digits, names)
            for name, velocity in variables.velocities.items():
                dotted = rf"\dot{{{name_to_latex(name, names)}}}"
                right = right.replace(name_to_latex(velocity, names), dotted)
            left = rf"\frac{{d{power}\,{name_to_latex(state, names)}}}{{d\,{{{time}}}{power}}}"
            lines.append(f"{left} &= {right}")
        return "\\begin{aligned}\n" + " \\\\\n".join(lines) + "\n\\end{aligned}"

    def sympy(self) -> dict[str, Any]:
        """Each state's right-hand side as a SymPy expression."""
        return {state: to_sympy(expr) for state, expr in self.exprs.items()}

    def to_code(self, language: str = "python", name: str = "f") -> str:
        """The first-order system as a function of the time, the state vector and the inputs.

        The languages are "python" (for `solve_ivp`), "jax", "torch", "c", "fortran", "julia" and
        "excel". The state vector has the columns of `simulate`.
        """
        if any(expr.get_names(Op.SHARED) for expr in self.exprs.values()):
            raise SrlangError(
                "This system has other numbers in each view. Export one view, as in "
                f"system.views[{self.view_names[0]!r}].to_code({language!r})."
            )
        rates = self.variables.to_first_order(self.exprs)
        return to_system_code(rates, self.trajectories.time_name, self.inputs, language, name)

    def to_python(self, name: str = "f") -> str:
        """The source of a stand-alone function that `scipy.integrate.solve_ivp` takes."""
        return self.to_code("python", name)

    def plot_fit(self, ax: Any = None) -> Any:
        """The measurements and the fitted solution against time, with its confidence band."""
        return call_presenter("plots.trajectories:plot_trajectories", self, ax)

    def plot_phase(self, x: str | None = None, y: str | None = None, ax: Any = None) -> Any:
        """Two states against each other, with the flow. For one state, its rate against it."""
        return call_presenter("plots.trajectories:plot_phase", self, x, y, ax)

    def _repr_html_(self) -> str:
        return call_presenter("system_display:render_system", self)

    def __str__(self) -> str:
        return call_presenter("system_display:format_system", self)

    def __repr__(self) -> str:
        return f"OdeSystem({', '.join(self.format_equations())})"


def _build_estimate_table(
    index: pd.Index,
    values: Array,
    uncertainty: Uncertainty,
    start: int,
    bounds: Array,
    level: float,
) -> pd.DataFrame:
    """Return the table of `values`, which are the unknowns of `uncertainty` from `start` on."""
    own = slice(start, start + len(index))
    errors = uncertainty.standard_errors[own]
    margins = uncertainty.compute_quantile(validate_level(level)) * errors
    reasons = {
        "fixed": errors == 0,
        "not identified by the data": np.isinf(errors),
        "at its bound": (values == bounds).any(axis=0),
    }
    columns = {
        "value": values,
        "standard_error": errors,
        "low": np.maximum(values - margins, bounds[0]),
        "high": np.minimum(values + margins, bounds[1]),
        "note": np.select([*reasons.values()], [*reasons], ""),
    }
    return pd.DataFrame(columns, index)
