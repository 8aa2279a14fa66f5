"""Random parameters, conditions on parameters, one labelling, and views pooled by the evidence."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats
from scipy.optimize import minimize
from shared_data import get_shared_path

import srlang
from srlang.expr.expression import Expr, Op
from srlang.language import parse_formula
from srlang.models.covariance import invert_gram, invert_shared_gram
from srlang.models.labelling import align_labels
from srlang.models.model import Model
from srlang.ui.cli import main

TIMES = np.array([0.5, 1, 2, 3, 4, 5, 6.5, 8])
DECAY = "random a, k\ndomain a > 0, k > 0"
ORAL_DOSE = "Dose*ke*ka/(Cl*(ka - ke))*(exp(-ke*Time) - exp(-ka*Time))"


def simulate(curve, count=12, noise=0.2, seed=0, **parameters):
    """Each parameter is a median and the spread of its logarithm."""
    random, subjects = np.random.default_rng(seed), np.repeat(np.arange(count), len(TIMES))
    values = [m * np.exp(random.normal(0, s, count))[subjects] for m, s in parameters.values()]
    t = np.tile(TIMES, count)
    return pd.DataFrame({"subject": subjects, "t": t, "y": random.normal(curve(t, *values), noise)})


def simulate_decay(**settings):
    return simulate(lambda t, a, k: a * np.exp(-k * t), a=(10, 0.3), k=(0.4, 0.25), **settings)


def refit(formula, table, constraints=None, **options):
    options = {"view": "subject", "loss": "mse", "fit_starts": 60} | options
    return srlang.refit(formula, table, "y", constraints=constraints, **options)


@pytest.fixture(scope="module")
def decay():
    return refit("a*exp(-k*t)", simulate_decay(), DECAY)


def test_a_linear_population_matches_statsmodels():
    table = simulate(lambda t, a, b: a + b * t, noise=0.5, a=(5, 0.3), b=(1, 0)).drop([3, 4, 20])
    theirs = sm.MixedLM(table.y, sm.add_constant(table.t), table.subject).fit(reml=False)
    model = refit("a + b*t", table, "random a")
    found = model.parameter_table()
    assert list(found.note) == ["normal", "shared"]
    assert found.value.to_numpy() == pytest.approx(theirs.fe_params.to_numpy(), rel=1e-4)
    assert found.standard_error.to_numpy() == pytest.approx(theirs.bse_fe.to_numpy(), rel=0.02)
    assert found.spread["a"] ** 2 == pytest.approx(theirs.cov_re.iloc[0, 0], rel=5e-3)
    effects = [each.iloc[0] for each in theirs.random_effects.values()]
    assert model.values[:, 0] - found.value["a"] == pytest.approx(effects, abs=2e-3)
    assert srlang.compare_models([model]).aic[0] == pytest.approx(theirs.aic, abs=0.01)


def test_intervals_for_a_balanced_mean_are_students():
    table = simulate(lambda t, a: a + 0 * t, count=6, a=(5, 0.4))
    means, model = table.groupby("subject").y.mean(), refit("a", table, "random a")
    expected = stats.ttest_1samp(means, 0).confidence_interval()
    found = model.parameter_table().loc["a"]
    assert found.high - found.low == pytest.approx(expected.high - expected.low, rel=0.03)
    low, high = model.predict_interval({"t": [1.0]})
    assert high - low == pytest.approx((expected.high - expected.low) * 7**0.5, rel=0.07)


def test_the_fit_maximises_the_likelihood_by_quadrature():
    table = simulate(lambda t, k: 10 * np.exp(-k * t), noise=0.5, k=(0.4, 0.4))
    model = refit("a*exp(-k*t)", table, "random k\ndomain k > 0")
    y, effects = table.y.to_numpy().reshape(-1, 1, len(TIMES)), np.linspace(-5, 5, 301)

    def compute_cost(point):
        a, k, spread, noise = np.exp(point)
        curves = a * np.exp(-np.outer(k * np.exp(spread * effects), TIMES))
        densities = np.exp(-np.square((y - curves) / noise).sum(axis=2) / 2 - effects**2 / 2)
        return y.size * np.log(noise) - np.log(densities.sum(axis=1)).sum()

    exact = np.exp(minimize(compute_cost, np.log([10, 0.4, 0.4, 0.5])).x)
    found = model.parameter_table()
    assert [*found.value, found.spread["k"], model.population.noise] == pytest.approx(exact, 5e-3)


def test_exact_data_give_the_spread_of_the_subjects_own_values():
    model = refit("a*exp(-k*t)", simulate_decay(count=6, noise=0), DECAY)
    assert model.rmse < 1e-6
    assert model.population.spreads == pytest.approx(np.log(model.values).std(axis=0))


def test_counts_have_a_population():
    random, table = np.random.default_rng(1), simulate_decay(count=30, noise=0)
    table["y"] = random.poisson(10 * table.y)
    found = refit("a*exp(-k*t)", table, DECAY, loss="poisson").parameter_table(0.999)
    assert pd.Series({"a": 100, "k": 0.4}).between(found.low, found.high).all()
    assert pd.Series({"a": 0.3, "k": 0.25}).between(found.spread_low, found.spread_high).all()


def test_subjects_may_have_fewer_rows_than_parameters():
    table = simulate_decay(count=80).groupby("subject").sample(2, random_state=0)
    found = refit("a*exp(-k*t) + c", table, DECAY).parameter_table(0.999)
    assert pd.Series({"a": 10, "k": 0.4, "c": 0}).between(found.low, found.high).all()


def test_a_new_subject_gets_the_populations_curve(decay):
    a, k = decay.parameter_table().value
    rows, expected = {"t": TIMES}, a * np.exp(-k * TIMES)
    assert decay.predict(rows) == pytest.approx(expected)
    assert decay.typical.predict(rows) == pytest.approx(expected)
    mixed = decay.predict({"t": [1.0, 1.0], "subject": [0, 99]})
    assert mixed == pytest.approx([decay.views[0].predict([1.0])[0], expected[1]])
    new = simulate_decay(seed=1).assign(subject=99)
    assert decay.score(new) == pytest.approx(np.mean((new.y - decay.predict(new)) ** 2))
    assert decay.rounded(2).typical.params == {"a": float(f"{a:.2g}"), "k": float(f"{k:.2g}")}


def test_bands_hold_new_subjects():
    model, new = (
        refit("a*exp(-k*t)", simulate_decay(count=150), DECAY),
        simulate_decay(count=500, seed=1),
    )
    low, high = model.predict_interval({"t": TIMES})
    y = new.y.to_numpy().reshape(-1, len(TIMES))
    assert np.mean((low <= y) & (y <= high)) == pytest.approx(0.95, abs=0.025)
    for narrower in {"kind": "confidence"}, {"view": 0}:
        assert np.diff(model.predict_interval([1.0], **narrower), axis=0) < (high - low)[1] / 4


def test_a_population_survives_pickling(decay):
    copy = pickle.loads(pickle.dumps(decay))
    pd.testing.assert_frame_equal(copy.parameter_table(), decay.parameter_table())
    assert np.array_equal(copy.predict_interval(TIMES), decay.predict_interval(TIMES))


def test_validation_holds_out_whole_subjects():
    table = simulate_decay()
    model = refit("a*exp(-k*t)", table, DECAY, validation="subject")
    is_held = ~table.subject.isin([*model.views])
    assert is_held.sum() == 24
    assert model.residuals == pytest.approx(table.y - model.predict(table))
    assert model.validation_loss == pytest.approx(np.mean(model.residuals[is_held] ** 2))
    without = refit("a*exp(-k*t)", table[~is_held], DECAY)
    assert model.values == pytest.approx(without.values, rel=1e-3)


def test_constraints_hold_for_each_subject_and_the_population():
    table = simulate(lambda t, a, b: a + b * (t - 4), noise=0.5, a=(5, 0.2), b=(0.01, 0))
    table["y"] -= 0.1 * table.t
    model = refit("a + b*t", table, "random a\nmonotone_inc(t)")
    assert model.feasible and model.typical.params["b"] >= 0


@pytest.mark.parametrize(
    ("subjects", "options", "message"),
    [
        (2, {"constraints": "random a"}, "at least 3 views.*only 2"),
        (4, {"constraints": "random a", "view": None}, "only 1.*view="),
        (4, {"constraints": "random a\nshared a"}, "both shared and random"),
        (4, {"constraints": "random kk"}, "'kk' is no parameter"),
        (4, {"constraints": "random a", "loss": "mae"}, "loss='mae'"),
        (3, {"validation": "subject"}, "leaves 2 to fit to"),
        (3, {"constraints": "domain a > t"}, "cannot name 't'"),
        (3, {"constraints": "domain a > k, k > a + 1"}, "No parameters were found that meet"),
    ],
)
def test_bad_input_names_the_cause(subjects, options, message):
    with pytest.raises(srlang.SrlangError, match=message):
        refit("a*exp(-k*t)", simulate_decay(count=subjects), **options)


def test_theophylline_has_one_labelling():
    path = get_shared_path("data/measured/Theoph.csv")
    params = srlang.refit(ORAL_DOSE, path, "conc", view="Subject", loss="mse").params
    assert len({params["ka"][view] > params["ke"][view] for view in params["ka"]}) == 1
    constraints = "random ka, Cl\ndomain ka > ke, ka > 0, Cl > 0"
    model = srlang.refit(ORAL_DOSE, path, "conc", view="Subject", constraints=constraints)
    # The maximum by quadrature, from benchmarks/populations.py.
    expected = np.exp([-2.4591, 0.4808, -3.2267])
    assert model.parameter_table().value.to_numpy() == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize(
    ("formula", "values", "relabel"),
    [
        ("a*exp(-b*t) + c*exp(-d*t)", [3, 2, 4, 0.2], lambda a, b, c, d: [c, d, a, b]),
        ("a*(exp(-b*t) - exp(-c*t))", [3, 0.2, 2], lambda a, b, c: [-a, c, b]),
        ("a*tanh(b*t)", [3, 0.5], lambda a, b: [-a, -b]),
        ("a*sin(b*t + c)", [3, 0.5, 1], lambda a, b, c: [-a, b, c + np.pi]),
    ],
)
def test_equivalent_values_get_one_labelling(decay, formula, values, relabel):
    form = parse_formula(formula).map_leaves(
        lambda x: x if x.name in ("t", "") else Expr(Op.SHARED, name=x.name)
    )
    original = values * np.exp(np.random.default_rng(0).normal(0, 0.15, (12, len(values))))
    mixed = original.copy()
    mixed[::3] = [relabel(*row) for row in mixed[::3]]
    aligned = align_labels(Model(decay.problem, form, mixed))
    assert aligned.values == pytest.approx(original)


@pytest.mark.parametrize("condition", ["ka > ke", "ka < ke"])
def test_a_condition_chooses_between_equal_fits(condition):
    table = simulate(lambda t: 5 * (np.exp(-0.2 * t) - np.exp(-2 * t)), count=1, noise=1e-3)
    model = refit(
        "ka/(v*(ka - ke))*(exp(-ke*t) - exp(-ka*t))", table, f"domain {condition}", view=None
    )
    rates = [model.params["ka"], model.params["ke"]]
    assert rates == pytest.approx([2, 0.2] if ">" in condition else [0.2, 2], rel=0.01)


def test_a_condition_against_the_data_holds_at_its_edge():
    table = simulate(lambda t: 1 + 2 * t, count=1)
    model = refit("a + b*t", table, "domain a > b", view=None)
    expected = np.linalg.lstsq(1 + table[["t"]], table.y)[0][0]
    assert model.params["a"] > model.params["b"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("equation_count", [0, 1])
def test_the_blockwise_covariance_matches_the_dense_one(equation_count):
    random, shared = np.random.default_rng(0), np.array([False, True, False, True])
    jacobians, equations = random.normal(size=(3, 6, 4)), random.normal(size=(3, equation_count, 4))
    equations[0, :, ~shared] = 0  # this one binds the shared parameters of all views
    selectors = [np.eye(8)[[2 * view + 2, 0, 2 * view + 3, 1]] for view in range(3)]
    stacked = [np.vstack(each @ selectors) for each in (jacobians, equations)]
    dense = invert_gram(stacked[0], np.ones(8, bool), stacked[1]).root
    found, _ = invert_shared_gram(jacobians, np.ones(4, bool), shared, equations)
    for selector, (root, _, _) in zip(selectors, found, strict=True):
        assert root @ root.T == pytest.approx(selector @ dense @ dense.T @ selector.T, abs=1e-10)


def test_a_shared_parameter_that_each_view_absorbs_is_not_identified():
    model = refit("a*b*exp(-0.4*t)", simulate_decay(count=3), "shared b")
    assert np.isinf(model.parameter_table().standard_error).all()


def test_many_views_are_each_fitted_to_their_optimum():
    table = simulate(
        lambda t, a, w: a * np.sin(w * t), count=70, noise=0.02, a=(2, 0.2), w=(0.8, 0.3)
    )
    model = refit("a*sin(w*t)", table, fit_starts=120)
    assert np.abs(model.residuals).max() < 0.1 and (model.values > 0).all()


def search(table, constraints=None, **options):
    options = {"view": "subject", "evaluations": 300, "workers": 1} | options
    return srlang.fit(table, "y", constraints=constraints, **options)


@pytest.mark.parametrize("count", [3, 12])
def test_a_search_shares_a_number_inside_an_unknown_function(count):
    table = simulate(lambda t, a: a * np.exp(-0.37 * t), count, noise=0.02, a=(10, 0.4))
    best = search(table, "form a*g(t)", start="a*exp(param*t)", max_size=7).best
    assert best.formula == "a*exp(-p1*t)"
    assert np.ptp(best.values, axis=0)[0] > 1 and np.ptp(best.values, axis=0)[1] == 0
    assert best.values[0, 1] == pytest.approx(0.37, rel=0.01)
    assert (best.population is None) == (count == 3)


def test_exact_subjects_have_a_population():
    table = simulate(lambda t, a: a * np.exp(-0.37 * t), 6, noise=0, a=(10, 0.4))
    best = search(table, start="param*exp(param*t)", max_size=7).best
    typical = stats.gmean(table.y.to_numpy().reshape(6, -1))
    assert best.predict(TIMES) == pytest.approx(typical)
    assert list(best.population_table().note) == ["log-normal", "shared"]


def test_a_search_with_held_out_subjects_survives_saving(tmp_path, capsys):
    table = simulate_decay()
    table.to_csv(tmp_path / "study.csv", index=False)
    (tmp_path / "study.constraints").write_text(f"form a*exp(-k*t) + g(t)\n{DECAY}")
    arguments = ["--view", "subject", "--validation", "subject", "--evaluations", "100", "--json"]
    arguments += ["--constraints", str(tmp_path / "study.constraints"), "--max-size", "11"]
    saved = str(tmp_path / "study.srlang")
    assert main(["fit", str(tmp_path / "study.csv"), *arguments, "--save", saved]) == 0
    printed, best = (
        json.loads(capsys.readouterr().out)["best"],
        srlang.load(saved, cache=False).best,
    )
    assert len(best.views) == 9 and best.validation_loss == pytest.approx(
        printed["validation_loss"]
    )
    assert best.parameter_table().spread["k"] == pytest.approx(printed["population"]["k"]["spread"])
    low, high = pickle.loads(pickle.dumps(best)).predict_interval(TIMES)
    assert ((low < best.predict(TIMES)) & (best.predict(TIMES) < high)).all()
    assert main(["export", saved, "python"]) == 0


def test_a_formula_that_interpolates_each_subject_does_not_displace_the_law():
    table = simulate_decay().query("t in [0.5, 2, 4, 8]")
    cubic = "param + t*(param + t*(param + t*param))"
    found = search(table, start=[cubic, "param*exp(param*t)"], max_size=13, evaluations=30)
    assert found.best.formula == "p1*exp(-p2*t)"
