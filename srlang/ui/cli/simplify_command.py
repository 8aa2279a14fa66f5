"""`srlang simplify`."""

from argparse import Namespace

from srlang.ui.cli.arguments import require_one_formula
from srlang.ui.cli.output import ExitStatus
lazy from srlang.rewriting import simplify


def run(arguments: Namespace) -> ExitStatus:
    formula = require_one_formula(arguments.subjects)
    print(simplify(formula, **arguments.options))
    return ExitStatus.OK
