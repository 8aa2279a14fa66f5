"""An offset of an input, such as a calendar year, does not change the family that is found."""

import numpy as np
import pytest
from textbook_models import format_model, make_model, make_problem

import srlang
from srlang.models.textbook import to_textbook_form


def test_a_decay_in_calendar_years_is_found():
    x = np.linspace(2000, 2010, 30)
    y = np.random.default_rng(0).normal(5 * np.exp(-0.4 * (x - 2000)) + 1, 0.04)
    best = srlang.fit({"x": x, "y": y}, evaluations=2500, workers=1, progress=False).best
    outside = np.array([1994.0, 2030.0])
    expected = 5 * np.exp(-0.4 * (outside - 2000)) + 1
    assert best.predict({"x": outside}) == pytest.approx(expected, rel=0.1)
    assert "*(x - 2000))" in best.formula


def test_a_tiny_coefficient_is_printed_centred():
    law = "2.777e-220*exp(0.2524*x)"
    model = make_model(law, make_problem(law, noise=0.1, ranges={"x": (1999, 2010)}))
    assert format_model(to_textbook_form(model), 2) == "0.47*exp(0.25*(x - 2000))"
