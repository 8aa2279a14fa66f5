import math
import pickle
import random
import string

import numpy as np
import pytest
from random_formulas import EDGE_CASE_NAMES, generate_formula

from srlang import SrlangError
from srlang.expr.expression import Expr, Op, call, hole, number, variable
from srlang.expr.operators import BY_NAME, evaluate
from srlang.expr.printing import format_number, quote_name, to_text
from srlang.language import (
    LanguageError,
    load_constraints,
    load_rules,
    parse_formula,
    parse_pattern,
)

x = variable("x")
NAMESPACE = {name: operator.value for name, operator in BY_NAME.items()}


@pytest.mark.parametrize(
    "text",
    [
        "-2**2",
        "-x**2",
        "2**-x",
        "2**x**2",
        "x-1-2",
        "x/2/3",
        "-x*3",
        "x*-3",
        "--x",
        "+x",
        "1.e1+.5",
    ],
)
def test_precedence_is_pythons(text):
    for spelling in (text, text.replace("**", "^")):
        assert evaluate(parse_formula(spelling), {"x": 1.5}) == eval(text, {"x": 1.5})


@pytest.mark.parametrize(
    ("text", "size"), [("-2.5", 1), ("(-1.2)", 1), ("-(2.5)", 2), ("-2^2", 4), ("-2*x", 3)]
)
def test_a_negative_number_is_one_node(text, size):
    assert parse_formula(text).size == size


@pytest.mark.parametrize(
    ("pasted", "plain"),
    [
        ("Abs(x)**1.0e-3 + ln(inv(x))", "abs(x)^0.001 + log(recip(x))"),
        ("((-1.2) + (pow(X1, 2) * arcsin((0.5 * X2))))", "-1.2 + X1^2*asin(0.5*X2)"),
        ("\ufeff−2\u00a0×\u202fθ·x² ÷ 1e−3 + x⁻¹", "-2*θ*x^2/0.001 + x^-1"),
        ("x\r\n + 1 # so far\n + π", "x + 1 + pi"),
        ("log10(x)", "log(x)/log(10)"),
    ],
)
def test_pasted_formulas(pasted, plain):
    assert parse_formula(pasted) == parse_formula(plain)


def test_names():
    assert parse_formula("pi") == number(math.pi)
    assert parse_formula("pi", ["pi"]) == variable("pi")
    assert parse_formula("param*`param`", ["param"]) == Expr(Op.PARAM) * variable("param")
    assert parse_formula("`a``b`") == variable("a`b")
    assert parse_formula("exp(exp)") == call(Op.EXP, variable("exp"))
    assert parse_formula("\u03bc", ["\u00b5"]) == variable("\u00b5")
    assert parse_pattern("?a/(param + x)", ["x"]) == hole("a") / (Expr(Op.PARAM) + x)
    with pytest.raises(LanguageError, match="Did you mean 'flow'"):
        parse_pattern("?a*flwo", ["flow"])


@pytest.mark.parametrize(
    ("text", "column", "words"),
    [
        ("", 1, "empty"),
        ("x +", 4, "Expected a number, a name or '('"),
        ("2*(x + 1", 9, "'(' at column 3 is not closed"),
        ("x + 1)", 6, "no open bracket"),
        ("2x", 2, "Write * to multiply"),
        ("sin x", 5, "sin(x)"),
        ("1 + sine(x)", 5, "Did you mean 'sin'?"),
        ("powabs(x)", 1, "takes 2 arguments, not 1"),
        ("x(1 + x)", 1, "x*(...)"),
        ("2,5*x", 2, "with a point"),
        ("`T, K + 1", 1, "backtick is not closed"),
        ("y = x", 3, "only the right side"),
        ("a→b", 2, "'→'"),
        ("x\0", 2, "U+0000"),
        ("x + ?a", 5, "belongs in a rule"),
        ("1e999", 1, "beyond float64"),
        ("x*1e-999", 3, "beyond float64"),
    ],
)
def test_errors_point_at_their_cause(text, column, words):
    with pytest.raises(LanguageError) as caught:
        parse_formula(text)
    assert (caught.value.location.column, words in caught.value.cause) == (column, True)


def test_an_error_shows_a_caret_and_pickles():
    with pytest.raises(LanguageError) as caught:
        parse_formula("x + 1\n\t+ 温度 * " + "x + " * 100 + "$ + x" * 100)
    header, line, caret = str(pickle.loads(pickle.dumps(caught.value))).splitlines()
    assert header.startswith("<formula>, line 2, column 409:")
    assert line[caret.index("^")] == "$" and len(line) < 160


def test_limits():
    for deep in ["-" * 1999 + "x", "sin(" * 1999 + "x" + ")" * 1999, "^".join("x" * 1000)]:
        assert parse_formula(to_text(expr := parse_formula(deep))) == expr
    for huge in ["+".join("x" * 1001), "(" * 10**5, "x+" * 10**5, " " * 2**21]:
        with pytest.raises(SrlangError, match="limit"):
            parse_formula(huge)


def test_text_parses_back_to_the_same_tree():
    rng = random.Random(0)
    for _ in range(1500):
        expr = generate_formula(rng, rng.randint(1, 15), EDGE_CASE_NAMES)
        back = parse_formula(to_text(expr), EDGE_CASE_NAMES)
        assert back == expr and to_text(back) == to_text(expr)


def test_text_is_python():
    rng = random.Random(1)
    point = {"a": np.float64(0.7), "θ": np.float64(-1.3)}
    for _ in range(500):
        # Python's own floats raise where NumPy's give inf, so every operation gets a NumPy one.
        expr = generate_formula(rng, 12, list(point), numbers=[])
        expr = expr * -2.5 - call(Op.POW, -1.5, variable("a") / variable("a"))
        with np.errstate(all="ignore"):
            value = eval(to_text(expr), NAMESPACE | point)
        assert value == pytest.approx(evaluate(expr, point), rel=1e-9, nan_ok=True)


@pytest.mark.parametrize(
    "text",
    [
        *("5*x", "x + 1", "2.5*a/b", "a - (b - c)", "a*(b*c)", "(x**3)**3", "x**(3**3)", "-(2)"),
        *(
            "(-2)**x",
            "x**-2",
            "-0.0",
            "1e-12*x",
            "a + -2*b",
            "-(a*b)",
            "powabs(a, b)",
            "param*?a",
        ),
    ],
)
def test_style(text):
    assert to_text(parse_pattern(text)) == text


def test_pi_is_spelled_only_where_no_column_can_take_it():
    expr = x * math.pi
    assert to_text(expr) == to_text(expr, columns=["x", "pi"]) == "x*3.141592653589793"
    assert to_text(expr, columns=["x"]) == "x*pi"
    assert to_text(expr * variable("pi"), columns=()) == "x*pi*`pi`"


def test_display_rounds_and_tidies():
    assert to_text(parse_formula("a + -2.00004*b - -1.23456e-12/c"), 4) == "a - 2*b + 1.235e-12/c"
    shown = [format_number(value, 3) for value in (5e-324, 12345.6, 1.7e9, 1.7976931348623157e308)]
    assert shown == ["5e-324", "12300", "1.7e+09", "1.7976931348623157e+308"]
    rng = random.Random(2)
    for _ in range(300):
        expr = generate_formula(rng, 12, ["x"])
        values = [
            evaluate(e, {"x": np.float64(0.7)}) for e in (expr, parse_formula(to_text(expr, 17)))
        ]
        assert values[0] == pytest.approx(values[1], nan_ok=True)


def test_every_name_can_be_quoted():
    names = [chr(code) + "a" for code in range(0x2400)] + [
        "a" + chr(code) for code in range(0x2400)
    ]
    for start in range(0, len(names), 900):
        some = names[start : start + 900]
        text = "+".join(map(quote_name, some))
        assert [node.name for node in parse_formula(text).iter_nodes() if not node.args] == some


SEEDS = [
    "rule a: log(?a*?b) <=> log(?a) + log(?b) if ?a > 0 and even(?b)\ninclude 'algebra'",
    "domain x in [1, 2*pi]\nsoft strict convex(`T, K`) on [0, inf) where x in [0, 1] weight 2",
    "bounds d(f, x, x) in [-inf, 1e3]\npositive f\nnegative y where x in [0, 0]",
    "-2.5*powabs(x, param)^-θ² + (1e-3)",
]
SCRAPS = [*string.punctuation, *"\0\n\r\t İſ∞−·²⁻“”\ufeff\ud800٣e0", *" ".join(SEEDS).split()]


def mutate_text(rng):
    text = rng.choice(SEEDS)
    for _ in range(rng.randint(1, 3)):
        index = rng.randrange(len(text) + 1)
        text = (
            text[:index] + rng.choice(["", rng.choice(SCRAPS)]) + text[index + rng.randint(0, 4) :]
        )
    return text


def test_mangled_text_raises_only_our_errors():
    rng, accepted = random.Random(3), 0
    for _ in range(1000):
        text = mutate_text(rng)
        for read in (parse_formula, load_rules, load_constraints):
            try:
                read(text)
                accepted += 1
            except SrlangError as error:
                assert str(error).encode()
    assert 20 < accepted < 1000
