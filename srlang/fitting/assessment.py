"""The steps after a fit: constraint repair, held-out loss and soft-constraint penalties."""

import math

from srlang.compiled import Array, inner
from srlang.fitting.fitter import Fitter
from srlang.fitting.observations import Observations
from srlang.fitting.optimiser import (
    OptimiserOptions,
    check_probes,
    compute_loss_at,
    copy_values,
    repair_fit,
)

_PERTURBATION = 1e-11  # relative; a formula that is sensitive to it is too imprecise to probe


@inner
def repair_copy(
    fitter: Fitter,
    rows: Observations,
    values: Array,
    out: Array,
    options: OptimiserOptions,
    cutoff: float,
) -> bool:
    """Write values that pass the probes to `out`. If there are none, screen `values` again."""
    copy_values(values, out)
    if repair_fit(fitter, rows, out, options, cutoff):
        return True
    check_probes(fitter, rows.views, values)
    return False


@inner
def compute_held_out_loss(fitter: Fitter, rows: Observations, values: Array, loss: float) -> float:
    """Return the loss on the held-out rows, or `loss` if there is no validation."""
    return (
        compute_loss_at(fitter, rows, values, True) if rows.validated and loss < math.inf else loss
    )


@inner
def compute_soft_factor(
    fitter: Fitter, rows: Observations, values: Array, scratch: Array, loss: float
) -> float:
    """Return the soft constraints' factor on the loss. Call `check_probes` first."""
    groups, factor = fitter.probes.groups, 1.0
    for group in range(len(groups)):
        if groups[group].weight:
            is_unstable = _is_ill_conditioned(fitter, rows, values, scratch, loss)
            factor *= 1 + groups[group].weight * (1.0 if is_unstable else fitter.failures[group])
    return factor


@inner
def sum_hard_failures(fitter: Fitter) -> float:
    """Return the sum of the hard constraints' failure fractions from `check_probes`."""
    failures = 0.0
    for group in range(len(fitter.probes.groups)):
        failures += 0.0 if fitter.probes.groups[group].weight else fitter.failures[group]
    return failures


@inner
def _is_ill_conditioned(
    fitter: Fitter, rows: Observations, values: Array, scratch: Array, loss: float
) -> bool:
    """Return whether cancellation makes it piecewise constant, which passes any probe."""
    for index in range(len(values)):
        scratch[index] = values[index] * (1 + _PERTURBATION * (index + 1))
    return not compute_loss_at(fitter, rows, scratch, False) <= 2 * loss + 1e-6 * rows.baseline
