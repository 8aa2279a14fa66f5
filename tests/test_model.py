"""A model's losses, uncertainty, rounding and export, against SciPy, scikit-learn and SymPy."""

import numpy as np
import pandas as pd
import pytest
import sympy
from scipy import optimize, special, stats
from sklearn import linear_model, metrics

from srlang import SrlangError, refit
from srlang.expr.expression import Expr, Op, call, variable
from srlang.expr.operators import BY_NAME
from srlang.fitting.jacobian import JacobianEvaluator
from tests.searches import select_most_probable

LOGISTIC = "1/(1 + exp(-(a*x + b)))"
NEW = pd.DataFrame({"x": [0.2, 2.0, 7.0]})


def evaluate_saturation(x, top, half):
    return top * x / (half + x)


def sample(function, rows=30, noise=0.05, seed=0):
    random, x = np.random.default_rng(seed), np.linspace(0, 5, rows)
    return pd.DataFrame({"x": x, "y": function(x) + noise * random.normal(size=rows)})


def make_sigma_table(seed=0):
    sigmas = np.linspace(0.02, 0.2, 30)
    return sample(lambda x: evaluate_saturation(x, 3, 0.7), noise=sigmas, seed=seed).assign(
        error=sigmas
    )


def make_count_table(loss, rows=300, seed=0):
    random = np.random.default_rng(seed)
    x = random.uniform(0, 4, rows)
    chance = special.expit(1.5 * x - 3)
    y = random.poisson(np.exp(0.6 * x)) if loss == "poisson" else random.binomial(1, chance)
    return pd.DataFrame({"x": x, "y": y})


@pytest.mark.parametrize("sigma", [None, "error"])
@pytest.mark.parametrize("loss", ["mse", "gaussian"])
def test_least_squares_matches_curve_fit(loss, sigma):
    data = make_sigma_table()
    model = refit("top*x/(half + x)", data, "y", features="x", sigma=sigma, loss=loss)
    sigmas = data.error.to_numpy() if sigma else None
    values, covariance = optimize.curve_fit(
        evaluate_saturation,
        data.x,
        data.y,
        sigma=sigmas,
        absolute_sigma=bool(sigma),
        xtol=1e-14,
        ftol=1e-14,
    )
    assert [*model.params.values()] == pytest.approx(values, rel=1e-6)
    assert model.covariance.to_numpy() == pytest.approx(covariance, rel=1e-5)

    residuals, errors = data.y - evaluate_saturation(data.x, *values), np.sqrt(np.diag(covariance))
    mse = np.average(residuals**2, weights=sigmas**-2 if sigma else None)
    likelihood = -stats.norm.logpdf(residuals, scale=sigmas if sigma else mse**0.5).mean()
    assert model.loss == pytest.approx(mse if loss == "mse" else likelihood)
    chi2 = np.sum((residuals / sigmas) ** 2) if sigma else None
    assert (model.chi2, model.reduced_chi2) == pytest.approx((chi2, chi2 and chi2 / 28))

    law = stats.norm() if sigma else stats.t(28)
    table = model.parameter_table(0.9, method="wald")
    assert table.low.to_numpy() == pytest.approx(values + law.ppf(0.05) * errors, rel=1e-5)
    slopes = optimize.approx_fprime(values, lambda v: evaluate_saturation(NEW.x.to_numpy(), *v))
    variance = np.diag(slopes @ covariance @ slopes.T)
    scatter = 0.3**2 if sigma else np.sum(residuals**2) / 28
    for kind, total in ("confidence", variance), ("prediction", variance + scatter):
        low, high = model.predict_interval(NEW.assign(error=0.3), kind=kind)
        assert (low + high) / 2 == pytest.approx(model.predict(NEW))
        assert (high - low) / 2 == pytest.approx(law.ppf(0.975) * total**0.5, rel=1e-4)


@pytest.mark.parametrize("loss", ["poisson", "bernoulli"])
def test_likelihoods_match_a_generalised_linear_model(loss):
    data, is_count = make_count_table(loss), loss == "poisson"
    model = refit("exp(a*x + b)" if is_count else LOGISTIC, data, loss=loss)
    oracle = (
        linear_model.PoissonRegressor(alpha=0, tol=1e-12)
        if is_count
        else linear_model.LogisticRegression(alpha=0, tol=1e-12)
    ).fit(data[["x"]], data.y)
    values = np.append(oracle.coef_, oracle.intercept_)
    assert [*model.params.values()] == pytest.approx(values, abs=1e-5)

    law, mean = (stats.poisson, np.exp) if is_count else (stats.bernoulli, special.expit)

    def surprise(v):
        return -law.logpmf(data.y, mean(v[0] * data.x + v[1])).sum()

    assert model.loss == pytest.approx(surprise(values) / len(data))
    steps, signs = 1e-4 * np.eye(2), [(1, 1), (1, -1), (-1, 1), (-1, -1)]
    hessian = [
        [sum(s * t * surprise(values + s * u + t * v) for s, t in signs) / 4e-8 for u in steps]
        for v in steps
    ]
    covariance = np.linalg.inv(hessian)
    assert model.covariance.to_numpy() == pytest.approx(covariance, rel=1e-3)
    design = np.column_stack([NEW.x, np.ones(3)])
    reach = stats.norm.ppf(0.975) * np.diag(design @ covariance @ design.T) ** 0.5
    low, high = model.predict_interval(NEW, kind="confidence")
    assert low == pytest.approx(mean(design @ values - reach), rel=1e-3)
    assert high == pytest.approx(mean(design @ values + reach), rel=1e-3)

    fresh = make_count_table(loss, 2000, seed=1)
    low, high = model.predict_interval(fresh, 0.9)
    assert np.mean((low <= fresh.y) & (fresh.y <= high)) > 0.89 and np.all(low % 1 == 0)
    assert model.score(fresh) == pytest.approx(-law.logpmf(fresh.y, model.predict(fresh)).mean())


@pytest.mark.parametrize("sigma", [None, "error"])
def test_mae_matches_median_regression(sigma):
    data = make_sigma_table()
    weights = 1 / data.error if sigma else None
    model = refit("a*x + b", data, "y", features="x", loss="mae", sigma=sigma)
    oracle = linear_model.QuantileRegressor(alpha=0).fit(data[["x"]], data.y, weights)
    best = metrics.mean_absolute_error(data.y, oracle.predict(data[["x"]]), sample_weight=weights)
    assert model.loss == pytest.approx(best, rel=1e-5)


def test_mae_has_the_errors_of_a_median():
    y = np.random.default_rng(0).standard_cauchy(20_000)
    model = refit("level", {"x": np.arange(len(y)), "y": y}, loss="mae")
    assert model.standard_errors["level"] == pytest.approx(np.pi / 2 / len(y) ** 0.5, rel=0.1)
    assert model.predict_interval([0], 0.5).high == pytest.approx(1, rel=0.1)


@pytest.mark.parametrize("name", BY_NAME)
def test_slopes_match_sympy(name):
    operator, (x, p) = BY_NAME[name], sympy.symbols("x p", real=True)
    inner, index = Expr(Op.SHARED, name="p") * variable("x"), 5.0 if name == "acosh" else 0.9
    form = call(operator.op, *[inner, inner + 1][: operator.arity])
    exact = operator.sympy(sympy, *[p * x, p * x + 1][: operator.arity]).diff(p)
    _, slopes = JacobianEvaluator(form, {"x": np.array([index])}, [0, 1]).evaluate(np.array([0.4]))
    assert slopes[0, 0] == pytest.approx(float(exact.subs({x: index, p: 0.4})))


@pytest.mark.parametrize("rows", [0, 1, 140_001])
@pytest.mark.parametrize("formula", ["a", "x", "exp(a)*x - (x + a)/powabs(x + 1, a - sin(x)*x)"])
def test_predict_gives_numpys_values_on_any_number_of_rows(formula, rows):
    model, x = refit(formula, sample(np.sqrt), fit_starts=1), np.linspace(-1, 5, rows)
    names = vars(np) | model.params | {"x": x.copy(), "powabs": lambda a, b: np.abs(a) ** b}
    with np.errstate(all="ignore"):
        expected = eval(formula, names) + 0 * x
    np.testing.assert_allclose(model.predict({"x": x}), expected, rtol=1e-12)
    assert not np.shares_memory(model.predict(x), x) and np.array_equal(x, names["x"])


def test_what_the_data_cannot_identify_is_called_so():
    data = sample(lambda x: 2 * x + 1)
    redundant, plain = refit("a*b*x + c", data), refit("a*x + c", data)
    assert ["not identified" in note for note in redundant.parameter_table().note] == [1, 1, 0]
    expected = {"a": np.inf, "b": np.inf, "c": plain.standard_errors["c"]}
    assert redundant.standard_errors == pytest.approx(expected)
    assert redundant.predict_interval(NEW).low == pytest.approx(plain.predict_interval(NEW).low)

    held = refit("a*x + b*z + c", data.assign(z=1.0), "y")
    assert np.isfinite(held.predict_interval({"x": 1, "z": [1, 2]}).high).tolist() == [True, False]
    assert refit("a*x + c", data[:2]).standard_errors == {"a": np.inf, "c": np.inf}


def test_errors_follow_the_units_and_survive_an_offset_and_a_row_at_zero():
    data = sample(lambda x: 2 * x**1.5)
    assert all(0 < e < 0.1 for e in refit("a*x**b", data).standard_errors.values())
    slope = stats.linregress(data.x, data.y).stderr
    tiny = refit("a*x + b", data * [1e14, 1e-34])
    assert tiny.standard_errors["a"] * 1e48 == pytest.approx(slope)
    shifted = refit("a*x + b", data + np.array([1.7e9, 0]))
    assert shifted.standard_errors["a"] == pytest.approx(slope, rel=1e-4)


def test_each_view_has_its_own_numbers_errors_and_exports():
    views = {
        name: sample(lambda x, k=k: k * x + 1, noise=k / 10) for k, name in enumerate("uvw", 1)
    }
    data = pd.concat([table.assign(run=name) for name, table in views.items()])
    model = refit("a*x + b", data, view="run")
    assert model.parameter_table().index.tolist() == [(v, p) for v in "uvw" for p in "ab"]
    for name, table in views.items():
        line = stats.linregress(table.x, table.y)
        assert model.params["a"][name] == pytest.approx(line.slope)
        assert model.standard_errors["a"][name] == pytest.approx(line.stderr)
        assert model.covariance.loc[(name, "a"), "a"] == pytest.approx(line.stderr**2)
        standalone = model.views[name].predict_interval(NEW)
        assert model.predict_interval(NEW.assign(run=name)).low == pytest.approx(standalone.low)
        assert model.score(table, view=name) == pytest.approx(model.views[name].loss)
    assert model.score(data[::-1]) == pytest.approx(model.loss)
    assert refit("a*x + b", views).score({"w": views["w"]}) == pytest.approx(model.views["w"].loss)
    assert {s.name for s in model.sympy().free_symbols} == {"a", "b", "x"} and "a" in model.latex()
    with pytest.raises(SrlangError, match=r"model.views\['u'\].to_python"):
        model.to_python()
    with pytest.raises(SrlangError, match="Unknown view 'z'"):
        model.predict(NEW, view="z")
    with pytest.raises(SrlangError, match="Pass view="):
        model.predict(NEW)


def test_validation_rows_are_kept_out_of_the_fit():
    data = sample(np.sqrt)
    model = refit("a*x + b", data, validation=0.3)
    (fitted,), (held,) = (
        [data.iloc[model.problem.data.source_rows[rows]] for rows in part]
        for part in model.problem.split
    )
    assert len(held) == 9 and sorted([*fitted.index, *held.index]) == [*data.index]
    line = stats.linregress(fitted.x, fitted.y)
    assert (model.params["a"], model.standard_errors["a"]) == pytest.approx(
        (line.slope, line.stderr)
    )
    assert (model.loss, model.validation_loss) == pytest.approx(
        (model.score(fitted), model.score(held))
    )


def test_score_reads_new_data_as_the_fit_did():
    old, new = make_sigma_table(), make_sigma_table(seed=1)
    model = refit("top*x/(half + x)", old, sigma="error")
    expected = metrics.mean_squared_error(new.y, model.predict(new), sample_weight=new.error**-2)
    assert model.score(new[["error", "y", "x"]].assign(extra=1)) == pytest.approx(expected)
    assert model.score(new[["x"]].to_numpy(), new.y, sigma=new.error) == pytest.approx(expected)

    labelled = make_count_table("bernoulli").assign(y=lambda t: t.y.map({0: "no", 1: "yes"}))
    model, one_class = refit(LOGISTIC, labelled, loss="bernoulli"), labelled[labelled.y == "yes"]
    assert model.score(one_class) == pytest.approx(-np.log(model.predict(one_class)).mean())
    with pytest.raises(SrlangError, match="none of the model's classes"):
        model.score(one_class.assign(y="maybe"))


def test_a_rounded_model_is_scored_and_proved_again():
    data = sample(lambda x: 1.26e-12 * x, noise=0)
    model = refit("a*x", data, constraints="bounds f in [-1, 6.4e-12]")
    short = model.rounded(2)
    assert short.formula == "1.3e-12*x" and model.feasible and not short.feasible
    assert short.loss * 1e24 == pytest.approx(np.mean((0.04 * data.x) ** 2))


@pytest.mark.parametrize("noise", [0, 1e-3])
@pytest.mark.parametrize(
    ("formula", "function", "text", "free"),
    [
        ("a*x**b + c", lambda x: 2 * np.pi * np.sqrt(x), "2*pi*sqrt(x)", {}),
        ("a*x**b + c", lambda x: 1.2345 * x**2 - 1, "*x**2 - 1", {"a": 1.2345}),
        ("a*b*x", lambda x: 7.77 * x, "7.77*x", {"b": 7.77}),
    ],
)
def test_snapping_takes_the_constants_that_the_data_allow(formula, function, text, free, noise):
    model = refit(formula, sample(function, noise=noise, seed=3)).snapped()
    assert text in repr(model) and model.params == pytest.approx(free, rel=1e-3)
    assert model.loss <= 1.5 * noise**2 + 1e-25


def test_snapping_keeps_tiny_numbers_and_proofs():
    assert refit("h*x", sample(lambda x: 6.6 * x) * [1, 1e-34]).snapped().params
    data = sample(lambda x: 1.9999 * x, noise=0.01)
    assert refit("a*x", data).snapped().formula == "2*x"
    assert refit("a*x", data, constraints="bounds d(f, x) in [0, 1.99999]").snapped().params


@pytest.mark.parametrize(
    ("ask", "words"),
    [
        (lambda m: m.parameter_table(95), "such as 0.95"),
        (lambda m: m.predict_interval(NEW, kind="confidance"), "Did you mean 'confidence'"),
        (lambda m: m.predict_interval(NEW, sigma=1), "without error bars"),
        (lambda m: m.predict(NEW, view="a"), "no views"),
        (lambda m: m.rounded(0), "at least 1"),
        (lambda m: m.score(NEW), "no column 'y'"),
    ],
)
def test_bad_requests_name_their_cause(ask, words):
    with pytest.raises(SrlangError, match=words):
        ask(refit("a*x", sample(np.sqrt)))


@pytest.mark.parametrize("pole", [5.03, 2.505], ids=["just beyond the data", "amid them"])
def test_a_pole_is_chosen_only_if_it_is_decisively_better(pole):
    for height, wins in (0.5, False), (5, True):
        data = sample(lambda x: 2 * x + 1, rows=251)
        bump = 1 / (data.x - pole)
        data["y"] += height * bump / bump.abs().max()
        models = [refit(text, data) for text in ("a*x + b", f"a*x + b + c/(x - {pole})")]
        assert np.var(models[1].residuals) < 0.85 * np.var(models[0].residuals)
        assert select_most_probable(models) is models[wins]


@pytest.mark.filterwarnings("ignore:The fit of .* did not converge")  # no derivative at the cusp
def test_a_cusp_on_one_outlier_is_not_chosen():
    data = sample(lambda x: 2 + 0 * x, rows=201)
    data.loc[80, "y"] = 1.6
    plain, start = refit("a", data, loss="mse"), {"params": {"b": data.x[80]}, "fit_starts": 1}
    cusp = refit("a*(1 + powabs(x - b, 0.001)/4)", data, loss="mse", **start)
    assert cusp.loss < 0.85 * plain.loss
    assert select_most_probable([plain, cusp]) is plain


def test_a_formula_without_parameters_has_empty_tables():
    model = refit("2*x", sample(lambda x: 2 * x))
    assert model.parameter_table().empty and model.covariance.empty and not model.standard_errors
    assert model.snapped().formula == model.rounded().formula == "2*x"
    assert model.predict_interval(NEW, kind="confidence").low == pytest.approx(2 * NEW.x)
