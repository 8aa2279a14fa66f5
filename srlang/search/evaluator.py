"""The evaluator that all methods share: it fits and probes a batch on a thread pool."""

import math
from collections.abc import Callable
from concurrent.futures import Executor
from copy import copy, deepcopy
from dataclasses import dataclass

import numpy as np

from srlang.compiled import Array
from srlang.compiled.random import Random
from srlang.expr.expression import Expr
from srlang.fitting import presets
from srlang.fitting.exactness import get_loss_floor
from srlang.fitting.fitter import Fitter
from srlang.fitting.optimiser import OptimiserOptions
from srlang.fitting.probes import Probes
from srlang.problem.problem import REFINEMENT_ROWS, SAMPLE_ROWS, Problem
from srlang.search.batch import Batch, FitSettings, evaluate_batch


@dataclass(frozen=True)
class EvaluationPolicy:
    """A method's settings for fitting and checking formulas."""

    optimiser: OptimiserOptions
    wrapper: Expr  # every formula is the left-most leaf of this
    brief: OptimiserOptions | None = None  # a cheaper preset, for large formulas
    uses_graph: bool = True
    evolves_numbers: bool = False  # in place of fitting them
    probes: bool = True  # test constraints at points, and prove them for the front
    screens_all: bool = False
    refined: bool = True  # repair violations, and keep one of the formulas that score alike


class Evaluator:
    def __init__(self, problem: Problem, policy: EvaluationPolicy, probes: Probes) -> None:
        self._problem, self.settings = problem, _build_settings(problem, policy)
        # Proofs move the probes to witnesses, so each batch uses a snapshot of them.
        self._live_probes = probes if policy.probes else Probes()
        self.probes = deepcopy(self._live_probes)
        self._fitters: list[tuple[Fitter, Array]] = []

    def make_scoring_settings(self, repairs: bool) -> FitSettings:
        """Return settings that score formulas at their current values, without fitting."""
        settings = copy(self.settings)
        settings.optimiser, settings.large_above = presets.for_evaluation(), 0
        settings.repairs &= repairs
        settings.refinement = settings.refinement if repairs else settings.optimiser
        return settings

    def evaluate(
        self,
        batch: Batch,
        end: int,
        settings: FitSettings | None = None,
        pool: Executor | None = None,
        should_stop: Callable[[], bool] = bool,
        side_task: Callable[[], object] = bool,
    ) -> None:
        """Fit batch up to `end` on the pool's threads and, after `side_task`, on this one."""
        if end > batch.fitted_count == 0 and self.probes.block_id != self._live_probes.block_id:
            self.probes.__setstate__(deepcopy(self._live_probes.__getstate__()))
        if (space := self._problem.space).has_abbreviations:
            formulas = batch.formulas
            batch.complexities = space.compute_complexities(
                formulas.tokens, formulas.get_ends(), space.max_size
            )
        workers = max(min(self._problem.options.worker_count, end), 1) if pool else 1
        while len(self._fitters) < workers:
            size = self._problem.space.max_size
            self._fitters.append((Fitter(size, self.probes), np.zeros(size * self._problem.views)))

        def run_worker(worker: int) -> None:
            while not evaluate_batch(settings or self.settings, batch, end, *self._fitters[worker]):
                if should_stop():
                    return

        futures = [pool.submit(run_worker, worker) for worker in range(1, workers)] if pool else []
        try:
            side_task()
            run_worker(0)
        finally:
            for future in futures:
                future.result()
            batch.next_index[0] = min(batch.fitted_count, end)


def _build_settings(problem: Problem, policy: EvaluationPolicy) -> FitSettings:
    settings, all_rows = FitSettings(), problem.all_rows
    published = problem.options.as_published  # the papers fit every formula to all rows
    settings.sample = all_rows if published else problem.subsample(SAMPLE_ROWS)
    settings.rows = all_rows if published else problem.subsample(REFINEMENT_ROWS)
    settings.costs = problem.space.costs
    settings.sampled = settings.sample is not all_rows
    settings.capped = settings.rows is not all_rows
    settings.optimiser, settings.refinement = policy.optimiser, presets.for_refinement()
    if policy.brief:
        # With fewer inputs there are fewer small formulas, so more sizes get a full fit.
        threshold = round(
            (11 if problem.space.weighted else 14)
            - 2 * math.log2(max(len(problem.data.features), 1))
        )
        settings.large_optimiser, settings.large_above = (
            policy.brief,
            max(threshold, 5) + policy.wrapper.size - 1,
        )
    settings.repairs, settings.probes_all = policy.refined, policy.screens_all
    settings.floor = get_loss_floor(all_rows)
    settings.seed = Random(problem.options.seed, 4).state >> 1
    return settings
