"""A note for a best formula whose residuals are a function of the inputs, and so are not noise."""

import numpy as np

from srlang.fitting.losses import CORE
from srlang.inference.evidence_rows import CERTAIN_MISFIT, LIKELY_MISFIT, get_evidence_rows
from srlang.models.model import Model
from srlang.results.model_diagnostics import is_exact

_TINY_ERROR = 3e-4  # relative to the target's range


def describe_approximation(model: Model) -> list[str]:
    if not model.is_finite or model.problem.loss.link != CORE or is_exact(model):
        return []
    rows = get_evidence_rows(model.problem.data)
    # Along a time axis, correlated residuals may well be noise.
    if rows.has_time or model.problem.data.classes is not None:
        return []
    residuals = rows.y - model.predict_rows()[rows.indices]
    error = float(np.hypot.reduce(residuals) / np.sqrt(len(residuals)))
    is_tiny = error < _TINY_ERROR * np.ptp(rows.y)  # few rows cannot make a misfit certain
    if not rows.measure_predictability(residuals) > (LIKELY_MISFIT if is_tiny else CERTAIN_MISFIT):
        return []
    return [
        f"The best formula is an approximation: its residuals (RMS {error:.2g}) vary smoothly with "
        "the inputs, so they are not just noise. Do not extrapolate it. To look for the law, "
        "search for longer, add `operators`, or state `units` or a `form`."
    ]
