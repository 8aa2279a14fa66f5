"""The disk cache of compiled kernels and of the parser's tables: one file for each entry.

Files are content-addressed and there is no index, so versions, installations and processes can
share a directory. A missing or corrupt file only causes a recompilation.
"""

import hashlib
import os
import uuid
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

lazy from platformdirs import user_cache_path

MAX_CACHE_FILES = 400  # per directory, about ten full sets; eviction is LRU
_CHECKSUM_BYTES = 32


def iter_cache_directories() -> Iterator[Path]:
    if directory := os.environ.get("NUMBA_CACHE_DIR"):
        yield Path(directory, "srlang")
    else:
        yield Path(__file__).parent / "__pycache__" / "kernels"
        yield user_cache_path("srlang", False)


def read_entry(name: str) -> bytes | None:
    """Return the content of the entry `name`, or None if no directory has it intact."""
    contents = (_read_file(directory / f"{name}.nbc") for directory in iter_cache_directories())
    return next(filter(None, contents), None)


def write_entry(name: str, content: bytes) -> bool:
    """Store `content` in the first writable directory. Return False if there is none."""
    return any(_write_file(each / f"{name}.nbc", content) for each in iter_cache_directories())


def _compute_checksum(path: Path, content: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + content).digest()


def _read_file(path: Path) -> bytes | None:
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    with suppress(OSError):
        path.touch()
    content = stored[_CHECKSUM_BYTES:]
    return content if stored[:_CHECKSUM_BYTES] == _compute_checksum(path, content) else None


def _write_file(path: Path, content: bytes) -> bool:
    temporary = path.with_name(f"draft-{uuid.uuid4().hex}.nbc")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary.write_bytes(_compute_checksum(path, content) + content)
        temporary.replace(path)
    except OSError:
        with suppress(OSError):
            temporary.unlink()
        return False
    with suppress(OSError):  # another process may be evicting concurrently
        by_last_use = sorted(path.parent.glob("*.nbc"), key=lambda file: file.stat().st_mtime)
        for old in by_last_use[:-MAX_CACHE_FILES]:
            old.unlink()
    return True
