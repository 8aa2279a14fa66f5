"""Starting values for a user's formula, in addition to the fitter's random ones.

Descent finds a peak's location or a frequency only from nearby, so these are estimated
from the data. NaN leaves a parameter to the fitter.
"""

import math

import numpy as np

from srlang.compiled import Array
from srlang.data import Data
from srlang.expr.expression import Expr, Op
from srlang.expr.operators import evaluate
from srlang.fitting.periodogram import find_spectral_peaks
from srlang.models.prediction import to_open_form

_MAX_CYCLES = 500
_PEAKS = 4
_MAX_ANGLE = 1e9  # beyond it, round-off in the angle can fit some of the noise
_PERIODIC_OPS = (Op.SIN, Op.COS, Op.TAN)


class StartSampler:
    """Draws rows of starting values for one form on some rows of the data."""

    def __init__(self, form: Expr, data: Data, rows: Array, bounds: Array, seed: int) -> None:
        self._names, self._bounds = form.get_names(Op.SHARED), bounds
        self._columns = {name: data.X[rows, data.features.index(name)] for name in form.get_names()}
        self._random, y = np.random.default_rng(seed), data.y[rows]
        varied = {name: x for name, x in self._columns.items() if np.ptp(x) > 0}
        scales = np.geomspace(0.003, 1, 16)[:, None] * [np.ptp(x) for x in varied.values()]
        with np.errstate(over="ignore", divide="ignore"):
            widths = np.array([scales**power for power in (1, 1, -1, 2, -2, 0)])
        self._hints = dict.fromkeys(self._names, np.append(widths, math.nan))
        self._hint_rates = dict.fromkeys(self._names, 0.25)  # the probability of using a hint
        self._phases: set[str] = set()
        angles = (node.args[0] for node in form.iter_nodes() if node.op in _PERIODIC_OPS)
        self._angles = [
            angle for angle in angles if angle.get_names() and angle.get_names(Op.SHARED)
        ]
        for angle in self._angles:
            self._add_frequency_hints(angle, varied, y)
        for node in form.iter_nodes():
            if node.op in (Op.ADD, Op.SUB):
                self._add_location_hints(node, y)

    def _add_frequency_hints(self, angle: Expr, varied: dict[str, Array], y: Array) -> None:
        if angle.op in (Op.ADD, Op.SUB):
            self._phases |= {arg.name for arg in angle.args if arg.op == Op.SHARED}
        found = [_find_frequencies(varied[name], y) for name in angle.get_names() if name in varied]
        if found:
            # The formula may ask for radians, cycles or their like, per unit or as a period.
            rates = np.outer(np.concatenate(found), [1, 1, 0.5, 0.5 / math.pi, 1 / math.pi])
            for name in set(angle.get_names(Op.SHARED)) - self._phases:
                self._hints[name], self._hint_rates[name] = np.append(rates, 1 / rates), 0.8
        for name in self._phases:
            self._hints[name], self._hint_rates[name] = np.linspace(-3, 3, 8), 0.9

    def _add_location_hints(self, total: Expr, y: Array) -> None:
        """For p in x - p, add the x of the target's extremes and of random rows."""
        for shift, other in total.args, total.args[::-1]:
            if shift.op == Op.SHARED and other.get_names() and not other.get_names(Op.SHARED):
                x = evaluate(other, self._columns) * (-1 if total.op == Op.ADD else 1)
                order = np.argsort(y)
                rows = [
                    *order[:3],
                    *order[-3:],
                    *order[[0, -1] * 3],
                    *self._random.choice(order, 24),
                ]
                self._hints[shift.name] = np.append(x[rows], [np.min(x), np.max(x)])
                self._hint_rates[shift.name] = 0.7

    def _draw_hints(self, count: int) -> Array:
        draws = np.column_stack([self._random.choice(self._hints[n], count) for n in self._names])
        low, high = self._bounds
        with np.errstate(invalid="ignore"):
            within = low + (high - low) * self._random.random(draws.shape)
        draws = np.where((low <= draws) & (draws <= high), draws, within)
        return np.where(np.isfinite(draws), draws, math.nan)

    def draw_random(self, count: int) -> Array:
        shares = np.outer(np.linspace(0, 2, count).clip(max=1), [*self._hint_rates.values()])
        return np.where(
            self._random.random(shares.shape) < shares, self._draw_hints(count), math.nan
        )

    def perturb_fits(self, fits: Array, count: int) -> Array:
        """Return `count` of `fits` (best first) with some values redrawn, scaled or negated."""
        random = self._random
        parents = fits[(len(fits) * random.random(count) ** 3).astype(int)]
        with np.errstate(over="ignore"):
            scaled = parents * np.exp(
                random.normal(size=parents.shape) * random.choice([0.1, 1, 3], (count, 1))
            )
        moves = [self._draw_hints(count), np.full_like(parents, math.nan), scaled, scaled, -parents]
        moved = np.choose(random.integers(len(moves), size=parents.shape), moves)
        chances = random.random(parents.shape)
        chosen = (chances < 0.3) | (chances == chances.min(axis=1, keepdims=True))
        return np.where(chosen, moved, parents)

    def draw_symmetric(self, fit: Array, count: int) -> Array:
        """Return variants of `fit` with random signs, and phases wrapped to one period."""
        variants = fit * self._random.choice([1, -1], (count, len(fit)))
        phases = [name in self._phases for name in self._names]
        turned = variants + math.pi * self._random.integers(2, size=variants.shape)
        return np.where(phases, (turned + math.pi) % (2 * math.pi) - math.pi, variants)

    def select_simplest(self, ties: Array) -> Array:
        """Return the row of `ties` with the fewest negative values, then the smallest."""
        with np.errstate(all="ignore"):
            sizes = np.nansum(np.abs(ties) / np.median(np.abs(ties), axis=0), axis=1)
        negatives = np.sum((ties < 0) & [name not in self._phases for name in self._names], axis=1)
        return ties[np.lexsort([sizes, negatives])[0]]

    def detect_aliasing(self, fits: Array) -> Array:
        """Return a mask of the `fits` with a frequency above the Nyquist limit."""
        numbers = dict(zip(self._names, fits.T[..., None], strict=True))
        found = np.zeros(len(fits), bool)
        for angle in self._angles:
            points = np.unique(
                np.column_stack([self._columns[n] for n in angle.get_names()]), axis=0
            )
            columns = dict(zip(angle.get_names(), points.T, strict=True))
            with np.errstate(invalid="ignore", over="ignore"):
                angles = evaluate(to_open_form(angle), numbers | columns)
                found |= np.ptp(angles, axis=1) > math.pi * (len(points) - 1)
                found |= np.abs(angles).max(axis=1) > _MAX_ANGLE
        return found


def _find_frequencies(x: Array, y: Array) -> Array:
    """Return the periodogram's peak angular frequencies, higher peaks repeated more."""
    shares = (x - x.min()) / np.ptp(x)
    rest = y - np.polynomial.Polynomial.fit(shares, y, 1)(shares)
    peaks = find_spectral_peaks(x[None], rest, _PEAKS, 0.25, min(len(x) / 2, _MAX_CYCLES) + 1)
    return np.repeat([peak.frequency for peak in peaks], np.arange(len(peaks), 0, -1))
