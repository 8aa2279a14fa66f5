"""Checkpoints are written as a search runs, are resumed, and are never lost."""

import json
import os
import signal

import pytest
from saved_files import edit_manifest, read_members
from searches import (
    CONSTRAINTS,
    make_search,
    make_table,
    snapshot_search,
)

import srlang
from srlang import SrlangError
from srlang.api import from_bytes
from srlang.search.budget import ProgressBar
from srlang.ui.cli import main


def test_checkpoints_are_written_during_a_run_and_continue_exactly(tmp_path, monkeypatch):
    path, seen = tmp_path / "c.srlang", []
    monkeypatch.setattr(
        ProgressBar, "update", lambda _: path.exists() and seen.append(path.read_bytes())
    )
    search = make_search(checkpoint=path, checkpoint_seconds=0).run(300)
    monkeypatch.undo()
    midway = from_bytes(seen[len(seen) // 2])
    assert midway.stop_reason == "interrupted"
    assert snapshot_search(midway.run(300 - midway.evaluations)) == snapshot_search(search)
    assert snapshot_search(srlang.load(path)) == snapshot_search(search)
    srlang.load(path, checkpoint=path).run(5)
    assert srlang.load(path).evaluations == 305


def test_ctrl_c_writes_a_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(ProgressBar, "update", lambda _: signal.raise_signal(signal.SIGINT))
    search = make_search(checkpoint=tmp_path / "c.srlang").run()
    assert search.stop_reason == "interrupted"
    assert snapshot_search(srlang.load(tmp_path / "c.srlang")) == snapshot_search(search)


def test_a_failing_checkpoint_warns_once_and_keeps_the_search(tmp_path):
    (directory := tmp_path / "usb").mkdir()
    search = make_search(checkpoint=directory / "c.srlang", checkpoint_seconds=0)
    directory.rmdir()
    with pytest.warns(UserWarning, match="checkpoint failed") as caught:
        search.run(200)
    assert (len(caught), search.evaluations) == (1, 200)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "c.srlang"


def test_a_script_run_again_ends_as_if_it_had_not_crashed(path):
    def script(evaluations, **options):
        return make_search(
            checkpoint=path, constraints=CONSTRAINTS, evaluations=evaluations, **options
        )

    script(600).run(250)
    resumed = script(600, workers=1).run()
    assert snapshot_search(resumed) == snapshot_search(
        make_search(constraints=CONSTRAINTS).run(600)
    )
    assert "250 evaluations" in resumed.notes[0]
    for evaluations in 600, 100:
        finished = script(evaluations).run()
        assert (snapshot_search(finished), finished.stop_reason) == (
            snapshot_search(resumed),
            "evaluations",
        )
    assert finished.run().evaluations == 700
    assert script(100).run(30).evaluations == srlang.load(path).evaluations == 730


def test_the_seconds_in_a_checkpoint_count_too(path):
    path.write_bytes(
        edit_manifest(make_search().run(50).to_bytes(), lambda m: m.update(seconds=99.9))
    )
    spent = make_search(checkpoint=path, seconds=90).run()
    assert (spent.evaluations, spent.stop_reason) == (50, "seconds")
    assert make_search(checkpoint=path, seconds=100.2).run().evaluations > 50
    assert json.loads(read_members(path.read_bytes())["manifest.json"])["seconds"] > 100.1


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"rows": 41}, "data differ"),
        ({"sigma": 0.1}, "data differ"),
        ({"features": ["a"]}, "columns or labels differ"),
        ({"seed": 1}, f"seed={os.environ.get('SRLANG_TEST_SEED', 0)}"),
        ({"operators": "+ *"}, "operators="),
        ({"rules": None}, "rules differ"),
        ({"constraints": "monotone_dec(a)"}, "constraints differ"),
        ({"constraints": "monotone_inc(a)\ndomain b in [0, 9]"}, "constraints differ"),
        ({"constraints": "monotone_inc(a)\nlet c = a/b"}, "constraints differ"),
    ],
)
def test_the_checkpoint_of_another_problem_is_refused_and_kept(path, change, cause):
    options = {"checkpoint": path, "constraints": "monotone_inc(a)"}
    make_search(**options).run(30)
    content = path.read_bytes()
    with pytest.raises(SrlangError, match=f"c.srlang' holds another search: .*{cause}"):
        make_search(**options | change)
    assert path.read_bytes() == content


def test_comments_and_the_order_of_operators_make_no_other_problem(path):
    make_search(checkpoint=path, constraints="positive f", operators="+ * exp").run(30)
    repeated = make_search(checkpoint=path, constraints="# new\n\npositive f", operators="exp * +")
    assert repeated.evaluations == 30


def test_an_empty_checkpoint_is_used_and_a_damaged_one_is_kept(path):
    path.touch()
    make_search(checkpoint=path).run(30)
    path.write_bytes(damaged := path.read_bytes()[:-50])
    with pytest.raises(SrlangError, match="truncated"):
        make_search(checkpoint=path)
    assert path.read_bytes() == damaged


def test_a_loaded_search_resumes_only_a_checkpoint_that_continues_it(path, tmp_path):
    make_search(evaluations=200).run(100).save(start := tmp_path / "start.srlang")
    srlang.load(start, checkpoint=path).run(50)
    assert srlang.load(start, checkpoint=path).run().evaluations == 300
    assert srlang.load(path, checkpoint=path).run().evaluations == 500
    srlang.load(path, checkpoint=start).run(1)
    assert srlang.load(start).evaluations == 501
    make_search().inject("a*b").run(600).save(start)
    with pytest.raises(SrlangError, match="another course"):
        srlang.load(start, checkpoint=path)


def test_a_revised_search_goes_on_writing_its_checkpoint(path):
    search = make_search(checkpoint=path).run(100).revise(constraints="positive f")
    search.reconfigure(checkpoint=path).run(10)
    assert srlang.load(path).problem.constraints == search.problem.constraints


def test_of_two_searches_with_one_checkpoint_the_second_leaves_it_alone(path):
    first, second = make_search(checkpoint=path), make_search(checkpoint=path, seed=1)
    first.run(100)
    with pytest.warns(UserWarning, match="Another search has written"):
        second.run(200)
    assert snapshot_search(srlang.load(path)) == snapshot_search(first)


def test_the_estimator_resumes_on_the_same_rows_only(path):
    y = (X := make_table()).pop("y")
    estimator = srlang.SymbolicRegressor(checkpoint=path, evaluations=200).fit(X, y)
    assert estimator.set_params(evaluations=50).fit(X, y).search_.evaluations == 200
    with pytest.raises(SrlangError, match="data differ"):
        estimator.fit(X[1:], y[1:])


def test_the_command_line_resumes(path, tmp_path, capsys):
    make_table().to_csv(data := tmp_path / "d.csv", index=False)
    command = ["fit", str(data), "--checkpoint", str(path), "--evaluations"]
    assert (main([*command, "100"]), main([*command, "150"])) == (0, 0)
    assert "Resumed" in capsys.readouterr().err
    assert main([*command, "150", "--max-size", "9"]) == 2
    assert srlang.load(path).evaluations == 150
