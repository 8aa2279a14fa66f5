"""Dimensional analysis: the products of inputs that have a given dimension, or none."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, reduce
from itertools import combinations
from operator import mul

import numpy as np

from srlang.compiled import Array
from srlang.expr.expression import Expr, Op, call, number
from srlang.language.dimensions import Dimension

_MAX_BASES = 200
_ROOTS_AND_POWERS = {2.0: Op.SQUARE, 0.5: Op.SQRT}


@dataclass(frozen=True)
class Groups:
    """Every formula with the right units is `scale` times a function of the `groups`."""

    scale: Expr
    groups: tuple[Expr, ...]


def to_vectors(dimensions: Sequence[Dimension], bases: Sequence[str]) -> Array:
    rows = [[float(dict(each.powers).get(base, 0)) for base in bases] for each in dimensions]
    return np.array(rows, float).reshape(len(dimensions), len(bases))


def round_to_fractions(values: Array) -> Array:
    """Round each exponent to a simple fraction, to remove the round-off of linear algebra."""
    simple = [float(Fraction(value).limit_denominator(1000)) for value in values.ravel().tolist()]
    return np.reshape(simple, values.shape)


def estimate_product_size(exponents: Array) -> float:
    """Estimate the node count of a product with these exponents. Roots count double."""
    size = np.abs(exponents[exponents != 0])
    return float((2 + (size != 1) + (size > 2) + 2 * (size % 1 != 0) + 2 * (size % 0.5 != 0)).sum())


def build_power_product(factors: Sequence[Expr], exponents: Array) -> Expr:
    def build_factors(sign: int) -> list[Expr]:
        powers = zip(factors, (sign * exponents).tolist(), strict=True)
        return [_build_power(factor, exponent) for factor, exponent in powers if exponent > 0]

    numerator, denominator = reduce(mul, build_factors(1) or [number(1)]), build_factors(-1)
    return numerator / reduce(mul, denominator) if denominator else numerator


def _build_power(base: Expr, exponent: float) -> Expr:
    if exponent in _ROOTS_AND_POWERS:
        return call(_ROOTS_AND_POWERS[exponent], base)
    return base if exponent == 1 else call(Op.POW, base, exponent)


class DimensionalAnalysis:
    """Dimensional analysis of inputs whose dimensions are the rows of `vectors`.

    A *basis* is a minimal set of inputs whose dimensions span those of all inputs.
    """

    def __init__(self, vectors: Array) -> None:
        self.vectors = vectors
        self.dimensional = np.flatnonzero(vectors.any(axis=1)).tolist()
        self.rank = self._compute_rank(self.dimensional)

    def _compute_rank(self, inputs: Sequence[int]) -> int:
        return int(np.linalg.matrix_rank(self.vectors[list(inputs)])) if inputs else 0

    def can_span(self, dimension: Array) -> bool:
        return DimensionalAnalysis(np.vstack([self.vectors, dimension])).rank == self.rank

    @cached_property
    def bases(self) -> list[tuple[int, ...]]:
        if math.comb(len(self.dimensional), self.rank) <= 10 * _MAX_BASES:
            subsets = combinations(self.dimensional, self.rank)
            return [basis for basis in subsets if self._compute_rank(basis) == self.rank]
        random = np.random.default_rng(0)
        orders = (random.permutation(self.dimensional).tolist() for _ in range(_MAX_BASES))
        return list(dict.fromkeys(map(self._select_basis, orders)))

    def _select_basis(self, order: list[int]) -> tuple[int, ...]:
        basis: list[int] = []
        for candidate in order:
            if len(basis) < self.rank and self._compute_rank([*basis, candidate]) > len(basis):
                basis.append(candidate)
        return tuple(sorted(basis))

    @cached_property
    def solvers(self) -> list[Array]:
        """For each basis, the matrix that turns a dimension into its members' exponents."""
        return [np.linalg.pinv(self.vectors[list(basis)].T) for basis in self.bases]

    def solve_exponents(self, basis: int, dimensions: Array) -> Array:
        """Return the input exponents that give each of dimensions (dimensions × inputs)."""
        rows = np.zeros((len(dimensions), len(self.vectors)))
        solved = dimensions @ self.solvers[basis].T
        rows[:, list(self.bases[basis])] = np.round(solved * 720) / 720 + 0.0
        return rows

    def compute_groups(self, basis: int) -> Array:
        """Return the integer exponents of a dimensionless group per input outside the basis."""
        rows = np.eye(len(self.vectors)) - self.solve_exponents(basis, self.vectors)
        rows = np.delete(rows, self.bases[basis], axis=0)
        integers = np.rint(rows * 720).astype(np.int64)
        return integers / np.gcd.reduce(integers, axis=1)[:, None]

    def find_simplest(self, dimension: Array) -> tuple[Array, Array]:
        """Return a product with this dimension and all groups, in the basis of least size."""
        choices = (
            (self.solve_exponents(basis, dimension[None])[0], self.compute_groups(basis))
            for basis in reversed(range(len(self.bases)))  # constants are last, and make v/c
        )
        return min(
            choices,
            key=lambda choice: estimate_product_size(choice[0]) + estimate_product_size(choice[1]),
        )

    def find_simple_groups(self, max_count: int) -> list[Array]:
        """Return up to max_count smallest groups, of any basis, with more than one input."""
        rows = (row for basis in range(len(self.bases)) for row in self.compute_groups(basis))
        distinct = {tuple(row * np.sign(row[row != 0][0]) + 0.0) for row in rows}
        products = [np.array(row) for row in sorted(distinct) if np.count_nonzero(row) > 1]
        return sorted(products, key=estimate_product_size)[:max_count]
