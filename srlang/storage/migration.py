"""Migration of manifests from earlier format versions to the current one."""

from contextlib import suppress
from typing import Any

from srlang.errors import SrlangError
from srlang.language.dimensions import OFFSET_UNITS
from srlang.language.statements import SourceText
from srlang.language.syntax import Document, parse
from srlang.language.unit_parsing import parse_units, parse_units_literally
from srlang.storage.container import ZipReader, get_entry
from srlang.storage.data_fields import make_array_reference


def migrate_manifest(reader: ZipReader) -> dict[str, Any]:
    manifest = _migrate_version_1(reader) if reader.manifest["version"] == 1 else reader.manifest
    return _from_format_2(manifest) if manifest["version"] == 2 else manifest


def _from_format_2(manifest: dict[str, Any]) -> dict[str, Any]:
    """Its units have Pint's literal reading and no offset, so some need another spelling."""
    passages = []
    for item in get_entry(manifest, "constraints", list):
        text = get_entry(item, "text", str)
        passage = SourceText(get_entry(item, "file", str), text, get_entry(item, "line", int))
        parts = (
            part for each in parse(Document(passage), "constraints") for part in each.tree.children
        )
        for token in reversed([part for part in parts if getattr(part, "type", "") == "UNIT"]):
            text = text[: token.start_pos] + _respell_units(str(token)) + text[token.end_pos :]
        passages.append(item | {"text": text})
    return manifest | {"version": 3, "constraints": passages}


def _respell_units(text: str) -> str:
    literal = parse_units_literally(text)
    with suppress(SrlangError):
        if (current := parse_units(text)).powers == literal.powers:
            return f"delta_{OFFSET_UNITS[current.offset]}" if current.offset else text
    return str(literal)


def _migrate_version_1(reader: ZipReader) -> dict[str, Any]:
    """Migrate format 1. It lacks the source of the error bars, so new rows need a `sigma`."""
    data, options = (
        get_entry(reader.manifest, "data", dict),
        get_entry(reader.manifest, "options", dict),
    )
    arrays = {
        field: make_array_reference(member, dtype)
        for field, member, dtype in (
            ("X", "data/X", "float64"),
            ("y", "data/y", "float64"),
            ("sigma", "data/sigma", "float64"),
            ("view_of_row", "data/view", "int64"),
        )
        if reader.has_member(f"{member}.npy")
    }
    return reader.manifest | {
        "version": 2,
        "data": data | arrays,
        "options": options | {"complexity": "nodes"},
        "loss": {"name": options.get("loss")},
        "seconds": 0.0,
        "evaluations_saved": 0,
    }
