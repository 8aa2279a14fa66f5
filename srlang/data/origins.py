"""Inputs that lie far from zero, such as calendar years, and the round numbers that centre them."""

import math

_MIN_OFFSET_RATIO = 4.0  # of an input's distance from 0 to its range


def is_far_from_zero(low: float, high: float) -> bool:
    return low < high and max(low, -high) > _MIN_OFFSET_RATIO * (high - low)


def choose_origin(low: float, high: float) -> float:
    """Return the number in the range with the fewest digits, nearest to its midpoint."""
    middle, decimals = low / 2 + high / 2, -math.floor(math.log10(max(high, -low)))
    while not low <= round(middle, decimals) <= high:
        decimals += 1
    return round(middle, decimals)


def choose_lower_origin(low: float, high: float) -> float:
    """Return a round number at or just below `low`, from which no value is negative."""
    return choose_origin(low - (high - low) / 2, low)
