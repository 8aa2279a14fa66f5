"""User-facing messages for syntax errors."""

import re
import unicodedata
from typing import Any

from srlang.errors import find_nearest_name
from srlang.expr.operators import BY_NAME

RULE_WORDS = {"RULE": ["rule"], "ASSUME": ["assume"]}
CONSTRAINT_WORDS = {
    "SHAPE": ["monotone_inc", "monotone_dec", "convex", "concave"],
    "SIGN": ["positive", "negative"],
    "_BOUNDS": ["bounds"],
    "_LIMIT": ["limit"],
    "SYMMETRY": ["symmetric", "even", "odd", "periodic", "homogeneous"],
    "_DOMAIN": ["domain"],
    "STRICT": ["strict"],
    "SOFT": ["soft"],
    "_UNITS": ["units"],
    "_USES": ["uses"],
    "_FORBID": ["forbid"],
    "_CONSTANT": ["constant"],
    "_LET": ["let"],
    "_DEFINE": ["define"],
    "_FORM": ["form"],
    "_SHARED": ["shared"],
    "_RANDOM": ["random"],
    "_COST": ["cost"],
    "_NONNEGATIVE": ["nonnegative"],
    "_CONSERVED": ["conserved"],
    "_NONINCREASING": ["nonincreasing"],
    "_EQUILIBRIUM": ["equilibrium"],
    "STABLE": ["stable"],
}
KEYWORDS = {
    **RULE_WORDS,
    **CONSTRAINT_WORDS,
    "_INCLUDE": ["include"],
    "_IF": ["if"],
    "_AND": ["and"],
    "_IN": ["in"],
    "ON": ["on"],
    "_WHERE": ["where"],
    "_AS": ["as"],
    "_DEGREE": ["degree"],
    "_WITHIN": ["within"],
    "WEIGHT": ["weight"],
    "_FOR": ["for"],
}

# Each terminal, its description, and the terminals that the description implies.
_PHRASES = [
    ("NUMBER", "a number, a name or '('", {"NAME", "PRIMED_NAME", "_OPEN", "PLUS"}),
    ("_OPEN_SQUARE", "an interval such as [0, 5]", {"_OPEN"}),
    ("NAME", "a name", {"PRIMED_NAME"}),
    ("PRIMED_NAME", "an equation such as x'", set()),
    ("LABEL", "the rule's name, as in 'rule cancel: ...'", set()),
    ("UNIT", "units such as kg*m/s^2", set()),
    ("STRING", 'a name or path in quotes, such as "algebra"', set()),
    ("PLUS", "an operator", {"_OPEN"}),
    ("ARROW", "'=>' or '<=>'", set()),
    ("EQUAL", "a comparison (< <= = >= >)", {"COMPARISON"}),
    ("COMPARISON", "a comparison (> >= < <= !=)", set()),
    ("_TENDS", "'->'", set()),
    ("_OPEN", "'('", set()),
    ("_COMMA", "','", set()),
    ("_CLOSE_SQUARE", "']'", {"_CLOSE"}),
    ("_CLOSE", "')'", set()),
    ("_EQUALS", "'='", set()),
    ("_COLON", "':'", set()),
]
_KEYWORD_SYNONYMS = {
    "increasing": "monotone_inc",
    "decreasing": "monotone_dec",
    "when": "if",
    "invariant": "conserved",
}


def describe_syntax_error(
    text: str, position: int | None, accepted: set[str], before: list[Any], open_brackets: list[Any]
) -> tuple[int, str]:
    """Return the error's offset and message. `position` is None if the statement is truncated."""
    if (typo := _find_keyword_typo(text, accepted, before)) is not None:
        return typo
    if position is None:
        if not before:
            return 0, "The formula is empty. Write one such as 2*x + 1."
        cause = f"Expected {_describe_terminals(accepted)}, but the line ends here."
        if open_brackets:
            bracket = open_brackets[-1]
            cause += f" The '{bracket}' at column {bracket.column} is not closed."
        return before[-1].end_pos, cause
    if before and before[0].type == "_COST" and accepted == {"NUMBER"}:
        return position, "A cost is a number from 0 upward, as in 'cost sin 5'."
    found = re.findall(r"^(?:\??\w+|[-<>=!]*>|==|&&|.)", text[position : position + 40], re.S)[0]
    hint = _suggest_fix(found, accepted, before, bool(open_brackets))
    return (
        position,
        f"Expected {_describe_terminals(accepted)}, but found {format_token(found)}. "
        f"{hint}".rstrip(),
    )


def _find_keyword_typo(text: str, accepted: set[str], before: list[Any]) -> tuple[int, str] | None:
    """Return the offset and message for a misspelled first keyword, which parses as a name."""
    words = [token for token in before if token.type not in ("SOFT", "STRICT")]
    if not words or words[0].type != "NAME" or "EQUAL" not in accepted:
        return None
    first, line = words[0], re.split(r"[\r\n#]", text[words[0].start_pos :], maxsplit=1)[0]
    statement = re.split(r"(?i)\bwhere\b", line)[0]
    is_formula = re.search(r"[<>=≤≥]", statement) and not re.match(r"\w+\s+[\w`]", statement)
    if is_formula or first == "f":
        return None
    expected = {*CONSTRAINT_WORDS, "_INCLUDE"}
    starts = f"a comparison such as 'f <= x', {_describe_terminals(expected)}"
    cause = f"Expected {starts}, but found {format_token(first)}."
    return first.start_pos, f"{cause} {_suggest_fix(str(first), expected, [], False)}".rstrip()


def format_token(found: str) -> str:
    if found.isprintable():
        return f"'{found}'"
    return f"the character U+{ord(found[0]):04X} {unicodedata.name(found[0], '').lower()}".rstrip()


def _describe_terminals(accepted: set[str]) -> str:
    remaining, phrases = set(accepted), []
    for terminal, phrase, implied in _PHRASES:
        if terminal in remaining:
            phrases.append(phrase)
            remaining -= implied
    phrases += [f"'{word}'" for word in _list_keywords(accepted)]
    if "_INCLUDE" not in accepted and accepted & {"_NEWLINE", "$END"}:
        phrases.append("the end of the line")
    return " or ".join(filter(None, [", ".join(phrases[:-1]), phrases[-1]]))


def _list_keywords(accepted: set[str]) -> list[str]:
    return [word for terminal, words in KEYWORDS.items() if terminal in accepted for word in words]


def _suggest_fix(found: str, accepted: set[str], before: list[Any], in_brackets: bool) -> str:
    """Return the likely fix for a common typo, or an empty string."""
    word, last = found.lower(), before[-1] if before else None
    if found == "`" and "QUOTED_NAME" in accepted:
        return "This backtick is not closed."
    if any(token.type == "QUOTED_NAME" and "\n" in token for token in before):
        return "A backtick on an earlier line may not be closed."
    if found == "->" and before and before[0].type in RULE_WORDS:
        return "Write => for ->."
    if last is not None and last.type == "_FOR":
        return "Did you mean 'where'? 'for' selects an equation of a system, as in for x'."
    if found in ("=", "==") and before and before[0].type in ("_CONSERVED", "_NONINCREASING"):
        return "Write the quantity alone: its value follows from the initial state."
    if found in ("=", "==") and len(before) == 2 and before[0].type == "_FORM":
        return "Write only the right side of the equation or, in a system, form x' = ..."
    if found == ";":
        return "Write one statement per line."
    if found in (")", "]") and not in_brackets and last is not None:
        return "There is no open bracket for it to close."
    if found in "\"'“‘" and "QUOTED_NAME" in accepted:
        return "Column names go in backticks: `T, K`."
    if found == "|":
        return "Write abs(x) for |x|."
    if found in ("=", "==") and "COMPARISON" in accepted and "EQUAL" not in accepted:
        return "A guard cannot test for equality: put the value in the pattern."
    if word == "or" and "_AND" in accepted:
        return "Write one statement for each alternative."
    if not before:
        if "RULE" in accepted and word in _list_keywords(set(CONSTRAINT_WORDS)):
            return "This is a constraint, and rules are expected here."
        if "SHAPE" in accepted and word in _list_keywords(set(RULE_WORDS)):
            return "This is a rule, and constraints are expected here."
    keywords = _list_keywords(accepted)
    if nearest := find_nearest_name(_KEYWORD_SYNONYMS.get(word, word), keywords):
        return f"Did you mean '{nearest}'?"
    if last is None:
        return "A rule reads 'rule name: left => right'." if "RULE" in accepted else ""
    return _suggest_fix_after(last, found, accepted)


def _suggest_fix_after(last: Any, found: str, accepted: set[str]) -> str:
    starts_operand = found[0].isalnum() or found[0] in "(?`"
    if last.type == "NAME" and last in BY_NAME and "PLUS" in accepted and starts_operand:
        return f"A function needs brackets: {last}(x)."
    if last.type == "NUMBER" and found == "," and "_COMMA" not in accepted:
        return "Write decimals with a point: 2.5."
    if last.type == "ON" and starts_operand:
        return "To name the variable, write 'where x in [0, 5]'."
    if last.type == "NAME" and found not in "+-*/^()[]=:" and "PLUS" not in accepted:
        return "A column name with spaces or symbols goes in backticks: `T, K`."
    if "PLUS" in accepted and "NUMBER" not in accepted:
        if starts_operand and last.type == "NAME":
            return "Write * to multiply, or put a column name with spaces in backticks."
        if starts_operand:
            return "Write * to multiply."
        if found == "=" and "ARROW" not in accepted:
            return "Write only the right side of the equation."
    return ""
