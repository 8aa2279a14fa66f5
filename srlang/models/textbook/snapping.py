"""Replaces fitted numbers with simple constants, where a score prefers the result.

`proposer` proposes snaps from the parameters' covariance. Each is refitted, and one `SnapScore`
decides whether to accept it.
"""

import math
from collections.abc import Callable
from itertools import chain

import numpy as np

from srlang.algebra.constants import find_constants
from srlang.algebra.parameter_snapping import Snap
from srlang.compiled import Array
from srlang.expr.expression import Expr, Op, number
from srlang.fitting import presets
from srlang.fitting.exactness import may_be_exact
from srlang.language.claim_kinds import ValueClaim
from srlang.models.model import Model
from srlang.models.polishing import polish_model
from srlang.models.textbook.canonicalization import (
    absorb_fixed_coefficients,
    factor_approximately,
    is_anonymous,
    is_within_limits,
    preserves_proofs,
    to_textbook_form,
)
from srlang.models.textbook.estimate import SNAP_RADIUS, SnapProposal, SnapProposer
from srlang.models.textbook.linearization import generate_limit_forms
from srlang.models.textbook.trial_rows import subsample_model
from srlang.problem.feasibility import ConstraintChecker

_MAX_REJECTIONS, _MAX_REJECTIONS_ON_REQUEST = 3, 12
_REFIT_STEPS, _LARGE_DATA_STEPS = 30, 6
_SOLVER_TOLERANCE = 1e-12  # relative, of a parameter solved from an equation
_LIMIT_FORM_SAVING = 2.0  # the nats of likelihood that a limiting form may lose

# The log odds of a candidate against the model that it would replace: at 0 or more it is accepted.
# The third argument is the proposal's own estimate of the nats that its constants save.
type SnapScore = Callable[[Model, Model, float], float]


def compute_description_gain(candidate: Model, model: Model, saving: float) -> float:
    """Return `saving` minus the log likelihood that `candidate` loses beyond round-off."""
    if not candidate.is_finite:
        return -math.inf
    problem, losses = model.problem, np.array([model.fit.loss, candidate.fit.loss])
    if may_be_exact(problem.all_rows, model.fit.loss):
        if problem.exactness.is_within_round_off(candidate.form, candidate.values):
            return math.inf
        if problem.exactness.is_within_round_off(model.form, model.values):
            return -math.inf
    y, sigma = problem.get_targets()
    before, after = problem.loss.compute_nll(losses, y, sigma)
    return saving - float(max(len(y) - model.values.size, 1) * (after - before))


def simplify_constants(model: Model, score: SnapScore = compute_description_gain) -> Model:
    """Return `model` in textbook form, with the simple constants that its data support."""
    model = _snap_constrained_parameters(absorb_fixed_coefficients(to_textbook_form(model)))
    is_free = model.problem.space.vocabulary.form is None and model.values.size
    forms = chain(generate_limit_forms(model), factor_approximately(model))
    for form in forms if is_free and model.is_finite else ():
        if (candidate := _refit_if_accepted(to_textbook_form(form), model, score)) is not None:
            candidate = _snap_parameters(to_textbook_form(candidate), score, is_requested=False)
            if is_within_limits(candidate, model, extra=1) and preserves_proofs(candidate, model):
                return candidate
    return _snap_parameters(model, score, is_requested=False)


def snap_on_request(model: Model, score: SnapScore = compute_description_gain) -> Model:
    """Snap named parameters too, and allow any constant even for noisy data."""
    return _snap_parameters(to_textbook_form(model), score, is_requested=True)


def _snap_constrained_parameters(model: Model) -> Model:
    """Snap the parameters that equality constraints fix at a constant, such as 3*pi."""
    claims = model.problem.constraints.probed
    if not any(isinstance(claim, ValueClaim) and claim.is_equation for claim in claims):
        return model
    snaps = []
    for index, name in enumerate(model.form.get_names(Op.SHARED)):
        values = model.values[:, index]
        size = abs(values[0])
        near = find_constants(size * (1 - _SOLVER_TOLERANCE), size * (1 + _SOLVER_TOLERANCE))
        if near and np.ptp(values) <= _SOLVER_TOLERANCE * size and is_anonymous(name, model):
            snaps.append(Snap(index, math.copysign(near[0].value, values[0])))
    fixed = to_textbook_form(_apply_snaps(model, snaps, model.values)) if snaps else model
    return fixed if is_within_limits(fixed, model) and preserves_proofs(fixed, model) else model


def _snap_parameters(model: Model, score: SnapScore, is_requested: bool) -> Model:
    tries = _MAX_REJECTIONS_ON_REQUEST if is_requested else _MAX_REJECTIONS
    while model.values.size and model.is_finite:
        proposer, rejected, simpler = SnapProposer(model, is_requested), set[Snap](), None
        while simpler is None and tries and (proposals := proposer.propose_snaps(rejected)):
            simpler = _try_proposals(model, proposals, score)
            if simpler is None and len(proposals) > 1:
                simpler = _try_proposals(model, proposals[:1], score)
            rejected.add(proposals[0][0].snap)
            tries -= simpler is None
        if simpler is None:
            return _shorten_decimals(model, proposer, score) if proposer.is_precise else model
        model = simpler
    return model


def _try_proposals(
    model: Model, proposals: list[tuple[SnapProposal, Array]], score: SnapScore
) -> Model | None:
    """Return `model` with `proposals` applied and refitted, if `score` accepts that."""
    moved = _apply_snaps(model, [proposal.snap for proposal, _ in proposals], proposals[-1][1])
    saving = sum(proposal.saving for proposal, _ in proposals)
    # On large data a refit is slow, and conditioning has already updated the other values.
    is_long = subsample_model(model) is not model
    refit = moved if is_long and score(moved, model, saving) >= 0 else _refit(moved)
    if not score(refit, model, saving) >= 0:
        return None
    trial = to_textbook_form(refit)
    is_better = score(trial, model, saving) >= 0 and is_within_limits(trial, model)
    return (
        trial
        if is_better and not _has_zero_factor(trial) and preserves_proofs(trial, model)
        else None
    )


def _apply_snaps(model: Model, snaps: list[Snap], values: Array) -> Model:
    names, fixed = model.form.get_names(Op.SHARED), {}
    for index, value, partner in snaps:
        leaf = number(value) if partner is None else Expr(Op.SHARED, name=names[partner])
        fixed[names[index]] = -leaf if partner is not None and value < 0 else leaf
    form = model.form.map_leaves(lambda x: fixed.get(x.name, x) if x.op == Op.SHARED else x)
    kept = [names.index(name) for name in form.get_names(Op.SHARED)]
    return Model(model.problem, form, values.clip(*model.prior.bounds)[:, kept], model.bounds)


def _has_zero_factor(model: Model) -> bool:
    """Return whether a factor of 0 remains, as when removing it would lose a proof."""
    factors = (arg for node in model.form.iter_nodes() if node.op == Op.MUL for arg in node.args)
    return any(factor.op == Op.NUMBER and factor.value == 0 for factor in factors)


def _refit(model: Model) -> Model:
    steps = _REFIT_STEPS if subsample_model(model) is model else _LARGE_DATA_STEPS
    return polish_model(model, ConstraintChecker(model.problem), presets.for_single_start(steps))


def _refit_if_accepted(candidate: Model, original: Model, score: SnapScore) -> Model | None:
    """Refit `candidate` on a subsample, then on all rows; None once `score` rejects it."""
    for baseline in dict.fromkeys([subsample_model(original), original]):
        candidate = _refit(
            Model(baseline.problem, candidate.form, candidate.values, candidate.bounds)
        )
        if not score(candidate, baseline, _LIMIT_FORM_SAVING) >= 0:
            return None
    return candidate


def _shorten_decimals(model: Model, proposer: SnapProposer, score: SnapScore) -> Model:
    """Round values such as 1.8299999999999998 to 1.83. They remain parameters."""
    values = proposer.shorten_decimals()
    if np.array_equal(values, model.values):
        return model
    short = _apply_snaps(model, [], values)
    is_accepted = score(short, model, SNAP_RADIUS**2 / 2 + values.size) >= 0
    return to_textbook_form(short) if is_accepted and preserves_proofs(short, model) else model
