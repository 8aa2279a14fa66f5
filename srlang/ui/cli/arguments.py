"""Command-line parsing. The flags of `fit` are generated from the option specifications."""

import os
import re
from argparse import SUPPRESS, Action, ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn
lazy from importlib.metadata import version

from srlang.errors import SrlangError, suggest_name
from srlang.expr.code import LANGUAGES
from srlang.problem.options import (
    ODE_UNSUPPORTED_OPTIONS,
    SPECS,
    OptionSpec,
    OptionType,
    resolve_alias,
)

_METAVARS = {
    OptionType.INTEGER: "N",
    OptionType.NUMBER: "X",
    OptionType.OPERATORS: "'OP ...'",
    OptionType.FORMULAS: "FORMULA",
    OptionType.PATH: "FILE",
    OptionType.SOURCE: "F",
    OptionType.COLUMN: "COLUMN",
    OptionType.COLUMNS: "A,B",
}
_REPEATABLE = (OptionType.SOURCE, OptionType.FORMULAS, OptionType.COLUMNS)
_REFIT_OPTIONS = "loss features sigma trials view time validation constraints fit_starts seed"
_BOOLEANS = {"true": True, "false": False}


class _CommandParser(ArgumentParser):
    """An ArgumentParser that indexes its flags by name and raises SrlangError."""

    def __init__(self, **settings: Any) -> None:
        self.flags: dict[str, Action] = {}
        super().__init__(allow_abbrev=False, **settings)

    def add_argument(self, *names: Any, **settings: Any) -> Action:
        action = super().add_argument(*names, **settings)
        self.flags |= dict.fromkeys(action.option_strings, action)
        return action

    def add_option(self, spec: OptionSpec, help: str | None = None) -> None:
        """Add the flag for spec. If omitted, it is absent from the result."""
        settings: dict[str, Any] = {"action": BooleanOptionalAction}
        if spec.kind is not OptionType.FLAG:
            settings["action"] = "append" if spec.kind in _REPEATABLE else "store"
            settings["metavar"] = _METAVARS.get(spec.kind, "NAME")
        text = (help or _format_help(spec)).replace("%", "%%")
        self.add_argument(to_flag(spec.name), default=SUPPRESS, help=text, **settings)

    def add_list(self, flag: str, metavar: str, help: str, convert: type = str) -> None:
        settings = {"type": convert, "metavar": metavar, "help": f"{help} May be repeated."}
        self.add_argument(flag, action="append", default=[], **settings)

    def error(self, message: str) -> NoReturn:
        raise SrlangError(f"{message[0].upper()}{message[1:]}. See '{self.prog} --help'.")


def to_flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _format_help(spec: OptionSpec) -> str:
    sentences = [spec.help.replace(" text, or a list", " or text")]
    if spec.choices:
        sentences.append(f"From: {' '.join(spec.choices)}.")
    if spec.default is not None and spec.kind is not OptionType.FLAG:
        sentences.append(f"Default: {spec.default}.")
    return " ".join(sentences + ["May be repeated."] * (spec.kind in _REPEATABLE))


def _build_parsers() -> tuple[_CommandParser, dict[str, _CommandParser]]:
    main = _CommandParser(
        prog="srlang",
        description="Symbolic regression that you can tell what you know.",
        epilog="'srlang COMMAND --help' lists a command's flags.",
    )
    main.add_argument("--version", action="store_true", help="show the version and exit")
    commands = main.add_subparsers(dest="command", metavar="COMMAND")

    def add_command(name: str, usage: str, help: str) -> _CommandParser:
        description = f"{help[0].upper()}{help[1:]}."
        return commands.add_parser(name, usage=usage, help=help, description=description)

    fit = add_command(
        "fit", "%(prog)s DATA ... [flags]", "search for formulas that predict a column"
    )
    fit.add_argument(
        "data",
        nargs="+",
        metavar="DATA",
        help="A CSV, TSV or xlsx file; several, one for each view; or a saved search to continue.",
    )
    fit.add_argument("--target", metavar="COLUMN", help="What to predict (default: the last).")
    _add_search_arguments(fit)

    fit_ode = add_command(
        "fit-ode", "%(prog)s DATA ... [flags]", "search for differential equations of time courses"
    )
    _add_trajectory_arguments(
        fit_ode,
        "A table; several, one for each run; or a saved search to continue.",
    )
    _add_search_arguments(fit_ode, ("time", *ODE_UNSUPPORTED_OPTIONS))
    usage = '%(prog)s "x\' = FORMULA" ... DATA ... [flags]'
    _add_refit_ode_arguments(add_command("refit-ode", usage, "fit your differential equations"))

    check = add_command(
        "check",
        "%(prog)s FORMULA --constraints F [flags]\n"
        '       %(prog)s "x\' = FORMULA" ... --constraints F [flags]\n'
        "       %(prog)s FILE ... [--data FILE]",
        "prove constraints for a formula, or test .rules and .constraints files",
    )
    check.add_argument("subjects", nargs="+", metavar="FORMULA | FILE", help="What to check.")
    check.add_option(SPECS["constraints"])
    check.add_argument("--data", metavar="FILE", help="A table, for the columns and their ranges.")
    check.add_argument("--target", metavar="COLUMN", help="Its target (default: the last column).")
    check.add_argument("--time", metavar="NAME", help="The time of a system (default: t).")
    check.add_argument("--json", action="store_true", help="Print a formula's verdicts as JSON.")

    simplify = add_command(
        "simplify", "%(prog)s FORMULA [flags]", "print a formula's smallest form"
    )
    simplify.add_argument("subjects", nargs="+", metavar="FORMULA", help="What to simplify.")
    simplify.add_option(SPECS["rules"])
    simplify.add_option(SPECS["constraints"], "Its domain lines give the variables' ranges.")

    export = add_command(
        "export", "%(prog)s SAVED LANGUAGE [flags]", "print a model as code or LaTeX"
    )
    _add_export_arguments(export)
    refit = add_command(
        "refit", "%(prog)s FORMULA DATA ... [flags]", "fit your formula, with errors and intervals"
    )
    refit.add_argument("formula", metavar="FORMULA", help="Names that are no column are fitted.")
    refit.add_argument("data", nargs="+", metavar="DATA", help="A table, or one for each view.")
    refit.add_list("--params", "a=1,b", "Parameters, with or without starting values.")
    refit.add_list("--bounds", "a=0:1,b=0:", "Their ranges; an end may be left open.")
    _add_estimate_arguments(refit)
    estimate = add_command(
        "estimate", "%(prog)s SAVED [flags]", "print the best model's parameters and quantities"
    )
    estimate.add_argument("search", metavar="SAVED", help="A file from 'srlang fit --save'.")
    _add_estimate_arguments(estimate)
    compare = add_command(
        "compare", "%(prog)s DATA FORMULA ... [flags]", "fit formulas to one table, and rank them"
    )
    compare.add_argument("data", metavar="DATA", help="A table, or a saved search and its best.")
    compare.add_argument("formulas", nargs="+", metavar="FORMULA", help="What to compare.")
    compare.add_argument("--json", action="store_true", help="Print the result as JSON.")
    for command in refit, compare:
        command.add_argument("--target", metavar="COLUMN", help="Default: the last column.")
        for name in _REFIT_OPTIONS.split():
            command.add_option(SPECS[name])
    return main, dict(commands.choices)


def _add_estimate_arguments(command: _CommandParser) -> None:
    command.add_list("--quantity", "FORMULA", "A formula in the parameters, such as 'log(2)/k'.")
    command.add_list("--inverse", "Y", "Find the input at which the model is Y.", float)
    command.add_list("--integral", "LOW:HIGH", "The area under the curve, such as 0:inf.")
    command.add_argument("--variable", metavar="COLUMN", help="The free input of those two.")
    command.add_list("--at", "a=1,b=2", "The other inputs' values.")
    command.add_argument("--between", metavar="LOW:HIGH", help="Where to look for an inverse.")
    command.add_argument("--kind", default="confidence", help="prediction: Y is a new measurement.")
    command.add_argument("--level", type=float, default=0.95, metavar="X", help="Default: 0.95.")
    command.add_argument(
        "--intervals", default="profile", metavar="METHOD", help="profile (default) or wald."
    )
    command.add_argument("--json", action="store_true", help="Print the result as JSON.")


def _add_search_arguments(parser: _CommandParser, omitted: Sequence[str] = ()) -> None:
    parser.add_argument("--json", action="store_true", help="Print the result as JSON.")
    parser.add_argument(
        "--save", metavar="FILE.srlang", help="Save the search, to load or continue."
    )
    parser.add_argument("--front", metavar="FILE.csv", help="Write the front as a table.")
    for spec in SPECS.values():
        if spec.kind is not OptionType.CLIENT and spec.name not in omitted:
            parser.add_option(spec)


def _add_refit_ode_arguments(parser: _CommandParser) -> None:
    _add_trajectory_arguments(parser, "The equations, and a table or one for each run.")
    parser.add_list("--params", "a=1,b", "Parameters, with or without starting values.")
    parser.add_list("--bounds", "a=0:1,b=0:", "Their ranges; an end may be left open.")
    parser.add_list(
        "--initial", "x=1,y=COLUMN", "Known initial states; one without a value is fitted."
    )
    parser.add_argument("--loss", default=SUPPRESS, help="auto (default), mse or relative.")
    for name in "view", "sigma", "constraints", "seed":
        parser.add_option(SPECS[name])
    parser.add_argument("--level", type=float, default=0.95, metavar="X", help="Default: 0.95.")
    parser.add_argument("--export", metavar="LANGUAGE", help="Print the system as code, or latex.")
    parser.add_argument("--json", action="store_true", help="Print the result as JSON.")


def _add_trajectory_arguments(parser: _CommandParser, data_help: str) -> None:
    parser.add_argument("data", nargs="+", metavar="DATA", help=data_help)
    for flag, metavar, text in (
        ("--time", "COLUMN", "The time. Default: t."),
        ("--states", "A,B", "The states (default: all other columns of numbers)."),
        ("--inputs", "A,B", "The columns that drive the system."),
        ("--run", "COLUMN", "The column that separates experiments."),
    ):
        parser.add_argument(flag, metavar=metavar, default=SUPPRESS, help=text)
    text = "2 for second derivatives. Default: 1."
    parser.add_argument("--order", type=int, choices=(1, 2), default=SUPPRESS, help=text)


def _add_export_arguments(export: _CommandParser) -> None:
    export.add_argument("search", metavar="SAVED", help="A file from 'srlang fit --save'.")
    export.add_argument("language", metavar="LANGUAGE", help=f"From: {' '.join(LANGUAGES)} latex.")
    export.add_argument("--name", default="f", help="The function's name. Default: f.")
    export.add_argument(
        "--complexity",
        type=float,
        metavar="X",
        help="Take the front's last model that is no more complex (default: the best model).",
    )
    export.add_argument("--view", metavar="NAME", help="The view whose numbers to use.")
    export.add_argument(
        "--symbolic", action="store_true", help="For latex: name the parameters, and list them."
    )


def parse_arguments(argv: Sequence[str]) -> Namespace:
    """Parse argv. The result's `options` holds the search options as Python values."""
    main, commands = _build_parsers()
    name, *tokens = argv or ["--help"]
    if name == "--version":
        print(f"srlang {version('srlang')}")
        main.exit()
    if name in ("-h", "--help", "help"):
        commands.get(tokens[0] if tokens else "", main).print_help()
        main.exit()
    if name not in commands:
        hint = suggest_name(name, [*commands, *(["--help", "--version"] * name.startswith("-"))])
        raise SrlangError(f"Unknown command '{name}'. {hint}")
    arguments = commands[name].parse_args(
        _normalise_argv(tokens, commands[name], not name.startswith("fit"))
    )
    raw = {name: value for name, value in vars(arguments).items() if name in SPECS}
    arguments.command = name
    arguments.options = {name: _parse_value(SPECS[name], value) for name, value in raw.items()}
    return arguments


def _normalise_argv(tokens: list[str], parser: _CommandParser, takes_formulas: bool) -> list[str]:
    """Rewrite tokens as `--flag=value ... -- operand ...`, so operands may start with a minus."""
    flags: list[str] = []
    operands: list[str] = []
    pending = tokens[::-1]
    while pending:
        token = pending.pop()
        if token == "--":
            return [*flags, "--", *operands, *pending[::-1]]
        if token != "-h" and not _is_flag(token, takes_formulas):
            operands.append(token)
            continue
        raw, equals, value = token.partition("=")
        flag = _resolve_flag(raw, parser)
        action = parser.flags[flag]
        if action.nargs != 0 and not equals and pending and not _is_flag(pending[-1], True):
            equals, value = "=", pending.pop()
            _check_unquoted_list(action.dest, pending)
        if isinstance(action, BooleanOptionalAction) and not flag.startswith("--no-"):
            if not equals and pending and pending[-1].lower() in _BOOLEANS:
                value = pending.pop()
            if value.lower() in _BOOLEANS:
                flag, equals, value = action.option_strings[not _BOOLEANS[value.lower()]], "", ""
        flags.append(flag + equals + value)
    return [*flags, "--", *operands] if operands else flags


def _is_flag(token: str, may_be_formula: bool) -> bool:
    return bool(re.match(r"--[^\W\d][\w-]*(=|$)" if may_be_formula else r"--?[^\W\d]", token))


def _resolve_flag(raw: str, parser: _CommandParser) -> str:
    if (flag := raw.replace("_", "-")) in parser.flags:
        return flag
    names = [known[2:].replace("-", "_") for known in parser.flags if known.startswith("--")]
    match = resolve_alias(flag.lstrip("-").replace("-", "_"), names)
    hint = f"Did you mean '{to_flag(match)}'?" if match else f"See '{parser.prog} --help'."
    raise SrlangError(f"Unknown flag '{raw}'. {hint}")


def _check_unquoted_list(name: str, pending: list[str]) -> None:
    """Raise if an unquoted list follows the flag, as its second item would be read as a file."""
    example = {"operators": "'+ - * / exp'", "features": "x1,x2", "states": "x,y"}.get(name)
    token = pending[-1] if pending else "--"
    if (
        example
        and not token.startswith(("--", "-h"))
        and "." not in token
        and not os.path.exists(token)
    ):
        raise SrlangError(
            f"{to_flag(name)} takes one word, such as {example}, but '{token}' follows."
        )


def _parse_value(spec: OptionSpec, raw: Any) -> Any:
    """Convert a flag's text to its option's type. Invalid text is left for the validator."""
    if spec.kind is OptionType.SOURCE:
        return [_parse_source(text) for text in raw if text.lower() != "none"] or None
    if spec.kind is OptionType.COLUMNS and len(raw) == 1:
        return raw[0]  # split at its commas, unless it is a column's name
    if spec.kind in (OptionType.INTEGER, OptionType.NUMBER):
        for number in int, float:
            with suppress(ValueError):
                return number(raw)
        return None if raw.lower() == "none" and spec.default is None else raw
    return raw


def _parse_source(text: str) -> str | Path:
    """Return a Path if text names an existing file; a bare word names a shipped set."""
    is_file = re.search(r"[./\\]", text) and os.path.exists(text)
    return Path(text) if is_file else text


def require_one_formula(subjects: list[str]) -> str:
    if len(subjects) > 1:
        raise SrlangError(
            f"Expected one formula, but got {len(subjects)} words. Put it in quotes, as in "
            "'2*x + 1', so that the shell leaves it whole."
        )
    return subjects[0]
