"""What the user should know about a fitted system."""

from collections.abc import Iterator
from itertools import compress

import numpy as np

from srlang.dynamics.fitted_system import FittedSystem
from srlang.dynamics.state_noise import MIN_RELATIVE_NOISE

_MIN_AUTOCORRELATION, _MIN_SIGNIFICANCE = 0.3, 3.5  # the latter in standard errors
_EXACT_ERROR = 1000 * MIN_RELATIVE_NOISE  # of a state's scale: that of common solvers' tables


def is_exact_fit(system: FittedSystem) -> bool:
    data = system.trajectories
    return not (np.abs(data.values - system.fit.predictions) > _EXACT_ERROR * data.scales).any()


def list_system_notes(system: FittedSystem) -> Iterator[str]:
    yield from system.trajectories.notes
    yield from system.extra_notes
    errors = np.array([each.standard_errors for each in system.parameter_uncertainties])
    is_unidentified = zip(system.parameter_names, np.isinf(errors).any(axis=0), strict=False)
    if system.uncertainties[0].noise == np.inf:
        yield "There are no more measurements than unknowns, so the noise cannot be estimated."
    elif names := [name for name, unidentified in is_unidentified if unidentified]:
        yield (
            f"The data do not identify {', '.join(names)}: other values fit equally well. Fix a "
            "parameter or an initial state, or measure more."
        )
    if system.fit.segments.is_linked.any():
        yield (
            "Small changes grow too fast in this system for one solution to follow a whole run, "
            "so it was fitted in linked segments. A long simulation will drift from the data."
        )
    if names := _find_correlated_states(system):
        yield (
            f"The residuals of {', '.join(names)} are correlated in time, so the equations miss "
            "something or the noise is not independent. Standard errors and bands are too narrow."
        )


def _find_correlated_states(system: FittedSystem) -> list[str]:
    data = system.trajectories
    limits = np.maximum(
        _MIN_AUTOCORRELATION * data.is_measured.sum(axis=0) ** 0.5, _MIN_SIGNIFICANCE
    )
    is_correlated = (system.fit.autocorrelations > limits) & (not is_exact_fit(system))
    return [*compress(data.states, is_correlated)]
