"""Sums of products of numbered atoms, with exact coefficients and exponents."""

from collections.abc import Iterable
from fractions import Fraction

from srlang.proving.constraints.calculus import TooLargeError

Rational = Fraction | int
Monomial = tuple[tuple[int, Rational], ...]  # each atom with its exponent, in the atoms' order
_MAX_PRODUCTS, _MAX_BITS = 400, 3000
_ONE: dict[Monomial, Rational] = {(): 1}


class Polynomial:
    __slots__ = ("_hash", "terms")

    def __init__(self, terms: Iterable[tuple[Monomial, Rational]] = ()) -> None:
        collected: dict[Monomial, Rational] = {}
        for monomial, factor in terms:
            collected[monomial] = collected[monomial] + factor if monomial in collected else factor
        self.terms = {monomial: factor for monomial, factor in collected.items() if factor}
        self._hash: int | None = None

    @property
    def rational(self) -> Rational | None:
        """Its value, if it has no atoms."""
        return None if any(self.terms) else self.terms.get((), 0)

    @property
    def leading(self) -> Rational:
        """The coefficient of the largest monomial, or 0 if there is none."""
        return self.terms[max(self.terms)] if self.terms else 0

    def __add__(self, other: Polynomial) -> Polynomial:
        return Polynomial([*self.terms.items(), *other.terms.items()])

    def __neg__(self) -> Polynomial:
        return self.scale(-1)

    def __sub__(self, other: Polynomial) -> Polynomial:
        return self + -other

    def __mul__(self, other: Polynomial) -> Polynomial:
        if _ONE in (self.terms, other.terms):
            return other if self.terms == _ONE else self
        if len(self.terms) * len(other.terms) > _MAX_PRODUCTS:
            raise TooLargeError
        return Polynomial(
            (_multiply_monomials(a, b), check_bit_length(x * y))
            for a, x in self.terms.items()
            for b, y in other.terms.items()
        )

    def scale(self, factor: Rational) -> Polynomial:
        return Polynomial((monomial, coeff * factor) for monomial, coeff in self.terms.items())

    def __bool__(self) -> bool:
        return bool(self.terms)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Polynomial) and self.terms == other.terms

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash(frozenset(self.terms.items()))
        return self._hash


def make_constant(value: Rational | float) -> Polynomial:
    return Polynomial([((), int(value) if value == int(value) else Fraction(value))])


def make_monomial(atom: int, exponent: Rational = 1) -> Polynomial:
    return Polynomial([(((atom, exponent),) if exponent else (), 1)])


def check_bit_length(value: Rational) -> Rational:
    if max(value.numerator.bit_length(), value.denominator.bit_length()) > _MAX_BITS:
        raise TooLargeError
    return value


def _multiply_monomials(a: Monomial, b: Monomial) -> Monomial:
    if not (a and b):
        return a or b
    exponents = dict(a)
    for atom, exponent in b:
        exponents[atom] = exponents.get(atom, 0) + exponent
    return tuple(sorted(factor for factor in exponents.items() if factor[1]))


ZERO_POLY, ONE_POLY = make_constant(0), make_constant(1)
