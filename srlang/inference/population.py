"""A nonlinear mixed-effects model: the views' parameters as draws from one population."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from srlang.compiled import Array
from srlang.inference.mixed_model import LinearMixedModel, RatioProfile
from srlang.inference.parameter_transform import ParameterTransform
from srlang.objectives.levenberg_marquardt import StepControl, minimise
from srlang.objectives.objective import Evaluation, Objective, ParameterPrior

_MAD_TO_SD = 1.4826
_RATIO_TOLERANCE = 0.3  # relative: a smaller change ends `alternate`

# Chooses a parameter's ratio from its index, its profile and the current population.
type RatioChoice = Callable[[int, RatioProfile, ViewPopulation], float]


@dataclass(frozen=True, eq=False)
class ViewPopulation:
    """Independent normal distributions of the parameters' coordinates, and each view's mode."""

    transform: ParameterTransform
    means: Array
    ratios: Array  # each spread over `noise`
    noise: float  # the standard deviation of the standardised residuals
    modes: Array  # [view, parameter]
    is_random: Array  # the other parameters are shared
    given_values: Array | None = None  # replace `typical_values`, which round-off would change

    def move_to(self, view_values: Array, typical_values: Array) -> ViewPopulation:
        """Return the population with the same spreads around these parameter values."""
        *modes, means = self.transform.to_coordinates(np.vstack([view_values, typical_values]))
        return replace(self, means=means, modes=np.array(modes), given_values=typical_values)

    @property
    def spreads(self) -> Array:
        return self.ratios * self.noise

    @property
    def typical_values(self) -> Array:
        """The median of each parameter."""
        if self.given_values is not None:
            return self.given_values
        return self.transform.to_values(self.means)

    @property
    def view_values(self) -> Array:
        return self.transform.to_values(self.modes)

    @property
    def effects(self) -> Array:
        offsets = self.modes - self.means
        return np.divide(offsets, self.ratios, out=np.zeros_like(offsets), where=self.ratios != 0)


class _AffineObjective(Objective):
    """`objective` at the coordinates `origin + values @ loadings`."""

    def __init__(self, objective: Objective, origin: Array, loadings: Array) -> None:
        self._objective, self._origin, self._loadings = objective, origin, loadings

    def evaluate(self, values: Array) -> Evaluation:
        losses, linearise = self._objective.evaluate(self._origin + values @ self._loadings)

        def linearise_by_values() -> Array:
            factors = linearise()
            return np.concatenate([factors[..., :-1] @ self._loadings.T, factors[..., -1:]], -1)

        return Evaluation(losses, linearise_by_values)


@dataclass(frozen=True, eq=False)
class PopulationObjective(Objective):
    """Each view's deviance as a function of its coordinates, and the fits that build on it."""

    deviance: Objective  # of the parameter values
    transform: ParameterTransform
    row_count: int
    is_noise_known: bool  # to be 1

    @np.errstate(all="ignore")
    def evaluate(self, values: Array) -> Evaluation:
        losses, linearise = self.deviance.evaluate(self.transform.to_values(values))

        @np.errstate(all="ignore")
        def linearise_by_coordinates() -> Array:
            factors = linearise()
            factors[..., :-1] *= self.transform.compute_slopes(values)[:, None]
            return np.nan_to_num(factors, posinf=0.0, neginf=0.0)

        return Evaluation(np.where(np.isnan(losses), np.inf, losses), linearise_by_coordinates)

    def linearise(self, population: ViewPopulation) -> LinearMixedModel:
        factors, offsets = self.evaluate(population.modes).linearise(), population.modes
        return LinearMixedModel(
            factors, offsets - population.means, self.row_count, self.is_noise_known
        )

    @np.errstate(all="ignore")
    def compute_penalised_losses(self, population: ViewPopulation) -> Array:
        return self.evaluate(population.modes).losses + np.square(population.effects).sum(axis=1)

    def select_modes(self, population: ViewPopulation, alternative: Array) -> ViewPopulation:
        """Give each view the better of its mode and its row of `alternative`."""
        other = replace(population, modes=np.broadcast_to(alternative, population.modes.shape))
        is_better = self.compute_penalised_losses(other) < self.compute_penalised_losses(population)
        return replace(other, modes=np.where(is_better[:, None], other.modes, population.modes))

    def fit_modes(
        self, population: ViewPopulation, control: StepControl, fits_means: bool = False
    ) -> ViewPopulation:
        """Minimise the deviance plus the squared effects, by the effects and maybe the means."""
        varies, size = population.ratios != 0, len(population.means)
        if fits_means:  # damping would slow this move, in which the views stay where they are
            population = replace(population, means=population.modes.mean(axis=0))
        loadings = np.vstack(
            [np.diag(population.ratios)[varies], np.eye(size)[: size * fits_means]]
        )
        is_mean = np.arange(len(loadings)) >= varies.sum()
        start = np.zeros((len(population.modes), len(loadings)))
        start[:, ~is_mean] = population.effects[:, varies]
        bounds = np.outer([-np.inf, np.inf], np.ones(len(loadings)))
        prior = ParameterPrior(bounds, is_mean, precision=1.0 - is_mean)
        objective = _AffineObjective(self, population.means, loadings)
        found = minimise(objective, start, control, prior).values
        means = population.means + found[0, is_mean] @ loadings[is_mean]
        return replace(population, means=means, modes=population.means + found @ loadings)

    @np.errstate(all="ignore")
    def create_start(self, values: Array, is_random: Array) -> ViewPopulation:
        """Return a robust first population for separate fits, of which some may be wild."""
        coordinates = self.transform.to_coordinates(values)
        means = np.median(coordinates, axis=0)
        losses, linearise = self.evaluate(coordinates)
        view_count, fitted_count = len(values), np.count_nonzero(np.ptp(values, axis=0))
        freedom = max(self.row_count / view_count - fitted_count, 1)
        noise = 1.0 if self.is_noise_known else max(np.sqrt(np.median(losses) / freedom), 1e-150)
        errors = 1 / np.median(np.hypot.reduce(linearise()[..., :-1], axis=1), axis=0)
        spreads = _MAD_TO_SD * np.median(np.abs(coordinates - means), axis=0)
        ratios = np.maximum(spreads / noise, np.where(errors < np.inf, errors, 0)) * is_random
        modes = np.where(ratios > 0, coordinates, means)
        return self.select_modes(
            ViewPopulation(self.transform, means, ratios, noise, modes, is_random), means
        )

    @np.errstate(all="ignore")
    def alternate(
        self, population: ViewPopulation, choose: RatioChoice, rounds: int
    ) -> ViewPopulation:
        """Alternate between the modes, and the ratios of the model linearised there.

        This is Lindstrom and Bates's algorithm (Biometrics 46, 1990).
        """
        control = StepControl(8, 0.2 / self.row_count, 1.0, initial_damping=1e-4, max_rejections=6)
        population = self.fit_modes(population, StepControl(2, 0.02, 1.0, 1e-3, max_rejections=3))
        for _ in range(rounds):
            linear, ratios = self.linearise(population), population.ratios.copy()
            for index in np.flatnonzero(population.is_random).tolist():
                profile = linear.profile_ratio(ratios, index, population.noise)
                ratios[index] = choose(index, profile, population)
            is_settled = np.allclose(ratios, population.ratios, _RATIO_TOLERANCE, 0)
            population = replace(population, ratios=ratios, noise=linear.estimate_noise(ratios))
            population = self.fit_modes(population, control, fits_means=True)
            if is_settled:
                break
        return population


def choose_likeliest_ratio(_: int, profile: RatioProfile, __: ViewPopulation) -> float:
    """Return the ratio with the highest restricted likelihood, but not 0, which is stationary."""
    return float(profile.ratios[1 + profile.log_likelihoods[1:].argmax()])
