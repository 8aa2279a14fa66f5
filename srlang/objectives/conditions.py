"""Inequalities among parameters, as penalties on any `Objective`."""

from collections.abc import Iterator, Sequence

import numpy as np

from srlang.compiled import Array
from srlang.expr.expression import Expr
from srlang.fitting.jacobian import JacobianEvaluator
from srlang.objectives.objective import Evaluation, Objective

_WEIGHTS = 0.1, 1.0, 1e2, 1e4, 1e6
_CLEARANCE = 1e-7  # of a margin's scale, since a penalty's minimum lies slightly outside


class ConditionedObjective(Objective):
    """`objective` plus the squares of `weights*(targets - margins)`, where those are positive."""

    def __init__(
        self,
        objective: Objective,
        margins: Sequence[JacobianEvaluator],
        targets: Array,
        weights: Array,
    ) -> None:
        self._objective, self._margins = objective, margins
        self._targets, self._weights = targets, weights

    def evaluate(self, values: Array) -> Evaluation:
        (losses, linearise), parts = self._objective.evaluate(values), []
        for margin, target, weight in zip(self._margins, self._targets, self._weights, strict=True):
            current, jacobian = margin.evaluate(values)
            row = np.column_stack([jacobian, target - current]) * weight
            parts.append(np.where(current[:, None] >= target, 0.0, row))
        rows = np.stack(parts, axis=1)
        penalties = np.square(rows[..., -1]).sum(axis=1)
        return Evaluation(losses + penalties, lambda: np.hstack([linearise(), rows]))


def generate_penalised_objectives(
    objective: Objective, margins: Sequence[Expr], names: Sequence[str], values: Array, loss: float
) -> Iterator[Objective]:
    """Yield ever stiffer penalties on negative `margins`. `loss` is the scale of a poor fit's."""
    evaluators = [JacobianEvaluator(m, {}, np.arange(len(values) + 1), names) for m in margins]
    scales = np.array([np.abs(each.evaluate(values)[0]).max() for each in evaluators])
    scales = np.where((scales > 0) & (scales < np.inf), scales, 1.0)
    for weight in _WEIGHTS:
        yield ConditionedObjective(
            objective, evaluators, _CLEARANCE * scales, weight * np.sqrt(loss) / scales
        )
