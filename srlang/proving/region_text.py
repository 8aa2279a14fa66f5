"""A verdict's region in words. A constraint's text omits what the domain and the data supply."""

import math
from collections.abc import Iterable, Mapping
from decimal import ROUND_CEILING, ROUND_FLOOR, Context

from srlang.expr.printing import format_number, quote_name, to_text
from srlang.language.claim_kinds import Comparison, Limit, ValueClaim
from srlang.language.statements import Claim, Constraint, Range, SymbolicRange

_MAX_NAMED = 4
_MIN_DIGITS, _MAX_DIGITS = 4, 17
_MIN_WIDTH_KEPT = 0.99  # relative to the width of the range before rounding


def format_ranges(region: Mapping[str, Range], names: Iterable[str]) -> str:
    names = list(names)
    ranges = [f"{quote_name(x)} in [{_format_ends(region[x])}]" for x in names[:_MAX_NAMED]]
    return ", ".join(ranges) + ", …" * (len(names) > _MAX_NAMED)


def _format_ends(extent: Range) -> str:
    """As written or else rounded inward, so that the text claims no point outside `extent`."""
    if isinstance(extent, SymbolicRange):
        return ", ".join(
            to_text(expr, columns=()) if math.isfinite(end) else format_number(end)
            for end, expr in zip(extent, extent.exprs, strict=True)
        )
    for digits in range(_MIN_DIGITS, _MAX_DIGITS + 1):
        low, high = (
            float(Context(digits, rounding).create_decimal(repr(float(end))))
            for end, rounding in zip(extent, (ROUND_CEILING, ROUND_FLOOR), strict=True)
        )
        if high - low >= _MIN_WIDTH_KEPT * (extent[1] - extent[0]):
            break
    return f"{format_number(low, digits)}, {format_number(high, digits)}"


def describe_region(
    constraint: Constraint | Claim, formula_names: Iterable[str], ranges: Mapping[str, Range]
) -> str:
    """What `constraint.text` leaves unstated, such as "for speed in [0.8, 1.2]"."""
    if not isinstance(constraint, Constraint | ValueClaim):  # the rest are about its text
        return ""
    conditions = constraint.conditions if isinstance(constraint, ValueClaim) else ()
    inputs = constraint.inputs if isinstance(constraint, ValueClaim) else constraint.by
    stated = {link.left.name for link in conditions if link.relation == "="}
    stated |= {*constraint.by} if isinstance(constraint, Limit) else set()
    region = {
        name: constraint.region.get(name) or ranges.get(name, (-math.inf, math.inf))
        for name in (*formula_names, *inputs)
        if name not in stated
    }
    names = [name for name in region if not _is_stated(name, constraint, ranges)]
    parts = [format_ranges(region, names)] * bool(names)
    links = (_format_condition(x, constraint.text) for x in conditions if x.relation != "=")
    parts += filter(None, links)
    return f"for {', '.join(parts)}" if parts else ""


def _format_condition(link: Comparison, constraint_text: str) -> str:
    """Empty if `constraint_text` states the condition, which otherwise comes from the domain."""
    left, right = (to_text(side, columns=side.get_names()) for side in (link.left, link.right))
    spellings = f"{left}{link.relation}{right}", f"{right}{link.relation.replace('<', '>')}{left}"
    own = _normalise_spelling(constraint_text.partition(" where ")[2]).split(",")
    is_stated = any(_normalise_spelling(spelling) in own for spelling in spellings)
    return "" if is_stated else f"{left} {link.relation} {right}"


def _normalise_spelling(text: str) -> str:
    return text.replace(" ", "").replace("**", "^")


def _is_stated(name: str, constraint: Constraint | ValueClaim, ranges: Mapping[str, Range]) -> bool:
    """`where x > 1` states one end, and shares the other's expression with the `domain` line."""
    own, default = constraint.region.get(name), ranges.get(name)
    if not (isinstance(own, SymbolicRange) and isinstance(default, SymbolicRange)):
        return own is not None
    return not any(a is b for a, b in zip(own.exprs, default.exprs, strict=True))
