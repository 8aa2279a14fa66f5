"""Atomic file replacement."""

import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from srlang.errors import SrlangError


@contextmanager
def replace_atomically(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """Yield a temporary file that is synced and renamed to `path` when the block ends."""
    with _create_temporary(path) as (target, temporary):
        with temporary.open("w+b") as file:
            if target.exists():
                shutil.copymode(target, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    with suppress(OSError):  # some systems cannot fsync a directory
        directory = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(directory)
        finally:
            os.close(directory)


def resolve_writable(path: str | os.PathLike[str]) -> Path:
    """Return the absolute path, or raise the error that saving there would raise."""
    with _create_temporary(path) as (target, _):
        return target


@contextmanager
def _create_temporary(path: str | os.PathLike[str]) -> Iterator[tuple[Path, Path]]:
    def make_error(cause: object) -> SrlangError:
        return SrlangError(f"Cannot save to '{path}': {cause}. Choose another path.")

    if not isinstance(path, str | os.PathLike):
        raise SrlangError(f"Give save the path of a file, not {type(path).__name__}.")
    try:
        target = Path(os.path.realpath(Path(path).expanduser()))  # preserve symbolic links
    except (ValueError, RuntimeError) as error:  # a null character, or an unknown ~user
        raise make_error(error) from None
    temporary = target.parent / f".srlang-{secrets.token_hex(6)}.tmp"
    try:
        if not target.parent.is_dir():
            raise make_error(f"there is no directory '{target.parent}'")
        with suppress(FileNotFoundError):  # `exists` would hide other errors, such as a long name
            if not stat.S_ISREG(target.stat().st_mode):
                raise make_error(
                    "it is a directory" if target.is_dir() else "it is no ordinary file"
                )
            if not os.access(target, os.W_OK):
                raise make_error("the file is read-only")
        temporary.touch(exist_ok=False)
        yield target, temporary
    except OSError as error:
        raise make_error(error.strerror or error) from None
    finally:
        with suppress(OSError):
            temporary.unlink()
