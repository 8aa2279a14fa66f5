"""The uncertainty of a population's means and spreads, and of each view's parameters.

Standard errors are those of maximum likelihood. Intervals and bands also integrate over the
spreads and the noise, by their restricted likelihood, which matters when the views are few.
"""

import math
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
lazy from scipy.special import chdtri, ndtri, stdtrit
lazy from scipy.stats import qmc

from srlang.compiled import Array
from srlang.expr.expression import Op
from srlang.inference.mixed_model import LinearMixedModel, RatioProfile
from srlang.inference.population import PopulationObjective, ViewPopulation
from srlang.inference.view_deviance import build_view_deviance
from srlang.models.covariance import invert_gram
from srlang.models.fitted_formula import FittedFormula
from srlang.models.uncertainty import Uncertainty, validate_level

DRAW_COUNT = 4096
_RATIO_DRAW_COUNTS, _MANY_VIEWS = (128, 16), 100  # for few views, and for many


class PopulationDraws(NamedTuple):
    """Quasi-random draws from the posterior, with `DRAW_COUNT` rows."""

    typical_values: Array
    view_values: Array  # of a new view
    noises: Array
    levels: Array  # uniform and independent of the rest, for a new measurement's error


def build_population_objective(
    model: FittedFormula, population: ViewPopulation
) -> PopulationObjective:
    problem = model.problem
    deviance = build_view_deviance(problem, model.form, share=population.noise)
    row_count = sum(map(len, problem.split[0]))
    is_noise_known = problem.has_absolute_errors and population.noise == 1
    return PopulationObjective(deviance, population.transform, row_count, is_noise_known)


class PopulationUncertainty:
    def __init__(self, model: FittedFormula, population: ViewPopulation) -> None:
        self._model, self.population = model, population
        self._is_free = np.less(*population.transform.bounds)

    def __reduce__(self) -> tuple[Any, ...]:
        plain = FittedFormula(self._model.problem, self._model.form, self._model.values)
        return type(self), (plain, self.population)

    @cached_property
    def _linear(self) -> LinearMixedModel:
        return build_population_objective(self._model, self.population).linearise(self.population)

    def has_modes(self, values: Array) -> bool:
        """Return whether `values` are the views' modes, and not their separate fits."""
        return np.allclose(values, self.population.view_values, 1e-6, 0)

    def _invert_design(self, ratios: Array) -> tuple[Array, Array, Array, float]:
        """Return `invert_gram` for the means, and the noise, if the ratios were known."""
        linear = self._linear
        triangle = linear.eliminate_effects(ratios).pool_views()
        noise = 1.0 if linear.is_noise_known else abs(triangle[-1, -1]) / math.sqrt(linear.freedom)
        return *invert_gram(triangle[:, :-1], self._is_free), noise

    @cached_property
    def of_typical_values(self) -> Uncertainty:
        population = self.population
        root, null_space, scales, noise = self._invert_design(population.ratios)
        slopes = population.transform.compute_slopes(population.means)
        parts = slopes[:, None] * root, slopes[:, None] * null_space, slopes * scales
        is_estimated = not self._linear.is_noise_known
        return Uncertainty(*parts, self._linear.freedom, noise, is_estimated, np.zeros(0))

    @cached_property
    def _profiles(self) -> dict[int, RatioProfile]:
        population, ratios, profiles = self.population, self.population.ratios.copy(), {}
        for index in np.flatnonzero(population.is_random).tolist() * 2:
            profiles[index] = found = self._linear.profile_ratio(ratios, index, population.noise)
            ratios[index] = found.ratios[found.log_likelihoods.argmax()]
        return profiles

    @cached_property
    def _ratio_draws(self) -> tuple[Array, Array, Array]:
        """Draws of the ratios, each with the root of the means' covariance, and the noise.

        The prior is Jeffreys's, under which a well-determined spread gives Student's t.
        """
        view_count, size = self.population.modes.shape
        count = _RATIO_DRAW_COUNTS[view_count > _MANY_VIEWS]
        ratios, roots, noises = np.zeros((count, size)), np.zeros((count, size, size)), []
        levels = qmc.LatinHypercube(size, scramble=False, rng=0).random(count)
        for index, (grid, scores, resolution) in self._profiles.items():
            masses = np.exp(scores - scores.max()) * grid**2 / (grid**2 + resolution**2)
            cumulative = (masses.cumsum() - masses / 2) / masses.sum()
            ratios[:, index] = np.interp(levels[:, index], cumulative, grid)
        for draw, padded in zip(ratios, roots, strict=True):
            root, _, _, noise = self._invert_design(draw)
            padded[:, : root.shape[1]] = root
            noises.append(noise)
        return ratios, roots, np.array(noises)

    def compute_margins(self, gradients: Array, level: float) -> Array:
        """Return the intervals' half-widths for quantities with these gradients by the means.

        The degrees of freedom match two moments of each quantity's precision, after Satterthwaite.
        """
        _, roots, noises = self._ratio_draws
        with np.errstate(all="ignore"):
            errors = np.hypot.reduce(gradients @ roots, axis=2) * noises[:, None]
            precisions = (errors[0] / errors) ** 2
            inflation = 1 + 2 / self._linear.freedom * (not self._linear.is_noise_known)
            means = precisions.mean(axis=0)
            freedoms = 2 / np.maximum(np.mean(precisions**2, 0) * inflation / means**2 - 1, 1e-9)
            margins = stdtrit(np.maximum(freedoms, 1), (1 + level) / 2) * errors[0] / np.sqrt(means)
        return np.where(errors[0] == 0, 0.0, margins)

    @cached_property
    def draws(self) -> PopulationDraws:
        population, freedom, size = self.population, self._linear.freedom, len(self._is_free)
        uniform = qmc.Sobol(2 * size + 3, rng=0).random(DRAW_COUNT).clip(1e-9)
        picks = (uniform[:, 0] * len(self._ratio_draws[0])).astype(int)
        ratios, roots, noises = (each[picks] for each in self._ratio_draws)
        if not self._linear.is_noise_known:
            noises = noises * np.sqrt(freedom / chdtri(freedom, uniform[:, -1]))
        effects, errors = np.split(ndtri(uniform[:, 2:-1]) * noises[:, None], 2, axis=1)
        means = population.means + np.matvec(roots, errors)
        values = map(population.transform.to_values, (means, means + ratios * effects))
        return PopulationDraws(next(values), next(values), noises, uniform[:, 1])

    @cached_property
    def of_views(self) -> list[Uncertainty]:
        """Each view's parameters, given its rows and the uncertain means."""
        population, size = self.population, len(self._is_free)
        ratios = np.sqrt(np.mean(self._ratio_draws[0] ** 2, axis=0))
        root, null_space, scales, noise = self._invert_design(ratios)
        own = self._linear.eliminate_effects(ratios).own
        inverses = np.linalg.inv(own[..., :size])
        responses = np.eye(size) - ratios[:, None] * inverses @ own[..., size:-1]
        slopes = population.transform.compute_slopes(population.modes)[..., None]
        roots = slopes * np.concatenate([ratios[:, None] * inverses, responses @ root], axis=2)
        objective = self._model.build_objective()
        residuals = objective.compute_residuals(population.view_values).values
        fitted_count = size * len(own) - np.square(inverses).sum()
        fitted_count += np.square(self._linear.compute_design(responses @ root)).sum()
        dof, is_estimated = len(residuals) - fitted_count, not self._linear.is_noise_known
        return [
            Uncertainty(
                roots[view],
                slopes[view] * null_space,
                slopes[view, :, 0] * scales,
                dof,
                noise,
                is_estimated,
                residuals[start:end],
                len(own),
            )
            for view, (start, end) in enumerate(pairwise(objective.offsets))
        ]

    def _find_spread_interval(self, index: int, level: float) -> tuple[float, float]:
        """Return the spreads whose restricted likelihood is not rejected at `level`."""
        grid, scores, _ = self._profiles[index]
        peak, limit = scores.argmax(), ndtri((1 + level) / 2)
        roots = np.sqrt(2 * (scores[peak] - scores)) * np.sign(np.arange(len(grid)) - peak)
        ends = np.interp([-limit, limit], np.maximum.accumulate(roots), grid, right=math.inf)
        noise = float(np.median(self._ratio_draws[2]))
        return ends[0] * noise, ends[1] * noise

    def build_table(self, level: float) -> pd.DataFrame:
        level, population = validate_level(level), self.population
        transform, values, size = (
            population.transform,
            population.typical_values,
            len(self._is_free),
        )
        errors = self.of_typical_values.standard_errors
        margins = np.where(np.isinf(errors), math.inf, self.compute_margins(np.eye(size), level))
        sides = np.array([-margins, margins])
        symmetric = values + sides * transform.compute_slopes(population.means)
        skewed = transform.to_values(population.means + sides)
        low, high = np.where(population.is_random, skewed, symmetric).clip(*transform.bounds)
        spread_ends = np.zeros((size, 2))
        for index in self._profiles:
            spread_ends[index] = self._find_spread_interval(index, level)
        reasons = {
            "fixed": ~self._is_free,
            "not identified by the data": np.isinf(errors),
            "shared": ~population.is_random,
        }
        columns = {
            "value": values,
            "standard_error": errors,
            "low": low,
            "high": high,
            "spread": population.spreads,
            "spread_low": np.minimum(spread_ends[:, 0], population.spreads),
            "spread_high": spread_ends[:, 1],
            "note": np.select([*reasons.values()], [*reasons], transform.describe_distributions()),
        }
        names = self._model.form.get_names(Op.SHARED)
        return pd.DataFrame(columns, pd.Index(names, name="parameter"))
