"""Cached kernels, each named after the processor and its fingerprint."""

import functools
import pickle
import sys
from typing import Any

from numba.core import serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.registry import cpu_target

from srlang.compiled.fingerprint import compute_fingerprint, hash_values
from srlang.disk_cache import iter_cache_directories, read_entry, write_entry


class KernelCache(NullCache):
    def __init__(self, function: Any) -> None:
        self.function = function

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        # `target_context` is not refreshed: that imports all of numba's lowering code, and SciPy.
        if (content := read_entry(self._get_entry_name(signature))) is not None:
            return CompileResult._rebuild(target_context, *pickle.loads(content))
        _print_once("compiling for this machine. This happens once.")
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.library.has_dynamic_globals:
            raise TypeError(f"{self.function.__qualname__} holds an address. Pass it as data.")
        if not write_entry(self._get_entry_name(signature), serialize.dumps(result._reduce())):
            *_, directory = iter_cache_directories()
            _print_once(
                f"cannot keep compiled code in '{directory}', so each run compiles. Set "
                "NUMBA_CACHE_DIR to a directory that you can write to and that has free space."
            )

    def _get_entry_name(self, signature: Any) -> str:
        processor = hash_values(cpu_target.target_context.codegen().magic_tuple())
        code_hash = compute_fingerprint(self.function, tuple(signature))
        return f"{self.function.__name__}-{processor[:12]}-{code_hash[:32]}"


@functools.cache
def _print_once(message: str) -> None:
    print(f"srlang: {message}", file=sys.stderr, flush=True)
