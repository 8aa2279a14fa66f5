"""Parsing of `.rules` files."""

from collections.abc import Iterable, Iterator
from functools import cache

from srlang.errors import suggest_name
from srlang.expr.expression import Expr, Op
from srlang.language.declarations import read_vocabulary
from srlang.language.formulas import PatternReader
from srlang.language.resources import RULES_DIRECTORY
from srlang.language.sources import Source, SourceLoader
from srlang.language.statements import Guard, GuardTest, Rule, RuleSet, SourceText
from srlang.language.syntax import Document, Node, Statement
from srlang.language.vocabulary import FunctionDefinition, Vocabulary

GUARD_TESTS = {"const": GuardTest.CONST, "integer": GuardTest.INTEGER, "even": GuardTest.EVEN}
# Each comparison's test, and whether its sides swap.
# fmt: off
_COMPARISONS = {
    ">": (GuardTest.GREATER, False), ">=": (GuardTest.AT_LEAST, False),
    "≥": (GuardTest.AT_LEAST, False),
    "<": (GuardTest.GREATER, True), "<=": (GuardTest.AT_LEAST, True),
    "≤": (GuardTest.AT_LEAST, True),
    "!=": (GuardTest.UNEQUAL, False), "≠": (GuardTest.UNEQUAL, False),
}
# fmt: on


def load_rules(
    source: Source,
    columns: Iterable[str] | None = None,
    functions: Iterable[FunctionDefinition] = (),
) -> RuleSet:
    """Load rules from text, a path, a shipped set's name, a loaded set, None, or a list of those.

    If `columns` is given, every bare name must be in it. Rules may call `functions` as well as
    their own definitions. Soundness is checked separately, by `srlang.proving.rules.rule_check`.
    """
    if isinstance(source, RuleSet) and source.rules and not source.passages:
        return source  # built in code
    loader = SourceLoader("rules")
    loader.add(source)
    names = None if columns is None else list(columns)
    vocabulary = _read_definitions(loader, functions)
    rules = _read_rules(loader, names, vocabulary, shipped=False)
    return RuleSet(rules, tuple(loader.passages), tuple(vocabulary.functions.values()))


def load_rule_functions(source: Source) -> tuple[FunctionDefinition, ...]:
    """Return the functions that `source` defines, without reading its rules."""
    if isinstance(source, RuleSet) and source.rules and not source.passages:
        return source.functions
    loader = SourceLoader("rules")
    loader.add(source)
    return tuple(_read_definitions(loader, ()).functions.values())


def _read_definitions(loader: SourceLoader, functions: Iterable[FunctionDefinition]) -> Vocabulary:
    statements = (entry for entry in loader.entries if isinstance(entry, Statement))
    return read_vocabulary(statements, functions=functions)


@cache
def _load_shipped_rules(name: str) -> tuple[Rule, ...]:
    loader = SourceLoader("rules")
    path = RULES_DIRECTORY / f"{name}.rules"
    loader.add_passage(SourceText(path.name, path.read_text(encoding="utf-8")), RULES_DIRECTORY)
    return _read_rules(loader, None, _read_definitions(loader, ()), shipped=True)


def _read_rules(
    loader: SourceLoader, columns: list[str] | None, vocabulary: Vocabulary, shipped: bool
) -> tuple[Rule, ...]:
    rules: list[Rule] = []
    readers: dict[Document, PatternReader] = {}
    for entry in loader.entries:
        if isinstance(entry, str):
            rules += _load_shipped_rules(entry)
            continue
        if entry.tree.data == "define":
            continue
        if entry.document not in readers:
            readers[entry.document] = PatternReader(entry.document, columns, vocabulary)
        rules.append(_read_rule(entry, readers[entry.document], shipped))
    return tuple(dict.fromkeys(rules))


def _read_rule(statement: Statement, reader: PatternReader, shipped: bool) -> Rule:
    keyword, name, left_tree, arrow, right_tree, *guard_trees = statement.tree.children
    left, right = reader.read(left_tree), reader.read(right_tree)
    guards = tuple(guard for tree in guard_trees for guard in _read_guards(tree, reader))
    reversible = arrow in ("<=>", "⇔")
    document = statement.document
    if left.op == Op.HOLE:
        cause = "A left side that is one ?variable would match everything. Swap the sides."
        raise document.make_error(left_tree, cause)
    _require_bound(document, [right_tree, *guard_trees], left, "does not occur on the left side.")
    if reversible:
        if right.op == Op.HOLE:
            cause = "Read from right to left, this rule would match everything. Write => for <=>."
            raise document.make_error(right_tree, cause)
        message = "does not occur on the right side, so the rule cannot run backwards. Write =>."
        _require_bound(document, [left_tree], right, message)
    assumed = keyword.type == "ASSUME"
    return Rule(str(name), left, right, guards, reversible, assumed, shipped, statement.location)


def _require_bound(document: Document, trees: list[Node], binder: Expr, message: str) -> None:
    bound = {f"?{name}" for name in binder.get_names(Op.HOLE)}
    for tree in trees:
        for node in tree.iter_subtrees_topdown():
            token = node.children[0]
            if node.data == "leaf" and token.type == "HOLE" and str(token) not in bound:
                raise document.make_error(token, f"'{token}' is unbound: it {message}")


def _read_guards(tree: Node, reader: PatternReader) -> Iterator[Guard]:
    """Yield one test, or one guard per comparison of a chain such as 0 < ?a < 1."""
    if len(tree.children) == 1:
        yield _read_test(tree.children[0], reader)
        return
    sides = [_read_operand(side, reader) for side in tree.children[::2]]
    for symbol, left, right in zip(tree.children[1::2], sides, sides[1:], strict=False):
        test, swapped = _COMPARISONS[str(symbol)]
        yield Guard(test, right, left) if swapped else Guard(test, left, right)


def _read_test(tree: Node, reader: PatternReader) -> Guard:
    name, *arguments = tree.children
    if tree.data != "call" or name.lower() not in GUARD_TESTS:
        cause = "A guard is a comparison such as ?a > 0, or const(?a), integer(?a) or even(?a)."
        if tree.data == "call":
            cause += " " + suggest_name(name, GUARD_TESTS)
        raise reader.document.make_error(tree, cause)
    if len(arguments) != 1:
        raise reader.document.make_error(tree, f"'{name}' takes 1 argument. Join tests with 'and'.")
    return Guard(GUARD_TESTS[name.lower()], _read_operand(arguments[0], reader))


def _read_operand(tree: Node, reader: PatternReader) -> Expr:
    expr = reader.read(tree)
    if any(node.op == Op.PARAM for node in expr.iter_nodes()):
        cause = "A guard cannot speak of 'param', which takes any value. Use a ?variable."
        raise reader.document.make_error(tree, cause)
    return expr
