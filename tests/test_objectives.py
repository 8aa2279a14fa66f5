"""The Jacobian evaluator and the optimiser, against closed forms and SciPy."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize

import srlang
from srlang.expr.expression import Expr, Op, call, variable
from srlang.fitting.jacobian import JacobianEvaluator
from srlang.objectives.levenberg_marquardt import StepControl, minimise
from srlang.objectives.objective import ParameterPrior, ResidualObjective, Residuals

A, B, K = (Expr(Op.SHARED, name=name) for name in "abk")
DECAY = A * call(Op.EXP, -K * variable("t")) + B
TIGHT = {"xtol": 1e-15, "ftol": 1e-15, "gtol": 1e-15}


class DecayObjective(ResidualObjective):
    """DECAY on blocks of the given sizes, with the parameters in the order a, b, k."""

    def __init__(self, sizes):
        random = np.random.default_rng(0)
        self.offsets, self.block = np.cumsum([0, *sizes]), np.repeat(range(len(sizes)), sizes)
        self.t = random.uniform(0, 4, sum(sizes))
        self.y = (5 + self.block % 7) * np.exp(-1.3 * self.t) + random.normal(2, 0.1, sum(sizes))
        self.evaluator = JacobianEvaluator(DECAY, {"t": self.t}, self.offsets, "abk")
        self.call_count = 0

    def compute_residuals(self, values):
        self.call_count += 1
        mean, jacobian = self.evaluator.evaluate(values)
        return Residuals(self.y - mean, jacobian, np.ones(len(mean)))


def test_the_jacobian_of_ragged_blocks_is_in_the_given_parameter_order():
    objective = DecayObjective([1, 0, 17, 1100, 16])
    values = np.random.default_rng(1).uniform(1, 2, (5, 4))
    evaluator = JacobianEvaluator(DECAY, {"t": objective.t}, objective.offsets, "kzba")
    mean, jacobian = evaluator.evaluate(values)
    (k, _, b, a), t = values[objective.block].T, objective.t
    decay = np.exp(-k * t)
    assert mean == pytest.approx(a * decay + b, rel=1e-13)
    assert pytest.approx(np.array([-a * t * decay, 0 * t, t**0, decay]), rel=1e-13) == jacobian.T


def test_a_long_formula_is_evaluated():
    form, t = A, np.linspace(0, 1, 5)
    for _ in range(100):
        form = form * variable("t") + A
    _, jacobian = JacobianEvaluator(form, {"t": t}, [0, 5]).evaluate(np.array([2.0]))
    assert jacobian[:, 0] == pytest.approx(np.polyval(np.ones(101), t))


@pytest.mark.parametrize("shared", ["", "k", "bk", "abk"])
@pytest.mark.parametrize("upper", [[np.inf] * 3, [5.5, np.inf, 1.2]])
@pytest.mark.parametrize("precision", [None, np.array([0.0, 3.0, 2.0])])
def test_the_minimum_agrees_with_scipy(shared, upper, precision):
    objective, mask = DecayObjective([12, 30, 9]), np.array([name in shared for name in "abk"])
    prior = ParameterPrior(np.array([[-np.inf] * 3, upper]), mask, 1.0, precision)
    numbers = np.where(mask, np.arange(3), np.arange(9).reshape(3, 3))
    firsts, indices = np.unique(numbers, return_inverse=True)
    roots = np.zeros(3) if precision is None else np.sqrt(precision)

    def compute_residuals(vector):
        a, b, k = vector[indices][objective.block].T
        errors = a * np.exp(-k * objective.t) + b - objective.y
        return np.append(errors, roots[firsts % 3] * (vector - 1))

    start, bounds = np.ones(len(firsts)), prior.bounds[:, firsts % 3]
    expected = optimize.least_squares(compute_residuals, start, "3-point", bounds, **TIGHT).x
    found = minimise(objective, np.ones((3, 3)), StepControl(200), prior).values
    assert found == pytest.approx(expected[indices], rel=1e-5)


def test_a_block_with_an_undefined_loss_does_not_stop_the_others():
    start = np.array([[1.0, 1.0, 1.0], [np.nan, 1.0, 1.0]])
    found = minimise(DecayObjective([40, 40]), start, StepControl(100)).values
    assert found[0] == pytest.approx([5, 2, 1.3], rel=0.1)


def test_a_thousand_coupled_blocks_converge_in_few_evaluations():
    objective, bounds = DecayObjective([8] * 1000), np.tile([[-np.inf], [np.inf]], 3)
    prior = ParameterPrior(bounds, np.array([False, False, True]))
    found = minimise(objective, np.ones((1000, 3)), StepControl(100), prior).values
    assert found[:, 2] == pytest.approx(1.3, rel=0.01)
    assert objective.call_count < 50


def build_lines(offset=0.0):
    random, view = np.random.default_rng(2), np.repeat(range(3), 15)
    t = random.uniform(0, 100, 45)
    return pd.DataFrame(
        {"t": t + offset, "view": view, "y": 0.3 * t + 9 * view + random.normal(size=45)}
    )


@pytest.mark.parametrize("offset", [0.0, 1.7e9])
def test_a_shared_slope_is_that_of_linear_least_squares(offset):
    data = build_lines(offset)
    design = np.column_stack([data.t - offset, np.eye(3)[data["view"]]])
    model = srlang.refit("k*t + b", data, "y", view="view", constraints="shared k", loss="mse")
    assert model.params["k"][0] == pytest.approx(np.linalg.lstsq(design, data.y)[0][0], rel=1e-5)


def test_a_shared_slope_under_absolute_errors_is_that_of_a_linear_program():
    data = build_lines()
    equations = np.column_stack([data.t, np.eye(3)[data["view"]], np.eye(45), -np.eye(45)])
    costs, bounds = [0] * 4 + [1 / 45] * 90, [(None, None)] * 4 + [(0, None)] * 90
    expected = optimize.linprog(costs, A_eq=equations, b_eq=data.y, bounds=bounds).fun
    model = srlang.refit("k*t + b", data, "y", view="view", constraints="shared k", loss="mae")
    assert model.loss == pytest.approx(expected, rel=1e-4)


def test_a_shared_slope_with_input_errors_minimises_the_effective_chi2():
    data = build_lines().assign(dt=4.0, dy=1.0)
    sigma = {"t": "dt", "y": "dy"}
    model = srlang.refit("k*t + b", data, "y", view="view", constraints="shared k", sigma=sigma)
    expected = optimize.least_squares(
        lambda p: (p[3] * data.t + p[data["view"]] - data.y) / np.hypot(1, 4 * p[3]),
        np.ones(4),
        **TIGHT,
    )
    assert model.params["k"][0] == pytest.approx(expected.x[3], rel=1e-5)
