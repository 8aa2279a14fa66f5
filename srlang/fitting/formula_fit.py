"""Fitting one formula, and scoring one set of predictions. Neither needs a search."""

import math
import threading
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from srlang.compiled import Array, inner, kernel, make_record_dtype
from srlang.compiled.lanes import WIDTH, load, multiply_add, splat, sum_lanes
from srlang.compiled.random import reseed
from srlang.expr.expression import Expr, Op
from srlang.expr.tape import to_tape
from srlang.fitting.assessment import compute_held_out_loss, compute_soft_factor, repair_copy
from srlang.fitting.fitter import WORK_PER_CALL, Fitter
from srlang.fitting.observations import Observations
from srlang.fitting.optimiser import (
    OptimiserOptions,
    check_probes,
    compute_loss_at,
    copy_values,
    fit_all_views,
    prepare_fit,
)
from srlang.fitting.probes import Probes
from srlang.fitting.row_losses import compute_row_losses

_OUTCOME = make_record_dtype(loss=np.float64, held_out_loss=np.float64, soft_factor=np.float64)
_REUSED_SIZE = 128
_thread_local = threading.local()


class Fit(NamedTuple):
    values: Array  # one row of parameters for each view
    loss: float  # the deviance, which is 0 for a perfect fit
    held_out_loss: float
    soft_factor: float  # what soft constraints multiply the loss by; inf if a hard one fails


def fit_formula(
    rows: Observations,
    tape: Array,
    values: Array,
    options: OptimiserOptions,
    probes: Probes | None = None,
    bounds: Array | None = None,
) -> Fit:
    """Fit from `values[view, parameter]`, NaN where unknown, and repair what fails the `probes`.

    `bounds` holds a row of lower and a row of upper limits on the parameters.
    """
    fitted, outcomes = fit_starts(rows, tape, values[None], options, probes, bounds)
    return Fit(fitted[0], *outcomes[0].item())


def fit_starts(
    rows: Observations,
    tape: Array,
    starts: Array,
    options: OptimiserOptions,
    probes: Probes | None = None,
    bounds: Array | None = None,
    seed: int = 0,
) -> tuple[Array, Array]:
    """Fit from each of `starts[start, view, parameter]`: the values, and the rest of each Fit."""
    fitter, values = _get_fitter(len(tape), probes, bounds), np.array(starts, float, order="C")
    outcomes, scratch, done = np.zeros(len(starts), _OUTCOME), np.zeros(values[0].size), 0
    while done < len(starts):
        done = _fit_next_starts(
            fitter, rows, tape, values.ravel(), scratch, options, seed, outcomes, done
        )
    return values, outcomes


@kernel
def _fit_next_starts(
    fitter: Fitter,
    rows: Observations,
    tape: Array,
    starts: Array,
    scratch: Array,
    options: OptimiserOptions,
    seed: int,
    outcomes: Array,
    start: int,
) -> int:
    """Fit from `start` on until `WORK_PER_CALL` is spent, and return the next start."""
    fitter.work = 0
    while start < len(outcomes) and fitter.work < WORK_PER_CALL:
        values, outcome = starts[start * len(scratch) : (start + 1) * len(scratch)], outcomes[start]
        reseed(fitter.random, (seed >> 1) + start)
        prepare_fit(fitter, rows, tape)
        loss = fit_all_views(fitter, rows, tape, values, options, math.inf)
        passes = loss < math.inf and check_probes(fitter, rows.views, values)
        if not passes and loss < math.inf and options.steps > 0 and len(values) > 0:
            passes = repair_copy(fitter, rows, values, scratch, options, math.inf)
            if passes:
                copy_values(scratch, values)
                loss = compute_loss_at(fitter, rows, values, False)
        outcome.loss, outcome.held_out_loss = (
            loss,
            compute_held_out_loss(fitter, rows, values, loss),
        )
        outcome.soft_factor = (
            compute_soft_factor(fitter, rows, values, scratch, loss) if passes else math.inf
        )
        start += 1
    return start


def _get_fitter(size: int, probes: Probes | None, bounds: Array | None) -> Fitter:
    """Return a Fitter, cached per thread if possible, since allocation outweighs a fit."""
    if bounds is not None:
        fitter = Fitter(size, probes)
        fitter.bounded, fitter.lower, fitter.upper = True, bounds[0], bounds[1]
        return fitter
    if size > _REUSED_SIZE:
        return Fitter(size, probes)
    if not hasattr(_thread_local, "fitter"):
        _thread_local.fitter = Fitter(_REUSED_SIZE)
    _thread_local.fitter.set_probes(probes)
    return _thread_local.fitter


def form_to_tape(form: Expr, features: Sequence[str]) -> Array:
    """Return `form` as a tape with single-use parameters as PARAM, to be solved exactly."""
    uses = Counter(node.name for node in form.iter_nodes() if node.op == Op.SHARED)
    once = {name for name, count in uses.items() if count == 1}
    freed = form.map_leaves(lambda x: Expr(Op.PARAM) if x.op == Op.SHARED and x.name in once else x)
    return to_tape(freed, features)


def score_predictions(rows: Observations, predictions: Array) -> tuple[float, float]:
    """The loss and the held-out loss of predictions for all the data's rows."""
    means, (fitted, end) = rows.compute_output(predictions), rows.starts[[rows.views, rows.parts]]
    loss = _compute_deviance(rows, means, 0, fitted)
    return loss, _compute_deviance(
        rows, means, fitted, end
    ) if rows.validated and loss < math.inf else loss


@kernel
def _compute_deviance(rows: Observations, means: Array, first: int, end: int) -> float:
    return _sum_losses(rows, means, first, end)  # lanes load from a Span, not from an array


@inner
def _sum_losses(rows: Observations, means: Array, first: int, end: int) -> float:
    loss = splat(0.0)
    for i in range(first, end, WIDTH):
        weight = load(rows.root_weight, i)
        y, mean, extra = load(rows.target, i), load(means, i), load(rows.extra, i)
        losses = compute_row_losses(rows.loss, y, mean, extra, rows.power, 0.0)[0]
        loss = multiply_add(losses, weight * weight, loss)
    return sum_lanes(loss) if sum_lanes(loss) < math.inf else math.inf
