"""Finding the one, two or three atoms that are linearly dependent modulo some base columns.

A few rows more than there are base columns suffice, since the relation is exact. The last rows are
*controls*, in which the target is perturbed. An identity holds in those too, and a law does not, so
a relation is scored by its residuals in the true rows over those in the controls.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from srlang.compiled import Array
from srlang.search.guides.implicit.table import MAX_ERROR, RelationTable

_SPARE_ROWS, _CONTROL_FACTORS = 8, np.array([0.71, 0.83, 0.9])
_ROUND_OFF, _EXACT_SCORE, _MAX_CANDIDATES = 1e-14, 1e-8, 4
_SECANT_STEPS, _POLISHED_COUNT = 7, 12


def select_probe_rows(table: RelationTable, base_count: int) -> Array:
    """Return [variable, row] for enough rows of `table`, followed by the controls."""
    controls = table.values[:, -len(_CONTROL_FACTORS) :].copy()
    controls[-1] *= _CONTROL_FACTORS
    return np.hstack([table.values[:, : base_count + _SPARE_ROWS], controls])


def count_probe_rows(base_count: int) -> int:
    return base_count + _SPARE_ROWS + len(_CONTROL_FACTORS)


class ProjectedAtoms(NamedTuple):
    """What the base columns leave of each atom, in the true rows and in the controls."""

    residuals: Array  # [atom, spare dimension]
    controls: Array
    round_off: Array

    def compute_scores(self) -> Array:
        return (_compute_norms(self.residuals) + self.round_off) / _compute_norms(self.controls)

    def select(self, indices: Array | slice | int) -> ProjectedAtoms:
        return ProjectedAtoms(*(part[indices] for part in self))

    def eliminate(self, other: ProjectedAtoms) -> ProjectedAtoms:
        """Return each atom less its best multiple of `other`, which has one atom or as many."""
        ratios = np.vecdot(self.residuals, other.residuals)
        ratios = (ratios / np.vecdot(other.residuals, other.residuals))[:, None]
        return ProjectedAtoms(
            self.residuals - ratios * other.residuals,
            self.controls - ratios * other.controls,
            self.round_off + np.abs(ratios[:, 0]) * other.round_off,
        )


def _compute_norms(vectors: Array) -> Array:
    return np.sqrt(np.vecdot(vectors, vectors))


class BaseProjector:
    """Regresses atoms on `base[column, row]` in the true rows of `select_probe_rows`."""

    def __init__(self, base: Array) -> None:
        base = np.nan_to_num(base, posinf=0.0, neginf=0.0)  # a product of inputs may overflow
        base, count = base / np.abs(base).max(axis=1)[:, None].clip(1e-300), len(_CONTROL_FACTORS)
        fitted, controls = base[:, :-count], base[:, -count:]
        spare = np.linalg.svd(fitted)[2][-_SPARE_ROWS:].T
        self._matrix = np.block(
            [
                [spare, -np.linalg.pinv(fitted, rcond=1e-13) @ controls],
                [np.zeros((count, _SPARE_ROWS)), np.eye(count)],
            ]
        )

    def project(self, values: Array) -> ProjectedAtoms:
        both = values @ self._matrix
        round_off = _ROUND_OFF * (1 + _compute_norms(values))
        return ProjectedAtoms(both[:, :_SPARE_ROWS], both[:, _SPARE_ROWS:], round_off)


def _rank_candidates(scores: Array, costs: Array) -> Array:
    """Return the indices of the best few relations: the exact ones first, by cost."""
    found = np.flatnonzero(scores < MAX_ERROR)
    return found[np.lexsort([costs[found], np.maximum(scores[found], _EXACT_SCORE)])][
        :_MAX_CANDIDATES
    ]


def find_single_atoms(atoms: ProjectedAtoms, costs: Array) -> list[list[int]]:
    return _rank_candidates(atoms.compute_scores(), costs)[:, None].tolist()


def find_atom_pairs(atoms: ProjectedAtoms, costs: Array) -> list[list[int]]:
    """Two dependent atoms have parallel residuals, so they are adjacent when sorted by angle."""
    order = np.argsort(atoms.residuals[:, 0] / atoms.residuals[:, 1], kind="stable")
    slopes = (atoms.residuals[:, 2] / atoms.residuals[:, 1])[order]
    near = np.flatnonzero(np.abs(slopes[1:] / slopes[:-1] - 1) < 10 * MAX_ERROR)
    pairs = np.column_stack([order[near], order[near + 1]])
    scores = atoms.select(pairs[:, 0]).eliminate(atoms.select(pairs[:, 1])).compute_scores()
    return pairs[_rank_candidates(scores, costs[pairs].sum(axis=1))].tolist()


def fit_inner_coefficients(
    function: Callable[[Array], Array], arguments: Array, starts: Array, projector: BaseProjector
) -> list[tuple[int, float]]:
    """Return the pairs (i, c) for which `function(c*arguments[i])` depends on the base columns.

    `starts[start, argument]` has values of c. The secant method works on log(c).
    """
    indices = np.tile(np.arange(len(arguments)), len(starts))
    coefficients, steps = starts.ravel(), np.full(starts.size, -0.02)

    def compute_ratios(coefficients: Array) -> Array:
        atoms = projector.project(function(coefficients[:, None] * arguments[indices]))
        return atoms.residuals / _compute_norms(atoms.controls)[:, None]

    ratios = compute_ratios(coefficients)
    for iteration in range(2 * _SECANT_STEPS):
        if iteration == _SECANT_STEPS:
            kept = np.argsort(_compute_norms(ratios), kind="stable")[:_POLISHED_COUNT]
            indices, coefficients, steps, ratios = (
                each[kept] for each in (indices, coefficients, steps, ratios)
            )
        coefficients = coefficients * np.exp(steps)
        previous, ratios = ratios, compute_ratios(coefficients)
        changes = ratios - previous
        steps = -steps * np.vecdot(ratios, changes) / np.vecdot(changes, changes)
        steps = np.nan_to_num(steps).clip(-1, 1)
    scores = projector.project(
        function(coefficients[:, None] * arguments[indices])
    ).compute_scores()
    return [
        (int(indices[i]), float(coefficients[i])) for i in _rank_candidates(scores, indices)[:2]
    ]


def find_null_vector(columns: Array) -> Array | None:
    """Return the weights with which `columns[column, row]` add up to 0, or None.

    A column that depends on those before it, without the last ones, has the weight 0.
    """
    lengths = np.linalg.norm(columns, axis=1)
    if not (np.isfinite(lengths).all() and lengths.all()):
        return None
    matrix = (columns / lengths[:, None]).T
    pivots = np.abs(np.linalg.qr(matrix, mode="r").diagonal())
    kept = np.flatnonzero(
        pivots > 100 * _ROUND_OFF / MAX_ERROR * (np.arange(len(pivots)) < len(pivots) - 1)
    )
    kept = np.union1d(kept, [len(pivots) - 1])
    for _ in range(2):  # the second pass is without the negligible columns
        _, sizes, directions = np.linalg.svd(matrix[:, kept], full_matrices=False)
        weights = np.zeros(len(columns))
        weights[kept] = directions[-1]
        if not sizes[-1] < MAX_ERROR / 10 or len(kept) < 2:
            return None
        kept = kept[np.abs(directions[-1]) > 100 * (sizes[-1] + _ROUND_OFF) / sizes[-2]]
        if len(kept) < 2:
            return None
    return weights / lengths
