"""The interpreter's values and derivatives, and its vector functions, against NumPy and mpmath."""

import itertools
import math

import mpmath
import numpy as np
import pytest

from srlang.compiled import inner, kernel
from srlang.compiled.lanes import WIDTH, pad_count
from srlang.expr.expression import Expr, Op, call, number, variable
from srlang.expr.operators import BY_NAME
from srlang.expr.tape import to_tape
from srlang.fitting.interpreter import BLOCK, Interpreter, get_slot_values, load_formula, run_block
from srlang.fitting.vector_math import MAX_ANGLE

X, Z, PARAM = variable("x"), variable("z"), Expr(Op.PARAM)
SPECIAL = [0.0, -0.0, 1, -1, 0.5, -0.5, 2, -2, 3, -3, math.inf, -math.inf, math.nan]

# Written apart from the operator table, so that a typo in it shows.
EXACT = {
    "+": lambda a, b: a + b,
    "-": lambda a, b: a - b,
    "*": lambda a, b: a * b,
    "/": lambda a, b: a / b,
    "^": lambda a, b: a**b,
    "powabs": lambda a, b: abs(a) ** b,
    "aq": lambda a, b: a / mpmath.hypot(1, b),
    "min": min,
    "max": max,
    "step": lambda a: mpmath.mpf(a >= 0),
    "neg": lambda a: -a,
    "recip": lambda a: 1 / a,
    "abs": abs,
    "square": lambda a: a * a,
    "cube": lambda a: a * a * a,
    "cbrt": lambda a: mpmath.sign(a) * mpmath.cbrt(abs(a)),
    "sqrtabs": lambda a: mpmath.sqrt(abs(a)),
    "logabs": lambda a: mpmath.log(abs(a)),
}


def get_exact_function(name):
    return EXACT.get(name) or getattr(mpmath, name)


@inner
def _interpret(machine, tape, inputs, stride, thetas, count, out):
    load_formula(machine, tape, stride)
    for start in range(0, stride, BLOCK):
        size = min(BLOCK, stride - start)
        # Only the last of `thetas` counts. After the first, steps without parameters are reused.
        for first in range(0, max(len(thetas), 1), max(count, 1)):
            run_block(machine, start, inputs[start:], stride, size, thetas[first:], True)
        for column in range(count + 1):
            slot, sign = machine.root, 1.0
            if column > 0:
                slot, sign = machine.columns[column - 1].slot, machine.columns[column - 1].sign
            values, mask = get_slot_values(machine, slot)
            for row in range(size):
                out[column * stride + start + row] = sign * values[row & mask]


@kernel
def _interpret_arrays(machine, tape, inputs, stride, thetas, count, out):
    _interpret(machine, tape, inputs, stride, thetas, count, out)


def interpret_formula(expr, x, z=None, theta=()):
    """A row of values, then a row of derivatives for each parameter."""
    rows, count = len(x), len(theta)
    inputs = np.concatenate([np.resize(c, pad_count(rows)) for c in (x, x if z is None else z)])
    thetas, out = np.append(np.full(count, 0.123), theta), np.zeros((count + 1, pad_count(rows)))
    tape = to_tape(expr, "xz")
    _interpret_arrays(
        Interpreter(len(tape)),
        tape,
        inputs.astype(float),
        pad_count(rows),
        thetas,
        count,
        out.ravel(),
    )
    return out[:, :rows]


def sample_magnitudes(low, high, signs=(1, -1), count=20_000):
    """Numbers of all magnitudes from `low` to `high`."""
    random = np.random.default_rng(0)
    sizes = np.exp(random.uniform(math.log(low), math.log(high), count))
    return np.sort(sizes) * random.choice(signs, count)


NEAR_ZEROS = np.arange(1, 20_000) * (np.pi / 2)  # where reducing the angle cancels most
LARGEST_VECTOR_ANGLE = 0.99 * MAX_ANGLE / WIDTH
ANGLES = [
    sample_magnitudes(1e-300, 1),
    sample_magnitudes(0.1, LARGEST_VECTOR_ANGLE),
    sample_magnitudes(1e4, 1e300),
    NEAR_ZEROS,
]
ARGUMENTS = {
    "exp": [
        sample_magnitudes(1e-300, 1),
        sample_magnitudes(0.1, 709),
        np.linspace(-750, -700, 5000),
        [709.78, 709.79],
    ],
    "log": [
        sample_magnitudes(5e-324, 1.7e308, [1]),
        sample_magnitudes(0.5, 2, [1]),
        1 + sample_magnitudes(1e-16, 0.1),
    ],
    "sin": ANGLES,
    "cos": ANGLES,
    "tanh": [
        sample_magnitudes(1e-300, 1),
        sample_magnitudes(0.01, 30),
        sample_magnitudes(10, 1e300),
    ],
}


@pytest.mark.parametrize("name", ARGUMENTS)
def test_vector_functions_are_within_a_few_ulp_of_numpy(name):
    extremes = [*SPECIAL, 5e-324, -5e-324, 2.3e-308, 1.79e308, -1.79e308]
    for x in *map(np.array, ARGUMENTS[name]), np.repeat(extremes, WIDTH), np.array(extremes):
        with np.errstate(all="ignore"):
            # Extended precision where there is any, since NumPy's own SIMD loops err too.
            expected = getattr(np, name)(x.astype(np.longdouble)).astype(float)
        found, finite = interpret_formula(call(BY_NAME[name].op, X), x)[0], np.isfinite(expected)
        np.testing.assert_array_equal(found[~finite], expected[~finite])
        np.testing.assert_array_equal(found == 0, expected == 0)
        errors = np.abs(found[finite] - expected[finite]) / np.spacing(np.abs(expected[finite]))
        assert errors.max() <= 4


@pytest.mark.parametrize("name", BY_NAME)
def test_each_operator_follows_numpy_on_special_values(name):
    operator = BY_NAME[name]
    x, z = np.array([*itertools.product(SPECIAL, SPECIAL)]).T
    with np.errstate(all="ignore"):
        expected = operator.value(*[x, z][: operator.arity])
    found = interpret_formula(call(operator.op, *[X, Z][: operator.arity]), x, z)[0]
    np.testing.assert_allclose(found, expected, rtol=1e-14)


@pytest.mark.parametrize("name", BY_NAME)
def test_each_operators_value_and_derivatives_match_mpmath(name):
    operator, function = BY_NAME[name], get_exact_function(name)
    x = np.array([-7.3, -2.1, -0.9, -0.2, 0.01, 0.4, 0.95, 1.6, 3.3, 11.0])
    z, theta = np.roll(x, 3), [0.9, 1.1][: operator.arity]
    expr = call(operator.op, *[PARAM * X, PARAM * Z][: operator.arity])
    checked = 0
    for found, *point in zip(interpret_formula(expr, x, z, theta).T, x, z, strict=True):

        def model(*values, point=point):
            return function(*(v * mpmath.mpf(p) for v, p in zip(values, point, strict=False)))

        with mpmath.workdps(30):
            if mpmath.im(value := model(*theta)):
                assert math.isnan(found[0])
                continue
            slopes = [mpmath.diff(model, theta, n) for n in np.eye(len(theta), dtype=int).tolist()]
        expected = [float(mpmath.re(each)) for each in (value, *slopes)]
        assert found == pytest.approx(expected, rel=1e-11, abs=1e-14)
        checked += 1
    assert checked >= 3


@pytest.mark.parametrize("exponent", [-3, -2, -1, 0, 1, 2, 3, 4])
def test_whole_powers_have_slopes_at_negative_bases(exponent):
    x = np.array([-2.5, -0.3, 0.7, 4.0])
    values, slopes = interpret_formula(call(Op.POW, X + PARAM, number(exponent)), x, theta=[0.1])
    assert values == pytest.approx((x + 0.1) ** exponent, rel=1e-14)
    assert slopes == pytest.approx(exponent * (x + 0.1) ** (exponent - 1), rel=1e-14)


@pytest.mark.parametrize("exponent", [2, 3, 4, -1, -2, 0.5])
def test_small_fixed_powers_follow_numpy_without_exp_and_log(exponent):
    x = np.array([value for value in [*SPECIAL, 7.0, 1e70] if value != -math.inf])
    with np.errstate(all="ignore"):
        expected = np.power(x, np.full_like(x, exponent))
    # By way of exp and log, 1e70 would lose some 100 ulp.
    np.testing.assert_allclose(
        interpret_formula(call(Op.POW, X, exponent), x)[0], expected, rtol=7e-16
    )


def make_random_expression(random, depth):
    if depth == 0 or random.random() < 0.1:
        leaves = [X, Z, number(2.0), *(Expr(Op.SHARED, name=name) for name in "pqr")]
        return leaves[random.integers(len(leaves))]
    operator = BY_NAME[random.choice([*BY_NAME, *"+-*/" * 6])]
    return call(
        operator.op, *(make_random_expression(random, depth - 1) for _ in range(operator.arity))
    )


def test_random_formulas_with_recurring_parameters_match_mpmath_across_blocks():
    random, checked = np.random.default_rng(0), 0
    names = {operator.op: name for name, operator in BY_NAME.items()}
    x, z = random.uniform(0.2, 0.9, (2, 2 * BLOCK + 5))

    def value_of(expr, leaves):
        def combine(node, args):
            value = (
                get_exact_function(names[node.op])(*args)
                if args
                else leaves.get(node.name, node.value)
            )
            if not (isinstance(value, float | mpmath.mpf) and 1e-2 < abs(value) < 1e2):
                raise ArithmeticError  # undefined, or so badly scaled that round-off would show
            if node.op in (Op.ASIN, Op.ACOS, Op.ACOSH) and float(abs(args[0])) == 1:
                raise ArithmeticError  # an infinite slope, as in asin(p/p)
            if node.op in (Op.MIN, Op.MAX) and node.args[0] != node.args[1] and args[0] == args[1]:
                raise ArithmeticError  # a kink
            return mpmath.mpf(value)

        return expr.fold(combine)

    for _ in range(300):
        expr = make_random_expression(random, 4)
        parameters = expr.get_names(Op.SHARED)
        theta, row = random.uniform(0.3, 0.9, len(parameters)), random.integers(len(x))
        leaves = dict(zip(["x", "z", *parameters], [x[row], z[row], *theta], strict=True))
        try:
            with mpmath.workdps(30):
                expected = [value_of(expr, leaves)] + [
                    mpmath.diff(lambda v, e=expr, n=n, at=leaves: value_of(e, at | {n: v}), value)
                    for n, value in zip(parameters, theta, strict=True)
                ]
        except ArithmeticError:
            continue
        found = interpret_formula(expr, x, z, theta)[:, row]
        assert found == pytest.approx([*map(float, expected)], rel=1e-8, abs=1e-9), expr
        checked += 1
    assert checked > 100
