"""`best` is the law, `candidates` show doubt, and a search knows when to stop."""

import numpy as np
import pandas as pd
import pytest

import srlang
from srlang.expr.expression import Expr, Op
from srlang.expr.tape import to_tape
from srlang.language import parse_formula
from srlang.models.textbook import simplify_constants
from srlang.problem.complexity import Costs
from srlang.results.model_diagnostics import has_singularity, is_exact
from tests.searches import select_most_probable
from tests.shared_data import get_shared_path

QUIET = {"progress": False, "workers": 1}


def compute_cost(text, weighted=True):
    form = parse_formula(text).map_leaves(lambda x: Expr(Op.PARAM) if x.name == "p" else x)
    return Costs(30, weighted).compute_complexity(to_tape(form, form.get_names()))


@pytest.mark.parametrize(
    ("plain", "contrived"),
    [
        ("p*exp(p*exp(p*t))", "p*p^(p^t)"),
        ("p*exp(p*x)", "p*p^x"),
        ("p*x^2", "p*x^p"),
        ("p*sqrt(x)", "p*x^p"),
        ("p*x/(p + x)", "p*x^(p/x)"),
        ("p + p*x + p*x^2", "sin(p*sin(p*sin(x)))"),
        ("p*exp(p*x)*sin(p*y)", "p*exp(p*x*sin(p*y))"),
    ],
)
def test_what_is_common_in_laws_costs_less(plain, contrived):
    assert compute_cost(plain) < compute_cost(contrived)


def test_a_square_costs_the_same_in_either_spelling_and_nodes_are_counted_plainly():
    assert compute_cost("p*x^2") == compute_cost("p*square(x)")
    assert compute_cost("p*exp(p*sin(x))", weighted=False) == 7


def make_table(function, low, high, rows=200, share=0.0, seed=0):
    random = np.random.default_rng(seed)
    x = random.uniform(low, high, rows)
    return pd.DataFrame({"x": x, "y": function(x) * random.normal(1, share, rows)})


@pytest.mark.parametrize(
    ("function", "low", "high", "numbers"),
    [
        (lambda x: 50 * np.exp(-4.3 * np.exp(-0.5 * x)), 0, 14, 3),
        (lambda x: 7 * x**2.4 / (30 + x**2.4), 0.5, 20, 3),
        (lambda x: 9 * x**2 * np.exp(-0.8 * x), 0.2, 10, 2),
        (lambda x: 4 / ((x - 3) ** 2 + 0.3), 0, 6, 3),
    ],
    ids=["Gompertz", "Hill", "gamma", "Lorentz"],
)
def test_best_is_the_law_on_noisy_data(function, low, high, numbers):
    data = make_table(function, low, high, share=0.02)
    sigma = 0.02 * function(data.x.to_numpy())
    best = srlang.fit(data, sigma=sigma, evaluations=10_000, **QUIET).best
    assert len(best.params) <= numbers  # a true 1/2 may have become a fixed number
    again = srlang.refit(best, make_table(function, low, high), loss="mse", fit_starts=10)
    assert again.loss < 1e-18


@pytest.mark.parametrize("rows", [10, 100])
def test_noise_gives_a_constant(rows):
    for seed in range(3):
        data = make_table(lambda x: 5 + 0 * x, 1, 10, rows, share=0.2, seed=seed)
        assert not srlang.fit(data, evaluations=4000, **QUIET).best.form.get_names()


@pytest.mark.parametrize("sigma", [None, 1.2])
def test_the_band_of_nine_rows_of_pasture_growth_allows_for_levelling_off(sigma):
    path = get_shared_path("data/nist/Rat42.csv")
    best = srlang.fit(path, "y", sigma=sigma, evaluations=5000, **QUIET).best
    low, high = best.predict_interval([150.0, 1000.0], level=0.99, kind="confidence")
    assert (low < 72.5).all() and (high > 72.5).all()


def test_few_rows_leave_rivals_and_many_do_not():
    few = srlang.fit(make_table(np.log1p, 1, 3, 8, share=0.02), evaluations=5000, **QUIET)
    assert few.candidates[0] is few.best and 2 <= len(few.candidates) <= 5
    assert len({model.formula for model in few.candidates}) == len(few.candidates)
    assert "Other candidates" in str(few) and "Other candidates" in few._repr_html_()
    assert "measure there next" in few.plot_candidates().get_title("left")
    many = srlang.fit(make_table(lambda x: 3 * x, 1, 50, share=0.02), evaluations=5000, **QUIET)
    assert len(many.best.params) == 1 and many.best.probability > 0.8


def test_error_bars_decide_whether_a_slight_trend_is_real():
    x = np.linspace(0, 1, 8)
    data = pd.DataFrame({"x": x, "y": 10 + x + 0.25 * (-1) ** np.arange(8)})
    for sigma, expected in (0.6, "a"), (0.25, "a + b*x"):
        forms = ["a", "a + b*x"]
        data["y"] = 10 + 1.6 * x + 0.25 * (-1) ** np.arange(8)
        models = [srlang.refit(form, data, sigma=sigma) for form in forms]
        assert select_most_probable(models) is models[forms.index(expected)]


def test_correlated_errors_are_not_taken_for_a_wave():
    random, x = np.random.default_rng(3), np.linspace(1, 10, 600)
    drift = np.convolve(random.normal(size=629), np.ones(30) / 30**0.5, "valid")
    data = pd.DataFrame({"x": x, "y": 2 * x + 0.3 * drift})
    for rows in data, data.sample(frac=1, random_state=0):
        models = [srlang.refit(form, rows, loss="mse") for form in ("a*x", "a*x + b*sin(c*x + d)")]
        assert select_most_probable(models) is models[0]


@pytest.mark.parametrize(
    ("formula", "singular"),
    [
        ("a/x", False),
        ("a*log(x) + sqrt(5 - x)", False),
        ("a*x + 1e-9/(x - 2.345)", True),
        ("a*x + 1e-9/(x - 5.02)", True),
        ("a*x + sin(1/(x - 2.345))", True),
        ("a*x + exp(300*(x - 5))", True),
    ],
)
def test_a_pole_or_an_explosion_among_or_beside_the_data_has_singularity(formula, singular):
    x = np.linspace(0.1, 5, 50)
    assert has_singularity(srlang.refit(formula, {"x": x, "y": 1 / x + x}, loss="mse")) == singular


def test_passing_through_as_many_rows_as_numbers_is_not_exact():
    data = {"x": [1.0, 2.0, 3.0] * 4, "y": [2.3, 1.1, 7.9] * 4}
    assert not is_exact(srlang.refit("a + b*x + c*x^2", data))


def test_only_the_default_budget_ends_when_solved():
    data = make_table(lambda x: 3 * x / (2 + x), 0, 9)
    search = srlang.fit(data, **QUIET)
    assert search.stop_reason == "solved" and search.evaluations < 20_000
    assert search.best.formula == "3*x/(2 + x)" and "exact" in str(search)
    assert srlang.fit(data, evaluations=8000, **QUIET).evaluations == 8000


def test_the_default_budget_grows_while_the_front_improves(monkeypatch):
    monkeypatch.setattr("srlang.problem.options.DEFAULT_EVALUATIONS", 3000)
    monkeypatch.setattr("srlang.search.budget._EXTENSION", 5500)
    hard = make_table(lambda x: np.sin(3 * x) * np.exp(-x) + x**1.3 / (1 + x), 0, 5, share=0.001)
    assert srlang.fit(hard, **QUIET).budget.limit > 3000
    assert srlang.fit(make_table(np.ones_like, 0, 5, share=0.1), **QUIET).budget.limit == 3000


def test_the_summary_starts_with_the_best_formula_and_keeps_the_front_short():
    search = srlang.fit(make_table(lambda x: 3 * x**2, 1, 9, share=0.05), evaluations=8000, **QUIET)
    lines = str(search).splitlines()
    assert lines[0].startswith("* Best: y = ") and "RMSE" in lines[1] and len(lines) < 22
    front = search.front
    assert front["complexity"].is_monotonic_increasing and front["loss"].is_monotonic_decreasing
    assert front["best"].sum() == 1 and len(front) > len(search.reporter.get_report().short_front)


def test_a_spare_number_makes_no_rival():
    random = np.random.default_rng(0)
    a, b = random.uniform(0.1, 2, (2, 40))
    data = {"a": a, "b": b, "y": random.normal(3.2 * a * b, 0.02)}
    assert len(srlang.fit(data, evaluations=8000, **QUIET).candidates) == 1


@pytest.mark.parametrize(
    ("function", "formula"),
    [
        (lambda x, z: np.exp(-0.27 * x - 0.043 * x**2), "exp(-0.043*x**2 - 0.27*x)"),
        (lambda x, z: 3.3 * x * z / (x + 0.7 * z + 1.9) ** 2, "3.3*x*z/(x + 0.7*z + 1.9)**2"),
    ],
)
def test_a_square_is_open_or_shut_as_needs_fewer_numbers(function, formula):
    x, z = np.random.default_rng(0).uniform(0.1, 8, (2, 200))
    assert srlang.fit({"x": x, "z": z, "y": function(x, z)}, **QUIET).best.formula == formula


@pytest.mark.parametrize(
    "peak", [lambda u: np.exp(-(u**2)), lambda u: 1 / (1 + u**2)], ids=["Gauss", "Lorentz"]
)
def test_a_spectrum_is_taken_apart_into_its_peaks(peak):
    def spectrum(x):
        return 3.3 + 21.7 * peak((x - 431.3) / 6.1) + 12.4 * peak((x - 468.2) / 9.3)

    best = srlang.fit(make_table(spectrum, 400, 500, share=0.01), evaluations=5000, **QUIET).best
    beyond = np.linspace(300, 600, 50)
    assert len(best.params) == 7 and "431.3" in str(best) and "468.2" in str(best)
    assert best.predict(beyond) == pytest.approx(spectrum(beyond), rel=0.02)


def test_a_pole_where_the_inputs_never_meet_is_not_singular():
    a, b = np.triu_indices(9, 1) + np.ones((2, 1))
    data = {"a": a, "b": b, "y": 3.1 - np.log(1 / a**2 - 1 / b**2)}
    assert not has_singularity(srlang.refit("c - log(1/a^2 - 1/b^2)", data, loss="mse"))
    assert has_singularity(srlang.refit("c + 1e-9/(b - 2*a - 0.5)", data, loss="mse"))


def test_the_period_and_brightness_of_cepheids_put_a_line_on_the_front():
    search = srlang.fit(get_shared_path("data/historical/leavitt.csv"), evaluations=3000, **QUIET)
    line = pytest.approx([15.56, 5.54, -4.47], abs=0.02)
    assert any(model.predict([0.0, 5.0, 10.0]) == line for model in search.models)


def test_a_sharp_number_in_noisy_data_becomes_a_plain_fraction():
    for third, numbers in (1 / 3, 1), (0.337, 2):
        data = make_table(lambda x, k=third: 1.7 * x / (1 - k * x), 0, 2, 2000, share=0.003)
        model = srlang.refit("p1*x/(1 - p2*x*z)", data.assign(z=[1, 1 + 1e-9] * 1000), "y")
        assert len(simplify_constants(model).params) == numbers


def test_a_pole_at_the_next_grade_is_singular_if_the_grades_thin_out_towards_it():
    for counts, singular in ([3, 30, 50, 30, 3], True), ([30] * 5, False):
        x = np.repeat(np.arange(1.0, 6), counts)
        assert (
            has_singularity(srlang.refit("a*log(x)", {"x": x, "y": x**0.5}, loss="mse")) == singular
        )


def test_a_factor_is_not_written_as_a_small_divisor():
    x, z = np.random.default_rng(0).uniform(-2, 2, (2, 100))
    best = srlang.fit({"x": x, "z": z, "y": 10 * (z - (x**3 - x) / 3)}, **QUIET).best
    assert "0.3" not in best.formula and "/3" in best.formula


def test_the_smooth_misfit_of_a_dense_sweep_does_not_make_best_a_crude_formula():
    x = np.linspace(0, 1, 1600)
    data = {"x": x, "y": np.tanh(9 * x) * (3 - x) + np.sin(7 * x) * 0.2 + 0.03 * np.sin(20 * x)}
    models = [
        srlang.refit(form, data, loss="mse", params={"b": 9})
        for form in ("a*tanh(b*x)", "tanh(b*x)*(a - c*x)", "tanh(b*x)*(a - c*x) + d*sin(7*x)")
    ]
    assert select_most_probable(models) is models[-1]
