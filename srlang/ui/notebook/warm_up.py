"""Loading or compiling the kernels while the user fills in the forms."""

import threading
from functools import cache

import numpy as np

from srlang.api import fit
from srlang.ui.notebook.plot_images import render_png


@cache
def warm_up() -> threading.Thread:
    thread = threading.Thread(target=_run_sample_search, name="srlang warm-up", daemon=True)
    thread.start()
    return thread


def _run_sample_search() -> None:
    x = np.linspace(1, 2, 16)
    search = fit(
        {"x": x, "y": x / (1 + x)},
        constraints="monotone_inc(x)",
        evaluations=300,
        workers=1,
        progress=False,
    )
    repr(search)
    render_png(search.plot_front, search.best.plot_fit)
