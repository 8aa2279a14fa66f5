"""Every loss and option works in every method, with and without constraints."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn import metrics

import srlang
from srlang.expr.expression import Op

RANDOM = np.random.default_rng(0)
X = np.linspace(0.5, 4, 80)
BARS = np.linspace(0.02, 0.2, 80)
DATA = pd.DataFrame({"x": X, "y": 3 * X / (0.7 + X) + BARS * RANDOM.normal(size=80)})
TARGETS = {
    "poisson": RANDOM.poisson(np.exp(0.8 * X)),
    "bernoulli": RANDOM.binomial(1, special.expit(2 * X - 4)),
}
ORACLES = {
    "mse": metrics.mean_squared_error,
    "relative": lambda y, f: np.mean((f / y - 1) ** 2),
    "log": lambda y, f: np.mean(np.log(f / y) ** 2),
    "mae": metrics.mean_absolute_error,
    "gaussian": lambda y, f: -stats.norm.logpdf(y, f, np.mean((y - f) ** 2) ** 0.5).mean(),
    "poisson": lambda y, f: -stats.poisson.logpmf(y, f).mean(),
    "bernoulli": metrics.log_loss,
}
LINK_SIZES = {"poisson": 1, "bernoulli": 5}
METHODS = ["symregg", "nsga2", "nsga3", "gp", "exhaustive"]


@pytest.fixture(params=[None, "monotone_inc(x) on [0.25, 8]"], ids=["free", "constrained"])
def constraints(request):
    return request.param


@pytest.fixture(params=[*METHODS, *(f"{method} as published" for method in METHODS)])
def fit(request, constraints):
    method, _, as_published = request.param.partition(" ")

    def run(data, size=5, **options):
        """`size` is what the formulas need, besides a link or the published NSGA's scaling."""
        size += LINK_SIZES.get(options.get("loss"), 0) + 4 * (
            "nsga" in method and bool(as_published)
        )
        usual = {"evaluations": 400, "max_size": size, "population": 60, "operators": "+ - * / exp"}
        if method == "exhaustive":
            # It multiplies both by up to 25. A start may use operators that the search does not.
            usual |= {"fit_starts": 1, "fit_iterations": 10}
            usual |= {"operators": "exp"} if "start" in options else {}
        elif method == "symregg" and as_published:
            # It fits a line once, as a*(b - x), where a start fails if b has the wrong sign.
            usual |= {"fit_starts": 16}
        search = srlang.fit(
            data,
            method=method,
            as_published=bool(as_published),
            constraints=constraints,
            progress=False,
            workers=1,
            **usual | options,
        )
        for model in search.models:
            assert model.feasible and model.size <= search.options.max_size
            for view in [*model.views.values()] or [model] if constraints else []:
                curve = view.predict(np.linspace(0.25, 8, 200))
                assert np.all(curve[1:] >= curve[:-1] - 1e-9 * np.abs(curve[:-1]))
        return search

    return run


@pytest.mark.parametrize("loss", ORACLES)
def test_each_loss_is_what_it_says(fit, loss):
    data = DATA.assign(y=TARGETS.get(loss, DATA.y))
    search, oracle = fit(data, loss=loss), ORACLES[loss]
    for model in search.models:
        assert model.loss == pytest.approx(oracle(data.y, model.predict(data)))
    assert search.best.loss < oracle(data.y, np.full(80, data.y.mean()))


def test_sigma_weights_the_fit(fit):
    data = DATA.assign(y=2 * X + 1, error=0.1)
    data.loc[3::16, ["y", "error"]] = -500, 1e4
    model = fit(data, sigma="error").best
    assert model.predict(X) == pytest.approx(2 * X + 1, rel=1e-3)
    assert model.chi2 == pytest.approx(np.sum(((model.predict(X) - data.y) / data.error) ** 2))


def test_validation_ranks_on_rows_that_were_not_fitted(fit):
    search = fit(DATA, 7, validation=0.25, loss="mse")
    (fitted,), (held,) = search.problem.split
    assert search.front.validation_loss.is_monotonic_decreasing
    for model in search.models:
        squares = ((model.predict(DATA) - DATA.y) ** 2).to_numpy()[search.problem.data.source_rows]
        assert model.loss == pytest.approx(squares[fitted].mean())
        assert model.validation_loss == pytest.approx(squares[held].mean())


@pytest.mark.parametrize("most", [0, 1, 2])
def test_max_params_limits_every_formula(fit, most):
    search = fit(DATA, 7, max_params=most)
    assert max(len(model.params) for model in search.models) <= most
    assert search.engine.archive.history.get_column("parameters").max() == most


def test_views_have_their_own_numbers(fit):
    views = {name: DATA.assign(y=k * X + 1 / k) for k, name in enumerate("uvw", 2)}
    model = fit(views).best
    for name, table in views.items():
        assert model.views[name].predict(X) == pytest.approx(table.y)


@pytest.mark.parametrize(
    ("start", "options"),
    [
        ("exp(c*x) - a/(b + x)", {}),
        ("exp(0.21*x) - 2.9/(0.6 + x)", {}),
        ("exp(x*b*2/7) - a/(b + x)", {"max_params": 2}),
    ],
)
def test_a_start_is_fitted_and_kept(fit, start, options):
    data = DATA.assign(y=np.exp(0.2 * X) - 3 / (0.7 + X))
    assert fit(data, 16, start=start, evaluations=100, **options).front.loss.min() < 1e-10


@pytest.mark.parametrize("method", METHODS)
def test_a_start_is_fitted_in_every_view(method):
    views = {w: DATA.assign(y=np.sin(w * X) / w) for w in (2, 9, 5)}
    options = {"max_size": 6, "operators": "+ *", "evaluations": 1, "progress": False}
    assert srlang.fit(views, method=method, start="a*sin(w*x)", **options).best.loss < 1e-20


@pytest.mark.parametrize("loss", TARGETS)
def test_a_start_under_a_likelihood_is_the_mean(loss):
    data, start = DATA.assign(y=TARGETS[loss]), "x^2/(a + x^2)" if loss == "bernoulli" else "a*x^2"
    for formula in start, srlang.fit(data, loss=loss, evaluations=300, progress=False).best:
        search = srlang.fit(data, loss=loss, start=formula, evaluations=1, progress=False)
        assert search.best.loss <= srlang.refit(formula, data, loss=loss).loss + 1e-6


@pytest.mark.parametrize("method", METHODS)
def test_a_parameter_may_recur(method):
    data = DATA.assign(y=1.7 * (X + 1.7))
    options = {"max_params": 1, "max_size": 5, "operators": "+ *", "population": 200}
    model = srlang.fit(data, method=method, evaluations=3000, progress=False, **options).best
    assert [*model.params.values()] == pytest.approx([1.7])
    assert sum(node.op == Op.SHARED for node in model.form.iter_nodes()) == 2
