"""The declared bounds of named parameters, and their sharing between views."""

import math

from srlang.compiled import Array, inner
from srlang.expr.expression import Op
from srlang.expr.program import get_parameter_index
from srlang.expr.tape import NAMED
from srlang.fitting.fitter import Fitter


@inner
def apply_limits(fitter: Fitter, limits: Array, tape: Array) -> None:
    """Set the bounds of the tape's parameters, unless the caller has given bounds of its own."""
    if fitter.bounded or not (fitter.limited or len(limits)):
        return
    fitter.limited = False
    for index in range(len(fitter.lower)):
        fitter.lower[index], fitter.upper[index], fitter.shared[index] = -math.inf, math.inf, False
    for position in range(len(tape)):
        limit_index = tape[position].symbol - NAMED
        if tape[position].op == Op.SHARED and 0 <= limit_index < len(limits):
            index, limit = get_parameter_index(tape, position), limits[limit_index]
            fitter.lower[index], fitter.upper[index] = limit.low, limit.high
            fitter.shared[index], fitter.limited = limit.shared, True


@inner
def is_limited(fitter: Fitter, index: int) -> bool:
    return fitter.shared[index] or fitter.lower[index] > -math.inf or fitter.upper[index] < math.inf


@inner
def pin_shared(fitter: Fitter, values: Array, views: int) -> bool:
    """Hold each shared parameter at the median of the views' values. False if there is none."""
    count, found = fitter.interpreter.parameter_count, False
    for index in range(count if fitter.limited and views > 1 else 0):
        min_distance = math.inf
        for view in range(views if fitter.shared[index] else 0):
            value, distance, found = values[view * count + index], 0.0, True
            for other in range(views):
                distance += abs(values[other * count + index] - value)
            if distance < min_distance or view == 0:
                min_distance, fitter.lower[index], fitter.upper[index] = distance, value, value
    return found


@inner
def is_single_use(tape: Array, position: int) -> bool:
    """Return whether the node is a parameter that occurs once, so it can be solved for."""
    count = 0
    for other in range(len(tape) if tape[position].op == Op.SHARED else 0):
        count += tape[other].op == Op.SHARED and tape[other].symbol == tape[position].symbol
    return tape[position].op == Op.PARAM or (count == 1 and tape[position].symbol >= NAMED)
