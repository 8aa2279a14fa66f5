"""`srlang fit-ode`."""

from argparse import Namespace
from typing import Any

from srlang.dynamics.ode_search import OdeSearch
from srlang.dynamics.system import OdeSystem
from srlang.search.budget import RunStopReason
from srlang.ui.cli.fit_command import check_outputs, open_search, try_write, write_table
from srlang.ui.cli.output import ExitStatus, print_json, print_message, serialise_verdict
from srlang.ui.display import explain_no_best
from srlang.ui.ode_search_display import format_ode_result

_ROLES = "time", "states", "inputs", "run", "order"


def run(arguments: Namespace) -> ExitStatus:
    check_outputs(arguments)
    roles = {name: getattr(arguments, name) for name in _ROLES if hasattr(arguments, name)}
    search = open_search(arguments, OdeSearch, roles).run()

    # Files come first, so that a closed pipe loses no work; nor may a full disk lose the result.
    failures = try_write(search.save, arguments.save)
    failures += try_write(lambda path: write_table(search.front, path), arguments.front)
    best = search.report.best
    for message in [
        *(f"Note: {x}" for x in search.notes),
        *(f"srlang: error: {x}" for x in failures),
    ]:
        print_message(message)
    if arguments.json:
        print_json(_serialise_result(search))
    else:
        print(format_ode_result(search))
        for state, formula in best.formulas.items() if best else ():
            title = "\nIn full:\n" * (state == search.states[0])
            print(f"{title}    {search.problem.variables.format_equation_name(state)} = {formula}")
    if best is None:
        print_message(explain_no_best(search))
    if failures:
        return ExitStatus.ERROR
    if search.stop_reason == RunStopReason.INTERRUPTED:
        return ExitStatus.INTERRUPTED
    return ExitStatus.OK if best else ExitStatus.NOT_PROVED


def _serialise_system(system: OdeSystem) -> dict[str, Any]:
    names = "formulas", "probability", "complexity", "loss", "rmse", "feasible", "params"
    record = {name: getattr(system, name) for name in names}
    return record | {"verdicts": [*map(serialise_verdict, system.verdicts)]}


def _serialise_result(search: OdeSearch) -> dict[str, Any]:
    candidates = [*map(_serialise_system, search.candidates)]
    return {
        "states": search.states,
        "inputs": search.inputs,
        "order": search.problem.variables.order,
        "evaluations": search.evaluations,
        "stop_reason": search.stop_reason,
        "best": next(iter(candidates), None),
        "candidates": candidates,
        "front": [*map(_serialise_system, search.models)],
    }
