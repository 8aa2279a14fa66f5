"""`Struct`: a Python object whose named fields compiled code reads and writes in place.

    class Stack(Struct):
        depth = Int()
        items = ArrayField(np.int32)

A kernel receives it as one pointer, whereas a tuple of arrays would be copied at every call. Python
owns the arrays, and may replace one with a larger one between calls.
"""

from typing import Any, ClassVar, Self

import numpy as np
from llvmlite import ir
from numba import from_dtype
from numba.core import cgutils, types
from numba.core.imputils import lower_getattr_generic, lower_setattr_generic
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import NativeValue, models, register_model, unbox

from srlang.compiled.array import Array, ArrayType, make_array

_WORDS_PER_FIELD = 2  # a pointer and a length


class _Field[T]:
    numba_type: types.Type
    name: str
    word: int

    def __get__(self, struct: Any, owner: Any = None) -> T:
        return struct._held[self.name]

    def __set__(self, struct: Any, value: T) -> None:
        struct._held[self.name] = value


class Int(_Field[int]):
    numba_type = types.int64

    def __get__(self, struct: Any, owner: Any = None) -> int:
        return struct._words.item(self.word)

    def __set__(self, struct: Any, value: int) -> None:
        struct._words[self.word] = value


class Flag(Int):
    numba_type = types.boolean


class Float(_Field[float]):
    numba_type = types.float64

    def __get__(self, struct: Any, owner: Any = None) -> float:
        return struct._words.view(np.float64).item(self.word)

    def __set__(self, struct: Any, value: float) -> None:
        struct._words.view(np.float64)[self.word] = value


class ArrayField(_Field[Array]):
    """A one-dimensional contiguous array of the given dtype."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = np.dtype(dtype)
        self.numba_type = ArrayType(from_dtype(self.dtype))

    def __set__(self, struct: Any, value: Any) -> None:
        array = np.ascontiguousarray(value, self.dtype).reshape(-1)
        super().__set__(struct, array)
        struct._words[self.word : self.word + 2] = array.ctypes.data, len(array)


class StructField[T](_Field[T]):
    """A field that references another struct."""

    def __init__(self, struct_class: type[T]) -> None:
        self.numba_type = struct_class._numba_type_  # type: ignore[attr-defined]

    def __set__(self, struct: Any, value: Any) -> None:
        super().__set__(struct, value)
        struct._words[self.word] = value._address


class StructType(types.Type):
    def __init__(self, name: str, fields: dict[str, tuple[int, types.Type]]) -> None:
        self.fields = fields
        super().__init__(name)


class Struct:
    """Fields start as zero or empty. Ordinary attributes and methods exist in Python only."""

    _numba_type_: ClassVar[StructType]
    _fields: ClassVar[dict[str, _Field]]
    _words: np.ndarray
    _address: int
    _held: dict[str, Any]

    def __init_subclass__(cls) -> None:
        cls._fields = {name: f for name, f in vars(cls).items() if isinstance(f, _Field)}
        for position, (name, field) in enumerate(cls._fields.items()):
            field.name, field.word = name, position * _WORDS_PER_FIELD
        layout = {name: (field.word, field.numba_type) for name, field in cls._fields.items()}
        cls._numba_type_ = StructType(f"{cls.__module__}.{cls.__qualname__}", layout)

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        struct = super().__new__(cls)
        struct._words = np.zeros(len(cls._fields) * _WORDS_PER_FIELD, np.int64)
        struct._address = struct._words.ctypes.data
        struct._held = {
            name: np.empty(0, f.dtype)
            for name, f in cls._fields.items()
            if isinstance(f, ArrayField)
        }
        return struct

    def reserve(self, name: str, count: int) -> None:
        """Grow the array `name`, with zeros, until it has at least `count` rows."""
        rows = getattr(self, name)
        if count > len(rows):
            resized = np.zeros(max(count, len(rows) * 3 // 2), rows.dtype)
            # Copied as bytes: NumPy would copy records one field at a time.
            resized.view(np.uint8)[: rows.nbytes] = rows.view(np.uint8)
            setattr(self, name, resized)

    def __getstate__(self) -> dict[str, Any]:
        """Return fields and attributes by name, without pointers, which each copy rebuilds."""
        scalars = {
            n: getattr(self, n) for n, f in self._fields.items() if isinstance(f, Int | Float)
        }
        internal = ("_words", "_address", "_held")
        return self._held | scalars | {n: v for n, v in vars(self).items() if n not in internal}

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            setattr(self, name, value)


register_model(StructType)(models.OpaqueModel)


@unbox(StructType)
def _unbox(struct: StructType, python_object: Any, unboxer: Any) -> NativeValue:
    address = unboxer.pyapi.object_getattr_string(python_object, "_address")
    pointer = unboxer.pyapi.long_as_voidptr(address)
    unboxer.pyapi.decref(address)
    return NativeValue(pointer)


@infer_getattr
class _FieldTypes(AttributeTemplate):
    key = StructType

    def generic_resolve(self, struct: StructType, name: str) -> types.Type | None:
        return struct.fields[name][1] if name in struct.fields else None


def _get_word_pointer(builder: Any, struct: Any, word: int, pointee: Any) -> Any:
    address = builder.gep(struct, [cgutils.intp_t(8 * word)], inbounds=True)
    return builder.bitcast(address, pointee.as_pointer())


@lower_getattr_generic(StructType)
def _get_field(context: Any, builder: Any, struct: StructType, value: Any, name: str) -> Any:
    word, field = struct.fields[name]
    if isinstance(field, ArrayType):
        data = builder.load(_get_word_pointer(builder, value, word, cgutils.voidptr_t))
        length = builder.load(_get_word_pointer(builder, value, word + 1, ir.IntType(64)))
        return make_array(context, builder, field, data, length)
    pointer = _get_word_pointer(builder, value, word, context.get_data_type(field))
    return context.unpack_value(builder, field, pointer)


@lower_setattr_generic(StructType)
def _set_field(context: Any, builder: Any, signature: Any, args: Any, name: str) -> None:
    word, field = signature.args[0].fields[name]
    value = context.cast(builder, args[1], signature.args[1], field)
    pointer = _get_word_pointer(builder, args[0], word, context.get_data_type(field))
    context.pack_value(builder, field, value, pointer)
