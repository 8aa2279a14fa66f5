"""The manual is true: its recipes give what they say, its examples run, and its links resolve."""

import doctest
import re
import shlex
import shutil
from pathlib import Path
from types import SimpleNamespace

import matplotlib.pyplot as plt
import nbformat
import numpy as np
import pytest
from pytest import approx

import srlang
from srlang.search.budget import RunStopReason
from srlang.ui.cli import main

ROOT = Path(__file__).parents[1]
DOCS, TUTORIALS = ROOT / "docs", ROOT / "notebooks"
PAGES = sorted(DOCS.glob("*.md"))


def read_text(path):
    if path.suffix == ".ipynb":
        cells = nbformat.read(path, as_version=4).cells
        return "\n\n".join(cell.source for cell in cells if cell.cell_type == "markdown")
    return path.read_text(encoding="utf-8")


def find_code_blocks(text, language="python"):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.S | re.M)


def run(text):
    """The variables that the text's Python examples leave, when they are run in order."""
    names = {"__name__": "manual"}
    for block in find_code_blocks(text):
        if block.startswith(">>>"):
            session = doctest.DocTestParser().get_doctest(block, {}, "", None, 0)
            assert not doctest.DocTestRunner(verbose=False).run(session).failed
        else:
            exec(block, names)
    return SimpleNamespace(**names)


@pytest.fixture(autouse=True)
def beside_the_tutorials_files(tmp_path, monkeypatch):
    for ending in "csv", "rules", "constraints":
        for path in TUTORIALS.glob(f"*.{ending}"):
            shutil.copy(path, tmp_path)
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


IMPORTS, *_sections = re.split(r"^## ", read_text(DOCS / "recipes.md"), flags=re.M)
RECIPES = {section.splitlines()[0]: section for section in _sections}
CHECKS = {}


def register_check(title):
    return lambda function: CHECKS.setdefault(title, function)


def assert_law(model, law, parameters, rel, **inputs):
    """The model has the law's count of numbers, and its values on inputs beyond the data."""
    columns = {name: np.array(values, float) for name, values in inputs.items()}
    assert model.predict(columns) == approx(law(**columns), rel=rel), model
    assert len(model.params) == parameters, model


@register_check("Relative errors")
def check_relative_errors(made):
    assert_law(made.search.best, lambda x: 3 * x**-1.7, 2, 0.1, x=[0.01, 1, 1e6])
    assert "proportional" in " ".join(made.search.notes)


@register_check("A few rows")
def check_few_rows(made):
    assert_law(made.search.best, lambda c: 10 * c / (2 + c), 2, 0.02, c=[0, 0.1, 100])
    assert 0.5 < made.saturation.reduced_chi2 < 2 and made.power.reduced_chi2 > 100


@register_check("Categories")
def check_categories(made):
    assert list(made.search.best.params) == ["p1", "p2"]
    for view, k in {"Pt": 1.5, "Pd": 0.8, "Ni": 0.3}.items():
        found = made.search.best.views[view]
        assert_law(found, lambda t, k=k: 2.4 * np.exp(-k * t), 2, 0.1, t=[-1, 0, 6])
        assert made.model.params["k"][view] == approx(k, rel=0.03)
    assert list(set(made.model.params["c0"].values())) == approx([2.4], rel=0.01)


@register_check("Subjects from a population")
def check_population(made):
    table = made.model.parameter_table()
    assert [*table.value, table.spread["ed50"]] == approx([80, 12, 0.35], rel=0.15)
    assert np.ravel(made.model.predict_interval([12])) == approx([27, 55], rel=0.1)


@register_check("A rate law from a time course")
def check_rate_law(made):
    assert len(made.system.params) == 2, made.system
    assert made.forecast["n"].tolist() == approx([1, 5 / (1 + 4 * np.exp(-1.6)), 5], rel=0.02)


@register_check("A state that you cannot measure")
def check_hidden_state(made):
    assert made.system.params == approx({"b": 0.002, "g": 0.45}, rel=0.1)
    assert made.system.initial_states["S"].item() == approx(800, rel=0.1)


@register_check("A dose–response curve")
def check_dose_response(made):
    assert [made.ed50.value, made.ed50.low, made.ed50.high] == approx([4.7, 3.5, 6.2], abs=0.05)
    assert made.table.lack_of_fit_p.min() > 0.1 and made.table.probability[1] > 0.5


@register_check("Several targets")
def check_several_targets(made):
    inputs = {"A": [0.1, 10], "B": [10, 0.1]}
    assert_law(made.models["rate_1"], lambda A, B: 3.2 * A * B, 1, 0.01, **inputs)
    assert_law(made.models["rate_2"], lambda A, B: 0.7 * A**2, 1, 0.01, **inputs)


@register_check("An asymptote")
def check_asymptote(made):
    assert [verdict.status for verdict in made.search.best.verdicts] == ["proved"] * 2
    soon, late = made.search.best.predict({"t": [10, 1e6]})
    assert soon == approx(86, abs=2) and late == approx(100)


@register_check("A point on the curve")
def check_point(made):
    near, pure = made.search.best.predict({"x": [0.9, 1]})
    assert near == approx(1.013, abs=0.003) and pure == approx(1, rel=1e-11)


@register_check("Units")
def check_units(made):
    def period(length, g):
        return 2 * np.pi * np.sqrt(length / g)

    assert_law(made.search.best, period, 1, 0.01, length=[1, 60], g=[1.62, 24.8])


@register_check("A known outer form")
def check_outer_form(made):
    def rate(T, c):
        return 2e6 * np.exp(-40_000 / (8.314 * T)) * c / (0.8 + c)

    assert_law(made.search.best, rate, 3, 0.03, T=[280, 400], c=[0.01, 100])
    assert made.search.best.params["E"] == approx(40_000, rel=0.01)


@register_check("When to doubt `best`")
def check_ambiguity(made):
    near, far = np.transpose([m.predict({"pressure": [2, 40]}) for m in made.search.candidates])
    assert np.ptp(near) < 0.1 and np.ptp(far) > 1
    assert_law(made.settled.best, lambda pressure: 5 / (4 / pressure + 1), 2, 0.03, pressure=[1e3])


@register_check("To a paper or to C")
def check_paper(made):
    assert made.model.params == approx({"c0": 3, "k": 0.8}, rel=0.02)
    assert list(made.model.parameter_table().index) == ["c0", "k"]
    assert re.search(r"c_\{0\}.*-k", made.model.latex(symbolic=True))
    assert "double decay(double t)" in made.model.to_code("c", name="decay")


@register_check("Coming from PySR")
def check_pysr(made):
    assert made.regressor.model_.formula == "x1**2 + 1.7*cos(x3)"


@pytest.mark.parametrize("title", RECIPES)
def test_a_recipe_gives_what_it_says(title):
    CHECKS[title](run(IMPORTS + RECIPES[title]))


@pytest.mark.parametrize(
    "page", [p.name for p in PAGES if p.name != "recipes.md" and find_code_blocks(read_text(p))]
)
def test_a_pages_examples_run(page):
    run(read_text(DOCS / page))


def test_the_first_commands_succeed():
    for line in find_code_blocks(read_text(DOCS / "cli.md"), "sh")[0].splitlines():
        assert main(shlex.split(line, comments=True)[1:]) == 0, line


def test_the_api_page_has_every_public_name():
    words = set(re.findall(r'`"?(\w+)', read_text(DOCS / "api.md")))
    assert not {*srlang.__all__, *RunStopReason} - words


def read_prose(path):
    return re.sub(r"^```.*?^```", "", read_text(path), flags=re.S | re.M)


def list_anchors(path):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", read_prose(path), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_and_anchors_resolve():
    broken = []
    for path in [*ROOT.glob("*.md"), *PAGES, TUTORIALS / "README.md", *TUTORIALS.glob("*.ipynb")]:
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", read_prose(path)):
            target = path.parent / file if file else path
            if not target.exists() or (anchor and anchor not in list_anchors(target)):
                broken.append(f"{path.name}: {file}#{anchor}")
    assert not broken
