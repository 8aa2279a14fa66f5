"""Simulation of a fitted system by SciPy's LSODA, which also handles stiff systems."""

import math
import operator
import warnings
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.integrate import LSODA

from srlang.compiled import Array
from srlang.dynamics.fitted_system import FittedSystem
from srlang.dynamics.jump_smoothing import SIMULATION_WIDTH, smooth_jumps
from srlang.dynamics.scenario import Scenario
from srlang.expr.expression import Expr, Op
from srlang.expr.operators import OPERATORS

_TOLERANCE, _FLOOR = 1e-9, 1e-4  # relative; the absolute one is their product with a state's size
_MAX_STEPS, _STEPS_PER_TIME = 100_000, 50  # the limit grows with the times and the inputs' samples
_STALL_STEPS, _STALL_SHARE = 2000, 1e-5  # so many steps must cover this share of the time span
_MAX_MAGNITUDE = 1e100  # relative to a state's size
_MIN_STEPS_WITH_INPUTS = 500  # so that no step passes over a pulse
# These are several times faster than NumPy's functions on scalars.
_ARITHMETIC: dict[Op, Callable[..., Any]] = {
    Op.ADD: operator.add,
    Op.SUB: operator.sub,
    Op.MUL: operator.mul,
    Op.DIV: operator.truediv,
    Op.NEG: operator.neg,
}

type RateFunction = Callable[[float, Array], Any]


class SimulationResult(NamedTuple):
    values: Array  # [time, phase variable], NaN beyond `stop_time`
    stop_time: float | None = None
    stop_reason: str = ""


def simulate_scenario(system: FittedSystem, scenario: Scenario) -> SimulationResult:
    """Integrate from the scenario's start to its later times, and backwards to its earlier ones."""
    rates = system.variables.to_first_order(system.bind_parameters(scenario.parameters))
    smooth = smooth_jumps(
        rates.values(), system.trajectories, system.fit.predictions, {}, SIMULATION_WIDTH
    )
    compute_rates = _make_rate_function(dict(zip(rates, smooth, strict=True)), scenario.inputs)
    times, inverse = np.unique(scenario.times, return_inverse=True)
    sizes = np.abs(system.fit.predictions).mean(axis=0)
    sizes = np.where(scenario.initial != 0, np.minimum(sizes, np.abs(scenario.initial)), sizes)
    sizes = np.where(sizes > 0, sizes, 1.0)
    split = np.searchsorted(times, scenario.start_time)
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "lsoda")  # the result has the reason
        earlier, later = (
            _integrate(compute_rates, scenario, part, sizes)
            for part in (times[:split][::-1], times[split:])
        )
    values = np.vstack([earlier.values[::-1], later.values])[inverse]
    return (earlier if later.stop_time is None else later)._replace(values=values)


def _make_rate_function(
    rates: Mapping[str, Expr], inputs: Mapping[str, Callable[[float], float]]
) -> RateFunction:
    """Return the right-hand side, as a list of steps that each append one result."""
    leaves = {x for rate in rates.values() for x in rate.iter_nodes() if x.op == Op.NUMBER}
    constants = [np.float64(leaf.value) for leaf in leaves]
    slots = {key: slot for slot, key in enumerate([*rates, *inputs, *leaves])}
    steps: list[tuple[Callable[..., Any], int, int | None]] = []

    def emit_node(node: Expr, args: Sequence[int]) -> int:
        if not args:
            return slots[node if node.op == Op.NUMBER else node.name]
        function = _ARITHMETIC.get(node.op, OPERATORS[node.op].value)
        steps.append((function, args[0], args[1] if len(args) > 1 else None))
        return len(slots) + len(steps) - 1

    roots = [rate.fold(emit_node) for rate in rates.values()]

    def compute_rates(time: float, state: Array) -> list[Any]:
        results = [*state, *(np.float64(each(time)) for each in inputs.values()), *constants]
        for function, a, b in steps:
            results.append(function(results[a]) if b is None else function(results[a], results[b]))
        return [results[root] for root in roots]

    return compute_rates


def _integrate(
    compute_rates: RateFunction, scenario: Scenario, times: Array, sizes: Array
) -> SimulationResult:
    """Return the solution at `times`, which lead away from the scenario's start."""
    values, start = np.full((len(times), len(sizes)), np.nan), scenario.start_time
    done = int(np.count_nonzero(times == start))
    values[:done] = scenario.initial
    if done == len(times):
        return SimulationResult(values)
    # The solver's clock starts at 0, so that a late start costs no precision.
    sign, distances = math.copysign(1, times[-1] - start), np.abs(times - start)
    span, knots = distances[-1], np.sort(sign * (scenario.knots - start))
    knots = knots[(knots > 0) & (knots < span)]
    step_count, max_steps = 0, _MAX_STEPS + _STEPS_PER_TIME * (len(times) + len(knots))
    state, checkpoint = scenario.initial, 0.0
    for begin, end, max_step in _plan_intervals(knots, span, bool(scenario.inputs)):
        solver = LSODA(
            lambda elapsed, y: np.multiply(compute_rates(start + sign * elapsed, y), sign),
            begin,
            state,
            end,
            max_step=max_step,
            rtol=_TOLERANCE,
            atol=_TOLERANCE * _FLOOR * sizes,
        )
        while solver.status == "running":
            reached, reason = solver.t, ""
            solver.step()
            step_count += 1
            if np.isnan(solver.y).any():
                reason = "a right-hand side is undefined or infinite there"
            elif (np.abs(solver.y) > _MAX_MAGNITUDE * sizes).any():
                reason = "the solution grows without bound"
            elif solver.status == "failed" or solver.t == reached:
                reason = "the step size has shrunk to 0, as it does where a solution explodes"
            elif step_count > max_steps:
                reason = f"it has taken {max_steps:,} steps; with more times, it may take more"
            elif step_count % _STALL_STEPS == 0:
                if solver.t - checkpoint < _STALL_SHARE * solver.t:
                    reason = "the steps make no progress, as at a pole or a jump"
                checkpoint = solver.t
            if reason:
                return SimulationResult(values, start + sign * reached, reason)
            if distances[done] <= solver.t:
                due = int(np.searchsorted(distances, solver.t, "right"))
                values[done:due], done = solver.dense_output()(distances[done:due]).T, due
        state = solver.y
    return SimulationResult(values)


def _plan_intervals(knots: Array, span: float, has_inputs: bool) -> list[tuple[float, ...]]:
    """Return (begin, end, max_step) for each stretch of equally dense input samples."""
    if not len(knots):
        return [(0.0, span, span / _MIN_STEPS_WITH_INPUTS if has_inputs else math.inf)]
    edges = np.concatenate([[0], knots, [span]])
    edges = edges[np.append(np.diff(edges) > 1e-12 * span, True)]
    gaps = np.diff(edges)
    changes = np.flatnonzero(np.abs(np.diff(np.log(gaps))) > math.log(2)) + 1
    return [
        (edges[first], edges[last], gaps[first:last].min())
        for first, last in pairwise([0, *changes, len(gaps)])
    ]
