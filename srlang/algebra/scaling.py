"""Placement of a term's coefficients and signs: V*x/(K + x), not x/(a + b*x)."""

import math
from collections.abc import Iterator
from functools import partial

from srlang.algebra import phases
from srlang.algebra.cost import compute_cost
from srlang.algebra.normal_form import (
    Base,
    CallBase,
    Factor,
    Sum,
    Symbol,
    Term,
    add,
    distribute_power,
    expand_product,
    get_linear_base,
    is_call,
    is_expandable,
    make_call,
    make_constant,
    make_product,
    remove_origin,
    scale_sum,
)
from srlang.algebra.numbers import (
    Number,
    apply,
    get_first,
    get_magnitude,
    is_integer,
    is_short,
    multiply_numbers,
)
from srlang.algebra.sign_analysis import SignAnalysis
from srlang.expr.expression import Op

_DEGREES = {Op.ABS: 1.0, Op.MIN: 1.0, Op.MAX: 1.0, Op.CBRT: 1 / 3, Op.SIGN: 0.0, Op.STEP: 0.0}
_UNIT_LEAD_BONUS = 2.1  # a/(1 + b*exp(x)) shows the level that c/(d + exp(x)) hides, for two nodes


def normalize_scales(terms: Sum, signs: SignAnalysis, brief: bool) -> Sum:
    """Scale each bracket of a term so that no number is redundant, and signs are few."""
    if len(terms) != 1 or all(isinstance(base, Symbol) for base, _ in terms[0].factors):
        return terms
    # A plain bracket comes last, since it may take in the coefficient that the others leave.
    for base, exponent in sorted(terms[0].factors, key=lambda factor: factor[1] == 1):
        if len(terms) == 1 and (isinstance(base, Sum) or is_call(base, *_DEGREES)):
            forms = list(dict.fromkeys(_iter_scalings(terms[0], base, exponent, signs)))
            costs = [compute_cost(form, brief) for form in forms] if len(forms) > 1 else [0.0]
            costs[0] -= (
                _UNIT_LEAD_BONUS if _has_unit_lead(base, exponent, terms[0]) and not brief else 0
            )
            terms = forms[costs.index(min(costs))]
    if len(terms) == 1 and (unit_form := _scale_to_unit_constants(terms[0])):
        terms = min(terms, unit_form, key=partial(compute_cost, brief=brief))
    if len(terms) == 1 and not brief:
        terms = Sum([Term(terms[0][0], tuple(map(_absorb_logistic_scale, terms[0].factors)))])
    if len(terms) == 1 and terms[0].coefficient < 0:
        return _absorb_sign(terms[0])
    return terms


def _scale_to_unit_constants(term: Term) -> Sum | None:
    """Return a product of several brackets as c*(1 + a*x)*(1 + b*y), or None for other terms."""
    brackets = {
        base: get_magnitude(base.constant)
        for base, exponent in term.factors
        if isinstance(base, Sum) and is_integer(exponent) and get_magnitude(base.constant) > 0
    }
    if len(brackets) < 2:
        return None
    coefficient, factors = term.coefficient, list[Factor]()
    for base, exponent in term.factors:
        if isinstance(base, Sum) and base in brackets:
            coefficient = multiply_numbers(coefficient, apply(math.pow, brackets[base], exponent))
            base = scale_sum(base, 1 / brackets[base])
        factors.append((base, exponent))
    return make_product(coefficient, factors)


def _find_cancelling_scales(
    others: list[Factor], base: Base, exponent: Number, signs: SignAnalysis
) -> list[Term]:
    """Terms to take out of a root, so that c/sqrt(c^2 - v^2) becomes 1/sqrt(1 - v^2/c^2)."""
    if not isinstance(base, Sum) or is_integer(exponent):
        return []
    return [
        part
        for part in base
        if part.factors
        and part.coefficient > 0
        and all(
            (inner, -multiply_numbers(power, exponent)) in others for inner, power in part.factors
        )
        and all(signs.get_base_sign(inner) > 0 for inner, _ in part.factors)
    ]


def _find_clearing_scales(
    others: list[Factor], base: Base, exponent: Number, signs: SignAnalysis
) -> list[Term]:
    """Terms to take out of a bracket, so that x*sqrt(1 + y^2/x^2) becomes sqrt(x^2 + y^2)."""
    scales = []
    for part in base if isinstance(base, Sum) else ():
        shared = tuple(
            (inner, power)
            for inner, power in part.factors
            if power < 0
            and (inner, -multiply_numbers(power, exponent)) in others
            and (is_integer(exponent) or signs.get_base_sign(inner) > 0)
        )
        scales += [Term(1.0, shared)] * bool(shared)
    return scales


def _iter_scalings(term: Term, base: Base, exponent: Number, signs: SignAnalysis) -> Iterator[Sum]:
    """Yield `term` with each candidate scaling of `base`, the conventional one first."""
    others = [factor for factor in term.factors if factor[0] != base]
    degree = (
        multiply_numbers(exponent, _DEGREES[base.op]) if isinstance(base, CallBase) else exponent
    )
    for unit in (
        *_find_cancelling_scales(others, base, exponent, signs),
        *_list_scales(term, base, exponent),
        *_find_clearing_scales(others, base, exponent, signs),
    ):
        try:
            inverse = distribute_power(Sum([unit]), -1.0)
            outside = distribute_power(Sum([unit]), degree)[0]
        except ArithmeticError, ValueError, IndexError:
            continue
        if isinstance(base, CallBase):
            inside: Base = CallBase(base.op, tuple(expand_product(a, inverse) for a in base.args))
        elif isinstance(base, Sum):
            inside = remove_origin(expand_product(base, inverse))
        if isinstance(inside, Sum) and len(inside) == 1 and inside[0].coefficient == 1:
            inside = get_linear_base(inside[0]) or inside
        number = multiply_numbers(term.coefficient, outside.coefficient)
        yield make_product(number, [*others, *outside.factors, (inside, exponent)])


def _has_unit_lead(base: Base, exponent: Number, term: Term) -> bool:
    """Return whether `base` conventionally starts with 1, as in 1 + a*exp(x)."""
    if not isinstance(base, Sum) or len(base) != 2 or base.constant == 0:
        return False
    is_root_below = exponent < 0 and not is_integer(exponent)
    is_offset = get_linear_base(base[0]) is not None and base.constant < 0  # as in (x - m)^-p
    inner, power = base[0].factors[-1]
    is_falling = exponent < 0 and not is_integer(power) and inner not in dict(term.factors)
    return not isinstance(inner, Symbol) or is_falling or (is_root_below and not is_offset)


def _absorb_logistic_scale(factor: Factor) -> Factor:
    """1 + c*exp(u) is 1 + exp(u + log(c)), which shows where the curve turns."""
    bracket, exponent = factor
    if not isinstance(bracket, Sum) or exponent == 1 or bracket.constant not in (1, -1):
        return factor
    base, scale = get_linear_base(bracket[0]), get_magnitude(bracket[0].coefficient)
    if len(bracket) != 2 or not isinstance(base, CallBase) or base.op != Op.EXP:
        return factor
    if isinstance(scale, float) or not scale > 0 or is_short(scale):
        return factor
    inner = make_call(Op.EXP, add(base.args[0], make_constant(apply(math.log, scale))))
    return Sum(
        [*scale_sum(inner, -1.0 if bracket[0].coefficient < 0 else 1.0), bracket[1]]
    ), exponent


def _list_scales(term: Term, base: Base, exponent: Number) -> list[Term]:
    """Return the candidate divisors of `base`, the conventional one first."""
    if isinstance(base, CallBase):
        parts = [part for arg in base.args for part in arg]
        scales = [get_magnitude(part.coefficient) for part in parts]
        scales += [1 / get_magnitude(term.coefficient)] * (exponent == 1 == _DEGREES[base.op])
        return [Term(scale) for scale in dict.fromkeys([*scales, 1.0]) if scale > 0]
    assert isinstance(base, Sum)
    exponentials = [f for part in base for f in part.factors if is_call(f[0], Op.EXP)]
    has_unit_lead = _has_unit_lead(base, exponent, term)
    parts = [base[-1], *base[:-1]] if has_unit_lead else list(base)
    units = [Term(get_magnitude(part.coefficient)) for part in parts]
    if any(is_call(other, Op.EXP) for other, _ in term.factors):
        units += [
            Term(get_magnitude(part.coefficient), (factor,))
            for part in base
            for factor in part.factors
            if factor in exponentials
        ]
    if exponent in (1, -1, 0.5):
        whole = Term(apply(math.pow, get_magnitude(term.coefficient), -1 / exponent))
        is_only = sum(is_expandable(*factor) for factor in term.factors) == 1
        units.insert(0 if exponent == 1 and is_only and not has_unit_lead else len(units), whole)
    units = [unit for unit in dict.fromkeys([*units, Term(1.0)]) if unit.coefficient > 0]
    if is_integer(exponent) and _should_negate(base, exponent, has_unit_lead):
        return [Term(-unit.coefficient, unit.factors) for unit in units]
    return units


def _should_negate(bracket: Sum, exponent: Number, has_unit_lead: bool) -> bool:
    if all(term.coefficient < 0 for term in bracket):
        return True
    if get_first(exponent) % 2:
        return False
    return bracket[-1 if has_unit_lead else 0].coefficient < 0  # (x - m)^2, but (1 - exp(x))^2


def _absorb_sign(term: Term) -> Sum:
    """Move the minus sign of `term` into a factor that can be negated, if any."""
    for base, exponent in term.factors:
        if (
            is_integer(exponent)
            and get_first(exponent) % 2
            and (negated := _negate_base(base)) is not None
        ):
            factors = [(negated if other == base else other, e) for other, e in term.factors]
            return Sum([Term(-term.coefficient, tuple(factors))])
    return Sum([term])


def _negate_base(base: Base) -> Base | None:
    if isinstance(base, Symbol):
        return None
    if isinstance(base, Sum):
        return scale_sum(base, -1.0) if any(term.coefficient < 0 for term in base) else None
    argument = base.args[0]
    if base.op == Op.LOG and len(argument) == 1:
        is_ratio = {power < 0 for _, power in argument[0].factors} == {True, False}
        return CallBase(Op.LOG, (distribute_power(argument, -1.0),)) if is_ratio else None
    if base.op in (Op.SIN, Op.COS) and phases.has_free_phase(argument):
        return CallBase(base.op, (phases.shift_phase(argument, math.pi),))
    return None
