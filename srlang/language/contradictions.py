"""Detection of constraints that no function can satisfy simultaneously."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import combinations
from typing import NoReturn

from srlang.language.claim_kinds import (
    ComparisonChain,
    Limit,
    Symmetry,
    ValueClaim,
    evaluate_constant,
    make_model_leaf,
)
from srlang.language.conditions import extract_bounds
from srlang.language.crossing_bounds import find_crossing
from srlang.language.language_error import LanguageError, format_reference
from srlang.language.statements import Claim, Constraint, ConstraintSet, Range, Shape

_UNBOUNDED = -math.inf, math.inf
_MAX_VALUES = 30  # that are compared with one monotone shape
_RELATIVE_TOLERANCE = 1e-12  # of equations and limits
_MAX_IMAGES = 20_000  # of bounds under symmetries; beyond these, a search finds the contradiction


def check_consistency(
    constraints: ConstraintSet, data_ranges: Mapping[str, Range] | None = None
) -> None:
    """Raise if hard constraints give one derivative disjoint bounds on overlapping regions.

    An undeclared variable ranges over the data. Without `data_ranges`, a region that limits it may
    lie outside the data, and is not assumed to overlap a region that does not limit it.
    """
    domain = {**(data_ranges or {}), **constraints.domain}
    hard = [each for each in constraints.verifiable if each.weight is None]
    claims = [each for each in hard if isinstance(each, ValueClaim) and not each.conditions]
    known, bounds = _BoundsIndex(domain), [bound for each in hard for bound in _to_bounds(each)]
    for later in bounds:
        if earlier := known.find_conflict(later):
            _raise_conflict(later, earlier)
        known.add(later)
    symmetries = [claim for claim in claims if isinstance(claim, Symmetry)]
    for symmetry in symmetries[: _MAX_IMAGES // (len(bounds) + 1)]:
        for bound in bounds:
            if symmetry.kind == "periodic" and _is_aperiodic(bound, symmetry, domain):
                _raise_conflict(bound, symmetry)
            for image in _transform_bound(bound, symmetry, domain):
                if other := known.find_conflict(image):
                    _raise_conflict(bound, other, symmetry)
    _check_limits([claim for claim in claims if isinstance(claim, Limit)], known)
    _check_monotone_values(bounds, domain)
    if crossed := find_crossing(hard, domain):
        point = ", ".join(f"{name} = {value:g}" for name, value in crossed[2].items())
        _raise_conflict(*crossed[:2], where=f"at {point}")


def _raise_conflict(
    *statements: Constraint | Claim, where: str = "where their regions overlap"
) -> NoReturn:
    """Raise a contradiction error located at the last line among `statements`."""
    by_line = {(each.location.file, each.location.line): each for each in statements}
    last, *others = sorted(by_line.values(), key=lambda each: -each.location.line)
    names = [
        f"'{each.text}' on {format_reference(each.location, last.location)}"
        for each in others[::-1]
    ]
    raise LanguageError(
        last.location,
        f"This contradicts {' together with '.join(names) or 'itself'}: no formula can meet "
        f"{'all three' if len(names) > 1 else 'both'} {where}. Change one, or make one soft.",
    )


def _to_bounds(claim: Constraint | Claim) -> Iterator[Constraint]:
    if isinstance(claim, Constraint):
        yield claim
    for link in (
        claim.comparisons if isinstance(claim, ComparisonChain) and not claim.conditions else ()
    ):
        if found := extract_bounds([link]):
            by, (low, high) = found
            bounds = _add_tolerance(low) if link.relation == "=" else (low, high)
            yield Constraint(
                claim.text,
                Shape.BOUNDS,
                by,
                bounds,
                link.strict,
                claim.region,
                None,
                claim.location,
            )


def _add_tolerance(value: float) -> Range:
    slack = _RELATIVE_TOLERANCE * abs(value) if math.isfinite(value) else 0.0
    return value - slack, value + slack


class _BoundsIndex:
    """Constraints grouped by derivative, then by bounds, so equal bounds are compared once."""

    def __init__(self, domain: Mapping[str, Range]) -> None:
        self._domain = domain
        self._groups: dict[tuple[str, ...], dict[tuple[Range, bool], list[Constraint]]] = {}

    def add(self, new: Constraint) -> None:
        groups = self._groups.setdefault(tuple(sorted(new.by)), {})
        groups.setdefault((new.bounds, new.strict), []).append(new)

    def find_conflict(self, new: Constraint) -> Constraint | None:
        groups = self._groups.get(tuple(sorted(new.by)), {}).values()
        opposed = (old for group in groups if _bounds_are_disjoint(group[0], new) for old in group)
        return next((old for old in opposed if _regions_overlap(old, new, self._domain)), None)


def _transform_bound(
    bound: Constraint, symmetry: Symmetry, domain: Mapping[str, Range]
) -> Iterator[Constraint]:
    """Yield the images of `bound` under `symmetry`."""
    region = dict(bound.region)
    for name in {*symmetry.by, *symmetry.region}:
        if (extent := region.get(name, domain.get(name))) is None:
            return
        low, high = symmetry.region.get(name, _UNBOUNDED)
        region[name] = max(extent[0], low), min(extent[1], high)
    first, *others = symmetry.by
    (low, high), (lower, upper) = region[first], bound.bounds
    if symmetry.kind in ("even", "odd"):
        flips = (bound.by.count(first) + (symmetry.kind == "odd")) % 2
        bounds = (-upper, -lower) if flips else bound.bounds
        yield replace(bound, region=region | {first: (-high, -low)}, bounds=bounds)
    elif symmetry.kind == "periodic" and (period := symmetry.amount_value):
        yield replace(bound, region=region | {first: (low + period, high + period)})
    for other in others if symmetry.kind == "symmetric" else ():
        by = tuple({first: other, other: first}.get(name, name) for name in bound.by)
        yield replace(bound, by=by, region=region | {first: region[other], other: region[first]})


def _is_aperiodic(bound: Constraint, symmetry: Symmetry, domain: Mapping[str, Range]) -> bool:
    """Return whether `bound` is strictly monotone over a period, or strictly curved over two."""
    (name,), zero = symmetry.by, replace(bound, bounds=(0.0, 0.0), strict=False)
    low, high = bound.region.get(name, domain.get(name, (0.0, 0.0)))
    is_long = high - low >= len(bound.by) * symmetry.amount_value and not symmetry.region
    return {*bound.by} == {name} and is_long and _bounds_are_disjoint(bound, zero)


def _check_limits(limits: list[Limit], known: _BoundsIndex) -> None:
    """Raise if two limits at one point differ, or a limit violates the `known` bounds there."""
    firsts: dict[object, tuple[Limit, Range]] = {}
    for limit in limits:
        if (value := evaluate_constant(limit.value)) is None:
            continue
        (low, high), (name,) = _add_tolerance(value), limit.by
        key = limit.subject, name, limit.point_value, frozenset(limit.region.items())
        first, (lower, upper) = firsts.setdefault(key, (limit, (low, high)))
        if low > upper or high < lower:
            _raise_conflict(first, limit)
        if limit.subject == make_model_leaf() and math.isinf(limit.point_value):
            near = math.nextafter(low, -math.inf), math.nextafter(high, math.inf)
            region = limit.region | {name: (limit.point_value, limit.point_value)}
            at_limit = Constraint(
                limit.text, Shape.BOUNDS, (), near, False, region, None, limit.location
            )
            if other := known.find_conflict(at_limit):
                _raise_conflict(other, limit)


def _check_monotone_values(bounds: list[Constraint], domain: Mapping[str, Range]) -> None:
    """Raise if the bounds at two points contradict a monotonicity constraint."""
    for shape in (each for each in bounds if each.shape == Shape.MONOTONE):
        (name,), is_rising = shape.by, shape.bounds[0] == 0
        low, high = shape.region.get(name, domain.get(name, (math.inf, -math.inf)))
        values = [each for each in bounds if not each.by and [*each.region] == [name]]
        within = [x for x in values if low <= x.region[name][0] == x.region[name][1] <= high]
        ordered = sorted(within, key=lambda each: each.region[name], reverse=not is_rising)
        for lower, upper in (
            combinations(ordered[:_MAX_VALUES], 2) if {*shape.region} <= {name} else ()
        ):
            if lower.bounds[0] > upper.bounds[1]:
                _raise_conflict(lower, upper, shape)


def _bounds_are_disjoint(a: Constraint, b: Constraint) -> bool:
    low, high = max(a.bounds[0], b.bounds[0]), min(a.bounds[1], b.bounds[1])
    if low != high:
        return low > high
    return (a.strict and low in a.bounds) or (b.strict and low in b.bounds)


def _regions_overlap(a: Constraint, b: Constraint, domain: Mapping[str, Range]) -> bool:
    # A shape compares values at distinct points, so it is vacuous at a single point.
    needs_width = () if a.shape == b.shape == Shape.BOUNDS else a.by
    for name in {*a.region, *b.region, *needs_width}:
        first, second = a.region.get(name, domain.get(name)), b.region.get(name, domain.get(name))
        if first is None and second is None:
            continue
        if first is None or second is None:
            return False
        low, high = max(first[0], second[0]), min(first[1], second[1])
        if low > high or (low == high and name in needs_width):
            return False
    return True
