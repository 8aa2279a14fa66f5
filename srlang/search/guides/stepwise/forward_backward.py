"""Forward and backward steps from one formula, as in Zhang's FoBa for choosing features."""

import math
from collections.abc import Iterator
from itertools import chain

import numpy as np

from srlang.expr.expression import Expr
from srlang.search.guides.guide import Step
from srlang.search.guides.stepwise.changes import OVERHEAD, Change, propose_extensions
from srlang.search.guides.stepwise.linearised import LinearisedModel
from srlang.search.guides.stepwise.reductions import propose_removals
from srlang.search.guides.stepwise.table import StepwiseFit, StepwiseTable

_EXTENSIONS_FITTED, _MAX_PER_FAMILY, _REDUCTIONS_FITTED = 8, 3, 2
_OVERSHOOT = 6  # nodes beyond the limit, from which backward steps return
_BACKWARD = 0.5  # a step back may lose this share of what the last one forward gained, per node
_MAX_STALLED_STEPS = 3  # forward steps without improvement
_MIN_GAIN = 1e-3
_FIT_WORK, _ROWS_PER_WORK = 2, 2000  # for each node of a fit
_SCREENING = 20  # nodes that cost as much as finding a change that is worth a fit


class ForwardBackwardSearch:
    def __init__(
        self, table: StepwiseTable, random: np.random.Generator, linear: bool = False
    ) -> None:
        self._table, self._random, self._linear = table, random, linear
        self._space = table.task.space
        self._limit = self._space.max_size
        self._best_losses: dict[float, float] = {}  # the least loss at each cost
        self._visited: list[float] = []  # formulas are told apart by their losses
        self._found: list[Expr] = []
        self._work = 0.0

    def run_steps(self, start: Expr, pruned_size: float = math.inf) -> Iterator[Step]:
        """Prune `start` to `pruned_size` nodes, then grow it until the loss stalls."""
        self._current = self._fit(start)
        if not self._is_valid(self._current):
            yield self._flush_step()
            return
        self._update_front(self._current)
        self._visited.append(self._current.loss)
        self._model = LinearisedModel(self._current.core, self._table)
        while self._current.core.size > pruned_size and self._step_backward(math.inf):
            yield self._flush_step()
        lowest, stalled = self._current.loss, 0
        while stalled < _MAX_STALLED_STEPS and lowest > self._table.exact:
            rate = self._step_forward()
            yield self._flush_step()
            while rate and self._step_backward(
                math.inf if self._current.core.size > self._limit else _BACKWARD * rate
            ):
                yield self._flush_step()
            stalled = 0 if self._current.loss < (1 - _MIN_GAIN) * lowest else stalled + 1
            lowest = min(lowest, self._current.loss)
        yield self._flush_step()

    def _flush_step(self) -> Step:
        step, self._work, self._found = Step(self._work, self._found), 0.0, []
        return step

    def _fit(self, core: Expr) -> StepwiseFit:
        self._work += (_FIT_WORK + self._table.count / _ROWS_PER_WORK) * (core.size + _SCREENING)
        return self._table.fit(core)

    def _update_front(self, new: StepwiseFit) -> None:
        alternatives = (loss for cost, loss in self._best_losses.items() if cost <= new.cost)
        is_record = new.loss < (1 - _MIN_GAIN) * min(alternatives, default=math.inf)
        if is_record and new.core.size <= self._limit and self._is_valid(new):
            self._best_losses[new.cost] = new.loss
            self._found.append(new.core)

    def _fit_changes(self, changes: list[Change]) -> list[StepwiseFit]:
        return [self._fit(self._model.replace_node(c.site, c.build())) for c in changes]

    def _is_valid(self, new: StepwiseFit) -> bool:
        nodes = list(new.core.iter_nodes())
        return (
            math.isfinite(new.loss)
            and all(node.op in self._space.operators for node in nodes if node.args)
            and self._table.task.is_admissible(new.core)
            and self._table.is_pole_free(new.core)
        )

    def _step_forward(self) -> float:
        """Apply the best change that passes leave-one-out; return its gain per node or 0."""
        current = self._current

        def select_best(changes: list[Change], count: int) -> list[Change]:
            return sorted((c for c in changes if c.score > 0), key=lambda c: -c.score)[:count]

        def rate(new: StepwiseFit) -> float:
            return (current.loss - new.loss) / (max(new.cost - current.cost, 0) + OVERHEAD)

        families = propose_extensions(self._model, self._random, self._linear)
        changes = select_best(
            [*chain(*(select_best(f, _MAX_PER_FAMILY) for f in families))], _EXTENSIONS_FITTED
        )
        tried = [
            new
            for new in self._fit_changes(changes)
            if new.loss < current.loss
            and new.core.size <= self._limit + _OVERSHOOT
            and not any(math.isclose(new.loss, old, rel_tol=1e-4) for old in self._visited)
        ]
        baseline = self._model.compute_loo_losses(current.loss)
        for new in filter(self._is_valid, sorted(tried, key=rate, reverse=True)):
            model = LinearisedModel(new.core, self._table)
            gains = baseline - model.compute_loo_losses(new.loss)
            if gains.sum() > gains.max():
                self._update_front(new)
                self._current, self._model = new, model
                self._visited.append(new.loss)
                return rate(new)
        return 0.0

    def _step_backward(self, max_rate: float) -> bool:
        """Apply the best removal if its loss increase per node is below `max_rate`."""
        current = self._current

        def rate(new: StepwiseFit) -> float:
            return (new.loss - current.loss) / max(current.cost - new.cost, 0.5)

        changes = sorted(propose_removals(self._model), key=lambda change: -change.score)
        changes = [c for c in changes if -c.score * current.loss < 2 * max_rate]
        tried = self._fit_changes(changes[: _REDUCTIONS_FITTED * (1 + (max_rate == math.inf))])
        for new in tried:
            self._update_front(new)
        tried = [new for new in tried if new.core.size < current.core.size and rate(new) < max_rate]
        for new in filter(self._is_valid, sorted(tried, key=rate)):
            self._current, self._model = new, LinearisedModel(new.core, self._table)
            return True
        return False
