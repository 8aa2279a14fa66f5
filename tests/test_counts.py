"""The binomial and negative binomial likelihoods and overdispersion, against statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit

import srlang
from srlang import SrlangError, refit
from srlang.inference.evidence import FitSummary, compute_evidence

LOGISTIC, LOG_LINEAR = "1/(1 + exp(-(a + b*x)))", "exp(a + b*x)"


def draw_successes(rows=30, seed=1, concentration=None):
    random, x = np.random.default_rng(seed), np.linspace(0, 6, rows)
    trials, chance = random.integers(5, 120, rows), expit(-3 + 1.1 * x)
    if concentration:
        chance = random.beta(concentration * chance, concentration * (1 - chance))
    return pd.DataFrame({"x": x, "k": random.binomial(trials, chance), "n": trials})


def draw_counts(rows=120, seed=0, theta=4.0):
    random, x = np.random.default_rng(seed), np.linspace(0, 4, rows)
    rates = np.exp(1 + 0.7 * x) * random.gamma(theta, 1 / theta, rows)
    return pd.DataFrame({"x": x, "y": random.poisson(rates)})


def fit_binomial_glm(data):
    outcomes = np.column_stack([data.k, data.n - data.k])
    return sm.GLM(outcomes, sm.add_constant(data.x), sm.families.Binomial()).fit(tol=1e-12)


def assert_same_fit(model, values, errors, tolerance=1e-4):
    assert [*model.params.values()] == pytest.approx([*values], rel=tolerance)
    assert [*model.standard_errors.values()] == pytest.approx([*errors], rel=tolerance)


def test_a_binomial_fit_equals_the_glm():
    data = draw_successes()
    model, glm = refit(LOGISTIC, data, loss="binomial", trials="n"), fit_binomial_glm(data)
    assert (model.target, model.features, model.notes) == ("k", ("x",), [])
    assert_same_fit(model, glm.params, glm.bse)
    assert model.loss == pytest.approx(-glm.llf / len(data))
    assert model.chi2 == pytest.approx(glm.pearson_chi2)
    assert model.residuals == pytest.approx(data.k / data.n - glm.fittedvalues, abs=1e-6)
    assert model.score(data) == pytest.approx(model.loss)
    assert model.score(data[["x", "k"]], trials=data.n) == pytest.approx(model.loss)
    band = glm.get_prediction().conf_int().T
    assert np.array(model.predict_interval(data, kind="confidence")) == pytest.approx(band, 1e-4)


def test_one_trial_in_each_row_is_the_bernoulli_loss():
    data = draw_successes(80).eval("k = 1*(k % 3 < x/3)")[["x", "k"]]
    single = refit(LOGISTIC, data, loss="bernoulli")
    model = refit(LOGISTIC, data, loss="binomial", trials="1")
    assert_same_fit(model, single.params.values(), single.standard_errors.values())
    assert model.loss == pytest.approx(single.loss)


def test_overdispersion_widens_the_errors_as_quasi_likelihood_does():
    data = draw_counts()
    model = refit(LOG_LINEAR, data, loss="poisson")
    glm = sm.GLM(data.y, sm.add_constant(data.x), sm.families.Poisson()).fit(scale="X2")
    assert_same_fit(model, glm.params, glm.bse)
    assert f"variance is {glm.scale:.3g} times" in model.notes[0]

    data = draw_successes(concentration=10)
    model, glm = refit(LOGISTIC, data, loss="binomial", trials="n"), fit_binomial_glm(data)
    assert_same_fit(model, glm.params, glm.bse * np.sqrt(glm.pearson_chi2 / glm.df_resid))


def test_a_negative_binomial_fit_equals_the_maximum_likelihood():
    data = draw_counts()
    model, X = refit(LOG_LINEAR, data, loss="negative_binomial"), sm.add_constant(data.x)
    joint = sm.NegativeBinomial(data.y, X).fit(disp=0, gtol=1e-8, maxiter=200)
    glm = sm.GLM(data.y, X, sm.families.NegativeBinomial(alpha=joint.params["alpha"])).fit()
    assert_same_fit(model, glm.params, glm.bse, 1e-3)
    assert model.theta == pytest.approx(1 / joint.params["alpha"], rel=1e-3)
    assert model.loss == pytest.approx(-joint.llf / len(data)) == model.score(data)


def test_counts_without_overdispersion_get_the_poisson_fit():
    data = pd.DataFrame({"x": range(9), "y": [3, 4, 4, 7, 9, 11, 17, 21, 30]})
    model, poisson = (refit(LOG_LINEAR, data, loss=x) for x in ("negative_binomial", "poisson"))
    assert_same_fit(model, poisson.params.values(), poisson.standard_errors.values())
    assert model.loss == pytest.approx(poisson.loss, rel=1e-5) and poisson.theta is None


@pytest.mark.parametrize("loss", ["poisson", "negative_binomial"])
def test_prediction_bands_cover_overdispersed_counts(loss):
    model, new = refit(LOG_LINEAR, draw_counts(300), loss=loss), draw_counts(4000, seed=1)
    low, high = model.predict_interval(new)
    assert 0.93 < new.y.between(low, high).mean() < 0.985


@pytest.mark.parametrize("concentration", [None, 20])
def test_prediction_bands_cover_proportions_of_the_new_trials(concentration):
    data, new = (draw_successes(rows, rows, concentration) for rows in (200, 4000))
    model = refit(LOGISTIC, data, loss="binomial", trials="n")
    low, high = model.predict_interval(new)
    assert 0.93 < (new.k / new.n).between(low, high).mean() < 0.985
    few, many = (np.ptp(model.predict_interval([3.0], trials=n)) for n in (10, 1000))
    assert few > 3 * many


@pytest.mark.parametrize("loss", ["binomial", "negative_binomial"])
def test_a_search_finds_the_linear_predictor_and_survives_saving(loss, tmp_path):
    data, options = draw_counts(), {"loss": loss, "progress": False, "workers": 1}
    data, options = (
        (draw_successes(), options | {"trials": "n"}) if loss == "binomial" else (data, options)
    )
    search = srlang.fit(data, evaluations=1600, **options)
    law = refit(LOGISTIC if loss == "binomial" else LOG_LINEAR, data, **options)
    assert search.best.loss < law.loss + 3 / len(data) and len(search.best.params) <= 3
    assert search.best.score(data) == pytest.approx(search.best.loss)
    search.save(tmp_path / "counts.srlang", cache=False)
    loaded = srlang.load(tmp_path / "counts.srlang").best
    assert loaded.predict(data) == pytest.approx(search.best.predict(data), rel=1e-4)
    assert loaded.score(data) == pytest.approx(search.best.loss)


@pytest.mark.parametrize(
    "change, options, message",
    [
        ("k = n + 1", {}, "more successes than the row has trials"),
        ("k = k/n + 0.001", {}, "multiply a proportion by its trials"),
        ("n = 0*n", {}, "is no number of trials"),
        ("k = k", {"trials": 2.5}, "a whole number of at least 1"),
        ("k = k", {"trials": None}, "Pass trials="),
        ("k = k", {"trials": "m"}, "no column"),
        ("k = k", {"loss": "auto"}, "needs loss='binomial'"),
        ("k = k", {"sigma": 0.1}, "does not go with"),
    ],
)
def test_bad_trials_are_refused(change, options, message):
    data = draw_successes().eval(change)
    with pytest.raises(SrlangError, match=message):
        refit(LOGISTIC, data, "k", **{"loss": "binomial", "trials": "n"} | options)


def test_a_constant_gains_nothing_from_being_written_without_the_link():
    successes = {"x": [1, 2, 3, 4, 5, 6], "y": [9, 12, 8, 11, 10, 13]}
    spellings = "a", "1/(1 + exp(-a))"
    models = [refit(text, successes, params="a", loss="binomial", trials=20) for text in spellings]
    assert srlang.compare_models(models).probability[0] == pytest.approx(0.5, abs=0.3)


def test_a_saturated_fit_whose_deviance_rounds_below_zero_has_an_evidence():
    model = refit("a + b*x", {"x": [1, 2, 3], "y": [2, 4, 6]}, loss="poisson")
    fitted = FitSummary(model.problem, model.form, model.values, model.prior, deviance=-1e-16)
    assert np.isfinite(compute_evidence(fitted, estimates_noise=False).log_posterior)


def test_a_small_assay_depends_on_the_dose_only_if_its_response_does():
    dose = 2.0 ** np.arange(6)
    options = {"loss": "binomial", "trials": 20, "evaluations": 1000, "progress": False}
    for seed in range(4):
        random = np.random.default_rng(seed)
        rising = 1 / (1 + (random.uniform(4, 8) / dose) ** random.uniform(1.5, 3))
        for chances, expected in (rising, True), (np.full(6, 0.4), False):
            best = srlang.fit({"dose": dose, "y": random.binomial(20, chances)}, **options).best
            assert ("dose" in best.formula) == expected
