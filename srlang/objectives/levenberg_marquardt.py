"""Levenberg-Marquardt for any `Objective`."""

from typing import NamedTuple

import numpy as np

from srlang.objectives.objective import Evaluation, Objective, ParameterPrior

_DAMPING_INCREASE, _DAMPING_DECREASE = 8.0, 6.0
_MIN_DAMPING_AFTER_REJECTION = 1e-7
_ROUND_OFF, _TINY = 1e-14, 1e-300  # relative and absolute: added so that no matrix is singular


class StepControl(NamedTuple):
    """The damping and the stopping rules of `minimise`."""

    max_steps: int  # accepted ones
    tolerance: float = 1e-14  # the relative decrease of the loss that counts as converged,
    converged_damping: float = 1e-16  # if the damping is below this
    initial_damping: float = 1e-18
    min_damping: float = 1e-18
    max_rejections: int = 15  # consecutive ones
    # With typical parameter changes, the damping is multiplied by loss/scales², which bounds the
    # steps of poorly determined parameters too. Otherwise it is multiplied by the diagonal of J'J.
    scales: np.ndarray | None = None


class Minimum(NamedTuple):
    values: np.ndarray  # [block, parameter]
    damping: float  # the first block's, for a later call to resume with


class _Descent:
    """The progress of one independent problem: a block, or all blocks if they are coupled."""

    def __init__(self, control: StepControl, loss: float) -> None:
        self.control, self.loss, self.damping = control, loss, control.initial_damping
        self.is_active, self.step_count, self.rejection_count = loss < np.inf, 0, 0

    def accept_step(self, loss: float) -> bool:
        """Return whether a trial with this `loss` is accepted, and update the damping."""
        control = self.control
        if not (self.is_active and loss < self.loss):
            self.rejection_count += 1
            is_flat = loss - self.loss <= _ROUND_OFF * self.loss
            self.is_active &= self.rejection_count < control.max_rejections and not is_flat
            if self.is_active:
                self.damping = max(self.damping, _MIN_DAMPING_AFTER_REJECTION) * _DAMPING_INCREASE
            return False
        is_slow = self.loss - loss < control.tolerance * self.loss
        self.loss, self.step_count, self.rejection_count = loss, self.step_count + 1, 0
        self.damping = max(self.damping / _DAMPING_DECREASE, control.min_damping)
        has_converged = is_slow and self.damping < control.converged_damping
        self.is_active = self.step_count < control.max_steps and not has_converged
        return True


@np.errstate(all="ignore")
def minimise(
    objective: Objective,
    start: np.ndarray,
    control: StepControl,
    prior: ParameterPrior | None = None,
) -> Minimum:
    """Return a local minimum near `start[block, parameter]`, which must satisfy `prior`.

    Blocks that share no parameter are damped, accepted and stopped independently. With a prior, a
    step is solved by QR, which allows inputs such as timestamps. Without one it is solved by the
    normal equations, which are faster but square the condition number.
    """
    is_coupled = prior is not None and prior.shared.any()

    def evaluate(values: np.ndarray) -> Evaluation:
        evaluation = objective.evaluate(values)
        losses, linearise = prior.add_penalty(values, evaluation) if prior else evaluation
        return Evaluation(losses.sum(keepdims=True) if is_coupled else losses, linearise)

    values, (losses, linearise) = start, evaluate(start)
    descents, accepted = [_Descent(control, loss) for loss in losses.tolist()], [True]
    while start.size and any(descent.is_active for descent in descents):
        if any(accepted):
            losses = np.array([descent.loss for descent in descents])
            if objective.is_solved(losses):
                break
            latest = linearise()
            latest = latest if prior else latest[..., :-1].mT @ latest
            if all(accepted):
                matrices = latest
            else:
                matrices = np.where(np.reshape(accepted, (-1, 1, 1)), latest, matrices)
            if control.scales is not None:
                weights = losses[:, None] / control.scales**2
            elif prior:
                weights = np.square(matrices[..., :-1]).sum(axis=1)
            else:
                weights = matrices.diagonal(axis1=1, axis2=2)
        ridge = np.array([descent.damping for descent in descents])[:, None] * weights + _TINY
        try:
            if prior:
                trial = (values + _solve_by_qr(matrices, ridge, values, prior)).clip(*prior.bounds)
            else:
                trial = values + _solve_normal_equations(matrices, ridge)
        except np.linalg.LinAlgError:
            trial = values * np.nan  # which is rejected, so that the damping increases
        losses, linearise = evaluate(trial)
        accepted = [*map(_Descent.accept_step, descents, losses.tolist())]
        if any(accepted):
            values = trial if all(accepted) else np.where(np.c_[accepted], trial, values)
    return Minimum(values, descents[0].damping)


def _solve_normal_equations(systems: np.ndarray, ridge: np.ndarray) -> np.ndarray:
    """Return each block's step from its [J'J J'r], with `ridge` added to the diagonal."""
    systems = systems.copy()
    diagonal = systems.reshape(len(ridge), -1)[:, :: ridge.shape[1] + 2]
    diagonal += ridge + _ROUND_OFF * diagonal
    return np.linalg.solve(systems[..., :-1], systems[..., -1:])[..., 0]


def _solve_by_qr(
    matrices: np.ndarray, ridge: np.ndarray, values: np.ndarray, prior: ParameterPrior
) -> np.ndarray:
    """Eliminate each block's own parameters from its [J r], then solve for the shared ones."""
    movable = prior.find_movable(values, np.vecmat(matrices[..., -1], matrices[..., :-1]))
    count, own = values.shape[1], np.count_nonzero(~prior.shared)
    stacked = np.hstack([matrices, np.sqrt(ridge)[..., None] * np.eye(count, count + 1)])
    stacked[:, :-count, :-1] *= movable[:, None]
    order = np.argsort(prior.shared, kind="stable")
    factors = np.linalg.qr(stacked[..., [*order, count]], mode="r")
    if own < count:
        joint = np.linalg.qr(factors[:, own:, own:].reshape(-1, count - own + 1), mode="r")
        factors[:, own:count, own:] = joint[:-1]
    step = np.linalg.solve(factors[:, :count, :-1], factors[:, :count, -1:])[..., 0]
    return np.where(movable, step[:, np.argsort(order)], 0.0)
