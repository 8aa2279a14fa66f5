"""Revising loses no fitted number, and injected formulas are evaluated next."""

from pathlib import Path

import pytest
from searches import METHODS, make_search, snapshot_search, weakly_dominates

import srlang
from srlang import SrlangError
from srlang.api import from_bytes

PLANETS = Path(__file__).parents[1] / "notebooks" / "planets.csv"
LOOSE, TIGHT = "bounds f in [0, 1000]", "bounds f in [0, 100]"
LAW = "p*a/(q + a) + square(log(b))"
WAYS = {
    "in memory": lambda search: search,
    "with the cache": lambda search: from_bytes(search.to_bytes()),
    "without the cache": lambda search: from_bytes(search.to_bytes(cache=False)),
}


@pytest.mark.parametrize(
    ("way", "steps"),
    [*((way, [TIGHT]) for way in WAYS), ("without the cache", [TIGHT, "bounds f in [0, 50]"])],
)
def test_keplers_law_returns_when_a_bound_is_loosened_again(way, steps):
    search = srlang.fit(PLANETS, constraints=LOOSE, evaluations=1500, progress=False)
    front, neptune = search.front, search.best.predict([30.07])
    assert neptune == pytest.approx(30.07**1.5, rel=0.01)
    for constraints in steps:
        search = WAYS[way](search.revise(constraints=constraints))
        assert search.best.predict([30.0]) <= 100
    assert search.engine.view.history.get_column("repaired").any()
    assert weakly_dominates(front, search.revise(constraints=LOOSE).front)
    assert search.best.predict([30.07]) == pytest.approx(neptune, rel=1e-3)


@pytest.mark.parametrize("method", METHODS)
def test_an_injected_formula_is_evaluated_soon(method):
    search = make_search(method, max_size=7 if method == "exhaustive" else 14).run(150)
    formula = "p*a + log(b)" if method == "exhaustive" else LAW
    fitted = srlang.refit(formula, search.problem.data)
    assert search.inject(formula).evaluations == 150
    assert search.run(300).top(1)["loss"].item() <= fitted.loss * (1 + 1e-6)


@pytest.mark.parametrize("way", WAYS)
def test_injected_formulas_wait_through_saving_and_revising(way):
    search = make_search(max_size=14, views=True).inject([LAW, "p*a", "p*b + q"]).run(1)
    search = WAYS[way](search.inject("p*a*b")).revise(constraints="positive f")
    assert search.engine.get_pending().count == 3
    assert search.run(3).engine.view.history.get_column("length").tolist() == [11, 3, 5, 5]


def test_a_model_of_another_search_can_be_injected():
    donor = srlang.refit(LAW, make_search().problem.data)
    assert make_search(max_size=14).inject(donor).run(1).model(0).loss == pytest.approx(donor.loss)


@pytest.mark.parametrize(
    ("formulas", "cause"),
    [(["a + b", "a +"], "formula"), ("+".join("a" * 20), "max_size=39"), (3, "must be a formula")],
)
def test_a_bad_injection_is_refused_and_changes_nothing(formulas, cause):
    search = make_search()
    with pytest.raises(SrlangError, match=cause):
        search.inject(formulas)
    assert snapshot_search(search.run(40)) == snapshot_search(make_search().run(40))
