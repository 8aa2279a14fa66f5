"""Verdicts on a formula's syntax: its units, its inputs and forbidden patterns."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from fractions import Fraction
from functools import cache
from itertools import islice, product

from srlang.expr.expression import Expr, Op, call, number
from srlang.expr.operators import OPERATORS, UnitRule, evaluate
from srlang.expr.printing import to_text
from srlang.language.dimensions import (
    DIMENSIONLESS,
    OFFSET_UNITS,
    TEMPERATURE,
    Dimension,
    to_fraction,
)
from srlang.language.syntactic_claims import Forbid, Units, Uses
from srlang.language.vocabulary import Vocabulary
from srlang.proving.constraints.verdict import Verdict
from srlang.proving.verification import VerificationContext

TARGET_VALUE_PREFIX = "f = "  # of the name of a number that has the target's units
_MAX_VARIANTS = 256
_MAX_NAMINGS = 2_000  # assignments of constants' names to numbers
_AS_POWER = {Op.SQUARE: number(2), Op.CUBE: number(3)}
_NUMBERS = (Op.NUMBER, Op.PARAM, Op.SHARED)


class UnitMismatchError(Exception):
    """A subexpression has inconsistent units."""


def _format_expr(expr: Expr) -> str:
    return to_text(expr, digits=4)


def _describe_units(dimension: Dimension) -> str:
    return f"in {dimension}" if dimension else "a pure number"


def infer_dimension(expr: Expr, named: Mapping[str, Dimension]) -> Dimension:
    """Return the dimension of `expr`, or raise. Leaves not in `named` are dimensionless."""

    def combine(node: Expr, args: list[Dimension]) -> Dimension:
        if not args:
            return named.get(node.name, DIMENSIONLESS)
        if (shifted := _propagate_offset(node, args)) is not None:
            return shifted
        operator, first, last = OPERATORS[node.op], args[0], args[-1]
        match operator.units:
            case UnitRule.PRODUCT:
                return first * last
            case UnitRule.QUOTIENT:
                return first / last
            case UnitRule.FIXED_POWER:
                return first**operator.power
            case UnitRule.ANY:
                return DIMENSIONLESS
            case UnitRule.SAME:
                sized = [d for arg, d in zip(node.args, args, strict=True) if arg != number(0)]
                if len(set(sized)) > 1:
                    left, right = map(_format_expr, node.args)
                    raise UnitMismatchError(
                        f"{left} is {_describe_units(first)}, "
                        f"but {right} is {_describe_units(last)}"
                    )
                return sized[0] if sized else DIMENSIONLESS
            case UnitRule.POWER if (
                not last and (exponent := evaluate_exponent(node.args[1])) is not None
            ):
                return first**exponent
        for arg, dimension in zip(node.args, args, strict=True):
            if dimension:
                raise UnitMismatchError(
                    f"{_format_expr(node)} needs a pure number, "
                    f"but {_format_expr(arg)} is in {dimension}"
                )
        return DIMENSIONLESS

    return expr.fold(combine)


def _propagate_offset(node: Expr, args: list[Dimension]) -> Dimension | None:
    """Return the dimension of a node that involves degC or degF, and None for any other node.

    Offsets add up as the values do. The number 273.15 converts between degC and kelvin, and
    every operation but a sum, a fixed multiple, min and max needs an offset of 0.
    """
    (left, right), (first, last) = (node.args[0], node.args[-1]), (args[0], args[-1])
    if node.op in (Op.ADD, Op.SUB):
        if is_offset(right) and first.powers == TEMPERATURE.powers:
            last = replace(TEMPERATURE, offset=-right.value)
        elif is_offset(left) and last.powers == TEMPERATURE.powers:
            first = replace(TEMPERATURE, offset=-left.value)
    if not (first.offset or last.offset):
        return None
    match node.op:
        case Op.ADD | Op.SUB if first.powers == last.powers:
            offset = first.offset + (last.offset if node.op == Op.ADD else -last.offset)
        case Op.ADD | Op.SUB:
            return None
        case Op.MIN | Op.MAX if first == last:
            offset = first.offset
        case Op.NEG:
            offset = -first.offset
        case Op.MUL if left.op == Op.NUMBER and first == DIMENSIONLESS:
            offset = left.value * last.offset
        case Op.MUL | Op.DIV if right.op == Op.NUMBER and right.value and last == DIMENSIONLESS:
            offset = first.offset * right.value ** (1 if node.op == Op.MUL else -1)
        case _:
            operand, dimension = (left, first) if first.offset else (right, last)
            raise UnitMismatchError(
                f"{_format_expr(node)} needs an absolute temperature, "
                f"but {_format_expr(operand)} is in {dimension}; "
                f"write ({_format_expr(operand)} + {dimension.offset:g}), or declare a "
                "temperature difference as delta_degC or delta_degF"
            )
    return replace(TEMPERATURE, offset=round(offset, 9))


def is_offset(expr: Expr) -> bool:
    return expr.op == Op.NUMBER and not expr.name and abs(expr.value) in OFFSET_UNITS


def evaluate_exponent(exponent: Expr) -> Fraction | None:
    if any(not node.args and node.op != Op.NUMBER for node in exponent.iter_nodes()):
        return None
    value = float(evaluate(exponent, {}))
    return to_fraction(value) if abs(value) < 1e6 else None


def find_unit_error(expr: Expr, units: Units, vocabulary: Vocabulary) -> str | None:
    """Return why `expr` violates `units`, or None. Constants are identified by leaf name."""
    try:
        found = infer_dimension(expr, units.inputs | vocabulary.constants)
    except UnitMismatchError as mismatch:
        return str(mismatch)
    if units.target is not None and found != units.target:
        expected = _describe_units(units.target)
        fault = f"the formula is {_describe_units(found)}, but the target is {expected}"
        shift = found.offset - units.target.offset if found.powers == units.target.powers else 0
        return fault + f"; {'add' if shift > 0 else 'subtract'} {abs(shift):g}" * bool(shift)
    return None


def iter_namings(expr: Expr, vocabulary: Vocabulary) -> Iterator[Expr]:
    """Yield `expr`, then each way of assigning constants' names to its unnamed numbers."""
    leaves = [node for node in expr.iter_nodes() if not node.args]
    bare = {i: n for i, n in enumerate(leaves) if n.op in (Op.NUMBER, Op.PARAM) and not n.name}
    choices: list[list[dict[int, str]]] = []  # each names some leaves, by their positions
    for name, dimension in vocabulary.constants.items():
        known = vocabulary.values[name]
        if dimension and known.op == Op.NUMBER:
            equal = (i for i, leaf in bare.items() if abs(leaf.value) == abs(known.value))
            choices += [[{i: name}, {}] for i in equal if leaves[i].op == Op.NUMBER]
        elif dimension and all(leaf.name != name for leaf in leaves):
            groups = ([i for i in bare if bare[i] == leaf] for leaf in dict.fromkeys(bare.values()))
            choices.append([{}, *(dict.fromkeys(positions, name) for positions in groups)])
    yield expr
    for chosen in product(*choices) if choices else ():
        names = {position: name for each in chosen for position, name in each.items()}
        renamed = (replace(leaf, name=names.get(i, leaf.name)) for i, leaf in enumerate(leaves))
        yield expr.map_leaves(lambda _, renamed=renamed: next(renamed))  # type: ignore[misc]


def find_consistent_naming(expr: Expr, units: Units, vocabulary: Vocabulary) -> Expr | None:
    """Return `expr` with names on its numbers that satisfy `units`, or None if there are none.

    A number among `units.target_values` may be a known constant with the target's units.
    """
    if units.target and units.target_values:
        known = {f"{TARGET_VALUE_PREFIX}{value}": number(value) for value in units.target_values}
        constants = vocabulary.constants | dict.fromkeys(known, units.target)
        vocabulary = replace(vocabulary, values=vocabulary.values | known, constants=constants)
    namings = islice(iter_namings(expr, vocabulary), _MAX_NAMINGS)
    return next(
        (each for each in namings if find_unit_error(each, units, vocabulary) is None), None
    )


def scale_target_values(expr: Expr, units: Units, vocabulary: Vocabulary) -> Expr:
    """Return `expr` with each named target value as a multiple of a constant with its units."""
    scales = (
        leaf
        for leaf in expr.iter_nodes()
        if leaf.op == Op.SHARED and vocabulary.constants.get(leaf.name) == units.target
    )
    if not units.target_values or (scale := next(scales, None)) is None:
        return expr
    return expr.map_leaves(
        lambda leaf: (
            Expr(Op.PARAM, value=leaf.value / (scale.value or 1)) * scale
            if leaf.op == Op.NUMBER and leaf.name.startswith(TARGET_VALUE_PREFIX)
            else leaf
        )
    )


def verify_units(units: Units, context: VerificationContext) -> Verdict:
    expr, vocabulary = context.expr, context.loaded.vocabulary
    if find_consistent_naming(expr, units, vocabulary) is not None:
        return Verdict("proved", units)
    if any(islice(iter_namings(expr, vocabulary), _MAX_NAMINGS, None)):
        reason = "it is unclear which numbers are the constants; write their names"
        return Verdict("unknown", units, reason=reason)
    return Verdict("violated", units, reason=find_unit_error(expr, units, vocabulary) or "")


def verify_uses(uses: Uses, context: VerificationContext) -> Verdict:
    present = context.expr.get_names()
    if missing := [name for name in uses.inputs if name not in present]:
        return Verdict("violated", uses, reason=f"the formula lacks {', '.join(missing)}")
    return Verdict("proved", uses)


@cache
def list_variants(pattern: Expr) -> list[Expr]:
    """Return `pattern` with commutative operands in either order, and x^2 also as square(x)."""

    def combine(node: Expr, choices: list[list[Expr]]) -> list[Expr]:
        found = [] if choices else [node]
        for args in islice(product(*choices), _MAX_VARIANTS if choices else 0):
            found.append(call(node.op, *args))
            if node.op in (Op.ADD, Op.MUL, Op.MIN, Op.MAX):
                found.append(call(node.op, *args[::-1]))
            if node.op in _AS_POWER:
                found.append(call(Op.POW, args[0], _AS_POWER[node.op]))
            if node.op == Op.POW:
                found += [call(op, args[0]) for op, n in _AS_POWER.items() if can_match(args[1], n)]
        return list(dict.fromkeys(found))[:_MAX_VARIANTS]

    def can_match(exponent: Expr, value: Expr) -> bool:
        is_free = exponent.op == Op.HOLE and sum(n == exponent for n in pattern.iter_nodes()) == 1
        return is_free or exponent in (value, Expr(Op.PARAM))

    return pattern.fold(combine)


def match_pattern(pattern: Expr, expr: Expr) -> dict[str, Expr] | None:
    bound: dict[str, Expr] = {}
    pending = [(pattern, expr)]
    while pending:
        expected, actual = pending.pop()
        match expected.op:
            case Op.HOLE:
                matches = bound.setdefault(expected.name, actual) == actual
            case Op.PARAM:
                matches = actual.op in _NUMBERS
            case Op.NUMBER:
                matches = actual.op == Op.NUMBER and actual.value == expected.value
            case Op.SHARED:
                matches = actual.name == expected.name
            case _:
                matches = (actual.op, actual.name) == (expected.op, expected.name)
                pending += zip(expected.args, actual.args, strict=False)
        if not matches:
            return None
    return bound


def _iter_matches(patterns: tuple[Expr, ...], expr: Expr) -> Iterator[tuple[Expr, dict[str, Expr]]]:
    for node in expr.iter_nodes():
        for variant in (each for pattern in patterns for each in list_variants(pattern)):
            if (bound := match_pattern(variant, node)) is not None:
                yield node, bound


def find_forbidden_subtree(expr: Expr, forbid: Forbid) -> Expr | None:
    if not forbid.within:
        return next((node for node, _ in _iter_matches(forbid.patterns, expr)), None)
    for node, bound in _iter_matches(forbid.within, expr):
        if any(any(_iter_matches(forbid.patterns, part)) for part in bound.values()):
            return node
    return None


def verify_forbid(forbid: Forbid, context: VerificationContext) -> Verdict:
    if (part := find_forbidden_subtree(context.expr, forbid)) is not None:
        return Verdict("violated", forbid, reason=f"the formula has {_format_expr(part)}")
    return Verdict("proved", forbid)
