"""Levenberg-Marquardt with restarts, which solves for linear parameters exactly on the way."""

import math
from enum import IntEnum

from srlang.compiled import Array, Flag, Float, Int, Struct, inner
from srlang.compiled.random import draw_uniform
from srlang.expr.expression import Op
from srlang.expr.program import get_parameter_index
from srlang.expr.tape import get_arity, get_left_child, is_parameter
from srlang.fitting.fitter import Fitter, evaluate_loss, evaluate_probes
from srlang.fitting.initial_values import draw_initial_values
from srlang.fitting.interpreter import load_formula, load_loss
from srlang.fitting.named_limits import apply_limits, is_limited, is_single_use, pin_shared
from srlang.fitting.observations import Observations
from srlang.fitting.quadratic import NO_INTERCEPT, get_row_start, solve_damped_step
from srlang.fitting.row_losses import is_logarithmic, is_squared

_INITIAL_DAMPING = 1e-3
_MAX_DAMPING = 1e6
# To go on to all rows, a start must beat the best so far on the minibatch, and be near the cutoff.
_MINIBATCH_GAIN, _MINIBATCH_MARGIN = 0.9, 1.5
REPAIR_PENALTY_WEIGHTS = (1e-2, 1.0, 1e2)


class MinibatchUse(IntEnum):
    """What a first descent on a few rows is used for."""

    NONE = 0
    RANK_STARTS = 1  # a later start goes on to all rows only if its loss is low
    DECIDE = 2  # and so does the first; otherwise its loss on all rows is merely measured


class OptimiserOptions(Struct):
    """The optimiser's budget. A *cutoff* is the loss above which a formula is discarded."""

    steps = Int()
    starts = Int()
    extra_starts = Int()  # for a fit that gets under the cutoff
    tolerance = Float()  # the relative gain in a step that counts as converged
    horizon = Float()  # stop if, at the current rate, the cutoff is more steps away
    warm = Flag()  # the first start is from the values given
    guesses = Int()  # a start is the best of this many
    minibatch_use = Int()

    def __init__(
        self,
        *,
        steps: int,
        starts: int = 1,
        extra_starts: int = 0,
        tolerance: float = 1e-5,
        horizon: float = math.inf,
        warm: bool = True,
        guesses: int = 1,
        minibatch_use: MinibatchUse = MinibatchUse.NONE,
    ) -> None:
        self.steps, self.starts, self.extra_starts = steps, starts, extra_starts
        self.tolerance, self.horizon, self.warm = tolerance, horizon, warm
        self.guesses, self.minibatch_use = guesses, minibatch_use


@inner
def prepare_fit(fitter: Fitter, rows: Observations, tape: Array) -> int:
    """Load a formula for the functions below, and return its number of parameters."""
    interpreter = fitter.interpreter
    load_formula(interpreter, tape, max(rows.stride, fitter.probes.stride))
    if len(rows.loss_tape) > 0:
        interpreter = fitter.loss_interpreter
        load_loss(interpreter, tape, rows.loss_tape, rows.stride)
    fitter.row_interpreter = interpreter
    apply_limits(fitter, rows.limits, tape)
    _find_linear_parameters(fitter, tape)
    _find_power_bases(fitter, tape)
    fitter.intercept, fitter.penalty_weight = NO_INTERCEPT, 0.0
    fitter.smoothing = rows.smoothing
    for index in range(interpreter.parameter_count):
        step = interpreter.program.steps[interpreter.columns[index].slot]
        if fitter.linear[index] and step.op == Op.NUMBER and step.value == 1:
            fitter.intercept = fitter.intercept if is_limited(fitter, index) else index
        elif fitter.linear[index] and fitter.linear_count == 1 and is_logarithmic(rows.loss):
            fitter.geometric[index] = True
    return interpreter.parameter_count


@inner
def _find_linear_parameters(fitter: Fitter, tape: Array) -> None:
    """Follow sums and one factor of each product down from the root."""
    counts, reached = fitter.node_values, fitter.node_targets
    for position in range(len(tape)):
        op, right = tape[position].op, position - 1
        counts[position], reached[position] = is_single_use(tape, position), 0
        if op == Op.NEG:
            counts[position] = counts[right]
        elif Op.ADD <= op <= Op.DIV:
            a, b = counts[get_left_child(tape, position)], counts[right]
            counts[position] = a if op == Op.DIV else max(a, b) if op == Op.MUL else a + b
    reached[len(tape) - 1], fitter.linear_count = not fitter.bounded, 0
    for position in range(len(tape) - 1, -1, -1):
        op, right = tape[position].op, position - 1
        linear = reached[position] > 0 and counts[position] > 0
        if is_parameter(op):
            fitter.linear[get_parameter_index(tape, position)] = linear
            fitter.linear_count += linear
        elif linear:
            left = get_left_child(tape, position) if get_arity(op) == 2 else right
            reached[left] = op != Op.MUL or counts[left] >= counts[right]
            reached[right] = op != Op.DIV and (op != Op.MUL or not reached[left])


@inner
def _find_power_bases(fitter: Fitter, tape: Array) -> None:
    """Mark the bases of powers for multiplicative steps, which are closer to linear."""
    for index in range(fitter.interpreter.parameter_count):
        fitter.geometric[index] = False
    for position in range(len(tape)):
        if tape[position].op == Op.POWABS or tape[position].op == Op.POW:
            base = get_left_child(tape, position)
            if tape[base].op == Op.PARAM:
                fitter.geometric[get_parameter_index(tape, base)] = True


@inner
def fit_all_views(
    fitter: Fitter,
    rows: Observations,
    tape: Array,
    values: Array,
    options: OptimiserOptions,
    cutoff: float,
) -> float:
    """Fit the prepared formula to each view, and return the loss.

    `values` holds each view's parameters in turn: the warm start, NaN where unknown, then the fit.
    """
    count, loss = fitter.interpreter.parameter_count, 0.0
    for view in range(rows.views):
        best = values[view * count : (view + 1) * count]
        for index in range(count if view else 0):
            if math.isnan(best[index]):
                best[index] = values[(view - 1) * count + index]
        loss += _fit_view(fitter, rows, view, tape, best, options, max(cutoff - loss, 0.0))
        _normalise_base_signs(fitter, tape, best)
    if pin_shared(fitter, values, rows.views):
        loss = 0.0
        for view in range(rows.views):
            copy_values(values[view * count : (view + 1) * count], fitter.trial.theta)
            loss += run_descent(fitter, rows, view, options, max(cutoff - loss, 0.0), 0.0)
            copy_values(fitter.current.theta, values[view * count : (view + 1) * count])
    return loss


@inner
def _normalise_base_signs(fitter: Fitter, tape: Array, theta: Array) -> None:
    """Make the base of each powabs non-negative, which does not change its value."""
    for position in range(0 if fitter.bounded else len(tape)):
        if tape[position].op == Op.POWABS and tape[get_left_child(tape, position)].op == Op.PARAM:
            index = get_parameter_index(tape, get_left_child(tape, position))
            theta[index] = abs(theta[index])


@inner
def _fit_view(
    fitter: Fitter,
    rows: Observations,
    view: int,
    tape: Array,
    best: Array,
    options: OptimiserOptions,
    cutoff: float,
) -> float:
    count, lowest, minibatch = len(best), math.inf, rows.first_minibatch + view
    convex, threshold = fitter.linear_count == count, _MINIBATCH_MARGIN * cutoff
    minibatch_use = options.minibatch_use != MinibatchUse.NONE and minibatch != view and not convex
    for start in range(options.starts + options.extra_starts):
        if start >= options.starts and lowest >= cutoff:
            break
        _choose_start(fitter, rows, view, tape, best, options, start)
        rejected = False
        if minibatch_use:
            goal = min(threshold, cutoff)
            rejected = not run_descent(fitter, rows, minibatch, options, goal, goal) < threshold
            if rejected and lowest < math.inf:
                continue
            copy_values(fitter.current.theta, fitter.trial.theta)
        if rejected and options.minibatch_use == MinibatchUse.DECIDE:
            loss = evaluate_loss(fitter, rows, view, fitter.current, False)
        else:
            loss = run_descent(fitter, rows, view, options, min(cutoff, lowest), 0.0)
        if loss < lowest or start == 0:
            lowest = loss
            copy_values(fitter.current.theta, best)
            if minibatch_use and loss < math.inf:
                on_minibatch = evaluate_loss(fitter, rows, minibatch, fitter.current, False)
                threshold = min(threshold, _MINIBATCH_GAIN * on_minibatch)
        if convex and (count == 0 or lowest < math.inf):
            break  # every start has the same minimum
    return lowest


@inner
def _choose_start(
    fitter: Fitter,
    rows: Observations,
    view: int,
    tape: Array,
    best: Array,
    options: OptimiserOptions,
    start: int,
) -> None:
    """Set the trial to some values of `best`, and the best random draw for the rest."""
    share = (1.0 if options.warm else 0.0) if start == 0 else 0.5 * (start % 2)
    kept, theta, unknown = fitter.step[: len(best)], fitter.current.theta[: len(best)], False
    for index in range(len(best)):
        kept[index] = best[index] if draw_uniform(fitter.random) < share else math.nan
        unknown |= math.isnan(kept[index])
    copy_values(kept, fitter.trial.theta)
    lowest = math.inf
    for attempt in range(options.guesses if unknown else 0):
        copy_values(kept, theta)
        draw_initial_values(fitter, rows, view, tape, theta)
        loss = math.inf
        if options.guesses > 1:
            loss = evaluate_loss(fitter, rows, rows.first_minibatch + view, fitter.current, False)
        if loss < lowest or attempt == 0:
            lowest = loss
            copy_values(theta, fitter.trial.theta)


@inner
def copy_values(source: Array, out: Array) -> None:
    for index in range(min(len(source), len(out))):
        out[index] = source[index]


@inner
def run_descent(
    fitter: Fitter,
    rows: Observations,
    view: int,
    options: OptimiserOptions,
    cutoff: float,
    goal: float,
) -> float:
    """Minimise from `trial.theta` into `current.theta`, stopping early below `goal`."""
    count = fitter.interpreter.parameter_count
    fitter.current.loss, damping, growth, predicted = math.inf, _INITIAL_DAMPING, 4.0, 0.0
    for step in range(options.steps + 1):
        before = fitter.current.loss
        loss = _evaluate_trial(fitter, rows, view, before, options.steps > 0)
        if loss < before or step == 0:
            fitter.current, fitter.trial = fitter.trial, fitter.current
            fitter.current.loss = loss
            gain = before - loss
            if (
                not goal <= loss < math.inf
                or count == 0
                or gain <= _compute_min_gain(options, loss, cutoff)
            ):
                break
            if step > 0:
                damping *= 0.1 if gain > 0.7 * predicted else 0.5 if gain > 0.25 * predicted else 2
            growth = 4.0
            if rows.power < 2:
                fitter.smoothing = max(min(fitter.smoothing, gain), 1e-9 * rows.smoothing)
        else:
            damping, growth = max(damping, 1e-7) * growth, growth * 2
        # Heavy damping hides the gain along a narrow valley, so a small prediction is retried.
        loss = fitter.current.loss
        predicted = _propose_step(fitter, damping)
        if predicted <= _compute_min_gain(options, loss, cutoff) and growth == 4 and damping > 1e-9:
            damping *= 1e-4
            predicted = _propose_step(fitter, damping)
        if not predicted > _compute_min_gain(options, loss, cutoff) or damping > _MAX_DAMPING:
            break
    return fitter.current.loss


@inner
def _compute_min_gain(options: OptimiserOptions, loss: float, cutoff: float) -> float:
    """Return the decrease in loss that a step needs for the descent to continue."""
    return max(options.tolerance * loss, max(loss - cutoff, 0.0) / options.horizon)


@inner
def _evaluate_trial(
    fitter: Fitter, rows: Observations, view: int, threshold: float, may_move: bool
) -> float:
    """Return the trial's loss, after solving for linear parameters if that gains enough."""
    trial, count = fitter.trial, fitter.interpreter.parameter_count
    _clip_to_bounds(fitter)
    loss = evaluate_loss(fitter, rows, view, trial, may_move and count > 0)
    if may_move and fitter.linear_count and loss < math.inf and fitter.penalty_weight == 0:
        for index in range(count):
            is_inside = fitter.lower[index] < trial.theta[index] < fitter.upper[index]
            fitter.active[index] = fitter.linear[index] and is_inside
        gain = solve_damped_step(trial, fitter.active[:count], 0.0, fitter.factor, fitter.step)
        progress = abs(threshold - loss) if threshold < math.inf else 0.1 * loss
        if gain > 0.3 * progress and loss - gain < threshold:
            copy_values(trial.theta, fitter.previous_theta)
            _apply_step(fitter, trial.theta, trial.centre)
            _clip_to_bounds(fitter)
            before, loss = loss, evaluate_loss(fitter, rows, view, trial, True)
            if before < min(loss, threshold) and not is_squared(rows.loss):  # only that is exact
                copy_values(fitter.previous_theta, trial.theta)
                loss = evaluate_loss(fitter, rows, view, trial, True)
    return loss


@inner
def _clip_to_bounds(fitter: Fitter) -> None:
    theta = fitter.trial.theta
    for index in range(
        fitter.interpreter.parameter_count if fitter.bounded or fitter.limited else 0
    ):
        theta[index] = min(max(theta[index], fitter.lower[index]), fitter.upper[index])


@inner
def _propose_step(fitter: Fitter, damping: float) -> float:
    """Set the trial to a damped step from the current point; return its predicted gain."""
    current, count = fitter.current, fitter.interpreter.parameter_count
    for index in range(count):
        increases = current.gram[get_row_start(count) + index] > 0
        bound = fitter.upper[index] if increases else fitter.lower[index]
        fitter.active[index] = current.theta[index] != bound
    predicted = solve_damped_step(
        current, fitter.active[:count], damping, fitter.factor, fitter.step
    )
    _apply_step(fitter, current.theta, current.centre)
    return predicted


@inner
def _apply_step(fitter: Fitter, origin: Array, centre: Array) -> None:
    theta, shift = fitter.trial.theta, 0.0
    for index in range(fitter.interpreter.parameter_count):
        step, start = fitter.step[index], origin[index]
        geometric = fitter.geometric[index] and start != 0
        theta[index] = start * math.exp(step / start) if geometric else start + step
        shift += centre[index] * step
    if fitter.intercept != NO_INTERCEPT:
        theta[fitter.intercept] -= shift * fitter.interpreter.columns[fitter.intercept].sign


@inner
def compute_loss_at(fitter: Fitter, rows: Observations, values: Array, held_out: bool) -> float:
    """Return the prepared formula's loss at `values`, on the fitted or held-out rows."""
    count, loss = fitter.interpreter.parameter_count, 0.0
    for view in range(rows.views):
        copy_values(values[view * count : (view + 1) * count], fitter.trial.theta)
        loss += evaluate_loss(fitter, rows, view + held_out * rows.views, fitter.trial, False)
    return loss


@inner
def check_probes(fitter: Fitter, views: int, values: Array) -> bool:
    """Fill `failures` and `violations`; return whether all hard constraints pass."""
    count, groups, passed = fitter.interpreter.parameter_count, fitter.probes.groups, True
    for group in range(len(groups)):
        fitter.failures[group] = fitter.violations[group] = 0.0
    for view in range(views):
        copy_values(values[view * count : (view + 1) * count], fitter.trial.theta)
        evaluate_probes(fitter, fitter.trial)
    for group in range(len(groups)):
        fitter.failures[group] /= views
        passed &= fitter.failures[group] == 0 or groups[group].weight > 0
    return passed


@inner
def repair_fit(
    fitter: Fitter, rows: Observations, values: Array, options: OptimiserOptions, cutoff: float
) -> bool:
    """Refit with increasing penalties on failed checks; return whether all then pass."""
    count = fitter.interpreter.parameter_count
    # The penalty is in the target's units squared.
    units = rows.curvature or compute_loss_at(fitter, rows, values, False) / rows.spread**2
    for weight in REPAIR_PENALTY_WEIGHTS:
        fitter.penalty_weight, loss = weight * units, 0.0
        for view in range(rows.views):
            copy_values(values[view * count : (view + 1) * count], fitter.trial.theta)
            loss += run_descent(fitter, rows, view, options, cutoff, 0.0)
            copy_values(fitter.current.theta, values[view * count : (view + 1) * count])
        fitter.penalty_weight = 0.0
        if not loss < cutoff:
            return False
        if check_probes(fitter, rows.views, values):
            return True
    return False
