"""An atomic counter that assigns job indices: the only mutable state that threads share."""

from typing import Any

from numba.core import types
from numba.extending import intrinsic

from srlang.compiled.array import get_item_pointer


@intrinsic
def fetch_and_increment(typing: Any, counter: Any) -> Any:
    """Atomically increment the int64 `counter[0]` and return its previous value."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        zero, one = (context.get_constant(types.int64, n) for n in (0, 1))
        pointer = get_item_pointer(context, builder, counter, args[0], zero)
        return builder.atomic_rmw("add", pointer, one, "monotonic")

    return types.int64(counter), emit
