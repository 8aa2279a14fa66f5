from itertools import pairwise

import moocore
import numpy as np
import pytest
from pymoo.algorithms.moo.nsga3 import ReferenceDirectionSurvival
from pymoo.core.population import Population
from pymoo.core.problem import Problem
from pymoo.operators.survival.rank_and_crowding import RankAndCrowding
from pymoo.util.ref_dirs import get_reference_directions

from srlang.search.methods.dominance import sort_fronts
from srlang.search.methods.survival import (
    Survivors,
    build_directions,
    run_tournaments,
    select_by_crowding,
    select_by_niching,
)

INF = np.inf


def run_niching(objectives, count, elite=None, seed=0):
    directions = build_directions(objectives.shape[1], count)
    return select_by_niching(objectives, count, directions, np.random.default_rng(seed), elite)


both = pytest.mark.parametrize("survive", [select_by_crowding, run_niching])


def compute_ranks(objectives):
    fronts = sort_fronts(np.array(objectives, float))
    return fronts.rank[fronts.point_of].tolist()


def make_edge_cases(rng, rows, columns):
    """Errors and violations as a search makes them: zeros, ties, copies, huge values and inf."""
    objectives = rng.lognormal(sigma=rng.choice([1, 100]), size=(rows, columns)).round(2)
    objectives[:, 1:] *= rng.random((rows, columns - 1)) < rng.choice([0, 0.1, 0.6], columns - 1)
    objectives[rng.random(objectives.shape) < rng.choice([0, 0.03])] = INF
    return objectives[rng.integers(rows, size=rows)]


def select_with_pymoo(survival, objectives, count, seed=0):
    population = Population.new(F=objectives, row=np.arange(len(objectives)))
    problem = Problem(n_obj=objectives.shape[1])
    rng = np.random.default_rng(seed)
    return survival.do(problem, population, n_survive=count, random_state=rng)


def test_hand_built_fronts():
    assert compute_ranks([[1, 4], [2, 2], [4, 1], [2, 4], [3, 3], [5, 5], [2, 2]]) == [
        0,
        0,
        0,
        1,
        1,
        2,
        0,
    ]
    assert compute_ranks([[3, 0, 0], [1, 0, 0], [2, 0, 0], [1, 0, 0]]) == [2, 0, 1, 0]
    assert compute_ranks([[INF, INF], [1, INF], [INF, 0], [np.nan, INF], [2, 0]]) == [2, 0, 1, 2, 0]
    assert compute_ranks([[7, 0], [7, 0]]) == [0, 0]


@pytest.mark.parametrize("rows", [1, 63, 64, 65, 700, 5000])
def test_ranks_match_moocore(rows):
    rng = np.random.default_rng(rows)
    for columns in (2, 3, 7, 12):
        for objectives in (rng.random((rows, columns)), make_edge_cases(rng, rows, columns)):
            assert (
                compute_ranks(objectives)
                == moocore.pareto_rank(np.minimum(objectives, 1e300)).tolist()
            )


@pytest.mark.parametrize("columns", [2, 3, 6])
def test_crowding_matches_pymoo(columns):
    objectives = np.random.default_rng(columns).random((400, columns))
    theirs = select_with_pymoo(RankAndCrowding(), objectives, 200)
    theirs = theirs[np.argsort(theirs.get("row"))]
    ours = select_by_crowding(objectives, 200)
    order = np.argsort(ours.indices)
    assert ours.indices[order].tolist() == theirs.get("row").tolist()
    assert ours.rank[order].tolist() == theirs.get("rank").tolist()
    assert ours.crowding[order] == pytest.approx(theirs.get("crowding"))


def test_copies_and_constant_objectives_earn_no_distance():
    objectives = np.array([[0, 5, 0], [1, 2, 0], [1, 2, 0], [3, 1.5, 0], [4, 1, 0]])
    kept = select_by_crowding(objectives, 5)
    crowding = kept.crowding[np.argsort(kept.indices)]
    assert crowding == pytest.approx([INF, (3 / 4 + 3.5 / 4) / 2, 0, (3 / 4 + 1 / 4) / 2, INF])


@pytest.mark.parametrize("columns", [2, 3, 5])
def test_niching_matches_pymoo_where_chance_has_no_part(columns):
    rng = np.random.default_rng(columns)
    directions = build_directions(columns, 40)
    near = np.abs(
        np.tile(directions, (5, 1)) + rng.normal(0, 0.004, (5 * len(directions), columns))
    )
    objectives = np.vstack([np.eye(columns), near / near.sum(axis=1, keepdims=True)])
    objectives = objectives * np.arange(1, columns + 1) + 1
    theirs = select_with_pymoo(ReferenceDirectionSurvival(directions), objectives, len(directions))
    ours = select_by_niching(objectives, len(directions), directions, rng)
    assert sorted(ours.indices) == sorted(theirs.get("row"))
    assert (ours.crowding == 1).all()


def test_niching_keeps_each_individual_as_often_as_pymoo():
    objectives = np.random.default_rng(1).random((90, 3)) + 1
    objectives[:3] = 0.9 + np.diag([0.8, 0.7, 0.9])
    directions = build_directions(3, 15)
    ours, theirs = np.zeros(90), np.zeros(90)
    for seed in range(300):
        rng = np.random.default_rng(seed)
        ours[select_by_niching(objectives, 30, directions, rng).indices] += 1
        survival = ReferenceDirectionSurvival(directions)
        theirs[select_with_pymoo(survival, objectives, 30, seed).get("row")] += 1
    assert ((theirs > 30) & (theirs < 270)).any()
    assert np.abs(ours - theirs).max() < 50


def test_niching_does_not_depend_on_units():
    objectives = np.random.default_rng(2).random((300, 4))
    scaled = objectives * 2.0 ** np.array([-110, 40, 0, -20])
    assert (
        run_niching(scaled, 100).indices.tolist() == run_niching(objectives, 100).indices.tolist()
    )


@both
def test_with_no_violations_the_least_errors_survive(survive):
    objectives = np.zeros((200, 6))
    objectives[:, 0] = np.random.default_rng(3).random(200)
    assert survive(objectives, 50).indices.tolist() == np.argsort(objectives[:, 0])[:50].tolist()


@both
def test_awkward_populations_keep_better_fronts(survive):
    rng = np.random.default_rng(4)
    for _ in range(400):
        rows, columns = rng.integers(1, 120), rng.integers(1, 13)
        objectives, count = make_edge_cases(rng, rows, columns), int(rng.integers(1, rows + 3))
        kept, rank = survive(objectives, count), np.array(compute_ranks(objectives))
        assert len(set(kept.indices)) == len(kept.indices) == min(count, rows)
        assert kept.rank.tolist() == sorted(rank)[:count] == rank[kept.indices].tolist()
        assert (kept.crowding >= 0).all()
        elite = int(rng.integers(rows))
        assert elite in survive(objectives, count, elite=elite).indices


@both
def test_a_named_elite_survives_even_if_dominated(survive):
    objectives = np.array([[1.0, 3], [2, 2], [3, 1], [9, 9]])
    kept = survive(objectives, 2, elite=3)
    assert kept.rank.tolist() == [0, 1]
    assert kept.indices[1] == 3


def test_directions_match_pymoo():
    def rows(directions):
        return sorted(map(tuple, directions.round(9)))

    def layer(columns, divisions, scaling=None):
        return get_reference_directions(
            "das-dennis", columns, n_partitions=divisions, scaling=scaling
        )

    assert rows(build_directions(3, 92)) == rows(layer(3, 12))
    # The two layers of Deb and Jain's experiments with 8 and 10 objectives.
    for columns, population in [(8, 156), (10, 276)]:
        layers = np.vstack([layer(columns, 3), layer(columns, 2, 0.5)])
        assert rows(build_directions(columns, population)) == rows(layers)


@pytest.mark.parametrize("population", [2, 20, 1000])
def test_directions_fit_the_population(population):
    for columns in range(1, 30):
        directions = build_directions(columns, population)
        assert len(np.unique(directions, axis=0)) == len(directions) <= max(population, columns)
        assert directions.sum(axis=1) == pytest.approx(1)
        assert (directions.max(axis=0) == 1).all()


def test_tournaments_prefer_rank_and_then_room():
    survivors = Survivors(np.arange(4) + 10, np.array([0, 0, 1, 1]), np.array([2, 0, INF, 5]))
    winners = run_tournaments(survivors, 100_000, np.random.default_rng(5), group_size=3)
    expected = [(a / 4) ** 3 - (b / 4) ** 3 for a, b in pairwise([4, 3, 2, 1, 0])]
    assert np.bincount(winners) / 100_000 == pytest.approx(expected, abs=0.005)
