"""Screening in float64, with a running bound on the round-off."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from srlang.expr.expression import Expr, Op
from srlang.expr.operators import OPERATORS, evaluate
from srlang.language.statements import Guard, GuardTest
from srlang.proving.rules import exact
from srlang.proving.rules.identities import Counterexample, Identity, Points, get_guard_sides

_ROUND_OFF = 4 * np.finfo(np.float64).eps
_MARGIN = 16  # on the error bound, which is only of first order
_RELATIVE_TOLERANCE = 1e-12  # for a formula whose constants have been rounded
_CONFIRM_COUNT = 8  # per kind of candidate: the first rows, and as many spread over the rest
_EXPONENTIAL = (Op.EXP, Op.SINH, Op.COSH, Op.POW, Op.POWABS)


class BoundedValues(NamedTuple):
    """An expression's values at many points, with error bounds and validity masks."""

    value: Any
    error: Any
    defined: Any  # at every step
    near_pole: Any  # round-off may hide that a step is undefined
    extreme: Any  # some step is too large or too small to test


def evaluate_with_error(
    expr: Expr, points: Points, decades: int, uncertainty: Mapping[str, float] | None = None
) -> BoundedValues:
    """Evaluate `expr` with an error bound. `uncertainty` gives variables' relative errors."""
    largest = 10.0 ** min(decades, 300)
    defined: Any = np.True_
    near_pole = extreme = np.False_

    def combine(node: Expr, args: list[tuple[Any, Any]]) -> tuple[Any, Any]:
        nonlocal defined, near_pole, extreme
        if not args:
            value = points[node.name] if node.op == Op.VARIABLE else np.float64(node.value)
            relative = (uncertainty or {}).get(node.name, _ROUND_OFF)
            defined = defined & np.isfinite(value)
            return value, relative * np.abs(value)
        operator, first = OPERATORS[node.op], args[0][0]
        value = operator.value(*(arg for arg, _ in args))
        size = np.abs(value)
        error = _ROUND_OFF * size
        operands = {"a": first, "b": args[-1][0], "y": value}
        for partial, (_, inherited) in zip(operator.partials, args, strict=True):
            error = error + np.fmax(
                np.abs(evaluate(partial, operands)) * inherited, 0
            )  # NaN counts 0
        out_of_range = ((size > largest) & (size < np.inf)) | ((size < 1 / largest) & (size > 0))
        if node.op in _EXPONENTIAL:
            out_of_range |= ((size == 0) | (size == np.inf)) & (first != 0)
        extreme = extreme | (out_of_range & defined)
        defined = defined & (size < np.inf)
        near_pole = near_pole | _may_be_pole(node.op, args)
        return value, error

    with np.errstate(all="ignore"):
        value, error = expr.fold(combine)
    return BoundedValues(value, error, defined, near_pole, extreme)


def _may_be_pole(op: Op, args: list[tuple[Any, Any]]) -> Any:
    """Whether a pole or a jump lies within the arguments' round-off."""
    if (edge := OPERATORS[op].poles or OPERATORS[op].jumps) is None:
        return np.False_
    (a, a_error), (b, b_error) = args[0], args[-1]
    low, high = (
        np.sign(evaluate(edge, {"a": a + shift * a_error, "b": b + shift * b_error}))
        for shift in (-_MARGIN, _MARGIN)
    )
    return (low * high < 0) & (b < 0 if op in (Op.POW, Op.POWABS) else True)


def evaluate_guard(guard: Guard, points: Mapping[str, Any]) -> Any:
    first, *others = get_guard_sides(guard)
    return evaluate(first - others[0] if others else first, points)


def satisfies_guard(guard: Guard, points: Mapping[str, Any]) -> Any:
    """Return the mask of `points` at which `guard` holds in float64."""
    with np.errstate(all="ignore"):
        return exact.satisfies_test(guard.test, evaluate_guard(guard, points))


def find_testable_rows(identity: Identity, points: Points, left: BoundedValues) -> np.ndarray:
    """Return the mask of rows where the guards hold and `left` is defined and in range."""
    mask = left.defined & ~left.extreme
    for guard in identity.guards:
        if guard.test != GuardTest.CONST:
            mask = mask & satisfies_guard(guard, points)
    return np.broadcast_to(mask, count_rows(points))


def count_rows(points: Points) -> int:
    return max(map(len, points.values()), default=1)


def refute_identity(
    identity: Identity, points: Points, uncertainty: Mapping[str, float], rtol: float = 0
) -> Counterexample | None:
    """Return an early confirmed counterexample with a relative error above `rtol`, or None."""
    left = evaluate_with_error(identity.left, points, identity.decades, uncertainty)
    right = evaluate_with_error(identity.right, points, identity.decades, uncertainty)
    testable = find_testable_rows(identity, points, left) & ~right.extreme
    with np.errstate(all="ignore"):
        bound = _MARGIN * (left.error + right.error) + rtol * np.abs(left.value)
        tolerance = np.broadcast_to(bound, testable.shape)
        differs = right.defined & (np.abs(left.value - right.value) > tolerance)
    kinds = [differs, ~right.defined, right.near_pole & ~left.near_pole]
    for row in sorted({row for kind in kinds for row in _select_rows(testable & kind)}):
        point = {name: float(values[row]) for name, values in points.items()}
        if values := exact.confirm_failure(identity, point, float(tolerance[row])):
            return Counterexample(identity, row, point, *values)
    return None


def find_exact_difference(a: Expr, b: Expr, points: Points) -> dict[str, float] | None:
    """Return a point where `a` and `b` differ in high precision, or None.

    The tolerance covers round-off in the results and the propagated round-off of the inputs.
    """
    identity = Identity(a, b, (), (), (), False, literal=True)
    loose, tight = (
        evaluate_with_error(b, points, identity.decades, dict.fromkeys(points, u)) for u in (1, 0)
    )
    with np.errstate(all="ignore"):
        tolerances = _RELATIVE_TOLERANCE * (np.abs(tight.value) + loose.error - tight.error)
    for row, tolerance in enumerate(np.broadcast_to(tolerances, count_rows(points))):
        point = {name: float(values[row]) for name, values in points.items()}
        values = (
            exact.confirm_failure(identity, point, float(tolerance))
            if np.isfinite(tolerance)
            else None
        )
        if values and abs(values[0] - values[1]) > _RELATIVE_TOLERANCE * abs(values[0]):
            return point
    return None


def _select_rows(mask: np.ndarray) -> Iterator[int]:
    rows = np.flatnonzero(mask)
    yield from map(int, rows[:_CONFIRM_COUNT])
    yield from map(int, rows[_CONFIRM_COUNT :: len(rows) // _CONFIRM_COUNT + 1])
