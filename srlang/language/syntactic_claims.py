"""Claims about a formula's syntax: `units`, `uses` and `forbid`."""

import math
from dataclasses import dataclass, replace

from lark import Tree

from srlang.errors import find_nearest_name
from srlang.expr.expression import Expr, call, hole
from srlang.expr.operators import find_operator
from srlang.language.claim_kinds import ComparisonChain, Limit, evaluate_constant, make_model_leaf
from srlang.language.declarations import read_dimension
from srlang.language.dimensions import Dimension
from srlang.language.formulas import FUNCTION_NAMES, PatternReader
from srlang.language.language_error import LanguageError
from srlang.language.name_resolver import NameResolver
from srlang.language.names import read_name
from srlang.language.statements import Claim, Constraint
from srlang.language.syntax import Node, Statement


@dataclass(frozen=True)
class Units(Claim):
    """All `units` statements. An input that they omit is dimensionless."""

    inputs: dict[str, Dimension]
    target: Dimension | None  # None if it is not stated
    target_values: tuple[float, ...] = ()  # numbers that other claims equate the model with


@dataclass(frozen=True)
class Uses(Claim):
    inputs: tuple[str, ...]


@dataclass(frozen=True)
class Forbid(Claim):
    """No match of `patterns` occurs; if `within` is given, inside the bindings of its ?holes."""

    patterns: tuple[Expr, ...]
    within: tuple[Expr, ...]


def read_units(reader: NameResolver, statement: Statement) -> Units | None:
    """Return the Units claim, or None after merging `statement` into the existing one."""
    document, parts = statement.document, statement.tree.children
    position = next((i for i, c in enumerate(reader.stated) if isinstance(c, Units)), None)
    earlier = None if position is None else reader.stated[position]
    stated: dict[str | None, Dimension] = {}  # the target's are under None
    if isinstance(earlier, Units):
        stated.update(earlier.inputs.items())
        stated |= {} if earlier.target is None else {None: earlier.target}
    for token, units in zip(parts[::2], parts[1::2], strict=True):
        name, dimension = read_name(document, token), read_dimension(document, units)
        if name in reader.vocabulary.constants:
            raise document.make_error(
                token, f"Give a constant's units on its line: constant {name}: ..."
            )
        if name in reader.vocabulary.parameters and reader.variables is not None:
            raise document.make_error(
                token, f"'{name}' is fitted. Write 'constant {name}: {units}'."
            )
        key = None if reader.names_model(name) else reader.variable(token)
        if stated.setdefault(key, dimension) != dimension:
            raise document.make_error(token, f"'{name}' has other units already. Keep one.")
    inputs = {name: dimension for name, dimension in stated.items() if name is not None}
    if position is None or not isinstance(earlier, Units):
        return Units(statement.text, statement.location, inputs, stated.get(None))
    text = f"{earlier.text}, {statement.text[len('units') :].strip()}"
    reader.stated[position] = replace(earlier, text=text, inputs=inputs, target=stated.get(None))
    return None


def attach_target_values(stated: tuple[Constraint | Claim, ...]) -> tuple[Constraint | Claim, ...]:
    """Return `stated` with the numbers of `limit f -> 20` and `f = 20` recorded in its Units."""
    pairs = [(each.subject, each.value) for each in stated if isinstance(each, Limit)]
    links = (c for each in stated if isinstance(each, ComparisonChain) for c in each.comparisons)
    for link in (link for link in links if link.relation == "="):
        pairs += [(link.left, link.right), (link.right, link.left)]
    numbers = (evaluate_constant(value) for left, value in pairs if left == make_model_leaf())
    values = tuple(dict.fromkeys(value for value in numbers if value and math.isfinite(value)))
    return tuple(
        replace(each, target_values=values) if isinstance(each, Units) else each for each in stated
    )


def read_uses(reader: NameResolver, statement: Statement) -> Uses:
    names: list[str] = []
    for token in statement.tree.children:
        value = reader.vocabulary.values.get(read_name(statement.document, token))
        names += value.get_names() if value and value.get_names() else [reader.variable(token)]
    return Uses(statement.text, statement.location, tuple(dict.fromkeys(names)))


def read_forbid(reader: NameResolver, statement: Statement) -> Forbid:
    columns = None if reader.variables is None else list(reader.variables)
    patterns = PatternReader(statement.document, columns, reader.vocabulary)

    def read_pattern(part: Node) -> Expr:
        """Read a pattern. A bare function name matches every call of that function."""
        word = part.children[0] if isinstance(part, Tree) and part.data == "leaf" else part
        if isinstance(word, str) and patterns.columns.find(word) is None:
            if function := reader.vocabulary.functions.get(word):
                return function.body
            if operator := find_operator(word):
                return call(operator.op, *map(hole, "ab"[: operator.arity]))
        try:
            return patterns.read(part)
        except LanguageError:
            functions = [*FUNCTION_NAMES, *reader.vocabulary.functions]
            nearest = isinstance(word, str) and find_nearest_name(
                word, [*(columns or ()), *functions]
            )
            if nearest not in functions:
                raise
            cause = f"'{word}' is no function and no column. Did you mean '{nearest}'?"
            raise statement.document.make_error(word, cause) from None

    inner, *outer = (tuple(map(read_pattern, group.children)) for group in statement.tree.children)
    return Forbid(statement.text, statement.location, inner, outer[0] if outer else ())
