"""Expanded polynomials and rational functions are printed in their shortest form."""

import numpy as np
import pytest
import sympy
from textbook_models import fit_model, format_model, make_model, make_problem

import srlang
from srlang.expr.expression import Expr, Op
from srlang.expr.printing import count_written_nodes
from srlang.language import parse_formula
from srlang.models.model import Model
from srlang.models.textbook import simplify_constants, to_textbook_form


def fit_expansion(law, **settings):
    """Return the model of `law` as SymPy expands it, with all coefficients fitted."""
    symbols = {name: sympy.Symbol(name) for name in parse_formula(law).get_names()}
    exact = sympy.sympify(law, symbols, rational=True)
    is_root = law.startswith("sqrt")
    polynomials = sympy.fraction(sympy.together(exact**2 if is_root else exact))
    texts = [
        " + ".join(
            "*".join(
                [
                    repr(float(c)),
                    *(n for n, k in zip(symbols, powers, strict=True) for _ in range(k)),
                ]
            )
            for powers, c in sympy.Poly(polynomial, *symbols.values()).terms()
        )
        for polynomial in polynomials
    ]
    text = f"{'sqrt' * is_root}(({texts[0]})/({texts[1]}))"
    return fit_model(to_textbook_form(make_model(text, make_problem(law, rows=60, **settings))))


@pytest.mark.parametrize(
    "law",
    [
        "(x - 2.5)**5",
        "sqrt((a - b)**2 + (c - d)**2)",
        "1.6*x/((6 - x)*(0.2 + x))",
        "x*(25/(5 + x) + 2/(1 + 3*x))",
        "a*b/(3*a + b + 1)**2",
        "x*(1 - x)*(x - 0.3)",
        "8.314*T/(V - 0.43) - 0.364/V**2",
        "(x - 2.5)**3 + 1.7",
        "(a - 1.2)**2 + (b - 3.4)**2",
        "(1 + 2.3*a)*(1 + 0.7*b)",
        "3.1*(a - b)*(a + b)**2",
        "(a + b + 1)*(c + 2.2)",
        "(x**2 + 1.5*x + 3)**2",
        "65*S/(S**2 + 50*S + 200)",
        "4.9*t**2 + 3*t + 2",
        "((a - b)/(a + b))**2",
        "sqrt(0.016*z**2 + 0.25)",
    ],
)
def test_exact_expansions_are_printed_as_the_law(law):
    assert simplify_constants(fit_expansion(law)).formula == law


def test_random_products_are_no_longer_than_their_factors():
    random = np.random.default_rng(0)
    for _ in range(6):
        shifts = random.uniform(0.2, 4, 2).round(1)
        names, powers = random.choice(["x", "y"], 2), random.integers(2, 4, 2)
        law = "1.7*" + "*".join(map("({} + {})**{}".format, names, shifts, powers))
        model = simplify_constants(fit_expansion(law))
        assert model.size <= count_written_nodes(parse_formula(law)), (law, model)


def test_noisy_data_can_support_a_factored_form():
    model = simplify_constants(fit_expansion("(x - 2.5)**3 + 1.7", noise=1e-3))
    assert format_model(model, 2) == "(x - 2.5)**3 + 1.7"


def test_each_view_keeps_its_own_root():
    x, run = np.tile(np.linspace(1, 5, 20), 2), np.repeat([0, 1], 20)
    table = {"x": x, "run": run, "y": (x - np.where(run, 1.7, 2.5)) ** 3}
    problem = srlang.Search(table, "y", view="run").problem
    form = make_model("x^3 + 7*x^2 + 7*x + 7", problem).form
    values = np.array([np.poly([root] * 3)[1:] for root in (2.5, 1.7)])
    model = to_textbook_form(Model(problem, form, values))
    assert model.formula == "(x - p1)**3"
    assert model.values.ravel() == pytest.approx([2.5, 1.7])


@pytest.mark.parametrize(
    ("found", "printed"),
    [
        ("b/(1.3 + a - 0.712/b)", "b/(a - 0.712/b + 1.3)"),
        ("0.000193*x*x^(-0.105*z)", "0.000193*x**(1 - 0.105*z)"),
        ("a^z/b^z", "(a/b)**z"),
        ("4.58123e-11*(x^2 - 2310.123*x)^2", "4.581e-11*x**2*(x - 2310)**2"),
        ("(b*square(a))^0.4*0.02", "0.02*(a**2*b)**0.4"),
    ],
)
def test_noisy_models_are_not_lengthened(found, printed):
    model = make_model(found, make_problem(found, noise=0.1))
    assert format_model(to_textbook_form(model)) == printed


@pytest.mark.parametrize("coefficient", [0.68, 4])
def test_a_declared_constant_absorbs_its_coefficient(coefficient):
    constraints = "units p: Pa, V: m^3, n: mol, out: K\nconstant R: J/(mol*K)"
    data = make_problem("p*V/(8.314*n)").data
    table = dict(zip(data.features, data.X.T, strict=True)) | {"out": data.y}
    problem = srlang.Search(table, "out", constraints=constraints).problem
    form = parse_formula("p*V/(R*n)").map_leaves(
        lambda leaf: Expr(Op.SHARED, name="R") if leaf.name == "R" else leaf
    )
    is_fixed = isinstance(coefficient, int)
    form *= coefficient if is_fixed else Expr(Op.SHARED, name="p1")
    values = [8.314 * coefficient, coefficient][: 1 if is_fixed else 2]
    model = simplify_constants(Model(problem, form, np.array([values])))
    assert model.params == pytest.approx({"R": 8.314})


@pytest.mark.parametrize("operators", [None, "+ * / square"])
def test_square_is_printed_only_on_request(operators):
    random = np.random.default_rng(0)
    x = random.uniform(1, 5, 40)
    table = {"x": x, "y": 2 * x**2 + random.normal(size=40)}
    options = {"operators": operators} if operators else {}
    search = srlang.fit(table, evaluations=600, workers=1, progress=False, **options)
    texts = [*search.history.formula, *(model.formula for model in search.candidates)]
    assert any("square(" in text for text in texts) == bool(operators)
    assert not any("recip(" in text for text in texts)
    assert ("square(" in srlang.refit("a*square(x)", table, **options).formula) == bool(operators)
