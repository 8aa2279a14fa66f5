"""Roots of the parameters' covariance, for one view or for views that share parameters."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from srlang.compiled import Array

_RANK_TOLERANCE = 1e-12  # smaller relative singular values span the null space
_EQUATION_TOLERANCE = 1e-6  # the relative accuracy of their finite-difference Jacobian


class InverseGram(NamedTuple):
    root: Array  # of the pseudo-inverse of J'J
    null_space: Array
    scales: Array  # the change in each parameter that has a unit effect on the predictions


def compute_row_norms(rows: Array) -> Array:
    return np.hypot.reduce(rows, axis=1, initial=0.0)  # squares could leave float64's range


def _compute_scales(jacobian: Array) -> Array:
    largest = np.abs(jacobian).max(axis=0)
    return 1 / np.where(largest > 1e-300, largest, 1)


def invert_gram(
    jacobian: Array, free: Array, equations: Array | None = None, scales: Array | None = None
) -> InverseGram:
    """Invert J'J for the `free` parameters, within the null space of the Jacobian `equations`.

    Given `scales` are those of a Jacobian from which other parameters have been projected out.
    """
    min_size, scales = (0, _compute_scales(jacobian)) if scales is None else (1, scales)
    equations = np.zeros((0, len(free))) if equations is None else equations
    basis = _find_null_space((equations * scales)[:, free])
    _, sizes, directions = np.linalg.svd(
        np.linalg.qr((jacobian * scales)[:, free], mode="r") @ basis
    )
    rank = int(np.sum(sizes > _RANK_TOLERANCE * sizes.max(initial=min_size)))
    axes = np.zeros((len(free), len(directions)))
    axes[free] = basis @ directions.T * scales[free, None]
    return InverseGram(axes[:, :rank] / sizes[:rank], axes[:, rank:], scales)


def _find_null_space(equations: Array) -> Array:
    """Return a basis, as columns, of the null space of the Jacobian `equations`."""
    equations = equations[compute_row_norms(equations) > 0]
    if not equations.size:
        return np.eye(equations.shape[1])
    _, sizes, directions = np.linalg.svd(equations / compute_row_norms(equations)[:, None])
    basis = directions[np.sum(sizes > _EQUATION_TOLERANCE * sizes[0]) :].T
    return np.where(compute_row_norms(basis)[:, None] > _EQUATION_TOLERANCE, basis, 0.0)


def invert_shared_gram(
    jacobians: Sequence[Array], free: Array, shared: Array, equations: Sequence[Array]
) -> tuple[list[InverseGram], int]:
    """Return each view's rows of the joint inverse, and the rank of the shared parameters.

    Each view's own parameters are eliminated first, so the time is linear in the views. The last
    columns of every root, as many as that rank, belong to the same variables in all views.
    """
    scales, is_own = _compute_scales(np.vstack(jacobians)), free & ~shared
    inverses, responses, reduced, common_equations = [], [], [], []
    for jacobian, ties in zip(jacobians, equations, strict=True):
        inverses.append(own := invert_gram(jacobian, is_own, ties))
        response = np.diag(1.0 * (free & shared))  # of all parameters, to the shared ones
        if len(ties):
            response, remaining = _follow_equations(ties, response, own.scales * is_own, scales)
            common_equations.append(remaining)
        response -= own.root @ ((jacobian @ own.root).T @ (jacobian @ response))
        responses.append(response)
        reduced.append(jacobian @ response)
    joint_equations = np.vstack(common_equations) if common_equations else None
    common = invert_gram(np.vstack(reduced), free & shared, joint_equations, scales)
    return [
        InverseGram(
            np.hstack([own.root, response @ common.root]),
            np.hstack([own.null_space, response @ common.null_space]),
            np.where(shared, scales, own.scales),
        )
        for own, response in zip(inverses, responses, strict=True)
    ], common.root.shape[1]


def _follow_equations(
    equations: Array, response: Array, own_scales: Array, scales: Array
) -> tuple[Array, Array]:
    """Return `response` with a view's own parameters moving so that its `equations` hold.

    Also return the equations that this leaves on the shared parameters.
    """
    equations = equations / (compute_row_norms(equations * scales)[:, None] + 1e-300)
    inverse = np.linalg.pinv(equations * own_scales, rtol=_EQUATION_TOLERANCE)
    response = response - own_scales[:, None] * (inverse @ equations @ response)
    remaining = equations @ response
    return response, remaining[compute_row_norms(remaining * scales) > _EQUATION_TOLERANCE]


def compute_score_roots(scores: Sequence[Array], shared_rank: int) -> list[Array]:
    """Return a root of each view's covariance of `scores[view][row, variable]`.

    The last `shared_rank` variables also get the scores of the other views' rows.
    """
    common = [each[:, each.shape[1] - shared_rank :] for each in scores]
    total, roots = sum(each.T @ each for each in common), []
    for own, part in zip(scores, common, strict=True):
        squares, axes = np.linalg.eigh(total - part.T @ part)
        others = np.zeros((shared_rank, own.shape[1]))
        others[:, own.shape[1] - shared_rank :] = (axes * np.sqrt(squares.clip(min=0))).T
        roots.append(np.transpose(np.linalg.qr(np.vstack([own, others]), mode="r")))
    return roots
