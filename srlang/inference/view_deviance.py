"""Each view's deviance, on the scale of -2 log likelihood, for population models."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from srlang.compiled import Array
from srlang.data.dataset import Data
from srlang.expr.expression import Expr
from srlang.fitting.count_losses import DiscreteLoss
from srlang.inference.noise_model import NoiseModel, StabilisedObjective
from srlang.objectives.objective import Evaluation, Objective
from srlang.objectives.pointwise import PointwiseObjective
from srlang.problem.problem import Problem


class _DiscreteDeviance(PointwiseObjective):
    """Pearson's residuals give Fisher scoring's steps, and the deviance is the loss."""

    def __init__(self, form: Expr, data: Data, loss: DiscreteLoss, view_rows: Sequence[Array]):
        super().__init__(form, data, loss, view_rows)
        self._log_likelihoods = partial(loss.compute_log_likelihoods, self._target)
        self._saturated = self._log_likelihoods(self._target, self._sigma)
        self._view_of_row = np.repeat(np.arange(len(view_rows)), np.diff(self.offsets))

    @np.errstate(all="ignore")
    def evaluate(self, values: Array) -> Evaluation:
        fitted = self._log_likelihoods(self._evaluator.evaluate(values)[0], self._sigma)
        losses = np.bincount(self._view_of_row, 2 * (self._saturated - fitted), len(values))
        return Evaluation(losses, super().evaluate(values).linearise)


def build_view_deviance(
    problem: Problem,
    form: Expr,
    view_rows: Sequence[Array] | None = None,
    share: float | None = None,
) -> Objective:
    """Return the objective on `view_rows`, by default the fitted ones.

    Given the `share` of the value that inferred noise has, the rows are stabilised instead of
    weighted by their measured values, so that `form` remains the mean.
    """
    data, loss, view_rows = problem.data, problem.loss, view_rows or problem.split[0]
    if isinstance(loss, DiscreteLoss):
        return _DiscreteDeviance(form, data, loss, view_rows)
    if share is not None and problem.infers_noise and 0 < loss.floor < math.inf:
        return StabilisedObjective(form, data, NoiseModel(loss.floor, share), view_rows)
    return PointwiseObjective(form, data, loss, view_rows)


def compute_saturated_deviance(problem: Problem) -> float:
    """Return what a view deviance lacks of -2 log likelihood, which differs between losses."""
    (y, sigma), loss = problem.get_targets(), problem.loss
    if not loss.is_least_squares:
        return 2 * len(y) * float(loss.compute_nll(0.0, y, sigma))
    scales = loss.get_error_scale(y) if sigma is None else sigma
    return float(np.sum(np.log(math.tau * np.broadcast_to(scales, y.shape) ** 2)))
