"""Which parameters the views share, and how much the others vary, as the evidence has it.

Each parameter is shared with probability 1/2. Otherwise it is normal over the views, with a spread
whose logarithm has a Cauchy prior. A formula then pays for one mean and one spread, and for the
views' own values only as far as the data resolve them.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from srlang.compiled import Array
from srlang.inference.mixed_model import RatioProfile
from srlang.inference.parameter_transform import choose_transform
from srlang.inference.population import PopulationObjective, ViewPopulation
from srlang.objectives.objective import Objective, ParameterPrior

_SHARED_PROBABILITY = 0.5
_USUAL_SPREAD, _LOG_SPREAD_WIDTH = 0.25, 1.0  # the former relative to the parameter's size
_ROUNDS = 3
_MAX_REDUCED_DEVIANCE = 2.0  # above it, error bars are taken to be too small


class Pooling(NamedTuple):
    population: ViewPopulation
    log_weight: float  # the prior of its spreads, times the volume of their posterior


@np.errstate(all="ignore")
def pool_views(
    deviance: Objective,
    values: Array,
    prior: ParameterPrior,
    is_declared: Array,
    row_count: int,
    has_error_bars: bool,
) -> Pooling:
    """Pool the separate fits `values`. The parameters marked `is_declared` are never shared."""
    may_vary = ~prior.shared & np.less(*prior.bounds)
    transform = choose_transform(prior.bounds, values, may_vary & ~is_declared)
    limit = _MAX_REDUCED_DEVIANCE * (max(row_count - len(values) * may_vary.sum(), 0) + 3)
    is_noise_known = has_error_bars and deviance.evaluate(values).losses.sum() < limit
    objective = PopulationObjective(deviance, transform, row_count, is_noise_known)
    start = objective.create_start(values, may_vary)
    is_logarithmic = np.isfinite(transform.bounds).any(axis=0)
    sizes = np.where(is_logarithmic, 1.0, np.hypot(start.means, start.spreads))
    log_weights = np.zeros(len(sizes))

    def choose_ratio(index: int, profile: RatioProfile, population: ViewPopulation) -> float:
        usual = _USUAL_SPREAD * sizes[index] / population.noise
        distances = np.log(profile.ratios[1:] / usual) / _LOG_SPREAD_WIDTH
        masses = profile.log_step / (math.pi * _LOG_SPREAD_WIDTH * (1 + distances**2))
        unresolved = 0.5 + math.atan(distances[0]) / math.pi  # the mass below the grid
        shared = 0.0 if is_declared[index] else _SHARED_PROBABILITY
        priors = np.append(shared + (1 - shared) * unresolved, (1 - shared) * masses)
        scores = np.log(priors) + profile.log_likelihoods
        varying = np.logaddexp.reduce(scores[1:])
        choice = 0 if shared and scores[0] > varying else 1 + scores[1:].argmax()
        log_weights[index] = np.logaddexp(scores[0], varying) - profile.log_likelihoods[choice]
        return float(profile.ratios[choice])

    population = objective.alternate(start, choose_ratio, _ROUNDS)
    return Pooling(replace(population, is_random=population.ratios > 0), float(log_weights.sum()))


def whiten_rows(
    population: ViewPopulation, residuals: Array, jacobian: Array, view_of_row: Array
) -> tuple[Array, Array, float]:
    """Return the residuals and the Jacobian of the typical values, with the effects integrated out.

    Also return the log determinant of the rows' covariance, whose symmetric root is divided out.
    """
    slopes = population.transform.compute_slopes
    jacobian = jacobian * slopes(population.modes)[view_of_row]
    offsets = (population.modes - population.means)[view_of_row]
    matrix = np.column_stack([jacobian, residuals + np.vecdot(jacobian, offsets)])
    # Zero rows pad the views to one length, so that they are decomposed together.
    positions = np.arange(len(view_of_row)) - np.searchsorted(view_of_row, view_of_row)
    blocks = np.zeros((len(population.modes), positions.max() + 1, matrix.shape[1]))
    blocks[view_of_row, positions] = matrix
    bases, sizes, _ = np.linalg.svd(blocks[..., :-1] * population.ratios, full_matrices=False)
    blocks -= bases * (1 - 1 / np.hypot(1, sizes))[:, None] @ (bases.mT @ blocks)
    matrix, typical_slopes = blocks[view_of_row, positions], slopes(population.means)
    design = matrix[:, :-1] / np.where(typical_slopes > 0, typical_slopes, 1.0)
    return matrix[:, -1], design, 2 * float(np.log(np.hypot(1, sizes)).sum())
