"""Interval extensions of the libm functions, for non-empty intervals."""
# ruff: noqa: E701

import math

from srlang.compiled import inner
from srlang.expr.expression import Op
from srlang.expr.operators import tabulate_by_op
from srlang.interval.arithmetic import INF, Enclosure, Interval, enclose_point_power
from srlang.interval.rounding import widen_by_ulps

_HALF_PI = math.nextafter(math.pi / 2, INF)
_DOMAIN, _IMAGE = tabulate_by_op(lambda o: o.domain), tabulate_by_op(lambda o: o.image)
_HAS_ENDPOINT_POLES = tabulate_by_op(
    lambda o: o.poles is not None
)  # at the finite ends of its domain


@inner
def call_libm(op: int, x: float) -> float:
    # fmt: off
    if op == Op.EXP: return math.exp(x)
    if op == Op.LOG: return math.log(x)
    if op == Op.SIN: return math.sin(x)
    if op == Op.COS: return math.cos(x)
    if op == Op.TAN: return math.tan(x)
    if op == Op.ASIN: return math.asin(x)
    if op == Op.ACOS: return math.acos(x)
    if op == Op.ATAN: return math.atan(x)
    if op == Op.SINH: return math.sinh(x)
    if op == Op.COSH: return math.cosh(x)
    if op == Op.TANH: return math.tanh(x)
    if op == Op.ASINH: return math.asinh(x)
    if op == Op.ACOSH: return math.acosh(x)
    if op == Op.ATANH: return math.atanh(x)
    if op == Op.ERF: return math.erf(x)
    # fmt: on
    return math.copysign(abs(x) ** (1 / 3), x) if op == Op.CBRT else math.nan


@inner
def _enclose_point(op: int, x: float) -> Interval:
    y = call_libm(op, x)
    if op == Op.CBRT and 0 < abs(x) < INF:  # 1/3 is not a float, so refine by one Newton step
        y -= (y - x / (y * y)) / 3
    if (y == 0 and op != Op.EXP) or (y == 1 and x == 0):
        return y, y
    if op == Op.CBRT and enclose_point_power(abs(y), 3.0) == (abs(x), abs(x)):
        return y, y
    lo, hi = widen_by_ulps(y)
    if op == Op.EXP:
        return (max(lo, 1.0), hi) if x > 0 else (lo, min(hi, 1.0))
    return max(lo, _IMAGE[op, 0]), min(hi, _IMAGE[op, 1])


@inner
def _enclose_endpoints(op: int, lo: float, hi: float) -> Interval:
    first = _enclose_point(op, lo)
    last = first if lo == hi else _enclose_point(op, hi)
    return min(first[0], last[0]), max(first[1], last[1])


@inner
def enclose_monotone(op: int, a_lo: float, a_hi: float) -> Enclosure:
    """Enclose `op` on [a_lo, a_hi], where it must be monotone."""
    start, end = _DOMAIN[op, 0], _DOMAIN[op, 1]
    lo, hi = max(a_lo, start), min(a_hi, end)
    pole_below = _HAS_ENDPOINT_POLES[op] and lo == start > -INF
    pole_above = _HAS_ENDPOINT_POLES[op] and hi == end < INF
    if lo > hi or (lo == hi and (pole_below or pole_above)):
        return INF, -INF, False
    low, high = _enclose_endpoints(op, lo, hi)
    return low, high, lo == a_lo and hi == a_hi and not (pole_below or pole_above)


@inner
def _get_quadrant(x: float) -> int:
    """Return the quadrant of `x` from the signs of sin and cos, which are exact for any `x`."""
    return 2 * (math.sin(x) < 0) + ((math.sin(x) < 0) != (math.cos(x) < 0))


@inner
def enclose_periodic(op: int, a_lo: float, a_hi: float) -> Enclosure:
    """Enclose sin, cos or tan, whose extrema and poles lie at quadrant boundaries."""
    has_max = has_min = a_lo < a_hi
    if 0 < a_hi - a_lo < 7:
        first = _get_quadrant(a_lo)
        crossings = (_get_quadrant(a_hi) - first) & 3
        if a_hi - a_lo < (crossings + 2) * _HALF_PI:  # else it spans a full period
            phase = first + (op == Op.COS)
            has_max, has_min = (-phase & 3) < crossings, ((2 - phase) & 3) < crossings
    if op == Op.TAN and (has_max or has_min):
        return -INF, INF, False
    if has_max and has_min:
        return -1.0, 1.0, True
    lo, hi = _enclose_endpoints(op, a_lo, a_hi)
    return -1.0 if has_min else lo, 1.0 if has_max else hi, True
