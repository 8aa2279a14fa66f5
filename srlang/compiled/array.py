"""`Array`: a one-dimensional array in compiled code, represented as a pointer and a length.

It supports `array[i]`, `array[i] = x`, `array[a:b]` and `len(array)`, but no negative indices. It
compiles several times faster than numba's, and slices are free. NUMBA_BOUNDSCHECK=1 checks indices.
"""

import operator
from typing import Any

import numpy as np
from numba.core import cgutils, config, types
from numba.core.typeconv import Conversion
from numba.extending import lower_builtin, lower_cast, models, register_model, type_callable

type Array = np.ndarray[Any, Any]


def make_record_dtype(**fields: Any) -> np.dtype:
    """Return a record dtype whose `fields` read as `row.name` in Python and compiled code."""
    return np.dtype((np.record, np.dtype(list(fields.items()), align=True)))


class ArrayType(types.Type):
    def __init__(self, dtype: types.Type) -> None:
        self.dtype = dtype
        super().__init__(f"FlatArray({dtype})")

    @property
    def mangling_args(self) -> tuple[str, list[Any]]:
        return "FlatArray", [self.dtype]

    @property
    def item(self) -> types.Type:
        """The element type: int64 for every signed integer, so that variables keep one type."""
        is_signed = isinstance(self.dtype, types.Integer) and self.dtype.signed
        return types.int64 if is_signed else self.dtype

    def can_convert_from(self, typingctx: Any, other: types.Type) -> Any:
        return Conversion.safe if is_flat_array(other) and other.dtype == self.dtype else None


def is_flat_array(numba_type: Any) -> bool:
    return isinstance(numba_type, types.Array) and numba_type.ndim == 1 and numba_type.layout == "C"


@register_model(ArrayType)
class _ArrayModel(models.StructModel):
    def __init__(self, manager: Any, array: ArrayType) -> None:
        super().__init__(manager, array, [("data", types.voidptr), ("length", types.int64)])


def make_array(context: Any, builder: Any, array: ArrayType, data: Any, length: Any) -> Any:
    value = context.get_value_type(array)(None)
    value = builder.insert_value(value, builder.bitcast(data, cgutils.voidptr_t), 0)
    return builder.insert_value(value, length, 1)


def get_item_pointer(context: Any, builder: Any, array: ArrayType, value: Any, index: Any) -> Any:
    pointer_type = context.get_data_type(array.dtype).as_pointer()
    data = builder.bitcast(builder.extract_value(value, 0), pointer_type)
    return builder.gep(data, [index], inbounds=True)


def _get_checked_pointer(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    if config.BOUNDSCHECK:
        cgutils.do_boundscheck(context, builder, args[1], builder.extract_value(args[0], 1))
    return get_item_pointer(context, builder, signature.args[0], args[0], args[1])


@lower_cast(types.Array, ArrayType)
def _from_array(context: Any, builder: Any, source: Any, array: ArrayType, value: Any) -> Any:
    native = context.make_array(source)(context, builder, value)
    return make_array(context, builder, array, native.data, native.nitems)


@type_callable(operator.getitem)
def _type_getitem(context: Any) -> Any:
    def typer(array: Any, index: Any) -> Any:
        if not isinstance(array, ArrayType):
            return None
        if isinstance(index, types.SliceType):
            return array(array, types.slice2_type)
        return array.item(array, types.int64)

    return typer


@type_callable(operator.setitem)
def _type_setitem(context: Any) -> Any:
    def typer(array: Any, index: Any, item: Any) -> Any:
        return types.none(array, types.int64, array.item) if isinstance(array, ArrayType) else None

    return typer


@type_callable(len)
def _type_len(context: Any) -> Any:
    return lambda array: types.int64 if isinstance(array, ArrayType) else None


@lower_builtin(operator.getitem, ArrayType, types.Integer)
def _getitem(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    array = signature.args[0]
    pointer = _get_checked_pointer(context, builder, signature, args)
    item = context.unpack_value(builder, array.dtype, pointer)
    return context.cast(builder, item, array.dtype, array.item)


@lower_builtin(operator.getitem, ArrayType, types.SliceType)
def _slice(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    array = signature.args[0]
    bounds = context.make_helper(builder, signature.args[1], args[1])
    length = builder.extract_value(args[0], 1)
    stop = builder.select(builder.icmp_signed("<", bounds.stop, length), bounds.stop, length)
    data = get_item_pointer(context, builder, array, args[0], bounds.start)
    return make_array(context, builder, array, data, builder.sub(stop, bounds.start))


@lower_builtin(operator.setitem, ArrayType, types.Integer, types.Any)
def _setitem(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    array = signature.args[0]
    item = context.cast(builder, args[2], array.item, array.dtype)
    context.pack_value(
        builder, array.dtype, item, _get_checked_pointer(context, builder, signature, args)
    )
    return context.get_dummy_value()


@lower_builtin(len, ArrayType)
def _len(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.extract_value(args[0], 1)
