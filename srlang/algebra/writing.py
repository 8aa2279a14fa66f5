"""Conversion of a normal form to a tree, with one coefficient and division per term."""

import math
from collections import Counter
from functools import reduce
from operator import truediv

from srlang.algebra.constants import Constant, match_constant
from srlang.algebra.grouping import (
    centre_linear_sum,
    find_scale,
    group_by_exponent,
    order_terms,
)
from srlang.algebra.normal_form import (
    GROUP,
    Base,
    CallBase,
    Factor,
    Sum,
    Symbol,
    Term,
    get_argument,
    get_bare_base,
    is_in_denominator,
    make_constant,
    make_power,
    scale_sum,
)
from srlang.algebra.numbers import (
    FittedNumber,
    Number,
    apply,
    get_first,
    get_magnitude,
    is_same,
    is_short,
    remove_round_off,
)
from srlang.algebra.reading import Normalizer
from srlang.expr.expression import Expr, Op, call, number, variable

_WITH_CENTRE = {Op.EXP, Op.TANH, Op.ERF, Op.SIGMOID, Op.ATAN, Op.COSH, Op.SINH, Op.ASINH}
_ABS_VARIANTS = {Op.POW: Op.POWABS, Op.LOG: Op.LOGABS, Op.SQRT: Op.SQRTABS}
_POWER_OPERATORS = {2.0: Op.SQUARE, 3.0: Op.CUBE, 1 / 3: Op.CBRT}
_DIGITS_BESIDE_PI = 5  # as in 2*pi*t/365.25
_PARAMETER_PREFIX = "\0"  # starts a name that no column has
_PI = Symbol("", False, value=math.pi)  # a factor, since it may go under a root with others


class ExpressionWriter:
    """Fitted numbers become SHARED leaves, which are listed in `parameters`.

    It prefers the normalizer's operators, and uses others where those cannot express the formula.
    If `brief`, it spends no nodes on readability.
    """

    def __init__(self, normalizer: Normalizer, brief: bool) -> None:
        self.signs, self.operators, self.brief = normalizer.signs, normalizer.operators, brief
        self.parameters: dict[str, FittedNumber] = {}

    def _has(self, *ops: Op) -> bool:
        return self.operators.issuperset(ops)

    def write_sum(self, terms: Sum, constant_first: bool = False, in_exp: bool = False) -> Expr:
        if not terms:
            return number(0)
        head, *rest = order_terms(terms, constant_first)
        if not self.brief and self._has(Op.POW, Op.DIV, Op.NEG):
            is_shape = in_exp or (constant_first and terms.constant == 1)
            head, *rest = (self._move_scale_inside(term, is_shape) for term in (head, *rest))
        result = self._write_term(head, in_exp)
        for term in rest:
            if self._has(Op.SUB) and (term.coefficient < 0 or not self._has(Op.ADD)):
                result -= self._write_term(Term(-term.coefficient, term.factors), in_exp)
            else:
                result += self._write_term(term, in_exp)
        return result

    def _move_scale_inside(self, term: Term, is_shape: bool) -> Term:
        if (scale := find_scale(term, is_shape)) is None:
            return term
        (base, exponent), sign = term.factors[0], -1.0 if term.coefficient < 0 else 1.0
        parts = (make_power(base), make_constant(scale))[:: -1 if exponent < 0 else 1]
        return Term(sign, ((CallBase(Op.DIV, parts), get_magnitude(exponent)),))

    def _write_number(self, value: Number) -> Expr:
        if isinstance(value, float):
            return number(remove_round_off(value))
        if value < 0:
            return -self._write_number(-value)
        names = (name for name, known in self.parameters.items() if is_same(known, value))
        name = next(names, f"{_PARAMETER_PREFIX}{len(self.parameters)}")
        self.parameters.setdefault(name, value)
        return Expr(Op.SHARED, name=name)

    def _write_term(self, term: Term, in_exp: bool) -> Expr:
        numerator, denominator, factors = self._split_coefficient(term, in_exp)
        is_negative, has_number = term.coefficient < 0, bool(numerator)
        ordered = sorted(group_by_exponent(factors), key=_get_factor_rank)
        for base, exponent in ordered:
            if is_in_denominator(base, exponent) and (self._has(Op.DIV) or self._has(Op.RECIP)):
                denominator.append(self._write_power(base, -exponent, is_below=True))
            else:
                numerator.append(self._write_power(base, exponent, is_below=False))
        if (
            denominator
            and self._has(Op.RECIP)
            and (not self._has(Op.DIV) or (self.brief and not numerator))
        ):
            numerator, denominator = (
                [*numerator, call(Op.RECIP, reduce(_multiply_left, denominator))],
                [],
            )
        if not numerator or (is_negative and not has_number and not self._has(Op.NEG)):
            numerator.insert(0, number(1))
        if is_negative:
            is_literal = numerator[0].op == Op.NUMBER and not numerator[0].name
            numerator[0] = number(-numerator[0].value) if is_literal else -numerator[0]
        if denominator and self._has(Op.MUL):
            denominator = [reduce(_multiply_left, denominator)]
        return reduce(truediv, denominator, reduce(_multiply_left, numerator))

    def _split_coefficient(
        self, term: Term, in_exp: bool
    ) -> tuple[list[Expr], list[Expr], list[Factor]]:
        """Return the coefficient's numerator and denominator parts, and all factors."""
        size, factors = get_magnitude(term.coefficient), list(term.factors)
        if size == 1:
            return [], [], factors
        can_divide = self._has(Op.DIV) and any(power > 0 for _, power in factors)
        can_divide &= not term.coefficient < 0 or self._has(Op.NEG)
        known = match_constant(size) if isinstance(size, float) and not self.brief else None
        if known is not None and self._can_write(known, can_divide):
            denominator, irrationals = _split_constant(known)
            numerator = [number(known.numerator)] * (known.numerator > 1)
            return numerator, [number(denominator)] * (denominator > 1), irrationals + factors
        is_decay = in_exp and term.coefficient < 0
        if can_divide and size > 0 and self._is_divisor(size, factors, is_decay):
            return [], [self._write_number(1 / size)], factors
        if not (self.brief or is_short(size, _DIGITS_BESIDE_PI)) and can_divide and size > 0:
            for power in 1.0, -1.0:
                if is_short(rest := size / math.pi**power, _DIGITS_BESIDE_PI):
                    return [self._write_number(rest)], [], [(_PI, power), *factors]
            if is_short(period := math.tau / size, _DIGITS_BESIDE_PI):
                return [number(2)], [self._write_number(period)], [(_PI, 1.0), *factors]
        return [self._write_number(size)], [], factors

    def _can_write(self, known: Constant, can_divide: bool) -> bool:
        """Return whether to write `known` symbolically: x/2 and 2*x/3, but 1.5*x."""
        needs = (
            [Op.MUL, Op.DIV] + [Op.POW] * (abs(known.pi) >= 2) + [Op.LOG] * bool(known.logarithm)
        )
        needs += [Op.SQRT] * bool(known.root > 1 or known.pi % 1)
        is_half = known.numerator == 1 and known.denominator in (2, 4, 8) and can_divide
        return self._has(*needs) and (is_half or round(known.value, 3) != known.value)

    def _is_divisor(self, size: Number, factors: list[Factor], is_decay: bool) -> bool:
        if not self._has(Op.MUL):
            return True
        for known in self.parameters.values():
            if is_same(size, known) or is_same(1 / size, known):
                return not is_same(size, known)
        is_width = is_decay and [power for _, power in factors] == [2]
        is_scale = is_short(1 / size) and (is_decay or size < 1)  # t/12, but not x/0.3
        return not self.brief and not is_short(size) and (is_width or is_scale)

    def _write_power(self, base: Base, exponent: Number, is_below: bool) -> Expr:
        if exponent == 1:
            return self._write_base(base, is_below)
        is_root = exponent == 0.5 and (self._has(Op.SQRT) or self._has(Op.SQRTABS))
        op = Op.SQRT if is_root else Op.POW
        if (inside := self._get_abs_argument(op, base)) is not None:
            op, inner = _ABS_VARIANTS[op], self.write_sum(inside)
        else:
            inner = self._write_base(base, is_below and exponent != 2)
            if op == Op.POW and not self._has(op):
                return self._emulate_power(base, inner, exponent)
            op = op if self._has(op) else _ABS_VARIANTS[op]
        return call(op, inner) if is_root else call(op, inner, self._write_exponent(exponent))

    def _emulate_power(self, base: Base, inner: Expr, exponent: Number) -> Expr:
        if exponent == 1:
            return inner
        if exponent in _POWER_OPERATORS and self._has(op := _POWER_OPERATORS[get_first(exponent)]):
            return call(op, inner)
        if exponent in (4, 6, 8) and self._has(Op.SQUARE):
            return call(Op.SQUARE, self._emulate_power(base, inner, get_first(exponent) / 2))
        use_powabs = self._has(Op.POWABS) and self.signs.get_power_sign(base, exponent) > 0
        is_repeated = exponent in range(2, 9) and self._has(Op.MUL)
        if is_repeated and (not use_powabs or (exponent == 2 and inner.size == 1)):
            return self._emulate_power(base, inner, get_first(exponent) - 1) * inner
        return call(Op.POWABS if use_powabs else Op.POW, inner, self._write_exponent(exponent))

    def _get_abs_argument(self, op: Op, base: Base | None) -> Sum | None:
        """Return the argument of abs in `base`, if the abs variant of `op` is to be used."""
        use_variant = self._has(_ABS_VARIANTS[op]) and (self.brief or not self._has(Op.ABS, op))
        return get_argument(Op.ABS, base) if use_variant else None

    def _write_exponent(self, exponent: Number) -> Expr:
        is_plain = isinstance(exponent, FittedNumber) or is_short(exponent)
        return self._write_number(exponent) if is_plain else self.write_sum(make_constant(exponent))

    def _write_base(self, base: Base, is_below: bool) -> Expr:
        if isinstance(base, Sum):  # K + x below the bar, and 1 + x anywhere
            is_pair = len(base) == 2
            return self.write_sum(base, constant_first=is_pair and (is_below or base.constant == 1))
        if isinstance(base, CallBase):
            return self._write_call(base)
        if base.value is not None:
            return Expr(Op.NUMBER, name=base.name, value=base.value)
        leaf = variable(base.name) if base.is_input else Expr(Op.SHARED, name=base.name)
        if base.origin == 0:
            return leaf
        return leaf - base.origin if base.origin > 0 else leaf + -base.origin

    def _write_call(self, base: CallBase) -> Expr:
        op, (argument, *others) = base
        if op == GROUP:
            return self.write_sum(argument)
        if op in _ABS_VARIANTS:
            if (inside := self._get_abs_argument(op, get_bare_base(argument))) is not None:
                op, argument = _ABS_VARIANTS[op], inside
            op = op if self._has(op) else _ABS_VARIANTS.get(op, op)
            return call(
                op, self._write_base(argument, is_below=False), *map(self.write_sum, others)
            )
        if op == Op.EXP and (power := self._as_power_of_ten_or_two(argument)) is not None:
            return power
        if op == Op.EXP and not self._has(op):
            rate = argument[0].coefficient
            op = Op.POW if self._has(Op.POW) else Op.POWABS
            return call(
                op,
                self._write_number(apply(math.exp, rate)),
                self.write_sum(scale_sum(argument, 1 / rate)),
            )
        if op in _WITH_CENTRE:
            return call(op, self.write_sum(centre_linear_sum(argument), in_exp=op == Op.EXP))
        if op == Op.ABS and not self._has(op) and self._has(Op.POWABS):
            return call(Op.POWABS, self.write_sum(argument), 1)
        is_swapped = op in (Op.MIN, Op.MAX) and argument.is_constant
        return call(op, *map(self.write_sum, base.args[::-1] if is_swapped else base.args))

    def _as_power_of_ten_or_two(self, logarithm: Sum) -> Expr | None:
        """Return exp(`logarithm`) in base 10 or 2 if its numbers become short, or None."""
        for base in (10.0, 2.0) if self._has(Op.POW) else ():
            exponent = scale_sum(logarithm, 1 / math.log(base))
            if all(is_short(each) or is_short(1 / get_first(each)) for each, _ in exponent):
                return call(Op.POW, base, self.write_sum(exponent))
        return None


def _multiply_left(left: Expr, right: Expr) -> Expr:
    """Return the left-associated product, which prints without parentheses."""
    return (
        _multiply_left(left, right.args[0]) * right.args[1] if right.op == Op.MUL else left * right
    )


def _split_constant(known: Constant) -> tuple[int, list[Factor]]:
    """The constant's whole divisor, and its other factors: 1/sqrt(2), not sqrt(2)/2."""
    denominator, factors = known.denominator, list[Factor]()
    if known.root > 1:
        is_below = denominator % known.root == 0 and (known.numerator == 1 or known.pi < 0)
        denominator //= known.root if is_below else 1
        factors.append((make_constant(float(known.root)), -0.5 if is_below else 0.5))
    if known.pi:
        factors.append((_PI, known.pi))
    if known.logarithm:
        logarithm = CallBase(Op.LOG, (make_constant(float(abs(known.logarithm))),))
        factors.append((logarithm, math.copysign(1.0, known.logarithm)))
    return denominator, factors


def _get_factor_rank(factor: Factor) -> int:
    """Return a sort key: numbers, then symbols, then roots and brackets."""
    base, exponent = factor
    if isinstance(base, Symbol) and abs(get_first(exponent)) != 0.5:
        return 1
    inner = base.args[0] if isinstance(base, CallBase) else base
    is_number = inner == _PI or (isinstance(inner, Sum) and inner.is_constant)
    return 0 if is_number else 2


def absorb_parameter_signs(tree: Expr) -> tuple[Expr, set[str]]:
    """Absorb the sign of always-negated parameters. Return the tree and their names."""
    nodes = list(tree.iter_nodes())
    uses = Counter(node.name for node in nodes if node.op == Op.SHARED)
    negated = Counter(node.args[0].name for node in nodes if node.op == Op.NEG)
    flipped = {
        name for name in uses if name.startswith(_PARAMETER_PREFIX) and negated[name] == uses[name]
    }

    def combine(node: Expr, args: list[Expr]) -> Expr:
        if node.op == Op.NEG and args[0].op == Op.SHARED and args[0].name in flipped:
            return args[0]
        return Expr(node.op, tuple(args)) if args else node

    return tree.fold(combine) if flipped else tree, flipped
