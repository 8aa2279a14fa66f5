"""matplotlib plots, which take `ax=` and return it."""

from srlang.ui.plots.candidates import plot_candidates
from srlang.ui.plots.curves import plot_shape
from srlang.ui.plots.data_points import plot_fit, plot_residuals
from srlang.ui.plots.searches import plot_convergence, plot_front, plot_objectives

__all__ = [
    "plot_candidates",
    "plot_convergence",
    "plot_fit",
    "plot_front",
    "plot_objectives",
    "plot_residuals",
    "plot_shape",
]
