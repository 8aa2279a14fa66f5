"""A custom loss: a formula in the prediction `f` and the table's columns.

Its deviance is a row's loss minus that row's minimum over all predictions.
"""

import math
from collections.abc import Callable, Mapping
from reprlib import repr as brief
from typing import Any

import numpy as np

from srlang.data.dataset import Data
from srlang.errors import SrlangError
from srlang.expr.expression import Expr, Op, variable
from srlang.expr.operators import evaluate
from srlang.fitting.loss_codes import MAX_LOSS_SIZE, PREDICTED, TARGET, RowLoss
from srlang.fitting.loss_registry import LOSSES
from srlang.fitting.losses import RELATIVE_ROUND_OFF, Absolute, Columns, Loss
from srlang.fitting.sampling import compute_spread
lazy from srlang.language import parse_formula

_EXAMPLE = "such as 'w*abs(f - y)'"
_DISTANCES = 10.0 ** np.arange(-16, 9)  # from the target, in its standard deviations
_OFFSETS = np.concatenate([-_DISTANCES[::-1], [0], _DISTANCES])
_BISECTION_STEPS = 60
_ROWS_INSPECTED = 1000


def resolve_loss(text: str) -> Loss:
    """Return the built-in loss named `text`, or else a custom loss with that formula."""
    return LOSSES.get(text) or CustomLoss(name=text, formula=_parse_loss_formula(text))


def _parse_loss_formula(text: str) -> Expr:
    formula = parse_formula(text)
    if PREDICTED not in formula.get_names():
        reason = f"does not use the prediction, which is called f. Write a formula {_EXAMPLE}"
    elif any(node.op == Op.PARAM for node in formula.iter_nodes()):
        reason = "cannot have a parameter to fit. Write a number in its place"
    elif formula.size > MAX_LOSS_SIZE:
        reason = f"has more than {MAX_LOSS_SIZE} nodes. Compute its fixed parts as columns"
    else:
        return formula
    raise SrlangError(f"The loss {brief(text)} {reason}.")


class CustomLoss(Loss):
    row_loss, has_absolute_sigma = RowLoss.COMPUTED, False
    formula: Expr
    estimate_half_width = Absolute.estimate_half_width  # type: ignore[assignment]

    @property
    def settings(self) -> dict[str, Any]:
        return {}

    @property
    def column_names(self) -> list[str]:
        compared = [
            name
            for node in self.formula.iter_nodes()
            if node.op == Op.SUB
            for left, right in (node.args, node.args[::-1])
            if left.get_names() == [PREDICTED]
            for name in right.get_names()
        ]
        names = dict.fromkeys(
            [*compared, *sorted(self.formula.get_names(), key=lambda n: n != "y")]
        )
        return [name for name in names if name != PREDICTED]

    def adapt_to_data(self, data: Data) -> Loss:
        if data.sigma is not None:
            raise SrlangError(
                "Option 'sigma' does not go with a loss that is a formula. Use the error bars' "
                "column in the formula, as in '((f - y)/dy)^2'."
            )
        targets = [name for name in self.column_names if name not in data.other_columns]
        if not targets or not set(targets) <= {data.target, "y"}:
            raise SrlangError(
                f"The loss '{self.name}' must compare f with the target '{data.target}'. Write a "
                f"formula {_EXAMPLE}, or name another target."
            )
        formula = self.formula.map_leaves(lambda x: variable(TARGET) if x.name in targets else x)
        sample = slice(None, None, len(data.y) // _ROWS_INSPECTED + 1)
        columns = {name: values[sample] for name, values in data.other_columns.items()}
        loss = CustomLoss(name=self.name, formula=formula)
        loss.power = loss._estimate_power(data.y[sample], columns)
        return loss

    def compute_output(self, mean: np.ndarray, y: np.ndarray, columns: Columns) -> np.ndarray:
        with np.errstate(all="ignore"):
            return evaluate(self.formula, {**columns, TARGET: y, PREDICTED: mean})

    def _bind_rows(self, y: np.ndarray, columns: Columns) -> Callable[[np.ndarray], np.ndarray]:
        """Return each row's loss as a function of its prediction; inf where undefined."""

        def loss_at(mean: np.ndarray) -> np.ndarray:
            values = self.compute_output(mean, y, columns)
            return np.where(np.isnan(values), math.inf, values)

        return loss_at

    def _find_optimum(self, y: np.ndarray, columns: Columns) -> np.ndarray:
        """Return the prediction that minimises each row's loss, usually its target."""
        loss_at, spread, optimum = self._bind_rows(y, columns), compute_spread(y), y.copy()
        step, here = _compute_step_size(y, spread), loss_at(y)
        is_minimum = (here <= loss_at(y - step)) & (here <= loss_at(y + step)) & np.isfinite(here)
        if (rest := np.flatnonzero(~is_minimum)).size:
            others = {name: values[rest] for name, values in columns.items()}
            optimum[rest] = self._search_optimum(y[rest], others, spread)
        return optimum

    def _search_optimum(self, y: np.ndarray, columns: Columns, spread: float) -> np.ndarray:
        loss_at, offsets = self._bind_rows(y, columns), spread * _OFFSETS
        lowest, argmin = np.full(len(y), math.inf), np.zeros(len(y), int)
        for index in np.argsort(np.abs(offsets), kind="stable"):
            values = loss_at(y + offsets[index])
            argmin[values < lowest], lowest = index, np.minimum(values, lowest)
        outermost = np.abs(_OFFSETS[argmin]) == _DISTANCES[-1]
        unbounded = outermost & ~np.isclose(lowest, loss_at(y + offsets[argmin] / 10), 1e-6, 1e-6)
        for faulty, reason, fix in (
            (lowest == math.inf, "has no finite value for any f", "Correct it, or drop such rows"),
            (
                unbounded | np.isinf(lowest),
                "falls without end",
                f"Write one with a minimum, {_EXAMPLE}",
            ),
        ):
            if faulty.any():
                row = int(faulty.argmax())
                where = "".join(f", {name} = {values[row]:g}" for name, values in columns.items())
                raise SrlangError(
                    f"The loss '{self.name}' {reason} where the target is {y[row]:g}{where}. {fix}."
                )
        low, high = (y + offsets[(argmin + side).clip(0, len(offsets) - 1)] for side in (-1, 1))
        best = y + offsets[argmin]
        for _ in range(_BISECTION_STEPS):  # halve the bracket around the best point so far
            left, right = (low + best) / 2, (best + high) / 2
            side = np.argmin([loss_at(best), loss_at(left), loss_at(right)], axis=0)
            triples = [(left, best, right), (low, left, best), (best, right, high)]
            low, best, high = (np.choose(side, points) for points in zip(*triples, strict=True))
        return best

    def _estimate_power(self, y: np.ndarray, columns: Columns) -> float:
        """Return the loss's order at its minimum: 1 at a kink, 2 if it is quadratic."""
        loss_at, optimum = self._bind_rows(y, columns), self._find_optimum(y, columns)
        step = 100 * _compute_step_size(optimum, compute_spread(y))
        near, far = (
            loss_at(optimum - h) + loss_at(optimum + h) - 2 * loss_at(optimum)
            for h in (step, 2 * step)
        )
        usable = (near > 0) & (far > near) & (far < math.inf)
        if usable.mean() < 0.5:
            return 2
        return float(np.median(np.log2(far[usable] / near[usable])).round(1).clip(0.5, 8))

    def compute_extra_values(
        self, y: np.ndarray, sigma: np.ndarray | None, columns: Columns
    ) -> np.ndarray:
        return self.compute_output(self._find_optimum(y, columns), y, columns)

    def compute_scales(
        self, y: np.ndarray, minima: np.ndarray, columns: Columns
    ) -> tuple[float, float]:
        """Return the approximate deviance of the best constant, and that of round-off."""
        loss_at = self._bind_rows(y, columns)
        constants = [
            np.mean(loss_at(np.full(len(y), c)) - minima) for c in (y.mean(), np.median(y))
        ]
        baseline = min((c for c in constants if 0 < c < math.inf), default=1.0)
        size = float(np.abs(y).mean()) / compute_spread(y) or 1.0
        relative = (RELATIVE_ROUND_OFF * size) ** min(self.power, 2)
        return float(baseline), float(baseline * relative + 1e-15 * np.abs(minima).mean())

    def compute_nll(self, deviance: Any, y: np.ndarray, sigma: Any) -> Any:
        """Up to a constant, as if the noise had the density exp(-loss/scale)."""
        return np.log(np.maximum(deviance, np.finfo(float).tiny)) / self.power

    def compute_derivatives(
        self, y: np.ndarray, mean: np.ndarray, columns: Mapping[str, np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Use finite differences; at a kink, over Hall and Sheather's bandwidth."""
        loss_at = self._bind_rows(y, columns)
        width = step = 100 * _compute_step_size(mean, compute_spread(y))
        if self.power < 2:
            errors = np.abs(self._find_optimum(y, columns) - mean)
            width = np.maximum(np.quantile(errors, min(3 * len(y) ** (-1 / 3), 0.8)), step)
        with np.errstate(all="ignore"):
            first = (loss_at(mean + step / 100) - loss_at(mean - step / 100)) / (step / 50)
            second = (loss_at(mean + width) + loss_at(mean - width) - 2 * loss_at(mean)) / width**2
        return np.where(np.isfinite(first), first, 0), np.where(np.isfinite(second), second, 0)


def _compute_step_size(values: np.ndarray, spread: float) -> np.ndarray:
    sizes = np.abs(values)
    return np.maximum(1e-6 * np.where((sizes > 0) & (sizes < spread), sizes, spread), 1e-13 * sizes)
