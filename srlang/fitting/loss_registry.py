"""The built-in losses by name."""

import math
from collections.abc import Mapping
from typing import Any

from srlang.errors import SrlangError
from srlang.fitting import count_losses, losses
from srlang.fitting.losses import Loss, RelativeWithFloor

LOSSES: Mapping[str, Loss] = {
    kind.name: kind()
    for kind in (
        losses.Automatic,
        Loss,
        losses.Relative,
        losses.Logarithmic,
        losses.Absolute,
        losses.Huber,
        losses.Gaussian,
        count_losses.Poisson,
        count_losses.NegativeBinomial,
        count_losses.Bernoulli,
        count_losses.Binomial,
    )
}


def restore_loss(settings: Mapping[str, Any]) -> Loss | None:
    """Return the loss with these `settings`, which are validated as untrusted input."""
    if not settings:
        return None
    known = {**LOSSES, RelativeWithFloor.name: RelativeWithFloor()}.get(str(settings.get("name")))
    rest = {name: value for name, value in settings.items() if name not in ("name", "note")}
    is_valid = all(isinstance(value, float) and 0 < value < math.inf for value in rest.values())
    if known is None or not is_valid or not set(rest) <= {"floor", "usual", "theta"}:
        raise SrlangError("Its loss is not one that this version of srlang knows.")
    return type(known)(**rest)
