"""Random curves `f(a*v + b)` that are nonlinear over the range of `v`."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from srlang.compiled import Array
from srlang.expr.expression import Expr, Op, call, parameter
from srlang.expr.operators import OPERATORS

_ONE_SIDED = (Op.LOG, Op.SQRT, Op.RECIP)
_SCALE_FREE = (*_ONE_SIDED, Op.SQUARE, Op.ABS)
_SIGMOIDS = (Op.TANH, Op.SIGMOID, Op.ATAN, Op.ERF)
_BARE_SHARE = 0.3


class RandomCurve(NamedTuple):
    op: Op
    slope: float
    shift: float

    def apply_to(self, inner: Expr) -> Expr:
        inner = inner if self.slope == 1 else parameter(self.slope) * inner
        inner = inner + parameter(self.shift) if self.shift else inner
        return parameter(1) / inner if self.op == Op.RECIP else call(self.op, inner)

    @property
    def nodes(self) -> int:
        return 1 + 2 * (self.slope != 1) + 2 * (self.shift != 0 and self.op != Op.EXP)


def select_operators(operators: Collection[Op]) -> list[Op]:
    """Return one of `operators` per shape. The sigmoid is listed twice, as a prior."""
    shapes = _SIGMOIDS, _SIGMOIDS, (Op.SIN, Op.COS), (Op.EXP,), (Op.SQUARE,), (Op.ABS,)
    found = [op for like in shapes for op in [op for op in like if op in operators][:1]]
    return found + [op for op in _ONE_SIDED if (Op.DIV if op == Op.RECIP else op) in operators]


def sample_curves(
    op: Op, values: Array, random: np.random.Generator
) -> tuple[list[RandomCurve], Array]:
    """Return a random curve for each row of `values`, and its outputs on that row."""
    count, subset = len(values), values[:, :256]
    centres = values[np.arange(count), random.integers(values.shape[1], size=count)]
    widths = np.abs(subset - centres[:, None]).mean(axis=1)
    is_bare, slopes = random.random(count) < _BARE_SHARE, np.ones(count)
    if op in _ONE_SIDED:
        lowest = values.min(axis=1)
        shifts = widths * 10 ** random.uniform(-1.5, 0.5, count) - lowest
        is_bare = (lowest > 0) & (random.random(count) < 2 * _BARE_SHARE)
    else:
        if op not in _SCALE_FREE:
            slopes = 2 ** random.uniform(-1.3, 1.7, count) / widths
        if op == Op.EXP:
            slopes *= random.choice([-1, -0.5, 0.3], count)
        shifts = -slopes * centres
        if op in (Op.SIN, Op.COS):
            shifts = (shifts + random.uniform(0, np.pi, count)) % np.pi
        is_bare &= (op in _SCALE_FREE) | (np.abs(np.log(widths)) < 1)
    slopes[is_bare], shifts[is_bare] = 1, 0
    inner = (slopes[:, None] * values + shifts[:, None]).astype(np.float32)  # for speed
    curves = [RandomCurve(op, *pair) for pair in zip(slopes.tolist(), shifts.tolist(), strict=True)]
    return curves, OPERATORS[op].value(inner).astype(float)
