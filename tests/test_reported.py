"""Which model is reported, and how it is spelled."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import srlang
from srlang.expr.printing import to_text
from srlang.fitting.formula_fit import fit_formula, form_to_tape
from srlang.fitting.optimiser import OptimiserOptions
from srlang.language import parse_formula

QUIET = {"progress": False, "evaluations": 15_000}
PLANETS = Path(__file__).parents[1] / "notebooks" / "planets.csv"


@pytest.mark.parametrize("seed", range(2))
def test_a_law_beats_the_formulas_that_thread_a_few_rows(seed):
    search = srlang.fit(PLANETS, seed=seed, **QUIET)
    assert search.front["loss"].min() < search.best.loss / 10
    assert search.best.size <= 4
    assert search.best.predict({"distance": [100.0]})[0] == pytest.approx(1000, rel=1e-3)


def test_display_does_not_round_a_base_to_one():
    assert to_text(parse_formula("powabs(1.00024998, x)"), 4) == "powabs(1.00025, x)"
    assert to_text(parse_formula("0.99999124*x"), 4) == "0.9999912*x"
    assert to_text(parse_formula("1.0000000000000002*x + 1.2345"), 3) == "1*x + 1.23"


@pytest.mark.parametrize("offset", [1.0, 1e14])
@pytest.mark.filterwarnings("ignore:.*contradict")
def test_round_off_does_not_hide_a_broken_soft_constraint(offset):
    x = np.linspace(1, 8, 50)
    table = pd.DataFrame({"x": x, "y": -x})
    search = srlang.Search(table, constraints="soft monotone_inc(x) weight 5")
    tape = form_to_tape(srlang.refit("a - x - b", table).form, ["x"])
    values, probes = np.array([[offset + 0.5, offset]]), search.engine.archive.checker.probes
    fit = fit_formula(
        search.problem.all_rows, tape, values, OptimiserOptions(steps=0), probes=probes
    )
    assert fit.soft_factor == pytest.approx(6)


@pytest.mark.parametrize("seed", range(4))
def test_a_line_shows_its_slope_and_intercept(seed):
    x = np.linspace(1, 5, 30)
    best = srlang.fit({"x": x, "y": 3 * x + 2}, seed=seed, evaluations=3000, progress=False).best
    assert to_text(best.expr, best.digits) == "3*x + 2"


def test_a_formula_is_shown_with_the_digits_that_its_fit_needs():
    year = np.arange(1990.0, 2021)
    y = 354 + 1.5 * (year - 1990) + 0.017 * (year - 1990) ** 2
    y += np.random.default_rng(0).normal(0, 0.2, len(year))
    far, near = (srlang.refit("a*t^2 + b*t + c", {"t": t, "y": y}) for t in (year, year - 2005))
    assert near.digits == 4
    assert far.rounded(4).loss > 100 * far.loss
    assert far.rounded(far.digits).loss < 1.1 * far.loss
    shown = repr(far.rounded(far.digits).params["c"])
    assert shown in repr(far) and shown in far.latex() and shown in far._repr_html_()


def format_model(model):
    return to_text(model.expr, model.digits, model.features)


def test_what_is_shown_keeps_the_chi_square_of_the_small_values_too():
    x = np.linspace(0, 9.9, 40)
    y = (10.01234 - x) ** 6 * (1 + 0.01 * np.random.default_rng(0).normal(size=40))
    table = {"x": x, "y": y, "dy": 0.01 * y}
    model = srlang.refit("(a - x)^6", table, "y", sigma="dy")
    shown = srlang.refit(format_model(model), table, "y", sigma="dy")
    assert model.rounded(4).chi2 > 2 * model.chi2
    assert shown.chi2 < 1.06 * model.chi2


def test_what_is_shown_keeps_the_verdicts():
    x = np.linspace(0, 7, 30)
    y = (8.000002 - x) ** 1.115
    fitted = srlang.refit("(a - x)^b", {"x": x, "y": y}, constraints="positive f where x in [0, 8]")
    assert fitted.feasible and not fitted.rounded(4).feasible
    assert all(srlang.check(format_model(fitted), "positive f where x in [0, 8]"))
    assert "8.000002" in fitted.latex()


def test_the_short_numbers_of_exact_data_are_shown_in_full():
    x = np.linspace(1, 2, 20)
    assert "0.39894*x" in repr(srlang.refit("a*x", {"x": x, "y": 0.39894 * x}).snapped())
    assert "0.3989*x" in repr(srlang.refit("a*x", {"x": x, "y": 0.39894123 * x}))
