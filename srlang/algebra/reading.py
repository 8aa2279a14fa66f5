"""Conversion of an expression tree to its normal form."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from srlang.algebra.normal_form import (
    GROUP,
    ONE,
    CallBase,
    Factor,
    Sum,
    Symbol,
    Term,
    add,
    as_term,
    distribute_power,
    get_argument,
    get_bare_base,
    get_linear_base,
    make_call,
    make_constant,
    make_power,
    make_product,
    multiply,
    scale_sum,
)
from srlang.algebra.numbers import (
    Number,
    apply,
    apply_operator,
    get_first,
    get_magnitude,
    is_integer,
    multiply_numbers,
)
from srlang.algebra.sign_analysis import SignAnalysis
from srlang.expr.expression import Expr, Op

_POWERS = {Op.RECIP: -1.0, Op.SQUARE: 2.0, Op.CUBE: 3.0, Op.SQRT: 0.5}
_ABS_VARIANTS = {Op.POWABS: Op.POW, Op.SQRTABS: Op.SQRT, Op.LOGABS: Op.LOG}


@dataclass(frozen=True)
class Normalizer:
    """The operations whose result depends on signs, or on which operators may be written."""

    signs: SignAnalysis
    operators: frozenset[Op]

    def read(
        self,
        expr: Expr,
        parameters: Mapping[str, Number],
        origins: Mapping[str, float],
        distributes: bool = True,
    ) -> Sum:
        """Return the normal form of `expr`. Names not in `parameters` stay symbols."""

        def combine(node: Expr, args: list[Sum]) -> Sum:
            if node.op == Op.NUMBER:
                known = Symbol(node.name, False, value=node.value)
                return make_power(known) if node.name else make_constant(node.value)
            if node.op == Op.VARIABLE:
                origin = origins.get(node.name, 0.0)
                return add(make_power(Symbol(node.name, True, origin)), make_constant(origin))
            if not args:
                number = parameters.get(node.name)
                return (
                    make_power(Symbol(node.name, False))
                    if number is None
                    else make_constant(number)
                )
            if not distributes and node.op in (Op.MUL, Op.DIV):
                args = [make_call(GROUP, arg) if len(arg) > 1 else arg for arg in args]
            return self.build_call(node.op, *args)

        return expr.fold(combine)

    def build_call(self, op: Op, *args: Sum) -> Sum:
        a, b = args[0], args[-1]
        if op in _POWERS:
            return self.build_power(a, _POWERS[op])
        if op in _ABS_VARIANTS:
            return self.build_call(_ABS_VARIANTS[op], self._build_abs(a), *args[1:])
        match op:
            case Op.ADD:
                return add(a, b)
            case Op.SUB:
                return add(a, scale_sum(b, -1.0))
            case Op.NEG:
                return scale_sum(a, -1.0)
            case Op.MUL:
                return multiply(a, b)
            case Op.DIV:
                return multiply(a, self.build_power(b, -1.0))
            case Op.POW:
                return self.build_power(a, b.constant) if b.is_constant else self._build_pow(a, b)
        if a.is_constant and b.is_constant:
            return make_constant(apply_operator(op, *(arg.constant for arg in args)))
        match op:
            case Op.ABS:
                return self._build_abs(a)
            case Op.EXP:
                return self._build_exp(a)
            case Op.LOG:
                return self._build_log(a)
            case Op.AQ if {Op.SQRT, Op.POW, Op.DIV, Op.ADD} <= self.operators:
                return multiply(a, self.build_power(add(ONE, self.build_power(b, 2.0)), -0.5))
        return make_call(op, *args)

    def build_power(self, terms: Sum, exponent: Number) -> Sum:
        if exponent == 1 or exponent == 0:
            return terms if exponent == 1 else ONE
        if len(terms) > 1:
            return make_power(terms, exponent)
        if (pow_args := self._match_pow(terms)) is not None and exponent != -1:
            return self._build_pow(pow_args[0], scale_sum(pow_args[1], exponent))
        if is_integer(exponent) or terms.is_constant:
            return self._drop_even_abs(distribute_power(terms, exponent))
        outside, inside = self._split_by_sign(terms)
        outside = distribute_power(outside, exponent)
        if inside == ONE:
            return self._drop_even_abs(outside)
        is_square = len(inside) == 1 and all(power in (2, -2) for _, power in inside[0].factors)
        if is_square and inside[0].coefficient == 1 and Op.ABS in self.operators:
            root = self._build_abs(distribute_power(inside, 0.5))
            return multiply(outside, self.build_power(root, multiply_numbers(exponent, 2.0)))
        if (denominator := get_bare_base(distribute_power(inside, -1.0))) is not None:
            return multiply(outside, make_power(denominator, -exponent))
        return multiply(outside, make_power(get_bare_base(inside) or inside, exponent))

    def _drop_even_abs(self, terms: Sum) -> Sum:
        if len(terms) != 1:
            return terms
        for base, exponent in (factors := terms[0].factors):
            is_even = is_integer(exponent) and get_first(exponent) % 2 == 0
            if is_even and isinstance(base, CallBase) and base.op == Op.ABS:
                rest = make_product(terms[0].coefficient, [f for f in factors if f[0] != base])
                return multiply(self._drop_even_abs(rest), self.build_power(base.args[0], exponent))
        return terms

    def _split_by_sign(self, terms: Sum) -> tuple[Sum, Sum]:
        """Split a term into its provably nonnegative factors and the rest."""
        coefficient, factors = as_term(terms)
        if not get_magnitude(coefficient) > 0:
            return ONE, terms
        sign, outside, inside = 1.0 if coefficient > 0 else -1.0, list[Factor](), list[Factor]()
        for base, exponent in factors:
            known = self.signs.get_base_sign(base) if is_integer(exponent) else 1
            if known < 0 and isinstance(base, Sum):
                base, known, sign = (
                    scale_sum(base, -1.0),
                    1,
                    -sign if get_first(exponent) % 2 else sign,
                )
            (outside if known > 0 else inside).append((base, exponent))
        return make_product(get_magnitude(coefficient), outside), make_product(sign, inside)

    def _build_abs(self, terms: Sum) -> Sum:
        if terms.is_constant:
            return make_constant(apply(abs, terms.constant))
        if sign := self.signs.get_sign(terms):
            return scale_sum(terms, float(sign))
        outside, inside = self._split_by_sign(terms) if len(terms) == 1 else (ONE, terms)
        if len(inside) == 1 and all(power < 0 for _, power in inside[0].factors):
            denominator = self._build_abs(distribute_power(inside, -1.0))
            return multiply(outside, distribute_power(denominator, -1.0))
        return multiply(
            outside, make_call(Op.ABS, scale_sum(inside, -1.0 if inside[0][0] < 0 else 1.0))
        )

    def _build_pow(self, base: Sum, exponent: Sum) -> Sum:
        if base.is_constant and base.constant > 0:
            return self._build_exp(scale_sum(exponent, apply(math.log, base.constant)))
        if (logarithm := get_argument(Op.EXP, get_bare_base(base))) is not None:
            return self._build_exp(multiply(logarithm, exponent))
        if (pow_args := self._match_pow(base)) is not None:
            return self.build_call(Op.POW, pow_args[0], multiply(pow_args[1], exponent))
        if len(base) == 1 and base[0].coefficient == 1 and len(base[0].factors) == 1:
            inner, power = base[0].factors[0]
            if power not in (1, -1) and self.signs.get_base_sign(inner) > 0:
                return self._build_pow(make_power(inner), scale_sum(exponent, power))
        return make_call(Op.POW, base, exponent)

    def _match_pow(self, terms: Sum) -> tuple[Sum, ...] | None:
        """Return the base and exponent if `terms` is a POW call with a nonnegative base."""
        power = get_bare_base(terms)
        if (
            isinstance(power, CallBase)
            and power.op == Op.POW
            and self.signs.get_sign(power.args[0]) > 0
        ):
            return power.args
        return None

    def _build_exp(self, logarithm: Sum) -> Sum:
        powers, rest = ONE, []
        for term in logarithm:
            inner = get_argument(Op.LOG, get_linear_base(term))
            can_write = term.coefficient in (1, -1) or self.operators & {Op.POW, Op.POWABS}
            if inner is not None and can_write:
                powers = multiply(powers, self.build_power(inner, term.coefficient))
            else:
                rest.append(term)
        return multiply(powers, make_call(Op.EXP, Sum(rest)))

    def _build_log(self, terms: Sum) -> Sum:
        if len(terms) > 1:
            return make_call(Op.LOG, terms)
        coefficient, factors = terms[0]
        for base, _ in factors:
            if (logarithm := get_argument(Op.EXP, base)) is not None:
                rest = make_product(coefficient, [f for f in factors if f[0] != base])
                return add(logarithm, self.build_call(Op.LOG, rest))
        base, exponent = factors[0]
        if len(factors) > 1 or exponent == 1 or not coefficient > 0:
            return make_call(Op.LOG, terms)
        if is_integer(exponent) and self.signs.get_base_sign(base) <= 0:
            return make_call(Op.LOG, terms)
        shift = Term(apply(math.log, coefficient))
        return add(scale_sum(self._build_log(make_power(base)), exponent), [shift])
