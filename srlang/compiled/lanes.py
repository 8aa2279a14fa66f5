"""`Lanes`: a SIMD vector of sixteen floats.

Loops over lanes need no scalar remainder and no run-time alias checks, which is most of the cost
on short columns, and their summation order is independent of the processor's vector width.
Lanes support `+ - * /`, comparisons and `abs`; masks support `&` and `|`. Compiled code only.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, config, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from srlang.compiled.array import Array, get_item_pointer

WIDTH = 16
type Lanes = Any

_FLOATS = ir.VectorType(ir.DoubleType(), WIDTH)
_BITS = ir.VectorType(ir.IntType(64), WIDTH)
_INDEX = ir.IntType(32)


class _VectorType(types.Type):
    pass


_lanes, _mask = _VectorType("Lanes"), _VectorType("Mask")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _VectorType) -> None:
        machine_type = _FLOATS if vector == _lanes else ir.VectorType(ir.IntType(1), WIDTH)
        super().__init__(manager, vector, machine_type)


def pad_count(count: int) -> int:
    return -(-count // WIDTH) * WIDTH


def allocate_aligned(count: int) -> Array:
    """Return `count` zeros aligned to a cache line, so that no load straddles two lines."""
    buffer = np.zeros(count + 8)
    offset = -buffer.ctypes.data % 64 // 8
    return buffer[offset : offset + count]


def _shuffle(builder: Any, vector: Any, indices: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INDEX, len(indices))(indices))


def _broadcast_args(context: Any, builder: Any, signature: Any, args: Any) -> list[Any]:
    """Return `args` with each scalar broadcast to all lanes."""

    def broadcast(value: Any, numba_type: Any) -> Any:
        if isinstance(numba_type, _VectorType):
            return value
        number = context.cast(builder, value, numba_type, types.float64)
        return _shuffle(
            builder, builder.insert_element(_FLOATS(None), number, _INDEX(0)), [0] * WIDTH
        )

    return [broadcast(*pair) for pair in zip(args, signature.args, strict=True)]


def _make_llvm_call(name: str) -> Callable[..., Any]:
    def call(builder: Any, *args: Any) -> Any:
        function_type = ir.FunctionType(_FLOATS, [_FLOATS] * len(args))
        full_name = f"llvm.{name}.v{WIDTH}f64"
        return builder.call(
            cgutils.get_or_insert_function(builder.module, function_type, full_name), args
        )

    return call


def _make_lowering(emit: Callable[..., Any]) -> Callable[..., Any]:
    return lambda context, builder, *call: emit(builder, *_broadcast_args(context, builder, *call))


def _define_unary(function: Any, emit: Callable[..., Any]) -> None:
    type_callable(function)(lambda _: lambda a: _lanes if a == _lanes else None)
    lower_builtin(function, _VectorType)(_make_lowering(emit))


def _define_binary(function: Any, operand: Any, result: Any, emit: Callable[..., Any]) -> None:
    type_callable(function)(lambda _: lambda a, b: result if operand in (a, b) else None)
    for pair in (
        (_VectorType, _VectorType),
        (_VectorType, types.Number),
        (types.Number, _VectorType),
    ):
        lower_builtin(function, *pair)(_make_lowering(emit))


def _define_comparison(function: Any, symbol: str) -> None:
    compare = ir.IRBuilder.fcmp_unordered if symbol == "!=" else ir.IRBuilder.fcmp_ordered
    _define_binary(function, _lanes, _mask, lambda builder, a, b: compare(builder, symbol, a, b))


_define_unary(operator.neg, ir.IRBuilder.fneg)
_define_unary(abs, _make_llvm_call("fabs"))
_define_binary(operator.add, _lanes, _lanes, ir.IRBuilder.fadd)
_define_binary(operator.iadd, _lanes, _lanes, ir.IRBuilder.fadd)
_define_binary(operator.sub, _lanes, _lanes, ir.IRBuilder.fsub)
_define_binary(operator.mul, _lanes, _lanes, ir.IRBuilder.fmul)
_define_binary(operator.truediv, _lanes, _lanes, ir.IRBuilder.fdiv)
_define_binary(operator.and_, _mask, _mask, ir.IRBuilder.and_)
_define_binary(operator.or_, _mask, _mask, ir.IRBuilder.or_)
_define_comparison(operator.lt, "<")
_define_comparison(operator.gt, ">")
_define_comparison(operator.eq, "==")
_define_comparison(operator.ne, "!=")


@intrinsic
def splat(typing: Any, number: Any) -> Any:
    return _lanes(number), _make_lowering(lambda builder, lanes: lanes)


@intrinsic
def where(typing: Any, mask: Any, a: Any, b: Any) -> Any:
    return _lanes(mask, a, b), _make_lowering(ir.IRBuilder.select)


@intrinsic
def multiply_add(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """Return a*b + c, fused if the processor supports FMA."""
    return _lanes(a, b, c), _make_lowering(_make_llvm_call("fmuladd"))


@intrinsic
def sqrt(typing: Any, lanes: Any) -> Any:
    return _lanes(lanes), _make_lowering(_make_llvm_call("sqrt"))


@intrinsic
def rint(typing: Any, lanes: Any) -> Any:
    return _lanes(lanes), _make_lowering(_make_llvm_call("rint"))


@intrinsic
def evaluate_polynomial(typing: Any, x: Any, coefficients: Any) -> Any:
    """Evaluate the polynomial with `coefficients` (constant term first) at `x`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        numbers = cgutils.unpack_tuple(builder, args[1])
        terms = _broadcast_args(context, builder, _lanes(*coefficients), numbers)
        fused, square = _make_llvm_call("fmuladd"), builder.fmul(args[0], args[0])
        # Split odd and even powers: two short dependency chains instead of a long one.
        even, odd = terms[2::2], terms[1::2]
        for half in even, odd:
            while len(half) > 1:
                half.append(fused(builder, half.pop(), square, half.pop()))
        return fused(builder, fused(builder, even[0], args[0], odd[0]), args[0], terms[0])

    return _lanes(x, coefficients), emit


@intrinsic
def power_of_two(typing: Any, exponent: Any) -> Any:
    """Return 2^exponent for an integer `exponent` in -1022..1023."""

    def emit(builder: Any, k: Any) -> Any:
        # Adding 2^52 leaves the biased exponent in the lowest bits.
        biased = builder.bitcast(builder.fadd(k, _FLOATS(2.0**52 + 1023)), _BITS)
        return builder.bitcast(builder.shl(biased, _BITS(52)), _FLOATS)

    return _lanes(exponent), _make_lowering(emit)


@intrinsic
def extract_exponent(typing: Any, lanes: Any) -> Any:
    """Return floor(log2 x) for each positive normal x in `lanes`."""

    def emit(builder: Any, x: Any) -> Any:
        field = builder.lshr(builder.bitcast(x, _BITS), _BITS(52))
        shifted = builder.or_(field, builder.bitcast(_FLOATS(2.0**52), _BITS))
        return builder.fsub(builder.bitcast(shifted, _FLOATS), _FLOATS(2.0**52 + 1023))

    return _lanes(lanes), _make_lowering(emit)


@intrinsic
def sum_lanes(typing: Any, lanes: Any) -> Any:
    def emit(builder: Any, vector: Any) -> Any:
        while (half := vector.type.count // 2) > 0:
            low = _shuffle(builder, vector, list(range(half)))
            vector = builder.fadd(low, _shuffle(builder, vector, list(range(half, 2 * half))))
        return builder.extract_element(vector, _INDEX(0))

    return types.float64(lanes), _make_lowering(emit)


def _get_lanes_pointer(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    if config.BOUNDSCHECK:
        last = builder.add(args[1], args[1].type(WIDTH - 1))
        cgutils.do_boundscheck(context, builder, last, builder.extract_value(args[0], 1))
    pointer = get_item_pointer(context, builder, signature.args[0], args[0], args[1])
    return builder.bitcast(pointer, _FLOATS.as_pointer())


@intrinsic
def load(typing: Any, array: Any, start: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_get_lanes_pointer(context, builder, signature, args), align=8)

    return _lanes(array, types.int64), emit


@intrinsic
def store(typing: Any, array: Any, start: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _get_lanes_pointer(context, builder, signature, args), align=8)
        return context.get_dummy_value()

    return types.none(array, types.int64, lanes), emit
