"""The search for a simple guard that makes a false rule true."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from itertools import chain, combinations, islice

import numpy as np

from srlang.expr.expression import Expr, Op
from srlang.expr.operators import NONNEGATIVE, OPERATORS, substitute
from srlang.expr.printing import to_text
from srlang.language import load_rules
from srlang.language.statements import Guard, Rule
from srlang.proving.rules.identities import Counterexample, rename_guard, to_identities
from srlang.proving.rules.samples import sample_identity
from srlang.proving.rules.screening import evaluate_with_error, find_testable_rows, satisfies_guard

# Weakest first. The first three also apply to compound divisors and radicands.
_CONDITIONS = [
    "{} != 0", "{} >= 0", "{} > 0", "{} <= 0", "{} < 0", "integer({})", "even({})",
    "-pi/2 <= {} <= pi/2", "-pi/2 < {} < pi/2", "0 <= {} <= pi", "-1 <= {} <= 1", "-1 < {} < 1",
    "{} >= 1",
]  # fmt: skip
_MAX_RULE_SIZE = 60  # nodes
_MAX_CANDIDATES = 1500
_MAX_TESTS, _MAX_PARAMETRIC_TESTS = 40, 5


def find_missing_guard(
    rule: Rule, found: Counterexample, test: Callable[[Rule], Counterexample | None]
) -> str | None:
    """Return the text of a guard under which `test` finds no counterexample, or None."""
    if rule.left.size + rule.right.size > _MAX_RULE_SIZE:
        return None
    known = [found.point]
    budget = _MAX_PARAMETRIC_TESTS if found.identity.right_params else _MAX_TESTS

    @cache
    def is_satisfied(condition: str, index: int) -> bool:
        return all(
            satisfies_guard(rename_guard(guard), known[index]) for guard in _parse_guards(condition)
        )

    for conditions in islice(_iter_candidates(rule), _MAX_CANDIDATES):
        if any(all(is_satisfied(c, index) for c in conditions) for index in range(len(known))):
            continue
        guarded = replace(rule, guards=(*rule.guards, *chain(*map(_parse_guards, conditions))))
        if not _is_nontrivial(guarded):
            continue
        if (another := test(guarded)) is None:
            return " and ".join(conditions)
        known.append(another.point)
        if len(known) > budget:
            break
    return None


@cache
def _parse_guards(condition: str) -> tuple[Guard, ...]:
    binder = " + ".join(["0", *re.findall(r"\?\w+", condition)])
    return load_rules(f"rule guarded: {binder} => 0 if {condition}").rules[0].guards


def _iter_candidates(rule: Rule) -> Iterator[tuple[str, ...]]:
    nodes = [*rule.left.iter_nodes(), *rule.right.iter_nodes()]
    leaves = list(dict.fromkeys(to_text(n) for n in nodes if n.op in (Op.HOLE, Op.VARIABLE)))
    operands = [
        substitute(operator.margin, node)
        for node in nodes
        if (operator := OPERATORS.get(node.op)) and operator.margin
        if operator.poles or operator.domain == NONNEGATIVE
    ]
    compound = list(dict.fromkeys(to_text(e, columns=()) for e in operands if _is_testable(e)))
    common = [form.format(part) for form in _CONDITIONS[:3] for part in leaves + compound]
    single = common + [form.format(leaf) for form in _CONDITIONS[3:] for leaf in leaves]
    yield from combinations(single, 1)
    yield from (tuple(form.format(leaf) for leaf in leaves) for form in _CONDITIONS[:3])
    yield from combinations(common, 2)


def _is_testable(expr: Expr) -> bool:
    ops = {node.op for node in expr.iter_nodes()}
    return bool(expr.args) and Op.PARAM not in ops and bool(ops & {Op.HOLE, Op.VARIABLE})


def _is_nontrivial(rule: Rule) -> bool:
    """Return whether the guards allow each variable more than three sampled values."""
    identity = to_identities(rule)[0]
    points = sample_identity(identity, steps=0)
    if not points:
        return False
    points |= {name: np.array([0.7]) for name in identity.left_params}
    mask = find_testable_rows(
        identity, points, evaluate_with_error(identity.left, points, identity.decades)
    )
    return all(len(np.unique(points[name][mask])) > 3 for name in identity.variables)
