"""Phase normalization of sines and cosines."""

import math

from srlang.algebra.normal_form import Sum, add, make_call, make_constant, scale_sum
from srlang.algebra.numbers import FittedNumber, apply, are_tied
from srlang.expr.expression import Op

_QUARTER = math.pi / 2


def has_free_phase(angle: Sum) -> bool:
    phase = angle.constant
    return isinstance(phase, FittedNumber) and not any(are_tied(t[0], phase) for t in angle.varying)


def shift_phase(angle: Sum, offset: float) -> Sum:
    """Return `angle + offset`, with its phase wrapped to [-π, π]."""
    phase = apply(lambda phase: math.remainder(phase + offset, math.tau), angle.constant)
    return add(angle.varying, make_constant(phase))


def normalize_phase(op: Op, angle: Sum, operators: frozenset[Op]) -> Sum:
    """Prefer sine for a fitted phase, and fold fixed multiples of π/2 into `op`."""
    phase = angle.constant
    if has_free_phase(angle):
        if op == Op.COS and Op.SIN in operators:
            return make_call(Op.SIN, shift_phase(angle, _QUARTER))
        return make_call(op, shift_phase(angle, 0.0))
    if isinstance(phase, FittedNumber) or phase == 0:
        return make_call(op, angle)
    quarters = round(phase / _QUARTER)
    if abs(phase - quarters * _QUARTER) > 1e-14 * abs(phase):
        return make_call(op, angle)
    quarters += op == Op.COS
    other = Op.COS if quarters % 2 else Op.SIN
    sign = -1.0 if quarters % 4 > 1 else 1.0
    if other in operators:
        return scale_sum(make_call(other, angle.varying), sign)
    shift = make_constant(_QUARTER if op == Op.SIN else -_QUARTER)
    return scale_sum(make_call(op, add(angle.varying, shift)), sign)
