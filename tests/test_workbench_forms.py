"""The workbench's forms: data, options, constraints and units."""

import json
from pathlib import Path

import pytest
import workbenches
from workbenches import (
    fit_custom_formula,
    get_card_text,
    get_text,
    make_table,
    open_search,
    run_search,
    save_search,
    select_option,
    set_options,
    upload_files,
)

from srlang import SrlangError
from srlang.problem.options import SPECS
from srlang.ui.notebook.constraint_menu import ENTRIES

make = workbenches.make


def test_every_option_has_a_control_that_keeps_its_value(make):
    options = {
        "method": "nsga3", "as_published": True, "loss": "mae", "validation": 0.25, "seconds": 1.5,
        "max_params": 2, "start": ("a*x", "x + z"), "operators": "exp + *", "seed": 2**62 + 1,
    }  # fmt: skip
    form = make(make_table(), **options).forms.options
    other = {
        "rules",
        "constraints",
        "features",
        "sigma",
        "view",
        "time",
        "trials",
        "progress",
        "client",
    }
    assert set(form.controls) == set(SPECS) - other
    assert {name: form.get_settings()[name] for name in options} == options


SAT = "define sat(a, b) = a/(1 + b)"


@pytest.mark.parametrize("home", ["rules", "constraints"])
def test_a_defined_function_is_among_the_operators(make, home):
    bench = run_search(make(make_table(), operators="+ * sat", **{home: SAT}))
    assert bench.search.options.operators == "+ * sat"
    save_search(bench, "sat.srlang")
    assert (
        open_search(make(), "sat.srlang").forms.options.controls["operators"].selected[-1] == "sat"
    )

    bench = make(make_table())
    getattr(bench, f"{home}_editor").append_line(SAT)
    chips = bench.forms.options.controls["operators"].buttons
    assert bench.forms.description.settings["operators"] == SPECS["operators"].default
    for name, functions in ("exp", 1), ("sat", 0), ("exp", 0):
        chips[name].value = not chips[name].value
        assert len(run_search(bench).search.problem.space.functions) == functions


def test_rules_and_constraints_call_each_others_functions(make):
    bench = make(make_table(), rules="rule flat: sat(?a, 0) => ?a")
    assert "Unknown function 'sat'" in get_text(bench.rules_editor.message)
    bench.constraints_editor.append_line(SAT)
    assert run_search(bench).search
    bench.constraints_editor.replace("define sat(a, b) = a/(2 + b)")
    assert "'flat' is false" in get_text(bench.rules_editor.message)
    assert not get_text(bench.constraints_editor.message)


def test_a_bad_option_starts_nothing_and_its_error_goes_when_mended(make):
    bench = make(make_table())
    set_options(bench, seconds="long")
    assert "'seconds' must be a number" in get_text(bench.forms.options.message)
    bench.start()
    assert "blank for the default" in get_text(bench.message) and bench.search is None
    set_options(bench, seconds="")
    assert not get_text(bench.message) and not get_text(bench.forms.options.message)
    with pytest.raises(SrlangError, match="Did you mean 'max_size'"):
        make(make_table(), maxsize=3)


def test_errors_are_marked_at_their_line(make):
    bench = make(make_table(), constraints="convex(x)\nconvex(w)")
    editor = bench.constraints_editor
    assert (
        "line 2, column 8" in get_text(editor.message) and "<mark> 2</mark>" in editor.gutter.value
    )
    bench.start()
    assert "Unknown variable 'w'" in get_text(bench.message) and not bench.running
    editor.area.value = "convex(x)"
    assert not get_text(editor.message) and "<mark>" not in editor.gutter.value
    assert not get_text(bench.message)
    bench.rules_editor.area.value += "rule root: sqrt(?a^2) => ?a"
    assert "line 2" in get_text(bench.rules_editor.message)


def test_data_can_be_loaded_and_uploaded(make):
    bench = make()
    form = bench.forms.data
    bench.start()
    assert "no data" in get_text(bench.message)
    form.path.value = "pump.csv"
    form.load_file()
    assert "Cannot read" in get_text(form.file_message)
    make_table().assign(remark="ok").to_csv("pump.csv")
    form.load_file()
    assert (form.target.choice, form.inputs.selected) == ("y", ["x", "z"])
    assert not get_text(bench.message) and not get_text(form.file_message)
    upload_files(bench, {"b.csv": b"u;v;w\n1;2,5;3\n2;;4\n3;1,5;5"}, chunk_size=7)
    assert "line 3, column 'v'" in get_text(form.message)
    form.inputs.buttons["v"].value = False
    assert form.validated.features == ("u",) and not get_text(form.message)


def test_an_upload_that_is_empty_or_past_the_limit_is_refused(make):
    bench = make()
    form = bench.forms.data
    form.upload.channel.value = json.dumps({"files": [["huge.csv", 2**40]]})
    assert "'huge.csv' is larger than the limit" in get_text(form.file_message)
    upload_files(bench, {"empty.csv": b""})
    assert "empty" in get_text(form.file_message) and bench.data is None


@pytest.mark.parametrize("features", [None, ["z", "x", "w"]])
def test_a_column_tried_as_the_target_is_an_input_again(make, features):
    form = make(make_table().assign(w=lambda old: old.x**2), "y", features=features).forms.data
    select_option(form.target, "x")
    form.inputs.buttons["w"].value = False
    select_option(form.target, "y")
    assert form.inputs.selected == ["x", "z"] and set(form.validated.features) == {"x", "z"}


def test_advice_is_for_a_form(make):
    bench = make(make_table().assign(lab=["a", "b"] * 30), "y", features=["x"])
    for formula, parameters, advice in [
        ("a*z + x", "", "Click it under Inputs"),
        ("log(-x*x - a*a)", "", "type starting values"),
        ("a*x", "a in [2, 1]", "Write inf"),
        ("a*x", "x = 1", "turn the column off"),
    ]:
        fit_custom_formula(bench, formula, parameters)
        shown = get_text(bench.results.formula_page.message)
        assert advice in shown and not any(w in shown for w in ("params=", "features=", "None"))


def test_the_menus_write_valid_lines_whatever_the_names(make):
    bench = make(make_table(["a_$b", "<b>{x}</b>", "y"]))
    menu, editor = bench.forms.menu, bench.constraints_editor
    for shape in ENTRIES:
        menu.shape.value, editor.area.value = shape, ""
        menu.add.click()
        assert editor.area.value and not get_text(editor.message)
    menu.shape.value, editor.area.value = "increasing in", ""
    menu.add.click()
    menu.shape.value, menu.variable.index, menu.soft.value = "bounded along", 1, True
    menu.low.value, menu.high.value, menu.blanks[0].value = "0", "2*pi", "1"
    menu.add.click()
    assert editor.area.value.splitlines() == [
        "monotone_inc(`a_$b`)",
        "soft bounds f in [1, inf] where `<b>{x}</b>` in [0, 2*pi]",
    ]
    fit_custom_formula(bench, "a*`a_$b`")
    assert "`<b>{x}</b>`" in get_card_text(bench)
    menu.variable.index = 0
    assert menu.low.value == menu.high.value == ""


def test_stated_units_are_shown_and_apply_only_once_written(make):
    Path("fall.csv").write_text("t,g,h\n[s],[m/s^2],[m]\n1,9.8,4.9\n2,1.6,3.2\n3,3.7,16.6\n")
    bench = make("fall.csv", constraints="positive f")
    forms, editor = bench.forms, bench.constraints_editor
    assert forms.data.inputs.buttons["g"].description == "g [m/s^2]"
    assert len(editor.loaded.verifiable) == 1
    forms.units.write.click()
    forms.units.boxes["h"].value = "km"
    forms.units.write.click()
    assert editor.area.value == "positive f\nunits h: km, t: s, g: m/s^2\n"
    assert [v.status for v in fit_custom_formula(bench, "a*g*t^2").verdicts] == ["proved", "proved"]
    assert [v.status for v in fit_custom_formula(bench, "a*g*t").verdicts] == ["proved", "violated"]


def test_error_bars_of_inputs_are_typed_or_given(make):
    data = make_table().assign(dx=0.01, dy=0.05)
    given = make(data, "y", sigma={"y": "dy", "x": "dx", "z": 0.1}).forms.data
    assert (given.sigma.choice, given.input_bars.value) == ("dy", "x = dx, z = 0.1")
    typed = make(data, "y").forms.data
    select_option(typed.sigma, "dy")
    typed.input_bars.value = "x=dx, z=0.1"
    for form in given, typed:
        assert form.validated.input_sigma_sources == {"x": "dx", "z": 0.1}
        assert list(form.inputs.buttons)[:2] == form.inputs.selected == ["x", "z"]
    typed.input_bars.value = "q = dx"
    assert "'q'" in get_text(typed.message)


def test_the_loss_is_chosen_or_typed(make):
    bench = make(make_table().assign(w=2.0), "y")
    loss = bench.forms.options.controls["loss"]
    assert loss.value == "auto"
    loss.menu.value, loss.formula.value = "a formula", "w*abs(f - y)"
    assert bench.forms.data.inputs.selected == ["x", "z"]
    model = fit_custom_formula(bench, "a*x")
    assert model.loss == pytest.approx(2 * abs(model.predict(make_table()) - make_table().y).mean())
    loss.menu.value = "huber"
    assert bench.forms.description.settings["loss"] == "huber"


def test_the_units_boxes_keep_typed_units_and_belong_to_one_table(make):
    typed = "units L: m, `g, local`: m/s^2  # measured\npositive f\nunits L: m\n"
    bench = make(make_table(["L", "g, local", "T"]), constraints=typed)
    units, editor = bench.forms.units, bench.constraints_editor
    units.boxes["T"].value = "s"
    units.write.click()
    assert editor.area.value == "units L: m, `g, local`: m/s^2, T: s  # measured\npositive f\n"
    upload_files(bench, {"b.csv": b"L,T\n1,2\n2,4\n3,7"})
    assert not units.boxes["T"].value


@pytest.mark.parametrize("names", [["f", "g", "u"], ["k", "a"]])
def test_the_menus_write_valid_lines_whatever_the_columns(make, names):
    bench = make(make_table().iloc[:, : len(names)].set_axis(names, axis=1))
    menu, editor = bench.forms.menu, bench.constraints_editor
    for shape in ENTRIES:
        menu.shape.value, editor.area.value = shape, ""
        menu.add.click()
        assert menu.add.disabled == (shape == "symmetric in" and len(names) == 2)
        assert bool(editor.area.value) != menu.add.disabled and not get_text(editor.message)


def test_the_second_input_of_a_menu_is_another_one(make):
    bench = make(make_table())
    menu = bench.forms.menu
    menu.shape.value, menu.variable.index = "symmetric in", 1
    menu.add.click()
    assert bench.constraints_editor.area.value == "symmetric(z, x)\n"
