"""Sums as sparse polynomials in their bases, with arithmetic that tolerates coefficient errors."""

import operator
from collections.abc import Iterable
from functools import reduce

from srlang.algebra.normal_form import Factor, Sum, Term, add, make_product
from srlang.algebra.numbers import Number, apply, multiply_numbers

type Monomial = tuple[float, ...]  # the exponent of each variable; tuples sort lexicographically
type SparsePolynomial = dict[Monomial, Number]

_MAX_QUOTIENT_TERMS = 24


def multiply_monomials(a: Monomial, b: Monomial, power: float = 1.0) -> Monomial:
    """Return `a * b**power`."""
    return tuple([round(x + power * y, 9) for x, y in zip(a, b, strict=True)])


def find_common_monomial(polynomial: Iterable[Monomial]) -> Monomial:
    return tuple(map(min, zip(*polynomial, strict=True)))


def multiply_by_monomial(
    polynomial: SparsePolynomial, monomial: Monomial, power: float = 1.0
) -> SparsePolynomial:
    return {multiply_monomials(key, monomial, power): value for key, value in polynomial.items()}


class PolynomialRing:
    """Its variables are the bases of `sums`. A power with a fitted exponent is one variable.

    Two coefficients cancel if their sum is within `tolerance` of either, in every view.
    """

    def __init__(self, sums: Iterable[Sum], tolerance: float) -> None:
        factors = (factor for terms in sums for term in terms for factor in term.factors)
        self.variables = list(dict.fromkeys(_split_factor(factor)[0] for factor in factors))
        self.tolerance, self.one = tolerance, (0.0,) * len(self.variables)

    def read(self, terms: Sum) -> SparsePolynomial:
        exponents = (dict(map(_split_factor, term.factors)) for term in terms)
        monomials = (tuple(each.get(x, 0.0) for x in self.variables) for each in exponents)
        return dict(zip(monomials, (term.coefficient for term in terms), strict=True))

    def write(self, polynomial: SparsePolynomial) -> Sum:
        def write_term(monomial: Monomial, coefficient: Number) -> Iterable[Term]:
            powers = zip(self.variables, monomial, strict=True)
            factors = [(base, multiply_numbers(unit, p)) for (base, unit), p in powers if p]
            return make_product(coefficient, factors)

        return add(*map(write_term, polynomial, polynomial.values()))

    def add_multiple(
        self, total: SparsePolynomial, other: SparsePolynomial, scale: Number, monomial: Monomial
    ) -> SparsePolynomial:
        """Return `total + scale*monomial*other`."""
        total = dict(total)
        for key, coefficient in multiply_by_monomial(other, monomial).items():
            addend = multiply_numbers(coefficient, scale)
            total[key] = apply(operator.add, total[key], addend) if key in total else addend
            if -self.tolerance < total[key] / addend < self.tolerance:
                del total[key]
        return total

    def multiply(self, *polynomials: SparsePolynomial) -> SparsePolynomial:
        def multiply_pair(a: SparsePolynomial, b: SparsePolynomial) -> SparsePolynomial:
            return reduce(lambda total, key: self.add_multiple(total, a, b[key], key), b, {})

        return reduce(multiply_pair, polynomials, {self.one: 1.0})

    def divide(
        self, dividend: SparsePolynomial, divisor: SparsePolynomial
    ) -> SparsePolynomial | None:
        """Return the quotient, or None if there is a remainder.

        Long division is stable from only one end of the monomial order, so both are tried.
        """
        floor = multiply_monomials(
            find_common_monomial(dividend), find_common_monomial(divisor), -1.0
        )
        for select in max, min:
            quotient, rest, lead = dict[Monomial, Number](), dividend, select(divisor)
            while rest and len(quotient) < _MAX_QUOTIENT_TERMS:
                key = multiply_monomials(select(rest), lead, -1.0)
                if any(map(operator.lt, key, floor)):
                    break
                quotient[key] = rest[select(rest)] / divisor[lead]
                rest = self.add_multiple(rest, divisor, -quotient[key], key)
            if not rest:
                return quotient
        return None


def _split_factor(factor: Factor) -> tuple[Factor, float]:
    """Return the variable that `factor` is a power of, and that power."""
    base, exponent = factor
    if isinstance(exponent, float) and exponent == round(exponent, 9):
        return (base, 1.0), exponent
    return factor, 1.0
