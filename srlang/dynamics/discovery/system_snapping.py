"""Simpler systems near a fitted one: terms dropped, parameters fixed, and parameters tied.

The gain of a snap is the Savage-Dickey ratio plus the change of the structure's prior.
"""

import math
from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np

from srlang.algebra.parameter_snapping import ParameterDistribution, Snap
from srlang.compiled import Array
from srlang.dynamics.discovery.equation import (
    GENERATED,
    drop_zero_terms,
    get_shape,
)
from srlang.dynamics.discovery.system_evidence import Forms, SystemCandidate, list_parameters
from srlang.expr.expression import Expr, Op, number
from srlang.inference.rate_law_prior import RateLawPrior, split_rate, split_signed_terms

_MAX_DEVIATION = 5.0  # standard errors
_MAX_EXPONENT = 8
_MIN_RELATIVE_ERROR = 1e-7  # the integrator's error is systematic, so rows do not average it out


class SnappedSystem(NamedTuple):
    forms: Forms
    values: Array  # [view, parameter]
    gain: float  # the expected increase of the log posterior


def snap_parameters(candidate: SystemCandidate, prior: RateLawPrior) -> SnappedSystem | None:
    """Return the system after each snap that raises the posterior, the best first; else None."""
    names, forms, total = candidate.names, candidate.forms, 0.0
    floors = _MIN_RELATIVE_ERROR * np.abs(candidate.values)[..., None] * np.eye(len(names))
    distribution = ParameterDistribution(candidate.values, np.dstack([candidate.roots, floors]))
    while True:
        cost, best = prior.compute_system_cost(forms), None
        for snap in _list_snaps(forms, names, distribution.means.mean(axis=0)):
            deviations, roots = distribution.compute_deviation(snap)
            errors = np.linalg.norm(roots, axis=-1) + 1e-300
            if np.abs(deviations / errors).max() > _MAX_DEVIATION:
                continue
            width = candidate.widths[snap.parameter]
            gain = np.sum(np.log(width / errors) - (deviations / errors) ** 2 / 2)
            snapped = _apply_snap(forms, names, snap)
            gain += cost - prior.compute_system_cost(snapped)
            if gain > (best[0] if best else 0):
                best = gain, snap, snapped
        if best is None:
            indices = [*map(names.index, list_parameters(forms))]
            return SnappedSystem(forms, distribution.means[:, indices], total) if total else None
        total, distribution, forms = total + best[0], distribution.condition_on(best[1]), best[2]


def _list_snaps(forms: Forms, names: list[str], means: Array) -> Iterator[Snap]:
    """Parameters are tied only if they have the same role: coefficients, or within like factors."""
    roles: dict[str, object] = {}
    exponents: set[str] = set()
    for term in (term for form in forms for _, term in split_signed_terms(form)):
        rate = split_rate(term)
        for base, _ in sorted(rate.factors, key=lambda factor: factor[0].size):
            for position, name in enumerate(base.get_names(Op.SHARED)):
                roles.setdefault(name, (_erase_variables(get_shape(base)), position))
        roles |= {leaf.name: None for leaf in rate.coefficients if leaf.op == Op.SHARED}
        nodes = [node for node in term.iter_nodes() if node.args]
        exponents |= {node.args[1].name for node in nodes if node.op == Op.POW}
    own = [n for n, name in enumerate(names) if name in roles and name.startswith(GENERATED)]
    for index in own:
        mean = float(means[index])
        if names[index] not in exponents:
            yield Snap(index, math.copysign(1, mean))
        elif 0 < abs(round(2 * mean)) <= 2 * _MAX_EXPONENT:
            yield Snap(index, round(2 * mean) / 2 if abs(mean) < 1.75 else float(round(mean)))
        if roles[names[index]] is None:
            yield Snap(index, 0.0)
    for partner, index in combinations(own, 2):
        if (
            roles[names[index]] == roles[names[partner]]
            and 0.5 < abs(means[index] / means[partner]) < 2
        ):
            yield Snap(index, math.copysign(1, means[index] * means[partner]), partner)


def _erase_variables(expr: Expr) -> Expr:
    return expr.map_leaves(lambda leaf: Expr(Op.VARIABLE) if leaf.op == Op.VARIABLE else leaf)


def _apply_snap(forms: Forms, names: list[str], snap: Snap) -> Forms:
    name, replacement = names[snap.parameter], number(snap.value)
    if snap.partner is not None:
        replacement = Expr(Op.SHARED, name=names[snap.partner])
        replacement = replacement if snap.value > 0 else -replacement

    def replace_node(node: Expr, args: list[Expr]) -> Expr:
        if not args:
            return replacement if (node.op, node.name) == (Op.SHARED, name) else node
        if node.op == Op.POW and args[1] == number(1):
            return args[0]
        if node.op == Op.MUL and args[0] is replacement and replacement.op == Op.NUMBER:
            return {1.0: args[1], -1.0: -args[1]}.get(snap.value, replacement * args[1])
        return Expr(node.op, tuple(args))

    return tuple(
        drop_zero_terms(form.fold(replace_node)) if name in form.get_names(Op.SHARED) else form
        for form in forms
    )
