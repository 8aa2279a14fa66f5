"""Where a formula overflows to infinity and still has a finite value, as 1/(1 + exp(x)) does."""

from srlang.expr.expression import Expr, Op, call

_CLAMPED_ARGUMENT = 70  # exp(70) dwarfs ordinary terms, and its tenth power is still finite
_CLAMPED_EXPONENT = 30  # likewise for a power of ten
_SATURATING = {Op.EXP, Op.TANH, Op.ATAN, Op.ERF, Op.SIGMOID, Op.SIGN, Op.STEP, Op.MIN, Op.MAX}
_PROPAGATING = {Op.ADD, Op.SUB, Op.MUL, Op.NEG, Op.ABS, Op.SQRT, Op.CBRT, Op.LOG, Op.ASINH}


def absorbs_infinity(node: Expr, index: int) -> bool:
    """Whether `node` can be finite where its argument number `index` is infinite."""
    if node.op == Op.POW:
        exponent = node.args[1]
        return index == 0 and exponent.op == Op.NUMBER and exponent.value < 0
    return node.op in _SATURATING or (node.op == Op.DIV and index == 1)


def clamp_exponentials(expr: Expr) -> Expr:
    """Limit the arguments of the exponentials whose overflow would make `expr` infinite.

    The result has the sign of that infinity, and is undefined wherever `expr` is NaN for a
    reason of domain. It equals `expr` if there is no such exponential.
    """
    if expr.op in _PROPAGATING:
        return call(expr.op, *map(clamp_exponentials, expr.args))
    match expr.op, expr.args:
        case Op.EXP, (argument,):
            return call(Op.EXP, call(Op.MIN, argument, _CLAMPED_ARGUMENT))
        case Op.SINH | Op.COSH, (argument,):
            return call(expr.op, _clamp(argument, _CLAMPED_ARGUMENT))
        case Op.POW, (base, exponent) if exponent.op != Op.NUMBER:
            return call(Op.POW, base, _clamp(exponent, _CLAMPED_EXPONENT))
        case Op.POW | Op.DIV, (left, right) if expr.op == Op.DIV or right.value > 0:
            return call(expr.op, clamp_exponentials(left), right)
    return expr


def _clamp(expr: Expr, limit: int) -> Expr:
    return call(Op.MAX, call(Op.MIN, expr, limit), -limit)
