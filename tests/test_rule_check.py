import re
import subprocess
import sys

import numpy as np
import pytest

from srlang.language import LanguageError, list_shipped_rule_sets, load_rules
from srlang.proving.rules.rule_check import check_assumptions, check_rule, load_checked_rules

TRUE = """
?a*?b + ?a*?c <=> ?a*(?b + ?c)
(?a + ?b) - ?b => ?a
?a/?a => 1
?a + ?b => (?a^2 - ?b^2)/(?a - ?b) if ?a != ?b
(?a + 1)^5 <=> ?a^5 + 5*?a^4 + 10*?a^3 + 10*?a^2 + 5*?a + 1
sqrt(?a^2) => ?a if ?a >= 0
sqrt(?a)^2 => ?a
log(?a*?b) => log(?a) + log(?b) if ?a > 0 and ?b > 0
exp(?a + ?b) <=> exp(?a)*exp(?b)
exp(?a)/exp(?b) <=> exp(?a - ?b)
log(1 + exp(?a)) <=> ?a + log(1 + exp(-?a))
1*?a => atanh(tanh(?a))
1*?a => log(exp(?a))
cosh(?a)^2 - sinh(?a)^2 => 1
0*?a => sqrt(sin(?a)^2 + cos(?a)^2 - 1)
0*?a => acos(sin(?a)^2 + cos(?a)^2)
tanh(?a) <=> 1 - 2/(exp(2*?a) + 1)
asinh(?a) <=> log(?a + sqrt(?a^2 + 1))
tan(?a) <=> sin(?a)/cos(?a)
sin(?a + pi) <=> -sin(?a)
sin(pi*?n) => 0 if integer(?n)
sin(?a + ?b) <=> sin(?a)*cos(?b) + cos(?a)*sin(?b)
asin(sin(?a)) => ?a if -pi/2 <= ?a <= pi/2
abs(?a)^?n <=> ?a^?n if even(?n)
(?a^?m)^?n => ?a^(?m*?n) if integer(?m) and integer(?n)
cbrt(?a) => ?a^(1/3) if ?a >= 0
?a/3 <=> 0.3333333333333333*?a
0.1*?a + 0.2*?a <=> 0.3*?a
log(10*?a) <=> 2.302585092994046 + log(?a)
6.6e-34*?a/6.6e-34 => ?a
powabs(?a, ?b)*powabs(?a, ?c) => powabs(?a, ?b + ?c)
aq(?a, ?b) <=> ?a/sqrt(1 + ?b^2)
x + ?x => ?x + x
2 + 2 => 4
param*(param*?a) <=> param*?a
param*?a + param*?a => param*?a
param*(?a + param) <=> param*?a + param
?a/param <=> param*?a
exp(param) => param
exp(?a + param) => param*exp(?a)
param*?c => param if const(?c)
?a*?a => ?a^param
0*param => 0
sin(param*(param*?a)) => sin(param*?a)
cube(param*?a) <=> param*cube(?a)
powabs(param*?a, param) => param*powabs(?a, param)
powabs(powabs(?a, param), param) => powabs(?a, param)
param/(param*?a + param) <=> recip(param*?a + param)
(param*?a + param)/(param*?b + param) => (param*?a + param)/(?b + param)
param*sin(?a) + param*cos(?a) <=> param*sin(?a + param)
log(param*?a) => param + log(?a) if ?a > 0
param*log(param*?a + param) => param*logabs(?a + param) + param
(?a + param)/(?a + param) + param <=> param/(?a + param) + param
1e-12/param + 2*?a => 2*?a + 1e-12*recip(param)
param^?a - (1e22 + param) => param^?a + -(param + 1e22)
1^(param^?a) + ?a => ?a + 1^(param^?a)
cos((?a/2)^cube(param)) => cos((0.5*?a)^cube(param))
(?a + param)*(?a + param) => ?a^2 + param*?a + param
""".strip().splitlines()

# Each false rule, and what its refusal says.
FALSE = {
    "powabs(?a, ?b)*powabs(?a, ?c) => powabs(?a, ?b + ?a)": "?c = ",
    "sqrt(?a^2) => ?a": "at ?a = -1, the left side is 1 but the right side is -1. "
    "It holds if you add 'if ?a >= 0'.",
    "log(?a*?b) => log(?a) + log(?b)": "right side is undefined. It holds if you add 'if ?a >",
    "log(?a^2) => 2*log(?a) if ?a != 0": "add 'and ?a >",
    "?a + ?b => (?a^2 - ?b^2)/(?a - ?b)": "add 'if ?a - ?b != 0'",
    "?a*?b => ?a/recip(?b)": "add 'if ?b != 0'",
    "?a*?b*?c => exp(log(?a) + log(?b) + log(?c))": "?a > 0 and ?b > 0 and ?c > 0",
    "(?a^?b)^?c => ?a^(?b*?c)": "add 'if ?a >= 0'",
    "asin(sin(?a)) => ?a": "add 'if -pi/2 <= ?a <= pi/2'",
    "(-?a)^?n => ?a^?n if integer(?n)": "add 'and even(?n)'",
    "log(?a) + log(?b) <=> log(?a*?b)": "false from right to left",
    "sin(?a) => tan(?a)*cos(?a)": "pi/2",
    "0*?a => 0/(3*?a - 7)": "?a = 2.333",
    "0*?a => 0/(?a^2 - 2)": "1.414",
    "1*?a => recip(recip(?a))": "at ?a = 0",
    "powabs(?a, ?b) => exp(?b*logabs(?a))": "?a = 0",
    "0^?a => 0": "at ?a = 0",
    "cbrt(?a) => ?a^(1/3)": "undefined",
    "?a/3 => 0.333333333*?a": "0.333333333",
    "?a + 1e-20 => ?a": "1e-20",
    "1e-300*?a => 0": "1e-300",
    "abs(?a - 1000) => 1000 - ?a": "is false",
    "abs(?a) => -?a if 1000 < ?a < 1001": "?a = 1000.",
    "tanh(?a) => 1 if ?a > 10": "is false",
    "sand + clay => 1": "write 'assume'",
    "x - ?x => 0": "is false",
    "2 + 2 => 5": "the left side is 4 but the right side is 5",
    "param*?a - param*?a => 0": "each is its own",
    "param*?a + param*?b => param*(?a + ?b)": "no choice of param",
    "param*exp(?a) => exp(?a + param)": "param = -",
    "exp(param) <=> param": "from right to left",
    "param*?a => atan(param)*?a": "no choice of param",
    "param*?a => param": "no choice of param",
    "param + ?c => param*?c if const(?c)": "?c = 0",
    "param*?a => param/recip(?a)": "add 'if ?a != 0'",
    "log(param*?a) => param + log(?a)": "add 'if ?a >",
    "?a^2 + param*?a + param => (?a + param)*(?a + param)": "no choice of param",
}


@pytest.mark.parametrize("rule", TRUE)
def test_true_rules_load(rule):
    assert len(load_checked_rules(f"rule true: {rule}").rules) == 1


@pytest.mark.parametrize(("rule", "words"), FALSE.items())
def test_false_rules_are_refused_with_their_line(rule, words):
    with pytest.raises(LanguageError, match=re.escape(words)) as caught:
        load_checked_rules(f"# a comment\nrule wrong: {rule}")
    assert caught.value.location.line == 2
    if mend := re.search(r"add '(.*?)'", caught.value.cause):
        assert load_checked_rules(f"rule mended: {rule} {mend[1]}").rules[0].guards


def test_every_shipped_rule_is_true():
    rules = load_rules(list_shipped_rule_sets()).rules
    assert rules
    for rule in rules:
        check_rule(rule)


def test_a_cached_refusal_names_the_present_line():
    for line in (1, 3):
        with pytest.raises(LanguageError, match=f"line {line},"):
            load_checked_rules("\n" * (line - 1) + "rule wrong: abs(?a) => ?a")


def test_assumptions_are_held_against_the_data_only():
    rules = load_checked_rules("\nassume parts: sand + clay => 1\nassume plus: abs(?a) => ?a")
    sand = np.linspace(0, 1, 50)
    data = {"sand": sand, "clay": (1 - sand).astype(np.float32)}
    assert check_assumptions(rules, data) == []
    data["clay"][6] = 0.5
    (message,) = check_assumptions(rules, data)
    assert "line 2" in message and "'parts' at index 6" in message
    data["T, K"] = 0.5 - sand
    assert "index 25: for ?a = `T, K`" in check_assumptions(rules, data)[1]


def test_guards_and_params_in_assumptions():
    x = np.linspace(-2, 2, 41)
    rules = load_rules("assume a: y => x if x > 0\nassume b: z => param*x\nassume c: y => param*x")
    messages = check_assumptions(rules, {"x": x, "y": abs(x), "z": np.round(x / 3, 8)})
    assert [message.split("'")[1] for message in messages] == ["c"]


def test_checking_needs_no_heavy_library():
    script = (
        "import sys; from srlang.proving.rules.rule_check import load_checked_rules as load;"
        "load('rule r: param*(param*?a) => param*?a');"
        "assert not {'numba', 'scipy', 'sympy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ("exp(?a) => ?a if 5 < log(?a) < 5.01", "is false"),
        ("param*?a^2 => param*?a if 5 < log(?a) < 5.01", "is false"),
        ("?a*?b => ?a if 5 < log(?a + ?b) < 5.00001", "is false"),
        ("abs(?a) => 2 if ?a > 1 and ?a < 0", "cannot be tested.*'assume'"),
    ],
)
def test_a_narrow_guard_lets_no_rule_load_untested(rule, cause):
    with pytest.raises(LanguageError, match=cause):
        load_checked_rules(f"rule narrow: {rule}")


def test_a_true_rule_with_a_narrow_guard_loads():
    assert len(load_checked_rules("rule narrow: abs(?a) => ?a if 5 < log(?a) < 5.01").rules) == 1


@pytest.mark.parametrize(
    ("true", "false"),
    [
        ("min(?a, ?b) + max(?a, ?b) => ?a + ?b", "min(?a, ?b) => ?a"),
        ("step(?a) + step(-?a) => 1 if ?a != 0", "step(?a) + step(-?a) => 1"),
        ("sign(?a)*abs(?a) => ?a", "sign(?a)^2 => 1"),
        ("sigmoid(?a) + sigmoid(-?a) => 1", "sigmoid(?a) => erf(?a)"),
        ("(1 - erf(?a))/(1 + erf(-?a)) => 1", "erf(2*?a) => 2*erf(?a)"),
    ],
)
def test_rules_with_kinks_jumps_and_plateaus(true, false):
    load_checked_rules(f"rule r: {true}")
    with pytest.raises(LanguageError, match="is false"):
        load_checked_rules(f"rule r: {false}")
