"""Parsing of the numbers and the short lists that are typed into text boxes."""

import re

from srlang.errors import SrlangError
from srlang.expr.operators import evaluate
from srlang.language import parse_formula
from srlang.language.statements import Range

PARAMETERS_EXAMPLE = "a = 2, b in [0, inf]"
_PARAMETER = re.compile(
    r"\s*(?P<name>`[^`]+`|\w+)"
    r"(?:\s*=(?P<start>[^,]+?))?"
    r"(?:\s+in\s*\[(?P<low>[^,\]]+),(?P<high>[^,\]]+)\])?"
    r"\s*(?:,|$)"
)
_ASSIGNMENT = re.compile(r"\s*(`[^`]+`|[^=,]+?)\s*=\s*([^=,]+?)\s*(?:,|$)")


def parse_parameters(text: str) -> tuple[dict[str, float | None], dict[str, Range]]:
    """Return the starting values and the bounds in a list such as `a = 2, b in [0, 1], c`."""
    starts: dict[str, float | None] = {}
    bounds: dict[str, Range] = {}
    while text.strip():
        if not (item := _PARAMETER.match(text)):
            raise SrlangError(
                f"Cannot read '{text.strip()}'. Write parameters as in: {PARAMETERS_EXAMPLE}"
            )
        name, text = item["name"].strip("`"), text[item.end() :]
        starts[name] = parse_constant(item["start"]) if item["start"] else starts.get(name)
        if item["low"]:
            bounds[name] = parse_constant(item["low"]), parse_constant(item["high"])
    return starts, bounds


def parse_assignments(text: str) -> dict[str, str]:
    """Return the text of each value in a list such as `x = 1, y = dose`, by name."""
    values = {}
    while text.strip():
        if not (item := _ASSIGNMENT.match(text)):
            raise SrlangError(f"Cannot read '{text.strip()}'. Write values as in: x = 1, y = 2")
        values[item[1].strip("`")], text = item[2], text[item.end() :]
    return values


def parse_constant(text: str) -> float:
    expr = parse_formula(text.strip())
    if expr.get_names():
        raise SrlangError(f"'{text.strip()}' is not a number. Write one such as 2.5, 2*pi or inf.")
    return float(evaluate(expr, {}))
