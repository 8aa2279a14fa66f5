"""Value claims other than bounds on a derivative over a box.

Their expressions represent the model and its derivatives as holes, built by `make_model_leaf`.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar, Literal

from srlang.expr.expression import Expr, Op, hole, number, variable
from srlang.expr.operators import evaluate
from srlang.language.statements import Claim, Constraint, Range, SymbolicRange

FACTOR = variable("\0factor")  # by which a homogeneous model's inputs are scaled


def make_model_leaf(by: tuple[str, ...] = ()) -> Expr:
    """Return the hole for the model's derivative with respect to the variables `by`."""
    return hole("\0".join(("f", *by)))


def get_derivative_variables(leaf: Expr) -> tuple[str, ...]:
    return tuple(leaf.name.split("\0")[1:])


def find_model_leaves(*exprs: Expr) -> list[Expr]:
    return list(dict.fromkeys(hole(name) for expr in exprs for name in expr.get_names(Op.HOLE)))


def collect_inputs(*exprs: Expr) -> list[str]:
    """Return the variables that occur in `exprs`, including differentiation variables."""
    by = [name for leaf in find_model_leaves(*exprs) for name in get_derivative_variables(leaf)]
    return list(dict.fromkeys([*by, *(name for expr in exprs for name in expr.get_names())]))


def evaluate_constant(expr: Expr) -> float | None:
    """Return the value of `expr`, or None if it is not constant."""
    return None if expr.get_names() or expr.get_names(Op.HOLE) else float(evaluate(expr, {})) + 0.0


def make_range(low: Expr, high: Expr) -> SymbolicRange:
    extent = SymbolicRange(float(evaluate(end, {})) + 0.0 for end in (low, high))
    extent.exprs = low, high
    return extent


def get_endpoints(extent: Range) -> tuple[Expr, Expr]:
    return (
        extent.exprs
        if isinstance(extent, SymbolicRange)
        else (number(extent[0]), number(extent[1]))
    )


@dataclass(frozen=True)
class Comparison:
    """A binary relation. As a condition, an equation fixes the single variable on its left."""

    left: Expr
    relation: Literal["<", "<=", "="]
    right: Expr

    @property
    def margin(self) -> Expr:
        return self.right if self.left == number(0) else self.right - self.left

    @property
    def strict(self) -> bool:
        return self.relation == "<"


@dataclass(frozen=True)
class ValueClaim(Claim):
    """A claim on the model's values, at the points of `region` that satisfy `conditions`."""

    is_probed: ClassVar = True
    conditions: tuple[Comparison, ...] = field(default=(), kw_only=True)

    @property
    def exprs(self) -> list[Expr]:
        return [side for each in self.conditions for side in (each.left, each.right)]

    @property
    def inputs(self) -> list[str]:
        return list(dict.fromkeys([*self.by, *self.region, *collect_inputs(*self.exprs)]))

    @property
    def is_equation(self) -> bool:
        """Whether it is an equality, which needs the right structure or exact parameters."""
        return isinstance(self, Limit | Symmetry)

    def get_scope(self, ranges: Mapping[str, Range]) -> Mapping[str, Range]:
        """Return the input ranges that the claim covers, where they differ from `ranges`."""
        return self.region


@dataclass(frozen=True)
class ComparisonChain(ValueClaim):
    """`f <= x`, `2 <= x*d(f, x)/f <= 8` or `f = 1`."""

    comparisons: tuple[Comparison, ...]

    @property
    def is_equation(self) -> bool:
        return any(link.relation == "=" for link in self.comparisons)

    @property
    def exprs(self) -> list[Expr]:
        return [
            *(side for link in self.comparisons for side in (link.left, link.right)),
            *super().exprs,
        ]


@dataclass(frozen=True)
class ConditionalConstraint(ValueClaim):
    """A Constraint restricted by conditions, so that its region is not a box."""

    constraint: Constraint


@dataclass(frozen=True)
class Limit(ValueClaim):
    """`subject` tends to `value` as the variable in `by` tends to `point`. Both may be infinite."""

    subject: Expr
    value: Expr
    point: Expr

    @property
    def exprs(self) -> list[Expr]:
        return [self.subject, self.value, *super().exprs]

    @property
    def point_value(self) -> float:
        return float(evaluate(self.point, {})) + 0.0

    def get_sides(self, extent: Range) -> list[int]:
        """Return the directions of approach within `extent`: 1 from above, -1 from below."""
        return (
            [1]
            if self.point_value <= extent[0]
            else [-1]
            if self.point_value >= extent[1]
            else [1, -1]
        )

    def get_scope(self, ranges: Mapping[str, Range]) -> Mapping[str, Range]:
        return {**self.region, self.by[0]: (self.point_value, self.point_value)}


@dataclass(frozen=True)
class Symmetry(ValueClaim):
    """An invariance of the model under a transformation of the variables in `by`."""

    kind: str  # the keyword
    amount: Expr | None = None  # the period, or the degree

    @property
    def amount_value(self) -> float:
        return 0.0 if self.amount is None else float(evaluate(self.amount, {}))

    def get_transformations(self) -> list[tuple[dict[str, Expr], Expr]]:
        """Return (input substitution, factor by which it scales the model) pairs."""
        first, *others = map(variable, self.by)
        if self.kind == "symmetric":
            return [({first.name: other, other.name: first}, number(1)) for other in others]
        if self.amount is None:
            return [({first.name: -first}, number(1 if self.kind == "even" else -1))]
        if self.kind == "periodic":
            return [({first.name: first + self.amount}, number(1))]
        scaled = {name: FACTOR * variable(name) for name in self.by}
        return [(scaled, Expr(Op.POW, (FACTOR, self.amount)))]

    def get_scope(self, ranges: Mapping[str, Range]) -> Mapping[str, Range]:
        ends = [end for name in self.by for end in self.region.get(name, ranges[name])]
        low, high = min(ends), max(ends)
        if self.kind == "homogeneous":
            low, high = -math.inf if low < 0 else math.ulp(0), math.inf
        elif self.kind != "symmetric":
            low, high = -math.inf, math.inf
        return {**self.region, **dict.fromkeys(self.by, (low, high))}
