"""Sums, products, quotients and powers of non-empty intervals."""

import math

import numpy as np

from srlang.compiled import inline, inner
from srlang.interval.rounding import (
    add_down,
    add_up,
    div_down,
    div_up,
    mul_down,
    mul_up,
    sqrt_down,
    sqrt_up,
    widen_by_ulps,
)

Interval = tuple[float, float]
Enclosure = tuple[float, float, bool]  # and whether it is defined and continuous throughout

INF = math.inf
_LARGEST_EXACT_EXPONENT = 1074
_MAX_RELATIVE_WIDTH = 2.0**-50


@inline
def add(a_lo: float, a_hi: float, b_lo: float, b_hi: float) -> Interval:
    return add_down(a_lo, b_lo), add_up(a_hi, b_hi)


@inner
def multiply(a_lo: float, a_hi: float, b_lo: float, b_hi: float) -> Interval:
    if b_lo < 0 < b_hi:
        a_lo, a_hi, b_lo, b_hi = b_lo, b_hi, a_lo, a_hi
    if b_hi <= 0:
        a_lo, a_hi, b_lo, b_hi = -a_hi, -a_lo, -b_hi, -b_lo
    lo = mul_down(a_lo, b_lo if a_lo >= 0 else b_hi)
    hi = mul_up(a_hi, b_hi if a_hi >= 0 else b_lo)
    if b_lo < 0:  # both straddle zero
        return min(lo, mul_down(a_hi, b_lo)), max(hi, mul_up(a_lo, b_lo))
    return lo, hi


@inner
def divide(a_lo: float, a_hi: float, b_lo: float, b_hi: float) -> Enclosure:
    if b_hi <= 0:
        a_lo, a_hi, b_lo, b_hi = -a_hi, -a_lo, -b_hi, -b_lo
    if b_hi == 0:
        return INF, -INF, False
    if b_lo < 0:
        return (0.0, 0.0, False) if a_lo == a_hi == 0 else (-INF, INF, False)
    b_lo = abs(b_lo)
    lo = div_down(a_lo, b_hi if a_lo >= 0 else b_lo)
    return lo, div_up(a_hi, b_lo if a_hi >= 0 else b_hi), b_lo > 0


@inline
def enclose_abs(lo: float, hi: float) -> Interval:
    return lo if lo > 0 else abs(hi) if hi < 0 else 0.0, abs(lo if -lo > hi else hi)


@inner
def enclose_point_power(x: float, y: float) -> Interval:
    """Enclose x^y for x >= 0, treating 0 and inf as limits."""
    if y == 0.5:
        return sqrt_down(x), sqrt_up(x)
    if x == 0 or x == 1 or x == INF or abs(y) == INF:
        return x**y, x**y
    if abs(y) <= _LARGEST_EXACT_EXPONENT and y == np.floor(y):
        lo = hi = 1.0
        factor_lo, factor_hi, remaining = x, x, int(abs(y))
        while remaining:
            if remaining & 1:
                lo, hi = multiply(lo, hi, factor_lo, factor_hi)
            remaining >>= 1
            if remaining:
                factor_lo, factor_hi = multiply(factor_lo, factor_hi, factor_lo, factor_hi)
        if y < 0:
            lo, hi, _ = divide(1.0, 1.0, lo, hi)
        if hi - lo <= _MAX_RELATIVE_WIDTH * lo:
            return lo, hi
    lo, hi = widen_by_ulps(x**y)
    return (max(lo, 1.0), hi) if (x > 1) == (y > 0) else (lo, min(hi, 1.0))


@inner
def enclose_powabs(a_lo: float, a_hi: float, b_lo: float, b_hi: float) -> Enclosure:
    """Enclose |a|^b. It is monotone in |a| and in b, so its extrema are at corners."""
    a_lo, a_hi = enclose_abs(a_lo, a_hi)
    defined = a_lo > 0 or b_lo > 0 or b_lo == b_hi == 0
    if a_hi == 0:
        b_lo = max(b_lo, 0.0)
    lo, hi = INF, -INF
    for corner in range(0 if b_lo > b_hi else 2 if b_lo == b_hi else 4):
        low, high = enclose_point_power(a_hi if corner & 1 else a_lo, b_hi if corner & 2 else b_lo)
        lo, hi = min(lo, low), max(hi, high)
    return lo, hi, defined


@inner
def enclose_power(a_lo: float, a_hi: float, b_lo: float, b_hi: float) -> Enclosure:
    """Enclose a^b. A negative base requires an integer exponent."""
    lo, hi, defined = INF, -INF, True
    if a_hi >= 0:
        lo, hi, defined = enclose_powabs(max(a_lo, 0.0), a_hi, b_lo, b_hi)
    if a_lo >= 0:
        return lo, hi, defined
    first, last = np.ceil(b_lo), np.floor(b_hi)
    if first > last:
        return lo, hi, False
    low, high, _ = enclose_powabs(a_lo, min(a_hi, 0.0), first, last)
    if first < last:
        low = -high
    elif first != 2 * np.floor(first / 2):
        low, high = -high, -low
    return min(lo, low), max(hi, high), defined and b_lo == b_hi
