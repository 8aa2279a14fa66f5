"""Validation of `trials=`: the number of trials in each row of a binomial target."""

from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np

from srlang.data.dataset import TargetKind
from srlang.data.tables import SourceTable, to_column_name
from srlang.data.view_column import Column
from srlang.errors import SrlangError


def require_matching_loss(trials: Any, kind: TargetKind) -> None:
    if kind == TargetKind.PROPORTION and trials is None:
        raise SrlangError(
            "loss='binomial' needs the number of trials in each row. Pass trials= with a column or "
            "a number. For one trial in each row, use loss='bernoulli'."
        )
    if kind != TargetKind.PROPORTION and trials is not None:
        raise SrlangError("Option 'trials' needs loss='binomial'. Add that, or leave it out.")


def parse_constant_trials(trials: Any, table: SourceTable) -> float | None:
    """Return `trials` as a constant, or None if it is a column or a vector."""
    if isinstance(trials, str) and to_column_name(trials) not in table.columns:
        with suppress(ValueError):
            trials = float(trials)  # as the command line passes it
    if not isinstance(trials, Real):
        return None
    if isinstance(trials, bool) or not float(trials) >= 1 or float(trials) % 1 != 0:
        raise SrlangError(
            f"Option 'trials' must be a column or a whole number of at least 1, not {trials}."
        )
    return float(trials)


def read_trials(trials: Column | float, row_count: int) -> np.ndarray:
    if isinstance(trials, float):
        return np.full(row_count, trials)
    counts, fix = trials.to_floats(), "Trials are 1, 2, 3, ...: correct such rows or drop them."
    trials.reject_rows((counts < 1) | (counts % 1 != 0), "is no number of trials", fix)
    return counts


def read_proportions(successes: Column, trials: np.ndarray) -> np.ndarray:
    counts = successes.to_floats()
    successes.reject_rows(
        (counts < 0) | (counts % 1 != 0),
        "is no count",
        "The target is the number of successes: multiply a proportion by its trials.",
    )
    successes.reject_rows(
        counts > trials,
        "is more successes than the row has trials",
        "`trials` counts successes and failures together: correct it, or the target.",
    )
    return counts / trials
