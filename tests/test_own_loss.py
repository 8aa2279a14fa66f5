"""A loss that the user writes, errors in the inputs, and validation by group."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import optimize
from sklearn.linear_model import QuantileRegressor

import srlang
from srlang.ui.cli import main

QUIET = {"workers": 1, "progress": False}
METHODS = ["symregg", "nsga2", "nsga3", "gp", "exhaustive"]


def make_table(rows=80, seed=0):
    random = np.random.default_rng(seed)
    x, w = random.uniform(1, 5, rows), random.uniform(0.5, 2, rows)
    return pd.DataFrame({"x": x, "y": random.normal(3 * x + 1, 0.2), "w": w})


def run_small_search(data, method="symregg", **options):
    sizes = {"max_size": 5 if method in ("exhaustive", "symregg") else 9, "population": 50}
    return srlang.fit(
        data, method=method, operators="+ * /", evaluations=600, **sizes, **QUIET, **options
    )


@pytest.mark.parametrize(
    ("formula", "ours"),
    [
        ("(f - y)^2", {"loss": "mse"}),
        ("abs(y - f)", {"loss": "mae"}),
        ("log(f/y)^2", {"loss": "log"}),
    ],
)
def test_a_formula_for_one_of_our_losses_fits_alike(formula, ours):
    own = srlang.refit("a*x^b + c", make_table(), "y", features="x", loss=formula)
    known = srlang.refit("a*x^b + c", make_table(), "y", features="x", **ours)
    assert own.loss == pytest.approx(known.loss, rel=1e-5)
    assert own.params == pytest.approx(known.params, rel=1e-2)
    assert own.standard_errors == pytest.approx(known.standard_errors, rel=0.5)


def test_a_weighted_quantile_agrees_with_linear_programming():
    data = make_table(200)
    model = srlang.refit("a*x + b", data, loss="w*max(0.9*(y - f), 0.1*(f - y))")
    oracle = QuantileRegressor(quantile=0.9, alpha=0).fit(data[["x"]], data.y, data.w)
    errors = data.y - oracle.predict(data[["x"]])
    assert (model.target, model.features) == ("y", ("x",))
    assert model.loss == pytest.approx(
        np.mean(data.w * np.maximum(0.9 * errors, -0.1 * errors)), rel=1e-4
    )


def test_a_loss_may_be_negative_and_undefined_at_the_target():
    data = make_table().assign(y=lambda d: np.random.default_rng(0).poisson(np.exp(d.x - 2)))
    own = srlang.refit("exp(a*x + b)", data, "y", features="x", loss="f - y*log(f)")
    known = srlang.refit("exp(a*x + b)", data, "y", features="x", loss="poisson")
    rates = known.predict(data)
    assert own.params == pytest.approx(known.params, rel=1e-4)
    assert own.loss == pytest.approx(np.mean(rates - data.y * np.log(rates))) and own.loss < 0


def test_the_best_prediction_need_not_be_the_target():
    model = srlang.refit("a*x + b", make_table(), "y", loss="(f - 2*y - w)^2 + 7")
    data = make_table()
    assert model.values[0] == pytest.approx(np.polyfit(data.x, 2 * data.y + data.w, 1), rel=1e-6)


def test_standard_errors_are_whites():
    data = make_table()
    model = srlang.refit("a*x + b", data, "y", features="x", loss="(f - y)^2")
    design = np.column_stack([data.x, np.ones(len(data))])
    shares = np.linalg.pinv(design) * (data.y - model.predict(data)).to_numpy()
    assert model.covariance.to_numpy() == pytest.approx(shares @ shares.T * 80 / 78, rel=1e-4)


@pytest.mark.parametrize("method", METHODS)
def test_every_method_takes_a_formula(method):
    data, new = make_table(), make_table(seed=1)
    search = run_small_search(data, method, loss="w*abs(f - y)", constraints="monotone_inc(x)")
    for found in search, pickle.loads(pickle.dumps(search)).revise(constraints=None):
        best = found.best
        assert best.loss == pytest.approx(np.mean(data.w * abs(best.predict(data) - data.y)))
        assert best.score(new) == pytest.approx(np.mean(new.w * abs(best.predict(new) - new.y)))
        assert found.top(1, by=new).new_loss.iloc[0] <= best.score(new) * 1.001 < 0.3


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        ("abs(y)", "does not use the prediction"),
        ("abs(f - yy)", "'yy', which is no column"),
        ("abs(f - w)", "must compare f with the target 'y'"),
        ("f - y", "falls without end"),
        ("log(abs(f - y))", "falls without end"),
        ("sqrt(-y)*f^2", "no finite value"),
        ("param*(f - y)^2", "cannot have a parameter"),
        ("abs(f - y", r"\("),
        ("hubr", "Did you mean 'huber'"),
    ],
)
def test_a_bad_loss_is_refused(loss, message):
    with pytest.raises(srlang.SrlangError, match=message):
        srlang.Search(make_table(), "y", loss=loss)


def load_pearson_york():
    """Pearson's points (1901) with York's weights (1966)."""
    x = [0, 0.9, 1.8, 2.6, 3.3, 4.4, 5.2, 6.1, 6.5, 7.4]
    y = [5.9, 5.4, 4.4, 4.6, 3.5, 3.7, 2.8, 2.8, 2.4, 1.5]
    dx = np.array([1000, 1000, 500, 800, 200, 80, 60, 20, 1.8, 1]) ** -0.5
    dy = np.array([1, 1.8, 4, 8, 20, 20, 70, 70, 100, 500]) ** -0.5
    return pd.DataFrame({"x": x, "dx": dx, "dy": dy, "y": y})


def test_a_line_with_errors_in_both_has_yorks_solution():
    model = srlang.refit("a*x + b", load_pearson_york(), sigma={"y": "dy", "x": "dx"})
    assert model.values[0] == pytest.approx([-0.480533, 5.479910], rel=1e-5)
    assert [*model.standard_errors.values()] == pytest.approx([0.057985, 0.294971], rel=1e-3)
    assert model.chi2 == pytest.approx(11.8663, rel=1e-4)
    assert model.score(load_pearson_york()) == pytest.approx(model.loss)


def make_noisy_inputs(rows=60, seed=0):
    random, x = np.random.default_rng(seed), np.linspace(0.3, 4, rows)
    return pd.DataFrame({"x": random.normal(x, 0.03), "y": random.normal(5 / x + 1, 0.03)})


def test_a_curve_agrees_with_orthogonal_distance_regression():
    data = make_noisy_inputs()

    def distances(p):
        return np.append(data.y - p[0] / p[2:] - p[1], data.x - p[2:]) / 0.03

    oracle = optimize.least_squares(distances, [5, 1, *data.x])
    errors = np.sqrt(np.diag(np.linalg.inv(oracle.jac.T @ oracle.jac)))[:2]
    model = srlang.refit("a/x + b", data, sigma={"y": 0.03, "x": 0.03})
    assert np.abs((model.values[0] - oracle.x[:2]) / errors).max() < 0.3
    assert [*model.standard_errors.values()] == pytest.approx(errors, rel=0.05)
    new = make_noisy_inputs(4000, seed=1)
    low, high = model.predict_interval(new, level=0.9)
    assert np.mean((low < new.y) & (new.y < high)) == pytest.approx(0.9, abs=0.03)


@pytest.mark.parametrize("method", METHODS)
def test_every_method_takes_errors_in_the_inputs(method):
    search = run_small_search(make_noisy_inputs(), method, sigma={"y": 0.03, "x": 0.03})
    for found in search, pickle.loads(pickle.dumps(search)).revise(constraints="positive f"):
        assert 0.5 < found.best.reduced_chi2 < 1.5
        assert found.top(1, by=make_noisy_inputs(seed=1)).new_loss.iloc[0] < 3 * found.best.loss


def test_wiggles_gain_nothing_from_errors_in_the_inputs():
    sigma, start = {"y": 0.03, "x": 0.03}, "5/x + 1 + 0.05*sin(900*x)"
    search = srlang.fit(make_noisy_inputs(), sigma=sigma, start=start, evaluations=3000, **QUIET)
    assert search.best.size == 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sigma": {"x": 0.1}}, "none for the target"),
        ({"sigma": {"y": 0.1, "z": 0.1}}, "neither the target nor an input"),
        ({"sigma": {"y": 0, "x": 0.1}}, "positive number"),
        ({"sigma": {"y": 0.1, "x": 0.1}, "loss": "mae"}, "squared"),
        ({"sigma": 0.1, "loss": "(f - y)^2"}, "does not go with"),
        ({"validation": "batch"}, "no column 'batch'"),
        ({"validation": "one"}, "at least 2 groups"),
    ],
)
def test_bad_error_bars_and_groups_are_refused(options, message):
    with pytest.raises(srlang.SrlangError, match=message):
        srlang.Search(make_table().assign(one="a"), "y", **options)


@pytest.mark.parametrize("view", [None, "side"])
def test_whole_groups_are_held_out(view):
    data = make_table().assign(w=np.arange(80) // 10, side=[*"ab"] * 40)
    search = run_small_search(data, target="y", validation="w", view=view)
    held = search.problem.data.restore_order(search.problem.held_out)
    assert search.features == ("x",)
    assert set(data.w[held]).isdisjoint(data.w[~held]) and held.mean() == 0.25
    assert search.best.validation_loss == pytest.approx(search.best.score(data[held]))
    revised = pickle.loads(pickle.dumps(search)).revise(rules=None)
    assert (revised.problem.held_out == search.problem.held_out).all()


def test_the_estimator_leaves_out_the_columns_of_the_loss():
    data = make_table()
    estimator = srlang.SymbolicRegressor(loss="w*abs(f - y)", evaluations=100, workers=1)
    assert estimator.fit(data[["x", "w"]], data.y).search_.features == ("x",)


@pytest.mark.parametrize(
    "flags", [["--loss", "w*abs(f - y)"], ["--sigma", "y=w,x=0.1"], ["--validation", "w"]]
)
def test_the_command_line_takes_them(flags, tmp_path, capsys):
    make_table().to_csv(path := tmp_path / "data.csv", index=False)
    main(["fit", str(path), "--evaluations", "200", "--workers", "1", "--json", *flags])
    assert "x" in json.dumps(json.loads(capsys.readouterr().out)["best"])
