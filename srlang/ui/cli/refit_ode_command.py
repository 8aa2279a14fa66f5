"""`srlang refit-ode`."""

from argparse import Namespace
from contextlib import suppress
from typing import Any

from srlang.dynamics.refit import refit_ode
from srlang.dynamics.system import OdeSystem
from srlang.errors import SrlangError
from srlang.ui.cli.check_command import split_equations
from srlang.ui.cli.output import ExitStatus, print_json, print_message, serialise_verdict
from srlang.ui.cli.statistics_commands import format_table, parse_number, parse_pairs, parse_range
from srlang.ui.display import format_verdict
from srlang.ui.system_display import format_system_error

_ROLES = "time", "states", "inputs", "run", "order"


def run(arguments: Namespace) -> ExitStatus:
    equations = split_equations([text for text in arguments.data if split_equations([text])])
    paths = [text for text in arguments.data if not split_equations([text])]
    if not (equations and paths):
        raise SrlangError('Give the equations and a table, as in: "x\' = -k*x" decay.csv')
    system = refit_ode(equations, paths if len(paths) > 1 else paths[0], **_read_options(arguments))
    for note in system.notes:
        print_message(f"Note: {note}")
    if arguments.export is not None:
        is_latex = arguments.export.lower() == "latex"
        print((system.latex() if is_latex else system.to_code(arguments.export)).rstrip("\n"))
    else:
        _print_system(system, arguments.level, arguments.json)
    return ExitStatus.OK if system.feasible else ExitStatus.NOT_PROVED


def _read_options(arguments: Namespace) -> dict[str, Any]:
    options = {name: getattr(arguments, name) for name in _ROLES if hasattr(arguments, name)}
    options["params"] = {
        name: parse_number(text, "--params") if text else None
        for name, text in parse_pairs(arguments.params)
    }
    options["bounds"] = {
        x: parse_range(text, "--bounds") for x, text in parse_pairs(arguments.bounds)
    }
    initial: dict[str, Any] = {}
    for name, text in parse_pairs(arguments.initial):
        initial[name] = text or None
        with suppress(ValueError):
            initial[name] = float(text)
    return arguments.options | options | {"initial": initial or None}


def _print_system(system: OdeSystem, level: float, as_json: bool) -> None:
    tables = {
        "parameters": system.parameter_table(level).reset_index(),
        "initial_states": system.initial_state_table(level).reset_index(),
    }
    if as_json:
        record = {"formulas": system.formulas, "order": system.order, "rmse": system.rmse}
        record |= {name: table.to_dict("records") for name, table in tables.items()}
        print_json(record | {"verdicts": [*map(serialise_verdict, system.verdicts)]})
        return
    verdicts = map(format_verdict, system.verdicts)
    print(*system.format_equations(), format_system_error(system), *verdicts, sep="\n")
    for table in (table for table in tables.values() if not table.empty):
        table = table.rename(columns={"state": "initial state"})
        print(f"\n{format_table(table.loc[:, (table != '').any()])}")
