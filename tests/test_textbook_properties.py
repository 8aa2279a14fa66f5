"""What the textbook form promises for any formula, on random ones."""

import random

import numpy as np
import pytest
from textbook_models import fit_model, make_model, make_problem

from srlang.expr.expression import Expr, Op, number, variable
from srlang.expr.operators import BY_NAME, evaluate
from srlang.expr.printing import count_written_nodes
from srlang.language import parse_formula
from srlang.models.model import Model
from srlang.models.textbook import simplify_constants, to_textbook_form
from srlang.problem.options import Options
from srlang.problem.problem import Problem

RANGES = {"x": (0.5, 4), "y": (-2, 3), "z": (1, 2)}
USUAL = "+ - * / + - * / * ^ square sqrt exp log sin cos tanh powabs"
SETTINGS = {
    "default": (USUAL, {}),
    "all operators": (" ".join(BY_NAME) + " + - * /" * 5, {}),
    "nodes": (USUAL, {"complexity": "nodes"}),
    "small": (USUAL, {"max_size": 12}),
    "published": ("+ - * / powabs recip", {"operators": "+ - * / powabs recip"}),
    "few": ("+ * / exp sin square", {"operators": "+ * / exp sin square"}),
}


def make_random_tree(rng, size, operators):
    if size == 1:
        is_number = rng.random() < 0.45
        return number(rng.uniform(-3, 3)) if is_number else variable(rng.choice("xxxyz"))
    choices = [each for each in operators if each.arity < size]
    if not choices:
        return make_random_tree(rng, 1, operators)
    operator = rng.choice(choices)
    first = size - 1 if operator.arity == 1 else rng.randint(1, size - 2)
    sizes = [first, size - 1 - first][: operator.arity]
    return Expr(operator.op, tuple(make_random_tree(rng, each, operators) for each in sizes))


@np.errstate(all="ignore")
def is_well_conditioned(model):
    """Whether round-off in its inputs or its numbers barely moves it, unlike cos(exp(40))."""
    values, X = model.predict_rows(), model.problem.data.X
    views = model.problem.data.view_of_row
    trials = [model.predict(X * (1 + 1e-14), view=views)]
    for step in 1e-14 * np.eye(model.values.shape[1]):
        trials.append(Model(model.problem, model.form, model.values * (1 + step)).predict_rows())
    return np.abs(trials - values).max() <= 1e-9 * np.ptp(values)


def make_random_models(setting, count, seed=0):
    """Tame ones, whose own round-off is small."""
    words, options = SETTINGS[setting]
    problem = make_problem("x*y + z", rows=40, noise=0.1, ranges=RANGES, **options)
    rng, operators = random.Random(seed), [BY_NAME[word] for word in words.split()]
    while count:
        tree = make_random_tree(rng, rng.randint(3, min(20, problem.space.max_size)), operators)
        model = make_model(tree, problem)
        values = model.predict_rows()
        if np.abs(values).max() < 1e6 and np.ptp(values) > 1e-3 and is_well_conditioned(model):
            count -= 1
            yield model


@pytest.mark.parametrize("setting", SETTINGS)
def test_any_formula_keeps_its_values_and_limits(setting):
    fresh = {name: np.linspace(*extent, 23)[1:-1] for name, extent in RANGES.items()}
    changed = 0
    for model in make_random_models(setting, 120):
        space, new = model.problem.space, to_textbook_form(model)
        changed += new is not model
        before = model.predict_rows()
        assert new.predict_rows() == pytest.approx(before, rel=1e-7, abs=1e-7 * np.ptp(before))
        assert new.values.size <= model.values.size
        assert new.size <= (space.max_size if space.weighted else model.size)
        if "operators" in SETTINGS[setting][1]:
            assert {node.op for node in new.form.iter_nodes() if node.args} <= set(space.operators)
        assert new.form.get_names(Op.SHARED) == [f"p{n + 1}" for n in range(new.values.size)]

        parsed = parse_formula(new.formula)
        assert count_written_nodes(parsed) == new.size
        np.testing.assert_array_equal(evaluate(parsed, fresh), new.predict(fresh))
    assert changed > 80


def test_the_form_is_tidy_and_stays_as_it_is():
    for model in make_random_models("default", 200, seed=1):
        new = to_textbook_form(model)
        assert "+ -" not in new.formula and "(1*" not in f"({new.formula}"
        assert to_textbook_form(Model(new.problem, new.form, new.values)).form == new.form, model


def test_simple_numbers_never_cost_much_of_the_fit():
    for model in map(fit_model, make_random_models("default", 60, seed=2)):
        if not model.is_finite:
            continue
        new = simplify_constants(model)
        lost = len(model.problem.data.y) / 2 * np.log(new.loss / model.loss)
        assert lost <= 2 + 8 * (model.values.size - new.values.size)


def test_each_view_keeps_its_values():
    rng = np.random.default_rng(0)
    table = {name: rng.uniform(*extent, 60) for name, extent in RANGES.items()}
    table |= {"run": np.arange(60) % 3, "out": rng.normal(size=60)}
    problem = Problem.build(table, "out", Options(view="run"))
    count = 0
    for single in make_random_models("default", 100, seed=3):
        values = single.values * rng.choice([1, 1, 1, -1], (3, 1)) * rng.uniform(0.8, 1, (3, 1))
        model = Model(problem, single.form, values)
        if is_well_conditioned(model):  # with other numbers, it may no longer be
            before, new = model.predict_rows(), to_textbook_form(model)
            count += 1
            assert new.values.shape[0] == 3 and new.values.size <= model.values.size
            assert new.predict_rows() == pytest.approx(before, rel=1e-7, abs=1e-7 * np.ptp(before))
    assert count > 70
