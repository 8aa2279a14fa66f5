"""The guide for measured tables: its algebra, its score tests, and what a search makes of it."""

import numpy as np
import pytest
from searches import dump_formulas

import srlang
from srlang.algebra.compact import compact_formula
from srlang.api import from_bytes
from srlang.expr.expression import Op, call, parameter, variable
from srlang.expr.operators import evaluate
from srlang.problem.options import Options
from srlang.problem.problem import Problem
from srlang.search.formula_list import FormulaList
from srlang.search.guides.scheduler import assign_sources
from srlang.search.guides.stepwise.forward_backward import ForwardBackwardSearch
from srlang.search.guides.stepwise.linearised import LinearisedModel
from srlang.search.guides.stepwise.reductions import propose_removals
from srlang.search.guides.stepwise.regression import StepwiseRegression
from srlang.search.guides.stepwise.table import StepwiseTable

X1, X2, X3 = map(variable, ("x1", "x2", "x3"))
OPERATORS = Options().operator_codes
QUIET = {"progress": False, "workers": 1}


def make_many_terms(rows=400, inputs=20, noise=0.3, seed=0):
    """Ten linear terms and a step. Returns the inputs, the true mean and the measured target."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, inputs))
    mean = X[:, :10] @ np.linspace(0.4, 1.3, 10) + 2 * np.tanh(3 * X[:, 10])
    return X, mean, mean + random.normal(0, noise, rows)


def build_task(X, y, **options):
    _, (source,) = assign_sources(Problem.build(X, y, Options(**options)))["stepwise"]
    return source.build_task(0, FormulaList(), np.zeros(0, int))[0]


def make_table(X, y, **options):
    return StepwiseTable(build_task(X, y, **options), np.random.default_rng(0))


def run_stepwise(table, start):
    with np.errstate(all="ignore"):
        steps = ForwardBackwardSearch(table, np.random.default_rng(0)).run_steps(start)
        return [formula for step in steps for formula in step.formulas]


def compute_rss(columns, y):
    return np.linalg.lstsq(np.transpose(columns), y)[1][0]


def make_random_formula(random, depth):
    if depth == 0 or random.random() < 0.15:
        return (X1, X2, X3, *map(parameter, random.normal(size=3)))[random.integers(6)]
    unary = Op.EXP, Op.LOG, Op.SQRT, Op.SQUARE, Op.TANH, Op.NEG, Op.RECIP, Op.CUBE
    binary = Op.ADD, Op.ADD, Op.SUB, Op.MUL, Op.MUL, Op.DIV
    if random.random() < 0.1:
        return call(Op.POW, make_random_formula(random, depth - 1), parameter(random.normal()))
    ops, arity = (unary, 1) if random.random() < 0.25 else (binary, 2)
    args = [make_random_formula(random, depth - 1) for _ in range(arity)]
    return call(ops[random.integers(len(ops))], *args)


def test_a_compact_formula_is_the_same_function():
    random, compared = np.random.default_rng(0), 0
    columns = dict(zip(("x1", "x2", "x3"), random.uniform(0.5, 2, (3, 8)), strict=True))
    for _ in range(1500):
        formula = make_random_formula(random, 4)
        parts = [evaluate(node, columns) for node in formula.iter_nodes()]
        if all(((np.abs(part) < 1e6) & (np.abs(part) > 1e-6)).all() for part in parts):
            assert np.allclose(
                evaluate(compact_formula(formula, OPERATORS), columns), parts[-1], rtol=1e-6
            ), formula
            compared += 1
    assert compared > 700


@pytest.mark.parametrize(
    ("formula", "size"),
    [
        (parameter(2) * (parameter(3) * X1 + 1) + 4, 5),
        ((parameter(2) * X1 + 3) * (parameter(4) * X2 + 5), 9),
        (parameter(2) * call(Op.EXP, parameter(3) * X1 + 1), 6),
        (call(Op.LOG, parameter(2) * X1) + 1, 4),
        (parameter(2) * (X1 + X2 - X3 + 1), 9),
    ],
)
def test_a_compact_formula_has_no_number_to_spare(formula, size):
    assert compact_formula(formula, OPERATORS).size == size


def test_the_score_test_of_a_linear_model_is_exact():
    X, _, y = make_many_terms(rows=200)
    table = make_table(X, y, sigma=np.linspace(1, 3, 200))
    model = LinearisedModel(
        table.fit(parameter(1) * X1 + parameter(1) * X2 + parameter(0)).core, table
    )
    alignments, lengths = model.screen_columns(model.slopes[-1:], table.inputs[2:])
    one, target = 1 / table.sigma, table.target / table.sigma
    known = [one, *(table.inputs[:2] * one)]
    falls = [
        compute_rss(known, target) - compute_rss([*known, x * one], target)
        for x in table.inputs[2:]
    ]
    assert alignments[0] ** 2 / lengths[0] == pytest.approx(falls, rel=1e-6)


def test_the_idle_term_is_the_first_to_go():
    X, _, y = make_many_terms()
    table = make_table(X, y)
    start = (
        parameter(1) * variable("x9")
        + parameter(1) * variable("x20")
        + parameter(1) * variable("x10")
    )
    with np.errstate(all="ignore"):
        model = LinearisedModel(table.fit(start).core, table)
        best = max(propose_removals(model), key=lambda change: change.score)
    assert model.replace_node(best.site, best.build()).get_names() == ["x9", "x10"]


def test_poles_and_explosions_beside_the_data_are_not_tame():
    X = np.random.default_rng(0).uniform(1, 2, (100, 3))
    table = make_table(X, X.sum(axis=1))
    with np.errstate(all="ignore"):
        assert table.is_pole_free(parameter(1) / X1 + call(Op.LOG, X2))
        assert not table.is_pole_free(parameter(1e-9) / (X1 - 1.5))
        assert not table.is_pole_free(call(Op.LOG, X1 - 0.99))
        assert not table.is_pole_free(call(Op.EXP, (X1 - 2) * 100))


def test_a_pole_far_from_the_rows_but_within_their_ranges_is_not_tame():
    X = np.linspace(1, 2, 100)[:, None].repeat(3, axis=1)
    with np.errstate(all="ignore"):
        assert not make_table(X, X[:, 0] ** 2).is_pole_free(parameter(1) / (X1 - X2 + 0.5))


def test_an_input_that_trails_off_towards_zero_is_no_divisor():
    X = np.random.default_rng(0).uniform(0, 1, (4000, 3)) + np.array([0, 1, 1])
    table = make_table(X, X.sum(axis=1))
    with np.errstate(all="ignore"):
        assert not table.is_pole_free(parameter(1e-9) / X1)
        assert table.is_pole_free(parameter(1e-9) / X2)


def test_no_term_is_spent_on_one_row():
    random = np.random.default_rng(1)
    X = random.normal(size=(150, 4))
    y = X[:, 0] + random.normal(0, 0.05, 150)
    y[row := X[:, 1].argmax()] += 3
    columns = dict(zip(("x1", "x2", "x3", "x4"), X[row], strict=True))
    found = run_stepwise(make_table(X, y), parameter(0))
    assert any(formula.get_names() == ["x1"] for formula in found)
    assert all(y[row] - evaluate(formula, columns) > 1.5 for formula in found if formula.size > 5)


def test_it_keeps_to_the_operators_and_the_size():
    X, _, y = make_many_terms()
    found = run_stepwise(make_table(X, y, operators="+ * sin", max_size=25), parameter(0))
    assert 20 < max(formula.size for formula in found) <= 25
    used = {node.op for formula in found for node in formula.iter_nodes() if node.args}
    assert used <= {Op.ADD, Op.MUL, Op.SIN}


def test_the_defaults_hold_ten_linear_terms_and_end_early():
    (X, _, y), (new_X, new_mean, _) = make_many_terms(), make_many_terms(seed=1)
    search = srlang.fit(X, y, **QUIET)
    # In these rows the idle x20 has t = 3.2 by chance, so a formula with it is a candidate too.
    expected = {f"x{index}" for index in range(1, 12)}
    assert set(search.best.form.get_names()) - {"x20"} == expected
    assert expected in [set(model.form.get_names()) for model in search.candidates]
    assert np.mean((search.best.predict(new_X) - new_mean) ** 2) < 0.02
    assert search.stop_reason == "settled"
    assert search.evaluations < 50_000


def test_it_works_inside_a_link():
    X, mean, _ = make_many_terms(rows=600, inputs=11)
    counts = np.random.default_rng(2).poisson(np.exp(2 + mean / 5))
    best = srlang.fit(X, counts, loss="poisson", evaluations=4000, **QUIET).best
    assert np.std(np.log(best.predict(X)) - mean / 5) < 0.12


def test_a_saved_search_goes_on_as_if_it_had_not_stopped():
    X, _, y = make_many_terms(rows=120, inputs=11)
    whole = srlang.fit(X, y, evaluations=3000, **QUIET)
    resumed = from_bytes(srlang.fit(X, y, evaluations=1800, **QUIET).to_bytes(), workers=2)
    assert whole.engine.scheduler.guides["stepwise"][0].progress.lead_work > 0
    assert dump_formulas(resumed.run(1200)) == dump_formulas(whole)


@pytest.mark.parametrize(
    ("inputs", "options"),
    [(2, {}), (5, {"max_size": 12}), (5, {"operators": "* / exp"})],
)
def test_it_is_silent_where_it_cannot_help(inputs, options):
    X, _, y = make_many_terms()
    assert not StepwiseRegression.accepts_task(build_task(X[:, :inputs], y, **options))


@pytest.mark.parametrize(
    ("rows", "inputs", "options", "size"),
    [
        (1000, 1, {}, 40),
        (50, 20, {}, 40),
        (1000, 6, {}, 55),
        (1000, 20, {}, 80),
        (1000, 20, {"as_published": True}, 30),
        (1000, 20, {"max_size": 7}, 7),
    ],
)
def test_the_default_size_grows_with_the_data(rows, inputs, options, size):
    X, _, y = make_many_terms(rows)
    problem = Problem.build(X[:, :inputs], y, Options(**options))
    assert problem.space.max_size == problem.options.max_size == size


def test_one_real_effect_among_idle_inputs_rarely_gets_a_spare_term():
    names = []
    for random in map(np.random.default_rng, range(5)):
        X = random.normal(size=(400, 8))
        search = srlang.fit(X, 2 * X[:, 0] + random.normal(0, 2, 400), evaluations=3000, **QUIET)
        names.append(search.best.form.get_names())
        assert ["x1"] in [model.form.get_names() for model in search.candidates]
    assert names.count(["x1"]) >= 4


def test_outliers_on_an_exact_law_buy_no_spikes():
    random = np.random.default_rng(3)
    X = random.uniform(1, 1.1, (200, 3))
    y = 495 / X[:, 0] - 450 + random.normal(0, 0.03, 200)
    y[[X[:, 0].argmax(), X[:, 1].argmin()]] += 12, -9
    spiked = f"a/x1 + b + 12*(x1/{X[:, 0].max()})^40000 - 9*(x2/{X[:, 1].min()})^-40000"
    best = srlang.fit(X, y, start=spiked, evaluations=3000, **QUIET).best
    assert best.form.get_names() == ["x1"]
    assert np.abs(best.predict(X) - (495 / X[:, 0] - 450)).max() < 1
