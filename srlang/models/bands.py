"""Confidence and prediction bands, by the delta method."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.special import ndtr, ndtri

from srlang.compiled import Array
from srlang.data.tables import to_table
from srlang.data.trials import read_trials
from srlang.data.view_column import Column
from srlang.errors import SrlangError, suggest_name
from srlang.fitting.jacobian import JacobianEvaluator
from srlang.fitting.losses import Relative
from srlang.models import prediction
from srlang.models.fitted_formula import FittedFormula
from srlang.models.population_bands import compute_new_view_band
from srlang.models.population_uncertainty import PopulationUncertainty
from srlang.models.uncertainty import (
    Uncertainty,
    estimate_uncertainties,
    linearise_equations,
    validate_level,
)
from srlang.objectives.pointwise import compute_effective_sigma

_KINDS = ("prediction", "confidence")
_BISECTIONS, _MAX_WIDTHS = 36, 1e300


class Band(NamedTuple):
    low: Array
    high: Array


class MixtureComponent(NamedTuple):
    probability: float
    model: FittedFormula
    uncertainties: list[Uncertainty] | None = None  # by default, those of its own fit
    discrepancy: float = 0.0  # the smooth misfit's standard deviation, over the noise's
    population: PopulationUncertainty | None = None  # for the bands of new views


def validate_kind(kind: Any) -> str:
    if kind not in _KINDS:
        raise SrlangError(f"Unknown kind of interval {kind!r}. {suggest_name(str(kind), _KINDS)}")
    return kind


@np.errstate(all="ignore")
def compute_mixed_band(
    mixture: Sequence[MixtureComponent], X: Any, level: float, *rest: Any
) -> Band:
    """Return the quantiles of a mixture, given each component's own band at `level`.

    Each side of a component is taken as normal. One that is undefined on a row, or that needs a
    column which `X` lacks, is left out there.
    """
    first, *others = mixture
    found = [(first.probability, *_compute_band(first, X, level, *rest))]
    for component in others:
        with suppress(SrlangError):
            found.append((component.probability, *_compute_band(component, X, level, *rest)))
    shares, means, ends = map(np.array, zip(*found, strict=True))
    return mix_bands(shares, means, ends, level, rest[0])


@np.errstate(all="ignore")
def mix_bands(shares: Array, means: Array, ends: Array, level: float, kind: str) -> Band:
    """Mix the bands `ends[component, side, row]` around `means[component, row]`."""
    if len(shares) == 1:
        return Band(*ends[0])
    is_defined = np.isfinite(means) & ~np.isnan(ends).any(axis=1)
    shares = shares[:, None] * is_defined / (shares @ is_defined)
    tails = np.array([[1 - level], [1 + level]]) / 2
    widths = np.abs(ends - means[:, None]).swapaxes(0, 1) / ndtri(tails[1]) + np.finfo(float).tiny
    # The mixture's quantile lies among the components', of which the rare ones may be far off.
    centre = means[0]
    scale = widths[:, 0].sum(axis=0).clip(max=np.finfo(float).max) + np.spacing(np.abs(centre))
    bounds = np.arcsinh(((ends - centre) / scale).clip(-_MAX_WIDTHS, _MAX_WIDTHS))
    lower, upper = np.fmin.reduce(bounds), np.fmax.reduce(bounds)
    for _ in range(_BISECTIONS):
        middle = (lower + upper) / 2
        gaps = (centre + scale * np.sinh(middle))[:, None] - means
        masses = np.nansum(shares * ndtr(gaps / np.where(gaps < 0, *widths)), axis=1)
        lower, upper = np.where(masses < tails, [middle, upper], [lower, middle])
    mixed = centre + scale * np.sinh((lower + upper) / 2)
    if kind == "prediction" and (ends % 1 == 0).all():  # counts
        mixed = mixed.round()
    return Band(*np.where(np.isfinite(mixed), mixed, ends[0]))


def _compute_band(
    component: MixtureComponent,
    X: Any,
    level: float,
    kind: str,
    view: Any,
    sigma: Any,
    trials: Any = None,
) -> tuple[Array, Array]:
    """Return the predictions, and the rows of the band's lower and upper ends."""
    _, model, uncertainties, discrepancy, population = component
    if population and not uncertainties and population.has_modes(model.values):
        uncertainties = population.of_views
    uncertainties = uncertainties or estimate_uncertainties(model, linearise_equations(model))
    level, loss, data = validate_level(level), model.problem.loss, model.problem.data
    validate_kind(kind)
    inputs = prediction.read_model_inputs(model.problem.data, model.form, X, view, bool(population))
    views = np.zeros(inputs.rows, int) if inputs.views is None else inputs.views
    sigmas, errors = (
        _resolve_error_bars(model, X, sigma, views) if kind == "prediction" else (None, {})
    )
    if kind == "prediction" and (trials is not None or data.trials is not None):
        sigmas = _resolve_trials(model, X, trials, inputs.rows) ** -0.5
    means, out = np.empty(inputs.rows), np.empty((2, inputs.rows))
    for index in np.unique(views):
        rows = np.flatnonzero(views == index)
        columns = {name: column[rows] for name, column in inputs.columns.items()}
        evaluator = JacobianEvaluator(model.form, columns, [0, len(rows)])
        if population and index == len(model.values):
            means[rows] = evaluator.evaluate(population.population.typical_values)[0]
            sizes = None if sigmas is None else sigmas[rows]
            ends = compute_new_view_band(model, population.draws, columns, len(rows), level, sizes)
            out[:, rows] = ends
            continue
        known = uncertainties[index]
        mean, jacobian = evaluator.evaluate(model.values[index])
        means[rows], error = mean, known.propagate_errors(jacobian)
        if discrepancy and (sigmas is not None or data.time is None):  # along time, it is noise
            unit = loss.get_error_scale(mean) if data.sigma is None else np.median(data.sigma)
            error = np.hypot(error, discrepancy * known.noise * unit)
        reach = known.compute_quantile(level)
        with np.errstate(all="ignore"):
            if sigmas is None:
                low, high = loss.compute_mean_band(mean, reach * error)
                if model.problem.options.loss == Relative.name and data.sigma is None:
                    bias = 2 * min(known.noise, 1) ** 2 * mean  # from dividing by measured values
                    low, high = np.minimum(low + bias, mean), np.maximum(high + bias, mean)
                out[:, rows] = low, high
            else:
                scatter = reach * known.noise
                if known.dof > 0:
                    scatter = loss.estimate_half_width(known.residuals, level, scatter)
                size = loss.get_error_scale(mean) if data.weighting_sigma is None else sigmas[rows]
                if errors:
                    here = {name: sizes[rows] for name, sizes in errors.items()}
                    size = compute_effective_sigma(evaluator, model.values[index], size, here)[0]
                out[:, rows] = loss.compute_prediction_band(
                    mean, reach * error, scatter * size, level, size
                )
    return means, out


def _resolve_error_bars(
    model: FittedFormula, X: Any, sigma: Any, views: Array
) -> tuple[Array, dict[str, Array]]:
    """Return the error bars of the target and of each input for the new rows `X`."""
    data = model.problem.data
    if data.sigma is None:
        if sigma is not None:
            raise SrlangError("This model was fitted without error bars. Leave out `sigma`.")
        return np.ones(len(views)), {}
    given = sigma if isinstance(sigma, Mapping) else {data.target: sigma}
    fitted = {data.target: data.sigma, **data.input_sigma}
    for name in set(given) - set(fitted):
        raise SrlangError(
            f"This model has no error bars for {name!r}. {suggest_name(name, fitted)}"
        )
    sources = {data.target: data.sigma_column, **data.input_sigma_sources}
    found = {}
    for name, sigmas in fitted.items():
        new, column = given.get(name), sources.get(name)
        if new is None and isinstance(column, str) and prediction.has_column(X, column):
            new = column
        medians = np.array(
            [*(np.median(sigmas[rows]) for rows in model.problem.split[0]), np.median(sigmas)]
        )
        found[name] = medians[views] if new is None else _read_error_bars(X, new, len(views))
    return found.pop(data.target), found


def _resolve_trials(model: FittedFormula, X: Any, trials: Any, row_count: int) -> Array:
    """Return the new rows' trials: those given, or the column of `X`, or the data's median."""
    data = model.problem.data
    if data.trials is None:
        raise SrlangError("This model was not fitted with loss='binomial'. Leave out `trials`.")
    if trials is None:
        trials = data.trials_source
        if not (isinstance(trials, str) and prediction.has_column(X, trials)):
            trials = np.quantile(data.trials, 0.5, method="lower")
    name = trials if isinstance(trials, str) else "trials"
    table = to_table(X) if isinstance(trials, str) else to_table({name: trials}, name)
    if len(table) not in (1, row_count):
        raise SrlangError("`trials` must be a column of X, or one number, or one for each row.")
    return np.broadcast_to(read_trials(Column(name, [table]), row_count), row_count)


def _read_error_bars(X: Any, sigma: Any, rows: int) -> Array:
    table = to_table(X) if isinstance(sigma, str) else to_table({"sigma": sigma}, "sigma")
    sigmas = table.to_floats(sigma if isinstance(sigma, str) else "sigma")
    if len(sigmas) not in (1, rows) or (sigmas < 0).any():
        raise SrlangError("`sigma` must be a column of X, or one positive number, or one a row.")
    return np.broadcast_to(sigmas, rows)
