import math
import pickle
import re
from pathlib import Path

import pytest
from pygments.token import Error, Keyword, Name

from srlang import SrlangError
from srlang.expr.expression import hole, number
from srlang.language import (
    LanguageError,
    check_consistency,
    list_shipped_rule_sets,
    load_constraints,
    load_rules,
    statements,
)
from srlang.language.lexer import ConstraintsLexer, RulesLexer
from srlang.language.resources import RULES_DIRECTORY
from srlang.language.statements import Guard, Shape

INF = math.inf
RULE = "rule one: ?a*1 => ?a"


def catch_error(load, *arguments):
    with pytest.raises(LanguageError) as caught:
        load(*arguments)
    return caught.value


def test_a_rule_and_its_guards():
    first, second = load_rules(
        "RULE log-of.2: log(?a*?b) <=> log(?a) + log(?b)  # why not\n"
        "    If 0 < ?a ≤ 2 AND Even(?b)\n"
        "assume parts: sand + clay => 1"
    ).rules
    a, test = hole("a"), statements.GuardTest
    assert (first.name, first.reversible, first.assumed) == ("log-of.2", True, False)
    assert first.guards == (
        Guard(test.GREATER, a, number(0)),
        Guard(test.AT_LEAST, number(2), a),
        Guard(test.EVEN, hole("b")),
    )
    assert (second.assumed, second.shipped, second.location.line) == (True, False, 3)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("rule r: ?a + 1 => ?b", "'?b' is unbound"),
        ("rule r: ?a + 1 => ?a if ?b > 0", "'?b' is unbound"),
        ("rule r: ?a*0 <=> 0", "cannot run backwards"),
        ("rule r: ?a => ?a*1", "match everything"),
        ("rule r: ?a*1 <=> ?a", "match everything"),
        ("rule r: ?a*1 -> ?a", "Write => for ->"),
        ("rule r: ?a*1 = ?a", "'=>' or '<=>'"),
        ("rule r: ?a*1 =>\nrule s: x => x", "the line ends here"),
        ("rule r: ?a*1 => ?a if ?a == 1", "equality"),
        ("rule r: ?a*1 => ?a if integr(?a)", "Did you mean 'integer'?"),
        ("rule r: ?a*1 => ?a if param > 0", "cannot speak of 'param'"),
        ("rule r: ?a*1 => ?a when ?a > 0", "Did you mean 'if'?"),
        ("rule ?a*1 => ?a", "the rule's name"),
        ("rule r: snad*1 => x", "Did you mean 'sand'?"),
        ("positive f", "This is a constraint"),
        ('include "algebar"', "Did you mean 'algebra'?"),
        ('include "absent.rules"', "Cannot read"),
    ],
)
def test_bad_rules_are_refused_with_their_line(text, words):
    error = catch_error(load_rules, f"{RULE}\r\n\r\n{text}", ["x", "sand"])
    assert error.location.line == 3 and words in error.cause


def test_shipped_sets_count_once_and_stay_includes():
    default = load_rules("default")
    assert len(default.rules) > 50 and all(rule.shipped for rule in default.rules)
    assert (
        load_rules([*list_shipped_rule_sets(), "include “algebra”"]).rules.count(default.rules[0])
        == 1
    )
    assert default.text == 'include "default"\n'
    assert load_rules("default", ["pi"]) == default
    assert load_rules(None).rules == load_rules("").rules == ()
    with pytest.raises(SrlangError, match="Did you mean 'default'"):
        load_rules("defualt")


def test_text_stands_without_the_files(tmp_path):
    (tmp_path / "sub").mkdir()
    files = {
        "main.rules": f'include "sub/a.rules" # mine\n{RULE}\ninclude "sub/b.rules"',
        "sub/a.rules": 'include "b.rules"\ninclude "powers"\nrule a: x*1 => x # no line end',
        "sub/b.rules": "\n\nassume b: flow => 1",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    loaded = pickle.loads(pickle.dumps(load_rules(str(tmp_path / "main.rules"))))
    for name in files:
        (tmp_path / name).unlink()
    assert [rule.name for rule in loaded.rules if not rule.shipped] == ["b", "a", "one"]
    assert load_rules(loaded.text) == load_rules(loaded, ["x", "flow"]) == loaded
    location = catch_error(load_rules, loaded, ["x"]).location
    assert (Path(location.file).name, location.line) == ("b.rules", 3)


def test_cycles_and_limits(tmp_path):
    for index in range(30):
        (tmp_path / f"{index}.rules").write_text(f'include "{index + 1}.rules"')
    assert "limit of 20" in catch_error(load_rules, tmp_path / "0.rules").cause
    (tmp_path / "2.rules").write_text('\ninclude "1.rules"')
    error = catch_error(load_rules, tmp_path / "0.rules")
    assert "1.rules -> 2.rules -> 1.rules" in error.cause and error.location.line == 2
    (tmp_path / "big.rules").write_text("#" * 2**21)
    for source in [tmp_path / "big.rules", ["#" * 2**20] * 5, "rule r: x => x\n" * 5001]:
        with pytest.raises(SrlangError, match="limit"):
            load_rules(source)
    assert catch_error(load_constraints, "positive f\n" * 1001).location.line == 1001
    for source in [tmp_path, "absent.rules", 3, [[RULE]], "rules.txt", load_constraints(None)]:
        with pytest.raises(SrlangError):
            load_rules(source)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_files_as_people_save_them(tmp_path, encoding, newline):
    pasted = "Domain θ ∈ [−∞,\u00a02 × π]\n\nPOSITIVE f  # é\n\tMonotone_Inc(θ) ON [0, Inf)"
    path = tmp_path / "a.constraints"
    path.write_text(pasted, encoding=encoding, newline=newline)
    loaded = load_constraints(path, ["θ"])
    assert loaded.domain == {"θ": (-INF, 2 * math.pi)}
    assert [(c.location.line, c.region) for c in loaded.constraints] == [
        (3, {}),
        (4, {"θ": (0, INF)}),
    ]


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("bounds f in [0, inf]", (Shape.BOUNDS, (), (0, INF), False, {}, None)),
        ("bounds head in (0, 1)", (Shape.BOUNDS, (), (0, 1), True, {}, None)),
        ("negative f where x in [0, 0]", (Shape.BOUNDS, (), (-INF, 0), True, {"x": (0, 0)}, None)),
        ("bounds d(f, x, y) in [-1, 2]", (Shape.BOUNDS, ("x", "y"), (-1, 2), False, {}, None)),
        ("strict monotone_dec(x)", (Shape.MONOTONE, ("x",), (-INF, 0), True, {}, None)),
        ("soft convex(x)", (Shape.CURVATURE, ("x", "x"), (0, INF), False, {}, 1)),
        (
            "soft concave(y) weight 2 on [1,5] where x in [2, 3]",
            (Shape.CURVATURE, ("y", "y"), (-INF, 0), False, {"y": (1, 5), "x": (2, 3)}, 2),
        ),
    ],
)
def test_what_a_constraint_means(text, meaning):
    loaded = load_constraints(f"  {text}  # why", ["x", "y"], "head")
    (c,) = loaded.constraints
    assert (c.text, c.shape, c.by, c.bounds, c.strict, c.region, c.weight) == (text, *meaning)
    assert load_constraints(loaded.text) == loaded


def test_a_continued_constraint_reads_as_one_line():
    (constraint,) = load_constraints("convex(`a  #`)  # why\n  on [0, 1]").constraints
    assert constraint.text == "convex(`a  #`) on [0, 1]"


@pytest.mark.parametrize(
    "name",
    [
        "weight",
        "on",
        "f",
        "d",
        "rule",
        "domain",
        "lambda",
        "E",
        "in",
        "if",
        "and",
        "where",
        "soft",
        "pi",
        "exp",
        "const",
        "include",
    ],
)
def test_keywords_work_as_column_names(name):
    loaded = load_constraints(
        f"domain {name} in [0, pi]\n"
        f"soft bounds d(f, {name}) in [0, 1] where {name} in [1, 2] weight 3",
        [name],
    )
    assert loaded.domain == {name: (0, math.pi)} and loaded.constraints[0].by == (name,)
    (rule,) = load_rules(f"assume {name}: {name} => {name} if {name} > {name}", [name]).rules
    assert rule.right.get_names() == rule.guards[0].right.get_names() == [name]
    assert load_constraints(f"positive {name}", ["x"], name).constraints[0].strict


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("monotone_inc(flwo)", "Did you mean 'flow'?"),
        ("monotone_inc(`T,K`)", "Did you mean '`T, K`'?"),
        ("monotone_inc(T, K)", "backticks"),
        ("increasing(x)", "Did you mean 'monotone_inc'?"),
        ("monotone_inc(head)", "stands for the model"),
        ("positive x", "domain x in"),
        ("positive haed", "f or head"),
        ("bounds f in [2, 1]", "Write [1, 2]"),
        ("bounds f in [inf, inf]", "empty"),
        ("strict bounds f in [1, 1]", "empty"),
        ("bounds f in [0, sqrt(-1)]", "undefined"),
        ("bounds f in [0, x]", "Expected a constant"),
        ("bounds f in [0, 1", "not closed"),
        ("bounds f in (0, 1]", "both closed"),
        ("bounds d(f, x, x, x) in [0, 1]", "first and second"),
        ("bounds f in [0, 1] on [0, 1]", "which variable"),
        ("convex(x) on (0, 1)", "includes its finite ends"),
        ("convex(x) on [0, 1] where x in [0, 2]", "twice"),
        ("convex(x) weight 2", "Only a soft"),
        ("soft convex(x) weight -1", "above 0"),
        ("domain x in [0, 2]", "another domain on line 1"),
        (RULE, "This is a rule"),
    ],
)
def test_bad_constraints_are_refused_with_their_line(text, words):
    error = catch_error(
        load_constraints, f"domain x in [0, 1]\n{text}", ["x", "flow", "T, K"], "head"
    )
    assert error.location.line == 2 and words in error.cause


@pytest.mark.parametrize(
    ("first", "second", "contradict"),
    [
        ("positive f", "negative f", True),
        ("positive f", "soft negative f", False),
        ("bounds f in [0, 1]", "bounds f in [2, 3]", True),
        ("bounds f in [0, 1]", "bounds f in [1, 3]", False),
        ("positive f", "bounds f in [0, 0] where x in [0, 0]", True),
        ("positive f", "bounds f in [0, 0] where x in [-1, -1]", False),
        ("positive f", "bounds f in [0, 0] where y in [0, 0]", False),
        ("positive f where y in [0, 1]", "negative f where y in [1, 2]", True),
        ("monotone_inc(x)", "monotone_dec(x)", False),
        ("strict monotone_inc(x)", "monotone_dec(x)", True),
        ("strict monotone_inc(x) on [0, 1]", "strict monotone_dec(x) on [1, 2]", False),
        ("strict monotone_inc(x)", "bounds d(f, x) in [0, 0] where x in [0, 0]", False),
        ("monotone_inc(y)", "bounds d(f, y) in [-2, -1]", True),
        ("strict convex(x)", "concave(x)", True),
        ("bounds d(f, x, y) in [1, 2]", "bounds d(f, y, x) in [3, 4]", True),
    ],
)
def test_contradictions(first, second, contradict):
    text = f"{first}\n{second}\ndomain x in [0, 5]"
    if contradict:
        error = catch_error(load_constraints, text)
        assert error.location.line == 2 and "on line 1" in error.cause
    else:
        assert len(load_constraints(text).constraints) == 2


def test_the_data_decide_whether_an_undeclared_variable_overlaps():
    loaded = load_constraints("positive f\nbounds f in [0, 0] where y in [0, 0]")
    check_consistency(loaded, {"y": (1, 2)})
    assert catch_error(check_consistency, loaded, {"y": (0, 2)}).location.line == 2


def test_examples_load_and_highlight():
    manual = (Path(__file__).parents[1] / "docs" / "language.md").read_text(encoding="utf-8")
    for kind, load, lexer in [
        ("rules", load_rules, RulesLexer()),
        ("constraints", load_constraints, ConstraintsLexer()),
    ]:
        texts = re.findall(f"```srlang-{kind}\n(.*?)```", manual, re.S)
        texts += [path.read_text(encoding="utf-8") for path in RULES_DIRECTORY.glob(f"*.{kind}")]
        assert len(texts) > 2
        for text in texts:
            assert getattr(load(text), kind)
            tokens = list(lexer.get_tokens(text))
            assert "".join(word for _, word in tokens) == text and Error not in dict(tokens)


def test_highlighting_tells_a_keyword_from_a_column():
    tokens = ConstraintsLexer().get_tokens("soft convex(weight) where weight in [0, 1] weight 2")
    assert [kind for kind, word in tokens if word == "weight"] == [Name, Name, Keyword]
