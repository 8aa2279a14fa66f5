"""`srlang check`: of a formula, of differential equations, or of .rules and .constraints files."""

import re
from argparse import Namespace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from srlang.data import Data
from srlang.errors import SrlangError, suggest_name
from srlang.language import load_constraints, parse_formula
from srlang.language.sources import Source
from srlang.language.system_outline import read_outline
from srlang.proving.constraints.verdict import Verdicts
from srlang.ui.cli.arguments import require_one_formula
from srlang.ui.cli.output import ExitStatus, print_json, print_message, serialise_verdict
from srlang.ui.display import format_contents, format_count, format_verdict
lazy from srlang.data import read_data
lazy from srlang.dynamics.trajectories import read_trajectories
lazy from srlang.proving.constraints.checking import check
lazy from srlang.proving.constraints.data_consistency import check_against_data
lazy from srlang.proving.rules.rule_check import check_assumptions, load_checked_rules
lazy from srlang.proving.systems.checking import check_system


def run(arguments: Namespace) -> ExitStatus:
    constraints = arguments.options.get("constraints")
    if not all(name.lower().endswith((".rules", ".constraints")) for name in arguments.subjects):
        if any(name.lower().endswith(".constraints") for name in arguments.subjects):
            raise SrlangError("To check a formula against a file, put --constraints before it.")
        equations = split_equations(arguments.subjects)
        formula = arguments.subjects[0] if equations else require_one_formula(arguments.subjects)
        if constraints is None:
            raise SrlangError(
                f"Say what to prove of '{formula}' with --constraints. To check a file instead, "
                "let its name end in .rules or .constraints."
            )
        if equations:
            verdicts = _check_equations(equations, constraints, arguments)
        else:
            data = _read_data(arguments)
            subject = formula if data is None else _attach_data(formula, data, constraints)
            verdicts = check(subject, constraints)
        return _print_verdicts(verdicts, arguments.json)
    if constraints is not None or arguments.json:
        raise SrlangError("--constraints and --json go with a formula, not with a file to check.")
    data = _read_data(arguments)
    return max(_check_file(Path(name), data) for name in arguments.subjects)


def split_equations(subjects: list[str]) -> dict[str, str]:
    """Return the right-hand sides of subjects such as "x' = v", or nothing if none is one."""
    matches = [re.fullmatch(r"\s*(.+?'+)\s*=(.*)", subject, re.S) for subject in subjects]
    equations = {match[1]: match[2] for match in matches if match}
    if equations and len(equations) < len(subjects):
        raise SrlangError(
            'Give each state one equation, each in quotes of its own, as in "x\' = v" "v\' = -x".'
        )
    return equations


def _check_equations(
    equations: dict[str, str], constraints: Source, arguments: Namespace
) -> Verdicts:
    if arguments.target is not None:
        raise SrlangError("A system has no target. Leave out --target.")
    ranges, time = {}, arguments.time or "t"
    if arguments.data is not None:
        ranges = read_trajectories(arguments.data, time, inputs=[time]).ranges
    return check_system(equations, constraints, ranges, arguments.time)


def _read_data(arguments: Namespace) -> Data | None:
    if arguments.data is None:
        if arguments.target is not None:
            raise SrlangError("--target names a column of a table. Give that with --data.")
        return None
    data = read_data(arguments.data, arguments.target)
    for note in data.notes:
        print_message(f"Note: {note}")
    return data


def _print_verdicts(verdicts: Verdicts, as_json: bool) -> ExitStatus:
    if not verdicts:
        raise SrlangError("There is no constraint to prove. Add one, such as 'positive f'.")
    if as_json:
        print_json([serialise_verdict(verdict) for verdict in verdicts])
    else:
        print("\n".join(map(format_verdict, verdicts)))
    return ExitStatus.OK if all(v.status == "proved" for v in verdicts) else ExitStatus.NOT_PROVED


def _attach_data(formula: str, data: Data, constraints: Source) -> Any:
    """Return the parsed formula with the data's ranges, as `check` reads them from a Model."""
    vocabulary = load_constraints(constraints, data.features, data.target).vocabulary
    expr = parse_formula(formula, data.features, vocabulary)
    for name in expr.get_names():
        if name == data.target:
            raise SrlangError(f"The formula uses '{name}', the target. Name another with --target.")
        if name not in (*data.features, *vocabulary.parameters):
            hint = suggest_name(name, data.features)
            raise SrlangError(f"The formula's '{name}' is no column of the data. {hint}")
    return SimpleNamespace(expr=expr, data_ranges=data.ranges, target=data.target)


def _check_file(path: Path, data: Data | None) -> ExitStatus:
    """Check a file. A syntax error raises; a contradiction by the data gives NOT_PROVED."""
    check = _check_rules if path.suffix.lower() == ".rules" else _check_constraints
    summary, contradictions = check(path, data)
    print("\n".join([f"{path}: {summary}.", *contradictions]))
    return ExitStatus.NOT_PROVED if contradictions else ExitStatus.OK


def _check_rules(path: Path, data: Data | None) -> tuple[str, list[str]]:
    rule_set = load_checked_rules(path, data.features if data else None)
    user_rules = [rule for rule in rule_set.rules if not rule.shipped]
    assumed, shipped = (
        sum(rule.assumed for rule in user_rules),
        len(rule_set.rules) - len(user_rules),
    )
    parts = [f"{format_count(len(user_rules) - assumed, 'rule')} tested, no counterexample found"]
    if assumed:
        status = "compared with the data" if data else "taken on your word"
        parts.append(f"{format_count(assumed, 'assumption')} {status}")
    if shipped:
        parts.append(f"{format_count(shipped, 'shipped rule')} included")
    columns = dict(zip(data.features, data.X.T, strict=True)) if data else {}
    return "; ".join(parts), check_assumptions(rule_set, columns)


def _check_constraints(path: Path, data: Data | None) -> tuple[str, list[str]]:
    if (outline := read_outline(path)).is_system:
        return f"{format_contents(outline)} read; check them with the system's equations", []
    loaded = load_constraints(path, data.features, data.target) if data else load_constraints(path)
    summary = f"{format_contents(loaded)} read, no conflict among them found"
    if data is None:
        return summary, []
    return summary, list(check_against_data(loaded, data))
