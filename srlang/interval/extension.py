"""The interval extension of each operator."""

from srlang.compiled import inline, inner, kernel
from srlang.expr.expression import Op
from srlang.interval.arithmetic import (
    INF,
    Enclosure,
    Interval,
    add,
    divide,
    enclose_abs,
    enclose_powabs,
    enclose_power,
    multiply,
)
from srlang.interval.elementary import enclose_monotone, enclose_periodic
from srlang.interval.rounding import sqrt_down, sqrt_up


@inner
def apply_interval(op: int, a_lo: float, a_hi: float, b_lo: float, b_hi: float) -> Enclosure:
    """Enclose `op(a, b)` at the points where it is defined over the reals; unary ones ignore b.

    Returns (lo, hi, defined). The empty interval has lo > hi, and `defined` says that the operator
    is defined and continuous on the whole input. Python calls `enclose` instead.
    """
    if not (a_lo <= a_hi and (op < Op.ADD or b_lo <= b_hi)):
        return INF, -INF, False
    if op == Op.MUL:
        lo, hi = multiply(a_lo, a_hi, b_lo, b_hi)
    elif op == Op.ADD:
        lo, hi = add(a_lo, a_hi, b_lo, b_hi)
    elif op == Op.SUB:
        lo, hi = add(a_lo, a_hi, -b_hi, -b_lo)
    elif op == Op.DIV:
        return divide(a_lo, a_hi, b_lo, b_hi)
    elif op == Op.RECIP:
        return divide(1.0, 1.0, a_lo, a_hi)
    elif op == Op.NEG:
        lo, hi = -a_hi, -a_lo
    elif op == Op.SQUARE:
        lo, hi = _square(a_lo, a_hi)
    else:
        return _apply_function(op, a_lo, a_hi, b_lo, b_hi)
    return lo, hi, True


@kernel
def enclose(op: int, a_lo: float, a_hi: float, b_lo: float, b_hi: float) -> Enclosure:
    """Call `apply_interval` from Python. Pass `op` as a plain int and the bounds as floats."""
    return apply_interval(op, a_lo, a_hi, b_lo, b_hi)


@inline
def _square(lo: float, hi: float) -> Interval:
    lo, hi = enclose_abs(lo, hi)
    return multiply(lo, hi, lo, hi)


@inner
def _sqrt(lo: float, hi: float) -> Enclosure:
    if hi < 0:
        return INF, -INF, False
    return sqrt_down(lo) if lo > 0 else 0.0, sqrt_up(abs(hi)), lo >= 0


@inner
def _apply_function(op: int, a_lo: float, a_hi: float, b_lo: float, b_hi: float) -> Enclosure:
    if op == Op.POWABS:
        return enclose_powabs(a_lo, a_hi, b_lo, b_hi)
    if op == Op.POW:
        return enclose_power(a_lo, a_hi, b_lo, b_hi)
    if op == Op.CUBE:
        return enclose_power(a_lo, a_hi, 3.0, 3.0)
    if op == Op.AQ:
        lo, hi = _square(b_lo, b_hi)
        lo, hi = add(lo, hi, 1.0, 1.0)
        lo, hi, _ = _sqrt(lo, hi)
        return divide(a_lo, a_hi, lo, hi)
    if op == Op.MIN:
        return min(a_lo, b_lo), min(a_hi, b_hi), True
    if op == Op.MAX:
        return max(a_lo, b_lo), max(a_hi, b_hi), True
    if op == Op.SIGMOID:
        lo, hi, _ = enclose_monotone(Op.EXP.value, -a_hi, -a_lo)
        lo, hi = add(lo, hi, 1.0, 1.0)
        return divide(1.0, 1.0, lo, hi)
    if op == Op.STEP:
        return 1.0 * (a_lo >= 0), 1.0 * (a_hi >= 0), (a_lo >= 0) == (a_hi >= 0)
    if op == Op.SIGN or op == Op.ABS_SLOPE:
        lo, hi = 1.0 * (a_lo > 0) - (a_lo < 0), 1.0 * (a_hi > 0) - (a_hi < 0)
        return lo, hi, lo == hi
    if Op.SIN <= op <= Op.TAN:
        return enclose_periodic(op, a_lo, a_hi)
    if op == Op.ABS or op == Op.COSH or op == Op.SQRTABS or op == Op.LOGABS:
        a_lo, a_hi = enclose_abs(a_lo, a_hi)
    if op == Op.ABS:
        return a_lo, a_hi, True
    if op == Op.SQRT or op == Op.SQRTABS:
        return _sqrt(a_lo, a_hi)
    return enclose_monotone(Op.LOG.value if op == Op.LOGABS else op, a_lo, a_hi)
