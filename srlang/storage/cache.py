"""The engine's exact state, so that a loaded search continues identically.

Kernels do not validate their arrays. So the cache is used only if its HMAC shows that this same
installation wrote it, and that no member of the file has changed since.
"""

import hmac
from collections.abc import Iterator
from typing import Any
from zipfile import ZipFile

import numpy as np

from srlang.compiled import ArrayField, Struct, StructField
from srlang.fitting.observations import allocate_block_id
from srlang.fitting.probes import Probes
from srlang.installation import INSTALLATION_KEY, SOURCE_HASH
from srlang.search.engine import Engine
from srlang.storage.container import CorruptFileError, ZipReader, ZipWriter

_FIELDS, _HMAC = "cache/fields.json", "cache/seal.json"
_SCAN_BYTES = 1 << 16


def _compute_hmac(archive: ZipFile) -> str:
    digest = hmac.new(INSTALLATION_KEY, SOURCE_HASH.encode(), "sha256")
    for member in archive.infolist():
        if member.filename != _HMAC:
            digest.update(repr((member.filename, member.file_size)).encode())
            with archive.open(member) as content:
                while block := content.read(1 << 20):
                    digest.update(block)
    return digest.hexdigest()


def write_cache(writer: ZipWriter, engine: Engine) -> None:
    state = engine.get_state()
    fields = {
        name: _write_struct(writer, struct, f"cache/{name}") for name, struct in state.items()
    }
    writer.write_json(_FIELDS, fields)
    writer.write_json(_HMAC, _compute_hmac(writer.zip))


def _write_struct(writer: ZipWriter, struct: Struct, path: str) -> dict[str, Any]:
    """Write the arrays, and return the other fields, with each array's length."""
    fields, values = {}, struct.__getstate__()
    for name in struct._fields:
        value = values.get(name)  # None for a part that is not set yet
        if isinstance(value, Struct):
            value = _write_struct(writer, value, f"{path}.{name}")
        elif isinstance(value, np.ndarray):
            writer.write_array(f"{path}.{name}", _trim_zeros(value.view(np.uint8)))
            value = len(value)
        fields[name] = value
    return fields


def _trim_zeros(content: np.ndarray) -> np.ndarray:
    """Return content without its trailing zeros, which are unused capacity."""
    for start in reversed(range(0, len(content), _SCAN_BYTES)):
        if (block := content[start : start + _SCAN_BYTES]).any():
            return content[: start + np.flatnonzero(block)[-1] + 1]
    return content[:0]


def restore_cache(reader: ZipReader, engine: Engine) -> bool:
    """Restore the state into a new engine. If it is invalid, change nothing and return False."""
    try:
        with reader.wrap_errors(_HMAC):
            if reader.read_json(_HMAC) != _compute_hmac(reader.zip):
                return False
        fields, state = reader.read_json(_FIELDS), engine.get_state()
        changes = [
            change
            for name, struct in state.items()
            for change in _read_struct(reader, struct, fields[name], f"cache/{name}")
        ]
    except CorruptFileError:
        return False
    for struct, name, value in changes:
        setattr(struct, name, value)
    return True


def _read_struct(
    reader: ZipReader, struct: Struct, fields: dict[str, Any], path: str
) -> Iterator[tuple[Struct, str, Any]]:
    """Yield the assignments that restore struct in place, since others point to its parts."""
    for name, field in struct._fields.items():
        if (value := fields[name]) is None:
            continue
        if isinstance(field, StructField):
            part = struct._held.get(name) or _make_empty_struct(field)
            yield from _read_struct(reader, part, value, f"{path}.{name}")
            value = part
        elif isinstance(field, ArrayField):
            content = reader.read_array(f"{path}.{name}", np.uint8, None)
            value = np.zeros(value, field.dtype)
            value.view(np.uint8)[: len(content)] = content
        yield struct, name, value
    if isinstance(struct, Probes):
        yield (
            struct,
            "name",
            allocate_block_id(),
        )  # the saved one may name other rows in this process


def _make_empty_struct(field: StructField) -> Struct:
    kind = next(each for each in Struct.__subclasses__() if each._numba_type_ is field.numba_type)
    return kind.__new__(kind)
