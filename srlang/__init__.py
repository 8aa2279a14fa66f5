"""Symbolic regression that you can tell what you know, and that proves it listened.

Start reading at `srlang.api` (what users call) and `srlang.search.engine` (what every method
runs on); docs/architecture.md has the map.
"""

from typing import Any

from srlang import presentation
from srlang.errors import SrlangError
lazy from srlang.api import Search, fit, load
lazy from srlang.dynamics.ode_search import OdeSearch, fit_ode
lazy from srlang.dynamics.refit import refit_ode
lazy from srlang.dynamics.system import OdeSystem
lazy from srlang.estimator import SymbolicRegressor
lazy from srlang.models.model import Model
lazy from srlang.models.refit import refit
lazy from srlang.proving.constraints.checking import check
lazy from srlang.results.comparison import compare_models
lazy from srlang.rewriting import EGraph, equivalent, explain, simplify
lazy from srlang.ui.notebook.magics import LanguageMagics
lazy from srlang.ui.notebook.workbench import Workbench

presentation.register_package("srlang.ui")

# The imports are lazy so that `import srlang` loads neither numba nor pandas.
__all__ = [
    "EGraph",
    "Model",
    "OdeSearch",
    "OdeSystem",
    "Search",
    "SrlangError",
    "SymbolicRegressor",
    "Workbench",
    "check",
    "compare_models",
    "equivalent",
    "explain",
    "fit",
    "fit_ode",
    "load",
    "refit",
    "refit_ode",
    "simplify",
]


def __dir__() -> list[str]:
    return sorted(__all__)


def load_ipython_extension(shell: Any) -> None:
    """`%load_ext srlang` adds the cell magics `%%rules` and `%%constraints`."""
    shell.register_magics(LanguageMagics)
