"""The constraints of a system of differential equations: syntax, derived sets and verdicts."""

import json
import pickle
import random
from contextlib import suppress

import numpy as np
import pytest
from pygments.token import Keyword, Name

import srlang
from srlang import SrlangError
from srlang.language import derive_equation_constraints, load_constraints, load_system_constraints
from srlang.language.formulas import parse_formula
from srlang.language.lexer import ConstraintsLexer
from srlang.language.system_outline import load_without_data
from srlang.proving.systems.checking import check_system
from srlang.proving.systems.spectrum import decide_stability
from srlang.ui.cli import main
from tests.random_systems import SystemCase, SystemTally, judge_system, refute_claim

OSCILLATOR = {"x": "v", "v": "-x - 0.1*v"}
PREDATION = {"x": "0.55*x - 0.028*x*y", "y": "0.024*x*y - 0.8*y"}
EPIDEMIC = {"S": "-0.3*S*I", "I": "0.3*S*I - 0.1*I", "R": "0.1*I"}
FIRST_INTEGRAL = "conserved 0.024*x - 0.8*log(x) + 0.028*y - 0.55*log(y)"
EVERY_STATEMENT = """\
let total = x + y
define hill(s) = s/(1 + s)
form x' = a*x*g(total)
form y' = b*hill(x) - a*y
domain a in [0, 1], b in [0, 2], u in [0, 5]
shared a, b
monotone_dec(y) for x'
soft d(y', x) >= 0 weight 2
x' + y' <= u where x >= 1
forbid sin
uses x for y'
nonnegative x, y
conserved x + 2*y
nonincreasing a*x^2 + y^2 where y >= 0
stable equilibrium x = 0, y = 0, u = 0
units x: mol, y: mol, t: min
"""


@pytest.mark.parametrize(
    ("formulas", "claim", "status"),
    [
        (EPIDEMIC, "nonnegative S, I, R", "proved"),
        (EPIDEMIC, "nonnegative R\nnonnegative I", "proved"),
        (EPIDEMIC, "nonnegative R", "violated"),
        ({"x": "1 - y", "y": "-y"}, "nonnegative x, y", "violated"),
        ({"x": "1 - y", "y": "-y"}, "nonnegative x, y\ndomain y in [-1, 1]", "proved"),
        ({"x": "u - x"}, "nonnegative x", "violated"),
        ({"x": "step(t - 5) - x"}, "nonnegative x", "proved"),
        ({"x": "-x/(0.5 + x) - abs(x)*y", "y": "1"}, "nonnegative x", "proved"),
        ({"x": "-sqrt(x)"}, "nonnegative x", "proved"),
        ({"x": "1 - sqrt(2*x)", "y": "sqrt(2*x) - y^0.7"}, "nonnegative x, y", "proved"),
        ({"x": "sqrt(abs(x))"}, "nonnegative x", "proved"),
        ({"x": "-x/x"}, "nonnegative x", "violated"),
        # Each has x' = 0 on the face, and a solution that leaves through it.
        ({"x": "-sqrt(abs(x))"}, "nonnegative x", "unknown"),
        ({"x": "-sqrt(-x)"}, "nonnegative x", "unknown"),
        ({"x": "cbrt(x)"}, "nonnegative x", "unknown"),
        ({"x": "sign(x)"}, "nonnegative x", "unknown"),
        ({"x": "-sign(x)^2"}, "nonnegative x", "unknown"),
        ({"x": "cbrt(y)", "y": "cbrt(x)"}, "nonnegative x, y", "unknown"),
        ({"x": "-acos(1 - abs(x))"}, "nonnegative x", "unknown"),
        ({"x": "x/(y + step(-y))", "y": "1"}, "nonnegative x\ndomain y in [0, 1]", "unknown"),
        ({"x''": "-x"}, "nonnegative x", "violated"),
        ({"x''": "x"}, "nonnegative x, x_dot", "proved"),
        (EPIDEMIC, "conserved S + I + R", "proved"),
        (EPIDEMIC, "conserved S + I", "violated"),
        ({"x": "-0.1*3*x", "y": "0.3*x"}, "conserved x + y", "proved"),
        ({"x": "-0.300000001*x", "y": "0.3*x"}, "conserved x + y", "violated"),
        ({"x": "-1e20*x", "y": "1e20*x + 1e-20"}, "conserved x + y", "violated"),
        ({"x": "-1e-30*x", "y": "0"}, "conserved x + y", "violated"),
        ({"x": "-1/x", "y": "1/x"}, "conserved x + y", "violated"),
        (PREDATION, f"{FIRST_INTEGRAL} where x > 0, y > 0", "proved"),
        (PREDATION, FIRST_INTEGRAL, "violated"),
        ({"x": "-x"}, "conserved x*exp(t)", "proved"),
        ({"x": "1"}, "conserved sign(x)", "unknown"),
        ({"x": "-9.81*sin(x)"}, "conserved x_dot^2/2 - 9.81*cos(x)", "proved"),
        (OSCILLATOR, "nonincreasing x^2 + v^2", "proved"),
        (OSCILLATOR, "nonincreasing 2*x^2 + v^2", "violated"),
        ({"x": "v", "v": "-2.1/0.7*x - v"}, "nonincreasing 2.1*x^2 + 0.7*v^2", "proved"),
        ({"x": "v", "v": "-x + 1e-30*v"}, "nonincreasing x^2 + v^2", "violated"),
        (EPIDEMIC, "nonincreasing S", "violated"),
        (EPIDEMIC, "nonnegative S, I\nnonincreasing S", "proved"),
        (EPIDEMIC, "equilibrium I = 0", "proved"),
        (EPIDEMIC, "equilibrium S = 0", "violated"),
        ({"x": "y - 2*x", "y": "2*x - y"}, "equilibrium y = 2*x", "proved"),
        ({"x": "x/x - 1"}, "equilibrium x = 0", "violated"),
        (PREDATION, "equilibrium x = 0.8/0.024, y = 0.55/0.028", "proved"),
        (PREDATION, "equilibrium x = 33.333, y = 0.55/0.028", "violated"),
        (PREDATION, "stable equilibrium x = 0.8/0.024, y = 0.55/0.028", "unknown"),
        (PREDATION, "stable equilibrium x = y = 0", "violated"),
        (OSCILLATOR, "stable equilibrium x = 0, v = 0", "proved"),
        ({"x": "v", "v": "-x"}, "stable equilibrium x = 0, v = 0", "unknown"),
        ({"x": "-sin(x) - 0.1*x_dot"}, "stable equilibrium x = 0", "proved"),
        ({"x": "-sin(x) - 0.1*x_dot"}, "stable equilibrium x = pi", "violated"),
        ({"x": "-x^3"}, "stable equilibrium x = 0", "unknown"),
        ({"x": "(x - 0.1*3)^2"}, "stable equilibrium x = 0.3", "unknown"),
        ({"x": "-x + 2*abs(x)"}, "stable equilibrium x = 0", "unknown"),
        ({"x": "step(x) - 1 - x"}, "stable equilibrium x = 0", "unknown"),
        ({"x": "u - x"}, "stable equilibrium x = 1, u = 1", "proved"),
        ({"x": "-u*x"}, "stable equilibrium x = 0", "unknown"),
        ({"x": "-1e-6*x", "y": "1e3*x - 1e6*y"}, "stable equilibrium x = 0, y = 0", "proved"),
        (PREDATION, "monotone_dec(y) for x' where x >= 0", "proved"),
        (PREDATION, "convex(x) for y′", "proved"),
        (PREDATION, "x' = 0 where x = 0", "proved"),
        (PREDATION, "bounds d(y', x) in [0, inf]", "violated"),
        (PREDATION, "x' + y' <= x where x >= 0, y >= 0", "proved"),
        (OSCILLATOR, "d(x', x) + d(v', v) < 0", "proved"),
        (OSCILLATOR, "x' <= v'", "violated"),
        (OSCILLATOR, "forbid *", "violated"),
        ({"f": "-f"}, "f' <= 0 where f >= 0", "proved"),
        ({"x": "v", "v": "-v^2/x"}, "units x: m, v: m/s, t: s", "proved"),
        ({"x": "v", "v": "-x"}, "units x: m, v: m/s, t: s", "violated"),
        ({"x": "x_dot^2/x"}, "units x: m, t: s", "proved"),
    ],
)
def test_verdict(formulas, claim, status):
    verdict = srlang.check(formulas, claim)[-1]
    assert verdict.status == status
    assert (verdict.witness is not None) == (
        status == "violated" and not claim.startswith(("units", "forbid"))
    )


def test_verdicts_name_their_regions():
    claims = "nonnegative S, I\nconserved S + I + R\nnonincreasing I\ndomain R in [0, 9]"
    verdicts = check_system(EPIDEMIC, claims, {"S": (0.1, 0.3), "I": (-0.01, 2), "R": (0, 1)})
    assert all(verdicts)
    assert [verdict.region for verdict in verdicts] == [
        "for S in [0, inf], I in [0, inf]",
        "for S in [0, inf], I in [0, inf], R in [0, 9]",
        "for S in [0.1, 0.3], I in [0, 2]",
    ]


def test_a_claim_may_name_the_parameters_of_a_fitted_system():
    times = np.linspace(0, 4, 30)
    data = {"t": times, "x": 2 - np.exp(-0.5 * times) + 0.001 * np.sin(50 * times)}
    system = srlang.refit_ode({"x": "a - k*x"}, data, params={"a": 1, "k": 0.5})
    verdicts = srlang.check(system, "stable equilibrium x = a/k\nconstant c\nequilibrium x = c")
    assert [verdict.status for verdict in verdicts] == ["proved", "unknown"]


def test_no_false_verdict_on_random_systems():
    tally = SystemTally()
    for seed in range(150):
        judge_system(seed, tally)
    assert not tally.faults
    assert len({kind for kind, status in tally.counts if status == "proved"}) == 5


def test_the_integrator_finds_a_solution_that_is_not_unique():
    case = SystemCase("nonnegative", {"x": parse_formula("-sqrt(abs(x))")}, {"x": (0, 4)}, "")
    assert refute_claim(case, random.Random(0)) == "integrator"


def test_stability_agrees_with_a_constructed_spectrum():
    generator = np.random.default_rng(0)
    for size in [*range(1, 11)] * 2:
        spectrum = -np.exp(generator.normal(size=size))
        spectrum[0] *= generator.choice([-1, 0, 1])
        basis = generator.normal(size=(size, size))
        matrix = basis @ np.diag(spectrum) @ np.linalg.inv(basis)
        radius = 1e-11 * np.abs(matrix).max()
        expected = None if spectrum[0] == 0 else spectrum[0] < 0
        assert decide_stability(matrix - radius, matrix + radius)[0] == expected


def test_an_equation_gets_its_share_of_the_statements():
    system = load_system_constraints(EVERY_STATEMENT, ["x", "y"], ["u"], "t")
    assert system.parameters == ["a", "b"]
    assert derive_equation_constraints(system, "x").text.splitlines() == [
        "units x: mol, y: mol, f: (mol)/(min)",
        "let total = x + y",
        "define hill(s) = s/(1 + s)",
        "form a*x*g(total)",
        "domain a in [0, 1], u in [0, 5]",
        "shared a",
        "monotone_dec(y)",
        "forbid sin",
        "f >= 0 where x = 0, y in [0, inf]",
        "f = 0 where x = 0, y = 0, u = 0",
    ]
    for copy in system.text, pickle.loads(pickle.dumps(system)), load_without_data(system):
        assert load_system_constraints(copy, ["x", "y"], ["u"], "t") == system


def test_a_form_introduces_a_hidden_state():
    system = load_system_constraints("form gut' = -ka*gut\nform c' = ka*gut - ke*c", ["c"])
    assert (system.variables.states, system.hidden_states) == (("c", "gut"), ("gut",))


def test_a_search_of_one_equation_meets_the_face_condition():
    x = np.linspace(0.5, 3, 40)
    derived = derive_equation_constraints(load_system_constraints("nonnegative x", ["x"]), "x")
    search = srlang.fit(
        {"x": x, "rate": -x - 0.05}, constraints=derived, evaluations=300, workers=1
    )
    assert search.best.predict({"x": [0.0]})[0] >= 0


@pytest.mark.parametrize(
    ("text", "order", "message"),
    [
        ("monotone_inc(x)", 1, r"as in: monotone_inc\(x\) for x'"),
        ("monotone_inc(x) for x", 1, "an equation such as x'"),
        ("monotone_inc(x) for z'", 1, "'z' is not a state"),
        ("x' >= 0 for v'", 1, "one equation"),
        ("form k*x", 1, "as in: form x' ="),
        ("form x = v", 1, "form x' ="),
        ("form x' = v\nform x' = -v", 1, "already a form"),
        ("form x' = v'", 1, "cannot stand here"),
        ("form z' = v", 1, "'z' is not a state"),
        ("x'' >= 0", 1, "order=2"),
        ("form x'' = -x - x'", 2, "as x_dot"),
        ("nonnegative u", 1, "is an input"),
        ("nonnegative vv", 1, "Unknown variable 'vv'"),
        ("nonnegative x where v > 0", 1, "'domain' line"),
        ("nonnegative x\nx' < 0 where x = 0, v = 1", 1, "contradicts"),
        ("soft conserved x", 1, "cannot be soft"),
        ("conserved x + v = 1", 1, "quantity alone"),
        ("conserved x + u", 1, "'u' has no equation"),
        ("conserved 2", 1, "no state"),
        ("conserved x for x'", 1, "whole system"),
        ("conserve x + v", 1, "Did you mean 'conserved'"),
        ("equilibrium x > 0", 1, "Give each state its value"),
        ("equilibrium x = 0, x = 1", 1, "two values"),
        ("equilibrium x = 0, x_dot = 1", 2, "'x_dot' is 0"),
        ("stable equilibrium x = 0", 1, "Give 'v' a value"),
        ("stable x = 0", 1, "'equilibrium'"),
        ("units x: m", 1, "'units t: s'"),
        ("units x: m, t: s, x': kg", 1, "is in m/s"),
    ],
)
def test_errors_name_the_location_and_the_fix(text, order, message):
    with pytest.raises(SrlangError, match=f"(?s)line .*{message}"):
        load_system_constraints(text, ["x", "v"], ["u"], "t", order)


@pytest.mark.parametrize(
    "text", ["nonnegative x", "conserved x", "x' >= 0", "form x' = x", "convex(x) for x'"]
)
def test_an_ordinary_fit_refuses_a_statement_about_a_system(text):
    with pytest.raises(SrlangError, match="fit_ode"):
        srlang.fit({"x": [1, 2, 3, 4], "y": [2, 4, 6, 8]}, constraints=text)


@pytest.mark.parametrize("name", ["conserved", "stable", "equilibrium", "nonnegative", "`a b`"])
def test_a_target_may_have_the_name_of_a_keyword(name):
    text = f"{name} >= 0\n{name} - x <= 1\n{name} = 1 where x = 0"
    assert len(load_constraints(text, ["x"], name.strip("`")).verifiable) == 3


def test_highlighting():
    tokens = list(ConstraintsLexer().get_tokens("stable equilibrium x = 0\nconvex(x) for x'"))
    assert {(Keyword, "equilibrium"), (Keyword, "for"), (Name, "x'")} <= {*tokens}


def test_only_srlang_errors_escape_from_mutated_statements():
    generator, lines = random.Random(0), EVERY_STATEMENT.splitlines()
    words = [*EVERY_STATEMENT.split(), "'", "''", "f", "x_dot", "inf", "param", "?a", "`", "t"]
    for _ in range(300):
        tokens = generator.choice(lines).split()
        index = generator.randrange(len(tokens))
        tokens[index : index + generator.randint(0, 1)] = generator.choices(words, k=1)
        with suppress(SrlangError):
            srlang.check({"x": "-x*u", "y": "x - y"}, " ".join(tokens))


def test_the_command_checks_equations(tmp_path, capsys):
    (tmp_path / "data.csv").write_text("time,x,v\n0,1,2\n1,3,4\n2,2,3\n")
    arguments = ["check", "x' = v", "v' = -x", "--json", "--constraints"]
    assert main([*arguments, "conserved x^2 + v^2"]) == 0
    assert main([*arguments, "nonincreasing v"]) == 1
    capsys.readouterr()
    data = ["--data", str(tmp_path / "data.csv"), "--time", "time"]
    assert main([*arguments, "nonincreasing v", *data]) == 0
    assert json.loads(capsys.readouterr().out)[0]["region"] == "for x in [1, 3], v in [2, 4]"
    (path := tmp_path / "system.constraints").write_text(EVERY_STATEMENT)
    assert main(["check", str(path)]) == 0
