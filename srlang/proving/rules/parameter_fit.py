"""The parameters with which an identity's right side reproduces its left.

Each draw and starting point is one block of an `Objective`. Its Jacobian is a finite difference in
NumPy, since checking a file must not wait for the interpreter to compile.
"""

from dataclasses import dataclass
from itertools import combinations, islice, permutations
from typing import Any

import numpy as np

from srlang.expr.expression import Expr
from srlang.expr.operators import OPERATORS, evaluate
from srlang.objectives.levenberg_marquardt import StepControl, minimise
from srlang.objectives.objective import Evaluation, Objective
from srlang.proving.rules.identities import Identity, Points

_ATTEMPTS = ((150, 6, 25), (1500, 60, 150), (4000, 400, 150))  # guesses, of which starts; steps
_MATCH_TOLERANCE = 1e-11  # a fit with no larger residual needs no further attempt
_MISMATCH_THRESHOLD = 1e-5  # a best fit with a larger one refutes the identity


def evaluate_real(expr: Expr, points: Points) -> Any:
    """Evaluate `expr`, giving NaN wherever a step is undefined, including 1^nan and 1/inf."""

    def combine(node: Expr, args: list[Any]) -> Any:
        if not args:
            return points[node.name] if node.name else np.float64(node.value)
        value = OPERATORS[node.op].value(*args)
        return np.where(np.isinf(value), np.nan, value + 0 * args[0] + 0 * args[-1])

    with np.errstate(all="ignore"):
        return expr.fold(combine)


@dataclass
class IdentityFit(Objective):
    """A batched least-squares problem. Array axes are draw, starting point and row."""

    identity: Identity
    points: Points
    target: np.ndarray

    @staticmethod
    def from_rows(
        identity: Identity, points: Points, target: np.ndarray, rows: np.ndarray
    ) -> IdentityFit:
        index = rows[:, None, :]
        return IdentityFit(
            identity, {name: values[index] for name, values in points.items()}, target[index]
        )

    def select_draws(self, draws: np.ndarray) -> IdentityFit:
        points = {name: values[draws] for name, values in self.points.items()}
        return IdentityFit(self.identity, points, self.target[draws])

    def solve(
        self, random: np.random.Generator, slack: float
    ) -> tuple[np.ndarray, tuple[int, int] | None]:
        """Return each draw's best parameters, and (draw, worst row) for a failed draw or None."""
        with np.errstate(all="ignore"):
            best, max_error = self._run_multistart(random, *_ATTEMPTS[0])
            for draw in range(len(best)):
                single = self.select_draws(np.array([draw]))
                for sizes in _ATTEMPTS[1:]:
                    if max_error[draw] > _MATCH_TOLERANCE + slack:
                        (values,), (error,) = single._run_multistart(random, *sizes)
                        if error < max_error[draw]:
                            best[draw], max_error[draw] = values, error
                if max_error[draw] > _MISMATCH_THRESHOLD + 10 * slack:
                    residuals = single._compute_residuals(best[None, None, draw])
                    return best, (draw, int(np.abs(residuals).argmax()))
        return best, None

    def _run_multistart(
        self, random: np.random.Generator, guesses: int, starts: int, steps: int
    ) -> tuple[np.ndarray, np.ndarray]:
        pool = self._build_guess_pool()
        shape = (guesses, len(self.identity.right_params))
        # Bias towards the start of the pool, which has the simplest values.
        values = pool[:, (random.random(shape) ** 2 * pool.shape[1]).astype(int)]
        random_values = random.choice([1, -1], shape) * np.exp(random.normal(0, 1.5, shape))
        values = np.where(random.random(shape) < 0.15, random_values, values)
        values = np.hstack([*self._permute_left_parameters(), values])
        errors = np.square(self._compute_residuals(values)).sum(axis=-1)
        ranking = np.argsort(errors, axis=1, kind="stable")
        # The best guesses are often similar, so half of the starts are unranked.
        chosen = ranking[:, : starts // 2, None]
        values = np.hstack([np.take_along_axis(values, chosen, axis=1), values[:, -starts // 2 :]])
        control = StepControl(steps, tolerance=0.0, initial_damping=1e-4)
        values = minimise(self, values.reshape(-1, shape[1]), control).values.reshape(values.shape)
        # An exponent of a negative base must be exactly an integer.
        values = np.where(np.abs(values - np.round(values)) < 1e-10, np.round(values), values)
        max_error = np.abs(self._compute_residuals(values)).max(axis=-1)
        return values[np.arange(len(values)), max_error.argmin(axis=1)], max_error.min(axis=1)

    def _permute_left_parameters(self) -> list[np.ndarray]:
        """Return initial guesses that are permutations of the left side's parameters."""
        given = [self.points[name][:, :, 0] for name in self.identity.left_params]
        orders = islice(permutations(given, len(self.identity.right_params)), 24)
        return [np.stack(order, axis=-1) for order in orders]

    def _build_guess_pool(self) -> np.ndarray:
        """Return, per draw, the left side's constant subtrees and simple combinations of them."""
        identity, ones = self.identity, np.ones(len(self.target))
        fixed = {
            name: self.points[name][:, 0, 0]
            for name in (*identity.left_params, *identity.constant_holes)
        }
        parts = [ones * value for value in _evaluate_constants(identity.left, fixed)[:8]]
        pool = [*parts, ones, 0 * ones, 2 * ones, *(1 / part for part in parts)]
        for a, b in combinations(parts, 2):
            pool += [a * b, a + b, a / b, b / a, a - b]
        pool += [np.prod(parts, axis=0) * ones, np.sum(parts, axis=0) * ones, 3 * ones, ones / 2]
        signed = np.array([sign * values for values in pool for sign in (1, -1)]).T
        return np.where(np.isfinite(signed), signed, 1.0)

    def _compute_residuals(self, values: np.ndarray) -> np.ndarray:
        parameters = {
            name: values[..., i, None] for i, name in enumerate(self.identity.right_params)
        }
        right = evaluate_real(self.identity.right, self.points | parameters)
        # Relative for large values and absolute for small ones.
        scale = np.abs(self.target[..., :8]).mean(axis=-1, keepdims=True) / 8
        scale = np.where(scale > 0, scale, 1)
        residuals = np.arcsinh(right / scale) - np.arcsinh(self.target / scale)
        return np.where(np.isfinite(residuals), residuals, 30.0)

    def evaluate(self, values: np.ndarray) -> Evaluation:
        values = values.reshape(len(self.target), -1, values.shape[-1])
        residuals = self._compute_residuals(values)

        def linearise() -> np.ndarray:
            steps = 1e-7 * np.abs(values) + 1e-12
            stepped = values + np.eye(values.shape[-1])[:, None, None, :] * steps
            change = np.moveaxis(residuals - self._compute_residuals(stepped), 0, -2)
            jacobian = np.where(np.abs(change) < 1, change, 0) / steps[..., None]
            matrix = np.concatenate([jacobian, residuals[..., None, :]], axis=-2)
            return matrix.reshape(-1, *matrix.shape[2:]).mT

        losses = np.where(
            np.abs(values).max(axis=-1) < 1e100, np.vecdot(residuals, residuals), np.inf
        )
        return Evaluation(losses.ravel(), linearise)

    def is_solved(self, losses: np.ndarray) -> bool:
        """Return whether each draw has one starting point that matches."""
        return bool(
            losses.reshape(len(self.target), -1).min(axis=1).max() < (_MATCH_TOLERANCE / 30) ** 2
        )


def _evaluate_constants(expr: Expr, fixed: Points) -> list[Any]:
    """Return the values of the maximal subtrees of `expr` that depend only on `fixed`."""
    if fixed.keys() >= set(expr.get_names()):
        return [evaluate(expr, fixed)]
    inner_first = sorted(expr.args, key=lambda arg: fixed.keys() >= set(arg.get_names()))
    return [part for arg in inner_first for part in _evaluate_constants(arg, fixed)]
