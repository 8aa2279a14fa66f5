"""Parse user-written formulas, in which each name that is not a column is a parameter."""

import math
import re
from collections import Counter
from collections.abc import Collection
from difflib import SequenceMatcher
from string import digits

from srlang.data import Data
from srlang.errors import SrlangError, suggest_name
from srlang.expr.expression import Expr, Op, variable
from srlang.expr.printing import quote_name
from srlang.language import LanguageError, parse_formula
from srlang.language.vocabulary import Vocabulary

# What follows a column's name in that of a parameter which belongs to it: omega0, tempRef.
_QUALIFIER = re.compile(r"\d+|_.+|[A-Z].*|max|min|ref|opt|crit|inf|half")


def parse_user_formula(
    text: str, data: Data, declared: Collection[str] = (), vocabulary: Vocabulary | None = None
) -> Expr:
    """Parse text. Its parameters have the value NaN, and are SHARED if repeated, else PARAM."""
    declared = [*declared, *(vocabulary.parameters if vocabulary else ())]
    expr = parse_formula(text, [*data.features, *declared], vocabulary)
    expr = expr.map_leaves(lambda x: variable(x.name) if x.op == Op.SHARED else x)  # from a let
    uses = Counter(node.name for node in expr.iter_nodes() if node.op == Op.VARIABLE)
    _check_typos(
        [n for n in uses if n not in data.features and n not in declared], expr, text, data
    )

    def convert_leaf(leaf: Expr) -> Expr:
        if leaf.op == Op.PARAM or (leaf.op == Op.VARIABLE and leaf.name not in data.features):
            return Expr(Op.SHARED if uses[leaf.name] > 1 else Op.PARAM, (), leaf.name, math.nan)
        return leaf

    return expr.map_leaves(convert_leaf)


def find_identifiers(text: object) -> list[str]:
    """Return the identifiers in text without parsing it; each may be a parameter."""
    found = re.findall(r"`((?:[^`]|``)*)`|([^\W\d]\w*)", text) if isinstance(text, str) else []
    return [quoted.replace("``", "`") or bare for quoted, bare in found]


def check_form_typos(vocabulary: Vocabulary, data: Data) -> None:
    """Raise if a parameter of the form looks like a misspelt column name."""
    if (form := vocabulary.form) is None:
        return
    declared = {*vocabulary.constants, *vocabulary.bounds, *vocabulary.shared, *vocabulary.random}
    used = form.get_names(Op.VARIABLE)
    for name in (name for name in form.get_names(Op.SHARED) if name not in declared):
        for column in (c for c in data.features if is_typo(name, c, c in used, True)):
            raise LanguageError(
                form.location,
                f"'{name}' is no column. Did you mean '{quote_name(column)}'? If it is a "
                f"parameter, rename it, or add the line 'constant {quote_name(name)}'.",
            )


def _check_typos(names: list[str], expr: Expr, text: str, data: Data) -> None:
    if data.target in names:
        raise SrlangError(
            f"The formula '{text}' uses the target '{data.target}' to predict itself."
        )
    used = set(expr.get_names()) & set(data.features)
    # In x1 - x0 and T/T0, the second name is a point of reference.
    references = {
        node.args[1].name
        for node in expr.iter_nodes()
        if node.op in (Op.SUB, Op.DIV) and node.args[0].name in used
    }
    for name in names:
        candidates = [c for c in data.features if is_typo(name, c, c in used, name in references)]
        if candidates:
            column = min(
                candidates, key=lambda c: (c in used, len(set(c.lower()) ^ set(name.lower())))
            )
            raise SrlangError(
                f"In the formula '{text}', '{name}' is no column. Did you mean "
                f"'{quote_name(column)}'? If it is a parameter, rename it, or with refit pass "
                f"params=['{name}']."
            )
    if names and not used and expr.size > 1:
        raise SrlangError(
            f"The formula '{text}' uses no column: all of {', '.join(names)} would be parameters. "
            f"Call the input by its name. {suggest_name('', map(quote_name, data.features))}"
        )


def is_typo(name: str, column: str, column_is_used: bool, is_reference: bool) -> bool:
    """Return whether name is a typo of column. Short names (k, x0, Km) need a closer match."""
    typed, intended = (re.sub(r"[\W_]", "", word).casefold() for word in (name, column))
    stem, column_stem = name.rstrip(digits), column.rstrip(digits)
    if stem != name and column_stem != column and stem.casefold() == column_stem.casefold():
        # An extra name of a numbered series is a typo, and so is x0 (other tools are 0-based).
        is_origin = name == f"{stem}0" and (column_is_used or is_reference)
        return typed == intended or (stem == column_stem and not is_origin)
    if typed == intended:  # but k*K has two names
        return len(typed) > 2 or not column_is_used
    if typed.startswith(intended) and _QUALIFIER.fullmatch(name[len(column) :]):
        return False
    if intended.startswith(typed):  # truncated, or without its unit or number
        return not column_is_used and (len(typed) > 3 or not column[len(name) :][:1].isalpha())
    return _is_misspelt(typed, intended)


def _is_misspelt(typed: str, intended: str) -> bool:
    shorter, longer = sorted([len(typed), len(intended)])
    if shorter < 3 or longer < 4 or (len(typed) < 6 and typed[0] != intended[0]):  # Vmax and Tmax
        return False
    return (
        sorted(typed) == sorted(intended) or SequenceMatcher(None, typed, intended).ratio() >= 0.75
    )
