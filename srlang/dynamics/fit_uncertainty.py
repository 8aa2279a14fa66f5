"""The uncertainty of a trajectory fit's parameters and initial states, from its Jacobian."""

import numpy as np

from srlang.dynamics.trajectory_fit import TrajectoryFit
from srlang.models.covariance import invert_gram, invert_shared_gram
from srlang.models.uncertainty import Uncertainty


def estimate_run_uncertainties(fit: TrajectoryFit) -> list[Uncertainty]:
    """Return, for each run, the joint uncertainty of the parameters and its initial state."""
    data, segments, count = fit.trajectories, fit.segments, fit.parameters.shape[1]
    is_free, jacobians = np.less(*fit.prior.bounds), fit.information[..., :-1]
    free, identity = is_free.any(axis=0), np.eye(is_free.shape[1])
    equations = [identity[free & ~own] for own in is_free]  # what only some blocks fix
    if fit.ties is not None:
        ties = np.broadcast_to(fit.ties, (len(equations), *fit.ties.shape[1:])) @ identity[:count]
        equations = [*map(np.vstack, zip(equations, ties, strict=True))]
    if fit.prior.shared.any():
        inverses = invert_shared_gram([*jacobians], free, fit.prior.shared, equations)[0]
    else:
        inverses = [
            invert_gram(x, free, rows) for x, rows in zip(jacobians, equations, strict=True)
        ]
    dof, is_estimated = float(len(fit.residuals) - fit.fitted_count), data.sigma is None
    if is_estimated:  # each noise level is estimated from its own state's share of the residuals
        dof /= len(np.unique(fit.noise.floors[data.is_measured.any(axis=0)]))
    noise = np.inf if is_estimated and dof <= 0 else 1.0
    uncertainties = []
    for segment in np.searchsorted(segments.first_rows, data.offsets[:-1]):
        block = segments.blocks[segment]
        node = count + (segment - np.searchsorted(segments.blocks, block)) * len(data.states)
        own = [*range(count), *range(node, node + len(data.states))]
        root, null_space, scales = (part[own] for part in inverses[block])
        uncertainties.append(
            Uncertainty(root, null_space, scales, dof, noise, is_estimated, np.zeros(0))
        )
    return uncertainties
