"""Pattern matching in an e-graph, and the equivalent forms that the prover extracts."""

import copy
import random

import mpmath
import numpy as np
import pytest
import sympy
from egraphs import (
    COMMON,
    DOMAIN,
    FIXED_LEAVES,
    NAMES,
    SearchGraph,
    X,
    Y,
    assert_same_values,
    make_random_expr,
    sample_points,
)

from srlang.egraph import (
    find_equivalent_forms,
    get_subtree_classes,
    match_classes,
)
from srlang.expr.expression import Expr, Op
from srlang.expr.operators import BY_NAME
from srlang.expr.tape import to_tape
from srlang.language import parse_formula, parse_pattern

HISTORY = [
    "sin(y)/(x + param)",
    "exp(y/(x - param))",
    "y/(param*x)",
    "((x + y) + sin(x)) + exp(y)",
    "sin(x)*sin(x) + y",
    "sin(x)*sin(y)",
]


@pytest.mark.parametrize(
    ("pattern", "whole", "expected"),
    [
        ("?a/(param + x)", False, [0, 1]),
        ("?a/(x - param)", True, [0]),
        ("(exp(?a) + x) + y", False, [3]),
        ("(x + exp(y)) + (sin(x) + y)", True, [3]),
        ("?a^2", False, [4]),
        ("sin(?a)*sin(?b)", True, [5]),
        ("sin(?a) + ?a", False, [3]),
        ("param", False, [0, 1, 2]),
        ("?a", True, [0, 1, 2, 3, 4, 5]),
        ("log(?a)", False, []),
    ],
)
def test_patterns_match_up_to_equivalence(pattern, whole, expected):
    search_graph = SearchGraph()
    classes = np.array([search_graph.admit(formula)[0] for formula in HISTORY] + [-1])
    before = copy.deepcopy(search_graph.graph)
    found = match_classes(search_graph.graph, parse_pattern(pattern), NAMES, classes, whole)
    assert np.flatnonzero(found).tolist() == expected
    assert repr(search_graph.graph.code.tolist()) == repr(before.code.tolist())


def test_param_in_a_pattern_matches_a_shared_parameter():
    search_graph = SearchGraph()
    classes = [search_graph.admit(X / (Y + leaf))[0] for leaf in (Expr(Op.SHARED, name="p1"), X)]
    found = match_classes(
        search_graph.graph, parse_pattern("?a/(param + y)"), NAMES, np.array(classes)
    )
    assert found.tolist() == [True, False]


def test_part_classes():
    search_graph = SearchGraph()
    total = search_graph.admit("x + y")[0]
    parts = get_subtree_classes(search_graph.graph, to_tape(parse_formula("sin(y + x)*x"), NAMES))
    assert parts[2] == total and parts[1] == parts[4]
    assert parts[3] == parts[5] == -1


@pytest.mark.parametrize(
    "formula", ["x^4/(1 + x^4)", "0.3*x/(0.7*x + 0.1)", "(2*x + 1)/(3*x + 5)", "0.3*x*x + 0.7*x"]
)
def test_forms_for_the_prover_have_one_occurrence_and_are_exact(formula):
    expr = parse_formula(formula)
    form = find_equivalent_forms(expr, {"x": (0.0, 5.0)}, 3)[0]
    assert sum(node == X for node in form.iter_nodes()) == 1
    with mpmath.workdps(60):
        exact = [evaluate_exact(e, mpmath.mpf("1.37")) for e in (expr, form)]
        assert abs(exact[0] - exact[1]) < 1e-50


def evaluate_exact(expr, x):
    def combine(node, args):
        if not args:
            return sympy.Float(x, 60) if node == X else sympy.Rational(node.value)
        return next(o for o in BY_NAME.values() if o.op == node.op).sympy(sympy, *args)

    return expr.fold(combine)


def test_random_forms_for_the_prover_keep_their_values():
    rng, columns, count = random.Random(7), sample_points(7), 0
    for _ in range(300):
        expr = make_random_expr(rng, rng.randint(5, 13), COMMON, FIXED_LEAVES)
        for form in find_equivalent_forms(expr, DOMAIN, 3):
            assert_same_values(expr, form, columns)
            count += 1
    assert count > 50
