"""Directed rounding without touching the processor's rounding mode.

Each function rounds to nearest, recovers the sign of the error exactly, and steps to the next float
only when it must. So exact results stay exact. These run in compiled code only.
"""

import math
from typing import Any

from llvmlite import ir
from numba import extending
from numba.core import types

from srlang.compiled import inline

_intrinsic: Any = extending.intrinsic  # callers leave out the first argument
_INFINITY_BITS = 0x7FF0000000000000

# The worst known error of a mainstream libm, in the functions that we call, is about 2.5 ulp.
LIBM_ULPS = 4


@_intrinsic
def _fma(context: Any, a: Any, b: Any, c: Any) -> Any:
    """Return a*b + c, rounded once. An underflowing result keeps its sign, as -0.0."""
    real = types.float64
    return real(real, real, real), lambda _, builder, __, args: builder.fma(*args)


@_intrinsic
def _to_bits(context: Any, x: Any) -> Any:
    signature = types.int64(types.float64)
    return signature, lambda _, builder, __, args: builder.bitcast(args[0], ir.IntType(64))


@_intrinsic
def _from_bits(context: Any, bits: Any) -> Any:
    signature = types.float64(types.int64)
    return signature, lambda _, builder, __, args: builder.bitcast(args[0], ir.DoubleType())


@inline
def _step_down(x: float, too_high: bool) -> float:
    """Return the float before `x` if `too_high`, else `x`. Branch-free; never crosses zero."""
    bits = _to_bits(x)
    return _from_bits(bits - (too_high & (x > -math.inf)) * ((bits >> 63) | 1))


@inline
def add_down(a: float, b: float) -> float:
    total = a + b
    return _step_down(total, (total - a > b) | (total - b > a))


@inline
def add_up(a: float, b: float) -> float:
    return -add_down(-a, -b)


@inline
def mul_down(a: float, b: float) -> float:
    """Return a*b rounded down, with 0*inf = 0, since intervals exclude infinite endpoints."""
    product = a * b
    return _step_down(product, _to_bits(_fma(a, b, -product)) < 0) if product == product else 0.0


@inline
def mul_up(a: float, b: float) -> float:
    return -mul_down(-a, b)


@inline
def div_down(a: float, b: float) -> float:
    """Return a/b rounded down, for b >= 0, treating 0 and inf as limits."""
    if (a == 0) | (b == math.inf):
        return 0.0
    quotient = a / b
    return _step_down(quotient, _to_bits(_fma(-quotient, b, a)) < 0)


@inline
def div_up(a: float, b: float) -> float:
    return -div_down(-a, b)


@inline
def sqrt_down(x: float) -> float:
    root = math.sqrt(x)
    return _step_down(root, _to_bits(_fma(-root, root, x)) < 0)


@inline
def sqrt_up(x: float) -> float:
    root = math.sqrt(x)
    return -_step_down(-root, _to_bits(_fma(root, root, -x)) < 0)


@inline
def widen_by_ulps(y: float) -> tuple[float, float]:
    """Enclose the exact value of the libm result `y` within LIBM_ULPS, preserving its sign."""
    bits = _to_bits(abs(y))
    near = _from_bits(max(bits - LIBM_ULPS, 0))
    far = _from_bits(min(bits + LIBM_ULPS, _INFINITY_BITS))
    return (-far, -near) if y < 0 else (near, far)


@inline
def floor_power_of_two(x: float) -> float:
    return _from_bits(_to_bits(x) & _INFINITY_BITS)
