"""Fits that used to go wrong in silence: rare rows, overflow, extreme scales and poor starts."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import srlang
from srlang.expr.operators import evaluate
from srlang.language import parse_formula
from srlang.models.convergence import factor_exp_out_of_log
from srlang.problem.options import Options
from srlang.problem.problem import SAMPLE_ROWS, Problem
from tests.shared_data import get_shared_path

QUIET = {"workers": 1, "progress": False}


def make_rare_events(seed):
    random = np.random.default_rng(seed)
    X = random.normal(size=(50_000, 2))
    return X, 1.0 * (random.random(len(X)) < expit(X @ [1.5, -1.2] - 8.5))


@pytest.mark.parametrize("seed", range(3))
def test_a_subsample_holds_the_rare_events_at_their_true_weight(seed):
    X, y = make_rare_events(seed)
    rows = Problem.build(X, y, Options.create(loss="bernoulli", rules=None)).subsample(SAMPLE_ROWS)
    weights = rows.root_weight**2 * rows.target
    sample, minibatch = np.split(weights, rows.starts[1:2])
    assert np.count_nonzero(sample) == y.sum()
    assert sample.sum() == pytest.approx(y.mean(), rel=0.05)
    assert minibatch.sum() == pytest.approx(y.mean(), rel=0.3)


@pytest.mark.parametrize("start", [None, {"a": 60, "b": 0, "c": 0}])
def test_rare_events_are_fitted_even_from_far_in_the_tail(start):
    X, y = make_rare_events(0)
    oracle = LogisticRegression(alpha=0, tol=1e-12, max_iter=1000).fit(X, y)
    options = {"params": start, "fit_starts": 1} if start else {}
    model = srlang.refit("1/(1 + exp(a + b*x1 + c*x2))", X, y, loss="bernoulli", **options)
    assert -model.values[0] == pytest.approx([*oracle.intercept_, *oracle.coef_[0]], rel=1e-4)


@pytest.mark.parametrize("loss", ["bernoulli", "poisson"])
def test_a_search_among_rare_events_beats_the_base_rate(loss):
    X, y = make_rare_events(1)
    search = srlang.fit(X, y, loss=loss, evaluations=1000, max_size=14, **QUIET)
    assert search.best.predict(X).mean() == pytest.approx(y.mean(), rel=0.2)
    assert search.best.loss < 0.85 * srlang.refit("a", X, y, loss=loss).loss


@pytest.mark.parametrize("slope", [0, 0.1])
def test_a_narrow_peak_in_a_long_table_is_fitted(slope):
    x = np.linspace(0, 100, 100_000)
    y = slope * x + 5 * np.exp(-(((x - 37.3) / 0.02) ** 2))
    data = {"x": x, "y": np.random.default_rng(0).normal(y, 0.01)}
    model = srlang.refit("k*x + a*exp(-((x - b)/c)^2)", data)
    assert np.abs(model.values[0]) == pytest.approx([slope, 5, 37.3, 0.02], rel=0.01, abs=1e-4)


@pytest.mark.parametrize("scale", [1e147, 1e-147])
def test_an_extreme_target_is_fitted(scale):
    x = np.linspace(1, 5, 50)
    model = srlang.refit("a*exp(b*x) + c", {"x": x, "y": scale * (np.exp(-0.7 * x) + 0.2)})
    assert model.values[0] / [scale, 1, scale] == pytest.approx([1, -0.7, 0.2])


@pytest.mark.parametrize("name", ["Lanczos1", "Lanczos2", "Lanczos3", "MGH10"])
def test_one_descent_from_nists_far_start_reaches_the_certified_values(name):
    directory = get_shared_path("data/nist")
    case = pd.read_csv(directory / "index.csv", index_col="name").loc[name]
    start = json.loads(case.start1)
    options = {"params": start, "fit_starts": 1, "loss": "mse"}  # NIST certifies unweighted fits
    model = srlang.refit(case.formula, directory / case.file, "y", **options)
    assert model.params == pytest.approx(json.loads(case.certified), rel=1e-5)


@pytest.mark.parametrize("start", [None, {"a": 2, "b": 3}])
def test_the_logarithm_of_plancks_law_is_fitted_beyond_overflow(start):
    x = np.geomspace(0.01, 500, 60)
    y = np.log(2 * x**3 / -np.expm1(-3 * x)) - 3 * x
    model = srlang.refit("log(a*x^3/expm1(b*x))", {"x": x, "y": y}, params=start)
    assert model.params == pytest.approx({"a": 2, "b": 3})


@pytest.mark.parametrize(
    "text",
    ["log(1 + exp(x))", "log(3*exp(x)/exp(x^2))", "log(x/(exp(x) - 2))", "log(9*x - exp(x))"],
)
def test_taking_exp_out_of_log_keeps_the_values(text):
    form, columns = parse_formula(text), {"x": np.linspace(1, 3, 5)}
    assert factor_exp_out_of_log(form) != form
    assert evaluate(factor_exp_out_of_log(form), columns) == pytest.approx(evaluate(form, columns))


def test_a_fit_that_stops_short_of_its_minimum_says_so():
    x = np.linspace(1, 5, 30)
    with pytest.warns(UserWarning, match=r"did not converge: exp\(b\*x\) reaches the end"):
        srlang.refit("log(sqrt(exp(b*x)) + x)", {"x": x, "y": 200 * x}, params={"b": 100})
