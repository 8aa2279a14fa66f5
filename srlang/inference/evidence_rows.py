"""The rows on which evidence is computed, and what they show without any formula."""

import math
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np
lazy from scipy.spatial import KDTree

from srlang.compiled import Array
from srlang.data.dataset import Data
from srlang.data.resolution import find_rounding_steps
from srlang.problem.rows import split_by_view

MAX_ROWS = 8192  # more would justify any detail, however slight
# The correlation of neighbouring rows' residuals, in standard errors, that shows a misfit.
LIKELY_MISFIT, CERTAIN_MISFIT = 2.5, 6.0
_MAX_VIEWS = 24
_MAX_NEIGHBOUR_QUERIES = 512
_MAX_DIFFERENCES = 1_000_000  # computing so many takes less time than importing KDTree
_cache: WeakKeyDictionary[Data, EvidenceRows] = WeakKeyDictionary()


def get_evidence_rows(data: Data) -> EvidenceRows:
    if data not in _cache:
        _cache[data] = EvidenceRows(data)
    return _cache[data]


class EvidenceRows:
    """All rows but the copies, ordered by view. Of a large table, an even sample."""

    def __init__(self, data: Data) -> None:
        views = split_by_view(data)
        self.views = np.arange(len(views))[:: -(-len(views) // _MAX_VIEWS)]
        stride = -(-sum(len(views[view]) for view in self.views) // MAX_ROWS)
        self.is_complete = stride == 1 and len(self.views) == len(views)
        self.view_rows = [
            np.setdiff1d(views[view][::stride], data.copied_rows) for view in self.views
        ]
        self.indices = np.concatenate(self.view_rows)
        self.offsets = np.cumsum([0, *map(len, self.view_rows)])
        self.view_of_row = np.repeat(np.arange(len(self.views)), np.diff(self.offsets))
        self.X, self.y = data.X[self.indices], data.y[self.indices]
        self.columns = dict(zip(data.features, self.X.T, strict=True))
        self.rounding_error = find_rounding_steps(self.y) / math.sqrt(12)
        self.has_time = data.time is not None
        axis = data.time if data.time is not None else data.X[:, 0]
        has_axis = self.has_time or len(data.features) == 1
        # The coordinate along which residuals may be correlated, from 0 to 1.
        self.axis = rank_uniformly(axis[self.indices]) if has_axis else None

    @cached_property
    def _points(self) -> Array:
        """The jitter pairs replicates at random, and not in the order of their targets."""
        columns = [*map(rank_uniformly, self.X.T), self.view_of_row * (len(self.columns) + 1)]
        points = np.column_stack(columns)
        return points + np.random.default_rng(0).normal(0, 1e-9, points.shape)

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self._points)

    @cached_property
    def _all_neighbours(self) -> Array:
        distances = np.square(self._points[:, None] - self._points).sum(axis=2)
        np.fill_diagonal(distances, math.inf)
        return distances.argmin(axis=1)

    def find_neighbours(self, rows: Array) -> Array:
        """Return the nearest row to each of `rows`, by the ranks of the inputs."""
        if len(self.y) * self._points.size <= _MAX_DIFFERENCES:
            return self._all_neighbours[rows]
        return self._tree.query(self._tree.data[rows], k=[2])[1][:, 0]

    @cached_property
    def _neighbour_pairs(self) -> Array:
        """Rows and their nearest neighbours, as two arrays with each pair once."""
        rows = np.arange(min(len(self.y), _MAX_NEIGHBOUR_QUERIES))
        return np.unique(np.sort([rows, self.find_neighbours(rows)], axis=0), axis=1)

    def measure_predictability(self, residuals: Array) -> float:
        """Return the rank correlation of neighbouring rows' `residuals`, in standard errors."""
        if len(residuals) < 3:
            return 0.0
        first, second = (rank_uniformly(residuals) - 0.5)[self._neighbour_pairs]
        return float(12 * (first @ second) / math.sqrt(len(first)))


def rank_uniformly(values: Array) -> Array:
    """Return mid-ranks scaled to (0, 1), which no monotone change of units alters."""
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - counts / 2)[inverse] / len(values)
