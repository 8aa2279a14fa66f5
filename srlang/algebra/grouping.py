"""The order and grouping in which the terms of a sum, and the factors of a term, are read."""

import math
from collections.abc import Iterator

from srlang.algebra.normal_form import (
    Factor,
    Sum,
    Symbol,
    Term,
    add,
    get_linear_base,
    has_input,
    is_univariate,
    make_constant,
    make_power,
    remove_origin,
    scale_sum,
)
from srlang.algebra.numbers import (
    FittedNumber,
    Number,
    apply,
    are_tied,
    get_first,
    get_magnitude,
    is_close,
    is_integer,
    is_short,
    multiply_numbers,
)

_MIN_POWER, _HIGH_POWER, _EXTREME_DECADES = 0.2, 5.0, 9  # the first two are exponents


def order_terms(terms: Sum, constant_first: bool) -> list[Term]:
    """Order `terms` with a positive one first, keeping polynomials sorted by degree."""
    grouped = _group_tied_terms(terms)
    head, last = grouped[0], grouped[-1]
    if head.coefficient < 0 and is_univariate(Sum(grouped)):
        return grouped if last.coefficient < 0 else grouped[::-1]
    if not has_input(last) and last.coefficient > 0 and (constant_first or head.coefficient < 0):
        head = last
    else:
        head = next((term for term in grouped if not term.coefficient < 0), head)
    return [head, *(term for term in grouped if term is not head)]


def _group_tied_terms(terms: Sum) -> list[Term]:
    sizes = {get_magnitude(term.coefficient) for term in terms}
    if len(terms) > 1 and len(sizes) == 1 and 1 not in sizes and not is_univariate(terms):
        return [_factor_group(list(terms))]
    size, *others = {get_magnitude(term.coefficient) for term in terms.varying} or {1.0}
    if len(terms.varying) > 2 and not others and isinstance(size, float) and size != 1:
        return [Term(size, ((scale_sum(terms, 1 / size), 1.0),))]
    groups: list[list[Term]] = []
    for term in terms:
        tied = [group for group in groups if are_tied(group[0].coefficient, term.coefficient)]
        if tied:
            tied[0].append(term)
        else:
            groups.append([term])
    return [_factor_group(group) if len(group) > 1 else group[0] for group in groups]


def _factor_group(group: list[Term]) -> Term:
    """Factor out the coefficient that leaves the most integers and few minus signs."""

    def divide_group(scale: Number) -> Sum:
        ratios = (get_first(term.coefficient) / get_first(scale) for term in group)
        plain = (
            float(round(ratio) if is_close(ratio, round(ratio)) else ratio) for ratio in ratios
        )
        return Sum(map(Term, plain, (term.factors for term in group)))

    scales = [get_magnitude(term.coefficient) for term in group]
    scale = max(
        scales, key=lambda each: sum(is_integer(term.coefficient) for term in divide_group(each))
    )
    if all(term.coefficient < 0 for term in divide_group(scale)):
        scale = -scale
    return Term(scale, ((remove_origin(divide_group(scale)), 1.0),))


def centre_linear_sum(line: Sum) -> Sum:
    """k*x + c as k*(x - m), unless c is the plainer number."""
    if len(line) != 2 or line.constant == 0 or line[0].coefficient in (1, -1):
        return line
    slope, base = line[0].coefficient, get_linear_base(line[0])
    if not isinstance(base, Symbol) or not get_magnitude(slope) > 0:
        return line
    shift = line.constant / slope
    if is_short(line.constant) and not is_short(shift) and not are_tied(slope, line.constant):
        return line
    bracket = add(
        make_power(base._replace(origin=0.0)), make_constant(shift), make_constant(-base.origin)
    )
    return Sum([Term(slope, ((bracket, 1.0),))])


def find_scale(term: Term, is_shape: bool) -> Number | None:
    """Return s to write c*x^p as (x/s)^p, if `is_shape` or c is extreme; else None."""
    size = get_magnitude(term.coefficient)
    if len(term.factors) != 1 or not isinstance(size, FittedNumber) or not size > 0:
        return None
    base, exponent = term.factors[0]
    if not isinstance(base, Symbol) or not get_magnitude(exponent) > _MIN_POWER:
        return None
    is_extreme = (
        abs(math.log10(get_first(size))) > _EXTREME_DECADES
        and get_magnitude(exponent) > _HIGH_POWER
    )
    if not is_extreme and not (is_shape and isinstance(exponent, FittedNumber)):
        return None
    scale = apply(math.pow, size, -1 / exponent)
    return scale if is_short(scale) or not is_short(size) else None


def group_by_exponent(factors: list[Factor]) -> Iterator[Factor]:
    """Yield `factors`, merging those under one root or fitted exponent, and a ratio of brackets."""
    while factors:
        exponent = factors[0][1]
        tied = [get_magnitude(power) for _, power in factors if are_tied(exponent, power)]
        unit = min(tied, key=lambda power: abs(get_first(power)), default=0.5)
        unit = 1 / 3 if get_magnitude(exponent) == 1 / 3 else unit
        group = [factor for factor in factors if _has_exponent_unit(factor[1], unit)]
        if isinstance(factors[0][0], Sum) and is_integer(exponent) and exponent not in (1, -1):
            pair = [f for f in factors if isinstance(f[0], Sum) and f[1] in (exponent, -exponent)]
            if {power < 0 for _, power in pair} == {True, False}:
                unit, group = get_magnitude(exponent), pair
        if len(group) > 1 and group[0] is factors[0]:
            unit = -unit if all(power < 0 for _, power in group) else unit
            yield _flatten_product([(base, power / unit) for base, power in group]), unit
            factors = [factor for factor in factors if factor not in group]
        else:
            yield factors[0]
            factors = factors[1:]


def _flatten_product(factors: list[Factor]) -> Sum:
    """Return the product of `factors`, without brackets around a product such as -1/x."""
    sign, flat = 1.0, list[Factor]()
    for base, power in factors:
        if isinstance(base, Sum) and len(base) == 1 and base[0][0] in (1, -1) and is_integer(power):
            sign *= get_first(base[0].coefficient) ** get_first(power)
            flat += [(inner, multiply_numbers(each, power)) for inner, each in base[0].factors]
        else:
            flat.append((base, power))
    return Sum([Term(sign, tuple(flat))])


def _has_exponent_unit(exponent: Number, unit: Number) -> bool:
    if isinstance(unit, FittedNumber):
        return is_integer(exponent / unit)
    return isinstance(exponent, float) and (exponent % 1 if unit == 0.5 else abs(exponent)) == unit
