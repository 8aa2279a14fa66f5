"""Exact algebra in Python: expressions to polynomials in their variables and function values.

A polynomial equals its expression wherever that is defined on the box. So equal polynomials prove
an identity, which intervals never can. Unequal ones prove nothing.
"""

import math
from collections.abc import Collection, Hashable, Mapping
from fractions import Fraction
from functools import reduce

from srlang.expr.expression import Expr, Op, call, number, variable
from srlang.expr.operators import ONE, OPERATORS, ZERO, A, B
from srlang.language.statements import Range
from srlang.proving.constraints.calculus import TooLargeError, check_size
from srlang.proving.constraints.cells import KEEPS_SIGN
from srlang.proving.constraints.endpoints import enclose_on
from srlang.proving.constraints.polynomials import (
    ONE_POLY,
    ZERO_POLY,
    Monomial,
    Polynomial,
    Rational,
    check_bit_length,
    make_constant,
    make_monomial,
)

_PI, _HALF = number(math.pi), Fraction(1, 2)
_MAX_EXPANDED_POWER, _MAX_POWER = 8, 64
OPERATOR_EXPANSIONS = {
    Op.RECIP: call(Op.POW, A, -1),
    Op.SQUARE: A * A,
    Op.CUBE: A * A * A,
    Op.SQRT: call(Op.POW, A, 0.5),
    Op.SQRTABS: call(Op.POW, call(Op.ABS, A), 0.5),
    Op.LOGABS: call(Op.LOG, call(Op.ABS, A)),
    Op.POWABS: call(Op.POW, call(Op.ABS, A), B),
    Op.AQ: A / call(Op.POW, B * B + 1, 0.5),
    Op.MIN: (A + B - call(Op.ABS, A - B)) / 2,
    Op.MAX: (A + B + call(Op.ABS, A - B)) / 2,
    Op.TAN: call(Op.SIN, A) / call(Op.COS, A),
    Op.ACOS: _PI / 2 - call(Op.ASIN, A),
    Op.SIGMOID: (call(Op.TANH, A / 2) + 1) / 2,
}


class ExactAlgebra:
    """Exact polynomial algebra. Variables range over `box`; those in `positive` are never 0."""

    def __init__(self, box: Mapping[str, Range], positive: Collection[str] = ()) -> None:
        self.box, self._positive_names = box, positive
        self._atom_ids: dict[Hashable, int] = {}
        # Each atom's operator and argument. That of POW is the argument itself, kept whole.
        self._atoms: list[tuple[Op | None, Polynomial]] = []
        self._exprs: list[Expr] = []
        self._ranges: dict[Polynomial, Range] = {}
        self.pi = self._intern_atom(_PI, _PI)

    def to_polynomial(self, expr: Expr, *args: Polynomial) -> Polynomial:
        """Return `expr` as a polynomial, with `args` bound to the holes A and B."""

        def combine(node: Expr, inner: list[Polynomial]) -> Polynomial:
            if inner:
                return self.apply(node.op, inner[0], inner[-1])
            if node.op == Op.HOLE:
                return args[node.name == B.name]
            if node.op == Op.VARIABLE:
                return self._intern_atom(node.name, node)
            if not math.isfinite(node.value):
                raise TooLargeError
            is_pi = abs(node.value) == math.pi
            return (
                self.pi.scale(round(node.value / math.pi)) if is_pi else make_constant(node.value)
            )

        return expr.fold(combine)

    def apply(self, op: Op, a: Polynomial, b: Polynomial) -> Polynomial:
        match op:
            case Op.ADD | Op.SUB:
                return a + b if op == Op.ADD else a - b
            case Op.NEG:
                return -a
            case Op.MUL | Op.DIV:
                return self.multiply(a, b if op == Op.MUL else self.power(b, -1))
            case Op.POW if b.rational is not None:
                return self.power(a, b.rational)
            case Op.POW if self.get_sign(a) > 0:
                return self._exp(self.multiply(b, self._log(a)))
            case Op.POW:
                return self._intern_atom((op, a, b), call(op, self.to_expr(a), self.to_expr(b)))
            case Op.EXP | Op.LOG:
                return self._exp(a) if op == Op.EXP else self._log(a)
            case Op.SIN | Op.COS:
                return self.sine(a if op == Op.SIN else a + self.pi.scale(_HALF))
            case _ if op in OPERATOR_EXPANSIONS:
                return self.to_polynomial(OPERATOR_EXPANSIONS[op], a, b)
        return self._apply_with_parity(op, a)

    def _apply_with_parity(self, op: Op, a: Polynomial) -> Polynomial:
        if not a and op != Op.ACOSH:
            return make_constant(float(OPERATORS[op].value(0.0)))
        if op in (Op.SIGN, Op.ABS_SLOPE, Op.STEP) and (sign := self.get_sign(a)):
            return make_constant(max(sign, 0) if op == Op.STEP else sign)
        if op == Op.ABS:
            (low, high), scale = self.enclose(a), Fraction(a.leading)
            if low >= 0 or high <= 0:
                return a if low >= 0 else -a
            return self._intern_call(op, a.scale(1 / scale)).scale(abs(scale))
        is_odd = KEEPS_SIGN[op] or op == Op.ABS_SLOPE
        if a.leading < 0 and (is_odd or op == Op.COSH):
            return self._intern_call(op, -a).scale(-1 if is_odd else 1)
        return self._intern_call(op, a)

    def sine(self, angle: Polynomial) -> Polynomial:
        (key,) = self.pi.terms
        turns = Fraction(angle.terms.get(key, 0))
        rest = angle - self.pi.scale(turns)
        if rest.leading < 0:
            rest, turns = -rest, 1 - turns
        quarters, turns = divmod(turns, _HALF)
        rest, sign = rest + self.pi.scale(turns), -1 if quarters % 4 > 1 else 1
        if not rest:
            return make_constant(sign * (quarters % 2))
        return self._intern_call(Op.COS if quarters % 2 else Op.SIN, rest).scale(sign)

    def _exp(self, a: Polynomial) -> Polynomial:
        result = ONE_POLY
        for factors, weight in a.terms.items():
            op, inner = self._atoms[factors[0][0]] if len(factors) == 1 else (None, ZERO_POLY)
            if op == Op.LOG and factors[0][1] == 1:
                result = self.multiply(result, self.power(inner, weight))
            else:
                result *= self.power(self._intern_call(Op.EXP, Polynomial([(factors, 1)])), weight)
        return result

    def _log(self, a: Polynomial) -> Polynomial:
        (factors, weight), *others = a.terms.items() or [((), 0)]
        if others or weight <= 0 or not all(self._is_positive(atom) for atom, _ in factors):
            return self._intern_call(Op.LOG, a)
        result = ZERO_POLY if weight == 1 else self._intern_call(Op.LOG, make_constant(weight))
        for atom, exponent in factors:
            op, inner = self._atoms[atom]
            if op != Op.EXP:
                inner = self._intern_call(Op.LOG, inner if op == Op.POW else make_monomial(atom))
            result += inner.scale(exponent)
        return result

    def power(self, a: Polynomial, exponent: Rational) -> Polynomial:
        if exponent in (0, 1) or (not a and exponent > 0):
            return a if exponent else ONE_POLY
        if not a:
            raise TooLargeError  # it is defined nowhere
        is_integer = exponent.denominator == 1
        leading = Fraction(a.leading)
        scale = leading if is_integer else abs(leading)
        rest, result = a.scale(1 / scale), self._raise_number(scale, exponent)
        if len(rest.terms) == 1:
            ((factors, sign),) = rest.terms.items()
            free = [f for f in factors if is_integer or self.enclose(make_monomial(f[0]))[0] >= 0]
            result *= Polynomial(
                [(tuple((atom, check_bit_length(n * exponent)) for atom, n in free), 1)]
            )
            rest = Polynomial([(tuple(f for f in factors if f not in free), sign)])
        return self.multiply(
            result, ONE_POLY if rest == ONE_POLY else self._raise_as_atom(rest, exponent)
        )

    def _raise_number(self, base: Fraction, exponent: Rational) -> Polynomial:
        root = Fraction(math.isqrt(abs(base.numerator)), math.isqrt(base.denominator))
        if exponent.denominator == 2 and root * root == base:
            base, exponent = root, exponent * 2
        if base == 1 or (exponent.denominator == 1 and abs(int(exponent)) <= _MAX_POWER):
            return make_constant(check_bit_length(base ** int(exponent)))
        sign = -1 if base < 0 and exponent % 2 else 1
        return (
            ONE_POLY if base == -1 else self._raise_as_atom(make_constant(abs(base)), exponent)
        ).scale(sign)

    def _raise_as_atom(self, base: Polynomial, exponent: Rational) -> Polynomial:
        ((((atom, _),), _),) = self._intern_call(Op.POW, base).terms.items()
        return make_monomial(atom, exponent)

    def multiply(self, a: Polynomial, b: Polynomial) -> Polynomial:
        """Return a*b, expanding small integer powers of sums."""
        product, terms = a * b, list[tuple[Monomial, Rational]]()
        if not any(
            self._atoms[atom][0] == Op.POW and _is_expandable(n)
            for x in product.terms
            for atom, n in x
        ):
            return product
        for factors, weight in product.terms.items():
            sums = [f for f in factors if self._atoms[f[0]][0] == Op.POW and _is_expandable(f[1])]
            term = Polynomial([(tuple(f for f in factors if f not in sums), weight)])
            for atom, exponent in sums:
                term = reduce(self.multiply, [self._atoms[atom][1]] * int(exponent), term)
            terms += term.terms.items()
        return Polynomial(terms)

    def is_zero(self, a: Polynomial) -> bool:
        """Return whether the terms of `a` cancel over their common denominator."""
        for atom in range(len(self._atoms) - 1, -1, -1):
            if self._atoms[atom][0] == Op.POW and len(a.terms) > 1:
                lowest = min(dict(factors).get(atom, 0) for factors in a.terms)
                a = self.multiply(a, make_monomial(atom, -lowest)) if lowest < 0 else a
        return not a

    def enclose(self, a: Polynomial) -> Range:
        if a in (ZERO_POLY, ONE_POLY):
            return (1.0, 1.0) if a else (0.0, 0.0)
        if a not in self._ranges:
            low, high, _ = enclose_on(self.to_expr(a), self.box)
            self._ranges[a] = (low, high) if low <= high else (-math.inf, math.inf)
        return self._ranges[a]

    def get_sign(self, a: Polynomial) -> int:
        """Return 1 or -1 if `a` has that strict sign on the whole box, else 0."""
        signs = {1 if weight > 0 else -1 for weight in a.terms.values()}
        if len(signs) == 1 and all(self._is_positive(f[0]) for term in a.terms for f in term):
            return signs.pop()
        low, high = self.enclose(a)
        return 1 if low > 0 else -1 if high < 0 else 0

    def _is_positive(self, atom: int) -> bool:
        op, inner = self._atoms[atom]
        if op == Op.POW:
            return self.get_sign(inner) > 0
        is_named = self._exprs[atom].name in self._positive_names
        return op == Op.EXP or is_named or self.enclose(make_monomial(atom))[0] > 0

    def _intern_call(self, op: Op, a: Polynomial) -> Polynomial:
        key = op, a
        if key in self._atom_ids:
            return make_monomial(self._atom_ids[key])
        return self._intern_atom(
            key, self.to_expr(a) if op == Op.POW else call(op, self.to_expr(a)), op, a
        )

    def _intern_atom(
        self, key: Hashable, expr: Expr, op: Op | None = None, inner: Polynomial = ZERO_POLY
    ) -> Polynomial:
        if key not in self._atom_ids:
            self._atom_ids[key] = len(self._atoms)
            self._atoms.append((op, inner))
            self._exprs.append(expr)
        return make_monomial(self._atom_ids[key])

    def make_variable(self, name: str) -> Polynomial:
        return self.to_polynomial(variable(name))

    def to_expr(self, a: Polynomial) -> Expr:
        terms = []
        for factors, weight in a.terms.items():
            parts = [_to_exact_expr(weight)] * (weight != 1) + [
                self._to_power_expr(*f) for f in factors
            ]
            terms.append(reduce(Expr.__mul__, parts or [ONE]))
        return check_size(reduce(Expr.__add__, terms or [ZERO]))

    def _to_power_expr(self, atom: int, exponent: Rational) -> Expr:
        expr = self._exprs[atom]
        if exponent == 1:
            return expr
        if self._atoms[atom][0] == Op.EXP:
            return call(Op.EXP, _to_exact_expr(exponent) * expr.args[0])
        return call(Op.POW, expr, _to_exact_expr(exponent))


def collect_like_terms(expr: Expr, box: Mapping[str, Range]) -> Expr:
    """Return `expr` with like terms collected; equal wherever both are defined on `box`."""
    algebra = ExactAlgebra(box)
    try:
        polynomial = algebra.to_polynomial(expr)
        return ZERO if algebra.is_zero(polynomial) else algebra.to_expr(polynomial)
    except TooLargeError:
        return expr


def _is_expandable(exponent: Rational) -> bool:
    return exponent.denominator == 1 and 0 < exponent <= _MAX_EXPANDED_POWER


def _to_exact_expr(value: Rational) -> Expr:
    """Return an expression over floats that equals the rational `value` exactly."""
    scale = 1 << value.denominator.bit_length() - 1
    if value.denominator != scale:
        top, bottom = Fraction(value.numerator, scale), Fraction(value.denominator, scale)
        return _to_exact_expr(top) / _to_exact_expr(bottom)
    parts, rest = [], Fraction(value)
    while rest:
        if not 2.0**-1074 <= abs(rest) < 2.0**1023:
            raise TooLargeError
        part = float(rest)
        parts.append(number(2 * part) / 2 if abs(part) == math.pi else number(part))
        rest -= Fraction(part)
    return reduce(Expr.__add__, parts or [ZERO])
