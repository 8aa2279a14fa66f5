"""The posterior: its evidence against quadrature, and its answers on small, imperfect tables."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import dblquad
from scipy.stats import multivariate_normal, norm
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import srlang
from srlang.data.resolution import find_rounding_steps
from srlang.inference import marginal_likelihood as laplace
from srlang.models.bands import MixtureComponent, compute_mixed_band
from srlang.models.scoring import evaluate_evidence
from tests.searches import make_table, select_most_probable
from tests.shared_data import get_shared_path

QUIET = {"progress": False, "workers": 1}


def make_line(seed=0, typo_index=None):
    t = np.linspace(0.5, 10, 30)
    y = np.random.default_rng(seed).normal(2.3 * t + 4, 0.3)
    return pd.DataFrame({"t": t, "y": y * np.where(np.arange(30) == typo_index, 10, 1)})


@pytest.fixture(scope="module")
def doubtful_search():
    x = np.linspace(1, 3, 9)
    y = np.random.default_rng(0).normal(np.log1p(x), 0.02)
    return srlang.fit({"x": x, "y": y}, evaluations=3000, **QUIET)


def test_the_integral_over_a_parameter_and_the_noise_agrees_with_quadrature():
    random = np.random.default_rng(0)
    design = random.normal(size=(25, 1))
    y = random.normal(0.6 * design[:, 0], 0.5)

    def compute_density(parameter, log_scale):
        likelihood = norm.pdf(y, parameter * design[:, 0], np.exp(log_scale)).prod()
        return 1e9 * likelihood * norm.pdf(parameter) * np.exp(0.3 * log_scale)

    expected = np.log(dblquad(compute_density, -2, 1, -0.5, 1.7, epsrel=1e-3)[0] / 1e9)
    spectrum = laplace.decompose_shrunk(design, y, y @ y, np.zeros(1), np.ones((1, 1)))
    integral = laplace.integrate(spectrum, len(y), (0, np.inf), 0.3)
    assert integral.log_evidences[0] == pytest.approx(expected, abs=0.05)


def test_the_discrepancy_agrees_with_a_dense_gaussian_process():
    random = np.random.default_rng(0)
    axis = random.permutation(np.repeat(np.linspace(0, 1, 20), 2))
    residuals = random.normal(2 * np.sin(9 * axis))
    white, basis = laplace.decompose(np.zeros((40, 0)), residuals @ residuals)
    spectrum, ratios, _ = laplace.decompose_correlated(white, basis, residuals, axis, 9.0)
    found = laplace.integrate(spectrum, 40, (1.0, 1.0), 0.0).log_evidences
    distances = np.abs(np.subtract.outer(axis, axis))
    for length, ratio, value in zip(np.repeat([0.02, 0.1, 0.5], 3), ratios, found, strict=True):
        covariance = np.eye(40) + ratio * np.exp(-distances / length)
        assert value == pytest.approx(multivariate_normal(cov=covariance).logpdf(residuals), 1e-3)


def test_a_mixed_band_has_the_quantiles_of_the_mixture():
    data, point = make_line(), {"t": [12.0]}
    models = [srlang.refit(formula, data, sigma=0.3) for formula in ("a + b*t", "a*t^b")]
    mixture = [MixtureComponent(share, m) for share, m in zip((0.7, 0.3), models, strict=True)]
    ends = np.ravel(compute_mixed_band(mixture, point, 0.9, "confidence", None, None))
    masses = 0
    for share, model, *_ in mixture:
        low, high = model.predict_interval(point, 0.9, "confidence")
        masses += share * norm.cdf(ends, (low + high) / 2, (high - low) / 2 / norm.ppf(0.95))
    assert masses == pytest.approx([0.05, 0.95], abs=1e-4)


def test_the_posterior_lists_families_by_probability(doubtful_search):
    posterior, candidates = doubtful_search.posterior, doubtful_search.candidates
    assert list(posterior) == ["formula", "probability", "complexity", "loss"]
    assert posterior.probability.sum() == pytest.approx(1) and posterior.formula.is_unique
    assert posterior.probability.is_monotonic_decreasing
    count = min((posterior.probability >= posterior.probability[0] / 20).sum(), 5)
    assert [m.formula for m in candidates] == list(posterior.formula[:count]) and count > 1
    assert [m.probability for m in candidates] == list(posterior.probability[:count])
    assert str(doubtful_search).startswith("No formula") == (candidates[0].probability < 0.5)
    assert "constant noise of 0.0" in str(doubtful_search)


def test_the_band_of_best_allows_for_the_other_formulas(doubtful_search):
    best, far = doubtful_search.best, {"x": [8.0]}
    data = {"x": best.problem.data.X[:, 0], "y": best.problem.data.y}
    fixed = srlang.refit(best, data)
    band = best.predict_interval(far, kind="confidence")
    assert np.ptp(band) > np.ptp(fixed.predict_interval(far, kind="confidence"))
    assert fixed.probability is None
    for copy in pickle.loads(pickle.dumps(best)), pickle.loads(pickle.dumps(doubtful_search)).best:
        assert copy.probability == pytest.approx(best.probability)
        assert np.allclose(copy.predict_interval(far, kind="confidence"), band)


@pytest.mark.parametrize("index", [0, 11, 29])
def test_a_misplaced_decimal_point_is_named_and_changes_nothing(index):
    data = make_line(index, index)
    search = srlang.fit(data, evaluations=2500, **QUIET)
    best, clean = search.best, srlang.fit(data.drop(index), evaluations=2500, **QUIET).best
    assert best.outliers == [index] and f"index {index} " in " ".join(search.notes)
    assert best.predict(data) == pytest.approx(clean.predict(data), abs=0.05)
    assert best.fitted_values() == pytest.approx(best.predict(data))
    assert best.residuals == pytest.approx((data.y - best.predict(data)).to_numpy())
    assert pickle.loads(pickle.dumps(search)).best.outliers == [index]


@pytest.mark.parametrize("loss", ["huber", "mae"])
def test_a_robust_loss_puts_no_spike_on_an_outlier(loss):
    best = srlang.fit(make_line(0, 11), loss=loss, evaluations=2500, **QUIET).best
    t = np.linspace(0.5, 10, 30 * 29 + 1)
    assert best.predict(t) == pytest.approx(2.3 * t + 4, abs=0.5)


def test_refit_names_an_outlier_unless_a_loss_is_named():
    assert srlang.refit("a + b*t", make_line(0, 11)).outliers == [11]
    assert srlang.refit("a + b*t", make_line(0, 11), loss="mse").outliers == []


def test_clean_tables_rarely_have_outliers():
    models = (srlang.refit("a + b*t", make_line(seed), fit_starts=1) for seed in range(60))
    assert sum(bool(evaluate_evidence(model).noise.outliers) for model in models) <= 3


def test_a_row_that_alone_fixes_a_number_of_an_exact_law_is_no_outlier():
    x = np.append(np.linspace(1, 2, 14), 1000)
    best = srlang.fit({"x": x, "y": 3.3 * x**2 + 1.7 * x + 0.3}, **QUIET).best
    assert best.outliers == [] and best.predict([500]) == pytest.approx(825_850.3)


@pytest.mark.parametrize("evaluations", [300, 1200])
def test_the_front_has_one_loss(evaluations):
    s = np.linspace(0.4, 18, 20)
    for random in map(np.random.default_rng, range(3)):
        v = (7.3 * s / (2.9 + s) * random.normal(1, 0.03, 20)).round(2)
        v[8] *= 10
        search = srlang.fit({"s": s, "v": v}, evaluations=evaluations, **QUIET)
        assert {model.problem.noise_key for model in search.models} == {
            search.best.problem.noise_key
        }


@pytest.mark.parametrize("start", [None, "a*exp(-t/6) + b*exp(-100*(t - 18)^2)"])
def test_a_pole_or_a_spike_on_one_wrong_row_is_not_an_exact_law(start):
    t = np.arange(20.0)
    data = {"t": t, "y": np.where(t == 18, 25, 10 * np.exp(-t / 6))}
    best = srlang.fit(data, start=start, **QUIET).best
    assert best.outliers == [18] and best.predict([17.9]) == pytest.approx(10 * np.exp(-17.9 / 6))


def test_a_narrow_peak_on_three_rows_is_no_outlier():
    x = np.linspace(0, 10, 40)
    y = np.random.default_rng(0).normal(1 + 3 * np.exp(-(((x - x[20]) / 0.27) ** 2)), 0.05)
    best = srlang.fit({"x": x, "y": y}, evaluations=3000, **QUIET).best
    assert best.outliers == [] and np.abs(best.residuals).max() < 0.2


def test_a_blank_does_not_hide_proportional_noise():
    x = np.append(0, np.geomspace(0.1, 1000, 39))
    y = (x**2 + 3 * x) * np.random.default_rng(0).normal(1, 0.01, 40)
    best = srlang.fit({"x": x, "y": y}, evaluations=3000, **QUIET).best
    assert best.predict([0.1]) == pytest.approx(0.31, rel=0.02)


def test_proportional_noise_does_not_bias_refit():
    scores = []
    for seed in range(8):
        random = np.random.default_rng(seed)
        x = random.uniform(1, 10, 5000)
        data = {"x": x, "y": 2.7 * x * random.normal(1, 0.08, 5000)}
        model = srlang.refit("a*x", data, fit_starts=1)
        scores.append((model.params["a"] - 2.7) / model.standard_errors["a"])
    assert abs(np.mean(scores)) < 1 and np.abs(scores).max() < 3


def test_copied_rows_add_no_evidence():
    once, twice = make_line(), pd.concat([make_line()] * 2)
    single, double = (srlang.refit("a + b*t", data) for data in (once, twice))
    expected = evaluate_evidence(single).log_posterior
    assert evaluate_evidence(double).log_posterior == pytest.approx(expected)
    assert "30 of the 60 rows are copies" in double.notes[0] and not single.notes
    replicates = pd.concat([make_line(seed).round({"y": 0}) for seed in range(2)])
    assert not srlang.refit("a + b*t", replicates).notes


@pytest.mark.parametrize("options", [{}, {"view": "run", "validation": 0.25}])
def test_the_order_of_the_rows_never_matters(options):
    data = make_table(views=bool(options))
    tables = data, data.sample(frac=1, random_state=1)
    first, second = (srlang.fit(t, "y", evaluations=1600, **QUIET | options) for t in tables)
    assert first.posterior.equals(second.posterior) and first.best.params == second.best.params


def test_units_and_offsets_do_not_change_the_odds_of_two_families():
    def compute_log_odds(data):
        models = [srlang.refit(f, data, loss="mse") for f in ("a + b*t + c*t^2", "a + b*t")]
        return np.subtract(*(evaluate_evidence(model).log_posterior for model in models))

    data = make_line()
    assert compute_log_odds(data * [3600, 1e-7]) == pytest.approx(compute_log_odds(data), abs=1e-4)
    lines = (srlang.refit("a + b*t", each, loss="mse") for each in (data, data.add([2000, 0])))
    assert np.ptp([evaluate_evidence(line).log_posterior for line in lines]) < 1e-4


def make_drifting_table(seed):
    random, t = np.random.default_rng(seed), np.arange(200.0)
    drift = np.convolve(random.normal(size=229), np.ones(30) / 30**0.5, "valid")
    x = t / 50 + random.normal(0, 0.3, 200)
    return pd.DataFrame({"t": t, "x": x, "z": random.normal(size=200), "y": 5 * x + 0.3 * drift})


def test_the_band_covers_under_errors_that_are_correlated_in_time():
    point, errors, half_widths = {"x": [4.0], "z": [0.0]}, [], []
    for seed in range(20):
        model = srlang.refit("a*x", make_drifting_table(seed), features=["x", "z"], time="t")
        errors.append(model.predict(point).item() - 20)
        half_widths.append(np.ptp(model.predict_interval(point, kind="confidence")) / 2)
    assert np.mean(np.abs(errors) < half_widths) >= 0.9
    assert np.linalg.norm(half_widths) < 1.5 * 1.96 * np.linalg.norm(errors)


def test_many_weak_effects_are_shrunk_as_by_ridge_regression():
    ratios = []
    for seed in range(3):
        random = np.random.default_rng(seed)
        X, slopes = random.normal(size=(1040, 12)), random.normal(0, 0.4, 12)
        y = random.normal(X @ slopes, 1)
        ridge = make_pipeline(StandardScaler(), RidgeCV(np.logspace(-2, 3, 20))).fit(X[:40], y[:40])
        best = srlang.fit(X[:40], y[:40], evaluations=900, **QUIET).best
        errors = [np.mean((model.predict(X[40:]) - y[40:]) ** 2) for model in (best, ridge)]
        ratios.append(errors[0] / errors[1])
    assert np.mean(ratios) < 1.1


def test_a_search_of_noisy_data_stops_when_settled():
    search = srlang.fit(make_line(), **QUIET)
    assert search.stop_reason == "settled" and len(search.best.params) == 2


@pytest.mark.parametrize(
    ("values", "steps"),
    [([1.25, 30.5, 0], [0.01] * 3), ([0.0012, 1.3, 250], [1e-4, 0.1, 10]), ([np.pi], [0])],
)
def test_rounding_is_read_from_the_digits(values, steps):
    found = find_rounding_steps(np.array(values))
    assert found[0] == pytest.approx(steps[0]) and (found >= np.multiply(steps, 0.99)).all()


def test_the_accepted_dose_response_curve_is_the_most_probable():
    data = pd.read_csv(get_shared_path("data/measured/ryegrass.csv"))[["conc", "rootl"]]
    forms = "a/(1 + b*conc^c)", "a*exp(b*conc)", "a + b*conc", "a"
    models = [srlang.refit(form, data) for form in forms]
    assert select_most_probable(models) is models[0]
