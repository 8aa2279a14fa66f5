"""`srlang refit`, `srlang estimate` and `srlang compare`."""

from argparse import Namespace
from typing import Any

import pandas as pd

from srlang.api import Search, load
from srlang.errors import SrlangError
from srlang.models.model import Model
from srlang.models.refit import refit
from srlang.results.comparison import compare_models
from srlang.storage.container import SUFFIX
from srlang.ui.cli.output import ExitStatus, print_json, print_message, serialise_verdict
from srlang.ui.display import format_error, format_target, format_verdict


def run(arguments: Namespace) -> ExitStatus:
    if arguments.command == "compare":
        return _run_compare(arguments)
    if arguments.command == "estimate":
        return _print_model(_load_search(arguments.search).best, arguments)
    params = {
        name: parse_number(text, "--params") if text else None
        for name, text in parse_pairs(arguments.params)
    }
    bounds = {name: parse_range(text, "--bounds") for name, text in parse_pairs(arguments.bounds)}
    data = arguments.data if len(arguments.data) > 1 else arguments.data[0]
    settings = {"params": params, "bounds": bounds} | arguments.options
    return _print_model(refit(arguments.formula, data, arguments.target, **settings), arguments)


def _load_search(path: str) -> Search:
    if not isinstance(search := load(path), Search):
        raise SrlangError(
            f"'{path}' holds differential equations, and this command takes a search for formulas. "
            "For a system's parameters and their intervals, use 'srlang refit-ode'."
        )
    return search


def _run_compare(arguments: Namespace) -> ExitStatus:
    models, data, options = [], arguments.data, arguments.options
    if data.lower().endswith(SUFFIX):
        if arguments.target is not None or set(options) - {"constraints", "fit_starts", "seed"}:
            raise SrlangError("A saved search has its columns and its loss. Leave out their flags.")
        search = _load_search(data)
        models, data = [search.best], search.problem.data
        options = {"loss": search.options.loss} | options
    models += [refit(text, data, arguments.target, **options) for text in arguments.formulas]
    for note in dict.fromkeys(note for model in models for note in model.notes):
        print_message(f"Note: {note}")
    table = compare_models(models)
    if arguments.json:
        print_json(table.to_dict("records"))
    else:
        table["formula"] = [models[0].formula] * (
            len(table) - len(arguments.formulas)
        ) + arguments.formulas
        table["probability"] = table["probability"].map("{:.3g}".format)
        print(format_table(table.dropna(axis=1, how="all")))
    return ExitStatus.OK


def _print_model(model: Model, arguments: Namespace) -> ExitStatus:
    for note in model.notes:
        print_message(f"Note: {note}")
    parameters = model.parameter_table(arguments.level, arguments.intervals).reset_index()
    estimates = _estimate_quantities(model, arguments)
    if arguments.json:
        record = {"target": model.target, "formula": model.formula, "loss": model.loss}
        record["parameters"] = parameters.to_dict("records")
        record["estimates"] = estimates.to_dict("records")
        print_json(record | {"verdicts": [*map(serialise_verdict, model.verdicts)]})
    else:
        print(f"{format_target(model)} = {model.formula}\n{format_error(model)}")
        print("".join(f"{format_verdict(verdict)}\n" for verdict in model.verdicts), end="")
        for table in parameters.loc[:, (parameters != "").any()], estimates:
            if not table.empty:
                print(f"\n{format_table(table)}")
    return ExitStatus.OK if model.feasible else ExitStatus.NOT_PROVED


def _estimate_quantities(model: Model, arguments: Namespace) -> pd.DataFrame:
    """Return a row for each requested quantity, and each view."""
    settings = {"level": arguments.level, "method": arguments.intervals}
    found = {text: model.estimate_quantity(text, **settings) for text in arguments.quantity}
    settings["at"] = {name: parse_number(text, "--at") for name, text in parse_pairs(arguments.at)}
    between = arguments.between and parse_range(arguments.between, "--between")
    for value in arguments.inverse:
        found[f"inverse of {value:g}"] = model.predict_inverse(
            value, arguments.variable, between=between, kind=arguments.kind, **settings
        )
    for text in arguments.integral:
        low, high = parse_range(text, "--integral")
        found[f"integral from {low:g} to {high:g}"] = model.estimate_integral(
            arguments.variable, low, high, **settings
        )
    rows: list[dict[str, Any]] = []
    for name, result in found.items():
        if isinstance(result, dict):
            rows += [
                {"view": view, "quantity": name, **each._asdict()} for view, each in result.items()
            ]
        else:
            rows.append({"quantity": name, **result._asdict()})
    return pd.DataFrame(rows)


def format_table(table: pd.DataFrame) -> str:
    return table.to_string(index=False, float_format="{:.6g}".format)


def parse_pairs(texts: list[str]) -> list[tuple[str, str]]:
    """Split each "a=1,b=2" into names and the texts of their values."""
    items = (item.partition("=") for text in texts for item in text.split(","))
    return [(name.strip(), value.strip()) for name, _, value in items]


def parse_number(text: str, flag: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise SrlangError(f"{flag} needs a number in place of '{text}'. See --help.") from None


def parse_range(text: str, flag: str) -> tuple[float, float]:
    """Parse "LOW:HIGH". An end that is left out is infinite."""
    if text.count(":") != 1:
        raise SrlangError(f"{flag} needs a range such as 0:10 or 0:inf, not '{text}'.")
    low, high = (end.strip() for end in text.split(":"))
    return parse_number(low or "-inf", flag), parse_number(high or "inf", flag)
