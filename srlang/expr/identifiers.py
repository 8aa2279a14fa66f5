"""Valid identifiers in generated code for arbitrary column names."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from itertools import count

_MAX_ASCII_LENGTH = 50  # Fortran allows 63 characters
_GREEK_LETTER = re.compile(r"GREEK (SMALL|CAPITAL) LETTER (?:FINAL )?(\w+)")


def to_python_identifier(name: str) -> str:
    letters = unicodedata.normalize("NFKC", name)  # as Python reads names
    stem = letters
    if not stem.isidentifier():
        stem = "_".join("".join(c if f"_{c}".isidentifier() else " " for c in letters).split())
    return unicodedata.normalize("NFKC", stem if stem.isidentifier() else f"x{stem}")


def to_ascii_identifier(name: str) -> str:
    """Return an ASCII identifier for `name`, transliterating Greek and dropping accents."""
    letters = "".join(map(_transliterate, unicodedata.normalize("NFKD", name)))
    stem = "_".join(re.findall("[A-Za-z0-9]+", letters))[:_MAX_ASCII_LENGTH]
    return stem if stem[:1].isalpha() else f"x{stem}"


def _transliterate(letter: str) -> str:
    if greek := _GREEK_LETTER.fullmatch(unicodedata.name(letter, "")):
        spelled = greek[2].replace("LAMDA", "LAMBDA")
        return spelled.lower() if greek[1] == "SMALL" else spelled.title()
    return "" if unicodedata.combining(letter) else letter


class IdentifierAllocator:
    """Allocates unique identifiers that avoid the reserved words."""

    def __init__(
        self, sanitize: Callable[[str], str], reserved: Iterable[str], ignores_case: bool
    ) -> None:
        self._sanitize, self._key = sanitize, str.lower if ignores_case else str
        self._reserved, self._allocated = set(map(self._key, reserved)), set[str]()

    def allocate(self, name: str) -> str:
        stem = self._sanitize(name)
        first = f"{stem}_" if self._key(stem) in self._reserved else stem
        candidates = (first if number == 1 else f"{stem}_{number}" for number in count(1))
        identifier = next(each for each in candidates if self._is_free(each))
        self._allocated.add(self._key(identifier))
        return identifier

    def allocate_columns(self, columns: Iterable[str]) -> dict[str, str]:
        """Map `columns` to identifiers. Valid names are allocated first, so they are unchanged."""
        columns = list(columns)
        ordered = sorted(columns, key=lambda c: self._sanitize(c) != c or not self._is_free(c))
        allocated = {column: self.allocate(column) for column in ordered}
        return {column: allocated[column] for column in columns}

    def _is_free(self, name: str) -> bool:
        return self._key(name) not in self._allocated and self._key(name) not in self._reserved
