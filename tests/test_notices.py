import tomllib

import numpy as np
import pandas as pd
import pytest

import srlang
from srlang.problem.notices import collect_notes, find_contradictions
from srlang.problem.options import Options
from srlang.problem.problem import Problem
from tests.shared_data import get_shared_path

DIRECTIONS = {1: "monotone_inc", -1: "monotone_dec"}


def find_notices(data, constraints, **options):
    return find_contradictions(
        Problem.build(data, "y", Options.create(constraints=constraints, **options))
    )


def make_noisy_table(function, rows=100, noise=0.05, seed=0):
    random = np.random.default_rng(seed)
    x = random.uniform(1, 5, rows)
    return pd.DataFrame({"x": x, "y": function(x) + noise * random.normal(size=rows)})


@pytest.mark.parametrize(("x_unit", "y_unit"), [(1, 1), (1e-19, 1e30), (1e14, 1e-34)])
@pytest.mark.parametrize(
    ("right", "wrong", "words"),
    [
        ("monotone_inc(x)", "monotone_dec(x)", "rises with 'x'"),
        ("concave(x)", "convex(x)", "curves downward"),
        ("positive f", "negative f", "above 0"),
    ],
)
def test_a_sign_typed_backwards_is_noticed_in_any_units(right, wrong, words, x_unit, y_unit):
    data = make_noisy_table(np.log) * [x_unit, y_unit]
    assert find_notices(data, right) == []
    (message,) = find_notices(data, "\n" + wrong)
    assert words in message and wrong in message and "line 2" in message


def test_bounds_allow_for_noise_but_not_for_a_part_of_the_curve():
    assert (
        find_notices(make_noisy_table(lambda x: np.exp(-3 * x), noise=0.02), "bounds f in [0, 1]")
        == []
    )
    assert find_notices(make_noisy_table(lambda x: x), "bounds f in [0, 4]")
    assert find_notices(make_noisy_table(lambda x: 3 * x), "bounds d(f, x) in [0, 2]")
    assert find_notices(make_noisy_table(lambda x: 3 * x), "bounds d(f, x) in [0, 3]") == []


def test_only_the_region_counts():
    data = make_noisy_table(lambda x: (x - 3) ** 2)
    assert find_notices(data, "monotone_dec(x) on [1, 3]\nmonotone_inc(x) on [3, 9]") == []
    assert find_notices(data, "monotone_dec(x) on [7, 9]") == []
    assert len(find_notices(data, "monotone_inc(x) on [1, 3]\nmonotone_dec(x) on [3, 9]")) == 2
    assert "for x up to" in find_notices(data, "monotone_inc(x)")[0]


@pytest.mark.parametrize("seed", range(10))
def test_a_correlated_input_is_held_equal(seed):
    random = np.random.default_rng(seed)
    z = random.uniform(0, 3, 300)
    x = z**2 + random.normal(size=300)
    data = pd.DataFrame({"x": x, "z": z, "y": x - 2 * np.exp(z) + 0.1 * random.normal(size=300)})
    assert data.corr().loc["x", "y"] < -0.5
    assert find_notices(data, "monotone_inc(x)\nmonotone_dec(z)\nconvex(x)") == []
    assert find_notices(data, "monotone_dec(x)")
    assert find_notices(data.assign(x=z**2), "monotone_inc(x)") == []


def test_a_mixed_derivative():
    data = pd.DataFrame(np.random.default_rng(0).uniform(1, 2, (200, 2)), columns=["a", "b"])
    data["y"] = data.a**2 * data.b
    assert find_notices(data, "bounds d(f, a, b) in [0, inf]") == []
    assert find_notices(data, "bounds d(f, a, b) in [-inf, 0]")


def test_views_are_judged_apart():
    views = {k: make_noisy_table(np.sqrt, 20, seed=k) + np.array([5 * k, -9 * k]) for k in range(4)}
    assert find_notices(views, "monotone_inc(x)") == []
    assert find_notices(views, "monotone_dec(x)")
    assert (
        "view 'odd'"
        in find_notices(views | {"odd": make_noisy_table(np.negative, 20)}, "monotone_inc(x)")[0]
    )


def test_noise_constants_and_doubtful_rows_raise_no_alarm():
    every = "monotone_inc(x)\nconvex(x)\nbounds f in [0, inf]"
    for seed in range(100):
        assert find_notices(make_noisy_table(np.zeros_like, 2 + seed, seed=seed), every) == []
    assert find_notices(make_noisy_table(np.ones_like, noise=0), every) == []
    data = make_noisy_table(np.sqrt).assign(error=0.05)
    data.loc[data.x > 4, ["y", "error"]] = -100, 1e4
    assert find_notices(data, "monotone_inc(x)\npositive f", sigma="error") == []


def test_notes_hold_the_data_s_own_and_false_assumptions():
    data = make_noisy_table(np.sqrt).assign(z=2.0, remark="fine")
    problem = Problem.build(data, "y", Options.create(rules="assume whole: x + z => 1"))
    left_out, assumption = collect_notes(problem)
    assert "'remark'" in left_out and "'whole'" in assumption
    assert find_contradictions(problem) == [assumption]


def test_published_problems_are_silent_until_a_sign_is_flipped():
    flips = []
    directory = get_shared_path("data/shape")
    for name, problem in tomllib.loads((directory / "problems.toml").read_text()).items():
        signs = [(v, "", s) for v, s in zip(problem["domain"], problem["signs"], strict=True) if s]
        signs += [(v, f" on [{a}, {b}]", s) for v, a, b, s in problem.get("regions", [])]
        true = [f"{DIRECTIONS[s]}({v}){on}" for v, on, s in signs]
        for path in directory.glob(f"{name}_*train.csv"):
            assert find_notices(path, [*true, f"bounds f in {problem['bounds']}"]) == [], path.name
            flips += [bool(find_notices(path, f"{DIRECTIONS[-s]}({v}){on}")) for v, on, s in signs]
    assert np.mean(flips) > 0.75


@pytest.mark.parametrize(
    ("right", "wrong", "words"),
    [
        ("f <= x", "f >= x", "'y' is below x on 100%"),
        ("f/x <= 0.5", "f/x <= 0.1", "'y/x' is above 0.1"),
        ("0 <= exp(f) <= x + 1", "x + 1 <= exp(f) <= 9", "'exp(y)' is below x + 1"),
        ("f = log(x)", "f = 2*log(x)", "'y' is below 2*log(x)"),
        ("f = log(3) where x = 3", "f = 3 where x = 3", "below 3 on the 10 rows nearest to x = 3"),
        ("f >= 1 where x = 3", "f <= 0.5 where x = 3", "above 0.5 on the 10 rows nearest"),
        ("f > 1 where x^2 > 9", "f > 1 where x^2 < 4", "'y' is below 1"),
        ("monotone_inc(x) where x^2 > 4", "monotone_dec(x) where x^2 > 4", "rises"),
    ],
)
def test_comparisons_values_and_regions_that_are_no_box(right, wrong, words):
    for seed in range(10):
        assert find_notices(make_noisy_table(np.log, seed=seed), right) == []
    (message,) = find_notices(make_noisy_table(np.log), wrong)
    assert words in message


def test_a_value_beyond_the_data_or_within_their_noise_is_not_doubted():
    assert (
        find_notices(make_noisy_table(np.log), "f = -50 where x = 0.9\nlimit f -> 0 as x -> inf")
        == []
    )
    for seed in range(100):
        assert (
            find_notices(make_noisy_table(np.zeros_like, 4 + seed, seed=seed), "f = 0 where x = 3")
            == []
        )
    x = np.linspace(0, 1, 30)
    assert find_notices({"x": x, "y": x**0.05}, "f = 0 where x = 0") == []
    assert find_notices({"x": x, "y": 1 + x}, "f = 0 where x = 0")


@pytest.mark.parametrize("is_constant", [True, False])
def test_a_formula_that_meets_uses_trivially_says_so(is_constant):
    a, b = np.random.default_rng(0).uniform(1, 5, (2, 40))
    data = {"a": a, "b": b, "y": np.ones(40) if is_constant else 2.7 * a}
    search = srlang.fit(data, constraints="uses a, b", evaluations=2000, progress=False)
    assert ("is 1 in every row" in str(search)) == is_constant
    assert ("not depend on 'a', 'b'" if is_constant else "not depend on 'b'") in str(search)


def test_a_formula_that_depends_on_all_that_it_uses_has_no_note():
    a, b = np.random.default_rng(0).uniform(1, 5, (2, 40))
    data = {"a": a, "b": b, "y": a + b}
    assert not srlang.fit(data, constraints="uses a, b", evaluations=2000, progress=False).notes


def test_a_contradicted_assumption_names_the_index_in_the_table_as_given():
    sand = np.linspace(0.1, 0.9, 30)
    table = {"sand": sand, "clay": np.where(np.arange(30) == 11, 5, 1 - sand), "y": 2 * sand}
    with pytest.warns(UserWarning, match="'parts' at index 11:"):
        srlang.Search(table, rules="assume parts: sand + clay => 1")
