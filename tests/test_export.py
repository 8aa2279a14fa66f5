import math
import random
import re

import mpmath
import numpy as np
import pytest
import sympy
from matplotlib.mathtext import MathTextParser
from random_formulas import EDGE_CASE_NAMES, generate_formula

from srlang import SrlangError
from srlang.expr.export import to_latex, to_python, to_sympy
from srlang.expr.expression import call, variable
from srlang.expr.operators import BY_NAME, evaluate
from srlang.language import parse_formula, parse_pattern

DEFINITIONS = {
    "+": lambda a, b: a + b,
    "-": lambda a, b: a - b,
    "*": lambda a, b: a * b,
    "/": lambda a, b: a / b,
    "^": mpmath.power,
    "powabs": lambda a, b: abs(a) ** b,
    "aq": lambda a, b: a / mpmath.hypot(1, b),
    "min": min,
    "max": max,
    "step": lambda a: mpmath.mpf(a >= 0),
    "neg": lambda a: -a,
    "recip": lambda a: 1 / a,
    "abs": abs,
    "square": lambda a: a**2,
    "cube": lambda a: a**3,
    "cbrt": lambda a: mpmath.cbrt(a) if a > 0 else -mpmath.cbrt(-a),
    "sqrtabs": lambda a: mpmath.sqrt(abs(a)),
    "logabs": lambda a: mpmath.log(abs(a)),
}


def compile_model(expr, arguments):
    namespace = {}
    exec(to_python(expr, arguments), namespace)
    return namespace["model"]


def evaluate_sympy(expr, point):
    values = {sympy.Symbol(name, real=True): sympy.Float(x, 30) for name, x in point.items()}
    return float(to_sympy(expr).xreplace(values))


@pytest.mark.parametrize("name", BY_NAME)
def test_every_column_of_the_operator_table(name):
    operator = BY_NAME[name]
    definition = DEFINITIONS.get(name) or getattr(mpmath, name)
    names = ["a", "b"][: operator.arity]
    expr = call(operator.op, *map(variable, names))
    for values in [(0.3, 1.7), (1.9, -0.6), (-0.4, 3.0), (-2.2, -2.0), (-1.5, 0.5)]:
        point = {key: np.float64(value) for key, value in zip(names, values, strict=False)}
        exact_point = [mpmath.mpf(value) for value in point.values()]
        truth = definition(*exact_point)
        results = [evaluate(expr, point), compile_model(expr, names)(*point.values())]
        if operator.expansion is not None:
            results.append(evaluate(operator.expansion, point))
        if isinstance(truth, mpmath.mpc):
            assert np.isnan(results).all()
            continue
        results.append(evaluate_sympy(expr, point))
        assert results == pytest.approx([float(truth)] * len(results), rel=1e-14)
        for index, partial in enumerate(operator.partials):
            slope = mpmath.diff(
                definition, exact_point, [int(i == index) for i in range(len(names))]
            )
            expected = math.nan if isinstance(slope, mpmath.mpc) else float(slope)
            ours = evaluate(partial, point | {"y": results[0]})
            assert ours == pytest.approx(expected, rel=1e-12, nan_ok=True)


def test_sympy_agrees_with_evaluation():
    rng, compared = random.Random(0), 0
    point = {"E": np.float64(0.7), "T, K": np.float64(-1.3), "I": np.float64(2.1)}
    for _ in range(300):
        expr = generate_formula(rng, 8, list(point), numbers=[2, -3, 0.35, 1.7])
        if all(1e-6 < abs(evaluate(node, point)) < 1e6 for node in expr.iter_nodes()):
            assert evaluate_sympy(expr, point) == pytest.approx(evaluate(expr, point), rel=1e-7)
            compared += 1
    assert compared > 100


def test_sympy_keeps_digits_and_stays_real():
    x = sympy.Symbol("x", real=True)
    assert to_sympy(parse_formula("2*x^2/3 + pi")) == 2 * x**2 / 3 + sympy.pi
    assert sympy.lambdify(x, to_sympy(variable("x") * (0.1 + 0.2)))(1.0) == 0.1 + 0.2
    assert not to_sympy(parse_formula("abs(exp(1/x) + sqrt(x))")).has(sympy.re, sympy.im)
    assert to_sympy(parse_formula("x + 1/9^9^9^9")) == x
    assert to_sympy(parse_formula("((9*x)^999999)^999999")).free_symbols == {x}
    assert len(to_sympy(parse_formula("param - param")).free_symbols) == 2


def test_python_agrees_with_evaluation_for_any_names():
    rng = random.Random(1)
    columns = {name: np.array([rng.uniform(-2, 2) for _ in range(4)]) for name in EDGE_CASE_NAMES}
    for size in [*range(1, 15)] * 20 + [300]:
        expr = generate_formula(rng, size, EDGE_CASE_NAMES)
        values = compile_model(expr, EDGE_CASE_NAMES)(
            *(list(column) for column in columns.values())
        )
        assert values.shape == (4,)
        np.testing.assert_allclose(values, evaluate(expr, columns), rtol=1e-9)


def test_python_takes_integers_and_depth():
    assert compile_model(parse_formula("x^y"), ["x", "y"])(y=[-1, 70], x=[2, 2]).tolist() == [
        0.5,
        2**70,
    ]
    assert compile_model(parse_formula("1/(1/0)"), ["x"])([1, 2]).tolist() == [0, 0]
    assert compile_model(parse_formula("-" * 1999 + "x"), ["x"])([3]).tolist() == [-3]
    with pytest.raises(SrlangError, match="'y' has no value"):
        to_python(parse_formula("x + y"), ["x"])


@pytest.mark.parametrize(
    ("formula", "latex"),
    [
        ("6.6e-34*x1", r"6.6 \times 10^{-34} \, x_{1}"),
        ("a/(b + -2.000001*theta)", r"\frac{a}{b - 2 \, \theta}"),
        ("(a*b)^2 - (a - b)", r"\left(a \, b\right)^{2} - \left(a - b\right)"),
        ("(-2)^x*3", r"\left(-2\right)^{x} \cdot 3"),
        ("square(1e-12)", r"\left(10^{-12}\right)^{2}"),
        ("(x^3)^3", r"\left(x^{3}\right)^{3}"),
        ("a + (-b + c)", "a - b + c"),
        ("2*(1/x)", r"2 \cdot \frac{1}{x}"),
        ("powabs(ω_0, T_max)", r"\left|\omega_{0}\right|^{T_{\mathrm{max}}}"),
        ("a*exp(-0.3*t)*sin(t)^2", r"a \, e^{-0.3 \, t} \, \sin^{2}\left(t\right)"),
        ("exp(-E/(R*T))", r"e^{-E/\left(R \, T\right)}"),
        ("exp(-(x - m)^2/w)", r"\exp\left(-\frac{\left(x - m\right)^{2}}{w}\right)"),
        ("e*exp(x)", r"e \, \exp\left(x\right)"),
        ("x^(1/3)*log(x)/(4*pi)", r"\frac{x^{1/3} \, \ln\left(x\right)}{4 \, \pi}"),
        ("x^(a/b*c)", r"x^{\left(a/b\right) \, c}"),
        ("y - -(a + b)/c*(-a/c)", r"y - \frac{a + b}{c} \cdot \frac{a}{c}"),
        ("param*?a", r"\mathrm{param} \, {?}a"),
        ("`RH %`", r"\mathrm{RH\ {\%}}"),
    ],
)
def test_latex_style(formula, latex):
    assert to_latex(parse_pattern(formula)) == latex


def test_latex_is_well_formed_for_any_name():
    rng, parser = random.Random(2), MathTextParser("path")
    formulas = [call(o.op, *[variable("x")] * o.arity) for o in BY_NAME.values()]
    formulas += [call(BY_NAME["square"].op, variable(name)) for name in EDGE_CASE_NAMES]
    formulas += [generate_formula(rng, 7, EDGE_CASE_NAMES) for _ in range(15)]
    for expr in formulas:
        latex = to_latex(expr)
        assert not re.search(r"<[\w/!]|(?<!\\)[$%&#]|\\end|[`\n]", latex)
        assert "&" in latex or parser.parse(f"${latex}$").width > 0  # matplotlib lacks \&


@pytest.mark.parametrize("names", [("x1", "x_1"), ("alpha", "α"), ("omega0", "ω_0")])
def test_latex_prints_different_names_differently(names):
    first, second = map(variable, names)
    assert len(set(to_latex(first + second).split(" + "))) == 2
    assert to_latex(first, 4, names) != to_latex(second, 4, names)
