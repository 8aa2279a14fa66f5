"""Tolerances are local and relative, shapes respect gaps, and each verdict names its region."""

import numpy as np
import pytest

import srlang
from srlang.ui.cli.output import serialise_verdict
from srlang.ui.display import format_model
from tests.random_scaled_claims import ScaledTally, judge_scaled_claim

DOSE_CURVE = "10*(exp(-0.08*t) - exp(-1.5*t))"
POSITIVE_TIME, AROUND_ZERO = "domain t in [0, inf]\n", "domain x in [-3, 3]\n"
QUADRANT = "domain a in [1, 5], b in [1, 5]\n"


@pytest.mark.parametrize(
    ("formula", "claim"),
    [
        ("1.38e-23*log(V)*N", "domain N in [1, 1e24], V in [1, 10]\nhomogeneous(N, V) degree 1"),
        ("1e13*(a^1.0000000000001 - a)", QUADRANT + "homogeneous(a) degree 1"),
        ("a*sin(1e13*b^1e-13)", QUADRANT + "homogeneous(a, b) degree 1"),
        ("1e13*(sin(1.0000000000001*x) - sin(x))", "periodic(x, 2*pi)"),
        ("sin(1e13*x)", "domain x in [0, 1e-12]\nperiodic(x, 1)"),
        ("exp(z)*(x - 1) + 5", "domain z in [0, 100]\nf = 0 where x = 1"),
        ("exp(z)*(x - 1) + 5", "domain z in [90, 100]\nf = 0 where x = 1"),
        ("exp(z)*(0.1*x - 0.3) + 5", "domain z in [0, 100]\nf = 0 where x = 3"),
        ("1e-20*(x - 0.9999999999999)", "f = 0 where x = 1"),
        ("1e20*(x - 0.9999999999999)", "f = 0 where x = 1"),
        ("sin(1e20*x)", "f = 0 where x = 1"),
        ("z + 1 + 1/x", "domain z in [0, 1e15]\nlimit f -> z as x -> inf"),
        ("-1/x", AROUND_ZERO + "monotone_inc(x) where x^2 > 1"),
        ("1/x^2", AROUND_ZERO + "convex(x) where x^2 > 1"),
        ("x - 2*sign(x)", AROUND_ZERO + "strict monotone_inc(x) where abs(x) >= 1"),
        ("exp(-1.5*t) - 1e-6*exp(-0.08*t)", POSITIVE_TIME + "f >= 0"),
    ],
)
def test_false_claims_are_violated(formula, claim):
    assert srlang.check(formula, claim)[0].status == "violated"


@pytest.mark.parametrize(
    ("formula", "claim"),
    [
        ("1e16*(sin(1.0000000000000002*x) - sin(x))", "periodic(x, 2*pi)"),
        ("1e16*(a^1.0000000000000002 - a)", QUADRANT + "homogeneous(a) degree 1"),
        ("exp(z)*(0.1*x - 0.3) + 5", "domain z in [0, 100]\nf = 5 where x = 3"),
        ("exp(z)*(0.1*x - 0.3) + z", "domain z in [0, 100]\nf = z where x = 3"),
        ("1 + 1e30*(0.1*x - 0.3)", "f = 1000 where x = 3"),
        ("d*" + DOSE_CURVE, "domain t in [1, inf], d in [0, 10]\npositive f"),
        ("1 + 1e-13*sin(x)", "limit f -> 1 as x -> inf"),
        ("exp(-t) - 1e-300*exp(-0.999*t)", POSITIVE_TIME + "f >= 0"),
        ("exp(-t) + 2*exp(-2*t) + 1e-9*step(t - 1e6)", POSITIVE_TIME + "monotone_dec(t)"),
    ],
)
def test_false_claims_near_round_off_are_not_proved(formula, claim):
    assert not srlang.check(formula, claim)[0]


@pytest.mark.parametrize(
    ("formula", "claim"),
    [
        ("1.38e-23*log(V/N)*N", "domain N in [1, 1e24], V in [1, 10]\nhomogeneous(N, V) degree 1"),
        ("0.3*log(a) + 0.7*log(a) - log(b)", QUADRANT + "homogeneous(a, b) degree 0"),
        ("sin(0.261799387799*x)", "periodic(x, 24)"),
        ("sin(0.2617993877991494*x) + cos(0.7853981633974483*x)", "periodic(x, 24)"),
        ("exp(z)*(0.1*x - 0.3) + 5", "domain z in [0, 10]\nf = 5 where x = 3"),
        ("0.1*x - 0.3 + z", "domain z in [0, 1]\nf = z where x = 3"),
        ("d*" + DOSE_CURVE, "domain t in [0, inf], d in [0, 10]\nf >= 0"),
        ("1e30*z*log(0.1*x + 0.7)", "f = 0 where x = 3"),
        ("1e-30*(exp(x) - 1.3498588075760032)", "f = 0 where x = 0.3"),
        ("0.3333333333333*x*z", "f = z where x = 3"),
        ("-1/x", AROUND_ZERO + "d(f, x) >= 0 where x^2 > 1"),
        ("-1/x", "domain x in [-0.5, 3]\nmonotone_inc(x) where x^2 > 1"),
        ("x^3", AROUND_ZERO + "monotone_inc(x) where x^2 > 1"),
        ("3*x - x^3", AROUND_ZERO + "monotone_inc(x) where x^2 < 0.9"),
        (DOSE_CURVE, POSITIVE_TIME + "f >= 0"),
        (DOSE_CURVE, "monotone_dec(t) on [3, inf]"),
        (DOSE_CURVE, "convex(t) on [5, inf]"),
        ("exp(-8e8*t) - exp(-1.5e10*t)", POSITIVE_TIME + "f >= 0"),
        ("exp(-t/3e9) - exp(-t/7e8)", POSITIVE_TIME + "f >= 0"),
        ("0.9^t - 0.5^t", POSITIVE_TIME + "f >= 0"),
        ("3*exp(-0.1*t) + 2*exp(-t) - 5*exp(-4*t)", POSITIVE_TIME + "f >= 0"),
        ("1 - exp(-0.08*t) + 0.5*exp(-1.5*t)", POSITIVE_TIME + "f <= 1"),
        ("(1 + t)^-0.5 - exp(-t)", POSITIVE_TIME + "f >= 0"),
        ("t^-1.2 - t^-2.5", "f >= 0 where t >= 1"),
    ],
)
def test_true_claims_are_proved(formula, claim):
    assert srlang.check(formula, claim)[0]


def test_random_claims_hold_on_subregions_and_at_any_scale():
    counts = ScaledTally()
    for seed in range(240):
        judge_scaled_claim(seed, counts)
    assert not counts.faults
    for kind in "shape", "bound", "equation", "limit", "symmetry":
        assert counts.counts[f"{kind} proved"] and counts.counts[f"{kind} violated"]


def test_every_display_of_a_verdict_names_the_range_of_the_data():
    temperature = np.linspace(273, 513, 20)
    data = {"T": temperature, "y": 600 - temperature}
    model = srlang.refit("a - b*T", data, "y", constraints="positive f")
    (verdict,) = model.verdicts
    displays = format_model(model), model._repr_html_(), repr(verdict), verdict._repr_html_()
    for text in (*displays, serialise_verdict(verdict)["region"]):
        assert "for T in [273, 513]" in text


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [(0.12341, 9.87659, "[0.1235, 9.876]"), (1000.125, 1000.5, "[1000.125, 1000.5]")],
)
def test_a_shown_range_lies_within_the_proved_range(low, high, expected):
    x = np.linspace(low, high, 9)
    model = srlang.refit("a*x", {"x": x, "y": x}, "y", constraints="positive f")
    assert model.verdicts[0].region == f"for x in {expected}"


@pytest.mark.parametrize(
    ("claim", "expected"),
    [
        ("monotone_inc(x)", "for x in [-inf, inf]"),
        ("monotone_inc(x) on [0, 1]", ""),
        ("domain x in [0, pi/2]\nmonotone_inc(x)", "for x in [0, pi/2]"),
        ("domain x in [0, 5]\npositive f where x^2 > 1", "for x in [0, 5]"),
        ("domain x in [0, 5]\npositive f where x >= 1", "for x in [1, 5]"),
    ],
)
def test_a_verdict_names_the_part_of_its_region_that_its_text_omits(claim, expected):
    assert srlang.check("x", claim)[0].region == expected


def test_a_note_names_a_start_formula_that_is_not_proved():
    t = np.linspace(0.5, 10, 30)
    data = {"t": t, "y": 10 * (np.exp(-0.08 * t) - np.exp(-1.5 * t))}
    starts = ["a*(exp(-0.08*t) - exp(-1.5*t))", "a/t"]
    options = {"constraints": POSITIVE_TIME + "f >= 0", "workers": 1, "progress": False}
    search = srlang.fit(data, "y", start=starts, evaluations=20, **options)
    (note,) = (note for note in search.notes if "start formula" in note)
    assert "'a/t'" in note and "'f >= 0'" in note
    assert search.front.loss.min() < 1e-10
