"""The numba layer: the `@kernel` and `@inner` decorators, and their argument types.

A `@kernel` is called from Python and cached on disk. An `@inner` function is compiled into the
kernels that use it. Neither allocates: their memory is NumPy arrays held by a `Struct`.
"""

from srlang.compiled.array import Array, make_record_dtype
from srlang.compiled.decorators import inline, inner, kernel
from srlang.compiled.struct import ArrayField, Flag, Float, Int, Struct, StructField

__all__ = [
    "Array",
    "ArrayField",
    "Flag",
    "Float",
    "Int",
    "Struct",
    "StructField",
    "inline",
    "inner",
    "kernel",
    "make_record_dtype",
]
