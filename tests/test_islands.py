"""Searches on a real cluster of two processes on loopback."""

import os
import pickle
import signal
import threading
import time
from contextlib import contextmanager

import numpy as np
import pytest
from searches import CONSTRAINTS, METHODS, get_best_loss, make_search, make_table, weakly_dominates
from sklearn.base import clone

import srlang
from srlang.api import from_bytes
from srlang.expr.tape import to_tape
from srlang.language import parse_formula
from srlang.search.budget import ProgressBar
from srlang.search.formula_list import FormulaList
from srlang.search.islands.coordinator import SLICE_SIZE
from srlang.search.islands.fingerprints import hash_formulas

distributed = pytest.importorskip("distributed")

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}


def start_cluster(workers, **settings):
    status_page = {"dashboard_address": "127.0.0.1:0"}  # served even with no dashboard
    settings |= LOOPBACK | {"scheduler_kwargs": status_page}
    return distributed.LocalCluster(n_workers=workers, **settings)


@pytest.fixture(scope="module")
def client():
    make_search(constraints=CONSTRAINTS).run(10)  # so that the workers do not each compile
    with start_cluster(2) as workers, distributed.Client(workers, set_as_default=False) as client:
        yield client


def count_duplicates(search):
    """How many formulas are in the history again, other than for a better fit on the front."""
    archive = search.engine.archive
    firsts = np.unique(hash_formulas(archive.history), return_index=True)[1]
    return search.evaluations - len(np.union1d(firsts, archive.front.get_indices()))


def test_fingerprints_tell_forms_apart_but_not_orders_of_terms():
    groups = [
        ["a + (b + 2)", "(2 + a) + b", "b + a + 2"],
        ["a*b*sin(a)", "sin(a)*(b*a)"],
        *([text] for text in ["a", "b", "2", "3", "a - b", "b - a", "a/b", "a + b", "a*b"]),
        *([text] for text in ["a + a", "a*a", "(a + b)*2", "a + b*2", "a - (b - 2)", "a - b - 2"]),
        *([text] for text in ["sin(exp(a))", "exp(sin(a))", "sin(a + b)", "sin(a) + b"]),
    ]
    tapes = [[to_tape(parse_formula(text, "ab"), "ab") for text in group] for group in groups]
    marks = [set(hash_formulas(FormulaList(1, group)).tolist()) for group in tapes]
    assert all(len(group) == 1 for group in marks)
    assert len(set.union(*marks)) == len(groups)


@pytest.mark.parametrize("method", METHODS)
def test_islands_merge_into_one_search(client, method):
    options = {"constraints": "monotone_inc(a)", "complexity": "nodes"}
    search = make_search(method, client=client, **options).run(1500)
    assert (search.evaluations, search.stop_reason) == (1500, "evaluations")
    assert all(model.feasible for model in search.models)
    front = search.front
    assert search.run(700).evaluations == 2200
    assert weakly_dominates(front, search.front)
    assert method == "gp" or count_duplicates(search) == 0
    assert get_best_loss(search) < 0.5 * make_table().y.var()


def test_islands_rank_on_the_same_rows_as_home(client):
    search = make_search(client=client, rows=2500, validation=0.3, views=True).run(1000)
    merged = search.engine.archive.history
    judged_here = from_bytes(srlang.Search.to_bytes(search)).engine.archive.history
    for column in "loss", "held_out_loss":
        same = np.isclose(merged.get_column(column), judged_here.get_column(column))
        assert same.mean() > 0.95


def test_a_cluster_search_is_saved_revised_and_continued_with_or_without_it(client):
    search = make_search(client=client, complexity="nodes", loss="mse").run(1000)
    assert search.options.client is client
    assert pickle.loads(pickle.dumps(search.best)).formula == search.best.formula
    content = srlang.Search.to_bytes(search)
    for loaded in from_bytes(content), from_bytes(content, client=client):
        assert loaded.run(500).evaluations == 1500
        assert weakly_dominates(search.front, loaded.front)
    assert search.revise(constraints="monotone_inc(b)").run(300).best.feasible


def test_seconds_and_ctrl_c_end_a_run(client, monkeypatch):
    search = make_search(client=client).run(seconds=0.3)
    assert search.stop_reason == "seconds"
    with monkeypatch.context() as patch:
        patch.setattr(ProgressBar, "update", lambda _: signal.raise_signal(signal.SIGINT))
        assert search.run(10**9).stop_reason == "interrupted"
    assert search.evaluations + 100 == search.run(100).evaluations


def test_a_small_space_runs_out(client):
    search = make_search(client=client, max_size=4).run(10**6)
    assert search.stop_reason == "exhausted"
    assert get_best_loss(search) == pytest.approx(
        get_best_loss(make_search(max_size=4).run()), rel=0.05
    )


def test_the_estimator_shares_its_client_with_clones_but_not_with_pickles(client):
    frame = make_table()
    y = frame.pop("y")
    estimator = clone(srlang.SymbolicRegressor(client=client, evaluations=200)).fit(frame, y)
    assert estimator.search_.options.client is client
    assert pickle.loads(pickle.dumps(estimator)).predict(frame).shape == y.shape


@pytest.mark.parametrize("method", ["symregg", "exhaustive"])
def test_a_worker_killed_in_mid_run_costs_at_most_its_round(client, method, monkeypatch):
    client.wait_for_workers(2)
    options = {"max_size": 6, "operators": "+ - * / exp log"} if method == "exhaustive" else {}
    search = make_search(method, client=client, **options)
    living = client.run(os.getpid)

    def kill(_):
        if (
            len(living) == 2
            and search.evaluations > 500
            and (busy := search._runner.cluster.rounds)
        ):
            os.kill(living.pop(min(busy)), signal.SIGKILL)

    monkeypatch.setattr(ProgressBar, "update", kill)
    search.run(8000 if method == "symregg" else None)
    assert len(living) == 1
    assert count_duplicates(search) == 0
    if method == "symregg":
        assert search.evaluations == 8000
    else:
        standalone = make_search(method, **options).run().engine.archive.history
        assert search.stop_reason == "exhausted"
        found = np.isin(*map(hash_formulas, (standalone, search.engine.archive.history)))
        assert found.mean() > 1 - 0.25 * SLICE_SIZE / standalone.count  # no part is missing


@contextmanager
def pause_worker(client, addresses):
    """As for memory: Dask's own monitor sets and clears the status."""

    def set_threshold(dask_worker, fraction):
        dask_worker.memory_manager.memory_pause_fraction = fraction

    def wait_for(status):
        while any(client.scheduler_info()["workers"][at]["status"] != status for at in addresses):
            time.sleep(0.02)

    client.run(set_threshold, fraction=1e-9, workers=addresses)
    try:
        wait_for("paused")
        yield
    finally:
        client.run(set_threshold, fraction=0.8, workers=addresses)
        wait_for("running")


@pytest.mark.parametrize("method", ["symregg", "exhaustive"])
def test_a_paused_worker_is_passed_over(client, method):
    client.wait_for_workers(2)
    options = {"max_size": 6, "operators": "+ - * / exp log"} if method == "exhaustive" else {}
    begun, fresh = (make_search(method, client=client, **options) for _ in range(2))
    begun.run(300)
    with pause_worker(client, [min(client.nthreads())]):
        for search in begun, fresh:
            search.run(2000 if method == "symregg" else None)
            assert search.stop_reason == ("evaluations" if method == "symregg" else "exhausted")


def test_seconds_and_stop_hold_while_all_workers_are_paused(client):
    search = make_search(client=client).run(200)
    with pause_worker(client, list(client.nthreads())):
        assert search.run(seconds=0.3).stop_reason == "seconds"
        with pytest.warns(UserWarning, match="No worker"):
            assert make_search(client=client).run(seconds=0.3).stop_reason == "seconds"
        for waiting in search, make_search(client=client):
            threading.Timer(0.3, waiting.stop).start()
            assert waiting.run(10**9).stop_reason == "interrupted"
    assert search.evaluations + 3000 == search.run(3000).evaluations


def test_seconds_and_stop_hold_while_the_scheduler_is_silent(client, monkeypatch):
    search, answer = make_search(client=client).run(200), threading.Event()
    with monkeypatch.context() as patch:
        patch.setattr(client, "nthreads", answer.wait)
        assert search.run(seconds=0.3).stop_reason == "seconds"
        threading.Timer(0.3, search.stop).start()
        assert search.run(10**9).stop_reason == "interrupted"
    answer.set()


def test_an_adaptive_cluster_starts_a_worker():
    with (
        start_cluster(0, processes=False, protocol="tcp") as empty,
        distributed.Client(empty, set_as_default=False) as client,
    ):
        empty.adapt(minimum=0, maximum=1, interval="100ms")
        assert make_search(client=client).run(500).evaluations == 500


def test_injected_formulas_are_evaluated_on_a_cluster_too(client):
    search = make_search(client=client).run(50).inject("p*a/(q + a) + square(log(b))")
    assert search.run(1).evaluations == 51
    assert search.model(50).loss < 2 * 0.03**2


def test_losing_the_cluster_keeps_the_search(client):
    own = distributed.Client(client.cluster, set_as_default=False)
    search = make_search(client=own).run(200)
    own.close()
    with pytest.warns(UserWarning, match="The cluster failed"):
        search.run(10**9)
    assert search.stop_reason == "interrupted"
    assert from_bytes(srlang.Search.to_bytes(search)).run(50).evaluations >= 250


def test_a_cluster_with_no_workers_is_refused(monkeypatch):
    monkeypatch.setattr("srlang.search.islands.cluster.WORKER_TIMEOUT", 0.2)
    monkeypatch.setattr("srlang.search.islands.cluster._SCALE_UP_SECONDS", 0.2)
    with (
        start_cluster(0) as empty,
        distributed.Client(empty, set_as_default=False) as client,
        pytest.raises(srlang.SrlangError, match="no workers"),
    ):
        make_search(client=client).run()
