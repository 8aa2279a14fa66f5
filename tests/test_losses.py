"""The relative, logarithmic and Huber losses against SciPy, and the choice that `auto` makes."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special

import srlang
from srlang.fitting.loss_registry import LOSSES, restore_loss
from srlang.problem.options import Options
from srlang.problem.problem import Problem
from srlang.results.model_diagnostics import is_exact

QUIET = {"workers": 1, "progress": False}
TIGHT = {"xtol": 1e-14, "ftol": 1e-14, "gtol": 1e-14}


def make_decay_table(noise, rows=60, seed=0):
    x = np.linspace(0, 5, rows)
    mean = 100 * np.exp(-0.8 * x) + 1
    return pd.DataFrame({"x": x, "y": mean + noise(mean, np.random.default_rng(seed), rows)})


def make_proportional_noise(share):
    return lambda mean, random, rows: share * mean * random.normal(size=rows)


def make_constant_noise(size):
    return lambda mean, random, rows: size * random.normal(size=rows)


def sample_outlier_noise(mean, random, rows):
    return 0.3 * random.normal(size=rows) + 30 * (np.arange(rows) % 15 == 7)


def build_loss(data, **options):
    return Problem.build(data, "y", Options.create(rules=None, **options)).loss


@pytest.mark.parametrize("sigma", [None, 0.5])
@pytest.mark.parametrize("loss", ["relative", "log"])
def test_values_and_errors_are_those_of_least_squares(loss, sigma):
    data = make_decay_table(make_proportional_noise(0.1))
    x, y = data.x.to_numpy(), data.y.to_numpy()
    sigmas = np.ones(len(y)) if sigma is None else sigma / y

    def residuals(p):
        mean = p[0] * np.exp(-p[1] * x) + p[2]
        return (np.log(y / mean) if loss == "log" else (y - mean) / y) / sigmas

    oracle = optimize.least_squares(residuals, [100, 0.8, 1], jac="3-point", **TIGHT)
    variance = 1 if sigma else 2 * oracle.cost / (len(y) - 3)
    errors = np.sqrt(variance * np.diag(np.linalg.inv(oracle.jac.T @ oracle.jac)))
    model = srlang.refit("a*exp(-b*x) + c", data, "y", loss=loss, sigma=sigma)
    assert model.values[0] == pytest.approx(oracle.x, rel=1e-6)
    assert model.loss == pytest.approx(2 * oracle.cost / np.sum(sigmas**-2))
    assert model.score(data) == pytest.approx(model.loss)
    assert [*model.standard_errors.values()] == pytest.approx(errors, rel=1e-5)
    residuals = model.problem.data.restore_order(model.uncertainties[0].residuals)
    assert residuals == pytest.approx(oracle.fun, abs=1e-5)


def test_huber_agrees_with_scipy_and_ignores_outliers():
    data = make_decay_table(sample_outlier_noise)
    model = srlang.refit("a*exp(-b*x) + c", data, "y", loss="huber")
    limit = 1.345 * model.problem.loss.usual

    def residuals(p):
        return data.y - p[0] * np.exp(-p[1] * data.x) - p[2]

    oracle = optimize.least_squares(residuals, [100, 0.8, 1], loss="huber", f_scale=limit, **TIGHT)
    assert model.values[0] == pytest.approx(oracle.x, rel=1e-5)
    assert model.loss == pytest.approx(2 * special.huber(limit, oracle.fun).mean())
    assert (
        np.abs(model.predict(data) - make_decay_table(make_constant_noise(0)).y).max() < 0.5
    )  # mse is off by 2
    assert model.problem.loss.usual == pytest.approx(0.3, rel=0.4)


@pytest.mark.parametrize("loss", ["relative", "log"])
def test_prediction_bands_hold_their_share_at_both_ends(loss):
    model = srlang.refit(
        "a*exp(-b*x) + c", make_decay_table(make_proportional_noise(0.05), 400), "y", loss=loss
    )
    new = make_decay_table(make_proportional_noise(0.05), 8000, seed=1)
    low, high = model.predict_interval(new, level=0.9)
    within = ((low < new.y) & (new.y < high)).to_numpy().reshape(2, -1).mean(axis=1)
    assert within == pytest.approx([0.9, 0.9], abs=0.035)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("noise", "name"),
    [
        (make_constant_noise(0.3), "mse"),
        (sample_outlier_noise, "mse"),
        (make_proportional_noise(0), "mse"),
        (make_proportional_noise(0.01), "relative"),
        (make_proportional_noise(0.15), "log"),
    ],
)
def test_auto_follows_the_noise(noise, name, seed):
    search = srlang.Search(make_decay_table(noise, 100, seed))
    assert search.problem.loss.name == name
    assert ("proportional" in " ".join(search.notes)) == (name != "mse")


def test_auto_keeps_plain_errors_where_nothing_else_makes_sense():
    data = make_decay_table(make_proportional_noise(0.15))
    assert build_loss(data, sigma=0.1).name == "mse"
    assert build_loss(data, as_published=True).name == "mse"
    assert build_loss(data.assign(y=data.y - 10)).name == "mse"
    assert build_loss(data.assign(y=-data.y)).name == "relative"


def test_a_power_law_over_many_decades_is_found():
    x = np.geomspace(1, 1e5, 30)
    data = {"x": x, "y": 3 * x**-1.7 * np.random.default_rng(0).normal(1, 0.15, 30)}
    search = srlang.fit(data, "y", evaluations=2000, max_size=7, **QUIET)
    assert search.best.predict(x) == pytest.approx(3 * x**-1.7, rel=0.15)
    assert any("proportional" in note for note in search.notes)
    assert search.options.loss == "auto"
    loss = search.problem.loss
    assert search.revise(constraints="positive f").problem.loss is loss
    assert pickle.loads(pickle.dumps(search)).problem.loss.settings == loss.settings


@pytest.mark.parametrize(("loss", "cause"), [("log", "not positive"), ("relative", "is zero")])
def test_a_target_that_the_loss_cannot_take_is_refused(loss, cause):
    with pytest.raises(srlang.SrlangError, match=cause):
        build_loss({"x": [1, 2, 3], "y": [1, 0, 2]}, loss=loss)


def test_a_loss_is_restored_from_its_settings_alone():
    loss = build_loss(make_decay_table(sample_outlier_noise), loss="huber")
    assert restore_loss(loss.settings).usual == loss.usual != LOSSES["huber"].usual
    for bad in {"name": "?"}, {"name": "huber", "usual": -1.0}, {"name": "mse", "power": 3.0}:
        with pytest.raises(srlang.SrlangError):
            restore_loss(bad)


def test_gross_outliers_do_not_hide_a_small_term_under_huber():
    random, x = np.random.default_rng(0), np.linspace(0, 5, 200)
    y = random.normal(2 * x + 0.1, 0.1) + 300 * (np.arange(200) % 20 == 7)
    search = srlang.fit({"x": x, "y": y}, loss="huber", evaluations=1500, max_size=9, **QUIET)
    assert search.best.predict(x) == pytest.approx(2 * x + 0.1, abs=0.04)


def test_small_values_must_be_right_for_a_model_to_be_exact():
    x = np.geomspace(1, 1e10, 50)
    data = {"x": x, "y": x**2 + 0.01}
    rough, right = (srlang.refit(formula, data) for formula in ("x^2", "x^2 + a"))
    assert "powers of ten" in right.notes[0]
    assert is_exact(right) and not is_exact(rough)
