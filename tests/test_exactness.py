"""A fit is exact if each residual is within the round-off of its own row."""

import numpy as np
import pytest

import srlang
from srlang.results.model_diagnostics import is_exact
from tests.searches import select_most_probable

WIDE, NARROW = np.linspace(1, 1e7, 100), np.linspace(1, 10, 100)
FORMATS = {
    "float64": lambda values: values,
    "float32": lambda values: values.astype(np.float32),
    "float32 as text": lambda values: values.astype(np.float32).astype(str).astype(float),
    **{
        spec: lambda values, spec=spec: np.char.mod(spec, values).astype(float)
        for spec in ("%.6g", "%.9g", "%.12g", "%.15g", "%.6f")
    },
}


@pytest.mark.parametrize(
    ("x", "y", "right", "wrong"),
    [
        (WIDE, WIDE**2 - 5, "x^2 - a", "a*x^2"),
        (100 * WIDE - 99, (100 * WIDE - 99) ** 2 - 5, "x^2 - 5", "a*x^2"),
        (NARROW, 9192631770 + 1e-3 * NARROW**2, "a + b*x^2", "a + b*x"),
        (NARROW, NARROW**2.0000234, "x^a", "a*x^2"),
        (NARROW, NARROW**2 - 4.02 * NARROW + 2.01**2, "(x - a)^2", "(x - 2)^2"),
        (np.arange(400.0, 999), np.arange(400.0, 999) ** 2 + 1, "x^2 + a", "a*x^2"),
        (NARROW.round(5), NARROW.round(5) ** 2 + 1e-7, "x^2 + a", "a*x^2"),
    ],
)
def test_only_the_generating_formula_is_exact(x, y, right, wrong):
    data = {"x": x, "y": y}
    assert is_exact(srlang.refit(right, data, loss="mse"))
    assert not is_exact(srlang.refit(wrong, data, loss="mse"))


@pytest.mark.parametrize("store", FORMATS.values(), ids=FORMATS)
def test_the_storage_format_counts_as_round_off(store):
    random = np.random.default_rng(0)
    a, b = random.uniform(1, 5, (2, 200))
    y = 1.37 * a * np.exp(b) - 9.1
    for noise in 0, 1e-4:
        data = {"a": store(a), "b": store(b), "y": store(y + noise * random.normal(size=200))}
        assert is_exact(srlang.refit("p*a*exp(b) + q", data, loss="mse")) == (not noise)


def test_an_exact_model_shows_the_digits_that_tell_it_from_a_round_number():
    assert "2.00002" in repr(srlang.refit("x^a", {"x": NARROW, "y": NARROW**2.0000234}))
    assert "x**2," in repr(srlang.refit("x^a", {"x": NARROW, "y": NARROW**2}))


@pytest.mark.parametrize(
    ("x", "y"),
    [(WIDE, WIDE**2 - 5), (NARROW, 9192631770 + 1e-3 * NARROW**2)],
    ids=["x^2", "offset"],
)
def test_a_search_is_solved_only_by_a_formula_that_fits_every_row(x, y):
    search = srlang.fit({"x": x, "y": y}, workers=1, progress=False)
    assert search.stop_reason == "solved"
    assert search.best.predict(x) == pytest.approx(y, rel=1e-14)


@pytest.mark.parametrize("name", ["float32", "%.6g", "%.12g"])
def test_a_stored_table_is_solved(name):
    a, b, c = np.random.default_rng(0).uniform(1, 5, (3, 200))
    data = {"a": a, "b": b, "c": c, "y": a * b / (4 * np.pi * c**2)}
    search = srlang.fit({k: FORMATS[name](v) for k, v in data.items()}, workers=1, progress=False)
    assert search.stop_reason == "solved" and search.best.formula == "a*b/(4*pi*c**2)"


def test_a_needless_term_within_the_stored_rounding_is_not_chosen():
    a, b, c = np.random.default_rng(0).uniform(1, 5, (3, 300))
    y = np.exp(-(((a - b) / c) ** 2) / 2) / (np.sqrt(2 * np.pi) * c)
    data = {name: FORMATS["%.6g"](v) for name, v in {"a": a, "b": b, "c": c, "y": y}.items()}
    law = srlang.refit("exp(-(a - b)^2/(2*c^2))/(c*sqrt(2*pi))", data, loss="mse")
    formula = "p/(1 + q*c*exp((a - b)^2/(2*c^2)))"
    alternative = srlang.refit(formula, data, params={"p": 163926, "q": 410901}, loss="mse")
    assert is_exact(alternative) and select_most_probable([alternative, law]) is law
