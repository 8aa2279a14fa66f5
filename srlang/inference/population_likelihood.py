"""Maximum likelihood for a population, with each view's effects integrated out by Laplace's method.

The curvature at a view's mode is the Gauss-Newton one, as in FOCE and in lme4's `nlmer`.
"""

import math
from dataclasses import replace

import numpy as np
lazy from scipy.optimize import minimize

from srlang.compiled import Array
from srlang.inference.population import PopulationObjective, ViewPopulation, choose_likeliest_ratio
from srlang.objectives.levenberg_marquardt import StepControl

_MODE_CONTROL = StepControl(60, 1e-11, converged_damping=1e-2, max_rejections=8)
_DIFFERENCE_STEP = 1e-3  # of a view's standard error
_GRADIENT_TOLERANCE, _MAX_ITERATIONS = 2e-3, 100  # the former in standard errors
_ROUNDS, _RESTARTS, _RESTART_WIDTH = 12, 8, 1.5
_RESOLVED = 1e6  # a spread, in standard errors of a view
_MAX_SEARCHES, _MIN_GAIN = 3, 1.0  # of the searches for other modes


def maximise_likelihood(objective: PopulationObjective, start: ViewPopulation) -> ViewPopulation:
    """Return the population at the maximum of the Laplace likelihood near `start`."""
    likelihood = _LaplaceLikelihood(objective, start)
    with np.errstate(all="ignore"):
        options = {"gtol": _GRADIENT_TOLERANCE, "maxiter": _MAX_ITERATIONS}
        minimize(likelihood.evaluate, likelihood.origin, jac=True, method="BFGS", options=options)
    best = replace(likelihood.best, ratios=np.abs(likelihood.best.ratios))
    # On exact data the likelihood grows without bound as the noise falls, but the modes are known.
    slopes = np.hypot.reduce(objective.evaluate(best.modes).linearise()[..., :-1], axis=1)
    is_resolved = best.ratios * slopes.min(axis=0) > _RESOLVED
    ratios = np.where(is_resolved, best.modes.std(axis=0) / best.noise, best.ratios)
    return replace(best, ratios=ratios, means=np.where(is_resolved, best.modes.mean(0), best.means))


def approach_maximum(
    objective: PopulationObjective, start: ViewPopulation, seed: int
) -> ViewPopulation:
    """Return a population near the maximum. Each view's mode is the best of several starts."""
    random, control = np.random.default_rng(seed), StepControl(12, 1e-4, converged_damping=1e-2)
    population = objective.alternate(start, choose_likeliest_ratio, _ROUNDS)
    for _ in range(_MAX_SEARCHES):
        before = objective.compute_penalised_losses(population)
        for draws in random.normal(0, _RESTART_WIDTH, (_RESTARTS, *population.modes.shape)):
            trial = replace(population, modes=population.means + population.spreads * draws)
            population = objective.select_modes(
                population, objective.fit_modes(trial, control).modes
            )
        after = objective.compute_penalised_losses(population)
        if not (after < before - _MIN_GAIN * population.noise**2).any():
            break
        population = objective.alternate(population, choose_likeliest_ratio, _ROUNDS)
    return population


@np.errstate(all="ignore")
def compute_marginal_deviance(objective: PopulationObjective, population: ViewPopulation) -> float:
    """Return -2 log likelihood, without the terms that depend on the data and the loss alone."""
    deviance = objective.compute_penalised_losses(population).sum() / population.noise**2
    deviance += objective.linearise(population).eliminate_effects(population.ratios).log_determinant
    deviance += 2 * objective.row_count * np.log(population.noise)
    return float(deviance) if deviance < math.inf else math.inf


class _LaplaceLikelihood:
    """A function of the means and the ratios in units of their approximate standard errors.

    The noise is profiled out. A ratio may change sign, so that a spread of 0 is no boundary.
    """

    def __init__(self, objective: PopulationObjective, start: ViewPopulation) -> None:
        self._objective, self._start, self.best, self._lowest = objective, start, start, math.inf
        elimination = objective.linearise(start).eliminate_effects(start.ratios)
        design = elimination.pool_views()[:-1, :-1]
        norms = np.hypot.reduce(design, axis=0) + 1e-150
        _, sizes, directions = np.linalg.svd(design / norms)
        self._mean_axes = directions.T / norms[:, None] * start.noise / sizes.clip(min=1e-4)
        self._mean_axes[norms <= 1e-150] = 0
        view_errors = math.sqrt(len(start.modes)) / norms
        self._ratio_axes = np.diag(view_errors)[:, start.ratios != 0]
        self._ratio_axes /= math.sqrt(2 * len(start.modes))
        factors = objective.evaluate(start.modes).linearise()
        slopes = np.hypot.reduce(factors[..., :-1], axis=1).max(axis=0)
        self._steps = _DIFFERENCE_STEP * start.noise / np.where(slopes > 0, slopes, 1.0)
        self._steps = np.maximum(self._steps, 1e-9 * np.abs(start.means))
        self.origin = np.zeros(len(start.means) + self._ratio_axes.shape[1])

    def evaluate(self, point: Array) -> tuple[float, Array]:
        """Return -log likelihood and its gradient."""
        objective, (shift, change) = self._objective, np.split(point, [len(self._start.means)])
        trial = replace(
            self.best,
            means=self._start.means + self._mean_axes @ shift,
            ratios=self._start.ratios + self._ratio_axes @ change,
        )
        trial = objective.select_modes(
            replace(trial, modes=trial.means + trial.ratios * trial.effects),
            trial.means + trial.ratios * self.best.effects,
        )
        trial = objective.fit_modes(trial, _MODE_CONTROL)
        if not objective.is_noise_known:
            squares = objective.compute_penalised_losses(trial).sum()
            trial = replace(trial, noise=max(math.sqrt(squares / objective.row_count), 1e-150))
        deviance = compute_marginal_deviance(objective, trial)
        if deviance == math.inf:
            return deviance, np.zeros(len(point))
        if deviance < self._lowest:
            self.best, self._lowest = trial, deviance
        by_means, by_ratios = self._differentiate(trial)
        gradient = np.append(by_means @ self._mean_axes, by_ratios @ self._ratio_axes)
        return deviance / 2, np.nan_to_num(gradient) / 2

    def _compute_grams(self, modes: Array) -> Array:
        factors = self._objective.evaluate(modes).linearise()
        return factors[..., :-1].mT @ factors  # [J'J J'r]

    def _differentiate(self, population: ViewPopulation) -> tuple[Array, Array]:
        """Return the deviance's gradients by the means and by the ratios.

        The modes move with both, which changes the log determinant; an adjoint accounts for it.
        """
        modes, ratios, identity = population.modes, population.ratios, np.eye(len(self._steps))
        grams = self._compute_grams(modes)
        information, scores = grams[..., :-1], grams[..., -1]
        changes = np.stack(
            [
                (self._compute_grams(modes + step) - self._compute_grams(modes - step)) / (2 * size)
                for size, step in zip(self._steps, np.diag(self._steps), strict=True)
            ],
            axis=1,
        )
        outer, hessians = np.outer(ratios, ratios), -changes[..., -1]
        inverses = np.linalg.inv(identity + outer * information)
        determinant_slopes = np.einsum("vij,vkij->vk", outer * inverses, changes[..., :-1])
        curvatures = np.nan_to_num(identity + outer * hessians)
        adjoints = np.matvec(np.linalg.pinv(curvatures), ratios * determinant_slopes)
        by_modes = determinant_slopes - np.matvec(hessians, ratios * adjoints)
        by_modes -= 2 * scores / population.noise**2
        direct = 2 * np.einsum("vkj,j,vjk->vk", inverses, ratios, information)
        by_ratios = by_modes * population.effects + direct + adjoints * scores
        return by_modes.sum(axis=0), by_ratios.sum(axis=0)
