"""Backward steps: candidate removals, ranked by predicted loss per removed node."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from srlang.compiled import Array
from srlang.expr.expression import Expr, Op, parameter
from srlang.search.guides.stepwise.changes import PRODUCTS, SUMS, Change, fit_lines, is_multiple
from srlang.search.guides.stepwise.linearised import LinearisedModel

_ROWS = 768


class _Removal(NamedTuple):
    site: int
    removed: range  # the nodes whose parameters go
    nodes_saved: int
    values: Array  # of the site, afterwards
    gained: int  # parameters: none, an offset, or an offset and a scale
    build: Callable[[], Expr]


def propose_removals(model: LinearisedModel) -> list[Change]:
    """Return removals, scored by minus the relative loss increase per node saved."""
    removals = list(_iter_removals(model))
    if not removals:
        return []
    squares = np.mean(model.errors**2) * min(model.table.count, _ROWS)
    return [
        Change(-increase / squares / removal.nodes_saved, removal.site, removal.build)
        for removal, increase in zip(
            removals, _estimate_increases(model, removals).tolist(), strict=True
        )
        if np.isfinite(increase)
    ]


def _iter_removals(model: LinearisedModel) -> Iterator[_Removal]:
    """Yield replacements: subtree by constant, function by line, `c*v` or `v + c` by `v`."""
    weights, values = model.slopes[:, :_ROWS] ** 2, model.values[:, :_ROWS]
    means = np.vecdot(weights, values) / weights.sum(axis=1)
    for index, node in enumerate(model.nodes):
        if node.op in (Op.PARAM, Op.NUMBER):
            continue
        children, parent = model.get_children(index), model.get_parent_op(index)
        if parent is not None and not is_multiple(model.nodes[model.parents[index]]):
            saved = max(node.size - 1 + 2 * (parent in (*SUMS, *PRODUCTS)), 1)
            constant, inside = (
                np.full_like(values[index], means[index]),
                range(index + 1 - node.size, index),
            )
            yield _Removal(index, inside, saved, constant, 1, partial(parameter, means[index]))
        if len(children) == 1:
            scale, offset = fit_lines(values[index - 1], values[index], weights[index])
            build = partial(_build_line, node.args[0], scale, offset)
            yield _Removal(index, range(0), 2, scale * values[index - 1] + offset, 2, build)
        for number, other in (children, children[::-1]) if len(children) == 2 else ():
            if model.nodes[number].op == Op.PARAM:
                build = partial(model.nodes.__getitem__, other)
                yield _Removal(index, range(number, number + 1), 2, values[other], 0, build)


def _build_line(inner: Expr, scale: Array, offset: Array) -> Expr:
    return parameter(float(scale)) * inner + parameter(float(offset))


def _estimate_increases(model: LinearisedModel, removals: list[_Removal]) -> Array:
    """Return each removal's squared prediction change after a linearised refit."""
    sites, count = [removal.site for removal in removals], len(model.parameters)
    slopes, after = model.slopes[sites, :_ROWS], np.array([each.values for each in removals])
    columns = np.stack(
        [slopes, slopes * after, slopes * (after - model.values[sites, :_ROWS])], axis=1
    )
    jacobian = model.slopes[model.parameters, :_ROWS]
    grams = np.empty((len(sites), count + 3, count + 3))
    grams[:, :count, :count] = jacobian @ jacobian.T
    grams[:, count:, :count] = columns @ jacobian.T
    grams[:, :count, count:] = grams[:, count:, :count].mT
    grams[:, count:, count:] = columns @ columns.mT
    parameters = model.parameters.tolist()
    is_kept = np.array(
        [
            [*(index not in each.removed for index in parameters), each.gained > 0, each.gained > 1]
            for each in removals
        ]
    )
    lengths = np.sqrt(np.diagonal(grams, axis1=1, axis2=2)[:, :-1])
    scales = np.nan_to_num(is_kept / lengths, posinf=0)
    moments = np.nan_to_num(scales * grams[:, -1, :-1], posinf=0, neginf=0)
    scaled = np.nan_to_num(grams[:, :-1, :-1] * scales[:, None] * scales[..., None])
    steps = np.linalg.solve(scaled + 1e-11 * np.eye(count + 2), moments[..., None])[..., 0]
    return grams[:, -1, -1] - np.vecdot(moments, steps)
