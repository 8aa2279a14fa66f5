"""`srlang fit`."""

import csv
import json
import os
import warnings
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from srlang.api import Search, load
from srlang.errors import SrlangError
from srlang.models.model import Model
from srlang.search.budget import RunStopReason
from srlang.storage.atomic import replace_atomically, resolve_writable
from srlang.storage.container import SUFFIX, resolve_save_path
from srlang.ui import display
from srlang.ui.cli.output import ExitStatus, print_json, print_message, serialise_verdict
lazy from srlang.dynamics.ode_search import OdeSearch

_STANDARD_ERROR = 2
_REVISABLE = ("constraints", "rules")


def run(arguments: Namespace) -> ExitStatus:
    check_outputs(arguments)
    with warnings.catch_warnings(record=True) as warned:
        roles = {} if arguments.target is None else {"target": arguments.target}
        search = open_search(arguments, Search, roles)
    initial_notes = dict.fromkeys([*search.notes, *(str(warning.message) for warning in warned)])
    for note in initial_notes:
        print_message(f"Note: {note}")
    search.run()

    # Files come first, so that a closed pipe loses no work; nor may a full disk lose the result.
    failures = try_write(search.save, arguments.save)
    failures += try_write(lambda path: _write_front(search, path), arguments.front)
    has_best = search.reporter.get_report().best is not None
    for note in search.notes:  # those that the run added, such as the outliers
        if note not in initial_notes:
            print_message(f"Note: {note}")
    try:
        if arguments.json:
            print_json(_serialise_result(search, search.best if has_best else None))
        else:
            print(display.format_result(search))
            if has_best:
                print(f"\nIn full: {display.format_target(search.best)} = {search.best.formula}")
        print(end="", flush=True)
    finally:
        for failure in failures:
            print_message(f"srlang: error: {failure}")
    if not has_best:
        print_message(display.explain_no_best(search))
    if failures:
        return ExitStatus.ERROR
    if search.stop_reason == RunStopReason.INTERRUPTED:
        return ExitStatus.INTERRUPTED
    return ExitStatus.OK if has_best else ExitStatus.NOT_PROVED


def check_outputs(arguments: Namespace) -> None:
    """Raise before the search if an output path is not writable or would overwrite an input."""
    options = arguments.options
    sources = [source for name in _REVISABLE for source in options.get(name) or ()]
    inputs = {_resolve_path(path): "an input" for path in [*arguments.data, *sources]}
    if arguments.front is not None:
        if resolve_writable(arguments.front) in inputs:
            raise _make_overwrite_error("--front", arguments.front, "an input")
        inputs[resolve_writable(arguments.front)] = "the --front table"
    for flag, path in ("--save", arguments.save), ("--checkpoint", options.get("checkpoint")):
        if path is None:
            continue
        if resolve_writable(path) in inputs and not is_saved(path):
            raise _make_overwrite_error(flag, path, inputs[resolve_writable(path)])
        if Path(path).suffix.lower() in (".csv", ".tsv", ".xlsx"):
            raise SrlangError(
                f"{flag} writes the whole search, which is no table: let its name end in {SUFFIX}. "
                "For a table of the front, use --front."
            )
        resolve_save_path(path)


def _resolve_path(path: str | Path) -> Path:
    return Path(os.path.realpath(os.path.expanduser(path)))


def _make_overwrite_error(flag: str, path: str, what: str) -> SrlangError:
    return SrlangError(f"{flag} '{path}' would overwrite {what}. Choose another path.")


def is_saved(path: str) -> bool:
    return path.lower().endswith(SUFFIX)


def open_search[Kind: (Search, OdeSearch)](
    arguments: Namespace, kind: type[Kind], roles: dict[str, Any]
) -> Kind:
    """Return a new search whose columns have these `roles`, or the saved one that is named."""
    paths, options = arguments.data, {"progress": os.isatty(_STANDARD_ERROR)} | arguments.options
    if not any(map(is_saved, paths)):
        return kind(paths if len(paths) > 1 else paths[0], **options | roles)
    if len(paths) > 1 or roles:
        raise SrlangError("A saved search has its data and its columns. Give its file alone.")
    changes = {name: options.pop(name) for name in _REVISABLE if name in options}
    search = load(paths[0], **options)
    if not isinstance(search, kind):
        raise SrlangError(
            f"'{paths[0]}' holds differential equations. Use 'srlang fit-ode'."
            if kind is Search
            else f"'{paths[0]}' holds a search for formulas. Continue it with 'srlang fit'."
        )
    if arguments.save is None and search.options.checkpoint is None:
        print_message(f"Note: '{paths[0]}' stays as it is. To keep this run too, add --save.")
    return search.revise(**changes) if changes else search


def try_write(write: Callable[[str], object], path: str | None) -> list[str]:
    """Call write(path) unless path is None. Return a list with its error message, if any."""
    try:
        if path is not None:
            write(path)
    except (SrlangError, MemoryError) as error:
        return [str(error) or f"Memory ran out while writing '{path}'."]
    return []


def _serialise_model(model: Model) -> dict[str, Any]:
    record: dict[str, Any] = {
        "size": model.size,
        "complexity": model.complexity,
        "loss": model.loss,
    }
    if model.validation_loss is not None:
        record["validation_loss"] = model.validation_loss
    if model.probability is not None:
        record |= {"probability": model.probability, "outliers": model.outliers}
    if model.fitted_population:
        record["population"] = model.population_table().to_dict("index")
    return record | {"formula": model.formula, "feasible": model.feasible, "params": model.params}


def _serialise_result(search: Search, best: Model | None) -> dict[str, Any]:
    return {
        "target": search.target,
        "features": search.features,
        "evaluations": search.evaluations,
        "stop_reason": search.stop_reason,
        "best": best
        and _serialise_model(best) | {"verdicts": [*map(serialise_verdict, best.verdicts)]},
        "candidates": [*map(_serialise_model, search.candidates)],
        "front": [*map(_serialise_model, search.models)],
    }


def _write_front(search: Search, path: str) -> None:
    table: pd.DataFrame = search.front
    # A spreadsheet would run a cell that starts with a minus. In brackets it is the same model.
    table["formula"] = [f"({text})" if text.startswith("-") else text for text in table["formula"]]
    if search.problem.data.view_names:
        table["params"] = [json.dumps(model.params, ensure_ascii=False) for model in search.models]
    write_table(table, path)


def write_table(table: pd.DataFrame, path: str) -> None:
    with replace_atomically(path) as file:
        file.write(table.to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC).encode())
