"""Output shared by all commands: results go to standard output, messages to standard error."""

import json
import math
import sys
from contextlib import suppress
from enum import IntEnum
from typing import Any

lazy from srlang.proving.constraints.verdict import Verdict


class ExitStatus(IntEnum):
    OK = 0
    NOT_PROVED = 1  # or nothing is feasible
    ERROR = 2
    INTERRUPTED = 130  # as shells report these two signals
    CLOSED_PIPE = 141


def print_message(message: str) -> None:
    """Print message to standard error, ignoring write errors."""
    if sys.stderr is not None:
        with suppress(OSError):
            print(message, file=sys.stderr, flush=True)


def print_json(value: Any) -> None:
    print(json.dumps(_replace_non_finite(value), indent=2, allow_nan=False))


def _replace_non_finite(value: Any) -> Any:
    """Replace infinities and NaN, which JSON lacks, with None, recursively."""
    if isinstance(value, dict):
        return {str(key): _replace_non_finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_replace_non_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def serialise_verdict(verdict: Verdict) -> dict[str, Any]:
    return {
        "constraint": verdict.constraint.text,
        "region": verdict.region or None,
        "status": verdict.status,
        "witness": verdict.witness,
        "reason": verdict.reason or None,
    }
