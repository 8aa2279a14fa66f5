"""Paths of the data sets and test vectors in the `shared` directory next to the checkout."""

import os
from pathlib import Path

import pytest


def get_shared_path(relative):
    """Return the path of `relative`. If it is missing, skip the calling test, or fail in CI."""
    path = Path(__file__).parents[2] / "shared" / relative
    if not path.exists():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{path} is absent")
    return path
