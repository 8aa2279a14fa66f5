"""Bands around a simulation, by the delta method on the forward sensitivities."""

from collections.abc import Sequence

import numpy as np

from srlang.compiled import Array
from srlang.dynamics.fitted_system import FittedSystem
from srlang.dynamics.input_signals import interpolate_inputs
from srlang.dynamics.integrator import Integrator
from srlang.dynamics.jump_smoothing import FIT_WIDTH, smooth_jumps
from srlang.dynamics.scenario import Scenario
from srlang.dynamics.system_program import SystemProgram
from srlang.errors import SrlangError, suggest_name
from srlang.expr.expression import Expr
from srlang.models.bands import Band, mix_bands
from srlang.models.uncertainty import validate_level

_KINDS = ("confidence", "prediction")
_TOLERANCE, _MAX_STEPS, _INPUT_SAMPLES = 1e-9, 500_000, 2000


@np.errstate(all="ignore")
def compute_simulation_band(
    mixture: Sequence[tuple[float, FittedSystem, Scenario]], level: float, kind: str
) -> Band:
    """Return the band [time, phase variable] of systems that have the given probabilities."""
    level = validate_level(level)
    if kind not in _KINDS:
        raise SrlangError(f"Unknown kind of interval {kind!r}. {suggest_name(str(kind), _KINDS)}")
    means, ends = [], []
    for _, system, scenario in mixture:
        output, uncertainty = (
            solve_sensitivities(system, scenario),
            system.uncertainties[scenario.run],
        )
        output[len(scenario.parameters) : -1][~scenario.is_fitted] = 0
        mean, jacobian = output[-1], output[:-1].reshape(len(output) - 1, -1).T
        errors = uncertainty.propagate_errors(jacobian).reshape(mean.shape)
        if kind == "prediction":
            errors = np.hypot(errors, _compute_measurement_sigma(system, mean))
        margins = uncertainty.compute_quantile(level) * errors
        means.append(mean.ravel())
        ends.append([(mean - margins).ravel(), (mean + margins).ravel()])
    shares = np.array([probability for probability, _, _ in mixture])
    band = mix_bands(shares, np.array(means), np.array(ends), level, "confidence")
    return Band(*(side.reshape(mean.shape) for side in band))


def _compute_measurement_sigma(system: FittedSystem, predictions: Array) -> Array:
    """Return the noise of a new measurement, which is 0 for a hidden state."""
    data = system.trajectories
    if data.sigma is None:
        return system.fit.noise.compute_sigma(predictions) * data.is_measured.any(axis=0)
    columns = zip(data.sigma.T, data.is_measured.T, strict=True)
    return np.array([np.median(sigma[rows]) if rows.any() else 0.0 for sigma, rows in columns])


def solve_sensitivities(system: FittedSystem, scenario: Scenario) -> Array:
    """Return the augmented state [column, time, phase variable] of `Integrator` for `scenario`."""
    rates, data = system.variables.to_first_order(system.forms), system.trajectories
    values = dict(zip(system.parameter_names, scenario.parameters, strict=True))
    smooth = smooth_jumps(rates.values(), data, system.fit.predictions, values, FIT_WIDTH)
    rates = dict(zip(rates, smooth, strict=True))
    output = np.empty((len(scenario.parameters) + len(rates) + 1, len(scenario.times), len(rates)))
    is_earlier = scenario.times < scenario.start_time
    for sign, selected in (1, ~is_earlier), (-1, is_earlier):
        if selected.any():
            distances = np.append(0, np.abs(scenario.times[selected] - scenario.start_time))
            distances, inverse = np.unique(distances, return_inverse=True)
            signed = {state: rate if sign > 0 else -rate for state, rate in rates.items()}
            solution = _integrate(system, signed, scenario, distances, sign)
            output[:, selected] = solution[:, inverse[1:]]
    return output


def _integrate(
    system: FittedSystem, rates: dict[str, Expr], scenario: Scenario, distances: Array, sign: int
) -> Array:
    """Integrate `rates` along `sign*(time - start_time)`, with the inputs sampled densely."""
    program = SystemProgram([*rates.values()], [*rates], [*scenario.inputs], system.parameter_names)
    knots, span = sign * (scenario.knots - scenario.start_time), distances[-1]
    knots = np.unique([0, *knots[(knots > 0) & (knots < span)], span])
    parts = max(_INPUT_SAMPLES // len(knots), 1)
    knots = np.interp(np.arange(parts * (len(knots) - 1) + 1) / parts, np.arange(len(knots)), knots)
    times = scenario.start_time + sign * knots
    samples = np.array([[*map(each, times)] for each in scenario.inputs.values()], float)
    signals = [interpolate_inputs(knots, samples.reshape(-1, len(knots)).T)]
    integrator = Integrator(
        program, distances, np.array([0, len(distances)]), signals, np.zeros(1, int)
    )
    sizes = np.abs(system.fit.predictions).mean(axis=0)
    integrator.tolerance, integrator.max_steps = _TOLERANCE, _MAX_STEPS
    integrator.floors = 1e-3 * np.where(sizes > 0, sizes, 1.0)
    return integrator.integrate(np.concatenate([scenario.parameters, scenario.initial]))
