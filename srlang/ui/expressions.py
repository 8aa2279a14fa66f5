"""How an `Expr` prints. The printers import its module, so it reaches them by `present`."""

from srlang.expr.expression import Expr
from srlang.expr.latex import to_latex
from srlang.expr.printing import to_text


def format_text(expr: Expr) -> str:
    return to_text(expr)


def format_latex(expr: Expr) -> str:
    return f"$\\displaystyle {to_latex(expr, None)}$"
