"""A regression task in which each input that is far from zero is measured from a round number."""

import numpy as np

from srlang.compiled import Array
from srlang.data.origins import choose_lower_origin, is_far_from_zero
from srlang.expr.expression import Expr, Op, call
from srlang.problem.problem import Problem
from srlang.problem.template import TemplatePart
from srlang.search.guides.task_source import Context, TaskSource


class CentredTaskSource(TaskSource):
    """In `x` itself, a law such as exp(-0.4*(x - 2000)) needs a coefficient that overflows."""

    def __init__(self, problem: Problem, part: TemplatePart) -> None:
        super().__init__(problem, part)
        ranges = {} if problem.space.units else problem.data.ranges  # with units, 0 is absolute
        self.origins = {
            name: choose_lower_origin(*ranges[name])
            for name in self._inputs
            if name in ranges and is_far_from_zero(*ranges[name])
        }

    def _evaluate_inputs(self, call_index: int, rows: Array, context: Context) -> Array:
        origins = np.array([self.origins.get(name, 0.0) for name in self._inputs])
        return super()._evaluate_inputs(call_index, rows, context) - origins[:, None]

    def _extract_part(self, context: Context) -> Expr | None:
        part = super()._extract_part(context)
        return part and self._shift_inputs(part, Op.ADD)

    def _embed_part(self, part: Expr, context: Context) -> tuple[Expr, int]:
        return super()._embed_part(self._shift_inputs(part, Op.SUB), context)

    def _shift_inputs(self, part: Expr, op: Op) -> Expr:
        return part.map_leaves(
            lambda x: (
                call(op, x, self.origins[x.name])
                if x.op == Op.VARIABLE and x.name in self.origins
                else x
            )
        )
