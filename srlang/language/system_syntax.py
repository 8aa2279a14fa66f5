"""The syntax that only a system of differential equations has: primes and system claims."""

from collections.abc import Iterable

from lark import Token, Tree

from srlang.language.names import read_name
from srlang.language.syntax import Document, Node, Statement

_SYSTEM_KEYWORDS = ("_NONNEGATIVE", "_CONSERVED", "_NONINCREASING", "_EQUILIBRIUM")
_PRIMES = "'′’″"


def find_system_keyword(statement: Statement) -> Node | None:
    return next((token for token in statement.tokens if token.type in _SYSTEM_KEYWORDS), None)


def list_primed_tokens(statement: Statement) -> list[Node]:
    return [token for token in statement.tokens if token.type == "PRIMED_NAME"]


def list_names(statement: Statement, tokens: Iterable[Node]) -> list[str]:
    names = (token for token in tokens if token.type in ("NAME", "QUOTED_NAME"))
    return [read_name(statement.document, token) for token in names]


def reject_system_statements(statements: Iterable[Statement]) -> None:
    """Raise at the first statement that applies to differential equations only."""
    for statement in statements:
        if keyword := find_system_keyword(statement):
            token, subject = keyword, f"'{keyword}' is a claim about differential equations"
            fix = "For one formula, write 'f >= 0'." * (keyword.type == "_NONNEGATIVE")
        elif primed := list_primed_tokens(statement):
            token, subject = primed[0], f"{primed[0]} is the right side of a differential equation"
            fix = "A column name with symbols goes in backticks."
        else:
            continue
        cause = f"{subject}. Use it with fit_ode, refit_ode, or check with a dict of formulas."
        raise statement.document.make_error(token, f"{cause} {fix}".strip())


def split_primed_name(document: Document, token: Node) -> tuple[str, int]:
    """Return the name in a PRIMED_NAME `token`, and the order of its derivative."""
    name = token.rstrip(_PRIMES)
    bare = Token.new_borrow_pos("QUOTED_NAME" if name[0] == "`" else "NAME", name, token)
    return read_name(document, bare), len(token) - len(name) + token[len(name) :].count("″")


def remove_equation_clauses(tree: Node) -> Node:
    """Return a statement's `tree` without `for x'`, and without the `x' =` of a form."""
    if tree.data == "form":
        return Tree(tree.data, tree.children[-1:])
    return Tree(tree.data, [x for x in tree.children if getattr(x, "data", "") != "equation"])


def split_entries(statement: Statement) -> list[list[Node]]:
    """Return the tokens of each entry in the list that follows the keyword of `statement`."""
    entries: list[list[Node]] = [[]]
    depth = 0
    for token in statement.tokens[1:]:
        depth += token.type.startswith("_OPEN") - token.type.startswith("_CLOSE")
        if depth == 0 and token.type in ("_COMMA", "_AND", "_WHERE"):
            entries.append([])
        else:
            entries[-1].append(token)
    return entries
