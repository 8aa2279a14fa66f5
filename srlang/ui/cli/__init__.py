"""The `srlang` command. `arguments` reads the command line, and each command has a module."""

import atexit
import gc
import io
import os
import sys
import warnings
from collections.abc import Sequence

from srlang.errors import SrlangError
from srlang.ui.cli.arguments import parse_arguments
from srlang.ui.cli.output import ExitStatus, print_message
lazy from srlang.ui.cli.check_command import run as run_check
lazy from srlang.ui.cli.export_command import run as run_export
lazy from srlang.ui.cli.fit_command import run as run_fit
lazy from srlang.ui.cli.fit_ode_command import run as run_fit_ode
lazy from srlang.ui.cli.refit_ode_command import run as run_refit_ode
lazy from srlang.ui.cli.simplify_command import run as run_simplify
lazy from srlang.ui.cli.statistics_commands import run as run_statistics

_COLLECTION_THRESHOLD = 200_000  # new objects between two garbage collections


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    if argv is None:  # the process is ours, and most of its objects are modules that stay alive
        gc.set_threshold(_COLLECTION_THRESHOLD)
        atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = _run_command(sys.argv[1:] if argv is None else argv)
        print(end="", flush=True)
    except SrlangError as error:
        print_message(f"srlang: error: {error}")
        return ExitStatus.ERROR
    except KeyboardInterrupt:
        print_message("srlang: interrupted.")
        return ExitStatus.INTERRUPTED
    except MemoryError:
        print_message(
            "srlang: error: Out of memory. Use fewer rows, or lower --memory or --evaluations."
        )
        return ExitStatus.ERROR
    except OSError as error:  # files have errors of our own, so this is standard output's
        # Python flushes once more as it exits, and would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            return ExitStatus.CLOSED_PIPE
        print_message(f"srlang: error: {error}. The output is incomplete.")
        return ExitStatus.ERROR
    return status


def _run_command(argv: Sequence[str]) -> int:
    try:
        arguments = parse_arguments(argv)
    except SystemExit:  # argparse has printed the help
        return ExitStatus.OK
    with warnings.catch_warnings(action="default", category=UserWarning):
        warnings.showwarning = lambda message, *_, **__: print_message(
            f"srlang: warning: {message}"
        )
        # A dict of these functions would resolve every lazy import, and most load numba.
        if arguments.command == "check":
            return run_check(arguments)
        if arguments.command == "export":
            return run_export(arguments)
        if arguments.command == "fit":
            return run_fit(arguments)
        if arguments.command in ("compare", "estimate", "refit"):
            return run_statistics(arguments)
        if arguments.command == "refit-ode":
            return run_refit_ode(arguments)
        if arguments.command == "fit-ode":
            return run_fit_ode(arguments)
        return run_simplify(arguments)
