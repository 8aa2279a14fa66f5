"""Start, Pause, Continue and Reset, and what a change of the controls does to a search."""

import threading

import pytest
import workbenches
from workbenches import (
    BUDGET,
    TIMEOUT,
    assert_same_search,
    get_card_text,
    get_snippet,
    get_text,
    make_table,
    run_fit_snippet,
    run_search,
    select_option,
    set_options,
    wait_until,
    wait_until_idle,
)

import srlang
from srlang.search.engine import Engine

make = workbenches.make
pytestmark = pytest.mark.filterwarnings("ignore:.*contradict")


def test_start_gives_what_fit_gives(make):
    options = {"constraints": "monotone_inc(x) on [0, 9]", "max_size": 7, "seed": 3}
    bench = run_search(make(make_table(), **options))
    assert_same_search(
        bench.search, srlang.fit(make_table(), evaluations=BUDGET, progress=False, **options)
    )
    assert bench.model is bench.search.best and "proved" in get_card_text(bench)
    assert len(bench.results.front.list.select.options) >= len(bench.search.models)
    assert (bench.toolbar.main.description, bench.toolbar.bar.value) == ("Continue", 1)
    assert run_search(bench).search.evaluations == 2 * BUDGET


def test_pause_and_continue_spend_one_budget_and_the_call_repeats_it(make, monkeypatch):
    bench, advance = make(make_table(), evaluations=4000, constraints="positive f"), Engine.advance

    def advance_and_pause(engine, limit, should_stop, after_step):
        advance(engine, limit, should_stop, lambda: (after_step(), bench.pause()))

    with monkeypatch.context() as patch:
        patch.setattr(Engine, "advance", advance_and_pause)
        run_search(bench)
    assert "Paused" in get_text(bench.toolbar.status) and bench.search.evaluations < 4000
    assert_same_search(bench.search, run_fit_snippet(bench))
    assert run_search(bench).search.evaluations == 4000


def test_with_no_budget_a_search_ends_when_solved(make):
    bench = make(make_table().assign(y=lambda old: old.x * old.z), evaluations=None)
    assert run_search(bench).search.stop_reason == "solved"


def test_a_pause_before_the_first_formula_loses_nothing(make):
    bench = make(make_table())
    bench.start()
    bench.pause()
    assert run_search(wait_until_idle(bench)).search.evaluations in (BUDGET, 2 * BUDGET)


def test_another_budget_goes_to_the_same_search(make):
    bench = run_search(make(make_table()))
    search = bench.search
    set_options(bench, evaluations="500")
    assert run_search(bench).search is search and search.options.evaluations == 500
    assert_same_search(
        search, srlang.fit(make_table(), evaluations=BUDGET + 500, max_size=9, progress=False)
    )


def test_changed_constraints_judge_the_history_again(make):
    bench = run_search(make(make_table()))
    search = bench.search
    bench.constraints_editor.area.value = "monotone_dec(x)"
    assert "Changed: constraints" in get_text(bench.pending)
    assert "Out of date" in get_text(wait_until_idle(bench).results.outdated)
    run_search(bench)
    assert bench.search is search and search.evaluations == 2 * BUDGET
    assert not get_text(bench.pending) and not get_text(bench.results.outdated)
    assert [verdict.status for verdict in bench.model.verdicts] == ["proved"]
    assert_same_search(search, run_fit_snippet(bench))


def test_constraints_for_another_target_begin_a_new_search(make):
    bench = run_search(make(make_table()))
    old = bench.search
    select_option(bench.forms.data.target, "z")
    bench.constraints_editor.area.value = "positive f"
    assert bench.toolbar.main.description == "New search" and "target" in get_text(bench.pending)
    assert run_search(bench).search.target == "z" and len(bench.model.verdicts) == 1
    assert old.evaluations == BUDGET and not old.best.verdicts
    bench.toolbar.restore.click()
    assert bench.search is old


def test_changes_can_be_undone_by_hand_or_at_once(make):
    bench = run_search(make(make_table()))
    chip = bench.forms.data.inputs.buttons["z"]
    chip.value = False
    chip.value = True
    assert not get_text(bench.pending)
    chip.value = False
    set_options(bench, max_size="5")
    assert "Changed: inputs, max size" in get_text(bench.pending)
    bench.undo.click()
    assert chip.value and not get_text(bench.pending)
    assert run_search(bench).search.evaluations == 2 * BUDGET


def test_the_previous_search_comes_back_with_its_own_constraints_and_data(make):
    first = make_table()
    bench = run_search(make(first, constraints="monotone_inc(x)"))
    search = bench.search
    bench.toolbar.reset.click()
    assert wait_until_idle(bench).search is None and bench.model is None
    make_table(["a", "b", "c"]).to_csv("other.csv", index=False)
    bench.forms.data.path.value = "other.csv"
    bench.forms.data.load_file()
    bench.constraints_editor.area.value = "convex(a)"
    assert run_search(bench).search.target == "c"
    bench.toolbar.restore.click()
    assert (
        wait_until_idle(bench).model is search.best
        and bench.data is first
        and not get_text(bench.pending)
    )
    assert bench.constraints_editor.area.value.strip() == "monotone_inc(x)"
    assert [v.constraint.text for v in run_search(bench).model.verdicts] == ["monotone_inc(x)"]
    bench.toolbar.restore.click()
    assert (bench.forms.data.path.value, bench.search.target) == ("other.csv", "c")


def test_constraints_revised_from_python_are_kept(make):
    bench = run_search(make(make_table()))
    bench.search.revise(constraints="monotone_inc(x)")
    run_search(bench)
    assert [v.constraint.text for v in bench.search.best.verdicts] == ["monotone_inc(x)"]
    assert bench.constraints_editor.area.value.strip() == "monotone_inc(x)"


def test_an_error_in_the_background_is_shown_and_the_results_kept(make, monkeypatch):
    bench = run_search(make(make_table()))
    with monkeypatch.context() as patch:
        patch.setattr(Engine, "advance", lambda *_: 1 / 0)
        bench.start()
        assert bench.wait(TIMEOUT)
    assert "ZeroDivisionError" in get_text(bench.message) and bench.model is bench.search.best
    assert run_search(bench).search.evaluations == 2 * BUDGET


def test_two_workbenches_do_not_disturb_each_other(make):
    endless, short = make(make_table(), evaluations=10**9, max_size=30), make(make_table(), seed=1)
    endless.start()
    run_search(short)
    assert endless.running
    endless._view_count = 1
    endless._view_count = 0  # as when its output is cleared
    wait_until_idle(endless)
    standalone = srlang.fit(make_table(), evaluations=BUDGET, max_size=9, seed=1, progress=False)
    assert_same_search(short.search, standalone)
    wait_until(lambda: not any(t.name.startswith("srlang") for t in threading.enumerate()))


def test_a_refused_search_says_that_it_did_not_start(make):
    bench = run_search(make(make_table()))
    search = bench.search
    set_options(bench, start="x*x*x*x*x*x*x")
    bench.start()
    assert bench.wait(TIMEOUT) and "start formula" in get_text(bench.message)
    assert get_text(bench.toolbar.status).startswith("The search did not start.")
    assert bench.search is search


def test_a_search_that_adapts_its_loss_keeps_the_selection_and_its_call(make):
    table = make_table()
    table.loc[7, "y"] += 2
    bench = run_search(make(table))
    bench.results.front.list.select.index = 0
    selected = wait_until_idle(bench).model
    bench.search.run(900)
    bench.refresh()
    assert bench.search.problem.outliers and wait_until_idle(bench).model is selected
    assert "outlier: the row at index 7" in get_text(bench.results.notes)
    assert "is missing" not in get_snippet(bench, "srlang.fit call")
