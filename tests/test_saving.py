"""Saved searches continue exactly, and come back whole without their cache."""

import copy
import pickle
from dataclasses import asdict, replace

import numpy as np
import pandas as pd
import pytest
from saved_files import SETTINGS, make_table_with_sigma, run_python
from searches import (
    CONSTRAINTS,
    METHODS,
    dump_formulas,
    make_search,
    make_table,
    snapshot_search,
    weakly_dominates,
)

import srlang
from srlang import SrlangError
from srlang.api import from_bytes

CASES = [(method, setting) for method in METHODS for setting in SETTINGS]


@pytest.mark.parametrize(("method", "setting"), CASES)
def test_a_loaded_search_continues_exactly(method, setting):
    search = make_search(method, **SETTINGS[setting]).run(330)
    loaded = from_bytes(search.to_bytes())
    assert loaded.stop_reason == "evaluations"
    assert snapshot_search(loaded.run(270)) == snapshot_search(search.run(270))


@pytest.mark.parametrize("method", METHODS)
def test_a_search_can_be_saved_before_it_has_run(method):
    search = make_search(method, start="a + b")
    loaded = from_bytes(search.to_bytes())
    assert loaded.stop_reason is None
    assert snapshot_search(loaded.run(50)) == snapshot_search(search.run(50))


def test_a_new_process_continues_exactly(tmp_path):
    searches = {
        tmp_path / f"{method}.srlang": make_search(method, constraints=CONSTRAINTS, views=True)
        for method in METHODS
    }
    searches[plain := tmp_path / "plain.srlang"] = make_search(complexity="nodes", loss="mse")
    for path, search in searches.items():
        search.run(500).save(path)
    code = "import sys, srlang\nfor p in sys.argv[1:]: srlang.load(p).run(500).save(p)"
    assert run_python(code, *searches).returncode == 0
    assert weakly_dominates(searches[plain].front, srlang.load(plain).front)
    for path, search in searches.items():
        assert snapshot_search(srlang.load(path)) == snapshot_search(search.run(500))


@pytest.mark.parametrize(("method", "setting"), CASES)
def test_history_and_front_come_back_without_the_cache(method, setting):
    search = make_search(method, **SETTINGS[setting]).run(700)
    rebuilt = from_bytes(search.to_bytes(cache=False))
    before, after = search.engine.archive.history, rebuilt.engine.archive.history
    assert dump_formulas(rebuilt)[:3] == dump_formulas(search)[:3]
    for index in search.engine.archive.front.get_indices():
        assert after.get_view_values(index).tolist() == before.get_view_values(index).tolist()
        assert after.entries[index].loss == pytest.approx(before.entries[index].loss)
    assert weakly_dominates(search.front, rebuilt.front)
    assert rebuilt.run(300).evaluations == 1000
    assert rebuilt.engine.view.best_objective <= search.engine.view.best_objective * (1 + 1e-6)


def test_the_front_of_very_large_data_comes_back_without_the_cache():
    search = make_search(rows=40_000).run(600)
    assert weakly_dominates(search.front, from_bytes(search.to_bytes(), cache=False).front)


def test_the_longest_formulas_come_back_without_the_cache():
    search = make_search("gp", max_size=200, fit_iterations=1).run(30)
    assert search.engine.view.history.get_column("length").max() > 150
    assert dump_formulas(from_bytes(search.to_bytes(cache=False))) == dump_formulas(search)


def test_a_rebuilt_enumeration_ends_without_repeating_itself():
    whole = make_search("exhaustive", max_size=5).run()
    half = make_search("exhaustive", max_size=5).run(whole.evaluations // 2)
    rest = from_bytes(half.to_bytes(), cache=False).run()
    assert rest.stop_reason == "exhausted"
    assert rest.evaluations == pytest.approx(whole.evaluations, rel=0.02)


@pytest.mark.parametrize("loss", ["poisson", "bernoulli", "gaussian"])
def test_likelihoods_and_labels_come_back(loss):
    frame = make_table().rename(columns={"a": "T, K", "b": "θ"})
    target = {"poisson": frame.y.round(), "bernoulli": np.where(frame.y > 1.5, "yes", "no")}
    frame["y"] = target.get(loss, frame.y)
    search = srlang.fit(frame, "y", loss=loss, evaluations=300, progress=False)
    for use_cache in True, False:
        loaded = from_bytes(search.to_bytes(), cache=use_cache)
        assert loaded.problem.data.classes == search.problem.data.classes
        assert loaded.front.equals(search.front)


def test_pickle_and_deepcopy_give_independent_searches():
    search = make_search().run(200)
    copies = [pickle.loads(pickle.dumps(search)).run(100), copy.deepcopy(search).run(100)]
    assert search.evaluations == 200
    assert (
        snapshot_search(copies[0]) == snapshot_search(copies[1]) == snapshot_search(search.run(100))
    )


def test_a_file_needs_no_other_file_and_names_no_folder(tmp_path):
    directory = tmp_path / "private"
    directory.mkdir()
    (directory / "d.csv").write_text("Pump trial\n\n" + make_table().to_csv(index=False))
    (directory / "inner.constraints").write_text("positive f\n")
    (directory / "my.constraints").write_text('include "inner.constraints"\nmonotone_inc(a)\n')
    (directory / "my.rules").write_text('include "algebra"\nrule twice: ?a + ?a => 2*?a\n')
    options = {"rules": directory / "my.rules", "constraints": directory / "my.constraints"}
    search = srlang.fit(
        directory / "d.csv", evaluations=50, checkpoint=directory / "c.srlang", **options
    )
    content = (directory / "c.srlang").read_bytes()
    directory.rename(tmp_path / "gone")
    loaded = from_bytes(content).run(10)
    assert b"private" not in content
    assert "'d.csv'" in loaded.notes[0]
    assert (loaded.problem.rules, loaded.problem.constraints) == (
        search.problem.rules,
        search.problem.constraints,
    )
    assert loaded.options.checkpoint is None


def test_load_takes_only_the_options_of_a_run():
    content = make_search(seconds=100).run(20).to_bytes()
    assert from_bytes(content, evaluations=30, workers=1).run().evaluations == 50
    with pytest.raises(SrlangError, match="'max_size' cannot change"):
        from_bytes(content, max_size=30)
    with pytest.raises(SrlangError, match="Did you mean 'workers'"):
        from_bytes(content, n_jobs=2)


@pytest.mark.parametrize("cache", [True, False])
@pytest.mark.parametrize("sigma", ["dy", 0.05])
def test_new_rows_are_weighed_as_before(sigma, cache):
    rows = make_table_with_sigma()
    search = srlang.fit(rows, "y", features=["a", "b"], sigma=sigma, evaluations=200)
    loaded = from_bytes(search.to_bytes(cache=cache))
    assert loaded.best.score(rows) == pytest.approx(search.best.loss)
    pd.testing.assert_frame_equal(loaded.top(3, by=rows), search.top(3, by=rows))
    assert loaded.evaluations_saved == search.evaluations_saved > 0


def test_every_field_of_the_data_comes_back():
    data = make_search(views=True, sigma=0.1).problem.data
    data = replace(data, stated_units={"a": "m/s", "array": "kg"}, notes=("A note.",))
    loaded = from_bytes(srlang.Search(data).to_bytes()).problem.data
    np.testing.assert_equal(asdict(loaded), asdict(data))
