"""The search for differential equations on series that no equation explains down to the noise."""

import numpy as np
import pandas as pd
import pytest
from ode_systems import solve_system

import srlang
from srlang.dynamics.discovery.equation import Equation
from srlang.expr.expression import Op, parameter
from srlang.language import parse_formula

QUICK = {"workers": 1, "progress": False, "evaluations": 300}


@pytest.mark.parametrize("seed", range(2))
def test_a_sensors_drift_far_above_its_noise_buys_no_terms(seed):
    random, times = np.random.default_rng(seed), np.linspace(0, 12, 300)
    table = solve_system({"x": "v", "v": "-4.5*x - 0.3*v"}, {}, [1, 0], times)
    for name in "xv":
        phases = random.uniform(0.5, 5, (3, 1)) * times + random.uniform(0, 6, (3, 1))
        table[name] += 1e-3 * np.sin(phases).sum(axis=0) + random.normal(0, 1e-5, 300)
    best = srlang.fit_ode(table, **QUICK).best
    assert best.formulas["x"] == "v"
    assert sorted(abs(value) for value in best.params.values()) == pytest.approx([0.3, 4.5], 0.01)


def test_a_large_misfit_is_not_passed_off_as_a_smooth_discrepancy():
    """Growth after a lag, with one run that lacks the species."""
    random, times = np.random.default_rng(0), np.arange(2.0, 25)
    curves = [size / (1 + np.exp(7 - times)) + 8 for size in (200, 120)]
    runs = [*(curve * random.normal(1, 0.08, len(times)) for curve in curves), 0 * times]
    table = pd.concat(pd.DataFrame({"t": times, "x": x, "run": n}) for n, x in enumerate(runs))
    best = srlang.fit_ode(table, run="run", **QUICK).best
    assert 100 < best.simulate(times, {"x": 9.0})["x"].iloc[-1] < 250


@pytest.mark.parametrize(
    ("formula", "expected"),
    [("x/(x - 10.05)", True), ("1/(x - 6)", True), ("x/(x + 2)", False), ("1/x", False)],
)
def test_a_pole_counts_among_or_just_beside_the_states(formula, expected):
    times = np.linspace(0, 3, 40)
    problem = srlang.OdeSearch({"t": times, "x": 1 + 9 * np.exp(-times)}).problem
    expr = parse_formula(formula).map_leaves(
        lambda leaf: parameter(leaf.value) if leaf.op == Op.NUMBER else leaf
    )
    assert problem.has_pole(Equation.from_expr(expr, 0)) == expected
