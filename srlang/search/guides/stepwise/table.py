"""The rows that stepwise regression works on."""

from typing import NamedTuple

import numpy as np

from srlang.algebra.compact import compact_formula
from srlang.expr.expression import Expr, Op
from srlang.expr.tape import to_tape
from srlang.fitting import presets
from srlang.fitting.exactness import get_negligible_loss
from srlang.fitting.formula_fit import fit_formula
from srlang.problem.poles import PoleDetector
from srlang.search.guides.task import RegressionTask

_MAX_CELLS = 600_000


class StepwiseFit(NamedTuple):
    core: Expr
    loss: float
    cost: float  # between its size, which is limited, and its complexity, by which it is judged


class StepwiseTable:
    def __init__(self, task: RegressionTask, random: np.random.Generator) -> None:
        features = task.space.features
        # In random order, so that any first few are a sample too.
        rows = task.sample_rows(max(_MAX_CELLS // len(features), 1000), random)
        self.task, self.count, self._rows = task, len(rows), task.build_observations(rows)
        self.inputs = np.ascontiguousarray(task.X[:, rows])
        self.target, self.sigma = task.y[rows], 1 / task.weights[rows]
        self.columns = dict(zip(features, self.inputs, strict=True))
        self.varying = np.flatnonzero(np.ptp(self.inputs, axis=1) > 0)
        with_extremes = np.union1d(rows, [task.X.argmin(axis=1), task.X.argmax(axis=1)])
        self._poles = PoleDetector(features, task.X.T[with_extremes], self.target, is_strict=True)
        self.lowest = self._poles.lower_limits
        self._optimiser = presets.for_refinement()
        self.exact = get_negligible_loss(self._rows)

    def fit(self, core: Expr) -> StepwiseFit:
        """Fit `core` from its current values, and compact the result."""
        tape = to_tape(core, self.task.space.features)
        start = tape["value"][tape["op"] == Op.PARAM]
        fit = fit_formula(self._rows, tape, start[None], self._optimiser)
        core = compact_formula(core, self.task.space.operators, fit.values[0].tolist())
        complexity = self.task.space.costs.compute_complexity(
            to_tape(core, self.task.space.features)
        )
        return StepwiseFit(core, fit.loss, (core.size + complexity) / 2)

    def is_pole_free(self, core: Expr) -> bool:
        """Return whether `core` has no pole or blow-up in or near the input ranges."""
        return not self._poles.has_pole(core)
