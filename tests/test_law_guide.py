"""The guide to laws: its parts against independent oracles, and whole searches that need it."""

import pickle

import numpy as np
import pandas as pd
import pytest

import srlang
from srlang.expr.expression import Op, variable
from srlang.expr.operators import evaluate
from srlang.language import parse_formula
from srlang.problem.options import Options
from srlang.search.guides.exponent_rounding import round_exponents
from srlang.search.guides.kernel_ridge import estimate_elasticities
from srlang.search.guides.relations import find_rational_laws
from srlang.search.guides.sample import ErrorScale, LawSample
from srlang.search.guides.symmetries import find_reductions
from srlang.search.guides.term_conversion import LogTermWriter, to_log_term
from srlang.search.guides.term_fit import TermFit

QUIET = {"workers": 1, "progress": False}


def make_table(law, rows=200, low=1.0, high=3.0, seed=0):
    formula, random = parse_formula(law, "abcde"), np.random.default_rng(seed)
    columns = {name: random.uniform(low, high, rows) for name in sorted(formula.get_names())}
    return pd.DataFrame(columns | {"y": evaluate(formula, columns)})


def sample_of(data, scale=ErrorScale.LOG):
    X = data.drop(columns="y")
    return LawSample(list(X), X.to_numpy().T, data["y"].to_numpy(), np.ones(len(X)), scale)


def evaluate_on(formula, data):
    return evaluate(formula, {name: data[name].to_numpy() for name in data})


def assert_is_the_law(model, law, low, high, tolerance=1e-8):
    fresh = make_table(law, low=low, high=high, seed=1)
    assert model.predict(fresh) == pytest.approx(fresh["y"], rel=tolerance, abs=tolerance), model


FORMS = [
    "a*b/(c^2 - 0.3*b)",
    "sqrt((a - b)^2 + c^2)",
    "a*sin(b/c)^2 - 2.5*exp(a*c)",
    "tanh(a)*cos(a - b)/log(20 + c)",
]


@pytest.mark.parametrize("law", FORMS)
@pytest.mark.parametrize("scale", ErrorScale)
def test_the_jacobian_is_that_of_finite_differences(law, scale):
    sample = sample_of(make_table(law, rows=30, low=-2), scale)
    fit = TermFit(sample, to_log_term(parse_formula(law), sample))
    jacobian, theta = fit.compute_jacobians()[1], fit.theta
    for index, step in enumerate(1e-7 * np.eye(len(theta))):
        errors = []
        for moved in theta + step, theta - step:
            fit.set_theta(moved)
            errors.append(fit.state.errors)
        assert jacobian[index] == pytest.approx((errors[0] - errors[1]) / 2e-7, rel=1e-4, abs=1e-5)


@pytest.mark.parametrize("law", FORMS)
@pytest.mark.parametrize("operators", [Options().operators, "+ - * / powabs exp log sin tanh"])
def test_a_formula_is_written_back_with_its_values_and_the_given_operators(law, operators):
    data, allowed = make_table(law, low=-2), Options.create(operators=operators).operator_codes
    sample, formula = sample_of(data), parse_formula(law)
    with np.errstate(all="ignore"):
        written = LogTermWriter(sample, allowed).write_formula(
            to_log_term(formula, sample), sample.y
        )
    assert evaluate_on(written, data) == pytest.approx(data["y"], rel=1e-9)
    assert {node.op for node in written.iter_nodes() if node.args} <= set(allowed)
    assert written.size <= formula.size + 4


@pytest.mark.parametrize(
    ("exponent", "expected"), [(1.5, 1.5), (1.7, pytest.approx(1.7, abs=0.02))]
)
def test_only_exponents_that_the_noise_allows_are_rounded(exponent, expected):
    data = make_table(f"3*a^{exponent}/b", rows=500)
    data["y"] += np.random.default_rng(1).normal(0, 0.05, 500)
    sample = sample_of(data, ErrorScale.PLAIN)
    fit = TermFit(sample, sample.fit_power_law(np.ones(500))).optimise(30, 1e-6)
    assert round_exponents(fit, 500, always=False).term.logs[1:].tolist() == [expected, -1]


def run_kernel_ridge(sample):
    steps = estimate_elasticities(sample, is_noisy=False)
    try:
        while True:
            next(steps)
    except StopIteration as end:
        return end.value


def test_slopes_show_a_scale_and_a_group():
    data = make_table("a^2*atan(b*c/d)", rows=400)
    sample = sample_of(data)
    scale, (group,), _ = next(
        find_reductions(sample, run_kernel_ridge(sample), np.random.default_rng(0))
    )
    assert np.abs(np.log(evaluate_on(group, data))) == pytest.approx(
        np.abs(np.log(data.eval("b*c/d")))
    )
    assert evaluate_on(scale, data) == pytest.approx(data["a"] ** 2)


def test_slopes_show_a_difference():
    sample = sample_of(make_table("c + sin(a - b)/2", rows=400))
    found = find_reductions(sample, run_kernel_ridge(sample), np.random.default_rng(0))
    assert (variable("c"), variable("a") - variable("b")) in [each.groups for each in found]


def find_relations(data):
    sample = sample_of(data)
    inputs = [variable(name) for name in sample.names]
    return [law for law in find_rational_laws(sample, inputs, sample.X, sample.y, True) if law]


@pytest.mark.parametrize(
    "law", ["(a^2 + 0.7*b)/(1 + a*b*c)", "sqrt(a + b^2)/(3 + c)", "a/(4 + b*sin(c))"]
)
def test_a_rational_law_is_found_by_linear_algebra(law):
    (found,), fresh = find_relations(make_table(law)), make_table(law, low=0.1, high=3.9, seed=1)
    assert evaluate_on(found, fresh) == pytest.approx(fresh["y"], rel=1e-7)


@pytest.mark.parametrize("law", ["exp(a/3)", "log(a + 1)", "atan(a*b)"])
def test_a_close_rational_approximation_is_no_law(law):
    assert find_relations(make_table(law)) == []


def test_the_cube_of_a_determinant_from_thirty_rows():
    law = "(a*d - b*c)^3"
    search = srlang.fit(make_table(law, rows=30, low=0, high=1), **QUIET)
    assert_is_the_law(search.best, law, -5, 5)


@pytest.mark.parametrize(
    "law",
    [
        "a*b^2/sqrt(1 + (c*d/e)^2)",
        "a/sqrt((b^2 - c^2)^2 + (d*c)^2)",
        "atan(a*b/(c + d))",
    ],
)
def test_laws_that_a_blind_search_imitates(law):
    assert_is_the_law(srlang.fit(make_table(law, rows=400), **QUIET).best, law, 0.1, 10)


def test_a_fast_wave():
    law = "sin(1.83*a)"
    assert_is_the_law(srlang.fit(make_table(law, low=0, high=100), **QUIET).best, law, 100, 200)


@pytest.mark.parametrize("seed", range(3))
def test_one_plain_wave_in_a_few_noisy_points(seed):
    x, later = np.arange(24.0), np.linspace(24, 48, 200)
    y = 0.63 * np.sin(0.2618 * x - 1.85) + np.random.default_rng(seed).normal(0, 0.03, 24)
    best = srlang.fit(x[:, None], y, evaluations=10_000, **QUIET).best
    assert best.predict(later[:, None]) == pytest.approx(
        0.63 * np.sin(0.2618 * later - 1.85), abs=0.2
    )


def test_pauses_threads_and_saving_change_nothing():
    data = make_table("a*b/(1 + c^2*a)")
    data["y"] += np.random.default_rng(1).normal(0, 0.01, len(data))
    whole = srlang.fit(data, evaluations=9000, **QUIET)
    assert whole.engine.scheduler.guides["laws"][0].progress.lead_work > 0
    parts = srlang.Search(data, workers=2, progress=False)
    for evaluations in 350, 2650, 1, 5999:
        parts = pickle.loads(pickle.dumps(parts.run(evaluations)))
    pd.testing.assert_frame_equal(parts.history, whole.history)


def test_a_guide_keeps_to_the_operators_and_limits_that_were_given():
    data = make_table("atan(a*b/(c + d))")
    search = srlang.fit(data, operators="+ - * /", max_size=17, evaluations=6000, **QUIET)
    history = search.engine.view.history
    assert history.get_column("length").max() <= 17
    used = set(history.tokens["op"][: history.token_count].tolist())
    assert {op for op in used if op >= Op.NEG} <= {Op.ADD, Op.SUB, Op.MUL, Op.DIV}


@pytest.mark.parametrize("column", [0.0, 1.0, -2.0, [0, 0, 1, -1], [1e-200, 1e200, 1, 5]])
def test_awkward_columns_are_no_trouble(column):
    data = make_table("a/(1 + b)^1.3 + a*exp(-b)", rows=40)
    data.insert(0, "c", np.resize(column, 40))
    search = srlang.fit(data, evaluations=8000, **QUIET)
    assert search.best.r2 > 0.99
