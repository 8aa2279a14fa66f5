"""The constants of textbooks: p/q, perhaps with π, a square root or the logarithm of 2 or 10."""

import math
from bisect import bisect_left, bisect_right
from functools import cache
from itertools import product
from typing import NamedTuple

_TOLERANCE = 1e-14


class Constant(NamedTuple):
    """numerator/denominator * π^pi * sqrt(root) * log(logarithm)^±1, signed by `logarithm`."""

    value: float
    nats: float  # description length: -log of its frequency among laws' constants
    numerator: int
    denominator: int
    pi: float = 0.0
    root: int = 1
    logarithm: int = 0


def _get_integer_cost(integer: int) -> float:
    return 1.5 * math.log(integer)


@cache
def _build_table() -> tuple[list[float], list[Constant]]:
    # (nats, power of π, root, logarithm, the largest p and q)
    kinds = [(2.5, 0.0, 1, 0, 16), (3.5, 1.0, 1, 0, 8), (4.0, -1.0, 1, 0, 8)]
    kinds += [(5.0 + abs(pi), pi, 1, 0, 8) for pi in (2.0, -2.0, 3.0, -3.0, 4.0, -4.0)]
    kinds += [(7.0, pi, root, 0, 4) for pi in (0.5, -0.5) for root in (1, 2)]
    kinds += [(4.5 + _get_integer_cost(root), 0.0, root, 0, 4) for root in (2, 3, 5)]
    kinds += [(7.0, 0.0, 1, base, 2) for base in (2, -2, 10, -10)]
    found = []
    for nats, pi, root, base, limit in kinds:
        unit = math.pi**pi * math.sqrt(root)
        unit *= math.log(abs(base)) ** math.copysign(1, base) if base else 1
        sizes = [*range(1, limit + 1), *([12, 15, 16, 32, 64, 180] if limit >= 8 else [])]
        for p, q in product(set(sizes), repeat=2):
            if math.gcd(p, q) == 1 and (min(p, q) <= 4 or max(p, q) <= limit):
                cost = nats + _get_integer_cost(p) + _get_integer_cost(q)
                found.append(Constant(unit * p / q, cost, p, q, pi, root, base))
    found.sort()
    return [each.value for each in found], found


def find_constants(low: float, high: float) -> list[Constant]:
    values, found = _build_table()
    return found[bisect_left(values, low) : bisect_right(values, high)]


def match_constant(value: float) -> Constant | None:
    """Return the cheapest constant equal to a positive `value` up to round-off."""
    near = find_constants(value * (1 - _TOLERANCE), value * (1 + _TOLERANCE))
    return min(near, key=lambda each: each.nats, default=None)
