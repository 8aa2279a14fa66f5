"""The search for a system's best minimum from many random starts, on a sample of its rows.

Each start is a block of one objective. It descends first by multiple shooting in the logarithms
of its parameters, then by single shooting in the parameters themselves.
"""

import math
from typing import NamedTuple

import numpy as np

from srlang.compiled import Array
from srlang.dynamics.refit_problem import ALIASING_CHI2, RefitProblem
from srlang.dynamics.shooting import TrajectoryObjective, split_runs
from srlang.dynamics.start_values import draw_magnitudes
from srlang.dynamics.state_noise import guess_state_noise
from srlang.objectives.levenberg_marquardt import StepControl, minimise
from srlang.objectives.objective import Evaluation, Objective, ParameterPrior

_STARTS_PER_ROUND, _SURVIVOR_COUNT = 32, 16
_SEGMENT_COUNTS = 16, 4, 16, 1  # of the sample, by round
_SPREADS = 1.0, 1.5, 2.5
_NEGATIVE_SHARES = 0.0, 0.25, 0.0, 0.1, 0.5  # of the parameters, by round
_MAX_NODES = 64  # node values in a block
_SHOOTING_ITERATIONS, _POLISH_ITERATIONS = 15, 40
_TOLERANCE, _MAX_STEPS = 1e-5, 1500  # of the integrator, for a run
_TIE, _EXACT_LOSS = 2e-3, 1e-5  # relative, and for each measurement
_MAX_LOSS_RATIO = 2.0  # to the lowest minimum, of one that is worth a weighted fit
_CONFIRMATIONS = 4  # starts that must reach the best minimum


class LocalMinimum(NamedTuple):
    loss: float
    parameters: Array
    states: Array  # the solution at the sample's rows
    is_given: bool  # it was reached from the user's starting values


class _LogarithmicObjective(Objective):
    """`objective` with `signs*exp(values)` wherever `signs` is not 0."""

    def __init__(self, objective: Objective, signs: Array) -> None:
        self._objective, self._signs = objective, signs

    def to_linear(self, values: Array) -> Array:
        return np.where(self._signs, self._signs * np.exp(values), values)

    def to_logarithmic(self, values: Array) -> Array:
        return np.where(self._signs, np.log((self._signs * values).clip(min=0)), values)

    def evaluate(self, values: Array) -> Evaluation:
        linear = self.to_linear(values)
        losses, linearise = self._objective.evaluate(linear)
        factors = np.column_stack([np.where(self._signs, linear, 1), np.ones(len(values))])
        return Evaluation(losses, lambda: np.nan_to_num(linearise() * factors[:, None]))


class MultistartSearch:
    """The minima found so far for `problem`, which has no views."""

    def __init__(
        self,
        problem: RefitProblem,
        generator: np.random.Generator,
        suggestions: Array | None = None,
    ) -> None:
        """`suggestions` are other views' parameters. They are starts, and they break ties."""
        self._suggestions = suggestions
        self.problem, self._generator, data = problem, generator, problem.data
        self.minima: list[LocalMinimum] = []
        self.segmented: list[LocalMinimum] = []  # the best of each round before single shooting
        self._floors = guess_state_noise(data).floors
        if problem.noise_kind == "mse":
            self._floors = np.full(len(data.states), self._floors[data.is_measured.any(0)].mean())
        sigma = self._floors if data.sigma is None else data.sigma
        self._weights = np.where(data.is_measured, 1 / sigma, 0.0)
        # The residuals are scaled so that a typical one is 20 times a state's standard deviation.
        self._weights /= np.sqrt(np.mean((self._weights * self._floors)[data.is_measured] ** 2))
        self._exact_loss = _EXACT_LOSS * data.is_measured.sum()

    @np.errstate(all="ignore")
    def run(self, min_rounds: int, max_rounds: int) -> None:
        """Add rounds of starts until several reach the best minimum."""
        for index in range(max_rounds):
            starts, is_given = self._draw_starts(index)
            self._descend(starts, is_given, _SEGMENT_COUNTS[index % len(_SEGMENT_COUNTS)])
            if index + 1 >= min_rounds and self._is_confirmed():
                break

    def _is_confirmed(self) -> bool:
        """A minimum that explains little is often a plateau, which many starts reach."""
        ties = self.list_ties(self.minima)
        is_poor = not ties or ties[0].loss > 100 * self.problem.data.is_measured.sum()
        return len(ties) >= _CONFIRMATIONS and not is_poor

    def list_ties(self, minima: list[LocalMinimum]) -> list[LocalMinimum]:
        """Return those of `minima` that are as low as the lowest, the most natural first."""
        limit = min((each.loss for each in minima), default=0) * (1 + _TIE) + self._exact_loss
        data = self.problem.data
        is_hidden = ~data.is_measured.any(axis=0)

        def get_sort_key(minimum: LocalMinimum) -> tuple[float, ...]:
            hidden = minimum.states[:, is_hidden]
            ratios = np.abs(hidden).max(axis=0) / data.scales[~is_hidden].max()
            distance = 0.0
            if self._suggestions is not None:
                centre = np.median(self._suggestions, axis=0)
                sizes = np.abs(centre) + np.abs(minimum.parameters) + 1e-300
                distance = np.sum(np.abs(minimum.parameters - centre) / sizes)
            return (
                self.problem.count_violations(minimum.parameters),
                round(distance, 1),
                not minimum.is_given,
                int(np.sum(minimum.parameters < 0) + np.sum(hidden.mean(axis=0) < 0)),
                round(float(np.abs(np.log(ratios + 1e-300)).sum()), 2),
                round(float(np.log(np.abs(hidden).mean(axis=0) + 1e-300).sum()), 1),
                minimum.loss,
            )

        return sorted((each for each in minima if each.loss <= limit), key=get_sort_key)

    def select_candidates(self, count: int) -> list[LocalMinimum]:
        """Return the `count` lowest distinct minima, the user's, and the best segmented one."""
        remaining, selected = self.minima, list[LocalMinimum]()
        while remaining and len(selected) < count:
            ties = self.list_ties(remaining)
            selected.append(ties[0])
            highest = max(each.loss for each in ties)
            remaining = [each for each in remaining if each.loss > highest]
        limit = _MAX_LOSS_RATIO * selected[0].loss + self._exact_loss if selected else math.inf
        selected = [each for each in selected if each.loss <= limit or each.is_given]
        selected += self.list_ties([each for each in remaining if each.is_given])[:1]
        # Only if single shooting has failed, as it does in chaos, is a segmented fit much better.
        segmented = self.list_ties(self.segmented)[:1]
        return selected + [x for x in segmented if x.loss * _MAX_LOSS_RATIO**2 < limit]

    def _draw_starts(self, index: int) -> tuple[Array, Array]:
        """Return starts [start, parameters and hidden sizes], and a mask of the user's.

        In the first round, half of them have the user's values, and some are suggestions.
        """
        problem, generator, data = self.problem, self._generator, self.problem.data
        count, (lower, upper) = len(problem.parameter_names), problem.prior.bounds
        is_given = np.arange(_STARTS_PER_ROUND) < _STARTS_PER_ROUND // 2
        is_given &= index == 0 and not np.isnan(problem.given).all()
        sizes = np.sqrt(np.nanmean(np.vstack([problem.observed_states, data.scales]) ** 2, axis=0))
        sizes = np.where(np.isnan(problem.observed_states).all(axis=0), np.nan, sizes)
        sizes = np.fmax(sizes, np.fmax.reduce(np.abs(problem.known_initial)))
        known = np.append(np.where(lower == upper, lower, problem.given), sizes)
        known[:count] = np.where((lower == upper) | is_given.any(), known[:count], np.nan)
        span = max(np.ptp(data.times[rows]) for rows in data.run_slices)
        fastest = span * problem.correlation_rows / np.diff(data.offsets).max() / 3
        time_scales = fastest * (span / fastest) ** generator.random(_STARTS_PER_ROUND)
        spread = _SPREADS[index % len(_SPREADS)]
        starts = draw_magnitudes(
            problem.rates, problem.parameter_names, data, known, time_scales, spread, generator
        )
        share = _NEGATIVE_SHARES[index % len(_NEGATIVE_SHARES)]
        starts *= np.where(generator.random(starts.shape) < share, -1, 1)
        values = starts[:, :count]
        values[:] = np.where(lower >= 0, np.abs(values), np.where(upper <= 0, -abs(values), values))
        width = np.minimum(
            upper - lower, 10 * np.maximum(np.abs(values.clip(lower, upper)), 1e-300)
        )
        offsets = generator.random(values.shape) * width
        values[:] = np.where(values < lower, lower + offsets, values)
        values[:] = np.where(values > upper, upper - offsets, values)
        values[is_given] = np.where(np.isnan(problem.given), values[is_given], problem.given)
        if index == 0 and self._suggestions is not None:
            rows = self._suggestions[-_STARTS_PER_ROUND // 4 :]
            values[-len(rows) :] = rows
        values[:] = values.clip(lower, upper)
        return starts, is_given

    def _make_objective(self, segment_rows: float, start_count: int) -> TrajectoryObjective:
        problem, data = self.problem, self.problem.data
        segments = split_runs(data, segment_rows)
        objective = TrajectoryObjective(problem.program, data, segments.repeat_blocks(start_count))
        integrator, share = objective.integrator, data.run_count / len(segments.runs)
        integrator.tolerance, integrator.floors = (
            _TOLERANCE,
            0.1 * data.scales.clip(max=data.scales.min()),
        )
        integrator.max_steps = int(_MAX_STEPS * math.sqrt(share) * share**0.25)
        return objective

    def _make_bounds(self, objective: TrajectoryObjective) -> Array:
        problem, segments = self.problem, objective.segments
        is_first = np.isin(segments.first_rows, problem.data.offsets)[:, None]
        known = np.where(is_first, problem.known_initial[segments.runs], np.nan)
        sides = zip(problem.prior.bounds, [-math.inf, math.inf], strict=True)
        return np.array(
            [objective.pack(x, np.where(np.isnan(known), end, known)) for x, end in sides]
        )

    def _descend(self, starts: Array, is_given: Array, segment_count: int) -> None:
        problem, data, count = self.problem, self.problem.data, len(self.problem.parameter_names)
        segment_count = min(segment_count, _MAX_NODES // len(data.states))
        segment_rows = max(len(data.times) / segment_count, 2)
        objective = self._make_objective(segment_rows, len(starts))
        blocks, bounds = objective.segments.blocks, self._make_bounds(objective)
        observed = problem.observed_states[objective.segments.first_rows]
        is_hidden, sizes = np.isnan(observed), np.abs(starts[blocks, count:])
        values = objective.pack(
            starts[:, :count], np.where(is_hidden, starts[blocks, count:], observed)
        )
        values = objective.propagate_nodes(values.clip(*bounds), is_hidden)
        link_sigma = np.where(data.is_measured.any(axis=0), self._floors, sizes / 20)
        objective.set_weights(self._weights, math.sqrt(min(segment_rows, 16)) / link_sigma)
        signs = objective.pack(np.sign(starts[:, :count]), 0.0)
        logarithmic = _LogarithmicObjective(objective, signs)
        bounds = np.sort([*map(logarithmic.to_logarithmic, bounds)], axis=0)
        scales = objective.pack(1.0, sizes)
        control = StepControl(_SHOOTING_ITERATIONS, 1e-3, 1e-1, 1e-1, 1e-12, 4, scales)
        prior = ParameterPrior(bounds, np.zeros(values.shape[1], bool))
        values = minimise(logarithmic, logarithmic.to_logarithmic(values), control, prior).values
        values = logarithmic.to_linear(values)
        found = self._collect_minima(objective, values, is_given)
        found.sort(key=lambda minimum: minimum.loss)
        self.segmented += found[:1]
        given = [each for each in found[_SURVIVOR_COUNT:] if each.is_given][:1]
        if survivors := found[: _SURVIVOR_COUNT - len(given)] + given:
            self._polish(survivors)

    def _polish(self, minima: list[LocalMinimum]) -> None:
        objective = self._make_objective(math.inf, len(minima))
        objective.set_weights(self._weights)
        bounds, firsts = self._make_bounds(objective), self.problem.data.offsets[:-1]
        nodes = np.vstack([each.states[firsts] for each in minima])
        values = objective.pack(np.array([each.parameters for each in minima]), nodes)
        control = StepControl(_POLISH_ITERATIONS, 1e-5, 1e-3, 1e-5, 1e-18, 6)
        prior = ParameterPrior(bounds, np.zeros(values.shape[1], bool))
        values = minimise(objective, values.clip(*bounds), control, prior).values
        factor = 1 + ALIASING_CHI2 / self.problem.data.is_measured.sum()
        for minimum in self._collect_minima(objective, values, [x.is_given for x in minima]):
            if not minimum.is_given and self.problem.is_aliased(minimum.parameters, minimum.states):
                minimum = minimum._replace(loss=(minimum.loss + 2 * self._exact_loss) * factor)
            self.minima.append(minimum)

    def _collect_minima(
        self, objective: TrajectoryObjective, values: Array, is_given: Array | list[bool]
    ) -> list[LocalMinimum]:
        losses, data = objective.evaluate(values).losses, self.problem.data
        states = objective.solve(values)[-1].reshape(len(values), *data.values.shape)
        parameters = values[:, : objective.parameter_count]
        minima = map(LocalMinimum, losses.tolist(), parameters, states, map(bool, is_given))
        return [each for each in minima if each.loss < math.inf]
