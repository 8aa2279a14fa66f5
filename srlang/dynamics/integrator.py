"""The Dormand-Prince 5(4) method with forward sensitivities and dense output.

Each SIMD lane integrates one initial value problem, a *segment*, with its own step size. The
augmented state is an array [state, column, lane]. Its columns are the derivatives by the
parameters and by the segment's initial state, and last the value. Errors are controlled in the
value alone, and a segment that exceeds its step limit fails.
"""

import math
from collections.abc import Sequence

import numpy as np

from srlang.compiled import (
    Array,
    ArrayField,
    Flag,
    Float,
    Int,
    Struct,
    StructField,
    inner,
    kernel,
    make_record_dtype,
)
from srlang.compiled.lanes import WIDTH, allocate_aligned, load, multiply_add, splat, store, where
from srlang.dynamics.input_signals import COEFFICIENT_COUNT, InputSignals
from srlang.dynamics.system_program import SystemProgram
from srlang.fitting.interpreter import run_block
from srlang.fitting.vector_math import exp, log

_STAGES = 7
_NODES = np.array([0, 1 / 5, 3 / 10, 4 / 5, 8 / 9, 1, 1])
# fmt: off
_COUPLING = np.array([
    [0, 0, 0, 0, 0, 0],
    [1 / 5, 0, 0, 0, 0, 0],
    [3 / 40, 9 / 40, 0, 0, 0, 0],
    [44 / 45, -56 / 15, 32 / 9, 0, 0, 0],
    [19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729, 0, 0],
    [9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656, 0],
    [35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84],
])
_ERROR = np.array([71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40])
# The quartic term of the continuous extension (Hairer, Nørsett and Wanner, section II.6).
_DENSE = np.array([
    -12715105075 / 11282082432, 0, 87487479700 / 32700410799, -10690763975 / 1880347072,
    701980252875 / 199316789632, -1453857185 / 822651844, 69997945 / 29380423,
])
# fmt: on
_SAFETY, _MIN_FACTOR, _MAX_FACTOR = 0.9, 0.2, 8.0
_INITIAL_STEP, _MIN_STEP = 0.05, 1e-14  # as shares of the segment
_STEPS_PER_CALL = 4000  # then the kernel returns to Python, which handles Ctrl-C

# A segment starts at the time of its first output point, and ends at that of its last.
SEGMENT = make_record_dtype(first_point=np.int64, end_point=np.int64, knot=np.int64)
_LANE = make_record_dtype(point=np.int64, end_point=np.int64, knot=np.int64, steps_left=np.int64)


class Integrator(Struct):
    """Integrates `field` over fixed segments, for any parameters and initial states."""

    field = StructField(SystemProgram)
    segments = ArrayField(SEGMENT)
    times = ArrayField(np.float64)  # of the output points
    knots = ArrayField(np.float64)  # of the inputs; each run's end with infinity
    coefficients = ArrayField(np.float64)
    starts = ArrayField(np.float64)  # [segment, parameters and initial state]
    output = ArrayField(np.float64)  # [column, point, state]
    tolerance = Float()  # of a step's error, relative to |value| + floor
    floors = ArrayField(np.float64)
    max_steps = Int()  # for each segment, not counting steps that end at a knot
    stops_on_failure = Flag()  # whether the other segments are then abandoned
    step_count = Int()
    column_count = Int()
    next_segment = Int()
    active_count = Int()
    lanes = ArrayField(_LANE)
    time = ArrayField(np.float64)  # this and the following have one value for each lane
    end_time = ArrayField(np.float64)  # of the current step
    step = ArrayField(np.float64)  # the size that error control proposes
    error = ArrayField(np.float64)  # squared, and relative to the tolerance
    factor = ArrayField(np.float64)  # of the next step's size
    fraction = ArrayField(np.float64)  # of the step at which output is due, or -1
    state = ArrayField(np.float64)
    trial = ArrayField(np.float64)
    interpolated = ArrayField(np.float64)
    slopes = ArrayField(np.float64)  # [state, column, stage, lane]
    weights = ArrayField(np.float64)  # [stage, lane]

    def __init__(
        self,
        field: SystemProgram,
        times: Array,
        offsets: Array,
        signals: Sequence[InputSignals] = (),
        run_of_segment: Array | None = None,
    ) -> None:
        """Segment i has the ascending output `times[offsets[i]:offsets[i + 1]]`."""
        self.field, self.times = field, times
        self.segments = segments = np.zeros(len(offsets) - 1, SEGMENT)
        segments["first_point"], segments["end_point"] = offsets[:-1], offsets[1:]
        self.knots = np.array([0, math.inf])
        if field.input_count and run_of_segment is not None:
            self.knots = np.concatenate([np.append(each.knots, math.inf) for each in signals])
            padded = [np.pad(each.coefficients, [(0, 1), (0, 0), (0, 0)]) for each in signals]
            self.coefficients = np.concatenate(padded)
            first_knots = np.cumsum([0, *map(len, padded)])
            segments["knot"] = [
                first_knots[run] + np.searchsorted(signals[run].knots, time, "right") - 1
                for run, time in zip(run_of_segment, times[offsets[:-1]], strict=True)
            ]
        self.column_count = field.parameter_count + field.state_count + 1
        size = field.state_count * self.column_count * WIDTH
        self.state, self.trial, self.interpolated = allocate_aligned(3 * size).reshape(3, -1)
        self.slopes = allocate_aligned(_STAGES * size)
        self.weights, self.lanes = allocate_aligned(_STAGES * WIDTH), np.zeros(WIDTH, _LANE)
        self.time, self.end_time, self.step = np.zeros((3, WIDTH))
        self.error, self.factor, self.fraction = np.zeros((3, WIDTH))
        self.tolerance, self.floors, self.max_steps = 1e-6, np.ones(field.state_count), 1000

    def integrate(self, starts: Array) -> Array:
        """Return the augmented state [column, point, state]. After a failure its value is NaN."""
        output = np.zeros((self.column_count, len(self.times), self.field.state_count))
        output[-1] = math.nan
        self.starts, self.output, self.next_segment, self.active_count = starts, output, 0, 0
        while not _advance_segments(self):
            pass
        return output


@kernel
def _advance_segments(integrator: Integrator) -> bool:
    """Take a bounded number of steps. Return whether all segments are finished."""
    for _ in range(_STEPS_PER_CALL):
        is_new = integrator.active_count == 0
        if is_new:
            if integrator.next_segment >= len(integrator.segments):
                return True
            _start_lanes(integrator)
        # Without inputs, which may jump, the last stage of a step is the first of the next.
        _try_step(integrator, 0 if is_new or integrator.field.input_count else 1)
        _write_output(integrator)
        _commit_step(integrator)
    return False


@inner
def _start_lanes(integrator: Integrator) -> None:
    """Load the next segments. Spare lanes copy the last one, and stay inactive."""
    field, columns = integrator.field, integrator.column_count
    for index in range(0, len(integrator.state), WIDTH):
        store(integrator.state, index, splat(0.0))
    for index in range(WIDTH):
        number = min(integrator.next_segment + index, len(integrator.segments) - 1)
        segment, lane = integrator.segments[number], integrator.lanes[index]
        is_spare = number < integrator.next_segment + index
        lane.point = segment.end_point if is_spare else segment.first_point
        lane.end_point, lane.knot = segment.end_point, segment.knot
        lane.steps_left = integrator.max_steps
        integrator.time[index] = integrator.times[segment.first_point]
        duration = integrator.times[segment.end_point - 1] - integrator.time[index]
        integrator.step[index] = _INITIAL_STEP * duration
        start = integrator.starts[number * (columns - 1) :]
        for parameter in range(field.parameter_count):
            field.variables[parameter * WIDTH + index] = start[parameter]
        for state in range(field.state_count):
            row = integrator.state[state * columns * WIDTH + index :]
            row[(field.parameter_count + state) * WIDTH] = 1.0
            row[(columns - 1) * WIDTH] = start[field.parameter_count + state]
    integrator.next_segment += WIDTH
    field.interpreter.loaded_block = -1


@inner
def _try_step(integrator: Integrator, first_stage: int) -> None:
    """Compute `slopes`, the new state in `trial`, and its `error`."""
    for index in range(WIDTH):
        lane, end = integrator.lanes[index], integrator.time[index]
        if lane.point < lane.end_point:
            limit = min(integrator.times[lane.end_point - 1], integrator.knots[lane.knot + 1])
            end = min(end + integrator.step[index], limit)
        integrator.end_time[index] = end
    step = load(integrator.end_time, 0) - load(integrator.time, 0)
    state, trial, slopes = integrator.state, integrator.trial, integrator.slopes
    for stage in range(first_stage, _STAGES):
        for index in range(0, len(state), WIDTH):
            total = splat(0.0)
            for earlier in range(stage):
                slope = load(slopes, index * _STAGES + earlier * WIDTH)
                total = multiply_add(slope, _COUPLING[stage, earlier], total)
            store(trial, index, multiply_add(total, step, load(state, index)))
        _evaluate_stage(integrator, stage)
    squares, count = splat(0.0), integrator.field.state_count
    for equation in range(count):
        index, total = ((equation + 1) * integrator.column_count - 1) * WIDTH, splat(0.0)
        for stage in range(_STAGES):
            slope = load(slopes, index * _STAGES + stage * WIDTH)
            total = multiply_add(slope, _ERROR[stage], total)
        size = (abs(load(state, index)) + abs(load(trial, index))) * 0.5
        ratio = total * step / ((size + integrator.floors[equation]) * integrator.tolerance)
        squares += where(size < math.inf, ratio * ratio, math.inf)
    store(integrator.error, 0, where(squares < math.inf, squares / count, math.inf))
    integrator.step_count += 1


@inner
def _evaluate_stage(integrator: Integrator, stage: int) -> None:
    """Write the augmented state's derivative at `trial` to that stage of `slopes`."""
    field, trial, columns = integrator.field, integrator.trial, integrator.column_count
    variables, memory = field.variables, field.interpreter.memory
    slopes, stride = integrator.slopes[stage * WIDTH :], _STAGES * WIDTH
    for state in range(field.state_count):
        value = load(trial, ((state + 1) * columns - 1) * WIDTH)
        store(variables, (field.parameter_count + state) * WIDTH, value)
    if field.input_count:
        _load_inputs(integrator, _NODES[stage])
    run_block(field.interpreter, 0, variables, WIDTH, WIDTH, variables, True)
    for state in range(field.state_count):
        for column in range(columns - 1):
            store(slopes, (state * columns + column) * stride, splat(0.0))
        value = load(memory, field.roots[state] * WIDTH)
        store(slopes, ((state + 1) * columns - 1) * stride, value)
    for index in range(field.partial_count):
        partial = field.partials[index]
        derivative = load(memory, partial.slot * WIDTH)
        derivative = where(abs(derivative) < math.inf, derivative, 0.0)  # as of sqrt(x) at 0
        row = slopes[partial.equation * columns * stride :]
        if partial.symbol < field.parameter_count:
            store(row, partial.symbol * stride, derivative)  # these precede the states' partials
        else:
            source = trial[(partial.symbol - field.parameter_count) * columns * WIDTH :]
            for column in range(columns - 1):
                sensitivity, total = load(source, column * WIDTH), load(row, column * stride)
                store(row, column * stride, multiply_add(derivative, sensitivity, total))


@inner
def _load_inputs(integrator: Integrator, fraction: float) -> None:
    field = integrator.field
    for index in range(WIDTH):
        knot, time = integrator.lanes[index].knot, integrator.time[index]
        elapsed = time - integrator.knots[knot] + fraction * (integrator.end_time[index] - time)
        for signal in range(field.input_count):
            first, value = (knot * field.input_count + signal) * COEFFICIENT_COUNT, 0.0
            for power in range(COEFFICIENT_COUNT):
                value = value * elapsed + integrator.coefficients[first + power]
            field.variables[(integrator.column_count - 1 + signal) * WIDTH + index] = value


@inner
def _write_output(integrator: Integrator) -> None:
    """Interpolate the output points within each accepted step, one per lane at a time."""
    columns, count = integrator.column_count, integrator.field.state_count
    output, weights, slopes = integrator.output, integrator.weights, integrator.slopes
    step = load(integrator.end_time, 0) - load(integrator.time, 0)
    while _find_due_points(integrator):
        x = load(integrator.fraction, 0)
        for stage in range(_STAGES):
            final = _COUPLING[_STAGES - 1, stage] if stage < _STAGES - 1 else 0.0
            left = (stage == 0) - final
            cubic = final - (stage == _STAGES - 1) - left
            inner_terms = left + x * (cubic + (1.0 - x) * _DENSE[stage])
            store(weights, stage * WIDTH, step * x * (final + (1.0 - x) * inner_terms))
        for index in range(0, len(integrator.state), WIDTH):
            total = load(integrator.state, index)
            for stage in range(_STAGES):
                slope = load(slopes, index * _STAGES + stage * WIDTH)
                total = multiply_add(slope, load(weights, stage * WIDTH), total)
            store(integrator.interpolated, index, total)
        stride = len(integrator.times) * count
        for index in range(WIDTH):
            if integrator.fraction[index] >= 0:
                lane = integrator.lanes[index]
                for state in range(count):
                    source = integrator.interpolated[state * columns * WIDTH + index :]
                    target = output[lane.point * count + state :]
                    for column in range(columns):
                        target[column * stride] = source[column * WIDTH]
                lane.point += 1


@inner
def _find_due_points(integrator: Integrator) -> bool:
    is_any_due = False
    for index in range(WIDTH):
        lane, start, end = (
            integrator.lanes[index],
            integrator.time[index],
            integrator.end_time[index],
        )
        integrator.fraction[index] = -1.0
        is_accepted = lane.point < lane.end_point and integrator.error[index] <= 1
        if is_accepted and integrator.times[lane.point] <= end:
            elapsed = integrator.times[lane.point] - start
            integrator.fraction[index] = elapsed / (end - start) if elapsed else 0.0
            is_any_due = True
    return is_any_due


@inner
def _commit_step(integrator: Integrator) -> None:
    """Move the lanes whose step is accepted, propose step sizes, and retire failed lanes."""
    error, state, slopes = load(integrator.error, 0), integrator.state, integrator.slopes
    is_accepted = (error < 1.0) | (error == 1.0)
    for index in range(0, len(state), WIDTH):
        store(state, index, where(is_accepted, load(integrator.trial, index), load(state, index)))
        first, last = index * _STAGES, index * _STAGES + (_STAGES - 1) * WIDTH
        store(slopes, first, where(is_accepted, load(slopes, last), load(slopes, first)))
    store(integrator.factor, 0, exp(log(error + 1e-30) * -0.1) * _SAFETY)
    integrator.active_count = 0
    for index in range(WIDTH):
        lane, end = integrator.lanes[index], integrator.end_time[index]
        if lane.point == lane.end_point:
            continue
        factor = min(max(integrator.factor[index], _MIN_FACTOR), _MAX_FACTOR)
        step = (end - integrator.time[index]) * factor
        lane.steps_left -= 1
        if integrator.error[index] <= 1:
            integrator.time[index] = end
            if end == integrator.knots[lane.knot + 1]:
                lane.knot, lane.steps_left = lane.knot + 1, lane.steps_left + 1
                step = max(step, integrator.step[index])
        integrator.step[index] = step
        if lane.steps_left > 0 and step > _MIN_STEP * (integrator.times[lane.end_point - 1] - end):
            integrator.active_count += 1
        elif integrator.stops_on_failure:
            integrator.active_count, integrator.next_segment = 0, len(integrator.segments)
            return
        else:
            lane.point = lane.end_point
