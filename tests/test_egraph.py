"""The e-graph as a search uses it."""

import pickle
import random

import numpy as np
import pytest
from egraphs import (
    ARITHMETIC,
    COMMON,
    DOMAIN,
    EVERY,
    FIXED_LEAVES,
    PAPER,
    PARAM,
    SearchGraph,
    X,
    Y,
    assert_same_values,
    assign_values,
    find_stable_rows,
    get_parameters,
    make_random_expr,
    sample_points,
)
from scipy.optimize import least_squares

from srlang.egraph import (
    get_rule_counts,
    get_visit_index,
    mark_visited,
    reserve_capacity,
)
from srlang.egraph.saturation import Saturation, compile_shipped_rules
from srlang.egraph.store import DUPLICATE, NODE_COST, find, resolve
from srlang.expr.export import to_sympy
from srlang.expr.expression import Expr, Op, number
from srlang.expr.operators import evaluate
from srlang.expr.tape import get_arity
from srlang.language import parse_formula


def assert_invariants(graph):
    nodes = graph.nodes[: graph.node_count].view(np.recarray)
    roots = np.array([find(graph, cls) for cls in range(len(nodes))])
    live = np.flatnonzero((nodes.op >= Op.NEG) & (nodes.stepped != DUPLICATE))
    left, right, op = nodes.left[live], nodes.right[live], nodes.op[live]
    assert graph.pending_count == 0
    assert (roots[left] == left).all() and (roots[right] == right).all()
    over_variables = (left != 0) & (right != 0)
    keys = np.stack([op, left, right], axis=1)[over_variables]
    assert len(np.unique(keys, axis=0)) == len(keys)
    assert set(live) <= set(graph.table["node"].tolist())
    costs = NODE_COST + nodes.cost[left] + np.where(op >= Op.ADD, nodes.cost[right], 0)
    assert (nodes.cost[roots[live]] <= costs).all()
    classes = np.unique(roots)
    assert (roots[nodes.best[classes]] == classes).all()
    assert (roots[nodes.sibling] == roots).all()
    assert all(nodes.cost[resolve(graph, cls)] <= nodes.cost[cls] for cls in classes)


@pytest.mark.parametrize("ops", [PAPER, COMMON, EVERY], ids=["paper", "common", "every"])
def test_a_smallest_form_has_the_values_of_its_formula(ops):
    rng, search_graph, columns = random.Random(1), SearchGraph(), sample_points(1)
    for _ in range(1500):
        expr = make_random_expr(rng, rng.randint(1, 12), ops, FIXED_LEAVES)
        cls, form = search_graph.admit(expr)
        if cls < 0:
            assert not find_stable_rows(expr, columns)[3:].any(), expr
        else:
            assert_same_values(expr, form, columns)
    assert_invariants(search_graph.graph)


def test_forms_in_one_class_agree_in_value_domain_and_interval():
    rng, columns = random.Random(2), {name: column[3:] for name, column in sample_points(2).items()}
    for _ in range(120):
        saturation = Saturation(compile_shipped_rules(), DOMAIN)
        root = saturation.add(make_random_expr(rng, rng.randint(4, 11), EVERY, FIXED_LEAVES))
        saturation.run(4, 300)
        assert_invariants(saturation.graph)
        for cls, members in saturation.get_members([root]).items():
            row = saturation.graph.nodes[cls]
            if saturation.get_size(cls) > 1 and len(members) > 1:
                forms = [extract_own_form(saturation, member) for member in members[:6]]
                values = np.array([evaluate(form, columns) + 0 * columns["x"] for form in forms])
                stable = np.array([find_stable_rows(form, columns) for form in forms])
                agreed = values[:, stable.all(axis=0)]
                assert np.allclose(agreed, agreed[0], rtol=1e-6, atol=1e-6), forms
                assert ((agreed >= row.lo - 1e-6) & (agreed <= row.hi + 1e-6)).all(), forms
                assert not np.isnan(values[:, stable.any(axis=0)]).any(), forms


def extract_own_form(saturation, member):
    """A form with this node on top, which follows no replacement."""
    node, op, args = member
    if not args:
        return saturation.get_leaf(node)
    forms = []
    for cls in args:
        row = saturation.graph.nodes[saturation.find(cls)]
        best = saturation.graph.nodes[row.best]
        below = (row.best, Op(best.op), [best.left, best.right][: get_arity(best.op)])
        forms.append(
            extract_own_form(saturation, below) if np.isnan(row.value) else number(row.value)
        )
    return Expr(op, tuple(forms))


def test_a_smallest_form_can_reproduce_its_family():
    rng, search_graph = random.Random(3), SearchGraph(operators=PAPER)
    columns = {"x": np.linspace(0.6, 2.9, 9), "y": np.linspace(1.9, 0.4, 9) ** 1.5 / 2}
    checked = 0
    while checked < 60:
        expr = make_random_expr(rng, rng.randint(5, 9), PAPER, [X, Y, PARAM, PARAM])
        expr = assign_values(expr, [rng.uniform(0.6, 1.6) for _ in range(9)])
        form = search_graph.admit(expr)[1]
        if form != expr and get_parameters(form) and find_stable_rows(expr, columns).all():
            assert can_fit(form, evaluate(expr, columns) + 0 * columns["x"], columns), (expr, form)
            checked += 1


def can_fit(form, target, columns):
    def residuals(values):
        errors = evaluate(assign_values(form, values), columns) - target
        return np.clip(np.nan_to_num(errors, nan=1e6), -1e6, 1e6)

    rng, count = np.random.default_rng(0), len(get_parameters(form))
    starts = (rng.choice([-1, 1], count) * rng.lognormal(0, 1, count) for _ in range(100))
    return any(least_squares(residuals, start, method="lm").cost < 1e-14 for start in starts)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("x - param", "param + x"),
        ("x/param", "param*x"),
        ("param*(x + param)", "x*param + param"),
        ("(param*x)/(param*y + param)", "param*x/(y + param)"),
        ("powabs(param*y, param)", "param*powabs(y, param)"),
        ("recip(powabs(y, param))", "powabs(y, param)"),
        ("exp(x + param)", "param*exp(x)"),
        ("(x + y) - (sin(x) - exp(y))", "exp(y) + (y - sin(x)) + x"),
        ("x/(y/sin(x))", "sin(x)*x/y"),
        ("param + (x + (y + exp(param)))", "y + x + param"),
    ],
)
def test_equal_families_share_a_class_whichever_comes_first(a, b):
    assert SearchGraph().is_same_class(a, b) and SearchGraph().is_same_class(b, a)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("param*x - param*x", "0"),
        ("param*x + param*y", "param*(x + y)"),
        ("(x + param)/(x + param)", "1"),
        ("(x + param)*(x + param)", "square(x + param)"),
        ("abs(y)", "y"),
        ("(0.1*3 - 0.30000000000000004 + x)/x", "0"),
    ],
)
def test_different_families_stay_apart(a, b):
    assert not SearchGraph().is_same_class(a, b)


def test_a_wider_domain_teaches_the_graph_nothing():
    search_graph = SearchGraph()
    assert str(search_graph.admit("square(sqrt(y))")[1]) == "y"
    assert str(search_graph.admit("abs(y)")[1]) == "abs(y)"
    assert str(search_graph.admit("abs(x)")[1]) == "x"
    assert search_graph.admit("log(-x) + y")[0] == -1


def test_values_of_parameters_survive():
    search_graph = SearchGraph()
    irreducible = assign_values(parse_formula("(x - param)/(param - y) + sin(y/param)"), [2, 3, 4])
    assert search_graph.admit(irreducible)[1] == irreducible
    padded = assign_values(parse_formula("(y + sin(x/param - param)) - y"), [5, 6])
    assert get_parameters(search_graph.admit(padded)[1]) == [5, 6]
    folded = search_graph.admit(assign_values(parse_formula("x*exp(param) + log(param)"), [2, -1]))[
        1
    ]
    assert get_parameters(folded) == pytest.approx([np.exp(2), 1])


def test_shared_parameters_are_symbols():
    shared = Expr(Op.SHARED, name="p1", value=7.0)
    form = SearchGraph().admit(shared * X + shared * Y)[1]
    assert form.size == 5
    assert evaluate(form, {"x": 1.0, "y": 2.0}) == 21


def test_a_merge_keeps_the_smaller_visit():
    search_graph = SearchGraph(
        "assume one: x + y + 1 => sin(y)\nassume two: x + y + 1 => cos(exp(x))"
    )
    large, small = search_graph.admit("tan(cos(exp(x)))")[0], search_graph.admit("tan(sin(y))")[0]
    mark_visited(search_graph.graph, large, 0, 4)
    mark_visited(search_graph.graph, small, 1, 3)
    assert get_visit_index(search_graph.graph, large) == 0
    search_graph.admit("x + y + 1")
    assert (
        get_visit_index(search_graph.graph, large)
        == get_visit_index(search_graph.graph, small)
        == 1
    )
    assert get_rule_counts(search_graph.graph) == {"one": 1, "two": 1}


def test_shipped_rules_keep_to_the_allowed_operators():
    assert str(SearchGraph().admit("x*x")[1]) == "square(x)"
    assert str(SearchGraph(operators=ARITHMETIC).admit("x*x")[1]) == "x*x"


def test_a_users_rule_sees_regrouped_and_unshortened_forms():
    search_graph = SearchGraph(["default", "assume sum: x + y => 1\nassume circle: x*x + y*y => 4"])
    assert search_graph.is_same_class("x + sin(x) + y", "sin(x) + 1")
    assert str(search_graph.admit("y*y + x*x")[1]) == "4"


@pytest.mark.parametrize(
    "rules",
    [
        "rule grow: ?a + ?b => (?a + 1) + (?b - 1)\nrule split: ?a*?b => (2*?a)*(?b/2)",
        "assume never: x + y => -100\nassume nor: x*y => log(-1)\nassume loop: x => x + 1",
    ],
)
def test_endless_or_impossible_rules_stay_within_the_reserved_capacity(rules):
    rng, search_graph = random.Random(4), SearchGraph(["default", rules])
    for _ in range(300):
        search_graph.admit(make_random_expr(rng, 16, PAPER, [X, Y, PARAM]))
        assert search_graph.graph.node_count <= len(search_graph.graph.nodes)
    assert_invariants(search_graph.graph)


def test_results_depend_on_neither_capacity_nor_saving():
    rng, minimal, reserved = random.Random(5), SearchGraph(), SearchGraph()
    reserve_capacity(reserved.graph, 500)
    for index in range(600):
        if index == 300:
            minimal.graph = pickle.loads(pickle.dumps(minimal.graph))
        expr = make_random_expr(rng, 11, PAPER, [X, PARAM])
        assert minimal.admit(expr) == reserved.admit(expr)


def test_few_new_formulas_repeat_an_earlier_one():
    rng, search_graph, seen, new = random.Random(6), SearchGraph(operators=PAPER), set(), 0
    for _ in range(4000):
        cls, form = search_graph.admit(
            make_random_expr(rng, rng.choice([7, 9]), ARITHMETIC + PAPER[5:], [X, Y])
        )
        if cls >= 0 and get_visit_index(search_graph.graph, cls) < 0:
            mark_visited(search_graph.graph, cls, new, form.size)
            new += 1
            seen.add(to_sympy(form))  # SymPy flattens and sorts sums and products
    assert new > 500 and len(seen) > 0.95 * new


@pytest.mark.parametrize(
    "formula", ["(1 - cos(1e-8))*1e16", "(exp(1e-18) - 1)*1e18", "tanh(40) - 1"]
)
def test_a_search_folds_constants_to_what_prediction_would_give(formula):
    assert SearchGraph().admit(formula)[1] == number(evaluate(parse_formula(formula), {}))
