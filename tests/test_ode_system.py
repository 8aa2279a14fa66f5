"""The members of `OdeSystem`: simulation, bands, export, display and plots."""

import copy
import ctypes
import pickle
import shutil
import subprocess

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import sympy
from ode_systems import PREDATION, add_noise, solve_system
from pytest import approx
from scipy.integrate import solve_ivp

from srlang import SrlangError, refit_ode

TIMES = np.linspace(0, 10, 41)


@pytest.fixture(scope="module")
def predation():
    table = add_noise(solve_system(*PREDATION, [3, 1], TIMES, tolerance=1e-7), "xy", 0.1, 0)
    return refit_ode(PREDATION[0], table, constraints="nonnegative x, y")


@pytest.fixture(scope="module")
def driven():
    table = solve_system({"x": "2*u - x/2"}, {}, [1.1], TIMES, {"u": np.sin}, 1e-7)
    table = add_noise(table, "x", 0.01, 0).rename(columns={"x": "<b>level</b>", "u": "state"})
    return refit_ode({"<b>level</b>": "g*state - k*`<b>level</b>`"}, table)


def fit_fixed(formula):
    """Return a system without parameters, for its simulations."""
    return refit_ode({"x": formula}, {"t": [0, 1e-3, 2e-3], "x": [1.0013, 1.0021, 1.0009]})


def test_simulate_matches_scipy_for_times_in_any_order(predation):
    expected = solve_system(PREDATION[0], predation.params, [5, 2], TIMES).set_index("t")
    simulated = predation.simulate(TIMES[::-1], initial={"y": 2, "x": 5})
    pd.testing.assert_frame_equal(simulated, expected[::-1], rtol=1e-6)


def test_by_default_simulate_gives_the_fitted_solution_and_goes_backwards(predation):
    np.testing.assert_allclose(predation.simulate(), predation.fit.predictions, rtol=1e-5)
    earlier = predation.simulate([-2, 0])
    again = predation.simulate([-2, 0], earlier.iloc[0])
    pd.testing.assert_frame_equal(again, earlier, rtol=1e-6)


def test_inputs_may_be_functions_numbers_samples_or_tables(driven):
    initial, fine = {"<b>level</b>": 0}, np.linspace(-1, 11, 200)
    expected = driven.simulate(TIMES, initial, {"state": np.sin})
    for inputs in None, {"state": np.sin(TIMES)}, pd.DataFrame({"t": fine, "state": np.sin(fine)}):
        np.testing.assert_allclose(driven.simulate(TIMES, initial, inputs), expected, atol=1e-3)
    steady = driven.simulate([0, 100], initial, {"state": 3}).iloc[-1].item()
    assert steady == approx(3 * driven.params["g"] / driven.params["k"])


def test_a_short_pulse_is_not_passed_over(driven):
    pulse = pd.DataFrame({"t": [0, 49, 50, 50.01, 51, 52], "state": [0, 0, 100, 0, 0, 0]})
    level = driven.simulate([0, 52], {"<b>level</b>": 0}, pulse).iloc[-1].item()
    assert level == approx(driven.params["g"] * np.exp(-1.995 * driven.params["k"]), rel=1e-3)


def test_timestamps_are_simulated_as_given():
    dates = pd.date_range("2024-01-01", periods=20, freq="h")
    system = refit_ode({"x": "-k*x"}, {"t": dates, "x": 3.3 * 0.9 ** np.arange(20)})
    assert system.params["k"] == approx(-np.log(0.9) / 3600)
    assert system.simulate(dates[5:7])["x"].tolist() == approx([3.3 * 0.9**5, 3.3 * 0.9**6])


@pytest.mark.parametrize(
    ("formula", "stop_time"), [("x^2", 1), ("-1/x", 0.5), ("-sqrt(x) - 1", 2 - 2 * np.log(2))]
)
def test_a_simulation_that_cannot_go_on_says_where_it_stopped(formula, stop_time):
    times = np.arange(0, 3, 0.23)
    with pytest.warns(UserWarning, match="The simulation stopped at t = "):
        table = fit_fixed(formula).simulate(times, {"x": 1})
    assert table.attrs["stopped_at"] == approx(stop_time, rel=1e-3)
    assert table["x"].notna().tolist() == (times < stop_time).tolist()


def test_a_stiff_system_is_simulated():
    table = fit_fixed("-1e6*(x - cos(t))").simulate([0, 30], {"x": 0})
    assert table["x"].iloc[-1] == approx(np.cos(30), rel=1e-4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((TIMES, {"x": 1}), "no value for 'y'"),
        ((TIMES, {"x": 1, "y": 1, "z": 1}), "'z', which is no state"),
        ((TIMES, {"x": 1, "y": np.nan}), "must be a number"),
        (([0, np.nan],), "missing"),
        (([],), "vector of times"),
    ],
)
def test_bad_arguments_are_named(predation, arguments, message):
    with pytest.raises(SrlangError, match=message):
        predation.simulate(*arguments)


def test_an_input_beyond_the_data_is_required(driven):
    with pytest.raises(SrlangError, match="driven by 'state'"):
        driven.simulate([0, 20])


def test_the_band_is_the_propagated_covariance(predation):
    uncertainty, times = predation.uncertainties[0], [0, 3.3, 14]
    names, values = [*predation.params], np.array([*predation.params.values()])

    def solve(parameters):
        named = dict(zip(names, parameters, strict=True))
        return solve_system(PREDATION[0], named, [5, 2], np.array(times), tolerance=1e-9)["x"]

    jacobian = np.array([solve(values + h) - solve(values - h) for h in 1e-5 * np.eye(4)]).T / 2e-5
    errors = np.sqrt(np.diag(jacobian @ uncertainty.covariance[:4, :4] @ jacobian.T))
    low, high = predation.simulate_interval(times, {"x": 5, "y": 2})
    expected = 2 * uncertainty.compute_quantile(0.95) * errors
    np.testing.assert_allclose((high - low)["x"], expected, rtol=0.01)
    wide = predation.simulate_interval(times, {"x": 5, "y": 2}, kind="prediction")
    assert (wide.low < low).all(axis=None) and (wide.high > high).all(axis=None)


def test_a_mixed_band_covers_each_probable_system():
    table = add_noise(pd.DataFrame({"t": TIMES / 50, "x": np.exp(-TIMES / 50)}), "x", 0.01, 0)
    linear, quadratic = (refit_ode({"x": text}, table) for text in ("-k*x", "-k*x^2"))
    mixed = copy.copy(linear)
    mixed.mixture = [(0.6, linear), (0.4, quadratic)]
    low, high = (side.iloc[0].item() for side in mixed.simulate_interval([3]))
    assert low < linear.simulate([3]).iloc[0].item() < quadratic.simulate([3]).iloc[0].item() < high


def test_formulas_and_sympy_are_the_fitted_equations(predation):
    expected = predation.params["a"] * 3 - predation.params["b"] * 6
    assert eval(predation.formulas["x"], {"x": 3, "y": 2}) == approx(expected)
    point = dict(zip(sympy.symbols("x y", real=True), (3, 2), strict=True))
    assert float(predation.sympy()["x"].subs(point)) == approx(expected)
    assert predation.latex(symbolic=True).count(r"&= ") == 2


def test_solve_ivp_takes_the_python_code(predation, driven):
    for system, initial, inputs in (predation, [5, 2], {}), (driven, [1], {"state": np.cos}):
        exec(system.to_code(), names := {})
        solution = solve_ivp(
            names["f"],
            (0, 10),
            initial,
            t_eval=TIMES,
            args=[*inputs.values()],
            rtol=1e-9,
            atol=1e-9,
        )
        np.testing.assert_allclose(solution.y.T, system.simulate(TIMES, initial, inputs), atol=1e-5)


@pytest.mark.parametrize(
    ("language", "compiler", "suffix"), [("c", "cc", "c"), ("fortran", "gfortran", "f90")]
)
def test_compiled_code_gives_the_rates(driven, language, compiler, suffix, tmp_path):
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")
    (source := tmp_path / f"f.{suffix}").write_text(driven.to_code(language))
    subprocess.run([compiler, "-shared", "-fPIC", source, "-o", tmp_path / "f.so"], check=True)
    time, state, rate, drive = map(ctypes.c_double, (0, 3, 0, 5))
    library, by_reference = ctypes.CDLL(str(tmp_path / "f.so")), ctypes.byref
    if language == "c":
        library.f(time, by_reference(state), by_reference(rate), drive)
    else:
        library.f_(*map(by_reference, (time, state, rate, drive)))
    assert rate.value == approx(5 * driven.params["g"] - 3 * driven.params["k"])


@pytest.mark.parametrize("language", ["jax", "torch"])
def test_array_library_code_gives_the_rates(driven, language):
    pytest.importorskip(language)
    exec(driven.to_code(language), names := {})
    assert float(names["f"](0.0, [3.0], 5.0)[0]) == approx(
        5 * driven.params["g"] - 3 * driven.params["k"]
    )


def test_excel_has_a_formula_for_each_state(predation):
    first, _ = predation.to_code("excel").splitlines()
    expected = eval(predation.formulas["x"], {"x": 3, "y": 2})
    assert eval(first.removeprefix("="), {"B2": 3, "C2": 2}) == approx(expected)


def test_displays_show_verdicts_and_escape_names(predation, driven):
    assert "proved    nonnegative x, y" in str(predation)
    assert "✓ proved" in predation._repr_html_()
    assert "<b>level" not in driven._repr_html_()


def test_a_pickled_system_is_whole(predation):
    restored = pickle.loads(pickle.dumps(predation))
    assert str(restored) == str(predation)
    pd.testing.assert_frame_equal(restored.simulate(), predation.simulate())


def test_plots_draw_the_data_and_the_solution(predation, driven):
    points, curve, *_ = predation.plot_fit().lines
    np.testing.assert_array_equal(points.get_ydata(), predation.trajectories.values[:, 0])
    assert curve.get_ydata()[-1] == approx(predation.fit.predictions[-1, 0], rel=1e-4)
    ax = predation.plot_phase("y")
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("y", "x")
    assert driven.plot_phase().get_ylabel() == "<b>level</b>'"
    plt.close("all")
