"""One labelling in all views, for a formula whose terms or signs can be exchanged.

`a*exp(-b*t) + c*exp(-d*t)` draws the same curve with its terms swapped, so separate fits agree on
the names only by chance. Such symmetries are found by trial at random points.
"""

import math
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import combinations, islice, product
from typing import NamedTuple

import numpy as np

from srlang.compiled import Array
from srlang.expr.expression import Expr, Op
from srlang.expr.operators import evaluate
from srlang.models.fitted_formula import FittedFormula

_MAX_SWAPS, _MAX_FLIPS, _MAX_TRIALS = 4, 3, 30_000
_POINT_COUNT, _MAX_ROUNDS, _MAX_REFERENCE_VIEWS = 12, 4, 32
_MAX_LABELLINGS = 4
_LINEAR_WEIGHT = 0.01  # terms are told apart by their rates and positions, not their amplitudes
_TRANSPARENT = (Op.ADD, Op.SUB, Op.NEG, Op.MUL)
_PERIODIC = (Op.SIN, Op.COS, Op.TAN)


class Relabellings(NamedTuple):
    """Maps `values -> signs*values[orders] + shifts` that leave a formula unchanged."""

    orders: Array  # [map, parameter]
    signs: Array
    shifts: Array

    def apply(self, values: Array) -> Array:
        """Return `[..., map, parameter]` for `values[..., parameter]`."""
        return self.signs * values[..., self.orders] + self.shifts

    def select(self, mask: Array) -> Relabellings:
        return Relabellings(*(each[mask] for each in self))


def align_labels[M: FittedFormula](model: M) -> M:
    """Return `model` with the equivalent values that meet its conditions and agree across views."""
    is_needed = len(model.values) > 1 or model.problem.constraints.vocabulary.conditions
    if not (is_needed and model.values.size and np.isfinite(model.values).all()):
        return model
    maps, values = find_relabellings(model.form), model.values
    if model.prior.shared.any() and model.has_equal_shared_values:
        is_moved = maps.apply(values[0]) != values[0]
        maps = maps.select(~(is_moved & model.prior.shared).any(axis=1))
    if len(maps.orders) == 1:
        return model
    orbits = np.arange(values.shape[1])
    for _ in orbits:
        orbits = orbits[maps.orders].min(axis=0)
    same_orbit, magnitudes = orbits == orbits[:, None], np.abs(values)
    units = np.array([np.median(magnitudes[:, row]) for row in same_orbit]) / 100 + 1e-300
    is_phase = maps.shifts.any(axis=0)
    contexts = _find_contexts(model.form)
    weights = np.array([1.0 if context else _LINEAR_WEIGHT for context in contexts])

    def to_features(values: Array) -> Array:
        return np.where(is_phase, values, np.arcsinh(values / units))

    with np.errstate(all="ignore"):
        features = to_features(values)
        scales = np.array([features[:, row].std() for row in same_orbit]) + 1e-9
        sample = features[:_MAX_REFERENCE_VIEWS]
        distances = np.abs((sample - sample[:, None]) / scales).sum(axis=(1, 2))
        medoid = values[distances.argmin()][None]
        reference = to_features(_descend(model, maps, medoid, lambda v: 0 * v[..., 0]))
        for _ in range(_MAX_ROUNDS):

            def measure(v: Array, centre: Array = reference, size: Array = scales) -> Array:
                return np.square((to_features(v) - centre) / size) @ weights

            features = to_features(values := _descend(model, maps, values, measure))
            reference = np.median(features, axis=0)
            scales = np.sqrt(np.square(features - reference).mean(axis=0) @ same_orbit) + 1e-9
    if np.array_equal(values, model.values):
        return model
    aligned = model.with_values(values)
    is_same = np.allclose(aligned.predict_rows(), model.predict_rows(), 1e-6, 0, equal_nan=True)
    return aligned if is_same or math.isclose(aligned.fit.loss, model.fit.loss) else model


def list_labellings[M: FittedFormula](model: M) -> list[M]:
    """Return `model`, and its relabellings in all views that give the shared names other roles."""
    maps, shared = find_relabellings(model.form), model.prior.shared
    found = {frozenset(np.flatnonzero(shared).tolist()): model}
    for order, values in zip(maps.orders, maps.apply(model.values).swapaxes(0, 1), strict=True):
        other = model.with_values(values)
        if other.meets_conditions and np.array_equal(values, values.clip(*model.prior.bounds)):
            found.setdefault(frozenset(order[shared].tolist()), other)
    return [*found.values()][:_MAX_LABELLINGS]


def _descend(
    model: FittedFormula, maps: Relabellings, values: Array, measure: Callable[[Array], Array]
) -> Array:
    """Apply the best of `maps` to each row until none lowers its violations or its `measure`."""
    low, high = model.prior.bounds
    for _ in range(4 * values.shape[1]):
        images = maps.apply(values)
        violations = ((images < low) | (images > high)).sum(axis=-1) * values.shape[1]
        violations += (~(model.evaluate_conditions(images) >= 0)).sum(axis=-1)
        choices = np.lexsort([measure(images), violations])[:, 0]  # the identity wins a tie
        if not choices.any():
            break
        values = images[np.arange(len(values)), choices]
    return values


@lru_cache(maxsize=1024)
def find_relabellings(form: Expr) -> Relabellings:
    """Return the identity, and then swaps, sign changes and phase shifts that preserve `form`."""
    names, random = form.get_names(Op.SHARED), np.random.default_rng(0)
    subsets = (c for n in range(_MAX_FLIPS + 1) for c in combinations(range(len(names)), n))
    signs = np.ones((len(flips := [*islice(subsets, _MAX_TRIALS // 30)]), len(names)))
    for row, flipped in zip(signs, flips, strict=True):
        row[list(flipped)] = -1
    shifts = np.zeros((1, len(names)))
    for index, turn in product(map(names.index, _find_phases(form)), (-2, -1, 1, 2)):
        shifts = np.vstack([shifts, turn * math.pi * (np.arange(len(names)) == index)])
    limit = _MAX_TRIALS // len(signs) + 1
    orders = np.array([*islice(_generate_orders(_find_contexts(form)), limit)])
    # A shift goes with sign changes only; `_descend` composes it with swaps.
    trials = np.array(
        [(order, 0) for order in range(len(orders))] + [(0, s) for s in range(1, len(shifts))]
    ).repeat(len(signs), axis=0)
    all_signs = np.tile(signs, (len(trials) // len(signs), 1))
    maps, defined_count = Relabellings(orders[trials[:, 0]], all_signs, shifts[trials[:, 1]]), 0
    for attempt in range(4 * _POINT_COUNT):
        point = random.uniform(0.3, 1.7, len(names))
        point *= random.choice([-1, 1], len(names)) if attempt % 2 else 1
        inputs = {name: random.uniform(0.3, 1.7) for name in form.get_names()}
        numbers = dict(zip(names, maps.apply(point).T, strict=True))
        with np.errstate(all="ignore"):
            results = np.broadcast_to(evaluate(form, inputs, numbers), len(maps.orders))
        if np.isfinite(results[0]):
            maps = maps.select(np.abs(results - results[0]) <= 1e-9 * abs(results[0]))
            defined_count += 1
        if defined_count == _POINT_COUNT or len(maps.orders) == 1:
            return maps
    return maps if defined_count > 2 else maps.select(np.arange(len(maps.orders)) == 0)


def _find_contexts(form: Expr) -> list[frozenset[tuple[Op, int]]]:
    """Return, for each parameter, the nonlinear operators above it with their argument indices."""
    contexts = dict.fromkeys(form.get_names(Op.SHARED), frozenset[tuple[Op, int]]())
    for node in form.iter_nodes():
        for position, arg in enumerate(node.args):
            if node.op not in _TRANSPARENT and (node.op, position) != (Op.DIV, 0):
                for name in arg.get_names(Op.SHARED):
                    contexts[name] |= {(node.op, position)}
    return [*contexts.values()]


def _find_phases(form: Expr) -> list[str]:
    """Return the parameters that are terms of a periodic function's argument."""
    pending, names = [node.args[0] for node in form.iter_nodes() if node.op in _PERIODIC], []
    while pending:
        if (node := pending.pop()).op in (Op.ADD, Op.SUB, Op.NEG):
            pending += node.args
        elif node.op == Op.SHARED:
            names.append(node.name)
    return [*dict.fromkeys(names)]


def _generate_orders(contexts: list[frozenset[tuple[Op, int]]]) -> Iterator[Array]:
    """Yield the products of disjoint swaps between parameters of equal context, shortest first."""
    identity = np.arange(len(contexts))
    pairs = [(a, b) for a, b in combinations(identity.tolist(), 2) if contexts[a] == contexts[b]]
    level = [(identity, 0)]
    yield identity
    for _ in range(_MAX_SWAPS):
        parents, level = level, []
        for (parent, first), (index, (a, b)) in product(parents, enumerate(pairs)):
            if index >= first and parent[a] == a and parent[b] == b:
                order = parent.copy()
                order[[a, b]] = b, a
                level.append((order, index + 1))
                yield order
