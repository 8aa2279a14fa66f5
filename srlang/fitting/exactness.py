"""The one definition of an exact fit: every residual is within the round-off of its own row.

A row's round-off is that of evaluating the formula in float64, plus that of the format in which the
table was stored: float32, or 6 to 15 significant digits.
"""

from collections.abc import Mapping
from decimal import Decimal
from functools import cached_property
from typing import NamedTuple

import numpy as np

from srlang.compiled import Array
from srlang.data.dataset import Data
from srlang.expr.expression import Expr, Op
from srlang.expr.operators import OPERATORS, evaluate
from srlang.fitting.losses import RELATIVE_ROUND_OFF
from srlang.fitting.observations import Observations
from srlang.fitting.sampling import compute_spread

_OPERATION_ERROR = 8 * float(np.finfo(float).eps)  # relative, of one value or one operation
_FIT_AMPLIFICATION = 100  # a converged fit's residuals exceed the round-off by at most this factor
_MAX_AMPLIFICATION = 1e4  # of round-off by cancellation, here or in the formula that made the data
_MAX_RELATIVE_ERROR = 5e-5  # of a row before the correction; four displayed digits cannot show it
_MAX_SPREAD_SHARE = 1e-3  # larger residuals are not round-off, whatever the format
_STORED_DIGITS = range(6, 16)  # with fewer, values are measured or exact; with more, float64
_FORMAT_SAMPLE_SIZE, _MAX_CHECKED_ROWS = 256, 20_000
_ROWS_PER_PARAMETER = 4  # on fewer, an approximation can match all the stored digits

MAX_EXACT_ERROR = (
    _FIT_AMPLIFICATION * RELATIVE_ROUND_OFF
)  # relative RMS error of an exact float64 fit


def get_negligible_loss(rows: Observations) -> float:
    """The deviance below which fits differ by float64 round-off, so that optimisation can end.

    It is a mean, so it does not show that a fit is exact: `ExactnessTest` does.
    """
    return rows.round_off * _FIT_AMPLIFICATION**rows.power


def get_loss_floor(rows: Observations) -> float:
    """The deviance at which formulas tie. It is lower if large rows would hide small ones."""
    sizes = np.abs(rows.target[rows.target != 0])
    ratio = sizes.min() / sizes.max() * _MAX_AMPLIFICATION if sizes.size else 1.0
    return rows.round_off * float(np.clip(ratio, 1 / _FIT_AMPLIFICATION, 1)) ** rows.power


def may_be_exact(rows: Observations, loss: Array | float) -> Array:
    """A necessary condition on the deviance, which saves evaluating most formulas."""
    limit = max(_MAX_SPREAD_SHARE**rows.power * rows.baseline, get_negligible_loss(rows))
    return np.less_equal(loss, limit)


class StorageFormat(NamedTuple):
    """How a column was rounded. `digits` is 0 if it shows no decimal rounding."""

    digits: int = 0  # significant
    decimals: int = 0
    is_float32: bool = False

    @classmethod
    def detect(cls, column: Array) -> StorageFormat:
        sample = column[:: len(column) // _FORMAT_SAMPLE_SIZE + 1]
        numbers = [Decimal(repr(value)).normalize().as_tuple() for value in sample.tolist()]
        digits = max(len(each.digits) for each in numbers)
        with np.errstate(over="ignore"):
            single = sample.astype(np.float32)
        is_binary = (single == sample).all() and (single.view(np.uint32) & 1).any()
        if digits >= 8 and (is_binary or (single.astype(str).astype(float) == sample).all()):
            return cls(is_float32=bool((sample % 1).any() or np.abs(sample).max() > 2**24))
        decimals = max(-int(each.exponent) for each in numbers)
        return cls(digits, decimals) if digits in _STORED_DIGITS else cls()

    def matches(self, other: StorageFormat) -> bool:
        if self.digits and other.digits:
            return self.digits == other.digits or self.decimals == other.decimals
        return self == other

    def bound_error(self, values: Array) -> Array:
        """Half a unit of the last digit, with a margin. Integers written in full have no error."""
        if not self.digits:
            return np.abs(values) * (2 * float(np.finfo(np.float32).eps) * self.is_float32)
        exponents = np.maximum(np.floor(np.log10(np.abs(values))) + 1 - self.digits, -self.decimals)
        return 0.75 * 10.0**exponents * ((exponents > 0) | (self.decimals > 0))


class ExactnessTest:
    def __init__(self, data: Data) -> None:
        self._data, self._target_format = data, StorageFormat.detect(data.y)
        # If the target has another format than an input, it was computed from the stored input.
        formats = zip(data.features, map(StorageFormat.detect, data.X.T), strict=True)
        self._input_formats = {name: f for name, f in formats if f.matches(self._target_format)}
        self._max_error = _MAX_SPREAD_SHARE * compute_spread(data.y)

    @property
    def is_target_rounded(self) -> bool:
        return self._target_format != StorageFormat()

    @cached_property
    def distinct_row_count(self) -> int:
        data = self._data.select_rows(np.arange(min(len(self._data.y), _MAX_CHECKED_ROWS)))
        return len(np.unique(np.column_stack([data.X, data.y]), axis=0))

    def is_exact(self, form: Expr, values: Array) -> bool:
        """Return whether `form` is within round-off on more rows than it has parameters."""
        if self._data.classes is not None or self._data.trials is not None:
            return False  # classes that one threshold separates are fitted by ever larger numbers
        has_spare_rows = self.distinct_row_count > values.size + 1 or not form.get_names()
        return has_spare_rows and self.is_within_round_off(form, values)

    @np.errstate(all="ignore")
    def is_within_round_off(self, form: Expr, values: Array) -> bool:
        """`form` names its parameters as SHARED leaves, and `values` has a row for each view."""
        data = self._data
        is_rounded = self.distinct_row_count >= _ROWS_PER_PARAMETER * (values.size + 2)
        for view, view_values in enumerate(values):
            rows = slice(None) if data.view_of_row is None else data.view_of_row == view
            columns = {name: data.X[rows, data.features.index(name)] for name in form.get_names()}
            if not self._check_view(form, view_values, columns, data.y[rows], is_rounded):
                return False
        return True

    def _check_view(
        self, form: Expr, values: Array, columns: Mapping[str, Array], y: Array, is_rounded: bool
    ) -> bool:
        names = form.get_names(Op.SHARED)

        def compute_residuals(trial: Array) -> Array:
            return y - evaluate(form, columns, dict(zip(names, trial, strict=True)))

        errors, own_error = np.abs(compute_residuals(values)), _OPERATION_ERROR * np.abs(y)
        if not (errors <= self._max_error + own_error).all():
            return False
        if (errors <= own_error).all():
            return True
        if len(y) > _MAX_CHECKED_ROWS:
            worst = [errors.argmax(), np.nanargmax(errors / own_error)]
            rows = np.append(np.arange(0, len(y), len(y) // _MAX_CHECKED_ROWS + 1), worst)
            y, errors, own_error = y[rows], errors[rows], own_error[rows]
            columns = {name: column[rows] for name, column in columns.items()}

        parameters = dict(zip(names, values, strict=True))
        own_error = own_error + _propagate_errors(form, columns, parameters, {})
        typical = np.median(own_error)
        tolerance: Array = np.clip(typical, own_error, _MAX_AMPLIFICATION * own_error)
        if is_rounded and self.is_target_rounded:
            tolerance += self._target_format.bound_error(y)
            tolerance += _propagate_errors(form, columns, parameters, self._input_formats)
        # An ill-conditioned formula, such as sin(1e15*x), must not pass by its own round-off.
        stored = self._target_format.bound_error(y) + _OPERATION_ERROR * np.abs(y)
        tolerance = np.fmin(tolerance, _MAX_AMPLIFICATION * stored.max()) + np.finfo(float).tiny
        if (errors <= tolerance).all():
            return True

        # Least squares spreads the round-off of large rows to small ones through the parameters.
        # Gauss-Newton steps that weigh each row by its tolerance take that out again.
        max_residual = (
            _FIT_AMPLIFICATION * tolerance + _MAX_RELATIVE_ERROR / _OPERATION_ERROR * own_error
        )
        if (
            not names
            or (errors > np.minimum(max_residual, _FIT_AMPLIFICATION * tolerance.max())).any()
        ):
            return False
        steps, residuals = np.diag(1e-6 * values), compute_residuals(values)
        jacobian = np.array(
            [(residuals - compute_residuals(values + s)) / tolerance for s in steps]
        )
        if not np.isfinite(jacobian).all() or not np.isfinite(residuals / tolerance).all():
            return False
        inverse = steps @ np.linalg.pinv(jacobian.T, rcond=1e-14)
        for _ in range(3):
            values = values + inverse @ (compute_residuals(values) / tolerance)
        return bool((np.abs(compute_residuals(values)) <= tolerance).all())


def _propagate_errors(
    form: Expr,
    columns: Mapping[str, Array],
    parameters: Mapping[str, float],
    formats: Mapping[str, StorageFormat],
) -> Array:
    """A first-order bound on each row's evaluation error, by running error analysis."""

    def combine(node: Expr, args: list[tuple[Array, Array]]) -> tuple[Array, Array]:
        if node.op == Op.VARIABLE:
            value = columns[node.name]
            error = formats.get(node.name, StorageFormat()).bound_error(value)
        elif not args:
            value, error = np.array(parameters.get(node.name, node.value)), np.array(0.0)
        else:
            function, operands = OPERATORS[node.op].value, [value for value, _ in args]
            value, error = function(*operands), np.array(0.0)
            for index, (operand, step) in enumerate(args):
                moved = function(*operands[:index], operand + step, *operands[index + 1 :])
                error = error + np.nan_to_num(np.abs(moved - value), posinf=0.0)
        return value, error + _OPERATION_ERROR * np.abs(value)

    return form.fold(combine)[1]
