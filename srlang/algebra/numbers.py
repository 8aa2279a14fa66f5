"""Numbers that remember whether they were fitted. A fixed number is a plain float.

A `FittedNumber` has a value for each view and one more, its *shadow*: its value under slightly
perturbed parameters. The shadow shows which numbers are one parameter, and when a result such as
p/p no longer depends on the fit.
"""

import math
import operator
from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import repeat

import numpy as np

from srlang.expr.expression import Op
from srlang.expr.operators import OPERATORS

ROUND_OFF = 1e-12  # relative
_CANCELLED = 1e-14
_PERTURBATIONS = np.random.default_rng(0).uniform(1e-6, 1e-5, 101).tolist()
_SHORT_DIGITS, _ZEROS = 4, 6  # a short number has this many digits, and then this many zeros


class FittedNumber:
    __slots__ = ("values",)

    def __init__(self, values: tuple[float, ...]) -> None:
        self.values = values  # each view's, then the shadow

    @classmethod
    def from_parameter(cls, values: list[float], index: int) -> Number:
        """Return a fitted number, or a fixed float if all `values` are 0, 1 or -1."""
        for fixed in 0.0, 1.0, -1.0:
            if all(abs(value - fixed) <= _CANCELLED * abs(fixed) for value in values):
                return fixed
        return cls.from_values(values, index)

    @classmethod
    def from_values(cls, values: list[float], index: int = 0) -> FittedNumber:
        """Return the parameter with a value for each view. Each `index` has its own shadow."""
        perturbation = _PERTURBATIONS[index % len(_PERTURBATIONS)]
        return cls((*values, values[0] * (1 - perturbation) or perturbation))

    def __mul__(self, other: Number) -> Number:
        return self if other == 1 else apply(operator.mul, self, other)

    __rmul__ = __mul__

    def __truediv__(self, other: Number) -> Number:
        return self if other == 1 else apply(operator.truediv, self, other)

    def __rtruediv__(self, other: float) -> Number:
        return apply(operator.truediv, other, self)

    def __neg__(self) -> FittedNumber:
        return FittedNumber(tuple([-value for value in self.values]))

    def __lt__(self, bound: float) -> bool:
        return max(self.values[:-1]) < bound

    def __gt__(self, bound: float) -> bool:
        return min(self.values[:-1]) > bound

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FittedNumber) and self.values == other.values

    def __hash__(self) -> int:
        return hash(self.values)


Number = float | FittedNumber


def _iter_values(number: Number) -> Iterable[float]:
    return number.values if isinstance(number, FittedNumber) else repeat(number)


def get_view_values(number: Number) -> tuple[float, ...]:
    return number.values[:-1] if isinstance(number, FittedNumber) else (number,)


def get_range(number: Number) -> tuple[float, float]:
    return min(get_view_values(number)), max(get_view_values(number))


def get_first(number: Number) -> float:
    return number.values[0] if isinstance(number, FittedNumber) else number


def apply(function: Callable[..., float], *numbers: Number) -> Number:
    """Apply `function` per view. Raise ArithmeticError or ValueError if not finite."""
    if FittedNumber not in map(type, numbers):
        values: tuple[float, ...] = (function(*numbers),)
    else:
        values = tuple(map(function, *map(_iter_values, numbers)))
    if not math.isfinite(sum(values)):
        raise OverflowError
    if max(values) - min(values) > ROUND_OFF * abs(values[0]):
        return FittedNumber(values)
    nearest = round(values[0])
    return float(nearest if abs(values[0] - nearest) <= _CANCELLED * abs(nearest) else values[0])


def apply_operator(op: Op, *numbers: Number) -> Number:
    with np.errstate(all="ignore"):
        return apply(lambda *args: float(OPERATORS[op].value(*args)), *numbers)


def multiply_numbers(a: Number, b: Number) -> Number:
    return b if a == 1 else a if b == 1 else apply(operator.mul, a, b)


def add_numbers(a: Number, b: Number) -> Number:
    """Return `a + b`, or exactly 0 if they cancel up to round-off."""
    total = apply(operator.add, a, b)
    left = zip(get_view_values(total), _iter_values(a), strict=False)
    return 0.0 if all(abs(rest) <= _CANCELLED * abs(part) for rest, part in left) else total


def get_magnitude(number: Number) -> Number:
    return -number if number < 0 else number


def is_integer(number: Number) -> bool:
    return isinstance(number, float) and number.is_integer()


def is_same(a: Number, b: Number) -> bool:
    """Whether these are one fitted number, or two fixed ones that are equal."""
    if isinstance(a, FittedNumber) and isinstance(b, FittedNumber):
        return all(map(is_close, a.values, b.values))
    return isinstance(a, float) and isinstance(b, float) and is_close(a, b)


def is_close(a: float, b: float) -> bool:
    return abs(a - b) <= ROUND_OFF * abs(a)


def are_tied(a: Number, b: Number) -> bool:
    """Whether one is a fixed multiple of the other, so that one parameter serves both."""
    if not (
        isinstance(a, FittedNumber) and isinstance(b, FittedNumber) and a.values[0] and b.values[0]
    ):
        return False
    ratio = b.values[0] / a.values[0]
    if all(is_close(x * ratio, y) for x, y in zip(a.values, b.values, strict=True)):
        return True
    # Only exact data give two parameters the same value.
    return all(
        is_close(abs(x), abs(y))
        for x, y in zip(get_view_values(a), get_view_values(b), strict=True)
    )


def is_short(number: Number, digits: int = _SHORT_DIGITS) -> bool:
    """Return whether `number` has at most `digits` significant digits in each view."""
    return all(_is_short(value, digits) for value in get_view_values(number))


@lru_cache(maxsize=1024)
def _is_short(value: float, digits: int) -> bool:
    return float(f"{value:.{digits}g}") == float(f"{value:.{digits + _ZEROS}g}")


def remove_round_off(value: float) -> float:
    """Return `value` without round-off: 1.83 for 1.8299999999999998."""
    short = float(f"{value:.{_SHORT_DIGITS + _ZEROS}g}")
    return short if abs(short - value) <= _CANCELLED * abs(value) else value
