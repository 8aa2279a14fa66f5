"""Systems of differential equations for tests, solved by SciPy."""

import numpy as np
import pandas as pd
from scipy.integrate import solve_ivp

from srlang.expr.expression import Expr, Op
from srlang.expr.operators import evaluate
from srlang.language import parse_formula

PREDATION = {"x": "a*x - b*x*y", "y": "d*x*y - c*y"}, {"a": 1.1, "b": 0.4, "c": 0.9, "d": 0.2}
LORENZ = (
    {"x": "s*(y - x)", "y": "r*x - y - x*z", "z": "x*y - b*z"},
    {"s": 10.0, "r": 28.0, "b": 8 / 3},
)


def parse_system(formulas, parameters):
    def convert_leaf(leaf):
        return Expr(Op.SHARED, name=leaf.name) if leaf.name in parameters else leaf

    return [parse_formula(text).map_leaves(convert_leaf) for text in formulas.values()]


def solve_system(formulas, parameters, initial, times, inputs=None, tolerance=1e-11):
    """Return SciPy's solution as a table. `inputs` maps names to functions of time."""
    exprs, inputs = parse_system(formulas, parameters), inputs or {}

    def compute_slopes(time, state):
        values = dict(zip(formulas, state, strict=True)) | {n: f(time) for n, f in inputs.items()}
        return [evaluate(expr, values, parameters) for expr in exprs]

    span = times[0], times[-1]
    solution = solve_ivp(
        compute_slopes, span, initial, "DOP853", times, rtol=tolerance, atol=tolerance
    )
    columns = dict(zip(formulas, solution.y, strict=True))
    return pd.DataFrame({"t": times} | columns | {n: f(times) for n, f in inputs.items()})


def add_noise(table, states, sigma, seed, is_proportional=False):
    noisy, generator = table.copy(), np.random.default_rng(seed)
    for name in states:
        scale = table[name] if is_proportional else 1.0
        noisy[name] += sigma * scale * generator.normal(size=len(table))
    return noisy
