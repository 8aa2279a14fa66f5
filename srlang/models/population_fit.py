"""Fitting a model whose views draw their parameters from one population."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
lazy from scipy.optimize import minimize_scalar

from srlang.compiled import Array
from srlang.errors import SrlangError
from srlang.expr.expression import Op
from srlang.fitting.count_losses import MAX_THETA, NegativeBinomial
from srlang.fitting.losses import Logarithmic, Loss, RelativeWithFloor
from srlang.inference.noise_model import ROUND_OFF
from srlang.inference.parameter_transform import choose_transform
from srlang.inference.population import PopulationObjective, ViewPopulation, choose_likeliest_ratio
from srlang.inference.population_likelihood import (
    approach_maximum,
    compute_marginal_deviance,
    maximise_likelihood,
)
from srlang.inference.view_deviance import build_view_deviance, compute_saturated_deviance
from srlang.models.dispersion import estimate_dispersion
from srlang.models.labelling import align_labels
from srlang.models.model import Model
from srlang.models.polishing import polish_model
from srlang.models.population_uncertainty import build_population_objective
from srlang.objectives.conditions import generate_penalised_objectives
from srlang.objectives.levenberg_marquardt import StepControl
from srlang.problem.feasibility import ConstraintChecker
from srlang.problem.problem import Problem

_ROUNDS = 6
_DECISIVE_DEVIANCE = 14.0  # by which inferred noise must beat constant noise
_FLOORS = 0.3, 0.1, 0.03  # as shares of the target's upper quartile
_MIN_THETA = 0.05


class _ScoredPopulation(NamedTuple):
    deviance: float  # -2 log likelihood
    model: Model  # for its problem, form and bounds
    population: ViewPopulation


def _create_start(model: Model) -> tuple[PopulationObjective, ViewPopulation]:
    problem, names = model.problem, model.form.get_names(Op.SHARED)
    is_random = ~model.prior.shared & np.less(*model.prior.bounds)
    is_declared = np.isin(names, problem.constraints.vocabulary.random)
    transform = choose_transform(model.prior.bounds, model.values, is_random & ~is_declared)
    row_count = sum(map(len, problem.split[0]))
    deviance = build_view_deviance(problem, model.form, share=0.0)
    objective = PopulationObjective(deviance, transform, row_count, problem.has_absolute_errors)
    return objective, objective.create_start(model.values, is_random)


def estimate_population(model: Model) -> ViewPopulation:
    """Return a quick estimate of the population, starting from the separate fits in `model`."""
    objective, population = _create_start(align_labels(model))
    with suppress(np.linalg.LinAlgError):
        population = objective.alternate(population, choose_likeliest_ratio, _ROUNDS)
    return population


def attach_population(model: Model, population: ViewPopulation, is_refined: bool) -> Model:
    """Return `model` at the modes of `population`, or at those of the nearest Laplace maximum."""
    objective = build_population_objective(model, population)
    if is_refined:
        population = maximise_likelihood(objective, population)
    population = _meet_conditions(model, objective, population)
    fitted = _create_model(model, population.view_values, population)
    is_broken = model.problem.constraints.probed and not fitted.feasible
    return _repair(fitted, population) if is_broken else fitted


def describe_population(model: Model) -> ViewPopulation:
    """Return the population of the exact fits in `model`, which need no shrinking."""
    start = _create_start(model)[1]
    modes = start.transform.to_coordinates(model.values)
    typical = np.where(start.is_random, start.transform.to_values(modes.mean(0)), model.values[0])
    noise = max(start.noise, ROUND_OFF * model.problem.all_rows.spread)
    ratios = modes.std(axis=0) / noise * start.is_random
    return replace(start, ratios=ratios, noise=noise).move_to(model.values, typical)


def _create_model(model: Model, values: Array, population: ViewPopulation) -> Model:
    fitted = model.with_values(values)
    fitted.fitted_population = population
    return fitted


def _repair(model: Model, population: ViewPopulation) -> Model:
    """Return the views' own fits within the constraints, around a typical curve that meets them."""
    values = polish_model(model.with_values(model.values), ConstraintChecker(model.problem)).values
    modes = population.transform.to_coordinates(values)
    centre = np.where(
        population.is_random, population.transform.to_values(modes.mean(0)), values[0]
    )
    distances = np.abs(modes - modes.mean(axis=0)) / (modes.std(axis=0) + 1e-300)
    for typical in centre, values[distances.sum(axis=1).argmin()]:
        if (repaired := _create_model(model, values, population.move_to(values, typical))).feasible:
            return repaired
    return model


def fit_population(starts: Sequence[Model]) -> Model:
    """Return the fit of maximum likelihood, from the best of these `starts` of one formula."""
    estimates = []
    for start in starts:
        with suppress(np.linalg.LinAlgError):
            population = approach_maximum(*_create_start(start), start.problem.options.seed)
            estimates.append(_score_estimate(start, population))
    if not (estimates := [each for each in estimates if each.deviance < math.inf]):
        raise SrlangError(
            "No population was found in which the formula is finite on every row. Give starting "
            "values with params=, or bound the parameters, as in 'domain k in [0, inf]'."
        )
    estimate = _adapt_loss(min(estimates, key=lambda each: each.deviance))
    fitted = attach_population(estimate.model, estimate.population, is_refined=True)
    return fitted if fitted.problem.loss.is_least_squares else _estimate_overdispersion(fitted)


def compute_population_deviance(model: Model, population: ViewPopulation) -> float:
    """Return -2 log likelihood, which compares across losses and with models without views."""
    deviance = compute_marginal_deviance(build_population_objective(model, population), population)
    return deviance + compute_saturated_deviance(model.problem)


def _score_estimate(model: Model, population: ViewPopulation) -> _ScoredPopulation:
    return _ScoredPopulation(compute_population_deviance(model, population), model, population)


def _change_loss(estimate: _ScoredPopulation, loss: Loss) -> _ScoredPopulation:
    """Return the estimate under `loss`, with an infinite deviance if there is none."""
    _, model, population = estimate
    problem = replace(model.problem, loss=loss)
    model = Model(problem, model.form, population.view_values, model.bounds)
    with suppress(np.linalg.LinAlgError):
        objective, start = _create_start(model)
        if np.isfinite(objective.evaluate(start.modes).losses).all():
            population = objective.alternate(start, choose_likeliest_ratio, _ROUNDS)
            return _score_estimate(model, population)
    return estimate._replace(deviance=math.inf)


def _adapt_loss(estimate: _ScoredPopulation) -> _ScoredPopulation:
    """Choose what the loss leaves to the data by the likelihood: theta, or the noise's shape."""
    problem = estimate.model.problem
    if isinstance(problem.loss, NegativeBinomial):

        def change_theta(log_theta: float) -> _ScoredPopulation:
            return _change_loss(estimate, NegativeBinomial(theta=math.exp(log_theta)))

        bounds, options = (math.log(_MIN_THETA), math.log(MAX_THETA)), {"xatol": 0.02}
        found = minimize_scalar(lambda x: change_theta(x).deviance, None, bounds, options=options)
        return change_theta(found.x)
    if not problem.infers_noise or problem.data.sigma is not None:
        return estimate
    constant = estimate if problem.loss.floor == math.inf else _change_loss(estimate, Loss())
    others = [_change_loss(estimate, loss) for loss in _list_relative_losses(problem)]
    best = min([estimate, *others], key=lambda each: each.deviance)
    return best if best.deviance < constant.deviance - _DECISIVE_DEVIANCE else constant


def _list_relative_losses(problem: Problem) -> Iterable[Loss]:
    y = problem.get_targets()[0]
    floors = np.quantile(np.abs(y), 0.75) * np.array(_FLOORS)
    yield from (RelativeWithFloor(floor=f) for f in floors.tolist() if f > np.abs(y).min() / 2)
    yield from [Logarithmic()] * bool(y.min() > 0)


def _estimate_overdispersion(model: Model) -> Model:
    """Estimate the noise too, if counts vary more within a view than their likelihood implies."""
    residuals = np.concatenate([each.residuals for each in model.uncertainties])
    dof, population = int(model.uncertainties[0].dof), model.population
    noise = estimate_dispersion(model, residuals, dof).noise
    if population is None or noise <= 1 or isinstance(model.problem.loss, NegativeBinomial):
        return model
    start = replace(population, noise=noise, ratios=population.ratios / noise)
    return attach_population(model, start, is_refined=True)


def _meet_conditions(
    model: Model, objective: PopulationObjective, population: ViewPopulation
) -> ViewPopulation:
    """Move each view that breaks a condition on the parameters to its mode within them."""

    def find_violations(values: Array) -> Array:
        return ~(model.evaluate_conditions(values) >= 0).all(axis=-1)

    is_violated = find_violations(population.view_values)
    moves_means = bool(find_violations(population.typical_values))
    if not (is_violated.any() or moves_means):
        return population
    names, loss = model.form.get_names(Op.SHARED), objective.row_count * population.noise**2
    margins, values = model.condition_margins, population.view_values
    modes = np.where(is_violated[:, None], population.means, population.modes)
    population, control = replace(population, modes=modes), StepControl(50, 1e-10, 1e-2)
    for penalised in generate_penalised_objectives(
        objective.deviance, margins, names, values, loss
    ):
        population = replace(objective, deviance=penalised).fit_modes(
            population, control, moves_means
        )
    return population
