"""Generated code is compiled and run, and gives the values of `predict`."""

import ast
import math
import os
import random
import shutil
import subprocess
from operator import add, mul, neg, sub, truediv

import numpy as np
import pandas as pd
import pytest
from random_formulas import EDGE_CASE_NAMES, generate_formula

import srlang
from srlang import SrlangError
from srlang.expr.code import LANGUAGES, to_code
from srlang.expr.expression import call, number, variable
from srlang.expr.operators import BY_NAME, evaluate
from srlang.language import parse_formula
from srlang.ui.cli import main

NAMES = [
    *EDGE_CASE_NAMES,
    *["t", "T", "f", "F", "F0", "f0", "double", "end", "exp", "EXP", "sign", "merge", "pow", "abs"],
    *["NAN", "M_PI", "linux", "y1", "jnp", "jax", "torch", "float", "_x", "__LINE__", "Part1"],
    *["*/ int x; /*", "a\\", "a??/", "a &", "#= a", "a\r\n#error", "{0}", "\0", "=cmd|' /C'!A0"],
    *["long " * 60, "long " * 61, "漢字" * 40, "a\u2028b"],
]
ROWS = 12


def make_columns():
    draw = np.random.default_rng(0)
    table = {name: draw.uniform(-2.5, 2.5, ROWS) for name in NAMES}
    table["t"][:8] = [0.0, 0.3, 1.9, -0.4, -2.0, 800.0, -800.0, 1e-9]
    table["T"][:8] = [1.5, 1.7, -0.6, 3.0, -2.0, 0.5, 2.0, 0.0]
    return table


def make_formulas(count):
    """Each operator, also with a number on either side; powers and signs; then random ones."""
    t, T, draw = variable("t"), variable("T"), random.Random(5)
    found = [call(operator.op, *[t, T][: operator.arity]) for operator in BY_NAME.values()]
    for operator in BY_NAME.values():
        if operator.arity == 2:
            found += [call(operator.op, t, -3.0), call(operator.op, -2.0, T)]
    texts = """-t^2; (-t)^2; t^T^2; (t^T)^2; 2^-t; t^-0.5; t^(1/3); 1/2*t; t/(T/3); t - (T - 1);
        t*-T; t + -T^2; -(-t); step(t)/step(T + 9)/2; 1/sigmoid(-t + T); sign(t)/(sign(T) + 3);
        1/cbrt(T - t); -cbrt(t)^2; 2.5; 6.6e-34*t + 1e22*T; t + 1/exp(1000);
        (-2)^3*t; 4*pi*t"""
    found += [parse_formula(text.strip(), ["t", "T"]) for text in texts.split(";")]
    everything = number(0.5)
    for position, name in enumerate(NAMES):
        everything = everything + variable(name) * (1.2345678901234567e-3 * position)
    numbers = [2, -3, 0.35, -1.7, 0.1 + 0.2]
    drawn = (generate_formula(draw, draw.randint(3, 25), NAMES, numbers) for _ in range(50 * count))
    sound = (expr for expr in drawn if _is_well_conditioned(expr))
    return [*found, everything, *(next(sound) for _ in range(count))]


def _is_well_conditioned(expr, table=make_columns()):  # noqa: B008
    sizes = np.array([np.broadcast_to(abs(evaluate(n, table)), ROWS) for n in expr.iter_nodes()])
    return np.isfinite(sizes).all(axis=0).any() and not (sizes > 1e5).any()


def check(exprs, results):
    """Where a part of the formula is undefined, languages differ."""
    assert len(results) == len(exprs)
    table = make_columns()
    for expr, found in zip(exprs, results, strict=True):
        expected = np.broadcast_to(evaluate(expr, table), ROWS)
        parts = [np.broadcast_to(evaluate(node, table), ROWS) for node in expr.iter_nodes()]
        known, found = np.isfinite(expected) & ~np.isnan(parts).any(axis=0), np.asarray(found)
        assert found.shape == (ROWS,)
        np.testing.assert_allclose(found[known], expected[known], 1e-9, 1e-300, err_msg=repr(expr))


def build_program(name):
    if not shutil.which(name) and not os.environ.get("CI"):
        pytest.skip(f"{name} is not installed")
    return name


def write_functions(exprs, language):
    return "\n".join(to_code(expr, NAMES, language, f"f{n}") for n, expr in enumerate(exprs))


def run_program(command, directory):
    """The program reads one row after another, and prints each formula's value."""
    rows = "\n".join(
        " ".join(map(repr, row)) for row in pd.DataFrame(make_columns()).values.tolist()
    )
    done = subprocess.run(command, cwd=directory, input=rows, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return np.array(done.stdout.split(), float).reshape(ROWS, -1).T


def test_c_agrees_with_evaluation(tmp_path):
    exprs, row = make_formulas(40), ", ".join(f"x[{n}]" for n in range(len(NAMES)))
    calls = "".join(f'printf("%.17g\\n", f{n}({row}));\n' for n in range(len(exprs)))
    driver = f"""#include <stdio.h>
        int main(void) {{
            double x[{len(NAMES)}];
            for (int row = 0; row < {ROWS}; row++) {{
                for (int n = 0; n < {len(NAMES)}; n++) if (scanf("%lf", x + n) != 1) return 1;
                {calls}
            }}
        }}"""
    (tmp_path / "f.c").write_text(write_functions(exprs, "c") + driver, "utf-8")
    strict = [build_program("gcc"), "-Wall", "-Wextra", "-Werror", "f.c"]
    subprocess.run([*strict, "-std=c99", "-pedantic", "-fsyntax-only"], cwd=tmp_path, check=True)
    subprocess.run([*strict, "-lm"], cwd=tmp_path, check=True)
    check(exprs, run_program(["./a.out"], tmp_path))


def test_fortran_agrees_with_evaluation(tmp_path):
    exprs, row = make_formulas(40), ", &\n".join(f"x({n + 1})" for n in range(len(NAMES)))
    externals = "".join(f"double precision, external :: f{n}\n" for n in range(len(exprs)))
    calls = "".join(f"print '(es26.17e3)', f{n}({row})\n" for n in range(len(exprs)))
    driver = f"""program main
        {externals} double precision :: x({len(NAMES)})
        do n = 1, {ROWS}
            read *, x
            {calls}
        end do
        end program"""
    source = write_functions(exprs, "fortran")
    assert max(map(len, source.splitlines())) <= 132
    (tmp_path / "f.f90").write_text(source + driver, "utf-8")
    subprocess.run(
        [build_program("gfortran"), "-std=f2008", "-Werror", "f.f90"], cwd=tmp_path, check=True
    )
    check(exprs, run_program(["./a.out"], tmp_path))


@pytest.mark.skipif(not shutil.which("julia"), reason="run by .ci/check-exports")
def test_julia_agrees_with_evaluation(tmp_path):
    exprs = make_formulas(40)
    libm_erf = "erf(x) = ccall((:erf, Base.Math.libm), Float64, (Float64,), x)"
    driver = f"""
        for line in eachline(), g in [{", ".join(f"f{n}" for n in range(len(exprs)))}]
            println(try g(parse.(Float64, split(line))...) catch e; e::DomainError; NaN end)
        end"""
    source = write_functions(exprs, "julia").replace("using SpecialFunctions: erf", libm_erf)
    (tmp_path / "f.jl").write_text(source + driver, "utf-8")
    check(exprs, run_program(["julia", "--compile=min", "f.jl"], tmp_path))


def define_function(source, name="f"):
    exec(source, namespace := {})
    return namespace[name]


@pytest.mark.skipif("TORCH_PYTHON" not in os.environ, reason="run by .ci/check-exports")
def test_torch_agrees_with_evaluation(tmp_path):
    exprs = make_formulas(15)
    driver = f"""
import sys
for line in sys.stdin:
    for function in [{", ".join(f"f{n}" for n in range(len(exprs)))}]:
        print(float(function(*map(float, line.split()))))"""
    gradient = to_code(parse_formula("1e-50*x^3*sigmoid(y)"), ["x", "y"], "torch", "cubic")
    gradient += """
x = torch.tensor([2e20], dtype=torch.float64, requires_grad=True)
cubic(x, [0.0]).sum().backward()
assert abs(x.grad.item() / (1e-50 * 3 * 4e40 / 2) - 1) < 1e-12"""
    (tmp_path / "f.py").write_text(write_functions(exprs, "torch") + gradient + driver, "utf-8")
    check(exprs, run_program([os.environ["TORCH_PYTHON"], "-I", "f.py"], tmp_path))


def test_jax_agrees_with_evaluation():
    exprs, arguments = make_formulas(15), [column.tolist() for column in make_columns().values()]
    check(exprs, [define_function(to_code(expr, NAMES, "jax"))(*arguments) for expr in exprs])


def test_jax_code_can_be_compiled_and_differentiated():
    import jax

    f = define_function(to_code(parse_formula("1e-50*x^3*sigmoid(y)"), ["x", "y"], "jax"))
    assert jax.jit(jax.grad(f))(2e20, 0.0) == pytest.approx(1e-50 * 3 * 4e40 / 2, rel=1e-12)


@pytest.mark.parametrize(
    ("formula", "cell"),
    [
        ("-a^2", "=-POWER(A2,2)"),
        ("(-a)^2", "=POWER(-A2,2)"),
        ("a^b^c", "=POWER(A2,POWER(B2,C2))"),
        ("c/(a*-b) - 2.5e-7*log(a)", "=C2/(A2*(-B2))-2.5E-07*LN(A2)"),
        ("step(a - b)*min(c, 3)", "=IF((A2-B2)>=0,1,0)*MIN(C2,3)"),
    ],
)
def test_excel_reads_its_inputs_from_the_second_row(formula, cell):
    assert to_code(parse_formula(formula), ["a", "b", "c"], "excel") == cell


def test_excel_has_every_operator_and_no_text_of_a_name():
    for expr in make_formulas(5):
        assert set(to_code(expr, NAMES, "excel")) <= set(
            "ABCDEFGHIJKLMNOPQRSTUVWXYZ.0123456789=+-*/(),>"
        )


@pytest.mark.parametrize(
    ("formula", "language", "cause"),
    [
        ("cbrt(" * 40 + "x" + ")" * 40, "excel", "8,192 letters"),
        ("sin(" * 65 + "x" + ")" * 65, "excel", "64 nested"),
        ("x + exp(1000)", "fortran", "the number inf"),
        ("x", "fortan", "Did you mean 'fortran'"),
        ("x", None, "Unknown language None"),
    ],
)
def test_what_a_language_cannot_hold_is_refused(formula, language, cause):
    with pytest.raises(SrlangError, match=cause):
        to_code(parse_formula(formula), ["x"], language)


def test_names_stay_where_a_language_allows_them():
    names = ["T, K", "T_K", "θ", "t_k", "double"]
    c, fortran = (to_code(variable("θ"), names, each, "my law") for each in ("c", "fortran"))
    assert "my_law(double T_K_2, double T_K, double theta, double t_k, double double_)" in c
    assert "my_law(T_K_3, T_K, theta, t_k_2, double)" in fortran
    assert "// T_K_2 is the column 'T, K'" in c


@pytest.fixture(scope="module")
def table():
    x, unused, draw = np.linspace(0.5, 4, 30), np.cos(np.arange(30)), np.random.default_rng(1)
    y = 3.2 * np.exp(-0.7 * x) - 1.4 + draw.normal(0, 0.01, 30)
    return pd.DataFrame({"unused": unused, "T, K": x, "y": y})


def test_a_model_is_a_function_of_all_its_features(table):
    model = srlang.refit("a*exp(k*`T, K`) + c", table)
    law = define_function(model.to_code("jax", name="law"), "law")
    np.testing.assert_allclose(law(table.unused, table["T, K"]), model.predict(table), 1e-13)
    assert "B2" in model.to_code("Excel")
    views = srlang.refit("a*`T, K`", {"u": table, "v": table})
    for language in LANGUAGES:
        with pytest.raises(SrlangError, match=r"model.views\['u'\].to_code"):
            views.to_code(language)


def test_symbolic_latex_has_the_names_of_the_parameter_table(table):
    model = srlang.refit("a*exp(k*x) + c0", table.rename(columns={"T, K": "x"}))
    assert model.latex(symbolic=True) == r"a \, e^{k \, x} + c_{0}"
    assert list(model.parameter_table().index) == ["a", "k", "c0"]


def test_the_command_line_exports_a_saved_search(table, tmp_path, capsys):
    search = srlang.fit(table, evaluations=500, progress=False)
    search.save(path := str(tmp_path / "s.srlang"))

    def printed(*words, status=0):
        assert main(["export", path, *words]) == status
        return "".join(capsys.readouterr())

    assert printed("c", "--name", "law") == search.best.to_code("c", "law")
    simplest = search.models[0]
    assert printed("excel", f"--complexity={simplest.complexity}").strip() == simplest.to_code(
        "excel"
    )
    formula, *comments = printed("latex", "--symbolic").splitlines()
    assert formula == search.best.latex(symbolic=True)
    assert [line.split()[1] for line in comments[-len(search.best.params) :]] == [
        *search.best.params
    ]
    assert "Did you mean 'julia'" in printed("julai", status=2)
    assert "no views" in printed("c", "--view", "a", status=2)


EXCEL_FUNCTIONS = {
    **{
        name.upper(): getattr(math, name)
        for name in ["exp", "cosh", "sinh", "tanh", "atan", "sqrt", "sin"]
    },
    **{"LN": math.log, "POWER": math.pow, "MIN": min, "MAX": max, "SIGN": np.sign},
    **{ast.Add: add, ast.Sub: sub, ast.USub: neg},
    **{ast.Mult: mul, ast.Div: truediv},
}


def evaluate_cell(node, x):
    """Evaluate as a spreadsheet does, where overflow is an error. NaN stands for an error."""
    match node:
        case ast.Constant(value):
            return value
        case ast.Name("A2"):
            return x
        case ast.Call(ast.Name("IFERROR"), [attempt, fallback]):
            value = evaluate_cell(attempt, x)
            return evaluate_cell(fallback, x) if math.isnan(value) else value
        case ast.Call(ast.Name(key), operands):
            pass
        case ast.BinOp(left, op, right):
            key, operands = type(op), [left, right]
        case ast.UnaryOp(op, operand):
            key, operands = type(op), [operand]
    values = [evaluate_cell(operand, x) for operand in operands]
    try:
        result = float(EXCEL_FUNCTIONS[key](*values))
    except ArithmeticError, ValueError:
        return math.nan
    return result if all(map(math.isfinite, [*values, result])) else math.nan


@pytest.mark.parametrize(
    "formula",
    [
        "1/(1 + exp(-40*x))",
        "3/(2 + 5*exp(-40*x))^2",
        "x^3/(exp(40*x) - 1)",
        "1/cosh(40*x)^2",
        "2/(1 + 10^(20*x))",
        "(1 + exp(40*x))^-0.5",
        "5*exp(-2*exp(-40*x))",
        "tanh(sinh(40*x))",
        "atan(1 - exp(40*x))",
        "min(exp(40*x), 3)",
        "sigmoid(-40*x)",
        "1/(log(x) + exp(-40*x))",
        "1/(2 + sin(exp(40*x)))",
        "exp(40*x)/(1 + exp(40*x))",
        "exp(exp(x))",
    ],
)
def test_excel_overflows_only_where_predict_does(formula):
    expr, x = parse_formula(formula), np.array([-1e3, -30, -17.73, -10, -0.1, 0.1, 10, 30, 1e3])
    cell = ast.parse(to_code(expr, ["x"], "excel")[1:], mode="eval").body
    expected = np.nan_to_num(evaluate(expr, {"x": x}), nan=np.nan, posinf=np.nan, neginf=np.nan)
    actual = [evaluate_cell(cell, value) for value in x.tolist()]
    np.testing.assert_allclose(actual, expected, rtol=1e-12, atol=1e-150)
