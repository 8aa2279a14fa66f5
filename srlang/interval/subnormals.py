"""Gradual underflow, which outward rounding needs.

A library that was linked with -Ofast makes the processor flush tiny numbers to zero, for the whole
program. Then exp(-750) would be exactly 0 to the prover.
"""

import platform
import sys
from collections.abc import Callable
from functools import wraps
from typing import Any

from llvmlite import ir
from numba import extending
from numba.core import cgutils, types

from srlang.compiled import kernel

_intrinsic: Any = extending.intrinsic
_IS_ARM = platform.machine().lower() in ("arm64", "aarch64")
FLUSH_BITS = 1 << 24 if _IS_ARM else 1 << 15 | 1 << 6  # FZ in FPCR; FTZ and DAZ in MXCSR


@_intrinsic
def _exchange_flush_bits(context: Any, bits: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        def call(name: str, result: Any, *operands: Any) -> Any:
            kind = ir.FunctionType(result, [operand.type for operand in operands])
            function = cgutils.get_or_insert_function(builder.module, kind, name)
            return builder.call(function, operands)

        word, short, void = ir.IntType(64), ir.IntType(32), ir.VoidType()
        if _IS_ARM:
            old = call("llvm.aarch64.get.fpcr", word)
        else:
            cell = cgutils.alloca_once(builder, short)
            call("llvm.x86.sse.stmxcsr", void, builder.bitcast(cell, cgutils.voidptr_t))
            old = builder.zext(builder.load(cell), word)
        new = builder.or_(builder.and_(old, word(~FLUSH_BITS)), args[0])
        if _IS_ARM:
            call("llvm.aarch64.set.fpcr", void, new)
        else:
            builder.store(builder.trunc(new, short), cell)
            call("llvm.x86.sse.ldmxcsr", void, builder.bitcast(cell, cgutils.voidptr_t))
        return builder.and_(old, word(FLUSH_BITS))

    return types.int64(types.int64), emit


@kernel
def set_flush_bits(bits: int) -> int:
    """Set this thread's FLUSH_BITS to `bits` and return their previous value."""
    return _exchange_flush_bits(bits)


def with_subnormals[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Decorate `function` to run with gradual underflow, restoring the mode afterwards."""

    @wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        if sys.float_info.min / 2 > 0:
            return function(*args, **kwargs)
        previous = set_flush_bits(0)
        try:
            return function(*args, **kwargs)
        finally:
            set_flush_bits(previous)

    return wrapper
