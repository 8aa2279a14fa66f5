"""Parsing of text into Lark syntax trees."""

import hashlib
import re
import sys
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from io import BytesIO
from typing import Any, Literal, get_args

import lark
from lark import Lark, Token, Tree, UnexpectedInput
from lark.lark import PostLex

from srlang.disk_cache import read_entry, write_entry
from srlang.errors import SrlangError
from srlang.language import limits
from srlang.language.language_error import LanguageError
from srlang.language.location import Location
from srlang.language.resources import GRAMMAR_FILE
from srlang.language.statements import SourceText
from srlang.language.syntax_messages import describe_syntax_error

Kind = Literal["formula", "rules", "constraints"]
Node = Any  # a lark Tree or Token; which one, the grammar says

_QUOTED_NAME_OR_BREAK = re.compile(r"(`[^`]*`)|(?<! ) *(?:#[^\r\n]*)?[\r\n]\s*")


class _NewlinePostLexer(PostLex):
    """Accepts newline tokens in every state: formulas skip them, and statements report them."""

    always_accept = ("_NEWLINE",)

    def process(self, stream: Iterator[Token]) -> Iterator[Token]:
        return stream


@cache
def _load_grammar() -> Lark:
    """Return the parser. Its tables are cached on disk, since they take 0.1 s to build."""
    grammar, starts = GRAMMAR_FILE.read_text(encoding="utf-8"), get_args(Kind)
    key = repr((grammar, starts, lark.__version__, sys.version))
    name = f"grammar-{hashlib.sha256(key.encode()).hexdigest()[:32]}"
    if (content := read_entry(name)) is not None:
        return Lark.load(BytesIO(content))
    parser = Lark(grammar, parser="lalr", start=list(starts), postlex=_NewlinePostLexer())
    parser.save(saved := BytesIO())
    write_entry(name, saved.getvalue())
    return parser


class Document:
    """A source text that maps offsets to locations."""

    def __init__(self, passage: SourceText) -> None:
        self.passage = passage
        self.text = passage.text
        if len(self.text) > limits.MAX_FILE_SIZE:
            raise SrlangError(
                f"{passage.file} is longer than the limit of {limits.MAX_FILE_SIZE:,} characters."
            )

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(match.end() for match in re.finditer(r"\r\n?|\n", self.text))]

    def locate(self, position: int) -> Location:
        starts = self._line_starts
        line = bisect_right(starts, position) - 1
        end = starts[line + 1] if line + 1 < len(starts) else len(self.text)
        text = self.text[starts[line] : end].rstrip("\r\n")
        column = position - starts[line] + 1
        return Location(self.passage.file, self.passage.first_line + line, column, text)

    def make_error(self, node: Node | int, cause: str) -> LanguageError:
        """Return an error located at `node`: an offset, a token, or a tree's first token."""
        while isinstance(node, Tree):
            node = node.children[0]
        position = node.start_pos if isinstance(node, Token) else node
        return LanguageError(self.locate(position or 0), cause)

    def slice_source(self, start: int, end: int | None) -> SourceText:
        return SourceText(self.passage.file, self.text[start:end], self.locate(start).line)


@dataclass(frozen=True)
class Statement:
    document: Document
    tree: Node
    tokens: tuple[Node, ...]  # including the keywords and punctuation that the tree omits

    @property
    def start(self) -> int:
        return self.tokens[0].start_pos

    @property
    def end(self) -> int:
        return self.tokens[-1].end_pos

    @property
    def text(self) -> str:
        """The source text, joined into one line."""
        written = self.document.text[self.start : self.end]
        return _QUOTED_NAME_OR_BREAK.sub(lambda match: match[1] or " ", written)

    @property
    def location(self) -> Location:
        return self.document.locate(self.start)


class _TokenTracker:
    """Tracks consumed tokens, for size limits, error messages and statement offsets."""

    def __init__(self, document: Document) -> None:
        self.document = document
        self.tokens: list[Node] = []  # of the current statement
        self.open_brackets: list[Node] = []
        self.statement_tokens: list[tuple[Node, ...]] = []

    def record_token(self, token: Token) -> None:
        if token.type == "_NEWLINE":
            self.end_statement()
            return
        self.tokens.append(token)
        if token.type in ("_OPEN", "_OPEN_SQUARE"):
            self.open_brackets.append(token)
        elif token.type in ("_CLOSE", "_CLOSE_SQUARE"):
            self.open_brackets.pop()
        if len(self.open_brackets) > limits.MAX_NESTING:
            cause = f"Brackets are nested deeper than the limit of {limits.MAX_NESTING:,}."
            raise self.document.make_error(token, cause)
        if len(self.tokens) > limits.MAX_TOKENS:
            cause = f"This is too long: the limit for a formula is {limits.MAX_NODES:,} nodes."
            raise self.document.make_error(token, cause)

    def end_statement(self) -> None:
        if not self.tokens:
            return
        if len(self.statement_tokens) == limits.MAX_STATEMENTS:
            cause = f"There are more statements than the limit of {limits.MAX_STATEMENTS:,}."
            raise self.document.make_error(self.tokens[0], cause)
        self.statement_tokens.append(tuple(self.tokens))
        self.tokens = []


def parse(document: Document, kind: Kind) -> list[Statement]:
    """Return the statements of `document`. A formula is a single statement."""
    parser = _load_grammar().parse_interactive(document.text, start=kind)
    tracker = _TokenTracker(document)
    try:
        for token in parser.lexer_thread.lex(parser.parser_state):
            if kind != "formula" or token.type != "_NEWLINE":
                parser.feed_token(token)
                tracker.record_token(token)
        if kind != "formula":
            parser.feed_token(Token("_NEWLINE", ""))
        tree = parser.feed_eof()
    except UnexpectedInput as error:
        found = getattr(error, "token", None)
        if found is not None and found.type in ("_NEWLINE", "$END"):
            position = None
        else:
            position = error.pos_in_stream
        expected, brackets = parser.accepts(), tracker.open_brackets
        failure = describe_syntax_error(document.text, position, expected, tracker.tokens, brackets)
    else:
        tracker.end_statement()
        return [
            Statement(document, child, tokens)
            for child, tokens in zip(tree.children, tracker.statement_tokens, strict=True)
        ]
    raise document.make_error(*failure)  # outside `except`: Lark's error is not picklable
