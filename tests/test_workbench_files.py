"""Saving and opening in the workbench, and the call that repeats a search."""

from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
import workbenches
from workbenches import (
    BUDGET,
    assert_same_search,
    fit_custom_formula,
    get_snippet,
    get_text,
    make_table,
    open_search,
    run_fit_snippet,
    run_search,
    save_search,
    select_option,
    set_options,
    upload_files,
    wait_until_idle,
)

import srlang
from srlang import SrlangError
from srlang.ui.notebook import script_export

make = workbenches.make


def test_a_search_opens_with_the_controls_as_saved(make):
    make_table().assign(lab=["a", "b"] * 30, error=0.1).to_csv("pump.csv", index=False)
    first = run_search(make("pump.csv", "y", view="lab", sigma="error"))
    set_options(first, evaluations="500")
    run_search(first)
    first.constraints_editor.area.value = "convex(x)  # not yet applied\n"
    save_search(first, "pump")
    second = open_search(make(), "pump.srlang")
    form = second.forms.data
    assert second.forms.options.controls["evaluations"].value == "500"
    assert second.constraints_editor.area.value == "convex(x)  # not yet applied\n"
    assert (form.sigma.choice, form.view.choice) == ("error", "lab")
    assert form.path.value == "pump.csv (from pump.srlang)"
    assert "Changed: constraints" in get_text(second.pending)
    assert_same_search(run_search(first).search, run_search(second).search)
    assert wait_until_idle(make(first.search)).model is first.search.best


def test_constraints_for_other_data_are_not_saved_with_a_search(make):
    first = run_search(make(make_table()))
    select_option(first.forms.data.target, "z")
    first.constraints_editor.area.value = "negative f"
    save_search(first, "a")
    assert "for other data" in get_text(first.search_files.message)
    second = open_search(make(), "a")
    assert (second.forms.data.target.choice, second.constraints_editor.area.value) == ("y", "")


@pytest.mark.parametrize(
    "noted",
    [
        [],
        {"data": 1, "checkpoint": "other.srlang", "edits": "text"},
        {"edits": {"checkpoint": "other.srlang", "method": "none", "seed": [], "rules": 1}},
        {"edits": {"constraints": "INCLUDE “other.constraints”"}},
        {"formula": {"formula": 1}, "revisions": [[0, {"rules": "include 'other.rules'"}], 7]},
    ],
)
def test_faulty_notes_in_a_file_are_ignored(make, noted):
    search = srlang.Search(make_table())
    search.annotations["workbench"] = noted
    search.save("a.srlang")
    bench = open_search(make(), "a")
    assert not get_text(bench.pending) and not bench.forms.description.settings["checkpoint"]


def test_a_checkpoint_goes_on_being_written(make):
    srlang.fit(make_table(), evaluations=BUDGET, checkpoint="run.srlang", progress=False)
    bench = open_search(make(), "run")
    set_options(bench, checkpoint="run.srlang")
    run_search(bench)
    assert srlang.load("run.srlang").evaluations == 2 * BUDGET
    run_search(open_search(make(), "run"))  # now it remembers that it is a checkpoint
    assert srlang.load("run.srlang").evaluations == 3 * BUDGET


def test_an_upload_is_not_mistaken_for_the_servers_file_of_that_name(make):
    make_table().to_csv("pump.csv", index=False)
    bench, own = make("pump.csv"), make_table().assign(y=lambda old: -old.y)
    upload_files(bench, {"pump.csv": own.to_csv(index=False).encode()})
    bench.forms.data.load_file()
    assert (bench.data.y < 0).all()
    assert_same_search(run_search(bench).search, run_fit_snippet(bench))
    assert "needs the 60 rows of 'pump.csv'" in get_snippet(bench, "srlang.fit call")
    call = get_snippet(bench, "srlang.fit call")
    bench.close()
    make("pump.csv")
    with pytest.raises(SrlangError, match="No workbench holds"):  # as after a restart
        exec(call, {})


def test_the_call_names_a_file_only_while_it_holds_the_same_rows(make):
    make_table().to_csv("pump.csv", index=False)
    bench = run_search(make("pump.csv", constraints="positive f\nmonotone_inc(x)  # it's known"))
    assert "fit(\n    'pump.csv'," in get_snippet(bench, "srlang.fit call")
    assert_same_search(bench.search, run_fit_snippet(bench))
    make_table().head(30).to_csv("pump.csv", index=False)
    bench.refresh()
    assert_same_search(bench.search, run_fit_snippet(bench))


def test_the_call_names_a_variable_only_while_it_holds_the_same_rows(make, monkeypatch):
    data = make_table()
    monkeypatch.setattr(
        script_export, "get_ipython", lambda: SimpleNamespace(user_ns={"data": data})
    )
    whole, part = run_search(make(data)), run_search(make(data[data.x > 2]))
    assert "fit(\n    data," in get_snippet(whole, "srlang.fit call")
    assert_same_search(part.search, run_fit_snippet(part))
    data.loc[0, "y"] = 100
    whole.refresh()
    assert_same_search(whole.search, run_fit_snippet(whole))


def test_the_call_repeats_a_search_of_arrays(make):
    X, y = make_table().to_numpy()[:, :2], make_table().y.to_numpy()
    bench = run_search(make(X, y, sigma=0.5, validation=0.2))
    assert_same_search(bench.search, run_fit_snippet(bench))


def test_the_call_repeats_an_opened_search(make):
    save_search(run_search(make(make_table().assign(lab=["a", "b"] * 30), "y", view="lab")), "a")
    bench = run_search(open_search(make(), "a"))
    assert "srlang.load('a.srlang')" in get_snippet(bench, "srlang.fit call")
    assert_same_search(bench.search, run_fit_snippet(bench))


def test_several_files_are_views(make):
    bench, content = make(), make_table().to_csv(index=False).encode()
    form, files = bench.forms.data, dict.fromkeys(["run_a.csv", "run_b.csv"], content)
    for name in files:
        Path(name).write_bytes(content)
    form.path.value = "run_*.csv"
    form.load_file()
    assert list(form.validated.view_names) == ["run_a", "run_b"] and "2 views" in get_text(
        form.summary
    )
    assert "['run_a.csv', 'run_b.csv']" in get_snippet(run_search(bench), "srlang.fit call")
    upload_files(bench, files)
    assert "uploaded" in form.path.value and not get_text(bench.pending)


def test_saving_never_silently_overwrites(make, tmp_path):
    editor = make(make_table(), constraints="convex(x)").constraints_editor
    files, path = editor.files, tmp_path / "a.constraints"
    path.write_text("concave(z)\n")
    files.name.value = "a"
    files.save()
    assert "exists" in get_text(files.message) and path.read_text() == "concave(z)\n"
    files.open_file()
    assert editor.area.value == "concave(z)\n"
    editor.append_line("positive f")
    files.save()
    assert path.read_text() == "concave(z)\npositive f\n"
    path.write_text("# edited elsewhere")
    files.save()
    assert path.read_text() == "# edited elsewhere"
    files.replace.click()
    assert "positive f" in path.read_text()
    editor.undo.click()
    assert editor.area.value == "convex(x)\n"
    files.name.value = "nowhere/a"
    files.save()
    assert "Cannot write" in get_text(files.message)


def test_includes_are_found_beside_their_file(make, tmp_path):
    (tmp_path / "lab").mkdir()
    (tmp_path / "lab/a.constraints").write_bytes(b'include "b.constraints"\r\nconvex(x)\r\n')
    (tmp_path / "lab/b.constraints").write_text("positive f")
    editor = make(make_table(), constraints="lab/a.constraints").constraints_editor
    assert [c.text for c in editor.loaded.constraints] == ["positive f", "convex(x)"]


@pytest.mark.parametrize(
    "options",
    [
        {"sigma": {"y": "w", "x": 0.01}},
        {"loss": "w*abs(f - y)"},
        {"validation": "lab"},
        {"time": "w", "features": ["x"]},
        {"loss": "relative", "max_size": None},
    ],
    ids=str,
)
def test_every_part_of_a_column_survives_saving(make, options):
    data = make_table().assign(w=lambda old: old.z / 20, lab=list("abcd") * 15)
    first = run_search(make(data, "y", **options))
    assert_same_search(first.search, run_fit_snippet(first))
    save_search(first, "a")
    second = open_search(make(), "a")
    assert second.data.y.tolist() == data.y.tolist()
    second.forms.data.read()  # from the columns that the file holds
    assert not get_text(second.pending)
    assert_same_search(run_search(first).search, run_search(second).search)


@pytest.mark.filterwarnings("ignore:.*contradict")
def test_the_call_of_an_opened_search_has_its_revisions(make):
    first = run_search(make(make_table()))
    first.constraints_editor.area.value = "monotone_dec(x)"
    save_search(run_search(first), "a")
    second = open_search(make(), "a")
    call = get_snippet(second, "srlang.fit call")
    assert "search.revise(constraints='monotone_dec(x)')" in call and "missing" not in call
    assert_same_search(first.search, run_fit_snippet(second))
    srlang.load("a.srlang").revise(constraints="positive f").save("b.srlang")
    call = get_snippet(open_search(second, "b"), "srlang.fit call")
    assert "constraints='positive f'" in call and "revise" not in call and "missing" in call


def test_open_keeps_the_own_formula_and_explains_an_empty_checkpoint_box(make):
    first = run_search(make(make_table(), checkpoint="progress.srlang"))
    model = fit_custom_formula(first, "a*x + b*z", "b in [0, 0.5]")
    save_search(first, "a")
    for bench in first, make():
        assert open_search(bench, "a").model.params == pytest.approx(model.params)
        assert bench.results.formula_page.parameters.value == "b in [0, 0.5]"
        assert not bench.forms.options.controls["checkpoint"].value
        assert "cannot overwrite 'progress.srlang'" in get_text(bench.search_files.message)


@pytest.mark.parametrize("trials", ["n", "20"])
def test_trials_are_typed_and_survive_saving(make, trials):
    table = pd.DataFrame({"dose": range(6), "n": 20, "dead": [1, 4, 9, 13, 18, 20]})
    first = make(table, features=["dose"])
    set_options(first, loss="binomial")
    assert "Under Trials" in get_text(first.forms.data.message)
    first.forms.data.trials.value = trials
    assert_same_search(run_search(first).search, run_fit_snippet(first))
    save_search(first, "a")
    second = open_search(make(), "a")
    second.forms.data.read()
    assert second.forms.data.trials.value == trials and not get_text(second.pending)
    assert second.data.dead.tolist() == table.dead.tolist()
