"""Expressions as LaTeX for MathJax and TeX. Matplotlib reads it too, unless a name holds '&'."""

import math
import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from srlang.expr.expression import Expr, Op
from srlang.expr.operators import OPERATORS
from srlang.expr.printing import Fragment, Precedence, adjust_digits, format_number
from srlang.expr.sign_normalization import normalize_signs

# fmt: off
_GREEK = {
    "α": "alpha", "β": "beta", "γ": "gamma", "δ": "delta", "ϵ": "epsilon", "ε": "varepsilon",
    "ζ": "zeta", "η": "eta", "θ": "theta", "ϑ": "vartheta", "ι": "iota", "κ": "kappa",
    "λ": "lambda", "μ": "mu", "µ": "mu", "ν": "nu", "ξ": "xi", "π": "pi", "ρ": "rho",
    "σ": "sigma", "ς": "varsigma", "τ": "tau", "υ": "upsilon", "ϕ": "phi", "φ": "varphi",
    "χ": "chi", "ψ": "psi", "ω": "omega", "Γ": "Gamma", "Δ": "Delta", "Θ": "Theta",
    "Λ": "Lambda", "Ξ": "Xi", "Π": "Pi", "Σ": "Sigma", "Υ": "Upsilon", "Φ": "Phi", "Ψ": "Psi",
    "Ω": "Omega", "\u2126": "Omega",
}
# Escapes are written in math mode, as MathJax reads none inside \text. The braces take away an
# operator's spacing, and keep a name from forming an HTML tag or entity.
_ESCAPES = {
    **{symbol: f"{{\\{symbol}}}" for symbol in "#$%&_{}"},
    **{symbol: f"{{{symbol}}}" for symbol in "<>,.;:!?=+*/|@()[]"},
    **{letter: f"{{\\{name}}}" for letter, name in _GREEK.items()},
    " ": r"\ ", "\\": r"{\backslash}", "^": r"\hat{\ }", "~": r"{\sim}", "`": r"\grave{\ }",
    "°": r"{{}^{\circ}}", "−": "{-}", "·": r"{\cdot}", "×": r"{\times}",
}
_TEMPLATES = {
    Op.RECIP: r"\frac{1}{%s}", Op.DIV: r"\frac{%s}{%s}", Op.ABS: r"\left|%s\right|",
    Op.SQRT: r"\sqrt{%s}", Op.CBRT: r"\sqrt[3]{%s}", Op.SQRTABS: r"\sqrt{\left|%s\right|}",
    Op.LOGABS: r"\ln\left|%s\right|", Op.POWABS: r"\left|%s\right|^{%s}",
}
_FUNCTIONS = {
    Op.ASIN: r"\arcsin", Op.ACOS: r"\arccos", Op.ATAN: r"\arctan",
    **{op: "\\" + op.name.lower()
       for op in (Op.EXP, Op.SIN, Op.COS, Op.TAN, Op.SINH, Op.COSH, Op.TANH)},
    Op.LOG: r"\ln", Op.MIN: r"\min", Op.MAX: r"\max",
}
# fmt: on
_TRIG_OPS = {Op.SIN, Op.COS, Op.TAN, Op.SINH, Op.COSH, Op.TANH}
_MAX_EXPONENT_SIZE = 7  # nodes


class _LatexVariants(NamedTuple):
    displayed: Fragment
    flat: Fragment  # for an exponent: a/b, not a stacked fraction


def to_latex(expr: Expr, digits: int | None = 4, other_names: Iterable[str] = ()) -> str:
    """Math-mode LaTeX in the tree's own order, with numbers rounded to significant digits.

    No name in `expr` is printed like another one, or like any of `other_names`.
    """
    names = {node.name for node in expr.iter_nodes() if node.op != Op.NUMBER}.union(other_names)
    has_e = any(
        node.name.partition("_")[0].rstrip("0123456789") == "e" for node in expr.iter_nodes()
    )

    def combine(node: Expr, args: list[_LatexVariants]) -> _LatexVariants:
        if not args:
            return _LatexVariants(leaf := _format_leaf(node, digits, names), leaf)
        displayed, flat = [arg.displayed for arg in args], [arg.flat for arg in args]
        if node.op in (Op.POW, Op.POWABS):
            displayed[1] = flat[1]
        if node.op == Op.EXP and not has_e and _is_simple_exponent(node.args[0]):
            return _LatexVariants(power := _format_power(Fragment("e"), flat[0].text), power)
        return _LatexVariants(_format_operation(node, displayed), _format_inline(node, flat))

    return normalize_signs(expr).fold(combine).displayed.text


def _is_simple_exponent(expr: Expr) -> bool:
    """Return whether exp(`expr`) is simple enough to print as e^{...}."""
    ops = [node.op for node in expr.iter_nodes() if node.args]
    sums = sum(op in (Op.ADD, Op.SUB) for op in ops)
    powers = sum(op in (Op.POW, Op.SQUARE) for op in ops)
    is_plain = set(ops) <= {Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.NEG, Op.POW, Op.SQUARE}
    has_plain_numbers = all(1e-4 <= abs(node.value or 1) < 1e6 for node in expr.iter_nodes())
    return is_plain and has_plain_numbers and sums + powers <= 1 and expr.size <= _MAX_EXPONENT_SIZE


def _format_inline(node: Expr, args: list[Fragment]) -> Fragment:
    if node.op != Op.DIV:
        return _format_operation(node, args)
    numerator = args[0].text if args[0].precedence > Precedence.SUM else _parenthesize(args[0].text)
    return Fragment(f"{numerator}/{_format_operand(args[1], Precedence.POWER)}", Precedence.SIGNED)


def name_to_latex(name: str, other_names: Iterable[str] = ()) -> str:
    """A symbol, or the name as typed if one of `other_names` has that symbol too (x1 and x_1)."""
    symbol = _format_name(name)
    is_shared = any(other != name and _format_name(other) == symbol for other in other_names)
    return _format_verbatim(name) if is_shared else symbol


@lru_cache(maxsize=4096)
def _format_name(name: str) -> str:
    """A symbol with its subscript if the name reads as one (x1, T_max, omega0), else as typed."""
    match = re.fullmatch(r"([^\W\d_]+)(?:_?([0-9]+)|_([^\W_]+))?", name)
    if match and (symbol := _format_symbol(match[1])):
        subscript = match[2] or match[3]
        if subscript is None:
            return symbol
        return (
            f"{symbol}_{{{match[2] or _format_symbol(subscript) or _format_verbatim(subscript)}}}"
        )
    return _format_verbatim(name)


def _format_symbol(word: str) -> str | None:
    if len(word) == 1 and word.isascii():
        return word
    name = _GREEK.get(word, word)
    return "\\" + name if name in _GREEK.values() else None


def _format_verbatim(name: str) -> str:
    def escape(letter: str) -> str:
        if letter.isascii() and letter.isalnum():
            return letter
        return _ESCAPES.get(letter if letter.isprintable() else " ", f"\\text{{{letter}}}")

    if not name or not name[-1].strip() or not name[-1].isprintable():
        name = f"'{name}'"  # make trailing whitespace visible
    # Upright digits would be mistaken for a number.
    font = "mathtt" if re.match(r"[-+.0-9]", name) else "mathrm"
    return f"\\{font}{{{''.join(map(escape, unicodedata.normalize('NFC', name)))}}}"


def _format_leaf(node: Expr, digits: int | None, names: set[str]) -> Fragment:
    if node.op == Op.NUMBER:
        return _format_number(node.value, digits)
    if node.op == Op.PARAM:
        return Fragment(r"\mathrm{param}")
    text = ("{?}" if node.op == Op.HOLE else "") + name_to_latex(node.name, names)
    ends_in_units = node.name.endswith((")", "]"))  # to which an exponent would seem to belong
    return Fragment(text, Precedence.POWER if ends_in_units else Precedence.ATOM)


def _format_number(value: float, digits: int | None) -> Fragment:
    special = {math.pi: r"\pi", math.inf: r"\infty"}.get(abs(value))
    mantissa, _, exponent = format_number(abs(value), adjust_digits(value, digits)).partition("e")
    fragment = Fragment(special or mantissa)
    if exponent and not special:
        factor = "" if mantissa == "1" else mantissa + r" \times "
        fragment = Fragment(f"{factor}10^{{{int(exponent)}}}", Precedence.PRODUCT)
    return Fragment("-" + fragment.text, Precedence.PRODUCT) if value < 0 else fragment


def _parenthesize(text: str) -> str:
    return rf"\left({text}\right)"


def _format_operand(fragment: Fragment, min_precedence: Precedence) -> str:
    """Return the text, parenthesized if it is signed or has too low a precedence."""
    is_safe = fragment.precedence >= min_precedence and not fragment.text.startswith("-")
    return fragment.text if is_safe else _parenthesize(fragment.text)


def _format_power(base: Fragment, exponent: str) -> Fragment:
    return Fragment(f"{_format_operand(base, Precedence.ATOM)}^{{{exponent}}}", Precedence.POWER)


def _format_product(left: Fragment, right: Fragment) -> Fragment:
    is_open = left.precedence in (Precedence.SUM, Precedence.SIGNED)  # a/b c would read as a/(b c)
    first = _parenthesize(left.text) if is_open else left.text
    second = _format_operand(right, Precedence.PRODUCT)
    # Side by side, 2 and 3 would read as 23, 2 and a half as 2½, and two words as one name.
    needs_dot = second[0].isdigit() or second.startswith((r"\frac", r"\mathtt"))
    needs_dot |= second.startswith(r"\mathrm") and not re.fullmatch(r"-?[0-9.]+", first)
    return Fragment(first + (r" \cdot " if needs_dot else r" \, ") + second, Precedence.PRODUCT)


def _format_operation(node: Expr, args: list[Fragment]) -> Fragment:
    first, last = args[0], args[-1]
    match node.op:
        case Op.ADD if last.text.startswith("-"):
            return Fragment(f"{first.text} - {last.text[1:]}", Precedence.SUM)
        case Op.ADD:
            return Fragment(f"{first.text} + {last.text}", Precedence.SUM)
        case Op.SUB:
            return Fragment(
                f"{first.text} - {_format_operand(last, Precedence.PRODUCT)}", Precedence.SUM
            )
        case Op.MUL:
            return _format_product(first, last)
        case Op.NEG:
            return Fragment("-" + _format_operand(first, Precedence.PRODUCT), Precedence.PRODUCT)
        case Op.POW | Op.SQUARE | Op.CUBE:
            exponent = {Op.SQUARE: "2", Op.CUBE: "3"}.get(node.op, last.text)
            if node.args[0].op in _TRIG_OPS and exponent.isdigit():
                name, bracket, rest = first.text.partition(r"\left(")
                return Fragment(f"{name}^{{{exponent}}}{bracket}{rest}", Precedence.POWER)
            return _format_power(first, exponent)
        case Op.DIV if first.text.startswith("-") and first.precedence > Precedence.SUM:
            numerator = first.text[1:]
            if node.args[0].op == Op.NEG and node.args[0].args[0].op in (Op.ADD, Op.SUB):
                numerator = numerator.removeprefix(r"\left(").removesuffix(r"\right)")
            return Fragment(rf"-\frac{{{numerator}}}{{{last.text}}}", Precedence.PRODUCT)
        case Op.AQ:
            root = rf"\sqrt{{1 + {_format_power(last, '2').text}}}"
            return Fragment(rf"\frac{{{first.text}}}{{{root}}}", Precedence.POWER)
    if node.op in _TEMPLATES:
        text = _TEMPLATES[node.op] % tuple(arg.text for arg in args)
        return Fragment(text, Precedence.ATOM if node.op == Op.ABS else Precedence.POWER)
    name = OPERATORS[node.op].name.replace("_", r"\_")
    function = _FUNCTIONS.get(node.op, rf"\operatorname{{{name}}}")
    return Fragment(function + _parenthesize(", ".join(arg.text for arg in args)), Precedence.POWER)
