"""Regression tasks: guides work with every kind of knowledge, and their shared numerical parts."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lombscargle
from searches import dump_formulas

import srlang
from srlang.api import from_bytes
from srlang.expr.expression import parameter, variable
from srlang.expr.operators import evaluate
from srlang.fitting.periodogram import find_spectral_peaks
from srlang.language import parse_formula
from srlang.problem.options import Options
from srlang.problem.problem import Problem
from srlang.search.formula_list import FormulaList
from srlang.search.guides.scheduler import assign_sources
from srlang.search.guides.screening import ResidualScreen, orthonormalise

QUIET = {"workers": 1, "progress": False}
RESONANCE = "a/sqrt((b^2 - c^2)^2 + (d*c)^2)"


def build_table(law, row_count=400, seed=0):
    formula, random = parse_formula(law, "abcde"), np.random.default_rng(seed)
    columns = {name: random.uniform(1, 3, row_count) for name in sorted(formula.get_names())}
    return pd.DataFrame(columns | {"y": evaluate(formula, columns)})


def build_linear_table(seed, row_count=400):
    """Return inputs, a mean with eight weak effects, and noise."""
    random = np.random.default_rng(seed)
    data = pd.DataFrame(random.uniform(1, 3, (row_count, 10))).add_prefix("x")
    return data, data.to_numpy()[:, :8] @ np.linspace(0.6, 1.3, 8), random.normal(0, 0.1, row_count)


@pytest.mark.parametrize(
    ("form", "part"),
    [
        ("a*g(b)", "b^2 + 1"),
        ("a/(1 + g(b))", "sqrt(b)"),
        ("exp(-g(b)/a) - a", "log(b)"),
        ("sqrt(a + g(b))^3", "1/b"),
        ("a^g(b)", "b/2"),
        ("tanh(g(b)/a)", "b/3"),
    ],
)
def test_the_response_of_a_form_is_its_unknown_part(form, part):
    law = form.replace("g(b)", f"({part})")
    data = build_table(law)
    problem = Problem.build(data, "y", Options.create(constraints=f"form {form}"))
    data = data.iloc[problem.data.source_rows]
    _, (source,) = assign_sources(problem)["laws"]
    with np.errstate(all="ignore"):
        task, context = source.build_task(0, FormulaList(), np.zeros(0, int))
    solution, shifted = parse_formula(part), parse_formula(form.replace("g(b)", f"({part} + 1e-7)"))
    assert task.y == pytest.approx(evaluate(solution, data), abs=1e-9)
    assert task.weights == pytest.approx(
        np.abs(evaluate(shifted, data) - data.y) / 1e-7, 1e-4, 1e-7
    )
    (whole,) = source.embed_solution(solution, context)
    assert evaluate(whole, data).to_numpy() == pytest.approx(data.y)


@pytest.mark.parametrize(
    "options",
    [
        {"constraints": "form a*g(b, c, d)"},
        {"constraints": "form k*a/sqrt(g(b, c, d))"},
        {"constraints": "units y: m, a: m/s^2, b: 1/s, c: 1/s, d: 1/s"},
        {"constraints": "monotone_inc(a)\nmonotone_dec(d)"},
        {"constraints": "uses a, b, c, d\nforbid exp\nlet r = b/c"},
        {"max_params": 2},
        {"loss": "abs(f - y)"},
    ],
    ids=str,
)
def test_a_law_is_solved_with_true_knowledge(options):
    search = srlang.fit(build_table(RESONANCE), "y", evaluations=8000, **options, **QUIET)
    new_data = build_table(RESONANCE, seed=1)
    assert search.best.predict(new_data) == pytest.approx(new_data.y, rel=1e-8)


def test_a_law_is_solved_in_views_with_different_coefficients():
    data = build_table(RESONANCE).assign(run=np.arange(400) % 2)
    data["y"] *= 1 + data.run
    best = srlang.fit(data, "y", view="run", evaluations=8000, **QUIET).best
    assert best.predict(data) == pytest.approx(data.y, rel=1e-8)


@pytest.mark.parametrize(
    ("law", "form"),
    [
        ("sqrt(a + b^2)*c/(1 + c*d)", "g(a, b)*h(c, d)"),
        ("1/(a^2 + b/c + 3*d)", "1/(g(a) + h(b, c) + k*u(d))"),
    ],
)
def test_a_joint_solution_is_separated_into_the_parts_of_a_form(law, form):
    data = build_table(law)
    problem = Problem.build(data, "y", Options.create(constraints=f"form {form}", max_size=60))
    source = assign_sources(problem)["laws"][1][0]
    _, context = source.build_task(0, FormulaList(), np.zeros(0, int))
    (whole,) = source.embed_solution(parse_formula(law), context)
    assert problem.space.is_admissible(whole)
    assert evaluate(whole, data).to_numpy() == pytest.approx(data.y)


def test_a_function_that_is_called_twice_has_one_set_of_parameters():
    problem = Problem.build(
        build_table("a + b"), "y", Options.create(constraints="form g(a) + g(b)")
    )
    _, (source,) = assign_sources(problem)["laws"]
    task, context = source.build_task(0, FormulaList(), np.zeros(0, int))
    (whole,) = source.embed_solution(parameter(2) * variable(*task.columns), context)
    assert len(task.y) == 800
    assert FormulaList(1, [problem.space.to_tape(whole)]).value_count == 1


@pytest.mark.parametrize("knowledge", ["form", "units", "views", "uses", "loss"])
def test_many_weak_effects_are_found_with_true_knowledge(knowledge):
    (data, mean, noise), (new_data, new_mean, _) = build_linear_table(0), build_linear_table(1)
    options = {
        "form": {"constraints": f"form x9*g({', '.join(data.columns[:9])})"},
        "units": {"constraints": f"units y: m, x9: m, {': 1, '.join(data.columns[:9])}: 1"},
        "views": {"view": "run", "features": list(data)},
        "uses": {"constraints": "uses x0, x8\nforbid sin"},
        "loss": {"loss": "(f - y)^2"},
    }[knowledge]
    if knowledge in ("form", "units"):
        mean, new_mean = mean * data.x9, new_mean * new_data.x9
    if knowledge == "views":
        data["run"] = new_data["run"] = np.arange(400) % 2
    best = srlang.fit(data.assign(y=mean + noise), "y", evaluations=4000, **options, **QUIET).best
    assert np.std(best.predict(new_data) - new_mean) < 0.1


def test_two_peaks_are_found_in_counts():
    x = np.linspace(0, 10, 200)
    rate = 20 + 300 * np.exp(-((x - 3) ** 2) / 0.3) + 200 * np.exp(-((x - 7) ** 2) / 0.8)
    counts = np.random.default_rng(0).poisson(rate)
    best = srlang.fit(x[:, None], counts, loss="poisson", evaluations=6000, **QUIET).best
    assert np.mean((best.predict(x[:, None]) - rate) ** 2 / rate) < 0.2


def test_a_saved_search_with_two_unknown_parts_continues_identically():
    data = build_table("exp(-a/b)*c/(1.3 + c)", row_count=60)
    data["y"] += np.random.default_rng(1).normal(0, 0.003, 60)
    options = {"constraints": "form k*g(a, b)*h(c)", **QUIET}
    whole = srlang.fit(data, "y", evaluations=3000, **options)
    resumed = from_bytes(srlang.fit(data, "y", evaluations=1700, **options).to_bytes())
    assert all(guide.progress.lead_work > 0 for guide in whole.engine.scheduler.guides["laws"])
    assert dump_formulas(resumed.run(1300)) == dump_formulas(whole)


def test_the_screen_predicts_the_gain_of_least_squares():
    random = np.random.default_rng(0)
    known, multipliers, columns, (y,) = np.split(random.normal(size=(11, 50)), [3, 5, 10])
    screen = ResidualScreen(orthonormalise(known), y)
    alignments, norms = screen.score_products(multipliers, columns)
    for i, j in np.ndindex(norms.shape):
        solution, (after,), *_ = np.linalg.lstsq(
            np.vstack([known, multipliers[i] * columns[j]]).T, y
        )
        gain = np.linalg.lstsq(known.T, y)[1][0] - after
        assert alignments[i, j] ** 2 / norms[i, j] == pytest.approx(gain)
        assert alignments[i, j] / norms[i, j] == pytest.approx(solution[-1])
    assert np.isinf(screen.score_products(np.ones((1, 50)), known)[1]).all()


@pytest.mark.parametrize("frequency", [0.4, 1.83, 9.0])
def test_the_highest_spectral_peak_is_that_of_lomb_and_scargle(frequency):
    inputs = np.random.default_rng(0).uniform(0, 100, (2, 400))
    signal, grid = np.sin(frequency * inputs[1] + 0.7), np.arange(0.1, 12, 0.002)
    (peak,) = find_spectral_peaks(inputs, signal, 1, 1, 200)
    expected = grid[lombscargle(inputs[1], signal, grid).argmax()]
    assert (peak.input_index, peak.frequency) == (1, pytest.approx(expected, abs=0.01))
    assert abs(np.corrcoef(np.sin(peak.frequency * inputs[1] + peak.phase), signal)[0, 1]) > 0.95
