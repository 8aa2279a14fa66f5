"""The search for differential equations, judged by SciPy's solutions from other initial states."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
import sympy
from ode_systems import PREDATION, add_noise, solve_system

import srlang
from srlang import SrlangError
from srlang.ui.cli import main

QUICK = {"workers": 1, "progress": False, "evaluations": 150}
TIMES = np.linspace(0, 12, 160)
DECAY_CHAIN = {"A": "-k*A", "B": "k*A - m*B", "C": "m*B"}, {"k": 0.8, "m": 0.3}
DUFFING = {"x": "v", "v": "g*u - d*v - a*x - b*x^3"}, {"g": 1.7, "d": 0.4, "a": 1.3, "b": 0.6}


def list_terms(system):
    """Return each equation's terms without their coefficients."""
    expanded = {state: sympy.expand(expr) for state, expr in system.sympy().items()}
    return {
        x: {str(t.as_coeff_Mul()[1]) for t in e.as_ordered_terms()} for x, e in expanded.items()
    }


def compute_error(system, model, initial, times=TIMES):
    """Return the largest error of a simulation from `initial`, relative to each state's range."""
    expected = solve_system(*model, initial, times)[[*model[0]]].to_numpy()
    simulated = system.simulate(times, dict(zip(model[0], initial, strict=True))).to_numpy()
    return (np.abs(simulated - expected) / np.ptp(expected, axis=0)).max()


@pytest.fixture(scope="module")
def predation():
    return add_noise(solve_system(*PREDATION, [8, 1], TIMES), "xy", 0.02, 0, is_proportional=True)


@pytest.fixture(scope="module")
def search(predation):
    return srlang.fit_ode(predation, workers=1, progress=False)


def test_recovers_predation_and_predicts_another_start(search):
    assert list_terms(search.best) == {"x": {"x", "x*y"}, "y": {"y", "x*y"}}
    assert compute_error(search.best, PREDATION, [3, 5]) < 0.05
    assert search.stop_reason == "settled"


def test_posterior_front_and_displays_agree(search):
    posterior, front = search.posterior, search.front
    assert posterior.probability.sum() == pytest.approx(1)
    assert posterior.probability.is_monotonic_decreasing and posterior.formula.is_unique
    assert front.formula[front.best].tolist() == [posterior.formula[0]]
    assert (
        search.candidates[0] is search.best and search.best.probability == posterior.probability[0]
    )
    assert all(line in str(search) for line in search.best.format_equations())
    assert "aligned" in search._repr_html_()


def test_clean_rational_law_is_exact():
    model = {"s": "r - v*s/(k + s)"}, {"r": 0.35, "v": 2.3, "k": 1.7}
    found = srlang.fit_ode(solve_system(*model, [9], TIMES), workers=1, progress=False)
    assert found.stop_reason == "solved"
    assert compute_error(found.best, model, [40]) < 1e-5


def test_same_seed_and_shuffled_rows_repeat_the_search(predation):
    first, second = (srlang.fit_ode(x, **QUICK) for x in (predation, predation[::-1]))
    assert first.best.formulas == second.best.formulas


def test_saved_search_continues_as_the_original(predation, tmp_path):
    original = srlang.fit_ode(predation, constraints="nonnegative x, y", **QUICK)
    original.save(tmp_path / "a.srlang")
    loaded = srlang.load(tmp_path / "a.srlang")
    assert str(loaded) == str(original) == str(pickle.loads(pickle.dumps(original)))
    assert str(loaded.run(300)) == str(original.run(300))


def test_checkpoint_resumes_and_refuses_other_data(predation, tmp_path):
    options = QUICK | {"checkpoint": tmp_path / "c.srlang"}
    first, second = (srlang.fit_ode(predation, **options) for _ in range(2))
    assert second.evaluations == first.evaluations and "Resumed" in second.notes[0]
    with pytest.raises(SrlangError, match="holds another search"):
        srlang.fit_ode(predation[:100], **options)


def test_states_measured_at_different_times_in_several_runs():
    runs = []
    for seed, initial in enumerate([[8, 1], [3, 4]]):
        times = np.sort(np.random.default_rng(seed).uniform(0, 12, 120))
        table = add_noise(solve_system(*PREDATION, initial, times), "xy", 0.03, seed)
        table.loc[::2, "x"] = table.loc[1::2, "y"] = np.nan
        runs.append(table.assign(pond=f"pond {seed}"))
    found = srlang.fit_ode(pd.concat(runs), run="pond", **QUICK)
    assert list_terms(found.best) == {"x": {"x", "x*y"}, "y": {"y", "x*y"}}


def test_second_order_with_an_input():
    times, inputs = np.linspace(0, 30, 400), {"u": lambda t: np.sin(1.3 * t) + np.cos(0.5 * t)}
    table = add_noise(solve_system(*DUFFING, [1, 0], times, inputs), "x", 0.01, 0)
    found = srlang.fit_ode(table.drop(columns="v"), inputs="u", order=2, **QUICK)
    assert list_terms(found.best) == {"x": {"u", "x", "x**3", "x_dot"}}


def test_each_view_has_its_own_parameters():
    rates, times = {"a": 0.5, "b": 0.9, "c": 1.6}, np.linspace(0, 5, 60)
    tables = [
        solve_system({"x": "-k*x^2"}, {"k": k}, [3], times).assign(batch=n)
        for n, k in rates.items()
    ]
    found = srlang.fit_ode(add_noise(pd.concat(tables), "x", 0.01, 0), view="batch", **QUICK)
    for name, rate in rates.items():
        assert (
            compute_error(found.best.views[name], ({"x": "-k*x^2"}, {"k": rate}), [4], times) < 0.02
        )


def test_few_rows():
    model, times = ({"n": "r*n - c*n^2"}, {"r": 0.9, "c": 0.012}), np.linspace(0, 9, 10)
    table = add_noise(solve_system(*model, [2], times), "n", 0.01, 0, is_proportional=True)
    assert compute_error(srlang.fit_ode(table, **QUICK).best, model, [20], times) < 0.05


def test_conserved_sum_is_offered_and_then_proved():
    table = add_noise(solve_system(*DECAY_CHAIN, [5, 1, 0], TIMES), "ABC", 0.03, 0)
    found = srlang.fit_ode(table, **QUICK)
    assert any("conserved A + B + C" in note for note in found.notes)
    best = found.revise(constraints="conserved A + B + C\nnonnegative A, B, C").best
    assert [verdict.status for verdict in best.verdicts] == ["proved", "proved"]
    assert list_terms(best) == {"A": {"A"}, "B": {"A", "B"}, "C": {"B"}}
    assert len(best.params) == 2  # each rate is shared by two equations
    assert not any("conserved A + B + C" in note for note in found.notes)


def test_forms_and_operators_restrict_the_equations(predation):
    forms = "form x' = x*g(y)\nform y' = d*x*y - c*y"
    best = srlang.fit_ode(predation, constraints=forms, operators="+ - *", **QUICK).best
    assert list_terms(best) == {"x": {"x", "x*y"}, "y": {"y", "x*y"}}
    assert [best.params["c"], best.params["d"]] == pytest.approx([0.9, 0.2], rel=0.05)


def test_hidden_state_from_a_form():
    model = {"gut": "-a*gut", "conc": "gut - e*conc"}, {"a": 1.5, "e": 0.3}
    table = add_noise(solve_system(*model, [10, 0], TIMES[:80]), ["conc"], 0.02, 0)
    forms = "form gut' = -ka*gut\nform conc' = gut + g(conc)"
    best = srlang.fit_ode(table.drop(columns="gut"), constraints=forms, **QUICK).best
    assert list_terms(best) == {"conc": {"gut", "conc"}, "gut": {"gut"}}
    assert best.rmse["conc"] < 0.025


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (3, {}, "too few rows"),
        (50, {"loss": "mae"}, "does not apply to fit_ode"),
        (50, {"order": 3}, "order must be 1 or 2"),
        (50, {"states": "x, z"}, "'z' is never measured"),
    ],
)
def test_bad_input_is_named(predation, rows, options, message):
    with pytest.raises(SrlangError, match=message):
        srlang.fit_ode(predation[:rows], **options)


def test_command_line_fits_saves_and_exports(predation, tmp_path, capsys):
    data, saved = str(tmp_path / "d.csv"), str(tmp_path / "s.srlang")
    predation.rename(columns={"t": "year"}).to_csv(data, index=False)
    flags = ["--time", "year", "--evaluations", "150", "--workers", "1", "--save", saved, "--json"]
    assert main(["fit-ode", data, *flags]) == 0
    assert (
        json.loads(capsys.readouterr().out)["best"]["formulas"] == srlang.load(saved).best.formulas
    )
    assert main(["export", saved, "python"]) == 0
    assert capsys.readouterr().out.strip() == srlang.load(saved).best.to_code().strip()


@pytest.fixture(scope="module")
def spring():
    return add_noise(solve_system({"x": "v", "v": "-4*x"}, {}, [1, 0], TIMES[:60]), "xv", 0.02, 0)


def test_energy_is_conserved_by_eliminating_parameters(spring):
    best = srlang.fit_ode(spring, constraints="conserved 4*x^2 + v^2", **QUICK).best
    path = best.simulate(TIMES, {"x": 3, "v": -1})
    assert (4 * path.x**2 + path.v**2).to_numpy() == pytest.approx(37, rel=1e-6)


def test_units_name_the_constant(spring):
    units = "units x: m, v: m/s, t: s\nconstant k: 1/s^2"
    best = srlang.fit_ode(spring, constraints=units, **QUICK).best
    assert best.feasible and best.probability > 0.5
    assert abs(best.params["k"]) == pytest.approx(4, rel=0.02)


def test_constant_state_has_no_terms():
    table = add_noise(solve_system({"x": "-0.7*x"}, {}, [3], TIMES[:60]), "x", 0.02, 0)
    best = srlang.fit_ode(table.assign(c=2.0), states="x, c", **QUICK).best
    assert best.formulas["c"] == "0" and list_terms(best)["x"] == {"x"}
