"""Ranking candidate columns by the residual that they would explain: the score test."""

import numpy as np

from srlang.compiled import Array

_COLLINEAR = 1e-12  # fraction of a column's squared norm


class ResidualScreen:
    """For a fit with `residuals`, whose Jacobian's row space has the orthonormal rows `basis`.

    Adding a column and refitting lowers the squared residuals by `alignment**2 / squared_norm`, to
    first order, at the coefficient `alignment / squared_norm`. Columns lie along the last axis.
    """

    def __init__(self, basis: Array, residuals: Array) -> None:
        self.basis = basis
        self.residuals = self.project_out(residuals)

    def project_out(self, columns: Array) -> Array:
        """Return the component of each column that the fit's parameters cannot reproduce."""
        return columns - columns @ self.basis.T @ self.basis

    def score_products(
        self, multipliers: Array, columns: Array, squares: Array | None = None, max_rows: int = 0
    ) -> tuple[Array, Array]:
        """Return the alignments and projected squared norms of all products [multiplier, column].

        The norm of a collinear product is infinite. `squares` caches `columns**2`. With `max_rows`,
        the norms are estimated from the first rows only.
        """
        dtype, row_count, basis = columns.dtype, columns.shape[1], self.basis
        alignments = (multipliers * self.residuals).astype(dtype, copy=False) @ columns.T
        if 0 < max_rows < row_count:
            multipliers, columns = multipliers[:, :max_rows], columns[:, :max_rows]
            basis = orthonormalise(basis[:, :max_rows])
        directions = (multipliers[:, None] * basis).reshape(-1, columns.shape[1])
        overlaps = directions.astype(dtype, copy=False) @ columns.T
        overlaps = overlaps.reshape(len(multipliers), len(basis), len(columns))
        squares = columns**2 if squares is None else squares
        totals = (multipliers**2).astype(dtype, copy=False) @ squares.T
        norms = totals * (1 + 100 * np.finfo(dtype).eps)
        norms -= np.einsum("ijk,ijk->ik", overlaps, overlaps)
        norms[~(norms > _COLLINEAR * totals)] = np.inf
        return alignments, norms * max(row_count - len(basis), 1) / max(
            columns.shape[1] - len(basis), 1
        )


def orthonormalise(columns: Array) -> Array:
    """Return an orthonormal basis of the span of `columns`, without its ill-conditioned part."""
    columns = columns / np.maximum(np.abs(columns).max(axis=1, keepdims=True), 1e-300)
    sizes, directions = np.linalg.eigh(columns @ columns.T)
    kept = sizes > _COLLINEAR / 100 * sizes.max(initial=0)
    return (directions[:, kept] / np.sqrt(sizes[kept])).T @ columns
