"""A formula as a sum of terms, each a coefficient times powers of bases.

Building one collects like terms and like factors, so `1*`, `0 +` and nested fractions vanish.
"""

import math
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from srlang.algebra.numbers import (
    Number,
    add_numbers,
    apply,
    get_first,
    is_integer,
    multiply_numbers,
)
from srlang.expr.expression import Op

_MAX_LOGARITHM = 200  # a constant beyond this stays in its exponential
_MAX_EXP_ARGUMENT = 700  # unless the coefficient cancels it, up to float64's range
_MAX_TERMS, _MAX_POWER = 12, 6  # of an expansion


GROUP = Op.HOLE  # as the function of a CallBase: a bracket that no number is multiplied into


class Symbol(NamedTuple):
    """An input, or a parameter or a known constant that the user named."""

    name: str
    is_input: bool = True
    origin: float = 0.0  # it stands for the input less this
    value: float | None = None  # of a known constant


class CallBase(NamedTuple):
    op: Op
    args: tuple[Sum, ...]


class Term(NamedTuple):
    coefficient: Number
    factors: tuple[Factor, ...] = ()  # in natural order


class Sum(tuple[Term, ...]):
    """Terms in natural order, the constant last. As the base of a power it is a *bracket*."""

    __slots__ = ()

    @property
    def constant(self) -> Number:
        return self[-1].coefficient if self and not self[-1].factors else 0.0

    @property
    def varying(self) -> Sum:
        return Sum(self[:-1]) if self and not self[-1].factors else self

    @property
    def is_constant(self) -> bool:
        return not self or not self[0].factors


Base = Symbol | CallBase | Sum
Factor = tuple[Base, Number]  # a base and its exponent


def make_constant(number: Number) -> Sum:
    return Sum([Term(number)] if number != 0 else [])


ONE = make_constant(1.0)


def make_power(base: Base, exponent: Number = 1.0) -> Sum:
    return make_product(1.0, [(base, exponent)])


def make_call(op: Op, *args: Sum) -> Sum:
    return Sum([Term(1.0, ((CallBase(op, args), 1.0),))])


def is_call(base: Base, *ops: Op) -> bool:
    return isinstance(base, CallBase) and base.op in ops


def get_linear_base(term: Term) -> Base | None:
    """The base that the term is a multiple of, if there is one."""
    return term.factors[0][0] if len(term.factors) == 1 and term.factors[0][1] == 1 else None


def get_bare_base(terms: Sum) -> Base | None:
    """Return the base that `terms` equals, or None."""
    return get_linear_base(terms[0]) if len(terms) == 1 and terms[0].coefficient == 1 else None


def get_argument(op: Op, base: Base | None) -> Sum | None:
    return base.args[0] if isinstance(base, CallBase) and base.op == op else None


def add(*sums: Iterable[Term]) -> Sum:
    collected: dict[tuple[Factor, ...], Number] = {}
    for coefficient, factors in (term for terms in sums for term in terms):
        known = collected.get(factors)
        collected[factors] = coefficient if known is None else add_numbers(known, coefficient)
    terms = [Term(number, factors) for factors, number in collected.items() if number != 0]
    return Sum(sorted(terms, key=_get_term_key) if len(terms) > 1 else terms)


def scale_sum(terms: Iterable[Term], number: Number) -> Sum:
    if number == 0:
        return Sum()
    return Sum([Term(multiply_numbers(term.coefficient, number), term.factors) for term in terms])


def as_term(terms: Sum) -> Term:
    return terms[0] if len(terms) == 1 else Term(1.0, ((terms, 1.0),)) if terms else Term(0.0)


def multiply(a: Sum, b: Sum) -> Sum:
    """Return the product. A sum is expanded only if the other operand is a constant."""
    left, right = as_term(a), as_term(b)
    return make_product(
        multiply_numbers(left.coefficient, right.coefficient), left.factors + right.factors
    )


def make_product(coefficient: Number, factors: Iterable[Factor]) -> Sum:
    """Return the product, with like factors collected and exponentials merged."""
    exponents: dict[Base, Number] = {}
    logarithms = []
    for base, exponent in factors:
        if isinstance(base, CallBase) and base.op == Op.EXP:
            logarithms.append(base.args[0] if exponent == 1 else scale_sum(base.args[0], exponent))
        else:
            exponents[base] = (
                add_numbers(exponents[base], exponent) if base in exponents else exponent
            )
    if logarithms:
        logarithm = add(*logarithms) if len(logarithms) > 1 else logarithms[0]
        if logarithm.is_constant or _can_absorb(logarithm.constant, coefficient):
            coefficient = multiply_numbers(coefficient, apply(math.exp, logarithm.constant))
            logarithm = logarithm.varying
        if logarithm:
            exponents[CallBase(Op.EXP, (logarithm,))] = 1.0
    kept = [(base, exponent) for base, exponent in exponents.items() if exponent != 0]
    if len(kept) > 1:
        kept.sort(key=lambda factor: get_base_key(factor[0]))
    elif kept and isinstance(bracket := kept[0][0], Sum) and kept[0][1] == 1:
        return scale_sum(bracket, coefficient)
    return Sum([Term(coefficient, tuple(kept))] if coefficient != 0 else [])


def _can_absorb(logarithm: Number, coefficient: Number) -> bool:
    """Whether a fitted coefficient can take up this constant of an exponential."""
    is_fixed = isinstance(logarithm, float) and isinstance(coefficient, float)
    if logarithm == 0 or is_fixed or not -_MAX_EXP_ARGUMENT < logarithm < _MAX_EXP_ARGUMENT:
        return False
    total = get_first(logarithm) + math.log(abs(get_first(coefficient)) or 1.0)
    return -_MAX_LOGARITHM < logarithm < _MAX_LOGARITHM or abs(total) < _MAX_LOGARITHM


def distribute_power(terms: Sum, exponent: Number) -> Sum:
    """Raise each factor to `exponent`. If that is fractional, none may be negative."""
    if exponent == 1:
        return terms
    coefficient, factors = as_term(terms)
    number = apply(math.pow, coefficient, exponent)
    return make_product(
        number, [(base, multiply_numbers(power, exponent)) for base, power in factors]
    )


def expand_product(terms: Sum, factor: Sum) -> Sum:
    return add(*(multiply(Sum([a]), Sum([b])) for a in terms for b in factor))


def is_expandable(base: Base, exponent: Number) -> bool:
    return isinstance(base, Sum) and is_integer(exponent) and 0 < exponent < _MAX_POWER + 1


def expand_sum(terms: Sum) -> Sum:
    """Return `terms` expanded, or unchanged if that exceeds `_MAX_TERMS`."""
    parts = []
    for coefficient, factors in terms:
        if not any(is_expandable(*factor) for factor in factors):
            parts.append(Sum([Term(coefficient, factors)]))
            continue
        brackets = [
            expand_sum(base)
            for base, exponent in factors
            if isinstance(base, Sum) and is_expandable(base, exponent)
            for _ in range(int(get_first(exponent)))
        ]
        rest = Sum([Term(coefficient, tuple(f for f in factors if not is_expandable(*f)))])
        for bracket in brackets:
            if len(rest) * len(bracket) > 2 * _MAX_TERMS:
                return terms
            rest = expand_product(rest, bracket)
        parts.append(rest)
    result = add(*parts)
    return result if len(result) <= _MAX_TERMS else terms


def get_inner_sums(base: Base) -> tuple[Sum, ...]:
    return base.args if isinstance(base, CallBase) else (base,) if isinstance(base, Sum) else ()


def iter_symbols(terms: Sum) -> Iterator[Symbol]:
    for term in terms:
        for base, _ in term.factors:
            if isinstance(base, Symbol):
                yield base
            for inner in get_inner_sums(base):
                yield from iter_symbols(inner)


def remove_origin(terms: Sum) -> Sum:
    """(x - 1990) + c is x + d, and so is a*(x - 1990) + 1990*a."""
    for term in terms:
        base = get_linear_base(term)
        if isinstance(base, Symbol) and base.origin and [*iter_symbols(terms)].count(base) == 1:
            plain = add(make_power(Symbol(base.name)), make_constant(-base.origin))
            other = add([t for t in terms if t != term], scale_sum(plain, term.coefficient))
            if isinstance(term.coefficient, float) or other.constant == 0:
                return remove_origin(other)
    return terms


def is_in_denominator(base: Base, exponent: Number) -> bool:
    """Whether a factor goes below the fraction bar. A power law, such as x^-1.7, does not."""
    is_power_law = isinstance(base, Symbol) and not (is_integer(exponent) or exponent == -0.5)
    return exponent < 0 and not is_power_law


def has_input(term: Term) -> bool:
    return any(symbol.is_input for symbol in iter_symbols(Sum([term])))


def is_univariate(terms: Sum) -> bool:
    """Return whether `terms` is a sum of powers of a single symbol."""
    bases = {base for term in terms for base, _ in term.factors}
    return len(bases) == 1 and isinstance(bases.pop(), Symbol)


@lru_cache(maxsize=4096)
def get_base_key(base: Base) -> tuple[Any, ...]:
    """Return a sort key: named parameters, inputs, brackets, exp, other functions."""
    if isinstance(base, Symbol):
        parts = re.split(r"([0-9]{1,18})", base.name.casefold())
        words = [int(part) if index % 2 else part for index, part in enumerate(parts)]
        return base.is_input, words, base.name, base.origin
    inner = [[*map(_get_term_key, terms)] for terms in get_inner_sums(base)]
    return (2, inner) if isinstance(base, Sum) else (3 + (base.op != Op.EXP), base.op, inner)


def _get_term_key(term: Term) -> tuple[Any, ...]:
    return _get_product_key(term.factors), get_first(term.coefficient)


@lru_cache(maxsize=4096)
def _get_product_key(factors: tuple[Factor, ...]) -> tuple[Any, ...]:
    """Return a sort key that puts monomials first, by descending exponent, and constants last."""
    orders = [(get_base_key(base), -get_first(exponent)) for base, exponent in factors]
    varying = [order for order in orders if order[0][0]]
    is_monomial = not varying or varying[-1][0][0] == 1
    return not orders, not varying, not is_monomial, len(varying), varying, orders
