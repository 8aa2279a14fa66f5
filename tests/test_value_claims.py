"""Comparisons, conditions, equations, limits and symmetries: read, proved and met."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import curve_fit

import srlang
from srlang.expr.expression import variable
from srlang.expr.tape import to_tape
from srlang.language import load_constraints
from srlang.language.language_error import LanguageError
from srlang.problem.feasibility import ConstraintChecker
from srlang.problem.options import Options
from srlang.problem.problem import Problem
from tests.claim_oracle import verify_random_claims
from tests.shared_data import get_shared_path

AB, X = "domain a in [1, 5], b in [1, 5]\n", "domain x in [1, 5]\n"

PROVED = [
    ("0.1*x - 0.3", "f = 0 where x = 3"),
    ("sin(x)", "f = 1 where x = pi/2"),
    ("a*b - b + 1", AB + "f = 1 where a = 1"),
    ("(a - b)*exp(a)", AB + "domain a < b\nf = 0 where a = b"),
    ("cos(x)", "d(f, x) = 0 where x = 0"),
    ("exp(x)", "d(f, x) = f"),
    ("x/(1 + x)", "f <= x where x >= 0"),
    ("sin(x)", "f < x where x > 0"),
    ("3*x^2", X + "2 <= x*d(f, x)/f <= 8"),
    ("1/(1/a^2 - 1/b^2)", AB + "positive f where a < b"),
    ("log(b/a)", AB + "positive f where a < b"),
    ("asin(a/b)", AB + "domain a < b\nbounds f in [0, 2]"),
    ("sqrt(1 - a^2 - b^2)", "0 <= f <= 1 where a^2 + b^2 <= 1"),
    ("log(x)", "monotone_inc(x) where x > 0"),
    ("(a - b)^2", AB + "monotone_dec(a) where a < b"),
    ("(c - a)*(b - a)", "positive f where a < b < c"),
    ("3.48*x/(2*x + 1)", "limit f -> 1.74 as x -> inf"),
    ("(1 - cos(x))/x^2", "limit f -> 1/2 as x -> 0"),
    ("sin(x)/x", "limit f -> 0 as x -> inf"),
    ("(1 + 1/x)^x", "limit f -> exp(1) as x -> inf"),
    ("0.8 - 2*log(1 + exp(-x))", "limit f - 2*x -> 0.8 as x -> -inf"),
    ("1/x", X + "limit f -> inf as x -> 0"),
    ("a*b/(a + b)", AB + "limit f -> b as a -> inf"),
    ("a^-b + 1/a", AB + "limit f -> 0 as a -> inf"),
    ("sqrt(1 + x^2)", "limit d(f, x) -> 1 as x -> inf"),
    ("tan(x)", "limit f -> inf as x -> pi/2 on [0, 1]"),
    ("abs(a - b)*cos(a - b) + max(a, b)", "symmetric(a, b)"),
    ("exp(x) + exp(-x)", "even(x)"),
    ("sigmoid(x) - 0.5", "odd(x)"),
    ("sin(x)*cos(3*x + 1)", "periodic(x, 2*pi)"),
    ("sin(0.2617993877991494*x - 1)", "periodic(x, 24)"),
    ("a^0.3*b^0.7 + a*(log(a) - log(b))", AB + "homogeneous(a, b) degree 1"),
    ("x - 1", "y <= x"),
    ("1.74 + (140*x - 78)/(68 + exp(4.4*x))", "bounds f in [1.73, 1.75] where x in [3.5, inf]"),
    ("x^3*exp(x) + x/(1 + x^2)", "bounds f in [-2, 1] where x in [-inf, 0]"),
]
VIOLATED = [
    ("1e-20*x", "f = 0 where x = 1"),
    ("x + 1e-10", "f = 1 where x = 1"),
    ("x/x", "f = 1 where x = 0"),
    ("a*b", AB + "f = 1 where a = 1"),
    ("x^1.5", X + "2 <= x*d(f, x)/f <= 8"),
    ("1/a^2 - 1/b^2", AB + "positive f where a <= b"),
    ("b - a - 0.001", AB + "positive f where a < b"),
    ("(a - b)^2", AB + "monotone_inc(a) where a < b"),
    ("sin(x)", "limit f -> 0 as x -> inf"),
    ("x*sin(x)", "limit f -> inf as x -> inf"),
    ("1/x", "limit f -> inf as x -> 0"),
    ("log(x)", "limit f -> 0 as x -> -inf"),
    ("1 + 1e-300*x", "limit f -> 1 as x -> inf"),
    ("2.0000000000000004*x", "limit f - 2*x -> 0 as x -> inf"),
    ("a/(1 + a*b)*b", "domain b in [0, 1]\nlimit f -> 1 as a -> inf"),
    ("a", AB + "domain a < b\nlimit f -> 1 as a -> inf"),
    ("sqrt(x)^4", X + "even(x)"),
    ("x^3 + 1e-30", "odd(x)"),
    ("x^3*exp(-x/1000)", "bounds f in [0, 1e9] where x in [0, inf]"),
    ("sin(0.2618*x)", "periodic(x, 24)"),
    ("a + b + 1", AB + "homogeneous(a, b) degree 1"),
]


@pytest.mark.parametrize(("formula", "claim"), PROVED)
def test_true_claims_are_proved(formula, claim):
    assert all(srlang.check(formula, claim))


@pytest.mark.parametrize(("formula", "claim"), VIOLATED)
def test_false_claims_have_a_witness(formula, claim):
    (verdict,) = srlang.check(formula, claim)
    assert verdict.status == "violated"
    assert verdict.witness


@pytest.mark.parametrize(
    ("formula", "claim"),
    [
        ("abs(x)", "d(f, x) = 0 where x = 0"),
        ("step(x)", "d(f, x) <= f where x in [-1, 1]"),
        ("x*sin(a)", AB + "domain x in [0, 1]\nlimit f -> inf as x -> inf where b - a > 0"),
        ("-a", AB + "positive f where a + b < 1"),
    ],
)
def test_kinks_jumps_and_conditions_cause_no_false_proof(formula, claim):
    assert not any(srlang.check(formula, claim))


@pytest.mark.parametrize("condition", ["x > 1e308", "x < -1e308"])
def test_a_region_may_begin_at_the_largest_numbers(condition):
    assert srlang.check("x^2", f"positive f where {condition}")[0].status != "violated"


def test_a_verdict_says_when_it_holds_to_12_digits():
    equation, symmetry = srlang.check("x^2", "f = 1 where x = 1\neven(x)")
    assert (equation.reason, symmetry.reason) == ("to 12 digits", "")


def test_random_pairs_agree_with_mpmath_and_sympy():
    counts = verify_random_claims(range(100))
    assert not counts.failures
    assert len(counts.undecided) <= 0.1 * counts.counts["unrefuted"]


def test_a_comparison_with_numbers_is_the_bounds_that_it_says():
    short, long = load_constraints(
        "0 <= d(f, x) <= 2 where x >= 1\nbounds d(f, x) in [0, 2] on [1, inf]"
    ).constraints
    assert (short.by, short.bounds, short.region) == (long.by, long.bounds, long.region)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("even(x)\nstrict monotone_inc(x) on [-1, 1]", "contradicts 'even"),
        ("f = 1 where x = 1\nf = 2 where x = 1", "contradicts 'f = 1"),
        ("odd(x)\nf = 1 where x = 0", "contradicts 'odd"),
        ("even(x)\nf = 1 where x = 1\nf = 2 where x = -1", "all three"),
        ("monotone_inc(x) on [0, 1]\nf = 1 where x = 0\nf = 0 where x = 1", "all three"),
        ("periodic(x, 2)\nstrict monotone_inc(x) on [0, 3]", "contradicts 'periodic"),
        ("limit f -> 1 as x -> inf\nlimit f -> 2 as x -> inf", "contradicts 'limit"),
        ("f <= 1 where x >= 0\nlimit f -> 2 as x -> inf", "contradicts 'f <= 1"),
        (X + "f <= x\nf >= x + 1", "contradicts 'f <= x' .* at x = "),
        ("f <= x on [0, 3]\nf = 2 where x = 1", "both at x = 1"),
        ("d(f, x) >= x on [0, inf]\nbounds d(f, x) in [0, 1] on [0, 2]", "both at x = "),
        (X + "positive f where x < 0", "No value of 'x'"),
        ("positive f where f < x", "not of the model"),
        ("f(0) = 1", "without brackets"),
        ("f = 1 where x = inf", "limit f"),
        ("limit f -> 2*x as x -> inf", "asymptote"),
        ("limit f = 1 as x -> inf", "'->'"),
        ("strict even(x)", "cannot be strict"),
        ("symmetric(x, x)", "distinct inputs"),
        ("homogeneous(x)", "degree 1"),
        ("periodic(x, 0)", "above 0"),
        ("symetric(x, z)", "Did you mean 'symmetric'"),
    ],
)
def test_bad_statements_are_refused_at_their_line(text, words):
    with pytest.raises(LanguageError, match=words) as caught:
        load_constraints(text, ["x", "z"], "y")
    assert caught.value.location.line == text.count("\n") + 1


@pytest.mark.parametrize(
    "text",
    [
        "f <= x\nf >= 0",  # the data may have no negative x
        "domain x in [0, pi]\n0 <= f <= sin(x)\nf = 0 where x = pi",
        "domain x in [0, 1e4]\npositive f\nf <= exp(-x)",
        "domain x in [0, 1], z in [0, 1]\nf <= x where z < x\nf >= z",
        "domain x in [0, 1]\nf <= x\nsoft f >= x + 1",
        "domain x in [0, 1]\nf <= x\nd(f, x) >= x + 1",
        "f = x/3 on [0, 1]\nf = 0.3333333333333 where x = 1",
    ],
)
def test_bounds_that_only_touch_or_never_meet_are_accepted(text):
    load_constraints(text, ["x", "z"], "y")


def make_table(law, noise=0.02):
    random = np.random.default_rng(0)
    x, z = random.uniform(0.5, 5, (2, 60))
    return pd.DataFrame({"x": x, "z": z, "y": law(x, z) + noise * random.normal(size=len(x))})


@pytest.mark.parametrize(
    ("formula", "claim", "eliminated", "law"),
    [
        (
            "a + b*x^c",
            "f = 1 where x = 1",
            lambda x, z, b, c: 1 - b + b * x**c,
            lambda x, z: 0.2 + x**0.7,
        ),
        ("a + b*x^c", "f = 0 where x = 0", lambda x, z, b, c: b * x**c, lambda x, z: 0.2 + x**0.7),
        (
            "(a*x + b)/(c*x + 1)",
            "limit f -> 2 as x -> inf",
            lambda x, z, b, c: (2 * c * x + b) / (c * x + 1),
            lambda x, z: 2.2 * x / (1 + x),
        ),
        (
            "a*x + b + c/x",
            "limit f - 2*x -> 0.8 as x -> inf",
            lambda x, z, c: 2 * x + 0.8 + c / x,
            lambda x, z: 1.9 * x + 1 / x + 1,
        ),
        (
            "a + b*x + c*x^2",
            "d(f, x) = 0 where x = 1",
            lambda x, z, a, c: a + c * (x * x - 2 * x),
            lambda x, z: (x - 1.2) ** 2,
        ),
        (
            "a*x + b*z + c",
            "symmetric(x, z)",
            lambda x, z, a, c: a * (x + z) + c,
            lambda x, z: x + 1.1 * z,
        ),
        (
            "a*x^b*z^c",
            "homogeneous(x, z) degree 1",
            lambda x, z, a, b: a * x**b * z ** (1 - b),
            lambda x, z: x**0.3 * z**0.75,
        ),
        (
            "a*sin(b*x + c)",
            "periodic(x, 6)",
            lambda x, z, a, c: a * np.sin(math.pi / 3 * x + c),
            lambda x, z: np.sin(x + 1),
        ),
    ],
)
def test_refit_equals_the_fit_with_a_parameter_eliminated_by_hand(formula, claim, eliminated, law):
    data = make_table(law)
    model = srlang.refit(formula, data, "y", constraints=claim, loss="mse")
    start = np.ones(eliminated.__code__.co_argcount - 2)
    best, covariance = curve_fit(lambda X, *p: eliminated(*X, *p), (data.x, data.z), data.y, start)
    assert model.feasible
    assert model.loss == pytest.approx(
        np.mean((eliminated(data.x, data.z, *best) - data.y) ** 2), rel=1e-5
    )
    errors = [model.standard_errors[name] for name in eliminated.__code__.co_varnames[2:]]
    assert errors == pytest.approx(np.diag(covariance) ** 0.5, rel=1e-2)


def test_errors_and_bands_allow_for_what_an_equation_fixes():
    data = make_table(lambda x, z: 2 * x / (1 + x))
    model = srlang.refit("a*x/(b + x)", data, "y", constraints="limit f -> 2 as x -> inf")
    assert model.parameter_table().note.tolist() == ["fixed by the constraints", ""]
    assert model.standard_errors["a"] == 0 < model.standard_errors["b"]
    known = "f = 1 where x = 1\nshared c"
    model = srlang.refit("a + b*x^c", data, "y", constraints=known, view=np.arange(60) % 2)
    errors = model.standard_errors
    assert errors["a"] == pytest.approx(errors["b"]) and errors["c"][0] > 0
    low, high = model.predict_interval({"x": [1, 2], "z": [1, 1]}, kind="confidence", view=0)
    assert high[0] - low[0] < 1e-6 < high[1] - low[1]


def run_search(data, claim, **options):
    search = srlang.Search(
        data, "y", constraints=claim, workers=1, seed=0, progress=False, **options
    )
    search.run(evaluations=4000 if options.get("method") == "gp" else 1500)
    return search


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"method": "nsga2", "population": 100},
        {"method": "exhaustive", "max_size": 5},
        {"method": "gp", "population": 100},  # so that it has 40 generations
        {"method": "nsga3", "as_published": True, "population": 100},
    ],
)
def test_a_search_passes_through_a_point(options):
    search = run_search(
        make_table(lambda x, z: 3 - 2 / x)[["x", "y"]], "f = 1 where x = 1", **options
    )
    assert search.front.loss.min() < 0.1 if options else search.best.loss < 1e-3
    for formula in search.front.formula:
        assert all(srlang.check(formula, "domain x in [1, 1]\nbounds f in [1 - 1e-12, 1 + 1e-12]"))


@pytest.mark.parametrize("form", ["", "let u = x/z\nform z*g(u)"])
def test_a_number_that_a_limit_fixes_is_shown_as_its_constant(form):
    x, z = np.random.default_rng(0).uniform(1, 5, (2, 40))
    y = np.random.default_rng(1).normal(z * (3 * np.pi + 1.4 * (x / z) ** 0.7), 0.02)
    known = f"{form}\ndomain x in [0, 5]\nlimit f/z -> 3*pi as x -> 0"
    options = {"constraints": known, "start": "z*(9 + 1.5*(x/z)^0.6)", "evaluations": 50}
    best = srlang.fit({"x": x, "z": z, "y": y}, progress=False, **options).best
    assert "3*pi" in best.formula and best.digits <= 5 and best.feasible
    assert sorted(best.params.values()) == pytest.approx([0.7, 1.4], rel=0.01)


def test_a_starved_search_says_by_which_line():
    with pytest.warns(UserWarning, match="the data contradict 'f <= x'"):
        search = run_search(make_table(lambda x, z: 3 * x), "positive f\nf <= x", max_size=9)
    (note,) = (note for note in search.notes if "holds the search back" in note)
    assert "line 2: 'f <= x'" in note


def test_a_plateau_and_a_slope_beyond_the_data_do_not_starve_a_search():
    data = pd.read_csv(get_shared_path("data/symregg/nikuradse_2.csv")).set_axis(["x", "y"], axis=1)
    lines = (
        "bounds f in [1.73, 1.75] where x in [3.5, inf]\nbounds d(f, x) in [1.9, 2.1] on [-3, 0]"
    )
    search = run_search(data, lines)
    search.run(evaluations=3500)
    assert search.best.loss < 0.0016


def test_a_thousand_constraints_on_two_thousand_columns_take_little_room():
    names = [f"x{number}" for number in range(2000)]
    data = pd.DataFrame(np.random.default_rng(0).random((8, 2001)), columns=[*names, "y"])
    lines = "\n".join(f"monotone_inc({name})" for name in names[:1000])
    checker = ConstraintChecker(Problem.build(data, "y", Options.create(constraints=lines)))
    assert checker.probes.inputs.nbytes < 50e6
    assert checker.find_unproved([to_tape(-variable("x999"), names)]).constraint.by == ("x999",)


def test_a_search_finds_a_homogeneous_law():
    data = make_table(lambda x, z: 2 * x**0.3 * z**0.7)
    best = run_search(data, "homogeneous(x, z) degree 1").best
    assert best.feasible and best.loss < 1e-3
