"""Exact rational laws, by linear algebra: P(inputs) = target^power * Q(inputs) for short P and Q.

The monomials are taken in order of degree. The first that depends linearly on those before it
gives the relation of least degree, with zeros for the monomials that are not needed.
"""

from collections.abc import Iterator, Sequence
from functools import cache, reduce
from itertools import chain, combinations, combinations_with_replacement, count, islice, product
from operator import add

import numpy as np

from srlang.compiled import Array
from srlang.expr.expression import Expr, Op, call, number
from srlang.search.guides.sample import LawSample
from srlang.search.guides.symmetries import write_monomial

_MAX_MONOMIALS, _MAX_DEGREE, _MAX_TERMS = 84, 8, 12
_DEPENDENT = 1e-11
_DROP = 1e-4  # a smooth function's approximations get better degree by degree, and not all at once


def find_rational_laws(
    sample: LawSample, inputs: Sequence[Expr], X: Array, y: Array, with_waves: bool
) -> Iterator[Expr | None]:
    """Yield a formula for the magnitude of `y`, and None for each failed attempt."""
    for bases, values in _iter_bases(list(inputs), X, with_waves):
        for power in 1, 2:
            ratio = _fit_rational(sample, bases, values, y**power)
            yield ratio and (ratio if power == 1 else call(Op.SQRT, ratio))
            if ratio:
                return


def _iter_bases(
    inputs: list[Expr], X: Array, with_waves: bool
) -> Iterator[tuple[list[Expr], Array]]:
    """Yield `inputs`, then variants with one or two replaced by a sine or cosine."""
    yield inputs, X
    angles = [i for i, x in enumerate(X) if with_waves and 0.3 < np.abs(x).max() < 100]
    pairs = combinations(angles, 2) if len(inputs) <= 3 else ()
    for indices in chain(combinations(angles, 1), pairs):
        for functions in product((Op.COS, Op.SIN), repeat=len(indices)):
            bases, values = inputs.copy(), X.copy()
            for index, function in zip(indices, functions, strict=True):
                bases[index] = call(function, inputs[index])
                values[index] = (np.cos if function == Op.COS else np.sin)(X[index])
            yield bases, values
    for i, j in combinations(angles, 2) if len(inputs) <= 5 else ():
        rest = [k for k in range(len(inputs)) if k not in (i, j)]
        bases = [*(inputs[k] for k in rest), call(Op.COS, inputs[i] - inputs[j])]
        yield bases, np.vstack([X[rest], np.cos(X[i] - X[j])])


@cache
def _list_by_degree(inputs: int, max_count: int) -> Array:
    degrees = islice(count(), _MAX_DEGREE + 1)
    picks = chain.from_iterable(combinations_with_replacement(range(inputs), d) for d in degrees)
    return np.array(
        [np.bincount(np.array(p, int), minlength=inputs) for p in islice(picks, max_count)]
    )


def _fit_rational(sample: LawSample, inputs: list[Expr], X: Array, y: Array) -> Expr | None:
    exponents = _list_by_degree(len(X), max(min(_MAX_MONOMIALS, (len(y) - 8) // 2), 1))
    units, unit = np.median(np.abs(X), axis=1), np.median(np.abs(y))
    powers = (X / units[:, None])[:, None] ** np.arange(exponents.max() + 1)[:, None]
    monomials = powers[np.arange(len(X)), exponents].prod(axis=1)
    columns = np.stack([monomials, monomials * (y / unit)], axis=1).reshape(-1, len(y))
    columns /= np.abs(columns).max(axis=0) ** 0.5
    lengths = np.linalg.norm(columns, axis=1)
    sample.add_work(60, len(columns) * (20 + len(columns) / 4))
    if not (np.isfinite(lengths).all() and lengths.all()):
        return None
    weights = find_first_dependency((columns / lengths[:, None]).T)
    if weights is None or not (weights[::2].any() and weights[1::2].any()):
        return None
    weights = (weights / lengths).reshape(-1, 2) / np.prod(units**exponents, axis=1)[:, None]

    def build_polynomial(coefficients: Array) -> Expr:
        indices = np.flatnonzero(coefficients)
        return reduce(
            add, (number(coefficients[i]) * write_monomial(inputs, exponents[i]) for i in indices)
        )

    return build_polynomial(-unit * weights[:, 0]) / build_polynomial(weights[:, 1])


def find_first_dependency(columns: Array) -> Array | None:
    """Return a sparse null vector for the first dependent column, or None."""
    triangle = np.asarray(np.linalg.qr(columns, mode="r"))
    pivots = np.abs(triangle.diagonal())
    last = int((pivots < _DEPENDENT).argmax())
    if not last or pivots[last] > _DROP * pivots[:last].min():
        return None
    weights = np.linalg.solve(triangle[:last, :last], triangle[:last, last])
    kept = np.argsort(-np.abs(weights), kind="stable")[:_MAX_TERMS]
    weights = np.linalg.lstsq(columns[:, kept], columns[:, last], rcond=None)[0]
    if not np.linalg.norm(columns[:, kept] @ weights - columns[:, last]) < _DEPENDENT:
        return None
    result = np.zeros(columns.shape[1])
    result[kept], result[last] = weights * (np.abs(weights) > 1e-9), -1
    return result
