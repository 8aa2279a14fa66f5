"""Loading of rule and constraint sources into one list of statements."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from srlang.errors import SrlangError, suggest_name
from srlang.language import limits
from srlang.language.language_error import LanguageError
from srlang.language.resources import RULES_DIRECTORY
from srlang.language.statements import ConstraintSet, RuleSet, SourceText
from srlang.language.syntax import Document, Kind, Statement, parse
from srlang.textfile import decode_text, read_bytes

SingleSource = str | os.PathLike[str] | RuleSet | ConstraintSet | None
Source = SingleSource | Iterable[SingleSource]


def list_shipped_rule_sets() -> list[str]:
    return sorted(path.stem for path in RULES_DIRECTORY.glob("*.rules"))


@dataclass
class SourceLoader:
    """Collects the statements of several sources in order, resolving includes."""

    kind: Kind
    entries: list[Statement | str] = field(default_factory=list)  # a str names a shipped set
    passages: list[SourceText] = field(default_factory=list)
    _include_stack: list[Path] = field(default_factory=list)  # the chain of includes
    _loaded: set[Path] = field(default_factory=set)
    _size: int = 0

    def add(self, source: Source) -> None:
        sources = source if isinstance(source, list | tuple) else [source]
        for one in sources:
            self._add_source(one)

    def _add_source(self, source: object) -> None:
        loaded = RuleSet if self.kind == "rules" else ConstraintSet
        if isinstance(source, RuleSet | ConstraintSet) and isinstance(source, loaded):
            for passage in source.passages:
                self.add_passage(passage, Path())
        elif isinstance(source, os.PathLike):
            self._add_file(Path(source))
        elif isinstance(source, str):
            self._add_string(source)
        elif source is not None:
            raise SrlangError(
                f"Give {self.kind} as text, a path or a list of those, not {type(source).__name__}."
            )

    def _add_string(self, source: str) -> None:
        line = source.strip()
        ends_like_path = line.lower().endswith((".rules", ".constraints")) and "\n" not in line
        if ends_like_path and ("#" not in line or os.path.exists(line)):  # else it is a comment
            self._add_file(Path(line))
        elif self.kind == "rules" and re.fullmatch(r"[\w-]+", line):
            self._add_shipped(line)
        elif re.fullmatch(r"[\w/\\:~.-]+\.[A-Za-z]+", line):
            raise SrlangError(
                f"'{line}' looks like a file's name. Let it end in .{self.kind}, or pass a Path."
            )
        else:
            self.add_passage(SourceText(f"<{self.kind}>", source), Path())

    def _add_shipped(self, name: str) -> None:
        if name.lower() not in (names := list_shipped_rule_sets()):
            raise SrlangError(
                f"Unknown rule set '{name}'. {suggest_name(name, names)} "
                "The name of a file of your own ends in .rules."
            )
        self.entries.append(name.lower())
        self.passages.append(SourceText("<rules>", f'include "{name.lower()}"'))

    def _add_file(self, path: Path) -> None:
        try:
            real_path = Path(os.path.realpath(path.expanduser()))
        except ValueError, RuntimeError:  # a null character, or an unknown ~user
            raise SrlangError(f"{str(path)!r} is not a valid path.") from None
        if real_path in self._include_stack:
            cycle = [*self._include_stack[self._include_stack.index(real_path) :], real_path]
            names = " -> ".join(file.name for file in cycle)
            raise SrlangError(f"The includes form a cycle: {names}. Remove one of them.")
        if real_path in self._loaded:
            return
        if len(self._include_stack) > limits.MAX_INCLUDE_DEPTH:
            raise SrlangError(f"Includes nest deeper than the limit of {limits.MAX_INCLUDE_DEPTH}.")
        if len(self._include_stack) + len(self._loaded) == limits.MAX_FILES:
            raise SrlangError(f"There are more files than the limit of {limits.MAX_FILES}.")
        text = decode_text(read_bytes(path, limits.MAX_FILE_SIZE))
        self._include_stack.append(real_path)
        self.add_passage(SourceText(str(path), text), path.parent)
        self._loaded.add(self._include_stack.pop())

    def add_passage(self, passage: SourceText, directory: Path) -> None:
        document = Document(passage)
        self._size += len(passage.text)
        if self._size > limits.MAX_TOTAL_SIZE:
            limit = limits.MAX_TOTAL_SIZE // 2**20
            raise SrlangError(f"The {self.kind} are larger than the limit of {limit} MiB in all.")
        kept_from = 0
        for statement in parse(document, self.kind):
            if statement.tree.data == "include":
                self._record_passage(document.slice_source(kept_from, statement.start))
                kept_from = statement.end
                self._include(statement, directory)
            else:
                self.entries.append(statement)
            if len(self.entries) > limits.MAX_STATEMENTS:
                cause = f"There are more statements than the limit of {limits.MAX_STATEMENTS:,}."
                raise document.make_error(statement.start, cause)
        self._record_passage(document.slice_source(kept_from, None))

    def _record_passage(self, passage: SourceText) -> None:
        if passage.text.strip():
            self.passages.append(passage)

    def _include(self, statement: Statement, directory: Path) -> None:
        token = statement.tree.children[0]
        name = token[1:-1]
        try:
            if self.kind == "rules" and re.fullmatch(r"[\w-]*", name):
                self._add_shipped(name)
            else:
                self._add_file(Path(name) if name.startswith("~") else directory / name)
        except LanguageError:
            raise
        except SrlangError as error:
            raise statement.document.make_error(token, str(error)) from None
