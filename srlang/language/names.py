"""Parsing of identifiers, and their resolution to column names."""

import unicodedata
from collections.abc import Iterable, Iterator

from srlang.errors import suggest_name
from srlang.expr.printing import quote_name
from srlang.language.syntax import Document, Node
from srlang.language.syntax_messages import format_token


def read_name(document: Document, token: Node) -> str:
    """Return the unquoted name in a NAME or QUOTED_NAME `token`."""
    if token.type == "QUOTED_NAME":
        return token[1:-1].replace("``", "`")
    if token.type == "PRIMED_NAME":
        cause = (
            f"{token} is a time derivative, which cannot stand here. It names an equation in the "
            "constraints of fit_ode and refit_ode. A column name with symbols goes in backticks."
        )
        raise document.make_error(token, cause)
    if not token.isidentifier():
        offset = next(i for i, c in enumerate(token) if not ("_" + c if i else c).isidentifier())
        symbol = format_token(token[offset])
        cause = f"Unexpected {symbol}. A column name with symbols goes in backticks."
        raise document.make_error(token.start_pos + offset, cause)
    return str(token)


class ColumnIndex:
    """The names of the data's columns."""

    def __init__(self, names: Iterable[object]) -> None:
        self._names = dict.fromkeys(map(str, names))
        # The micro sign and Greek mu look alike, as do é and e with an accent.
        self._by_normal_form = {unicodedata.normalize("NFKC", name): name for name in self._names}

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def find(self, name: str) -> str | None:
        if name in self._names:
            return name
        return self._by_normal_form.get(unicodedata.normalize("NFKC", name))

    def suggest(self, name: str) -> str:
        return suggest_name(quote_name(name), map(quote_name, self._names))
