"""Random initial parameter values, scaled to the magnitudes of the data.

The formula is evaluated on one random row. A subtree with unknown parameters is *free* until
its scale is set by the other operand of a sum, by a function whose argument should be
near 1, or by the target.
"""

import math

import numpy as np

from srlang.compiled import Array, inner
from srlang.compiled.random import draw_index, draw_log_normal, draw_normal, draw_uniform
from srlang.expr.expression import Op
from srlang.expr.operators import UnitRule, tabulate_by_op
from srlang.expr.program import get_parameter_index
from srlang.expr.tape import get_arity, get_left_child, is_parameter
from srlang.fitting.fitter import Fitter
from srlang.fitting.observations import Observations

FREE = math.nan
_UNSCALED_SHARE = 0.1  # of guesses that take every size near 1, as suits dimensionless data
_FREE_SUM_SHARE = 0.3  # of sums with one free side that stay free, to be solved for from above
_CENTRED_SHARE = 0.7  # of the centres of peaks and thresholds that are put among the data
_HAS_CENTRE = np.isin(np.arange(len(Op)), [Op.SQUARE, Op.ABS, Op.STEP, Op.SIGN])
# The power by which a unary operator scales its argument; 0 if it is no power.
_EXPONENT = tabulate_by_op(
    lambda o: float(o.power) * (o.units in (UnitRule.SAME, UnitRule.FIXED_POWER))
)


@inner
def draw_initial_values(
    fitter: Fitter, rows: Observations, view: int, tape: Array, theta: Array
) -> None:
    """Replace each NaN in `theta` with a random initial value."""
    random, values = fitter.random, fitter.node_values
    row = rows.starts[view] + draw_index(random, rows.starts[view + 1] - rows.starts[view])
    if draw_uniform(random) >= _UNSCALED_SHARE:
        for position in range(len(tape)):
            token = tape[position]
            if token.op == Op.VARIABLE:
                values[position] = rows.inputs[token.symbol * rows.stride + row]
            elif is_parameter(token.op):
                values[position] = theta[get_parameter_index(tape, position)]
            elif token.op == Op.NUMBER:
                values[position] = token.value
            else:
                values[position] = _propagate_value(fitter, rows, tape, position, theta)
        _solve_subtree(fitter, tape, len(tape) - 1, rows.target[row], theta)
    for index in range(len(theta)):
        if not abs(theta[index]) < math.inf:
            theta[index] = draw_log_normal(random, 1.2)


@inner
def _is_centre(tape: Array, position: int, known: int) -> bool:
    """Whether this is an input and a parameter, as in square(x - p) or step(x - p)."""
    is_shift = tape[position].length == 3 and tape[known].op == Op.VARIABLE
    return is_shift and position + 1 < len(tape) and _HAS_CENTRE[tape[position + 1].op]


@inner
def _propagate_value(
    fitter: Fitter, rows: Observations, tape: Array, position: int, theta: Array
) -> float:
    """Return a node's approximate value, solving for free operands whose scale it sets."""
    op, right, values = tape[position].op, position - 1, fitter.node_values
    left = get_left_child(tape, position) if get_arity(op) == 2 else right
    left_free, right_free = math.isnan(values[left]), math.isnan(values[right])
    if left_free or right_free:
        size = draw_log_normal(fitter.random, 0.9)
        if op == Op.ADD or op == Op.SUB:
            free, known = (left, right) if left_free else (right, left)
            if _is_centre(tape, position, known) and draw_uniform(fitter.random) < _CENTRED_SHARE:
                other = rows.inputs[
                    tape[known].symbol * rows.stride + draw_index(fitter.random, rows.stride)
                ]
                _solve_subtree(fitter, tape, free, -other if op == Op.ADD else other, theta)
            elif left_free != right_free and draw_uniform(fitter.random) > _FREE_SUM_SHARE:
                desired = size * values[known]
                _solve_subtree(fitter, tape, free, desired or size, theta)
        elif op == Op.MUL or op == Op.DIV:
            if left_free and right_free:
                longer = left if tape[left].length > tape[right].length else right
                _solve_subtree(fitter, tape, longer, size, theta)
        elif op == Op.MIN or op == Op.MAX:
            if left_free != right_free:  # a threshold has a slope only where some rows cross it
                free, known = (left, right) if left_free else (right, left)
                _solve_subtree(fitter, tape, free, values[known] or size, theta)
        elif op == Op.SIN or op == Op.COS:
            _solve_subtree(
                fitter, tape, right, size * math.exp(1 + draw_normal(fitter.random)), theta
            )
        elif get_arity(op) == 2 or _EXPONENT[op] == 0:
            _solve_subtree(fitter, tape, right, abs(size) if op == Op.LOG else size, theta)
    if math.isnan(values[left]) or math.isnan(values[right]):
        return FREE
    value = _approximate_value(op, values[left], values[right])
    return value if abs(value) < math.inf else 1.0


@inner
def _approximate_value(op: int, a: float, b: float) -> float:
    if op == Op.ADD or op == Op.SUB:
        return a + b if op == Op.ADD else a - b
    if op == Op.MUL or op == Op.DIV or op == Op.AQ:
        return a * b if op == Op.MUL else a / b
    if op == Op.MIN or op == Op.MAX:
        return min(a, b) if op == Op.MIN else max(a, b)
    if op == Op.EXP:
        return math.exp(a)
    return abs(a) ** (b if get_arity(op) == 2 else _EXPONENT[op])


@inner
def _solve_subtree(fitter: Fitter, tape: Array, root: int, desired: float, theta: Array) -> None:
    """Set the unknown parameters under `root` so that its value is about `desired`."""
    values, targets = fitter.node_values, fitter.node_targets
    targets[root] = desired
    for position in range(root, root - tape[root].length, -1):
        if not math.isnan(values[position]):
            continue
        op, right, target = tape[position].op, position - 1, targets[position]
        values[position] = target if abs(target) < math.inf else 1.0
        if get_arity(op) == 0:
            theta[get_parameter_index(tape, position)] = target or FREE
        elif get_arity(op) == 1:
            sign = -1.0 if op == Op.NEG else 1.0
            targets[right] = math.copysign(abs(target) ** (1 / _EXPONENT[op]), sign * target)
        else:
            left = get_left_child(tape, position)
            if op == Op.ADD or op == Op.SUB:
                sign, a, b = 1 if op == Op.ADD else -1, values[left], values[right]
                share = target * draw_uniform(fitter.random) if math.isnan(b) else target - sign * b
                targets[left] = share if math.isnan(a) else a
                targets[right] = (target - targets[left]) * sign
            elif op == Op.MUL:
                targets[left], targets[right] = target / values[right], target / values[left]
            elif op == Op.DIV or op == Op.AQ:
                targets[left], targets[right] = target * values[right], values[left] / target
            elif op == Op.MIN or op == Op.MAX:
                targets[left] = targets[right] = target
            else:
                targets[left] = abs(target) ** (1 / values[right])
