"""A model's evidence, and the model at the mode of its posterior."""

import math
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np

from srlang.inference.evidence import (
    Evidence,
    FitSummary,
    can_pool,
    compute_evidence,
    fit_mode,
    has_own_noise,
)
from srlang.inference.evidence_rows import LIKELY_MISFIT, get_evidence_rows
from srlang.models.bands import MixtureComponent
from srlang.models.fitted_formula import FittedFormula
from srlang.models.model import Model
from srlang.models.polishing import get_fit_sort_key, polish_model
from srlang.models.pooled_model import pool_model
from srlang.models.uncertainty import Uncertainty
from srlang.problem.feasibility import ConstraintChecker

DECISIVE_LOG_ODDS = 7.0  # against plain least squares
_evidence: WeakKeyDictionary[Model, dict[bool, Evidence]] = WeakKeyDictionary()


def _summarise_fit(model: Model) -> FitSummary:
    return FitSummary(model.problem, model.form, model.values, model.prior, model.fit.loss)


def evaluate_evidence(model: Model, pools: bool = False) -> Evidence:
    """Return the evidence of `model`. On a small table, that is under the noise that it implies.

    With `pools`, or if `model` has a population, the evidence decides what the views share.
    """
    problem, found = model.problem, _evidence.setdefault(model, {})
    pools = can_pool(problem) and bool(pools or problem.has_population or model.fitted_population)
    if pools not in found:
        found[pools] = compute_evidence(_summarise_fit(model), has_own_noise(problem), pools)
    return found[pools]


def evaluate_proved_evidence(model: Model) -> Evidence:
    """Return the evidence of `model` with pooled views, or separate ones if that is unproved."""
    evidence, problem = evaluate_evidence(model, pools=True), model.problem
    if evidence.population and (problem.constraints.probed or model.condition_margins):
        pooled = model.with_values(evidence.values)
        if not pooled.feasible:
            return compute_evidence(_summarise_fit(model), has_own_noise(problem))
    return evidence


def infer_noise(model: Model) -> Evidence:
    """Return the evidence of `model` under the noise that it implies, on a table of any size."""
    if has_own_noise(model.problem) or not model.problem.infers_noise:
        return evaluate_evidence(model)
    return compute_evidence(_summarise_fit(model), estimates_noise=True)


def fit_with_inferred_noise(model: Model) -> Model:
    """Return `model` refitted under the noise that it implies, if the data are decisive on that.

    A formula that does not fit says nothing of the noise, so it keeps the loss that it has.
    """
    problem = model.problem
    if not (problem.infers_noise and model.values.size):
        return model
    if problem.exactness.is_within_round_off(model.form, model.values):
        return model
    evidence = replace(infer_noise(model), precisions=None)
    if evidence.residuals is None or evidence.noise.log_odds < DECISIVE_LOG_ODDS:
        return model
    misfit = get_evidence_rows(problem.data).measure_predictability(evidence.residuals)
    return refit_at_mode(model, evidence) if misfit < LIKELY_MISFIT else model


def create_component(probability: float, model: Model, evidence: Evidence) -> MixtureComponent:
    """Return the part that `model` has in a band, with its priors and its discrepancy."""
    if evidence.population:
        model = pool_model(refit_at_mode(model, evidence), evidence.population)
        if population := model.population_uncertainty:
            return MixtureComponent(
                probability, model, None, evidence.noise.discrepancy, population
            )
        evidence = evaluate_evidence(model)
    problem, noise, loss = model.problem, evidence.noise, evidence.loss
    is_covered = evidence.values.shape == model.values.shape and not problem.constraints.probed
    if not (loss and loss.is_least_squares and is_covered):
        return MixtureComponent(probability, refit_at_mode(model, evidence))
    assert evidence.roots is not None and evidence.residuals is not None
    problem = replace(problem, loss=loss, outliers=noise.outliers)
    size, residuals = model.values.shape[1], evidence.residuals
    shared = np.zeros((size, 0)), np.ones(size), evidence.freedom, noise.scale, True, residuals
    uncertainties = [Uncertainty(root / noise.scale, *shared) for root in evidence.roots]
    fitted = FittedFormula(problem, model.form, evidence.values, model.bounds)
    return MixtureComponent(probability, fitted, uncertainties, noise.discrepancy)


def refit_at_mode(model: Model, evidence: Evidence) -> Model:
    """Return `model` refitted under the noise and the shrinkage of `evidence`."""
    if not model.problem.infers_noise or evidence.roots is None:
        return model
    problem = evidence.noise.adapt(model.problem)
    if problem is not model.problem:
        is_whole = evidence.values.shape == model.values.shape
        model = Model(
            problem, model.form, evidence.values if is_whole else model.values, model.bounds
        )
        model = polish_model(model, ConstraintChecker(problem))
    is_weighted = problem.loss.floor < math.inf and evidence.noise.floor < math.inf
    is_free = model.values.size and not problem.constraints.probed
    if not (is_free and (is_weighted or evidence.precisions is not None)):
        return model
    if problem.exactness.is_exact(model.form, model.values):
        return model
    moved = model.with_values(fit_mode(_summarise_fit(model), evidence))
    return moved if get_fit_sort_key(moved)[:2] <= get_fit_sort_key(model)[:2] else model
