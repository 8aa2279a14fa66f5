"""A search's model, with the parameters shared that its evidence shares."""

from contextlib import suppress

import numpy as np

from srlang.compiled import Array
from srlang.expr.expression import Op
from srlang.inference.population import ViewPopulation
from srlang.models.model import Model
from srlang.models.polishing import polish_model
from srlang.models.population_fit import attach_population, describe_population, estimate_population
from srlang.problem.feasibility import ConstraintChecker

MIN_INFERRED_VIEWS = 5  # fewer say too little of a population, unless the user declares one
_SAME_VALUE = 1e-9  # relative


def find_equal_parameters(model: Model) -> Array:
    """Return a mask of the parameters whose values differ between views only by round-off."""
    return np.ptp(model.values, axis=0) <= _SAME_VALUE * np.abs(model.values).max(axis=0)


def pool_model(model: Model, found: ViewPopulation | None, is_refined: bool = False) -> Model:
    """Return `model` refitted with the sharing of `found`, unless that would lose a proof.

    With enough views the result has a population, at its Laplace maximum if `is_refined`.
    Without `found`, `model` must be exact, and it keeps its values.
    """
    problem, names = model.problem, np.array(model.form.get_names(Op.SHARED))
    is_shared = find_equal_parameters(model) if found is None else ~found.is_random
    shared = set(names[is_shared].tolist()) - set(problem.constraints.vocabulary.random)
    is_whole = found is not None and found.modes.shape == model.values.shape
    values = found.view_values if found and is_whole else model.values
    pooled = Model(problem.share_parameters(shared), model.form, values, model.bounds)
    has_population = problem.has_population or problem.views >= MIN_INFERRED_VIEWS
    with suppress(np.linalg.LinAlgError):
        if found is None:
            pooled = pooled if has_population else model
            pooled.fitted_population = describe_population(pooled) if has_population else None
        elif has_population:
            pooled = attach_population(pooled, estimate_population(pooled), is_refined)
        else:
            pooled = polish_model(pooled, ConstraintChecker(problem)) if shared else model
        if pooled.is_finite and (pooled.feasible or not model.feasible):
            return pooled
    return model
