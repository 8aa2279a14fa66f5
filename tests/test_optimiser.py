"""The optimiser, from given starting values, against SciPy and linear algebra."""

import math

import numpy as np
import pytest
from scipy import optimize, special, stats

from srlang.expr.tape import to_tape
from srlang.fitting.formula_fit import fit_formula
from srlang.fitting.interpreter import BLOCK
from srlang.fitting.optimiser import OptimiserOptions
from srlang.problem.options import Options
from srlang.problem.problem import Problem
from srlang.problem.user_formulas import parse_user_formula

THOROUGH = OptimiserOptions(steps=500, tolerance=1e-14)
# Each lists its parameters as they first appear.
CURVES = {
    "a*x/(b + x)": [3, 0.7],
    "a*exp(-b*x) + c": [2, 1.3, -1],
    "a*x**b + c*x": [2, 0.5, -0.3],
    "a*sin(b*x + c) + d": [1.5, 2, 0.4, 3],
    "a/(1 + exp(b - c*x))": [5, 4, 2],
    "a*x + exp(-a*x)*b": [0.8, 3],
    "log(a + b*x)": [0.5, 2],
}


def fit_from_start(formula, x, y, start, optimiser=THOROUGH, bounds=None, **options):
    problem = Problem.build({"x": x, "y": y}, "y", Options.create(rules=None, **options))
    tape = to_tape(parse_user_formula(formula, problem.data), ["x"])
    return fit_formula(problem.all_rows, tape, np.array([start], float), optimiser, bounds=bounds)


def to_function(formula, x):
    functions = {"x": x, "exp": np.exp, "log": np.log, "sin": np.sin}
    return lambda values: eval(formula, functions | dict(zip("abcd", values, strict=False)))


def sample_noise(rows):
    return np.random.default_rng(0).normal(size=rows)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("rows", [17, 2 * BLOCK + 1])
@pytest.mark.parametrize("formula", CURVES)
def test_it_ends_where_least_squares_does(formula, rows, weighted):
    x, truth = np.linspace(0.2, 4, rows), np.array(CURVES[formula])
    curve, sigmas = to_function(formula, x), 0.02 * (x if weighted else np.ones(rows))
    y, start = curve(truth) + sigmas * sample_noise(rows), 1.15 * truth
    tight = {"xtol": 1e-14, "ftol": 1e-14, "gtol": 1e-14}
    oracle = optimize.least_squares(lambda v: (curve(v) - y) / sigmas, start, **tight)
    fit = fit_from_start(formula, x, y, start, sigma=sigmas if weighted else None)
    assert fit.values[0] == pytest.approx(oracle.x, rel=1e-5)
    assert fit.loss == pytest.approx(np.sum(oracle.fun**2) / np.sum(sigmas**-2), rel=1e-9)


@pytest.mark.parametrize("start", [math.nan, 0, -1e3])
def test_linear_parameters_take_one_step_from_anywhere(start):
    x = np.linspace(0.2, 4, 50)
    y = np.sqrt(x) + 0.1 * sample_noise(50)
    design = np.column_stack([x * x, np.sin(x), -1 / x, np.ones(50)])
    fit = fit_from_start("a*x*x + sin(x)*b - c/x + d", x, y, [start] * 4, OptimiserOptions(steps=1))
    assert fit.values[0] == pytest.approx(np.linalg.lstsq(design, y)[0], rel=1e-6)


def test_a_large_offset_does_not_hide_the_slope():
    steps = np.arange(60.0)
    y = 3 * steps + sample_noise(60)
    fit = fit_from_start("a*x + b", 1.7e9 + steps, y, [math.nan] * 2)
    assert fit.values[0, 0] == pytest.approx(stats.linregress(steps, y).slope, rel=1e-6)


def test_redundant_parameters_do_not_spoil_the_fit():
    x = np.linspace(0.2, 4, 50)
    y = 2 * x + 1 + 0.1 * sample_noise(50)
    line = np.polyval(np.polyfit(x, y, 1), x)
    assert fit_from_start("a*b*x + c + d", x, y, [1] * 4).loss == pytest.approx(
        np.mean((y - line) ** 2)
    )


@pytest.mark.parametrize("loss", ["mae", "poisson", "bernoulli"])
def test_other_losses_end_where_nelder_mead_does(loss):
    x, random = np.linspace(0.2, 4, 200), np.random.default_rng(0)
    formula = "1/(1 + exp(a - b*x))" if loss == "bernoulli" else "a*x**b"
    curve = to_function(formula, x)
    mean = curve([2, 1.2])
    y, row_losses = {
        "mae": (mean + random.laplace(size=200), lambda y, f: np.abs(y - f)),
        "poisson": (random.poisson(mean), lambda y, f: 2 * special.kl_div(y, f)),
        "bernoulli": (random.random(200) < mean, lambda y, f: -2 * np.log(np.where(y, f, 1 - f))),
    }[loss]
    oracle = optimize.minimize(
        lambda v: row_losses(y, curve(v)).mean(), [1, 1], method="Nelder-Mead", tol=1e-10
    )
    fit = fit_from_start(formula, x, y.astype(float), [1, 1], loss=loss)
    assert fit.loss == pytest.approx(oracle.fun, rel=1e-5)
    assert fit.values[0] == pytest.approx(oracle.x, rel=1e-2)


def test_bounds_hold_as_in_least_squares():
    x, formula = np.linspace(0.2, 4, 50), "a*exp(-b*x) + c"
    curve, bounds = to_function(formula, x), np.array([[-np.inf, 0, -0.5], [1.8, np.inf, np.inf]])
    y = curve([2, 1.3, -1]) + 0.02 * sample_noise(50)
    oracle = optimize.least_squares(lambda v: curve(v) - y, [1, 1, 1], bounds=bounds, xtol=1e-14)
    assert fit_from_start(formula, x, y, [1, 1, 1], bounds=bounds).values[0] == pytest.approx(
        oracle.x, rel=1e-3
    )


def test_no_steps_leave_the_values_and_more_steps_never_raise_the_loss():
    x, formula, start = np.linspace(0.2, 4, 50), "a*sin(b*x + c) + d", [1, 1.5, 1, 1]
    curve = to_function(formula, x)
    y = curve(CURVES[formula]) + 0.05 * sample_noise(50)
    fits = [
        fit_from_start(formula, x, y, start, OptimiserOptions(steps=steps)) for steps in range(12)
    ]
    assert fits[0].values[0].tolist() == start
    for fit in fits:
        assert fit.loss == pytest.approx(np.mean((curve(fit.values[0]) - y) ** 2))
    assert (np.diff([fit.loss for fit in fits]) <= 0).all() and fits[-1].loss < fits[1].loss


def test_a_formula_that_is_undefined_on_one_row_has_no_finite_loss():
    x = np.arange(BLOCK + 3.0)[::-1]
    assert fit_from_start("a/x", x, x, [1]).loss == math.inf
    assert fit_from_start("a/x", x[:-1], x[:-1], [1]).loss < math.inf
