"""The workbench's results: the front, queries, own formulas, and the pages about a model."""

import io
import re

import numpy as np
import pandas as pd
import pytest
import workbenches
from matplotlib.figure import Figure
from matplotlib.mathtext import MathTextParser
from workbenches import (
    fit_custom_formula,
    get_card_text,
    get_snippet,
    get_text,
    make_table,
    open_page,
    run_search,
    select_option,
    wait_until,
    wait_until_idle,
)

import srlang
from srlang import SrlangError
from srlang.results.front import Reporter
from srlang.ui.notebook.model_lists import select_least_infeasible
from srlang.ui.notebook.typed_values import parse_parameters

make = workbenches.make
pytestmark = pytest.mark.filterwarnings("ignore:.*contradict")


def test_an_own_formula_has_its_errors_and_sliders(make):
    data = make_table()
    bench = make(data, constraints="monotone_inc(x) on [0, 9]")
    results = bench.results
    fit_custom_formula(bench, "a*x + b*z + c")
    design = np.column_stack([data.x, data.z, np.ones(60)])
    values, (squares,), *_ = np.linalg.lstsq(design, data.y)
    errors = np.sqrt(np.diag(np.linalg.inv(design.T @ design)) * squares / 57)
    shown = get_text(open_page(bench, results.parameters).table)
    assert f"{values[0]:.6g}{errors[0]:.2g}" in shown and "proved" in get_card_text(bench)
    before = open_page(bench, results.shape).picture.value
    results.shape.sliders["z"].handle.value = 0
    assert wait_until_idle(bench) and results.shape.picture.value != before
    fit_custom_formula(bench, "a*x +")
    assert "column 6" in get_text(results.formula_page.message)
    results.formula_page.formula.value = "a*x"
    assert not get_text(results.formula_page.message)


def test_an_own_formula_is_marked_when_its_problem_changes(make):
    bench = make(make_table(), constraints="monotone_inc(x)")
    results = bench.results
    fit_custom_formula(bench, "a*x")
    bench.constraints_editor.area.value = "monotone_dec(x)"
    assert "Changed since: constraints" in get_text(wait_until_idle(bench).results.outdated)
    open_page(bench, results.parameters).round_parameters()
    assert "Rounded" in get_card_text(wait_until_idle(bench)) and "constraints" in get_text(
        results.outdated
    )
    bench.constraints_editor.area.value = "monotone_inc(x)  # as it was"
    assert not get_text(wait_until_idle(bench).results.outdated)
    select_option(bench.forms.data.target, "z")
    assert "Changed since: target" in get_text(wait_until_idle(bench).results.outdated)
    fit_custom_formula(bench, "a*x")
    assert not get_text(results.outdated)


def test_intervals_have_the_digits_they_need_and_rounding_can_be_made_finer(make):
    lines = pd.DataFrame({"n": range(10), "y": 656.2791 + 0.0008 * np.array([1, -1] * 5)})
    bench = make(lines, features="n")
    fit_custom_formula(bench, "a")
    page = open_page(bench, bench.results.parameters)
    assert "656.2785 to 656.2797" in get_text(page.table)  # ± 2.262 * 0.0008 / 3
    for digits, rounded in (2, 660), (5, 656.28):
        page.digits.value = digits
        page.round_parameters()
        assert wait_until_idle(bench).model.params["a"] == rounded


def test_a_proof_shows_its_region_on_badge_and_plot(make):
    bench = make(make_table(), constraints="monotone_inc(x)\nconvex(z) on [-5, 5]")
    model = fit_custom_formula(bench, "a*x*z")
    low, high = model.data_ranges["z"]
    assert re.search(
        rf"monotone_inc\(x\) for .*z in \[{low:.4g}, {high:.4g}\]", get_card_text(bench)
    )
    for z, is_outside in (3, False), (-2, True):
        ax = model.plot_shape("x", at={"z": z}, ax=Figure().subplots())
        assert any("not proved here" in note.get_text() for note in ax.texts) == is_outside


@pytest.mark.parametrize(
    "constraints, region",
    [
        (
            "domain x in [1, 5], z in [1, 5], x < z\npositive f",
            "for z in [1, 5], x in [1, 5], x < z",
        ),
        ("domain z in [1, 5]\nlimit f -> 0 as x -> inf", "for z in [1, 5]"),
        ("domain z in [1, 5]\nf = z where x = 1", "for z in [1, 5]"),
        ("uses x", ""),
    ],
)
def test_a_badge_names_only_the_ranges_that_its_claim_is_about(constraints, region):
    model = srlang.refit("z/x", make_table(), constraints=constraints)
    assert model.verdicts[0].region == region


def test_the_nearest_to_feasible_fails_the_fewest_constraints():
    constraints = "monotone_dec(x)\nmonotone_dec(z)"
    models = [
        srlang.refit(formula, make_table(), constraints=constraints)
        for formula in ("2*x", "2*x + z")
    ]
    assert select_least_infeasible(models) is models[0]


def test_the_candidates_are_listed_and_drawn(make):
    bench = run_search(make(make_table().head(7), "y", features="x"))
    page, sources = bench.results.candidates, bench.results.sources
    assert list(page.list.models) == bench.search.candidates and len(page.list.models) > 1
    assert f" {bench.search.best.probability:.0%} " in page.list.select.options[0][0]
    page.list.select.index = 1
    sources.selected_index = sources.children.index(page)
    assert wait_until_idle(bench).model is bench.search.candidates[1] and page.picture.value


def test_an_own_formula_keeps_within_bounds(make):
    bench = make(make_table())
    model = fit_custom_formula(bench, "a*x + b*z", "a = 1 in [0, 3/2], b")
    assert model.params["a"] == pytest.approx(1.5)
    fit_custom_formula(bench, "a*x + b*z", "c in [0, 1]")
    assert "no parameter 'c'" in get_text(bench.results.formula_page.message)


def test_what_is_copied_is_the_model_and_the_front(make):
    data, names = make_table(), {}
    bench = run_search(make(data))
    model = bench.model
    assert get_snippet(bench, "LaTeX") == f"$$y = {model.latex()}$$"
    assert get_snippet(bench, "LaTeX, symbolic") == f"$$y = {model.latex(symbolic=True)}$$"
    assert get_snippet(bench, "Formula") == model.formula
    exec(get_snippet(bench, "Python"), names)
    np.testing.assert_allclose(names["model"](data.x, data.z), model.predict(data))
    exec(get_snippet(bench, "SymPy"), names)
    assert names["model"].equals(model.sympy())
    for form in "C", "Fortran", "Julia", "JAX", "PyTorch", "Excel":
        assert get_snippet(bench, form) == model.to_code(form.lower().removeprefix("py"))
    assert "x from A2, z from B2" in get_text(bench.results.copy.hint)
    front = pd.read_csv(io.StringIO(get_snippet(bench, "Front as CSV")))
    pd.testing.assert_frame_equal(front, bench.search.front)


def test_every_page_is_painted_without_the_shared_parser_of_mathematics(make, monkeypatch):
    monkeypatch.setattr(MathTextParser, "parse", lambda _, text, *__, **___: 1 / 0)
    data = make_table().assign(
        x=np.geomspace(1, 1e6, 60), y=lambda new: new.x**2, lab=["a", "b"] * 30
    )
    bench = run_search(make(data, "y", view="lab", method="nsga2", population=100))
    results = bench.results
    results.sources.selected_index = results.sources.children.index(results.candidates)
    for page in results.pages.children:
        open_page(bench, page)
    assert results.fit.value and results.progress.objectives.value and results.shape.picture.value
    assert get_text(results.parameters.table)
    assert "def model_2(" in get_snippet(bench, "Python") and "// view 'b'" in get_snippet(
        bench, "C"
    )


def test_building_blocks_new_data_and_rule_counts(make):
    bench = run_search(make(make_table(), rules=["default", "rule idle: tan(atan(?a)) => ?a"]))
    search, query = bench.search, bench.results.query
    query.find_blocks()
    assert all(pattern in get_text(query.blocks) for pattern in search.building_blocks().pattern)
    make_table().assign(y=lambda old: old.y + 1).to_csv("new.csv", index=False)
    query.by.value = "new.csv"
    query.find_top()
    assert f"{search.top(by='new.csv').new_loss.iloc[0]:.4g}" in query.list.select.options[0][0]
    name, count = max(search.rule_counts.items(), key=lambda item: item[1])
    assert f"0idle{count:,}{name}" in get_text(bench.rule_counts)


def test_old_answers_to_a_query_are_marked(make):
    bench = run_search(make(make_table()))
    query = bench.results.query
    query.find_top()
    assert query.list.models and not get_text(wait_until_idle(bench).results.query.outdated)
    run_search(bench)
    assert "found after 300 evaluations" in get_text(query.outdated)
    query.pattern.value = "?a +"
    assert "earlier question" in get_text(query.outdated)
    query.find_top()
    assert "column" in get_text(query.message) and not query.list.models


def test_a_query_leaves_a_running_search_running(make):
    bench = make(make_table(), evaluations=10**9, max_size=30)
    query = bench.results.query
    query.find_top()
    assert "no search" in get_text(query.message)
    bench.start()
    wait_until(lambda: bench.results.model and bench.search.evaluations > 500)
    query.pattern.value, query.count.value = "?a + ?b", "3"
    query.find_top()
    assert len(query.list.models) == 3 and bench.running
    bench.pause()
    wait_until_idle(bench)
    query.list.select.index = 2
    assert wait_until_idle(bench).model is query.list.models[2]


def test_parameters_are_read_as_typed_or_refused():
    starts, bounds = parse_parameters(" a=-1e3, `k 1` in [-inf, 2*pi], a in [-1e4, 0], c,")
    assert starts == {"a": -1000, "k 1": None, "c": None}
    assert bounds == {"k 1": (-np.inf, 2 * np.pi), "a": (-10_000, 0)}
    for faulty in "a > 0", "a = b", "a in [0]", "a = 1 b = 2", "a =":
        with pytest.raises(SrlangError):
            parse_parameters(faulty)


def test_an_own_formula_comes_with_its_warnings_and_notes(make):
    x = np.geomspace(1, 1000, 60)
    noise = np.random.default_rng(0).normal(0, 0.05, 60)
    bench = make({"x": x, "y": 3 * x * np.exp(noise)})
    fit_custom_formula(bench, "a*x")
    assert "relative terms" in get_text(bench.results.notes)
    assert "set Loss to mse" in get_text(bench.results.notes)
    assert not get_text(bench.results.warnings)
    bench = make({"x": x[:15], "y": 200 * x[:15]})
    fit_custom_formula(bench, "log(sqrt(exp(b*x)) + x)", "b = 100")
    assert "did not converge" in get_text(bench.results.warnings)


def test_the_front_does_not_invite_a_start_while_results_are_prepared(make, monkeypatch):
    bench, messages, get_report = make(make_table()), [], Reporter.get_report
    assert "press Start" in get_text(wait_until_idle(bench).results.front.message)

    def record_message(reporter):
        messages.append(get_text(bench.results.front.message))
        return get_report(reporter)

    monkeypatch.setattr(Reporter, "get_report", record_message)
    run_search(bench)
    assert "Preparing the results…" in messages
    assert not any("Start" in message for message in messages)
    assert not get_text(bench.results.front.message)


def test_an_own_formula_is_compared_with_the_best(make):
    bench = run_search(make(make_table()))
    page, sources = bench.results.formula_page, bench.results.sources
    sources.selected_index = sources.children.index(page)
    own = fit_custom_formula(bench, "a*x + b")
    expected = srlang.compare_models([own, bench.search.best])
    assert f"yours<1%{expected.aic[0]:.1f}{expected.bic[0]:.1f}" in get_text(page.comparison)
    select_option(bench.forms.data.target, "z")
    fit_custom_formula(bench, "a*x + b")
    assert "other data" in get_text(page.comparison)


def test_derived_quantities_are_estimated(make):
    bench = make(make_table())
    a, b = fit_custom_formula(bench, "a*x + b*z").params.values()
    form = open_page(bench, bench.results.parameters).quantities
    form.point.value = "z = 2"
    for kind, text, expected in [
        (0, "a/b", a / b),
        (1, "8", (8 - 2 * b) / a),
        (2, "1, 3", 4 * a + 4 * b),
    ]:
        form.kind.index, form.text.value = kind, text
        form.estimate()
        assert f"{expected:.6g}" in get_text(form.table) and not get_text(form.message)
    form.text.value = "1"
    form.estimate()
    assert "Type an area" in get_text(form.message)


def test_constraints_may_name_the_parameters_of_an_own_formula(make):
    table = make_table().assign(lab=list("abcdef") * 10)
    slopes = 2 + np.resize(np.linspace(-0.5, 0.5, 6), 60)
    bench = make(table.assign(y=table.y + (slopes - 2) * table.x), "y", view="lab")
    bench.constraints_editor.area.value = "random a\nshared b"
    assert get_text(bench.constraints_editor.message)
    model = fit_custom_formula(bench, "a*x + b*z")
    assert not get_text(bench.constraints_editor.message)
    shown = get_text(open_page(bench, bench.results.parameters).table)
    assert "spread over views" in shown and f"{model.parameter_table().spread['a']:.3g}" in shown
