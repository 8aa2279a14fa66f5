"""Formulas as an author would print them, and the simple numbers in them."""

import math

import numpy as np
import pytest
import sympy
from textbook_models import fit_model, format_model, make_model, make_problem

import srlang
from srlang.expr.expression import Op
from srlang.expr.printing import to_text
from srlang.expr.sign_normalization import normalize_signs
from srlang.language import parse_formula
from srlang.models.model import Model
from srlang.models.textbook import simplify_constants, to_textbook_form
from srlang.problem.options import Options
from srlang.problem.problem import Problem

SPEEDS = {"v": (1, 2), "c": (3, 10)}
YEARS = {"t": (1990, 2020)}


def canonicalise_formula(formula, ranges=None, **options):
    return to_textbook_form(make_model(formula, make_problem(formula, ranges=ranges, **options)))


def snap_numbers(formula, law=None, **settings):
    return simplify_constants(
        fit_model(make_model(formula, make_problem(law or formula, **settings)))
    )


@pytest.mark.parametrize(
    ("found", "printed", "ranges"),
    [
        ("0.39894*powabs(exp(-0.5), square(x))", "0.39894*exp(-x**2/2)", {"x": (-3, 3)}),
        (
            "powabs(exp(-0.04), L)*(0.1516*powabs(L, -1.232))",
            "0.1516*L**-1.232*exp(-0.04*L)",
            {},
        ),
        ("m*powabs(square(v/c) + -1, -0.49999999999999994)", "m/sqrt(1 - v**2/c**2)", SPEEDS),
        ("c*m/(v*sqrt(c^2/v^2 - 1))", "m/sqrt(1 - v**2/c**2)", SPEEDS),
        ("q2/12.566370614359172/eps/(square(r)/q1)", "q1*q2/(4*pi*eps*r**2)", {}),
        ("u + sin(v - 7.853981633974483)/u", "u - cos(v)/u", {}),
        ("q*(1*sin(t)*powabs(v*B, 1) + E)", "q*(E + B*v*sin(t))", {}),
        ("sqrt(G*(m2 + m1 - 1.6e-16))", "sqrt(G*(m1 + m2))", {}),
        ("k*((0 - n)*T)*log(a/b)", "k*n*T*log(b/a)", {}),
        ("sin(1.83*(x + 1.35e-17))", "sin(1.83*x)", {"x": (0, 100)}),
        ("120*powabs(exp(-5), powabs(exp(-0.3), t))", "120*exp(-5*exp(-0.3*t))", {}),
        ("6.283185307179586*powabs(L/g, 0.5)", "2*pi*sqrt(L/g)", {}),
        ("powabs(h*g, 0.5)*1.4142135623730951", "sqrt(2*g*h)", {}),
        ("0.5*m*(v*v + u*u)", "m*(u**2 + v**2)/2", {}),
        ("2.7 - 2.7*exp(-0.23809523809523808*t)", "2.7*(1 - exp(-t/4.2))", {}),
        ("3 - 2.1/(0.7 + x)", "3*x/(0.7 + x)", {}),
        ("1/(1/a + 1/b)", "a*b/(a + b)", {}),
        ("exp(-x)/(1 - exp(-x))", "1/(exp(x) - 1)", {}),
        ("u*1.1 - 0.4*u*v", "u*(1.1 - 0.4*v)", {}),
        ("x10*0.3 + x2*1.7 - x1", "1.7*x2 - x1 + 0.3*x10", {}),
        ("powabs(x, 0.3333333333333333)*0.0625", "x**(1/3)/16", {}),
        ("1 - exp(-0.12323385634378774*t^1.8)", "1 - exp(-(t/3.2)**1.8)", {}),
        ("474.7861205827336/(4.747861205827336 + x^1.7)", "100/(1 + (x/2.5)**1.7)", {}),
        ("x/(0.018*square(x + 3.3333333333333335))", "5*x/(1 + 0.3*x)**2", {}),
        ("(u + v)/(u*v/c/c + 1)", "(u + v)/(1 + u*v/c**2)", SPEEDS),
        ("1.2*sin(0.017202423838958484*t)", "1.2*sin(2*pi*t/365.25)", {"t": (0, 700)}),
        ("powabs(10, 2*x)", "10**(2*x)", {}),
        ("sin(x)*y*1.3/cos(x)", "1.3*y*tan(x)", {}),
        ("1.3*log(a) - 1.3*log(b)", "1.3*log(a/b)", {}),
    ],
)
def test_exact_data_give_the_law_as_it_is_printed(found, printed, ranges):
    model = snap_numbers(found, ranges=ranges)
    assert model.formula == printed
    assert srlang.refit(printed, to_columns(model)).size == model.size


def to_columns(model):
    data = model.problem.data
    return {**dict(zip(data.features, data.X.T, strict=True)), data.target: data.y}


@pytest.mark.parametrize(
    ("found", "printed", "ranges"),
    [
        ("-0.0104792/(-0.000109158 - powabs(c, -2.8))", "96*c**2.8/(9161 + c**2.8)", {}),
        ("x/(0.41231 + x*0.31234)", "3.202*x/(1.32 + x)", {}),
        ("3.1234/(0.21345 + 7.12345*0.45123^t)", "14.63/(1 + exp(-0.7958*(t - 4.408)))", {}),
        ("2.1234 + 2.1234*tanh(1.3123*x - 3.4123)", "4.247/(1 + exp(-2.625*(x - 2.6)))", {}),
        ("exp(x*(2.2123 - 0.41231*x))*1.1234", "21.84*exp(-(x - 2.683)**2/2.425)", {}),
        ("2.5623/(x*x - 6.3981*x + 11.668)", "1.787/(1 + 0.6973*(x - 3.199)**2)", {}),
        ("exp(3.1234 - 812.34/T)", "22.72*exp(-812.3/T)", {"T": (270, 400)}),
        ("-0.63*cos(8.1 - x*0.2618)", "0.63*sin(0.2618*x + 2.896)", {}),
        ("x*(x*(x*1.2 + 2.3) - 3.4) + 4.5", "1.2*x**3 + 2.3*x**2 - 3.4*x + 4.5", {}),
        ("1.2634e-53*t^40.2 + t", "(t/20.7)**40.2 + t", {"t": (1, 20)}),
        ("(2.5 - x)/0.4", "6.25 - 2.5*x", {}),
        ("1.1234*log(2.2345*x) + 4.1234", "1.123*log(x) + 5.027", {}),
        ("1.3*(x + sqrt(x))", "1.3*(x + sqrt(x))", {}),
        ("powabs(x - 3.1, 1.7)", "abs(x - 3.1)**1.7", {}),
        ("powabs(x - 6.1, 1.7)", "(6.1 - x)**1.7", {}),
        ("powabs(x*x - 5.5*x + 8.5, 1.7)", "((x - 2.75)**2 + 0.9375)**1.7", {}),
        (
            "0.017*t^2 - 66.16*t + 64690.7",
            "0.017*(t - 2000)**2 + 1.84*(t - 2000) + 370.7",
            YEARS,
        ),
        ("1.1234e-17*1.02^t", "1.782*exp(0.0198*(t - 2000))", YEARS),
        (
            "2.1*sin(t*7.27e-5 + 1.234)",
            "2.1*sin(7.27e-05*(t - 1.7001e+09) + 1.966)",
            {"t": (1.7e9, 1.7003e9)},
        ),
        ("1.83*t + 0.4", "1.83*t + 0.4", YEARS),
    ],
)
def test_rates_centres_and_widths_stand_as_parameters(found, printed, ranges):
    model = canonicalise_formula(found, ranges)
    assert format_model(model) == printed
    assert np.isfinite([*model.standard_errors.values()]).all()


def test_bars_stay_where_the_domain_reaches_beyond_the_data():
    assert format_model(canonicalise_formula("powabs(x, 1.7)")) == "x**1.7"
    assert (
        format_model(canonicalise_formula("powabs(x, 1.7)", constraints="domain x in [-5, 5]"))
        == "abs(x)**1.7"
    )


@pytest.mark.parametrize(
    ("options", "printed"),
    [
        ({}, "1.7*x**2*exp(-0.7956*y)"),
        ({"operators": "* square powabs"}, "1.7*square(x)*powabs(0.4513, y)"),
        ({"operators": "* ^ exp square powabs"}, "1.7*x**2*exp(-0.7956*y)"),
    ],
)
def test_only_the_given_operators_are_used(options, printed):
    model = canonicalise_formula("square(x)*powabs(0.4513, y)*1.7", **options)
    assert format_model(model) == printed


@pytest.mark.parametrize("options", [{"max_size": 7}, {"complexity": "nodes"}])
def test_a_form_that_would_be_too_large_gives_way(options):
    model = canonicalise_formula("-0.0104792/(-0.000109158 - c^-2.8)", **options)
    assert format_model(model) == "0.01048/(0.0001092 + c**-2.8)" and model.size == 7


@pytest.mark.parametrize(
    ("rule", "found", "printed"),
    [
        ("sin(2*?a) => 2*sin(?a)*cos(?a)", "1.3*sin(2*x)", "1.3*2*sin(x)*cos(x)"),
        ("tan(?a) => sin(?a)/cos(?a)", "y + sin(x)/cos(x)", "y + sin(x)/cos(x)"),
        ("square(?a) => ?a*?a", "1.3*x^2 + 0.7", "1.3*x*x + 0.7"),
        ("sqrt(?a) => ?a^0.5", "2*pi*sqrt(x)", "2*pi*x**0.5"),
        ("?a*(?b + ?c) => ?a*?b + ?a*?c", "x*(y + z)", "x*y + x*z"),
        (
            "?a/(1 + exp(-?b)) => ?a*sigmoid(?b)",
            "1.3/(1 + exp(-x))",
            "1.3*sigmoid(x)",
        ),
    ],
)
def test_a_users_rule_chooses_the_printed_form(rule, found, printed):
    assert snap_numbers(found).formula != printed
    assert snap_numbers(found, rules=["default", f"rule mine: {rule}"]).formula == printed


def test_a_search_prints_what_the_users_rule_asks_for():
    x = np.linspace(0.1, 1.4, 40)
    table, rule = {"x": x, "y": np.sqrt(x)}, "rule mine: sqrt(?a) => ?a^0.5"
    quiet = {"evaluations": 2000, "progress": False, "workers": 1}
    assert srlang.fit(table, **quiet).best.formula == "sqrt(x)"
    assert srlang.fit(table, rules=["default", rule], **quiet).best.formula == "x**0.5"


@pytest.mark.parametrize(
    ("found", "law", "form"),
    [
        ("1.5*x^1.9 + 0.1", "1.7*x^2", "p1*x**2"),
        ("1.1*x^0.6/y^0.9", "sqrt(x)/y", "sqrt(x)/y"),
        ("6.3*x^1.4", "6.46*x^1.5", "p1*x**1.5"),
        ("6.3*x^1.6", "6.283*x^1.7", "p1*x**p2"),
        ("2.9*x", "3*x", "p1*x"),
        ("2.6 - 2.8*exp(-0.6*x)", "2.7*(1 - exp(-0.7*x))", "p1*(1 - exp(p2*x))"),
        ("0.7*sin(2.1*x + 1.5)", "0.7*cos(2.1*x)", "p1*cos(p2*x)"),
        ("1e7*x^1.3e-7 - 1e7", "1.3*log(x)", "p1*log(x)"),
    ],
)
def test_noisy_data_snap_only_what_shortens_the_description(found, law, form):
    forms = [str(snap_numbers(found, law, noise=0.02, seed=seed).form) for seed in range(5)]
    assert forms.count(form) >= 4, forms


def test_an_empirical_number_is_not_taken_for_two_pi():
    x = np.linspace(1, 2, 12)
    y = 6.46 * x + 0.6 * np.resize([1, -1, -1, 1], 12)
    model = srlang.refit("a*x", {"x": x, "y": y})
    assert abs(model.params["a"] - math.tau) < 2 * model.standard_errors["a"]
    assert model.snapped().params == model.params


def test_cancelling_giants_become_the_law_that_they_imitate():
    ranges = {"L": (1e7, 1e9)}
    found, law = "(L + 7.416e16)/(log(L) - 2.476e8) + 2.995e8", "-15350 - 1.21*log(L) - L/2.476e8"
    model = snap_numbers(found, law, noise=0.01, ranges=ranges)
    assert sorted(np.abs(model.values[0])) == pytest.approx([1 / 2.476e8, 1.21, 15350], rel=0.01)
    growth = snap_numbers("3e-114*t^35 + 266", "110*exp(0.017*(t - 2000)) + 260", ranges=YEARS)
    assert growth.formula == "110*exp(0.017*(t - 2000)) + 260"


def test_a_table_saved_with_seven_digits_still_shows_its_constants():
    model = snap_numbers("0.0796*q/r^2.01", "q/(4*pi*r^2)", noise=1e-7)
    assert model.formula == "q/(4*pi*r**2)"


@pytest.mark.parametrize(
    ("found", "law"),
    [
        ("powabs(exp(-0.5), square(x/s))/s*0.3989422804014327", "exp(-(x/s)**2/2)/(sqrt(2*pi)*s)"),
        ("a/(3 - a*0.3)*3 + 1", "1 + a/(1 - a/10)"),
        ("h*w^3/c^2/62.01255336059963 + h", "h*w**3/(2*pi**3*c**2) + h"),
        ("0.1875*x + y/3", "3*x/16 + y/3"),
    ],
)
def test_exact_formulas_pass_the_rule_of_srbench(found, law):
    expr = sympy.sympify(snap_numbers(found).formula)
    expr = expr.xreplace({n: sympy.Rational(str(round(n, 3))) for n in expr.atoms(sympy.Float)})
    assert sympy.simplify(expr - sympy.sympify(law)).is_constant()


def test_a_proof_is_worth_more_than_a_simple_number():
    bound = "bounds d(f, x) in [0, 0.99999]"
    problem = make_problem("0.9999*x", noise=0.01, constraints=bound)
    model = simplify_constants(make_model("0.9999*x", problem))
    assert model.feasible and model.params
    assert snap_numbers("0.9999*x", noise=0.01).formula == "x"


def test_views_keep_their_own_numbers_and_share_the_simple_ones():
    random = np.random.default_rng(0)
    x, run = random.uniform(1, 5, 90), np.arange(90) % 3
    y = x**2 / (np.array([1.5, 2.5, 4])[run] + x**2) * (run + 1.3) + 1e-3 * random.normal(size=90)
    problem = Problem.build({"x": x, "run": run, "y": y}, "y", Options(view="run"))
    model = simplify_constants(fit_model(make_model("-0.7/(-0.4 - x^-1.9)", problem)))
    assert model.formula == "p1*x**2/(p2 + x**2)"
    assert model.values == pytest.approx(np.array([[1.3, 1.5], [2.3, 2.5], [3.3, 4]]), rel=0.01)


@pytest.mark.parametrize(
    ("loss", "found", "form"),
    [
        ("poisson", "2.1 - x*0.41", "p1*exp(p2*x)"),
        ("bernoulli", "x*1.9 - 5.1", "1/(1 + exp(p1*(x - p2)))"),
    ],
)
def test_a_link_is_spelled_with_the_rest(loss, found, form):
    random, clean = np.random.default_rng(0), make_problem(found, rows=2000).data
    y = random.poisson(np.exp(clean.y)) if loss == "poisson" else random.logistic(clean.y) > 0
    problem = Problem.build({"x": clean.X[:, 0], "y": y}, "y", Options(loss=loss))
    core = make_model(found, problem)
    before = fit_model(Model(problem, problem.loss.apply_link(core.form), core.values))
    model = simplify_constants(before)
    assert str(model.form) == form and model.loss == pytest.approx(before.loss, rel=1e-3)


def test_a_long_table_decides_with_the_precision_of_all_its_rows():
    for exponent, form in (2, "p1*x**2"), (2.002, "p1*x**p2"):
        assert (
            str(snap_numbers("1.5*x^1.9", f"1.7*x^{exponent}", rows=60_000, noise=0.02).form)
            == form
        )


def test_parameters_that_the_user_named_keep_their_names():
    x = np.linspace(1, 5, 30)
    model = srlang.refit("x*top/(x + half) + 0*x", {"x": x, "y": 3.3 * x / (0.7 + x)})
    new = simplify_constants(Model(model.problem, model.form, model.values))
    assert str(new.form) == "top*x/(half + x)" and new.form.get_names(Op.SHARED) == ["top", "half"]


def test_two_minus_signs_cancel_across_a_fraction_bar():
    assert to_text(normalize_signs(parse_formula("-3*c/(-2 - c)"))) == "3*c/(2 + c)"
    assert to_text(normalize_signs(parse_formula("-1*c*(2 + c)"))) == "-c*(2 + c)"
