"""The arguments of a simulation, validated: its times, initial state, inputs and run."""

import math
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from srlang.compiled import Array
from srlang.data.tables import to_array, to_table
from srlang.data.view_column import Column
from srlang.dynamics.fitted_system import FittedSystem
from srlang.dynamics.input_signals import InputSignals, interpolate_inputs
from srlang.dynamics.trajectories import Trajectories
from srlang.errors import SrlangError, suggest_name


class Scenario(NamedTuple):
    index: pd.Index  # the times as given
    times: Array  # as numbers, in the given order
    start_time: float
    initial: Array  # of each phase variable
    is_fitted: Array  # a mask of `initial`: taken from the fit, and uncertain
    inputs: Mapping[str, Callable[[float], float]]  # those that the formulas use
    knots: Array  # the times at which sampled inputs are given
    run: int  # whose parameters apply
    parameters: Array


def read_scenario(
    system: FittedSystem, times: Any, initial: Any, inputs: Any, run: Any, view: Any
) -> Scenario:
    """Return the scenario of the arguments of `OdeSystem.simulate`."""
    data, runs = system.trajectories, _select_runs(system, run, view)
    rows, needs_run = data.run_slices[runs[0]], times is None or initial is None
    if len(runs) > 1 and needs_run:
        names = suggest_name("", [str(data.run_names[each]) for each in runs])
        raise SrlangError(f"Give the times and initial=, or select a run with run=. {names}")
    index, numbers = _read_times(data, np.unique(data.times[rows]) if times is None else times)
    start_time = float(data.times[rows.start] if initial is None else numbers.min())
    given = _read_initial(system, initial)
    is_fitted = np.isnan(given)
    if is_fitted.any() and (len(runs) > 1 or start_time != data.times[rows.start]):
        raise _make_initial_error(data.states[is_fitted.argmax()])
    used = {name for form in system.forms.values() for name in form.get_names()}
    functions: dict[str, Callable[[float], float]] = {data.time_name: float}
    needed, knots = [x for x in data.inputs if x in used and x != data.time_name], [np.zeros(0)]
    for name in needed:
        source = _find_input(system, name, inputs, numbers, runs)
        if isinstance(source, InputSignals):
            knots.append(source.knots)
            source = source.to_function()
        functions[name] = source
    return Scenario(
        index,
        numbers,
        start_time,
        np.where(is_fitted, system.fit.initial_states[runs[0]], given),
        is_fitted,
        {name: function for name, function in functions.items() if name in used},
        np.unique(np.concatenate(knots)),
        runs[0],
        system.fit.parameters[data.view_of_run[runs[0]]],
    )


def _select_runs(system: FittedSystem, run: Any, view: Any) -> list[int]:
    """Return the indices of the runs that match `run` and `view`, which share their parameters."""
    data, runs = system.trajectories, system.run_indices
    view_labels = [data.view_names[each] for each in data.view_of_run] if data.view_names else []
    for kind, label, labels in ("view", view, view_labels), ("run", run, data.run_names):
        if label is not None:
            known = {each: str(labels[each]) for each in runs} if labels else {}
            runs = [each for each in known if str(label) == known[each] or label == labels[each]]
            if not runs:
                hint = suggest_name(str(label), dict.fromkeys(known.values()))
                raise SrlangError(f"Unknown {kind} {label!r}. {hint}")
    if len(set(data.view_of_run[runs])) > 1:
        names = suggest_name("", map(str, data.view_names))
        raise SrlangError(f"Each view has its own parameters. Select one with view=. {names}")
    return runs


def _read_times(data: Trajectories, times: Any) -> tuple[pd.Index, Array]:
    """Return `times` as an index and as numbers. Dates count from the origin of the fitted data."""
    is_dated = isinstance(getattr(times, "dtype", None), pd.DatetimeTZDtype)
    array = pd.Series(times) if is_dated else np.atleast_1d(to_array(times, "times"))
    if array.ndim != 1 or not len(array):
        raise SrlangError(f"`times` must be a vector of times, but it has the shape {array.shape}.")
    table = to_table({data.time_name: array}, "times")
    column = Column(data.time_name, [table])
    if not (data.time_origin and table.classify_nonnumeric(data.time_name)):
        return pd.Index(numbers := column.to_floats(), name=data.time_name), numbers
    first = pd.to_datetime(column.to_series(), errors="coerce", format="ISO8601", utc=True).min()
    numbers = column.times() + (first - pd.Timestamp(data.time_origin)).total_seconds()
    return pd.Index(array, name=data.time_name), numbers


def _make_initial_error(state: str) -> SrlangError:
    return SrlangError(
        f"`initial` has no value for '{state}'. Give one for every state, or leave `initial` out "
        "to start from the fitted initial state."
    )


def _read_initial(system: FittedSystem, initial: Any) -> Array:
    """Return the initial value of each phase variable, with NaN where the fitted one applies."""
    data = system.trajectories
    if initial is None:
        return np.full(len(data.states), np.nan)
    if not hasattr(initial, "items"):
        vector = np.atleast_1d(to_array(initial, "initial"))
        if vector.shape != (len(data.states),):
            raise SrlangError(
                f"`initial` must have one value for each of {', '.join(data.states)}."
            )
        initial = dict(zip(data.states, vector.tolist(), strict=True))
    is_row = isinstance(initial, pd.Series)  # of a table, which may have other columns
    given = {name: value for name, value in initial.items() if name in data.states or not is_row}
    for name, value in given.items():
        if name not in (*data.states, data.time_name, *data.inputs):
            hint = suggest_name(str(name), data.states)
            raise SrlangError(f"`initial` has a value for {name!r}, which is no state. {hint}")
        if not (isinstance(value, Real) and math.isfinite(value)):
            raise SrlangError(f"The initial value of '{name}' must be a number, not {value!r}.")
    optional = [name for name in system.states if name in data.hidden_states]
    for name in (x for x in data.states if x not in given and x not in optional):
        raise _make_initial_error(name)
    return np.array([given.get(name, np.nan) for name in data.states], float)


def _find_input(
    system: FittedSystem, name: str, inputs: Any, times: Array, runs: list[int]
) -> InputSignals | Callable[[float], float]:
    """Return the input `name` as samples or as a function, from `inputs` or the fitted run."""
    data = system.trajectories
    if inputs is None and len(runs) == 1:
        knots, coefficients = data.signals[runs[0]]
        if knots[0] <= times.min() and times.max() <= knots[-1]:
            return InputSignals(knots, coefficients[:, [data.inputs.index(name)]])
    is_mapping = isinstance(inputs, Mapping)
    columns = inputs if is_mapping else {} if inputs is None else to_table(inputs).columns
    if name not in columns:
        raise SrlangError(
            f"The system is driven by '{name}', so pass inputs={{{name!r}: ...}} with a number, a "
            "function of time, or one value for each time."
        )
    if callable(source := columns[name]):
        return source
    if isinstance(source, Real) and math.isfinite(source):
        return lambda time: float(source)
    values = Column(name, [to_table({name: source}, "inputs")]).to_floats()
    knots = _read_times(data, columns[data.time_name])[1] if data.time_name in columns else times
    if len(values) != len(knots):
        raise SrlangError(
            f"The input '{name}' has {len(values):,} values for {len(knots):,} times. Give one for "
            f"each time, or add the column '{data.time_name}' to `inputs`."
        )
    if knots.min() > times.min() or knots.max() < times.max():
        raise SrlangError(
            f"The input '{name}' is given from {knots.min():g} to {knots.max():g}, but the times "
            f"run from {times.min():g} to {times.max():g}. Give it over the whole range."
        )
    order = np.argsort(knots, kind="stable")
    return interpolate_inputs(knots[order], values[order, None])
