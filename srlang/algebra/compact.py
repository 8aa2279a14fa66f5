"""Formulas with the fewest nodes and no redundant parameter, as the guides propose them.

Each `FittedNumber` becomes a PARAM leaf, which is fitted independently of all others. `writing`
differs: it spends nodes on readability, and its parameters are named and may recur.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import lru_cache, reduce
from itertools import count
from operator import mul

from srlang.algebra.normal_form import (
    Base,
    CallBase,
    Sum,
    Symbol,
    Term,
    add,
    distribute_power,
    get_linear_base,
    make_call,
    make_constant,
    make_power,
    multiply,
    scale_sum,
)
from srlang.algebra.numbers import (
    FittedNumber,
    Number,
    apply,
    apply_operator,
    get_first,
    get_magnitude,
)
from srlang.expr.expression import Expr, Op, call, number, parameter, variable

_INTEGER_POWERS = {Op.SQUARE: 2.0, Op.CUBE: 3.0, Op.RECIP: -1.0}
_POWER_OPERATORS: dict[Number, Op] = {2.0: Op.SQUARE, 3.0: Op.CUBE, 0.5: Op.SQRT, 1 / 3: Op.CBRT}
_MAX_LOG_SCALE = 100.0  # of a coefficient that is moved out of a power


def compact_formula(formula: Expr, operators: Collection[Op], values: Iterable[float] = ()) -> Expr:
    """Return `formula` without redundant numbers: `2*(3*x + 1) + 4` becomes `6*x + 6`.

    `values` replace those of its parameters, from left to right. All numbers except fixed
    exponents become parameters.
    """
    values, indices = list(values), count()

    def read_leaf(leaf: Expr) -> Expr:
        return parameter(next(unread, leaf.value)) if leaf.op == Op.PARAM else leaf

    def read_node(node: Expr, args: list[Sum]) -> Sum:
        if node.op == Op.VARIABLE:
            return _read_variable(node.name)
        if not args:
            value = next(unread, node.value) if node.op == Op.PARAM else node.value
            return Sum([Term(FittedNumber.from_values([value], next(indices)))])
        if node.op == Op.ADD:  # like terms are collected once, where the chain of sums ends
            return Sum(args[0] + args[1])
        if node.op in (Op.SUB, Op.NEG):
            return Sum((args[0] if node.op == Op.SUB else ()) + scale_sum(args[-1], -1.0))
        if node.op in (Op.POW, Op.POWABS) and node.args[1].op == Op.NUMBER:
            args[1] = make_constant(node.args[1].value)
        return _apply_operator(node.op, *[add(arg) if len(arg) > 1 else arg for arg in args])

    try:
        unread = iter(values)
        return write_sum(add(formula.fold(read_node)), operators)
    except ArithmeticError, ValueError:  # a folded constant is not finite
        unread = iter(values)
        return formula.map_leaves(read_leaf)


@lru_cache(maxsize=1024)
def _read_variable(name: str) -> Sum:
    return make_power(Symbol(name))


def _apply_operator(op: Op, *args: Sum) -> Sum:
    """Apply `op`, moving a common scale out of each argument where that saves a parameter."""
    left, right = args[0], args[-1]
    if left.is_constant and right.is_constant:
        return make_constant(apply_operator(op, *(arg.constant for arg in args)))
    if op == Op.MUL and (left.is_constant or right.is_constant):
        return (
            scale_sum(right, left.constant) if left.is_constant else scale_sum(left, right.constant)
        )
    if op == Op.DIV and right.is_constant:
        return scale_sum(left, 1 / right.constant)
    if op in (Op.MUL, Op.DIV):
        inverse = distribute_power(_as_product(right), 1.0 if op == Op.MUL else -1.0)
        return multiply(_as_product(left), inverse)
    if op == Op.EXP:
        return make_power(CallBase(op, args))
    is_power = op in (Op.POW, Op.POWABS) and right.is_constant
    if not (is_power or op in (Op.LOG, Op.SQRT) or op in _INTEGER_POWERS):
        return make_call(op, *args)
    scale, rest = _split_scale(left, keeps_sign=op not in _INTEGER_POWERS)
    if op == Op.LOG:
        return add(make_call(op, rest), make_constant(apply(math.log, scale)))
    exponent = right.constant if is_power else _INTEGER_POWERS.get(op, 0.5)
    if abs(get_first(exponent) * math.log(abs(get_first(scale)))) > _MAX_LOG_SCALE:
        return make_call(op, *args)
    power = (
        distribute_power(rest, exponent)
        if op in _INTEGER_POWERS
        else make_call(op, rest, *args[1:])
    )
    return scale_sum(power, apply(math.pow, scale, exponent))


def _as_product(terms: Sum) -> Sum:
    """Return `terms` as a single term, with its scale outside the bracket."""
    if len(terms) < 2:
        return terms
    scale, rest = _split_scale(terms, keeps_sign=False)
    return Sum([Term(scale, ((rest, 1.0),))])


def _split_scale(terms: Sum, keeps_sign: bool) -> tuple[Number, Sum]:
    """Return a scale, positive if `keeps_sign`, and `terms` divided by it to save a parameter."""
    coefficients = [term.coefficient for term in terms.varying]
    scales = [each for each in coefficients if each > 0]
    if not scales and (not keeps_sign or terms.constant != 0):
        scales = [-each if keeps_sign else each for each in coefficients if each < 0]
    if not scales or float in map(type, coefficients):
        return 1.0, terms
    return scales[0], Sum([Term(term.coefficient / scales[0], term.factors) for term in terms])


def write_sum(terms: Sum, operators: Collection[Op]) -> Expr:
    """Write `terms`, with one coefficient for all whose coefficients are equal up to sign."""
    if len(terms) == 1:
        return write_term(terms[0], operators)
    groups: dict[Number, list[Term]] = defaultdict(list)
    for term in terms:
        groups[get_magnitude(term.coefficient) if term.factors else 1.0].append(term)
    ungrouped, summands = groups.pop(1.0, []), list[Term]()
    for group in groups.values():
        if len(group) > 1:
            scale = group[0].coefficient
            bracket = Sum([Term(term.coefficient / scale, term.factors) for term in group])
            group = [Term(scale, ((bracket, 1.0),))]
        summands += group
    head, *rest = sorted(summands + ungrouped, key=_is_subtracted) or [Term(0.0)]
    total = write_term(head, operators)
    for term in rest:
        if _is_subtracted(term):
            total -= write_term(Term(-term.coefficient, term.factors), operators)
        else:
            total += write_term(term, operators)
    return total


def _is_subtracted(term: Term) -> bool:
    return isinstance(term.coefficient, float) and term.coefficient < 0


def write_term(term: Term, operators: Collection[Op]) -> Expr:
    """Write `term` with one division. Bases whose exponents are equal up to sign share a power."""
    if (base := get_linear_base(term)) is not None and isinstance(term.coefficient, FittedNumber):
        return _write_number(term.coefficient) * _write_base(base, operators)
    groups: dict[Number, tuple[list[Expr], list[Expr]]] = defaultdict(lambda: ([], []))
    for base, exponent in term.factors:
        groups[get_magnitude(exponent)][exponent < 0].append(_write_base(base, operators))
    numerator, denominator = groups.pop(1.0, ([], []))
    for exponent, (upper, lower) in groups.items():
        inner = _divide(upper, lower) if upper else reduce(mul, lower)
        (numerator if upper else denominator).append(_write_power(inner, exponent, operators))
    coefficient = term.coefficient
    if isinstance(coefficient, float) and 0 < coefficient < 1 and numerator:
        return _divide(numerator, [number(1 / coefficient), *denominator])
    if not numerator and denominator and coefficient == 1 and Op.RECIP in operators:
        return call(Op.RECIP, reduce(mul, denominator))
    if not numerator:
        return _divide([_write_number(coefficient)], denominator)
    quotient = _divide(numerator, denominator)
    return quotient if coefficient == 1 else _write_number(coefficient) * quotient


def _divide(numerator: list[Expr], denominator: list[Expr]) -> Expr:
    product = reduce(mul, numerator)
    return product / reduce(mul, denominator) if denominator else product


def _write_number(value: Number) -> Expr:
    return number(value) if isinstance(value, float) else parameter(get_first(value))


def _write_base(base: Base, operators: Collection[Op]) -> Expr:
    if isinstance(base, CallBase):
        return Expr(base.op, tuple([write_sum(arg, operators) for arg in base.args]))
    return variable(base.name) if isinstance(base, Symbol) else write_sum(base, operators)


def _write_power(base: Expr, exponent: Number, operators: Collection[Op]) -> Expr:
    if exponent == 1:
        return base
    if (op := _POWER_OPERATORS.get(exponent)) and op in operators:
        return call(op, base)
    if Op.POW not in operators and isinstance(exponent, float) and exponent.is_integer():
        if exponent % 2 == 0 and Op.POWABS not in operators and Op.SQUARE in operators:
            return call(Op.SQUARE, _write_power(base, exponent / 2, operators))
        if exponent % 2 or (exponent == 2 and base.size == 1) or Op.POWABS not in operators:
            return _write_power(base, exponent - 1, operators) * base
    return call(Op.POW if Op.POW in operators else Op.POWABS, base, _write_number(exponent))
