"""Plots as images in a widget."""

import re
import threading
from collections.abc import Callable, Sequence
from functools import partial
from io import BytesIO

import ipywidgets as widgets
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import Formatter

from srlang.ui.notebook.controls import add_classes, set_visible
from srlang.ui.plots.axes import Axes

_DRAW_LOCK = threading.Lock()  # matplotlib draws in one thread at a time
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


class _PlainTicks(Formatter):
    """Another formatter's labels, as plain text.

    matplotlib has one parser of mathematics for all threads, and the user's own plots need it.
    """

    def __init__(self, inner: Formatter) -> None:
        self._inner = inner

    def __call__(self, value: float, position: int | None = None) -> str:
        return _strip_mathtext(self._inner(value, position))

    def format_ticks(self, values: list[float]) -> list[str]:
        return list(map(_strip_mathtext, self._inner.format_ticks(values)))

    def get_offset(self) -> str:
        return _strip_mathtext(self._inner.get_offset())


def _strip_mathtext(text: str) -> str:
    if "\\mathdefault" not in text:
        return text
    text = re.sub(
        r"\^\{(.*?)\}", lambda power: power[1].replace("−", "-").translate(_SUPERSCRIPTS), text
    )
    return re.sub(r"\\mathdefault|[${}]", "", text.replace("\\times", "×"))


def render_png(*plots: Callable[[Axes], object]) -> bytes:
    """Return the plots side by side as PNG."""
    return _render_figure(partial(_draw_side_by_side, plots))


def _draw_side_by_side(plots: Sequence[Callable[[Axes], object]], figure: Figure) -> None:
    for plot, ax in zip(plots, figure.subplots(1, len(plots), squeeze=False)[0], strict=True):
        plot(ax)


def _render_figure(draw: Callable[[Figure], object]) -> bytes:
    """Return what `draw` draws as PNG, without pyplot, whose figures a notebook shows."""
    with _DRAW_LOCK:
        draw(figure := Figure(figsize=(7.4, 2.8), dpi=130, layout="constrained"))
        for axis in (axis for ax in figure.axes for axis in (ax.xaxis, ax.yaxis)):
            axis.set_major_formatter(_PlainTicks(axis.get_major_formatter()))
            axis.set_minor_formatter(_PlainTicks(axis.get_minor_formatter()))
        file = BytesIO()
        FigureCanvasAgg(figure).print_png(file, pil_kwargs={"compress_level": 1})
        return file.getvalue()


class PlotImage(widgets.Image):
    def __init__(self) -> None:
        super().__init__(format="png")
        add_classes(self, "picture")
        self._cache_key: object = None
        set_visible(self, False)

    def draw(self, cache_key: object, *plots: Callable[[Axes], object]) -> None:
        """Draw the plots, unless cache_key equals that of the current image."""
        self.draw_figure(cache_key, partial(_draw_side_by_side, plots))

    def draw_figure(self, cache_key: object, draw: Callable[[Figure], object]) -> None:
        if cache_key != self._cache_key:
            self.value, self._cache_key = _render_figure(draw), cache_key
            set_visible(self, True)
