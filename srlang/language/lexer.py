"""Syntax highlighting for `.rules` and `.constraints`. Pygments finds these by entry points."""

import re
from collections.abc import Iterable
from typing import Any, ClassVar

from pygments.lexer import RegexLexer, bygroups, default, words
from pygments.token import Comment, Keyword, Name, Number, Operator, Punctuation, String, Whitespace

from srlang.language.formulas import FUNCTION_NAMES, OTHER_FUNCTION_NAMES
from srlang.language.rules import GUARD_TESTS
from srlang.language.syntax_messages import CONSTRAINT_WORDS, KEYWORDS, RULE_WORDS

_STATEMENTS = [word for group in CONSTRAINT_WORDS.values() for word in group]
_CLAUSE_TERMINALS = KEYWORDS.keys() - {*RULE_WORDS, *CONSTRAINT_WORDS, "_INCLUDE"}
_CLAUSES = sorted(word for name in _CLAUSE_TERMINALS for word in KEYWORDS[name])
_NAME = r"(?:[^\W\d]\w*|`(?:[^`\n]|``)*`)['′″’]*"
_IGNORED = [(r"#.*", Comment.Single), (r"[^\S\n]+", Whitespace)]


def _build_states(openings: list[Any], functions: Iterable[str]) -> dict[str, list[Any]]:
    """Return the lexer states. As in the grammar, keywords apply only where no operand can."""
    return {
        "root": [
            *_IGNORED,
            (r"\n", Whitespace),
            (r"include\b", Keyword.Namespace, "line"),
            *openings,
            (words(_CLAUSES, suffix=r"\b"), Keyword, "line"),
            default("line"),
        ],
        "line": [
            *_IGNORED,
            (r"\n", Whitespace, "#pop"),
            (r"[\"'“‘].*?[\"'”’]", String),
            (
                words([*FUNCTION_NAMES, *OTHER_FUNCTION_NAMES, *functions], suffix=r"(?=\s*\()"),
                Name.Builtin,
            ),
            (r"(?:param|pi|inf)\b|[π∞]", Keyword.Constant, "after operand"),
            (r"(?:\d+\.?\d*|\.\d+)(?:e[-+−]?\d+)?", Number, "after operand"),
            (r"\?\w+", Name.Variable, "after operand"),
            (_NAME, Name, "after operand"),
            (r"[)\]]", Punctuation, "after operand"),
            (r"[(\[,:]", Punctuation),
            (r"<?=>|->|[<>!=]=|\*\*|.", Operator),
        ],
        "after operand": [
            *_IGNORED,
            (words(_CLAUSES, suffix=r"\b"), Keyword, "#pop"),
            default("#pop"),
        ],
    }


class RulesLexer(RegexLexer):
    name = "srlang rules"
    aliases: ClassVar = ["srlang-rules"]
    filenames: ClassVar = ["*.rules"]
    flags = re.IGNORECASE
    tokens = _build_states(
        [
            (
                r"(rule|assume|define)\b( *)([\w.+-]*)",
                bygroups(Keyword, Whitespace, Name.Function),
                "line",
            )
        ],
        GUARD_TESTS,
    )


class ConstraintsLexer(RegexLexer):
    name = "srlang constraints"
    aliases: ClassVar = ["srlang-constraints"]
    filenames: ClassVar = ["*.constraints"]
    flags = re.IGNORECASE
    tokens = _build_states(
        [
            (r"(?:soft|strict|stable)\b", Keyword),
            (words(_STATEMENTS, suffix=r"\b"), Keyword, "line"),
        ],
        ["d"],
    )
