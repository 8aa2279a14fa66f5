"""Parameter uncertainty from the Jacobian at the fit."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, repeat
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
lazy from scipy.special import ndtri, stdtrit

from srlang.compiled import Array
from srlang.errors import SrlangError
from srlang.expr.expression import Op
from srlang.fitting.count_losses import DiscreteLoss
from srlang.language.claim_kinds import ValueClaim
from srlang.models.covariance import (
    compute_row_norms,
    compute_score_roots,
    invert_gram,
    invert_shared_gram,
)
from srlang.models.dispersion import Dispersion, estimate_dispersion
from srlang.models.fitted_formula import FittedFormula
lazy from srlang.proving.constraints.elimination import (
    compute_equation_jacobian,
    parameters_to_variables,
)
lazy from srlang.proving.constraints.verifiers import make_verifier

_NULL_TOLERANCE = 1e-6  # a quantity with a larger null-space component is unidentified


@dataclass(frozen=True)
class Uncertainty:
    """One view's parameters: `values + root @ z + null_space @ w`, z normal, w arbitrary."""

    root: Array
    null_space: Array
    scales: Array  # the change in each parameter that has a unit effect on the predictions
    dof: float  # rows less identified parameters
    noise: float  # the estimated standard deviation of a residual/sigma, or 1 where that is known
    is_estimated: bool
    residuals: Array  # standardised: each over its error bar, or else in the loss's unit
    shared_by: int = 1  # the number of views that share `dof`
    widening: float = 1.0  # of intervals, for dispersion that `noise` may have missed

    def propagate_errors(self, jacobian: Array) -> Array:
        """Return the standard errors of quantities whose gradients are the `jacobian` rows."""
        with np.errstate(all="ignore"):
            unidentified = compute_row_norms(
                jacobian @ self.null_space
            ) > _NULL_TOLERANCE * compute_row_norms(jacobian * self.scales)
            errors = compute_row_norms(jacobian @ self.root)
            return np.where(unidentified, math.inf, np.where(errors == 0, 0, errors * self.noise))

    @property
    def standard_errors(self) -> Array:
        return self.propagate_errors(np.eye(len(self.root)))

    @property
    def covariance(self) -> Array:
        known = np.isfinite(self.standard_errors)
        with np.errstate(all="ignore"):
            root = self.root * self.noise
            return np.where(np.outer(known, known), root @ root.T, math.inf)

    def compute_quantile(self, level: float) -> float:
        """Return the half-width of an interval at `level`, in standard errors."""
        tail = (1 + level) / 2
        quantile = stdtrit(max(self.dof, 1), tail) if self.is_estimated else ndtri(tail)
        return self.widening * float(quantile)


def has_error_bars(model: FittedFormula) -> bool:
    """Return whether the user gave error bars, or the likelihood implies them."""
    return model.problem.loss.get_error_bars(np.ones(1), model.problem.data.sigma) is not None


def linearise_equations(model: FittedFormula) -> list[Array]:
    """Return each view's Jacobian of the hard equality constraints on its parameters."""
    constraints, names = model.problem.constraints, model.form.get_names(Op.SHARED)
    required = (c for c in constraints.claims if isinstance(c, ValueClaim) and c.weight is None)
    claims = [claim for claim in required if claim.is_equation]
    if not (claims and names and model.is_finite):
        return []
    met = [verdict.constraint for verdict in model.verdicts if verdict.status == "proved"]
    ranges = model.data_ranges | constraints.domain
    verifiers = [make_verifier(claim, model.features, ranges) for claim in claims if claim in met]
    form, unknowns = parameters_to_variables(model.form)
    return [
        compute_equation_jacobian(form, dict(zip(unknowns, values, strict=True)), verifiers)
        for values in model.values.tolist()
    ]


def estimate_uncertainties(
    model: FittedFormula, equations: Sequence[Array] = ()
) -> list[Uncertainty]:
    """Return each view's uncertainty. Views that share a parameter share a noise level."""
    views, shared, objective = model.problem.split[0], model.prior.shared, model.build_objective()
    residuals, jacobian, _ = objective.compute_residuals(model.values)
    blocks = [slice(*ends) for ends in pairwise(objective.offsets)]
    free = np.less(*model.prior.bounds)
    equations = equations or [np.zeros((0, len(free)))] * len(views)
    gradients, weights = _differentiate_loss(model, np.concatenate(views), residuals)
    weighted = [*map((jacobian * weights).__getitem__, blocks)]
    if shared.any():
        inverses, shared_rank = invert_shared_gram(weighted, free, shared, equations)
        dof = len(residuals) - shared_rank - sum(i.root.shape[1] - shared_rank for i in inverses)
        noises = [(dof, len(residuals), _estimate_noise(model, residuals, dof))] * len(views)
    else:
        inverses, shared_rank = [*map(invert_gram, weighted, repeat(free), equations)], 0
        dofs = [len(rows) - each.root.shape[1] for rows, each in zip(views, inverses, strict=True)]
        noises = [
            (dof, len(rows), _estimate_noise(model, residuals[block], dof))
            for dof, rows, block in zip(dofs, views, blocks, strict=True)
        ]
    roots = [each.root for each in inverses]
    if gradients is not None:  # the sandwich estimate, right for any loss
        scores = [gradients[b, None] * jacobian[b] @ r for b, r in zip(blocks, roots, strict=True)]
        for view, score_root in enumerate(compute_score_roots(scores, shared_rank)):
            dof, row_count, (noise, *_) = noises[view]
            if 0 < noise < math.inf:
                roots[view] = roots[view] @ score_root * (math.sqrt(row_count / dof) / noise)
    shared_by = len(views) if shared.any() else 1
    return [
        Uncertainty(root, null_space, scales, dof, noise, is_estimated, residuals[b], shared_by, w)
        for root, (_, null_space, scales), (dof, _, (noise, is_estimated, w)), b in zip(
            roots, inverses, noises, blocks, strict=True
        )
    ]


def _estimate_noise(model: FittedFormula, residuals: Array, dof: int) -> Dispersion:
    loss = model.problem.loss
    if isinstance(loss, DiscreteLoss):
        return estimate_dispersion(model, residuals, dof)
    if has_error_bars(model) and loss.has_absolute_sigma:
        return Dispersion()
    return Dispersion(loss.estimate_noise(residuals, dof) if dof > 0 else math.inf, True)


def _differentiate_loss(
    model: FittedFormula, rows: Array, residuals: Array
) -> tuple[Array | None, Any]:
    """For a custom loss, return each row's gradient and the root of its curvature."""
    data = model.problem.data
    columns = {name: values[rows] for name, values in data.other_columns.items()}
    found = model.problem.loss.compute_derivatives(data.y[rows], data.y[rows] - residuals, columns)
    return (None, 1.0) if found is None else (found[0], np.sqrt(found[1].clip(min=0))[:, None])


def validate_level(level: Any) -> float:
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise SrlangError(f"`level` must lie between 0 and 1, such as 0.95 for 95%, not {level!r}.")
    return float(level)


def build_parameter_table(
    model: FittedFormula, uncertainties: list[Uncertainty], level: float
) -> pd.DataFrame:
    level, (lower, upper), tables = validate_level(level), model.prior.bounds, []
    for values, uncertainty in zip(model.values, uncertainties, strict=True):
        errors = uncertainty.standard_errors
        margin = uncertainty.compute_quantile(level) * errors
        reasons = {
            "fixed": lower == upper,
            "fixed by the constraints": ~uncertainty.root.any(axis=1)
            & ~uncertainty.null_space.any(axis=1),
            "not identified by the data": np.isinf(errors),
            "at its bound": (values == lower) | (values == upper),
        }
        columns = {
            "value": values,
            "standard_error": errors,
            "low": np.maximum(values - margin, lower),
            "high": np.minimum(values + margin, upper),
            "note": np.select([*reasons.values()], [*reasons], ""),
        }
        tables.append(columns)
    return _concat_views(model, tables)


def build_covariance_table(model: FittedFormula, uncertainties: list[Uncertainty]) -> pd.DataFrame:
    names = model.form.get_names(Op.SHARED)
    matrices = (each.covariance for each in uncertainties)
    return _concat_views(model, [dict(zip(names, matrix, strict=True)) for matrix in matrices])


def _concat_views(model: FittedFormula, tables: list[dict[str, Any]]) -> pd.DataFrame:
    """Return the views' `tables` as one frame, with a row for each view and parameter."""
    index = pd.Index(model.form.get_names(Op.SHARED), name="parameter")
    frames = [pd.DataFrame(table, index) for table in tables]
    views = model.problem.data.view_names
    return pd.concat(frames, keys=views, names=["view"]) if views else frames[0]
