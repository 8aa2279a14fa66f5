"""The problem of a saved search, in a format that is independent of srlang's internals."""

from dataclasses import replace
from pathlib import PurePath
from typing import Any

import numpy as np

from srlang.errors import SrlangError
from srlang.fitting.loss_registry import restore_loss
from srlang.language.sources import list_shipped_rule_sets
from srlang.language.statements import ConstraintSet, RuleSet, SourceText
from srlang.language.syntax import Document, Kind, parse
from srlang.problem.options import SPECS, Options
from srlang.problem.options import OptionType as OptionKind
from srlang.problem.problem import Problem
from srlang.storage.container import ZipReader, ZipWriter, get_entry, require
from srlang.storage.data_fields import read_data_fields, require_target, serialise_data

# Sources and columns are stored as what was read from them. The rest belong to one machine.
_EXCLUDED_KINDS = (
    OptionKind.SOURCE,
    OptionKind.COLUMN,
    OptionKind.COLUMNS,
    OptionKind.PATH,
    OptionKind.CLIENT,
)
STORED_OPTIONS = [name for name, spec in SPECS.items() if spec.kind not in _EXCLUDED_KINDS]


def write_problem(writer: ZipWriter, problem: Problem, progress: dict[str, Any]) -> None:
    """Write the manifest, including `progress`, and the data arrays."""
    rows, held_out = problem.restore_rows()
    data, arrays = serialise_data(rows)
    writer.write_manifest(
        {
            "data": data,
            "options": {name: getattr(problem.options, name) for name in STORED_OPTIONS},
            "loss": problem.loss.settings,
            "outliers": problem.outliers,
            "rules": [*map(serialise_passage, problem.rules.passages)],
            "constraints": [*map(serialise_passage, problem.constraints.passages)],
        }
        | progress
    )
    for member, array in arrays.items():
        writer.write_array(member, array)
    if held_out is not None:
        writer.write_array("data/held_out", held_out)


def serialise_passage(passage: SourceText) -> dict[str, Any]:
    return {"file": PurePath(passage.file).name, "line": passage.first_line, "text": passage.text}


def read_problem(reader: ZipReader, changes: dict[str, Any]) -> Problem:
    """Return the saved problem, with the options in changes replaced."""
    stored = get_entry(reader.manifest, "options", dict)
    if unknown := set(stored) - set(STORED_OPTIONS):
        raise SrlangError(
            f"It has the option {min(unknown)[:40]!r}, which this version of srlang does not take "
            "from a file. If a newer version saved it, upgrade srlang."
        )
    sources = {
        "rules": RuleSet((), read_passages(reader, "rules")),
        "constraints": ConstraintSet(passages=read_passages(reader, "constraints")),
    }
    options, data = Options.create(**stored | changes | sources), read_data_fields(reader)
    held = reader.read_array("data/held_out", np.bool_, len(data.y)) if options.validation else None
    # What was drawn or read off the data is kept, as another version might decide otherwise.
    loss = restore_loss(get_entry(reader.manifest, "loss", dict))
    problem = Problem.build(data, None, options, held, loss)
    outliers = get_entry(reader.manifest, "outliers", list | None) or []
    require(
        all(type(row) is int and 0 <= row < len(problem.data.y) for row in outliers),
        "an outlier is no row",
    )
    problem = replace(problem, outliers=tuple(sorted({*outliers})))
    require_target(problem.inlier_data, problem.loss.target_kind)
    parts = problem.split[0] + problem.split[1]
    require(all(map(len, parts)), "a view has no rows to fit to, or to validate on")
    # The sets above held only text. Users who look at the options get the parsed ones.
    options = problem.options.replace(rules=problem.rules, constraints=problem.constraints)
    return replace(problem, options=options)


def read_passages(reader: ZipReader, kind: Kind) -> tuple[SourceText, ...]:
    passages = tuple(
        SourceText(
            get_entry(item, "file", str), get_entry(item, "text", str), get_entry(item, "line", int)
        )
        for item in get_entry(reader.manifest, kind, list)
    )
    allowed = list_shipped_rule_sets() if kind == "rules" else []
    for passage in passages:
        for statement in parse(Document(passage), kind):
            if statement.tree.data == "include":  # opening a search must read no other file
                require(statement.tree.children[0][1:-1] in allowed, f"its {kind} include a file")
    return passages
