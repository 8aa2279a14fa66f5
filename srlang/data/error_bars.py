"""Parsing of `sigma=`: the target's error bars and, as a dict by column, those of inputs."""

from collections.abc import Collection, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from srlang.data.tables import SourceTable, normalize_label, to_column_name
from srlang.errors import SrlangError, suggest_name

DEFAULT_KEY = None  # the key of error bars that were given without a column's name


def parse_sigma(sigma: Any, table: SourceTable, views: Collection[Any]) -> dict[str | None, Any]:
    """Return `sigma` by column, also from "y=dy,x=0.1". A dict keyed by `views` is one vector."""
    if isinstance(sigma, str) and "=" in sigma and to_column_name(sigma) not in table.columns:
        pairs = (item.partition("=") for item in sigma.split(","))
        sigma = {name.strip(): value.strip() for name, _, value in pairs}
    if not isinstance(sigma, Mapping) or (sigma and {*map(normalize_label, sigma)} <= set(views)):
        return {} if sigma is None else {DEFAULT_KEY: sigma}
    named = {name if name is DEFAULT_KEY else to_column_name(name): v for name, v in sigma.items()}
    return {name: spec for name, spec in named.items() if spec is not None}


def parse_constant_sigma(sigma: Any, table: SourceTable) -> float | None:
    """Return `sigma` as a constant, or None. An integer that labels a column is no constant."""
    if isinstance(sigma, str) and to_column_name(sigma) not in table.columns:
        try:
            sigma = float(sigma)  # as the command line passes it
        except ValueError:
            return None
    if not isinstance(sigma, Real) or (isinstance(sigma, Integral) and str(sigma) in table.columns):
        return None
    if isinstance(sigma, bool) or not 0 <= float(sigma) < np.inf:
        raise make_sigma_error(sigma)
    return float(sigma)


def make_sigma_error(sigma: Any) -> SrlangError:
    return SrlangError(f"Option 'sigma' must be a positive number or a column, not {sigma}.")


def find_target_key(keys: Collection[str | None], target: str, inputs: Sequence[str]) -> str | None:
    """Return the key of the target's error bars. Raise if another key is not an input."""
    for key in keys:
        if key not in (DEFAULT_KEY, target, *inputs):
            raise SrlangError(
                f"Option 'sigma' has error bars for '{key}', which is neither the target nor an "
                f"input. {suggest_name(str(key), [target, *inputs])}"
            )
    if keys and DEFAULT_KEY not in keys and target not in keys:
        raise SrlangError(
            f"Option 'sigma' has error bars for inputs, but none for the target. Add them, as in "
            f"{{{target!r}: 0.1, ...}}. If the target is nearly exact, give a small number."
        )
    return target if target in keys else DEFAULT_KEY
