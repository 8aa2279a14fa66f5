"""How a fitted formula responds to a small change at each of its nodes.

A change is a column, and what it would gain once all parameters are refitted is one linear solve:
the score test of regression. So thousands of changes are ranked for the price of a few fits.
"""

import numpy as np

from srlang.compiled import Array
from srlang.expr.expression import Expr, Op
from srlang.expr.operators import OPERATORS, evaluate
from srlang.search.guides.screening import ResidualScreen, orthonormalise
from srlang.search.guides.stepwise.table import StepwiseTable

_SCREEN_ROWS = 384  # enough to tell how much of a column the parameters explain


class LinearisedModel(ResidualScreen):
    """Nodes are numbered in post-order. Residuals and slopes are in units of the noise."""

    def __init__(self, core: Expr, table: StepwiseTable) -> None:
        self.core, self.table = core, table
        self.nodes, self.parents = list(core.iter_nodes()), [-1] * core.size
        self.values = self._evaluate()
        self.errors, sigma = table.task.loss.standardise_residuals(
            table.target, self.values[-1], table.sigma
        )
        self.slopes = self._backpropagate(self.values, 1 / sigma)
        self.parameters = np.flatnonzero([node.op == Op.PARAM for node in self.nodes])
        super().__init__(orthonormalise(self.slopes[self.parameters]), self.errors)

    def get_children(self, index: int) -> list[int]:
        args = self.nodes[index].args
        return [index - 1 - args[1].size, index - 1] if len(args) == 2 else [index - 1] * len(args)

    def get_parent_op(self, index: int) -> Op | None:
        return self.nodes[self.parents[index]].op if index < self.core.size - 1 else None

    def replace_node(self, index: int, new: Expr) -> Expr:
        while index < self.core.size - 1:
            old, index = index, self.parents[index]
            args = (
                new if child == old else self.nodes[child] for child in self.get_children(index)
            )
            new = Expr(self.nodes[index].op, tuple(args))
        return new

    def _evaluate(self) -> Array:
        values = np.empty((len(self.nodes), self.table.count))
        for index, node in enumerate(self.nodes):
            if children := self.get_children(index):
                values[index] = OPERATORS[node.op].value(*(values[child] for child in children))
            else:
                values[index] = self.table.columns[node.name] if node.name else node.value
            for child in children:
                self.parents[child] = index
        return values

    def _backpropagate(self, values: Array, root_slope: Array) -> Array:
        slopes = np.empty_like(values)
        slopes[-1] = root_slope
        for index in reversed(range(len(self.nodes))):
            if children := self.get_children(index):
                known = {"a": values[children[0]], "b": values[children[-1]], "y": values[index]}
                partials = OPERATORS[self.nodes[index].op].partials
                for child, partial in zip(children, partials, strict=True):
                    np.multiply(slopes[index], evaluate(partial, known), out=slopes[child])
        slopes[~np.isfinite(slopes)] = 0
        return slopes

    def compute_loo_losses(self, loss: float) -> Array:
        """Return each row's leave-one-out contribution to `loss`."""
        leverages = np.einsum("ij,ij->j", self.basis, self.basis)
        left_out = self.errors / np.maximum(1 - leverages, 1e-6)
        return left_out**2 * (loss / (self.errors @ self.errors))

    def screen_columns(self, sites: Array, library: Array) -> tuple[Array, Array]:
        """Return `score_products`, with norms estimated from `_SCREEN_ROWS` rows."""
        return self.score_products(sites, library, max_rows=_SCREEN_ROWS)
