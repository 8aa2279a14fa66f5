"""The one pole detector, as results and guides use it."""

import numpy as np
import pytest

from srlang.language import parse_formula
from srlang.problem.poles import PoleDetector

X = np.random.default_rng(0).uniform(1, 2, (100, 2))


@pytest.mark.parametrize(
    ("formula", "is_pole", "is_strict_pole"),
    [
        ("a/b + log(a) + (a - 1.5)^2 + tan(a/2)", False, False),
        ("1e-9/((a - 1.5)^2 + 0.1)", False, False),
        ("1e-9/(a - 1.5)^2", True, True),
        ("1e-9*abs(a - 1.5)^-0.5", True, True),
        ("1e-9/((a - 1.4)*(a - 1.6))", True, True),
        ("1e-9/(a^2 - 3*a + 2.24)", True, True),
        ("1e-9*log(abs(a - b))", True, True),
        ("1e-9*tan(a)", True, True),
        ("1e-9/(2.09 - a)", False, True),
        ("sqrt(2 - a)", False, True),
    ],
)
def test_every_kind_of_pole_is_found_and_strict_looks_further(formula, is_pole, is_strict_pole):
    for is_strict, expected in (False, is_pole), (True, is_strict_pole):
        detector = PoleDetector(("a", "b"), X, X.sum(axis=1), is_strict)
        assert detector.has_pole(parse_formula(formula)) == expected
