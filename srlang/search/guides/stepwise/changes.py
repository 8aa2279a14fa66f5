"""Forward steps: candidate extensions, ranked by predicted gain per added node."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from srlang.compiled import Array
from srlang.expr.expression import Expr, Op, call, parameter, variable
from srlang.search.guides.stepwise import random_curves
from srlang.search.guides.stepwise.linearised import LinearisedModel

SUMS, PRODUCTS = (Op.ADD, Op.SUB), (Op.MUL, Op.DIV)
_MAX_INPUTS, _MAX_SITES = 64, 24
_PAIRS, _CURVES_OF_EACH_SHAPE = 24, 8
_SHORTLIST = 10
_MAX_LEVERAGE = 0.5  # of one row on a new column
OVERHEAD = (
    2  # nodes, added to the cost of each change so that tiny changes do not always rank first
)


class Change(NamedTuple):
    score: float
    site: int
    build: Callable[[], Expr]  # what replaces the site, with values to start a fit from


class ColumnLibrary(NamedTuple):
    """Columns that a change may bring in. The plain inputs come first."""

    columns: Array
    builders: list[Callable[[], Expr]]
    nodes: Array
    inputs: Array


def build_library(
    model: LinearisedModel, random: np.random.Generator, with_curves: bool
) -> ColumnLibrary:
    table = model.table
    names, inputs = table.task.space.features, table.varying
    weights = _weight_inputs(model)
    if len(inputs) > _MAX_INPUTS:
        keys = weights * random.uniform(0.3, 1, len(weights))
        kept = np.argsort(-keys)[:_MAX_INPUTS]
        inputs, weights = inputs[kept], weights[kept]
    columns: list[Array] = [table.inputs[inputs]]
    builders: list[Callable[[], Expr]] = [partial(variable, names[index]) for index in inputs]
    nodes = [1] * len(inputs)
    if with_curves:
        pick: Callable[..., Array] = partial(random.choice, len(inputs), p=weights / weights.sum())  # type: ignore[assignment]
        pairs = np.unique(np.sort(pick((_PAIRS, 2)), axis=1), axis=0)
        columns.append(columns[0][pairs[:, 0]] * columns[0][pairs[:, 1]])
        builders += [partial(_build_product, builders[a], builders[b]) for a, b in pairs]
        nodes += [3] * len(pairs)
        for op in random_curves.select_operators(table.task.space.operators):
            sources = pick(_CURVES_OF_EACH_SHAPE)
            drawn, values = random_curves.sample_curves(op, columns[0][sources], random)
            columns.append(values)
            builders += [
                partial(_build_curve, *p)
                for p in zip(drawn, (builders[s] for s in sources), strict=True)
            ]
            nodes += [1 + curve.nodes for curve in drawn]
    stacked = np.concatenate(columns)
    stacked[~np.isfinite(stacked).all(axis=1)] = 0
    return ColumnLibrary(stacked, builders, np.array(nodes), inputs)


def _build_product(projected: Callable[[], Expr], right: Callable[[], Expr]) -> Expr:
    return projected() * right()


def _build_curve(curve: random_curves.RandomCurve, inner: Callable[[], Expr]) -> Expr:
    return curve.apply_to(inner())


def _weight_inputs(model: LinearisedModel) -> Array:
    """Return a sampling weight per varying input, by its use and residual gain."""
    table = model.table
    alignments, lengths = model.screen_columns(model.slopes[-1:], table.inputs[table.varying])
    gains = np.nan_to_num(alignments[0] ** 2 / lengths[0], posinf=0)
    used = set(model.core.get_names())
    is_used = np.array([table.task.space.features[index] in used for index in table.varying])
    return 0.3 / len(gains) + is_used / max(len(used), 1) + 0.5 * gains / (gains.sum() or 1)


def _sample_sites(
    model: LinearisedModel, random: np.random.Generator, eligible: list[bool]
) -> Array:
    """Sample eligible nodes other than fixed numbers, always including the last."""
    sites = np.flatnonzero(np.array(eligible) & [node.op != Op.NUMBER for node in model.nodes])
    return np.append(random.permutation(sites[:-1])[: _MAX_SITES - 1], sites[-1:])


def _shortlist_products(
    model: LinearisedModel, sites: Array, columns: Array, costs: Array
) -> list[tuple[float, int, int]]:
    """Return the best site-column products, each with its gain per node."""
    alignments, lengths = model.screen_columns(sites, columns)
    return _rescore_best(model, sites, columns, alignments**2 / lengths, costs)


def _rescore_best(
    model: LinearisedModel,
    sites: Array,
    columns: Array,
    gains: Array,
    costs: Array,
    is_unit: bool = False,
) -> list[tuple[float, int, int]]:
    """Rescore the top `gains` on all rows. Return (score, site, column) tuples."""
    costs = np.broadcast_to(costs + OVERHEAD, gains.shape)
    best = np.argsort(-np.nan_to_num(gains / costs, posinf=0), axis=None)[:_SHORTLIST]
    rows, indices = np.unravel_index(best, gains.shape)
    exact = _compute_gains(model, sites[rows] * columns[indices], is_unit) / costs[rows, indices]
    return list(zip(exact.tolist(), rows.tolist(), indices.tolist(), strict=True))


def _compute_gains(model: LinearisedModel, columns: Array, is_unit: bool = False) -> Array:
    """Return each column's loss reduction. `is_unit` fixes its coefficient at 1."""
    projected = model.project_out(columns)
    squares, alignments = projected**2, projected @ model.residuals
    lengths = squares.sum(axis=1)
    steps = 1.0 if is_unit else alignments / lengths
    is_new = lengths > 1e-14 * np.einsum("ij,ij->i", columns, columns)
    is_sound = is_new & (squares.max(axis=1) < _MAX_LEVERAGE * lengths)
    return np.where(is_sound, steps * (2 * alignments - steps * lengths), 0)


def propose_terms(
    model: LinearisedModel, library: ColumnLibrary, sites: Array
) -> Iterator[list[Change]]:
    """`v + c*g` and `v + c`; and `v + x` and `v - x`, which need no parameter."""
    slopes, nodes, builders = model.slopes[sites], model.nodes, library.builders
    centres = library.columns.mean(axis=1)
    alignments, lengths = model.screen_columns(slopes, library.columns)

    def with_term(site: int, column: int) -> Expr:
        return nodes[site] + parameter(0) * builders[column]()

    best = _rescore_best(model, slopes, library.columns, alignments**2 / lengths, library.nodes + 3)
    yield [Change(m, sites[i], partial(with_term, sites[i], j)) for m, i, j in best]

    gains = _compute_gains(model, slopes) / (2 + OVERHEAD)
    yield [
        Change(m, index, partial(nodes[index].__add__, parameter(0)))
        for m, index in zip(gains, sites, strict=True)
    ]

    def with_input(op: Op, row: int, column: int) -> Expr:
        centred = builders[column]() - centres[column]
        return call(op, nodes[sites[row]], centred if has_offset[row] else builders[column]())

    count = len(library.inputs)
    projected = model.project_out(slopes)
    has_offset = np.vecdot(projected, projected) < 1e-9 * np.vecdot(slopes, slopes)
    for op, sign in (Op.ADD, 1), (Op.SUB, -1):
        gains = 2 * sign * alignments[:, :count] - lengths[:, :count]
        best = _rescore_best(
            model, sign * slopes, library.columns, gains, np.array(2), is_unit=True
        )
        yield [
            Change(m, sites[i], partial(with_input, op, i, j))
            for m, i, j in best
            if nodes[sites[i]].op != Op.PARAM
        ]


def propose_factors(
    model: LinearisedModel, library: ColumnLibrary, sites: Array
) -> Iterator[list[Change]]:
    """`v*(1 + c*g)`, `v/(1 + c*x)` and `v*exp(c*x)`."""
    table, nodes, builders = model.table, model.nodes, library.builders
    slopes, operators = model.slopes[sites] * model.values[sites], table.task.space.operators
    centres, count = library.columns.mean(axis=1), len(library.inputs)

    def with_factor(site: int, column: int, op: Op) -> Expr:
        small = parameter(0) * (builders[column]() - centres[column])
        return nodes[site] * call(op, small) if op == Op.EXP else call(op, nodes[site], small + 1)

    best = _shortlist_products(model, slopes, library.columns - centres[:, None], library.nodes + 3)
    for op in Op.MUL, Op.DIV, Op.EXP:
        yield [
            Change(m, sites[i], partial(with_factor, sites[i], j, op))
            for m, i, j in best
            if op in operators and (op == Op.MUL or j < count)
        ]


def propose_powers(
    model: LinearisedModel, library: ColumnLibrary, sites: Array
) -> Iterator[list[Change]]:
    """`v*x^c`, `v*x` and `v/x`, for inputs that are positive."""
    table, nodes, builders = model.table, model.nodes, library.builders
    slopes, operators = model.slopes[sites] * model.values[sites], table.task.space.operators
    positive = np.flatnonzero(table.lowest[library.inputs] > 0)
    if not len(positive):
        return
    power = next((op for op in (Op.POW, Op.POWABS) if op in operators), None)
    logs = np.log(library.columns[positive])
    means = logs.mean(axis=1)

    def with_power(site: int, column: int, exponent: float) -> Expr:
        ratio = builders[positive[column]]() / np.exp(means[column])
        if exponent:
            return call(Op.MUL if exponent > 0 else Op.DIV, nodes[site], ratio)
        return nodes[site] * call(power or Op.POW, ratio, parameter(0))

    logs -= means[:, None]
    alignments, lengths = model.screen_columns(slopes, logs)
    best = _rescore_best(model, slopes, logs, alignments**2 / lengths, np.array(4))
    yield [Change(m, sites[i], partial(with_power, sites[i], j, 0)) for m, i, j in best if power]
    for sign in (1, -1) if Op.DIV in operators else (1,):
        gains = 2 * sign * alignments - lengths
        best = _rescore_best(model, slopes, np.expm1(sign * logs), gains, np.array(2), is_unit=True)
        yield [Change(m, sites[i], partial(with_power, sites[i], j, sign)) for m, i, j in best]


def propose_curves(
    model: LinearisedModel, sites: Array, random: np.random.Generator
) -> list[Change]:
    """Return changes of `v` to `A + B*f(a*v + b)`, with A and B regressed on `v`."""
    changes = []

    def apply_curve(
        site: int, curve: random_curves.RandomCurve, scale: float, offset: float
    ) -> Expr:
        return parameter(scale) * curve.apply_to(model.nodes[site]) + parameter(offset)

    each = int(np.clip(40_000 / model.table.count, 6, 24))
    for op in random_curves.select_operators(model.table.task.space.operators):
        chosen = random.choice(sites, each)
        values, slopes = model.values[chosen], model.slopes[chosen]
        drawn, curves = random_curves.sample_curves(op, values, random)
        scales, offsets = fit_lines(curves, values, slopes**2)
        columns = slopes * (scales[:, None] * curves + offsets[:, None] - values)
        gains = _compute_clipped_gains(model, columns)
        for index in np.argsort(-gains)[:2]:
            build = partial(apply_curve, chosen[index], drawn[index], scales[index], offsets[index])
            changes.append(
                Change(gains[index] / (drawn[index].nodes + OVERHEAD), chosen[index], build)
            )
    return changes


def _compute_clipped_gains(model: LinearisedModel, columns: Array) -> Array:
    """Return each column's loss reduction, with its coefficient clipped to [0, 2]."""
    projected = model.project_out(columns)
    lengths, alignments = np.einsum("ij,ij->i", projected, projected), projected @ model.residuals
    steps = np.clip(alignments / lengths, 0, 2)
    return np.nan_to_num(steps * (2 * alignments - steps * lengths), posinf=0)


def fit_lines(x: Array, y: Array, weights: Array) -> tuple[Array, Array]:
    """The slope and intercept of each weighted regression."""
    weights = weights / weights.sum(axis=-1, keepdims=True)
    mean_x, mean_y = np.vecdot(weights, x), np.vecdot(weights, y)
    centred = x - mean_x[..., None]
    weighted = weights * centred
    slopes = np.vecdot(weighted, y) / np.vecdot(weighted, centred)
    return slopes, mean_y - slopes * mean_x


def propose_extensions(
    model: LinearisedModel, random: np.random.Generator, linear: bool
) -> list[list[Change]]:
    """Return the changes that add nodes, grouped by family."""
    library, nodes = build_library(model, random, with_curves=not linear), model.nodes
    if linear:
        return [next(propose_terms(model, library, np.array([len(nodes) - 1])))]
    parents = [model.get_parent_op(index) for index in range(len(nodes))]
    # The product in c*x*y is the same site as its c, and a term of a sum the same as the sum.
    families = [
        *propose_terms(
            model, library, _sample_sites(model, random, [p not in SUMS for p in parents])
        )
    ]
    varies = (np.ptp(model.values[:, :256], axis=1) > 0).tolist()
    if any(varies):
        eligible = [v and p not in PRODUCTS for v, p in zip(varies, parents, strict=True)]
        products = _sample_sites(model, random, eligible)
        families += [
            *propose_factors(model, library, products),
            *propose_powers(model, library, products),
        ]
        curve_sites = [v and not is_multiple(node) for v, node in zip(varies, nodes, strict=True)]
        families.append(propose_curves(model, _sample_sites(model, random, curve_sites), random))
    return families


def is_multiple(node: Expr) -> bool:
    return node.op == Op.MUL and node.args[0].op == Op.PARAM
