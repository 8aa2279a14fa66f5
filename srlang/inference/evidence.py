"""A formula's log posterior: its prior times the probability of the data, given it alone."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from srlang.compiled import Array
from srlang.expr.expression import Expr, Op
from srlang.fitting.losses import CORE, Absolute, Loss, RelativeWithFloor
from srlang.inference.evidence_rows import get_evidence_rows
from srlang.inference.noise_model import ROUND_OFF, NoiseModel, StabilisedObjective, estimate_noise
from srlang.inference.parameter_scales import find_parameter_roles
from srlang.inference.pooling import pool_views, whiten_rows
from srlang.inference.population import ViewPopulation
from srlang.inference.prior_components import StandardisedFit, integrate_law, integrate_regression
from srlang.inference.structure_prior import StructurePrior
from srlang.inference.view_deviance import build_view_deviance
from srlang.objectives.levenberg_marquardt import StepControl, minimise
from srlang.objectives.objective import ParameterPrior, Residuals
from srlang.objectives.pointwise import PointwiseObjective
from srlang.problem.problem import Problem

_OUTLIER_DEVIATIONS = 4.5
_MAX_NOISE_ROUNDS, _MAX_SCALE_ROWS = 3, 256
_MAX_SCANNED_ROWS = 512  # times views; more rows fix the noise well enough for all formulas


class FitSummary(NamedTuple):
    """A formula with `values[view, parameter]` that minimise the loss of `problem`."""

    problem: Problem
    form: Expr
    values: Array
    prior: ParameterPrior  # bounds and sharing
    deviance: float  # on all fitted rows


@dataclass(frozen=True, eq=False)
class Evidence:
    log_posterior: float  # up to a constant that is the same for all formulas
    values: Array  # the posterior mode, for the views of the evidence rows
    noise: NoiseModel
    roots: Array | None = None  # [view, parameter, any]: times its transpose, the covariance
    freedom: float = math.inf  # of the estimate of `noise.scale`
    precisions: Array | None = (
        None  # of the priors around 0 that shrank `values`, times the variance
    )
    residuals: Array | None = None  # standardised, on the evidence rows; 0 for outliers
    loss: Loss | None = None  # in whose units `residuals` and `noise.scale` are
    unexplained_share: float = 0.0  # the residuals' size, over the target's spread
    population: ViewPopulation | None = None  # of the views; `roots` are then its typical values'


def has_own_noise(problem: Problem) -> bool:
    """Whether each formula is scored with the noise that it implies, and not with the search's."""
    return problem.infers_noise and len(problem.data.y) * problem.views <= _MAX_SCANNED_ROWS


def can_pool(problem: Problem) -> bool:
    """Whether the evidence decides which parameters the views share."""
    is_inferred = problem.space.weighted or problem.has_population
    has_likelihood = problem.loss.is_likelihood and not problem.data.input_sigma
    return problem.views > 1 and is_inferred and has_likelihood


@np.errstate(all="ignore")
def compute_evidence(fitted: FitSummary, estimates_noise: bool, pools: bool = False) -> Evidence:
    """Return the evidence under the noise that `fitted` implies, or else under its problem's.

    With `pools`, the views' parameters are draws from a population, and otherwise independent.
    """
    linearisation = _LinearisedFit(fitted)
    if not linearisation.is_finite:
        return Evidence(-math.inf, fitted.values, NoiseModel())
    if estimates_noise:
        linearisation.fit_noise()
    structure = StructurePrior(fitted.problem)
    costs = (
        structure.compute_law_cost(fitted.form),
        structure.compute_regression_cost(fitted.form),
    )
    try:
        if pools and can_pool(fitted.problem) and fitted.values.size:
            linearisation.pool_views()
        return linearisation.integrate(*costs)
    except np.linalg.LinAlgError:
        return Evidence(-math.inf, fitted.values, NoiseModel())


def fit_mode(fitted: FitSummary, evidence: Evidence) -> Array:
    """Return the posterior mode under `evidence.noise` on all fitted rows, without constraints."""
    problem, noise = fitted.problem, evidence.noise
    noise = replace(noise, floor=noise.floor or ROUND_OFF * np.abs(problem.data.y).min())
    objective = StabilisedObjective(fitted.form, problem.data, noise, problem.split[0])
    prior = replace(fitted.prior, precision=evidence.precisions)
    steps = min(max(300_000 // len(problem.data.y), 3), 100)
    return minimise(objective, fitted.values, StepControl(steps, 1e-12), prior).values


class _LinearisedFit:
    """A fit on the evidence rows, with one column for each parameter of each view."""

    def __init__(self, fitted: FitSummary) -> None:
        self._fitted, self._problem = fitted, (problem := fitted.problem)
        self._rows = rows = get_evidence_rows(problem.data)
        self._values = fitted.values[rows.views]
        numbers = np.arange(self._values.size).reshape(self._values.shape)
        numbers[:, fitted.prior.shared] = np.flatnonzero(fitted.prior.shared)
        self._firsts, columns = np.unique(numbers, return_inverse=True)
        self._columns = columns.reshape(numbers.shape)  # [view, parameter]
        self._plain = PointwiseObjective(fitted.form, problem.data, problem.loss, rows.view_rows)
        self._noise, self._log_weight = NoiseModel(problem.loss.floor, 0.0, problem.outliers), 0.0
        self._residuals, self._is_stabilised = self._evaluate(self._plain), False
        self._population: ViewPopulation | None = None

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self._residuals.values[self._get_inliers()]).all())

    def _get_inliers(self) -> Array | slice:
        outliers = np.array(self._noise.outliers)[:, None]
        return (self._rows.indices != outliers).all(axis=0) if outliers.size else slice(None)

    def _list_inlier_rows(self) -> list[Array]:
        """Return each view's rows without the outliers."""
        outliers = np.array(self._noise.outliers)[:, None]
        return [each[(each != outliers).all(axis=0)] for each in self._rows.view_rows]

    def _evaluate(self, objective: PointwiseObjective) -> Residuals:
        residuals = objective.compute_residuals(self._values)
        if len(self._values) == 1:
            return residuals
        joint = np.zeros((len(residuals.values), len(self._firsts)))
        np.put_along_axis(joint, self._columns[self._rows.view_of_row], residuals.jacobian, axis=1)
        return residuals._replace(jacobian=joint)

    @property
    def _is_movable(self) -> bool:
        return not self._problem.constraints.probed and self._values.size > 0

    def fit_noise(self) -> None:
        """Alternate between the most probable noise and the parameters' mode under it."""
        rows, data, form = self._rows, self._problem.data, self._fitted.form
        plain = StabilisedObjective(form, data, NoiseModel(), rows.view_rows)
        # The search's relative losses only approximate the stabilised one, and omit held-out rows.
        is_at_mode = self._noise.floor == math.inf and self._problem.held_out is None
        fitted_under = self._noise if is_at_mode else None
        self._noise = NoiseModel()
        for _ in range(_MAX_NOISE_ROUNDS):
            residuals = self._evaluate(plain)
            if not np.isfinite(residuals.values).all():
                break
            noise, self._log_weight = estimate_noise(rows, residuals, data.sigma is not None)
            self._noise = noise
            if not self._is_movable or (fitted_under and noise.has_same_shape(fitted_under)):
                break
            objective = StabilisedObjective(form, data, noise, self._list_inlier_rows())
            control = StepControl(15, 0.01 / len(rows.y), converged_damping=1e-3)
            before, fitted_under = self._values, noise
            self._values = minimise(objective, before, control, self._fitted.prior).values
            if (np.abs(self._values - before) <= 0.02 * np.abs(before)).all():
                break  # the linearisation held
        stabilised = StabilisedObjective(form, data, self._noise, rows.view_rows)
        self._residuals, self._is_stabilised = self._evaluate(stabilised), True

    def pool_views(self) -> None:
        """Treat the views as draws from a population, and keep one column for each parameter."""
        rows, problem, form = self._rows, self._problem, self._fitted.form
        outliers, names = self._noise.outliers, form.get_names(Op.SHARED)
        inliers = [np.setdiff1d(r, outliers) if outliers else r for r in rows.view_rows]
        pointwise, deviance = self._plain, build_view_deviance(problem, form, inliers)
        if self._is_stabilised:
            pointwise = StabilisedObjective(form, problem.data, self._noise, rows.view_rows)
            deviance = StabilisedObjective(form, problem.data, self._noise, inliers)
        is_declared = np.isin(names, problem.constraints.vocabulary.random)
        settings = is_declared, sum(map(len, inliers)), problem.has_absolute_errors
        self._population, log_weight = pool_views(
            deviance, self._values, self._fitted.prior, *settings
        )
        self._values, self._separate_residuals = self._population.view_values, self._residuals
        self._residuals = pointwise.compute_residuals(self._values)
        self._pooled_deviance = float(deviance.evaluate(self._values).losses.sum())
        self._firsts, self._log_weight = np.arange(len(names)), self._log_weight + log_weight
        self._columns = np.tile(self._firsts, (len(self._values), 1))

    @cached_property
    def _roles(self) -> tuple[Array, ...]:
        """The widths, coefficients and intercepts of `ParameterRoles`, for each column."""
        rows, form, found = self._rows, self._fitted.form, []
        offsets = [0, len(rows.y)] if self._population else rows.offsets
        for values, start, end in zip(self._get_centres(), offsets, offsets[1:], strict=False):
            picked = slice(start, end, (end - start) // _MAX_SCALE_ROWS + 1)
            columns = {name: rows.columns[name][picked] for name in form.get_names()}
            found.append(find_parameter_roles(form, values, columns))
        return tuple(np.ravel(each)[self._firsts] for each in zip(*found, strict=True))

    def _get_centres(self) -> Array:
        """Return the values around which the columns' priors lie, with a row for each view."""
        return self._population.typical_values[None] if self._population else self._values

    def integrate(self, law_cost: float, regression_cost: float) -> Evidence:
        """Sum over the prior's components. The more probable one gives the mode and covariance."""
        rows, inliers, population = self._rows, self._get_inliers(), self._population
        fit, transform, log_weight = self._standardise()
        axis = None if rows.axis is None else (rows.axis + 3 * rows.view_of_row)[inliers]
        component = integrate_law(fit, bool(self._fitted.form.get_names()), axis, rows.has_time)
        log_posterior = component.log_evidence - law_cost
        if regression_cost < math.inf and not np.isnan(fit.coefficient_scales).all():
            may_shrink = self._problem.infers_noise and self._is_movable and not population
            regression = integrate_regression(fit, may_shrink)
            as_regression = regression.log_evidence - regression_cost
            component = regression if as_regression > log_posterior else component
            log_posterior = np.logaddexp(log_posterior, as_regression)

        shares, variances = component.shares, component.integral.variances
        variance = shares @ variances
        discrepancy = math.sqrt(shares @ (variances * component.discrepancy_ratios) / variance)
        residuals = np.zeros(len(rows.y))
        source = self._separate_residuals if population else self._residuals
        residuals[inliers] = source.values[inliers]
        if (precisions := component.precisions) is not None:
            self._shrink(precisions := precisions[self._columns[0]])
        total = log_posterior + log_weight
        return Evidence(
            float(total) if total < math.inf else -math.inf,
            self._values,
            replace(self._noise, scale=math.sqrt(variance), discrepancy=discrepancy),
            (transform @ component.compute_covariance_root())[self._columns],
            float(shares @ component.integral.freedoms),
            precisions,
            residuals,
            self._get_loss(),
            math.sqrt(fit.squares / len(fit.residuals)) / fit.spread,
            population,
        )

    def _standardise(self) -> tuple[StandardisedFit, Array, float]:
        """Also return the map from its parameters to the formula's, and a log weight."""
        rows, loss, inliers = self._rows, self._problem.loss, self._get_inliers()
        residuals, jacobian, scales = (each[inliers] for each in self._residuals)
        if not (np.isfinite(residuals).all() and np.isfinite(jacobian).all()):
            raise np.linalg.LinAlgError
        views, y = rows.view_of_row[inliers], rows.y[inliers]
        if loss.link != CORE:  # the priors must not depend on how near 0 a fit's variances come
            sigma = self._problem.sigma
            sigma = None if sigma is None else sigma[rows.indices][inliers]
            error_bars = loss.get_error_bars(np.full(len(y), y.mean()), sigma)
            assert error_bars is not None  # a loss with a link has a variance function
            scales = error_bars
        multiplicity = self._compute_row_multiplicity()
        jacobian, scales = jacobian * math.sqrt(multiplicity), scales / math.sqrt(multiplicity)
        is_robust = isinstance(loss, Absolute)
        is_usual = _find_usual_rows(residuals, len(self._firsts)) if is_robust else slice(None)
        target, weights = (y / scales)[is_usual], 1 / scales[is_usual]
        centred = target - weights * (weights @ target) / (weights @ weights)
        size = _compute_rms(target) or 1.0
        spread = max(_compute_rms(centred), ROUND_OFF * size)
        squares = float(residuals @ residuals)
        if is_robust:  # an outlier costs a fixed factor, so that no spike can pay
            factor = (1 + (_OUTLIER_DEVIATIONS**2 - 1) / len(y)) ** (len(y) - len(target))
            squares = factor * len(y) * float(np.mean(residuals[is_usual] ** 2))
        elif not self._is_stabilised and not (loss.is_least_squares and rows.is_complete):
            squares = multiplicity * len(y) * self._convert_deviance(spread)
        floor = _compute_rms(np.hypot(rows.rounding_error[inliers], ROUND_OFF * y) / scales)
        low, high = loss.scale_range
        scale_range = max(low, min(floor * loss.is_least_squares, high), 1e-150), high

        transform = _centre_on_intercepts(jacobian, self._roles[2])
        priors = self._find_parameter_scales(jacobian @ transform, views, size, spread)
        log_weight = self._log_weight
        if population := self._population:
            residuals, jacobian, log_size = whiten_rows(population, residuals, jacobian, views)
            log_weight -= log_size / 2
            squares = self._pooled_deviance + float(np.square(population.effects).sum())
        fit = StandardisedFit(
            self._problem, residuals, jacobian @ transform, squares, spread, scale_range, *priors
        )
        return fit, transform, log_weight

    def _find_parameter_scales(
        self, jacobian: Array, views: Array, size: float, spread: float
    ) -> tuple[Array, Array, Array]:
        """Return the `values`, `scales` and `coefficient_scales` of a StandardisedFit."""
        inner_scales, is_coefficient, is_intercept = self._roles
        values = self._get_centres().ravel()[self._firsts]
        row_counts = np.bincount(views).repeat(self._values.shape[1])
        supports = np.bincount(self._columns.ravel(), row_counts)
        effects = np.hypot.reduce(jacobian, axis=0, initial=0.0) / np.sqrt(supports)
        effects[effects == 0] = 1.0
        outer_scales = np.where(is_intercept, size / effects, np.hypot(spread / effects, values))
        scales = np.where(np.isnan(inner_scales), outer_scales, inner_scales)
        return values, scales, np.where(is_coefficient, spread / effects, np.nan)

    def _get_loss(self) -> Loss:
        if not self._is_stabilised:
            return self._problem.loss
        floor = self._noise.floor
        return Loss() if floor == math.inf else RelativeWithFloor(floor=floor)

    def _shrink(self, precisions: Array) -> None:
        form, data = self._fitted.form, self._problem.data
        objective = PointwiseObjective(form, data, self._get_loss(), self._list_inlier_rows())
        prior = replace(self._fitted.prior, precision=precisions)
        control = StepControl(3, 0.01 / len(self._rows.y), converged_damping=1e-3)
        self._values = minimise(objective, self._values, control, prior).values

    def _compute_row_multiplicity(self) -> float:
        """Return how many rows of the table each row of the sample counts for.

        A row of rare events holds little information, so the cap is on the constant's deviance.
        """
        problem, rows = self._problem, self._rows
        if rows.is_complete or problem.loss.link == CORE or self._population:
            return 1.0
        row_deviance = problem.all_rows.baseline * problem.mean_weight
        stride = len(problem.data.y) / len(rows.y)
        return max(1.0, stride / max(1.0, stride * row_deviance))

    def _convert_deviance(self, spread: float) -> float:
        """Return the mean square of normal residuals that would be as likely as the deviance."""
        problem = self._problem
        deviance = max(self._fitted.deviance, 0.0)  # a saturated fit's may round to below 0
        if problem.loss.formula or problem.loss.power != 2:
            return spread**2 * (deviance / problem.all_rows.baseline) ** (2 / problem.loss.power)
        return deviance * problem.mean_weight


def _centre_on_intercepts(jacobian: Array, is_intercept: Array) -> Array:
    """Return the transform that centres the other columns, so that priors ignore offsets."""
    transform = np.eye(len(is_intercept))
    for index in np.flatnonzero(is_intercept):
        column = jacobian @ transform[:, index]
        shift = np.nan_to_num(column @ jacobian @ transform / (column @ column))
        transform -= np.outer(transform[:, index], shift * (np.arange(len(shift)) != index))
    return transform


def _find_usual_rows(residuals: Array, parameter_count: int) -> Array:
    """Return a mask of the rows that are no outliers, by the median size of the residuals."""
    sizes = np.abs(residuals)
    scale = np.median(np.sort(sizes)[min(parameter_count, len(sizes) - 1) :]) / 0.6745
    return sizes <= (_OUTLIER_DEVIATIONS * scale or math.inf)


def _compute_rms(values: Array) -> float:
    return float(np.hypot.reduce(values)) / math.sqrt(len(values))
