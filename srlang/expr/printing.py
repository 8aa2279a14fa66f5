"""Expressions as text."""

import math
from collections.abc import Collection
from enum import IntEnum
from typing import NamedTuple

from srlang.expr.expression import Expr, Op
from srlang.expr.operators import OPERATORS
from srlang.expr.sign_normalization import normalize_signs

NAMES_OF_PI = ("pi", "π")
_MAX_INTEGER = 1e12  # larger floats may be integers only through limited precision


class Precedence(IntEnum):
    """Python's operator precedence levels, from lowest to highest."""

    SUM = 0
    PRODUCT = 1
    SIGNED = 2
    POWER = 3
    ATOM = 4


class Fragment(NamedTuple):
    text: str
    precedence: Precedence = Precedence.ATOM

    def parenthesize(self, minimum: Precedence) -> str:
        """Return the text, in parentheses if its precedence is below `minimum`."""
        return self.text if self.precedence >= minimum else f"({self.text})"


_INFIX = {
    Op.ADD: (" + ", Precedence.SUM),
    Op.SUB: (" - ", Precedence.SUM),
    Op.MUL: ("*", Precedence.PRODUCT),
    Op.DIV: ("/", Precedence.PRODUCT),
}


def quote_name(name: str) -> str:
    """Return the column `name` in formula syntax, in backticks if necessary."""
    # Python allows a middle dot in identifiers, but srlang parses it as multiplication.
    if name.isidentifier() and name not in ("param", "inf") and "·" not in name:
        return name
    return "`" + name.replace("`", "``") + "`"


def format_number(value: float, digits: int | None = None) -> str:
    """Return the shortest round-trip text of `value`, rounded to `digits` significant digits."""
    if digits is not None:
        rounded = float(f"{value:.{max(digits, 1)}g}")
        value = rounded if math.isfinite(rounded) else value
    text = repr(float(value))
    if digits is not None and 10.0 ** min(max(digits, 6), 16) <= abs(value) < 1e16:
        mantissa, exponent = f"{value:.{max(digits, 1) - 1}e}".split("e")
        text = f"{repr(float(mantissa)).removesuffix('.0')}e{exponent}"
    return text if text == "-0.0" else text.removesuffix(".0")


def adjust_digits(value: float, digits: int | None) -> int | None:
    """Return `digits`, increased if `value` is an integer or would otherwise round to 1."""
    if digits is not None and float(value).is_integer() and abs(value) < _MAX_INTEGER:
        return max(digits, len(f"{abs(value):.0f}".rstrip("0")))
    gap = abs(abs(value) - 1)
    if digits is None or gap < 1e-10 or format_number(abs(value), digits) != "1":
        return digits
    return (abs(value) > 1) + 1 - math.floor(math.log10(gap))


def round_for_display(value: float, digits: int) -> float:
    """Return `value` as displayed with `digits` significant digits."""
    is_pi = abs(value) == math.pi
    return value if is_pi else float(format_number(value, adjust_digits(value, digits)))


def to_text(expr: Expr, digits: int | None = None, columns: Collection[str] | None = None) -> str:
    """Return text that parses back to `expr`, and is Python if the names are identifiers.

    With `digits` it is for display: numbers are rounded, and `a + -2*b` becomes `a - 2*b`.
    The constant is printed as `pi` only if `columns` is known and has no column of that name.
    """
    if digits is not None:
        expr = normalize_signs(expr)
        columns = expr.get_names() if columns is None else columns
    prints_pi = columns is not None and "pi" not in columns

    def format_leaf(node: Expr) -> Fragment:
        if node.op == Op.NUMBER:
            text = format_number(node.value, adjust_digits(node.value, digits))
            if abs(node.value) == math.pi:
                text = "-" * (node.value < 0) + ("pi" if prints_pi else repr(math.pi))
            return Fragment(text, Precedence.SIGNED if text.startswith("-") else Precedence.ATOM)
        if node.op == Op.PARAM:
            return Fragment("param")
        if node.op == Op.HOLE:
            return Fragment(f"?{node.name}")
        if node.name in NAMES_OF_PI and columns is not None and node.name not in columns:
            return Fragment(f"`{node.name}`")
        return Fragment(quote_name(node.name))

    return expr.fold(
        lambda node, args: format_operator(node, args) if args else format_leaf(node)
    ).text


def format_operator(node: Expr, args: list[Fragment]) -> Fragment:
    """Return the fragment for `node`, given the fragments `args` of its arguments."""
    if node.op in _INFIX:
        return format_infix(node.op, *args)
    if node.op == Op.POW:
        is_literal = node.args[1].op == Op.NUMBER
        exponent = args[1].parenthesize(Precedence.SIGNED if is_literal else Precedence.ATOM)
        return Fragment(f"{args[0].parenthesize(Precedence.ATOM)}**{exponent}", Precedence.POWER)
    if node.op == Op.NEG:
        if node.args[0].op == Op.NUMBER:  # -2 would read back as one node
            return Fragment(f"-({args[0].text})", Precedence.SIGNED)
        return format_negation(args[0])
    return Fragment(f"{OPERATORS[node.op].name}({', '.join(arg.text for arg in args)})")


def format_infix(op: Op, left: Fragment, right: Fragment) -> Fragment:
    """Format one of + - * /, with the parentheses that preserve evaluation order."""
    symbol, precedence = _INFIX[op]
    second = right.parenthesize(Precedence(precedence + 1))
    if second.startswith("-") and op != Op.ADD:
        second = f"({second})"
    return Fragment(left.parenthesize(precedence) + symbol + second, precedence)


def format_negation(operand: Fragment) -> Fragment:
    return Fragment("-" + operand.parenthesize(Precedence.POWER), Precedence.SIGNED)


def count_written_nodes(expr: Expr) -> int:
    """Return the node count, with `x**2` and `x**3` counted as two nodes, like `square(x)`."""
    exponents = (node.args[1] for node in expr.iter_nodes() if node.op == Op.POW)
    return expr.size - sum(each.op == Op.NUMBER and each.value in (2, 3) for each in exponents)
