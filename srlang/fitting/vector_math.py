"""Elementary functions on lanes, without branches, within a few ulp of libm's."""

import math

from srlang.compiled import inline
from srlang.compiled.lanes import (
    Lanes,
    evaluate_polynomial,
    extract_exponent,
    multiply_add,
    power_of_two,
    rint,
    where,
)

# Constants in parts whose products with a modest whole number are exact.
_LN2_HIGH, _LN2_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10
_PI_HIGH, _PI_MIDDLE, _PI_LOW = 3.1415926534682512, 1.2154201012607932e-10, 4.044532497591901e-21
MAX_ANGLE = 1e6  # beyond it, that reduction by pi is not exact

_EXPM1 = tuple(1 / math.factorial(n + 1) for n in range(13))  # (e^r - 1)/r
_ATANH = tuple(2 / (2 * n + 3) for n in range(9))  # (2 atanh(s) - 2s)/s^3, in s^2
_SINE = tuple((-1) ** (n + 1) / math.factorial(2 * n + 3) for n in range(10))  # (sin r - r)/r^3
_LOG2_E, _SQRT_2 = 1 / math.log(2), math.sqrt(2)


@inline
def _split_exp(x: Lanes) -> tuple[Lanes, Lanes]:
    """(k, m) such that e^x = 2^k (1 + m)."""
    k = rint(x * _LOG2_E)
    r = multiply_add(k, -_LN2_LOW, multiply_add(k, -_LN2_HIGH, x))
    return k, r * evaluate_polynomial(r, _EXPM1)


@inline
def exp(x: Lanes) -> Lanes:
    k, m = _split_exp(where(x > 710.0, 710.0, where(x < -746.0, -746.0, x)))
    half = rint(k * 0.5)  # 2^k in two factors, so that it overflows and underflows as it should
    return (m + 1.0) * power_of_two(half) * power_of_two(k - half)


@inline
def log(x: Lanes) -> Lanes:
    # Extreme values move inwards first, where both 2^k and 2^-k are normal numbers.
    shift = where(x < 1.0, 54.0, -54.0)
    scaled = x * power_of_two(shift)
    k = extract_exponent(scaled * _SQRT_2)
    f = scaled * power_of_two(-k) - 1.0
    s = f / (f + 2.0)
    k = k - shift
    tail = s * multiply_add(s * s, evaluate_polynomial(s * s, _ATANH), -f)
    result = multiply_add(k, _LN2_HIGH, f + multiply_add(k, _LN2_LOW, tail))
    special = where(x == 0.0, -math.inf, where(x > 0.0, x, math.nan))
    return where((x > 0.0) & (x < math.inf), result, special)


@inline
def shifted_sin(x: Lanes, half_turns: float) -> Lanes:
    """Return sin(x + half_turns*pi) for |x| <= MAX_ANGLE: 0 gives sin and 0.5 cos."""
    k = rint(multiply_add(x, 1 / math.pi, half_turns))
    turns = half_turns - k
    r = multiply_add(turns, _PI_MIDDLE, multiply_add(turns, _PI_HIGH, x))
    r = multiply_add(turns, _PI_LOW, r)
    sine = multiply_add(r * r * r, evaluate_polynomial(r * r, _SINE), r)
    return where(is_even(k), sine, -sine)


@inline
def is_even(x: Lanes) -> Lanes:
    return rint(x * 0.5) == x * 0.5


@inline
def tanh(x: Lanes) -> Lanes:
    k, m = _split_exp(where(abs(x) > 20.0, 40.0, 2.0 * abs(x)))
    expm1 = multiply_add(power_of_two(k), m, power_of_two(k) - 1.0)
    return where(x < 0.0, -expm1, expm1) / (expm1 + 2.0)
