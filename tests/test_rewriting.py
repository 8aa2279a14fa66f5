"""simplify, equivalent, explain and EGraph."""

import random

import numpy as np
import pytest
from egraphs import (
    COMMON,
    EVERY,
    FIXED_LEAVES,
    assert_same_values,
    make_random_expr,
    sample_points,
)
from matplotlib.figure import Figure

from srlang import EGraph, SrlangError, equivalent, explain, simplify
from srlang.expr.operators import evaluate
from srlang.language import parse_formula

POSITIVE = "domain x in [1, 5], y in [1, 5]"


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("x*2 + x*3", "5*x"),
        ("a + b + c + d - a - c", "b + d"),
        ("2*x*3*y*4", "24*x*y"),
        ("2*(x + 3) - 7", "2*x - 1"),
        ("sin(x)^2 + cos(x)^2", "1"),
        ("(x^2 - 1)/(x - 1)", "x + 1"),
        ("sqrt(x^2)", "abs(x)"),
        ("y/10 + x", "y/10 + x"),
        ("param*(param*x + param) + param", "param*x + param"),
        ("`T, K`*2 - `T, K`", "`T, K`"),
        ("+".join(f"{i}*x" for i in range(1, 200)), "19900*x"),
        ("sin(" * 600 + "x + 0" + ")" * 600, "sin(" * 600 + "x" + ")" * 600),
    ],
    ids=lambda text: text[:30],
)
def test_simplify(formula, expected):
    assert str(simplify(formula)) == expected


def test_simplify_uses_the_rules_and_ranges_that_it_is_given():
    assert str(simplify("x*2 + x*3", rules=None)) == "x*2 + x*3"
    assert str(simplify("sqrt(x^2)", constraints=POSITIVE)) == "x"
    cancel = "rule cancel: ?a/?a => 1 if ?a != 0"
    assert str(simplify("x/x", rules=cancel)) == "x/x"
    assert str(simplify("x/x", rules=cancel, constraints=POSITIVE)) == "1"
    fractions = ["default", "assume fractions: sand + clay => 1"]
    assert str(simplify("sand + z + clay", rules=fractions)) == "z + 1"
    assert str(simplify("x + y", rules="rule grow: ?a + ?b => (?a + 1) + (?b - 1)")) == "x + y"


def test_simplify_never_grows_a_formula_or_changes_its_values():
    rng, columns = random.Random(0), sample_points(0)
    for _ in range(150):
        expr = make_random_expr(rng, rng.randint(3, 16), EVERY, FIXED_LEAVES)
        result = simplify(expr, constraints="domain x in [0.5, 3], y in [-2, 2]")
        assert result.size <= expr.size
        assert_same_values(expr, result, columns)


@pytest.mark.parametrize(
    "formula",
    ["1e-3 + 1e13*(2*x/(3*x + 7e13))", "1e-200*(x*1e200)*1e-200", "(3*x + 1e-9)/(x + 1e12)"],
)
def test_simplify_keeps_the_digits_of_badly_scaled_formulas(formula):
    columns = {"x": np.linspace(1, 5, 9)}
    after = evaluate(simplify(formula, constraints=POSITIVE), columns)
    assert np.allclose(after, evaluate(parse_formula(formula), columns), rtol=1e-9, atol=0)


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ("a*(b + c)", "a*c + b*a", True),
        ("(x + 1)^3", "x^3 + 3*x^2 + 3*x + 1", True),
        ("x/10", "0.1*x", True),
        ("0.1*x + 0.2*x", "0.3*x", True),
        ("(x + 1e16) - 1e16", "x", True),
        ("log(x)/(y/z)", "log(x)*z/y", True),
        ("x - param", "param + x", True),
        ("x + 1", "x + 1.000000001", False),
        ("1", "2", False),
        ("sqrt(x^2)", "x", False),
        ("sqrt(x)^2", "x", False),
        ("x/x", "1", False),
        ("log(x*y)", "log(x) + log(y)", False),
        ("atan(x) + atan(y)", "atan(x) + asin(y/sqrt(1 + y^2))", None),
        ("exp(x + param)", "param*exp(x)", None),
    ],
)
def test_equivalent(a, b, expected):
    assert equivalent(a, b) is expected
    assert equivalent(b, a) is expected


def test_equivalent_uses_the_rules_and_ranges_that_it_is_given():
    assert equivalent("log(x*y)", "log(x) + log(y)", constraints=POSITIVE) is True
    assert equivalent("(x + 1e16) - 1e16", "x", rules=None) is None
    assert equivalent("a + b", "1", rules="assume whole: a + b => 1") is True
    assert equivalent("a", "1 - b", rules="assume whole: a + b => 1") is None
    assert equivalent("exp(log(sin(x) + 0.9999999))", "sin(x) + 0.9999999") is not True


def test_explain_names_each_rule():
    explanation = explain("x*2 + x*3", "5*x")
    steps = [(step.rule, str(step.formula)) for step in explanation]
    assert steps == [("factor_sum", "x*(2 + 3)"), ("arithmetic", "5*x")]
    assert repr(explanation).splitlines()[1] == "= x*(2 + 3)   by factor_sum"
    assert "factor" in explanation._repr_latex_()
    assert [step.rule for step in explain("a + b", "b + a")] == ["add_commute"]
    assert list(explain("x", "x")) == []
    assert "where defined" in repr(explain("y/y", "1"))
    assert explain("param*(param*x)*2", "param*x")[-1].formula == parse_formula("param*x")


def test_every_step_of_an_explanation_keeps_the_values():
    rng, columns, explained = random.Random(1), sample_points(1), 0
    leaves = FIXED_LEAVES[:-1]  # these fold without rounding
    for _ in range(120):
        expr = make_random_expr(rng, rng.randint(5, 10), COMMON, leaves)
        graph = EGraph()
        graph.add(expr)
        graph.saturate(steps=3, nodes=400)
        goal = graph.extract(expr)
        if goal != expr and equivalent(expr, goal):
            steps = list(explain(expr, goal))
            assert steps[-1].formula == goal
            for step in steps:
                if not step.widens:
                    assert_same_values(step.formula, goal, columns)
            explained += 1
    assert explained > 25


def test_errors_name_the_cause():
    with pytest.raises(SrlangError, match="differ at x = "):
        explain("x", "x + 1")
    with pytest.raises(SrlangError, match="no chain"):
        explain("x + y", "y + x", rules=None)
    with pytest.raises(SrlangError, match=r"\?a"):
        simplify("x", rules="rule wrong: sqrt(?a^2) => ?a")
    with pytest.raises(SrlangError, match="infinite"):
        simplify("x + inf")
    with pytest.raises(SrlangError, match="no e-class 99"):
        EGraph().extract(99)
    with pytest.raises(SrlangError, match="steps is a whole number"):
        EGraph().saturate(steps=-1)


def test_the_graph_of_the_papers_first_figure():
    graph = EGraph("rule double: ?a + ?a => 2*?a")
    product = graph.add("2*x*(x + x)")
    assert graph.class_count == 5
    assert graph.saturate() == "saturated"
    assert (graph.class_count, graph.node_count) == (4, 5)
    assert graph.add("x + x") == graph.add("2*x")
    assert graph.extract(product).size == 7
    assert graph.rule_counts == {"double": 1}
    axes = graph.draw(Figure().add_subplot())
    assert sum(patch.get_linestyle() == "--" for patch in axes.patches) == 4
    assert {"x", "2", "+", "×"} <= {text.get_text() for text in axes.texts}


def test_limits_stop_a_saturation_and_any_graph_draws():
    graph = EGraph()
    assert graph._repr_png_()[0].startswith(b"\x89PNG")
    graph.add("(a + b + c + d + e + f + g + `$h^{`)*0.1*3")
    assert graph.saturate(steps=1) == "step limit"
    assert graph.saturate(nodes=3000) == "node limit"
    assert graph.node_count <= 3000
    assert graph._repr_png_()[0].startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("(1 - cos(1e-8))*1e16*x", "0.5*x"),
        ("(exp(1e-18) - 1)*1e18*x", "x"),
        ("(1 + 1e-18 - 1)*1e18*x", "x"),
        ("log(1 + 1e-17)*1e17*x", "x"),
        ("(0.1 + 0.2 - 0.3)*1e17*x", "0"),
        ("(1.0000000000000002 - 1)*1e16*x", "2*x"),
        ("(1 - cos(1e-8))*1e16*x + param", "0.5*x + param"),
    ],
)
def test_constants_that_cancel_are_worked_out_exactly(formula, expected):
    assert str(simplify(formula)) == expected


@pytest.mark.parametrize("rest", ["", " + param"])
def test_a_constant_that_cancels_across_the_formula_is_not_rounded(rest):
    assert "cos(1e-08)" in str(simplify("x*cos(1e-8)*1e16 - x*1e16" + rest))


@pytest.mark.parametrize("formula", ["(cos(1e-8) - 1)*1e16", "(1 + 1e-18 - 1)*1e18"])
def test_a_magnified_rounding_is_no_equality(formula):
    assert equivalent(formula, "0") is False
    with pytest.raises(SrlangError, match="not equal"):
        explain(formula, "0")
