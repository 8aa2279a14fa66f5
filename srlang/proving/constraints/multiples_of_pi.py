"""`pi` is the real number, which lies between two floats.

An interval around it cannot show that sin(pi*x) keeps its sign up to x = 1. The angle divided by pi
can, since it is exact there.
"""

import math

import numpy as np

from srlang.compiled import Array, inline, inner
from srlang.expr.expression import Op
from srlang.interval.arithmetic import Interval, add
from srlang.interval.extension import apply_interval
from srlang.proving.constraints.cells import TIMES_PI, has_facts

_ABOVE_PI = math.nextafter(math.pi, 4)


@inline
def infer_pi_fact(op: int, left_facts: int, right_facts: int) -> int:
    """Return TIMES_PI if the step inherits it from its arguments, else 0."""
    if op == Op.MUL:
        return (left_facts | right_facts) & TIMES_PI
    return left_facts & TIMES_PI if op == Op.DIV or op == Op.NEG else 0


@inline
def enclose_number(value: float) -> Interval:
    if abs(value) != math.pi:
        return value, value
    return (value, _ABOVE_PI) if value > 0 else (-_ABOVE_PI, value)


@inner
def bound_sinusoid(steps: Array, cells: Array, slot: int) -> Interval:
    """Bound a sine or cosine whose argument is TIMES_PI, from the half-period it lies in."""
    shift = 0.5 if steps[slot].op == Op.COS else 0.0
    step, lo, hi = steps[steps[slot].left], 1.0, 1.0
    while step.op != Op.NUMBER:
        is_left = has_facts(cells[step.left], TIMES_PI)
        other = cells[step.right if is_left else step.left]
        lo, hi, _ = apply_interval(step.op, lo, hi, other.lo, other.hi)
        step = steps[step.left if is_left else step.right]
    lo, hi = add(lo, hi, shift, shift) if step.value > 0 else add(-hi, -lo, shift, shift)
    first = np.floor(lo)
    if not (abs(lo) < 2.0**50 and lo <= hi <= first + 1):
        return -1.0, 1.0
    return (0.0, 0.0) if hi == first else (0.0, 1.0) if first % 2 == 0 else (-1.0, 0.0)
