"""`as_published=True` follows the papers, and the population methods keep to their budgets."""

import joblib
import numpy as np
import pytest
from searches import METHODS, make_search

from srlang.expr.tape import from_tape
from srlang.problem.options import Options
from srlang.search.formula_list import FormulaList
from srlang.search.methods import nsga
from srlang.search.novelty import draft_unevaluated


@pytest.mark.parametrize("method", METHODS)
def test_every_formula_is_fitted_to_all_rows(method):
    search = make_search(method, rows=2500, as_published=True, fit_iterations=1).run(10)
    assert search.history["loss"].notna().all()


def get_leaf_depths(expr):
    return expr.fold(lambda _, below: {d + 1 for depths in below for d in depths} or {0})


@pytest.mark.parametrize("max_size", [10, 40])
def test_tiny_gp_begins_with_depths_2_to_4(max_size):
    search = make_search("gp", as_published=True, max_size=max_size, fit_iterations=1).run(100)
    history = search.engine.view.history
    depths = [get_leaf_depths(from_tape(history.copy_tape(n), search.features)) for n in range(100)]
    assert set.union(*depths) == {2, 3, 4}
    assert {2} in depths and any(len(each) > 1 for each in depths)


def test_tiny_gp_runs_where_no_tree_has_depth_2():
    assert make_search("gp", as_published=True, max_size=2).run(150).evaluations == 150


def test_step_3_finds_the_last_unevaluated_class():
    search = make_search(as_published=True, max_size=5, operators="+ * sin").run(20)
    proposer = search.engine.proposer

    def drawn(count, sweeps):
        drafts = FormulaList()
        drafts.reserve_formulas(count, proposer.novelty.max_size)
        draft_unevaluated(proposer.novelty, proposer.breeder.random, count, sweeps, drafts)
        return drafts

    for _ in range(2000):
        if not (drafts := drawn(1, sweeps=True)).count:
            break
        proposer.mark_visited(drafts, np.arange(1))
    assert (drafts.count, drawn(20_000, sweeps=False).count) == (0, 0)


@pytest.mark.parametrize("published", [True, False])
def test_nsga_keeps_an_extra_elite_only_by_default(published, monkeypatch):
    elites, survival = [], nsga.select_by_crowding
    monkeypatch.setattr(nsga, "select_by_crowding", lambda *a: elites.append(a[2]) or survival(*a))
    make_search("nsga2", as_published=published).run(300)
    assert {elite is None for elite in elites} == {published}


@pytest.mark.parametrize("published", [True, False])
@pytest.mark.parametrize("method", ["nsga2", "nsga3", "gp"])
def test_the_first_population_keeps_to_the_budget(method, published):
    options = {"as_published": published, "constraints": "monotone_inc(a)", "workers": 1}
    search = make_search(method, rows=50_000, population=5000, **options)
    assert search.run(7).evaluations == 7
    assert search.run(seconds=0.001).stop_reason == "seconds"
    assert search.evaluations < 5000


def test_the_default_workers_follow_a_containers_quota(monkeypatch):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")  # joblib's limit beside that of cgroups
    assert Options.create().worker_count == joblib.cpu_count() == 1
    assert Options.create(workers=3).worker_count == 3
