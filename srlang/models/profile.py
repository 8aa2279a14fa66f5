"""Profile-likelihood intervals for any smooth function of a model's parameters.

A limit is the extreme value of the function among the parameters whose deviance exceeds the least
by `(quantile*noise)²`. Each point of a profile minimises the deviance plus a stiff penalty that
holds the function near a target. All limits advance together, as blocks of one objective.
"""

import math
from collections.abc import Callable, Sequence
from itertools import batched
from typing import NamedTuple

import numpy as np

from srlang.compiled import Array
from srlang.fitting.count_losses import DiscreteLoss
from srlang.fitting.loss_codes import RowLoss
from srlang.models.fitted_formula import FittedFormula
from srlang.models.uncertainty import Uncertainty, linearise_equations
from srlang.objectives.levenberg_marquardt import StepControl, minimise
from srlang.objectives.objective import Evaluation, Objective, ParameterPrior

MAX_JOINT_PARAMETERS = 40  # that are fitted together; the time grows with their fourth power
_MAX_BATCH_CELLS = 2_000_000  # of the Jacobians of all blocks
_STIFFNESS = 20.0  # the penalty's standard deviation is this many times below the function's
_TOLERANCE = 0.005  # of the root of the excess deviance, relative; a secant step refines it
_MAX_ROUNDS, _MAX_STEPS = 24, 30
_MAX_GROWTH, _MAX_DISTANCE = 4.0, 1e4  # the second, in Wald half-widths, counts as infinite
_LEVEL_GAIN = 0.02  # of the height that remains; a smaller one over a doubling means an asymptote
_MIN_NOISE = 1e6  # times round-off; below it, round-off hides the deviance's curvature

type Function = Callable[[Array], tuple[float, Array]]  # a view's values to a value and a gradient


class Quantity(NamedTuple):
    view: int
    function: Function


class Interval(NamedTuple):
    low: float
    high: float
    is_open: tuple[bool, bool] = False, False  # the deviance never reached the threshold there


def compute_intervals(
    model: FittedFormula,
    uncertainties: Sequence[Uncertainty],
    quantities: Sequence[Quantity],
    level: float,
    method: str,
) -> list[Interval]:
    """Return each quantity's interval: by `method`, or else Wald's where there is no profile."""
    intervals, is_coupled = [], model.prior.shared.any()
    groups: dict[int, dict[int, float]] = {}  # Wald half-widths by index, for each separate fit
    for index, (view, function) in enumerate(quantities):
        known, (value, gradient) = uncertainties[view], function(model.values[view])
        margin = known.compute_quantile(level) * float(known.propagate_errors(gradient[None])[0])
        intervals.append(Interval(value - margin, value + margin))
        if 0 < margin < math.inf:
            groups.setdefault(0 if is_coupled else view, {})[index] = margin
    if method == "wald" or not _has_profile(model, uncertainties[0]):
        return intervals
    for view, margins in groups.items():
        views = range(len(model.values)) if is_coupled else [view]
        profile = _Profile(model, views, uncertainties[view], level)
        if profile.is_usable:
            found = profile.find_intervals([quantities[i] for i in margins], [*margins.values()])
            for index, interval in zip(margins, found, strict=True):
                intervals[index] = interval
    return intervals


def _has_profile(model: FittedFormula, uncertainty: Uncertainty) -> bool:
    """Whether the loss is a smooth likelihood of independent rows, free of equality constraints."""
    problem, shared = model.problem, model.prior.shared
    joint_count = np.where(shared, 1, len(model.values) if shared.any() else 1).sum()
    is_noisy = model.fit.loss > problem.all_rows.round_off * _MIN_NOISE**2
    return (
        problem.loss.has_absolute_sigma
        and problem.data.time is None
        and joint_count <= MAX_JOINT_PARAMETERS
        and (is_noisy or not (uncertainty.is_estimated and problem.loss.is_least_squares))
        and not any(equations.size for equations in linearise_equations(model))
    )


class _LimitSearch:
    """A safeguarded secant search for the distance at which one side of a profile reaches 1."""

    def __init__(self, quantity: Quantity, start: Array, centre: float, margin: float) -> None:
        self.quantity, self.start, self.centre, self.margin = quantity, start, centre, margin
        self.limit, self.is_active, self.is_open = centre + margin, True, False
        self._inside_values, self._retries = start, 2
        # Distances from the centre are in units of the signed `margin`.
        self._desired, self._lag = 1.0, 0.0
        self._inside, self._outside, self._last = 0.0, math.inf, (0.0, 0.0)

    @property
    def target(self) -> float:
        return self.centre + self.margin * (self._desired + self._lag)

    def resume(self, values: Array) -> None:
        """Keep the target for another round. If none converges, the limit stays unknown."""
        self.start = values
        self.limit = self.centre + self.margin * self._outside

    def update(self, values: Array, value: float, height: float) -> None:
        """Take a point of the profile: `height` is the root of its excess over the threshold's."""
        distance, (last_distance, last_height) = (value - self.centre) / self.margin, self._last
        progress = (distance - self._inside) / (self._desired - self._inside)
        is_level = distance > 2 * max(last_distance, 1) and last_height < 1
        is_level = is_level and abs(height - last_height) < _LEVEL_GAIN * (1 - height)
        is_unbounded = is_level or distance > _MAX_DISTANCE
        if height < 1 and (is_unbounded or progress < 0.01):  # the latter at a bound
            self.limit = self.margin * math.inf if is_unbounded else value
            self.is_active, self.is_open = False, True
            return
        if height < 1:
            self._inside, self._inside_values = distance, values
            if height < 0.8 and self._outside < 1.1 * distance and self._retries:
                # So steep a rise suggests a local minimum outside. Try again from nearby.
                self._outside, self._retries = math.inf, self._retries - 1
        elif distance > self._inside:
            self._outside = distance
        estimate = distance + (1 - height) * np.divide(
            distance - last_distance, height - last_height
        )
        self.start = self._inside_values
        is_close = abs(height - 1) < _TOLERANCE
        ceiling = min(self._outside, _MAX_GROWTH * self._inside or math.inf)
        if not self._inside < estimate < ceiling:
            middle = (self._inside + self._outside) / 2
            estimate = distance if is_close else min(middle, ceiling)
        self._lag = (
            min(max(self._desired + self._lag - distance, 0) / self._desired, 0.1) * estimate
        )
        self._desired, self._last = estimate, (distance, height)
        self.limit = float(self.centre + self.margin * estimate)
        self.is_active = not is_close and self._inside < (1 - 1e-4) * self._outside


class _Profile:
    """The deviance of some views, over the noise's variance, as a function of one joint vector."""

    def __init__(
        self, model: FittedFormula, views: Sequence[int], uncertainty: Uncertainty, level: float
    ) -> None:
        self.model, self.noise = model, uncertainty.noise
        self.view_rows = [model.problem.split[0][view] for view in views]
        self.rows, self.quantile = (
            np.concatenate(self.view_rows),
            uncertainty.compute_quantile(level),
        )
        values, shared = model.values[views], model.prior.shared
        numbers = np.arange(values.size).reshape(values.shape)
        firsts, columns = np.unique(np.where(shared, numbers[0], numbers), return_inverse=True)
        self.columns: Array = columns.reshape(values.shape)
        self.first_view = views[0]
        bounds = model.prior.bounds[:, firsts % len(shared)]
        self._prior = ParameterPrior(bounds, np.zeros(len(firsts), bool))
        self._control = StepControl(_MAX_STEPS, 1e-5 / len(self.rows), converged_damping=1e-3)

        start, objective = values.ravel()[firsts][None], _ProfileObjective(self, [None])
        best = minimise(objective, start, self._control, self._prior).values
        self._best, self._least = best[0], objective.compute_deviances(best)[0]
        # A fit that an inequality holds away from the optimum has another profile than this one.
        is_held = objective.compute_deviances(start)[0] > self._least + 1
        is_restricted = model.problem.constraints.probed or model.condition_margins
        self.is_usable = self._least < math.inf and not (is_held and is_restricted)

    def evaluate_quantity(self, quantity: Quantity, joint: Array) -> tuple[float, Array]:
        own, gradient = self.columns[quantity.view - self.first_view], np.zeros(len(joint))
        value, gradient[own] = quantity.function(joint[own])
        return value, gradient

    @np.errstate(all="ignore")
    def find_intervals(self, quantities: list[Quantity], margins: list[float]) -> list[Interval]:
        searches = [
            _LimitSearch(
                each, self._best, self.evaluate_quantity(each, self._best)[0], side * margin
            )
            for each, margin in zip(quantities, margins, strict=True)
            for side in (-1, 1)
        ]
        batch_size = max(_MAX_BATCH_CELLS // (len(self.rows) * len(self._best)), 1)
        for _ in range(_MAX_ROUNDS):
            for batch in batched([s for s in searches if s.is_active], batch_size, strict=False):
                objective = _ProfileObjective(self, batch)
                starts = np.array([search.start for search in batch])
                found = minimise(objective, starts, self._control, self._prior).values
                excess = np.maximum(objective.compute_deviances(found) - self._least, 0)
                heights, is_falling = excess**0.5 / self.quantile, objective.find_unconverged()
                for search, values, height, resumes in zip(
                    batch, found, heights, is_falling, strict=True
                ):
                    if resumes and height > 1:  # only a converged fit shows that a value is outside
                        search.resume(values)
                    else:
                        search.update(
                            values, self.evaluate_quantity(search.quantity, values)[0], height
                        )
        intervals = []
        for (view, function), (low, high) in zip(
            quantities, batched(searches, 2, strict=True), strict=True
        ):
            reported = function(self.model.values[view])[0]  # shrunk, rounded or biased, maybe
            ends = np.fmin(low.limit, reported), np.fmax(high.limit, reported)
            intervals.append(Interval(float(ends[0]), float(ends[1]), (low.is_open, high.is_open)))
        return intervals


class _ProfileObjective(Objective):
    """Block i is the whole profile's deviance, plus the penalty of `searches[i]`, if any."""

    def __init__(self, profile: _Profile, searches: Sequence[_LimitSearch | None]) -> None:
        self._profile, self._searches, problem = profile, searches, profile.model.problem
        self._pointwise = profile.model.build_objective(profile.view_rows * len(searches))
        self._loss, self._y = problem.loss, problem.data.y[profile.rows]
        sigma = problem.data.weighting_sigma
        self._sigma = None if sigma is None else sigma[profile.rows]
        self._row_columns = np.repeat(profile.columns, [*map(len, profile.view_rows)], axis=0)
        self._bias, self._losses = 0.0, list[Array]()
        if isinstance(self._loss, DiscreteLoss):
            self._saturated = self._loss.compute_log_likelihoods(self._y, self._y, self._sigma)
        elif (
            self._loss.row_loss == RowLoss.SQUARED and self._loss.floor < math.inf and sigma is None
        ):
            # Weights from measured values lower a fit by twice the squared relative noise.
            self._bias = 2 * profile.noise**2 * self._y / self._loss.get_error_scale(self._y)
        elif self._loss.row_loss == RowLoss.LOGARITHMIC and problem.infers_noise:
            self._bias = profile.noise**2 / 2  # the formula is then the mean, and not the median

    def _compute_residuals(self, values: Array) -> tuple[Array, Array, Array]:
        """Return each block's deviance, residuals and Jacobian by its views' own parameters."""
        profile, shape = self._profile, (len(values), len(self._y))
        by_view = values[:, profile.columns].reshape(-1, profile.columns.shape[1])
        residuals, jacobian, scales = self._pointwise.compute_residuals(by_view)
        residuals = residuals.reshape(shape) + self._bias
        if isinstance(self._loss, DiscreteLoss):
            mean = self._y - residuals * scales.reshape(shape)
            rows = 2 * (
                self._saturated - self._loss.compute_log_likelihoods(self._y, mean, self._sigma)
            )
        else:
            rows = residuals**2
        return rows.sum(axis=1) / profile.noise**2, residuals, jacobian.reshape(*shape, -1)

    @np.errstate(all="ignore")
    def compute_deviances(self, values: Array) -> Array:
        return self._compute_residuals(values)[0]

    def evaluate(self, values: Array) -> Evaluation:
        profile, (deviances, residuals, jacobian) = self._profile, self._compute_residuals(values)
        penalties = np.zeros((len(values), values.shape[1] + 1))
        for penalty, search, joint in zip(penalties, self._searches, values, strict=True):
            if search:
                value, gradient = profile.evaluate_quantity(search.quantity, joint)
                weight = _STIFFNESS * profile.quantile / abs(search.target - search.centre)
                penalty[:-1], penalty[-1] = weight * gradient, weight * (search.target - value)

        def linearise() -> Array:
            matrices = np.zeros((len(values), len(self._y) + 1, values.shape[1] + 1))
            matrices[:, np.arange(len(self._y))[:, None], self._row_columns] = jacobian
            matrices[:, :-1, -1] = residuals
            matrices /= profile.noise
            matrices[:, -1] = penalties
            return np.linalg.qr(np.nan_to_num(matrices), mode="r")

        self._losses.append(deviances + penalties[:, -1] ** 2)
        return Evaluation(self._losses[-1], linearise)

    def find_unconverged(self) -> Array:
        """Return a mask of the blocks whose loss was still falling when the steps ran out."""
        if len(self._losses) < _MAX_STEPS:
            return np.zeros(len(self._searches), bool)
        records = np.fmin.accumulate(self._losses)
        return records[_MAX_STEPS * 3 // 4] - records[-1] > _TOLERANCE
