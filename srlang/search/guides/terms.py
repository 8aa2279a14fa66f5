"""Formulas as products of powers, in which every exponent can be fitted like any other number.

A *term* is a monomial in the inputs times its *factors*. A factor is a power of a sum of terms, or
of a function of one. Magnitudes and signs are kept apart, so a real power of a negative number is
no trouble: it is the power of the magnitude, with the sign kept if the power is *odd*.
"""

from collections.abc import Callable, Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np

from srlang.compiled import Array
from srlang.expr.expression import Op
from srlang.expr.operators import OPERATORS

SUM = Op.ADD  # the function of a factor that is a plain sum
FUNCTIONS = (Op.EXP, Op.LOG, Op.SIN, Op.COS, Op.TANH)  # and those of the others


class LogFactor(NamedTuple):
    function: Op
    terms: tuple[LogTerm, ...]
    power: float = 1.0
    odd: bool = True


class LogTerm(NamedTuple):
    sign: float
    logs: Array  # the logarithm of the coefficient's magnitude, then each input's exponent
    odd: int = 0  # a bit for each input whose sign it has
    factors: tuple[LogFactor, ...] = ()

    def multiply(self, other: LogTerm | float) -> LogTerm:
        if isinstance(other, LogTerm):
            logs, factors = self.logs + other.logs, self.factors + other.factors
            return LogTerm(self.sign * other.sign, logs, self.odd ^ other.odd, factors)
        logs = self.logs.copy()
        logs[0] += np.log(abs(other))
        return self._replace(sign=self.sign if other > 0 else -self.sign, logs=logs)

    def raise_to(self, power: float, odd: bool) -> LogTerm:
        factors = tuple(f._replace(power=f.power * power, odd=f.odd and odd) for f in self.factors)
        return LogTerm(self.sign if odd else 1.0, self.logs * power, self.odd * odd, factors)

    def with_factor(self, factor: LogFactor) -> LogTerm:
        return self._replace(factors=(*self.factors, factor))

    @property
    def monomial(self) -> LogTerm:
        return self._replace(factors=())

    @property
    def one(self) -> LogTerm:
        return LogTerm(1.0, np.zeros(len(self.logs)))

    @property
    def depth(self) -> int:
        """The number of free monomials. The first of each sum is fixed at 1."""
        return 1 + sum(sum(t.depth for t in f.terms) - (f.function == SUM) for f in self.factors)


Splice = Callable[[tuple[LogTerm, ...]], LogTerm]  # the whole, with these terms in the place of one


def iter_sites(root: LogTerm) -> Iterator[tuple[LogTerm, Splice]]:
    """Yield each subterm in pre-order, with a function that replaces it."""

    def build_sum(terms: tuple[LogTerm, ...]) -> LogTerm:
        return root.one.with_factor(LogFactor(SUM, terms))

    return _walk_sites(root, build_sum)


def _walk_sites(term: LogTerm, splice: Splice) -> Iterator[tuple[LogTerm, Splice]]:
    yield term, splice
    for f, factor in enumerate(term.factors):
        for t, inner in enumerate(factor.terms):

            def splice_inner(terms: tuple[LogTerm, ...], f: int = f, t: int = t) -> LogTerm:
                old = term.factors[f]
                new = old._replace(terms=old.terms[:t] + terms + old.terms[t + 1 :])
                factors = (*term.factors[:f], new, *term.factors[f + 1 :])
                return splice((term._replace(factors=factors),))

            yield from _walk_sites(inner, splice_inner)


def normalise_term(term: LogTerm) -> LogTerm:
    """Return `term` without constant factors or one-term sums, with sums led by 1."""
    result = term.monomial
    for factor in term.factors:
        terms = tuple(map(normalise_term, factor.terms))
        if not terms or factor.power == 0:
            continue
        if not any(inner.factors or inner.odd or inner.logs[1:].any() for inner in terms):
            total = sum(inner.sign * np.exp(inner.logs[0]) for inner in terms)
            value = total if factor.function == SUM else OPERATORS[factor.function].value(total)
            result = result.multiply(result.one.multiply(value).raise_to(factor.power, factor.odd))
            continue
        if factor.function == SUM:
            common = terms[0] if len(terms) == 1 else terms[0].monomial
            result = result.multiply(common.raise_to(factor.power, factor.odd))
            if len(terms) == 1:
                continue
            terms = tuple(inner.multiply(common.raise_to(-1, True)) for inner in terms)
        elif factor.function == Op.EXP:
            terms, factor = (
                tuple(t.multiply(factor.power) for t in terms),
                factor._replace(power=1.0),
            )
        result = result.with_factor(factor._replace(terms=terms))
    return _merge_like_factors(result)


def _merge_like_factors(term: LogTerm) -> LogTerm:
    for (i, first), (j, second) in combinations(enumerate(term.factors), 2):
        if first.function != Op.EXP and _has_same_base(first, second):
            both = first._replace(power=first.power + second.power, odd=first.odd != second.odd)
            others = [factor for k, factor in enumerate(term.factors) if k not in (i, j)]
            return normalise_term(term._replace(factors=(*others, both)))
    return term


def _has_same_base(first: LogFactor, second: LogFactor) -> bool:
    return (first.function, len(first.terms)) == (second.function, len(second.terms)) and all(
        (a.sign, a.odd, len(a.factors)) == (b.sign, b.odd, len(b.factors))
        and np.abs(a.logs - b.logs).max() < 1e-9
        and all(
            f.power == g.power and _has_same_base(f, g)
            for f, g in zip(a.factors, b.factors, strict=True)
        )
        for a, b in zip(first.terms, second.terms, strict=True)
    )


def iter_pruned(root: LogTerm) -> Iterator[LogTerm]:
    """Yield each variant of `root` with one term or one factor removed."""
    for term, splice in iter_sites(root):
        for f, factor in enumerate(term.factors):
            others = term._replace(factors=term.factors[:f] + term.factors[f + 1 :])
            yield splice((others,))
            for t in range(len(factor.terms) if len(factor.terms) > 1 else 0):
                rest = factor._replace(terms=factor.terms[:t] + factor.terms[t + 1 :])
                yield splice((others.with_factor(rest),))
