"""Saved searches. docs/saving.md describes the format.

`container` is the zip file. In it, `manifest` and `history_arrays` are the portable part, and
`cache` is the engine's state, which only the same installation can read.
"""

import io
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

from srlang.errors import SrlangError
from srlang.problem.options import Options
from srlang.problem.problem import Problem
from srlang.search.budget import RunStopReason
from srlang.search.engine import Engine
from srlang.storage.atomic import replace_atomically
from srlang.storage.cache import restore_cache, write_cache
from srlang.storage.container import ZipReader, ZipWriter, get_entry, require, resolve_save_path
from srlang.storage.history_arrays import read_history, read_pending, write_history, write_pending
from srlang.storage.manifest import read_problem, write_problem
from srlang.storage.migration import migrate_manifest

# These options control resources and limits, and do not affect the problem.
RUNTIME_OPTIONS = (
    "evaluations",
    "seconds",
    "workers",
    "progress",
    "memory",
    "checkpoint",
    "checkpoint_seconds",
    "client",
)

Source = str | os.PathLike[str] | bytes  # a file's path, or its content


class Snapshot(NamedTuple):
    """The content of a saved search. The engine must be idle or between two steps."""

    engine: Engine
    stop_reason: RunStopReason | None = None
    seconds: float = 0.0  # of all its runs
    annotations: dict[str, Any] | None = None  # a program's own notes, as JSON


def save_search(saved: Snapshot, path: str | os.PathLike[str], cache: bool) -> None:
    """Write the search to path atomically."""
    with replace_atomically(resolve_save_path(path)) as file:
        write_search(saved, file, cache)


def write_search(saved: Snapshot, file: IO[bytes], cache: bool) -> None:
    engine = saved.engine
    progress = {
        # A checkpoint has no stop reason yet, and is only read if its run was cut short.
        "stop_reason": saved.stop_reason
        or (RunStopReason.INTERRUPTED if engine.evaluations else None),
        "seconds": saved.seconds,
        "evaluations_saved": engine.view.evaluations_saved,
        "start_formulas": engine.view.start_formulas.texts,
        "annotations": saved.annotations or None,
    }
    with ZipWriter(file) as writer:
        write_problem(writer, engine.problem, progress)
        write_history(writer, engine.view)
        write_pending(writer, engine.get_pending())
        if cache:
            write_cache(writer, engine)


def complete_changes(changes: dict[str, Any]) -> dict[str, Any]:
    """Validate changes to a saved search's options. A new limit replaces both old ones."""
    Options.create(**changes)
    if fixed := set(changes) - set(RUNTIME_OPTIONS):
        raise SrlangError(
            f"Option '{min(fixed)}' cannot change when a search is loaded. These can: "
            f"{', '.join(RUNTIME_OPTIONS)}. For constraints and rules, use search.revise()."
        )
    if {"evaluations", "seconds"} & set(changes):
        return {"evaluations": None, "seconds": None} | changes
    return changes


def read_search(source: Source, cache: bool, changes: dict[str, Any]) -> Snapshot:
    """Read the search in source, with the runtime options in changes replaced."""
    changes = complete_changes(changes)
    with open_reader(source) as reader, reader.label_errors():
        return restore_search(reader, read_problem(reader, changes | {"client": None}), cache)


@contextmanager
def open_reader(source: Source) -> Iterator[ZipReader]:
    """Yield a reader for source, with its manifest migrated to the current format."""
    with _open_binary(source) as file:
        reader = ZipReader(file, "The file" if isinstance(source, bytes) else f"'{source}'")
        with reader.label_errors():
            reader.manifest = migrate_manifest(reader)
        yield reader


def restore_search(reader: ZipReader, problem: Problem, cache: bool) -> Snapshot:
    """Restore the file's search. `problem` may differ from the file's in runtime options only."""
    reason = get_entry(reader.manifest, "stop_reason", str | None)
    require(reason in (None, *RunStopReason), "its stop reason is unknown")
    seconds = get_entry(reader.manifest, "seconds", float)
    skipped = get_entry(reader.manifest, "evaluations_saved", int)
    require(0 <= seconds < math.inf and 0 <= skipped < 2**62, "its counts are out of range")
    engine = Engine(problem)
    if not (cache and restore_cache(reader, engine)):
        formulas, contenders = read_history(reader, engine.view)
        engine.import_formulas(formulas, repair=False, contenders=contenders)
        engine.inject(read_pending(reader, engine.view))
        engine.proposer.novelty.skipped = skipped
    texts = get_entry(reader.manifest, "start_formulas", list | None) or []
    require(all(isinstance(text, str) for text in texts), "a start formula is no text")
    engine.view.start_formulas.add_texts(texts)
    annotations = get_entry(reader.manifest, "annotations", dict | None)
    return Snapshot(engine, None if reason is None else RunStopReason(reason), seconds, annotations)


def _open_binary(source: Source) -> IO[bytes]:
    if isinstance(source, bytes):
        return io.BytesIO(source)
    try:
        return Path(source).expanduser().open("rb")
    except (OSError, ValueError, RuntimeError) as error:
        cause = getattr(error, "strerror", error)
        raise SrlangError(f"Cannot read '{source}': {cause}. Check the path.") from None
