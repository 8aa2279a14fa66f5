"""A library of terms that rate laws often hold. Its sparse combinations are a search's starts."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import lru_cache, reduce
from itertools import combinations, combinations_with_replacement, groupby, product
from operator import mul
from typing import NamedTuple

import numpy as np

from srlang.compiled import Array
from srlang.dynamics.discovery.equation import add_terms, list_terms
from srlang.expr.expression import Expr, Op, call, number, parameter, variable
from srlang.expr.operators import evaluate
from srlang.inference.rate_law_prior import split_rate

ONE = number(1)
_MAX_VARIABLES_FOR_WIDE_PRODUCTS = 4
_MAX_EXPANDED_TERMS = 12
_MAX_ANGLE = 100.0  # beyond this, a variable is not in radians


class LibraryTerm(NamedTuple):
    """A monomial times a factor, or divided by it. Fitted numbers in `factor` are PARAM leaves."""

    monomial: Expr
    factor: Expr = ONE
    is_divided: bool = False

    def to_expr(self, coefficient: Expr) -> Expr:
        term = coefficient if self.monomial is ONE else coefficient * self.monomial
        if self.factor is ONE:
            return term
        return term / self.factor if self.is_divided else term * self.factor

    @property
    def has_parameters(self) -> bool:
        return _has_parameters(self.factor)


@lru_cache(maxsize=4096)
def _has_parameters(factor: Expr) -> bool:
    return any(node.op == Op.PARAM for node in factor.iter_nodes())


def list_monomials(names: Collection[str], degree: int) -> list[Expr]:
    """Return the products of `names` whose degree is exactly `degree`."""
    monomials = []
    for chosen in combinations_with_replacement(names, degree):
        powers = [_raise_to(variable(name), len([*group])) for name, group in groupby(chosen)]
        monomials.append(reduce(mul, powers) if powers else ONE)
    return monomials


def _raise_to(base: Expr, exponent: float) -> Expr:
    return base if exponent == 1 else call(Op.POW, base, exponent)


def list_products(factor: Expr, is_divided: bool, names: Collection[str]) -> list[LibraryTerm]:
    """Return `factor` combined with each low-order monomial."""
    degree = 2 if is_divided and len(names) <= _MAX_VARIABLES_FOR_WIDE_PRODUCTS else 1
    monomials = [each for order in range(degree + 1) for each in list_monomials(names, order)]
    cancelled = factor.name if is_divided else ""
    return [LibraryTerm(m, factor, is_divided) for m in monomials if cancelled not in m.get_names()]


def build_library(columns: Mapping[str, Array], operators: Collection[Op]) -> list[LibraryTerm]:
    """Return the terms that `operators` can write, with inner parameters on a coarse grid."""
    names = [
        name for name, column in columns.items() if np.ptp(column) > 1e-9 * np.abs(column).max()
    ]
    terms = [LibraryTerm(each) for degree in range(4) for each in list_monomials(names, degree)]
    terms += [LibraryTerm(_raise_to(variable(name), n)) for name in names for n in (4, 5)]
    for name in names:
        for factor, is_divided in _generate_factors(variable(name), columns[name]):
            terms += list_products(factor, is_divided, names)
        terms += _generate_curves(variable(name), columns[name])
    angles = [variable(name) for name in names if np.abs(columns[name]).max() < _MAX_ANGLE]
    waves = [call(op, angle) for angle in angles for op in (Op.SIN, Op.COS)]
    for wave in waves:
        terms += list_products(wave, False, names)
        terms += [LibraryTerm(wave, variable(name), True) for name in names]
    if len(angles) <= _MAX_VARIABLES_FOR_WIDE_PRODUCTS:
        terms += [LibraryTerm(ONE, a * b) for a, b in combinations(waves, 2)]
    terms += [LibraryTerm(ONE, call(Op.SIN, a - b)) for a, b in combinations(angles, 2)]
    for a, b in combinations(names, 2):  # a share of a total, as in ratio-dependent predation
        if min(columns[a].min(), columns[b].min()) >= 0:
            weight = parameter(columns[a].mean() / columns[b].mean())
            terms += list_products(variable(a) + weight * variable(b), True, [a, b])[1:]
    if len(names) <= _MAX_VARIABLES_FOR_WIDE_PRODUCTS:
        terms += [LibraryTerm(ONE, x, True) for x in _generate_joint_sigmoids(columns, names)]
    allowed = {*operators, Op.MUL}
    return [
        term
        for term in terms
        if (Op.DIV in allowed or not term.is_divided)
        and all(node.op in allowed for node in term.factor.iter_nodes() if node.args)
    ]


def _generate_factors(x: Expr, column: Array) -> Iterator[tuple[Expr, bool]]:
    """Yield the functions of `x` that monomials multiply, each with whether it is a divisor."""
    size, spread, is_positive = np.abs(column).max(), np.ptp(column), column.min() > 0
    if is_positive or column.max() < 0:
        yield x, True
    if is_positive:
        yield call(Op.LOG, x), False
        yield call(Op.SQRT, x), False
    if column.min() < 0 < column.max():
        yield call(Op.ABS, x), False
    for share in 0.03, 0.1, 0.3, 1.0:
        if column.min() + share * size > 0:
            yield x + parameter(share * size), True
        yield _raise_to(x, 2) + parameter((share * size) ** 2), True
    for rate in -8.0, -2.0, 2.0:
        if abs(rate) * size / spread < 100:
            yield call(Op.EXP, parameter(rate / spread) * x), False


def _generate_curves(x: Expr, column: Array) -> Iterator[LibraryTerm]:
    """Yield the functions of `x` that are terms on their own."""
    size, spread = np.abs(column).max(), np.ptp(column)
    yield LibraryTerm(ONE, call(Op.SIGN, x))
    for rate in 3.0, 30.0:
        yield LibraryTerm(ONE, call(Op.TANH, parameter(rate / size) * x))
    for rate in 1.5, 3.0, 6.0, 12.0:
        for op in Op.SIN, Op.COS:
            yield LibraryTerm(ONE, call(op, parameter(rate / spread) * x))
    for centre in column.min() + spread * np.array([0.1, 0.5, 0.9]):
        for slope in np.array([-8.0, -3.0, 3.0, 8.0]) / spread:
            argument = parameter(slope) * x + parameter(-slope * centre)
            yield LibraryTerm(ONE, call(Op.EXP, argument) + ONE, True)
        if column.min() > 0:
            for exponent in 2.5, 5.0:  # a Hill function
                power = call(Op.POW, parameter(centre) / x, parameter(exponent))
                yield LibraryTerm(ONE, power + ONE, True)
    for exponent in (-1.5, 0.7, 1.4, 2.5) if column.min() > 0 else ():
        yield LibraryTerm(ONE, call(Op.POW, x, parameter(exponent)))


def _generate_joint_sigmoids(columns: Mapping[str, Array], names: list[str]) -> Iterator[Expr]:
    """Yield divisors for logistic functions of two variables, as in the firing rates of neurons."""
    for pair, slopes in product(combinations(names, 2), product((-2.0, 2.0), repeat=2)):
        rates = {
            name: slope / np.ptp(columns[name]) for name, slope in zip(pair, slopes, strict=True)
        }
        offset = parameter(-sum(rate * columns[name].mean() for name, rate in rates.items()))
        first, second = (parameter(rate) * variable(name) for name, rate in rates.items())
        yield call(Op.EXP, first + second + offset) + ONE


def read_library_term(term: Expr, names: Sequence[str]) -> LibraryTerm:
    """Return `term` without its coefficient, with the variables in the order of `names`."""

    def get_position(factor: tuple[Expr, float]) -> tuple[object, ...]:
        return factor[0].size, [
            (x.op, x.name in names and names.index(x.name), x.value) for x in factor[0].iter_nodes()
        ]

    monomial, above, below = list[Expr](), list[Expr](), list[Expr]()
    for base, exponent in sorted(split_rate(term).factors, key=get_position):
        group = below if exponent < 0 else monomial if base.op == Op.VARIABLE else above
        group += [_raise_to(base, abs(exponent))] if exponent else []
    powers, numerator, divisor = (reduce(mul, x) if x else ONE for x in (monomial, above, below))
    if above:
        return LibraryTerm(powers, numerator / divisor if below else numerator)
    return LibraryTerm(powers, divisor, bool(below))


@np.errstate(all="ignore")
def expand_terms(expr: Expr, sample: Mapping[str, Array]) -> Expr:
    """Return `expr` as a sum of library terms with coefficients, which `sample` determines."""
    pending, coefficients = list_terms(expr.fold(_replace_squares)), dict[LibraryTerm, float]()
    while pending and len(pending) + len(coefficients) <= _MAX_EXPANDED_TERMS:
        term = pending.pop()
        sums = [b for b, n in split_rate(term).factors if n == 1 and b.op in (Op.ADD, Op.SUB)]
        if sums:
            chosen = next(node for node in term.iter_nodes() if node in sums)
            pending += [_replace_node(term, chosen, part) for part in list_terms(chosen)]
        else:
            read = read_library_term(term, [*sample])
            ratios = np.ravel(evaluate(term, sample) / evaluate(read.to_expr(ONE), sample))
            coefficients[read] = coefficients.get(read, 0.0) + np.median(np.nan_to_num(ratios))
    return expr if pending else add_terms(t.to_expr(parameter(c)) for t, c in coefficients.items())


def _replace_squares(node: Expr, args: list[Expr]) -> Expr:
    if node.op in (Op.SQUARE, Op.CUBE):
        return _raise_to(args[0], 2 if node.op == Op.SQUARE else 3)
    return Expr(node.op, tuple(args)) if args else node


def _replace_node(expr: Expr, old: Expr, new: Expr) -> Expr:
    def replace(node: Expr, args: list[Expr]) -> Expr:
        return new if node is old else Expr(node.op, tuple(args)) if args else node

    return expr.fold(replace)


@np.errstate(all="ignore")
def evaluate_terms(terms: list[LibraryTerm], columns: Mapping[str, Array]) -> Array:
    """Return the values [term, node]. A term that is not finite everywhere is 0."""
    parts = dict.fromkeys(part for term in terms for part in term[:2])
    values = {part: evaluate(part, columns) for part in parts}
    out = np.empty((len(terms), len(next(iter(columns.values())))))
    for row, (monomial, factor, is_divided) in zip(out, terms, strict=True):
        (np.divide if is_divided else np.multiply)(values[monomial], values[factor], out=row)
    out[~(np.abs(out).max(axis=1) < 1e150)] = 0.0
    return out
