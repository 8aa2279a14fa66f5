"""When the guide runs, and its families of relations from the cheapest to the most expensive."""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from srlang.data import Data
from srlang.expr.expression import Op
from srlang.expr.operators import evaluate
from srlang.inference.evidence_rows import LIKELY_MISFIT, EvidenceRows
from srlang.search.guides.guide import Guide, SearchStatus, Step
from srlang.search.guides.implicit.dependencies import count_probe_rows
from srlang.search.guides.implicit.dictionary import list_shapes
from srlang.search.guides.implicit.polynomials import PolynomialRelations
from srlang.search.guides.implicit.products import ProductRelations
from srlang.search.guides.implicit.solving import RelationSolver
from srlang.search.guides.implicit.table import RelationTable
from srlang.search.guides.task import RegressionTask

_MAX_INPUTS, _MIN_SIZE, _ROWS, _MISFIT_ROWS = 10, 15, 200, 1000
_MEASURED_DIGITS = 5  # a target with no more digits than this shows no exact relation
_MIN_STEP_WORK, _FIRST_DELAY, _NEVER = 500, 1500, 1e18
# Residuals in many dimensions may hide a misfit, so these rounds search without one.
_QUICK_ROUND, _FULL_ROUND = 2, 4


def search_relations(
    table: RelationTable, operators: frozenset[Op], is_quick: bool = False
) -> Iterator[Step]:
    """Yield the steps of the search. If `is_quick`, only the smallest families are tried."""
    solver, shapes = RelationSolver(table, operators), list_shapes(operators)
    products, polynomials = ProductRelations(solver, shapes), PolynomialRelations(solver, shapes)
    yield from products.search_dictionary(6_000, 0)
    if not is_quick:
        yield from chain(
            polynomials.search_added_atoms(),
            products.search_dictionary(200_000, 0),
            products.search_coefficients(1200),
            polynomials.search_logarithms(),
            polynomials.search_inner_functions(150),
            products.search_dictionary(20_000, 120),
        )


class ImplicitRelationGuide(Guide):
    """It searches once, when the best formula's residuals show that they are not just noise."""

    initial_credit = -700.0

    @classmethod
    def accepts_task(cls, task: RegressionTask) -> bool:
        has_operators = {Op.ADD, Op.SUB, Op.MUL, Op.DIV} <= set(task.space.operators)
        has_rows = len(task.y) >= count_probe_rows(min(len(task.X), _MAX_INPUTS) + 2)
        return has_operators and has_rows and len(task.X) > 0 and task.space.max_size >= _MIN_SIZE

    def compute_share(self, status: SearchStatus) -> float:
        return 0.0 if status.is_exact else 1.0

    def run_round(self, round_index: int) -> Iterator[Step]:
        if not self._has_many_digits():
            yield Step(_NEVER)
        table = self._build_table()
        delay = _FIRST_DELAY * 2.0 ** min(round_index, 30)
        is_due = table is not None and (round_index >= _FULL_ROUND or self._has_misfit())
        if table is None or not (is_due or round_index == _QUICK_ROUND):
            yield Step(delay)
            return
        is_quick = round_index == 0 or not is_due
        work, operators = 0.0, frozenset(self.task.space.operators)
        for step in search_relations(table, operators, is_quick):
            work += step.work
            if step.formulas or work > _MIN_STEP_WORK:
                # The search has time to confirm a formula, which stops the guide.
                yield Step(work + _MIN_STEP_WORK * bool(step.formulas), step.formulas)
                work = 0.0
        yield Step(delay / 2 if is_quick else _NEVER)

    def _has_many_digits(self) -> bool:
        """Return whether the target has integers, or more digits than a measurement has."""
        values = self.task.y[:_ROWS].tolist()
        is_short = all(float(f"{value:.{_MEASURED_DIGITS}g}") == value for value in values)
        return not is_short or all(value.is_integer() for value in values)

    def _has_misfit(self) -> bool:
        task = self.task
        if not task.incumbents:
            return False
        best = min(task.incumbents, key=lambda incumbent: incumbent[1])[0]
        names = list(task.columns) if len(task.X) <= _MAX_INPUTS else best.get_names()
        rows = task.sample_rows(_MISFIT_ROWS, self.create_random(0))
        columns = {name: task.columns[name][rows] for name in names}
        residuals = task.y[rows] - evaluate(best, columns)
        # Among many inputs no row has a near neighbour, so each input is also tested alone.
        subsets = [names, *([name] for name in names if len(names) > 2)] if names else []
        for subset in subsets:
            X = np.column_stack([columns[name] for name in subset])
            pairs = EvidenceRows(Data(tuple(subset), "y", X, residuals))
            if pairs.measure_predictability(pairs.y) > LIKELY_MISFIT + (subset is not names):
                return True
        return False

    def _build_table(self) -> RelationTable | None:
        """Return distinct rows without zeros, in the inputs that vary; None if they are few."""
        task, names = self.task, list(self.task.columns)
        if len(names) > _MAX_INPUTS:
            ranked = sorted(task.incumbents, key=lambda incumbent: incumbent[1])
            names = list(dict.fromkeys(name for f, _ in ranked for name in f.get_names()))
        rows = task.sample_rows(4 * _ROWS, self.create_random(0))
        columns = {name: task.columns[name][rows] for name in names[:_MAX_INPUTS]}
        columns = {n: x for n, x in columns.items() if np.ptp(x) and np.mean(x == 0) < 0.5}
        values = np.array([*columns.values(), task.y[rows]])
        first_rows = np.sort(np.unique(values, axis=1, return_index=True)[1])
        values = values[:, first_rows[values[:, first_rows].all(axis=0)][:_ROWS]]
        if not columns or values.shape[1] < count_probe_rows(len(values) + 1):
            return None
        return RelationTable(dict(zip(columns, values, strict=False)), values[-1])
