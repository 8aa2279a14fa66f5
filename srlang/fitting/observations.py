"""Rows of data as the interpreter reads them, with their weights in the loss."""

from collections.abc import Sequence
from itertools import count

import numpy as np

from srlang.compiled import Array, ArrayField, Flag, Float, Int, Struct, make_record_dtype
from srlang.compiled.lanes import WIDTH, allocate_aligned, pad_count
from srlang.expr.expression import Op
from srlang.expr.tape import TOKEN, to_tape
from srlang.fitting.interpreter import PREDICTION
from srlang.fitting.loss_codes import PREDICTED, TARGET
from srlang.fitting.losses import Columns, Loss
from srlang.fitting.row_losses import is_logarithmic, is_squared
from srlang.fitting.sampling import compute_sampling_rates, compute_spread, sample_systematically

_MIN_MINIBATCH, _MAX_MINIBATCH = 32, 96  # rows
_SIGN_BARRIER = 1e-6  # a prediction of the wrong sign costs more than any ratio of two floats
_block_ids = count(step=1 << 32)


def allocate_block_id() -> int:
    """Return a unique id. Plus a row offset, it is the interpreter's cache key."""
    return next(_block_ids)


def _sample_minibatch(rows: Array, counts: Array, scaled: Array) -> tuple[Array, Array]:
    """Return about a fifth of `rows`, and their importance weights."""
    size = min(max(len(rows) // 5 // WIDTH * WIDTH, _MIN_MINIBATCH), _MAX_MINIBATCH, len(rows))
    rates = compute_sampling_rates(scaled[rows], counts)
    picks = sample_systematically(scaled[rows], counts * rates, size)
    return rows[picks], counts.sum() / np.sum(1 / rates[picks]) / rates[picks]


def _rotate_to_max_weight(rows: Array, counts: Array, errors: Array) -> tuple[Array, Array]:
    """Put the row of highest weight first, since the Jacobian is centred on that row."""
    first = int(errors[rows].argmin()) if len(rows) else 0
    return np.roll(rows, -first), np.roll(counts, -first)


class Observations(Struct):
    """Rows in parts: one for each view to fit to, then, with validation, one for each to rank on,
    then a *minibatch* of each view: a few of its rows, on which guesses are tried cheaply.

    A part is padded to whole lanes with copies of a row that weigh nothing. The views' losses add
    up to the mean loss.
    """

    inputs = ArrayField(np.float64)
    stride = Int()
    target = ArrayField(np.float64)
    extra = ArrayField(np.float64)  # see RowLoss
    root_weight = ArrayField(np.float64)
    starts = ArrayField(np.int64)
    views = Int()
    validated = Flag()
    parts = Int()  # without the minibatches
    first_minibatch = Int()  # 0 if the rows are few enough to be their own minibatch
    limits = ArrayField(
        make_record_dtype(low=np.float64, high=np.float64, shared=np.bool_)
    )  # of named parameters
    loss = Int()
    loss_tape = ArrayField(TOKEN)  # of a custom loss; see `load_loss`
    power = Float()  # the loss's own, but at most 2
    smoothing = Float()  # at the start of a fit
    spread = Float()  # the target's standard deviation, or its size if it is constant
    baseline = Float()  # about the loss of the best constant
    round_off = Float()  # the loss of predictions with round-off error only
    curvature = Float()  # the loss of an error of 1 on every row, if it is quadratic; else 0
    block_id = Int()

    def __init__(
        self,
        columns: Sequence[Array],
        target: Array,
        sigma: Array | None,
        loss: Loss,
        fitted: Sequence[Array],
        held_out: Sequence[Array] = (),
        row_weights: Array | None = None,
        other_columns: Columns | None = None,
    ) -> None:
        """`fitted` and `held_out` list the row indices of each view.

        In a subsample, `row_weights` is the number of data rows that each row represents.
        """
        scaled, units = (
            loss.transform_target(target),
            np.broadcast_to(loss.get_error_scale(target), len(target)),
        )
        is_whole = row_weights is None  # so any rows that are not listed are outliers
        row_weights = np.broadcast_to(1.0 if row_weights is None else row_weights, len(target))
        parts = [(rows, row_weights[rows]) for rows in (*fitted, *held_out)]
        self.views, self.parts, self.validated = len(fitted), len(parts), bool(held_out)
        if sum(map(len, fitted)) >= 3 * _MIN_MINIBATCH * len(fitted):
            self.first_minibatch = len(parts)
            parts += [
                _sample_minibatch(*part, scaled) if len(part[0]) else part
                for part in parts[: self.views]
            ]
        parts = [_rotate_to_max_weight(*part, units if sigma is None else sigma) for part in parts]
        self.starts = np.cumsum([0, *(pad_count(len(rows)) for rows, _ in parts)])
        rows = np.concatenate([np.resize(rows, pad_count(len(rows))) for rows, _ in parts])
        self.stride, self.loss, self.block_id = len(rows), loss.row_loss, allocate_block_id()
        others, first_other = other_columns or {}, len(columns)
        columns = [*columns, target, *others.values()] if loss.formula else columns
        self.inputs = allocate_aligned(len(columns) * len(rows))
        for column, out in zip(columns, self.inputs.reshape(-1, len(rows)), strict=True):
            np.take(column, rows, out=out, mode="clip")
        self.row_numbers, self.target = rows, target[rows]
        self._loss, self._others = loss, {name: values[rows] for name, values in others.items()}
        sigma = None if sigma is None else sigma[rows]
        self.extra = loss.compute_extra_values(self.target, sigma, self._others)

        weight = np.concatenate([np.pad(n, (0, -len(n) % WIDTH)) for _, n in parts])
        if sigma is not None:
            errors = sigma / units[rows]
            weight *= (errors.min() / errors) ** loss.power
        for group in np.split(weight, self.starts[[self.views, self.parts]]):
            group /= group.sum() or 1
        used = np.concatenate([*fitted, *held_out]) if is_whole else slice(None)
        self.spread = compute_spread(target[used])
        self._set_scales(loss, np.sqrt(weight), units[rows], compute_spread(scaled[used]))
        self.min_loss = np.zeros(2)  # what the loss exceeds the deviance by: fitted, and held out
        if loss.formula:
            self._set_loss_formula(loss, weight, first_other)

    def _set_scales(self, loss: Loss, root_share: Array, units: Array, spread: float) -> None:
        by_ratios, fitted = is_logarithmic(self.loss), slice(self.starts[self.views])
        self.root_weight = root_share if by_ratios else root_share / units ** (loss.power / 2)
        self.power, self.baseline = min(loss.power, 2), spread**loss.power
        self.smoothing = _SIGN_BARRIER if by_ratios else 1e-3 * self.spread
        per_error = (root_share / units)[fitted]
        self.round_off = loss.estimate_round_off(
            float(np.linalg.norm(per_error * self.target[fitted]))
        )
        if by_ratios or is_squared(self.loss):
            self.curvature = float(per_error @ per_error) if (units != 1).any() else 1.0

    def _set_loss_formula(self, loss: Loss, weight: Array, first_column: int) -> None:
        assert loss.formula is not None
        tape = to_tape(loss.formula, [PREDICTED, TARGET, *self._others])
        symbols = np.where(tape["symbol"] == 0, PREDICTION, tape["symbol"] - 1 + first_column)
        tape["symbol"] = np.where(tape["op"] == Op.VARIABLE, symbols, 0)
        self.loss_tape = tape
        self.baseline, self.round_off = loss.compute_scales(self.target, self.extra, self._others)
        self.smoothing = 1e-3 * self.baseline if self.power < 2 else self.round_off
        groups = np.split(weight * self.extra, self.starts[[self.views, self.parts]])
        self.min_loss = np.array([group.sum() for group in groups[:2]])

    def scale_loss(self, factor: float) -> None:
        self.root_weight = self.root_weight * factor**0.5
        for name in "baseline", "round_off", "curvature":
            setattr(self, name, getattr(self, name) * factor)

    def compute_output(self, predictions: Array) -> Array:
        """Return the interpreter's output for `predictions` of all the data's rows."""
        return self._loss.compute_output(predictions[self.row_numbers], self.target, self._others)
