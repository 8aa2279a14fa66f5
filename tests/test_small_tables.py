"""The posterior on a handful of rows, where the prior matters most."""

import numpy as np
import pytest
from ode_systems import parse_system
from scipy.stats import norm

import srlang
from srlang.inference.structure_prior import StructurePrior
from srlang.models.bands import mix_bands

QUICK = {"workers": 1, "progress": False, "evaluations": 3000}


@pytest.mark.parametrize(
    "spellings",
    [
        "a/(1 + b*x^c); a/(1 + (x/b)^c); a/(1 + (b/x)^c); a*x^c/(b + x^c); a*x^c/(b^c + x^c)",
        "a/(1 + b*exp(c*x)); a/(1 + exp(-c*(x - b))); a/(1 + exp((b - x)/c)); a/(1 + exp(b - c*x))",
        "a*(1 - exp(b*x^c)); a*(1 - exp(-(x/b)^c))",
        "a*exp(c*(x - b)^2); a*exp(-(x - b)^2/c)",
        "a + b*exp(c*x); a + b*exp(-x/c)",
    ],
)
def test_the_spellings_of_a_family_have_one_prior(spellings):
    data = {"x": np.linspace(1, 9, 9), "y": np.linspace(1, 3, 9) ** 2}
    prior = StructurePrior(srlang.Search(data).problem)
    forms = parse_system(dict(enumerate(spellings.split("; "))), ["a", "b", "c"])
    assert np.ptp([*map(prior.compute_law_cost, forms)]) < 0.1


def test_a_clear_trend_on_five_rows_is_no_constant():
    x = np.arange(1.0, 6)
    for random in map(np.random.default_rng, range(4)):
        search = srlang.fit({"x": x, "y": random.normal(10 + 2 * x, 0.3)}, **QUICK)
        constants = [model for model in search.candidates if not model.form.get_names()]
        assert sum(model.probability for model in constants) < search.best.probability / 2


def test_a_weak_trend_on_six_rows_remains_a_candidate():
    """Formulas that interpolate the rows fit better, and setting the slope to 0 scores higher."""
    data = {"x": np.arange(1.0, 7), "y": [8, 11, 17, 14, 13, 18]}
    searches = [srlang.fit(data, seed=seed, **QUICK) for seed in range(4)]
    models = [model for search in searches for model in search.candidates]
    # Not every search finds the line. Its slope is shrunk from that of least squares.
    assert any(np.diff(m.predict([1, 2, 3])) == pytest.approx([1.514] * 2, rel=0.6) for m in models)
    assert min(search.best.probability for search in searches) < 0.8


def test_a_band_reaches_the_alternatives_where_the_best_formula_has_no_width():
    """As in the far tail of a Gaussian peak, beside a logistic curve."""
    means, ends = np.array([[0.0], [70.0]]), np.array([[[-1e-146], [1e-146]], [[66.0], [74.0]]])
    low, high = mix_bands(np.array([0.5, 0.5]), means, ends, 0.95, "confidence")
    assert abs(low[0]) < 1e-140
    assert high[0] == pytest.approx(norm.ppf(0.95, 70, 4 / norm.ppf(0.975)))
