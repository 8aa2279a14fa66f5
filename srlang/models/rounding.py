"""Models with rounded numbers, and how many digits a display needs."""

from numbers import Integral

import numpy as np

from srlang.compiled import Array
from srlang.errors import SrlangError
from srlang.expr.expression import Expr, Op
from srlang.expr.printing import format_number, round_for_display
from srlang.fitting.exactness import MAX_EXACT_ERROR
from srlang.fitting.formula_fit import score_predictions
from srlang.models.model import Model
from srlang.models.textbook.canonicalization import preserves_proofs
from srlang.models.textbook.trial_rows import subsample_model

_MIN_DIGITS, _DIGITS_OF_EXACT_NUMBERS, _MAX_DIGITS = 4, 6, 17
_LOSS_TOLERANCE, _SIGMA_TOLERANCE = 0.04, 0.1  # relative error that rounding may add
_EXACT_TOLERANCE = 1e-3


def round_parameters(model: Model, digits: int) -> Model:
    if not isinstance(digits, Integral) or digits < 1:
        raise SrlangError(f"`digits` must be a whole number of at least 1, not {digits!r}.")

    def round_values(values: Array) -> Array:
        short = [float(format_number(value, min(digits, _MAX_DIGITS))) for value in values.flat]
        return np.reshape(short, values.shape).clip(*model.prior.bounds)

    rounded = model.with_values(round_values(model.values))
    if population := model.fitted_population:
        typical = round_values(population.typical_values)
        rounded.fitted_population = population.move_to(rounded.values, typical)
    return rounded


def round_as_displayed(model: Model, digits: int) -> Model:
    """Return `model` as displayed with `digits`: its literals are rounded too."""
    form = model.form.map_leaves(
        lambda x: (
            Expr(x.op, (), x.name, round_for_display(x.value, digits)) if x.op == Op.NUMBER else x
        )
    )
    values = [round_for_display(value, digits) for value in model.values.ravel().tolist()]
    return Model(model.problem, form, np.reshape(values, model.values.shape), model.bounds)


def find_display_digits(model: Model) -> int:
    """Return the fewest digits, at least four, that preserve the fit and the proofs."""
    if not model.is_finite:
        return _MIN_DIGITS
    for digits in range(_MIN_DIGITS, _DIGITS_OF_EXACT_NUMBERS + 1):
        if _is_lossless(model, digits):
            return digits
    is_exact = model.problem.exactness.is_within_round_off
    needs_exactness = is_exact(model.form, model.values)
    trials = dict.fromkeys([subsample_model(model), model])  # test the subsample first
    allowed = {trial: _compute_max_loss(trial) for trial in trials}
    for digits in range(_MIN_DIGITS, _MAX_DIGITS):
        fits = all(
            round_as_displayed(trial, digits).fit.loss <= limit for trial, limit in allowed.items()
        )
        shown = round_as_displayed(model, digits)
        if fits and needs_exactness and _has_dropped_zeros(model, digits):
            fits = is_exact(shown.form, shown.values)
        if fits and preserves_proofs(shown, model):
            return digits
    return _MAX_DIGITS


def _is_lossless(model: Model, digits: int) -> bool:
    """Return whether `digits` represent all the model's numbers exactly."""
    return all(round_for_display(value, digits) == value for value in _list_numbers(model))


def _has_dropped_zeros(model: Model, digits: int) -> bool:
    """Return whether a rounded number looks exact, as 2 does for 2.0000234."""
    shown = {value: round_for_display(value, digits) for value in _list_numbers(model)}
    return any(
        short == round_for_display(value, digits - 2) and abs(short / value - 1) > MAX_EXACT_ERROR
        for value, short in shown.items()
    )


def _list_numbers(model: Model) -> list[float]:
    numbers = [node.value for node in model.form.iter_nodes() if node.op == Op.NUMBER]
    return [*filter(None, [*model.values.ravel().tolist(), *numbers])]


def _compute_max_loss(model: Model) -> float:
    """Return the loss allowed after rounding; an exact fit may have 0.1% relative error."""
    data, rows, loss = model.problem.data, model.problem.all_rows, model.fit.loss
    if data.sigma is not None:
        tolerance = score_predictions(rows, data.y + _SIGMA_TOLERANCE * data.sigma)[0]
        return (1 + _LOSS_TOLERANCE) * loss + tolerance
    inward = (np.median(data.y) - data.y).clip(-np.abs(data.y), np.abs(data.y))
    inward = inward if inward.any() else -data.y
    if model.problem.exactness.is_within_round_off(model.form, model.values):
        return loss + score_predictions(rows, data.y + _EXACT_TOLERANCE * inward)[0]
    return (1 + _LOSS_TOLERANCE) * loss
