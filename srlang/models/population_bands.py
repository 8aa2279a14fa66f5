"""Bands for a new view, from draws of its parameters, since a curve's spread is often skewed."""

from collections.abc import Mapping

import numpy as np
lazy from scipy.special import ndtri

from srlang.compiled import Array
from srlang.expr.expression import Op
from srlang.expr.operators import evaluate
from srlang.models.fitted_formula import FittedFormula
from srlang.models.population_uncertainty import DRAW_COUNT, PopulationDraws

_CHUNK_ROWS = 256
_STRATUM_COUNT = 128  # of a measurement's error


@np.errstate(all="ignore")
def compute_new_view_band(
    model: FittedFormula,
    draws: PopulationDraws,
    columns: Mapping[str, Array],
    row_count: int,
    level: float,
    sigmas: Array | None,
) -> Array:
    """Return the ends for a measurement with `sigmas`, or without them for the typical curve."""
    values = draws.typical_values if sigmas is None else draws.view_values
    parameters = dict(zip(model.form.get_names(Op.SHARED), values.T[..., None], strict=True))
    tails, ends = [(1 - level) / 2, (1 + level) / 2], np.empty((2, row_count))
    for start in range(0, row_count, _CHUNK_ROWS):
        rows = np.arange(start, min(start + _CHUNK_ROWS, row_count))
        curves = evaluate(model.form, {n: x[rows] for n, x in columns.items()}, parameters)
        samples = np.broadcast_to(curves, (DRAW_COUNT, len(rows)))
        if sigmas is not None:
            samples = _add_measurement_errors(model, samples, draws, sigmas[rows])
        samples = np.sort(samples, axis=0)  # undefined draws come last, and are left out
        counts = np.count_nonzero(~np.isnan(samples), axis=0)
        ends[:, rows] = np.take_along_axis(samples, np.outer(tails, counts).astype(int), axis=0)
    return ends


def _add_measurement_errors(
    model: FittedFormula, curves: Array, draws: PopulationDraws, sigmas: Array
) -> Array:
    """Draw each measurement as an end of the loss's own band, at a random level."""
    loss, samples = model.problem.loss, np.empty(curves.shape)
    strata = (np.abs(2 * draws.levels - 1) * _STRATUM_COUNT).astype(int)
    for stratum in range(_STRATUM_COUNT):
        picked, level = np.flatnonzero(strata == stratum), (stratum + 0.5) / _STRATUM_COUNT
        means = curves[picked]
        has_sigma = model.problem.data.weighting_sigma is not None
        sizes = np.broadcast_to(sigmas if has_sigma else loss.get_error_scale(means), means.shape)
        scatter = ndtri((1 + level) / 2) * draws.noises[picked, None] * sizes
        flat = means.ravel()
        band = loss.compute_prediction_band(flat, 0 * flat, scatter.ravel(), level, sizes.ravel())
        low, high = band.reshape(2, *means.shape)
        samples[picked] = np.where(draws.levels[picked, None] < 0.5, low, high)
    return samples
