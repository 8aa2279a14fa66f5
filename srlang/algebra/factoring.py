"""Factored forms, completed powers and partial fractions of sums with approximate coefficients.

Each new coefficient is computed from those of the sum, so it has a value for each view, and tied
parameters stay tied. The coefficients that only confirm a form are no longer parameters.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, reduce
from itertools import combinations, permutations

import numpy as np

from srlang.algebra.normal_form import (
    Sum,
    Term,
    add,
    expand_sum,
    make_product,
    multiply,
    scale_sum,
)
from srlang.algebra.numbers import Number, apply, get_first, is_integer, is_short
from srlang.algebra.polynomial import (
    Monomial,
    PolynomialRing,
    SparsePolynomial,
    find_common_monomial,
    multiply_by_monomial,
    multiply_monomials,
)
from srlang.algebra.reading import Normalizer
from srlang.compiled import Array

_MAX_TERMS, _MAX_COMPLETED_TERMS, _MAX_ROOT_TERMS, _MAX_DEGREE = 24, 10, 5, 12
_MAX_FRACTIONS, _MAX_FRACTION_CANDIDATES = 3, 18

type _Factorization = list[tuple[SparsePolynomial, int]]  # factors with their multiplicities


class Factorizer:
    """Yields forms whose expansion has a sum's coefficients, within the relative `tolerance`."""

    def __init__(self, normalizer: Normalizer, tolerance: float) -> None:
        self._normalizer, self._tolerance = normalizer, tolerance
        self._factor = cache(self._find_factorization)

    def iter_forms(self, terms: Sum) -> Iterator[Sum]:
        if 2 < len(terms) <= _MAX_TERMS:
            if product := self._factor(terms):
                yield product
            if len(terms) <= _MAX_COMPLETED_TERMS and (completed := self._complete_powers(terms)):
                yield completed
        for index, term in enumerate(terms):
            for form in self._iter_term_forms(term):
                yield add(terms[:index], form, terms[index + 1 :])

    def _iter_term_forms(self, term: Term) -> Iterator[Sum]:
        """Yield `term` with all its brackets factored, and as partial fractions."""
        parts = [Sum([Term(1.0, (factor,))]) for factor in term.factors]
        for index, (base, exponent) in enumerate(term.factors):
            if isinstance(base, Sum) and (product := self._factor(expand_sum(base))):
                parts[index] = self._normalizer.build_power(product, exponent)
        factored = scale_sum(reduce(multiply, parts), term.coefficient) if parts else Sum([term])
        if factored != Sum([term]):
            yield factored
        if len(factored) == 1:
            yield from self._iter_partial_fractions(factored[0])

    def _find_factorization(self, terms: Sum) -> Sum | None:
        """Return `terms` as a product of powers, or None if no factor is found."""
        ring = PolynomialRing([terms], self._tolerance)
        if len(terms) > _MAX_TERMS or len(factors := _factor(ring, ring.read(terms))) == 1:
            return None
        powers = (self._normalizer.build_power(ring.write(f), float(k)) for f, k in factors)
        return reduce(multiply, powers)

    def _complete_powers(self, terms: Sum) -> Sum | None:
        """Return `terms` as powers of binomials plus a rest, as in (a - b)^2 + (c - 1)^2 + 3."""
        ring = PolynomialRing([terms], self._tolerance)
        rest, powers = ring.read(terms), list[Sum]()
        while found := min(_iter_completions(ring, rest), key=lambda x: len(x[0]), default=None):
            rest, scale, binomial, degree = found
            power = self._normalizer.build_power(ring.write(binomial), float(degree))
            powers.append(scale_sum(power, scale))
        return add(*powers, ring.write(rest)) if powers else None

    def _iter_partial_fractions(self, factored: Term) -> Iterator[Sum]:
        """Yield `factored` as sums of fractions, each a monomial over a power of one bracket."""
        brackets = [
            (base, int(-get_first(power)))
            for base, power in factored.factors
            if isinstance(base, Sum)
            and is_integer(power)
            and -_MAX_FRACTIONS <= get_first(power) < 0
        ]
        rest = [(b, power) for b, power in factored.factors if b not in dict(brackets)]
        numerator = expand_sum(make_product(factored.coefficient, rest))
        if not brackets or len(numerator) < 2:
            return
        ring = PolynomialRing([numerator, *(base for base, _ in brackets)], self._tolerance)
        top, factors = ring.read(numerator), [ring.read(b) for b, k in brackets for _ in range(k)]
        denominator, candidates = ring.multiply(*factors), []
        for base, power in [(Sum(), 0), *((b, i + 1) for b, k in brackets for i in range(k))]:
            cofactor = ring.divide(denominator, ring.multiply(*[ring.read(base)] * power)) or {}
            shifts = {multiply_monomials(key, each, -1.0) for key in top for each in cofactor}
            for shift in sorted(shifts):
                if (column := multiply_by_monomial(cofactor, shift)).keys() <= top.keys():
                    candidates.append((column, shift, make_product(1.0, [(base, -float(power))])))
        for count in range(1, _MAX_FRACTIONS + 1):
            for chosen in combinations(candidates[:_MAX_FRACTION_CANDIDATES], count):
                if scales := _solve_combination(ring, [each[0] for each in chosen], top):
                    pairs = zip(chosen, scales, strict=True)
                    yield add(*(multiply(ring.write({x[1]: c}), x[2]) for x, c in pairs))


def _solve_combination(
    ring: PolynomialRing, columns: list[SparsePolynomial], target: SparsePolynomial
) -> list[Number] | None:
    """Return the coefficients with which `columns` add up to `target`, or None."""
    if len(set().union(*columns)) < len(target) or len(columns) > len(target):
        return None
    entries = [column.get(key, 0.0) / target[key] for key in target for column in columns]

    def solve(*values: float) -> Array:
        matrix = np.reshape(values, (len(target), len(columns)))
        norms = np.linalg.norm(matrix, axis=0)
        return np.linalg.lstsq(matrix / norms, np.ones(len(target)))[0] / norms

    first = [*map(get_first, entries)]
    if np.abs(np.reshape(first, (len(target), -1)) @ solve(*first) - 1).max() > ring.tolerance:
        return None
    return [apply(lambda *x, i=i: float(solve(*x)[i]), *entries) for i in range(len(columns))]


def _factor(ring: PolynomialRing, polynomial: SparsePolynomial) -> _Factorization:
    """Return the factors of `polynomial`. A binomial, such as x^2 - 1, is not split."""
    common = find_common_monomial(polynomial)
    primitive = multiply_by_monomial(polynomial, common, -1.0)
    monomial: _Factorization = [({common: 1.0}, 1)]
    for divisor in _iter_divisors(ring, primitive) if len(primitive) > 2 else ():
        rest, multiplicity = primitive, 0
        while len(rest) > 1 and (quotient := ring.divide(rest, divisor)):
            rest, multiplicity = quotient, multiplicity + 1
        if multiplicity > 1 or (multiplicity and len(rest) > 1):
            powers = [(part, power * multiplicity) for part, power in _factor(ring, divisor)]
            return powers + _factor(ring, rest) + monomial
    has_monomial = min(common, default=0.0) >= 0 and any(common)
    return [(primitive, 1), *monomial] if has_monomial else [(polynomial, 1)]


def _iter_divisors(ring: PolynomialRing, primitive: SparsePolynomial) -> Iterator[SparsePolynomial]:
    """Yield likely factors: a k-th root, binomials, and the coefficients of one variable."""
    lead, last = max(primitive), min(primitive)
    for degree in range(len(primitive) - 1, 1, -1):
        is_divisible = all(exponent % degree == 0 for exponent in (*lead, *last))
        if is_divisible and (root := _extract_root(ring, primitive, degree)):
            yield root
    steps = {multiply_monomials(lead, key, -1.0) for key in primitive if key != lead}
    for step in sorted(steps):
        yield from _iter_binomials(primitive, step, ring.tolerance)
    for index in range(len(lead)):
        group = {key: value for key, value in primitive.items() if key[index] == 0}
        if 2 < len(group) <= len(primitive) / 2:
            yield _make_monic(group)


def _make_monic(polynomial: SparsePolynomial) -> SparsePolynomial:
    lead = polynomial[max(polynomial)]
    monic = {key: value / lead for key, value in polynomial.items()}
    return multiply_by_monomial(monic, find_common_monomial(monic), -1.0)


def _extract_root(
    ring: PolynomialRing, polynomial: SparsePolynomial, degree: int
) -> SparsePolynomial | None:
    """Return the monic polynomial whose `degree`-th power is proportional to `polynomial`."""
    monic = _make_monic(polynomial)
    lead = tuple(exponent / degree for exponent in max(monic))
    root: SparsePolynomial = {lead: 1.0}
    while rest := ring.add_multiple(monic, ring.multiply(*[root] * degree), -1.0, ring.one):
        key = multiply_monomials(max(rest), lead, 1.0 - degree)
        if len(root) == _MAX_ROOT_TERMS or min(key) < 0 or key in root:
            return None
        root[key] = rest[max(rest)] / float(degree)
    return root


def _iter_binomials(
    polynomial: SparsePolynomial, step: Monomial, tolerance: float
) -> Iterator[SparsePolynomial]:
    """Yield t - r for the monomial t with the exponents `step`, and each likely real root r.

    The terms whose ratios are powers of t form univariate polynomials, which all have the root.
    """
    pivot, lines = int(np.argmax(step)), defaultdict[Monomial, dict[int, Number]](dict)
    for key, coefficient in polynomial.items():
        power = math.floor(key[pivot] / step[pivot])
        lines[multiply_monomials(key, step, -power)][power] = coefficient
    line = min(lines.values(), key=lambda each: max(each) - min(each))
    if not 0 < max(line) - min(line) <= _MAX_DEGREE:
        return
    coefficients = [line.get(power, 0.0) for power in range(max(line), min(line) - 1, -1)]
    upper = tuple(max(exponent, 0.0) for exponent in step)
    # A root of multiplicity k is well conditioned only as a root of the derivative of order k - 1.
    for order in range(len(coefficients) - 2, -1, -1):
        roots = np.sort(np.roots(np.polyder([*map(get_first, coefficients)], order)))
        for index in np.flatnonzero((roots.imag == 0) & (roots != 0)):
            checks = [(line, k) for k in range(order)] + [(each, 0) for each in lines.values()]
            if not all(
                _is_root(each, k, float(roots[index].real), tolerance) for each, k in checks
            ):
                continue

            def find_root(*values: float, order: int = order, index: int = int(index)) -> float:
                return float(np.sort(np.roots(np.polyder(values, order)))[index].real)

            root = apply(find_root, *coefficients)
            yield {upper: 1.0, multiply_monomials(upper, step, -1.0): -root}


def _is_root(coefficients: dict[int, Number], order: int, root: float, tolerance: float) -> bool:
    """Return whether the derivative of this `order` vanishes at `root`."""
    terms = [
        get_first(c) * math.perm(power, order) * root**power for power, c in coefficients.items()
    ]
    return abs(sum(terms)) <= tolerance * sum(map(abs, terms))


def _iter_completed_squares(
    ring: PolynomialRing, polynomial: SparsePolynomial
) -> Iterator[tuple[SparsePolynomial, Number, SparsePolynomial, int]]:
    """Yield each square, such as (a - b + 1)^2, that takes all the terms in one variable."""
    for first, scale in polynomial.items():
        if sorted(first)[-1] != 2 or sum(map(abs, first)) != 2:
            continue
        index, lead = first.index(2), tuple(exponent / 2 for exponent in first)
        root: SparsePolynomial = {lead: 1.0} | {
            multiply_monomials(key, lead, -1.0): value / scale / 2.0
            for key, value in polynomial.items()
            if key[index] == 1
        }
        if 2 < len(root) <= _MAX_ROOT_TERMS:
            rest = ring.add_multiple(polynomial, ring.multiply(root, root), -scale, ring.one)
            if len(rest) + len(root) < len(polynomial):
                yield rest, scale, root, 2


def _iter_completions(
    ring: PolynomialRing, polynomial: SparsePolynomial
) -> Iterator[tuple[SparsePolynomial, Number, SparsePolynomial, int]]:
    """Yield (rest, c, binomial, k) with `polynomial` = c*binomial^k + rest, if that saves terms."""
    yield from _iter_completed_squares(ring, polynomial)
    for first, second in permutations(polynomial, 2):
        for degree in range(2, len(polynomial) + 1) if any(first) else ():
            if any(exponent % degree for exponent in first):
                continue
            lead = tuple(exponent / degree for exponent in first)
            other = multiply_monomials(second, lead, 1.0 - degree)
            if not all(
                key == ring.one or key in polynomial
                for k in range(2, degree + 1)
                for key in [multiply_monomials(multiply_monomials(first, lead, -k), other, k)]
            ):
                continue
            shift = polynomial[second] / polynomial[first] / float(degree)
            binomial = {lead: 1.0, other: shift}
            power = ring.multiply(*[binomial] * degree)
            rest = ring.add_multiple(polynomial, power, -polynomial[first], ring.one)
            # Any quadratic has a vertex. It is shown if it is short, and there are no real roots.
            has_roots = rest.keys() == {ring.one} and rest[ring.one] / polynomial[first] < 0
            is_vertex = degree == 2 and is_short(shift) and not has_roots
            if len(polynomial) - len(rest) >= (2 if is_vertex else max(degree, 3)):
                yield rest, polynomial[first], binomial, degree
