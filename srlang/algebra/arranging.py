"""Selection among equivalent normal forms: what to expand, and what to factor out."""

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial, reduce
from itertools import pairwise, permutations

from srlang.algebra import phases
from srlang.algebra.cost import compute_cost
from srlang.algebra.factoring import Factorizer
from srlang.algebra.normal_form import (
    ONE,
    Base,
    CallBase,
    Sum,
    Symbol,
    Term,
    add,
    as_term,
    distribute_power,
    expand_product,
    expand_sum,
    get_linear_base,
    is_expandable,
    is_univariate,
    make_call,
    make_constant,
    make_power,
    make_product,
    multiply,
    remove_origin,
    scale_sum,
)
from srlang.algebra.numbers import (
    FittedNumber,
    Number,
    add_numbers,
    apply,
    get_first,
    get_magnitude,
    is_integer,
    multiply_numbers,
)
from srlang.algebra.reading import Normalizer
from srlang.algebra.scaling import normalize_scales
from srlang.expr.expression import Op

_ODD = {Op.SIN, Op.TAN, Op.ASIN, Op.ATAN, Op.SINH, Op.TANH, Op.ASINH, Op.ATANH}
_ODD |= {Op.CBRT, Op.SIGN, Op.ERF}
_EVEN = {Op.COS, Op.COSH, Op.ABS}

_NESTED_FRACTION_COST = 6.0  # the cost that it is worth to have no fraction within a fraction
_EXPANSION_SLACK = 12.0  # the cost that arranging may yet save on an expansion


class Arranger:
    """Selects the equivalent form of lowest cost. If `brief`, it never adds nodes.

    With a `tolerance`, it also factors sums whose coefficients have that relative error.
    """

    def __init__(self, normalizer: Normalizer, brief: bool, tolerance: float = 0.0) -> None:
        self.normalizer, self.brief = normalizer, brief
        self._factorizer = Factorizer(normalizer, tolerance) if tolerance else None
        # Equal forms share most of their parts.
        self.arrange, self._term = cache(self._arrange_sum), cache(self._arrange_term)

    def _arrange_sum(self, terms: Sum) -> Sum:
        forms = [self._arrange_terms(form) for form in self._iter_equal_forms(terms)]
        return min(forms, key=partial(compute_cost, brief=self.brief)) if forms[1:] else forms[0]

    def _iter_equal_forms(self, terms: Sum) -> Iterator[Sum]:
        """Yield forms equivalent to `terms`, in tie-breaking order."""
        if (split := self._split_logarithms(terms)) != terms:
            yield split
        if (extracted := self._extract_inner_monomials(terms)) != terms:
            yield extracted
        yield (expanded := terms)
        original = terms
        if any(is_expandable(*factor) for term in terms for factor in term.factors):
            expanded = expand_sum(split)
            if (
                expanded != split
                and compute_cost(expanded) < compute_cost(terms) + _EXPANSION_SLACK
            ):
                yield (terms := expanded)
        if (combined := _combine_fraction(terms)) is not None:
            yield combined
        if self._factorizer is None:
            return
        for form in dict.fromkeys([original, expanded]):
            with suppress(ArithmeticError, ValueError, IndexError):  # a root is out of range
                yield from self._factorizer.iter_forms(form)

    def _extract_inner_monomials(self, terms: Sum) -> Sum:
        """(x^2 - m*x)^2 is x^2*(x - m)^2."""
        for base, exponent in terms[0].factors if len(terms) == 1 else ():
            is_power = isinstance(base, Sum) and is_integer(exponent) and exponent not in (1, -1)
            if is_power and isinstance(base, Sum) and is_univariate(base) and base.constant == 0:
                common = Sum([Term(1.0, base[-1].factors)])
                rest = multiply(common, expand_product(base, distribute_power(common, -1.0)))
                others = make_product(terms[0][0], [f for f in terms[0].factors if f[0] != base])
                return multiply(others, distribute_power(rest, exponent))
        return terms

    def _arrange_terms(self, terms: Sum) -> Sum:
        terms = remove_origin(add(*map(self._term, terms)))
        if not self.brief and {Op.EXP, Op.DIV} <= self.normalizer.operators:
            terms = self._convert_tanh(terms)
        common = _find_common_factor(terms)
        if common == ONE:
            return terms
        rest = expand_product(terms, distribute_power(common, -1.0))
        return normalize_scales(multiply(common, rest), self.normalizer.signs, self.brief)

    def _arrange_term(self, term: Term) -> Sum:
        if all(isinstance(base, Symbol) for base, _ in term.factors):
            return Sum([term])
        term = self._merge_powers(term)
        parts = [self._arrange_factor(*factor) for factor in term.factors]
        arranged = reduce(multiply, parts, make_constant(term.coefficient))
        return normalize_scales(arranged, self.normalizer.signs, self.brief)

    def _merge_powers(self, term: Term) -> Term:
        """x*x^z is x^(1 + z), and a^z/b^z is (a/b)^z, for positive bases."""
        get_sign = self.normalizer.signs.get_sign
        for first, second in permutations(term.factors, 2):
            if not (isinstance(call := first[0], CallBase) and call.op == Op.POW):
                continue
            base, exponent = call.args[0], scale_sum(call.args[1], first[1])
            other_base, other_exponent = make_power(second[0]), make_constant(second[1])
            if isinstance(other := second[0], CallBase) and other.op == Op.POW:
                other_base, other_exponent = other.args[0], scale_sum(other.args[1], second[1])
            if other_base == base:
                exponent = add(exponent, other_exponent)
            elif other_exponent in (exponent, scale_sum(exponent, -1.0)) and first[1] > 0:
                sign = 1.0 if other_exponent == exponent else -1.0
                base = multiply(base, distribute_power(other_base, sign))
            else:
                continue
            if get_sign(call.args[0]) > 0 and get_sign(other_base) > 0:
                rest = make_product(term[0], [f for f in term.factors if f not in (first, second)])
                power = self.normalizer.build_call(Op.POW, base, exponent)
                return self._merge_powers(as_term(multiply(rest, power)))
        return term

    def _arrange_factor(self, base: Base, exponent: Number) -> Sum:
        if isinstance(base, Symbol):
            return Sum([Term(1.0, ((base, exponent),))])
        if isinstance(base, CallBase):
            return self.normalizer.build_power(self._arrange_call(base), exponent)
        if is_integer(exponent) and exponent < 0 and not self.brief:
            denominator = _find_denominator(base)
            numerator = base if denominator == ONE else expand_product(base, denominator)
            slack = _NESTED_FRACTION_COST if len(base) == 2 else _NESTED_FRACTION_COST / 4
            if denominator != ONE and compute_cost(numerator) < compute_cost(base) + slack:
                inverse = self.normalizer.build_power(denominator, -exponent)
                return multiply(
                    self.normalizer.build_power(self.arrange(numerator), exponent), inverse
                )
        base = self.arrange(base)
        if not is_expandable(base, exponent) and not self.brief and self._has_peak(base):
            base = _complete_square(base, 1.0)
        return self.normalizer.build_power(base, exponent)

    def _has_peak(self, denominator: Sum) -> bool:
        """Return whether a quadratic has a positive minimum inside the input's range."""
        if len(denominator) != 3 or not is_univariate(denominator) or not denominator.constant > 0:
            return False
        square, line, _ = denominator
        if not isinstance(x := get_linear_base(line), Symbol) or square.factors != ((x, 2.0),):
            return False
        centre = line.coefficient / multiply_numbers(square.coefficient, -2.0)
        depth = multiply_numbers(centre, line.coefficient) / -2.0
        low, high = (end - x.origin for end in self.normalizer.signs.ranges[x.name])
        return depth > 0 and add_numbers(denominator.constant, -depth) > 0 and low < centre < high

    def _has_negative_centre(self, terms: Sum) -> bool:
        """Return whether `terms` is -a*x^2 - b*x with x >= 0, so that its exp has no peak."""
        if len(terms.varying) != 2 or not isinstance(x := get_linear_base(terms[1]), Symbol):
            return False
        falls = terms[0].coefficient < 0 and terms[1].coefficient < 0
        is_parabola = terms[0].factors == ((x, 2.0),) and not x.origin
        return is_parabola and falls and self.normalizer.signs.ranges[x.name][0] >= 0

    def _arrange_call(self, call: CallBase) -> Sum:
        op, args = call.op, [self.arrange(arg) for arg in call.args]
        if op == Op.EXP:
            logarithm = args[0] if self.brief else _complete_square(args[0], -1.0)
            if not self.brief and self._has_negative_centre(expanded := expand_sum(logarithm)):
                logarithm = expanded
            return make_product(1.0, [(CallBase(op, (logarithm,)), 1.0)])
        sign = 1.0
        if (op in _ODD or op in _EVEN) and args[0] and args[0][0].coefficient < 0:
            args, sign = [self.arrange(scale_sum(args[0], -1.0))], -1.0 if op in _ODD else 1.0
        if op in (Op.SIN, Op.COS):
            return scale_sum(phases.normalize_phase(op, args[0], self.normalizer.operators), sign)
        return scale_sum(make_call(op, *args), sign)

    def _split_logarithms(self, terms: Sum) -> Sum:
        """a*log(b*x) is a*log(x) + c."""
        parts: list[Term] = []
        for term in terms:
            base = get_linear_base(term)
            if isinstance(base, CallBase) and base.op == Op.LOG:
                scale = get_magnitude(base.args[0][0].coefficient)
                if scale > 0 and FittedNumber in (type(scale), type(terms.constant)) and scale != 1:
                    inner = make_call(Op.LOG, scale_sum(base.args[0], 1 / scale))
                    split = add(inner, make_constant(apply(math.log, scale)))
                    parts += scale_sum(split, term.coefficient)
                    continue
            parts.append(term)
        return add(parts)

    def _convert_tanh(self, terms: Sum) -> Sum:
        """a + a*tanh(u) is 2*a/(1 + exp(-2*u))."""
        base = get_linear_base(terms[0]) if len(terms) == 2 else None
        if isinstance(base, CallBase) and base.op == Op.TANH:
            for side in (1.0, -1.0):
                if add_numbers(terms.constant, multiply_numbers(terms[0].coefficient, -side)) == 0:
                    decay = self.normalizer.build_call(Op.EXP, scale_sum(base.args[0], -2 * side))
                    return self._term(
                        Term(multiply_numbers(terms.constant, 2.0), ((add(ONE, decay), -1.0),))
                    )
        return terms


def _find_denominator(bracket: Sum) -> Sum:
    """Return the common denominator of `bracket`, or ONE for forms like 1 - v/c."""
    if len(bracket) == 2 and bracket.constant in (1, -1):
        powers = [power for base, power in bracket[0].factors if isinstance(base, Symbol)]
        if {power < 0 for power in powers} == {True, False}:
            return ONE
    lowest: dict[Base, Number] = {}
    for term in bracket:
        for base, exponent in term.factors:
            if exponent < min(get_first(lowest.get(base, 0.0)), 0.0):
                lowest[base] = exponent
    return make_product(1.0, [(base, -exponent) for base, exponent in lowest.items()])


def _combine_fraction(terms: Sum) -> Sum | None:
    """a - b/(c + x) as one fraction, if a term then cancels."""
    if len(terms) != 2 or terms.constant == 0:
        return None
    denominator = [
        base for base, power in terms[0].factors if isinstance(base, Sum) and power == -1
    ]
    if len(denominator) != 1:
        return None
    rest = make_product(
        terms[0].coefficient, [f for f in terms[0].factors if f[0] != denominator[0]]
    )
    numerator = add(rest, scale_sum(denominator[0], terms.constant))
    return (
        multiply(numerator, make_power(denominator[0], -1.0))
        if len(numerator) < len(denominator[0])
        else None
    )


def _find_common_factor(terms: Sum) -> Sum:
    """Return the factor to extract from `terms`, or ONE for a polynomial."""
    if len(terms) < 2 or terms.constant != 0 or is_univariate(terms):
        return ONE
    common, is_clean = [], False
    exponents = [dict(term.factors) for term in terms]
    for base in exponents[0]:
        powers = [each.get(base, 0.0) for each in exponents]
        if len(set(powers)) == 1:
            common.append((base, powers[0]))
            is_clean = True
        elif all(is_integer(power) and power > 0 for power in powers):
            common.append((base, min(powers, key=get_first)))
    is_a_term = any(term.factors == tuple(common) for term in terms)
    return Sum([Term(1.0, tuple(common))]) if is_clean or is_a_term else ONE


def _complete_square(terms: Sum, sign: float) -> Sum:
    """a*x^2 + b*x is a*(x - m)^2 + c, if a has this sign: a peak with its centre."""
    for square, line in pairwise(terms):
        base = get_linear_base(line)
        if isinstance(base, Symbol) and square.factors == ((base, 2.0),) and square[0] * sign > 0:
            shift = line.coefficient / multiply_numbers(square.coefficient, 2.0)
            bracket = remove_origin(add(make_power(base), make_constant(shift)))
            height = Term(-multiply_numbers(square.coefficient, multiply_numbers(shift, shift)))
            rest = [term for term in terms if term not in (square, line)]
            return add(rest, scale_sum(make_power(bracket, 2.0), square.coefficient), [height])
    return terms
