"""The integrator against SciPy, and fits by multiple shooting."""

import numpy as np
import pytest
from ode_systems import LORENZ, PREDATION, add_noise, parse_system, solve_system

from srlang.dynamics.input_signals import interpolate_inputs
from srlang.dynamics.integrator import Integrator
from srlang.dynamics.system_program import SystemProgram
from srlang.dynamics.trajectories import read_trajectories
from srlang.dynamics.trajectory_fit import SCREENING, fit_system


def make_integrator(formulas, parameters, times, count=1, inputs=(), signals=()):
    field = SystemProgram(parse_system(formulas, parameters), [*formulas], inputs, [*parameters])
    offsets = np.arange(count + 1) * len(times)
    integrator = Integrator(field, np.tile(times, count), offsets, signals, np.zeros(count, int))
    integrator.tolerance, integrator.max_steps = 1e-11, 10_000
    return integrator


def fit_table(system, table, factor=1.2, **options):
    parameters = system[1]
    trajectories = read_trajectories(table, run="run" if "run" in table else None)
    start = factor * np.array([*parameters.values()])
    return fit_system(parse_system(*system), trajectories, [*parameters], start, **options)


@pytest.mark.parametrize(
    "system",
    [
        PREDATION,
        ({"x": "y", "y": "-a*sin(x) - b*y*abs(y)"}, {"a": 3.0, "b": 0.2}),
        ({"x": "a/(1 + y^n) - x", "y": "sqrt(x) - exp(-y/a) + 1"}, {"a": 2.0, "n": 2.5}),
    ],
)
def test_solution_and_sensitivities_match_scipy(system):
    formulas, parameters = system
    times, start = np.array([0, 0.01, 0.7, 0.7001, 1.9, 2.0]), [*parameters.values(), 1.5, 0.5]
    output = make_integrator(*system, times).integrate(np.array(start))

    def solve(values):
        named = dict(zip(parameters, values, strict=False))
        return solve_system(formulas, named, values[-2:], times)[[*formulas]].to_numpy()

    np.testing.assert_allclose(output[-1], solve(start), atol=1e-8)
    for column, step in enumerate(1e-4 * np.eye(len(start))):
        expected = (solve(start + step) - solve(start - step)) / 2e-4
        np.testing.assert_allclose(output[column], expected, rtol=1e-4, atol=2e-5)


def test_segments_are_independent_and_an_explosion_leaves_nan():
    times, initial = np.linspace(0, 1, 11), np.linspace(-3, 3, 37) + 0.013
    integrator = make_integrator({"x": "x^2"}, {}, times, len(initial))
    values = integrator.integrate(initial)[-1].reshape(len(initial), -1)
    denominators = 1 - np.outer(initial, times)
    expected = np.where(denominators > 0, initial[:, None] / denominators, np.nan)
    np.testing.assert_allclose(values, expected, rtol=1e-6)


def test_a_stiff_system_stops_at_the_step_limit():
    integrator = make_integrator({"x": "-1e9*(x - 1)"}, {}, np.array([0.0, 1.0]))
    integrator.max_steps = 100
    assert np.isnan(integrator.integrate(np.zeros(1))[-1, -1, 0])
    assert integrator.step_count == 100


@pytest.mark.parametrize(
    ("samples", "integral"),
    [
        (lambda t: 1.0 * (t >= 2), lambda t: np.maximum(t - 2, 0)),
        (lambda t: np.abs(t - 2), lambda t: 2 + (t - 2) * np.abs(t - 2) / 2),
        (lambda t: t**3, lambda t: t**4 / 4),
    ],
)
def test_steps_ramps_and_smooth_inputs_are_interpolated_exactly(samples, integral):
    times = np.arange(21) / 4
    signals = [interpolate_inputs(times, samples(times)[:, None])]
    integrator = make_integrator({"x": "u"}, {}, times, 1, ["u"], signals)
    values = integrator.integrate(np.zeros(1))[-1, :, 0]
    np.testing.assert_allclose(values, integral(times), atol=1e-9)


def test_exact_data_give_the_parameters_and_the_initial_state():
    fit = fit_table(PREDATION, solve_system(*PREDATION, [3, 1], np.linspace(0, 20, 200)))
    np.testing.assert_allclose(fit.values, [*PREDATION[1].values()], rtol=1e-7)
    np.testing.assert_allclose(fit.initial_states, [[3, 1]], rtol=1e-7)


@pytest.mark.parametrize("is_proportional", [False, True])
def test_the_kind_and_size_of_the_noise_are_estimated(is_proportional):
    table = solve_system(*PREDATION, [3, 0.5], np.linspace(0, 20, 400), tolerance=1e-7)
    fit = fit_table(PREDATION, add_noise(table, "xy", 0.05, 1, is_proportional))
    expected = 0.05 * (table[["x", "y"]].to_numpy() if is_proportional else 1)
    np.testing.assert_allclose(fit.sigma, expected, rtol=0.2)
    errors = np.sqrt(np.diag(np.linalg.inv(fit.jacobian.T @ fit.jacobian)))
    assert (np.abs(fit.values - [*PREDATION[1].values()]) < 4 * errors[:4]).all()


def test_a_chaotic_system_is_fitted_from_a_poor_start():
    table = solve_system(*LORENZ, [2.3, 8.1, 12.4], np.linspace(0, 10, 512), tolerance=1e-8)
    noisy = add_noise(table, "xyz", 0.5, 0)
    for options in {}, {"effort": SCREENING}:
        fit = fit_table(LORENZ, noisy, **options)
        np.testing.assert_allclose(fit.values, [*LORENZ[1].values()], rtol=0.02)
        np.testing.assert_allclose(fit.noise.floors, 0.5, rtol=0.1)


def test_a_start_that_explodes_gives_no_fit():
    table = solve_system({"x": "-x"}, {}, [1.0], np.linspace(0, 5, 50))
    assert fit_table(({"x": "a*exp(x)"}, {"a": 1e3}), table) is None
