"""The prover: cases with known answers, and random pairs against sampling and mpmath."""

import math
import pickle
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import srlang
from srlang.expr.expression import Expr, Op, variable
from srlang.expr.tape import to_tape
from srlang.language import load_constraints, parse_formula
from srlang.proving.constraints.interval_penalties import PenaltyTable
from srlang.proving.constraints.prover import Prover
from tests.prover_oracle import confirm_witness, find_refutation
from tests.random_proofs import REWRITTEN, generate_pair, run_interval_pass, verify_random_pairs
from tests.shape_problems import load_problems
from tests.shared_data import get_shared_path

INF = math.inf

TRUE = [
    ("x/(1 + x)", "monotone_inc(x) on [1, 5]"),
    ("x^2", "monotone_inc(x) on [0, 1]"),
    ("x^4/(1 + x^4)", "monotone_inc(x) on [0, 5]"),
    ("1/(1 + exp(-x))", "strict monotone_inc(x)"),
    ("3.1*x^2.7/(0.4 + x^2.7)", "strict monotone_inc(x) on [0, inf]"),
    ("x/(1 + x)", "bounds f in [0, 1] where x in [0, inf]"),
    ("x/(1 + abs(x))", "monotone_inc(x)"),
    ("x/sqrt(1 + x^2)", "monotone_inc(x)"),
    ("0.3*x*y/(0.7 + x)", "concave(x) on [0, inf] where y in [0, 2]"),
    ("exp(x)", "positive f"),
    ("exp(x) - 1 - x", "bounds f in [0, inf] where x in [-3, 3]"),
    ("x*x - 2*x + 1", "bounds f in [0, 4] where x in [0, 3]"),
    # Infinite slopes, at an edge and inside
    ("sqrt(x)", "strict monotone_inc(x) on [0, 1]"),
    ("sqrt(x)", "concave(x) on [0, 1]"),
    ("sqrt(1 - x^2)", "concave(x) on [-1, 1]"),
    ("sqrt(x*y)", "concave(x) on [0, 1] where y in [0, 1]"),
    ("sqrt(x - x*x)", "bounds f in [0, 0.5] where x in [0, 1]"),
    ("asin(x)", "convex(x) on [0, 1]"),
    ("cbrt(x)", "strict monotone_inc(x) on [-1, 1]"),
    # Kinks
    ("abs(x)", "convex(x) on [-1, 1]"),
    ("x^2 + 3*abs(x - 0.3)", "convex(x) on [-1, 1]"),
    ("abs(x - 1) - x/2", "monotone_inc(x) on [1, 2]"),
    ("powabs(x, 1.5)", "convex(x) on [-1, 1]"),
    ("sqrt(x^2 + y^2)", "convex(x) on [-1, 1] where y in [-1, 1]"),
    ("min(x, 1)", "concave(x)"),
    ("min(x, 1)", "monotone_inc(x)"),
    ("max(x, 0)", "convex(x)"),
    ("max(x^2, 1 - x) - min(y, 2*x)", "convex(x) on [-3, 3]"),
    ("min(x, 1)", "convex(x) on [-1, 1]"),
    ("min(max(x, 0), 1)", "bounds f in [0, 1]"),
    ("max(x, 1)", "bounds d(f, x) in [1, 1] where x in [2, 3]"),
    ("erf(x)", "strict monotone_inc(x)"),
    ("erf(x)", "concave(x) on [0, inf]"),
    ("sigmoid(x)", "strict monotone_inc(x)"),
    ("sigmoid(x)", "convex(x) on [-inf, 0]"),
    # Jumps
    ("step(x)", "monotone_inc(x)"),
    ("step(x)", "convex(x) on [0, 1]"),
    ("x + sign(x - 0.3)", "strict monotone_inc(x)"),
    ("(2 + x)*step(x - y)", "monotone_inc(x) on [-1, 1] where y in [-1, 1]"),
    ("step(1 - x) - step(x - 2)", "monotone_dec(x)"),
    ("step(y)*x^2", "convex(x)"),
    ("1/(2 + sign(x))", "bounds f in [0, 1]"),
    # Strict shapes whose derivative has zeros
    ("x^3", "strict monotone_inc(x) on [-1, 1]"),
    ("x^4", "strict convex(x) on [-1, 1]"),
    ("x + sin(x)", "strict monotone_inc(x) on [0, 10]"),
    ("(x - y)^3", "strict monotone_inc(x) on [-1, 1] where y in [-1, 1]"),
    # Single values, absent variables and mixed derivatives
    ("x*sqrt(y)", "bounds f in [0, 0] where x in [1, 2], y in [0, 0]"),
    ("cos(x)", "bounds d(f, x) in [0, 0] where x in [0, 0]"),
    ("-x", "monotone_inc(x) on [1, 1]"),
    ("y", "domain x in [-inf, inf]\nmonotone_dec(x)"),
    ("x^2*y", "bounds d(f, x, y) in [0, 2] where x in [0, 1]"),
    ("x^y", "bounds f in [0, 1] where x in [0, 1], y in [0, 1]"),
    # Only the e-graph's forms show this one.
    ("log(exp(x)*exp(x)) - x", "convex(x) on [0, 1]"),
]

FALSE = [
    ("x^2", "monotone_inc(x) on [-1, 1]"),
    ("x - 1e-9*log(x)", "monotone_inc(x) on [1e-12, 1]"),
    ("x*exp(-x/1e6)", "monotone_inc(x) on [0, inf]"),
    ("1 - 2*exp(-1e8*(x - 0.3141)^2)", "positive f where x in [0, 1]"),
    ("x^2", "positive f where x in [-1, 1]"),
    # Undefined somewhere, as printed
    ("1/x", "monotone_dec(x) on [-1, 1]"),
    ("x/x", "bounds f in [0, 2] where x in [-1, 2]"),
    ("0*log(x)", "bounds f in [0, 0] where x in [0, 1]"),
    ("sqrt(x)^2", "monotone_inc(x) on [-1, 1]"),
    ("1/(x^2 - 2)", "monotone_dec(x) on [0, 2]"),
    ("1/(x - 0.3)^2", "positive f where x in [0, 1]"),
    ("tan(x)", "monotone_inc(x) on [0, 3]"),
    ("x^y", "bounds f in [-inf, inf] where x in [-2, -1], y in [1, 2]"),
    # Kinks and cusps that the second derivative does not show
    ("abs(x)", "concave(x) on [-1, 1]"),
    ("x^2 - 1e-3*abs(x - 0.3)", "convex(x) on [-1, 1]"),
    ("sqrt(x^2)", "concave(x) on [-1, 1]"),
    ("sqrtabs(x)", "concave(x) on [-1, 1]"),
    ("abs(x)", "bounds d(f, x, x) in [0, 0] where x in [-1, 1]"),
    ("min(x, 1)", "convex(x) on [0, 2]"),
    ("max(x, 0)", "concave(x) on [-1, 1]"),
    # Jumps that no derivative shows
    ("step(x)", "convex(x) on [-1, 1]"),
    ("step(x)", "monotone_dec(x) on [-1, 0]"),
    ("x - 0.1*step(x - 0.3)", "monotone_inc(x) on [0, 1]"),
    ("-step(step(x) - 0.5)", "monotone_inc(x) on [-1, 1]"),
    ("sign(x)^2", "monotone_inc(x) on [-1, 1]"),
    ("1/sign(x)", "bounds f in [-1, 1] where x in [-1, 1]"),
    # A derivative's formula that is defined nowhere
    ("sqrt(x*y) - x", "monotone_inc(x) on [0, 1] where y in [0, 0]"),
    ("sqrt(abs(x) - x) - x", "monotone_inc(x) on [0, 1]"),
    # Not strict
    ("y", "domain x in [-inf, inf]\nstrict monotone_inc(x)"),
    ("x*y", "strict monotone_inc(x) on [0, 1] where y in [0, 1]"),
    ("abs(x) + x", "strict monotone_inc(x) on [-1, 1]"),
    ("2*x", "strict convex(x) on [0, 1]"),
    ("x*y", "bounds d(f, x, y) in [-inf, 0]"),
]


def get_region(formula, constraint):
    names = [*parse_formula(formula).get_names(), *constraint.by]
    return dict.fromkeys(names, (-INF, INF)) | constraint.region


def compute_penalties(formula, constraints):
    expr = parse_formula(formula)
    prover = Prover(load_constraints(constraints), expr.get_names(), {})
    out = np.empty(len(prover.constraints))
    run_interval_pass(PenaltyTable(prover), to_tape(expr, expr.get_names()), out, 1)
    return out.tolist()


@pytest.mark.parametrize(("formula", "constraint"), TRUE)
def test_true_constraints_are_proved(formula, constraint):
    assert [verdict.status for verdict in srlang.check(formula, constraint)] == ["proved"]


@pytest.mark.parametrize(("formula", "constraint"), FALSE)
def test_false_constraints_get_a_witness_that_mpmath_confirms(formula, constraint):
    (verdict,) = srlang.check(formula, constraint)
    assert verdict.status == "violated"
    assert confirm_witness(parse_formula(formula), verdict, get_region(formula, verdict.constraint))


@pytest.mark.parametrize(
    ("formula", "constraint"),
    [
        ("abs(x)", "bounds d(f, x) in [0, 0] where x in [0, 0]"),
        ("powabs(x, 2)", "bounds d(f, x, x) in [0, 0] where x in [0, 0]"),
        ("x*abs(y)", "bounds d(f, x, y) in [-1, 1] where x in [0, 1], y in [-1, 1]"),
        ("x^y", "monotone_inc(y) on [0, 1] where x in [0, 0]"),
        ("x*(y - 0.3)^2", "strict monotone_inc(x) on [0, 1] where y in [0, 1]"),
        ("step(x)", "bounds d(f, x) in [0, 0] where x in [0, 0]"),
        ("step(x)", "bounds d(f, x) in [0, inf] where x in [-1, 1]"),
        ("min(x, y)", "bounds d(f, y) in [0, 1] where x in [0, 1], y in [1, 1]"),
        ("step(-y)*sqrt(x^2 + y)", "concave(x) on [-1, 1] where y in [0, 1]"),
        ("x^y", "bounds d(f, y) in [-inf, 0] where y in [0, 0], x in [0, 1]"),
        ("powabs(x, y)", "bounds d(f, y) in [-inf, 0] where y in [0, 0], x in [0, 1]"),
        ("x^y", "bounds d(f, y) in [-inf, inf] where y in [2, 2], x in [-2, -1]"),
        ("x^y", "bounds d(f, x, y) in [-inf, inf] where y in [1, 1], x in [0, 1]"),
        ("(-x^2)^1.5", "bounds d(f, x) in [-inf, inf] where x in [0, 0]"),
        ("0.1*x", "bounds f in [0, 0.3] where x in [0, 3]"),
    ],
)
def test_subtly_false_constraints_are_never_proved(formula, constraint):
    assert srlang.check(formula, constraint)[0].status != "proved"
    assert compute_penalties(formula, constraint)[0] > 0


def test_a_proof_that_uses_up_its_budget_is_unknown():
    (verdict,) = srlang.check("sin(3*x) - 3*sin(x) + 4*sin(x)^3", "monotone_inc(x) on [0, 0.5]")
    assert (verdict.status, verdict.witness) == ("unknown", None)


def test_random_pairs_get_no_false_verdict_and_are_nearly_all_decided():
    counts = verify_random_pairs(range(500))
    assert counts.failures == []
    assert len(counts.undecided) <= 0.05 * counts.counts["unrefuted"]


def test_the_oracle_refutes_most_violations_by_itself():
    found = 0
    for formula, text in FALSE:
        (constraint,) = load_constraints(text).constraints
        region, rng = get_region(formula, constraint), np.random.default_rng(0)
        found += find_refutation(parse_formula(formula), constraint, region, rng) is not None
    assert found >= 0.8 * len(FALSE)


def test_the_true_laws_meet_their_constraints():
    unproved = {
        name: {v.status for v in verdicts}
        for name, problem in load_problems(get_shared_path("data/shape")).items()
        if problem.formula
        and not all(
            verdicts := srlang.check(REWRITTEN.get(name, problem.formula), problem.constraints)
        )
    }
    assert unproved == {"III_9_52": {"violated"}}  # undefined where omega = omega0


def test_a_variable_ranges_over_its_clause_then_its_domain_then_the_data():
    constraints = load_constraints("domain a in [0, 1], b in [2, 3]\nconvex(a) on [5, 6]")
    prover = Prover(constraints, ["a", "b", "c", "d"], {"b": (7, 8), "c": (9, 10)})
    assert prover.regions.tolist() == [[[5, 6], [2, 3], [9, 10], [-INF, INF]]]


def test_the_first_obstacle_is_a_hard_constraint_and_parameters_count_as_their_values():
    text = "domain x in [1, 2]\nsoft negative f\nmonotone_inc(x)\nbounds f in [-5, 5]"
    prover = Prover(load_constraints(text), ["x"], {})
    obstacles = [
        prover.find_unproved(to_tape(Expr(Op.PARAM, value=slope) * variable("x"), ["x"]))
        for slope in (2.0, -9.0, 3.0)
    ]
    assert obstacles[0] is None
    assert [v.reason for v in obstacles[1:]] == [
        "the slope is -9 at x = 1",
        "the value is 6 at x = 2",
    ]


def test_verdicts_do_not_depend_on_earlier_calls_or_on_copying():
    text = "domain x in [0, 2], y in [-1, 1]\nmonotone_inc(x)\nstrict convex(y)\npositive f"
    names = ["x", "y", "z", "u", "v"]
    used = Prover(load_constraints(text), names, dict.fromkeys(names, (1, 2)))
    for seed in range(60):
        expr, fresh = parse_formula(generate_pair(seed)[0]), pickle.loads(pickle.dumps(used))
        assert used.check(expr) == fresh.check(expr)


def test_large_formulas_and_many_variables():
    names = [f"x{i}" for i in range(150)]
    formula = " + ".join(f"{name}/({i + 1} + {name})*x0" for i, name in enumerate(names))
    domain = "domain " + ", ".join(f"{name} in [1, 2]" for name in names)
    verdicts = srlang.check(formula, f"{domain}\nconcave(x149)\nmonotone_dec(x100)\npositive f")
    assert [verdict.status for verdict in verdicts] == ["proved", "violated", "proved"]


def test_plain_penalties_are_how_far_the_enclosure_reaches_beyond_the_bounds():
    text = """
        domain x in [-1, 2]
        bounds f in [1, 2]
        monotone_inc(x) on [0, 2]
        monotone_inc(x)
        convex(x)
    """
    assert compute_penalties("x^2", text) == [1 + 2, 0, 2, 0]
    assert compute_penalties("1/x", "monotone_dec(x) on [-1, 1]\nmonotone_dec(x) on [1, 2]") == [
        INF,
        0,
    ]
    assert compute_penalties("abs(x)", "concave(x) on [-1, 1]\nconcave(x) on [0, 1]") == [INF, 0]
    assert 0 < compute_penalties("x^2", "positive f where x in [0, 1]")[0] < 1e-100


def test_a_model_brings_the_ranges_of_its_data():
    model = SimpleNamespace(expr=parse_formula("x^2"), data_ranges={"x": (1, 2), "z": (0, 1)})
    assert all(srlang.check(model, "monotone_inc(x)\nconvex(z)"))
    assert not any(srlang.check("x^2", "monotone_inc(x)"))


@pytest.mark.parametrize(
    ("formula", "constraints", "message"),
    [
        ("param*x", "monotone_inc(x)", "free parameter"),
        ("-T", "monotone_inc(t)", "Did you mean 'T'"),
        ("-x_1", "monotone_inc(x1)", "Did you mean 'x_1'"),
        ("-temperature", "monotone_inc(temprature)", "Did you mean 'temperature'"),
        ("x*y", "bounds x in [0, 1]", "domain x in"),
        (None, "positive f", "A formula is text"),
    ],
)
def test_slips_are_refused(formula, constraints, message):
    with pytest.raises(srlang.SrlangError, match=message):
        srlang.check(formula, constraints)


@pytest.mark.parametrize(
    ("formula", "constraint", "status"),
    [
        ("tan(x)", "monotone_inc(x) on [0, pi/2]", "unknown"),
        ("tan(x)", "domain x in [-pi/2, 0]\nmonotone_inc(x)", "unknown"),
        ("1/sin(x)", "positive f where x in [1, pi]", "unknown"),
        ("cos(x)", "positive f where x in [0, pi/2]", "unknown"),
        ("1/(2 - x^2)", "monotone_inc(x) on [0, sqrt(2)]", "unknown"),
        ("1/(1 - 3*x)", "monotone_inc(x) on [0, 1/3]", "unknown"),
        ("sin(x)", "bounds f in [1e-17, 1] where x in [1, pi]", "unknown"),
        ("step(-sin(x))", "bounds f in [0, 0] where x in [1, pi]", "unknown"),
        ("cos(x)", "bounds d(f, x) in [-1, -1e-17] where x in [1, pi]", "unknown"),
        ("sin(x) - 1e-17*x", "monotone_inc(x) on [0, pi/2]", "unknown"),
        ("cos(x)", "bounds d(f, x) in [-2, 0] where x in [0, pi]", "proved"),
        ("x", "bounds f in [0, pi] where x in [0, pi]", "proved"),
        ("y*sin(2*x)", "concave(x) on [0, pi/2] where y in [0, 1/3]", "proved"),
        ("x^2 - x^3/3", "monotone_inc(x) on [1/3, 2]", "proved"),
        ("cos(x)", "monotone_inc(x) on [pi, 2*pi]", "proved"),
        ("sin(x)", "convex(x) on [pi, 2*pi]", "proved"),
        ("sin(x)", "strict monotone_inc(x) on [-pi/2, pi/2]", "proved"),
        ("sqrt(x)", "monotone_inc(x) on [0, pi]", "proved"),
        ("log(x)", "monotone_inc(x) on [1/3, inf]", "proved"),
        ("sin(x)", "monotone_inc(x) on [0, pi]", "violated"),
    ],
)
def test_a_region_that_ends_between_two_floats(formula, constraint, status):
    assert [verdict.status for verdict in srlang.check(formula, constraint)] == [status]


@pytest.mark.parametrize(
    ("formula", "constraint", "truth", "status"),
    [
        ("tan(pi*x)", "monotone_inc(x) on [0, 0.5]", False, None),
        ("tan(2*pi*x)", "monotone_inc(x) on [-0.25, 0]", False, None),
        ("tan(x*-pi/2)", "monotone_dec(x) on [0, 1]", False, None),
        ("1/sin(pi*x)", "positive f where x in [0.5, 1]", False, "violated"),
        ("cos(pi*x)", "positive f where x in [0, 0.5]", False, "violated"),
        ("cos(pi*x)", "monotone_dec(x) on [0, 1.001]", False, "violated"),
        ("x*sin(pi + 0*x)", "strict monotone_inc(x) on [0, 1]", False, None),
        ("x*(pi + pi - 6.283185307179586) + x - x", "monotone_dec(x) on [0, 1]", False, None),
        ("sin(x)", "bounds f in [1e-17, 1] where x in [pi, pi]", False, None),
        ("abs(sin(x))", "bounds d(f, x) in [-2, 2] where x in [pi, pi]", False, None),
        ("x", "bounds f in [0, 3] where x in [pi, pi]", False, "violated"),
        ("x", "bounds f in [2*pi, 7] where x in [6.283185307179586, 7]", False, None),
        ("x", "bounds f in [1/3, 1] where x in [0.3333333333333333, 1]", False, None),
        ("x", "bounds f in [2*pi, 7] where x in [6, 7]", False, "violated"),
        ("sin(x)", "bounds f in [-1, 0] where x in [pi, pi]", True, None),
        ("6.283185307179586", "bounds f in (0, 2*pi)", True, None),
        ("x", "bounds f in [3, 4] where x in [pi, pi]", True, "proved"),
        ("-x", "monotone_inc(x) on [pi, pi]", True, "proved"),
        ("pi*x", "bounds f in [-pi, pi] where x in [0, 1]", True, "proved"),
        ("sin(pi*x)", "bounds f in [0, 1] where x in [0, 1]", True, "proved"),
        ("cos(2*pi*x)", "monotone_dec(x) on [0, 0.5]", True, "proved"),
        ("sin(-pi*x/2)", "convex(x) on [0, 2]", True, "proved"),
        ("tan(pi*x)", "monotone_inc(x) on [0, 0.499]", True, "proved"),
    ],
)
def test_pi_is_the_real_number(formula, constraint, truth, status):
    allowed = [status] if status else ["unknown", "proved" if truth else "violated"]
    assert srlang.check(formula, constraint)[0].status in allowed


def test_no_false_proof_where_the_processor_flushes_tiny_numbers_to_zero():
    script = """if True:
        import sys, srlang
        from srlang.interval.subnormals import FLUSH_BITS, set_flush_bits
        set_flush_bits(FLUSH_BITS)
        print(sys.float_info.min / 2 == 0)
        for formula in "-exp(-x)", "-1e-160/x*1e-160", "exp(-x)":
            print(srlang.check(formula, "bounds f in [0, inf] where x in [720, 800]")[0].status)
        print(sys.float_info.min / 2 == 0)
    """
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert run.stdout.split() == ["True", "violated", "violated", "proved", "True"], run.stderr


def test_a_search_reports_no_formula_with_a_pole_at_such_an_end():
    x = np.linspace(0.1, 1.2, 30)
    options = {"operators": "+ * tan", "max_size": 5, "evaluations": 500, "progress": False}
    data, constraint = {"x": x, "y": np.tan(x)}, "monotone_inc(x) on [0, {}]"
    assert srlang.fit(data, constraints=constraint.format(1.5), **options).best.formula == "tan(x)"
    search = srlang.fit(data, constraints=constraint.format("pi/2"), **options)
    assert search.front.feasible.all() and "tan(x)" not in set(search.front.formula)
