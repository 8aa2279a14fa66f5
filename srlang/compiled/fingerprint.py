"""A path-independent hash of everything that determines a kernel's machine code.

It follows global names transitively, as numba does, to called functions and constants. Editing
unrelated code, even in the same file, does not invalidate the cache.
"""

import functools
import hashlib
import re
import sys
from collections.abc import Iterator
from enum import EnumType
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import config, types

from srlang.compiled.struct import StructType

_LIBRARIES = {"llvmlite", "numba", "numpy", *sys.stdlib_module_names}  # hashed by version only
# Lowering code is registered with numba, not referenced by name, so its source is hashed.
_LOWERING = [
    (Path(__file__).parent / f"{name}.py").read_bytes()
    for name in ("decorators", "pipeline", "lanes", "array", "struct")
]


def compute_fingerprint(function: Any, signature: tuple[types.Type, ...]) -> str:
    definitions: list[Any] = []
    parts = list(_serialize((function, signature), (), definitions))
    indices: dict[Any, int] = {}
    for definition in definitions:  # which grows to the transitive closure
        if definition not in indices:
            indices[definition] = len(indices)
            content_hash, references = _hash_definition(definition)
            parts.append(content_hash)
            definitions += references
        parts.append(indices[definition])
    return hash_values(_hash_toolchain(), *parts)


def hash_values(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


@functools.cache
def _hash_toolchain() -> str:
    versions = sys.version, numba.__version__, llvmlite.__version__, np.__version__
    return hash_values(versions, config.BOUNDSCHECK, config.OPT, _LOWERING)


@functools.cache
def _hash_definition(definition: FunctionType | EnumType) -> tuple[str, list[Any]]:
    """Return the hash of a function or an enum, and the definitions that it refers to."""
    names: tuple[str, ...] = ()
    if isinstance(definition, EnumType):
        content: Any = dict(definition.__members__)
    else:
        names = _collect_names(definition.__code__)
        cells = [cell.cell_contents for cell in definition.__closure__ or ()]
        used = _select_names(definition.__globals__, names)
        content = definition.__code__, definition.__defaults__, vars(definition), cells, used
    references: list[Any] = []
    return hash_values(*_serialize(content, names, references)), references


def _serialize(value: Any, names: tuple[str, ...], references: list[Any]) -> Iterator[object]:
    """Yield the content of `value` to hash. For a module, include only attributes in `names`.

    First-party functions and enums are only named, and appended to `references`.
    """
    if isinstance(value, str | bytes | int | float):
        yield repr(value)
        return
    if isinstance(value, numba.extending._Intrinsic | numba.core.dispatcher.Dispatcher):
        value = value.__wrapped__
    children: Any = ()
    if isinstance(value, FunctionType | EnumType) and _is_first_party(value.__module__):
        yield value.__module__, value.__qualname__
        references.append(value)
    elif isinstance(value, ModuleType):
        yield value.__name__
        if _is_first_party(value.__name__):
            for name, attribute in _select_names(vars(value), names).items():
                yield name  # and is left out of `names`, since modules may refer to each other
                yield from _serialize(attribute, tuple(n for n in names if n != name), references)
    elif isinstance(value, CodeType):
        yield value.co_code, value.co_names, value.co_varnames, value.co_freevars
        children = value.co_argcount, value.co_exceptiontable, value.co_consts
    elif isinstance(value, StructType):
        yield value.name
        children = [value.fields]
    elif isinstance(value, tuple | list | dict | types.BaseTuple):
        yield type(value).__name__, len(value), getattr(value, "_fields", ())
        children = value.items() if isinstance(value, dict) else value
    elif isinstance(value, set | frozenset):
        yield sorted(map(repr, value))
    elif isinstance(value, np.ndarray | np.generic):
        yield value.dtype, value.shape, value.tobytes()
    else:
        yield re.sub(r" at 0x\w+", "", repr(value)), list(getattr(value, "_fields", ()))
    for part in children:
        yield from _serialize(part, names, references)


def _is_first_party(module: str | None) -> bool:
    return (module or "").partition(".")[0] not in _LIBRARIES


def _collect_names(code: CodeType) -> tuple[str, ...]:
    nested = (_collect_names(each) for each in code.co_consts if isinstance(each, CodeType))
    return sum(nested, code.co_names)


def _select_names(namespace: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    return {name: namespace[name] for name in names if name in namespace}
