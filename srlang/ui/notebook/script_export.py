"""Generate Python code that reproduces a search, on exactly the rows that it used."""

import os
from itertools import pairwise
from typing import Any

from IPython import get_ipython

from srlang import storage
from srlang.data import Data
from srlang.dynamics.trajectories import Trajectories
from srlang.errors import SrlangError
from srlang.language import ConstraintSet, RuleSet, load_rules
from srlang.problem.options import SPECS
from srlang.storage.data_fields import read_data_fields
from srlang.ui.display import format_count
from srlang.ui.notebook.data_form import read_columns
from srlang.ui.notebook.data_source import tabulate_trajectories
from srlang.ui.notebook.description import (
    ALL_COLUMNS,
    SOURCES,
    SearchSpec,
    get_source_text,
    hash_data,
    is_same_value,
)
from srlang.ui.notebook.options_form import get_default_operators
from srlang.ui.notebook.session import SearchSession


def format_fit_call(session: SearchSession, workbench: object) -> str:
    first, revisions = session.initial, session.revisions
    comments, rows = _format_data_argument(first, workbench)
    if comments and isinstance(first.data, Trajectories):  # the roles of that table's columns
        first = first.replace_settings(**tabulate_trajectories(first.data)[1])
    if not session.is_complete:
        comments.append("Any change of constraints or rules outside this workbench is missing.")
    if first.is_system and not _has_all_runs(session):
        comments.append("This search was not run in one go, so the call may give other systems.")
    budgets = _list_budgets(session)
    arguments = [rows, *_format_keywords(first), *filter(None, budgets[0][:1])]
    function = "fit_ode" if first.is_system else "fit"
    lines = ["import srlang", "", *(f"# {comment}" for comment in comments)]
    lines += [f"search = srlang.{function}(", *(f"    {argument}," for argument in arguments), ")"]
    lines += [f"search.run({budget})" for budget in budgets[0][1:]]
    if revisions:
        lines.append("# The constraints or rules were changed on the way.")
    for (_, sources), later in zip(revisions, budgets[1:], strict=True):
        changes = ", ".join(f"{name}={_format_source(source)}" for name, source in sources.items())
        lines += [f"search.revise({changes})", *(f"search.run({budget})" for budget in later)]
    return "\n".join(lines) + "\n"


def _has_all_runs(session: SearchSession) -> bool:
    return bool(session.runs) and session.runs[-1].end == session.search.evaluations


def _list_budgets(session: SearchSession) -> list[list[str]]:
    """Return the budget of each run as a keyword, before the first revision and after each."""
    counts = [0, *(each.evaluations for each in session.revisions), session.search.evaluations]
    if session.initial.is_system and _has_all_runs(session):
        limits = [[r.budget for r in session.runs if a <= r.start < b] for a, b in pairwise(counts)]
    else:
        limits = [[end - start] * (end > start) for start, end in pairwise(counts)]
    return [[f"evaluations={limit:_}" if limit else "" for limit in each] for each in limits]


def _format_keywords(description: SearchSpec) -> list[str]:
    defaults = {name: spec.default for name, spec in SPECS.items()}
    defaults |= {"rules": load_rules(defaults["rules"]).text.strip(), "constraints": ""}
    defaults |= {"order": 1, "operators": get_default_operators(description.is_system)}
    texts = {name: get_source_text(description.settings[name]).strip() for name in SOURCES}
    keywords = []
    for name, value in description.replace_settings(**texts).settings.items():
        is_runtime = name in storage.RUNTIME_OPTIONS and name != "client"
        if not is_runtime and not is_same_value(value, defaults.get(name)):
            expression = _format_source(value) if name in SOURCES else to_python_expression(value)
            if expression or name not in ALL_COLUMNS:  # a vector with no name is among the rows
                keywords.append(f"{name}={expression or name}")
    return keywords


def _format_data_argument(description: SearchSpec, workbench: object) -> tuple[list[str], str]:
    """Return comment lines, and a Python expression for the data."""
    origin, data = description.origin, description.data
    assert origin is not None and data is not None
    if expression := _find_unchanged_source(description):
        return [], expression
    row_count = len(data.times if isinstance(data, Trajectories) else data.y)
    source = f" of {origin.name!r}" if origin.name else ""
    comments = [
        f"This needs the {format_count(row_count, 'row')}{source} that the workbench holds.",
        "To run it elsewhere, put that table or its path in their place.",
    ]
    return (
        comments,
        f"{to_python_expression(workbench) or 'srlang.Workbench'}.rows({hash_data(data)!r})",
    )


def _find_unchanged_source(description: SearchSpec) -> str | None:
    """Return an expression for the data's file or variable, if it still holds the same rows."""
    origin, data = description.origin, description.data
    assert origin is not None and data is not None
    try:
        if origin.saved_in and not description.is_system:
            with storage.open_reader(origin.saved_in) as reader:
                found: Data | Trajectories = read_data_fields(reader)
            expression = f"srlang.load({to_python_expression(origin.saved_in)}).problem.data"
        elif origin.given is not None and all(
            map(to_python_expression, description.column_settings.values())
        ):
            found = read_columns(origin.given, description.settings)
            expression = to_python_expression(origin.given) or ""
        else:
            return None
    except SrlangError:
        return None
    return expression if hash_data(found) == hash_data(data) else None


def _format_source(source: RuleSet | ConstraintSet | str) -> str:
    lines = get_source_text(source).strip().splitlines()
    if len(lines) < 2:
        return repr(lines[0] if lines else None)
    pieces = [*(f"{line}\n" for line in lines[:-1]), lines[-1]]
    return "(\n" + "".join(f"        {piece!r}\n" for piece in pieces) + "    )"


def to_python_expression(value: Any) -> str | None:
    """Return a literal for value, else the name of a notebook variable that holds it, or None."""
    if isinstance(value, os.PathLike):
        return repr(os.fspath(value))
    if value is None or type(value) in (str, int, float, bool):
        return repr(value)
    if isinstance(value, list | tuple) and all(isinstance(v, str | os.PathLike) for v in value):
        return repr(list(map(os.fspath, value)))
    if isinstance(value, dict) and all(type(v) in (str, int, float) for v in value.values()):
        return repr(value)
    variables = dict(getattr(get_ipython(), "user_ns", {}))
    names = (name for name, held in variables.items() if held is value and name[0] != "_")
    return next(names, None)
