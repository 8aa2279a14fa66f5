"""The guide to signals in one input: a baseline plus several peaks, decays or waves of one kind.

Each new component is the entry of a dictionary that best matches the residuals. All are refitted.
"""

import math
from collections.abc import Callable, Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from srlang.compiled import Array
from srlang.expr.expression import Expr, Op, call, parameter, variable
from srlang.expr.operators import evaluate
from srlang.expr.tape import to_tape
from srlang.fitting import presets
from srlang.fitting.formula_fit import fit_formula
from srlang.fitting.observations import Observations
from srlang.fitting.optimiser import OptimiserOptions
from srlang.fitting.periodogram import find_spectral_peaks
from srlang.problem.problem import SAMPLE_ROWS
from srlang.search.guides.constructions import assign_parameters
from srlang.search.guides.guide import Guide, SearchStatus, Step
from srlang.search.guides.screening import ResidualScreen, orthonormalise
from srlang.search.guides.task import RegressionTask

_MIN_ROWS, _ROWS_MATCHED, _MAX_COMPONENTS = 20, 300, 5
_STEPS, _TRIES, _WORK_PER_FIT, _MAX_CYCLES = 60, 2, 25, 40
_GAIN, _NEAR = 0.9, 1.1  # of the loss: by a further component, and beside the best champion's


class _ComponentKind(NamedTuple):
    shape: Callable[[Expr, Expr, Expr], Expr]  # of the input and two numbers
    dictionary: Callable[[Array, Array], Array]  # rows of those numbers, from input and residuals


def _list_peaks(x: Array, _: Array) -> Array:
    """Return a grid of peak centres and squared widths over `x`."""
    widths = np.ptp(x) * np.geomspace(0.008, 0.25, 6)
    return np.array(
        [(centre, w**2) for w in widths for centre in np.arange(x.min(), x.max(), w / 1.5)]
    )


def _list_waves(x: Array, residuals: Array) -> Array:
    """Frequencies and phases: the periodogram's peaks, and the limits of a fitted frequency."""
    peaks = find_spectral_peaks(x[None], residuals, 2 * _TRIES, 1, min(_MAX_CYCLES, len(x) / 2))
    limits = [(math.tau * cycles / np.ptp(x), 0) for cycles in (1, _MAX_CYCLES)]
    return np.array([(peak.frequency, peak.phase) for peak in peaks] + limits)


def _list_decays(x: Array, _: Array) -> Array:
    return np.column_stack([-np.geomspace(0.2, 200, 30) / np.ptp(x), np.zeros(30)])


_DECAY = _ComponentKind(lambda x, rate, _: call(Op.EXP, rate * x), _list_decays)
_KINDS = [
    _DECAY,
    _ComponentKind(
        lambda x, at, width: call(Op.EXP, call(Op.SQUARE, x - at) / width),
        lambda *args: _list_peaks(*args) * [1, -1],
    ),
    _ComponentKind(
        lambda x, at, width: call(Op.RECIP, call(Op.SQUARE, x - at) + width), _list_peaks
    ),
    _ComponentKind(lambda x, rate, phase: call(Op.SIN, rate * x + phase), _list_waves),
]


class ComponentGuide(Guide):
    initial_credit = -500.0

    @classmethod
    def accepts_task(cls, task: RegressionTask) -> bool:
        is_signal = len(task.X) == 1 and len(task.y) >= _MIN_ROWS and bool(np.ptp(task.X) > 0)
        return is_signal and task.space.max_size >= 20 and task.has_default_operators

    def compute_share(self, status: SearchStatus) -> float:
        return 0.0 if status.is_exact else 1.0

    def run_round(self, round_index: int) -> Iterator[Step]:
        task, x = self.task, variable(self.task.space.features[0])
        rows = task.build_observations(task.sample_rows(2 * SAMPLE_ROWS, self.create_random(0)))
        best = sorted(task.incumbents, key=lambda incumbent: incumbent[1])[:1]
        lowest = min(
            (_fit_sum(rows, f, presets.for_evaluation())[1] for f, _ in best), default=math.inf
        )
        decay = _DECAY.shape(x, parameter(-1 / np.ptp(task.X)), x)
        baselines: list[list[Expr | None]] = [[], [None], [None, x], [decay]]
        for kind, shapes in product(_KINDS, baselines):
            if kind is not _DECAY or shapes is not baselines[-1]:
                for tries, formula, loss in self._grow_sum(rows, kind, list(shapes)):
                    yield Step(tries * _WORK_PER_FIT, [formula] * (loss < _NEAR * lowest))
        yield Step(1e18)  # further rounds would repeat this one

    def _grow_sum(
        self, fitted_rows: Observations, kind: _ComponentKind, shapes: list[Expr | None]
    ) -> Iterator[tuple[int, Expr, float]]:
        """Yield sums with one more component each. A shape of None is the constant."""
        task, name, loss = self.task, self.task.space.features[0], math.inf
        rows = np.argsort(task.X[0])[:: len(task.y) // _ROWS_MATCHED + 1]
        x, weights = task.X[0, rows], task.weights[rows] / task.weights[rows].max()
        y, generic = task.y[rows] * weights, kind.shape(*map(variable, "xab"))
        for count in range(1, _MAX_COMPONENTS + 1):
            values = [weights * (evaluate(shape, {name: x}) if shape else 1) for shape in shapes]
            columns = np.reshape(values, (len(shapes), len(y)))
            if not np.isfinite(columns).all():
                return
            screen = ResidualScreen(orthonormalise(columns), y)
            numbers = kind.dictionary(x, screen.residuals * weights)
            atoms = weights * evaluate(generic, {"x": x, "a": numbers[:, :1], "b": numbers[:, 1:]})
            if not np.isfinite(atoms).all():
                return
            fits = []
            for match in _select_atoms(screen, atoms):
                new = kind.shape(variable(name), *map(parameter, numbers[match].tolist()))
                heights = np.linalg.lstsq(np.vstack([columns, atoms[match]]).T, y)[0].tolist()
                terms = [_build_term(h, s) for h, s in zip(heights, [*shapes, new], strict=True)]
                if (start := sum(terms[1:], terms[0])).size <= task.space.max_size:
                    fits.append(_fit_sum(fitted_rows, start, presets.for_single_start(_STEPS)))
            fits = [
                fit for fit in fits if _is_in_range(numbers[:, 0], _extract_shapes(fit[0])[-count:])
            ]
            if not fits or not (best := min(fits, key=lambda fit: fit[1]))[1] < _GAIN * loss:
                return
            formula, loss = best
            shapes = _extract_shapes(formula)
            yield len(fits), formula, loss if count > 1 or len(shapes) > 1 else math.inf


def _fit_sum(rows: Observations, start: Expr, options: OptimiserOptions) -> tuple[Expr, float]:
    initial = np.array([[node.value for node in start.iter_nodes() if node.op == Op.PARAM]])
    fit = fit_formula(rows, to_tape(start, start.get_names()), initial, options)
    return assign_parameters(start, fit.values[0]), fit.loss


def _select_atoms(screen: ResidualScreen, atoms: Array) -> list[int]:
    """Return the indices of the atoms with the largest gains, each unlike those before it."""
    (alignments,), (norms,) = screen.score_products(np.ones((1, atoms.shape[1])), atoms)
    gains, matches = np.nan_to_num(alignments**2 / norms), []
    for _ in range(_TRIES):
        matches.append(best := int(gains.argmax()))
        gains[(atoms @ screen.project_out(atoms[best])) ** 2 > 0.25 * norms * norms[best]] = 0
    return matches


def _is_in_range(entries: Array, components: list[Expr | None]) -> bool:
    """Return whether each component's first parameter is in the range of `entries`."""
    firsts = [next(n.value for n in c.iter_nodes() if n.op == Op.PARAM) for c in components if c]
    return bool(entries.min() <= min(firsts) and max(firsts) <= entries.max())


def _build_term(height: float, shape: Expr | None) -> Expr:
    if shape is None:
        return parameter(height)
    return parameter(height) / shape.args[0] if shape.op == Op.RECIP else parameter(height) * shape


def _extract_shapes(formula: Expr) -> list[Expr | None]:
    if formula.op == Op.ADD:
        return [shape for term in formula.args for shape in _extract_shapes(term)]
    if formula.op == Op.PARAM:
        return [None]
    return [call(Op.RECIP, formula.args[1]) if formula.op == Op.DIV else formula.args[1]]
