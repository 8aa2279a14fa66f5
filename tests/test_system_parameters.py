"""Meeting a system's equalities by construction, and finding conserved sums in data."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp

from srlang.expr.expression import Expr, Op
from srlang.expr.operators import evaluate
from srlang.language import load_system_constraints, parse_formula
from srlang.proving.systems.conserved_sums import find_conserved_sums, suggest_conservation
from srlang.proving.systems.projection import eliminate_parameters
from srlang.proving.systems.verdicts import verify_system


def parse_system(texts, values):
    def convert_leaf(leaf):
        return Expr(Op.SHARED, name=leaf.name) if leaf.name in values else leaf

    return {state: parse_formula(text).map_leaves(convert_leaf) for state, text in texts.items()}


def expand_values(reduced, free_values):
    """Return the value of each original parameter."""
    items = reduced.substitutions.items()
    return {name: float(evaluate(expr, {}, free_values)) + 0.0 for name, expr in items}


@pytest.mark.parametrize(
    ("texts", "values", "claims", "free_count"),
    [
        (
            {"S": "-a*S*I", "I": "b*S*I - c*I", "R": "e*I"},
            {"a": 0.31, "b": 0.29, "c": 0.11, "e": 0.1},
            "conserved S + I + R",
            2,
        ),
        (
            {"A": "-a*A^2 + b*B", "B": "c*A^2 - e*B + g"},
            {"a": 2.03, "b": 0.61, "c": 0.99, "e": 0.3, "g": 0.001},
            "conserved A + 2*B",
            2,
        ),
        (
            {"S": "-a*S/(b + S)", "P": "c*S/(e + S)"},
            {"a": 1.03, "b": 0.52, "c": 0.98, "e": 0.47},
            "conserved S + P",
            2,
        ),
        (
            {"x": "a*(y - b*x)", "y": "c*x - e*y"},
            {"a": 1.03, "b": 0.52, "c": 0.5, "e": 0.97},
            "conserved x + y",
            2,
        ),
        ({"x": "a*x/(b + x) - c*x"}, {"a": 2.9, "b": 1.1, "c": 1.02}, "equilibrium x = 2", 2),
        ({"x": "a - exp(b*x)"}, {"a": 2.9, "b": 0.52}, "stable equilibrium x = 2", 1),
        ({"x": "2 - exp(b*x)"}, {"b": 0.33}, "equilibrium x = 2", 0),
        ({"x": "a - b*x"}, {"a": 2.9, "b": 1.1}, "x' = 1 where x = 2", 1),
        (
            {"x": "a*v", "v": "-b*x - c*v"},
            {"a": 1.01, "b": 2.97, "c": 0.2},
            "nonincreasing 3*x^2 + v^2\ndomain x in [-2, 2], v in [-2, 2]",
            2,
        ),
        (
            {"A": "-a*A*B + b*C", "B": "-c*A*B + e*C", "C": "g*A*B - h*C"},
            {"a": 1.02, "b": 0.5, "c": 0.97, "e": 0.52, "g": 1.01, "h": 0.49},
            "conserved A + C\nconserved B + C\nequilibrium A = 1, B = 1, C = 2",
            1,
        ),
        ({"x": "-a*x*y", "y": "a*x*y"}, {"a": 0.3}, "conserved x + y", 1),
        ({"x": "-a*x"}, {"a": 0.3}, "nonnegative x", 1),
    ],
)
def test_equalities_hold_for_all_values_of_the_free_parameters(texts, values, claims, free_count):
    formulas, ranges = parse_system(texts, values), dict.fromkeys(texts, (0.1, 3.0))
    constraints = load_system_constraints(claims, texts)
    reduced = eliminate_parameters(constraints, formulas, values, ranges)
    assert len(reduced.values) == free_count
    assert expand_values(reduced, reduced.values) == pytest.approx(values, rel=0.2, abs=0.01)
    random = np.random.default_rng(0)
    for _ in range(5):
        free = {name: value * random.uniform(0.7, 1.4) for name, value in reduced.values.items()}
        assert all(verify_system(constraints, formulas, ranges, expand_values(reduced, free)))
        assert all(verify_system(constraints, reduced.formulas, ranges, free))


def test_an_unattainable_equality_gives_no_system():
    formulas = parse_system({"x": "1 + a*x"}, ["a"])
    constraints = load_system_constraints("equilibrium x = 0", formulas)
    assert eliminate_parameters(constraints, formulas, {"a": 1.0}, {"x": (0, 1)}) is None


def simulate(compute_rates, initial, noise, seed=0, row_count=100):
    times = np.linspace(0, 10, row_count)
    solution = solve_ivp(lambda _, x: compute_rates(*x), (0, 10), initial, t_eval=times, rtol=1e-8)
    errors = np.random.default_rng(seed).normal(size=solution.y.T.shape)
    return solution.y.T * (1 + noise * errors)


def compute_epidemic_rates(s, i, r):
    return -1.5 * s * i, 1.5 * s * i - 0.4 * i, 0.4 * i


@pytest.mark.parametrize("noise", [0, 0.01, 0.05])
def test_a_note_offers_the_conserved_line(noise):
    values = simulate(compute_epidemic_rates, [0.95, 0.05, 0], noise)
    assert "'conserved S + I + R'" in suggest_conservation("SIR", values, [0, 100])
    stated = load_system_constraints("conserved (S + I + R)/2", "SIR")
    assert suggest_conservation("SIR", values, [0, 100], stated) is None


def test_runs_have_their_own_totals_and_may_lack_values():
    def compute_rates(a, b, inert):
        return -2 * a * a + 0.2 * b, a * a - 0.1 * b, 0

    runs = [simulate(compute_rates, [a, 0.1, 1], 0.01, seed=a) for a in (1, 2)]
    values = np.column_stack([np.vstack(runs), np.full(200, np.nan)])
    values[::7, 0] = np.nan
    assert np.array_equal(find_conserved_sums(values, [0, 100, 200]), [[1, 2, 0, 0]])


def test_false_alarms_are_rare():
    def compute_rates(x, y):
        return x - x * y, 0.6 * x * y - y

    random = np.random.default_rng(0)
    oscillation = simulate(compute_rates, [1, 2], 0)
    tables = [oscillation * (1 + 0.1 * random.normal(size=(100, 2))) for _ in range(50)]
    tables += [random.normal(size=(30, 4)) for _ in range(50)]
    tables += [random.normal(size=(30, 4)).cumsum(axis=0) for _ in range(50)]
    tables += [np.ones((20, 3)), np.zeros((20, 3)), np.ones((3, 2))]
    assert not any(find_conserved_sums(table, [0, len(table)]) for table in tables)
