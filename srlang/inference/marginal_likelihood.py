"""Laplace's approximation for a linearised fit: integrals over the parameters and the noise's size.

The *design* is the Jacobian of the standardised residuals times the priors' widths, so that each
parameter is standard normal. Arrays have a leading axis over alternatives, which are summed.
"""

import math
from typing import NamedTuple

import numpy as np
lazy from scipy.linalg import lapack

from srlang.compiled import Array

# The smooth discrepancy is an Ornstein-Uhlenbeck process along the rows' axis.
_CORRELATION_LENGTHS = 0.02, 0.1, 0.5  # as shares of the rows
_VARIANCE_RATIOS = 0.5, 3.0, 30.0  # to the white noise
_MIN_AUTOCORRELATION = 0.5  # in standard errors; below it, a discrepancy adds next to nothing


class Spectrum(NamedTuple):
    """Alternative linear models, each by the singular value decomposition of its design."""

    sizes: Array  # [alternative, direction]
    directions: Array  # [alternative, direction, parameter]
    projections: Array  # of the residuals at the prior's mean, on the left singular vectors
    squares: Array  # the rest of the sum of squares
    log_priors: Array


class CorrelatedSpectrum(NamedTuple):
    spectrum: Spectrum
    ratios: Array  # of the discrepancy's variance to the white noise's, for each alternative
    shifts: Array  # [alternative, parameter]: generalised less ordinary least-squares estimates


class LaplaceIntegral(NamedTuple):
    log_evidences: Array
    variances: Array  # of the noise
    freedoms: Array  # rows less determined parameters


def integrate(
    spectrum: Spectrum, row_count: int, scale_range: tuple[float, float], scale_exponent: float
) -> LaplaceIntegral:
    """Integrate over the noise's size too, with a density of log size of `size**scale_exponent`."""
    sizes, projections, squares = spectrum.sizes**2, spectrum.projections**2, spectrum.squares
    variances = (squares + projections.sum(axis=1) / 4) / row_count
    low, high = np.square(scale_range)
    for _ in range(5 if projections.any() else 2):
        shrinkage = (floored := variances.clip(low, high)[:, None]) / (floored + sizes)
        freedoms = row_count - sizes.shape[1] + shrinkage.sum(axis=1)
        misfit = squares + np.vecdot(projections, shrinkage**2)
        variances = (misfit / np.maximum(freedoms - scale_exponent, 0.5)).clip(low, high)
    total = variances[:, None] + sizes
    costs = (row_count - sizes.shape[1]) * np.log(variances) + squares / variances
    costs += np.sum(np.log(total) + projections / total, axis=1) + row_count * math.log(math.tau)
    if low < high:
        costs += np.log(np.maximum(freedoms, 0.5) / math.pi) - scale_exponent * np.log(variances)
    return LaplaceIntegral(spectrum.log_priors - costs / 2, variances, freedoms)


def decompose(design: Array, squares: float) -> tuple[Spectrum, Array]:
    """Return the spectrum under white noise, with priors centred on the fit, and its left basis."""
    basis, sizes, directions = np.linalg.svd(design, full_matrices=False)
    parts = sizes, directions, np.zeros(len(sizes)), np.array(squares), np.array(0.0)
    return Spectrum(*(part[None] for part in parts)), basis


def decompose_shrunk(
    design: Array, residuals: Array, squares: float, offsets: Array, factors: Array
) -> Spectrum:
    """Return a spectrum for each row of `factors`, which multiply the priors' widths.

    The fit lies `offsets` widths from the priors' means.
    """
    triangle = np.linalg.qr(np.column_stack([design, residuals + design @ offsets]), mode="r")
    bases, sizes, directions = np.linalg.svd(triangle[:, :-1] * factors[:, None], False)
    projections = np.vecmat(triangle[:, -1], bases)
    rest = np.sum((triangle[:, -1] - np.matvec(bases, projections)) ** 2, axis=1)
    rest = np.maximum(rest + squares - residuals @ residuals, 0)
    log_priors = np.full(len(factors), -math.log(len(factors)))
    return Spectrum(sizes, directions, projections, rest, log_priors)


def decompose_correlated(
    white: Spectrum, basis: Array, residuals: Array, axis: Array, prior: float
) -> CorrelatedSpectrum | None:
    """Return the spectra with each smooth discrepancy, if there may be one.

    Rows whose `axis` differs by over 1 are independent. The process has a tridiagonal precision
    matrix, so the time is linear in the rows.
    """
    order = np.argsort(axis, kind="stable")
    sums = np.add.reduceat(residuals[order], np.unique(axis[order], return_index=True)[1])
    if not sums[1:] @ sums[:-1] * math.sqrt(len(sums)) > _MIN_AUTOCORRELATION * (sums @ sums):
        return None
    gaps, columns = np.diff(axis[order]), np.column_stack([basis, residuals])[order]
    grams, log_determinants, ratios = [], [], []
    for length in _CORRELATION_LENGTHS:
        correlations = np.exp(-np.maximum(gaps, 1e-6) / length) * (gaps < 1)
        precisions = 1 / (1 - correlations**2)
        diagonal = np.append(1, precisions) + np.append(precisions - 1, 0)
        for ratio in _VARIANCE_RATIOS:
            pivots, _, smooth, _ = lapack.dptsv(
                1 + diagonal / ratio, -correlations * precisions / ratio, columns
            )
            grams.append(columns.T @ (columns - smooth))
            log_determinants.append(np.log(pivots * ratio).sum() - np.log(precisions).sum())
            ratios.append(ratio)
    # The last diagonal entry of the Cholesky factor is the root of the least sum of squares.
    jitter = 1e-12 * np.diag([*np.ones(basis.shape[1]), residuals @ residuals])
    factors = np.linalg.cholesky(np.array(grams) + jitter, upper=True)
    design = factors[:, :-1, :-1] @ (white.sizes[0, :, None] * white.directions[0])
    bases, sizes, directions = np.linalg.svd(design, False)
    unfitted = np.sum((residuals @ basis) ** 2)  # what constraints keep the fit from gaining
    squares = (factors[:, -1, -1] ** 2 + unfitted) * white.squares / (residuals @ residuals)
    log_priors = math.log(prior / len(ratios)) - np.array(log_determinants) / 2
    spectrum = Spectrum(sizes, directions, 0 * sizes, squares, log_priors)
    steps = (
        np.vecmat(factors[:, :-1, -1], bases) * sizes / (sizes**2 + squares[:, None] / len(axis))
    )
    return CorrelatedSpectrum(spectrum, np.array(ratios), np.vecmat(steps, directions))


def compute_covariance_root(spectrum: Spectrum, variances: Array, weights: Array) -> Array:
    """Return a root of the standardised parameters' covariance, averaged over the alternatives."""
    shrinkage = variances[:, None] / (variances[:, None] + spectrum.sizes**2)
    roots = np.sqrt(weights[:, None] * shrinkage)[:, :, None] * spectrum.directions
    return np.concatenate(roots).T
