"""Growth orders: products of powers of t, of its logarithms, and of exponentials.

A growth is stored as its logarithm: a sum of *bases*, each with a coefficient. A basis tends to
infinity. It is an integer k, for the k-fold logarithm of t, or else a growth.
"""

from collections.abc import Iterable
from functools import cmp_to_key

from srlang.proving.constraints.exact_algebra import ExactAlgebra
from srlang.proving.constraints.polynomials import ONE_POLY, ZERO_POLY, Polynomial, make_constant

Growth = frozenset[tuple["Basis", Polynomial]]
Basis = int | Growth

CONSTANT_ORDER: Growth = frozenset()
LINEAR: Growth = frozenset({(1, ONE_POLY)})


class UndecidedError(Exception):
    """A sign cannot be determined, or all retained terms have cancelled."""


def to_growth(basis: Basis) -> Growth:
    return frozenset({(basis + 1, ONE_POLY)}) if isinstance(basis, int) else basis


def exponentiate_terms(terms: Iterable[tuple[Growth, Polynomial]]) -> Growth:
    """Return the growth of the exponential of a sum of unbounded `terms`."""

    def to_basis(growth: Growth) -> Basis:
        (basis, weight), *others = growth
        return (
            basis - 1
            if isinstance(basis, int) and basis and weight == ONE_POLY and not others
            else growth
        )

    return frozenset((to_basis(growth), weight) for growth, weight in terms)


class GrowthAlgebra:
    def __init__(self, algebra: ExactAlgebra) -> None:
        self._algebra, self._orders = algebra, dict[tuple[Growth, Growth], int]()

    def multiply(self, a: Growth, b: Growth) -> Growth:
        if not (a and b):
            return a or b
        weights = dict(a)
        for basis, weight in b:
            weights[basis] = weights.get(basis, ZERO_POLY) + weight
        return frozenset(pair for pair in weights.items() if pair[1])

    def power(self, a: Growth, exponent: Polynomial) -> Growth:
        powers = ((basis, self._algebra.multiply(weight, exponent)) for basis, weight in a)
        return frozenset(pair for pair in powers if pair[1])

    def compare(self, a: Growth, b: Growth) -> int:
        """Return 1 if a/b tends to infinity, -1 if it tends to 0, and 0 if they are equal."""
        if (a, b) not in self._orders:
            ratio = self.multiply(a, frozenset((basis, -weight) for basis, weight in b))
            sign = self._algebra.get_sign(self._find_dominant(ratio)[1]) if ratio else 0
            if ratio and not sign:
                raise UndecidedError
            self._orders[a, b] = sign
        return self._orders[a, b]

    def _find_dominant(self, a: Growth) -> tuple[Basis, Polynomial]:
        def compare_bases(one: tuple[Basis, Polynomial], other: tuple[Basis, Polynomial]) -> int:
            if isinstance(one[0], int) and isinstance(other[0], int):
                return other[0] - one[0]
            return self.compare(to_growth(one[0]), to_growth(other[0]))

        # A set's order changes from run to run, and a verdict must not.
        pairs = list(a)
        for pair in pairs:
            try:
                if all(compare_bases(pair, other) > 0 for other in pairs if other is not pair):
                    return pair
            except UndecidedError:
                continue
        raise UndecidedError

    def sort_descending(self, growths: list[Growth]) -> list[Growth]:
        """Sort `growths`, replacing incomparable vanishing ones (t^-z, 1/t) by upper bounds."""
        key = cmp_to_key(self.compare)
        try:
            return sorted(growths, key=key, reverse=True)
        except UndecidedError:
            small = [growth for growth in growths if self.compare(growth, CONSTANT_ORDER) < 0]
            bounds = [self._bound_vanishing(growth) for growth in small]
            return sorted([*(g for g in growths if g not in small), *bounds], key=key, reverse=True)

    def _bound_vanishing(self, a: Growth) -> Growth:
        basis, weight = self._find_dominant(a)
        highest = self._algebra.enclose(weight)[1] / 2
        if not highest < 0:
            raise UndecidedError
        return frozenset({(basis, make_constant(highest))})
