"""Rejection of false rules, and reports of assumptions that the data contradict."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from itertools import islice, product

import numpy as np

from srlang.expr.expression import Expr, Op, number, variable
from srlang.expr.printing import format_number, quote_name, to_text
from srlang.language import LanguageError, RuleSet, load_rules
from srlang.language.sources import Source
from srlang.language.statements import Guard, GuardTest, Rule
from srlang.language.vocabulary import FunctionDefinition
from srlang.proving.rules.identities import (
    Counterexample,
    Identity,
    Points,
    get_guard_sides,
    to_identities,
)
from srlang.proving.rules.missing_guards import find_missing_guard
from srlang.proving.rules.parametric import add_parameter_draws, refute_family
from srlang.proving.rules.samples import ORDINARY_ROWS, sample_identity
from srlang.proving.rules.screening import (
    count_rows,
    evaluate_with_error,
    find_testable_rows,
    refute_identity,
)

_DATA_UNCERTAINTY = 1e-6  # tables are often saved with six or seven digits
_MAX_BINDINGS = 32  # of an assumption's holes to columns
_FLOAT_DECADES = 300
_MAX_PARAMS = 16  # on one side of a rule


def load_checked_rules(
    source: Source,
    columns: Iterable[str] | None = None,
    functions: Iterable[FunctionDefinition] = (),
) -> RuleSet:
    """Call `load_rules` and raise on a false rule. The test suite checks the shipped rules."""
    rule_set = load_rules(source, columns, functions)
    for rule in rule_set.rules:
        if not rule.shipped and not rule.assumed:
            check_rule(rule)
    return rule_set


def check_rule(rule: Rule) -> None:
    """Raise a LanguageError with a counterexample if the rule is false.

    A rule is true if, wherever its guards hold and its left side is defined over the reals, its
    right side is defined and equal. With `param`, the right side can reproduce the left.
    """
    if cause := _find_rule_error(rule):
        raise LanguageError(rule.location, cause)


def find_counterexample(rule: Rule) -> Counterexample | None:
    for identity, points in filter(None, map(_find_test_points, to_identities(rule))):
        if found := _refute_at(identity, points, {}, ORDINARY_ROWS):
            return found
    return None


@lru_cache(maxsize=4)
def _find_test_points(identity: Identity) -> tuple[Identity, Points] | None:
    """Return `identity` and points where it applies, allowing extreme values if necessary."""
    points = drawn = sample_identity(identity)
    if identity.left_params or identity.right_params:
        drawn, _ = add_parameter_draws(identity, points, np.random.default_rng(2))
    for each in identity, replace(identity, min_decades=_FLOAT_DECADES):
        if find_testable_rows(
            each, drawn, evaluate_with_error(each.left, drawn, each.decades)
        ).any():
            return each, points
    return None


def _refute_at(
    identity: Identity, points: Points, uncertainty: Mapping[str, float], preferred: slice
) -> Counterexample | None:
    if identity.left_params or identity.right_params:
        return refute_family(identity, points, uncertainty, preferred)
    return refute_identity(identity, points, uncertainty)


def _has_too_many_params(rule: Rule) -> bool:
    return any(len(identity.right_params) > _MAX_PARAMS for identity in to_identities(rule))


@lru_cache(maxsize=8192)
def _find_rule_error(rule: Rule) -> str | None:
    if _has_too_many_params(rule):
        return (
            f"Rule '{rule.name}' has more than {_MAX_PARAMS} params on a side, too many to check."
        )
    found = find_counterexample(rule)
    if found is None and not all(map(_find_test_points, to_identities(rule))):
        return (
            f"Rule '{rule.name}' cannot be tested: no point was found where its guards hold and "
            "the side that it rewrites has a value. Correct it, or, if you are sure of it, write "
            "'assume' for 'rule'."
        )
    if found is None:
        return None
    direction = " from right to left" if found.identity.backwards else ""
    fixes = []
    if guard := find_missing_guard(rule, found, find_counterexample):
        fixes.append(f"It holds if you add '{'and' if rule.guards else 'if'} {guard}'.")
    if found.identity.backwards:
        fixes.append("It holds from left to right: write => for <=>.")
    if rule.left.get_names() or rule.right.get_names():
        fixes.append("If it is true of your data only, write 'assume' for 'rule'.")
    return " ".join(
        [f"Rule '{rule.name}' is false{direction}: {_describe_counterexample(found)}.", *fixes]
    )


def _describe_counterexample(found: Counterexample) -> str:
    identity = found.identity
    digits = 6 if format_number(found.left, 6) != format_number(found.right, 6) else None
    first, second = ("right", "left") if identity.backwards else ("left", "right")
    value = "undefined" if math.isnan(found.right) else format_number(found.right, digits)
    outcome = (
        f"the {first} side is {format_number(found.left, digits)} but the {second} side is {value}"
    )
    if identity.variables:
        values = (f"{name} = {_format_value(found.point[name])}" for name in identity.variables)
        outcome = f"at {', '.join(values)}, {outcome}"
    premise = ""
    if identity.left_params:
        given = ", ".join(format_number(found.point[name], 6) for name in identity.left_params)
        premise = f"with param = {given} on the {first} (each is its own), "
    if identity.right_params:
        premise += f"no choice of param on the {second} gives the same function. With the best, "
    return premise + outcome


def _format_value(value: float) -> str:
    angles = {math.pi: "pi", math.pi / 2: "pi/2", math.pi / 4: "pi/4"}
    return "-" * (value < 0) + angles.get(abs(value), format_number(abs(value)))


def check_assumptions(rule_set: RuleSet, columns: Mapping[str, np.ndarray]) -> list[str]:
    """Return a message for each `assume` that fails on some row."""
    points = {quote_name(name): np.asarray(values, dtype=float) for name, values in columns.items()}
    if not points or not count_rows(points):
        return []
    messages: list[str] = []
    for rule in rule_set.rules:
        if rule.assumed and not _has_too_many_params(rule):
            messages += islice(_iter_contradictions(rule, list(columns), points), 1)
    return messages


def _iter_contradictions(rule: Rule, columns: list[str], points: Points) -> Iterator[str]:
    uncertainty = dict.fromkeys(points, _DATA_UNCERTAINTY)
    for binding in islice(_iter_bindings(rule, columns), _MAX_BINDINGS):
        for identity in to_identities(_bind_holes(rule, binding)):
            if not all(name in points for name in identity.variables):
                continue
            used = {name: points[name] for name in identity.variables}
            if found := _refute_at(identity, used, uncertainty, slice(0)):
                holes = "".join(f"for ?{name} = {to_text(e)}, " for name, e in binding.items())
                yield (
                    f"{rule.location.file}, line {rule.location.line}: the data contradict the "
                    f"assumption '{rule.name}' at index {found.row % count_rows(used)}: "
                    f"{holes}{_describe_counterexample(found)}. Correct it or remove it."
                )


def _iter_bindings(rule: Rule, columns: list[str]) -> Iterator[dict[str, Expr]]:
    """Yield bindings of holes to columns, or to numbers where a guard requires one."""
    numeric_tests = (GuardTest.CONST, GuardTest.INTEGER, GuardTest.EVEN)
    numeric = {g.left.name for g in rule.guards if g.test in numeric_tests}
    holes = rule.left.get_names(Op.HOLE)
    numbers, variables = [number(2), number(-1)], [variable(column) for column in columns]
    for values in product(*(numbers if name in numeric else variables for name in holes)):
        yield dict(zip(holes, values, strict=True))


def _bind_holes(rule: Rule, binding: Mapping[str, Expr]) -> Rule:
    def fill(expr: Expr) -> Expr:
        return expr.fill_holes(binding)

    guards = tuple(Guard(guard.test, *map(fill, get_guard_sides(guard))) for guard in rule.guards)
    return replace(rule, left=fill(rule.left), right=fill(rule.right), guards=guards)
