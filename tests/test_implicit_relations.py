"""The guide to implicit relations: each family on generated laws, and whole searches."""

import numpy as np
import pytest

import srlang
from srlang.expr.operators import evaluate
from srlang.language import parse_formula
from srlang.problem.options import Options
from srlang.search.guides.implicit import relation_guide
from srlang.search.guides.implicit.relation_guide import search_relations
from srlang.search.guides.implicit.table import RelationTable

OPERATORS = frozenset(Options().operator_codes)


def sample_law(law, rows=200, seed=0):
    formula, random = parse_formula(law, "abcde"), np.random.default_rng(seed)
    columns = {name: random.uniform(1, 3, rows) for name in sorted(formula.get_names())}
    return columns, evaluate(formula, columns)


@np.errstate(all="ignore")
def find_formulas(columns, y):
    steps = search_relations(RelationTable(columns, y), OPERATORS)
    return next((step.formulas for step in steps if step.formulas), [])


@pytest.mark.parametrize(
    "law",
    [
        "1.3*a*sin(b/2)^2/(1 - cos(b*c))",
        "a*b*log(c/d + sqrt(c^2/d^2 + 1))",
        "0.7*a*b*c/(d*e - a*b*c)",
        "a*b*c/(1 - (1 + b)^(-c))",
        "1 - a^(1 - b)",
        "sqrt(2.1*a^2 + 3.4*b/c)",
        "1.7*a*log(1 + 2.3*b + 0.4*c^2)",
        "(exp(a*(b - c)) - 1)/(exp(a*(b - c)) - c)",
        "(a + b + 1.3 - sqrt((a + b + 1.3)^2 - 4*a*b))/2",
        "a + 2*b*cos(c)^2 + b + 2*cos(c)*sqrt(b*(a + b + b*cos(c)^2))",
        "(0.4*a*b - 1.5*a + 5.5*sin(a + b))/(1 + 0.2*a^2 + 0.2*b^2)",
    ],
)
def test_a_law_is_solved_for_the_target_and_holds_on_new_rows(law):
    formula = min(find_formulas(*sample_law(law)), key=lambda each: each.size)
    columns, expected = sample_law(law, seed=1)
    assert evaluate(formula, columns) == pytest.approx(expected, rel=1e-6)
    assert {node.op for node in formula.iter_nodes() if node.args} <= OPERATORS
    assert formula.size <= parse_formula(law, "abcde").size + 8


def test_single_precision_is_enough():
    columns, y = sample_law("1.3*a/(exp(b*c) - 1)")
    rounded = {name: x.astype(np.float32).astype(float) for name, x in columns.items()}
    formula = find_formulas(rounded, y.astype(np.float32).astype(float))[0]
    assert evaluate(formula, columns) == pytest.approx(y, rel=1e-4)


def test_noisy_rows_give_no_relation():
    columns, y = sample_law("a/(1 + b)")
    assert not find_formulas(columns, y * np.random.default_rng(1).normal(1, 0.01, len(y)))


def test_a_search_finds_a_repeated_inner_group():
    law = "(1 - exp(a*(b - 1)))/(1 - b*exp(a*(b - 1)))"
    columns, y = sample_law(law, rows=100)
    search = srlang.fit(columns | {"y": y}, evaluations=7000, workers=1, progress=False)
    columns, expected = sample_law(law, seed=1)
    assert search.best.predict(columns) == pytest.approx(expected, rel=1e-8)
    assert not search.notes


def test_a_well_fitted_noisy_table_is_not_searched(monkeypatch):
    monkeypatch.setattr(relation_guide, "search_relations", lambda *_, **__: pytest.fail("ran"))
    columns, y = sample_law("2*a + 1", rows=40)
    y += np.random.default_rng(1).normal(0, 0.1, 40)
    assert srlang.fit(columns | {"y": y}, evaluations=2500, workers=1, progress=False).best


def test_an_approximation_of_an_exact_table_has_a_note():
    columns, y = sample_law("erf(a)*atan(3*a) + a^a")
    search = srlang.fit(columns | {"y": y}, evaluations=1000, max_size=9, workers=1, progress=False)
    assert any("approximation" in note for note in search.notes)
