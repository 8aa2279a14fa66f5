"""The form state that is stored in a saved search's annotations."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from srlang.errors import SrlangError
from srlang.language import list_shipped_rule_sets
from srlang.problem.options import validate_option
from srlang.storage.manifest import STORED_OPTIONS
from srlang.ui.notebook.data_source import DataSource
from srlang.ui.notebook.description import ALL_COLUMNS, SOURCES, SearchSpec, get_source_text
from srlang.ui.notebook.formula_page import FormulaState
from srlang.ui.notebook.session import AnySearch, Revision, RunRecord, SearchSession

_KEY = "workbench"


class SavedControls(NamedTuple):
    session: SearchSession
    controls: SearchSpec
    formula: FormulaState
    checkpoint_name: str  # of the file that the search was checkpointed to


def store_controls(session: SearchSession, controls: SearchSpec, formula: FormulaState) -> bool:
    """Annotate the search with how the forms differ from it. Return False for other data."""
    spec = session.description
    differences = spec.find_differences(controls)
    same_data = not {"data", *ALL_COLUMNS, "order"} & set(differences)
    edits = controls.select_settings(name for name in differences if name in STORED_OPTIONS)
    edits |= _to_texts(controls.select_settings(name for name in SOURCES if name in differences))
    first = Revision(0, session.initial.select_settings(SOURCES))
    revisions = [[count, _to_texts(sources)] for count, sources in (first, *session.revisions)]
    session.search.annotations[_KEY] = {
        "data": spec.origin.name if spec.origin else "",
        "checkpoint": Path(controls.settings["checkpoint"] or "").name,
        "edits": edits if same_data else {},
        "formula": formula._asdict(),
        "revisions": revisions if session.is_complete else None,
        "runs": [*map(list, session.runs)],
    }
    return same_data


def _to_texts(sources: Mapping[str, Any]) -> dict[str, str]:
    return {name: get_source_text(source) for name, source in sources.items()}


def load_controls(search: AnySearch, path: Path | None) -> SavedControls:
    """Return a session for `search`, and the forms' state when it was saved at `path`."""
    stored = _get_entry(search.annotations, _KEY, dict)
    origin = DataSource.from_problem(search.problem, _get_entry(stored, "data", str), path)
    spec, edits = SearchSpec.from_search(search, origin), {}
    for name, value in _get_entry(stored, "edits", dict).items():
        if _is_safe_source(name, value):
            edits[name] = value
        elif name in STORED_OPTIONS:
            with suppress(SrlangError):
                edits[name] = validate_option(name, value)
    checkpoint_name = _get_entry(stored, "checkpoint", str)
    # A file may ask to be written again, but not to have another one written.
    if path and path.name == checkpoint_name:
        edits["checkpoint"] = str(path)
    typed, defaults = _get_entry(stored, "formula", dict), FormulaState()._asdict()
    formula = FormulaState(**{n: _get_entry(typed, n, type(v)) for n, v in defaults.items()})
    session = SearchSession(search, spec, is_new=False)
    _restore_revisions(session, _get_entry(stored, "revisions", list))
    for item in _get_entry(stored, "runs", list) if session.is_complete else ():
        match item:
            case [int(), int(), int() | None]:
                session.runs.append(RunRecord(*item))
    return SavedControls(session, spec.replace_settings(**edits), formula, checkpoint_name)


def _restore_revisions(session: SearchSession, stored: list[Any]) -> None:
    """Give `session` the `stored` revisions, if they are valid and lead to its sources."""
    revisions, latest = [Revision(0, {})], dict[str, str]()
    for item in stored:
        match item:
            case [int(count), dict(sources)] if revisions[
                -1
            ].evaluations <= count <= session.search.evaluations and all(
                _is_safe_source(*pair) for pair in sources.items()
            ):
                revisions.append(Revision(count, sources))
                latest |= sources
            case _:
                return
    if latest == _to_texts(session.description.select_settings(SOURCES)):
        session.initial = session.description.replace_settings(**revisions[1].sources)
        session.revisions, session.is_complete = revisions[2:], True


def _get_entry(document: dict[str, Any], key: str, kind: type) -> Any:
    """Return document[key] if it is of type kind, else kind(): the file is untrusted."""
    return value if isinstance(value := document.get(key), kind) else kind()


def _is_safe_source(name: str, text: Any) -> bool:
    """Return whether `text` is rules or constraints that include only shipped rule sets."""
    if name not in SOURCES or not isinstance(text, str):
        return False
    harmless = "|".join([r"#[^\r\n]*", *(f'include "{name}"' for name in list_shipped_rule_sets())])
    return not re.search(r"(?i)\binclude\b", re.sub(harmless, "", text))
