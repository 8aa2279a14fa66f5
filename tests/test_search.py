"""What every method promises, checked by brute force and with NumPy.

That a search repeats whatever the workers and pauses, runs out, and keeps its front when it is
pruned is tested in test_running.py.
"""

import itertools
import re

import numpy as np
import pytest
from searches import METHODS, make_search, make_table

import srlang
from srlang import SrlangError
from srlang.problem.problem import REFINEMENT_ROWS, SAMPLE_ROWS
from srlang.search.enumeration import Enumeration

X = np.linspace(0.5, 4, 30)
GRID = np.linspace(0.25, 6, 400)
# What each constraint keeps from being negative, on GRID.
SHAPES = {
    "monotone_inc(x)": np.diff,
    "monotone_dec(x)": lambda f: -np.diff(f),
    "convex(x)": lambda f: np.diff(f, 2),
    "concave(x)": lambda f: -np.diff(f, 2),
    "positive f": lambda f: f,
    "bounds f in [-1, 1.5]": lambda f: np.minimum(f + 1, 1.5 - f),
    "bounds d(f, x) in [0, 0.5]": lambda f: 0.25 - np.abs(np.diff(f) / np.diff(GRID) - 0.25),
}

pytestmark = pytest.mark.filterwarnings("ignore:.*contradict:UserWarning")


def fit(y, method, **options):
    default = {
        "evaluations": 600,
        "max_size": 10,
        "population": 60,
        "progress": False,
        "workers": 1,
    }
    if method == "exhaustive":
        default |= {"max_size": 5, "fit_starts": 1}
    return srlang.fit({"x": X, "y": y}, method=method, **default | options)


def compute_mse(formula, data):
    functions = vars(np) | {"powabs": lambda a, b: np.abs(a) ** b, "recip": np.reciprocal}
    with np.errstate(all="ignore"):
        return np.mean((eval(formula, functions | dict(data.items())) - data["y"]) ** 2)


def enumerate_values(size):
    """The values of every tree of exactly that many nodes over x, + - * and exp."""
    if size == 1:
        return [X]
    return [np.exp(a) for a in enumerate_values(size - 1)] + [
        operator(a, b)
        for left in range(1, size - 1)
        for a, b in itertools.product(enumerate_values(left), enumerate_values(size - 1 - left))
        for operator in (np.add, np.subtract, np.multiply)
    ]


@pytest.mark.parametrize("rules", ["default", None])
@pytest.mark.parametrize("method", ["symregg", "nsga2", "nsga3", "exhaustive"])
def test_an_exhausted_search_has_met_every_function_in_its_space(method, rules):
    y, options = np.sin(X) + X**2, {"operators": "+ - * exp", "max_size": 6, "max_params": 0}
    search = fit(y, method, complexity="nodes", rules=rules, evaluations=10**6, **options)
    assert search.stop_reason == "exhausted"
    history = search.history
    for size in range(1, 7):
        with np.errstate(all="ignore"):
            losses = np.array([np.mean((values - y) ** 2) for values in enumerate_values(size)])
        met = history.loss[history["size"] <= size].to_numpy()
        assert np.isclose(losses[losses < 1e100, None], met, rtol=1e-9).any(axis=1).all()
        assert search.front.loss[search.front["size"] <= size].min() <= np.nanmin(losses) + 1e-9


def test_unlucky_draws_do_not_start_the_enumeration_of_a_space_mostly_unvisited(monkeypatch):
    monkeypatch.setattr("srlang.search.methods.method._MIN_FAILED_DRAWS", 10)
    options = {"operators": "+ - * / powabs recip", "max_size": 12, "fit_iterations": 5}
    search = fit(np.sin(X), "symregg", evaluations=15_000, **options)
    assert not search.engine.method.enumeration.is_started


def test_rules_spare_an_enumeration_formulas_but_not_its_best():
    y, options = 3 * X / (0.7 + X), {"operators": "+ - * /", "evaluations": None}
    ruled, plain = (fit(y, "exhaustive", rules=rules, **options) for rules in ("default", None))
    assert ruled.evaluations < plain.evaluations
    assert ruled.front.loss.min() == pytest.approx(plain.front.loss.min())


@pytest.mark.parametrize("as_published", [False, True])
@pytest.mark.parametrize("method", METHODS)
def test_the_front_is_the_pareto_front_of_the_history(method, as_published):
    search = make_search(method, as_published=as_published, complexity="nodes", fit_iterations=5)
    search.run(400)
    front, history, data = search.front, search.history, make_table()
    assert (np.diff(front["size"]) > 0).all() and (np.diff(front.loss) < 0).all()
    assert front.loss.tolist() == pytest.approx([compute_mse(text, data) for text in front.formula])
    assert history["size"].max() <= search.options.max_size
    for size, lowest in history.groupby("size").loss.min().items():
        assert not front.loss[front["size"] <= size].min() > lowest * (1 + 1e-6)


@pytest.mark.parametrize("constraint", SHAPES)
@pytest.mark.parametrize("method", METHODS)
def test_each_constraint_holds_beyond_the_data_that_would_break_it(method, constraint):
    search = fit(
        1.5 * np.sin(1.5 * X) + X / 2, method, constraints=f"{constraint} where x in [0.25, 6]"
    )
    assert search.best.feasible
    for model in search.models:
        curve = model.predict(GRID)
        assert model.feasible and SHAPES[constraint](curve).min() >= -1e-9 * np.abs(curve).max()


@pytest.mark.parametrize("method", METHODS)
def test_a_soft_constraint_counts_by_its_weight(method):
    y = X**2 + np.random.default_rng(0).normal(size=len(X))
    light, heavy = (
        fit(y, method, constraints=f"soft monotone_dec(x) weight {weight}", start=["x*x", "5"]).best
        for weight in (0.01, 1e6)
    )
    assert light.feasible and light.loss < 1.5 and light.verdicts[0].status == "violated"
    assert heavy.loss > 0.5 * y.var() and heavy.predict(X[0]) >= heavy.predict(X[-1])


@pytest.mark.parametrize("method", METHODS)
def test_with_nothing_feasible_fit_returns_and_best_says_why(method):
    options = {"operators": "+ *", "max_params": 0, "max_size": 5, "evaluations": 100}
    search = fit(X**2, method, constraints="positive f\nstrict monotone_dec(x)", **options)
    assert len(search.front) and not search.front.feasible.any() and not search.front.best.any()
    with pytest.raises(SrlangError, match=r"(?s)No feasible.*strict monotone_dec\(x\)") as caught:
        _ = search.best
    assert "positive f" not in str(caught.value)
    assert search.revise(constraints="positive f").best.loss < 1e-20


@pytest.mark.parametrize("rows", [3 * SAMPLE_ROWS, 3 * REFINEMENT_ROWS])
@pytest.mark.parametrize("method", METHODS)
def test_no_reported_loss_comes_from_a_subsample(method, rows):
    # No sine, with which some formulas, such as sin(a^exp(a)), are all round-off.
    search, data = make_search(method, rows, operators="+ - * / log").run(200), make_table(rows)
    for reported in search.front, search.top(3):
        assert reported.loss.tolist() == pytest.approx(
            [compute_mse(f, data) for f in reported.formula]
        )
    history = search.history
    assert history.loss.isna().any()
    in_full = history[history.loss < 10]
    assert in_full.loss.tolist() == pytest.approx([compute_mse(f, data) for f in in_full.formula])


@pytest.mark.parametrize("rows", [3 * SAMPLE_ROWS, 3 * REFINEMENT_ROWS])
def test_a_formula_that_fails_on_one_row_of_many_is_no_model(rows):
    x = np.random.default_rng(0).uniform(1, 2, rows) * np.resize([1, -1], rows)
    data = {"x": np.append(x, 0), "y": np.append(1 / x, 0)}
    search = srlang.fit(data, start="1/x", evaluations=300, max_size=5, progress=False)
    assert all(np.isfinite(model.predict(data)).all() for model in search.models)


def test_too_large_a_space_is_refused_before_it_is_built_and_the_advice_works(monkeypatch):
    built, add = [], Enumeration._add
    monkeypatch.setattr(
        Enumeration, "_add", lambda *args: built.append(args[1].count) or add(*args)
    )
    with pytest.raises(SrlangError, match="distinct formulas of up to 200 nodes") as caught:
        make_search("exhaustive", max_size=200)
    assert 0 < sum(built) < 20_000
    advised = int(re.search(r"max_size=(\d+)", str(caught.value))[1])
    assert make_search("exhaustive", max_size=advised).evaluations == 0
    with pytest.raises(SrlangError, match=f"max_size={advised},"):
        make_search("exhaustive", max_size=advised + 2)
