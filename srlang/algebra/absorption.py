"""Removal of a coefficient that multiplies a named parameter, as in 0.68*p*V/(R*n)."""

import math

from srlang.algebra.normal_form import CallBase, Sum, Symbol, Term, iter_symbols
from srlang.algebra.numbers import FittedNumber, Number, apply, get_magnitude


def absorb_coefficient(terms: Sum, symbol: Symbol, includes_fixed: bool) -> tuple[Sum, Number]:
    """Return `terms` without the coefficient of `symbol`, and the factor that `symbol` gains.

    Nothing changes unless `symbol` occurs once, in a term whose coefficient is fitted or,
    with `includes_fixed`, any number.
    """
    scale: Number = 1.0

    def rewrite_term(term: Term) -> Term:
        nonlocal scale
        size, exponent = get_magnitude(term.coefficient), dict(term.factors).get(symbol)
        if exponent is not None and size > 0 and (includes_fixed or isinstance(size, FittedNumber)):
            scale = apply(math.pow, size, 1 / exponent)
            return Term(term.coefficient / size, term.factors)
        factors = []
        for base, power in term.factors:
            if isinstance(base, CallBase):
                base = CallBase(base.op, tuple(map(rewrite_sum, base.args)))
            factors.append((rewrite_sum(base) if isinstance(base, Sum) else base, power))
        return Term(term.coefficient, tuple(factors))

    def rewrite_sum(inner: Sum) -> Sum:
        return Sum(map(rewrite_term, inner))

    rewritten = rewrite_sum(terms) if [*iter_symbols(terms)].count(symbol) == 1 else terms
    return rewritten, scale
