"""One direction of a rule, as a statement about real numbers."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import count

import numpy as np

from srlang.expr.expression import Expr, Op, variable
from srlang.expr.printing import quote_name
from srlang.language.statements import Guard, GuardTest, Rule

Points = dict[str, np.ndarray]  # a column of values for each variable


@dataclass(frozen=True)
class Identity:
    """Where the guards hold and `left` is defined, `right` is defined and equal to it.

    Holes, columns and each `param` are all variables here, named as messages show them.
    """

    left: Expr
    right: Expr
    guards: tuple[Guard, ...]
    left_params: tuple[str, ...]  # the left side's parameters
    right_params: tuple[str, ...]  # the right side's
    backwards: bool
    min_decades: int = 0
    literal: bool = False  # a number means its decimal digits, never a fraction or a root near them

    def iter_expressions(self) -> Iterator[Expr]:
        yield from (self.left, self.right)
        for guard in self.guards:
            yield from get_guard_sides(guard)

    @cached_property
    def variables(self) -> list[str]:
        """The holes and columns."""
        names = dict.fromkeys(name for expr in self.iter_expressions() for name in expr.get_names())
        return [name for name in names if name not in self.left_params + self.right_params]

    @cached_property
    def constant_holes(self) -> list[str]:
        tested = [guard.left for guard in self.guards if guard.test == GuardTest.CONST]
        return list(dict.fromkeys(name for expr in tested for name in expr.get_names()))

    @cached_property
    def numbers(self) -> list[float]:
        """The nonzero magnitudes of the numbers in the rule."""
        return _collect_magnitudes(self.iter_expressions())

    @cached_property
    def decades(self) -> int:
        """The orders of magnitude around 1 within which nonzero intermediate values must lie."""
        return max(self.min_decades, choose_decades(self.iter_expressions()))


def _collect_magnitudes(expressions: Iterable[Expr]) -> list[float]:
    nodes = (node for expr in expressions for node in expr.iter_nodes())
    magnitudes = dict.fromkeys(abs(node.value) for node in nodes if node.op == Op.NUMBER)
    return [value for value in magnitudes if 0 < value < math.inf]


def choose_decades(expressions: Iterable[Expr]) -> int:
    extreme = max((abs(math.log10(value)) for value in _collect_magnitudes(expressions)), default=0)
    return 60 + 20 * round(extreme / 10)


@dataclass(frozen=True)
class Counterexample:
    identity: Identity
    row: int
    point: dict[str, float]
    left: float
    right: float  # NaN if undefined


def get_guard_sides(guard: Guard) -> tuple[Expr, ...]:
    return (guard.left,) if guard.right is None else (guard.left, guard.right)


def to_identities(rule: Rule) -> list[Identity]:
    guards = tuple(map(rename_guard, rule.guards))
    directions = [(rule.left, rule.right, False), (rule.right, rule.left, True)]
    identities = []
    for left, right, backwards in directions[: 1 + rule.reversible]:
        numbering = count(1)
        (left, left_params), (right, right_params) = (
            _to_variables(left, numbering),
            _to_variables(right, numbering),
        )
        identities.append(Identity(left, right, guards, left_params, right_params, backwards))
    return identities


def rename_guard(guard: Guard) -> Guard:
    return Guard(guard.test, *(_to_variables(side, count())[0] for side in get_guard_sides(guard)))


def _to_variables(expr: Expr, numbering: Iterator[int]) -> tuple[Expr, tuple[str, ...]]:
    """Return `expr` with holes and parameters as variables, and the parameters' new names."""
    parameters = []

    def rename(leaf: Expr) -> Expr:
        if leaf.op == Op.PARAM:
            parameters.append(f"param {next(numbering)}")
            return variable(parameters[-1])
        if leaf.op == Op.NUMBER:
            return leaf
        return variable(f"?{leaf.name}" if leaf.op == Op.HOLE else quote_name(leaf.name))

    return expr.map_leaves(rename), tuple(parameters)
