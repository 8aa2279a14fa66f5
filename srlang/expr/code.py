"""Source code generation for a formula, preserving the operation order of `predict`."""

import math
from collections.abc import Sequence
from reprlib import repr as brief

from srlang.errors import SrlangError, suggest_name
from srlang.expr.code_languages import BY_LANGUAGE, GeneratedFunction, Language
from srlang.expr.expression import Expr, Op, call, number
from srlang.expr.operators import A, B, evaluate, substitute
from srlang.expr.overflow import absorbs_infinity, clamp_exponentials
from srlang.expr.printing import Fragment, Precedence, format_infix, format_negation
from srlang.expr.sign_normalization import normalize_signs

LANGUAGES = tuple(BY_LANGUAGE)

_MAX_FRAGMENT_LENGTH = 160  # longer ones are assigned to temporaries: compilers limit nesting
_MAX_INTEGER_EXPONENT = 10**9
# Used when the target language has no template for the operator.
_EXPANSIONS = {
    Op.RECIP: call(Op.DIV, 1, A),
    Op.SQUARE: call(Op.POW, A, 2),
    Op.CUBE: call(Op.POW, A, 3),
    Op.POWABS: call(Op.POW, call(Op.ABS, A), B),
    Op.AQ: A / call(Op.SQRT, call(Op.POW, B, 2) + 1),
}


def to_code(expr: Expr, arguments: Sequence[str], language: str, name: str = "f") -> str:
    """Return a function of the columns `arguments` in `language`; for Excel, a cell formula."""
    syntax = resolve_language(language, name)
    return syntax.format_function(CodeGenerator(syntax, arguments, name).generate_function(expr))


def resolve_language(language: str, name: str) -> Language:
    """Return the syntax of `language`. Raise if that or the function's `name` is invalid."""
    if not isinstance(language, str) or language.lower() not in BY_LANGUAGE:
        hint = suggest_name(str(language).lower(), LANGUAGES)
        raise SrlangError(f"Unknown language {brief(language)}. {hint}")
    if not isinstance(name, str):
        raise SrlangError(f"The function's name must be text, such as 'f', not {brief(name)}.")
    return BY_LANGUAGE[language.lower()]


class CodeGenerator:
    def __init__(self, language: Language, arguments: Sequence[str], name: str) -> None:
        self._language, self._identifiers = language, language.make_allocator()
        self._name = self._identifiers.allocate(name)
        self._arguments = language.name_columns(arguments, self._identifiers)
        self._assignments: list[tuple[str, str]] = []

    def allocate_identifier(self, name: str) -> str:
        return self._identifiers.allocate(name)

    def generate_function(self, expr: Expr) -> GeneratedFunction:
        """Return the parts of a function. The assignments include those of earlier calls."""
        normalized = normalize_signs(expr.fold(self._expand_node).fold(_fold_constants))
        result, nodes = normalized.fold(self._format_node).text, list(normalized.iter_nodes())
        used = {
            self._arguments[node.name] for node in nodes if not node.args and node.op != Op.NUMBER
        }
        operators = {node.op for node in nodes}
        return GeneratedFunction(
            self._name, self._arguments, used, operators, self._assignments, result
        )

    def _expand_node(self, node: Expr, args: list[Expr]) -> Expr:
        node = Expr(node.op, tuple(args)) if args else node
        if node.op in _EXPANSIONS and node.op not in self._language.templates:
            return substitute(_EXPANSIONS[node.op], node)
        return node

    def _format_node(self, node: Expr, args: list[Fragment]) -> Fragment:
        if not args:
            return self._format_leaf(node)
        args = [
            self._assign_temporary(arg) if len(arg.text) > _MAX_FRAGMENT_LENGTH else arg
            for arg in args
        ]
        if self._language.overflow_guard:
            args = [self._guard_overflow(node, *pair) for pair in enumerate(args)]
        if node.op == Op.NEG:
            return format_negation(args[0])
        if node.op in (Op.ADD, Op.SUB, Op.MUL, Op.DIV):
            # Fortran allows no sign after an operator.
            signed = args[1].text.startswith("-")
            return format_infix(
                node.op, args[0], Fragment(f"({args[1].text})") if signed else args[1]
            )
        if node.op == Op.POW and _is_small_integer(
            exponent := node.args[1]
        ):  # a base may be negative
            args[1] = _make_literal(str(int(exponent.value)))
        return self._language.format_operation(node, args)

    def _guard_overflow(self, node: Expr, index: int, fragment: Fragment) -> Fragment:
        argument = node.args[index]
        if (
            not absorbs_infinity(node, index)
            or (clamped := clamp_exponentials(argument)) == argument
        ):
            return fragment
        return Fragment(
            self._language.overflow_guard.format(
                fragment.text, clamped.fold(self._format_node).text
            )
        )

    def _format_leaf(self, node: Expr) -> Fragment:
        if node.op == Op.NUMBER:
            return _make_literal(self._language.format_number(float(node.value)))
        if node.op in (Op.PARAM, Op.HOLE) or node.name not in self._arguments:
            raise SrlangError(f"'{node!r}' has no value: it is not among the function's arguments.")
        return Fragment(self._arguments[node.name])

    def _assign_temporary(self, fragment: Fragment) -> Fragment:
        if not self._language.has_variables:
            return fragment
        self._assignments.append(
            (self._identifiers.allocate(f"part{len(self._assignments) + 1}"), fragment.text)
        )
        return Fragment(self._assignments[-1][0])


def _fold_constants(node: Expr, args: list[Expr]) -> Expr:
    """Fold a constant node: Fortran rejects overflow, and PyTorch rejects scalar arguments."""
    node = Expr(node.op, tuple(args)) if args else node
    is_constant = args and all(arg.op == Op.NUMBER for arg in args)
    return number(evaluate(node, {})) if is_constant else node


def _is_small_integer(node: Expr) -> bool:
    small = node.op == Op.NUMBER and abs(node.value) < _MAX_INTEGER_EXPONENT
    return small and node.value == math.floor(node.value)


def _make_literal(text: str) -> Fragment:
    return Fragment(text, Precedence.SIGNED if text.startswith("-") else Precedence.ATOM)
