"""Periodic saving and resuming of a search. No evaluated formula is ever overwritten."""

import math
import time
import warnings
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from srlang.data import Data
from srlang.errors import SrlangError
from srlang.problem.options import Options
from srlang.problem.problem import Problem
from srlang.search.budget import BudgetUsage
from srlang.search.engine import Engine
from srlang.storage import RUNTIME_OPTIONS, Snapshot, open_reader, restore_search, write_search
from srlang.storage.atomic import replace_atomically
from srlang.storage.container import ZipReader, resolve_save_path
from srlang.storage.data_fields import serialise_data
from srlang.storage.history_arrays import read_sizes
from srlang.storage.manifest import STORED_OPTIONS, read_problem


class Checkpointer:
    """Saves and resumes a search; a no-op without the option `checkpoint`.

    It holds no reference to the search, as that cycle would delay freeing the search's memory.
    """

    def __init__(self, options: Options, cache: bool) -> None:
        self._name, self._cache = options.checkpoint, cache
        self._path = None if options.checkpoint is None else resolve_save_path(options.checkpoint)
        self._interval = options.checkpoint_seconds
        self._due, self._failing = math.inf, False
        self._resumed_work = BudgetUsage()
        self.notes: list[str] = []

    def resume(self, initial: Snapshot) -> Snapshot:
        """Return the file's search if it continues `initial`. Raise if it is another search."""
        if self._path is None or not self._path.exists() or not self._path.stat().st_size:
            return initial
        current = initial.engine.problem
        with open_reader(self._path) as reader:
            with reader.label_errors():
                extra = _count_extra_evaluations(initial.engine, reader)
                if extra is not None and extra <= 0:  # it holds nothing that this search lacks
                    return initial
                stored = read_problem(reader, {})
            if difference := next(_find_differences(stored, current), None):
                raise self._make_mismatch_error(difference)
            if extra is None:
                raise self._make_mismatch_error("it took another course")
            with reader.label_errors():
                saved = restore_search(
                    reader, replace(stored, data=current.data, options=current.options), True
                )
        self._resumed_work = BudgetUsage(extra, max(saved.seconds - initial.seconds, 0.0))
        self.notes.append(
            f"Resumed from the checkpoint '{self._name}', which held "
            f"{saved.engine.evaluations:,} evaluations."
        )
        return saved

    def _make_mismatch_error(self, difference: str) -> SrlangError:
        return SrlangError(
            f"The checkpoint '{self._name}' holds another search: {difference}. To keep it, choose "
            "another name for this one's checkpoint. To start again, delete the file. To continue "
            "that search, load the file."
        )

    def pop_resumed_work(self) -> BudgetUsage:
        """Return the work that the resumed checkpoint held, and reset it to zero."""
        work, self._resumed_work = self._resumed_work, BudgetUsage()
        return work

    def start(self) -> None:
        self._due = time.monotonic() + self._interval

    def update(self, saved: Snapshot) -> None:
        if time.monotonic() >= self._due:
            self.save(saved)
            self.start()

    def save(self, saved: Snapshot) -> None:
        """Write the checkpoint. On failure only warn, so that the search is not lost."""
        if self._path is None:
            return
        try:
            if self._is_ahead_of(saved.engine):
                raise SrlangError(f"Another search has written '{self._name}'. Save this one.")
            with replace_atomically(self._path) as file:
                write_search(saved, file, self._cache)
            self._failing = False
        except (SrlangError, MemoryError) as error:
            if not self._failing:
                cause = str(error) or "Memory ran out."
                warnings.warn(f"A checkpoint failed; the search is kept. {cause}", stacklevel=2)
            self._failing = True

    def _is_ahead_of(self, engine: Engine) -> bool:
        assert self._path is not None
        try:
            with open_reader(self._path) as reader:
                extra = _count_extra_evaluations(engine, reader)
        except SrlangError:  # absent or damaged, so there is nothing to lose
            return False
        return extra is None or extra > 0


def _count_extra_evaluations(engine: Engine, reader: ZipReader) -> int | None:
    """Return the file's evaluation count minus engine's, or None if the histories diverge."""
    stored, current = read_sizes(reader), engine.view.get_entries()["length"]
    shared = min(len(stored), len(current))
    target = reader.read_array("data/y", np.float64, None)
    same_target = np.array_equal(np.sort(target), np.sort(engine.problem.restore_rows()[0].y))
    agree = same_target and np.array_equal(stored[:shared], current[:shared])
    return len(stored) - len(current) if agree else None


def _get_names(data: Data) -> tuple[object, ...]:
    columns = data.target, data.features, [*data.input_sigma], [*data.other_columns]
    return *columns, data.view_names, data.classes


def _find_differences(stored: Problem, current: Problem) -> Iterator[str]:
    """Yield each difference that would change the meaning of the stored formulas or losses."""
    if _get_names(stored.data) != _get_names(current.data):
        yield "its columns or labels differ"
    old, new = serialise_data(stored.data)[1], serialise_data(current.data)[1]
    if old.keys() != new.keys() or not all(np.array_equal(old[name], new[name]) for name in old):
        yield "its data differ"
    for kind in "rules", "constraints":
        if getattr(stored, kind) != getattr(current, kind):
            yield f"its {kind} differ"
    for name in STORED_OPTIONS:
        if name not in RUNTIME_OPTIONS and _get_effective_option(
            stored, name
        ) != _get_effective_option(current, name):
            yield f"it has {name}={getattr(stored.options, name)!r}"


def _get_effective_option(problem: Problem, option: str) -> object:
    """Return the option's value, with `operators` resolved so that its notation is ignored."""
    space = problem.space
    in_use = space.operators, space.functions
    return in_use if option == "operators" else getattr(problem.options, option)
