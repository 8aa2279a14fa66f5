import copy
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import optimize

import srlang
from srlang import SrlangError, refit

NUMPY = {name: getattr(np, name) for name in ("exp", "log", "sin", "cos", "pi")}
# fmt: off
CURVES = [
    ("Vmax*x/(Km + x)", {"Vmax": 3, "Km": 0.7}, np.linspace(0, 10, 20)),
    ("a*exp(-b*x) + c*exp(-d*x)", {"a": 3, "b": 2, "c": 1, "d": 0.2}, np.linspace(0, 10, 60)),
    ("A*exp(-(x - mu)**2/(2*s**2)) + c", {"A": -3, "mu": 6563, "s": 1.5, "c": 10},
     np.linspace(6500, 6600, 200)),
    ("A*exp(-x/tau)*cos(2*pi*x/T + phi)", {"A": 2, "tau": 4, "T": 0.4, "phi": 1},
     np.linspace(0, 10, 200)),
    ("L/(1 + exp(-k*(x - x0)))", {"L": 100, "k": 0.2, "x0": 1990}, np.linspace(1950, 2030, 30)),
    ("low + (high - low)/(1 + (K/x)**n)", {"low": 1, "high": 9, "K": 3, "n": 2.5},
     np.geomspace(0.01, 1000, 24)),
    ("a*log(x - b) + c", {"a": 2, "b": 99, "c": 3}, np.linspace(100, 130, 30)),
    # The forms of NIST's MGH09, MGH10, Rat43 and MGH17.
    ("b1*(x**2 + x*b2)/(x**2 + x*b3 + b4)", {"b1": 0.19, "b2": 0.19, "b3": 0.12, "b4": 0.14},
     np.geomspace(0.06, 4, 11)),
    ("b1*exp(b2/(x + b3))", {"b1": 5.6e-3, "b2": 6181, "b3": 345}, np.linspace(50, 125, 16)),
    ("b1/(1 + exp(b2 - b3*x))**(1/b4)", {"b1": 700, "b2": 5.3, "b3": 0.76, "b4": 1.3},
     np.linspace(1, 15, 15)),
    ("b1 + b2*exp(-x*b4) + b3*exp(-x*b5)",
     {"b1": 0.38, "b2": 1.9, "b3": -1.5, "b4": 0.013, "b5": 0.022}, np.linspace(0, 320, 33)),
]
# fmt: on


def sample(function, rows=40, noise=0.05, seed=0):
    x = np.linspace(0.5, 5, rows)
    errors = noise * np.random.default_rng(seed).normal(size=rows)
    return pd.DataFrame({"x": x, "y": function(x) + errors})


@pytest.mark.parametrize(("x_unit", "y_unit"), [(1, 1), (1e-9, 1e12), (1e14, 1e-34)])
@pytest.mark.parametrize(("formula", "truth", "x"), CURVES, ids=[c[0] for c in CURVES])
def test_with_no_start_it_matches_scipy_started_at_the_truth(formula, truth, x, x_unit, y_unit):
    def curve(values):
        return eval(formula, NUMPY | dict(zip(truth, values, strict=True)) | {"x": x})

    y = curve(truth.values())
    y += 0.01 * y.std() * np.random.default_rng(0).normal(size=len(x))
    oracle = optimize.least_squares(lambda v: curve(v) - y, [*truth.values()], x_scale="jac")
    model = refit(formula, {"x": x * x_unit, "y": y * y_unit})
    assert set(model.params) == set(truth)
    assert model.loss / y_unit**2 == pytest.approx(np.mean(oracle.fun**2), rel=1e-4)


@pytest.mark.parametrize("noise", [0, 0.05])
def test_of_equal_fits_the_plainest_is_given(noise):
    model = refit("A*sin(w*x + phi)", sample(lambda x: 2 * np.sin(9 * x - 0.5), noise=noise))
    assert model.params == pytest.approx({"A": 2, "w": 9, "phi": -0.5}, abs=0.05)


def test_starting_values_choose_between_equal_fits_but_do_not_trap():
    data = sample(lambda x: 3 * np.exp(-2 * x) + np.exp(-x / 5), noise=1e-4)
    for fast, slow in "bd", "db":
        model = refit("a*exp(-b*x) + c*exp(-d*x)", data, params={fast: 3, slow: 0.1})
        assert model.params[fast] == pytest.approx(2, rel=0.01)
    wave = sample(lambda x: np.sin(9 * x))
    assert refit("sin(w*x)", wave, params={"w": 1}).params["w"] == pytest.approx(9, rel=0.01)
    assert refit("sin(w*x)", wave, params={"w": 1}, fit_starts=1).params["w"] < 3


def test_bounds_match_scipy_and_may_fix_a_parameter():
    data = sample(lambda x: 3 * np.exp(-x) - 0.5)
    model = refit("a*exp(-k*x) + c", data, bounds={"c": (0, None), "k": (0.1, 10)})
    limits = [-np.inf, 0.1, 0], [np.inf, 10, np.inf]
    oracle, _ = optimize.curve_fit(
        lambda x, a, k, c: a * np.exp(-k * x) + c, data.x, data.y, [1, 1, 1], bounds=limits
    )
    assert [*model.params.values()] == pytest.approx(oracle, rel=1e-3, abs=1e-8)
    assert model.parameter_table().loc["c", ["low", "note"]].tolist() == [0, "at its bound"]
    fixed = refit("a*exp(-k*x) + c", data, bounds={"k": (1, 1)})
    written = refit("a*exp(-x) + c", data)
    assert fixed.standard_errors == pytest.approx(written.standard_errors | {"k": 0})


def test_a_constraint_is_repaired_and_proved_in_every_view():
    views = {"up": sample(lambda x: x - 0.6), "down": sample(lambda x: 2 * x + 1)}
    model = refit("a*x + b", views, constraints="bounds f in [0, inf] where x in [0, 5]")
    assert model.feasible and [v.status for v in model.verdicts] == ["proved"]
    through_origin = refit("a*x", views["up"])
    assert 0 <= model.params["b"]["up"] < 0.01
    assert model.views["up"].loss == pytest.approx(through_origin.loss, rel=0.02)
    assert model.views["down"].params == pytest.approx(refit("a*x + b", views["down"]).params)


def test_a_constraint_that_cannot_be_met_gives_a_model_that_says_so():
    with pytest.warns(UserWarning, match="contradict"):
        model = refit("x + b", sample(lambda x: x), constraints="monotone_dec(x)")
    assert not model.feasible and model.verdicts[0].status == "violated"
    assert model.params["b"] == pytest.approx(0, abs=0.05)


def test_a_model_is_refitted_to_other_data_and_param_gets_a_name():
    first = refit("param*x**p1", sample(lambda x: 2 * x**1.5, noise=0))
    assert first.params == pytest.approx({"p2": 2, "p1": 1.5})
    assert refit(first, sample(np.sqrt, noise=0)).params == pytest.approx({"p2": 1, "p1": 0.5})
    assert refit("2*x", sample(lambda x: 2 * x, noise=0)).loss == 0


def test_large_data_are_fitted_on_all_rows():
    data = sample(lambda x: 2 * x + 1, rows=50_000, noise=1)
    assert [*refit("a*x + b", data).params.values()] == pytest.approx(np.polyfit(data.x, data.y, 1))


COLUMNS = ["x", "T", "S", "time", "temp", "Tmax", "omega", "pressure", "theta", "flow_rate", "RH %"]


def make_wide_table(columns):
    values = np.random.default_rng(0).uniform(1, 2, (8, len(columns) + 1))
    return pd.DataFrame(values, columns=[*columns, "y"])


PARAMETER_NAMES = (
    "a b c k n x0 T0 t0 Km Kd Vmax tau p1 beta delta rate amp omega0 omega_c temp_ref tempRef "
    "slope offset mu sigma EC50 Ea xc phase time0 lambda"
)


@pytest.mark.parametrize("name", PARAMETER_NAMES.split())
def test_ordinary_parameter_names_are_accepted(name):
    assert [*refit(f"{name}*x", make_wide_table(COLUMNS), fit_starts=1).params] == [name]


@pytest.mark.parametrize(
    ("formula", "columns"),
    [("k*K", ["K"]), ("a*(x1 - x0)", ["x1", "x2"]), ("x0*x1*x2", ["x1", "x2"]), ("p1*p", ["p"])],
)
def test_a_namesake_is_a_parameter_where_the_formula_shows_it(formula, columns):
    assert refit(formula, make_wide_table(columns), fit_starts=1).params


@pytest.mark.parametrize(
    ("typo", "meant"),
    [
        *zip(["X", "t", "tmep", "tmp", "Time"], ["x", "T", "temp", "temp", "time"], strict=True),
        *zip(["presure", "press", "RH"], ["pressure", "pressure", "`RH %`"], strict=True),
        *zip(["flowrate", "flow", "thetta"], ["flow_rate", "flow_rate", "theta"], strict=True),
        *zip(["z0", "z3", "z", "z_1", "Z2"], ["z1", "z1", "z1", "z1", "z2"], strict=True),
    ],
)
def test_a_mistyped_column_is_refused_unless_declared(typo, meant):
    data, formula = make_wide_table([*COLUMNS, "z1", "z2"]), f"a*{typo} + S"
    with pytest.raises(SrlangError, match=f"Did you mean '{meant}'"):
        refit(formula, data)
    with pytest.raises(SrlangError, match=f"Did you mean '{meant}'"):
        srlang.Search(data, start=formula)
    assert typo in refit(formula, data, params=[typo], fit_starts=1).params


@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [
        ("a*y", {}, "predict itself"),
        ("a*u + b", {}, "uses no column"),
        ("a*x + z", {"features": ["x"]}, "not one of the inputs"),
        ("a*x", {"params": ["x"]}, "input column"),
        ("amp*x", {"params": {"ampl": 1}}, "Did you mean 'amp'"),
        ("a*x", {"params": {"a": "one"}}, "must be a number"),
        ("a*x", {"params": [1.5]}, "names or starting values"),
        ("a*x", {"bounds": {"a": (2, 1)}}, "low <= high"),
        ("a*x", {"bounds": {"a": 1}}, "low <= high"),
        ("a*x", {"bounds": [(0, 1)]}, "map names"),
        ("a*log(x - 3)", {}, "nan at x = "),
        ("a*x", {"sigmas": "z"}, "Did you mean 'sigma'"),
        (3, {}, "A formula is text"),
    ],
)
def test_bad_input_names_its_cause(formula, options, words):
    with pytest.raises(SrlangError, match=words):
        refit(formula, make_wide_table(["x", "z"]), **options)


def test_models_copy_and_survive_another_process():
    views = {k: sample(lambda x, k=k: k * x + 1) for k in (1, 2)}
    model = refit("a*x + b", views, validation=0.25, bounds={"a": (0, 9)})
    expected = model.views[2].validation_loss
    assert "all_rows" not in vars(pickle.loads(pickle.dumps(model)).problem)
    assert copy.deepcopy(model).parameter_table().equals(model.parameter_table())
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer).validation_loss)"
    run = subprocess.run(
        [sys.executable, "-c", code], input=pickle.dumps(model.views[2]), capture_output=True
    )
    assert float(run.stdout) == expected
