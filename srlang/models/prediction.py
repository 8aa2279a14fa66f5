"""A model's values on new rows."""

from collections.abc import Mapping
from itertools import accumulate
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from srlang.compiled import Array
from srlang.data import Data, read_inputs, read_views
from srlang.data.tables import to_table
from srlang.expr.expression import Expr, Op, hole
from srlang.expr.operators import evaluate
from srlang.problem.new_rows import resolve_row_views

_CHUNK_ROWS = 64_000  # so that NumPy's intermediate arrays stay in the cache


class Inputs(NamedTuple):
    columns: Mapping[str, Array]  # those that the formula uses
    rows: int
    views: Array | None  # each row's, as a position


def read_model_inputs(
    data: Data, form: Expr, X: Any, view: Any, allows_new: bool = False
) -> Inputs:
    """With `allows_new`, rows without a known view get the index after the last view's."""
    columns, rows = read_inputs(X, data.features, form.get_names())
    if view is None and data.view_column is not None and has_column(X, data.view_column):
        return Inputs(columns, rows, read_views(X, data.view_column, data.view_names, allows_new))
    return Inputs(columns, rows, resolve_row_views(data, view, rows, allows_new))


def has_column(X: Any, name: str) -> bool:
    return not isinstance(X, Real) and name in to_table(X).columns


def to_open_form(form: Expr) -> Expr:
    """Return `form` with holes for parameters, which `evaluate` looks up like columns."""
    return form.map_leaves(lambda leaf: hole(leaf.name) if leaf.op == Op.SHARED else leaf)


def predict(form: Expr, values: Array, inputs: Inputs) -> Array:
    out = np.empty(inputs.rows)
    parameters = dict(zip(form.get_names(Op.SHARED), values.T, strict=True))
    depth = max(accumulate(1 - len(node.args) for node in form.iter_nodes()))
    scratch = np.empty((depth - 1, min(inputs.rows, _CHUNK_ROWS)))
    for start in range(0, inputs.rows, _CHUNK_ROWS):
        block = slice(start, start + _CHUNK_ROWS)
        views, result = 0 if inputs.views is None else inputs.views[block], out[block]
        numbers = {name: column[views] for name, column in parameters.items()}
        columns = {name: column[block] for name, column in inputs.columns.items()}
        computed = evaluate(form, columns, numbers, [result, *scratch[:, : len(result)]])
        if computed is not result:
            result[:] = computed
    return out
