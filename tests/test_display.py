"""Text, HTML, plots and the cell magics."""

import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from IPython.core.interactiveshell import InteractiveShell
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

import srlang
from srlang import SrlangError
from srlang.language import load_constraints, load_rules, parse_formula
from srlang.models.model import Model

NAMES = ["a_$b", "<b>x</b>", "_$\\frac$"]
QUICK = {"evaluations": 1000, "progress": False, "workers": 1}


def make_table(rows=60, names=("x", "z", "y")):
    x, z, noise = np.random.default_rng(0).uniform(1, 5, (3, rows))
    return pd.DataFrame(dict(zip(names, (x, z, 2 * x + z + noise / 20), strict=True)))


def make_model(formula, data, **options):
    """A model with exactly these numbers."""
    problem = srlang.Search(data, **options).problem
    return Model(
        problem, parse_formula(formula, problem.data.features), np.zeros((problem.views, 0))
    )


def render_axes(plot, *arguments):
    ax = Figure().subplots()
    assert plot(*arguments, ax=ax) is ax
    ax.figure.savefig(io.BytesIO(), format="raw", dpi=30)
    return ax


def get_legend_texts(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def parse_html(thing):
    return BeautifulSoup(thing._repr_html_(), "html.parser")


@pytest.fixture(scope="module")
def search():
    data = make_table(names=NAMES).assign(remark="ok")
    constraints = "monotone_inc(`a_$b`) on [0.5, 9]\nsoft concave(`<b>x</b>`)"
    return srlang.fit(data, constraints=constraints, method="nsga2", population=100, **QUICK)


def test_text_has_all_that_a_reader_needs(search):
    text = str(search)
    assert "Target: `_$\\frac$`. Inputs: `a_$b`, `<b>x</b>`. 60 rows." in text
    assert "1,000 evaluations by nsga2; stopped: the budget of evaluations is spent" in text
    rows = [line for line in text.splitlines() if " yes " in line]
    shown = search.reporter.get_report().short_front
    assert [int(row[1:].split()[1]) for row in rows] == [model.size for model in shown]
    assert [row[0] == "*" for row in rows] == [model is search.best for model in shown]
    assert "proved    monotone_inc(`a_$b`) on [0.5, 9]" in text
    assert "Note: Left out column 'remark'" in text


def test_equal_searches_print_alike():
    first, second = (srlang.fit(make_table(), **QUICK) for _ in range(2))
    assert (str(first), first._repr_html_()) == (str(second), second._repr_html_())


@pytest.mark.filterwarnings("ignore:.*contradict")
def test_the_reason_is_given_when_nothing_is_best():
    options = {"operators": "+", "max_size": 1, "constraints": "strict convex(x)"}
    search = srlang.Search(make_table(), **options, **QUICK)
    assert "No formula has been evaluated yet" in str(search)
    render_axes(search.plot_front)
    search.run()
    for shown in str(search), parse_html(search).text:
        assert "No feasible formula" in shown and "strict convex(x)" in shown
    assert "No feasible" in render_axes(search.plot_front).get_title("left")
    assert "No feasible" in render_axes(search.plot_convergence).get_title("left")


def test_names_stay_text_in_html(search):
    for thing in search, search.best, search.best.verdicts[1], search.problem.constraints:
        page = parse_html(thing)
        assert "<b>x</b>" in page.text
        assert "x" not in [bold.text for bold in page.find_all("b")]
    # MathJax would typeset what stands between two dollars of one piece of text.
    prose = [
        piece for piece in parse_html(search).strings if not piece.startswith("$\\displaystyle")
    ]
    assert all(piece == "$" or piece.parent.name == "code" for piece in prose if "$" in piece)


def test_verdicts_rules_and_expressions_show_themselves():
    verdicts = srlang.check("x^2", "convex(x) on [-1, 1]\nmonotone_inc(x) on [-1, 1]")
    rows = [row.text for row in parse_html(verdicts).find_all("tr")]
    assert "proved" in rows[0] and "violated" in rows[1] and verdicts[1].reason in rows[1]
    rules = parse_html(load_rules(["algebra", "assume a: `<i>` + z => 1"]))
    assert "1 assumed" in rules.text and "`<i>` + z => 1" in rules.text and rules.details
    assert "0 constraints" in parse_html(load_constraints(None)).text
    assert r"\frac{x}{1 + x}" in parse_formula("x/(1 + x)")._repr_latex_()


def test_plots_of_a_search_show_its_numbers(search):
    front = render_axes(search.plot_front).lines[0].get_xydata()
    np.testing.assert_array_equal(front, search.front[["complexity", "loss"]])
    counts, losses = render_axes(search.plot_convergence).lines[0].get_data()
    assert counts[-1] == 1000 and (np.diff(counts) >= 0).all() and losses[-1] < losses[0]
    ticks = [tick.get_text() for tick in render_axes(search.plot_objectives).get_xticklabels()]
    assert len(ticks) == 4 and ticks[-1] == "complexity"
    with pytest.raises(SrlangError, match="nsga2"):
        srlang.Search(make_table()).plot_objectives()


def test_plots_label_names_as_typed(search):
    assert render_axes(search.plot_fit).get_ylabel() == NAMES[2]
    assert render_axes(search.plot_residuals).get_xlabel() == f"predicted {NAMES[2]}"
    assert render_axes(search.plot_shape, NAMES[1]).get_xlabel() == NAMES[1]


def test_residuals_are_in_units_of_the_error_bars():
    data = make_table().drop(columns="z")
    model = make_model("2*x", data, sigma=0.5)
    drawn = model.problem.data.restore_order(render_axes(model.plot_residuals).lines[0].get_ydata())
    np.testing.assert_allclose(drawn, (data.y - 2 * data.x) / 0.5)


def test_views_have_their_own_points_bars_and_curves():
    views = ["$b$", "_a", "c"]
    data = make_table().drop(columns="z").assign(lab=views * 20, error=0.1)
    search = srlang.fit(data, "y", view="lab", sigma="error", **QUICK)
    ax = render_axes(search.plot_fit)
    label = "95% prediction band" + ", over all formulas" * (len(search.best.mixture) > 1)
    assert get_legend_texts(ax) == [*views, label]
    assert sum(isinstance(each, LineCollection) for each in ax.collections) == 3
    for view, curve in zip(views, ax.lines[3:], strict=True):
        x, y = curve.get_data()
        np.testing.assert_allclose(y, search.best.predict({"x": x}, view=view))
    assert "$b$: p1 = " in str(search) or not search.best.params


def test_bands_are_the_models_intervals():
    data = make_table().drop(columns="z")
    model = srlang.refit("a*x + b", data)
    for plot, kind in (model.plot_fit, "prediction"), (model.plot_shape, "confidence"):
        x, y = render_axes(plot).collections[0].get_paths()[0].vertices.T
        low, high = model.predict_interval({"x": x}, kind=kind)
        assert (np.isclose(y, low) | np.isclose(y, high)).all()
    assert not render_axes(make_model("2*x", data).plot_fit).collections


def test_data_that_span_decades_get_logarithmic_axes():
    x = np.geomspace(1e-3, 1e3, 50)
    model = make_model("2*x", {"x": x, "y": 2.1 * x})
    fit, residuals = render_axes(model.plot_fit), render_axes(model.plot_residuals)
    assert (fit.get_xscale(), fit.get_yscale()) == ("log", "log")
    assert (residuals.get_xscale(), residuals.get_yscale()) == ("log", "linear")
    assert render_axes(make_model("2*x + z", make_table()).plot_fit).get_xscale() == "linear"


def test_a_million_rows_are_sampled_and_the_outlier_is_kept():
    data = make_table(1_000_000)
    data.loc[123_456, "y"] = 1e4
    points = render_axes(make_model("2*x + z", data).plot_fit).lines[0].get_ydata()
    assert len(points) < 5000 and points.max() == 1e4


@pytest.mark.filterwarnings("ignore:.*contradict")
def test_the_shape_covers_the_region_and_marks_the_witness():
    model = make_model("z*x*(14 - x)", make_table(), constraints="monotone_inc(x) on [0, 10]")
    witness, ax = model.verdicts[0].witness, render_axes(model.plot_shape)
    x, y = ax.lines[0].get_data()
    assert (x[0], x[-1]) == (0, 10)
    np.testing.assert_allclose(y, witness["z"] * x * (14 - x))
    assert ax.lines[-1].get_xdata() == [witness["x"]]
    assert get_legend_texts(ax)[-1] == "violated: monotone_inc(x) on [0, 10]"
    other = render_axes(model.plot_shape, "x", {"z": 2.5})
    np.testing.assert_allclose(other.lines[0].get_ydata(), 2.5 * x * (14 - x))
    assert "another slice" in get_legend_texts(other)[-1]


@pytest.mark.parametrize("formula", ["3", "log(x)", "1/(x - 3.0001)", "exp(exp(x))"])
def test_the_shape_of_a_wild_formula_on_an_endless_region(formula):
    model = make_model(formula, make_table(), constraints="positive f where x in [-inf, inf]")
    ax = render_axes(model.plot_shape, "x")
    assert np.isfinite([*ax.get_xlim(), *ax.get_ylim()]).all()
    assert ax.get_xlim()[0] < 1 and ax.get_xlim()[1] > 5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(("X",), "Did you mean 'x'"), (("x", {"w": 1}), "Unknown variable"), (("x", 2), "a dict")],
)
def test_bad_arguments_of_the_shape(arguments, message):
    with pytest.raises(SrlangError, match=message):
        make_model("x + z", make_table()).plot_shape(*arguments)


def test_matplotlib_loads_only_for_a_plot():
    code = "import sys, srlang.ui.display, srlang.ui.plots; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"matplotlib", "srlang.api", "srlang.models.model"} & set(loaded)


@pytest.fixture
def shell(tmp_path):
    shell = InteractiveShell.instance(ipython_dir=str(tmp_path))
    shell.run_line_magic("reload_ext", "srlang")
    yield shell
    InteractiveShell.clear_instance()


def test_magics_make_what_a_search_takes(shell):
    shell.run_cell("%%rules mine\nrule cancel: ?a/?a => 1 if ?a != 0").raise_error()
    shell.run_cell("%%constraints known\nmonotone_inc(x)\npositive y").raise_error()
    rules, constraints = shell.user_ns["mine"], shell.user_ns["known"]
    problem = srlang.Search(make_table(), rules=rules, constraints=constraints).problem
    assert [rule.name for rule in problem.rules.rules] == ["cancel"]
    assert [c.text for c in problem.constraints.constraints] == ["monotone_inc(x)", "positive y"]


def test_magics_call_each_others_functions(shell):
    for cell in [
        "%%constraints known\ndefine sat(a, b) = a/(2 + b)",
        "%%constraints known\ndefine sat(a, b) = a/(1 + b)",
        "%%rules mine\ndefine half(a) = a/2\nrule flat: sat(?a, 0) => ?a",
        "%%constraints more\nf >= half(x)",
        "%%rules other\ndefine sat(a) = tanh(a)",
    ]:
        shell.run_cell(cell).raise_error()
    rules, known, more = (shell.user_ns[name] for name in ("mine", "known", "more"))
    problem = srlang.Search(make_table(), rules=rules, constraints=[known, more]).problem
    assert set(problem.constraints.vocabulary.functions) == {"sat", "half"}


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("%%constraints known\nconvex(x)\nconvex(x", "%%constraints known, line 3"),
        ("%%rules mine\nrule root: sqrt(?a^2) => ?a", "line 2.*is false"),
        ("%%rules\nrule same: ?a*1 => ?a", "needs the name"),
        ("%%constraints a.b\nconvex(x)", "not 'a.b'"),
    ],
)
def test_magics_point_at_the_cells_own_lines(shell, cell, message):
    with pytest.raises(SrlangError, match=message):
        shell.run_cell(cell).raise_error()
