"""The readability cost of a normal form: about 1 per written node."""

from srlang.algebra.constants import match_constant
from srlang.algebra.normal_form import GROUP, Base, CallBase, Factor, Sum, Symbol, is_in_denominator
from srlang.algebra.numbers import (
    FittedNumber,
    Number,
    are_tied,
    get_first,
    get_magnitude,
    is_close,
    is_integer,
    is_same,
    is_short,
)

_PARAMETER = 20.0  # outweighs any readability gain from a redundant parameter
_FUNCTION, _BRACKET, _BRACKET_WITH_POWER, _BRACKET_IN_PRODUCT = 2.5, 2.5, 1.5, 0.6
_LONG_NUMBER, _FRACTION, _FIXED_DECIMAL = 2.25, 0.5, 0.25
_RATIONAL = 2.0  # such as 2/3, which is three nodes
_CENTRED = 0.1  # where centring is tried, it should reach every term


def compute_cost(terms: Sum, brief: bool = False) -> float:
    """Return the readability cost of `terms`. If `brief`, digits are free."""
    counter = _CostCounter()
    return (
        counter.count_sum(terms)
        + _PARAMETER * len(counter.parameters)
        + (0 if brief else counter.digits)
    )


def _get_bracket_cost(exponent: Number) -> float:
    return _BRACKET if exponent == 1 else _BRACKET_WITH_POWER


def _compute_product_discount(factors: tuple[Factor, ...]) -> float:
    """Return the saving on several binomials on one side of the bar, which show zeros or poles."""
    powers = [power for base, power in factors if _is_short_binomial(base)]
    return sum(
        _get_bracket_cost(power) - _BRACKET_IN_PRODUCT
        for power in powers
        if sum((other < 0) == (power < 0) for other in powers) > 1
    )


def _is_short_binomial(base: Base) -> bool:
    """Return whether `base` is a sum of two terms whose coefficients have a short ratio."""
    if not isinstance(base, Sum) or len(base) != 2:
        return False
    first, second = (get_first(term.coefficient) for term in base)
    return bool(first and second) and (is_short(first / second) or is_short(second / first))


class _CostCounter:
    def __init__(self) -> None:
        self.parameters: list[Number] = []
        self.digits = 0.0

    def count_sum(self, terms: Sum) -> float:
        total = -1.0
        for index, (coefficient, factors) in enumerate(terms):
            has_numerator = not all(is_in_denominator(*factor) for factor in factors)
            if any(are_tied(other.coefficient, coefficient) for other in terms[:index]):
                total += 2 if factors else 3  # they will stand in a bracket
            elif coefficient not in (1, -1) or not has_numerator:
                total += self._count_number(coefficient, may_divide=has_numerator)
                if has_numerator and is_close(1.0, abs(get_first(coefficient))):
                    total -= 2  # it is fitted, but it will be snapped
            total += sum(self._count_factor(*factor) for factor in factors)
            total -= _compute_product_discount(factors) if len(factors) > 1 else 0
        return total

    def _count_factor(self, base: Base, exponent: Number) -> float:
        total = 1.0
        if exponent not in (1, -1):
            total += (
                1 if exponent in (2, 3, -2, -3, 0.5, -0.5) else self._count_number(exponent, False)
            )
        if isinstance(base, Symbol):
            return total + (_CENTRED if base.origin else 1)
        if isinstance(base, CallBase):
            return total + _FUNCTION * (base.op != GROUP) + sum(map(self.count_sum, base.args))
        return total + self.count_sum(base) + _get_bracket_cost(exponent)

    def _count_number(self, number: Number, may_divide: bool) -> float:
        size = get_magnitude(number)
        if isinstance(size, FittedNumber) and not any(
            is_same(size, each) for each in self.parameters
        ):
            self.parameters.append(size)
        if is_integer(size):
            return 2.0
        if is_short(size):
            self.digits += 0 if isinstance(size, FittedNumber) else _FIXED_DECIMAL
        elif isinstance(size, float) and (known := match_constant(size)):
            is_rational = is_same(size, known.numerator / known.denominator)
            is_divisor = may_divide and known.numerator == 1
            self.digits += _RATIONAL if is_rational and not is_divisor else _FRACTION
        else:
            is_divisor = may_divide and get_first(size) != 0 and is_short(1 / get_first(size))
            self.digits += _FRACTION if is_divisor else _LONG_NUMBER
        return 2.0  # with its operator
