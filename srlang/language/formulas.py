"""Syntax trees to expressions: formulas, and the patterns of rules."""

import math
import unicodedata
from collections.abc import Callable, Iterable
from functools import partial

from lark import Tree

from srlang.errors import SrlangError, suggest_name
from srlang.expr.expression import Expr, Op, call, hole, number, variable
from srlang.expr.operators import BY_ALIAS, BY_NAME, find_operator
from srlang.expr.printing import NAMES_OF_PI
from srlang.language import limits
from srlang.language.names import ColumnIndex, read_name
from srlang.language.statements import SourceText
from srlang.language.syntax import Document, Node, parse
from srlang.language.vocabulary import Vocabulary

_BINARY = {"PLUS": Op.ADD, "MINUS": Op.SUB, "TIMES": Op.MUL, "DIVIDE": Op.DIV, "POWER": Op.POW}
_RESERVED = {"param": Expr(Op.PARAM), "inf": number(math.inf)}
_log = partial(call, Op.LOG)

_SHORTHANDS: dict[str, Callable[[Expr], Expr]] = {
    "log10": lambda a: _log(a) / _log(10),
    "log2": lambda a: _log(a) / _log(2),
    "log1p": lambda a: _log(a + 1),
    "expm1": lambda a: call(Op.EXP, a) - 1,
}
FUNCTION_NAMES = [name for name in BY_NAME if name.isidentifier()]
OTHER_FUNCTION_NAMES = [*filter(str.isidentifier, BY_ALIAS), *_SHORTHANDS]


def is_built_in(function: str) -> bool:
    return find_operator(function) is not None or function.lower() in _SHORTHANDS


def parse_formula(
    text: str, columns: Iterable[str] = (), vocabulary: Vocabulary | None = None
) -> Expr:
    """Parse `text`. Names are variables, but `pi` is the constant unless it is in `columns`.

    The lets, functions and known constants of `vocabulary` are expanded.
    """
    document = _make_document("<formula>", text)
    return FormulaReader(document, columns, vocabulary).read(parse(document, "formula")[0].tree)


def parse_pattern(
    text: str, columns: Iterable[str] | None = None, vocabulary: Vocabulary | None = None
) -> Expr:
    """Parse a formula with ?holes. If `columns` is given, every bare name must be in it."""
    document = _make_document("<pattern>", text)
    return PatternReader(document, columns, vocabulary).read(parse(document, "formula")[0].tree)


def _make_document(file: str, text: object) -> Document:
    if not isinstance(text, str):
        raise SrlangError(f"A formula is text such as '2*x + 1', not {type(text).__name__}.")
    return Document(SourceText(file, text))


class FormulaReader:
    """Builds expressions from syntax trees. Subclasses override how names and holes resolve."""

    def __init__(
        self, document: Document, columns: Iterable[str] = (), vocabulary: Vocabulary | None = None
    ) -> None:
        self.document, self.vocabulary = document, vocabulary or Vocabulary()
        self.columns = ColumnIndex(columns)

    def read(self, tree: Node) -> Expr:
        pending, order = [tree], []
        while pending:
            node = pending.pop()
            branches = [child for child in node.children if isinstance(child, Tree)]
            order.append((node, len(branches)))
            pending += branches
        stack: list[Expr] = []
        for node, arity in reversed(order):
            first = len(stack) - arity
            stack[first:] = [self._build_node(node, stack[first:])]
            if stack[-1].size > limits.MAX_NODES:
                cause = f"This formula has more nodes than the limit of {limits.MAX_NODES:,}."
                raise self.document.make_error(tree, cause)
        return stack[0]

    def _build_node(self, node: Node, args: list[Expr]) -> Expr:
        first = node.children[0]
        match node.data:
            case "leaf" if first.type == "NUMBER":
                return self._read_number(first, first)
            case "leaf" if first.type == "HOLE":
                return self.read_hole(first)
            case "leaf":
                return self.read_identifier(first, read_name(self.document, first))
            case "binary":
                return call(_BINARY[node.children[1].type], *args)
            case "superscript":
                exponent = node.children[1]
                digits = unicodedata.normalize("NFKC", exponent)
                return call(Op.POW, args[0], self._read_number(exponent, digits))
            case "prefix" if first.type == "MINUS":
                is_literal = node.children[1].data == "leaf" and args[0] == number(args[0].value)
                return number(-args[0].value) if is_literal else -args[0]
            case "call":
                return self._read_call(first, args)
        return args[0]  # in brackets, or after a plus sign

    def _read_number(self, token: Node, text: str) -> Expr:
        if text == "∞":
            return number(math.inf)
        value = float(text.replace("−", "-"))
        is_zero = not text.lower().partition("e")[0].strip("−0.")
        if math.isinf(value) or (value == 0 and not is_zero):
            cause = "This number is beyond float64, whose magnitudes run from 5e-324 to 1.8e308."
            raise self.document.make_error(token, cause)
        return number(value)

    def _read_call(self, token: Node, args: list[Expr]) -> Expr:
        name = read_name(self.document, token).lower()
        operator, defined = find_operator(name), self.vocabulary.functions.get(token)
        if not (defined or is_built_in(name)):
            return self.read_unknown_call(token, args)
        arity = operator.arity if operator else len(defined.arguments) if defined else 1
        if len(args) != arity:
            expected = "1 argument" if arity == 1 else f"{arity} arguments"
            raise self.document.make_error(token, f"'{token}' takes {expected}, not {len(args)}.")
        if defined:
            return defined.expand_call(args)
        return call(operator.op, *args) if operator else _SHORTHANDS[name](*args)

    def read_unknown_call(self, token: Node, args: list[Expr]) -> Expr:
        name = token.lower()
        if self.columns.find(token) is not None or len(name) == 1 or name in ("pi", "param"):
            hint = f"To multiply, write {token}*(...)."
        else:
            hint = suggest_name(name, [*FUNCTION_NAMES, *self.vocabulary.functions])
        raise self.document.make_error(token, f"Unknown function '{token}'. {hint}")

    def read_hole(self, token: Node) -> Expr:
        cause = f"'{token}' belongs in a rule or a pattern. In a formula, leave out the '?'."
        raise self.document.make_error(token, cause)

    def read_identifier(self, token: Node, name: str) -> Expr:
        is_bare = token.type == "NAME"
        if is_bare and name in _RESERVED:
            return _RESERVED[name]
        if (column := self.columns.find(name)) is not None:
            return variable(column)
        if (value := self.vocabulary.get_known_value(name)) is not None:
            return value
        if is_bare and name in NAMES_OF_PI:
            return number(math.pi)
        return self.read_unknown_name(token, name)

    def read_unknown_name(self, token: Node, name: str) -> Expr:
        return variable(name)


class PatternReader(FormulaReader):
    def __init__(
        self,
        document: Document,
        columns: Iterable[str] | None,
        vocabulary: Vocabulary | None = None,
    ) -> None:
        super().__init__(document, () if columns is None else columns, vocabulary)
        self.checks_names = columns is not None

    def read_hole(self, token: Node) -> Expr:
        return hole(token[1:])

    def read_unknown_name(self, token: Node, name: str) -> Expr:
        if token.type == "NAME" and name.lower() == "param":
            return _RESERVED["param"]
        if name in self.vocabulary.parameters and self.checks_names:
            return Expr(Op.SHARED, name=name)
        if self.checks_names:
            cause = f"Unknown column '{name}'. {self.columns.suggest(name)}"
            if name.isidentifier():
                cause += f" To match any expression, write ?{name}."
            raise self.document.make_error(token, cause)
        return variable(name)
