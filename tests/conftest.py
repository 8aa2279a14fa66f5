"""Settings for the whole test session."""

import gc
import os

import pytest

lazy from srlang.problem.options import Options

# The test processes already use every core. NumPy reads this when it is imported, after this file.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@pytest.fixture(autouse=True, scope="module")
def freeze_heap():
    """Keep the libraries and compiled kernels out of the garbage collector's passes."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True, scope="session")
def replace_default_seed():
    """`SRLANG_TEST_SEED=100 pytest` replaces the default seed of the searches in this process."""
    seed, create = int(os.environ.get("SRLANG_TEST_SEED", 0)), Options.create

    def create_with_seed(**options):
        is_default = create(**options).seed == 0
        return create(**options | {"seed": seed} if is_default else options)

    with pytest.MonkeyPatch.context() as patch:
        if seed:
            patch.setattr(Options, "create", staticmethod(create_with_seed))
        yield
