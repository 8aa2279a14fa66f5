"""Whether a formula has a pole or explodes among or just beside the data, tested at points."""

import numpy as np

from srlang.compiled import Array
from srlang.expr.expression import Expr, Op
from srlang.expr.operators import OPERATORS, evaluate, substitute

_POINT_COUNT = 512  # of each kind: rows, their neighbours, and points of the inputs' box
_ROWS_PER_LEVEL = 10
_MAX_JUMP, _MAX_STRICT_JUMP = 4.0, 2.0  # from a row to its neighbour, in ranges of the target
_POWERS = (Op.POW, Op.POWABS)
_ZERO_WITH_ARGUMENT = (Op.NEG, Op.ABS, Op.SQUARE, Op.CUBE, Op.SQRT, Op.SQRTABS, Op.DIV, *_POWERS)


class PoleDetector:
    """`is_strict` is for regressions, which must predict new rows: it looks further from the data,
    and counts an undefined value as a pole. A law may end where its data do. Without the target
    `y`, only poles count, and no explosions.
    """

    def __init__(
        self, features: tuple[str, ...], X: Array, y: Array | None, is_strict: bool = False
    ) -> None:
        random = np.random.default_rng(0)
        low, high = np.transpose([_widen_range(column, is_strict) for column in X.T])
        # A pole enters the box at a corner, unless its divisor has two roots.
        shares = random.random((_POINT_COUNT, len(features)))
        shares[_POINT_COUNT // 4 :] = shares[_POINT_COUNT // 4 :].round()
        rows, neighbours = _draw_neighbours(X, low, random)
        neighbours = neighbours if is_strict else neighbours.clip(low, high)
        points = np.concatenate([rows, neighbours, low * (1 - shares) + high * shares])
        self._points = dict(zip(features, points.T.copy(), strict=True))
        self._columns = dict(zip(features, X.T, strict=True))
        self._row_count, self._is_strict, self.lower_limits = len(rows), is_strict, low
        max_jump = _MAX_STRICT_JUMP if is_strict else _MAX_JUMP
        self._max_jump = np.inf if y is None else max_jump * np.ptp(y)

    @np.errstate(all="ignore")
    def has_pole(self, formula: Expr) -> bool:
        """Each fitted number is a PARAM or SHARED leaf with its value."""
        values: dict[int, Array] = {}  # by the node's id

        def combine(node: Expr, args: list[Array]) -> Array:
            if args:
                values[id(node)] = OPERATORS[node.op].value(*args)
            else:
                is_input = node.op == Op.VARIABLE
                values[id(node)] = self._points[node.name] if is_input else np.array(node.value)
            return values[id(node)]

        means = formula.fold(combine)
        if not means.ndim:
            return not np.isfinite(means)
        is_reachable, divisors = np.ones(len(means), bool), []
        for node in formula.iter_nodes():
            pole = OPERATORS[node.op].poles if node.args else None
            if pole and (node.op not in _POWERS or (values[id(node.args[1])] < 0).any()):
                divisors += _list_factors(substitute(pole, node))
        crossings = []
        for divisor in divisors:
            value = values[id(divisor)] if id(divisor) in values else divisor.fold(combine)
            if np.fmin.reduce(value, axis=None) <= 0 <= np.fmax.reduce(value, axis=None):
                if (margin := self._find_margin(divisor)) is None:
                    crossings.append(value)
                else:
                    is_reachable &= value / margin > 0.8
        if any((v <= 0)[is_reachable].any() and (v >= 0)[is_reachable].any() for v in crossings):
            return True
        if self._is_strict and not np.isfinite(means[is_reachable]).all():
            return True
        rows, neighbours, _ = np.split(
            np.where(is_reachable, means, np.nan), [self._row_count, 2 * self._row_count]
        )
        return bool((np.abs(neighbours - rows) > self._max_jump + 1e-12 * np.abs(rows)).any())

    def _find_margin(self, divisor: Expr) -> float | None:
        """Its value nearest to 0 on the rows, if it is a relation between inputs that they obey.

        If a < b on every row, then a = b is in the inputs' box, but not near the data.
        """
        is_fitted = any(node.op in (Op.PARAM, Op.SHARED) for node in divisor.iter_nodes())
        if is_fitted or len(divisor.get_names()) < 2:
            return None
        low, high = np.quantile(evaluate(divisor, self._columns), [0, 1])
        return float(min(low, high, key=abs)) if low < high and low * high > 0 else None


def _list_factors(product: Expr) -> list[Expr]:
    """The subtrees whose roots are those of `product`. An even power has no change of sign."""
    factors, pending = [], [product]
    while pending:
        node = pending.pop()
        if node.op == Op.MUL:
            pending += node.args
        elif node.op in _ZERO_WITH_ARGUMENT:
            pending.append(node.args[0])
        elif node.get_names():
            factors.append(node)
    return factors


def _widen_range(column: Array, is_strict: bool) -> tuple[float, float]:
    """Where the next few rows may fall: as far beyond each end as the outermost values are apart.

    That is at most a tenth of the range, and a fifth of the way to zero, where laws have poles.
    """
    values, counts = np.unique(column, return_counts=True)
    low, high, inner = values[0], values[-1], min(2, len(values) - 1)
    gaps = [np.inf] * 2 if is_strict else [values[inner] - low, high - values[-1 - inner]]
    to_zero = [low if low >= 0 else np.inf, -high if high <= 0 else np.inf]
    margins = np.minimum(gaps, np.divide(to_zero, 5)).clip(max=(high - low) / 10)
    if is_strict and 0 < 2 * low < np.quantile(column, 0.002):
        margins[0] = low  # its least values trail off towards zero
    elif len(column) >= _ROWS_PER_LEVEL * len(values) and (values % 1 == 0).all():
        # Where grades or counts thin out towards an end, the next one will turn up, even 0.
        margins = np.maximum(margins, counts[[0, -1]] < np.median(counts) / 2)
    return low - margins[0], high + margins[1]


def _draw_neighbours(X: Array, lowest: Array, random: np.random.Generator) -> tuple[Array, Array]:
    """Some rows, the extreme ones among them, and then each pushed away from another row.

    So inputs that move together still do. An input that is never negative stays so.
    """
    extremes = np.unique([X.argmin(axis=0), X.argmax(axis=0)])
    rows = X[np.concatenate([*[extremes] * 4, random.integers(len(X), size=_POINT_COUNT)])]
    steps = rows - X[random.integers(len(X), size=len(rows))]
    reach = np.clip(2 / np.sqrt(len(X)), 0.1, 0.3)  # new rows stray further from fewer old ones
    least = X.min(axis=0)
    floor = np.where(least >= 0, least * (lowest != 0) * (1 - 2 * reach), -np.inf)
    with np.errstate(all="ignore"):
        room = np.where((steps < 0) & (rows > floor), (floor - rows) / steps, np.inf).min(axis=1)
    return rows, np.maximum(rows + np.minimum(room, reach)[:, None] * steps, floor)
