"""Build a search's report from its history: the front, the best model and the candidates."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from threading import RLock

import numpy as np

from srlang.compiled import Array
from srlang.models.model import Model
from srlang.problem.problem import Problem
from srlang.results.model_cache import ModelCache, RankedModel, has_many_parameters
from srlang.results.model_diagnostics import find_interpolated_rows, has_singularity, is_decisive
from srlang.results.posterior import Posterior, PosteriorBuilder
from srlang.search.view import SearchView

_MIN_GAIN = 1e-7  # relative gain that a more complex model needs to join the front
_FEW_ROWS = 4096  # up to here, converging every champion costs little beside the search
_TRIES = 10  # at each complexity
_REVIEW_POOL_SIZE = 16
_SHORT_FRONT, _MIN_ROW_GAIN = 7, 0.05
_PENALTIES = np.geomspace(1e-5, 1, 24)  # of a unit of complexity, in the logarithm of the loss


@dataclass(frozen=True)
class Report:
    models: tuple[Model, ...]  # by complexity; if none is feasible, the nearest to being so
    posterior: Posterior | None = None

    @property
    def candidates(self) -> list[Model]:
        return self.posterior.candidates if self.posterior else []

    @property
    def best(self) -> Model | None:
        return self.candidates[0] if self.candidates else None

    @property
    def short_front(self) -> list[Model]:
        """The models up to `best` with the largest gains in log loss, for display."""
        models = list(self.models[: self.models.index(self.best) + 1] if self.best else self.models)
        constants = [at for at, model in enumerate(models) if not model.form.get_names()]
        del models[: max(constants, default=0)]  # those fit worse than a constant
        while len(models) > 2:
            gains = -np.diff(np.log([max(m.fit.held_out_loss, 1e-300) for m in models[:-1]]))
            if len(models) <= _SHORT_FRONT and gains.min() > _MIN_ROW_GAIN:
                break
            del models[1 + int(gains.argmin())]
        return models


class Reporter:
    """Builds and caches the Report. Thread-safe, also during a run."""

    def __init__(self, view: SearchView, problem: Problem | None = None) -> None:
        self._view, self._problem = view, problem or view.problem
        self._follows_noise, self._adapted = problem is None, dict[object, Reporter]()
        self.models = ModelCache(view, problem=problem)
        self._builder = PosteriorBuilder(view, self.models)
        self.is_running = False  # the search is running, so look at its champions only
        self._last: tuple[object, Report] | None = None
        self._lock = RLock()

    def get_report(self) -> Report:
        with self._lock:
            champions, is_running = self._view.get_champions(), self.is_running
            is_running = is_running and len(champions) > 0
            count = len(champions) if is_running else self._view.history.count
            cache_key = is_running, count, len(self._view.start_formulas.texts)
            if self._last is None or self._last[0] != cache_key:
                self._last = cache_key, self._make_report(champions, is_running)
            return self._last[1]

    def _make_report(self, champions: Array, is_running: bool) -> Report:
        leaders = self._find_leaders(champions, is_running)
        if not leaders:
            nearest = self._view.get_elite()
            return self._report_infeasible(nearest, self._view.get_entries()["score"][nearest])
        front = self._build_front(leaders)
        posterior = self._build_posterior(leaders, front, is_running)
        if not posterior.hypotheses:
            return Report(tuple(each.model for each in _filter_pareto(front)))
        posterior = self._builder.add_start_formulas(posterior)
        if self._follows_noise and (problem := posterior.adapt_problem()) is not self._problem:
            adapted = self._get_adapted_reporter(problem, is_running)
            adapted._builder.inherit(posterior)
            return adapted.get_report()
        model = posterior.candidates[0]
        if model.problem.noise_key != self._problem.noise_key:
            adapted = self._get_adapted_reporter(model.problem, is_running)
            leaders = adapted._find_leaders(champions, is_running)
            front = adapted._build_front(leaders) if leaders else []
        objective = model.fit.held_out_loss * self.models.compute_soft_factor(model)
        best = RankedModel(model, objective, model.complexity)
        if self._problem.space.weighted:  # what seems to beat it has a pole, or fits by chance
            front = [each for each in front if not _dominates(each, best)]
        front = _filter_pareto([best, *(each for each in front if each.model.form != model.form)])
        return Report(tuple(each.model for each in front), posterior)

    def _find_leaders(self, champions: Array, is_running: bool) -> list[int]:
        """Return the indices of the feasible formulas that may be on the front."""
        entries = self._view.get_entries()
        champions = champions[
            ~has_many_parameters(entries[champions]) | _find_hull_vertices(entries[champions])
        ]
        keys, few_rows = entries["objective"][champions], len(self._problem.data.y) <= _FEW_ROWS
        if few_rows:
            # A champion may converge better than its successor, and the front must not get worse.
            fits = map(self.models.get_fit, champions.tolist())
            losses = np.array([fit.held_out_loss * fit.soft_factor for fit in fits])
            keys = np.fmin(keys, losses) if self._follows_noise else losses
        leaders = self._select_leaders(champions, keys, are_bounds=few_rows)
        if not leaders:
            nearest = self._view.get_elite()
            leaders = self._select_leaders(nearest, entries["score"][nearest], tries=1)
        if leaders and few_rows and not is_running and not self._problem.space.weighted:
            # A former champion may lead a smaller size once simplified, as log(x) + log(x) does.
            models = {
                i: self.models.get_model(i).model for i in champions.tolist() if i not in leaders
            }
            leaders = [i for i, m in models.items() if m.is_finite and m.feasible] + leaders
        return leaders

    def _build_front(self, leaders: list[int]) -> list[RankedModel]:
        front = [*map(self.models.get_model, leaders)]
        if is_decisive(front[-1].model):
            front[-1] = self.models.get_snapped_model(leaders[-1])
        return front if self._problem.space.weighted else _filter_pareto(front)

    def _build_posterior(
        self, leaders: list[int], front: list[RankedModel], is_running: bool
    ) -> Posterior:
        """An exact formula is certain, unless a simpler one is exact on all but a few outliers."""
        exact = min(
            (m for m, *_ in front if is_decisive(m) and not has_singularity(m)),
            key=lambda model: (model.complexity, model.size),
            default=None,
        )
        if exact and not find_interpolated_rows(exact):
            return Posterior.from_exact_model(exact)
        if self._problem.space.weighted:
            pool = [] if is_running else self._builder.select_pool(self._view.get_elite())
            posterior = self._builder.build([*leaders, *pool])
        else:
            posterior = self._builder.build(
                [i for i in leaders if self.models.get_model(i) in front]
            )
        if exact is None:
            return posterior
        best = next(iter(posterior.hypotheses), None)
        if best and best.evidence.noise.outliers and best.model.complexity < exact.complexity:
            return posterior
        return Posterior.from_exact_model(exact)

    def _get_adapted_reporter(self, problem: Problem, is_running: bool) -> Reporter:
        """The whole front is fitted under the best formula's noise, so that losses compare."""
        if (key := problem.noise_key) not in self._adapted:
            self._adapted = {key: Reporter(self._view, problem)}
        self._adapted[key].is_running = is_running
        return self._adapted[key]

    def review(self) -> Posterior:
        """Return a quick posterior, by which a running search adapts its loss, or stops."""
        with self._lock:
            champions, entries = self._view.get_champions(), self._view.get_entries()
            corners = champions[_find_hull_vertices(entries[champions])].tolist()
            pool = self._builder.select_pool(self._view.get_elite(), _REVIEW_POOL_SIZE)
            return self._builder.build([*corners, *pool], is_final=False)

    def _report_infeasible(self, indices: Array, scores: Array) -> Report:
        leaders = self._select_leaders(indices, scores, feasible_only=False)
        return Report(
            tuple(each.model for each in _filter_pareto([*map(self.models.get_model, leaders)]))
        )

    def _select_leaders(
        self,
        indices: Array,
        keys: Array,
        feasible_only: bool = True,
        tries: int = _TRIES,
        are_bounds: bool = False,
    ) -> list[int]:
        """Return the usable formulas with the lowest keys that beat all simpler ones.

        If the keys are lower bounds on the objectives (`are_bounds`), the objectives decide.
        """
        levels = self._view.get_entries()["complexity"][indices]
        order = np.lexsort([keys, levels])
        ranks = np.arange(len(order)) - np.searchsorted(levels[order], levels[order])
        leaders, lowest = [], math.inf
        for position in order[ranks < tries]:
            if keys[position] < lowest:
                model, objective, _ = self.models.get_model(int(indices[position]))
                if model.is_finite and (model.feasible or not feasible_only):
                    leaders.append(int(indices[position]))
                    reached = objective * (1 - _MIN_GAIN) if are_bounds else keys[position]
                    lowest = min(lowest, reached)
                    if is_decisive(model):
                        break
        return leaders


def _find_hull_vertices(entries: Array) -> Array:
    """Return a mask of the entries that are optimal for some complexity penalty."""
    gains = -np.log(np.maximum(entries["objective"], np.finfo(float).tiny))
    levels, mask = entries["complexity"], np.zeros(len(entries), bool)
    for penalty in _PENALTIES if len(entries) else ():
        mask[np.argmax(gains - penalty * levels)] = True
    return mask


def _dominates(a: RankedModel, b: RankedModel) -> bool:
    no_worse = a.objective <= b.objective * (1 + _MIN_GAIN)
    return a.model.complexity <= b.model.complexity and (no_worse or is_decisive(a.model))


def _filter_pareto(pool: Sequence[RankedModel]) -> list[RankedModel]:
    """Return each model that beats all simpler ones, up to the first that is exact."""
    front, lowest = [], math.inf
    for each in sorted(pool, key=lambda each: (each.model.complexity, each.objective)):
        if each.objective < lowest * (1 - _MIN_GAIN):
            front.append(each)
            lowest = each.objective
            if is_decisive(each.model):
                break
    return front
