"""The decorators that wrap numba: `@kernel`, `@inner` and `@inline`."""

import functools
from collections.abc import Callable
from typing import Any

from numba import njit
from numba.core import compiler, types
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin

from srlang.compiled.array import ArrayType, is_flat_array
from srlang.compiled.kernel_cache import KernelCache
from srlang.compiled.pipeline import KernelCompiler


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` on its first call from Python, without the GIL, and cache it on disk."""
    options = {"error_model": "numpy", "nogil": True, "_nrt": False, "no_cfunc_wrapper": True}
    dispatcher = njit(**options, pipeline_class=KernelCompiler)(function)
    dispatcher._cache = KernelCache(function)
    return dispatcher


def inner[Function: Callable[..., Any]](
    function: Function, always_inline: bool = False
) -> Function:
    """Let compiled code call `function`, with positional arguments. In Python it stays as it is.

    numba would optimise and generate each callee again for every level above it, and once more
    for each mix of literal and narrow integer arguments. Here it happens once, in the kernel.
    """

    @functools.cache
    def compile_for(arguments: tuple[types.Type, ...]) -> Any:
        flags = compiler.Flags()
        flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
        flags.nrt, flags.no_rewrites, flags.error_model = False, True, "numpy"
        flags.forceinline = always_inline
        typing, target = cpu_target.typing_context, cpu_target.target_context
        return compiler.compile_extra(
            typing, target, function, arguments, None, flags, {}, pipeline_class=KernelCompiler
        )

    class Typing(AbstractTemplate):
        key = function

        def generic(self, arguments: Any, keywords: Any) -> Any:
            return compile_for(tuple(map(_widen_type, arguments))).signature

    @lower_builtin(function, types.VarArg(types.Any))
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result = compile_for(signature.args)
        context.add_linking_libs([result.library])
        return context.call_internal(builder, result.fndesc, signature, arguments)

    vars(function)["always_inline"] = always_inline  # for its fingerprint
    infer_global(function, types.Function(Typing))
    return function


def inline[Function: Callable[..., Any]](function: Function) -> Function:
    """An `@inner` function that is always inlined, for the bodies of hot loops."""
    return inner(function, always_inline=True)


def _widen_type(argument: types.Type) -> types.Type:
    argument = types.unliteral(argument)
    if isinstance(argument, types.IntEnumMember | types.Integer) and argument != types.uint64:
        return types.int64
    return ArrayType(argument.dtype) if is_flat_array(argument) else argument
