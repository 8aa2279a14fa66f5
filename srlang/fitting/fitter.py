"""The per-thread fitting workspace, and the kernels for the loss and Gram matrix."""

import math

import numpy as np

from srlang.compiled import Array, ArrayField, Flag, Float, Int, Struct, StructField, inner
from srlang.compiled.lanes import (
    WIDTH,
    allocate_aligned,
    load,
    multiply_add,
    splat,
    store,
    sum_lanes,
    where,
)
from srlang.compiled.random import Random
from srlang.fitting.interpreter import BLOCK, Interpreter, get_slot_values, run_block
from srlang.fitting.loss_codes import MAX_LOSS_SIZE
from srlang.fitting.observations import Observations
from srlang.fitting.probes import Probes
from srlang.fitting.quadratic import NO_INTERCEPT, Quadratic, get_row_start
from srlang.fitting.row_losses import compute_row_losses, is_squared

WORK_PER_CALL = 200_000_000  # rows times steps: some 30 ms
_ROUND_OFF = 1e-13  # relative to the values that a check adds up


class Fitter(Struct):
    interpreter = StructField(Interpreter)
    loss_interpreter = StructField(Interpreter)  # the formula substituted into a custom loss
    row_interpreter = StructField(Interpreter)  # whichever of the two the loss requires
    random = StructField(Random)
    current = StructField(Quadratic)
    trial = StructField(Quadratic)
    weighted = ArrayField(np.float64)  # the columns of [J r] for one block
    row_factor = ArrayField(np.float64)
    factor = ArrayField(np.float64)
    step = ArrayField(np.float64)
    previous_theta = ArrayField(np.float64)
    linear = ArrayField(np.bool_)  # parameters in which, together, the formula is linear
    linear_count = Int()
    geometric = ArrayField(np.bool_)  # parameters with multiplicative steps: bases of powers
    active = ArrayField(np.bool_)
    intercept = Int()
    lower = ArrayField(np.float64)
    upper = ArrayField(np.float64)
    bounded = Flag()  # by the caller
    limited = Flag()  # by the declared bounds or sharing of named parameters
    shared = ArrayField(np.bool_)  # parameters that all views share
    smoothing = Float()  # see `compute_row_losses`
    node_values = ArrayField(np.float64)
    node_targets = ArrayField(np.float64)

    probes = StructField(Probes)
    penalty_weight = Float()  # the weight of squared violations; 0 outside a repair
    failures = ArrayField(np.float64)  # for each constraint, the share of its checks that fail
    violations = ArrayField(np.float64)  # their mean violation, relative to the target's spread

    work = Int()  # rows times steps so far, which tells a kernel when to return

    def __init__(self, max_size: int, probes: Probes | None = None) -> None:
        max_params = (max_size + 1) // 2
        self.interpreter, self.random = Interpreter(max_size), Random(0)
        self.loss_interpreter, self.row_interpreter = (
            Interpreter(max_size + MAX_LOSS_SIZE),
            self.interpreter,
        )
        self.previous_theta = np.zeros(max_params + 1)
        self.current, self.trial = Quadratic(max_params), Quadratic(max_params)
        self.weighted = allocate_aligned((max_params + 2) * (BLOCK + WIDTH))
        self.row_factor = allocate_aligned(BLOCK)
        self.factor, self.step = np.zeros_like(self.trial.gram), np.zeros(max_params + 1)
        self.linear, self.geometric, self.active, self.shared = np.zeros((4, max_params), bool)
        self.lower, self.upper = np.full(max_params, -math.inf), np.full(max_params, math.inf)
        self.node_values, self.node_targets = np.zeros((2, max_size))
        self.set_probes(probes)

    def set_probes(self, probes: Probes | None) -> None:
        self.probes = probes or Probes()
        self.failures, self.violations = np.zeros((2, len(self.probes.groups)))


@inner
def evaluate_loss(
    fitter: Fitter, rows: Observations, part: int, model: Quadratic, gradient: bool
) -> float:
    """Return the loss of `part` at `model.theta`; with `gradient`, fill `model.gram`."""
    interpreter, loss = fitter.row_interpreter, 0.0
    count = interpreter.parameter_count
    for entry in range(get_row_start(count + 1)):
        model.gram[entry] = 0.0
    first, end = rows.starts[part], rows.starts[part + 1]
    for start in range(first, end, BLOCK):
        size = min(BLOCK, end - start)
        run_block(
            interpreter,
            rows.block_id + start,
            rows.inputs[start:],
            rows.stride,
            size,
            model.theta,
            gradient,
        )
        fitter.work += (size + 2 * WIDTH) * interpreter.end
        stride = size + WIDTH // 2
        loss += _weigh_residuals(fitter, rows, start, size, fitter.weighted[count * stride :])
        if not loss < math.inf:
            return math.inf
        if gradient:
            _weigh_jacobian(fitter, model, size, stride, start == first)
            accumulate_gram(fitter.weighted, count + 1, size, stride, model.gram)
    if fitter.penalty_weight > 0:
        loss += evaluate_probes(fitter, model)
    return loss if loss < math.inf else math.inf


@inner
def _weigh_residuals(
    fitter: Fitter, rows: Observations, start: int, size: int, out: Array
) -> float:
    predictions, mask = get_slot_values(fitter.row_interpreter, fitter.row_interpreter.root)
    target, weights, factors = rows.target[start:], rows.root_weight[start:], fitter.row_factor
    kind, loss = rows.loss, splat(0.0)
    for i in range(0, size, WIDTH):
        y, mean, factor = load(target, i), load(predictions, i & mask), load(weights, i)
        if is_squared(kind):
            residual = (y - mean) * factor
            loss = multiply_add(residual, residual, loss)
        else:
            losses, residual, reweighting = compute_row_losses(
                kind, y, mean, load(rows.extra, start + i), rows.power, fitter.smoothing
            )
            loss = multiply_add(losses, factor * factor, loss)
            residual, factor = residual * factor, reweighting * factor
        store(factors, i, factor)
        store(out, i, residual)
    return sum_lanes(loss)


@inner
def _weigh_jacobian(fitter: Fitter, model: Quadratic, size: int, stride: int, first: bool) -> None:
    interpreter, factors = fitter.row_interpreter, fitter.row_factor
    for index in range(interpreter.parameter_count):
        derivatives, mask = get_slot_values(interpreter, interpreter.columns[index].slot)
        sign, out = interpreter.columns[index].sign, fitter.weighted[index * stride :]
        if first:
            centred = fitter.intercept != NO_INTERCEPT and fitter.intercept != index
            model.centre[index] = sign * _zero_if_nonfinite(derivatives[0]) if centred else 0.0
        centre = model.centre[index]
        for i in range(0, size, WIDTH):
            slope = load(derivatives, i & mask)
            # 0*log(0) and its like: the value does not move there, so the limit is 0.
            slope = where(abs(slope) < math.inf, slope, 0.0)
            store(out, i, multiply_add(slope, sign, -centre) * load(factors, i))


@inner
def _zero_if_nonfinite(value: float) -> float:
    return value if abs(value) < math.inf else 0.0


@inner
def accumulate_gram(columns: Array, count: int, size: int, stride: int, gram: Array) -> None:
    for i in range(count):
        a, row = columns[i * stride :], gram[get_row_start(i) :]
        for j in range(0, i + 1, 2):  # two sums at a time keep the multipliers busy
            b, c = columns[j * stride :], columns[min(j + 1, i) * stride :]
            first, second = splat(0.0), splat(0.0)
            for k in range(0, size, WIDTH):
                first = multiply_add(load(a, k), load(b, k), first)
                second = multiply_add(load(a, k), load(c, k), second)
            row[j] += sum_lanes(first)
            if j < i:
                row[j + 1] += sum_lanes(second)


@inner
def evaluate_probes(fitter: Fitter, model: Quadratic) -> float:
    """Add the checks' results to `failures` and `violations`.

    In a repair, return the penalty on hard constraints instead, and add it to the model.
    """
    interpreter, probes, penalty = fitter.interpreter, fitter.probes, 0.0
    values, mask = get_slot_values(interpreter, interpreter.root)
    start, repairing = -BLOCK, fitter.penalty_weight > 0
    for check_index in range(len(probes.checks)):
        check = probes.checks[check_index]
        if check.first >= start + BLOCK:
            start += BLOCK
            size, inputs = min(BLOCK, probes.stride - start), probes.inputs[start:]
            run_block(
                interpreter,
                probes.block_id + start,
                inputs,
                probes.stride,
                size,
                model.theta,
                repairing,
            )
            fitter.work += size * interpreter.end
        violation, magnitude = check.bound, 0.0
        for point in range(check.first, check.first + check.count):
            term = probes.coefficients[point] * values[(point - start) & mask]
            violation, magnitude = violation - term, magnitude + abs(term)
        group = probes.groups[check.constraint]
        if repairing:
            if group.weight == 0 and not violation + check.margin <= 0:
                penalty += _add_penalty_row(
                    fitter, model, check_index, start, violation + check.margin
                )
        elif not violation <= _ROUND_OFF * magnitude < math.inf:
            relative = violation / probes.spread if 0 < violation < 1e3 * probes.spread else 1e3
            fitter.failures[check.constraint] += 1 / group.checks
            fitter.violations[check.constraint] += relative / group.checks
    return penalty


@inner
def _add_penalty_row(
    fitter: Fitter, model: Quadratic, check_index: int, start: int, violation: float
) -> float:
    """Add one failed check to the model, as if it were one more row of data."""
    interpreter, check, row = fitter.interpreter, fitter.probes.checks[check_index], fitter.weighted
    count = interpreter.parameter_count
    for index in range(count):
        derivatives, mask = get_slot_values(interpreter, interpreter.columns[index].slot)
        row[index] = 0.0
        for point in range(check.first, check.first + check.count):
            slope = interpreter.columns[index].sign * _zero_if_nonfinite(
                derivatives[(point - start) & mask]
            )
            row[index] += fitter.probes.coefficients[point] * (slope - model.centre[index])
    row[count] = violation
    for i in range(count + 1):
        for j in range(i + 1):
            model.gram[get_row_start(i) + j] += fitter.penalty_weight * row[i] * row[j]
    return fitter.penalty_weight * violation * violation
