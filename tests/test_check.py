"""`check` proves nothing about a variable that nobody declared."""

import pytest

from srlang import SrlangError, check


@pytest.mark.parametrize(
    ("formula", "constraints", "unknown"),
    [
        ("flow", "monotone_dec(flwo) on [0, 10]", "flwo"),
        ("x0", "monotone_dec(x1)", "x1"),
        ("flow", "domain flow in [0, 10]\nmonotone_dec(Flow)", "Flow"),
        ("x", "convex(temperature)", "temperature"),
        ("3", "monotone_inc(x)", "x"),
        ("x^2", "bounds f in [0, inf] where z in [0, 1]", "z"),
    ],
)
def test_an_undeclared_variable_is_refused(formula, constraints, unknown):
    with pytest.raises(SrlangError, match=f"'{unknown}'.*'domain {unknown} in"):
        check(formula, constraints)


def test_a_domain_line_declares_an_input_that_the_formula_does_not_use():
    (verdict,) = check("x0", "domain x1 in [-inf, inf]\nmonotone_dec(x1)")
    assert verdict.status == "proved"
