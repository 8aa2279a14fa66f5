"""`refit_ode`: its estimates against closed forms and published values, and its errors."""

import json

import numpy as np
import pandas as pd
import pytest
from ode_systems import LORENZ, PREDATION, add_noise, solve_system
from pytest import approx
from scipy.optimize import curve_fit
from shared_data import get_shared_path

from srlang import SrlangError, refit_ode
from srlang.ui.cli import main

ABSORPTION = {"gut": "-ka*gut", "conc": "ka*gut - ke*conc"}
TIMES = np.linspace(0.25, 12, 40)
DECAY = add_noise(pd.DataFrame({"t": TIMES, "level": 5 * np.exp(-0.4 * TIMES)}), ["level"], 0.05, 0)


def make_absorption(dose=10.0, ka=1.5, ke=0.3, seed=0):
    times = np.append(0, TIMES)
    conc = dose * ka / (ka - ke) * (np.exp(-ke * times) - np.exp(-ka * times))
    return add_noise(pd.DataFrame({"t": times, "conc": conc}), ["conc"], 0.03, seed)


def test_estimates_and_standard_errors_are_those_of_the_closed_form():
    system = refit_ode({"level": "-k*level"}, DECAY)
    expected, covariance = curve_fit(
        lambda t, k, start: start * np.exp(-k * (t - TIMES[0])), TIMES, DECAY["level"], [0.4, 5]
    )
    table = pd.concat([system.parameter_table(), system.initial_state_table()])
    assert table["value"].tolist() == approx(expected, rel=1e-4)
    assert table["standard_error"].tolist() == approx(np.sqrt(np.diag(covariance)), rel=1e-3)


@pytest.mark.parametrize(("time_unit", "amount_unit"), [(1, 1), (3600, 1e-6), (1e-3, 1e5)])
def test_a_hidden_state_is_fitted_in_any_units(time_unit, amount_unit):
    system = refit_ode(ABSORPTION, make_absorption() * [time_unit, amount_unit])
    assert system.params == approx({"ka": 1.5 / time_unit, "ke": 0.3 / time_unit}, rel=0.03)
    assert system.initial_states["gut"].item() == approx(10 * amount_unit, rel=0.03)


def test_a_condition_selects_the_other_of_two_equal_solutions():
    system = refit_ode(ABSORPTION, make_absorption(), constraints="domain ke > ka")
    assert system.params == approx({"ka": 0.3, "ke": 1.5}, rel=0.03)


def test_views_have_their_own_and_shared_parameters_and_known_doses():
    subjects = {"a": (10, 1.5), "b": (4, 0.9), "c": (7, 3.0)}
    table = pd.concat(
        make_absorption(dose, ka, seed=dose).assign(subject=name, dose=dose)
        for name, (dose, ka) in subjects.items()
    )
    system = refit_ode(
        ABSORPTION, table, view="subject", initial={"gut": "dose"}, constraints="shared ke"
    )
    assert system.params["ka"] == approx({x: ka for x, (_, ka) in subjects.items()}, rel=0.05)
    assert [*{*system.params["ke"].values()}] == approx([0.3], rel=0.01)
    assert system.views["b"].params["ka"] == system.params["ka"]["b"]
    assert system.simulate([0, 1], view="c")["gut"].tolist() == approx([7, 7 / np.e**3], rel=0.1)
    assert system.initial_state_table().loc[("a", "gut"), "note"] == "fixed"
    with pytest.raises(SrlangError, match="Select one with view="):
        system.simulate([0, 1], {"gut": 1, "conc": 0})


def test_all_views_get_one_labelling_of_a_symmetric_system():
    table = pd.concat(make_absorption(10, 1 + i / 2, seed=i).assign(view=i) for i in range(4))
    formulas = {"gut": "-ka*gut", "conc": "ka*gut/V - ke*conc"}
    system = refit_ode(formulas, table, view="view", initial={"gut": 10, "conc": 0})
    assert [*system.params["ka"].values()] == approx([1, 1.5, 2, 2.5], rel=0.05)


def test_a_long_chaotic_run_is_fitted_in_linked_segments():
    table = solve_system(*LORENZ, [2.3, 8.1, 12.4], np.linspace(0, 60, 2000), tolerance=1e-6)
    system = refit_ode(LORENZ[0], add_noise(table, "xyz", 0.5, 0))
    assert system.params == approx(LORENZ[1], rel=0.01)
    assert "linked segments" in " ".join(system.notes)
    assert 0 < system.standard_errors["r"] < 0.1


def test_of_oscillations_through_the_same_points_the_slowest_is_chosen():
    table = solve_system(*PREDATION, [3, 1], np.linspace(0, 10, 20), tolerance=1e-7)
    system = refit_ode(PREDATION[0], add_noise(table, "xy", 0.05, 0, is_proportional=True))
    assert system.params == approx(PREDATION[1], rel=0.1)


def test_runs_share_parameters_with_shuffled_repeated_and_missing_rows():
    times = np.linspace(0, 12, 60)
    runs = [solve_system(*PREDATION, x, times, tolerance=1e-7) for x in ([3, 1], [6, 4])]
    table = pd.concat([runs[0].assign(run="a"), *[runs[1].assign(run="b")] * 2], ignore_index=True)
    table = add_noise(table, "xy", 0.05, 0)
    table.loc[::2, "x"] = table.loc[1::2, "y"] = np.nan
    system = refit_ode(PREDATION[0], table.sample(frac=1, random_state=0), run="run")
    assert system.params == approx(PREDATION[1], rel=0.03)
    np.testing.assert_allclose(system.initial_states, [[3, 1], [6, 4]], rtol=0.05)


def test_a_driven_second_order_system():
    rates, expected = {"x": "v", "v": "g*u - w*x - c*v"}, {"g": 3.0, "w": 25.0, "c": 0.4}
    inputs = {"u": lambda t: np.sin(2.2 * t)}
    table = solve_system(rates, expected, [0.3, 1], np.linspace(0, 20, 500), inputs, 1e-7)
    noisy = add_noise(table.drop(columns="v"), "x", 0.01, 0)
    system = refit_ode({"x": "g*u - w*x - c*x_dot"}, noisy, order=2)
    assert system.params == approx(expected, rel=0.03)
    simulated = system.simulate(table["t"], {"x": 0.3, "x_dot": 1}, inputs)
    np.testing.assert_allclose(simulated, table[["x", "v"]], atol=0.03)
    with pytest.raises(SrlangError, match="no value for 'x_dot'"):
        system.simulate(table["t"], {"x": 0.3})


def test_coulomb_friction_is_fitted_and_simulated_until_it_sticks():
    rates, times = {"x": "v", "v": "-4*x - 0.3*tanh(v/1e-4)"}, np.linspace(0, 6, 100)
    table = solve_system(rates, {}, [1.03, 0], times, tolerance=1e-7)[["t", "x"]]
    system = refit_ode({"x": "-w*x - f*sign(x_dot)"}, add_noise(table, "x", 0.003, 0), order=2)
    assert system.params == approx({"w": 4, "f": 0.3}, rel=0.03)
    assert abs(system.simulate([0, 50])["x_dot"].iloc[-1]) < 1e-4


def test_weights_follow_decisive_proportional_noise():
    table = pd.DataFrame({"t": TIMES, "level": 5 * np.exp(-0.6 * TIMES)})
    system = refit_ode({"level": "-k*level"}, add_noise(table, ["level"], 0.05, 0, True))
    assert system.fit.noise.shares == approx([0.05], rel=0.3)
    assert system.params["k"] == approx(0.6, abs=0.01)


def test_bounds_hold_and_an_unidentified_product_is_named():
    bounded = refit_ode({"level": "-k*level"}, DECAY, bounds={"k": (0, 0.3)})
    assert bounded.params == {"k": 0.3}
    assert bounded.parameter_table().loc["k", "note"] == "at its bound"
    product = refit_ode({"level": "-a*b*level"}, DECAY)
    assert product.params["a"] * product.params["b"] == approx(0.4, rel=0.02)
    assert "do not identify a, b" in " ".join(product.notes)


def test_an_equality_and_an_inequality_are_met_and_proved():
    table = DECAY.assign(product=5 - 5 * np.exp(-0.4 * TIMES))
    table = add_noise(table, ["product"], 0.05, 1)
    formulas = {"level": "-a*level", "product": "b*level"}
    system = refit_ode(formulas, table, constraints="conserved level + product")
    assert system.feasible and system.params["a"] == system.params["b"] == approx(0.4, rel=0.02)
    assert 0 < system.standard_errors["a"] == approx(system.standard_errors["b"])
    shifted = DECAY.assign(level=DECAY["level"] - 0.1)
    system = refit_ode({"level": "s - k*level"}, shifted, constraints="nonnegative level")
    assert system.feasible and system.params["s"] == 0


@pytest.mark.parametrize(
    ("name", "expected"),
    [("alpha_pinene", 19.8721), ("gas_oil", 5.2366e-3), ("methanol", 9.02229e-3)],
)
def test_published_least_squares_are_reached(name, expected):
    index = pd.read_csv(get_shared_path("data/dynamics/measured/index.csv"), index_col="name")
    formulas = dict(text.split("' = ") for text in index.loc[name, "accepted_model"].split(" | "))
    path = get_shared_path(f"data/dynamics/measured/{name}.csv")
    bounds = {"k5": (0, None)} if name == "methanol" else None
    system = refit_ode(formulas, path, bounds=bounds, loss="mse")
    assert np.sum(system.residuals.to_numpy() ** 2) == approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("formulas", "options", "message"),
    [
        ("-k*level", {}, "must map each state"),
        ({"level'": "-k*level"}, {"order": 2}, "all of one order"),
        ({"levl": "-k*levl"}, {}, "Did you mean 'level'"),
        ({"level": "-k*levle"}, {}, "Did you mean 'level'"),
        ({"level": "-k*"}, {}, "In the equation of 'level'"),
        ({"level": "-k*level_dot"}, {}, "needs order=2"),
        ({"level": "-k*level"}, {"states": "level, z"}, "'z' has no equation"),
        ({"level": "-k*level"}, {"params": {"q": 1}}, "no parameter 'q'"),
        ({"level": "-k*level"}, {"initial": {"level": "dose"}}, "no column 'dose'"),
        ({"level": "-k*level"}, {"loss": "poisson"}, "no loss 'poisson'"),
        ({"level": "k*sqrt(-1 - level^2)"}, {}, "No parameters were found"),
    ],
)
def test_bad_input_is_named(formulas, options, message):
    with pytest.raises(SrlangError, match=message):
        refit_ode(formulas, DECAY, **options)


def test_the_command_line_prints_tables_json_and_code(tmp_path, capsys):
    make_absorption().to_csv(path := tmp_path / "doses.csv", index=False)
    command = ["refit-ode", "gut' = -ka*gut", "conc' = ka*gut - ke*conc", str(path)]
    assert main([*command, "--initial", "gut=10,conc=0", "--bounds", "ka=0:", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert [row["value"] for row in result["parameters"]] == approx([1.5, 0.3], rel=0.03)
    assert [row["note"] for row in result["initial_states"]] == ["fixed"] * 2
    assert main([*command, "--constraints", "nonnegative gut, conc"]) == 0
    assert "proved    nonnegative gut, conc" in capsys.readouterr().out
    assert main([*command, "--export", "c"]) == 0
    assert "void f(double t" in capsys.readouterr().out
    assert main(command[:-1]) == 2
