"""Export of expressions to SymPy, LaTeX and source code."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
lazy import sympy

from srlang.errors import SrlangError
from srlang.expr.code import to_code
from srlang.expr.expression import Expr, Op
from srlang.expr.latex import name_to_latex, to_latex
from srlang.expr.operators import OPERATORS

__all__ = ["name_to_latex", "to_code", "to_latex", "to_python", "to_sympy"]

_FLOAT_DIGITS = 17  # SymPy prints and lambdifies only this many, and float64 needs them all
_MAX_EXACT_INTEGER = 10**6  # beyond it, exact powers of integers could fill the memory


class _RealSymPy:
    """A proxy for SymPy whose `Abs` does not expand into real and imaginary parts."""

    def __getattr__(self, name: str) -> Any:
        return getattr(sympy, name)

    def Abs(self, value: Any) -> Any:
        return sympy.Abs(value, evaluate=bool(value.is_Atom))


def to_sympy(expr: Expr) -> Any:
    """Convert `expr` to SymPy, with a real Symbol per column and a Dummy per `param`."""

    def convert_number(value: float) -> Any:
        if abs(value) == math.pi:
            return sympy.pi if value > 0 else -sympy.pi
        if value.is_integer() and abs(value) <= _MAX_EXACT_INTEGER:
            return sympy.Integer(int(value))
        return sympy.Float(value, _FLOAT_DIGITS)

    def combine(node: Expr, args: list[Any]) -> Any:
        if node.op == Op.NUMBER:
            return convert_number(node.value)
        if node.op == Op.PARAM:
            return sympy.Dummy("param", real=True)
        if not args:
            return sympy.Symbol(("?" if node.op == Op.HOLE else "") + node.name, real=True)
        if all(arg.is_number for arg in args):
            value = _evaluate_float64(node.op, args)
            if not math.isfinite(value) or value == 0:
                return convert_number(value)
        try:
            result = OPERATORS[node.op].sympy(_RealSymPy(), *args)
        except ValueError:  # Min, Max and Heaviside reject non-real arguments
            return sympy.nan
        factor, rest = result.as_coeff_Mul(rational=True)
        if max(abs(factor.p), factor.q) > _MAX_EXACT_INTEGER:
            return factor.evalf(_FLOAT_DIGITS) * rest
        return result

    try:
        return expr.fold(combine)
    except RecursionError:
        raise SrlangError("This formula is nested too deeply for SymPy.") from None


def _evaluate_float64(op: Op, constants: list[Any]) -> float:
    """Apply `op` to `constants` in float64, avoiding SymPy's complex values and huge powers."""
    with np.errstate(all="ignore"):
        return float(OPERATORS[op].value(*(np.float64(complex(c).real) for c in constants)))


def to_python(expr: Expr, arguments: Sequence[str], name: str = "model") -> str:
    """Return the source of a NumPy-only function of the columns `arguments`, in order."""
    return to_code(expr, arguments, "python", name)
