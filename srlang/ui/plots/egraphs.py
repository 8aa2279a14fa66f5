"""A picture of an e-graph: solid e-nodes in dashed e-classes, with arrows to argument classes."""

import math
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch, FancyBboxPatch

from srlang.egraph.saturation import ENode, Saturation
from srlang.expr.expression import Op
from srlang.expr.operators import OPERATORS
from srlang.expr.printing import format_number

Style = dict[str, Any]

_SMALL_GRAPH = 30  # with up to this many nodes, it is drawn in full
_MAX_CLASSES, _MAX_NODES = 10, 3  # of a larger graph: in all, and in each class
_TEXT, _BOX, _FILL, _ARROW, _REPLACED = "#1f2430", "#6b7280", "#e3edf9", "#3b5b85", "#b45309"
_SYMBOLS = {Op.MUL: "×", Op.SUB: "−", Op.DIV: "÷", Op.NEG: "−"}
# Lengths in inches, when the figure is our own.
_NODE_HEIGHT, _PADDING, _CLASS_GAP, _ROW_HEIGHT, _CHAR_WIDTH = 0.3, 0.12, 0.3, 1.05, 0.085
_BOX_HEIGHT = _NODE_HEIGHT + 2 * _PADDING
_FONT_SIZE = 10


@dataclass
class _ClassBox:
    """An e-class, with the centre of its outline."""

    cls: int
    nodes: list[tuple[str, list[int]]]  # each one's label and argument classes
    hidden: int  # how many more nodes it has
    row: int = 0
    x: float = 0.0

    @property
    def y(self) -> float:
        return self.row * _ROW_HEIGHT

    @property
    def node_widths(self) -> list[float]:
        return [max(_NODE_HEIGHT, _CHAR_WIDTH * len(label) + 0.14) for label, _ in self.nodes]

    @property
    def width(self) -> float:
        margin = _CHAR_WIDTH * max(len(str(self.cls)), len(f"+{self.hidden}") if self.hidden else 0)
        return sum(self.node_widths) + _PADDING * (len(self.nodes) + 1) + margin


def draw_egraph(saturation: Saturation, roots: list[int], axes: Axes | None = None) -> Axes:
    """Draw on `axes`, or on a new figure that pyplot does not know of."""
    members = saturation.get_members(roots)
    boxes = _choose_boxes(saturation, roots, members)
    _lay_out_boxes(saturation, boxes)
    half_width = max((abs(box.x) + box.width / 2 for box in boxes.values()), default=1) + 0.5
    bottom, top = -0.8, max((box.y for box in boxes.values()), default=0) + 0.6
    if axes is None:
        # An opaque background reads the same on light and dark themes.
        figure = Figure((2 * half_width, top - bottom), facecolor="white")
        axes = figure.add_axes((0, 0, 1, 1))
    axes.set(xlim=(-half_width, half_width), ylim=(bottom, top), aspect="equal")
    axes.set_axis_off()
    bbox, dpi = axes.get_window_extent(), axes.figure.dpi
    font_size = _FONT_SIZE * min(bbox.width / (2 * half_width), bbox.height / (top - bottom)) / dpi
    for box in boxes.values():
        _draw_box(axes, box, boxes, font_size)
        wider = saturation.resolve(box.cls)
        if wider != box.cls and wider in boxes:
            _draw_arrow(axes, (box.x, box.y - _BOX_HEIGHT / 2), boxes[wider], _REPLACED, ":")
    shown = sum(len(box.nodes) for box in boxes.values())
    if shown < (total := sum(map(len, members.values()))) or not total:
        caption = f"{shown} of {total:,} e-nodes" if total else "no formulas yet"
        axes.text(0, bottom + 0.15, caption, ha="center", color=_BOX, fontsize=0.8 * font_size)
    return axes


def _choose_boxes(
    saturation: Saturation, roots: list[int], members: dict[int, list[ENode]]
) -> dict[int, _ClassBox]:
    """Select the minimal forms' nodes first, then others while their classes fit the limit."""
    chosen: dict[int, list[ENode]] = {}
    totals = {cls: len(nodes) for cls, nodes in members.items()}
    max_classes = _SMALL_GRAPH
    if sum(totals.values()) > _SMALL_GRAPH:
        members = {cls: _select_nodes(saturation, cls, nodes) for cls, nodes in members.items()}
        max_classes = max(
            _MAX_CLASSES, min(_SMALL_GRAPH, sum(map(saturation.get_size, set(roots))))
        )

    def include(classes: list[int]) -> bool:
        needed: dict[int, list[ENode]] = {}
        while classes and len(chosen) + len(needed) <= max_classes:
            if (cls := classes.pop(0)) not in chosen and cls not in needed:
                needed[cls] = members[cls][:1]
                classes += members[cls][0].args
        fits = len(chosen) + len(needed) <= max_classes
        chosen.update(needed if fits or not chosen else {})
        return fits

    for root in roots:
        include([saturation.find(root), saturation.resolve(root)])
    for rank in range(1, max(map(len, members.values()), default=0)):
        for cls in list(chosen):
            if rank < len(members[cls]) and include(list(members[cls][rank].args)):
                chosen[cls].append(members[cls][rank])
    return {
        cls: _ClassBox(
            cls,
            [(_format_label(saturation, n, op), args) for n, op, args in nodes],
            totals[cls] - len(nodes),
        )
        for cls, nodes in chosen.items()
    }


def _select_nodes(saturation: Saturation, cls: int, nodes: list[ENode]) -> list[ENode]:
    """Return the first few nodes of cls whose arguments are all smaller than it."""
    if not math.isnan(saturation.graph.nodes[cls].value):
        return [ENode(cls, Op.NUMBER, [])]
    size = saturation.get_size(cls)
    return [n for n in nodes if all(saturation.get_size(a) < size for a in n.args)][:_MAX_NODES]


def _format_label(saturation: Saturation, node: int, op: Op) -> str:
    if op >= Op.NEG:
        return _SYMBOLS.get(op, OPERATORS[op].name)
    if op == Op.NUMBER:
        return format_number(saturation.graph.nodes[saturation.find(node)].value, 4)
    return saturation.get_leaf(node).name or "param"


def _lay_out_boxes(saturation: Saturation, boxes: dict[int, _ClassBox]) -> None:
    """Position each class above its smaller arguments, as near to them as its row allows."""
    below: dict[int, list[_ClassBox]] = {}
    for box in sorted(boxes.values(), key=lambda box: (saturation.get_size(box.cls), box.cls)):
        below[box.cls] = [boxes[a] for _, args in box.nodes for a in args if a in below]
        box.row = 1 + max((other.row for other in below[box.cls]), default=-1)
    for row in sorted({box.row for box in boxes.values()}):
        line = [box for box in boxes.values() if box.row == row]
        line.sort(key=lambda box: sum(b.x for b in below[box.cls]) / max(len(below[box.cls]), 1))
        ends = list(accumulate(box.width + _CLASS_GAP for box in line))
        for box, end in zip(line, ends, strict=True):
            box.x = end - (box.width + _CLASS_GAP + ends[-1]) / 2


def _draw_box(axes: Axes, box: _ClassBox, boxes: dict[int, _ClassBox], font_size: float) -> None:
    left, bottom = box.x - box.width / 2, box.y - _BOX_HEIGHT / 2
    style = "round,pad=0,rounding_size=0.06"
    outline: Style = {"boxstyle": style, "edgecolor": _BOX, "facecolor": "white", "linestyle": "--"}
    axes.add_patch(FancyBboxPatch((left, bottom), box.width, _BOX_HEIGHT, zorder=2, **outline))
    small: Style = {"ha": "right", "color": _BOX, "fontsize": 0.7 * font_size, "zorder": 5}
    axes.text(left + box.width - 0.05, bottom + 0.05, str(box.cls), **small)
    if box.hidden:
        axes.text(left + box.width - 0.05, box.y + 0.1, f"+{box.hidden}", **small)
    for (label, args), width in zip(box.nodes, box.node_widths, strict=True):
        left += _PADDING
        corner = (left, bottom + _PADDING)
        solid: Style = {"boxstyle": style, "edgecolor": _TEXT, "facecolor": _FILL, "zorder": 4}
        axes.add_patch(FancyBboxPatch(corner, width, _NODE_HEIGHT, **solid))
        text: Style = {
            "ha": "center",
            "va": "center",
            "color": _TEXT,
            "fontsize": font_size,
            "zorder": 5,
        }
        slant = "italic" if label.isidentifier() and not args else "normal"  # x is not ×
        axes.text(left + width / 2, box.y, label, parse_math=False, style=slant, **text)
        for index, arg in enumerate(args):
            if arg in boxes:
                start = (left + width * (index + 0.5) / len(args), bottom + _PADDING)
                _draw_arrow(axes, start, boxes[arg], _ARROW, "-")
        left += width


def _draw_arrow(
    axes: Axes, start: tuple[float, float], to: _ClassBox, color: str, style: str
) -> None:
    max_offset = to.width / 2 - 0.08
    x = to.x + max(-max_offset, min(max_offset, (start[0] - to.x) / 3))
    points_down = to.y < start[1] - _BOX_HEIGHT
    end = (x, to.y + (_BOX_HEIGHT if points_down else -_BOX_HEIGHT) / 2)
    # An arrow that passes a row, or runs along one, bends so that it can be followed.
    is_short = points_down and start[1] - to.y < _ROW_HEIGHT
    curvature = 0 if is_short else (0.12 if points_down else 0.45) * (1 if start[0] < x else -1)
    arrow: Style = {
        "arrowstyle": "-|>",
        "mutation_scale": 9,
        "shrinkA": 0,
        "shrinkB": 0,
        "zorder": 3,
    }
    look: Style = {"color": color, "linestyle": style, "linewidth": 0.9}
    axes.add_patch(
        FancyArrowPatch(start, end, connectionstyle=f"arc3,rad={curvature}", **arrow, **look)
    )
