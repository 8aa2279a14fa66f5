"""The shared parts of the package `algebra`: compact formulas and sequential snapping."""

import numpy as np
import pytest
from textbook_models import fit_model, make_model, make_problem

from srlang.algebra.compact import compact_formula
from srlang.algebra.parameter_snapping import ParameterDistribution, Snap
from srlang.expr.expression import Op, call, parameter, variable
from srlang.expr.operators import evaluate
from srlang.models.textbook import simplify_constants
from srlang.problem.options import Options

X, Y = variable("x"), variable("y")
COLUMNS = {"x": np.linspace(1, 1.1, 5), "y": np.linspace(-2, 3, 5)}


@pytest.mark.parametrize("operators", ["+ - * /", "+ - * / square", "+ - * / ^", "+ * / powabs"])
def test_a_compact_formula_keeps_to_the_operators(operators):
    formula = parameter(2) * Y * Y * Y * Y * X / (parameter(1) + X / (Y * Y * Y)) + X / (X * X)
    allowed = Options.create(operators=operators).operator_codes
    result = compact_formula(formula, allowed)
    assert {node.op for node in result.iter_nodes() if node.args} <= set(allowed)
    assert evaluate(result, COLUMNS) == pytest.approx(evaluate(formula, COLUMNS))


@pytest.mark.parametrize(
    "formula",
    [
        call(Op.POW, X / 1.1, parameter(40_000)),
        call(Op.EXP, parameter(900) * X - 950),
        X + call(Op.EXP, parameter(-1) / parameter(0)),
        parameter(0) * Y + X - X,
    ],
)
def test_a_compact_formula_keeps_its_values_with_extreme_numbers(formula):
    result = compact_formula(formula, Options().operator_codes)
    assert evaluate(result, COLUMNS) == pytest.approx(evaluate(formula, COLUMNS), rel=1e-9, abs=0)


@pytest.mark.parametrize("snap", [Snap(1, 2.0), Snap(1, -1.0, partner=2)])
def test_conditioning_is_constrained_least_squares(snap):
    random = np.random.default_rng(0)
    design, target = random.normal(size=(20, 3)), random.normal(size=20)
    roots = np.linalg.pinv(design)
    conditioned = ParameterDistribution(roots @ target, roots).condition_on(snap)

    basis, offset = np.eye(3)[:, [0, 2]], np.zeros(3)
    if snap.partner is None:
        offset[1] = snap.value
    else:
        basis[1, 1] = snap.value
    expected_roots = basis @ np.linalg.pinv(design @ basis)
    assert conditioned.means == pytest.approx(offset + expected_roots @ (target - design @ offset))
    assert conditioned.variances == pytest.approx((expected_roots**2).sum(axis=1))


def test_the_score_decides_which_snaps_are_accepted():
    model = fit_model(make_model("1.7*x^2.1", make_problem("1.7*x^2", noise=0.01)))
    assert len(simplify_constants(model).params) == 1
    assert len(simplify_constants(model, score=lambda *_: -1.0).params) == 2
