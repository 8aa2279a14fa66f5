"""Profile intervals and derived quantities, against direct computations with SciPy."""

import json
import math

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import optimize, stats

import srlang
from srlang import SrlangError, compare_models, refit
from srlang.ui.cli import main
from tests.shared_data import get_shared_path
from tests.test_counts import LOG_LINEAR, LOGISTIC, draw_counts, draw_successes

DECAY = "a*exp(-k*t)"


def draw_decay(rows=10, noise=0.8, seed=0, replicates=1):
    t = np.linspace(0, 4, rows).repeat(replicates)
    return pd.DataFrame(
        {"t": t, "y": np.random.default_rng(seed).normal(9 * np.exp(-t / 2), noise)}
    )


@pytest.fixture(scope="module")
def decay():
    return refit(DECAY, draw_decay(), loss="mse")


def get_interval(model, name, **settings):
    return model.parameter_table(**settings).loc[name, ["low", "high"]].tolist()


def find_profile_limits(compute_deviance, estimate, error, nuisance, threshold):
    """The oracle: nested scalar searches, for a model with one other parameter."""

    def compute_profile(value):
        bracket = nuisance, 1.01 * nuisance
        return optimize.minimize_scalar(lambda x: compute_deviance(value, x), bracket).fun

    level = compute_profile(estimate) + threshold
    return [
        optimize.brentq(lambda x: compute_profile(x) - level, estimate, estimate + side * error)
        for side in (-4, 6)
    ]


def test_the_profile_of_oxygen_demand_is_that_of_r():
    model = refit("a*(1 - exp(-k*Time))", get_shared_path("data/measured/BOD.csv"))
    assert get_interval(model, "a") == pytest.approx([14.05, 38.46], rel=1e-3)
    assert get_interval(model, "a", method="wald") == pytest.approx([12.21, 26.07], rel=1e-3)
    assert get_interval(model, "a", level=0.99)[1] == math.inf
    assert model.predict_inverse(18).high == math.inf  # the plateau may lie below 18


@pytest.mark.parametrize(
    "estimate, law",
    [
        (lambda m: m.estimate_quantity("log(2)/k"), lambda t, q, a: a * 2 ** (-t / q)),
        (lambda m: m.predict_inverse(3), lambda t, q, a: a * (3 / a) ** (t / q)),
        (lambda m: m.estimate_integral("t", 0, math.inf), lambda t, q, a: a * np.exp(-a * t / q)),
    ],
)
def test_a_quantity_has_the_error_and_profile_that_it_has_as_a_parameter(decay, estimate, law):
    found, data = estimate(decay), draw_decay()
    values, covariance = optimize.curve_fit(law, data.t, data.y, [found.value, 9])
    assert found[:2] == pytest.approx([values[0], covariance[0, 0] ** 0.5], rel=1e-4)

    def compute_squares(*values):
        return np.sum((data.y.values - law(data.t.values, *values)) ** 2)

    threshold = compute_squares(*values) / 8 * stats.t.ppf(0.975, 8) ** 2
    limits = find_profile_limits(compute_squares, *found[:2], values[1], threshold)
    assert found[2:] == pytest.approx(limits, rel=1e-3)


def test_the_profile_of_a_median_dose_follows_the_binomial_likelihood():
    data = draw_successes(8)
    found = refit(LOGISTIC, data, loss="binomial", trials="n").predict_inverse(0.5)

    def compute_deviance(dose, slope):
        chances = stats.logistic.cdf(slope * (data.x.values - dose))
        return -2 * stats.binom.logpmf(data.k.values, data.n.values, chances).sum()

    limits = find_profile_limits(compute_deviance, *found[:2], 1.1, stats.chi2.ppf(0.95, 1))
    assert found[2:] == pytest.approx(limits, rel=1e-3)


@pytest.mark.parametrize("scale", [1e-9, 1.0, 1e9])
def test_estimates_follow_the_units(decay, scale):
    model = refit(DECAY, draw_decay().eval(f"t = t*{scale}"), loss="mse")
    for estimate in lambda m: m.predict_inverse(0.5), lambda m: m.estimate_integral("t", 0, np.inf):
        assert np.divide(estimate(model), scale) == pytest.approx(estimate(decay), rel=1e-3)


def test_shared_parameters_of_a_linear_model_have_the_intervals_of_least_squares():
    data = pd.concat([draw_decay(seed=seed).assign(run=seed) for seed in range(3)])
    model = refit("a + b*t", data, "y", view="run", constraints="shared b", loss="mse")
    design = pd.get_dummies(data.run, dtype=float).assign(t=data.t)
    expected = sm.OLS(data.y, design).fit().conf_int().values
    ends = model.parameter_table()[["low", "high"]].values
    assert ends == pytest.approx(expected[[0, 3, 1, 3, 2, 3]], rel=1e-3)
    by_view = model.estimate_quantity("a")
    assert by_view[2][2:] == pytest.approx(expected[2], rel=1e-3)
    assert model.estimate_quantity("a", view=2) == pytest.approx(by_view[2])


@pytest.mark.parametrize("seed", [0, 2, 6, 13])
def test_a_finite_limit_in_a_curved_valley_lies_at_the_threshold(seed):
    def compute_curve(top, bottom, log_half, slope):
        return bottom + (top - bottom) * stats.logistic.cdf(slope * (log_half - np.log(x)))

    x = np.geomspace(0.1, 20, 9)
    y = np.random.default_rng(seed).normal(compute_curve(8, 1, np.log(2), 1.3), 0.5)
    start = {"a": 1, "b": 8, "c": 2, "d": 1.3}
    model = refit(
        "a + (b - a)/(1 + (x/c)^d)", {"x": x, "y": y}, params=start, fit_starts=1, loss="mse"
    )
    fitted, limit = model.params, model.estimate_quantity("b").high
    rest = [fitted["a"], np.log(fitted["c"]), fitted["d"]]
    for top in np.geomspace(fitted["b"], min(limit, 1000), 5):
        found = optimize.least_squares(lambda p, top=top: compute_curve(top, *p) - y, rest)
        rest = found.x
    height = np.sqrt(5 * (2 * found.cost / (9 * model.loss) - 1)) / stats.t.ppf(0.975, 5)
    # The least squares may lie at an infinite c, which an optimiser only approaches.
    assert height < 1 if limit > 1000 else height == pytest.approx(1, abs=0.05)


def test_a_profile_stops_at_a_bound(decay):
    limit = 1.05 * decay.params["k"]
    model = refit(DECAY, draw_decay(), bounds={"k": (0, limit)}, loss="mse")
    assert get_interval(model, "k") == pytest.approx([get_interval(decay, "k")[0], limit], 1e-3)
    assert model.estimate_quantity("1/k").low == pytest.approx(1 / limit)


@pytest.mark.parametrize("loss, noise", [("relative", 0.025), ("auto", 0.025), ("auto", 0.1)])
def test_intervals_allow_for_the_bias_of_relative_errors(loss, noise):
    x = np.linspace(1, 100, 20_000)
    y = np.random.default_rng(0).normal(2.7 * x, noise * 2.7 * x)
    model, error = refit("a*x", {"x": x, "y": y}, loss=loss), 2.7 * noise / len(x) ** 0.5
    unbiased = np.mean(y / x)
    low, high = get_interval(model, "a")
    assert low < unbiased - 1.5 * error and high == pytest.approx(unbiased + 2 * error, abs=error)
    if loss == "relative":
        band = np.ravel(model.predict_interval([1.0], kind="confidence"))
        assert band == pytest.approx([low, high], abs=0.1 * error)
    assert any("too near to 0" in note for note in model.notes) == (loss == "relative")


def test_calibration_of_a_line_gives_the_classical_interval():
    data = draw_decay().eval("y = y + 6*t")
    model, line = refit("a + b*t", data, loss="mse"), sm.OLS(data.y, sm.add_constant(data.t)).fit()
    found = model.predict_inverse(15, kind="prediction")
    ends = line.get_prediction([[1, found.high], [1, found.low]]).conf_int(obs=True)
    assert ends.diagonal() == pytest.approx([15, 15], rel=1e-6)
    error = line.get_prediction([[1, found.value]]).se_obs[0] / line.params["t"]
    assert found.standard_error == pytest.approx(error)


def test_other_inputs_are_held_at_given_values():
    data = draw_decay().assign(dose=[1.0, 2.0] * 5).eval("y = y*dose")
    model = refit("dose*a*exp(-k*t)", data, "y", loss="mse")
    a, k = model.params["a"], model.params["k"]
    assert model.predict_inverse(3, "t", {"dose": 2}).value == pytest.approx(np.log(a / 1.5) / k)
    assert model.predict_inverse(3, at={"t": 0}).value == pytest.approx(3 / a)
    area = model.estimate_integral("t", 1, 0, {"dose": 2}).value
    assert area == pytest.approx(2 * a / k * np.expm1(-k))
    with pytest.raises(SrlangError, match="Name the free one"):
        model.predict_inverse(3)
    with pytest.raises(SrlangError, match=r"at=\{'dose'"):
        model.estimate_integral("t", 0, 1)


def test_an_inverse_is_unique_and_never_lies_beyond_a_pole():
    x = np.linspace(0.2, 6, 12)
    peak = refit("a*x*exp(-k*x)", {"x": x, "y": 5 * x * np.exp(-x)})
    with pytest.raises(SrlangError, match=r"several solutions.*0\.259171, 2\.54264"):
        peak.predict_inverse(1)
    assert peak.predict_inverse(1, between=(1, math.inf)).value == pytest.approx(2.542641)
    saturation = refit("a*x/(b + x)", {"x": x, "y": 5 * x / (1 + x)})
    assert saturation.predict_inverse(4.9).value == pytest.approx(49)
    with pytest.raises(SrlangError, match="no solution"):
        saturation.predict_inverse(6)


@pytest.mark.parametrize(
    "formula, low, high, area",
    [
        ("a/sqrt(x)", 0, 4, 4),
        ("a/(1 + x^2)", -math.inf, math.inf, math.pi),
        ("a*exp(x)/(1 + exp(x))^2", 0, math.inf, 0.5),
        ("a*exp(-x)", 0, 1e9, 1),
        ("a/x", 1, math.inf, None),
        ("a/x", 0, 1, None),
        ("a/(x - 0.3)", 0, 1, None),
        ("a*sin(x)", 0, math.inf, None),
        ("a*sqrt(x)", -math.inf, 1, None),
    ],
)
def test_improper_integrals(formula, low, high, area):
    model = refit(formula, {"x": [1, 2, 3, 4], "y": [2, 1.2, 0.9, 0.5]}, loss="mse", fit_starts=1)
    if area is None:
        with pytest.raises(SrlangError, match="does not converge"):
            model.estimate_integral("x", low, high)
    else:
        assert model.estimate_integral("x", low, high).value == pytest.approx(
            area * model.params["a"]
        )


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda m: m.estimate_quantity("log(2)"), "names no parameter.*a, k"),
        (lambda m: m.estimate_quantity("log(2)/rate"), "'rate' is no parameter.*a, k"),
        (lambda m: m.estimate_quantity("k*t"), "It is an input"),
        (lambda m: m.estimate_quantity("log(-k)"), "is nan at the fitted parameters"),
        (lambda m: m.estimate_quantity(2), "a formula in the parameters"),
        (lambda m: m.estimate_quantity("k", view="a"), "no views"),
        (lambda m: m.predict_inverse(0), "no solution"),
        (lambda m: m.predict_inverse("3"), "must be a finite number"),
        (lambda m: m.predict_inverse(3, between=(2, 1)), "low < high"),
        (lambda m: m.estimate_integral("time", 0, 1), "no input 'time'"),
        (lambda m: m.parameter_table(method="walt"), "Did you mean 'wald'"),
        (lambda m: compare_models(m), "a list of Models"),
        (lambda m: compare_models([m, refit(DECAY, draw_decay(seed=1))]), "targets differ"),
        (lambda m: compare_models([m, refit(DECAY, draw_decay(9))]), "10 and 9 rows"),
        (lambda m: compare_models([m, refit(DECAY, draw_decay(), loss="mae")]), "one loss"),
    ],
)
def test_bad_requests_are_refused(decay, call, message):
    with pytest.raises(SrlangError, match=message):
        call(decay)


def test_a_minimum_at_a_kink_has_converged():
    x = np.linspace(0, 4, 41)
    y = np.random.default_rng(0).normal(2 * np.abs(x - 2) ** 0.5, 0.05) - 0.3 * (x == 2)
    for formula in "a*sqrt(abs(x - b))", "a*abs(x - b) + c":
        model = refit(formula, {"x": x, "y": y}, loss="mse")  # a warning would fail the test
        assert model.params["b"] == pytest.approx(2, abs=1e-3)


def test_criteria_and_lack_of_fit_are_those_of_the_analysis_of_variance():
    data = draw_decay(6, 0.3, replicates=3)
    formulas = {"line": "a + b*t", "law": DECAY}
    table = compare_models({name: refit(text, data, loss="mse") for name, text in formulas.items()})
    line = sm.OLS(data.y, sm.add_constant(data.t)).fit()
    means = sm.OLS(data.y, pd.get_dummies(data.t, dtype=float)).fit()
    expected = [line.aic + 2, line.bic + math.log(18), means.compare_f_test(line)[1]]
    assert table.loc["line", ["aic", "bic", "lack_of_fit_p"]].tolist() == pytest.approx(expected)
    assert table.probability.sum() == pytest.approx(1) and table.probability["law"] > 0.99


def test_error_bars_give_the_chi_squared_test(decay):
    model = refit(DECAY, draw_decay(), sigma=0.8)
    row = compare_models([model]).iloc[0]
    assert row.lack_of_fit_p == pytest.approx(stats.chi2.sf(model.chi2, 8))
    assert row.aic == pytest.approx(4 - 2 * stats.norm.logpdf(model.residuals, 0, 0.8).sum())
    assert math.isnan(compare_models([decay]).lack_of_fit_p[0])


def test_a_negated_parameter_does_not_change_the_probability():
    models = [refit(formula, draw_decay()) for formula in (DECAY, "a*exp(k*t)")]
    assert compare_models(models).probability.tolist() == pytest.approx([0.5, 0.5], abs=1e-3)


def test_a_rival_with_a_pole_on_an_outlier_is_fitted_again_without_it():
    data, rival = draw_decay(rows=20, noise=0.1), "a/(1 + k*t)"
    data.loc[8, "y"] *= 10
    table = compare_models([refit(DECAY, data), refit(rival, data)])
    expected = compare_models([refit(text, data.drop(8)) for text in (DECAY, rival)])
    assert table.aic.tolist() == pytest.approx(expected.aic.tolist(), abs=0.01)


def test_likelihoods_of_counts_are_compared():
    data = draw_counts()
    models = [refit(LOG_LINEAR, data, loss=loss) for loss in ("poisson", "negative_binomial")]
    table, X = compare_models(models), sm.add_constant(data.x)
    expected = [kind(data.y, X).fit(disp=0).aic for kind in (sm.Poisson, sm.NegativeBinomial)]
    assert table.aic.tolist() == pytest.approx(expected) and table.probability[1] > 0.999


def test_a_comparison_ignores_the_order_of_rows_and_of_models():
    data = draw_decay(30, 0.2)
    data.loc[12, "y"] += 8
    models = [refit(DECAY, data), refit("a/(b + t)", data[::-1]), refit(DECAY + " + c", data)]
    table, reverse = compare_models(models), compare_models(models[::-1])[::-1]
    for column in "probability", "aic":
        assert table[column].values == pytest.approx(reverse[column].values, rel=1e-3)
    assert table.probability.argmax() == 0


def test_the_command_line_refits_and_compares(decay, tmp_path, capsys):
    draw_decay().to_csv(path := str(tmp_path / "decay.csv"), index=False)
    flags = ["--quantity", "log(2)/k", "--inverse", "3", "--integral", "0:", "--bounds", "k=0:"]
    assert main(["refit", DECAY, path, *flags, "--params", "a=5,k", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    expected = decay.estimate_quantity("log(2)/k"), decay.predict_inverse(3)
    for record, estimate in zip(result["estimates"], expected, strict=False):
        assert [record[name] for name in estimate._fields] == pytest.approx(estimate, rel=1e-3)
    assert result["estimates"][2]["value"] == pytest.approx(decay.estimate_quantity("a/k").value)
    share = compare_models([refit(text, path) for text in (DECAY, "a + b*t")]).probability[0]
    assert main(["compare", path, DECAY, "a + b*t"]) == 0
    assert capsys.readouterr().out.splitlines()[1].split()[:2] == [DECAY, f"{share:.3g}"]
    assert main(["refit", DECAY, path, "--integral", "0"]) == 2
    assert "a range such as 0:10" in capsys.readouterr().err


def test_a_population_gives_the_quantities_of_its_typical_curve():
    random, t = np.random.default_rng(0), np.tile(np.linspace(0, 4, 6), 10)
    rates, subjects = random.lognormal(-0.7, 0.3, 10).repeat(6), np.arange(10).repeat(6)
    data = {"t": t, "subject": subjects, "y": random.normal(9 * np.exp(-rates * t), 0.2)}
    model = refit(DECAY, data, view="subject", constraints="random k\ndomain k in [0, inf]")
    expected = np.log(2) / model.parameter_table().loc["k", ["value", "high", "low"]].astype(float)
    for found in (
        model.estimate_quantity("log(2)/k"),
        model.estimate_quantity("log(2)/k", method="wald"),
    ):
        assert [found.value, found.low, found.high] == pytest.approx(expected.tolist(), rel=1e-3)
    own = model.estimate_quantity("k", view=3)
    assert own[:2] == pytest.approx([model.params["k"][3], model.standard_errors["k"][3]])
    table = compare_models([model, refit(DECAY, data, "y", features="t")])
    assert table.probability[0] > 0.999 and table.aic[0] < table.aic[1] - 30


@pytest.mark.parametrize("noise", [0.1, 0.0])
def test_start_formulas_keep_their_rows_in_the_posterior(noise, tmp_path):
    options = {"constraints": "monotone_dec(t)", "workers": 1, "progress": False}
    search = srlang.fit(
        draw_decay(30, noise), start=[DECAY, "a - b*cbrt(t)"], evaluations=300, **options
    )
    search.inject("a/(b + cube(t))").inject("a*cosh(t - 2)").run(evaluations=50)
    search.save(tmp_path / "starts.srlang", cache=False)
    for each in search, srlang.load(tmp_path / "starts.srlang"):
        table = each.posterior
        assert table.probability.sum() == pytest.approx(1) and table.formula[0] == each.best.formula
        for part in "cbrt", r"t\*\*3", "cosh":
            assert table.probability[table.formula.str.contains(part)].item() < 1e-3
        assert table.formula.is_unique
