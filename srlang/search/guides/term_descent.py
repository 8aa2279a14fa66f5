"""The kernel that evaluates a flattened term, and fits it by Levenberg-Marquardt.

A round of the law guide makes thousands of small fits, for which `minimise` spends nine tenths of
its time in the interpreter. So this descent is compiled whole, with the search's linear algebra.
"""

import math
from enum import IntEnum, auto

import numpy as np

from srlang.compiled import (
    Array,
    ArrayField,
    Float,
    Int,
    Struct,
    StructField,
    inline,
    inner,
    kernel,
)
from srlang.compiled.lanes import (
    WIDTH,
    Lanes,
    load,
    multiply_add,
    pad_count,
    splat,
    sqrt,
    store,
    sum_lanes,
    where,
)
from srlang.expr.expression import Op
from srlang.fitting.fitter import accumulate_gram
from srlang.fitting.interpreter import BLOCK
from srlang.fitting.optimiser import copy_values
from srlang.fitting.quadratic import Quadratic, get_row_start, solve_damped_step
from srlang.fitting.vector_math import MAX_ANGLE, exp, log, shifted_sin, tanh

_DAMPING_INCREASE, _DAMPING_DECREASE = 8.0, 6.0
_MIN_DAMPING, _CONVERGED_DAMPING = 1e-7, 0.01
_MAX_REJECTIONS = 5  # consecutive ones
_SOLVED_LOSS = 1e-31  # for each row
_ROUND_OFF = 1e-14  # relative


class ErrorScale(IntEnum):
    PLAIN = auto()  # the weighted difference: right for noise
    LOG = auto()  # of magnitudes: factors add up, and small values count as much as large ones
    ASINH = auto()  # logarithmic too, but it sees signs and is smooth where the target crosses 0


class TermDescent(Struct):
    """The rows of a sample, padded to whole lanes, and the workspace of the fits to them."""

    scale = Int()
    rows = Int()
    targets = ArrayField(np.float64)  # on the error scale
    multipliers = ArrayField(np.float64)  # of a prediction; 0 in the padding
    spreads = ArrayField(np.float64)  # of the centred logarithms
    model = StructField(Quadratic)  # the damped one, with the trial's `theta`
    gram = ArrayField(np.float64)
    factor = ArrayField(np.float64)
    step = ArrayField(np.float64)
    active = ArrayField(np.bool_)
    columns = ArrayField(np.float64)  # [J r] for one block
    trial_state = ArrayField(np.float64)
    damping = Float()
    evaluations = Int()  # in the last call
    linearisations = Int()

    def __init__(
        self, scale: ErrorScale, targets: Array, multipliers: Array, spreads: Array
    ) -> None:
        self.scale, self.rows, self.spreads = scale, len(targets), spreads
        padded = np.zeros((2, pad_count(self.rows)))
        padded[:, : self.rows] = targets, multipliers
        self.targets, self.multipliers = padded

    def reserve_workspace(self, parameter_count: int, state_size: int) -> None:
        self.reserve("trial_state", state_size)
        if parameter_count > len(self.active):
            count = 2 * parameter_count
            self.model, self.active = Quadratic(count), np.ones(count, bool)
            self.gram, self.factor = np.zeros((2, len(self.model.gram)))
            self.step, self.columns = np.zeros(count + 1), np.zeros((count + 1) * (BLOCK + WIDTH))


@kernel
def fit_term(
    descent: TermDescent,
    links: Array,
    parents: Array,
    inputs: Array,
    free: Array,
    steps: int,
    tolerance: float,
    theta: Array,
    state: Array,
) -> float:
    """Take up to `steps` steps in the entries `theta[free]`, and return the mean squared error.

    `state` gets the rows that `_evaluate_lanes` lists, then the errors and their slopes.
    """
    return _run_descent(descent, links, parents, inputs, free, steps, tolerance, theta, state)


@inner
def _run_descent(
    descent: TermDescent,
    links: Array,
    parents: Array,
    inputs: Array,
    free: Array,
    steps: int,
    tolerance: float,
    theta: Array,
    state: Array,
) -> float:
    trial, trial_state = descent.model.theta[: len(theta)], descent.trial_state[: len(state)]
    descent.evaluations = descent.linearisations = rejections = 0
    loss = _evaluate_errors(descent, links, parents, inputs, theta, state)
    while steps > 0 and len(free) > 0 and _SOLVED_LOSS < loss / descent.rows < math.inf:
        if rejections == 0:
            _linearise(descent, len(parents), inputs, free, state)
        _propose_trial(descent, len(parents), free, loss, theta)
        trial_loss = _evaluate_errors(descent, links, parents, inputs, trial, trial_state)
        if trial_loss < loss:
            is_slow = loss - trial_loss < tolerance * loss
            loss, steps, rejections = trial_loss, steps - 1, 0
            copy_values(trial, theta)
            for index in range(0, len(state), WIDTH):
                store(state, index, load(trial_state, index))
            descent.damping = max(descent.damping / _DAMPING_DECREASE, _MIN_DAMPING)
            if is_slow and descent.damping < _CONVERGED_DAMPING:
                break
        else:
            rejections += 1
            if rejections == _MAX_REJECTIONS or trial_loss - loss <= _ROUND_OFF * loss:
                break
            descent.damping *= _DAMPING_INCREASE
    return loss / descent.rows


@inner
def _linearise(descent: TermDescent, terms: int, inputs: Array, free: Array, state: Array) -> None:
    """Fill `descent.gram` for the entries `free` of theta."""
    stride, width, count = len(descent.targets), len(descent.spreads), len(free)
    descent.linearisations += 1
    for entry in range(get_row_start(count + 1)):
        descent.gram[entry] = 0.0
    for start in range(0, stride, BLOCK):
        size, errors = min(BLOCK, stride - start), state[len(state) - 2 * stride + start :]
        for position in range(count):
            is_power = free[position] >= terms * width
            row = free[position] - terms * (width - 1) if is_power else free[position] // width
            derivatives = state[(2 * terms + row) * stride + start :]
            logs = inputs[(0 if is_power else free[position] % width) * stride + start :]
            for i in range(0, size, WIDTH):
                slope = load(errors, stride + i)
                column = where(slope == 0.0, 0.0, load(derivatives, i) * slope * load(logs, i))
                store(descent.columns, position * (size + WIDTH // 2) + i, column)
        for i in range(0, size, WIDTH):
            store(descent.columns, count * (size + WIDTH // 2) + i, -load(errors, i))
        accumulate_gram(descent.columns, count + 1, size, size + WIDTH // 2, descent.gram)


@inner
def _propose_trial(
    descent: TermDescent, terms: int, free: Array, loss: float, theta: Array
) -> None:
    """The damping is in proportion to `loss`, which bounds poorly determined exponents too."""
    model, width, count = descent.model, len(descent.spreads), len(free)
    copy_values(descent.gram[: get_row_start(count + 1)], model.gram)
    for position in range(count):
        spread = descent.spreads[free[position] % width] if free[position] < terms * width else 1.0
        model.gram[get_row_start(position) + position] += descent.damping * loss * spread * spread
    solve_damped_step(model, descent.active[:count], 2 * _ROUND_OFF, descent.factor, descent.step)
    copy_values(theta, model.theta)
    for position in range(count):
        model.theta[free[position]] += descent.step[position]


@inner
def _evaluate_errors(
    descent: TermDescent, links: Array, parents: Array, inputs: Array, theta: Array, state: Array
) -> float:
    """Fill `state`, and return the sum of squared errors. A slope is by the log prediction."""
    stride, total = len(descent.targets), splat(0.0)
    descent.evaluations += 1
    for row in range(0, stride, WIDTH):
        _evaluate_lanes(links, parents, theta, inputs, state, row, stride)
        target, multiplier = load(descent.targets, row), load(descent.multipliers, row)
        value = load(state, len(parents) * stride + row)
        if descent.scale == ErrorScale.LOG:
            error, slope = load(state, row) - target, multiplier
        elif descent.scale == ErrorScale.PLAIN:
            error, slope = (value - target) * multiplier, value * multiplier
        else:
            ratio = value * multiplier
            root = where(abs(ratio) < 1e100, sqrt(ratio * ratio + 1.0), abs(ratio))
            size = log(abs(ratio) + root)
            error, slope = where(ratio < 0.0, -size, size) - target, ratio / root
        error = where(multiplier == 0.0, 0.0, error)
        store(state, len(state) - 2 * stride + row, error)
        store(state, len(state) - stride + row, where(multiplier == 0.0, 0.0, slope))
        total = multiply_add(error, error, total)
    return sum_lanes(total) if sum_lanes(total) < math.inf else math.inf


@inner
def _evaluate_lanes(
    links: Array, parents: Array, theta: Array, inputs: Array, out: Array, row: int, stride: int
) -> None:
    """`inputs` has the centred logarithms, then each term's signs. `out` gets each term's log
    magnitude, its value, the log prediction's derivatives by each term's logarithm and by each
    power, and each factor's log magnitude."""
    count = len(parents)
    width, inputs, logs = (len(theta) - len(links)) // count, inputs[row:], out[row:]
    values, derivatives = logs[count * stride :], logs[2 * count * stride :]
    by_power, factor_logs = derivatives[count * stride :], logs[(3 * count + len(links)) * stride :]
    for term in range(count):
        size = splat(0.0)
        for column in range(width):
            size = size + load(inputs, column * stride) * theta[term * width + column]
        store(logs, term * stride, size)
        store(values, term * stride, load(inputs, (width + term) * stride))
    for index in range(len(links) - 1, -1, -1):
        link, argument, power = links[index], splat(0.0), theta[count * width + index]
        for term in range(count):
            if parents[term] == index:
                value = load(values, term * stride) * exp(load(logs, term * stride))
                store(values, term * stride, value)
                argument = argument + value
        size, slope, host = argument, splat(1.0), link.host * stride
        if link.function != Op.EXP:
            value, slope = _apply_function(link.function, argument)
            size, slope = log(abs(value) + 1e-300) - link.middle, slope / value
            if link.odd:
                sign = where(value > 0.0, 1.0, where(value < 0.0, -1.0, value))
                store(values, host, load(values, host) * sign)
        store(logs, host, load(logs, host) + size * power)
        store(factor_logs, index * stride, size)
        store(by_power, index * stride, slope * power)  # until the reverse sweep has read it
    store(values, 0, load(values, 0) * exp(load(logs, 0)))
    store(derivatives, 0, splat(1.0))
    for term in range(1, count):
        slope = load(derivatives, links[parents[term]].host * stride)
        slope = slope * load(by_power, parents[term] * stride) * load(values, term * stride)
        store(derivatives, term * stride, where(abs(slope) < math.inf, slope, 0.0))
    for index in range(len(links)):
        slope = load(derivatives, links[index].host * stride)
        store(by_power, index * stride, slope * load(factor_logs, index * stride))


@inline
def _apply_function(function: int, argument: Lanes) -> tuple[Lanes, Lanes]:
    """Return a factor's function of `argument`, and its derivative."""
    if function == Op.LOG:
        return log(argument), 1.0 / argument
    if function == Op.TANH:
        value = tanh(argument)
        return value, 1.0 - value * value
    if function == Op.SIN or function == Op.COS:
        angle = where(abs(argument) < MAX_ANGLE, argument, math.nan)
        sine, cosine = shifted_sin(angle, 0.0), shifted_sin(angle, 0.5)
        return (sine, cosine) if function == Op.SIN else (cosine, -sine)
    return argument, splat(1.0)
