"""The file format: an uncompressed zip of JSON documents and .npy arrays."""

import json
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, Self
from zipfile import BadZipFile, ZipFile, ZipInfo

import numpy as np
from numpy.lib import format as npy

from srlang.errors import SrlangError
from srlang.storage.atomic import resolve_writable

FORMAT, VERSION = "srlang search", 3
MANIFEST, SUFFIX = "manifest.json", ".srlang"

MAX_FILE_BYTES = 64 * 2**30
MAX_JSON_BYTES = 64 * 2**20
MAX_MEMBERS = 1000

_ZIP_MAGIC = b"PK\x03\x04"
_NAME_OFFSET = 30  # in a zip file


class CorruptFileError(SrlangError):
    """A member of the file is missing or does not conform to the format."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise CorruptFileError(message)


def get_entry(document: Any, key: str, kind: Any, items: Any = object) -> Any:
    """Return document[key], checked to be of type kind, with list items of type `items`."""
    value = document.get(key) if isinstance(document, dict) else None
    parts = value if isinstance(value, list) else ()
    well_typed = isinstance(value, kind) and all(isinstance(part, items) for part in parts)
    require(well_typed, f"the entry '{key}' is missing or of the wrong type")
    return value


class ZipWriter:
    def __init__(self, file: IO[bytes]) -> None:
        self.zip = ZipFile(file, "w")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.zip.close()

    def write_manifest(self, content: dict[str, Any]) -> None:
        """Write the manifest. Call it first, so that a truncated file can be identified."""
        self.write_json(MANIFEST, {"format": FORMAT, "version": VERSION} | content)

    def write_json(self, name: str, document: Any) -> None:
        content = json.dumps(document, indent=1).encode()
        self._check_size(len(content), len(content) <= MAX_JSON_BYTES)
        self.zip.writestr(ZipInfo(name), content)

    def write_array(self, name: str, array: np.ndarray) -> None:
        self._check_size(array.nbytes)
        with self.zip.open(ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
            npy.write_array(member, array, version=(1, 0), allow_pickle=False)

    def _check_size(self, size: int, within_own_limit: bool = True) -> None:
        total = size + sum(member.file_size for member in self.zip.infolist())
        if total > MAX_FILE_BYTES - 2**20 or not within_own_limit:
            raise SrlangError(
                f"This search is too large to save: the limits are {MAX_FILE_BYTES // 2**30} GiB "
                f"in all and {MAX_JSON_BYTES // 2**20} MiB of text. Keep search.front instead."
            )


def _has_search_header(start: bytes) -> bool:
    return _ZIP_MAGIC.startswith(start[:4]) and MANIFEST.encode().startswith(start[_NAME_OFFSET:])


def resolve_save_path(path: str | os.PathLike[str]) -> Path:
    """Return the absolute path to save at. Raise if it holds a file of another type."""
    target = resolve_writable(path)
    if target.exists() and target.suffix.lower() != SUFFIX:
        with suppress(OSError), target.open("rb") as file:
            if _has_search_header(file.read(_NAME_OFFSET + len(MANIFEST))):
                return target
        raise SrlangError(
            f"Saving to '{path}' would overwrite a file that is no saved search. Choose another "
            f"path, such as '{target.stem}{SUFFIX}'."
        )
    return target


class ZipReader:
    """A validating reader. No result takes more memory than its bytes in the file."""

    def __init__(self, file: IO[bytes], title: str) -> None:
        self._title = title
        start = file.read(_NAME_OFFSET + len(MANIFEST))
        size = file.seek(0, os.SEEK_END) if file.seekable() else 0
        if not start:
            raise SrlangError(f"{title} is empty. Save the search again, or use an earlier copy.")
        if size > MAX_FILE_BYTES:
            raise SrlangError(f"{title} is larger than the limit of {MAX_FILE_BYTES // 2**30} GiB.")
        try:
            self.zip = ZipFile(file)
        except BadZipFile, NotImplementedError, ValueError, OSError, OverflowError:
            if _has_search_header(start):
                raise SrlangError(
                    f"{title} is truncated, or damaged at its end. Copy or download it again."
                ) from None
            raise self._make_format_error() from None
        if not self.has_member(MANIFEST):
            raise self._make_format_error()
        with self.label_errors():
            members = self.zip.infolist()
            require(len(members) <= MAX_MEMBERS, f"it has over {MAX_MEMBERS:,} members")
            stored = not any(member.compress_type for member in members)
            require(stored, "it was zipped anew with compression, which the format does not use")
            require(sum(m.file_size for m in members) <= size, "its members outgrow the file")
            self.manifest = self.read_json(MANIFEST)
        self._check_version()

    def _make_format_error(self) -> SrlangError:
        return SrlangError(
            f"{self._title} is not a saved srlang search. load opens what search.save() wrote; "
            "give a table of data to srlang.fit."
        )

    def _check_version(self) -> None:
        if not isinstance(self.manifest, dict) or self.manifest.get("format") != FORMAT:
            raise self._make_format_error()
        with self.label_errors():
            version = get_entry(self.manifest, "version", int)
            require(version >= 1, f"there is no format version {version}")
        if version > VERSION:
            raise SrlangError(
                f"{self._title} was saved by a newer version of srlang, in format {version}; this "
                f"one reads up to format {VERSION}. Upgrade srlang."
            )

    @contextmanager
    def label_errors(self) -> Iterator[None]:
        try:
            yield
        except CorruptFileError as damage:
            raise SrlangError(f"{self._title} is damaged: {damage}. Use an earlier copy.") from None
        except SrlangError as error:
            raise SrlangError(f"{self._title} cannot be opened. {error}") from None

    def has_member(self, name: str) -> bool:
        return name in self.zip.namelist()

    @contextmanager
    def _open_member(self, name: str) -> Iterator[IO[bytes]]:
        require(self.has_member(name), f"it lacks {name}")
        with self.wrap_errors(name), self.zip.open(name) as member:
            yield member

    @contextmanager
    def wrap_errors(self, name: str) -> Iterator[None]:
        try:
            yield
        except CorruptFileError, MemoryError:
            raise
        except Exception as error:  # zipfile, json and NumPy raise many exception types
            raise CorruptFileError(f"{name} cannot be read ({str(error)[:80]})") from None

    def read_json(self, name: str) -> Any:
        with self._open_member(name) as member:
            small = self.zip.getinfo(name).file_size <= MAX_JSON_BYTES
            require(small, f"{name} is larger than the limit of {MAX_JSON_BYTES // 2**20} MiB")
            return json.load(member)

    def read_array(self, name: str, dtype: Any, *shape: Any) -> np.ndarray:
        """Read an array of dtype and shape; None is any length, a last `...` any more axes."""
        name = f"{name}.npy"
        with self._open_member(name) as member:
            npy.read_magic(member)
            found, _, kind = npy.read_array_header_1_0(member)
            require(kind.newbyteorder("=") == dtype, f"{name} does not hold {np.dtype(dtype)}")
            if shape[-1] is ...:
                shape = (*shape[:-1], *found[len(shape) - 1 :])
            size = self.zip.getinfo(name).file_size - member.tell()
            fits = len(found) == len(shape) and math.prod(found) * kind.itemsize == size
            fits = fits and all(n in (None, m) for n, m in zip(shape, found, strict=True))
            require(fits, f"{name} has the wrong shape")
            member.seek(0)
            return npy.read_array(member, allow_pickle=False).astype(dtype, copy=False)
