"""A search repeats, whatever the threads and pauses, and can be stopped, revised and kept small."""

import gc
import signal
import threading
import weakref

import numpy as np
import pytest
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
from srlang.search.budget import ProgressBar

SETTINGS = {
    "plain": {},
    "constrained": {"constraints": CONSTRAINTS},
    "large": {"rows": 2500, "validation": 0.2},
    "published": {"as_published": True, "constraints": "monotone_inc(a)", "fit_iterations": 2},
}


@pytest.mark.parametrize("method", METHODS)
def test_the_same_seed_repeats_and_two_seeds_differ(method):
    first, repeated, other = (make_search(method, seed=seed).run(400) for seed in (5, 5, 6))
    assert snapshot_search(first) == snapshot_search(repeated)
    assert first.front.equals(repeated.front)
    assert dump_formulas(first) != dump_formulas(other)


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("method", METHODS)
def test_neither_threads_nor_pauses_change_the_result(method, setting):
    whole = make_search(method, workers=1, **SETTINGS[setting]).run(600)
    divided = make_search(method, workers=3, **SETTINGS[setting])
    for part in 1, 2, 130, 67, 400:
        divided.run(part)
        assert divided.front is not None  # nor does looking
    assert whole.evaluations == 600
    assert snapshot_search(divided) == snapshot_search(whole)
    assert divided.stop_reason == "evaluations"


def test_a_run_that_ends_by_the_clock_continues_to_the_same_result():
    search = make_search().run(seconds=0.02)
    assert search.stop_reason == "seconds"
    assert snapshot_search(search.run(300)) == snapshot_search(
        make_search().run(search.evaluations)
    )


def test_ctrl_c_keeps_the_front_and_the_run_continues_to_the_same_result(monkeypatch):
    search, handler = make_search(constraints=CONSTRAINTS), signal.getsignal(signal.SIGINT)

    def press_ctrl_c(_):
        if search.evaluations > 300:
            signal.raise_signal(signal.SIGINT)

    with monkeypatch.context() as patch:
        patch.setattr(ProgressBar, "update", press_ctrl_c)
        search.run(1_000_000)
    assert search.stop_reason == "interrupted"
    assert 300 < search.evaluations < 1000
    assert signal.getsignal(signal.SIGINT) is handler
    reference = make_search(constraints=CONSTRAINTS).run(search.evaluations)
    assert search.front.equals(reference.front)
    assert snapshot_search(search.run(500)) == snapshot_search(reference.run(500))


def test_stop_ends_a_run_in_another_thread_which_meanwhile_refuses_changes(monkeypatch, tmp_path):
    search, under_way = make_search(), threading.Event()
    monkeypatch.setattr(ProgressBar, "update", lambda _: under_way.set())
    thread = threading.Thread(target=search.run, args=(10**9,))
    thread.start()
    try:
        assert under_way.wait(300)
        for change in search.run, search.revise, lambda: search.save(tmp_path / "s.srlang"):
            with pytest.raises(srlang.SrlangError, match="is running"):
                change()
        assert len(search.front)
    finally:
        search.stop()
        thread.join()
    assert search.stop_reason == "interrupted"
    assert snapshot_search(search.run(200)) == snapshot_search(
        make_search().run(search.evaluations)
    )


@pytest.mark.parametrize("method", METHODS)
def test_revise_judges_what_was_evaluated_by_the_new_constraints(method):
    search = make_search(method).run(600)
    with pytest.warns(UserWarning, match="monotone_dec"):
        search.revise(constraints="monotone_dec(b)")
    assert search.evaluations == 600
    grid = {"a": np.full(50, 2.0), "b": np.linspace(*search.problem.data.ranges["b"], 50)}
    for model in search.run(200).models:
        assert model.feasible
        assert (np.diff(model.predict(grid)) <= 1e-12).all()


@pytest.mark.parametrize("rows", [40, 2500])
def test_revising_the_rules_keeps_the_front(rows):
    search = make_search(rows=rows).run(1500)
    front = search.front
    assert weakly_dominates(front, search.revise(rules=None).front)


def test_a_refused_revision_changes_nothing():
    search = make_search().run(100)
    with pytest.raises(srlang.SrlangError, match="max_size"):
        search.revise(max_size=5)
    with pytest.raises(srlang.SrlangError, match="depth"):
        search.revise(constraints="monotone_inc(depth)")
    assert snapshot_search(search.run(100)) == snapshot_search(make_search().run(200))


def test_constraints_that_the_data_contradict_are_warned_of():
    with pytest.warns(UserWarning, match="negative f") as caught:
        make_search(constraints="negative f")
    assert caught[0].filename.endswith("searches.py")


def test_a_small_memory_prunes_the_graph_and_never_loses_the_front():
    search, most_nodes, graphs = make_search(memory=1, max_size=20, complexity="nodes"), 0, []
    front = search.run(500).front
    for _ in range(10):
        graphs.append(search.run(1000).engine.proposer.novelty.graph)
        most_nodes = max(most_nodes, graphs[-1].node_count)
        assert weakly_dominates(front, front := search.front)
    assert len(set(graphs)) > 1
    assert most_nodes * graphs[-1].nodes.itemsize < 1.2e6


@pytest.mark.parametrize("validation", [0, 0.25])
@pytest.mark.parametrize("method", METHODS)
def test_the_front_never_gets_worse_as_a_run_goes_on(method, validation):
    # The loss is given: an inferred one may leave out a row, and then two fronts do not compare.
    search = make_search(method, views=True, validation=validation, complexity="nodes", loss="mse")
    front = search.run(100).front
    for _ in range(6):
        assert weakly_dominates(front, front := search.run(100).front)


@pytest.mark.parametrize("method", ["symregg", "nsga2", "nsga3", "exhaustive"])
def test_a_small_space_runs_out(method):
    x = np.linspace(-3, 3, 13)
    options = {"max_size": 5, "evaluations": 10**6, "progress": False}
    search = srlang.fit({"x": x, "y": 3 * x**2}, method=method, **options)
    assert search.stop_reason == "exhausted"
    assert search.best.loss < 1e-20
    assert search.evaluations == search.run().evaluations < 10**4


def test_an_enumeration_with_no_budget_runs_to_its_end(monkeypatch):
    monkeypatch.setattr("srlang.problem.options.DEFAULT_EVALUATIONS", 50)
    search = srlang.fit(make_table(), method="exhaustive", max_size=4, progress=False)
    assert search.stop_reason == "exhausted"
    assert search.evaluations > 50


@pytest.mark.parametrize("method", METHODS)
def test_a_dropped_search_frees_its_memory_without_the_collector(method):
    search = make_search(method, constraints=CONSTRAINTS).run(400)
    assert len(search.top(3)) and len(search.front)
    archive = weakref.ref(search.engine.archive)
    gc.disable()
    try:
        del search
        assert archive() is None
    finally:
        gc.enable()
