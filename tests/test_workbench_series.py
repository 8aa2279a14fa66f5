"""Time series in the workbench: their columns, claims, results, files and calls."""

import numpy as np
import pandas as pd
import pytest
import workbenches
from workbenches import (
    assert_same_search,
    fit_custom_formula,
    get_card_text,
    get_snippet,
    get_text,
    open_page,
    open_search,
    run_fit_snippet,
    run_search,
    save_search,
    select_option,
    upload_files,
    wait_until,
    wait_until_idle,
)

import srlang
from srlang.dynamics.ode_search import OdeSearch
from srlang.ui.notebook.constraint_menu import SYSTEM_ENTRIES

make = workbenches.make
EQUATIONS = "rates of change, of a time series"


def make_decay_table():
    """A turns into B at the rate 0.5, in two experiments whose rows are shuffled."""
    random, t = np.random.default_rng(0), np.tile(np.linspace(0, 6, 15), 2)
    start = np.repeat([2.0, 3.0], 15)
    A, B = start * np.exp(-0.5 * t), start * (1 - np.exp(-0.5 * t)) + 0.5
    table = pd.DataFrame({"batch": np.repeat(["u", "v"], 15), "t": t, "A": A, "B": B})
    table[["A", "B"]] += random.normal(0, 0.01, (30, 2))
    return table.sample(frac=1, random_state=0)


def test_from_an_upload_to_a_saved_system_and_its_call(make):
    bench, table = make(), make_decay_table()
    upload_files(bench, {"decay.csv": table.to_csv(index=False).encode()})
    select_option(bench.forms.data.target, EQUATIONS)
    series, results = bench.forms.data.series, bench.results
    assert (series.time.choice, series.run.choice) == ("t", "batch")
    assert series.states.selected == ["A", "B"]
    system = run_search(bench).model
    assert system is bench.search.best and system.states == ("A", "B")
    assert system.simulate([0, 2], {"A": 1, "B": 0}).A[2] == pytest.approx(np.exp(-1), rel=0.05)
    assert open_page(bench, results.trajectories).value
    assert open_page(bench, results.phase).picture.value
    assert "Initial states" in get_text(open_page(bench, results.parameters))
    assert get_snippet(bench, "Python") == system.to_code("python", "model")
    results.sources.selected_index = results.sources.children.index(results.front)
    assert list(wait_until_idle(bench).results.front.list.models) == bench.search.models

    bench.forms.menu.shape.value = "conserves"
    bench.forms.menu.add.click()
    assert "Changed: constraints" in get_text(bench.pending)
    assert "proved" in get_card_text(run_search(bench))
    save_search(bench, "decay")
    opened = open_search(make(), "decay")
    opened.forms.data.read()
    assert not get_text(opened.pending) and opened.model.formulas == bench.model.formulas
    assert opened.constraints_editor.area.value.strip() == "conserved A + B"
    assert opened.data.t.tolist() == pytest.approx(table.t.tolist())
    assert_same_search(bench.search, run_fit_snippet(opened))


def test_the_kind_of_search_follows_the_target(make):
    bench = run_search(make(make_decay_table(), "B"))
    search, operators = bench.search, bench.forms.options.controls["operators"]
    select_option(bench.forms.data.target, EQUATIONS)
    assert wait_until_idle(bench).model is None and "abs" in operators.selected
    assert bench.toolbar.main.description == "New search"
    bench.undo.click()
    assert wait_until_idle(bench).model is search.best and "abs" not in operators.selected
    assert not get_text(bench.pending)


def test_a_column_has_one_role(make):
    form = make(
        make_decay_table().assign(u=1.5), states="A,B", run="batch", sigma={"A": 0.1}
    ).forms.data
    assert "no error bars for the state 'B'" in get_text(form.message)
    form.series.sigma.value = "0.01"
    for name in "B", "t":
        form.series.inputs.buttons[name].value = True
    assert (form.validated.states, set(form.validated.inputs)) == (("A",), {"B", "t"})
    form.series.states.buttons["B"].value = True
    assert (form.validated.states, form.validated.inputs) == (("A", "B"), ("t",))
    for name in "A", "B":
        form.series.states.buttons[name].value = False
    assert "No state is chosen" in get_text(form.message)
    with pytest.raises(srlang.SrlangError, match="no target"):
        make(make_decay_table(), "A", order=1)


@pytest.mark.parametrize("order", [1, 2])
def test_the_menus_write_valid_claims_about_a_system(make, order):
    bench = make(make_decay_table().rename(columns={"A": "[A], mM"}), run="batch", order=order)
    menu, editor = bench.forms.menu, bench.constraints_editor
    menu.equation.index = 1
    for shape in SYSTEM_ENTRIES:
        menu.shape.value, editor.area.value = shape, ""
        menu.add.click()
        assert editor.area.value and not get_text(editor.message)
    menu.shape.value, editor.area.value = "decreasing in", ""
    menu.variable.index = 1
    menu.low.value, menu.high.value = "0", "5"
    menu.add.click()
    assert editor.area.value == "monotone_dec(B) for B" + "'" * order + " on [0, 5]\n"
    assert not get_text(editor.message)


def test_own_equations_may_have_a_hidden_state(make):
    table = make_decay_table().query("batch == 'u'")[["t", "B"]]
    bench = make(table, order=1, constraints="nonnegative A, B")
    page = bench.results.formula_page
    fit_custom_formula(bench, "A = -k*A\nB' = k*A")
    assert "With Order set to 1" in get_text(page.message)
    page.initial.value = "A = 2"
    system = fit_custom_formula(bench, "A' = -k*A\nB' = k*A", "k in [0, inf]")
    assert system.params["k"] == pytest.approx(0.5, rel=0.05) and system.feasible


def test_a_paused_search_for_a_system_spends_the_rest_of_its_budget(make):
    bench = make(make_decay_table(), run="batch", evaluations=10**7)
    bench.start()
    wait_until(lambda: bench.search and bench.search.evaluations)
    bench.pause()
    assert "Paused" in get_text(wait_until_idle(bench).toolbar.status)
    assert "may give other systems" in get_snippet(bench, "srlang.fit_ode call")
    assert bench._runner._remaining == (10**7 - bench.search.evaluations, None)


@pytest.mark.parametrize(
    "roles",
    [
        {"run": "batch", "sigma": {"A": 0.1, "B": "error"}, "inputs": ["t"]},
        {"view": "batch", "order": 2},
        {"time": "date", "run": "batch", "inputs": ["error"]},
    ],
    ids=str,
)
def test_every_role_of_a_column_survives_saving(make, roles):
    table = make_decay_table().assign(error=np.linspace(0.1, 0.2, 30))
    table["date"] = pd.Timestamp("2024-03-01") + pd.to_timedelta(round(table.t * 100), "h")
    options = {"states": ["B", "A"], "constraints": "monotone_dec(A) for A'"} | roles
    OdeSearch(table, **options).save("a.srlang")
    bench = open_search(make(), "a")
    data, expected = bench.forms.data.read(), bench.search.problem.trajectories
    assert not get_text(bench.pending) and not get_text(bench.constraints_editor.message)
    for name in "times", "input_values", "offsets", "view_of_run", "sigma", "source_rows":
        np.testing.assert_equal(getattr(data, name), getattr(expected, name))
    np.testing.assert_equal(data.values, expected.values[:, :2])
