"""`compare_models`: probabilities, information criteria and tests of fit for given models."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
lazy from scipy.special import chdtrc, fdtrc

from srlang.compiled import Array
from srlang.errors import SrlangError
from srlang.fitting.count_losses import Bernoulli, DiscreteLoss, NegativeBinomial
from srlang.fitting.losses import Automatic, Gaussian, Loss
from srlang.inference.structure_prior import StructurePrior
from srlang.models.model import Model
from srlang.models.polishing import polish_model, refit_with_input_errors, refit_with_theta
from srlang.models.population_fit import compute_population_deviance
from srlang.models.refit import fit_multistart
from srlang.models.scoring import evaluate_evidence
from srlang.problem.feasibility import ConstraintChecker
from srlang.results.model_diagnostics import has_singularity
from srlang.results.posterior import SINGULARITY_COST


def compare_models(models: Iterable[Model] | Mapping[object, Model]) -> pd.DataFrame:
    """Return a row for each of `models`, which must have been fitted to the same data.

    `probability` is each model's share of the evidence that a search's posterior uses. A dict's
    keys become the index. docs/statistics.md defines the other columns.
    """
    index = [*models] if isinstance(models, Mapping) else None
    given = _validate_models(models.values() if isinstance(models, Mapping) else models)
    orders = _align_rows(given)
    # Outliers and an inferred loss are those of one model, so that all are scored on equal terms.
    first = max(given, key=lambda m: (m.problem.infers_noise, m.probability or 0, m.theta or 0))
    positions = np.flatnonzero(np.isin(orders[given.index(first)], first.problem.outliers))
    is_common = all(_has_same_noise(m, first) and not m.fitted_population for m in given)
    common = [
        _refit_under(model, first if is_common else model, order[positions])
        for model, order in zip(given, orders, strict=True)
    ]
    fitted = [model if model.fitted_population else refit_with_theta(model) for model in common]
    aic, bic = np.transpose([*map(_compute_criteria, fitted)])
    if is_common:
        scores = np.array([*map(_compute_log_posterior, common)])
    else:  # the evidence is relative to a constant of each loss, and Schwarz's approximation is not
        scores = -bic / 2 - [StructurePrior(m.problem).compute_law_cost(m.form) for m in fitted]
    with np.errstate(invalid="ignore"):
        probabilities = np.exp(scores - np.logaddexp.reduce(scores))
    columns = {
        "formula": [model.formula for model in given],
        "probability": probabilities,
        "aic": aic,
        "bic": bic,
        "lack_of_fit_p": [*map(_test_lack_of_fit, fitted)],
    }
    return pd.DataFrame(columns, index)


def _validate_models(models: object) -> list[Model]:
    given = [*models] if isinstance(models, Iterable) and not isinstance(models, str) else []
    if not given or not all(isinstance(model, Model) for model in given):
        raise SrlangError(
            "compare_models takes a list of Models, such as [search.best, srlang.refit(...)]."
        )
    for position, model in enumerate(given):
        loss, first = model.problem.loss, given[0].problem.loss
        is_mixed = isinstance(loss, DiscreteLoss) != isinstance(first, DiscreteLoss)
        if loss.name != first.name and (
            is_mixed or not (loss.has_absolute_sigma and first.has_absolute_sigma)
        ):
            raise SrlangError(
                f"Model 0 has loss='{first.name}' and model {position} has loss='{loss.name}', "
                "whose likelihoods cannot be compared. Refit them with one loss."
            )
    return given


def _align_rows(models: list[Model]) -> list[Array]:
    """Return an order of each model's rows in which all agree, or raise if their data differ."""
    names = [n for n in models[0].features if all(n in model.features for model in models)]
    orders, tables = [], []
    for position, model in enumerate(models):
        data = model.problem.data
        bars = np.zeros(len(data.y)) if data.weighting_sigma is None else data.weighting_sigma
        table = np.array([data.y, bars, *(data.X[:, data.features.index(n)] for n in names)])
        orders.append(np.lexsort(table[::-1]))
        tables.append(table[:, orders[-1]])
        labels = ["targets", "error bars or trials", *(f"values of '{name}'" for name in names)]
        for label, ours, theirs in zip(labels, tables[0], tables[-1], strict=True):
            if not np.array_equal(ours, theirs):
                cause = f"their {label} differ"
                if len(ours) != len(theirs):
                    cause = f"they have {len(ours):,} and {len(theirs):,} rows"
                raise SrlangError(
                    f"Models 0 and {position} were fitted to different data: {cause}. Fit both to "
                    "the same data, as with srlang.refit(model, data)."
                )
    return orders


def _has_same_noise(model: Model, reference: Model) -> bool:
    """Whether `model` has the loss of `reference`, or both leave the noise to be inferred."""
    ours, theirs = model.problem, reference.problem
    return (
        ours.loss.name == theirs.loss.name
        or ours.options.loss == theirs.options.loss == Automatic.name
    )


def _refit_under(model: Model, reference: Model, outliers: Array) -> Model:
    """Return `model` fitted to all rows but the `outliers`, under the loss of `reference`."""
    own, loss = model.problem, reference.problem.loss
    rows = tuple(sorted(outliers.tolist()))
    options = own.options.replace(loss=reference.problem.options.loss, validation=0)
    is_same = own.loss.settings == loss.settings and own.outliers == rows and own.held_out is None
    if model.fitted_population or (is_same and own.options.loss == options.loss):
        return model
    problem = replace(own, options=options, loss=loss, outliers=rows, held_out=None)
    moved = Model(problem, model.form, model.values, model.bounds)
    if own.outliers != rows:  # an outlier can draw a fit into another minimum, such as a pole
        moved = fit_multistart(moved)
    return refit_with_input_errors(polish_model(moved, ConstraintChecker(problem)))


def _compute_log_posterior(model: Model) -> float:
    if not model.is_finite or (evidence := evaluate_evidence(model)).roots is None:
        return -math.inf
    return evidence.log_posterior - SINGULARITY_COST * has_singularity(model, evidence)


def _count_parameters(model: Model) -> int:
    """Count those that the data determine: neither fixed nor redundant, and shared ones once."""
    row_count = len(model.problem.get_targets()[0])
    return round(
        row_count - sum(each.dof / each.shared_by for each in model.constrained_uncertainties)
    )


def _compute_criteria(model: Model) -> tuple[float, float]:
    """Return AIC and BIC. An estimated noise level or theta counts as a parameter, as in R."""
    if not model.is_finite:
        return math.inf, math.inf
    problem, (y, sigma) = model.problem, model.problem.get_targets()
    loss = Gaussian() if problem.loss.name == Loss.name else problem.loss
    deviance = 2 * len(y) * float(loss.compute_nll(model.fit.loss, y, sigma))
    if sigma is not None and loss.floor < math.inf:  # error bars replace the relative weights
        deviance = len(y) * (
            model.fit.loss * problem.mean_weight + np.log(math.tau * sigma**2).mean()
        )
    count = _count_parameters(model)
    if population := model.fitted_population:
        deviance = compute_population_deviance(model, population)
        count = int(np.less(*model.prior.bounds).sum() + population.is_random.sum())
    count += isinstance(loss, NegativeBinomial) or not problem.has_absolute_errors
    return deviance + 2 * count, deviance + math.log(len(y)) * count


@np.errstate(all="ignore")
def _test_lack_of_fit(model: Model) -> float:
    """Return the p-value of chi² with error bars, or of the F test against replicates; else NaN."""
    problem, data = model.problem, model.problem.data
    if model.fitted_population or not (model.is_finite and problem.loss.has_absolute_sigma):
        return math.nan
    rows, parameter_count = np.concatenate(problem.split[0]), _count_parameters(model)
    residuals, _, scales = model.build_objective().compute_residuals(model.values)
    labels = [] if data.view_of_row is None else [data.view_of_row[rows]]
    groups = np.unique(np.column_stack([data.X[rows], *labels]), axis=0, return_inverse=True)[1]
    total, misfit_dof = float(residuals @ residuals), groups.max() + 1 - parameter_count
    replicate_dof = len(rows) - groups.max() - 1
    if data.sigma is None and replicate_dof > 0 and misfit_dof > 0:
        # The misfit is what a free value for each group of replicates would gain.
        misfit = np.sum(
            np.bincount(groups, residuals / scales) ** 2 / np.bincount(groups, scales**-2.0)
        )
        ratio = misfit / misfit_dof / (max(total - misfit, 0) / replicate_dof)
        return float(fdtrc(misfit_dof, replicate_dof, ratio))
    # Single trials have no chi² distribution, and an estimated theta absorbs the misfit.
    is_testable = problem.has_absolute_errors and not isinstance(
        problem.loss, Bernoulli | NegativeBinomial
    )
    dof = len(rows) - parameter_count
    return float(chdtrc(dof, total)) if is_testable and dof > 0 else math.nan
