"""Stability of every matrix in an interval matrix, by a Lyapunov certificate.

If A'P + PA is negative definite, A has as many eigenvalues in the right half-plane as the
symmetric matrix P has negative ones, and none on the imaginary axis (Ostrowski and Schneider,
1962). P is computed in floating point, and the certificate is checked in rational arithmetic.
"""

import warnings
from fractions import Fraction

import numpy as np
lazy from scipy.linalg import matrix_balance, solve_continuous_lyapunov

from srlang.compiled import Array

_to_fractions = np.vectorize(Fraction, otypes=[object])
_SHIFTS = 0.618, 0.27  # fractions of the spectral abscissa; the equation can be singular at one


def decide_stability(lower: Array, upper: Array) -> tuple[bool | None, float]:
    """Return whether the matrices between `lower` and `upper` are stable, and the abscissa.

    True: all their eigenvalues have negative real parts. False: each has an eigenvalue with a
    positive real part. None: neither is shown. The spectral abscissa is that of the midpoint.
    """
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        balanced, (scales, _) = matrix_balance(lower / 2 + upper / 2, permute=False, separate=True)
        abscissa = float(np.linalg.eigvals(balanced).real.max())
        if not np.isfinite(abscissa):
            return None, abscissa
        similarity = _to_fractions(scales)[None, :] / _to_fractions(scales)[:, None]
        lower, upper = _to_fractions(lower) * similarity, _to_fractions(upper) * similarity
        for shift in [fraction * abscissa for fraction in _SHIFTS] if abscissa > 0 else [0.0]:
            identity = np.eye(len(balanced))
            solution = solve_continuous_lyapunov((balanced - shift * identity).T, -identity)
            if not np.isfinite(solution).all():
                continue
            certificate = _to_fractions(solution / 2 + solution.T / 2)
            midpoint = (lower + upper) / 2 - _to_fractions(shift * identity)
            if _is_certificate(certificate, midpoint, (upper - lower) / 2):
                is_stable = _is_positive_definite(certificate)
                if not (is_stable and shift):
                    return is_stable, abscissa
    return None, abscissa


def _is_certificate(certificate: Array, midpoint: Array, radius: Array) -> bool:
    """Return whether A'P + PA is negative definite for each A within `radius` of `midpoint`."""
    product, error = certificate @ midpoint, np.abs(certificate) @ radius
    gershgorin_radii = (error + error.T).sum(axis=1)
    return _is_positive_definite(-product - product.T - np.diag(gershgorin_radii))


def _is_positive_definite(matrix: Array) -> bool:
    """Return whether all pivots of the symmetric rational `matrix` are positive."""
    while len(matrix):
        if matrix[0, 0] <= 0:
            return False
        matrix = matrix[1:, 1:] - np.outer(matrix[1:, 0], matrix[0, 1:]) / matrix[0, 0]
    return True
