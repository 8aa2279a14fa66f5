"""Units, forms, definitions and bans, in check, refit and searches."""

import ast
import subprocess
import sys
from functools import cache

import numpy as np
import pandas as pd
import pint
import pytest
from scipy.optimize import least_squares

import srlang
from srlang.expr.printing import to_text
from srlang.language import parse_formula
from srlang.problem.compiled_template import check_formulas, compute_complexities
from srlang.search.parts import assemble_formulas, legalise_drafts, split_parents

METHODS = ["symregg", "nsga2", "nsga3", "exhaustive", "gp"]
FUNCTIONS = ["sqrt", "exp", "log", "sin", "cos", "tan", "tanh", "square", "abs"]
HILL = "define hill(x, k, n) = x^n/(k^n + x^n)"
UNITS = {"m": "kg", "v": "m/s", "u": "m/s", "t": "s", "a": "1"}
UNITS_LINE = "units y: J, " + ", ".join(f"{name}: {unit}" for name, unit in UNITS.items())


def make_table(law, names, rows=60, noise=0.0):
    random = np.random.default_rng(3)
    X = pd.DataFrame(random.uniform(1, 3, (rows, len(names))), columns=list(names))
    return X.assign(y=X.eval(law) + noise * random.normal(size=rows))


def run_search(data, constraints, evaluations=1500, method="symregg", **options):
    defaults = {"workers": 1, "progress": False, "population": 100, "max_size": 24}
    if method == "exhaustive":
        defaults |= {"max_size": 9, "operators": "+ * / square exp", "fit_starts": 1}
    options = defaults | options
    return srlang.Search(data, "y", constraints=constraints, method=method, **options).run(
        evaluations
    )


def list_all_formulas(search):
    """The text of every formula that was evaluated, and of every model reported."""
    return [*search.history["formula"], *(model.formula for model in search.models)]


@cache
def get_registry():
    return pint.UnitRegistry()


def compute_pint_dimension(formula, units):
    """By Pint's own arithmetic, which raises where units do not fit."""
    quantity = get_registry().Quantity
    names = {name: quantity(np.float64(1.3), unit) for name, unit in units.items()}
    names |= {name: getattr(np, name) for name in FUNCTIONS}
    names |= {f"p{n}": np.float64(0.7) for n in range(20)}  # where a fit failed
    with np.errstate(all="ignore"):
        value = eval(formula, {"pi": np.pi, "nan": np.nan, "inf": np.inf}, names)
    return (value * quantity(1.0)).dimensionality


def find_calls(node, name):
    return [n for n in ast.walk(node) if isinstance(n, ast.Call) and n.func.id == name]


@pytest.mark.parametrize(
    ("formula", "constraints", "status"),
    [
        ("m*v^2/2", UNITS_LINE, "proved"),
        ("m*u*sqrt(v^2 + u^2)*sin(a)*(v/u)^a", UNITS_LINE, "proved"),
        ("m*v", UNITS_LINE, "violated"),
        ("m*v^2 + 1", UNITS_LINE, "violated"),
        ("m*v^2*exp(t)", UNITS_LINE, "violated"),
        ("m*v^a", UNITS_LINE, "violated"),
        ("x + z", "units f: km, x: m\nunits z: inch", "proved"),
        ("G*a*b/r^2", "units F: N, a: kg, b: kg, r: m\nconstant G: N*m^2/kg^2", "proved"),
        ("6.7e-11*a*b/r^2", "units F: N, a: kg, b: kg, r: m\nconstant G: N*m^2/kg^2", "proved"),
        ("6.7e-11*a*b/r^2", "units F: N, a: kg, b: kg, r: m", "violated"),
        ("m*c^2", "units E: J, m: kg\nconstant c = 299792458: m/s", "proved"),
        ("p*w", "units f: [money], p: [money]/kg, w: g", "proved"),
        ("r*V", "units f: kg, r: kg m-3, V: cm³", "proved"),
        ("T*c", "uses T, c", "proved"),
        ("2*T", "uses T, c", "violated"),
        ("x^(y^2)", "forbid ?a^(?b^?c)", "violated"),
        ("(x^y)^2", "forbid ?a^(?b^?c)", "proved"),
        ("exp(1 + 2*sin(x))", "forbid sin within sin, exp", "violated"),
        ("sin(exp(x)) + sin(x)", "forbid sin within sin, exp", "proved"),
        ("y*x + 1", "forbid x*y", "violated"),
        ("x - x", "forbid ?a - ?a", "violated"),
        ("x - y", "forbid ?a - ?a", "proved"),
        ("hill(x, 2, 3)", f"{HILL}\nmonotone_inc(x) on [0, 5]", "proved"),
        (
            "s",
            "let s = a + b\ndomain a in [1, 2]\ndomain b in [0, c]\nconstant c = 2\npositive f",
            "proved",
        ),
    ],
)
def test_verdicts(formula, constraints, status):
    assert [verdict.status for verdict in srlang.check(formula, constraints)] == [status]


@pytest.mark.parametrize("method", METHODS)
def test_every_formula_has_the_targets_units(method):
    data = make_table("m*(v**2 + u*v*sin(a))", UNITS, noise=0.3)
    units = UNITS
    if method == "exhaustive":
        data, units = data[["m", "v", "y"]], {"m": "kg", "v": "m/s"}
    line = "units y: J, " + ", ".join(f"{name}: {unit}" for name, unit in units.items())
    search = run_search(data, line, 400, method)
    assert {
        compute_pint_dimension(text, units) == get_registry().J.dimensionality
        for text in list_all_formulas(search)
    } == {True}
    assert all(model.feasible for model in search.models)


def test_a_fitted_constant_keeps_its_name_and_the_groups_are_shown():
    data = make_table("6.67e-11*m1*m2/r**2", ["m1", "m2", "r"])
    search = run_search(data, "units y: N, m1: kg, m2: kg, r: m\nconstant G: N*m^2/kg^2", 300)
    assert search.best.params == {"G": pytest.approx(6.67e-11)}
    assert any("group m1/m2" in note or "group m2/m1" in note for note in search.notes)


def test_a_known_constant_is_shown_by_its_name_but_the_formula_stands_alone():
    known = "constant c = 299792458"
    model = srlang.refit("k*a*c^2", make_table("a*9e16", "a"), "y", constraints=known)
    assert model.latex(symbolic=True) == r"k \, a \, c^{2}"
    assert "c^{2}" in model._repr_html_() and "299792458" not in model._repr_html_()
    assert "299792458" in model.formula and "299792458" in model.latex()
    assert "1 declaration" in model.problem.constraints._repr_html_()


def test_typeset_formulas_leave_out_the_units_in_a_header():
    data = make_table("2*a**1.5 + b + c", "abc").set_axis(
        ["c (mol/L)", "T (K)", "T (s)", "r [1/s]"], axis=1
    )
    model = srlang.refit("k*`c (mol/L)`^n + `T (K)` + `T (s)`", data)
    assert model.latex(symbolic=True).startswith(r"k \, c^{n} + \mathrm{T\ {(}K{)}}")
    assert r"r = 2 \, c^{1.5}" in model._repr_html_()
    assert r"\left(\mathrm{c\ {(}mol{/}L{)}}\right)^{1.5}" in model.latex()
    assert "mol" in srlang.refit("c*`c (mol/L)`", data, params="c").latex(symbolic=True)


def test_a_files_units_are_offered_and_not_applied(tmp_path):
    path = tmp_path / "fall.csv"
    make_table("2*t", ["t"]).set_axis(["t (s)", "y (m)"], axis=1).to_csv(path, index=False)
    search = srlang.Search(path, workers=1, progress=False).run(100)
    (note,) = (note for note in search.notes if "units " in note)
    line = note[note.rindex("units ") :]
    assert search.best.verdicts == []
    assert [v.status for v in srlang.check(search.best, line)] == ["violated"]


@pytest.mark.parametrize("method", METHODS)
def test_every_model_has_the_form(method):
    data = make_table("-3*exp(-2/T)*c/(1 + c) + 0.1*T*c", ["T", "c"])
    search = run_search(data, "form a*g(T)*h(c)\ndomain a in [0.5, 2]", 400, method)
    corners = pd.DataFrame({"T": [1.2, 2.5, 1.2, 2.5], "c": [1.1, 2.8, 2.8, 1.1]})
    for model in search.models:
        p, q, r, s = model.predict(corners)
        assert p * q == pytest.approx(r * s)
        assert 0.5 <= model.params["a"] <= 2


def test_a_function_called_twice_is_one_function():
    search = run_search(
        make_table("a*sin(1.3*b) + b*sin(1.3*a) + a", "ab"), "form g(a, b) + g(b, a)"
    )
    for model in search.models:
        assert np.ptp(model.predict(pd.DataFrame({"a": [1.1, 2.6], "b": [2.6, 1.1]}))) < 1e-9


def test_a_form_with_units_finds_the_law():
    data = make_table("m*v**2*exp(-u/v)", ["m", "v", "u"])
    best = run_search(data, "form m*g(v, u)\nunits y: J, m: kg, v: m/s, u: m/s").best
    assert best.loss < 1e-20
    assert best.feasible


def test_an_exhaustive_search_tries_each_choice_of_parts_once():
    options = {"operators": "exp", "max_size": 5, "max_params": 0}
    search = run_search(make_table("a*b", "ab"), "form g(a)*h(b)", 100, "exhaustive", **options)
    expected = ["a*b", "exp(a)*b", "a*exp(b)", "exp(a)*exp(b)", "exp(exp(a))*b", "a*exp(exp(b))"]
    assert sorted(search.history["formula"]) == sorted(expected)
    assert search.stop_reason == "exhausted"


@pytest.mark.parametrize("method", METHODS)
def test_uses_and_forbid_hold_for_every_formula(method):
    constraints = "uses a, b\nforbid exp within exp, sin\nforbid ?x/?y"
    search = run_search(make_table("exp(sin(a))/a", "ab", noise=0.01), constraints, 400, method)
    for text in list_all_formulas(search):
        tree = ast.parse(text)
        assert {"a", "b"} <= {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
        assert not any(isinstance(node, ast.Div) for node in ast.walk(tree))
        assert not any(
            find_calls(n.args[0], "exp") for n in find_calls(tree, "exp") + find_calls(tree, "sin")
        )


@pytest.mark.parametrize("home", ["constraints", "rules"])
def test_a_defined_function_is_an_operator(home):
    data = make_table("2*c**2.5/(1.7**2.5 + c**2.5) + T", ["T", "c"])
    sources = {"constraints": None, "rules": "default"} | {
        home: ["default", HILL][home != "rules" :]
    }
    best = run_search(data, evaluations=4000, operators="+ * hill", **sources).best
    assert best.loss < 1e-20
    assert "hill" not in best.formula


@pytest.mark.parametrize("home", ["rules", "constraints"])
def test_a_defined_operator_survives_saving_and_revising_with_no_other_lines(home, tmp_path):
    sources = {"constraints": None, "rules": None, home: "define sat(x) = x/(1 + x)"}
    search = run_search(
        make_table("a/(1 + a)", "a"), evaluations=50, operators="+ * sat", **sources
    )
    search.save(tmp_path / "sat.srlang")
    loaded = srlang.load(tmp_path / "sat.srlang")
    assert loaded.problem.space.functions == search.problem.space.functions
    loaded.revise(**{home: "define sat(x) = x/(2 + x)"})
    (function,) = loaded.problem.space.functions
    assert function != search.problem.space.functions[0]


def test_rules_can_call_a_defined_function():
    rules = "define sat(x) = x/(1 + x)\nrule rest: 1 - sat(?x) => 1/(1 + ?x)"
    assert str(srlang.simplify("1 - sat(t)", rules=rules)) == "1/(1 + t)"


def test_lets_calls_and_costs_count_as_stated():
    data, stated = (
        make_table("sin(a + b + c)", "abc"),
        "let s = a + b + c\ndefine sat(x, k) = x/(k + x)",
    )

    def complexity(formula, more=""):
        return srlang.refit(
            formula, data, "y", constraints=[stated, more], complexity="nodes"
        ).complexity

    assert (complexity("sin(s)"), complexity("sin(s)", "cost sin 5")) == (2, 6)
    assert (complexity("sat(s, k)"), complexity("sat(s, k)", "cost sat 3, s 2")) == (3, 6)
    best = run_search(data, stated, 300, complexity="nodes").best
    assert (best.formula, best.complexity, best.size) == ("sin(a + b + c)", 2, 6)


def make_runs():
    parts = [
        make_table(f"{1 + i}*exp(-1.3*t) + {i}", ["t"], 30 + i, 0.02).assign(run=i)
        for i in range(3)
    ]
    return pd.concat(parts)


def test_a_global_fit_agrees_with_scipy():
    data = make_runs()
    model = srlang.refit(
        "a*exp(-k*t) + b", data, "y", view="run", constraints="shared k", loss="mse"
    )
    run = data.run.to_numpy()
    found = least_squares(
        lambda p: p[run] * np.exp(-p[6] * data.t) + p[3 + run] - data.y, np.ones(7), ftol=1e-14
    )
    variance = 2 * found.cost / (len(data) - 7)
    errors = np.sqrt(np.diag(np.linalg.inv(found.jac.T @ found.jac)) * variance)
    assert len(set(model.params["k"].values())) == 1
    assert model.params["k"][0] == pytest.approx(found.x[6], rel=1e-4)
    assert [*model.standard_errors["k"].values()] == pytest.approx([errors[6]] * 3, rel=1e-3)
    assert [*model.standard_errors["a"].values()] == pytest.approx(errors[:3], rel=1e-3)


def test_a_search_shares_a_parameter_in_every_formula():
    search = run_search(
        make_runs(), "form g(t)*exp(-k*t) + b\nshared k", 150, view="run", max_size=12
    )
    assert all(len(set(model.params["k"].values())) == 1 for model in search.models)


def test_refit_keeps_to_a_parameters_domain():
    model = srlang.refit(
        "a*x + b", make_table("2*x - 1", "x"), "y", constraints="domain b in [0, inf]"
    )
    assert model.params["b"] == 0


def test_revising_rules_formulas_out_and_lets_them_in_again():
    search = run_search(make_table("3*exp(-a)*b", "ab"), None)
    best, count = search.best.formula, search.evaluations
    search.revise(constraints="forbid exp")
    assert not any(
        "exp" in text for text in [*(m.formula for m in search.models), *search.top(20)["formula"]]
    )
    search.revise(constraints="form k*g(a, b)")
    assert all("k" in model.params for model in search.models)
    search.revise(constraints=None)
    assert (search.best.formula, search.evaluations) == (best, count)


def test_revising_away_a_form_under_a_link():
    data = make_table("a", "ab").assign(y=np.arange(60) % 5)
    search = run_search(data, "form k*g(a)", 200, loss="poisson")
    assert np.isfinite(search.revise(constraints=None).run(200).best.loss)


def test_start_formulas_must_obey():
    data = make_table("2*exp(-a)*b", "ab")
    assert run_search(data, "form k*g(a)*b", 5, start="5*exp(-a)*b").best.params[
        "k"
    ] == pytest.approx(2)
    with pytest.raises(srlang.SrlangError, match="does not obey 'form"):
        run_search(data, "form k*g(a)*b", start="a + b")


def test_admissible():
    data = make_table("m", UNITS)
    space = srlang.Search(data, "y", constraints=[UNITS_LINE, "uses u", "forbid cos"]).problem.space
    texts = ["m*u^2", "m*v^2", "m*u", "m*u^2*cos(a)", "m*u^2*atan(a)"]
    assert [space.is_admissible(parse_formula(text)) for text in texts] == [True, *[False] * 4]
    for group in space.template.find_groups(0).groups:
        assert not compute_pint_dimension(to_text(group), UNITS)


DOUBLINGS = "\n".join(f"define g{n + 1}(x) = g{n}(x) + g{n}(x)" for n in range(40))


@pytest.mark.parametrize(
    ("constraints", "line", "message"),
    [
        ("uses a\nunits a: metr", 2, "Unknown unit 'metr'. Did you mean 'metre'"),
        ("units a: m^9^9^9", 1, "cannot be read as units"),
        ("units a: m\nunits a: s", 2, "other units already"),
        ("units y: N, a: kg, b: m", 1, r"time .* 'constant k: kg\*m/s\^2'"),
        ("units y: m, a: m, b: s\nlet c = a + b", 2, "units do not fit"),
        ("units y: m, a: m, b: s\nform a*exp(-k*b)", 2, "constant a: kg/s"),
        ("let a = 2*b", 1, "hide the column 'a'"),
        ("let c = a + bb", 1, "Unknown column 'bb'"),
        ("define g(x) = 1 + g(x)", 1, "defined by itself"),
        ("define g(x) = h(x)\ndefine h(x) = g(x)", 1, "defined further down"),
        ("define g0(x) = x + x\n" + DOUBLINGS, 10, "more nodes than the limit"),
        ("form g(a)" + " + k*b" * 8, 1, "max_size is 24"),
        ("form g(a)\nform h(b)", 2, "already a form on line 1"),
        ("form g(h(a))", 1, "inside another"),
        ("form k*g(a)\nuses b", 2, "cannot use"),
        ("form k*g(a)\ndomain kk in [0, 1]", 2, "Unknown variable 'kk'"),
        ("shared k", 1, "no parameter"),
        ("uses a\nforbid ?x", 2, "leaves no formula"),
        ("uses a\nforbid a", 2, "leaves no formula"),
        ("form exp(g(a))\nforbid exp", 2, "leaves no formula"),
        ("form k*g(aa)", 1, "No argument of 'g' has a column in it. Did you mean 'a'"),
        ("forbid sine", 1, "Did you mean 'sin'"),
        ("forbid bb", 1, "Did you mean 'b'"),
        ("cost sin -1", 1, "from 0 upward"),
        ("f <= a\nf >= 100", 2, "contradicts 'f <= a' on line 1: .* at a = "),
        ("cost sine 2", 1, "Did you mean 'sin'"),
    ],
)
def test_bad_input_is_refused_at_its_line(constraints, line, message):
    with pytest.raises(srlang.SrlangError, match=f"(?s)line {line}, .*{message}"):
        srlang.Search(make_table("a", "ab"), "y", constraints=constraints, max_size=24)


def test_one_call_compiles_all_that_any_statement_needs():
    kernels = (
        split_parents,
        legalise_drafts,
        assemble_formulas,
        check_formulas,
        compute_complexities,
    )
    data = make_table("m*v**2", UNITS)
    run_search(data, [UNITS_LINE, HILL, "let w = u + v", "uses m", "forbid cos"], 100).revise(
        constraints="form g(m)"
    )
    assert [len(kernel.signatures) for kernel in kernels] == [1] * len(kernels)


def test_pint_is_imported_only_for_units():
    code = "import srlang, sys; srlang.check('x', 'uses x'); sys.exit('pint' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
