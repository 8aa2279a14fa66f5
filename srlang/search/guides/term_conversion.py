"""Conversions between the normal form and its view in logarithms, which `terms` defines."""

import math
from collections.abc import Collection, Iterator, Sequence
from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np

from srlang.algebra import normal_form
from srlang.algebra.compact import write_sum, write_term
from srlang.algebra.normal_form import Base, CallBase, Sum, Symbol
from srlang.algebra.numbers import FittedNumber, Number, get_first
from srlang.algebra.reading import Normalizer
from srlang.algebra.sign_analysis import SignAnalysis
from srlang.compiled import Array
from srlang.expr.expression import Expr, Op, number
from srlang.expr.operators import OPERATORS
from srlang.search.guides.atoms import apply_function
from srlang.search.guides.exponent_rounding import SIMPLE_COEFFICIENTS, SIMPLE_EXPONENTS
from srlang.search.guides.sample import LawSample
from srlang.search.guides.terms import FUNCTIONS, SUM, LogFactor, LogTerm, normalise_term

_ROWS = 128
_SIMPLE = frozenset(SIMPLE_EXPONENTS.tolist())
_AGREEING_SIGNS = 0.8  # of the rows, for the whole: near its zeros it may have them wrong


def to_log_term(formula: Expr, sample: LawSample) -> LogTerm | None:
    """Return `formula` in logarithms, or None if it has an unsupported operator or input."""
    inputs = dict(
        zip(sample.names, map(sample.build_monomial, np.eye(len(sample.names))), strict=True)
    )
    one = sample.build_monomial(np.zeros(len(inputs)))

    def convert_term(term: normal_form.Term) -> LogTerm:
        powers = (
            convert_base(b).raise_to(get_first(p), get_first(p) % 2 == 1) for b, p in term.factors
        )
        return reduce(LogTerm.multiply, powers, one.multiply(get_first(term.coefficient)))

    def convert_base(base: Base) -> LogTerm:
        if isinstance(base, Symbol):
            return inputs[base.name]
        if isinstance(base, Sum):
            return apply_function(SUM, *map(convert_term, base))
        if base.op in (Op.ABS, Op.CBRT):
            is_root = base.op == Op.CBRT
            return convert_base(base.args[0]).raise_to(1 / 3 if is_root else 1, odd=is_root)
        if base.op not in FUNCTIONS:
            raise ValueError(f"{base.op.name} has no view in logarithms")
        return apply_function(base.op, *map(convert_term, base.args[0]))

    sample.add_work(10 * formula.size, 0)
    signs = SignAnalysis(dict.fromkeys(inputs, (-math.inf, math.inf)))
    formula = formula.map_leaves(
        lambda leaf: leaf if leaf.op == Op.VARIABLE else number(leaf.value)
    )
    try:
        return normalise_term(convert_base(Normalizer(signs, frozenset()).read(formula, {}, {})))
    except ArithmeticError, LookupError, ValueError:
        return None


class _EvaluatedBase(NamedTuple):
    base: Base
    values: Array


class _PowerProduct(NamedTuple):
    coefficient: float
    factors: tuple[normal_form.Factor, ...]

    def divide(self, divisor: float) -> normal_form.Term:
        """Return the quotient, whose coefficient is fixed if it was rounded to a simple one."""
        value = self.coefficient / divisor
        for whole in SIMPLE_COEFFICIENTS:
            for size in whole, 1 / whole:
                if abs(abs(value) / size - 1) < 1e-9:
                    return normal_form.Term(math.copysign(size, value), self.factors)
        return normal_form.Term(FittedNumber.from_values([value]), self.factors)


class LogTermWriter:
    """Writes log terms as formulas, with coefficients and signs from their values."""

    def __init__(self, sample: LawSample, operators: Collection[Op]) -> None:
        self._sample, self._operators = sample, operators
        self._inputs = [
            _EvaluatedBase(Symbol(name), column[:_ROWS])
            for name, column in zip(sample.names, sample.X, strict=True)
        ]

    def write_formula(self, term: LogTerm, signs: Array) -> Expr | None:
        """Return a formula with the magnitude of `term` and the given `signs`, or None."""
        term = normalise_term(term)
        values = np.abs(self._evaluate_term(term)) * np.sign(signs[:_ROWS])
        product = self._build_product(term.logs[1:], term.factors, values, _AGREEING_SIGNS)
        return product and write_term(product.divide(1), self._operators)

    def _evaluate_term(self, term: LogTerm) -> Array:
        sample = self._sample
        values = (
            term.sign
            * sample.get_signs(term.odd)[:_ROWS]
            * np.exp(term.logs @ sample.logs[:, :_ROWS])
        )
        for factor in term.factors:
            base = reduce(add, map(self._evaluate_term, factor.terms))
            base = base if factor.function == SUM else OPERATORS[factor.function].value(base)
            values = values * np.abs(base) ** factor.power * (np.sign(base) if factor.odd else 1)
        return values

    def _build_product(
        self,
        exponents: Array,
        factors: Sequence[LogFactor],
        values: Array,
        min_agreement: float = 1.0,
    ) -> _PowerProduct | None:
        """Choose greedily which monomial to move into each sum, for the fewest nodes."""
        options = [list(self._iter_forms(factor, exponents)) for factor in factors]
        if not all(options):
            return None
        chosen = [forms[0] for forms in options]

        def combine_forms(forms: list[tuple[_EvaluatedBase, Array]]) -> _PowerProduct | None:
            powers = [factor.power for factor in factors]
            outside = exponents - sum(
                p * moved for p, (_, moved) in zip(powers, forms, strict=True)
            )
            bases = [*self._inputs, *(piece for piece, _ in forms)]
            return self._fit_coefficient(
                bases, [*outside.round(12).tolist(), *powers], values, min_agreement
            )

        best = combine_forms(chosen)
        for position, forms in enumerate(options):
            for form in forms[1:]:
                trial = [*chosen[:position], form, *chosen[position + 1 :]]
                if self._count_nodes(product := combine_forms(trial)) < self._count_nodes(best):
                    best, chosen = product, trial
        return best

    def _iter_forms(
        self, factor: LogFactor, outside: Array
    ) -> Iterator[tuple[_EvaluatedBase, Array]]:
        """Ways to write a factor's base, each with the exponents of the monomial moved into it."""
        exponents = np.array([term.logs[1:] for term in factor.terms])
        moves = [0 * outside]
        if factor.function == SUM:
            middle = np.sort(exponents, axis=0)[[(len(exponents) - 1) // 2, len(exponents) // 2]]
            inward = outside / factor.power
            moves = [
                -exponents.min(axis=0),
                inward.clip(-middle[1], -middle[0]),
                inward,
                *-exponents,
            ]
        values = [self._evaluate_term(term) for term in factor.terms]
        for moved in map(np.array, dict.fromkeys(tuple(move.tolist()) for move in moves)):
            multiplier = self._evaluate_term(self._sample.build_monomial(moved))
            products = [
                self._build_product(term.logs[1:] + moved, term.factors, value * multiplier)
                for term, value in zip(factor.terms, values, strict=True)
            ]
            if valid := [product for product in products if product] * all(products):
                yield self._build_base(factor, valid, reduce(add, values) * multiplier), moved

    def _build_base(
        self, factor: LogFactor, products: list[_PowerProduct], total: Array
    ) -> _EvaluatedBase:
        divisors = [1.0]
        if factor.function == SUM:
            # The base of a root must be positive.
            side = None if factor.power % 1 == 0 else np.median(total)
            divisors = [math.copysign(p.coefficient, side or p.coefficient) for p in products]
        elif factor.function in (Op.SIN, Op.COS, Op.TANH):
            divisors = [1.0, -1.0]
        sums = {d: Sum([product.divide(d) for product in products]) for d in divisors}
        divisor = min(sums, key=lambda d: write_sum(sums[d], self._operators).size)
        if factor.function == SUM:
            return _EvaluatedBase(sums[divisor], total / divisor)
        op, argument = factor.function, sums[divisor]
        if op == Op.COS and Op.COS not in self._operators:
            phase = normal_form.Term(FittedNumber.from_values([math.pi / 2]))
            op, argument = Op.SIN, normal_form.add(argument, [phase])
        return _EvaluatedBase(
            CallBase(op, (argument,)), OPERATORS[factor.function].value(total / divisor)
        )

    def _fit_coefficient(
        self, bases: list[_EvaluatedBase], powers: list[float], values: Array, min_agreement: float
    ) -> _PowerProduct | None:
        """Return the product of `bases` to `powers`, scaled to match `values`, or None."""
        ratio, pairs = values, [(b, p) for b, p in zip(bases, powers, strict=True) if p]
        for power in sorted({abs(power) for _, power in pairs}):
            group = math.prod(b.values ** (p / power) for b, p in pairs if abs(p) == power)
            ratio = ratio / group**power
        self._sample.add_work(50 + 5 * len(bases), 0)
        ratio = np.sort(ratio[(values != 0) & np.isfinite(values)])
        if not len(ratio) or np.isnan(ratio[-1]):
            return None
        coefficient = float(ratio[len(ratio) // 2])
        if not (
            0 < abs(coefficient) < math.inf and np.mean(ratio / coefficient > 0) >= min_agreement
        ):
            return None
        return _PowerProduct(coefficient, tuple((b.base, _as_exponent(p)) for b, p in pairs))

    def _count_nodes(self, product: _PowerProduct | None) -> float:
        if product is None:
            return math.inf
        return write_term(
            product.divide(math.copysign(1, product.coefficient)), self._operators
        ).size


def _as_exponent(power: float) -> Number:
    return float(power) if power in _SIMPLE else FittedNumber.from_values([power])
