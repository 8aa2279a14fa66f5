"""Survivor and parent selection in NSGA-II and NSGA-III.

`objectives` is a matrix [individuals, objectives] to minimise: the error first, then violations
that are 0 where a constraint holds. It may hold inf, equal rows and constant columns. An `elite`,
if one is named, survives even if it is dominated or crowded.
"""

from itertools import combinations
from math import comb
from typing import NamedTuple

import numpy as np

from srlang.search.methods.dominance import SortedFronts, narrow_dtype, sort_fronts

_MAX_OBJECTIVE = 1e100  # distances stay finite when objectives are cut off here
_OFF_AXIS_WEIGHT = 1e6  # of the achievement function that finds extreme points
_CACHED_PRODUCTS = 16_384  # of points and directions, formed at once


class Survivors(NamedTuple):
    """The individuals that are kept, lowest rank first."""

    indices: np.ndarray  # rows of the objectives
    rank: np.ndarray  # 0 is not dominated
    crowding: np.ndarray  # larger is better


def select_by_crowding(objectives: np.ndarray, count: int, elite: int | None = None) -> Survivors:
    """NSGA-II: whole fronts, then the most isolated of the front that does not fit.

    Of individuals with equal objectives, one has their point's distance and the others have 0.
    """
    fronts = sort_fronts(objectives)
    rank = fronts.rank[fronts.point_of]
    crowding = np.zeros(len(objectives))
    crowding[fronts.first] = _compute_crowding(fronts)
    is_elite = _mark_elite(objectives, elite)
    crowding[is_elite] = np.inf
    kept = np.lexsort((-crowding, narrow_dtype(rank), ~is_elite))[:count]
    kept = kept[np.argsort(narrow_dtype(rank[kept]), kind="stable")]
    return Survivors(kept, rank[kept], crowding[kept])


def select_by_niching(
    objectives: np.ndarray,
    count: int,
    directions: np.ndarray,
    rng: np.random.Generator,
    elite: int | None = None,
) -> Survivors:
    """NSGA-III: whole fronts, then those of the next front that lie near little-used directions.

    `crowding` is 1 over the number of survivors that share the direction.
    """
    fronts = sort_fronts(objectives)
    rank = fronts.rank[fronts.point_of]
    last_rank = np.searchsorted(np.cumsum(np.bincount(rank)), min(count, len(rank)))
    is_elite = _mark_elite(objectives, elite)
    eligible = fronts.rank <= last_rank
    eligible[fronts.point_of[is_elite]] = True
    niche, distance = np.zeros(len(eligible), np.int64), np.zeros(len(eligible))
    units = (directions / np.linalg.norm(directions, axis=1, keepdims=True))[:, fronts.varying]
    niche[eligible], distance[eligible] = _assign_niches(
        _normalise_points(fronts).T[eligible], units
    )
    niche, distance = niche[fronts.point_of], distance[fronts.point_of]

    accepted = np.flatnonzero((rank < last_rank) | is_elite)
    candidates = rng.permutation(np.flatnonzero((rank == last_rank) & ~is_elite))
    members = np.bincount(niche[accepted], minlength=len(directions))
    counts = _compute_niche_counts(niche[candidates], distance[candidates], members)
    chosen = candidates[np.argsort(counts + rng.random(len(counts)))[: count - len(accepted)]]
    kept = np.concatenate([accepted, chosen])
    kept = kept[np.argsort(narrow_dtype(rank[kept]), kind="stable")]
    return Survivors(kept, rank[kept], 1 / np.bincount(niche[kept])[niche[kept]])


def run_tournaments(
    survivors: Survivors, count: int, rng: np.random.Generator, group_size: int = 5
) -> np.ndarray:
    """Return indices into survivors: each group's least crowded member of the lowest rank."""
    entrants = rng.integers(len(survivors.indices), size=(group_size, count))
    rank = survivors.rank[entrants]
    merit = np.where(rank == rank.min(axis=0), survivors.crowding[entrants], -np.inf)
    return entrants[merit.argmax(axis=0), np.arange(count)]


def build_directions(objective_count: int, population: int) -> np.ndarray:
    """Das and Dennis's finest lattice on the unit simplex with at most a point per individual.

    With many objectives all its points lie on the boundary, so a half-size lattice goes inside.
    The axes are always among the directions.
    """
    if objective_count == 1:
        return np.ones((1, 1))
    divisions = _find_max_divisions(objective_count, population)
    if divisions >= objective_count or population < 2 * objective_count:
        return _build_lattice(objective_count, divisions)
    outer = _build_lattice(
        objective_count, _find_max_divisions(objective_count, population - objective_count)
    )
    inner = _build_lattice(
        objective_count, _find_max_divisions(objective_count, population - len(outer))
    )
    return np.vstack([outer, (inner + 1 / objective_count) / 2])


def _find_max_divisions(dimensions: int, points: int) -> int:
    divisions = 1
    while comb(divisions + dimensions, dimensions - 1) <= points:
        divisions += 1
    return divisions


def _build_lattice(dimensions: int, divisions: int) -> np.ndarray:
    """Return the simplex lattice with `divisions` steps per axis, by stars and bars."""
    slots = divisions + dimensions - 1
    bars = np.array(list(combinations(range(slots), dimensions - 1)))
    return (np.diff(bars, prepend=-1, append=slots) - 1) / divisions


def _mark_elite(objectives: np.ndarray, elite: int | None) -> np.ndarray:
    is_elite = np.zeros(len(objectives), bool)
    if elite is not None:
        is_elite[elite] = True
    return is_elite


def _make_finite(points: np.ndarray) -> np.ndarray:
    """Shift each objective to start at 0, and replace inf with twice its largest finite value."""
    shifted = np.clip(points, -_MAX_OBJECTIVE, _MAX_OBJECTIVE)
    shifted -= shifted.min(axis=1, keepdims=True)
    infinite = points == np.inf
    largest = (shifted * ~infinite).max(axis=1, keepdims=True)
    return np.where(infinite, np.where(largest > 0, 2 * largest, 1.0), shifted)


def _compute_crowding(fronts: SortedFronts) -> np.ndarray:
    """Return each point's crowding distance within its front, averaged over the objectives."""
    sizes = np.bincount(fronts.rank)
    ends = np.cumsum(sizes) - 1
    starts = ends + 1 - sizes
    rank = narrow_dtype(fronts.rank)
    distances = np.where(sizes[rank] == 1, np.inf, 0.0)
    for values, order in zip(_make_finite(fronts.points), fronts.orders, strict=True):
        order = order[np.argsort(rank[order], kind="stable")]
        values = values[order]
        gaps = np.empty(len(order))
        gaps[1:-1] = values[2:] - values[:-2]
        gaps[starts] = gaps[ends] = np.inf
        # An objective that is constant in a front has no extremes to reward.
        spans = (values[ends] - values[starts]).repeat(sizes)
        distances[order] += np.divide(gaps, spans, out=np.zeros(len(order)), where=spans > 0)
    return distances / len(fronts.points)


def _normalise_points(fronts: SortedFronts) -> np.ndarray:
    """Scale the points so that the ideal point is 0 and the hyperplane's intercepts are 1."""
    points = _make_finite(fronts.points)
    best = points.compress(fronts.rank == 0, axis=1)
    worst = points.max(axis=1, keepdims=True)
    nadir = best.max(axis=1, keepdims=True)
    # Scaling first makes the choice of extremes independent of the objectives' units.
    scale = np.where(nadir > 0, nadir, np.where(worst > 0, worst, 1.0))
    with np.errstate(over="ignore"):
        return np.minimum(
            points / scale / _compute_intercepts(best / scale, worst / scale), _MAX_OBJECTIVE
        )


def _compute_intercepts(best: np.ndarray, worst: np.ndarray) -> np.ndarray | float:
    """Return the axis intercepts of the extreme points' hyperplane; 1 if it is degenerate."""
    largest = best.max(axis=0)
    alone = (best == largest) & ((best == largest).sum(axis=0) == 1)
    off_axis = np.where(alone, (best * ~alone).max(axis=0), largest)
    extremes = best[:, np.maximum(best, _OFF_AXIS_WEIGHT * off_axis).argmin(axis=1)].T
    if np.linalg.matrix_rank(extremes) < len(best):
        return 1.0
    slopes = np.linalg.solve(extremes, np.ones((len(best), 1)))
    return np.minimum(1 / slopes, worst) if (slopes > 0).all() else 1.0


def _assign_niches(points: np.ndarray, units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each point's nearest reference direction, and its squared distance from it."""
    axes = np.ascontiguousarray(units.T)
    step = max(1, _CACHED_PRODUCTS // len(units))
    blocks = (np.dot(points[at : at + step], axes) for at in range(0, len(points), step))
    niche = np.concatenate([projections.argmax(axis=1) for projections in blocks])
    along = np.einsum("ij,ij->i", points, units[niche])
    return niche, np.einsum("ij,ij->i", points, points) - along**2


def _compute_niche_counts(
    niche: np.ndarray, distance: np.ndarray, members: np.ndarray
) -> np.ndarray:
    """Return the size of each candidate's niche at the time that the candidate would join it.

    Sorting by this reproduces the paper's loop, which always fills the emptiest niche: first
    with its nearest candidate if it is empty, otherwise in the candidates' random order.
    """
    nearest = np.full(len(members), np.inf)
    np.minimum.at(nearest, niche, distance)
    is_first = (members[niche] == 0) & (distance == nearest[niche])
    queue = np.lexsort((~is_first, niche.astype(np.min_scalar_type(len(members)))))
    waiting = np.bincount(niche, minlength=len(members))
    counts = np.empty(len(niche), np.int64)
    counts[queue] = np.arange(len(niche)) + (members + waiting - np.cumsum(waiting))[niche[queue]]
    return counts
