"""The guide that fits the standard curves of one input, each from starts in the data's scale.

The prior favours these families, so a posterior that lacked one would be too sure of the others.
"""

import math
from collections.abc import Iterator
from functools import cache

import numpy as np

from srlang.expr.expression import Expr, Op, variable
from srlang.expr.operators import evaluate
from srlang.expr.tape import to_tape
from srlang.fitting import presets
from srlang.fitting.formula_fit import fit_starts
from srlang.language import parse_formula
from srlang.search.guides.constructions import assign_parameters
from srlang.search.guides.guide import Guide, SearchStatus, Step
from srlang.search.guides.task import RegressionTask

# Each `param` has a starting value, in order: m is a quantile of the input, k a rate of either
# sign, n an exponent of either sign, and h a height.
_CURVES = {
    "param*x^param": "h/m^n, n",
    "param + param*x^param": "h, h/m^n, n",
    "param + param*log(x)": "h, h",
    "param*log(1 + param*x)": "h, 1/m",
    "param + param*x + param*x^2": "h, h*k, h*k^2",
    "param*x/(param + x)": "h, m",
    "param + param/(param + x)": "h, h*m, m",
    "param*x/(param + x + param*x^2)": "h, m, 1/m",
    "param/(1 + param*x^param)": "h, 1/m^n, n",
    "param + param/(1 + param*x^param)": "h, h, 1/m^n, n",
    "param*exp(param/x)": "h, n*m",
    "param*(1 - exp(param*x))": "h, k",
    "param + param*exp(param*x)": "h, h, k",
    "param*x*exp(param*x)": "h/m, k",
    "param*x^param*exp(param*x)": "h/m^n, n, -n/m",
    "param*exp(param*x^param)": "h, -1/m^(n/2), n/2",
    "param*(1 - exp(param*x^param))": "h, -1/m^n, n",
    "param*exp(param*x) + param*exp(param*x)": "h, k/4, h, 2*k",
    "param*(exp(param*x) - exp(param*x))": "h, k/4, 4*k",
    "param*exp(param*(x - param)^2)": "h, -k^2/4, m",
    "param/(1 + exp(param*(x - param)))": "h, k, m",
    "param + param/(1 + exp(param*(x - param)))": "h, h, k, m",
    "param*exp(param*exp(param*x))": "h, -exp(-k*m), k",
}
_QUANTILES, _SIGNS = np.tile([0.25, 0.7], 2), np.repeat([-1, 1], 2)
_MAX_ROWS, _STEPS, _WORK_PER_CURVE = 256, 25, 8
_MAX_LOSS_RATIO = 2.0  # of the best formula in one input, to the best of all


@cache
def _parse_curves() -> list[tuple[Expr, list[Expr]]]:
    return [
        (parse_formula(text), [*map(parse_formula, starts.split(", "))])
        for text, starts in _CURVES.items()
    ]


class StandardCurveGuide(Guide):
    initial_credit = -600.0

    @classmethod
    def accepts_task(cls, task: RegressionTask) -> bool:
        return len(task.X) > 0 and task.space.weighted and task.has_default_operators

    def compute_share(self, status: SearchStatus) -> float:
        return 0.0 if status.is_exact else 1.0

    def run_round(self, round_index: int) -> Iterator[Step]:
        if name := self._select_input():
            formulas = [*self._fit_curves(name)]
            yield Step(_WORK_PER_CURVE * len(_CURVES), formulas)
        yield Step(1e18)  # further rounds would repeat this one

    def _select_input(self) -> str | None:
        """Return the only input, or one that alone explains about as much as all do."""
        features, incumbents = self.task.space.features, self.task.incumbents
        if len(features) == 1:
            return features[0]
        limit = _MAX_LOSS_RATIO * min((loss for _, loss in incumbents), default=math.inf)
        single = [(loss, f.get_names()) for f, loss in incumbents if len(f.get_names()) == 1]
        return min(single)[1][0] if single and min(single)[0] < limit else None

    def _fit_curves(self, name: str) -> Iterator[Expr]:
        task, x = self.task, self.task.columns[name]
        rows = task.build_observations(task.sample_rows(_MAX_ROWS, self.create_random(0)))
        options = presets.for_single_start(_STEPS)
        scales = {
            "m": np.quantile(x, _QUANTILES),
            "k": 4 * _SIGNS / np.ptp(x),
            "n": 2.0 * _SIGNS,
            "h": np.full(len(_SIGNS), task.y[np.abs(task.y).argmax()]),
        }
        for curve, starts in _parse_curves():
            formula = curve.map_leaves(lambda x: variable(name) if x.op == Op.VARIABLE else x)
            values = np.transpose([evaluate(start, scales) for start in starts])
            values = np.unique(values[np.isfinite(values).all(axis=1)], axis=0)
            if len(values) and len(starts) + 1 < len(x):
                tape, options = (
                    to_tape(formula, task.space.features),
                    presets.for_single_start(_STEPS),
                )
                fits, outcomes = fit_starts(rows, tape, values[:, None], options)
                if (losses := outcomes["loss"]).min() < math.inf:
                    yield assign_parameters(formula, fits[losses.argmin(), 0])
