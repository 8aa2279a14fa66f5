"""Parsing of declarations: let, define, constant, form, shared, random and cost."""

import math
from collections.abc import Callable, Iterable

from lark import Tree

from srlang.errors import SrlangError, suggest_name
from srlang.expr.expression import Expr, Op, hole, variable
from srlang.expr.operators import BY_NAME, evaluate, find_operator
from srlang.expr.printing import NAMES_OF_PI
from srlang.language.dimensions import DIMENSIONLESS, Dimension
from srlang.language.formulas import FormulaReader, is_built_in
from srlang.language.language_error import format_reference
from srlang.language.names import ColumnIndex, read_name
from srlang.language.syntax import Document, Node, Statement
from srlang.language.unit_parsing import parse_units
from srlang.language.vocabulary import Form, FormCall, FunctionDefinition, Vocabulary

MAX_COST = 20
_DEFINITIONS = ("let", "define", "constant")
DECLARATIONS = (*_DEFINITIONS, "form", "shared", "random", "cost")


def read_dimension(document: Document, token: Node) -> Dimension:
    try:
        return parse_units(str(token))
    except SrlangError as error:
        raise document.make_error(token, str(error)) from None


def read_vocabulary(
    statements: Iterable[Statement],
    columns: ColumnIndex | None = None,
    target: str | None = None,
    functions: Iterable[FunctionDefinition] = (),
    parameters: Iterable[str] = (),
) -> Vocabulary:
    """Return the declarations in `statements`, given external `functions` and `parameters`."""
    reader = _DeclarationReader(columns, target, list(parameters))
    for function in functions:
        reader.vocabulary.functions[function.name] = function
        reader.vocabulary.locations[function.name] = function.location
    found = [statement for statement in statements if statement.tree.data in DECLARATIONS]
    reader.defined = {str(s.tree.children[0]) for s in found if s.tree.data in _DEFINITIONS}
    for kinds in _DEFINITIONS, ("form",), ("shared", "random", "cost"):
        for statement in found:
            if statement.tree.data in kinds:
                reader.read(statement)
    return reader.vocabulary


class _BodyReader(FormulaReader):
    """Reads the right side of a declaration, delegating unknown names to callbacks."""

    def __init__(
        self,
        document: Document,
        vocabulary: Vocabulary,
        on_word: Callable[[Node, str], Expr | None],
        on_call: Callable[[Node, list[Expr]], Expr | None],
    ) -> None:
        super().__init__(document, (), vocabulary)
        self._on_word, self._on_call = on_word, on_call

    def read_identifier(self, token: Node, name: str) -> Expr:
        return self._on_word(token, name) or super().read_identifier(token, name)

    def read_unknown_call(self, token: Node, args: list[Expr]) -> Expr:
        return self._on_call(token, args) or super().read_unknown_call(token, args)


class _DeclarationReader:
    def __init__(
        self, columns: ColumnIndex | None, target: str | None, parameters: list[str]
    ) -> None:
        self.columns, self.target, self.parameters = columns, target, parameters
        self.vocabulary = Vocabulary()
        self.defined: set[str] = set()  # on any line

    def read(self, statement: Statement) -> None:
        self._statement, self._document = statement, statement.document
        self._error = statement.document.make_error
        getattr(self, f"_{statement.tree.data}")(*statement.tree.children)

    def _find_column(self, name: str) -> str | None:
        return None if self.columns is None else self.columns.find(name)

    def _declare_name(self, token: Node) -> str:
        name, location = read_name(self._document, token), self._statement.location
        if self._find_column(name) is not None or name == self.target:
            raise self._error(token, f"This would hide the column '{name}'. Choose another name.")
        if name in ("f", "param", "inf", *NAMES_OF_PI):
            raise self._error(token, f"'{name}' has a meaning already. Choose another name.")
        if name in self.vocabulary.locations:
            reference = format_reference(self.vocabulary.locations[name], location)
            raise self._error(token, f"'{name}' is already defined on {reference}. Keep one.")
        self.vocabulary.locations[name] = location
        return name

    def _reject_undefined(self, token: Node, *_: object) -> None:
        if token == self._statement.tree.children[0]:
            cause = f"'{token}' is defined by itself, so it would never end. Write it out."
            raise self._error(token, cause)
        if token in self.defined and token not in self.vocabulary.locations:
            raise self._error(token, f"'{token}' is defined further down. Move that line up.")

    def _read_body(self, tree: Node, on_word: Callable[[Node, str], Expr | None]) -> Expr:
        body = _BodyReader(self._document, self.vocabulary, on_word, self._reject_undefined)
        expr = body.read(tree)
        if any(node.op == Op.PARAM for node in expr.iter_nodes()):
            cause = "'param' cannot stand here. Name the fitted number, as in 'constant k: 1'."
            raise self._error(tree, cause)
        return expr

    def _resolve_name(self, token: Node, name: str) -> Expr | None:
        """Return the column or earlier definition called `name`, or None."""
        if (column := self._find_column(name)) is not None:
            return variable(column)
        if name == self.target:
            raise self._error(token, f"'{name}' is the target, so a formula cannot use it.")
        return self.vocabulary.values.get(name)

    def _let(self, token: Node, tree: Node) -> None:
        def on_word(token: Node, name: str) -> Expr | None:
            if (known := self._resolve_name(token, name)) is not None:
                return known
            self._reject_undefined(token)
            if self.columns is not None and name not in ("param", "inf", *NAMES_OF_PI):
                raise self._error(token, f"Unknown column '{name}'. {self.columns.suggest(name)}")
            return None

        name = self._declare_name(token)
        self.vocabulary.values[name] = self._read_body(tree, on_word)

    def _define(self, token: Node, *rest: Node) -> None:
        *argument_tokens, tree = rest
        arguments = tuple(read_name(self._document, each) for each in argument_tokens)

        def on_word(token: Node, name: str) -> Expr | None:
            if name in arguments:
                return hole(name)
            value = self.vocabulary.values.get(name)
            if name not in ("inf", *NAMES_OF_PI) and (value is None or value.op != Op.NUMBER):
                raise self._error(token, f"'{name}' is no argument of this function. Add it.")
            return None

        if is_built_in(token):
            raise self._error(token, f"'{token}' is a built-in function. Choose another name.")
        body = self._read_body(tree, on_word)
        for position, (argument, source) in enumerate(zip(arguments, argument_tokens, strict=True)):
            if argument in arguments[:position]:
                raise self._error(source, f"Two arguments are called '{argument}'. Rename one.")
            if argument not in body.get_names(Op.HOLE):
                raise self._error(source, f"The function never uses '{argument}'. Leave it out.")
        function = FunctionDefinition(str(token), arguments, body, self._statement.location)
        if self.vocabulary.functions.get(function.name) != function:  # both files may have it
            self.vocabulary.functions[self._declare_name(token)] = function

    def _constant(self, token: Node, *rest: Node) -> None:
        def on_word(token: Node, name: str) -> Expr | None:
            value = self.vocabulary.values.get(name)
            if name not in NAMES_OF_PI and (value is None or value.op != Op.NUMBER):
                self._reject_undefined(token)
                raise self._error(token, f"Expected a number, but found '{name}'. Use 'let'.")
            return None

        name, dimension = self._declare_name(token), DIMENSIONLESS
        value = Expr(Op.SHARED, name=name)
        for part in rest:
            if isinstance(part, Tree):
                number = float(evaluate(self._read_body(part, on_word), {}))
                if not math.isfinite(number):
                    raise self._error(part, "This constant is no finite number.")
                value = Expr(Op.NUMBER, name=name, value=number)
            else:
                dimension = read_dimension(self._document, part)
        self.vocabulary.values[name], self.vocabulary.constants[name] = value, dimension

    def _form(self, tree: Node) -> None:
        statement, calls = self._statement, list[FormCall]()
        if self.vocabulary.form is not None:
            reference = format_reference(self.vocabulary.form.location, statement.location)
            raise self._error(statement.start, f"There is already a form on {reference}. Keep one.")

        def on_word(token: Node, name: str) -> Expr | None:
            if name == "param" and token.type == "NAME":
                raise self._error(token, "In a form, give each parameter a name, such as a or k.")
            if (known := self._resolve_name(token, name)) or name in ("inf", *NAMES_OF_PI):
                return known
            return Expr(Op.SHARED, name=name)

        def on_call(token: Node, args: list[Expr]) -> Expr | None:
            if self._find_column(token) is not None or token in (
                *self.vocabulary.values,
                *NAMES_OF_PI,
            ):
                raise self._error(
                    token, f"'{token}' is no function. To multiply, write {token}*(...)."
                )
            if any(argument.get_names(Op.HOLE) for argument in args):
                cause = (
                    f"An unknown function cannot stand inside another. Give '{token}' its inputs."
                )
                raise self._error(token, cause)
            if self.columns is not None and not any(argument.get_names() for argument in args):
                words = [name for argument in args for name in argument.get_names(Op.SHARED)]
                hint = self.columns.suggest(words[0] if words else "")
                raise self._error(token, f"No argument of '{token}' has a column in it. {hint}")
            if any(c.function == token and len(c.arguments) != len(args) for c in calls):
                raise self._error(token, f"Give '{token}' the same number of arguments each time.")
            calls.append(FormCall(str(token), tuple(args)))
            return hole(str(len(calls) - 1))

        body = _BodyReader(self._document, self.vocabulary, on_word, on_call).read(tree)
        form = Form(body, tuple(calls), statement.text, statement.location)
        for name in form.arities.keys() & form.get_names(Op.SHARED):
            raise self._error(tree, f"'{name}' is both a function and a parameter. Rename one.")
        self.vocabulary.form = form

    def _shared(self, *tokens: Node) -> None:
        self.vocabulary.shared += self._read_parameter_names(tokens, self.vocabulary.shared)

    def _random(self, *tokens: Node) -> None:
        self.vocabulary.random += self._read_parameter_names(tokens, self.vocabulary.random)

    def _read_parameter_names(
        self, tokens: Iterable[Node], listed: tuple[str, ...]
    ) -> tuple[str, ...]:
        """Return the parameters that `tokens` name and that are not yet `listed`."""
        names = []
        known = [*self.vocabulary.parameters, *self.parameters]
        for token in tokens:
            name = read_name(self._document, token)
            if self.columns is not None and name not in known:
                cause = f"'{name}' is no parameter of a 'form', and no fitted 'constant'."
                raise self._error(
                    token, f"{cause} {suggest_name(name, known) if known else ''}".strip()
                )
            if name in listed:
                continue
            if name in (*self.vocabulary.shared, *self.vocabulary.random):
                raise self._error(token, f"'{name}' cannot be both shared and random. Keep one.")
            names.append(name)
        return tuple(dict.fromkeys(names))

    def _cost(self, *parts: Node) -> None:
        declared = ["param", *self.vocabulary.functions, *self.vocabulary.values]
        for token, number in zip(parts[::2], parts[1::2], strict=True):
            operator = find_operator(token)
            if token not in declared and operator is None:
                hint = suggest_name(token, [*BY_NAME, *declared])
                raise self._error(token, f"'{token}' is no operator, function or let. {hint}")
            name = str(token) if token in declared or operator is None else operator.name
            cost = math.inf if number == "∞" else float(number.replace("−", "-"))
            if cost > MAX_COST:
                cause = f"A cost is from 0 to {MAX_COST}. To rule it out, write 'forbid {token}'."
                raise self._error(number, cause)
            if self.vocabulary.costs.setdefault(name, cost) != cost:
                raise self._error(token, f"'{token}' has another cost already. Keep one.")
